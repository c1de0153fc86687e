"""`method="rbf"`, against SciPy's `RBFInterpolator`."""

import jax
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy.interpolate import CubicSpline, RBFInterpolator

import tabulax as tx

RNG = np.random.default_rng(0)
POINTS = RNG.uniform(1, 2, (40, 3)) * [1, 1e4, 1e-3]
VALUES = np.sin(POINTS / [1, 1e4, 1e-3] @ [1, 2, 3])
QUERIES = RNG.uniform(1.1, 1.9, (10, 3)) * [1, 1e4, 1e-3]


def named(points):
    return {f"x{k}": x for k, x in enumerate(points.T)}


def by_scipy(points, values, queries):
    low, span = points.min(axis=0), np.ptp(points, axis=0)
    return RBFInterpolator((points - low) / span, values)((queries - low) / span)


def smooth(points=POINTS, values=VALUES, **options):
    return tx.from_points(named(points), values, method="rbf", **options)


def near(found, expected):
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, 0, 1e-4 if found.dtype == np.float32 else 1e-10)


@pytest.mark.parametrize(("rank", "count"), [(1, 8), (2, 30), (6, 200), (14, 60)])
def test_any_number_of_axes(rank, count, dtype, run):
    rng = np.random.default_rng(rank)
    points = np.vstack([np.zeros(rank), np.ones(rank), rng.random((count, rank))])
    values = np.sin(points @ rng.normal(size=(rank, 2)))
    queries = np.vstack([rng.random((20, rank)), points[:5]])
    found = run(lambda t, q: t(q), smooth(points, values), named(queries))
    near(found, by_scipy(points, values, queries))


def test_log_scales(x64):
    table = smooth(values=np.exp(VALUES), scale=dict.fromkeys(["x0", "x1", "x2", "values"], "log"))
    near(table(named(QUERIES)), np.exp(by_scipy(np.log(POINTS), VALUES, np.log(QUERIES))))


def test_outside_is_beyond_the_range_of_any_axis(x64):
    table, low, high = smooth(), POINTS.min(axis=0), POINTS.max(axis=0)
    queries = np.array([low, high, high * [1, 1.1, 1], low * [0.5, 1, 1], low * np.nan])
    inside, free = np.arange(5) < 2, np.append(by_scipy(POINTS, VALUES, queries[:4]), np.nan)
    clamped = np.append(by_scipy(POINTS, VALUES, queries[:4].clip(low, high)), np.nan)
    np.testing.assert_array_equal(table.contains(named(queries)), inside)
    for outside, expected in [
        ("nan", np.where(inside, free, np.nan)),
        ("extrapolate", free),
        ("clamp", clamped),
        (5.0, [*free[:2], 5, 5, np.nan]),
    ]:
        near(table.with_options(outside=outside)(named(queries)), expected)


def test_derivatives(x64):
    table = smooth(POINTS / [1, 1e4, 1e-3])
    check_grads(jax.jit(table), ({"x0": 1.3, "x1": 1.4, "x2": 1.7},), 2, ["rev"], eps=1e-5)
    for point in (POINTS[3] / [1, 1e4, 1e-3], np.array([9, np.nan, np.inf])):
        assert np.isfinite(list(jax.grad(table)(named(point)).values())).all()


def test_traced_values(dtype):
    table, queries = smooth(), named(QUERIES)
    near(
        jax.jit(lambda t: t.map(lambda v: v**2)(queries))(table),
        by_scipy(POINTS, VALUES**2, QUERIES),
    )
    weights = jax.jacrev(lambda v: table.with_values(v)(queries))(table.values)
    near(weights, by_scipy(POINTS, np.eye(40), QUERIES))


def test_padding_and_stacks(x64):
    near(tx.pad(smooth())(named(QUERIES)), by_scipy(POINTS, VALUES, QUERIES))
    stack = tx.stack([smooth(), smooth(POINTS[:30], VALUES[:30])])
    expected = [by_scipy(POINTS[:count], VALUES[:count], QUERIES) for count in (40, 30)]
    near(jax.vmap(lambda t: t(named(QUERIES)))(stack), expected)
    near(tx.unstack(stack)[1](named(QUERIES)), expected[1])


@pytest.mark.slow
@pytest.mark.parametrize("shared", [True, False])
def test_a_curve_at_each_point(shared, x64):
    knots = [np.linspace(0, 1, 5 if shared else 4 + k % 3) for k in range(40)]
    curves = [np.exp(value * t) for value, t in zip(VALUES, knots, strict=True)]
    points = named(POINTS) | {"t": tx.Ragged.from_list(knots)}
    table = tx.from_points(points, tx.Ragged.from_list(curves), method="rbf")
    linear = [np.interp(0.3, *row) for row in zip(knots, curves, strict=True)]
    near(table(named(QUERIES), t=0.3), by_scipy(POINTS, linear, QUERIES))
    table = table.with_options(method={"t": "spline"})
    splines = [CubicSpline(*row) for row in zip(knots, curves, strict=True)]
    near(table(named(QUERIES), t=0.3), by_scipy(POINTS, [s(0.3) for s in splines], QUERIES))
    areas = by_scipy(POINTS, [[s.integrate(0, 1)] for s in splines], QUERIES)
    near(table.at(named(QUERIES)).integrate([0, 1]), areas)


@pytest.mark.slow
def test_resample_and_explain(x64):
    table = smooth()
    grid = table.resample(x0=3, x1=2, x2=2)
    near(grid.values[0, 0, 0], by_scipy(POINTS, VALUES, POINTS.min(axis=0)[None])[0])
    assert "outside the range of the scattered points" in table.explain(x0=5, x1=15e3, x2=15e-4)
    assert "is defined" in table.explain(named(QUERIES[0]))


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (np.vstack([POINTS[1:], POINTS[1] * (1 + 1e-11)]), "ill-conditioned: points 0 and 39"),
        (POINTS[:, [0, 1, 1]] * [1, 1, 2], "ill-conditioned: the points lie on a line or a plane"),
        (POINTS * [1, 0, 1], "'x1' needs finite coordinates that are not all equal"),
        (POINTS[:3], "from 4 to 8,192 points"),
        (RNG.random((10_000, 3)), "from 4 to 8,192 points"),
    ],
)
def test_points_that_are_refused(points, message, x64):
    with pytest.raises(tx.TableError, match=message):
        smooth(points, np.resize(VALUES, len(points)))


def test_float32_refuses_what_only_float64_holds():
    rng = np.random.default_rng(0)
    points, noise = rng.random((600, 2)), rng.normal(size=600)
    with pytest.raises(tx.TableError, match="ill-conditioned for float32.*jax_enable_x64"):
        smooth(points, noise)
    with jax.enable_x64(True):
        np.testing.assert_allclose(smooth(points, noise)(named(points[:10])), noise[:10], atol=1e-7)


def test_values_and_options_that_are_refused():
    with pytest.raises(tx.TableError, match="'a' is not finite at point 2"):
        smooth(values={"a": np.where(np.arange(40) == 2, np.nan, 1), "b": VALUES})
    with pytest.raises(tx.TableError, match="for the scattered axes of from_points"):
        tx.from_grid({"x": [0, 1]}, [0, 1], method="rbf")
    with pytest.raises(tx.TableError, match="give them to from_points"):
        smooth().with_options(method="linear")
