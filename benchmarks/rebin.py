"""Moving totals onto other bins, against SpectRes compiled by numba; and integrals over bins."""

import jax
import numpy as np

import tabulax as tx
from benchmarks.harness import Result, bound, check, race

OLD, NEW = 100_000, 30_000


def problem(n_old, n_new):
    """Log bins onto even ones, as centres: SpectRes puts edges halfway between those."""
    old, new = np.geomspace(0.1, 20, n_old), np.linspace(0.3, 15.3, n_new)
    return old, np.random.default_rng(0).lognormal(size=n_old), new


def edges_of(centres):
    padded = np.pad(centres, 1, mode="reflect", reflect_type="odd")
    return (padded[1:] + padded[:-1]) / 2


def ours(old, density, new):
    rebin = jax.jit(tx.rebin)
    arguments = jax.device_put((edges_of(old), density * np.diff(edges_of(old)), edges_of(new)))
    return lambda: rebin(*arguments)


def bench_rebin():
    from spectres.spectral_resampling_numba import spectres_numba

    old, density, new = problem(OLD, NEW)
    contenders = {
        "ours": ours(old, density, new),
        "larger": ours(*problem(10 * OLD, 10 * NEW)),
        "spectres": lambda: spectres_numba(new, old, density),
    }
    expected = contenders["spectres"]() * np.diff(edges_of(new))
    np.testing.assert_allclose(contenders["ours"](), expected, rtol=1e-9)
    times = race(contenders)
    work = "rebin, 100,000 bins onto 30,000"
    yield Result(work, "SpectRes with numba", times["ours"], times["spectres"], 2)
    growth = "rebin: ten times the bins"
    yield Result(growth, "the smaller size", times["larger"], times["ours"], None, at_most=True)


def bench_integrator():
    old, density, _ = problem(10 * OLD, NEW)
    table, edges = tx.from_grid({"x": old}, density), np.linspace(0.3, 15.3, 1001)
    contenders = {
        "ours": bound(lambda integrator, edges: integrator(edges), table.integrator(), edges),
        "integrate": bound(tx.Table.integrate, table, edges),
    }
    times, work = race(check(contenders)), "integrator, 1e6 knots onto 1,000 bins"
    yield Result(work, "ours, by integrate", times["ours"], times["integrate"], None)
