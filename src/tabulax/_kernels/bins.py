"""Sums over bins, of a row whose segments each know their own integral.

A bin is its whole segments and at most two partial ones. Differences of a running sum would be
simpler, but they lose a faint bin beside bright ones.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from tabulax._kernels.search import Row, rank, take
from tabulax._kernels.smooth import divide, finite_or, with_slope
from tabulax._ragged.reduce import reduce_runs

# (segment, from, to, bin) -> the integral of that part of the segment
Piece = Callable[[Array, Array, Array, Array], Array]


def bin_sums(
    row: Row, width: int, edges: Array, segment: Array, piece: Piece, whole: Array | None = None
) -> Array:
    """The row's integral over each bin, counting nothing beyond its ends.

    `segment` is the position of the last knot at most each edge, or -1. Everything follows from
    that one search, so an edge that equals a knot is counted once, and differentiated from the
    right. `whole` may give the integrals of whole segments.
    """
    bins = len(edges) - 1
    index = jnp.arange(max(width - 1, 1), dtype=jnp.int32)
    edges_in = jnp.zeros(len(index) + 2, jnp.int32).at[segment + 1].add(1, mode="promise_in_bounds")
    owner = jnp.cumsum(edges_in[:-2]) - 1
    uncut = (edges_in[1:-1] == 0) & (owner >= 0) & (owner < bins) & (index < row.last)
    owner = jnp.clip(owner, 0, bins - 1)

    def ends(k: Array) -> tuple[Array, Array]:
        return row.knot(k, edges.dtype), row.knot(k + 1, edges.dtype)

    def part(k: Array, low: Array, high: Array, bin: Array, used: Array) -> Array:
        used &= (k >= 0) & (k < row.last)
        rest = ends(k)[0]
        integral = piece(row.clip(k), jnp.where(used, low, rest), jnp.where(used, high, rest), bin)
        return jnp.where(used, integral, 0)

    def partial(first: Array, last: Array, low: Array, high: Array, bin: Array) -> Array:
        head = part(
            first, low, jnp.where(first == last, high, ends(first)[1]), bin, jnp.asarray(True)
        )
        return head + part(last, ends(last)[0], high, bin, first < last)

    if whole is None:
        whole = jax.vmap(lambda k, bin: piece(row.clip(k), *ends(k), bin))(index, owner)
    numbers = jnp.arange(bins, dtype=jnp.int32)
    sums = jax.vmap(partial)(segment[:-1], segment[1:], edges[:-1], edges[1:], numbers)
    sums += reduce_runs(jnp.where(uncut, whole, 0), owner, bins, "sum")
    sums = jnp.where(ascends(edges), sums, jnp.nan)
    return with_slope(sums, finite_or(sums))


def ascends(edges: Array) -> Array:
    return (edges[1:] >= edges[:-1]).all()


def defect(*values: Array) -> Array:
    """Zero for finite values; otherwise the NaN or infinity that they spread."""
    return sum((lax.stop_gradient(jnp.where(jnp.isfinite(v), 0, v)) for v in values), 0)  # type: ignore[return-value]


def rebin(edges: Array, totals: Array, new_edges: Array) -> Array:
    """Share each old bin's total among the new bins, in proportion to their overlap."""
    row = Row(edges, jnp.int32(0), jnp.int32(len(edges)), len(edges) - 1)

    def piece(k: Array, low: Array, high: Array, _: Array) -> Array:
        k = jnp.minimum(k, len(totals) - 1)
        total, width = take(totals, k), take(edges, k + 1) - take(edges, k)
        share = divide(high - low, jnp.where(width > 0, width, 1))
        return finite_or(total) * share + jnp.where(high > low, defect(total), 0)

    sums = bin_sums(row, len(edges), new_edges, rank(edges, new_edges) - 1, piece, totals)
    # An old bin of no width that lies on the first new edge is inside, too.
    on_edge = (edges[:-1] == new_edges[0]) & (edges[1:] == new_edges[0])
    sums += jnp.pad(jnp.where(on_edge, totals, 0).sum(keepdims=True), (0, len(sums) - 1))
    return jnp.where(ascends(edges) & jnp.isfinite(edges[0] - edges[-1]), sums, jnp.nan)
