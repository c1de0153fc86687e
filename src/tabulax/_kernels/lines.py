"""Lines put into bins: each whole into its own bin, then its Gaussian tails across the edges."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from tabulax._kernels.normal import REACH
from tabulax._kernels.search import search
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
    edges = jnp.where(valid, edges, 0)

    # One more bin at either end catches the lines that are out of range.
    totals = jnp.zeros(len(edges) + 1, strengths.dtype)
    totals = totals.at[_edges_up_to(edges, positions)].add(strengths, mode="promise_in_bounds")
    flux = totals[1:-1]
    if not sharp:
        broad = usable & (sigma >= jnp.finfo(sigma.dtype).tiny)
        flux += jnp.diff(tails(_pairs(positions, sigma, edges, broad), strengths))
    return jnp.where(valid, flux, jnp.nan)


def _pairs(positions: Array, sigma: Array, edges: Array, broad: Array) -> Pairs:
    """The edges within reach of each broad line."""
    positions, sigma = jnp.where(broad, positions, 0), jnp.where(broad, sigma, 1)
    # However narrow a line is, it reaches an edge that it lies on.
    reach = REACH[sigma.dtype.name] * sigma + jnp.finfo(sigma.dtype).eps * jnp.abs(positions)
    first, end = (_edges_up_to(edges, positions + way * reach) for way in (-1, 1))
    return Pairs(first, jnp.where(broad, end - first, 0), positions, sigma, edges)


def _edges_up_to(edges: Array, x: Array) -> Array:
    """How many edges are at or below each x.

    Most bins are nearly even on a linear or a log scale, where arithmetic gives a close guess.
    The worst guess among the edges themselves says how far around it to search.
    """
    edges, x = lax.stop_gradient((edges, x))
    n = len(edges)
    linear, log = _guess(edges, x), _guess(*(jnp.log(v.astype(jnp.float32)) for v in (edges, x)))
    lowest = jnp.where(log[1] < linear[1], log[0], linear[0])
    width = jnp.minimum(log[1], linear[1])
    # With a knot before the first edge, a knot's index is the count of edges up to it.
    knots = jnp.pad(edges, (1, 0), constant_values=-jnp.inf)
    return jax.vmap(lambda low, x: search(knots, low, n, x, width, window=2))(lowest, x)


def _guess(edges: Array, x: Array) -> tuple[Array, Array]:
    """A lower bound on the count for each x, were the edges even; and how low it may be."""
    n = len(edges)
    scale = (n - 1) / (edges[-1] - edges[0])
    error = (edges - edges[0]) * scale - jnp.arange(n, dtype=edges.dtype)
    rounding = 8 * jnp.finfo(edges.dtype).eps * (1 + jnp.abs(edges).max() * scale + n)
    high, low = error.max() + rounding, error.min() - rounding
    width = jnp.ceil(high - low)
    useful = (width < n) & (scale > 0)  # not so with infinite edges, or logs of negative ones
    lowest = jnp.floor((x - edges[0]) * scale - high) + 1
    lowest = jnp.where(useful & (lowest > 0), jnp.minimum(lowest, n), 0)
    return lowest.astype(jnp.int32), jnp.where(useful, width, n).astype(jnp.int32)
