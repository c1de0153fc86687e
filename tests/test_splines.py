"""`method="spline"`, against SciPy's `CubicSpline`."""

from functools import partial
from itertools import pairwise

import jax
import numpy as np
import pytest
from helpers import at, curve, uneven
from jax.test_util import check_grads
from scipy.integrate import quad
from scipy.interpolate import CubicSpline

import tabulax as tx

RNG = np.random.default_rng(0)
KNOTS = {"a": uneven(RNG, 6, 1, 3), "b": uneven(RNG, 4), "c": uneven(RNG, 7)}
VALUES = RNG.normal(size=(6, 4, 7))
QUERIES = {
    name: np.append(RNG.uniform(x[0], x[-1], 12), x[[0, 2, -1]]) for name, x in KNOTS.items()
}
ROWS = {
    m: {"x": (x := uneven(RNG, n, 0, end)), "y": np.sin(3 * x + m) + 3 * x}
    for m, n, end in [
        (0.0, 5, 1),
        (0.4, 9, 2),
        (1.0, 4, 2),
        (1.3, 3, 2),
        (2.0, 20, 2),
        (3.0, 6, 1.5),
    ]
}


def near(found, expected, size=1.0):
    found = np.asarray(found)
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, 0, 2000 * np.finfo(found.dtype).eps * size)


def restarting(x, y, query, nu=0):
    """SciPy's spline through the run of finite values and distinct knots that holds a query."""
    x, y = np.asarray(x, float), np.asarray(y, float)
    cuts = np.flatnonzero((np.diff(x) == 0) | np.isnan(y[1:]) | np.isnan(y[:-1])) + 1
    for xs, ys in reversed(list(zip(np.split(x, cuts), np.split(y, cuts), strict=True))):
        if xs[0] <= query <= xs[-1] and not np.isnan(ys[0]):
            return CubicSpline(xs, ys)(query, nu) if len(xs) > 1 else ys[0] * (nu == 0)
    return np.nan


def last_first(knots, values, point, rules=None):
    for depth in reversed(range(len(knots))):
        rule = (rules or {}).get(depth, restarting)
        along = lambda y: rule(knots[depth], y, point[depth])  # noqa: B023, E731
        values = np.apply_along_axis(along, depth, values)
    return values


def on_grid(values, rules=None):
    points = zip(*QUERIES.values(), strict=True)
    return np.array([last_first(list(KNOTS.values()), values, point, rules) for point in points])


def on_rows(m, x):
    rows = [restarting(row["x"], row["y"], x) for row in ROWS.values()]
    return restarting(list(ROWS), rows, m)


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 3, 4, 5, 300])
def test_a_curve_and_two_derivatives(count, dtype, run):
    x = uneven(np.random.default_rng(count), count).astype(dtype)
    y, queries = np.sin(7 * x), np.linspace(-0.02 / count, 1 + 0.02 / count, 50, dtype=dtype)
    table, expected = curve(x, y, method="spline", outside="extrapolate"), CubicSpline(x, y)
    function = at
    for order in range(3):
        found = run(jax.vmap(function, (None, 0)), table, queries)
        near(found, expected(queries, order), (count / 4 + 1) ** order)
        function = jax.grad(function, 1)
    np.testing.assert_array_equal(table(x=np.resize(x, 50)), np.resize(y, 50))


def test_one_knot():
    assert curve([1.0], [2.0], method="spline")(x=1.0) == 2
    table = tx.from_grid({"m": [1.0], "x": [0, 1, 2]}, [[0, 1, 4]], method="spline")
    near(table(m=[1.0, 2.0], x=1.5), [2.25, np.nan])


@pytest.mark.optimised
@pytest.mark.parametrize(("unit", "size"), [(1e30, 1e-25), (1e-25, 1e30)])
def test_sizes_whose_derivative_is_beyond_float32(unit, size):
    x, y = KNOTS["c"], VALUES[0, 0]
    found = curve(x * unit, y * size, method="spline")(x=QUERIES["c"] * unit)
    near(found / np.float32(size), CubicSpline(x, y)(QUERIES["c"]))


def test_knots_that_crowd_together(x64):
    x = np.geomspace(1e-8, 1, 30)
    queries = np.geomspace(1e-8, 1, 50)
    found = curve(x, np.sqrt(x), method="spline")(x=queries)
    np.testing.assert_allclose(found, CubicSpline(x, np.sqrt(x))(queries), rtol=1e-11)


def test_log_scales(x64):
    x, y = np.geomspace(1, 1e4, 7), np.exp(VALUES[0, 0])
    table = curve(x, y, method="spline", scale={"x": "log", "values": "log"})
    queries = np.geomspace(1, 1e4, 15)
    expected = np.exp(CubicSpline(np.log(x), np.log(y))(np.log(queries)))
    np.testing.assert_allclose(table(x=queries), expected, rtol=1e-12)


@pytest.mark.parametrize("missing", ["hole", "nan"])
def test_it_restarts_at_jumps_and_holes(missing, x64):
    x = np.array([0, 1, 2, 3, 4, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15.0])
    y = np.sin(x) + (np.arange(len(x)) > 4)
    y[[8, 11, 13]] = np.nan
    values = {"y": y} if missing == "hole" else {"y": y, "other": x}
    table, queries = curve(x, values, method="spline")["y"], np.linspace(0, 15, 61)
    near(table(x=queries), [restarting(x, y, q) for q in queries])
    slopes = jax.vmap(jax.grad(at, 1), (None, 0))(table, queries)
    near(slopes, np.nan_to_num([restarting(x, y, q, 1) for q in queries]))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "padded", "stacked", "traced"])
@pytest.mark.parametrize("holes", [False, True])
def test_a_grid(kind, holes, x64):
    values = VALUES.copy()
    if holes:
        values[0, 1, 2] = values[4, 3, 5] = np.nan
    table = tx.from_grid(KNOTS, values, method="spline")
    if kind == "traced":
        other = tx.from_grid(KNOTS, 2 * VALUES, method="spline")
        found = jax.jit(lambda t, v: t.with_values(v)(QUERIES))(other, values)
    elif kind == "stacked":
        larger = tx.from_grid(KNOTS | {"b": np.arange(5)}, np.ones((6, 5, 7)), method="spline")
        found = jax.vmap(lambda t: t(QUERIES))(tx.stack([table, larger]))[0]
    else:
        found = (tx.pad(table) if kind == "padded" else table)(QUERIES)
    near(found, on_grid(values))


@pytest.mark.slow
def test_a_grid_of_spectra_in_columns(dtype, run):
    spectra = np.stack([VALUES, VALUES**2, -VALUES], -1)
    table = tx.from_grid(KNOTS, {"flux": spectra, "total": VALUES}, method="spline")
    found = run(lambda t: t(QUERIES), table)
    near(found["flux"], on_grid(spectra))
    near(found["total"], on_grid(VALUES))
    near(table["total"](QUERIES), on_grid(VALUES))


@pytest.mark.slow
@pytest.mark.parametrize("other", ["a", "b", "c"])
@pytest.mark.parametrize("method", ["linear", "pchip"])
def test_beside_another_method(other, method, x64):
    from scipy.interpolate import PchipInterpolator

    rule = {
        "linear": lambda x, y, q: np.interp(q, x, y),
        "pchip": lambda x, y, q: PchipInterpolator(x, y)(q),
    }
    table = tx.from_grid(KNOTS, VALUES).with_options(method="spline")
    found = table.with_options(method={other: method})(QUERIES)
    near(found, on_grid(VALUES, {list(KNOTS).index(other): rule[method]}))


@pytest.mark.slow
def test_outside_on_a_grid(x64):
    table = tx.from_grid(KNOTS, VALUES, method="spline")
    beyond = {"a": np.array([0.8, 3.1]), "b": np.array([0.5, 1.2]), "c": np.array([-0.1, 0.5])}
    points, knots = np.transpose(list(beyond.values())), list(KNOTS.values())
    rules = dict.fromkeys(range(3), lambda x, y, q: CubicSpline(x, y)(q))
    extrapolated = [last_first(knots, VALUES, point, rules) for point in points]
    clamped = [last_first(knots, VALUES, point) for point in points.clip([1, 0, 0], [3, 1, 1])]
    near(table.with_options(outside="extrapolate")(beyond), extrapolated, 10)
    near(table.with_options(outside="clamp")(beyond), clamped)
    near(table.with_options(outside=7.0)(beyond), [7, 7])
    assert np.isnan(table(beyond)).all()


@pytest.mark.parametrize("layout", ["offsets", "padded"])
def test_ragged_rows(layout, dtype):
    table = tx.from_rows(ROWS, ["m", "x"], "y", method="spline", layout=layout)
    m, x = np.random.default_rng(1).uniform(0, [3, 2], (40, 2)).T
    expected = list(map(on_rows, m, x))
    assert 0 < np.isnan(expected).sum() < 20
    near(table(m=m, x=x), expected)
    near(table.with_values(2 * table.values)(m=m, x=x) / 2, expected)


def test_a_ragged_axis_over_shared_knots(x64):
    x, records = KNOTS["c"], []
    for k, (m, row) in enumerate(ROWS.items()):
        records += [(k, b, c, np.sin(m + b * c)) for b in row["x"] for c in x]
    columns = dict(zip("abcv", np.transpose(records), strict=True))
    table = tx.from_columns(columns, list("abc"), "v", method={"b": "spline", "c": "spline"})
    knots = [ROWS[0.4]["x"], x]
    near(table(a=1, b=1.1, c=0.3), last_first(knots, np.sin(0.4 + np.outer(*knots)), [1.1, 0.3]))


@pytest.mark.slow
def test_interp(x64):
    xp, fp = (tx.Ragged.from_list([row[name] for row in ROWS.values()]) for name in "xy")
    found = tx.interp(0.7, xp, fp, row=np.arange(6), method="spline")
    near(found, [CubicSpline(row["x"], row["y"])(0.7) for row in ROWS.values()])
    through = lambda x, y: tx.interp(0.31, x, y, method="spline")  # noqa: E731
    check_grads(through, (KNOTS["c"], VALUES[0, 0]), 1, ["rev"], eps=1e-6)


@pytest.mark.slow
def test_the_gradient_in_the_values_is_the_weights(x64):
    table, point = tx.from_grid(KNOTS, VALUES, method="spline"), {"a": 1.7, "b": 0.2, "c": 0.9}
    found = jax.jit(jax.grad(lambda v: table.with_values(v)(point)))(VALUES)
    weights = [CubicSpline(x, np.eye(len(x)))(point[name]) for name, x in KNOTS.items()]
    near(found, np.einsum("a,b,c->abc", *weights))


def test_second_derivatives_on_a_grid(x64):
    table, point = tx.from_grid(KNOTS, VALUES, method="spline"), {"a": 1.7, "b": 0.2, "c": 0.9}
    found = jax.jit(jax.hessian(table))(point)
    for pair in ["aa", "ac", "bb", "cc"]:
        rules = {k: partial(restarting, nu=pair.count(name)) for k, name in enumerate(KNOTS)}
        expected = last_first(list(KNOTS.values()), VALUES, list(point.values()), rules)
        near(found[pair[0]][pair[1]], expected, 100)


@pytest.mark.slow
def test_new_values_in_a_loop_and_in_a_stack(x64):
    table = tx.from_grid({"a": KNOTS["a"], "c": KNOTS["c"]}, VALUES[:, 0], method="spline")
    expected = last_first([KNOTS["a"], KNOTS["c"]], VALUES[:, 0] + 3, [1.5, 0.5])
    looped = jax.lax.fori_loop(0, 3, lambda _, t: t.map(lambda v: v + 1), table)
    near(looped(a=1.5, c=0.5), expected)
    near(tx.unstack(tx.stack([table, table]).map(lambda v: v + 3))[1](a=1.5, c=0.5), expected)


def test_select_changes_no_result(x64):
    x = uneven(np.random.default_rng(2), 400)
    y = np.random.default_rng(3).normal(size=400)
    part, queries = curve(x, y, method="spline").select(x=(0.4, 0.5)), np.linspace(0.4, 0.5, 50)
    assert len(part.knots("x")) < 200
    near(part(x=queries), CubicSpline(x, y)(queries))
    table = tx.from_grid(KNOTS, VALUES, method="spline")
    near(table.select(a=(1.4, 1.6))(a=1.5, b=0.3, c=0.3), table(a=1.5, b=0.3, c=0.3))


@pytest.mark.slow
def test_integrals(dtype):
    edges = np.array([0, 0.05, 0.3, 0.31, 0.9, 1])
    table = tx.from_grid(KNOTS, VALUES, method="spline").at(a=1.7, b=0.2)
    row = last_first([KNOTS["a"], KNOTS["b"]], VALUES, [1.7, 0.2])
    near(table.values, row)
    near(table.integrate(edges), np.diff(CubicSpline(KNOTS["c"], row).antiderivative()(edges)))


@pytest.mark.slow
def test_integrals_where_far_rows_end(x64):
    table, edges = tx.from_rows(ROWS, ["m", "x"], "y", method="spline"), [0.2, 0.9, 1.2, 1.9]
    knots = np.concatenate([row["x"] for row in ROWS.values()])
    expected = [quad(partial(on_rows, 1.1), *ends, points=knots)[0] for ends in pairwise(edges)]
    np.testing.assert_allclose(table.at(m=1.1).integrate(edges), expected, rtol=1e-9)


@pytest.mark.slow
def test_invert(x64):
    knots = {"a": KNOTS["a"], "c": KNOTS["c"]}
    values = np.exp(np.add.outer(*knots.values()))
    table = tx.from_grid(knots, values, method="spline")
    value = last_first(list(knots.values()), values, [1.7, 0.35])
    near(table.at(a=1.7).invert("values", value), 0.35)
    near(table.at(c=0.35).invert("values", value), 1.7)


@pytest.mark.slow
def test_an_overshoot_is_met_twice(x64):
    x, y = np.arange(6.0), [0, 0, 0, 1, 1, 1]
    table, roots = curve(x, y, method="spline"), CubicSpline(x, y).solve(1.05, extrapolate=False)
    with pytest.raises(tx.TableError, match="not monotonic"):
        table.invert("values", 1.05)
    near(table.invert("values", 1.05, bracket=(3, 3.3)), roots[0])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["cubic", "spline"])
def test_a_far_row_that_has_ended_does_not_end_the_blend(method, x64):
    rows = {m: {"x": row["x"], "y": row["x"] * (2 + m)} for m, row in ROWS.items()}
    blend = tx.from_rows(rows, ["m", "x"], "y", method={"m": method}).at(m=0.5)
    near(blend.invert("y", [1.0, 3.0, 4.9]), [0.4, 1.2, 1.96])
    near(np.array(blend.bounds("x")), [0, 2])
    assert blend.knots("x")[-1] == 2


def test_cross_validate(x64):
    x, y = KNOTS["c"], VALUES[0, 0]
    expected = [CubicSpline(np.delete(x, k), np.delete(y, k))(x[k]) - y[k] for k in range(1, 6)]
    near(curve(x, y, method="spline").cross_validate("x").values, expected, 10)


@pytest.mark.slow
def test_an_aligned_row_keeps_its_own_spline(x64):
    table = tx.from_rows(ROWS, ["m", "x"], method="spline").align("x", by="x", normalize=True)
    near(table(m=0.4, x=1.234)["y"], restarting(*ROWS[0.4].values(), 1.234))


@pytest.mark.slow
def test_explain_names_the_main_rows(x64):
    story = tx.from_rows(ROWS, ["m", "x"], "y", method="spline").explain(m=2.5, x=1.8)
    assert "the table is NaN" in story and "outside the row at m=3," in story


def test_memory_grows_gently_with_the_axes():
    values = np.zeros((8, 8, 8, 8, 10))
    table = tx.from_grid(dict.fromkeys("abcd", np.arange(8)), values, method="spline")
    assert sum(leaf.size for leaf in jax.tree.leaves(table)) < 6 * values.size


@pytest.mark.parametrize("outside", ["nan", "wrap"])
def test_an_empty_row_leaves_its_neighbours_whole(outside, x64):
    x, y = KNOTS["c"], np.append(VALUES[0, 0, :-1], VALUES[0, 0, 0])
    xp, fp = (tx.Ragged.from_list([[], row, [], [1.0], row, []]) for row in (x, y))
    found = tx.interp(x[1] / 2, xp, fp, row=[1, 4], method="spline", outside=outside)
    spline = CubicSpline(x, y, bc_type="periodic" if outside == "wrap" else "not-a-knot")
    near(found, spline([x[1] / 2] * 2))


@pytest.mark.slow
def test_a_batch_that_goes_in_chunks(x64):
    table = tx.from_grid(KNOTS, VALUES, method="spline")
    a, b = np.linspace(1, 3, 151), np.linspace(0, 1, 131)
    inner = CubicSpline(KNOTS["b"], CubicSpline(KNOTS["c"], VALUES, axis=2)(0.3), axis=1)(b)
    outer = CubicSpline(KNOTS["a"], inner)
    near(table.at(c=0.3)(a=a[:, None], b=b), outer(a))
    near(jax.grad(lambda a: table(a=a[:, None], b=b, c=0.3).mean(1).sum())(a), outer(a, 1).mean(1))
