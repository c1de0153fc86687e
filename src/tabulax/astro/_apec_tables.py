"""The tables that a plasma model is made of.

Each is in photons/cm²/s at a norm of 1, and is asked for one of its own temperatures at a time.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tabulax._build import from_columns, from_grid
from tabulax._build.curves import Curve
from tabulax._host import float_dtype
from tabulax._ragged import Ragged
from tabulax._ragged.offsets import offsets_of
from tabulax._table.table import Table
from tabulax.astro._apec_elements import ELEMENTS, MASSES
from tabulax.astro._apec_files import LineList

LIGHT = 299792.458  # km/s
ATOMIC_MASS = 1.66053907e-24 * (1e5 * LIGHT) ** 2 / 1.602176634e-9  # keV
_UNITS = {"kT": "keV", "energy": "keV"}
_DARK = np.array([1, 2], np.float32)  # the knots of a row that has no emission


def temperature_table(kT: np.ndarray, blend: str, outside: str) -> Table:
    """From a temperature to its place among the nodes: 2.25 is a quarter on from node 2."""
    places = np.arange(len(kT), dtype=float)
    return from_grid({"kT": kT}, places, scale={"kT": blend}, outside=outside, units={"kT": "keV"})


def continuum_table(kT: np.ndarray, continua: Sequence[Sequence[Curve]]) -> Table:
    """Each element's continuum and pseudo-continuum per keV, on its own knots."""
    outer = {"kT": np.repeat(kT, len(ELEMENTS)), "Z": np.tile(ELEMENTS, len(kT))}
    dark = _DARK, np.zeros(2)
    curves = [(x, y[:, 0]) if len(x) > 1 else dark for elements in continua for x, y in elements]
    return curve_table(outer, curves)


def line_table(kT: np.ndarray, lists: Sequence[LineList]) -> Table:
    """Each line's flux, element, and thermal Doppler width as a fraction of its energy."""
    masses = ATOMIC_MASS * np.array(list(MASSES.values()))
    dark = LineList(np.ones(1), np.zeros(1), ELEMENTS[:1])
    lists = [lines if len(lines.energy) else dark for lines in lists]
    lists = [LineList(*(c[np.argsort(lines.energy)] for c in lines)) for lines in lists]
    columns = {
        "kT": kT,
        "energy": _ragged([lines.energy for lines in lists]),
        "flux": _ragged([flushed(lines.flux) for lines in lists]),
        "Z": _ragged([lines.element for lines in lists]),
        "thermal": _ragged(
            [np.sqrt(t / masses[lines.element - 1]) for t, lines in zip(kT, lists, strict=True)]
        ),
    }
    method = {"kT": "exact", "energy": "lines"}
    return from_columns(columns, ["kT", "energy"], method=method, units=_UNITS)


def curve_table(outer: dict[str, Any], curves: Sequence[Curve]) -> Table:
    """A curve for each row of the outer labels."""
    energy, flux = _ragged([x for x, _ in curves]), _ragged([flushed(y) for _, y in curves])
    columns, method = outer | {"energy": energy, "flux": flux}, dict.fromkeys(outer, "exact")
    units = {name: unit for name, unit in _UNITS.items() if name in columns}
    return from_columns(columns, [*outer, "energy"], "flux", method=method, units=units)


def _ragged(rows: Sequence[np.ndarray]) -> Ragged:
    return Ragged(np.concatenate(rows), offsets_of([len(row) for row in rows]))


def flushed(flux: np.ndarray) -> np.ndarray:
    """Zero for what JAX's precision cannot hold, which is fainter than AtomDB can either."""
    return np.where(np.abs(flux) < np.finfo(float_dtype()).tiny, 0, flux)
