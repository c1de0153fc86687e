"""Which node of a table model's grid each row of spectra is for."""

import numpy as np

from tabulax._arrays import Ragged
from tabulax._base.errors import TableError
from tabulax._io.formats.fits import HDU
from tabulax.astro._xray import ogip


def row_order(
    stored: HDU, names: list[str], grids: dict[str, np.ndarray], per_node: int
) -> np.ndarray:
    """The rows as PARAMVAL orders them along the grid, with the last parameter fastest."""
    rows = np.arange(stored.header["NAXIS2"])
    if not grids or not ogip.has(stored, "PARAMVAL"):
        return rows
    cells = stored.column("PARAMVAL")
    flat = np.asarray(cells.values if isinstance(cells, Ragged) else cells).ravel()
    if flat.dtype.kind not in "iuf" or len(flat) % len(rows):
        raise _contradiction()
    points = flat.reshape(len(rows), -1).astype(np.float64)
    if (points == points[0]).all() or np.isnan(points).all():
        return rows  # never filled in: XSPEC does not read it
    if points.shape[1] == len(names):
        points = points[:, [names.index(name) for name in grids]]
    if points.shape[1] < len(grids):
        raise _contradiction()

    shape = [len(grid) for grid in grids.values()]
    indices = np.unravel_index(rows // per_node, shape)
    expected, found, on_knots = [], [], True
    for grid, index, values in zip(grids.values(), indices, points.T, strict=False):
        knots, ranks = np.unique(grid.astype(np.float64), return_inverse=True)
        nearest = np.searchsorted((knots[1:] + knots[:-1]) / 2, values)
        on_knots &= np.allclose(values, knots[nearest], 1e-3, 1e-6 * np.abs(knots).max())
        expected.append(ranks[index])
        found.append(nearest)
    if np.array_equal(found, expected):
        return rows

    # A stable sort, so the spectra of one node, or of a repeated knot, keep their order.
    by_found, by_expected = np.lexsort(found), np.lexsort(expected)
    same_nodes = np.array_equal(np.array(found)[:, by_found], np.array(expected)[:, by_expected])
    if not (on_knots and same_nodes):
        raise _contradiction()
    rows[by_expected] = by_found
    return rows


def _contradiction() -> TableError:
    return TableError(
        "PARAMVAL does not list each node of the parameters' grid once: pass paramval=False to "
        "take the spectra in the order of their rows, as XSPEC does"
    )
