"""`read_spectrum`: OGIP pulse-height spectra, of types I and II."""

import os
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from tabulax._base.errors import TableError, warn
from tabulax._base.types import ArrayLike, PathLike
from tabulax._io.formats import open_fits
from tabulax._io.guards import MemoryLimit, error_context
from tabulax.astro import _arguments as arguments
from tabulax.astro._xray import ogip
from tabulax.astro._xray.grouping import Selection, selection
from tabulax.astro._xray.ogip_paths import Location, parse, passed
from tabulax.astro._xray.pha_file import Channels, Record, grating_sides, read_channels
from tabulax.astro._xray.response import HostResponse, Response
from tabulax.astro._xray.spectrum import Spectrum

_KEYWORDS = {"background": "BACKFILE", "correction": "CORRFILE"}


def read_spectrum(
    path: PathLike,
    *,
    energy: Sequence[ArrayLike | None] | None = None,
    background: PathLike | bool = True,
    correction: PathLike | bool = True,
    correction_scale: float | None = None,
    response: Response | PathLike | bool | None = None,
    group: bool = True,
    quality: Collection[int] = (0,),
    row: int | None = None,
    first_channel: int | None = None,
    max_bytes: float | None = None,
) -> Spectrum:
    """Read an OGIP spectrum (a PHA file) with its background, grouped and ready to fit.

    `spectrum.predict(response(flux)) + spectrum.background` is then the model of
    `spectrum.counts`. `attrs` holds the paths of the `RESPFILE`, `ANCRFILE`, `BACKFILE` and
    `CORRFILE` that the file names. As in XSPEC, any path may end with `[HDU]` or `+HDU`, and with
    `{n}` for a row of a type II file, from 1.

    Args:
        path: The source's spectrum.
        energy: `(low, high)` in keV keeps the groups that touch this range. Either may be None.
        background: A background spectrum's file, or False for none. True takes `BACKFILE`, or
            else a grating's `BACKGROUND_UP` and `BACKGROUND_DOWN`. It is scaled by the ratio of
            `EXPOSURE * BACKSCAL * AREASCAL`.
        correction: A correction spectrum's file, True for `CORRFILE`, or False for none. It is
            scaled like a background, and by `CORRSCAL`, and has no variance.
        correction_scale: Replaces `CORRSCAL`.
        response: A response or its file, which must have the spectrum's channels and gives their
            energies. By default the spectrum's own `EBOUNDS` and its `RESPFILE` serve. False
            uses neither.
        group: Whether to apply the file's grouping.
        quality: The flags of the channels to keep. A channel with another, in the spectrum or in
            its background, is left out of its group.
        row: Which spectrum of a type II file, from 0. The same row of the background is used,
            unless it has only one or its name chooses another.
        first_channel: The number of the detector's first channel, for a file that lists only some
            of them. It replaces the `TLMIN` of `CHANNEL`.
        max_bytes: The most to read into memory, as for `tabulax.read`.

    Returns:
        The grouped spectrum.

    Raises:
        TableError: A file is damaged or ambiguous, the header names a background or a correction
            that is missing, the files do not belong together, or no group is left.
        FileNotFoundError: A file that was passed does not exist.

    Example:
        >>> tx.astro.read_spectrum("data/examples/toy.pha", energy=(1.1, 4.9))
        Spectrum(20 groups, of 30 channels)
    """
    chosen = selection(energy, quality, group)
    location, row = parse(path), arguments.optional_integer(row, "row")
    with error_context(location.path):
        record = Record(location, row, MemoryLimit(max_bytes))
    companions = background, correction, correction_scale
    return spectrum_of(record, location, response, chosen, *companions, first_channel)[0]


def spectrum_of(
    record: Record,
    location: Location,
    response: Any,
    chosen: Selection,
    background: Any,
    correction: Any,
    correction_scale: Any,
    first_channel: Any,
) -> tuple[Spectrum, tuple[bool, bool]]:
    """Group a spectrum, and tell whether its counts and its background's are Poisson."""
    first_channel = arguments.optional_integer(first_channel, "first_channel")
    with error_context(location.path):
        source = read_channels(record, first_channel)
        e_min, e_max = _channel_energies(source, response, chosen.needs_energies)
        backgrounds = _backgrounds(source, background)
        corrector, factor = _correction(source, correction, correction_scale)
        if chosen.minima[1] and not backgrounds:
            raise TableError("min_background= needs a background, and there is none")

        flags = _flags(source, backgrounds, chosen.quality)
        good = source.listed & np.isin(flags, chosen.quality)
        measured = sum((region.counts for region in backgrounds), np.zeros(len(good)))
        groups = chosen.groups(
            source.grouping, good, (e_min, e_max), np.stack([source.counts, measured])
        )
        grouping = source.grouping if chosen.group else np.ones_like(source.grouping)
        if any(chosen.minima):
            grouping = np.where(
                (groups >= 0) & (np.diff(np.maximum.accumulate(groups), prepend=-1) == 0), -1, 1
            )
        if np.isnan(source.area_scale[groups >= 0]).any():
            raise TableError(
                "AREASCAL is negative or not finite in some channels: "
                "leave those out with energy= or quality="
            )

        parts = _background(source, backgrounds, groups)
        if corrector is not None:
            scale = _scale(source, corrector, groups, "correction")
            parts["background"] += factor * _summed(scale * corrector.counts, groups)
        counts, variance = _grouped(source, 1.0, groups)
        finite = np.isfinite(counts + variance + parts["background"] + parts["background_errors"])
        if not finite.all():
            raise TableError(
                f"the counts, the background or the errors of group {finite.argmin()} are not "
                "finite: leave it out with energy= or quality="
            )

    attrs = ogip.description(location, record.hdus[0], record.hdu)
    attrs |= {keyword: str(named) for keyword, named in record.companions().items()}
    if backgrounds and backgrounds[0].record is not record:
        attrs["BACKFILE"] = str(backgrounds[0].record.location)
    if corrector is not None:
        attrs["CORRFILE"] = str(corrector.record.location)
    parts |= {
        "counts": counts,
        "errors": np.sqrt(variance),
        "e_min": _summed(e_min, groups, np.minimum),
        "e_max": _summed(e_max, groups, np.maximum),
        "exposure": source.exposure,
        "area_scale": np.nan_to_num(source.area_scale),
        "grouping": grouping,
        "quality": flags,
        "groups": groups,
        "attrs": attrs,
    }
    return Spectrum(**parts), (source.is_poisson, all(own.is_poisson for own in backgrounds))


def _channel_energies(source: Channels, response: Any, needed: bool) -> tuple[np.ndarray, ...]:
    """The channels' energies, from the first of the responses. Each must match the spectrum."""
    responses = _responses(source.record, response)
    for what, axes, chantype in responses:
        numbers = axes["channels"]
        remedy = "pass the response that belongs to it as response=, or response=False"
        source.check_matches(what, len(numbers), numbers, chantype, remedy)
        if source.first_is_assumed and numbers[0] != source.first:
            raise TableError(
                f"it lists only some channels, and no TLMIN says if they start at {source.first} "
                f"or, as in {what}, at {numbers[0]}: choose with first_channel="
            )
    if responses:
        axes = responses[0][1]
        return axes["e_min"], axes["e_max"]
    if needed:
        raise TableError("energy= needs the channels' energies: pass response=")
    return np.full(len(source.counts), np.nan), np.full(len(source.counts), np.nan)


def _responses(record: Record, response: Any) -> list[tuple[str, dict[str, np.ndarray], str]]:
    """A name, the channels and the CHANTYPE of each response that `response=` stands for."""
    if response is False:
        return []
    if isinstance(response, HostResponse):
        return [("the response", dict(response.axes), response.attrs.get("CHANTYPE", ""))]
    if isinstance(response, Response):
        axes = {
            name: np.asarray(getattr(response, name)) for name in ("channels", "e_min", "e_max")
        }
        return [("the response", axes, response.attrs.get("CHANTYPE", ""))]
    if isinstance(response, str | os.PathLike):
        return [_response_file(passed("RESPFILE", response, record.location.path), record.limit)]
    if response is not None:
        raise TableError(f"response= takes a response, its file or False, not {response!r}")

    own = next((hdu for hdu in record.hdus if ogip.is_kind(hdu, "EBOUNDS")), None)
    found = [] if own is None else [("the response", ogip.channel_axes(own), "")]
    named = record.companions().get("RESPFILE")
    if named is not None and os.path.isfile(named.path):
        try:
            found.append(_response_file(named, record.limit))
        except TableError as error:
            raise TableError(f"RESPFILE {error}. Pass response=, or response=False") from error
    return found


def _response_file(
    location: Location, limit: MemoryLimit
) -> tuple[str, dict[str, np.ndarray], str]:
    with open_fits(location.path, limit) as hdus:
        bounds = ogip.extensions(hdus, "EBOUNDS")[0]
        matrices = [hdu for hdu in location.select(hdus) if ogip.is_kind(hdu, "MATRIX")]
        chantype = ogip.description(location, hdus[0], bounds, *matrices[:1]).get("CHANTYPE", "")
        return f"the response {location}", ogip.channel_axes(bounds), chantype


def _companion_record(source: Channels, given: Any, what: str) -> Record | None:
    """The spectrum that `background=` or `correction=` leads to."""
    record, keyword = source.record, _KEYWORDS[what]
    if isinstance(given, str | os.PathLike):
        return Record(
            passed(keyword, given, record.location.path),
            record.row,
            record.limit,
            is_companion=True,
        )
    if not isinstance(given, bool | np.bool_ | None):
        raise TableError(f"{what}= takes a file, True or False, not {given!r}")
    named = record.companions().get(keyword) if given else None
    if named is None:
        return None
    remedy = f"pass its path as {what}=, or {what}=False"
    if not os.path.isfile(named.path):
        raise TableError(f"{keyword} names {named}, which is not there: {remedy}")
    try:
        return Record(named, record.row, record.limit, is_companion=True)
    except TableError as error:
        raise TableError(f"cannot read {keyword} ({error}): {remedy}") from error


def _companion(source: Channels, record: Record, what: str) -> Channels:
    """The channels of a background or a correction, which must be the source's."""
    remedy = f"pass another file as {what}=, or {what}=False"
    if record.is_same(source.record):
        raise TableError(f"a spectrum cannot be its own {what}: {remedy}")
    try:
        other = read_channels(record, assumed=1 if source.first is None else source.first)
    except TableError as error:
        raise TableError(f"cannot read the {what} {record.location} ({error}): {remedy}") from error
    count = len(other.counts)
    numbers = None if other.first is None else other.first + np.arange(count)
    name = f"the {what} {record.location}"
    source.check_matches(name, count, numbers, record.text("CHANTYPE"), remedy)
    return other


def _backgrounds(source: Channels, given: Any) -> list[Channels]:
    """The background regions: none, one, or a grating's two."""
    record = _companion_record(source, given, "background")
    if record is None:
        return grating_sides(source) if given else []
    sides = grating_sides(source) if record.is_same(source.record) else []
    return sides or [_companion(source, record, "background")]


def _correction(source: Channels, given: Any, scale: Any) -> tuple[Channels | None, float]:
    """The correction spectrum, if there is one, and what multiplies it."""
    declared = source.record.get("CORRSCAL")
    if given is True and scale is None and declared is not None and not np.any(declared):
        return None, 0.0  # switched off, so the file need not exist
    record = _companion_record(source, given, "correction")
    if record is None:
        if scale is not None:
            raise TableError("correction_scale= has no effect without CORRFILE or correction=")
        return None, 0.0
    if scale is None:
        factor = float(source.record.numbers("CORRSCAL", 0, 1)[0])
    else:
        factor = arguments.number(scale, "correction_scale")
    if not np.isfinite(factor) or (scale is None and factor == 0):
        raise TableError(
            f"no CORRSCAL says how much of {record.location} to subtract: pass a finite "
            "correction_scale=, or correction=False"
        )
    return _companion(source, record, "correction"), factor


def _flags(source: Channels, backgrounds: list[Channels], wanted: list[int]) -> np.ndarray:
    """The source's quality flags, or the background's where only that rules a channel out."""
    if not backgrounds:
        return source.quality
    other = backgrounds[0]
    spoiled = source.listed & np.isin(source.quality, wanted) & ~np.isin(other.quality, wanted)
    if spoiled.any():
        warn(
            f"{spoiled.sum()} channels are left out for their QUALITY in the background "
            f"{other.record.location}: add {np.unique(other.quality[spoiled]).tolist()} "
            "to quality= to keep them"
        )
    return np.where(spoiled, other.quality, source.quality)


def _summed(values: np.ndarray, groups: np.ndarray, how: Any = np.add) -> np.ndarray:
    kept = groups >= 0
    return how.reduceat(values[kept], np.flatnonzero(np.diff(groups[kept], prepend=-1)))


def _grouped(
    channels: Channels, scale: float | np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's scaled counts and their variance."""
    counts = _summed(scale * channels.counts, groups)
    # As in XSPEC, a systematic error does not average out over a group's channels.
    systematic = _summed(channels.systematic, groups, np.maximum) * counts
    return counts, _summed(scale**2 * channels.variance, groups) + systematic**2


def _scale(source: Channels, other: Channels, groups: np.ndarray, what: str) -> np.ndarray:
    """What scales each channel of a background or a correction to the source region."""
    kept, name = groups >= 0, f"the {what} {other.record.location}"
    remedy = f"leave those out with energy= or quality=, or pass {what}=False"
    if not other.listed[kept].all():
        raise TableError(f"{name} does not have the same channels, but lacks some: {remedy}")
    scale = source.reach / other.reach
    if np.isnan(scale[kept]).any():
        raise TableError(
            f"BACKSCAL or AREASCAL is negative or not finite in some channels, here or in {name}: "
            f"{remedy}"
        )
    return scale


def _background(source: Channels, regions: list[Channels], groups: np.ndarray) -> dict[str, Any]:
    """The mean of the regions' scaled counts, as in Sherpa, and the sum of their measured ones."""
    scaled, variance, measured, ratio = np.zeros((4, groups.max() + 1))
    inverse_scale = np.zeros(len(groups))
    for region in regions:
        scale = _scale(source, region, groups, "background")
        counts, spread = _grouped(region, scale / len(regions), groups)
        scaled += counts
        variance += spread
        measured += _summed(region.counts, groups)
        inverse_scale += 1 / scale
    if regions:
        # Where nothing was counted, the ratio is that of the areas and exposures.
        ratio = _summed(1 / inverse_scale, groups) / np.bincount(groups[groups >= 0])
        np.divide(scaled, measured, out=ratio, where=measured != 0)
    return {
        "background": scaled,
        "background_errors": np.sqrt(variance),
        "background_counts": measured,
        "background_scale": ratio,
    }
