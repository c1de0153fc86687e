"""Gaussian lines into bins, against every line evaluated on every bin."""

import jax
import jax.numpy as jnp
import numpy as np

import tabulax as tx
from benchmarks.harness import Result, race

LINES, BINS, SUBSET = 100_000, 30_000, 200


def problem(n_lines, n_bins):
    """Unsorted lines whose sigma is 0.5 to 1.5 bins, so that they are a few bins wide."""
    rng = np.random.default_rng(0)
    edges = np.linspace(0.3, 15.3, n_bins + 1)
    lines = {
        "positions": rng.uniform(0.3, 15.3, n_lines),
        "strengths": rng.lognormal(size=n_lines),
        "sigma": rng.uniform(0.5, 1.5, n_lines) * (edges[1] - edges[0]),
    }
    return jax.device_put((lines, edges, rng.normal(size=n_bins)))


def every_line_on_every_bin(positions, strengths, edges, sigma):
    z = (edges[None, :] - positions[:, None]) / sigma[:, None]
    return strengths @ jnp.diff(0.5 * jax.lax.erf(z * 0.5**0.5))


def value_and_gradient(deposit):
    def loss(lines, edges, weights):
        return deposit(edges=edges, **lines) @ weights

    return jax.jit(jax.value_and_grad(loss))


@jax.jit
def scatter_and_gather(lines, edges, weights):
    """The memory traffic alone: each line adds to its 16 bins, and reads their weights back."""
    first = ((lines["positions"] - edges[0]) / (edges[1] - edges[0])).astype(jnp.int32)
    bins = first[:, None] + jnp.arange(-8, 8, dtype=jnp.int32)
    flux = jnp.zeros_like(weights).at[bins].add(lines["strengths"][:, None])
    return flux, weights[bins].sum(axis=1)


def bench_lines():
    ours, dense = value_and_gradient(tx.deposit), value_and_gradient(every_line_on_every_bin)
    whole, larger = problem(LINES, BINS), problem(10 * LINES, 10 * BINS)
    subset = jax.tree.map(lambda array: array[:SUBSET], whole[0]), *whole[1:]
    value, slopes = dense(*subset)
    np.testing.assert_allclose(ours(*subset)[0], value, rtol=1e-9)
    for name, slope in ours(*whole)[1].items():
        np.testing.assert_allclose(slope[:SUBSET], slopes[name], rtol=1e-8, atol=1e-8)

    times = race(
        {
            "ours": lambda: ours(*whole),
            "larger": lambda: ours(*larger),
            "dense": lambda: dense(*subset),
            "traffic": lambda: scatter_and_gather(*whole),
        },
        rounds=7,
    )
    work = "100,000 Gaussian lines onto 30,000 bins, value and gradient"
    peer = f"every line on every bin (timed on {SUBSET} lines and scaled)"
    yield Result(work, peer, times["ours"], times["dense"] * LINES / SUBSET, 1000)
    peer = "a plain scatter and gather of the same bins"
    yield Result(work, peer, times["ours"], times["traffic"], None, at_most=True)
    scratch = ours.lower(*whole).compile().memory_analysis().temp_size_in_bytes / 1e6
    yield Result(f"{work}: scratch", "budget", scratch, 100, 1, at_most=True, unit="MB")
    growth = "Gaussian lines: ten times the lines and bins"
    yield Result(growth, "the smaller size", times["larger"], times["ours"], None, at_most=True)
