"""`read_spectrum`: OGIP pulse-height spectra, of types I and II."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tabulax._errors import TableError, warn
from tabulax._host import in_unit
from tabulax._io.fits import HDU
from tabulax._io.formats import as_path, open_fits
from tabulax._io.guards import blaming
from tabulax._ragged import Ragged
from tabulax.astro import _ogip as ogip
from tabulax.astro._response import Response
from tabulax.astro._rmf import channel_axes
from tabulax.astro._spectrum import Spectrum

_COMPANIONS = ("RESPFILE", "ANCRFILE", "BACKFILE")


def read_spectrum(
    path: Any,
    *,
    energy: Any = None,
    background: Any = True,
    response: Any = None,
    group: bool = True,
    quality: Sequence[int] = (0,),
    row: int | None = None,
) -> Spectrum:
    """Read an OGIP spectrum (a PHA file) with its background, grouped and ready to fit.

    `spectrum.predict(response(flux)) + spectrum.background` is then the model of
    `spectrum.counts`. `attrs` holds the paths of the `RESPFILE`, `ANCRFILE` and `BACKFILE` that
    the file names.

    Args:
        path: The source's spectrum.
        energy: `(low, high)` in keV keeps the groups that touch this range. Either may be None.
        background: A background spectrum's file, True for `BACKFILE`, or False for none. It is
            scaled by the ratio of `EXPOSURE * BACKSCAL * AREASCAL`.
        response: A response or its file, for the channels' energies. By default they come from
            the spectrum's own file, or else from its `RESPFILE`.
        group: Whether to apply the file's grouping.
        quality: The flags of the channels to keep. A channel with another, in the spectrum or in
            its background, is left out of its group.
        row: Which spectrum of a type II file, from 0. The same row of the background is used,
            unless it has only one.

    Raises:
        TableError: A file is damaged, the files do not belong together, or no group is left.
        FileNotFoundError: A file that was passed does not exist.
    """
    source = _read(path, row)
    if background is True:
        background = _named_background(source, path)
    other = None if background in (False, None) else _read(background, row, lenient=True)
    with blaming(as_path(path)):
        e_min, e_max = _channel_energies(source, response, needed=energy is not None)
        grouping = source.grouping if group else np.ones_like(source.grouping)
        flags = _flags(source, other, quality)
        groups = _numbered(np.cumsum(grouping > 0), source.listed & np.isin(flags, quality))
        if energy is not None:
            groups = _touching(groups, e_min, e_max, energy)
        if groups.max() < 0:
            raise TableError(f"no channel is left by energy={energy} and quality={quality}")
        parts = _background(source, other, groups)
    if other is not None:
        source.attrs["BACKFILE"] = str(background)
    parts |= {
        "counts": _summed(source.counts, groups),
        "errors": np.sqrt(_summed(source.variance, groups)),
        "e_min": _summed(e_min, groups, np.minimum),
        "e_max": _summed(e_max, groups, np.maximum),
        "grouping": grouping,
        "quality": flags,
        "groups": groups,
    }
    for name in ("exposure", "area_scale", "attrs"):
        parts[name] = getattr(source, name)
    with blaming(as_path(path)):
        for number in np.flatnonzero(~np.isfinite(parts["counts"] + parts["background"]))[:1]:
            raise TableError(f"the counts or the background of group {number} are not finite")
    return Spectrum._from_parts(parts)


@dataclass(frozen=True)
class _Channels:
    """One spectrum, with a number for each of the detector's channels."""

    listed: np.ndarray  # a file may leave some out
    counts: np.ndarray
    variance: np.ndarray
    grouping: np.ndarray
    quality: np.ndarray
    area_scale: np.ndarray
    region_scale: np.ndarray
    exposure: float
    own_axes: dict[str, np.ndarray] | None
    attrs: dict[str, Any]

    @property
    def reach(self) -> np.ndarray:
        """What a uniform background's counts are proportional to."""
        return self.exposure * self.region_scale * self.area_scale


class _Record:
    """One spectrum's entries, each from a column if there is one, or else from a keyword."""

    def __init__(self, hdu: HDU, row: int | None, lenient: bool) -> None:
        self.hdu, self.row = hdu, None
        self.measure = "RATE" if ogip.has(hdu, "RATE") and not ogip.has(hdu, "COUNTS") else "COUNTS"
        cells = ogip.column(hdu, self.measure)
        if isinstance(cells, Ragged) or cells.ndim > 1:
            self.row = 0 if len(cells) == 1 and (lenient or row is None) else row
            if not isinstance(self.row, int | np.integer) or not 0 <= self.row < len(cells):
                raise TableError(f"it holds {len(cells)} spectra: choose with row=, from 0")
        elif row and not lenient:
            raise TableError("it holds one spectrum, so leave out row=")

    def get(self, name: str, default: Any = None) -> Any:
        if not ogip.has(self.hdu, name):
            value = self.hdu.header.get(name)
            return default if value is None else value
        cells = ogip.column(self.hdu, name)
        return cells if self.row is None else cells[self.row]

    def numbers(self, name: str, default: float, count: int) -> np.ndarray:
        found = np.asarray(self.get(name, default))
        if found.dtype.kind not in "biuf" or found.size not in (1, count):
            raise TableError(f"{name} must be one number, or one for each of {count} channels")
        return np.broadcast_to(found.astype(np.float64).ravel(), count)


def _read(path: Any, row: int | None, lenient: bool = False) -> _Channels:
    with open_fits(path) as hdus:
        record = _Record(ogip.named(hdus, "SPECTRUM")[0], row, lenient)
        count = np.size(record.get(record.measure))
        exposure = float(record.numbers("EXPOSURE", np.nan, 1)[0])
        if not exposure > 0 or not count:
            raise TableError("a spectrum needs some channels and a positive EXPOSURE")
        slots, total = _slots(record, count)

        def spread(name: str, default: float) -> np.ndarray:
            full = np.full(total, default, np.float64)
            full[slots] = record.numbers(name, default, count)
            return full

        seconds = exposure if record.measure == "RATE" else 1.0
        counts = spread(record.measure, 0) * seconds
        stated = ogip.has(record.hdu, "STAT_ERR") and record.get("POISSERR") is not True
        variance = (spread("STAT_ERR", 0) * seconds) ** 2 if stated else np.abs(counts)
        attrs = ogip.description(path, hdus[0], record.hdu) | _companions(record, as_path(path))
        return _Channels(
            listed=np.isin(np.arange(total), slots),
            counts=counts,
            variance=variance + (spread("SYS_ERR", 0) * counts) ** 2,
            grouping=np.where(spread("GROUPING", 1) < 0, -1, 1),
            quality=ogip.whole(spread("QUALITY", 0), "QUALITY"),
            area_scale=spread("AREASCAL", 1),
            region_scale=spread("BACKSCAL", 1),
            exposure=exposure,
            own_axes=next((channel_axes(h) for h in hdus if h.name.upper() == "EBOUNDS"), None),
            attrs=attrs,
        )


def _slots(record: _Record, count: int) -> tuple[np.ndarray, int]:
    """Each listed channel's place among the detector's, and how many of those there are."""
    total = max(count, int(record.hdu.header.get("DETCHANS", count)))
    if not ogip.has(record.hdu, "CHANNEL"):
        return np.arange(count), total
    numbers = ogip.whole(record.numbers("CHANNEL", 0, count), "CHANNEL")
    declared = ogip.tlmin(record.hdu, "CHANNEL")
    first = (
        numbers.min() if count == total else min(1, numbers.min()) if declared is None else declared
    )
    slots = numbers - int(first)
    if len(np.unique(slots)) < count or slots.min() < 0 or slots.max() >= total:
        raise TableError(f"CHANNEL repeats a number, or leaves the {total} that start at {first}")
    return slots, total


def _companions(record: _Record, path: Path) -> dict[str, str]:
    names = {key: str(np.ravel(record.get(key, ""))[0]).strip() for key in _COMPANIONS}
    return {key: str(path.parent / n) for key, n in names.items() if n.lower() not in ("", "none")}


def _existing(name: str | None) -> str | None:
    """Archives zip their files without telling the headers."""
    return next((n for n in (name, f"{name}.gz") if name and n and Path(n).is_file()), None)


def _named_background(source: _Channels, path: Any) -> str | None:
    name = source.attrs.get("BACKFILE")
    if name and not _existing(name):
        warn(
            f"{path} names the background {name}, which is not there, so none is used: "
            "pass its path as background=, or background=False"
        )
    return _existing(name)


def _channel_energies(source: _Channels, response: Any, needed: bool) -> tuple[np.ndarray, ...]:
    axes = source.own_axes
    if response is None and axes is None:
        response = _existing(source.attrs.get("RESPFILE"))
    if isinstance(response, Response):
        axes = {"e_min": np.asarray(response.e_min), "e_max": np.asarray(response.e_max)}
    elif response is not None:
        with open_fits(response) as hdus:
            axes = channel_axes(ogip.named(hdus, "EBOUNDS")[0])
    count = len(source.counts)
    if axes is None:
        if needed:
            raise TableError("energy= needs the channels' energies: pass response=")
        return np.full(count, np.nan), np.full(count, np.nan)
    if len(axes["e_min"]) != count:
        raise TableError(f"it has {count} channels, but the response has {len(axes['e_min'])}")
    return axes["e_min"], axes["e_max"]


def _flags(source: _Channels, other: _Channels | None, wanted: Sequence[int]) -> np.ndarray:
    """The source's quality flags, or the background's where only that rules a channel out."""
    if other is None:
        return source.quality
    if len(other.quality) != len(source.quality):
        raise _other_channels(other)
    spoiled = source.listed & np.isin(source.quality, wanted) & ~np.isin(other.quality, wanted)
    if spoiled.any():
        warn(
            f"{spoiled.sum()} channels are left out for their QUALITY in the background "
            f"{other.attrs['source']}: add {np.unique(other.quality[spoiled]).tolist()} "
            "to quality= to keep them"
        )
    return np.where(spoiled, other.quality, source.quality)


def _other_channels(other: _Channels) -> TableError:
    return TableError(f"the background {other.attrs['source']} does not have the same channels")


def _numbered(labels: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Rising labels as 0, 1, 2..., and -1 where not kept."""
    return np.where(kept, np.searchsorted(np.unique(labels[kept]), labels), -1)


def _summed(values: np.ndarray, groups: np.ndarray, how: Any = np.add) -> np.ndarray:
    kept = groups >= 0
    return how.reduceat(values[kept], np.flatnonzero(np.diff(groups[kept], prepend=-1)))


def _touching(groups: np.ndarray, e_min: np.ndarray, e_max: np.ndarray, energy: Any) -> np.ndarray:
    if not np.iterable(energy) or len([*energy]) != 2:
        raise TableError("energy= takes (low, high), in keV")
    low, high = (
        limit if given is None else float(in_unit(given, "keV", "energy"))
        for given, limit in zip(energy, (-np.inf, np.inf), strict=True)
    )
    # A channel that merely ends on a limit, to float32's rounding, is outside.
    inside = (e_max > low * (1 + ogip.EDGE_ROUNDING)) & (e_min < high * (1 - ogip.EDGE_ROUNDING))
    return _numbered(groups, np.isin(groups, groups[inside]) & (groups >= 0))


def _background(source: _Channels, other: _Channels | None, groups: np.ndarray) -> dict[str, Any]:
    names = ("background", "background_errors", "background_counts", "background_scale")
    if other is None:
        return dict.fromkeys(names, np.zeros(groups.max() + 1))
    kept = groups >= 0
    if not other.listed[kept].all():
        raise _other_channels(other)
    if not (other.reach[kept] > 0).all():
        raise TableError(f"BACKSCAL and AREASCAL of {other.attrs['source']} must be positive")
    scale = source.reach / np.where(kept, other.reach, 1)
    scaled, measured = _summed(scale * other.counts, groups), _summed(other.counts, groups)
    mean = _summed(scale, groups) / np.bincount(groups[kept])
    errors = np.sqrt(_summed(scale**2 * other.variance, groups))
    ratio = np.divide(scaled, measured, out=mean, where=measured != 0)
    return dict(zip(names, (scaled, errors, measured, ratio), strict=True))
