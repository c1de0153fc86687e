"""Bin integrals, products, rebinning, and a table's lines."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from astropy import units as u
from helpers import close, curve, uneven
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from scipy.integrate import quad
from scipy.interpolate import CubicHermiteSpline, PchipInterpolator, make_interp_spline

import tabulax as tx

NAN = np.nan
seeds = st.integers(0, 2**32 - 1)
SPLINES = {
    "linear": lambda x, y: make_interp_spline(x, y, k=1),
    "pchip": PchipInterpolator,
    "cubic": lambda x, y: CubicHermiteSpline(x, y, np.gradient(y, x, edge_order=2)),
}


def integrate(table, edges):
    return table.integrate(edges)


def exact(spline, x, edges):
    return np.array([spline.integrate(*np.clip(pair, x[0], x[-1])) for pair in pairwise(edges)])


def by_quadrature(function, edges, breaks):
    def one(a, b):
        cuts = np.unique(np.clip([a, b, *breaks], a, b))
        return sum(quad(function, *pair, epsabs=0, epsrel=1e-13)[0] for pair in pairwise(cuts))

    return np.array([one(a, b) for a, b in pairwise(edges)])


@pytest.mark.parametrize("method", ["linear", "cubic", "pchip"])
def test_a_jump_is_respected(dtype, run, method):
    table = curve([0, 1, 1, 2], [0, 1, 5, 6], method=method)
    close(run(integrate, table, np.array([-1, 0, 2, 9.0])), [0, 6, 0])
    close(run(integrate, table, np.array([-np.inf, 1, 1, np.inf])), [0.5, 0, 5.5])


def test_edges_that_equal_knots(dtype, run):
    table = curve([0, 1, 2, 3], [1, 3, 2, 6])
    close(run(integrate, table, np.array([0, 1, 3.0])), [2, 6.5])
    close(run(integrate, table, np.array([0.5, 2, 3])), [3.75, 4])
    jacobian = run(jax.jacrev(integrate, 1), table, np.array([0, 1, 3.0]))
    close(jacobian, [[-1, 3, 0], [0, -3, 0]])


@pytest.mark.parametrize("scale", ["linear", "log"])
@pytest.mark.parametrize("knots", [300, 20_000])
def test_a_faint_tail_keeps_its_precision(dtype, scale, knots):
    x, edges = (np.linspace(0.1, 60, n).astype(dtype).astype(float) for n in (knots, 2001))
    y = np.exp(-x).astype(dtype).astype(float)
    if scale == "log":
        expected = -np.exp(-edges[:-1]) * np.expm1(-np.diff(edges))
    else:
        cuts = np.union1d(x, edges)
        heights = np.interp(cuts, x, y)
        areas = np.diff(cuts) * (heights[1:] + heights[:-1]) / 2
        expected = np.add.reduceat(areas, np.searchsorted(cuts, edges[:-1]))
    result = curve(x, y, scale={"values": scale}).integrate(edges)
    np.testing.assert_allclose(result, expected, rtol=1e-4 if dtype is np.float32 else 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("method", SPLINES)
@pytest.mark.parametrize("layout", ["offsets", "padded"])
@given(seed=seeds)
def test_blended_rows_match_scipy_and_split_bins_add_up(x64, method, layout, seed):
    rng = np.random.default_rng(seed)
    xs = [uneven(rng, n, rng.uniform(0, 0.2), rng.uniform(0.8, 1)) for n in (30, 4, 9)]
    rows = {m: {"x": x, "y": rng.normal(size=len(x))} for m, x in enumerate(xs)}
    table = tx.from_rows(rows, ["m", "x"], "y", method={"x": method}, layout=layout)
    edges = np.sort([*rng.uniform(-0.1, 1.1, 7), *rng.choice(np.concatenate(xs), 6)])
    each = [exact(SPLINES[method](row["x"], row["y"]), row["x"], edges) for row in rows.values()]
    result = table.at(m=[0.25, 2, 3]).integrate(edges)
    close(result, [0.75 * each[0] + 0.25 * each[1], each[2], NAN * each[2]], atol=1e-14)
    merged = table.at(m=[0.25, 2, 3]).integrate(np.repeat(edges[::2], 2)[:-1])
    close(merged[:, 1::2], result[:, ::2] + result[:, 1::2], atol=1e-14)


X, Y = np.array([1e-2, 1.0, 1.5, 1.501, 40]), np.array([3.0, 1e-3, 2, 2.5, 1e-6])
EDGES = np.array([1e-3, 0.011, 0.9, 1.2, 1.2001, 30, 50])
HEIGHTS = np.array([0, 1, 3, 2, 0.5, 1, 0.2])


def interpolant(method, log_x, log_y):
    to_x, to_y = (np.log if log else np.asarray for log in (log_x, log_y))
    if method == "nearest":
        return lambda x: Y[np.argmin(np.abs(to_x(X) - to_x(x)))] * (X[0] <= x <= X[-1])
    spline = SPLINES[method](to_x(X), to_y(Y))
    return lambda x: (np.exp if log_y else float)(spline(to_x(x))) if X[0] <= x <= X[-1] else 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "log_x", "log_y"),
    [
        ("linear", False, False),
        ("linear", True, False),
        ("linear", False, True),
        ("linear", True, True),
        ("nearest", False, False),
        ("nearest", True, True),
        ("pchip", False, False),
        ("pchip", True, False),
    ],
)
def test_every_closed_form_matches_quadrature(x64, method, log_x, log_y):
    scale = {name: "log" for name, log in {"x": log_x, "values": log_y}.items() if log}
    table, function = curve(X, Y, method=method, scale=scale), interpolant(method, log_x, log_y)
    breaks = [*X, *(X[1:] + X[:-1]) / 2, *np.sqrt(X[1:] * X[:-1])]
    np.testing.assert_allclose(
        table.integrate(EDGES), by_quadrature(function, EDGES, breaks), 1e-11
    )
    product = by_quadrature(lambda x: function(x) * np.interp(x, EDGES, HEIGHTS), EDGES, breaks)
    np.testing.assert_allclose(table.integrate_product(EDGES, HEIGHTS), product.sum(), 1e-11)


def test_log_log_rows_including_one_over_x(dtype):
    table = curve([1, 10, 1e3], [1, 0.1, 1e-5], scale={"x": "log", "values": "log"})
    edges = np.array([2.0, 5, 100])
    close(table.integrate(edges), [np.log(2.5), np.log(2) + 0.9], ulps=32)
    close(jax.grad(lambda e: table.integrate(e).sum())(edges), [-0.5, 0, 1e-3], ulps=64, atol=1e-7)


def test_log_values_blend_before_they_are_integrated(x64):
    rows = {0: {"x": [1, 2, 8], "y": [1, 9, 2]}, 1: {"x": [1.5, 3, 3, 9], "y": [4, 1, 7, 3]}}
    table = tx.from_rows(rows, ["m", "x"], "y", scale={"x": "log", "y": "log"})

    def blend(x):
        logs = [np.interp(np.log(x), np.log(r["x"]), np.log(r["y"])) for r in rows.values()]
        return np.exp(0.7 * logs[0] + 0.3 * logs[1]) * (1.5 <= x <= 8)

    edges = np.array([0.5, 2.5, 7, 10])
    expected = by_quadrature(blend, edges, [1.5, 2, 3, 8])
    close(table.at(m=[0.3, 2]).integrate(edges), [expected, [NAN] * 3], ulps=256)


def test_a_narrow_line_between_two_filter_knots_counts(dtype):
    line = [0, 5, 5 + 2**-10, 5 + 2**-9, 10], [0, 0, 2**10, 0, 0]
    expected = (5 + 2**-10) / 10
    close(curve([0, 10], [0, 1]).integrate_product(*line), expected)
    close(curve(*line).integrate_product([0, 10], [0, 1]), expected)


def test_a_hole_spoils_only_its_own_bins():
    table = curve(np.arange(5), {"y": [1, 1, NAN, 1, 1], "v": np.ones((5, 2)) * [2, 3]})
    edges = np.array([0, 1, 3, 4.0])
    result = table.integrate(edges)
    close(result["y"], [1, NAN, 1])
    close(result["v"], np.outer([1, 2, 1], [2, 3]))
    close(jax.grad(lambda e: jnp.nansum(table["y"].integrate(e)))(edges), [-1, 1, -1, 0])


def elements(**options):
    rows = {
        (t, z): {"E": np.linspace(0, end, 2 + t + z), "y": np.full(2 + t + z, 1.0 * t * z)}
        for t, z, end in [(1, 2, 4), (1, 8, 2), (3, 2, 4), (3, 6, 4), (3, 8, 3)]
    }
    return tx.from_rows(rows, ["kT", "Z", "E"], "y", method={"Z": "exact"}, **options)


def test_a_weighted_sum_over_labels(run):
    table, weights = elements(), np.array([1, 10, 100.0])
    summed = table.at(kT=2).sum("Z", weights)
    assert summed.axes == ("E",)
    close(summed(E=[1, 3.5]), [4 + 90 + 1600, NAN])
    close(table.at(kT=2).sum("Z", {2: 1, 6: 1, 8: 0})(E=3.5), 13)
    close(tx.pad(table).sum("Z")(kT=2, E=1), 29)

    def bins(table, weights):
        return table.at(kT=2).sum("Z", weights).integrate(np.array([0, 2, 4.0]))

    close(run(jax.jacrev(bins, 1), table, weights), [[8, 18, 32], [8, 18, 12]])
    with pytest.raises(tx.TableError, match="has 3 labels"):
        run(bins, table, np.ones(2))


@pytest.mark.slow
def test_second_derivatives_through_a_redshift(x64):
    rng = np.random.default_rng(3)
    rows = {m: {"x": uneven(rng, 4 + m, 1, 3), "y": rng.random(4 + m)} for m in range(2)}
    table = tx.from_rows(rows, ["m", "x"], "y", method={"x": "cubic"})

    @jax.jit
    def bins(m, z, values):
        return (
            table.with_values(values).at(m=m).integrate(np.array([0.5, 1.3, 1.35, 2.6]) * (1 + z))
        )

    check_grads(bins, (0.3, 0.05, table.values), order=2, modes=["fwd"], eps=1e-6)
    check_grads(bins, (0.3, 0.05, table.values), order=1, modes=["rev"], eps=1e-6)


def test_quantities_and_bad_requests():
    table = curve([0, 2] * u.keV, [1, 1])
    close(table.integrate([0, 500, 2000] * u.eV), [0.5, 1.5])
    assert np.isnan(jax.jit(integrate)(table, np.array([0, 2, 1.0]))).all()
    grid = tx.from_grid({"m": [0, 1], "x": [0, 1]}, np.ones((2, 2)), method="pchip")
    for request, message in [
        (lambda: table.integrate([0, 1] * u.kg), "'kg'"),
        (lambda: table.integrate([1, 0]), "must be non-decreasing"),
        (lambda: table.deposit([0, 1]), "lines"),
        (lambda: grid.integrate([0, 1]), "fix 'm' with at"),
        (lambda: grid.at(m=0.5).integrate([0, 1]), "no closed form.*PCHIP along 'm'"),
        (
            lambda: table.with_options(method="cubic", scale={"values": "log"}).integrate([0, 1]),
            "no closed form",
        ),
        (lambda: grid.sum("m"), "label axis"),
    ]:
        with pytest.raises(tx.TableError, match=message):
            request()


def test_rebinning_uneven_partly_overlapping_bins(dtype, run):
    edges, totals = np.array([0, 1, 3, 7.0]), np.array([2, 8, 4.0])
    close(run(tx.rebin, edges, totals, np.array([0.5, 2, 7])), [5, 8])
    close(run(tx.rebin, edges, totals, np.array([-3, -1, 9])), [0, 14])


@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
def test_coinciding_edges_take_the_derivative_from_the_right(dtype, jacobian):
    edges = np.arange(4.0)
    shifted = jacobian(lambda s: tx.rebin(edges, [2, 4, 8], edges + s))
    close(jax.jit(shifted)(0.0), [2, 4, -8])


@given(seed=seeds)
def test_rebinning_conserves_totals_in_batches(x64, seed):
    rng = np.random.default_rng(seed)
    edges, totals = np.sort(rng.integers(0, 60, 21)).astype(float), rng.random((2, 3, 20))
    inner = np.clip([*rng.uniform(0, 60, 4), *rng.choice(edges, 3)], edges[0], edges[-1])
    new = np.sort([edges[0], *inner, edges[-1]])
    close(tx.rebin(edges, totals, new).sum(axis=-1), totals.sum(axis=-1))
    edges = edges + np.arange(21) * 1e-3
    running = [np.interp(new, edges, np.append(0, row.cumsum())) for row in totals.reshape(6, 20)]
    close(tx.rebin(edges, totals, new), np.diff(running).reshape(2, 3, 8), atol=1e-13)


def test_rebinning_units_holes_and_bad_input():
    close(tx.rebin([0, 1, 2] * u.keV, [2, NAN], [0, 1000, 1500] * u.eV), [2, NAN])
    with pytest.raises(tx.TableError, match="3 edges need 2 totals"):
        tx.rebin([0, 1, 2], [1, 2, 3], [0, 1])
    with pytest.raises(tx.TableError, match="new_edges must be non-decreasing"):
        tx.rebin([0, 1, 2], [1, 2], [1, 0])


def test_a_traced_padded_table_needs_a_weight_for_each_label():
    total = jax.jit(lambda table, weights: table.sum("Z", weights)(kT=2, E=1))
    table = tx.pad(elements())
    close([total(table, np.ones(count)) for count in (2, 3, 4)], [NAN, 29, NAN])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["linear", "lines"])
def test_a_large_batch_needs_no_more_scratch_than_a_small_one(method, monkeypatch):
    knots = np.linspace(0, 1, 2000)
    rows = {m: {"x": knots[m:], "y": np.full(2000 - m, float(m))} for m in (1, 2)}
    table = tx.from_rows(rows, ["m", "x"], "y", method={"x": method})

    def totals(m):
        row = table.at(m=m)
        return row.deposit([0.5, 2], 0.001) if method == "lines" else row.integrate([0.5, 2])

    def scratch(count):
        program = jax.jit(totals).lower(np.ones(count, np.float32)).compile()
        return program.memory_analysis().temp_size_in_bytes

    assert scratch(100_000) < 2 * scratch(10_000)
    monkeypatch.setattr("tabulax._ops.walk.CHUNK_SIZE", 10_000)
    m = np.linspace(1, 2, 23, dtype=np.float32)
    each = 1000 if method == "lines" else 0.5
    np.testing.assert_allclose(jax.jit(totals)(m)[:, 0], each * m, rtol=1e-3)
