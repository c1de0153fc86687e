"""One spectrum of a PHA file, channel by channel."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tabulax._base.errors import TableError, warn
from tabulax._io.formats import open_fits
from tabulax._io.formats.fits import HDU
from tabulax._io.guards import MemoryLimit
from tabulax.astro._xray import ogip
from tabulax.astro._xray.ogip_paths import Location, companion

_COMPANIONS = ("RESPFILE", "ANCRFILE", "BACKFILE", "CORRFILE")
_SIDES = {"BACKGROUND_UP": "BACKSCUP", "BACKGROUND_DOWN": "BACKSCDN"}
_BYTES_PER_CHANNEL = 256


class Record:
    """One spectrum's entries, each from a column if there is one, or else from a keyword.

    A companion (a background or a correction) takes the source's `row` if it has several.
    """

    def __init__(
        self, location: Location, row: int | None, limit: MemoryLimit, is_companion: bool = False
    ) -> None:
        self.limit = limit
        with open_fits(location.path, limit) as hdus:
            self.hdus = hdus
            candidates = ogip.extensions(location.select(hdus), "SPECTRUM")
            self.hdu = hdu = ogip.only(_preferred(candidates, is_companion), "spectra")
            is_rate = ogip.has(hdu, "RATE") and not ogip.has(hdu, "COUNTS")
            self.measure = "RATE" if is_rate else "COUNTS"
            type_two = ogip.is_type_two(hdu, self.measure)
            count = hdu.header["NAXIS2"] if type_two else 1
            row = _chosen_row(location, row, count, is_companion)
        self.row = row if type_two else None
        # A name that leads back to this very spectrum.
        several = sum(ogip.is_kind(one, "SPECTRUM") for one in hdus) > 1
        extension = str(hdu.number) if several else location.extension
        self.location = Location(location.path, extension, row + 1 if count > 1 else None)

    def is_same(self, other: "Record") -> bool:
        same_place = (self.hdu.number, self.row) == (other.hdu.number, other.row)
        return same_place and self.location.same_file(other.location)

    def get(self, name: str, default: Any = None) -> Any:
        if not ogip.has(self.hdu, name):
            value = self.hdu.header.get(name)
            return default if value is None else value
        if self.row is None:
            return self.hdu.column(name)
        return ogip.cell(self.hdu, name, self.row)

    def text(self, name: str) -> str:
        cells = np.ravel(self.get(name, ""))
        return str(cells[0]).strip() if cells.size else ""

    def numbers(self, name: str, default: float, count: int) -> np.ndarray:
        found = np.asarray(self.get(name, default))
        if found.dtype.kind not in "biuf" or found.size not in (1, count):
            raise TableError(f"{name} must be one number, or one for each of {count} channels")
        return np.broadcast_to(found.astype(np.float64).ravel(), count)

    def companions(self) -> dict[str, Location]:
        """The files that the header names, by keyword."""
        return {
            keyword: companion(keyword, self.text(keyword), self.location.path)
            for keyword in _COMPANIONS
            if self.text(keyword).lower() not in ("", "none")
        }


def _preferred(spectra: list[HDU], is_companion: bool) -> list[HDU]:
    """The backgrounds among a file's spectra for a companion, and the others for a source."""
    classes = {hdu: ogip.keyword(hdu, "HDUCLAS2") for hdu in spectra}
    backgrounds = [hdu for hdu in spectra if classes[hdu] in ("BKG", "BACKGROUND")]
    if is_companion and backgrounds:
        return backgrounds
    totals = [hdu for hdu in spectra if classes[hdu] == "TOTAL"]
    return totals or [hdu for hdu in spectra if hdu not in backgrounds] or backgrounds


def _chosen_row(location: Location, row: int | None, count: int, is_companion: bool) -> int:
    if location.item is not None:
        if not is_companion and row not in (None, location.item - 1):
            raise TableError(
                f"{{{location.item}}} is row={location.item - 1}, so leave out row={row}"
            )
        row = location.item - 1
    elif count == 1 and (is_companion or row is None):
        row = 0
    if row is not None and 0 <= row < count:
        return row
    if count == 1:
        raise TableError("it holds one spectrum, so leave out row= and {n}")
    choose = "" if is_companion else "choose with row=, from 0, or "
    raise TableError(f"it holds {count} spectra: {choose}end the path with {{n}}, from 1")


@dataclass(frozen=True)
class Channels:
    """One spectrum, with a number for each of the detector's channels."""

    record: Record
    first: int | None  # the first channel's number, if the file numbers them
    first_is_assumed: bool
    slots: np.ndarray  # where the file's rows go: it may leave channels out
    counts: np.ndarray
    variance: np.ndarray
    systematic: np.ndarray
    grouping: np.ndarray
    quality: np.ndarray
    area_scale: np.ndarray
    region_scale: np.ndarray
    exposure: float
    is_poisson: bool

    @property
    def listed(self) -> np.ndarray:
        return np.isin(np.arange(len(self.counts)), self.slots)

    @property
    def reach(self) -> np.ndarray:
        """What a uniform background's counts are proportional to."""
        return self.exposure * self.region_scale * self.area_scale

    def check_matches(
        self, what: str, count: int, numbers: Any, chantype: str, remedy: str
    ) -> None:
        """Refuse a response or a companion with other channels. `numbers` may be None."""
        if count != len(self.counts):
            raise TableError(
                f"it has {len(self.counts)} channels, but {what} has {count}, so it does not "
                f"have the same channels: {remedy}"
            )
        if self.first is not None and numbers is not None:
            # Channels pair by position, since missions number from 0 in one file and 1 in another.
            offsets = numbers - (self.first + np.arange(count))
            if abs(offsets[0]) > 1 or (offsets != offsets[0]).any():
                raise TableError(
                    f"its channels are {self.first} to {self.first + count - 1}, but those of "
                    f"{what} are {numbers[0]} to {numbers[-1]}: {remedy}"
                )
        own = self.record.text("CHANTYPE").upper()
        if {own, chantype.upper()} == {"PI", "PHA"}:
            warn(f"{self.record.location} has CHANTYPE = {own}, but {what} has {chantype}")


def read_channels(record: Record, first: int | None = None, assumed: int = 1) -> Channels:
    """`first` replaces the first channel's number. `assumed` is for a file that does not tell."""
    count = np.size(record.get(record.measure))
    exposure = float(record.numbers("EXPOSURE", np.nan, 1)[0])
    if not 0 < exposure < np.inf or not count:
        raise TableError("a spectrum needs some channels and a positive EXPOSURE")
    total = max(count, int(ogip.whole(record.numbers("DETCHANS", count, 1), "DETCHANS")[0]))
    record.limit.check(_BYTES_PER_CHANNEL * total, f"DETCHANS = {total}")
    slots, first, first_is_assumed = _slots(record, count, total, first, assumed)

    def spread(name: str, default: float) -> np.ndarray:
        return _spread(record, name, default, slots, total)

    seconds = exposure if record.measure == "RATE" else 1.0
    counts = spread(record.measure, 0) * seconds
    poisson = record.text("POISSERR").upper() in ("T", "TRUE", "1")
    stated = ogip.has(record.hdu, "STAT_ERR") and not poisson
    return Channels(
        record=record,
        first=first,
        first_is_assumed=first_is_assumed,
        slots=slots,
        counts=counts,
        variance=(spread("STAT_ERR", 0) * seconds) ** 2 if stated else np.abs(counts),
        systematic=np.abs(spread("SYS_ERR", 0)),
        grouping=np.where(spread("GROUPING", 1) < 0, -1, 1),
        quality=ogip.whole(spread("QUALITY", 0), "QUALITY"),
        area_scale=_as_scale(spread("AREASCAL", 1)),
        region_scale=_as_scale(spread("BACKSCAL", 1)),
        exposure=exposure,
        is_poisson=not (stated or (counts < 0).any() or record.text("HDUCLAS2").upper() == "NET"),
    )


def grating_sides(source: Channels) -> list[Channels]:
    """The backgrounds on either side of a grating spectrum, which are columns of its own."""
    record, total, sides = source.record, len(source.counts), []
    for name, scale in _SIDES.items():
        if not ogip.has(record.hdu, name):
            continue
        if record.get(scale) is None:
            raise TableError(f"{name} has no {scale} to scale it: pass background=False, or a file")
        counts = _spread(record, name, 0, source.slots, total)
        side = replace(
            source,
            counts=counts,
            variance=np.abs(counts),
            systematic=np.zeros(total),
            is_poisson=True,
            region_scale=_as_scale(_spread(record, scale, 1, source.slots, total)),
        )
        sides.append(side)
    return sides


def _spread(record: Record, name: str, default: float, slots: np.ndarray, total: int) -> np.ndarray:
    full = np.full(total, default, np.float64)
    full[slots] = record.numbers(name, default, len(slots))
    return full


def _as_scale(values: np.ndarray) -> np.ndarray:
    """XSPEC takes a scale of 0 as 1. An impossible one is NaN: an error only if it is used."""
    values = np.where(values == 0, 1, values)
    return np.where(np.isfinite(values) & (values > 0), values, np.nan)


def _slots(
    record: Record, count: int, total: int, first: int | None, assumed: int
) -> tuple[np.ndarray, int | None, bool]:
    """Each row's place among the channels, the first one's number, and if that was assumed."""
    if not ogip.has(record.hdu, "CHANNEL"):
        if first is not None:
            raise TableError("it has no CHANNEL column, so leave out first_channel=")
        return np.arange(count), None, False
    numbers = ogip.whole(record.numbers("CHANNEL", 0, count), "CHANNEL")
    low, high = int(numbers.min()), int(numbers.max())
    if len(np.unique(numbers)) < count:
        raise TableError("CHANNEL repeats a number")
    if first is None:
        first = low if count == total else ogip.tlmin(record.hdu, "CHANNEL")
    is_assumed = first is None and low > 0 and high < total  # both 0 and 1 would fit
    if first is None:
        first = min(assumed, low) if high < total else 1
    if low < first or high >= first + total:
        raise TableError(
            f"CHANNEL runs from {low} to {high}, outside the {total} channels that start at "
            f"{first}: if they start at another number, pass it as first_channel="
        )
    return numbers - int(first), int(first), is_assumed
