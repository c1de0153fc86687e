"""Where a table has nodes and holes, seen along its first two free axes."""

from typing import Any

import numpy as np
from matplotlib import cbook, collections

from tabulax._base.errors import TableError
from tabulax._core.host_table import HostTable, node_coordinates, unpack
from tabulax._core.table_data import TableData
from tabulax._ops.regrid import evaluated
from tabulax._show.canvas import Quantity, axes_for, literal, physical

MAX_MARKERS = 200_000
_HOLE = {"marker": "x", "color": "tab:red", "linewidths": 0.8}


def draw(table: TableData, column: int | None, ax: Any, style: dict[str, Any]) -> Any:
    """Draw nodes and holes. A column colours the nodes, if each has a single value of it."""
    host = unpack(evaluated(table))
    names = [name for axis in host.axes for name in axis.names]
    depth = 1 if len(host.axes[0].names) > 1 else 2
    shown = node_coordinates(host.axes[:depth])
    filled = _fraction_filled(host, depth, column)
    x, y = _plane(shown)
    holes = _holes(host, depth)
    holes = np.append(x[filled == 0], holes[0]), np.append(y[filled == 0], holes[1])
    if not len(x) + len(holes[0]):
        raise TableError("the table has no nodes to draw")

    ax = axes_for(ax)
    size = float(np.clip(20_000 / (len(x) + len(holes[0])), 1, 30))
    style = {"s": size, "linewidth": 0} | cbook.normalize_kwargs(style, collections.PathCollection)
    nodes = np.flatnonzero(filled > 0)
    nodes = nodes[:: 1 + len(nodes) // MAX_MARKERS]
    shade = None if {"c", "color"} & set(style) else _shade(table, host, depth, column, filled)
    if shade is not None:
        style = {"c": shade[1][nodes], "norm": shade[0].norm()} | style
    drawn = ax.scatter(x[nodes], y[nodes], **{"label": "node", "zorder": 2} | style)
    if shade is not None:
        shade[0].colour_bar(ax, drawn)
    if len(holes[0]):
        step = 1 + len(holes[0]) // MAX_MARKERS
        ax.scatter(holes[0][::step], holes[1][::step], s=0.7 * size, label="hole", **_HOLE)
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, borderaxespad=0)
    first = host.axes[0]
    if first.simplices is not None and len(first.names) == 2:
        ax.triplot(x, y, first.simplices, color="0.75", linewidth=0.5, zorder=1)
    _label(ax, [Quantity.of(table, name) for name in names[:2]], names[2:])
    return ax


def _plane(knots: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    x, *others = knots.values()
    return x, others[0] if others else np.zeros(len(x))


def _holes(host: HostTable, depth: int) -> tuple[np.ndarray, np.ndarray]:
    """Find the points of the plane where the last axis shown has no node."""
    *outer, shown = host.axes[:depth]
    last = host.knot_axes.get(shown.name)
    if last is None or last.present is None:
        return np.zeros(0), np.zeros(0)
    parent, index = np.nonzero(~last.present)
    above = {name: knots[parent] for name, knots in node_coordinates(outer).items()}
    return _plane(above | {last.name: last.knots[index]})


def _fraction_filled(host: HostTable, depth: int, column: int | None) -> np.ndarray:
    """For each node shown, give the fraction of the grid points under it that hold a value."""
    filled = np.ones(host.counts[-1])
    if host.metadata.has_nonfinite:
        columns = host.flat_values if column is None else [host.flat_values[column]]
        empty = [np.isnan(np.asarray(v)).all(axis=tuple(range(1, v.ndim))) for v in columns]
        filled[np.logical_and.reduce(empty)] = 0
    below = list(zip(host.axes, host.counts, strict=False))[depth:]
    for inner, parents in reversed(below):
        axis = host.knot_axes[inner.name]
        places = len(axis.knots) if axis.lengths is None else np.maximum(axis.lengths, 1)
        filled = np.bincount(axis.nodes(parents)[0], filled, parents) / places
    return filled


def _shade(
    table: TableData, host: HostTable, depth: int, column: int | None, filled: np.ndarray
) -> tuple[Quantity, np.ndarray] | None:
    """What the nodes' colour shows, if anything."""
    if column is not None and len(host.axes) <= depth:
        values = host.flat_values[column]
        if values.ndim == 1:
            quantity = Quantity.of(table, host.metadata.names[column])
            return quantity, physical(values, quantity.log)
    if ((filled > 0) & (filled < 1 - 1e-9)).any():
        return Quantity("nodes present", "%", vmin=0), 100 * filled
    return None


def _label(ax: Any, shown: list[Quantity], hidden: list[str]) -> None:
    for quantity, side in zip(shown, "xy", strict=False):
        quantity.mark(ax, side)
    if len(shown) == 1:
        ax.set_yticks([])
    if hidden:
        ax.set_title(f"over all {', '.join(map(literal, hidden))}", loc="right", size="small")
