"""What a table's options ask of its values. Traced values cannot be checked, and pass."""

from dataclasses import replace
from operator import itemgetter

import jax
import numpy as np

from tabulax._base.arrays import is_traced
from tabulax._base.errors import TableError
from tabulax._core.axis import Axis
from tabulax._core.host_table import HostTable, node_coordinates, node_positions, unpack
from tabulax._core.table_data import TableData

# Of the largest value. It lets through sin(0) and sin(2 pi), even from float32.
_SEAM_TOLERANCE = 1e-6


def checked(table: TableData) -> TableData:
    """Return a table, unless its values do not suit a periodic axis or a scattered method."""
    periodic = [depth for depth, axis in enumerate(table.axes) if axis.options.wraps]
    scattered = table.axes[0].options.method.is_scattered
    if not (periodic or scattered) or is_traced(table.axes, table.values):
        return table
    unbound = replace(table, fixed={}, summed={})
    for member in np.ndindex(table.batch_shape):
        with jax.ensure_compile_time_eval():
            one = jax.tree.map(itemgetter(member), unbound) if member else unbound
            host = unpack(one)
            for depth in periodic:
                check_periodic(host, depth)
            if scattered:
                _check_points(one.axes[0], host)
    return table


def check_periodic(host: HostTable, depth: int) -> None:
    """Refuse an axis unless all that lies under its last knot repeats what is under its first."""
    name = host.axes[depth].name
    axis = host.knot_axes[name]
    parent, position = axis.nodes(host.counts[depth])
    if axis.lengths is None:
        is_first, is_last = position == 0, position == len(axis.knots) - 1
    else:
        is_first, is_last = np.diff(parent, prepend=-1) > 0, np.diff(parent, append=2**62) > 0
    owner = np.arange(len(parent))  # of each leaf node, on this axis
    for inner, parents in list(zip(host.axes, host.counts, strict=False))[depth + 1 :]:
        owner = owner[inner.nodes(parents)[0]]
    row, firsts, lasts = (
        parent[owner],
        np.flatnonzero(is_first[owner]),
        np.flatnonzero(is_last[owner]),
    )

    places = node_coordinates(host.axes)
    fault = f"the periodic axis {name!r} must end one period after it starts, with the same"
    remedy = "if it stops short, repeat the first knot's values one period later"
    inner_knots = [places[inner.name] for inner in host.axes[depth + 1 :]]
    if not all(np.array_equal(x[firsts], x[lasts]) for x in [row, *inner_knots]):
        raise TableError(f"{fault} nodes, but its ends have different ones: {remedy}")
    if not len(row):
        return
    starts = np.flatnonzero(np.diff(row, prepend=-1))
    for column, values in zip(
        host.metadata.columns, map(np.asarray, host.flat_values), strict=True
    ):
        sizes = np.maximum.reduceat(np.where(np.isfinite(values), np.abs(values), 0), starts)
        sizes = np.maximum(sizes, column.log)[np.searchsorted(starts, firsts, "right") - 1]
        ends = values[firsts], values[lasts]
        differs = np.argwhere(~np.isclose(*ends, 0, _SEAM_TOLERANCE * sizes, equal_nan=True))
        if len(differs):
            first, last = ((np.exp if column.log else float)(end[*differs[0]]) for end in ends)
            start, stop = (_place(places, nodes[differs[0, 0]]) for nodes in (firsts, lasts))
            raise TableError(
                f"{fault} values, but {column.name!r} is {first:.8g} at {start} and {last:.8g} "
                f"at {stop}: {remedy}"
            )


def _place(places: dict[str, np.ndarray], node: int | np.integer) -> str:
    return ", ".join(f"{name!r}={x[node]:.7g}" for name, x in places.items())


def _check_points(axis: Axis, host: HostTable) -> None:
    point, count = node_positions(host.axes)[0], host.counts[1]
    firsts = np.minimum(np.searchsorted(point, range(count)), len(point) - 1)
    for name, values in zip(host.metadata.names, map(np.asarray, host.flat_values), strict=True):
        if len(host.axes) > 1:  # a row's first value stands for it
            values = np.nan_to_num(values[firsts])
        axis.options.method.check_values(axis, values.reshape(count, -1), name)
