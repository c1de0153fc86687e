"""Sums over bins, of a row whose segments each know their own integral.

A bin is its whole segments and at most two partial ones. Differences of a running sum would be
simpler, but they lose a faint bin beside bright ones.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from tabulax._kernels.rank import rank
from tabulax._kernels.search import take
from tabulax._kernels.smooth import divide, finite_or, with_slope
from tabulax._ragged.reduce import reduce_runs


class Segment(NamedTuple):
    left: Array
    right: Array
    data: Any  # what an integral within the segment needs


# (segment, from, to, bin) -> the integral of that part of the segment
Piece = Callable[[Segment, Array, Array, Any], Array]


class Cuts(NamedTuple):
    """How bins cut a row.

    It all follows from one search, so an edge that equals a knot is counted once, and is
    differentiated from the right.
    """

    knots: Array
    edges: Array
    segment: Array  # the position of the last knot at most each edge, or -1
    owner: Array  # the bin of each segment
    uncut: Array  # whether the segment lies whole within that bin

    @classmethod
    def of(cls, knots: Array, edges: Array) -> "Cuts":
        """There must be two knots or more. A shorter row repeats its last."""
        bins = len(edges) - 1
        before = rank(edges, knots, strict=True)
        knots_at = jnp.zeros(bins + 2, jnp.int32).at[before].add(1, mode="promise_in_bounds")
        owner = before[:-1] - 1
        uncut = (before[1:] == before[:-1]) & (owner >= 0) & (owner < bins)
        return cls(knots, edges, jnp.cumsum(knots_at[:-1]) - 1, jnp.clip(owner, 0, bins - 1), uncut)


def bin_sums(
    cuts: Cuts, data: Any, piece: Piece, whole: Array | None = None, by_bin: bool = False
) -> Array:
    """The row's integral over each bin, counting nothing beyond its ends.

    `data` has arrays with an entry for each segment, and `whole` may give their integrals.
    `piece` is told its bin only if the integrand differs `by_bin`.
    """
    bins, count = len(cuts.edges) - 1, len(cuts.owner)
    segments = Segment(cuts.knots[:-1], cuts.knots[1:], data)
    around = jax.tree.map(lambda a: take(a, jnp.clip(cuts.segment, 0, count - 1)), segments)
    inside = (cuts.segment >= 0) & (cuts.segment < count)
    numbers, owner = (jnp.arange(bins, dtype=jnp.int32), cuts.owner) if by_bin else (None, None)

    @jax.vmap
    def part(segment: Segment, low: Array, high: Array, bin: Any, used: Array) -> Array:
        low, high = (jnp.where(used, end, segment.left) for end in (low, high))
        return jnp.where(used, piece(segment, low, high, bin), 0)

    edges = cuts.edges if by_bin else lax.stop_gradient(cuts.edges)
    head, tail = jax.tree.map(lambda a: a[:-1], around), jax.tree.map(lambda a: a[1:], around)
    alone = cuts.segment[:-1] == cuts.segment[1:]
    sums = part(head, edges[:-1], jnp.where(alone, edges[1:], head.right), numbers, inside[:-1])
    sums += part(tail, tail.left, edges[1:], numbers, inside[1:] & ~alone)
    if whole is None:
        whole = jax.vmap(piece)(segments, segments.left, segments.right, owner)
    sums += reduce_runs(jnp.where(cuts.uncut, whole, 0), cuts.owner, bins, "sum")
    sums = jnp.where(ascends(edges), sums, jnp.nan)
    # What moving an edge sweeps over is zero, but has all the derivatives, at far less cost.
    swept = 0 if by_bin else jnp.diff(part(around, edges, cuts.edges, None, inside))
    return with_slope(sums, jnp.where(jnp.isfinite(sums), sums + swept, 0))


def ascends(edges: Array) -> Array:
    return (edges[1:] >= edges[:-1]).all()


def defect(*values: Array) -> Array:
    """Zero for finite values; otherwise the NaN or infinity that they spread."""
    return sum((lax.stop_gradient(jnp.where(jnp.isfinite(v), 0, v)) for v in values), 0)  # type: ignore[return-value]


def rebin(edges: Array, totals: Array, new_edges: Array) -> Array:
    """Share each old bin's total among the new bins, in proportion to their overlap."""

    def piece(old: Segment, low: Array, high: Array, _: None) -> Array:
        share = divide(high - low, jnp.where(old.right > old.left, old.right - old.left, 1))
        return finite_or(old.data) * share + jnp.where(high > low, defect(old.data), 0)

    sums = bin_sums(Cuts.of(edges, new_edges), totals, piece, whole=totals)
    # An old bin of no width that lies on the first new edge is inside, too.
    on_edge = (edges[:-1] == new_edges[0]) & (edges[1:] == new_edges[0])
    sums += jnp.pad(jnp.where(on_edge, totals, 0).sum(keepdims=True), (0, len(sums) - 1))
    return jnp.where(ascends(edges) & jnp.isfinite(edges[0] - edges[-1]), sums, jnp.nan)
