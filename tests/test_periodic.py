"""`outside="wrap"`."""

from itertools import pairwise

import jax
import numpy as np
import pytest
from helpers import at, curve, uneven
from scipy.integrate import quad
from scipy.interpolate import CubicHermiteSpline, CubicSpline, PchipInterpolator, interp1d

import tabulax as tx

X = uneven(np.random.default_rng(0), 9, -1, 3)
Y = np.sin(np.pi * X / 2) + 0.3 * np.cos(np.pi * X)
QUERIES = np.append(np.random.default_rng(1).uniform(-9, 11, 40), [-1, 3, 7, -5])
METHODS = ["nearest", "linear", "cubic", "pchip", "spline"]


def repeated(method, x=X, y=Y):
    """SciPy on a curve that is written out for many periods."""
    if method == "spline":
        return CubicSpline(x, np.append(y[:-1], y[0]), bc_type="periodic")
    x = np.concatenate([x[:-1] + k * np.ptp(x) for k in range(-12, 13)])
    y = np.tile(y[:-1], 25)
    if method == "cubic":
        return CubicHermiteSpline(x, y, np.gradient(y, x))
    return PchipInterpolator(x, y) if method == "pchip" else interp1d(x, y, method)


def near(found, expected):
    np.testing.assert_allclose(found, expected, 0, 500 * np.finfo(found.dtype).eps)


@pytest.mark.parametrize("method", METHODS)
def test_a_curve_repeats(method, dtype, run):
    table, expected = curve(X, Y, method=method, outside="wrap"), repeated(method)
    near(run(at, table, QUERIES), expected(QUERIES))
    if method in METHODS[2:]:
        near(jax.vmap(jax.grad(at, 1), (None, 0))(table, QUERIES), expected(QUERIES, 1))
    assert np.isnan(table(x=np.resize([np.nan, np.inf, -np.inf], 44))).all()


@pytest.mark.parametrize("count", [2, 3, 4])
def test_a_short_periodic_spline(count, x64):
    x, y = np.append(X[: count - 1], 3), np.append(Y[: count - 1], Y[0])
    near(curve(x, y, method="spline", outside="wrap")(x=QUERIES), repeated("spline", x, y)(QUERIES))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["linear", "cubic", "spline"])
@pytest.mark.parametrize("padded", [False, True])
def test_an_outer_axis(method, padded, x64):
    knots, outside = {"x": X, "z": [0, 1, 2, 3]}, {"x": "wrap"}
    table = tx.from_grid(knots, np.outer(Y, [1, 2, 3, 4]), method=method, outside=outside)
    near((tx.pad(table) if padded else table)(x=QUERIES, z=1.5), 2.5 * repeated(method)(QUERIES))


@pytest.mark.parametrize("method", ["cubic", "spline"])
def test_an_outer_axis_over_ragged_rows(method, x64):
    lengths = [2, 3, 4, 5, 3, 2, 4, 3, 2]
    rows = {
        x: {"z": np.linspace(0, 1, n), "v": np.full(n, y)}
        for x, y, n in zip(X, Y, lengths, strict=True)
    }
    table = tx.from_rows(rows, ["x", "z"], "v", method=method, outside={"x": "wrap"})
    near(table(x=QUERIES, z=0.3), repeated(method)(QUERIES))


@pytest.mark.parametrize("method", ["pchip", "spline"])
@pytest.mark.slow
def test_each_ragged_row_has_its_own_period(method, x64):
    other = np.array([0, 0.5, 1.5, 2.5]), np.array([1, 2, 0, 1.0])
    rows = {0: {"x": X, "y": Y}, 1: dict(zip("xy", other, strict=True))}
    table = tx.from_rows(rows, ["m", "x"], "y", method={"x": method}, outside={"x": "wrap"})
    first, second = repeated(method), repeated(method, *other)
    near(table(m=0.25, x=QUERIES), 0.75 * first(QUERIES) + 0.25 * second(QUERIES))
    expected = 0.75 * first.integrate(-3, 8.5) + 0.25 * second.integrate(-3, 8.5)
    near(table.at(m=0.25).integrate([-3, 8.5]), [expected])


def test_a_spline_runs_across_the_seam_between_holes(x64):
    y = np.where(np.arange(9) == 4, np.nan, Y)
    run = CubicSpline(np.append(X[5:], X[1:4] + 4), np.append(Y[5:], Y[1:4]))
    queries = np.linspace(X[5] + 1e-9, X[3] + 4 - 1e-9, 44)
    near(curve(X, y, method="spline", outside="wrap")(x=queries), run(queries))


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_integrals_run_over_many_periods(method, x64):
    table, expected = curve(X, Y, method=method, outside="wrap"), repeated(method)
    edges = np.array([-7.5, -5, -1.2, -1, 0.3, 0.4, 2.9, 3.2, 3.2, 14])
    breaks = np.add.outer(4 * np.arange(-2, 4), np.append(X, (X[1:] + X[:-1]) / 2)).ravel()
    sums = [quad(expected, *ends, points=breaks, limit=200)[0] for ends in pairwise(edges)]
    np.testing.assert_allclose(table.integrate(edges), sums, atol=1e-10)
    slopes = jax.grad(lambda edges: table.integrate(edges).sum())(edges)
    near(slopes[np.array([0, -1])], [-expected(-7.5), expected(14)])


def test_a_hole_spoils_only_the_bins_that_hold_it(x64):
    table = curve([0, 1, 2, 3, 4], [1, 1, np.nan, 1, 1], outside="wrap")
    near(table.integrate([-0.5, 0.5, 3.5, 4.75, 12]), [1, np.nan, 1.25, np.nan])


@pytest.mark.parametrize(
    "make",
    [
        lambda: curve(X, X, outside="wrap"),
        lambda: curve(X, Y + 1e-4 * X).with_options(outside="wrap"),
        lambda: curve(X, Y, outside="wrap").with_values(X),
        lambda: curve(X, np.append(np.nan, Y[1:]), outside="wrap"),
        lambda: curve(X, np.stack([1e9 * Y, X], 1), outside="wrap"),
        lambda: tx.from_grid({"m": [0, 1], "x": X}, [1e9 * Y, X], outside={"x": "wrap"}),
        lambda: tx.from_grid({"x": X, "m": [0, 1]}, np.stack([Y, X], 1), outside={"x": "wrap"}),
        lambda: tx.from_columns(
            {"x": [0, 0, 1, 1], "z": [0, 1, 0, 2], "v": [1] * 4}, ["x", "z"], outside={"x": "wrap"}
        ),
        lambda: tx.stack([curve(X, Y), curve(X, X)]).with_options(outside="wrap"),
        lambda: tx.interp(0.5, X, X, outside="wrap"),
    ],
)
def test_ends_that_disagree_are_refused(make):
    with pytest.raises(tx.TableError, match="periodic axis .* must end one period after"):
        make()


def test_what_cannot_be_periodic():
    table = curve(X, Y, outside="wrap")
    with pytest.raises(tx.TableError, match="needs a linear scale"):
        curve(X + 2, Y, outside="wrap", scale="log")
    with pytest.raises(tx.TableError, match="cannot be periodic"):
        tx.from_points({"x": [0, 1, 0], "y": [0, 0, 1]}, [1, 1, 1], outside="wrap")
    with pytest.raises(tx.TableError, match="does not wrap"):
        table.integrate_product([0, 5], [1, 1])
    with pytest.raises(tx.TableError, match="is periodic"):
        table.integrator()
    with pytest.raises(tx.TableError, match="within one period"):
        table.invert("values", 0.0, bracket=(2.5, 4.5))


@pytest.mark.slow
def test_operations_keep_the_period(x64):
    table, expected = curve(X, Y, method="spline", outside="wrap"), repeated("spline")
    near(table.select(x=(2.5, 3.5))(x=QUERIES), expected(QUERIES))
    near(expected(table.invert("values", -1.1, bracket=(2.5, 3))), -1.1)
    assert table.resample(x=50)(x=4.5) == pytest.approx(expected(0.5), abs=1e-4)
    part = table.resample(x=[2, 3, 4])
    near(part(x=[2, 3, 4, 5]), [*expected([2, 3, 4]), np.nan])


def test_cross_validate_leaves_out_one_knot_on_each_side_of_the_seam(x64):
    found = curve(X, Y, method="cubic", outside="wrap").cross_validate("x").values
    alone = [repeated("cubic", np.delete(X, k), np.delete(Y, k))(X[k]) - Y[k] for k in range(1, 8)]
    near(found, alone)


@pytest.mark.parametrize("part", [(0.2, 0.4), (4.2, 4.4)])
def test_reading_a_part_keeps_the_period(part, tmp_path, x64):
    np.savetxt(tmp_path / "curve.txt", np.column_stack([X, Y]), header="x y")
    table = tx.read(tmp_path / "curve.txt", "x", "y", outside="wrap", select={"x": part})
    near(table(x=QUERIES), repeated("linear")(QUERIES))


def test_a_query_that_has_lost_its_phase_gives_nan(dtype):
    knots, times = np.linspace(0, 0.3, 33), np.array([30.075, 2460000.25])
    table = tx.from_grid({"t": knots}, np.sin(knots / 0.3 * 2 * np.pi), outside="wrap")
    far = np.nan if dtype is np.float32 else -np.sqrt(0.75)
    np.testing.assert_allclose(table(t=times), [1, far], atol=5e-3)
    assert ("too many periods" in table.explain(t=times[1])) == (dtype is np.float32)
