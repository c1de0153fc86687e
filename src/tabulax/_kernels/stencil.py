"""Going in: a query on one axis becomes a few neighbouring positions in its row."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tabulax._kernels.search import Row
from tabulax._kernels.smooth import distance, divide, with_slope

CUBICS = ("pchip", "cubic")


@dataclass(frozen=True)
class Rule:
    """One axis's options."""

    method: str = "linear"
    outside: str | float = "nan"
    scale: str = "linear"

    @property
    def log(self) -> bool:
        return self.scale == "log"

    @property
    def selects(self) -> bool:
        """Whether a query takes one node's values as they are."""
        return self.method in ("exact", "nearest")

    @property
    def fill(self) -> float | None:
        return None if isinstance(self.outside, str) else self.outside


@dataclass(frozen=True)
class Stencil:
    """The neighbours of one query.

    The query's segment joins the middle two `positions`; an odd count means one more on the left,
    for the slope on a knot that has no segment to its right.
    """

    positions: list[Array]
    answered: Array  # false where the neighbours do not decide the result
    outside: Array  # true where that is because the query is out of range
    t: Any = None  # how far along its segment the query is
    widths: Any = None  # of each segment, relative to the query's; 0 for a jump or beyond an end


def select_label(row: Row, x: Array, precision: Array, consecutive: bool) -> Stencil:
    """The position of the knot that `x` names."""
    x = lax.stop_gradient(x)
    known = (row.length > 0) & (x == x)
    if jnp.issubdtype(row.knots.dtype, jnp.floating):
        x = x.astype(row.knots.dtype)
        lower, upper = _rounding_steps(x, precision)
    else:
        whole = x.astype(row.knots.dtype)
        known &= whole.astype(x.dtype) == x
        x = lower = upper = whole
    if consecutive:
        first = row.knot(0, x.dtype)
        position = row.clip(jnp.round(x - first).astype(jnp.int32))
        knot = first + position.astype(x.dtype)
    else:
        position = row.find(x)
        below, above = row.knot(position, x.dtype), row.knot(position + 1, x.dtype)
        nearer = (x != below) & (above <= upper) & (above - x < x - below)
        position = row.clip(position + nearer.astype(jnp.int32))
        knot = jnp.where(nearer, above, below)
    found = known & (lower <= knot) & (knot <= upper)
    return Stencil([position], found, known & ~found)


def surround(
    row: Row, x: Array, rule: Rule, precision: Array, *, wide: bool, anchor: Array | None = None
) -> Stencil:
    """The neighbours that interpolate `x`.

    With an `anchor`, the segment is the one that starts at or before the anchor and `x` is taken
    as given: that is how a row's limit from the left is read.
    """
    key = lax.stop_gradient(x if anchor is None else anchor)
    lower, upper = _rounding_steps(key, precision) if anchor is None else (key, key)
    position, left, right = _segment(row, key, upper)

    low, high = lax.stop_gradient((left, right))
    known = (row.length > 0) & ~jnp.isnan(key)
    # Only a row's first and last segments are ever chosen for a query that they do not hold.
    beyond = (upper < low) | (lower > high)
    if rule.outside == "extrapolate" and rule.method != "nearest":
        known &= jnp.isfinite(key) & ((key > 0) | (not rule.log))
        moves = known
    else:
        moves = known & ~beyond
    answered = known if rule.outside in ("clamp", "extrapolate") else moves

    width = distance(left, right, rule.log)
    moves &= width > 0
    width = jnp.where(width > 0, width, 1)
    t = divide(distance(left, jnp.where(moves, x, left), rule.log), width)
    here = lax.stop_gradient(x)
    lower, upper = (lower, upper) if anchor is None else (here, here)
    on_left = (lower <= low) & (low <= upper) & (here - low <= high - here) & (low < high)
    on_right = (high <= upper) & ((lower <= high) | ~moves)
    snapped = jnp.where(on_left, 0, jnp.where(on_right, 1, lax.stop_gradient(t)))
    t = with_slope(snapped, jnp.where(moves, t, 0))

    if rule.method == "nearest":
        nearest = row.clip(position + (t > 0.5).astype(jnp.int32))
        return Stencil([nearest], answered, known & ~answered)
    reach = int(rule.method in CUBICS)
    offsets = range(-reach - wide, reach + 2)
    knots = {k: row.knot(position + k, x.dtype) for k in offsets if k not in (0, 1)}
    knots |= {0: left, 1: right}
    widths = [
        divide(distance(knots[k], knots[k + 1], rule.log), width) if k else jnp.ones_like(t)
        for k in offsets[:-1]
    ]
    positions = [row.clip(position + k) for k in offsets]
    return Stencil(positions, answered, known & ~answered, t, widths)


def _segment(row: Row, x: Array, upper: Array) -> tuple[Array, Array, Array]:
    """The position and ends of the segment for `x`: on a knot, the one to its right."""
    found = row.find(upper)
    before, at, after = (row.knot(found + k, x.dtype) for k in (-1, 0, 1))
    # Looking one step ahead must not pass over a knot that is nearer.
    overshot = (at > x) & (x - before < at - x)
    back = (found > 0) & (overshot | (found == row.last))
    return found - back.astype(jnp.int32), jnp.where(back, before, at), jnp.where(back, at, after)


def _rounding_steps(x: Array, precision: Array) -> tuple[Array, Array]:
    """The numbers one step below and above `x`, among floats whose step at 1 is `precision`."""
    integer, limits = np.dtype(f"int{8 * x.dtype.itemsize}"), np.finfo(x.dtype)
    stride = (precision.astype(x.dtype) / float(limits.eps)).astype(integer)
    # Floats are ordered as their bits are, backwards below zero.
    stride = jnp.where(x < 0, -stride, stride)
    bits = lax.bitcast_convert_type(x, integer)
    usual = (jnp.abs(x) > float(limits.tiny)) & (jnp.abs(x) < float(limits.max) / 2)
    lower, upper = (lax.bitcast_convert_type(b, x.dtype) for b in (bits - stride, bits + stride))
    return jnp.where(usual, lower, x), jnp.where(usual, upper, x)
