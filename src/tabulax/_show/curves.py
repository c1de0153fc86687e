"""A column's rows, drawn as curves through their nodes."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib import cbook, cm, colormaps, lines

from tabulax._base.errors import TableError
from tabulax._base.offsets import offsets_of
from tabulax._core.host_table import HostTable, node_coordinates, unpack
from tabulax._core.knot_axis import HostKnots
from tabulax._core.table_data import TableData
from tabulax._kernels.methods import AxisOptions, Method
from tabulax._ops.edit import with_columns
from tabulax._ops.regrid import evaluated
from tabulax._show import coverage
from tabulax._show.canvas import Quantity, axes_for, physical

MAX_CURVES = 200
MAX_NUMBERED, MAX_NAMED = 10, 40  # rows in a legend; beyond these, a colour bar
_FEW = 40  # a row of at most this many nodes gets markers


@dataclass(frozen=True)
class Curves:
    """Some of `total` rows, and where each lies on the other axes."""

    along: Quantity
    method: Method
    rows: list[tuple[np.ndarray, np.ndarray]]
    places: dict[Quantity, np.ndarray]
    total: int


def draw(table: TableData, column: int, ax: Any, style: dict[str, Any]) -> Any:
    name = table.metadata.names[column]
    table = with_columns(table, [name], single_array=True)
    has_rows = table.is_view or table.axes[-1].name in table.knot_axes
    if not has_rows and table.values[0].ndim == 1:
        return coverage.draw(table, 0, ax, style)  # scattered points have no rows
    curves = _of_view(table) if table.is_view else _of_table(table)
    if not any(len(x) for x, _ in curves.rows):
        raise TableError("the table has no nodes to draw")
    ax = axes_for(ax)
    style = cbook.normalize_kwargs(style, lines.Line2D)
    styles = _row_styles(curves, ax, style)
    drawn = [
        ax.plot(*_trace(x, y, curves.method), **_markers(y, curves.method) | own | style)[0]
        for (x, y), own in zip(curves.rows, styles, strict=True)
    ]
    curves.along.mark(ax, "x")
    Quantity.of(table, name).mark(ax, "y")
    if "label" in styles[0] and not {"label", "color"} & set(style):
        _legend(ax, drawn, ", ".join(quantity.title for quantity in curves.places))
    if len(curves.rows) < curves.total:
        ax.set_title(f"{len(curves.rows)} of {curves.total:,} rows", loc="right", size="small")
    return ax


def _of_table(table: TableData) -> Curves:
    host = unpack(table)
    values, log = np.asarray(host.flat_values[0]), host.metadata.columns[0].log
    if math.prod(values.shape[1:]) != 1:
        host = _with_element_axis(host, math.prod(values.shape[1:]))
    outer, last = host.axes[:-1], host.knot_axes.get(host.axes[-1].name)
    if last is None:
        raise TableError('scattered points have no rows: use kind="coverage"')
    total, values = host.counts[-2], values.ravel()
    chosen = _spread(total)
    offsets = offsets_of(_lengths(last, total))
    rows = []
    for row in chosen:
        nodes = slice(offsets[row], offsets[row + 1])
        x = last.knots if last.lengths is None else last.knots[nodes]
        y = np.full(len(x), np.nan)  # a hole breaks its curve
        y[slice(None) if last.present is None else last.present[row]] = physical(values[nodes], log)
        rows.append((x, y))
    places = {Quantity.of(table, n): knots[chosen] for n, knots in node_coordinates(outer).items()}
    along = Quantity.of(table, last.name) if last.name in table.names else Quantity("index")
    return Curves(along, last.options.method, rows, places, total)


def _with_element_axis(host: HostTable, size: int) -> HostTable:
    """A column of vectors has a curve for each node."""
    return replace(host, axes=(*host.axes, HostKnots("", AxisOptions(), np.arange(size), 0.0)))


def _lengths(axis: HostKnots, parents: int) -> np.ndarray:
    if axis.lengths is not None:
        return axis.lengths
    if axis.present is not None:
        return axis.present.sum(axis=1)
    return np.full(parents, len(axis.knots))


def _spread(total: int) -> np.ndarray:
    return np.linspace(0, total - 1, min(total, MAX_CURVES)).round().astype(np.int64)


def _of_view(table: TableData) -> Curves:
    """Make the curves of a view from `at` or `sum`: one for each point that `at` was given."""
    arrays = np.broadcast_arrays(*map(np.asarray, table.fixed.values()))
    fixed = {name: array.ravel() for name, array in zip(table.fixed, arrays, strict=True)}
    varying = [name for name, query in table.fixed.items() if query.size > 1]
    if not varying:
        return _of_table(_at_point(table, fixed, 0))
    if len(table.free) > 1:
        raise TableError("to plot several points of at(), fix every axis but one")
    chosen = _spread(arrays[0].size)
    each = [_of_table(_at_point(table, fixed, number)) for number in chosen]
    if each[0].total > 1:
        raise TableError("a column of vectors is plotted at one point of at() at a time")
    places = {Quantity.of(table, name): fixed[name][chosen] for name in varying}
    rows = [curves.rows[0] for curves in each]
    return replace(each[0], rows=rows, places=places, total=arrays[0].size)


def _at_point(table: TableData, fixed: dict[str, np.ndarray], number: int) -> TableData:
    return evaluated(replace(table, fixed={name: at[number] for name, at in fixed.items()}))


def _trace(x: np.ndarray, y: np.ndarray, method: Method) -> tuple[np.ndarray, np.ndarray]:
    if not method.is_line_list:
        return x, y
    # A stick for each line. On a log scale, matplotlib takes zero to the bottom.
    return np.repeat(x, 3), np.stack([np.zeros_like(y), y, np.full_like(y, np.nan)], 1).ravel()


def _markers(y: np.ndarray, method: Method) -> dict[str, Any]:
    if method.is_label:
        return {"marker": "o", "markersize": 4, "linestyle": "none"}
    marks: dict[str, Any] = {"linewidth": 1.2}
    if method.selects:
        marks["drawstyle"] = "steps-mid"
    # Between holes, a node without a marker would not be seen.
    if not method.is_line_list and (len(y) <= _FEW or np.isnan(y).any()):
        marks |= {"marker": ".", "markersize": 4}
    return marks


def _row_styles(curves: Curves, ax: Any, style: dict[str, Any]) -> list[dict[str, Any]]:
    """Give each curve a label if they are few, and otherwise a colour on a colour bar."""
    count, cmap = len(curves.rows), style.pop("cmap", None)
    if not curves.places:
        return [{}]
    varying = [q for q, knots in curves.places.items() if len(np.unique(knots)) > 1]
    outer = (varying or list(curves.places))[0]
    if count <= (MAX_NUMBERED if outer.labels is None else MAX_NAMED):
        places = curves.places.items()
        styles: list[dict[str, Any]] = [
            {"label": ", ".join(q.text(knots[row]) for q, knots in places)} for row in range(count)
        ]
        if count > MAX_NUMBERED or cmap is not None:
            colours = colormaps.get_cmap(cmap or "turbo")(np.linspace(0.05, 0.95, count))
            styles = [own | {"color": c} for own, c in zip(styles, colours, strict=True)]
        return styles
    if "color" in style:
        return [{} for _ in range(count)]
    scale = cm.ScalarMappable(outer.norm(), cmap)
    colours = scale.to_rgba(curves.places[outer].astype(np.float64))
    outer.colour_bar(ax, scale)
    return [{"color": colour} for colour in colours]


def _legend(ax: Any, drawn: list[Any], title: str) -> None:
    placing: dict[str, Any] = {}
    if len(drawn) > MAX_NUMBERED:
        placing = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": "x-small"}
        placing["ncols"] = math.ceil(len(drawn) / 20)
    # Unless it is passed here, matplotlib leaves out a label that starts with an underscore.
    ax.legend(drawn, [line.get_label() for line in drawn], title=title, **placing)
