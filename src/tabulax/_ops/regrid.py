"""A table evaluated on knots, and held there: `resample`, and the nodes left by `at` and `sum`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tabulax._base import attrs
from tabulax._base.arrays import check_positive, is_count, is_traced
from tabulax._base.compiled import compiled
from tabulax._base.errors import TableError, listing
from tabulax._base.precision import float_dtype, precision_of
from tabulax._core import options
from tabulax._core.coefficients import with_coefficients
from tabulax._core.host_table import HostTable, unpack
from tabulax._core.knot_axis import HostKnots, KnotAxis
from tabulax._core.pack import pack
from tabulax._core.resolution import check_resolved
from tabulax._core.table_data import Metadata, TableData
from tabulax._kernels.methods import AxisOptions
from tabulax._ops import matching
from tabulax._ops.bounds import bounds
from tabulax._ops.lookup import stored_at, values_at
from tabulax._ops.profile import NearbyRows
from tabulax._ops.queries import as_query
from tabulax._ops.walk import Point, at_each_point


def evaluated(table: TableData, exactly: bool = False) -> TableData:
    """A table that holds its own values. With `exactly`, it must give the same between knots."""
    if not table.is_view:
        return table
    free = [axis for axis in table.axes if set(axis.names) & set(table.free)]
    axes = [axis for name, axis in table.knot_axes.items() if name in table.free]
    axes = [axis for axis in axes if not axis.options.method.is_line_list]
    one_point = not any(query.ndim for query in table.fixed.values())
    shared = all(axis.shared for axis in axes)
    last_alone = table.free == table.names[-1:] and not is_traced(table)
    if not (free and len(axes) == len(free) and one_point and (shared or last_alone)):
        raise TableError(
            "after at() or sum(), this table has no nodes of its own to list: call it, use "
            "resample(), or do this before at()"
        )
    fixed = [axis for axis in table.axes if axis.name in table.fixed]
    blends = table.summed or not all(axis.options.method.selects for axis in fixed)
    if exactly and blends and not _blend_is_linear(table):
        raise TableError(
            "this blend of rows is no table on any knots, so it cannot take new values: "
            "do this before at(), or use resample()"
        )
    if table.is_aligned and (exactly or table.last.name not in table.free):
        raise TableError(
            "a blend of aligned rows has no nodes of its own here: use resample(), or do this "
            "before at()"
        )
    if table.is_aligned:
        return _on_aligned_row(table)
    if not shared:
        labelled = axes[0].options.method.is_label
        return resample(table, {}) if labelled else _on_blended_row(table, axes[0])
    knots = {k.name: k.knots if k.options.method.is_label else _both_sides(k.knots) for k in axes}
    values = on_mesh(table, knots)
    dense = tuple(replace(axis, children=None) for axis in axes)
    metadata = _free_metadata(table)
    fields = table.attrs, table.checked, metadata, len(axes), table.padding
    return with_coefficients(TableData(dense, tuple(values), *fields))


def _blend_is_linear(table: TableData) -> bool:
    last = table.axes[-1]
    # Such rows step or bend where the blended row has no knot: midway, or past the shared range.
    steps = last.options.method.selects and last.options.method.interpolates
    unlisted = steps or last.options.outside != "nan"
    unlisted &= not last.shared and last.name in table.free
    logs = table.summed and any(column.log for column in table.columns)
    return not (logs or unlisted or any(k.options.method.reach > 0 for k in table.axes))


@compiled
def _both_sides(knots: Array) -> tuple[Array, Array]:
    """Queries and anchors for a row's knots, with the left side of a jump read from the left."""
    knots = knots.astype(float_dtype())
    # Only just below the first knot, since the rows that it is read from may start earlier.
    first = jax.lax.stop_gradient(knots[:1])
    below = first - jnp.maximum(jnp.spacing(jnp.abs(first)), jnp.finfo(first.dtype).tiny)
    before, after = jnp.append(below, knots[:-1]), jnp.append(knots[1:], jnp.inf)
    return knots, jnp.where(knots == after, before, knots)


def _on_blended_row(table: TableData, axis: KnotAxis) -> TableData:
    with jax.ensure_compile_time_eval():
        knots, contributes, required, lengths = map(np.asarray, _rows(table))
    low, high = knots[required, 0].max(initial=-np.inf), knots[required, -1].min(initial=np.inf)
    knots, lengths = knots[contributes], lengths[contributes]
    if not required.any() or low > high:
        raise TableError(f"the table has no row along {axis.name!r} at this point")
    x = np.unique(knots.clip(low, high))
    repeated = (knots[:, 1:] == knots[:, :-1]) & (np.arange(1, axis.width) < lengths[:, None])
    x = np.repeat(x, 1 + np.isin(x, knots[:, 1:][repeated]))
    return _one_row(table, x, on_mesh(table, {axis.name: _both_sides(x)}))


def _on_aligned_row(table: TableData) -> TableData:
    matching.check_unsummed(table, "list the nodes of")
    with jax.ensure_compile_time_eval():
        keys, x, values = jax.tree.map(np.asarray, _aligned_nodes(table))
    _, kept = np.unique(keys, return_index=True)
    kept = kept[~np.isnan(x[kept])]
    if not len(kept):
        raise TableError(f"the table has no row along {table.last.name!r} at this point")
    return _one_row(table, np.maximum.accumulate(x[kept]), [column[kept] for column in values])


@compiled
def _aligned_nodes(table: TableData) -> tuple[Array, Array, list[Array]]:
    """The blend at every key of its rows: the keys, its coordinates, and its columns."""
    by_key = replace(table, axes=(*table.axes[:-1], table.last.keys or table.last))

    def nodes(point: Point) -> tuple[Array, Array, list[Array]]:
        def node(key: Array) -> tuple[Array, list[Array]]:
            query = matching.place(key, key, jnp.zeros_like(key))
            values = stored_at(table, {**point, table.last.name: query}, differentiable=False)
            return matching.coordinate(table, point, query), values

        rows = NearbyRows.around(by_key, point)
        own = jnp.where(rows.contributes[:, None], rows.knots, -jnp.inf)
        keys = rows.union(matching.is_clamped(table))
        keys = jnp.where(jnp.isin(keys, own, method="binary_search"), keys, jnp.nan)
        return keys, *jax.vmap(node)(keys)

    return at_each_point(table, {}, nodes)


def _one_row(table: TableData, knots: np.ndarray, values: list[Any]) -> TableData:
    axis = table.last
    row = HostKnots(axis.name, _options_on(table, axis.name, knots), knots, float(axis.precision))
    return pack(HostTable((row,), tuple(values), _free_metadata(table), attrs.decode(table.attrs)))


def _options_on(table: TableData, name: str, knots: np.ndarray) -> AxisOptions:
    """Give an axis's options for new knots. They stay periodic only if they span its period."""
    own = table.axis(name).options_of(name)
    own = replace(own, method=own.method.on_knots)
    if not own.wraps:
        return own
    axis = table.knot_axes[name]
    starts, lengths = np.asarray(axis.starts), np.asarray(axis.lengths)
    ends = np.asarray(axis.knots)[np.stack([starts, starts + lengths - 1])[:, lengths > 0]]
    periods = ends[1] - ends[0]
    same = np.abs(periods - np.ptp(knots)) <= 4 * axis.precision * np.abs(ends).max(initial=0)
    return own if same.all() else replace(own, outside="nan")


@compiled
def _rows(table: TableData) -> tuple[Array, ...]:
    rows = at_each_point(table, {}, lambda point: NearbyRows.around(table, point))
    return rows.knots, rows.contributes, rows.required, rows.lengths


def _free_metadata(table: TableData) -> Metadata:
    names = {*table.free, *table.metadata.names}
    units = {name: unit for name, unit in table.metadata.units if name in names}
    return replace(table.metadata, has_nonfinite=True).with_units(units)


@compiled
def on_mesh(table: TableData, knots: Point) -> list[Array]:
    """Each column, as stored, on the grid of some knots for each free axis."""
    for name, queries in knots.items():
        # The anchor of a jump on a row's first knot lies below the row, and must not give NaN.
        if isinstance(queries, tuple):
            table = table.without_outside(name, "clamp")

    def stored(point: Point) -> list[Array]:
        if not table.summed:
            return stored_at(table, point)
        pairs = zip(table.columns, values_at(table, point), strict=True)
        return [options.logarithm(v, column.name) if column.log else v for column, v in pairs]

    def along(rank: int, array: Array) -> Array:
        return array.reshape(-1, *[1] * rank)

    ranks = {name: rank for rank, name in enumerate(reversed(table.free))}
    mesh = {name: jax.tree.map(partial(along, ranks[name]), knots[name]) for name in knots}
    return at_each_point(table, mesh, stored)


def resample(table: TableData, wanted: Mapping[str, Any]) -> TableData:
    if table.single("resample").is_line_list:
        raise TableError("a list of lines cannot be resampled: use deposit(edges)")
    if not table.free or any(query.ndim for query in table.fixed.values()):
        raise TableError("resample needs a free axis, and one point on each fixed axis")
    options.check_names("resample", wanted, table.free)
    host = unpack(table)
    own = host.knot_axes
    axes, queries = [], {}
    for name in table.free:
        axis, queries[name] = _new_axis(table, name, own.get(name), wanted.get(name))
        axes.append(axis)
    values = tuple(on_mesh(table, queries))
    return pack(HostTable(tuple(axes), values, _free_metadata(table), host.attrs))


def _new_axis(
    table: TableData, name: str, own: HostKnots | None, knots: Any
) -> tuple[HostKnots, Any]:
    """An axis of the new grid, and the queries for its knots."""
    axis = table.axis(name)
    axis_options = axis.options_of(name)
    if knots is None:
        if own is None or (own.lengths is not None and not axis_options.method.is_label):
            raise TableError(f"axis {name!r} has no shared knots: give it some, or their number")
        if own.lengths is None and not axis_options.method.is_label:
            return replace(own, present=None), _both_sides(own.knots)
        knots = np.unique(own.knots)
    elif isinstance(knots, int | np.integer) and not axis_options.method.is_label:
        if not is_count(knots) or knots < 2:
            raise TableError(
                f"{name}={knots} must be a count of two or more: a single knot goes in a list"
            )
        low, high = map(float, bounds(table, name))
        if np.isnan(low):
            raise TableError(f"the table is undefined along {name!r} at this point")
        knots = (np.geomspace if axis_options.log else np.linspace)(low, high, int(knots))
    if is_traced(knots):
        raise TableError(f"the new knots of {name!r} are traced: call the table on them instead")
    query = np.atleast_1d(np.asarray(as_query(table, name, knots)))
    if query.ndim != 1 or not len(query) or not np.isfinite(query).all():
        raise TableError(f"the new knots of {name!r} must be a list of finite numbers")
    query = np.unique(query)
    if axis_options.log:
        check_positive(query, f"axis {name!r}")
    if axis.labels is None:
        if not axis_options.method.is_label:
            check_resolved(query, None, f"the new knots of {name!r}")
        return HostKnots(name, _options_on(table, name, query), query, precision_of(query)), query
    if query[0] < 0 or query[-1] >= len(axis.labels):
        raise TableError(f"axis {name!r} has only the labels {listing(axis.labels)}")
    labels = tuple(axis.labels[int(position)] for position in query)
    return HostKnots(name, axis_options, np.arange(len(labels)), 0.0, labels=labels), query
