"""A table's last axis put into bins: the integrals of its rows."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tabulax._base.compiled import compiled
from tabulax._base.errors import TableError
from tabulax._base.precision import float_dtype
from tabulax._core.knot_axis import KnotAxis
from tabulax._core.table_data import TableData
from tabulax._kernels import integrals
from tabulax._kernels.bins import Cuts, Refined, Segment, is_increasing
from tabulax._kernels.row_reductions import with_rank
from tabulax._kernels.safe_math import divide
from tabulax._kernels.search import take
from tabulax._ops.lookup import stored_at
from tabulax._ops.profile import NearbyRows, last_axis, profile
from tabulax._ops.walk import Point, Walk, contributors, in_chunks, total, walk


def check_closed_form(table: TableData, doing: str) -> KnotAxis:
    """The last axis, if its rows can be binned exactly under the outer axes' methods."""
    axis = last_axis(table, doing)
    if (axis.options.method.is_line_list) != (doing == "deposit"):
        raise TableError(
            f"axis {axis.name!r} has method {axis.options.method.name!r}: a list of lines "
            '(method="lines") is binned by deposit, and any other row by integrate'
        )
    for outer in table.axes[:-1]:
        if not outer.options.method.is_linear_in_values:
            raise TableError(
                f"there is no closed form to {doing} rows that are blended by "
                f"{outer.options.method.name.upper()} along {outer.name!r}: use "
                f'with_options(method={{"{outer.name}": "linear"}}) or "cubic"'
            )
    method = axis.options.method
    # The exponential of a straight line has a closed form, and so has that of one row's steps.
    logs_are_exact = method.is_straight or (
        (method.selects or method.is_line_list) and not _blends(table)
    )
    for column in table.columns:
        if column.log and not logs_are_exact:
            raise TableError(
                f"there is no closed form to {doing} the log-scaled column {column.name!r} with "
                f"method {method.name!r} on {axis.name!r}: put the column on a linear scale"
                + ("" if doing == "deposit" else ', or use method "linear"')
            )
        if column.log and _blends(table) and (axis.options.fill or 0) < 0:
            raise TableError(
                f"there is no closed form to {doing} the log-scaled column {column.name!r} with a "
                f"negative `outside` on {axis.name!r}: put the column on a linear scale"
            )
    blends_logs = _blends(table) and any(column.log for column in table.columns)
    if axis.options.wraps and not axis.shared and (blends_logs or stencil_varies(table)):
        raise TableError(
            f"there is no closed form to {doing} this blend of periodic rows: resample() them "
            f"onto shared knots of {axis.name!r}"
        )
    return axis


def _blends(table: TableData) -> bool:
    return not all(axis.options.method.selects for axis in table.axes[:-1])


def stencil_varies(table: TableData) -> bool:
    """Whether an outer cubic has neighbours over only a part of the last axis."""
    last = table.last
    ends_apart = not last.shared and last.options.outside == "nan"
    partial_rows = ends_apart or table.may_have_nonfinite or last.children is not None
    return partial_rows and any(axis.options.method.reach > 0 for axis in table.axes[:-1])


@compiled
def integrate(table: TableData, edges: Array, heights: Array | None) -> list[Array]:
    """Each column's integral over each bin; with `heights`, that of the product over all bins."""
    edges = edges.astype(float_dtype())
    heights = None if heights is None else heights.astype(edges.dtype)

    def columns(table: TableData, point: Point) -> list[Array]:
        if not (table.last.options.wraps and table.last.shared):
            return within(table, point, edges)
        row = table.last.row(0)
        ends = row.knot(0, edges.dtype), row.knot(row.last, edges.dtype)
        return integrals.over_periods(partial(within, table, point), *ends, edges)

    def within(table: TableData, point: Point, edges: Array) -> list[Array]:
        logs = [column.log and _blends(table) for column in table.columns]
        apart = [index for index, log in enumerate(logs) if not log]
        of_rows = _in_parts if stencil_varies(table) else _of_rows
        sums = iter(of_rows(table, point, apart, edges, heights) if apart else [])
        return [
            _of_blend(table, point, index, edges, heights) if log else next(sums)
            for index, log in enumerate(logs)
        ]

    def of_point(point: Point) -> list[Array]:
        sums = total(table, point, columns)
        return sums if heights is None else [of_bins.sum(axis=0) for of_bins in sums]

    return in_chunks(table, _work(table, table.last.width + len(edges)), of_point)


def each_curve(function: Callable[..., Array], *values: Array) -> Array:
    """Apply a function of rows of single numbers to rows with any trailing shape."""
    if values[0].ndim == 1:
        return function(*values)
    return jax.vmap(partial(each_curve, function), in_axes=-1, out_axes=-1)(*values)


def _areas(fill: float, edges: Array, heights: Array | None, rank: int) -> Any:
    """The integral of a constant over each bin."""
    mean = 1 if heights is None else (heights[1:] + heights[:-1]) / 2
    return fill and with_rank(fill * jnp.diff(edges) * mean, rank)


def _of_rows(
    table: TableData,
    point: Point,
    indices: list[int],
    edges: Array,
    heights: Array | None,
    as_lookup: bool = False,
) -> list[Array]:
    """Integrate each row, then blend. `as_lookup`, a row is NaN beyond its ends, and not zero."""
    axis, dtype = table.last, edges.dtype

    def of_row(node: Array) -> list[Array]:
        row, steps = axis.row(node), jnp.arange(max(axis.width, 2), dtype=jnp.int32)
        knots = row.knot(steps, dtype)
        children, exist = axis.child(node, row.clip(steps))
        defined = row.length > 0
        if as_lookup and axis.options.outside == "nan":
            defined &= (edges[:-1] >= knots[0]) & (edges[:-1] < knots[-1])

        def of_curve(log: bool, cuts: Cuts, values: Array) -> Array:
            curve = integrals.Curve(values, axis.options, log, row.last)
            if exist is not None:
                curve = replace(curve, values=jnp.where(exist, values, jnp.nan))
            sums = integrals.integrate(curve, cuts, heights)
            if axis.options.extends:
                ends = integrals.end_segments(curve, knots, row.length)
                sums += integrals.integrate_outside(axis.options, log, ends, edges, heights)
            return jnp.where(defined, sums, jnp.nan)

        def of_columns(edges: Array) -> list[Array]:
            cuts, sums = Cuts.of(knots, edges), []
            for index in indices:
                values = take(table.buffer(index), children).astype(dtype)
                sums.append(each_curve(partial(of_curve, table.columns[index].log, cuts), values))
            return sums

        if axis.options.wraps and not axis.shared:
            return integrals.over_periods(of_columns, knots[0], knots[-1], edges)
        return of_columns(edges)

    def filled(fill: float) -> list[Any]:
        return [_areas(fill, edges, heights, table.buffer(k).ndim) for k in indices]

    return walk(table, len(table.axes) - 1, point, Walk(of_row, filled))


def _in_parts(
    table: TableData, point: Point, indices: list[int], edges: Array, heights: Array | None
) -> list[Array]:
    """Integrate between one knot and the next, where an outer cubic keeps the same neighbours."""
    rows = NearbyRows.around(replace(table, summed={}), point)
    holes = table.may_have_nonfinite or table.last.children is not None
    splits = rows.knots if holes else rows.knots[:, np.array([0, -1])]
    parts = Refined.of(edges, splits.ravel())
    if heights is not None:
        heights = _heights_at(parts, edges, heights)

    arguments = table, point, indices, parts.edges, heights
    found = _of_rows(*arguments, as_lookup=True)
    if table.last.options.outside == "nan":
        # Where a lookup is NaN, a row that has ended counts as zero.
        pairs = zip(found, _of_rows(*arguments), strict=True)
        found = [jnp.where(jnp.isnan(sums), padded, sums) for sums, padded in pairs]
    return [jnp.where(is_increasing(edges), parts.joined(sums), jnp.nan) for sums in found]


def _heights_at(parts: Refined, edges: Array, heights: Array) -> Array:
    """A piecewise-linear curve on more edges. Beyond its ends, the parts are dropped anyway."""
    knot = jnp.append(parts.bin, parts.bins)
    left, right = (jnp.clip(knot + step, 0, parts.bins) for step in (0, 1))
    span = edges[right] - edges[left]
    share = divide(parts.edges - edges[left], jnp.where(span > 0, span, 1))
    return heights[left] + (heights[right] - heights[left]) * share


def _of_blend(
    table: TableData, point: Point, index: int, edges: Array, heights: Array | None
) -> Array:
    """Logarithms blend before they are integrated, on all the rows' knots together."""
    if not table.last.options.extends:
        table = table.with_outside(table.last.name, "nan")
    axis, options = table.last, table.last.options

    def logs_at(knots: Array) -> tuple[Array, Array]:
        x, (logs,) = profile(table, point, knots, lambda c, p: [stored_at(c, p)[index]])
        return jnp.nan_to_num(x, nan=1), logs

    def of_curve(logs: Array) -> Array:
        return integrals.integrate(integrals.Curve(logs, options, True), cuts, heights)

    x, logs = logs_at(NearbyRows.around(replace(table, summed={}), point).union(options.extends))
    cuts = Cuts.of(x, edges)
    sums = each_curve(of_curve, logs)
    if options.extends:
        # Beyond every row, the blend is one more straight line at each end.
        first, last = x[0], x[-1]
        span = jnp.where(last > first, last - first, jnp.maximum(jnp.abs(last), 1))
        before, after = (first / 2, last * 2) if options.log else (first - span, last + span)
        second, penultimate = (first * 2, last / 2) if options.log else (first + span, last - span)

        def outside(y: Array) -> Array:
            start = Segment(first, second, (y[1], 2 * y[1] - y[0]))
            end = Segment(penultimate, last, (2 * y[4] - y[5], y[4]))
            return integrals.integrate_outside(options, True, [start, end], edges, heights)

        sums += each_curve(outside, logs_at(jnp.stack([before, first, last, after]))[1])

    # Where the outer axes are out of range, their own `outside` decides.
    how = Walk(
        lambda node: [jnp.where(axis.row(node).length > 0, jnp.zeros_like(sums), jnp.nan)],
        lambda fill: [_areas(fill, edges, heights, sums.ndim)],
        differentiable=False,
    )
    point = jax.lax.stop_gradient(point)
    (instead,) = walk(table, len(table.axes) - 1, point, how)
    in_range = contributors(table.axes[:-1], point).contributes.any()
    return jnp.where(in_range & ~jnp.isnan(instead), sums, instead)


def over_rows(table: TableData, how: Walk, size: int) -> list[Array]:
    """What `how` makes of each row, blended over the fixed axes and added over the summed ones.

    It works on about `size` numbers of each curve in a row.
    """

    def blended(table: TableData, point: Point) -> list[Array]:
        return walk(table, len(table.axes) - 1, point, how)

    return in_chunks(table, _work(table, size), lambda point: total(table, point, blended))


def _work(table: TableData, size: int) -> int:
    """About how many numbers one point works on, given those of one curve."""
    rows = math.prod(axis.neighbours for axis in table.axes[:-1])
    labels = math.prod(len(labels) for labels, _ in table.summed.values())
    curves = sum(math.prod(values.shape[table.node_rank :]) for values in table.values)
    return max(rows * labels * curves * size, 1)
