"""What the OGIP formats share: HDUs by name, vectors in any storage, and energy bins."""

from typing import Any

import numpy as np

from tabulax._errors import TableError, listing, warn
from tabulax._host import convert
from tabulax._io.fits import HDU
from tabulax._io.names import match
from tabulax._ragged import Ragged
from tabulax._ragged.offsets import spans

# Edges stored in float32, or typed with six digits, agree this well.
EDGE_ROUNDING = 1e-6
_DESCRIPTIVE = ("TELESCOP", "INSTRUME", "DETNAM", "FILTER", "CHANTYPE", "OBJECT", "DATE-OBS")


def named(hdus: list[HDU], *names: str) -> list[HDU]:
    """The HDUs that have one of these names. There must be some."""
    found = [hdu for hdu in hdus if hdu.name.upper() in names]
    if not found:
        present = listing(hdu.name for hdu in hdus)
        raise TableError(f"there is no {names[0]} extension; those present are {present}")
    return found


def has(hdu: HDU, name: str) -> bool:
    return match(name, hdu.fields) is not None


def column(hdu: HDU, name: str) -> Any:
    return hdu.columns([name])[name]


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
    cells = column(hdu, name)
    if isinstance(cells, Ragged):
        values, offsets = np.asarray(cells.values).ravel(), np.asarray(cells.offsets, np.int64)
    else:
        values = cells.ravel()
        offsets = np.arange(len(cells) + 1) * (cells.size // max(len(cells), 1))
    held = np.diff(offsets)
    counts = np.broadcast_to(counts, held.shape)
    for row in np.flatnonzero((counts > held) | (counts < 0))[:1]:
        raise TableError(
            f"row {row} of column {name!r} of {hdu} holds {held[row]} numbers, "
            f"but {counter} asks for {counts[row]}"
        )
    return values if (counts == held).all() else values[spans(offsets[:-1], counts)]


def scalars(hdu: HDU, name: str) -> np.ndarray:
    """A column with one number a row."""
    return leading(hdu, name, 1, "the format")


def whole(numbers: np.ndarray, what: str) -> np.ndarray:
    """Counts or channel numbers, wide enough to be summed."""
    if numbers.dtype.kind not in "biuf" or not (numbers == np.rint(numbers)).all():
        raise TableError(f"{what} must hold whole numbers")
    return numbers.astype(np.int64)


def energies(hdu: HDU, name: str) -> np.ndarray:
    """A column of energies in keV, which they are unless the file says otherwise."""
    numbers, given = scalars(hdu, name), unit(hdu, name)
    source = "keV" if given.lower() in ("", "kev", "none") else given
    return convert(numbers, source, "keV", f"column {name!r} of {hdu}").astype(np.float64)


def energy_bins(hdu: HDU) -> tuple[np.ndarray, slice]:
    """Rising edges from ENERG_LO and ENERG_HI, and the order that puts the rows along them."""
    low, high = np.sort([energies(hdu, "ENERG_LO"), energies(hdu, "ENERG_HI")], axis=0)
    if not len(low):
        raise TableError(f"{hdu} has no energy bins")
    order = slice(None, None, -1 if low[0] > low[-1] else 1)
    low, high = low[order], high[order]
    edges = np.append(low, high[-1])
    rows = np.arange(len(low))[order]
    for row in rows[~(np.diff(edges) >= 0) | ~np.isfinite(high)][:1]:
        raise TableError(f"the energies of {hdu} are out of order, or not numbers, at row {row}")
    apart = np.abs(edges[1:] - high) > np.maximum(10 * EDGE_ROUNDING * high, 0.01 * (high - low))
    if apart.any():
        warn(
            f"{apart.sum()} energy bins of {hdu} do not meet the next, first at "
            f"{high[apart][0]:g} keV: each is taken to end where the next begins"
        )
    return edges, order


def description(path: Any, *hdus: HDU) -> dict[str, Any]:
    """Attrs: the file, and the keywords that say what it belongs to."""
    cards = {key: hdu.header.get(key) for hdu in hdus for key in _DESCRIPTIVE if key in hdu.header}
    return {"source": str(path)} | {k: v for k, v in cards.items() if isinstance(v, str) and v}
