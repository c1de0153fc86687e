"""Linear interpolation among scattered points, against SciPy."""

import numpy as np
from scipy.interpolate import LinearNDInterpolator

import tabulax as tx
from benchmarks.harness import Result, against_fastest, bound, race

POINTS, QUERIES = 10_000, 100_000


def problem(n_points):
    points = np.random.default_rng(0).random((n_points, 3))
    return points, np.sin(3 * points).sum(1)


def ours(n_points, x):
    points, values = problem(n_points)
    table = tx.from_points(dict(zip("xyz", points.T, strict=True)), values)
    return bound(lambda table, x: table(x), table, dict(zip("xyz", x.T, strict=True)))


def bench_scattered():
    x = np.random.default_rng(1).random((QUERIES, 3))
    scipy = LinearNDInterpolator(*problem(POINTS), rescale=True)
    call, larger = ours(POINTS, x), ours(10 * POINTS, x)
    np.testing.assert_allclose(call(), scipy(x), rtol=1e-9)

    times = race({"ours": call, "larger": larger, "LinearNDInterpolator": lambda: scipy(x)}, 5)
    slower = times.pop("larger")
    yield against_fastest("1e5 scattered queries among 10,000 points in 3-D", times, 5)
    growth = "Scattered queries: ten times the points"
    yield Result(growth, "the smaller size", slower, times["ours"], None, at_most=True)
