"""Lookups in dense grids."""

import jax
import numpy as np
from jax.scipy.interpolate import RegularGridInterpolator
from scipy import interpolate

import tabulax as tx
from benchmarks.harness import Result, bound, check, first_call, race

QUERIES = 1_000_000


def make_grid(shape):
    """Uneven knots on 0..1, smooth values on them, and random queries."""
    rng = np.random.default_rng(0)
    steps = [np.cumsum(np.append(0, rng.uniform(0.2, 1, n - 1))) for n in shape]
    knots = {name: x / x[-1] for name, x in zip("abcd", steps, strict=False)}
    mesh = np.meshgrid(*knots.values(), indexing="ij")
    values = np.sin(sum((k + 2) * x for k, x in enumerate(mesh)))
    return knots, values, {name: rng.random(QUERIES) for name in knots}


def ours(table, queries):
    return table(queries)


def bench_linear():
    import interpn

    knots, values, queries = make_grid((15, 40, 200))
    grids, observations = list(knots.values()), list(queries.values())

    def jax_rgi(grids, values, points):
        return RegularGridInterpolator(grids, values)(points)

    contenders = {
        "ours": bound(ours, tx.from_grid(knots, values), queries),
        "JAX's RegularGridInterpolator": bound(jax_rgi, grids, values, np.stack(observations, 1)),
        "interpn": lambda: interpn.interpn(observations, grids, values, method="linear"),
    }
    times = race(check(contenders))
    for peer, target in [("JAX's RegularGridInterpolator", 4), ("interpn", 1.5)]:
        yield Result("1e6 linear queries, 15x40x200 grid", peer, times["ours"], times[peer], target)


def parabolic_spline(x, y, axis):
    slopes = np.gradient(y, x, axis=axis, edge_order=2)
    return interpolate.CubicHermiteSpline(x, y, slopes, axis=axis)


def by_scipy(spline, knots, values, point):
    for x, query in reversed(list(zip(knots, point, strict=True))):
        values = spline(x, values, axis=values.ndim - 1)(query)
    return values


def bench_cubics():
    import interpax

    methods = {
        "pchip": ("monotonic", interpolate.PchipInterpolator),
        "cubic": ("cubic", parabolic_spline),
    }
    for shape, peer, target in [
        ((1000,), interpax.Interpolator1D, 10),
        ((15, 40, 200), interpax.Interpolator3D, 4),
    ]:
        knots, values, queries = make_grid(shape)
        for method, (their_name, spline) in methods.items():
            # interpax is given its slopes ready-made, which is its faster form.
            theirs = peer(*knots.values(), values, method=their_name)
            contenders = {
                "ours": bound(ours, tx.from_grid(knots, values, method=method), queries),
                "interpax": bound(lambda f, q: f(*q.values()), theirs, queries),
            }
            points = np.stack(list(queries.values()), 1)[:20]
            expected = [by_scipy(spline, knots.values(), values, point) for point in points]
            np.testing.assert_allclose(contenders["ours"]()[:20], expected, atol=1e-12)
            # interpax defines its slopes differently, so it only agrees as an approximation.
            times = race(check(contenders, atol=0.05), rounds=3)
            work = f"1e6 {method} queries, {len(shape)}-D"
            yield Result(work, "interpax", times["ours"], times["interpax"], target)


def bench_against_gather():
    """How far the heaviest lookup is from merely reading its 64 neighbours."""
    knots, values, queries = make_grid((15, 40, 200))
    offsets = np.ravel_multi_index(np.indices((4, 4, 4)).reshape(3, -1), values.shape)
    corners = np.random.default_rng(1).integers(0, values.size - offsets.max(), QUERIES)

    def gather(values, corners):
        return sum(values[corners + offset] for offset in offsets.tolist())

    contenders = {
        "ours": bound(ours, tx.from_grid(knots, values, method="pchip"), queries),
        "gather": bound(gather, values.ravel(), corners.astype(np.int32)),
    }
    times = race(contenders, rounds=3)
    peer = "a plain gather of 64 values each"
    yield Result("1e6 pchip queries, 3-D", peer, times["ours"], times["gather"], None, at_most=True)


def bench_compile():
    knots, values, queries = make_grid((6, 7, 8, 9))
    table = tx.from_grid(knots, values, method="pchip")
    queries = {name: x[:1000] for name, x in queries.items()}
    time, _ = first_call(jax.grad(lambda q, t: t(q).sum()), queries, table)
    yield Result("Compiling a 4-D PCHIP gradient", "the budget", time, 5, 1, at_most=True)
