"""`Table.integrator`, against sums of trapezia."""

from itertools import pairwise

import jax
import numpy as np
import pytest
from astropy import units as u
from helpers import close, curve, uneven
from hypothesis import given
from hypothesis import strategies as st

import tabulax as tx

NAN = np.nan


def trapezia(x, y, edges):
    cuts = [np.unique([a, b, *x[(x > a) & (x < b)]]) for a, b in pairwise(edges.clip(x[0], x[-1]))]
    return np.array([np.trapezoid(np.interp(points, x, y), points) for points in cuts])


@pytest.mark.parametrize("layout", ["offsets", "padded"])
@given(seed=st.integers(0, 2**32 - 1))
def test_blended_rows(x64, layout, seed):
    rng = np.random.default_rng(seed)
    xs = [uneven(rng, n, rng.uniform(0, 0.2), rng.uniform(0.8, 1)) for n in (30, 4, 9)]
    rows = {m: {"x": x, "y": rng.normal(size=len(x))} for m, x in enumerate(xs)}
    integrator = tx.from_rows(rows, ["m", "x"], "y", layout=layout).integrator()
    edges = np.sort([*rng.uniform(-0.1, 1.1, 7), *rng.choice(np.concatenate(xs), 6)])
    each = [trapezia(row["x"], row["y"], edges) for row in rows.values()]
    expected = [0.75 * each[0] + 0.25 * each[1], each[2], NAN * each[2]]
    close(integrator(edges, m=[0.25, 2, 3]), expected, atol=1e-14)


def test_both_tails_and_narrow_bins_keep_their_precision(dtype):
    x, edges = (np.linspace(-11, 11, n).astype(dtype).astype(float) for n in (20_000, 3001))
    y = np.exp(-(x**2) / 2).astype(dtype).astype(float)
    expected, eps = trapezia(x, y, edges), np.finfo(dtype).eps
    # As the manual promises: roundings of the bin, and of the lesser of its tail and of eps.
    tail = np.minimum(np.cumsum(expected), np.cumsum(expected[::-1])[::-1])
    allowed = 16 * eps * (expected + np.minimum(tail, eps * expected.sum()))
    np.testing.assert_array_less(np.abs(curve(x, y).integrator()(edges) - expected), allowed)


def test_a_change_of_precision_loses_no_faint_bin():
    x, y, edges = np.arange(6.0), np.array([1 / 3, 1e-9, 1e-9, 1e-9, 1e-9, 1 / 7]), np.arange(1, 5)
    with jax.enable_x64(True):
        integrator = curve(x, y).integrator()
    close(jax.jit(lambda function: function(edges))(integrator), [1e-9] * 3)


def test_jumps_short_rows_and_open_ends(dtype, run):
    knots = tx.Ragged.from_list([[0, 0, 1, 1, 2, 2], [1], []])
    values = tx.Ragged.from_list([[9, 0, 1, 5, 6, 9], [1], []])
    columns = {"m": [0, 1, 2], "x": knots, "y": values}
    table = tx.from_columns(columns, ["m", "x"], "y", outside={"m": 0.0})

    def bins(integrator, edges):
        return integrator(edges, m=np.arange(4.0))

    edges = np.array([-np.inf, 0, 1, 1, 2, np.inf])
    expected = [[0, 0.5, 0, 5.5, 0], [0] * 5, [NAN] * 5, [0] * 5]
    close(run(bins, table.integrator(), edges), expected)
    assert np.isnan(jax.jit(bins)(table.integrator(), edges[::-1])[0]).all()


def test_columns_trailing_shapes_views_and_units(x64):
    y = np.random.default_rng(0).uniform(size=(2, 3, 4, 2))
    axes = {"kT": [1, 2], "Z": [1, 2, 8], "E": [0, 1, 3, 4] * u.keV}
    table = tx.from_grid(axes, {"a": y, "b": y[..., 0]}, method={"Z": "exact"})
    weights = np.einsum("k,z,e->kze", [0.75, 0.25], [1, 0, 10], [0.5, 1.5, 1.5, 0.5])
    for source in (table, tx.pad(table)):
        integrator = source.sum("Z", [1, 0, 10]).integrator()
        result = integrator([0, 5000] * u.eV, kT=1.25)
        close(result["a"], np.tensordot(weights, y, 3)[None])
        close(result["b"], np.tensordot(weights, y[..., 0], 3)[None])
    np.testing.assert_array_equal(table.integrator().table.values["a"], y)


def test_slopes_and_curvatures(x64):
    table = tx.from_grid({"m": [0, 2], "x": [0, 1, 2, 3]}, [[1, 3, 2, 6], [3, 5, 4, 8]])
    integrator = table.integrator()

    def bins(edges, m):
        return integrator(edges, m=m)

    by_edge, by_m = jax.jit(jax.jacrev(bins, (0, 1)))(np.array([0, 1, 3.0]), 1.0)
    close(by_edge, [[-2, 4, 0], [0, -4, 0]])
    close(by_m, [1, 2])
    hessian = jax.jit(jax.hessian(lambda p: bins(np.array([0.25, 1.25]) * p[0], p[1])[0]))
    close(hessian(np.ones(2)), [[-(1.25**2) - 2 * 0.25**2, 1], [1, 0]], atol=1e-15)


def test_curvature_through_a_scan(x64):
    integrator = curve([0, 8], [0, 8]).integrator()

    def statistic(stretch):  # (1 + 2⁴) (4 stretch²)²
        bins = jax.lax.map(
            lambda k: integrator(np.array([1, 3.0]) * k * stretch), np.arange(1, 3.0)
        )
        return (bins**2).sum()

    close(jax.jit(jax.hessian(statistic))(1.0), 17 * 16 * 12)


def test_a_constant_grid_serves_under_jit():
    table = tx.from_grid({"m": [0, 2], "x": [0, 1]}, [[1, 3], [5, 7]])
    close(jax.jit(lambda m: table.integrator()([0, 1], m=m))(1.0), [4])


def square(**options):
    return tx.from_grid({"m": [0, 1], "x": [0, 1]}, np.ones((2, 2)), **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: curve([1, 2], [1, 2], method="pchip").integrator(), 'method "linear"'),
        (lambda: curve([1, 2], [1, 2], scale={"x": "log"}).integrator(), "linear scale"),
        (lambda: curve([1, 2], [1, 2], scale={"values": "log"}).integrator(), "linear scale"),
        (lambda: curve([1, 2, 3], [1, NAN, 2]).integrator(), "holes"),
        (lambda: curve([1, 2], [1, np.inf]).integrator(), "not finite"),
        (lambda: curve([0, 1e30], [1e30, 1e30]).integrator(), "overflows float32"),
        (lambda: jax.jit(tx.Table.integrator)(curve([1, 2], [1, 2])), "outside jit"),
        (lambda: square().integrator()([0, 1]), "a query for each of 'm'"),
        (lambda: square().integrator()([0, 1], m=0, x=0), "but was given 'm', 'x'"),
        (lambda: square().at(x=0).integrator(), "leave that one free"),
        (lambda: square(method={"m": "pchip"}).integrator(), "PCHIP along 'm'"),
        (lambda: square(method={"x": "lines"}).integrator(), "binned by deposit"),
        (lambda: square(method="exact").integrator(), "along labels"),
    ],
)
def test_what_is_refused(call, message):
    with pytest.raises(tx.TableError, match=message):
        call()
