"""Queries on an aligned axis: finding the key at which its rows blend to a coordinate."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from tabulax._base.errors import TableError
from tabulax._base.precision import float_dtype
from tabulax._core.table_data import TableData
from tabulax._kernels.methods import AxisOptions
from tabulax._kernels.safe_math import distance, exp, finite_or
from tabulax._kernels.search import MAX_SNAP, take
from tabulax._kernels.stencil import Matched
from tabulax._ops import roots
from tabulax._ops.profile import common_range, row_ends
from tabulax._ops.walk import Point, Walk, walk


def place(low: Array, high: Array, fraction: Array) -> Matched:
    """The place at a fraction of the way between two neighbouring keys."""
    share, width = lax.stop_gradient(fraction), high - low
    last = jnp.nextafter(high, low)
    # A CPU flushes the float next to zero to zero.
    last = jnp.where(high == 0, jnp.maximum(-jnp.finfo(high.dtype).tiny, low), last)
    key = jnp.clip(low + share * width, low, last)
    excess = jnp.where(
        share < 0.5, (low - key) + fraction * width, (high - key) - (1 - fraction) * width
    )
    return Matched(key, finite_or(excess), jnp.zeros((), bool))


def matched(table: TableData, point: Point, differentiable: bool) -> Matched:
    """Turn the point's coordinate on the aligned axis into a query that its rows take."""
    axis, frame = table.last, _frame(table)
    x = jax.tree.leaves(point[axis.name])[0]
    outer = {name: query for name, query in point.items() if name != axis.name}
    low, high, fraction, beyond, moves = _search(*lax.stop_gradient((frame, outer, x)))
    if differentiable:
        usable = jnp.where(moves, x, 1)
        start = jnp.where(moves, fraction, 0)
        moving = _moving(start, jnp.ones_like(x), low, high, frame, outer, usable)
        fraction = jnp.where(moves, moving, fraction)
    query = place(low, high, fraction)
    undefined = jnp.isnan(fraction) | (beyond & (axis.options.outside != "clamp"))
    return Matched(jnp.where(undefined, jnp.nan, query.key), query.excess, beyond)


def aligned_range(table: TableData, point: Point) -> tuple[Array, Array]:
    """The bounds of the aligned axis at a point on the others, with their derivatives."""
    check_unsummed(table, "find the bounds of")
    frame = _frame(table)
    outer = {name: query for name, query in point.items() if name != table.last.name}
    low, high = roots.BlendedRow.around(*lax.stop_gradient((frame, outer)), None).range(False)
    if is_clamped(table):
        # Beyond every row, including those that only the derivative reads.
        low, high = (jnp.full_like(low, sign * jnp.finfo(low.dtype).max) for sign in (-1, 1))
    low, high = (coordinate(table, outer, place(k, k, jnp.zeros_like(k))) for k in (low, high))
    return low, high


def coordinate(table: TableData, point: Point, query: Matched) -> Array:
    """The aligned axis's blended coordinate at a place."""
    frame, axis = _frame(table), table.last
    # Blending distances from the heaviest row keeps the precision, and that row's own knots.
    rows = roots.BlendedRow.around(*lax.stop_gradient((frame, point)), None).rows
    node = rows.nodes[jnp.argmax(jnp.where(rows.contributes, jnp.nan_to_num(rows.weights), -9))]
    stencil = frame.last.locate(node, lax.stop_gradient(query), False)
    position = jnp.where(stencil.t < 0.5, *stencil.positions)
    origin = lax.stop_gradient(axis.row(node).knot(position, float_dtype()))
    offset = _offset(frame, point, query, origin, True)
    return origin * exp(offset) if axis.options.log else origin + offset


def is_clamped(table: TableData) -> bool:
    return table.last.alignment is not None and table.last.alignment.ends == "clamp"


def check_unsummed(table: TableData, doing: str) -> None:
    if table.is_aligned and table.summed:
        raise TableError(
            f"cannot {doing} a sum of aligned rows, which each label matches in its own way: "
            "fix one label with at(), or resample() the sum"
        )


def _frame(table: TableData) -> TableData:
    """The table's axes alone, with no fill values, and straight from knot to knot on the last."""
    for axis in table.axes:
        if axis.options.fill is not None:
            table = table.with_outside(axis.name, "nan")
    last = replace(table.last, options=AxisOptions(scale=table.last.options.scale))
    metadata = replace(table.metadata, has_nonfinite=False)
    return TableData((*table.axes[:-1], last), (), None, 0, metadata, table.node_rank)


def _distance_from(frame: TableData, x: Array) -> Callable[[Array], Array]:
    axis = frame.last
    return lambda node: distance(x, take(axis.knots, node).astype(x.dtype), axis.options.log)


def _offset(
    frame: TableData, outer: Point, query: Matched, x: Array, differentiable: bool
) -> Array:
    """How far the blended coordinate at a place lies beyond `x`."""
    read = _distance_from(frame, x)
    how = Walk(lambda node: [read(node)], lambda fill: [jnp.nan], differentiable, reads=1)
    return walk(frame, len(frame.axes), {**outer, frame.last.name: query}, how)[0]


def _residual(
    fraction: Array, low: Array, high: Array, frame: Any, outer: Point, x: Array
) -> Array:
    return finite_or(_offset(frame, outer, place(low, high, fraction), x, True))


_moving = roots.implicit(_residual)


def _search(frame: TableData, outer: Point, x: Array) -> tuple[Array, ...]:
    """The neighbouring keys, the fraction between them, and whether `x` is beyond or moves it."""
    axis, limits = frame.last, jnp.finfo(x.dtype)
    log = axis.options.log
    x = jnp.clip(x, limits.tiny * 2**24 if log else -limits.max / 4, limits.max / 4)

    def evaluate(low: Array, high: Array, fraction: Array) -> Array:
        return _offset(frame, outer, place(low, high, fraction), x, False)

    read = _distance_from(frame, x) if roots.is_multilinear(frame) else None
    row = roots.BlendedRow.around(frame, outer, evaluate, read)
    first, last = row.range(joint=is_clamped(frame))
    # A query within a rounding step of a knot is on it, and so on the right side of a jump.
    size = jnp.ones_like(x) if log else jnp.abs(x)
    step = axis.precision * size
    low, high, positions = roots.bisect(row, first + 0 * x, last + 0 * x, lambda y: y > step)
    y0, y1 = jax.vmap(partial(row.on_knot, low, positions=positions))(jnp.stack([low, high]))
    straight = all(outer.options.method.is_linear_in_values for outer in frame.axes)
    piece = roots.Bracket(low, high, jnp.zeros_like(x), jnp.ones_like(x), y0, y1)
    fraction = roots.solve(row, piece, straight)
    near = jnp.minimum(step, (y1 - y0) * MAX_SNAP)
    fraction = jnp.where(y1 <= near, 1, jnp.where(y0 >= -near, 0, fraction))

    def slack(ends: Array) -> Array:
        """The rounding of a bound, which grows with the spread of the rows' own ends."""
        earliest, latest = common_range(ends, ends, row.rows.contributes, joint=True)
        return step + 4 * limits.eps * (size + distance(earliest, latest, log))

    before, after = map(slack, row_ends(axis, row.rows.nodes))
    beyond = ((low == first) & (y0 > before)) | ((high == last) & (y1 < -after))
    known = ~jnp.isnan(y0 + y1 + first)
    return low, high, jnp.where(known, fraction, jnp.nan), beyond, known & ~beyond & (y1 > y0)
