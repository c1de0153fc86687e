"""Locating scattered queries, against SciPy and against geometry that is known."""

import itertools
import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial import ConvexHull

from tabulax import TableError
from tabulax._build.triangulate import triangulate
from tabulax._kernels import simplex

locate = jax.jit(simplex.locate, static_argnums=2)


def mesh_of(points, log=None, simplices=None):
    d = np.shape(points)[1]
    return triangulate(points, "abcde"[:d], log or (False,) * d, simplices)


def lattice(*axes):
    return np.array(list(itertools.product(*axes)), float)


def blend(found, values):
    vertices, weights, _ = map(np.asarray, found)
    return np.einsum("qv,qv...->q...", np.float64(weights), values[vertices])


def mixtures(rng, points, groups, n):
    """Random points within random ones of some groups of points."""
    groups = groups[rng.integers(len(groups), size=n)]
    return np.einsum("qv,qvk->qk", rng.dirichlet(np.ones(groups.shape[1]), n), points[groups])


def tolerance(dtype):
    return 2e-5 if dtype is np.float32 else 1e-11


@pytest.mark.parametrize("d", [2, 3, 4])
def test_matches_scipy_on_axes_of_very_different_size(dtype, d):
    rng, sizes = np.random.default_rng(d), np.array([1e-9, 1e20, 1, 300])[:d]
    points = np.float64((rng.random((300, d)) * sizes).astype(dtype))
    x = (rng.uniform(-0.05, 1.05, (1000, d)) * sizes).astype(dtype)
    values = rng.random(300)
    expected = LinearNDInterpolator(points, values, rescale=True)(x)
    found = locate(mesh_of(points), x, "nan")
    assert found[1].dtype == dtype and found[0].dtype == np.int32
    assert_allclose(np.where(found[2], blend(found, values), np.nan), expected, 0, tolerance(dtype))


def test_a_log_axis(dtype):
    rng = np.random.default_rng(0)
    exponents, wanted = rng.uniform(-20, 20, (200, 2)), rng.uniform(-15, 15, (100, 2))
    values = rng.random(200)

    def physical(a):
        return np.column_stack([10 ** a[:, 0], a[:, 1]])

    x = np.r_[physical(wanted), [[0, 0], [-1, 0], [np.inf, 0]]].astype(dtype)
    found = locate(mesh_of(physical(exponents), (True, False)), x, "nan")
    expected = LinearNDInterpolator(exponents, values, rescale=True)(wanted)
    assert_allclose(blend(found, values)[:100], expected, atol=tolerance(dtype))
    assert_array_equal(found[2], np.arange(103) < 100)
    assert np.isfinite(found[1]).all()


def awkward_sets():
    rng = np.random.default_rng(0)
    cube = lattice(*[np.linspace(0, 1, 7)] * 3)
    turned = cube @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
    sphere = rng.normal(size=(300, 3))
    return {
        "random": rng.random((400, 3)),
        "clustered": rng.lognormal(0, 1.5, (400, 3)),
        "lattice with holes": cube[rng.random(len(cube)) < 0.8] ** 2,
        "turned and rounded": np.float64(np.float32(turned)),
        "jittered": cube + 1e-6 * rng.normal(size=cube.shape),
        "sphere": sphere / np.linalg.norm(sphere, axis=1, keepdims=True),
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", awkward_sets())
def test_flat_and_thin_simplices(dtype, name):
    rng, points, n = np.random.default_rng(1), awkward_sets()[name], 500
    span = np.ptp(points, axis=0)
    mesh, hull = mesh_of(points), ConvexHull(points / span)
    cells = np.asarray(mesh.simplices)
    within = [mixtures(rng, points, group, n) for group in (cells, cells[:, :2], hull.simplices)]
    around = points.min(0) + span * rng.uniform(-0.5, 1.5, (n, 3))
    nodes = np.arange(n) % len(points)
    x = np.concatenate([points[nodes], *within, around])
    found = locate(simplex.pad(mesh, 512, 4096, 512), x.astype(dtype), "clamp")
    weights, inside = np.asarray(found[1]), np.asarray(found[2])

    assert_array_equal(blend(found, np.arange(len(points)))[:n], nodes)
    depth = (around / span @ hull.equations[:, :3].T + hull.equations[:, 3]).max(1)
    assert_array_equal(inside, np.r_[np.ones(4 * n, bool), depth < 0])
    assert weights.min() > -0.02
    # The weights name the query itself or, outside, a point that no corner improves on.
    named, x = blend(found, points) / span, x / span
    # Nodes that came in float32 are known no better than that, in any precision.
    atol = max(tolerance(dtype), 3e-7 if name == "turned and rounded" else 0)
    assert_allclose(named[inside], x[inside], atol=atol)
    ahead = np.einsum("qk,qck->qc", x - named, (points / span)[None] - named[:, None])
    assert np.abs(ahead.max(1)).max() < 2 * atol


@pytest.mark.parametrize("d", [3, 4])
@pytest.mark.slow
def test_the_claret_grid(shared, d):
    data = fits.getdata(shared / "data/grids/claret2017_table25.fits")
    data = data if d == 4 else data[data["xi"] == 2]
    points = np.column_stack([data[name] for name in ["Teff", "logg", "Z", "xi"][:d]])
    typed, points = points.astype(str).astype(float), np.float64(points)
    rng, log = np.random.default_rng(0), (d == 3,) + (False,) * (d - 1)
    # One precision each, since this mesh is slow to build.
    dtype = np.float32 if d == 4 else np.float64
    with jax.enable_x64(dtype is np.float64):
        mesh = mesh_of(points, log)
        straight = np.where(log, np.log(np.abs(points) + (points == 0)), points)
        between = mixtures(rng, straight, np.asarray(mesh.simplices), 3000)
        x = np.r_[typed, np.where(log, np.exp(np.where(log, between, 0)), between)]
        found = locate(mesh, x.astype(dtype), "nan")
    assert np.all(found[2])
    assert_array_equal(blend(found, np.arange(len(points)))[: len(points)], np.arange(len(points)))
    error = (blend(found, straight)[len(points) :] - between) / np.ptp(straight, axis=0)
    assert np.abs(error).max() < 1e-5


SQUARE = lattice([0, 1, 2], [0, 10, 20])


def plane(mesh, x, outside):
    vertices, weights, _ = simplex.locate(mesh, x[None], outside)
    return (weights * jnp.asarray(SQUARE @ [3, 0.5], x.dtype)[vertices]).sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outside", "values", "slopes"),
    [
        ("clamp", [8, 16, 4, 8.5, 10, 8.5], [[3, 0.5]] * 3 + [[0, 0.5], [0, 0], [0, 0.5]]),
        ("extrapolate", [8, 16, 4, 17.5, 12], [[3, 0.5]] * 5),
    ],
)
def test_values_and_slopes_on_nodes_inside_and_outside(dtype, outside, values, slopes):
    x = jnp.array([[1, 10], [2, 20], [0.5, 5], [5, 5], [-1, 30], [np.inf, 5]][: len(values)], dtype)
    both = jax.vmap(jax.value_and_grad(plane, 1), (None, 0, None))
    found = jax.jit(both, static_argnums=2)(mesh_of(SQUARE), x, outside)
    assert_allclose(found[0], values, atol=1e-5)
    assert_allclose(found[1], slopes, atol=1e-5)


def test_a_point_clamped_onto_the_diagonal_of_a_side_may_move_either_way():
    cube = lattice([0, 1], [0, 1], [0, 1])
    mesh = mesh_of(cube)

    def clamped(x):
        vertices, weights, _ = simplex.locate(mesh, x[None], "clamp")
        return weights[0] @ jnp.asarray(cube)[vertices[0]]

    jacobian = jax.jit(jax.jacfwd(clamped))(jnp.array([2, 0.5, 0.5]))
    assert_allclose(jacobian, np.diag([0, 1, 1]), atol=1e-6)


def test_second_derivative_on_a_log_axis(x64):
    points = lattice([1, 10, 100], [0, 1])
    mesh = mesh_of(points, (True, False))

    def logarithm(x):
        vertices, weights, _ = simplex.locate(mesh, x[None], "nan")
        return (weights * jnp.log(points[:, 0])[vertices]).sum()

    curvature = jax.jit(jax.hessian(logarithm))(jnp.array([5, 0.3]))
    assert_allclose(curvature, [[-1 / 25, 0], [0, 0]], atol=1e-14)


@pytest.mark.parametrize("outside", ["nan", "clamp", "extrapolate"])
def test_queries_that_are_not_numbers(outside):
    x = jnp.array([[np.nan, 5], [np.inf, -np.inf], [1e30, np.nan], [-3e38, 3e38], [2.001, 5]])
    _, weights, inside = locate(mesh_of(SQUARE), x, outside)
    assert np.isfinite(weights).all() and not inside.any()


def test_no_queries():
    assert locate(mesh_of(SQUARE), jnp.zeros((0, 2)), "nan")[1].shape == (0, 3)


def test_a_lost_walk_ends_in_a_scan(monkeypatch):
    monkeypatch.setattr(simplex, "MAX_STEPS", 0)
    monkeypatch.setattr(simplex, "SCAN", 32)
    monkeypatch.setattr(simplex, "PARALLEL_WALKS", 7)
    rng = np.random.default_rng(0)
    points, values, x = rng.random((50, 2)), rng.random(50), rng.random((300, 2))
    found = jax.jit(lambda mesh, x: simplex.locate(mesh, x))(mesh_of(points), x)
    expected = LinearNDInterpolator(points, values, rescale=True)(x)
    assert_allclose(np.where(found[2], blend(found, values), np.nan), expected, atol=1e-4)


def test_a_query_that_is_not_lost_pays_for_no_scan():
    mesh = mesh_of(np.random.default_rng(0).random((50, 2)))
    program = locate.lower(mesh, jnp.ones((1, 2)), "nan").compile().as_text()
    outside_loops = program.partition("\nENTRY")[2]
    made = re.findall(r"= f\d+\[([\d,]+)\]\S* fusion\(", outside_loops)
    assert made and max(int(size) for shape in made for size in shape.split(",")) < 50


def test_saved_simplices_give_the_same_mesh(dtype, monkeypatch):
    mesh = mesh_of(awkward_sets()["lattice with holes"])
    monkeypatch.delattr("scipy.spatial.Delaunay")
    for saved in (mesh, simplex.pad(mesh, 512, 4096, 512)):
        again = mesh_of(np.asarray(saved.points), simplices=np.asarray(saved.simplices))
        jax.tree.map(assert_array_equal, simplex.pad(again, *saved.sizes), saved)


def test_a_stack_of_padded_meshes():
    rng = np.random.default_rng(0)
    sets = [np.r_[lattice([0, 1], [0, 1]), rng.random((n, 2))] for n in (5, 20)]
    meshes = [simplex.pad(mesh_of(points), 32, 64, 8) for points in sets]
    x = jnp.asarray(rng.random((30, 2)))
    stack = jax.tree.map(lambda *leaves: jnp.stack(leaves), *meshes)
    found = jax.jit(jax.vmap(lambda mesh: simplex.locate(mesh, x, "nan")))(stack)
    for i, points in enumerate(sets):
        values = rng.random(len(points))
        expected = LinearNDInterpolator(points, values, rescale=True)(np.asarray(x))
        assert_allclose(blend([part[i] for part in found], values), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        ([[0, 0], [1, 1]], {}, "at least 3"),
        ([[0, 0], [1, 1], [2, 2], [3, 3]], {}, "one plane"),
        ([[0, 0, 0], [1, 0, 1], [0, 1, 1], [1, 1, 2], [2, 1, 3]], {}, "one plane"),
        ([[0, 1], [1, 1], [2, 1]], {}, "b = 1"),
        (np.eye(6)[:, :5], {}, "2 to 4"),
        ([[0, 0], [1, np.nan], [2, 1]], {}, "'b' is not finite at point 1"),
        (SQUARE, {"log": (True, False)}, "log scale"),
        (np.r_[SQUARE, [[1 + 1e-15, 10]]], {}, "too close"),
        (SQUARE, {"simplices": [[0, 1, 9]]}, "not those of 9 points"),
    ],
)
def test_bad_points(points, options, message):
    with pytest.raises(TableError, match=message):
        mesh_of(points, **options)


def test_the_gradient_lowers_for_accelerators():
    mesh = mesh_of(SQUARE)
    gradient = jax.jit(jax.grad(lambda x: plane(mesh, x, "clamp")))
    module = jax.export.export(gradient, platforms=["cuda", "tpu"])(jnp.ones(2)).mlir_module()
    assert "callback" not in module


SHARDED = """
import jax, numpy as np
from jax import P
from tabulax._build.triangulate import triangulate
from tabulax._kernels.simplex import locate
jax.config.update("jax_disable_most_optimizations", True)
devices = jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Auto,))
square = triangulate(np.array([[0, 0], [0, 1], [1, 0], [1, 1.0]]), "xy", (False, False))
def named(mesh, x):
    vertices, weights, _ = locate(mesh, x, "clamp")
    return (weights[..., None] * mesh.points[vertices]).sum(1)
x = np.float32([[0.2, 0.3], [2, 0.5], [-1, -1], [1, 1]] * 150)
shared_out = jax.shard_map(named, mesh=devices, in_specs=(P(), P("i")), out_specs=P("i"))
np.testing.assert_allclose(jax.jit(shared_out)(square, x), x.clip(0, 1), atol=1e-6)
"""


@pytest.mark.slow
def test_queries_shared_out_over_devices():
    devices = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", SHARDED], env=os.environ | devices, check=True)
