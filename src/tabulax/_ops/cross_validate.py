"""`cross_validate`: each row, as the table predicts it once it is left out."""

from dataclasses import replace
from typing import Any

import numpy as np

from tabulax._base.arrays import is_traced
from tabulax._base.errors import TableError
from tabulax._base.offsets import offsets_of, row_of_each
from tabulax._core.host_table import HostTable, node_coordinates, node_positions, unpack
from tabulax._core.knot_axis import HostKnots
from tabulax._core.pack import pack
from tabulax._core.padding import pack_alike
from tabulax._core.table_data import TableData
from tabulax._ops.lookup import lookup
from tabulax._ops.queries import as_queries
from tabulax._ops.select import without_knots


def cross_validate(table: TableData, name: str) -> TableData:
    table.single("cross-validate").axis(name)
    if table.is_view or is_traced(table):
        raise TableError("cross-validate a table outside jit, and before at() or sum()")
    host = unpack(table)
    axis = host.knot_axes.get(name)
    if axis is None or not axis.options.method.interpolates or table.is_line_list:
        raise TableError(f"cross_validate needs an axis that is interpolated, and {name!r} is not")
    lengths = np.array([len(axis.knots)]) if axis.lengths is None else axis.lengths
    row = row_of_each(lengths)
    position = np.arange(len(row)) - offsets_of(lengths)[row]
    inner = (position > 0) & (position < lengths[row] - 1)
    if not inner.any():
        raise TableError(f"axis {name!r} needs three knots, so that one lies between others")

    # Knots that are too far apart to shape the same segment are left out together.
    apart = axis.options.method.reach + 2
    fold = position % apart
    if axis.options.wraps:  # where the last knots are close to the first
        from_end = lengths[row] - 1 - position
        fold = np.where(from_end < apart - 1, apart + from_end, fold)
    fold = np.where(inner, fold, -1)
    folds = np.unique(fold[inner])
    reduced = pack_alike([without_knots(host, name, fold == number) for number in folds])
    fold_of_node = fold[node_positions(host.axes)[[own.name for own in host.axes].index(name)]]
    queries = _node_queries(host)
    residuals = [np.full(flat.shape, np.nan) for flat in host.flat_values]
    for number, without in zip(folds, reduced, strict=True):
        nodes = np.flatnonzero(fold_of_node == number)
        # Every fold is looked up at one size, and so compiled once.
        padded = np.resize(nodes, np.bincount(fold_of_node + 1)[1:].max())
        point = as_queries(without, {n: x[padded] for n, x in queries.items()}, complete=True)
        for index, predicted in enumerate(lookup(without, point)):
            own = np.asarray(host.flat_values[index], np.float64)[nodes]
            own = np.exp(own) if table.columns[index].log else own
            residuals[index][nodes] = np.asarray(predicted)[: len(nodes)] - own

    columns = tuple(replace(column, log=False) for column in table.columns)
    metadata = replace(host.metadata, columns=columns, has_nonfinite=True)
    found = replace(host, metadata=metadata).with_nodes(host.axes, residuals)
    return pack(without_knots(found.map_knot_axes(_plain), name, ~inner))


def _node_queries(host: HostTable) -> dict[str, Any]:
    queries: dict[str, Any] = node_coordinates(host.axes)
    for name, axis in host.knot_axes.items():
        if axis.labels is not None:
            queries[name] = np.array(axis.labels)[queries[name]]
    last = host.knot_axes.get(host.axes[-1].name)
    if last is not None and last.repeats().any():
        # The left side of a jump is met just before it.
        left = np.append(last.repeats()[1:], False)[node_positions(host.axes)[-1]]
        x = queries[last.name]
        queries[last.name] = np.where(left, x - 4 * last.precision * np.abs(x), x)
    return queries


def _plain(axis: HostKnots) -> HostKnots:
    return replace(axis, options=replace(axis.options, outside="nan"), alignment=None, keys=None)
