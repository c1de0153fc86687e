"""Tables whose last axis is a list of lines, against every line on every bin."""

import astropy.units as u
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close
from scipy.stats import norm

import tabulax as tx

EDGES = np.geomspace(1, 9, 13)


@pytest.mark.parametrize("layout", ["offsets", "padded"])
def test_a_table_of_lines(x64, layout):
    columns = {
        "kT": [1, 1, 1, 2, 2],
        "Z": [8, 8, 26, 8, 8],
        "E": [1.5, 1.5, 0.5, 2.5, 1.2],
        "flux": [1, 2, 4, 8, 16],
        "width": [0.1, 0.2, 0.3, 0.4, 0.5],
    }
    method = {"Z": "exact", "E": "lines"}
    table = tx.from_columns(columns, ["kT", "Z", "E"], method=method, layout=layout)
    plasma, edges = table.at(kT=1.25).sum("Z", [1, 10]), np.arange(4.0)
    close(plasma["flux"].deposit(edges), [30, 2.25 + 4, 2])
    weights = np.array([0.75, 0.75, 7.5, 0.25, 0.25]) * columns["flux"]
    expected = np.diff(norm.cdf(edges[:, None], columns["E"], columns["width"]), axis=0) @ weights
    close(plasma.deposit(edges, sigma="width"), expected, ulps=64)
    with pytest.raises(tx.TableError, match="deposit"):
        plasma(E=1.5)


def line_lists(lengths, trailing=()):
    """A row for each kT from 0 up. Positions often repeat."""
    rng, count = np.random.default_rng(0), sum(lengths)
    columns = {
        "kT": np.repeat(np.arange(len(lengths)), lengths),
        "E": np.concatenate([np.sort(rng.uniform(0.5, 10, n).round(1)) for n in lengths]),
        "flux": rng.uniform(0.1, 2, (count, *trailing)),
        "width": rng.uniform(0.05, 0.5, count),
    }
    return columns, tx.from_columns(columns, ["kT", "E"], method={"E": "lines"})


def test_sharp_lines_of_long_rows_in_any_band(x64):
    columns, table = line_lists([5000, 1, 33, 64])
    for edges in [(0, 5, 11), (3.0, 3.1, 3.2), (0.5, 0.5, 0.6), (9.9, 10, 12), (11, 12, 13)]:
        bins = np.searchsorted(edges, columns["E"], side="right")
        rows = [columns["kT"] == kT for kT in range(4)]
        expected = [np.bincount(bins[row], columns["flux"][row], 4)[1:3] for row in rows]
        close(table["flux"].at(kT=np.arange(4.0)).deposit(edges), expected, ulps=256)


@pytest.mark.parametrize("shift", [0, -5.05, -11], ids=["positive", "either sign", "negative"])
def test_broad_lines_of_long_rows_in_any_band(x64, shift):
    columns, _ = line_lists([5000, 1, 33])
    columns["E"] += shift
    columns["width"] /= 50
    columns["width"][[4990, 5002]] = 3  # far wider than their neighbours, and far from most bands
    table = tx.from_columns(columns, ["kT", "E"], method={"E": "lines"})
    for edges in np.array([(0, 5, 11), (3.01, 3.05, 3.09), (0.2, 0.3, 0.45), (10.1, 11, 12)]):
        for doppler in (1e-9, 0.01, 0.11, 0.13, 2.0):
            flux = table.at(kT=np.arange(3.0)).deposit(edges + shift, "width", doppler=doppler)
            rows = [(kT, edges + shift, doppler, columns["flux"]) for kT in np.arange(3.0)]
            assert_same(flux, np.array([everywhere(columns, *row) for row in rows]))


def test_a_line_out_of_reach_has_no_say():
    table = tx.from_grid({"E": [1, 2, 3]}, [1, 1, 1], method="lines")
    table = table.with_values(np.array([np.nan, 4, np.nan]))
    close(table.deposit([1.5, 3]), [4])
    close(table.deposit([1.5, 2, 2.5], 0.01), [2, 2])
    assert np.isnan(table.deposit([1.5, 2, 2.5], 0.2)).all()


def test_a_narrow_line_on_an_outer_edge_is_split(dtype):
    table = tx.from_grid({"E": [-2.0, 0.0, 3.0]}, [2, 4, 8], method="lines")
    for edges, expected in [([-2, 0], 3), ([0, 3], 6), ([-3, -2], 1), ([3, 4], 4)]:
        close(table.deposit(edges, 1e-20), [expected])


def test_a_bad_width_is_seen_far_from_the_edges():
    table = tx.from_grid({"E": [1, 2, 300]}, [1, 1, 1], method="lines")
    traced = jax.jit(lambda widths: table.deposit([0.5, 2.5], widths))
    close(traced(np.array([0.01, 0.01, 0.01])), [2])
    assert np.isnan([traced(np.array([0.01, 0.01, bad])) for bad in (-1, np.nan, np.inf)]).all()


def test_widths_may_be_on_a_log_scale(x64):
    columns, table = line_lists([5, 7])
    flux = table.with_options(scale={"width": "log"}).at(kT=0.3).deposit(EDGES, "width")
    assert_same(flux, everywhere(columns, 0.3, EDGES, 0.0, columns["flux"]))


def everywhere(columns, kT, edges, doppler, flux):
    sigma = jnp.sqrt(columns["width"] ** 2 + (doppler * columns["E"]) ** 2)
    below = jax.scipy.special.ndtr((edges[:, None] - columns["E"][None, :]) / sigma[None, :])
    weights = jnp.maximum(1 - jnp.abs(kT - columns["kT"].astype(float)), 0)
    return (jnp.diff(below, axis=0) * weights[None, :]) @ flux


def binned(table, kT, edges, doppler, flux):
    table = table.with_values(table.values | {"flux": flux})
    return table.at(kT=kT).deposit(edges, "width", doppler=doppler)


def assert_same(ours, theirs):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-9), ours, theirs)


@pytest.mark.slow
@pytest.mark.parametrize("moving", [(1, 2, 3), (1, 2, 3, 4)], ids=["edges", "and values"])
def test_doppler_widths_and_their_slopes(x64, moving):
    columns, table = line_lists([2500, 7], trailing=(2,))
    weights = np.random.default_rng(1).normal(size=(len(EDGES) - 1, 2))

    def slopes(function, source):
        statistic = jax.value_and_grad(lambda *given: (weights * function(*given)).sum(), moving)
        return jax.jit(statistic)(source, 0.3, EDGES, 0.04, columns["flux"])

    assert_same(slopes(binned, table), slopes(everywhere, columns))


@pytest.mark.slow
def test_second_derivatives_in_doppler_edges_and_values(x64):
    columns, table = line_lists([5, 7])

    def curvatures(function, source):
        def statistic(stretch, doppler, flux):
            return (function(source, 0.3, stretch * EDGES, doppler, flux) ** 2).sum()

        slope = jax.grad(statistic, (0, 1))
        both = jax.jit(lambda *x: (jax.jacfwd(slope, (0, 1))(*x), jax.jacrev(slope, 2)(*x)))
        return [both(1.1, doppler, columns["flux"]) for doppler in (0.04, 0.0)]

    assert_same(curvatures(binned, table), curvatures(everywhere, columns))


@pytest.mark.slow
def test_reverse_mode_twice_through_a_scan_over_long_rows(x64):
    columns, table = line_lists([2500, 7])
    table = table.with_options(method={"kT": "exact"})

    def curvature(function):
        def statistic(doppler):
            bins = jax.lax.map(lambda kT: function(kT, doppler), np.arange(2.0))
            return (bins**2).sum()

        return jax.jit(jax.grad(jax.grad(statistic)))(0.04)

    ours = curvature(lambda kT, doppler: table.at(kT=kT).deposit(EDGES, "width", doppler=doppler))
    theirs = curvature(lambda kT, doppler: everywhere(columns, kT, EDGES, doppler, columns["flux"]))
    assert_same(ours, theirs)


@pytest.mark.parametrize(("strength", "doppler"), [(1e24, 1e-4), (1e30, 1e-3), (1e-30, 1e-2)])
def test_slopes_in_doppler_span_float32(strength, doppler):
    table = tx.from_grid({"E": [1.0]}, [strength], method="lines")
    edges = np.float32([1 - 2 * doppler, 1 + 2 * doppler])
    slope = jax.grad(lambda d: table.deposit(edges, doppler=d)[0])
    z = np.abs(edges.astype(float) - 1) / doppler
    first = -strength * (z * norm.pdf(z)).sum() / doppler
    second = strength * (z * (2 - z**2) * norm.pdf(z)).sum() / doppler**2
    found = jax.jit(jax.value_and_grad(slope))(doppler)
    np.testing.assert_allclose(found, [first, second], rtol=1e-4)


def test_doppler_alone(dtype):
    table = tx.from_grid({"E": [-4.0, 0.0, 2.0]}, [1, 2, 4], method="lines")
    edges = np.array([-9, -4.5, 0, 2.25, 9])
    expected = np.diff(norm.cdf(edges[:, None], [-4, 2], [0.5, 0.25]), axis=0) @ [1, 4]
    close(table.deposit(edges, doppler=0.125), expected + [0, 0, 2, 0], ulps=64)
    traced = jax.jit(lambda doppler: table.deposit(edges, doppler=doppler))
    close(traced(0.0), [0, 1, 6, 0])
    assert np.isnan([traced(bad) for bad in (-0.1, np.nan, np.inf)]).all()
    for bad, message in [
        (-0.1, "not be negative"),
        ([1, 1], "one number"),
        (u.m / u.s * 1, "by c"),
    ]:
        with pytest.raises(tx.TableError, match=message):
            table.deposit(edges, doppler=bad)
