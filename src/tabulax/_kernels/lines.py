"""Lines put into bins: each whole into its own bin, then its Gaussian tails across the edges."""

import jax.numpy as jnp
from jax import Array

from tabulax._kernels.normal import REACH
from tabulax._kernels.rank import rank
from tabulax._kernels.tails import Pairs, tails


def deposit(positions: Array, strengths: Array, edges: Array, sigma: Array | float = 0.0) -> Array:
    """The flux of a list of lines in each bin. The arrays are 1-D and of one dtype.

    `sigma` is one width or one per line; a Python zero skips the broadening altogether. Every
    bin is NaN if the edges fall, or if a line of any strength but zero is not a number or has a
    negative width. An unused slot is cheapest with zero strength and a NaN position.
    """
    sharp = isinstance(sigma, int | float) and sigma == 0
    sigma = jnp.broadcast_to(jnp.asarray(sigma, positions.dtype), positions.shape)
    usable = ~jnp.isnan(positions) & ~jnp.isnan(strengths) & (sigma >= 0) & (sigma < jnp.inf)
    valid = jnp.all(usable | (strengths == 0)) & jnp.all(edges[1:] >= edges[:-1])
    # Under shard_map, `valid` also makes every array vary over the same mesh axes.
    usable &= valid & jnp.isfinite(positions)
    strengths = jnp.where(usable, strengths, 0)
    if sharp:
        flux = whole_lines(rank(edges, positions), strengths, len(edges))
    else:
        broad = usable & (sigma >= jnp.finfo(sigma.dtype).tiny)
        places, pairs = locate(positions, sigma, jnp.where(valid, edges, 0), broad)
        (crossed,) = tails(pairs, [(strengths, 0)])
        flux = whole_lines(places, strengths, len(edges)) + jnp.diff(crossed)
    return jnp.where(valid, flux, jnp.nan)


def whole_lines(places: Array, strengths: Array, n_edges: int) -> Array:
    """The flux in each bin, given how many edges are at or below each line."""
    # One more bin at either end catches the lines that are out of range.
    totals = jnp.zeros(n_edges + 1, strengths.dtype)
    return totals.at[places].add(strengths, mode="promise_in_bounds")[1:-1]


def locate(positions: Array, sigma: Array, edges: Array, broad: Array) -> tuple[Array, Pairs]:
    """How many edges are at or below each line, and the edges within reach of each broad one."""
    centres, sigma = jnp.where(broad, positions, 0), jnp.where(broad, sigma, 1)
    # However narrow a line is, it reaches an edge that it lies on.
    reach = REACH[sigma.dtype.name] * sigma + jnp.finfo(sigma.dtype).eps * jnp.abs(centres)
    queries = jnp.concatenate([positions, centres - reach, centres + reach])
    places, first, end = jnp.split(rank(edges, queries), 3)
    return places, Pairs(first, jnp.where(broad, end - first, 0), centres, sigma, edges)
