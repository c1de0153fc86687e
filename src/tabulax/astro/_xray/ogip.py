"""What the OGIP formats share: extensions, vectors in any storage, units and energy bins."""

import re
from typing import Any, NamedTuple

import numpy as np

from tabulax._arrays import Ragged
from tabulax._base.errors import TableError, listing
from tabulax._base.offsets import spans
from tabulax._base.units import convert
from tabulax._io.formats.fits import HDU
from tabulax._io.names import match

# Edges stored in float32, or typed with six digits, agree this well.
EDGE_ROUNDING = 1e-6
_DESCRIPTIVE = ("TELESCOP", "INSTRUME", "DETNAM", "FILTER", "CHANTYPE", "OBJECT", "DATE-OBS")
# For each kind of extension: its EXTNAMEs, its HDUCLASn, and columns of which it has at least one.
_KINDS = {
    "SPECTRUM": (("SPECTRUM",), "SPECTRUM", ("COUNTS", "RATE")),
    "MATRIX": (("MATRIX", "SPECRESP MATRIX", "RSP_MATRIX"), "RSP_MATRIX", ("MATRIX",)),
    "EBOUNDS": (("EBOUNDS",), "EBOUNDS", ("E_MIN",)),
    "SPECRESP": (("SPECRESP",), "SPECRESP", ("SPECRESP",)),
    "PARAMETERS": (("PARAMETERS",), "PARAMETERS", ("NUMBVALS",)),
    "ENERGIES": (("ENERGIES",), "ENERGIES", ("ENERG_LO",)),
    "SPECTRA": (("SPECTRA",), "MODEL SPECTRA", ("INTPSPEC",)),
}
_COUNTED = re.compile(r"[/*.]?\s*\b(counts?|cts?|photons?|ph|chan(nel)?s?)\b(\W*-1\)?)?[*.]?")
_SQUARE_LENGTH = re.compile(r"m\W*2")


def keyword(hdu: HDU, name: str) -> str:
    """A keyword as upper-case text; empty if it is absent."""
    value = hdu.header.get(name)
    return "" if value is None else str(value).strip().upper()


def is_kind(hdu: HDU, kind: str) -> bool:
    """Whether EXTNAME or HDUCLASn says so. Other HDUs may inherit a class, so columns count too."""
    names, hduclas, columns = _KINDS[kind]
    if hdu.name.upper() in names:
        return True
    classed = hduclas in (keyword(hdu, "HDUCLAS1"), keyword(hdu, "HDUCLAS2"))
    return classed and any(has(hdu, name) for name in columns)


def extensions(hdus: list[HDU], kind: str) -> list[HDU]:
    """The HDUs of one kind. There must be some."""
    found = [hdu for hdu in hdus if is_kind(hdu, kind)]
    if not found and len(hdus) == 1 and any(has(hdus[0], name) for name in _KINDS[kind][2]):
        return hdus  # chosen by the user, so it needs no label
    return found or named(hdus, kind)


def only(hdus: list[HDU], what: str) -> HDU:
    if len(hdus) > 1:
        numbers = " or ".join(f"[{hdu.number}]" for hdu in hdus)
        raise TableError(f"it has {len(hdus)} {what}: choose by ending the path with {numbers}")
    return hdus[0]


def named(hdus: list[HDU], *names: str) -> list[HDU]:
    """The HDUs that have one of these names. There must be some."""
    found = [hdu for hdu in hdus if hdu.name.upper() in names]
    if not found:
        present = listing(hdu.name for hdu in hdus)
        raise TableError(f"there is no {names[0]} extension; those present are {present}")
    return found


def has(hdu: HDU, name: str) -> bool:
    return match(name, hdu.fields) is not None


def unit(hdu: HDU, name: str) -> str:
    return hdu.fields[match(name, hdu.fields) or name].unit or ""


def tlmin(hdu: HDU, name: str) -> Any:
    """The least value that a column declares, or None."""
    for number in range(1, hdu.header.get("TFIELDS", 0) + 1):
        if str(hdu.header.get(f"TTYPE{number}", "")).strip().upper() == name:
            return hdu.header.get(f"TLMIN{number}")
    return None


def leading(hdu: HDU, name: str, counts: Any, counter: str) -> np.ndarray:
    """The first `counts` numbers of each row, joined: from scalar, padded or variable cells."""
    cells = hdu.column(name)
    if isinstance(cells, Ragged):
        values, offsets = np.asarray(cells.values).ravel(), np.asarray(cells.offsets, np.int64)
    else:
        values = cells.ravel()
        offsets = np.arange(len(cells) + 1) * (cells.size // max(len(cells), 1))
    held = np.diff(offsets)
    counts = np.broadcast_to(counts, held.shape)
    short = (counts > held) | (counts < 0)
    if short.any():
        row = short.argmax()
        raise TableError(
            f"row {row} of column {name!r} of {hdu} holds {held[row]} numbers, "
            f"but {counter} asks for {counts[row]}"
        )
    return values if (counts == held).all() else values[spans(offsets[:-1], counts)]


def scalars(hdu: HDU, name: str) -> np.ndarray:
    """A column with one number a row."""
    return leading(hdu, name, 1, "the format")


def cell(hdu: HDU, name: str, row: int) -> np.ndarray:
    """One row of a column."""
    cells = hdu.column(name)
    if isinstance(cells, Ragged):
        start, stop = np.asarray(cells.offsets)[row : row + 2]
        return np.asarray(cells.values)[start:stop]
    return np.asarray(cells[row])


def is_type_two(hdu: HDU, name: str) -> bool:
    """Whether each row of a column holds a whole vector."""
    cells = hdu.column(name)
    if isinstance(cells, Ragged):
        return bool((np.diff(cells.offsets) != 1).any())
    return cells.size != len(cells)


def vector(hdu: HDU, name: str, row: int | None) -> np.ndarray:
    """A column of a type I file, or that of one `row` of a type II file."""
    return scalars(hdu, name) if row is None else cell(hdu, name, row).ravel()


def whole(numbers: np.ndarray, what: str) -> np.ndarray:
    """Counts or channel numbers, wide enough to be summed."""
    if numbers.dtype.kind not in "biuf" or not (numbers == np.rint(numbers)).all():
        raise TableError(f"{what} must hold whole numbers")
    return numbers.astype(np.int64)


def area_unit(hdu: HDU, name: str) -> str | None:
    """A column's unit without its counts per photon, if it is an area."""
    given = _COUNTED.sub(" ", unit(hdu, name).lower()).strip()
    if not _SQUARE_LENGTH.search(given):
        return None
    return "cm2" if given in ("cm**2", "cm^2") else given


def energies(hdu: HDU, name: str, row: int | None = None) -> np.ndarray:
    """A column of energies in keV, which they are unless the file says otherwise."""
    numbers, given = vector(hdu, name, row), unit(hdu, name)
    source = "keV" if given.lower() in ("", "kev", "none") else given
    return convert(numbers, source, "keV", f"column {name!r} of {hdu}").astype(np.float64)


class Bins(NamedTuple):
    """Increasing edges, and the bin of each of a file's rows. A gap is a bin that has no row."""

    edges: np.ndarray
    of_row: np.ndarray

    @property
    def gaps(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.edges) - 1), self.of_row)


def energy_bins(hdu: HDU, row: int | None = None) -> Bins:
    """The bins of ENERG_LO and ENERG_HI. `row` is for a type II file."""
    low, high = energies(hdu, "ENERG_LO", row), energies(hdu, "ENERG_HI", row)
    if not len(low) or len(low) != len(high):
        raise TableError(f"{hdu} has no energy bins, or not one ENERG_HI for each ENERG_LO")
    low, high = np.minimum(low, high), np.maximum(low, high)
    order = slice(None, None, -1 if low[0] > low[-1] else 1)
    low, high, rows = low[order], high[order], np.arange(len(low))[order]
    wrong = ~(np.diff(low, append=high[-1]) >= 0) | ~np.isfinite(high)
    if wrong.any():
        raise TableError(
            f"the energies of {hdu} are out of order, or not numbers, at row {rows[wrong][0]}"
        )

    # Neighbours meet if they miss by rounding, or by a hundredth of the narrower one.
    ends, starts = high[:-1], low[1:]
    width = np.minimum((high - low)[:-1], (high - low)[1:])
    tolerance = np.clip(10 * EDGE_ROUNDING * ends, 0.01 * width, 0.5 * width)
    tolerance = np.maximum(tolerance, 2 * np.finfo(np.float32).eps * ends)
    overlaps = ends - starts > tolerance
    if overlaps.any():
        k = overlaps.argmax()
        raise TableError(
            f"the energy bins of {hdu} overlap: row {rows[k]} ends at {ends[k]:g} keV, "
            f"but row {rows[k + 1]} starts at {starts[k]:g}"
        )
    gaps = starts - ends > tolerance
    edges = np.insert(np.append(low, high[-1]), np.flatnonzero(gaps) + 1, ends[gaps])
    bins = np.arange(len(low)) + np.append(0, np.cumsum(gaps))
    return Bins(edges, bins[order])


def channel_axes(bounds: HDU) -> dict[str, np.ndarray]:
    """The number and the energies of each channel of an EBOUNDS extension, by channel."""
    e_min, e_max = np.sort([energies(bounds, "E_MIN"), energies(bounds, "E_MAX")], axis=0)
    channels = whole(scalars(bounds, "CHANNEL"), f"CHANNEL of {bounds}")
    if not len(channels):
        raise TableError(f"{bounds} has no channels")
    order = np.argsort(channels, kind="stable")
    return {"channels": channels[order], "e_min": e_min[order], "e_max": e_max[order]}


def description(path: Any, *hdus: HDU) -> dict[str, Any]:
    """Attrs: the file, and the keywords that say what it belongs to."""
    cards = {key: hdu.header.get(key) for hdu in hdus for key in _DESCRIPTIVE if key in hdu.header}
    return {"source": str(path)} | {k: v for k, v in cards.items() if isinstance(v, str) and v}
