"""Inverse lookup along the one axis that is free."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tabulax._base.arrays import is_real, is_traced
from tabulax._base.compiled import compiled
from tabulax._base.errors import TableError, listing
from tabulax._base.named_dims import paired_dims
from tabulax._base.units import in_unit
from tabulax._core.coefficients import with_coefficients
from tabulax._core.knot_axis import KnotAxis
from tabulax._core.options import logarithm
from tabulax._core.table_data import TableData
from tabulax._kernels.safe_math import between, exponent_of, finite_or, power_of_two
from tabulax._kernels.search import take
from tabulax._ops import matching, roots
from tabulax._ops.broadcasting import structured
from tabulax._ops.lookup import stored_at, values_at
from tabulax._ops.monotonic import DECREASES, INCREASES, Survey, survey
from tabulax._ops.profile import anchor_between, common_range, down_to
from tabulax._ops.queries import as_number, as_query, check_broadcast
from tabulax._ops.walk import Point, at_each_point


def invert(table: TableData, value: Any, bracket: Any, refined: Callable[..., Array]) -> Any:
    """The coordinate on the free axis at which the table's only column takes a value."""
    axis, column = _free_axis(table), table.metadata.names[0]

    def convert(name: str, query: Any) -> Any:
        if name != column:
            return as_query(table, axis.name, query)
        return in_unit(query, table.unit(column), f"the value of {column!r}")

    def compute(table: TableData, given: dict[str, Any]) -> list[Array]:
        return [refined(table, _roots(table, axis, given.pop(column), given))]

    given = {column: value, **_ends(bracket)}
    return structured(table, given, convert, compute, lambda: [(table.unit(axis.name), ())])[0]


def _roots(table: TableData, axis: KnotAxis, value: Any, ends: dict[str, Any]) -> Array:
    column = table.metadata.names[0]
    if table.values[0].ndim != table.node_rank:
        raise TableError(f"column {column!r} holds vectors: invert needs single numbers")
    paired_dims({column: value, **ends}, table.fixed_dims)
    value = _as_value(table, value)
    ends = {name: as_query(table, axis.name, end) for name, end in ends.items()}
    check_broadcast({**table.fixed, column: value, **ends})
    if ends and not is_traced(ends) and np.greater(*ends.values()).any():
        raise TableError("bracket must run from low to high")
    if axis.options.wraps and ends and not is_traced(ends, axis.knots):
        first, last = np.min(np.asarray(axis.knots)), np.max(np.asarray(axis.knots))
        if any(
            (np.isfinite(end) & ((end < first) | (end > last))).any()
            for end in map(np.asarray, ends.values())
        ):
            raise TableError(
                f"the periodic axis {axis.name!r} is inverted within one period: give a bracket "
                f"between {first:g} and {last:g}"
            )

    table = _with_axis_last(table.without_outside(axis.name), axis.name)
    rows = None
    if table.axes[-1].name == axis.name and _keeps_direction(table):
        # For a table that is known, this is done once, and not in every call of a jitted fit.
        with jax.ensure_compile_time_eval():
            rows = survey(replace(table, fixed={}, summed={}))
    queries = {axis.name: value} | {f"\0bracket {k}": end for k, end in enumerate(ends.values())}
    coordinate, several = _invert(table, rows, queries)
    if not is_traced(several) and several.any():
        raise TableError(
            f"column {column!r} is not monotonic along {axis.name!r}, and meets "
            f"{f'{several.sum()} of the values' if several.ndim else 'the value'} more than once: "
            f"choose with {'a narrower ' if ends else ''}bracket=(low, high)"
        )
    return coordinate


def _free_axis(table: TableData) -> KnotAxis:
    free = table.single("invert").free
    if len(free) != 1:
        advice = f"fix all but one of {listing(free)} with at() first" if free else "leave one free"
        raise TableError(f"invert works along one axis: {advice}")
    axis = table.knot_axes.get(free[0])
    if axis is None or not axis.options.method.interpolates or table.is_line_list:
        raise TableError("cannot invert along labels, lines or scattered points")
    if axis.options.method.selects:
        raise TableError(
            f"invert needs values between the knots of {axis.name!r}: use a method such as "
            f"'linear' or 'pchip', not {axis.options.method.name!r}"
        )
    matching.check_unsummed(table, "invert")
    if table.is_aligned and axis is not table.last:
        raise TableError(
            f"an aligned table is inverted along {table.last.name!r} only, since its bounds move "
            f"with {axis.name!r}: resample() it along {axis.name!r} first"
        )
    return axis


def _ends(bracket: Any) -> dict[str, Any]:
    if bracket is None:
        return {}
    if not hasattr(bracket, "__len__") or getattr(bracket, "ndim", 1) == 0 or len(bracket) != 2:
        raise TableError(f"bracket must be a pair (low, high), not {bracket!r}")
    low, high = bracket
    return {
        "the bracket's low end": -np.inf if low is None else low,
        "the bracket's high end": np.inf if high is None else high,
    }


def _as_value(table: TableData, value: Any) -> Array:
    column = table.metadata.names[0]
    what = f"the value of {column!r}"
    value = in_unit(value, table.unit(column), what)
    if _in_logs(table) and is_real(value) and not is_traced(value):
        # Before the cast, since only its logarithm need be in range.
        with np.errstate(all="ignore"):
            value = np.log(np.asarray(value, np.float64))
    elif _in_logs(table):
        value = logarithm(as_number(value, what), column)
    return as_number(value, what)


def _with_axis_last(table: TableData, name: str) -> TableData:
    """Transpose a grid, if the order of its axes changes no result."""
    position = table.names.index(name)
    plain = all(axis.complete and axis.options.fill is None for axis in table.axes)
    linear = all(axis.options.method.is_linear_in_values for axis in table.axes)
    if name == table.names[-1] or not (plain and linear) or table.may_have_nonfinite:
        return table
    axes = (*table.axes[:position], *table.axes[position + 1 :], table.axes[position])
    with jax.ensure_compile_time_eval():
        values = jnp.moveaxis(table.values[0], position, -1)
    return with_coefficients(replace(table, axes=axes, values=(values,)))


def _keeps_direction(table: TableData) -> bool:
    """Whether rows that run one way blend to a row that does, if no weight is negative."""
    options = [axis.options for axis in table.axes[:-1]]
    return all((o.method.is_straight or o.method.selects) and o.fill is None for o in options)


def _in_logs(table: TableData) -> bool:
    """Whether the row is inverted as logarithms. A sum is one of physical values."""
    return table.columns[0].log and not table.summed


def _evaluate(table: TableData, point: Point, differentiable: bool, scale: Any) -> Array:
    """The column, as it is inverted, times `scale`."""
    if _in_logs(table):
        return stored_at(table, point, differentiable)[0]
    return values_at(table, point, differentiable, scale)[0]


@compiled
def _invert(table: TableData, rows: Survey | None, queries: Point) -> tuple[Array, Array]:
    name = table.free[0]
    ends = sorted(set(queries) - {name})

    def at_point(point: Point) -> tuple[Array, Array]:
        bracket = [point[end] for end in ends]
        point = {key: query for key, query in point.items() if key not in ends}
        root = _root(*lax.stop_gradient((table, rows, point, bracket)))
        moving = _moving(finite_or(root.x, 1), root.width, root.scale, table, point)
        return jnp.where(root.smooth, moving, root.x), root.several

    return at_each_point(table, queries, at_point)


def _residual(x: Array, scale: Array, table: TableData, point: Point) -> Array:
    """How far the column at `x` is from the value, which `point` holds for the free axis."""
    name = table.free[0]
    found = _evaluate(table, {**point, name: x}, True, scale)
    return finite_or(found - finite_or(point[name]) * scale)


_moving = roots.implicit(_residual)


class _Root(NamedTuple):
    x: Array  # or NaN
    smooth: Array  # whether it moves smoothly with the value
    several: Array  # whether the row meets the value more than once
    # Units for the coordinate and the values, in which the row's derivative fits float32.
    width: Array
    scale: Array


def _root(table: TableData, rows: Survey | None, point: Point, bracket: list[Array]) -> _Root:
    name = table.free[0]
    axis, value = table.knot_axes[name], point[name]
    scale = _scale(table, value)
    row = _blended_row(table, point, scale)
    low, high = _search_range(table, row, point, bracket)
    low, high = (jnp.where(jnp.isfinite(value), end, jnp.nan) for end in (low, high))
    slack = _rounding(table, value) * scale

    monotonic = jnp.zeros((), bool)
    if rows is not None:
        bisected, met, monotonic = _bisected(table, row, rows, low, high, slack)
    straight = _is_straight(table, axis)
    piece, count = roots.scan(row, jnp.where(monotonic, jnp.nan, low), high, slack, straight)
    if rows is not None:
        piece = jax.tree.map(lambda a, b: jnp.where(monotonic, a, b), bisected, piece)
        count = jnp.where(monotonic, met.astype(jnp.int32), count)

    fraction = roots.solve(row, piece, straight)
    if table.is_aligned:
        places = jax.vmap(lambda f: matching.place(piece.low, piece.high, f))
        along = jax.vmap(lambda query: matching.coordinate(table, point, query))
        start, x, end = along(places(jnp.stack([0 * fraction, fraction, 0 * fraction + 1])))
    else:
        start, end = piece.low, piece.high
        x = between(start, end, fraction, axis.options.log)
    jumps = (piece.start == piece.end) | ((start == end) & (piece.low < piece.high))
    jumps &= jnp.abs(piece.at_end) > slack
    if not _in_logs(table):
        size = exponent_of(jnp.stack([value, piece.at_start / scale, piece.at_end / scale]))
        scale = power_of_two(jnp.clip(-size, 0, 126), value.dtype)
    width = jnp.where(end > start, end - start, jnp.where(jnp.abs(x) > 0, jnp.abs(x), 1))
    return _Root(jnp.where(count == 1, x, jnp.nan), (count == 1) & ~jumps, count > 1, width, scale)


def _scale(table: TableData, value: Array) -> Array:
    """A factor that keeps the differences from a tiny value from being flushed to zero."""
    if _in_logs(table) or value.dtype != jnp.float32:
        return jnp.ones_like(value)
    return jnp.where((value != 0) & (jnp.abs(value) < 2.0**-64), 2.0**64, jnp.ones_like(value))


def _rounding(table: TableData, value: Array) -> Array:
    # A log-scaled value is only as fine as its logarithm.
    size = jnp.abs(value)
    if _in_logs(table):
        size += 1
    elif table.columns[0].log:
        size *= finite_or(jnp.abs(jnp.log(size))) + 1
    return 2 * jnp.finfo(value.dtype).eps * size


def _blended_row(table: TableData, point: Point, scale: Array) -> roots.BlendedRow:
    """The column's distance from the value."""
    name = table.free[0]
    axis, target = table.knot_axes[name], point[name] * scale

    def evaluate(low: Array, high: Array, fraction: Array) -> Array:
        query: Any = matching.place(low, high, fraction)
        if not table.is_aligned:
            query = between(low, high, fraction, axis.options.log), anchor_between(low, high)
        return _evaluate(table, {**point, name: query}, False, scale) - target

    def read(node: Array) -> Array:
        return take(table.buffer(0), node).astype(target.dtype) * scale - target

    plain = axis is table.axes[-1] and axis.options.method.is_straight
    plain &= roots.is_multilinear(table)
    return roots.BlendedRow.around(down_to(table, name), point, evaluate, read if plain else None)


def _search_range(
    table: TableData, row: roots.BlendedRow, point: Point, bracket: list[Array]
) -> tuple[Array, Array]:
    if not table.is_aligned:
        low, high = row.range(joint=False)
    else:
        name, clamped = table.last.name, table.with_outside(table.last.name, "clamp")
        low, high = row.range(joint=matching.is_clamped(table))
        places = [matching.matched(clamped, {**point, name: end}, False) for end in bracket]
        if bracket:
            first, last = matching.aligned_range(table, point)
            low = jnp.where((bracket[0] > last) | (bracket[1] < first), jnp.nan, low)
        bracket = [found.key + found.excess for found in places]
    if bracket and row.axis.options.wraps:  # a root beyond the seam would be missed
        leaves = (finite_or(bracket[0], low) < low) | (finite_or(bracket[1], high) > high)
        low = jnp.where(leaves, jnp.nan, low)
    if bracket:
        low, high = jnp.maximum(low, bracket[0]), jnp.minimum(high, bracket[1])
    return low, high


def _bisected(
    table: TableData, row: roots.BlendedRow, rows: Survey, low: Array, high: Array, slack: Array
) -> tuple[roots.Bracket, Array, Array]:
    """The piece that first meets the value, whether there is one, and if the row is monotonic."""
    nodes, contributes, _, weights = row.rows
    directions = jnp.where(contributes, take(rows.directions, nodes), 0)
    increases, decreases = ((directions & flag != 0).any() for flag in (INCREASES, DECREASES))
    monotonic = ~(increases & decreases) & ~(contributes & (weights < 0)).any()
    for _, factors in table.summed.values():
        monotonic &= (factors >= 0).all()
    if rows.spans is not None:
        firsts, lasts = (row.knots(take(positions, nodes), low.dtype) for positions in rows.spans)
        first, last = common_range(firsts, lasts, contributes)
        if matching.is_clamped(table):  # whose rows count beyond their ends, and so do their holes
            lengths = take(row.axis.lengths, nodes)
            counts = take(rows.spans[1] - rows.spans[0] + 1, nodes)
            monotonic &= ~(contributes & (counts != lengths)).any()
        else:
            low, high = jnp.maximum(low, first), jnp.minimum(high, last)
    low = jnp.where(monotonic & (low <= high), low, jnp.nan)
    sign = jnp.where(decreases, -1, 1).astype(low.dtype)
    # One row's own values are not rounded, so each is met at its own knot.
    exact = row.read is not None and not table.columns[0].log
    near = jnp.where(exact & (contributes.sum() == 1), 0, slack)

    def search(row: roots.BlendedRow, bisect: Any) -> tuple[Array, ...]:
        start, end, positions = bisect(row, low, high, lambda y: sign * y >= -near)
        y0, y1 = jax.vmap(lambda x: row.on_knot(start, x, positions))(jnp.stack([start, end]))
        return start, end, y0, y1, row.on_knot(end, end, row.positions(end))

    if row.read is None or table.is_aligned:
        start, end, y0, y1, after = search(row, roots.bisect)
    elif row.axis.shared:
        start, end, y0, y1, after = search(row, roots.bisect_in_step)
    else:
        start, end, y0, y1, after = lax.cond(
            rows.consecutive,
            lambda: search(row.stepping(), roots.bisect_in_step),
            lambda: search(row, roots.bisect),
        )
    # Only at the ends of the range may the value lie beyond the row.
    met = ((start > low) | (sign * y0 <= 2 * slack)) & ((end < high) | (sign * after >= -2 * slack))
    met &= ~jnp.isnan(low + y0 + after)
    # The value may lie in a jump on either knot.
    late, early = ~(sign * y1 >= -slack) & (after != y1), (start == end) & (sign * y0 > slack)
    zero, one = jnp.zeros_like(y0), jnp.ones_like(y0)
    piece = roots.Bracket(
        start,
        end,
        late.astype(y0.dtype),
        jnp.where(early, zero, one),
        y0,
        jnp.where(late, after, y1),
    )
    return piece, met, monotonic


def _is_straight(table: TableData, axis: KnotAxis) -> bool:
    """Whether the blended row is a straight line between its knots."""
    outer = down_to(table, axis.name).axes
    linear = all(own.options.method.is_linear_in_values for own in outer)
    return linear and axis.options.method.is_straight and table.columns[0].log == _in_logs(table)
