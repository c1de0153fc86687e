"""Stencils: the neighbouring positions in a row that a query is interpolated from."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tabulax._base.derivatives import with_derivative
from tabulax._base.fusion import inlined
from tabulax._kernels.safe_math import distance, divide, finite_or
from tabulax._kernels.search import MAX_SNAP, Row


@dataclass(frozen=True)
class Stencil:
    """The neighbours of one query.

    The query's segment joins the middle two `positions`; an odd count means one more on the left,
    for the derivative on a knot that has no segment to its right.
    """

    positions: Any  # a list or, if they may be many, an array
    defined: Array  # false where the result is NaN or a fill value
    outside: Array  # true where that is because the query is out of bounds
    t: Any = None  # the query's fractional position in its segment
    widths: Any = None  # of each segment, relative to the query's; 0 for a jump or beyond an end


def select_label(row: Row, x: Array, precision: Array) -> Stencil:
    """Find the label that equals `x`. The minimum of an integer type stands for NaN."""
    x = lax.stop_gradient(x)
    float_knots, float_query = (jnp.issubdtype(a.dtype, jnp.floating) for a in (row.knots, x))
    known = row.length > 0
    if float_query:
        known &= ~jnp.isnan(x)
    elif jnp.issubdtype(x.dtype, jnp.signedinteger):
        known &= x != jnp.iinfo(x.dtype).min
    # Large integers are compared as the floats that a traced query has been rounded to.
    label = x if float_query and not float_knots else x.astype(row.knots.dtype)
    if row.consecutive:
        first = row.knot(0, label.dtype)
        unsigned = jnp.round(label - first).astype(jnp.int32).astype(jnp.uint32)
        position = jnp.minimum(unsigned, row.last.astype(jnp.uint32)).astype(jnp.int32)
    elif float_knots:
        position = row.find_near(label, row.last, _rounding_step(label, precision))
    else:
        position = row.find(label, row.last)

    def knot(position: Array) -> Array:
        if row.consecutive:
            first = row.knot(0, row.knots.dtype)
            return (first + position.astype(first.dtype)).astype(label.dtype)
        return row.knot(position, label.dtype)

    if float_knots:
        found = jnp.abs(label - knot(position)) <= _rounding_step(label, precision)
    else:
        found = (knot(position) == label) & (label.astype(x.dtype) == x)
    if float_query and not float_knots:
        # A float that two labels round to matches neither.
        ambiguous = (position > 0) & (knot(position - 1) == label)
        if row.consecutive:
            ambiguous = jnp.abs(label) >= 2.0 ** (jnp.finfo(label.dtype).nmant + 1)
            ambiguous &= (label >= knot(jnp.int32(0))) & (label <= knot(row.last))
        known &= ~ambiguous
    return Stencil([position], known & found, known & ~found)


def surround(
    row: Row,
    query: Array | tuple[Array, Array],
    precision: Array,
    *,
    log: bool,
    outside: str | float,
    before: int = 0,
    after: int = 0,
) -> Stencil:
    """Find the segment that holds a query, with some more knots `before` and `after` it.

    A query may be a pair (x, anchor). The segment is then the one that starts at or before the
    anchor, and `x` is taken as given: that is how a row's limit from the left is read.
    """
    x, anchor = query if isinstance(query, tuple) else (query, None)
    if outside == "wrap":
        x, anchor = _wrapped(row, x, anchor)
    key = lax.stop_gradient(x if anchor is None else anchor)
    step = _rounding_step(key, precision) if anchor is None else jnp.zeros_like(key)
    # On a knot the segment is the one to its right, if there is one.
    final = jnp.maximum(row.length - 2, 0)
    left = row.find_near(key, final, step) if anchor is None else row.find(key, final)
    # XLA does not vectorise the arithmetic of indices, so it is kept to a minimum.
    right = left + (row.length > 1).astype(jnp.int32)
    if outside == "wrap":
        return _periodic(row, left, right, (x, key, step), before, after)
    earlier = [row.clip(left + k) for k in range(-before, 0)]
    later = [row.clip(left + 2 + k) for k in range(after)]
    positions = [*earlier, left, right, *later]
    knots = [row.unclipped_knot(position, x.dtype) for position in positions]
    placed = _place(x, key, step, knots, left == 0, row.length > 0, before, log, outside)
    return Stencil(positions, *placed)


def _wrapped(row: Row, x: Array, anchor: Array | None) -> tuple[Array, Array | None]:
    """Move a query, and any anchor with it, into the period between the row's ends."""
    first, last = row.knot(0, x.dtype), row.knot(row.last, x.dtype)
    turns, moved = wrap(x if anchor is None else anchor, first, last)
    if anchor is not None:
        return x - turns * (last - first), moved
    # Further off, rounding the query or the period moves the phase by about a percent.
    has_phase = jnp.abs(turns) <= 2.0 ** (jnp.finfo(x.dtype).nmant - 7)
    return jnp.where(has_phase, moved, jnp.nan), None


def wrap(x: Array, first: Array, last: Array) -> tuple[Array, Array]:
    """Count the whole periods from `first` to `x`, and remove them. Both ends count as inside."""
    period = jnp.where(last > first, last - first, 1)
    inside = (x >= first) & (x <= last)
    turns, rest = jnp.divmod(*lax.stop_gradient((x - first, period)))
    moved = jnp.where(inside, x, jnp.minimum(first + rest, last))
    turns = jnp.where(inside, 0, finite_or(turns))
    return turns, with_derivative(moved, x - turns * period)


def _periodic(
    row: Row, left: Array, right: Array, query: tuple[Array, Array, Array], before: int, after: int
) -> Stencil:
    """Make a stencil that runs on across the seam, where the last knot is also the first."""
    dtype, segments = query[0].dtype, jnp.maximum(row.last, 1)
    starts = [(left + k) % segments for k in range(-before, after + 1)]
    stops = [row.clip(start + 1) for start in starts]
    ends = [row.unclipped_knot(position, dtype) for position in (left, right)]
    defined, beyond, t, _ = _place(*query, ends, left == 0, row.length > 0, 0, False, "clamp")
    widths = [row.knot(b, dtype) - row.knot(a, dtype) for a, b in zip(starts, stops, strict=True)]
    positions = [*starts[: before + 1], *stops[before:]]
    return Stencil(positions, defined, beyond, t, _relative(widths, before, t))


def _relative(widths: list[Array], own: int, t: Array, varies: Any = True) -> list[Array]:
    """Divide widths by that of the query's segment. They are zero unless the result `varies`."""
    width = widths[own]
    rate = divide((varies & (width > 0)).astype(width.dtype), jnp.where(width > 0, width, 1))
    return [jnp.ones_like(t) if k == own else other * rate for k, other in enumerate(widths)]


# Jitted so that it is traced and differentiated once for all the axes that share their options.
@partial(jax.jit, static_argnames=("own", "log", "outside"))
def _place(
    x: Array,
    key: Array,
    step: Array,
    knots: list[Array],
    first: Array,
    nonempty: Array,
    own: int,
    log: bool,
    outside: str | float,
) -> tuple[Array, Array, Array, list[Array]]:
    """Compute a stencil's other fields. Its segment starts at `own`, and may be the `first`."""
    left, right = knots[own : own + 2]
    low, high = lax.stop_gradient((left, right))
    below = first & (low - key > step)
    beyond = below | (key - high > step)
    known = nonempty & ~jnp.isnan(key)
    if outside == "extrapolate":
        known &= jnp.isfinite(key) & ((key > 0) | (not log))
        varies = known
    else:
        varies = known & ~beyond
    defined = known if outside in ("clamp", "extrapolate") else varies

    width = distance(left, right, log)
    varies &= width > 0
    width = jnp.where(width > 0, width, 1)
    rate = divide(varies.astype(x.dtype), width)
    usable = jnp.isfinite(x) & ((x > 0) | (not log))
    offset = distance(left, jnp.where(usable, x, left), log)
    here, numerator, denominator = lax.stop_gradient((x, offset, width))
    near = jnp.where(low < high, jnp.minimum(step, (high - low) * MAX_SNAP), step)
    on_left = below | ((here - low <= near) & (low < high))
    on_knot = on_left | (high - here <= near)
    if outside == "extrapolate":
        on_knot &= ~(beyond & varies)
    # Where results broadcast, XLA repeats cheap steps, but not a division. So all the cases go
    # into the operands of one division, and NaN carries `defined` through it.
    numerator = jnp.where(on_knot, (~on_left).astype(x.dtype), numerator)
    marked = inlined(jnp.where(defined, numerator, jnp.nan) / jnp.where(on_knot, 1, denominator))
    defined = ~jnp.isnan(marked)
    t = with_derivative(jnp.where(defined, marked, 0), offset * rate)
    widths = [
        jnp.ones_like(t) if k == own else distance(*ends, log) * rate
        for k, ends in enumerate(pairwise(knots))
    ]
    return defined, known & ~defined, t, widths


class Matched(NamedTuple):
    """A query on an aligned axis: the place `key + excess` along what its rows are matched by.

    The keys of tied nodes are one rounding step apart, so only the excess can fall between them.
    """

    key: Array  # NaN if there is no such place
    excess: Array
    outside: Array  # true where that is because the query is out of bounds


def surround_matched(
    keys: Row, row: Row, query: Matched, *, log: bool, clamp: bool, before: int, after: int
) -> Stencil:
    """Find a row's segment by its keys. With `clamp`, a row stays at the end that it has passed."""
    key = lax.stop_gradient(query.key)
    left = keys.find(key, jnp.maximum(keys.length - 2, 0))
    positions = [keys.clip(left + k) for k in range(-before, after + 2)]
    low, high = (
        lax.stop_gradient(keys.unclipped_knot(position, key.dtype))
        for position in positions[before : before + 2]
    )
    inside = (key >= low) & (key < high)
    defined = (keys.length > 0) & ~jnp.isnan(key) & (clamp | inside | (key == high))
    place, width = jnp.where(inside, key, low), jnp.where(inside, high - low, 1)
    excess = jnp.where(inside, query.excess, 0)
    # Measured from the nearer knot, so that the knot itself is met exactly.
    ahead, behind = divide((place - low) + excess, width), divide((high - place) - excess, width)
    t = jnp.where(
        inside, jnp.where(ahead < 0.5, ahead, 1 - behind), (key >= high).astype(key.dtype)
    )
    t = with_derivative(jnp.clip(t, 0, 1), t)

    knots = [row.unclipped_knot(position, key.dtype) for position in positions]
    widths = [distance(*ends, log) for ends in pairwise(knots)]
    return Stencil(positions, defined, query.outside, t, _relative(widths, before, t, inside))


def _rounding_step(x: Array, precision: Array) -> Array:
    """Give the spacing of floats near `x`, for floats whose machine epsilon is `precision`."""
    integer = np.dtype(f"int{8 * x.dtype.itemsize}")
    exponent = np.array(np.inf, x.dtype).view(integer)
    binade = (x.view(integer) & exponent).view(x.dtype)
    return jnp.where(binade < jnp.inf, binade, 0) * precision.astype(x.dtype)
