"""Lines into bins, against every line evaluated on every bin."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from astropy import units
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr

import tabulax as tx

N_LINES, N_EDGES = 40, 201
GRIDS = {
    "even": np.linspace(1, 9, N_EDGES),
    "log": np.geomspace(1, 9, N_EDGES),
    "nearly even": np.linspace(1, 9, N_EDGES) + 0.1 * np.sin(np.linspace(0, 9, N_EDGES)),
    "nearly log": np.geomspace(1, 9, N_EDGES) + np.linspace(0, 0.3, N_EDGES),
    "repeats": np.sort(np.random.default_rng(0).uniform(-1, 9, N_EDGES).round(1)),
    "open ends": np.r_[-np.inf, np.linspace(1, 9, N_EDGES - 2), np.inf],
    "crowded": np.r_[np.linspace(1, 4, 60), 5 + np.linspace(0, 7e-5, N_EDGES - 61), 9],
    "one point": np.full(N_EDGES, 5.0),
}


def every_line_on_every_bin(positions, strengths, edges, sigma):
    offset = np.float64(edges)[None, :] - np.float64(positions)[:, None]
    sigma = np.broadcast_to(np.float64(sigma), np.shape(positions))[:, None]
    with np.errstate(all="ignore"):
        z = np.where(sigma > 0, offset / sigma, np.where(offset > 0, np.inf, -np.inf))
    return np.float64(strengths) @ np.where(z[:, :-1] > 0, -np.diff(ndtr(-z)), np.diff(ndtr(z)))


def dense(positions, strengths, edges, sigma):
    z = (edges[None, :] - positions[:, None]) / sigma[:, None]
    return strengths @ jnp.diff(jax.scipy.special.ndtr(z))


def random_lines(seed, dtype=np.float64, n=N_LINES):
    rng = np.random.default_rng(seed)
    lines = rng.uniform(0, 10, n), rng.uniform(0.1, 2, n), 10 ** rng.uniform(-3, 0.5, n)
    return tuple(array.astype(dtype) for array in lines)


def small_problem():
    positions, strengths, sigma = random_lines(3, n=6)
    strengths[2] = 0
    return positions, strengths, np.geomspace(1, 9, 21), sigma + 0.2


def assert_trees_close(ours, theirs):
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert_allclose(a, b, rtol=1e-9, atol=1e-10)


@pytest.mark.slow
def test_a_unit_line_on_an_edge(dtype):
    edges = [0, 1, 2]
    assert_array_equal(tx.deposit([1.0], [1.0], edges, 0.1), [0.5, 0.5])
    slope = jax.grad(lambda p: tx.deposit(p, 1.0, edges, 0.1)[1])(1.0)
    assert_allclose(slope, 10 / np.sqrt(2 * np.pi), rtol=1e-6)
    assert_array_equal(tx.deposit([1.5], [1.0], edges), [0, 1])
    slopes = jax.grad(lambda p, s, w: tx.deposit(p, s, edges, w)[1], (0, 1, 2))(1.5, 1.0, 0.0)
    assert_array_equal(slopes, [1 / 2 - 1, 1, 0])  # the densities at the bin's two edges


@pytest.mark.parametrize("grid", GRIDS)
@given(seed=st.integers(0, 2**31))
def test_any_width_on_any_bins(dtype, grid, seed):
    positions, strengths, sigma = random_lines(seed, dtype)
    sigma[::5] = 0
    edges = GRIDS[grid].astype(dtype)
    flux = tx.deposit(positions, strengths, edges, sigma)
    expected = every_line_on_every_bin(positions, strengths, edges, sigma)
    assert flux.dtype == dtype
    assert_allclose(flux, expected, rtol=0, atol=40 * np.finfo(dtype).eps * max(1, expected.max()))
    assert not np.asarray(flux)[np.diff(edges) == 0].any()


@pytest.mark.parametrize("grid", GRIDS)
def test_sharp_lines_on_and_beside_every_edge(dtype, grid):
    edges = GRIDS[grid].astype(dtype)
    beside = [np.nextafter(edges, dtype(way)) for way in (-np.inf, np.inf)]
    positions = np.concatenate([edges, *beside])
    # XLA takes subnormal numbers for zero.
    positions[~np.isfinite(positions) | (np.abs(positions) < np.finfo(dtype).tiny)] = 0
    expected = np.bincount(np.searchsorted(edges, positions, "right"), minlength=N_EDGES + 1)
    assert_array_equal(tx.deposit(positions, 1.0, edges), expected[1:-1])


def test_many_lines_conserve_flux(x64):
    positions, strengths, sigma = random_lines(1, n=70_000)
    strengths[3000:60_000] = 0
    edges = np.linspace(-30, 40, 101)
    flux, back = jax.vjp(lambda s: tx.deposit(positions, s, edges, sigma), strengths)
    assert_allclose(flux.sum(), strengths.sum(), rtol=1e-14)
    assert_allclose(flux, every_line_on_every_bin(positions, strengths, edges, sigma), atol=1e-10)
    above = ndtr((positions - edges[50]) / sigma)
    assert_allclose(back(1.0 * (edges[1:] > edges[50]))[0], above, rtol=0, atol=1e-14)


def test_the_profile_and_its_slope_are_good_to_rounding(dtype):
    edges = np.linspace(-9, 9, 4001).astype(dtype)
    flux, slope = jax.jvp(lambda p: tx.deposit(p, 1.0, edges, 1.0), (dtype(0),), (dtype(1),))
    density, eps = np.exp(-0.5 * np.float64(edges) ** 2) / np.sqrt(2 * np.pi), np.finfo(dtype).eps
    assert_allclose(flux, every_line_on_every_bin([0], [1], edges, 1), rtol=0, atol=10 * eps)
    assert_allclose(slope, -np.diff(density), rtol=0, atol=30 * eps)
    assert flux.min() >= 0


def test_both_tails_keep_their_own_precision(dtype):
    far, rtol = (4, 2e-4) if dtype is np.float32 else (6, 1e-6)
    edges = np.linspace(-far, far, 17).astype(dtype)
    expected = every_line_on_every_bin([0.0], [1.0], edges, 1.0)
    assert_allclose(tx.deposit([0.0], [1.0], edges, 1.0), expected, rtol=rtol)


def test_a_line_narrower_than_rounding_is_still_split_by_its_edge(dtype):
    assert_allclose(tx.deposit([1.0], [1.0], [0, 1, 2], 1e-25), [0.5, 0.5], rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-12, 1e15])
def test_the_size_of_the_unit_does_not_matter_in_float32(unit):
    def second_bin(width):
        return tx.deposit([0.9 * unit], [1.0], np.array([0, 1, 2]) * unit, width * unit)[1]

    with jax.enable_x64(False):
        assert_allclose(jax.grad(second_bin)(0.1), 10 * np.exp(-0.5) / (2 * np.pi) ** 0.5, 1e-4)


@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
def test_first_derivatives_in_everything(x64, jacobian):
    ours, theirs = (jax.jit(jacobian(f, (0, 1, 2, 3))) for f in (tx.deposit, dense))
    assert_trees_close(ours(*small_problem()), theirs(*small_problem()))


@pytest.mark.slow
@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
def test_second_derivatives_in_everything(x64, outer):
    def hessian(f):
        return jax.jit(outer(jax.grad(lambda args: jnp.sum(f(*args) ** 2))))(small_problem())

    assert_trees_close(hessian(tx.deposit), hessian(dense))


@pytest.mark.slow
def test_gradients_under_vmap_and_scan(x64):
    positions, strengths, edges, sigma = small_problem()
    redshifts = jnp.array([0.0, 0.1, 0.5])

    def loss(f, z):
        return jnp.sum(f(positions, strengths * z, edges * (1 + z), sigma * (2 - z)) ** 2)

    def gradient(f, over):
        return jax.jit(jax.grad(lambda zs: over(lambda z: loss(f, z), zs).sum()))(redshifts)

    expected = gradient(dense, jax.lax.map)
    assert_trees_close(gradient(tx.deposit, jax.lax.map), expected)
    assert_trees_close(gradient(tx.deposit, lambda f, zs: jax.vmap(f)(zs)), expected)


@pytest.mark.parametrize("sharp", [True, False])
def test_padding_has_no_say(dtype, sharp):
    positions = jnp.array([0.95, np.nan, np.inf, -1e30, 1.5, 1.5])
    strengths = jnp.array([2.0, 0, 0, 0, 0, 0])
    sigma = jnp.array([0.05, np.nan, 1, 1, np.nan, 0.5])

    def second_bin(positions, strengths, edges, sigma):
        return tx.deposit(positions, strengths, edges, 0.0 if sharp else sigma)[1]

    value, slopes = jax.value_and_grad(second_bin, (0, 1, 2, 3))(
        positions, strengths, jnp.arange(3.0), sigma
    )
    assert_allclose(value, 0 if sharp else 2 * ndtr(-1), rtol=1e-5)
    assert all(np.isfinite(slope).all() for slope in slopes)
    assert_allclose(slopes[1][5], 1 if sharp else ndtr(1) - ndtr(-1), rtol=1e-5)


@pytest.mark.parametrize(
    "fault",
    [
        {"positions": [np.nan, 1]},
        {"positions": [50, 1], "strengths": [np.nan, 1]},
        {"sigma": [np.nan, 0.1]},
        {"sigma": [-0.1, 0.1]},
        {"edges": [0, 2, 1]},
        {"edges": [0, np.nan, 2]},
    ],
)
def test_traced_bad_input_gives_nan(fault):
    good = {"positions": [1, 1], "strengths": [1, 1], "edges": [0, 1, 2], "sigma": [0.1, 0.1]}
    arguments = {name: np.float32(value) for name, value in (good | fault).items()}
    assert np.isnan(jax.jit(tx.deposit)(**arguments)).all()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"edges": [0, 2, 1]}, r"edges\[1\]=2"),
        ({"edges": [1]}, "two or more"),
        ({"sigma": -1}, "negative"),
        ({"sigma": [1, 1, 1]}, "sigma must be one number"),
        ({"strengths": [1, 1, 1]}, "strengths must be one number"),
        ({"positions": [[1, 1]]}, "vmap"),
        ({"positions": [1, 1] * units.keV}, "no unit"),
        ({"positions": [1, 1] * units.m, "edges": [0, 1] * units.keV}, "cannot be converted"),
    ],
)
def test_concrete_bad_input_raises(fault, message):
    with pytest.raises(tx.TableError, match=message):
        tx.deposit(**{"positions": [1, 1], "strengths": [1, 1], "edges": [0, 1, 2]} | fault)


def test_quantities_take_the_unit_of_the_edges():
    flux = tx.deposit([900] * units.eV, [1] * units.Jy, [0, 1, 2] * units.keV, 100 * units.eV)
    assert_allclose(flux, [ndtr(1), ndtr(-1)], rtol=1e-5)


@pytest.mark.parametrize("sigma", [0.0, 0.1])
def test_no_lines(sigma):
    assert_array_equal(tx.deposit([], [], [0, 1, 2], sigma), [0, 0])


def test_the_gradient_lowers_for_accelerators():
    gradient = jax.jit(jax.grad(lambda args: jnp.sum(tx.deposit(*args) ** 2)))
    arguments = tuple(np.float32(array) for array in small_problem())
    module = jax.export.export(gradient, platforms=["cuda", "tpu"])(arguments).mlir_module()
    assert "callback" not in module


SHARDED = """
import jax, numpy as np, tabulax as tx
from jax import P
mesh = jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Auto,))
positions, edges = np.float32([0.9, 1.1, 1.7, 0.2]), np.float32([0, 1, 2])
def whole(p, sigma):
    return tx.deposit(p, 1.0, edges, sigma)
shared_out = jax.shard_map(
    lambda p, sigma: jax.lax.psum(whole(p, sigma), "i"),
    mesh=mesh, in_specs=(P("i"), P()), out_specs=P(),
)
ours, theirs = (
    jax.jit(jax.value_and_grad(lambda *a: f(*a)[1] ** 2, (0, 1)))(positions, 0.2)
    for f in (shared_out, whole)
)
jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), ours, theirs)
"""


@pytest.mark.slow
def test_lines_shared_out_over_devices():
    devices = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", SHARDED], env=os.environ | devices, check=True)
