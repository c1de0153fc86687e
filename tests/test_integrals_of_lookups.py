"""An integral is that of the lookup, beyond a row's ends and beside rows that end early."""

from itertools import pairwise

import jax
import numpy as np
import pytest
from helpers import close, curve

import tabulax as tx

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("outside", "expected"), [("nan", 2), ("extrapolate", 8), ("clamp", 6), (5.0, 12)]
)
def test_outside_counts_in_an_integral(dtype, outside, expected):
    table = curve([0, 2], [0, 2], outside=outside)
    close(table.integrate([0, 4]), [expected])
    close(table.integrator()([0, 4]), [expected])
    close(table.integrate_product([0, 4], [3, 3]), 3 * expected)


def by_gauss(function, edges, breaks):
    """Each bin's integral of a function that is smooth between the breaks."""
    cuts = np.unique(np.clip([*edges, *breaks], edges[0], edges[-1]))
    nodes, weights = np.polynomial.legendre.leggauss(24)
    half = np.diff(cuts)[:, None] / 2
    pieces = (half * weights * function(cuts[:-1, None] + half * (nodes + 1))).sum(axis=1)
    return np.array([pieces[(cuts[:-1] >= a) & (cuts[1:] <= b)].sum() for a, b in pairwise(edges)])


ROWS = {
    0: {"x": [2, 3, 4, 6], "y": [1, 3, 2, 4]},
    1: {"x": [2.5, 3.5, 5], "y": [2, 1, 3]},
    2: {"x": [1.5, 4, 7, 7], "y": [1, 2, 3, 5]},
    3: {"x": [3], "y": [2]},
}
EDGES, HEIGHTS = np.array([0.5, 1, 2.2, 4.5, 6, 8, 9]), np.array([1, 0, 2, 3, 1, 2, 4.0])
LOG_X, LOG_Y = {"x": "log"}, {"y": "log"}


@pytest.mark.parametrize(
    ("outside", "method", "scale"),
    [
        ("extrapolate", "linear", {}),
        ("extrapolate", "pchip", LOG_X),
        ("extrapolate", "nearest", {}),
        ("extrapolate", "linear", LOG_Y),
        ("extrapolate", "linear", LOG_X | LOG_Y),
        ("clamp", "cubic", {}),
        ("clamp", "linear", LOG_X | LOG_Y),
        (2.5, "linear", LOG_Y),
        (-1.0, "linear", LOG_X),
    ],
    ids=str,
)
@pytest.mark.slow
def test_blended_rows_beyond_their_ends(x64, outside, method, scale):
    options = {"outside": {"x": outside}, "method": {"x": method}, "scale": scale}
    table, masses = tx.from_rows(ROWS, ["m", "x"], "y", **options), np.array([0, 0.3, 1.6, 2.5])
    breaks = np.arange(0, 9, 0.25)
    sums = table.at(m=masses).integrate(EDGES)
    products = table.at(m=masses).integrate_product(EDGES, HEIGHTS)
    for m, found, product in zip(masses, sums, products, strict=True):
        row = table.at(m=m)
        np.testing.assert_allclose(found, by_gauss(row, EDGES, breaks), 1e-11)
        weighted = by_gauss(lambda x, row=row: row(x) * np.interp(x, EDGES, HEIGHTS), EDGES, breaks)
        np.testing.assert_allclose(product, weighted.sum(), 1e-11)
    if method == "linear" and not scale:
        close(table.integrator()(EDGES, m=masses), sums)


@pytest.mark.parametrize("scale", [{}, LOG_Y], ids=str)
@pytest.mark.slow
def test_the_slope_in_an_edge_is_the_lookup(x64, scale):
    row = tx.from_rows(ROWS, ["m", "x"], "y", outside={"x": "extrapolate"}, scale=scale).at(m=0.3)
    slopes = jax.jacrev(row.integrate)(EDGES)
    close(np.diag(slopes, 1), row(EDGES[1:]), ulps=64)
    close(np.diag(slopes), -row(EDGES[:-1]), ulps=64)


@pytest.mark.slow
def test_bins_without_end(dtype):
    edges = np.array([-INF, 0, 2, INF])
    close(curve([0, 2], [0, 2], outside="clamp").integrate(edges), [0, 2, INF])
    close(curve([0, 2], [0, 2], outside="extrapolate").integrate(edges), [NAN, 2, NAN])
    options = {"outside": "extrapolate", "scale": {"x": "log", "values": "log"}}
    close(curve([1, 2], [1, 1 / 8], **options).integrate([0, 1, 4, INF]), [INF, 15 / 32, 1 / 32])
    close(curve([1, 2], [1, 2], **options).integrate([0, 1, 4, INF]), [0.5, 7.5, INF])
    logarithm = curve([1, 2], np.log([1, 2]), outside="extrapolate", scale="log")
    close(logarithm.integrate([0, 1]), [-1])


def test_an_outer_fill_counts_once_for_a_log_column():
    options = {"outside": {"m": 3.0}, "scale": {"values": "log"}}
    table = tx.from_grid({"m": [0, 1], "x": [0, 1]}, np.ones((2, 2)), **options)
    close(table.at(m=[0.5, 2]).integrate([0, 1]), [[1], [3]])


def test_a_negative_fill_cannot_be_blended_in_logarithms():
    table = tx.from_rows(ROWS, ["m", "x"], "y", outside={"x": -1}, scale=LOG_Y)
    with pytest.raises(tx.TableError, match="negative `outside`"):
        table.at(m=0.5).integrate(EDGES)


@pytest.mark.slow
def test_an_outer_cubic_beside_a_row_that_ends(dtype):
    rows = {m: {"x": [0, 2 if m == 3 else 4], "y": [1, 1]} for m in range(4)}
    table = tx.from_rows(rows, ["m", "x"], "y", method={"m": "cubic"})
    close(table.at(m=1.5).integrate([2, 4]), [2])
    close(table.integrator()([-1, 3, 9], m=1.5), [3, 1])


@pytest.mark.parametrize("missing", ["skip", "hole"])
@pytest.mark.slow
def test_an_outer_cubic_whose_neighbours_come_and_go(x64, missing):
    values = np.random.default_rng(0).uniform(1, 2, (4, 10))
    values[0, :3] = values[3, 7:] = values[3, 4] = NAN
    grid = {"m": [0, 1, 2.5, 3], "x": np.arange(10)}
    row = tx.from_grid(grid, values, missing=missing, method="cubic").at(m=1.4)
    close(row.integrate(EDGES), by_gauss(row, EDGES, grid["x"]), ulps=64)
    weighted = by_gauss(lambda x: row(x) * np.interp(x, EDGES, HEIGHTS), EDGES, grid["x"])
    close(row.integrate_product(EDGES, HEIGHTS), weighted.sum(), ulps=64)
    close(np.diag(jax.jacrev(row.integrate)(EDGES - 0.1), 1), row(EDGES[1:] - 0.1), ulps=256)
