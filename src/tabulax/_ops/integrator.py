"""A table prepared for many integrals along its last axis."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tabulax._base.arrays import is_traced
from tabulax._base.compiled import compiled
from tabulax._base.errors import TableError
from tabulax._base.precision import cast, float_dtype
from tabulax._core.host_table import unpack
from tabulax._core.padding import pack_like
from tabulax._core.table_data import TableData
from tabulax._kernels import cumulative
from tabulax._kernels.bins import Segment, is_increasing
from tabulax._kernels.integrals import integrate_outside
from tabulax._kernels.row_reductions import with_rank
from tabulax._kernels.search import take
from tabulax._ops.integrate import check_closed_form, each_curve, over_rows
from tabulax._ops.walk import Walk


def with_cumulative_sums(table: TableData) -> TableData:
    """Follow each value by its two cumulative sums, along a new last dimension."""
    _check_straight(table.single("make an integrator of"))
    host = unpack(table)
    host = replace(host, values=tuple(map(np.asarray, host.values)))
    axis, parents = host.knot_axes[table.last.name], host.counts[-2]
    parent, knot = axis.nodes(parents)
    cuts = np.flatnonzero(np.diff(parent)) + 1
    knots = np.split(axis.knots[knot], cuts)

    def with_sums(name: str, values: np.ndarray) -> np.ndarray:
        if axis.present is not None or not np.isfinite(values).all():
            raise _refusal(f"column {name!r} has holes, or values that are not finite")
        rows = zip(knots, np.split(values, cuts), strict=True)
        sums = np.concatenate([cumulative.with_cumulative_sums(*r, float_dtype()) for r in rows])
        sums[np.abs(sums) < np.finfo(float_dtype()).tiny] = 0
        return cast(sums, f"the integral of column {name!r}")

    values = list(map(with_sums, table.metadata.names, host.flat_values))
    finite = replace(host, metadata=replace(host.metadata, has_nonfinite=False))
    packed = pack_like(finite.with_nodes(host.axes, values), table)
    return replace(packed, coefficients=(), all_finite=None)  # which only lookups read


def _check_straight(table: TableData) -> None:
    if is_traced(table.axes, table.values):
        raise _refusal("this table is traced, and the sums are made outside jit")
    outer = dict.fromkeys(table.names[:-1])  # each call will fix those that are still free
    axis = check_closed_form(replace(table, fixed=outer | table.fixed), "integrate")
    if axis.options.wraps:
        raise _refusal(f"{axis.name!r} is periodic")
    straight = axis.options.method.is_straight and not axis.options.log
    if not straight or any(column.log for column in table.columns):
        raise _refusal(
            f'it needs method "linear" on {axis.name!r}, and a linear scale there and on the values'
        )


def _refusal(reason: str) -> TableError:
    return TableError(f"cannot make an integrator: {reason}; use integrate instead")


@compiled
def integrate_cumulative(table: TableData, edges: Array) -> list[Array]:
    edges = edges.astype(float_dtype())
    axis, buffers = lax.stop_gradient((table.last, [*map(table.buffer, range(len(table.values)))]))

    def of_row(node: Array) -> list[Array]:
        row = axis.row(node)
        left = jax.vmap(row.find, (0, None))(edges, jnp.maximum(row.length - 2, 0))
        sides = left, left + (row.length > 1).astype(jnp.int32)
        knots = [row.unclipped_knot(side, edges.dtype) for side in sides]

        def of_column(buffer: Array) -> Array:
            sums = of_ends([read(buffer, side) for side in sides])
            if not axis.options.extends:
                return sums
            places = row.clip(jnp.stack([0, 1, row.length - 2, row.length - 1]))
            values = read(buffer, places)[..., 0]
            return sums + each_curve(partial(outside, row.knot(places, edges.dtype)), values)

        def of_ends(ends: list[Array]) -> Array:
            if ends[0].ndim > 2:
                return jax.vmap(of_ends, in_axes=-2, out_axes=-1)(ends)
            integrals = cumulative.integrate(edges, left, knots, ends)
            return jnp.where((row.length > 0) & is_increasing(edges), integrals, jnp.nan)

        def read(buffer: Array, side: Array) -> Array:
            # A gather of flat rows is twice as quick.
            flat = take(buffer.reshape(len(buffer), -1), axis.child(node, side)[0])
            return flat.astype(edges.dtype).reshape(-1, *buffer.shape[1:])

        return list(map(of_column, buffers))

    def outside(x: Array, y: Array) -> Array:
        ends = [Segment(x[k], x[k + 1], (y[k], y[k + 1])) for k in (0, 2)]
        return integrate_outside(axis.options, False, ends, edges)

    def filled(fill: float) -> list[Any]:
        return [fill and with_rank(fill * jnp.diff(edges), b.ndim - 1) for b in buffers]

    return over_rows(table, Walk(of_row, filled), len(edges))
