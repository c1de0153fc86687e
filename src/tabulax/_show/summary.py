"""A table in a few lines, as text or as HTML. Its values are never read, so any size is quick."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from tabulax._base import attrs
from tabulax._base.arrays import is_traced
from tabulax._base.summary import MAX_NAMES, WIDTH, Summary, SummaryLine, short, some
from tabulax._core.axis import Axis
from tabulax._core.host_table import HostTable, unpack_axes
from tabulax._core.knot_axis import HostKnots
from tabulax._core.table_data import TableData

MAX_COLUMNS = 6


def summarise(table: Any) -> Summary:
    """Summarise as much as possible: JAX makes tables with arbitrary leaves, and prints them."""
    summary = Summary(type(table).__name__)
    with suppress(Exception):
        data = table._data
        host = HostTable((), (), data.metadata)  # it stays without axes if they cannot be read
        with suppress(Exception):
            host = replace(host, axes=tuple(unpack_axes(data)[0]))
        for depth in range(len(data.axes)):
            summary.lines += _axis_lines(data, host, depth)
        summary.lines += _column_lines(data)
        summary.title += f": {', '.join(_facts(data, host))}"
        summary.attrs = attrs.decode(data.attrs)
        summary.advice = _advice(data, host)
    return summary


def _advice(table: TableData, host: HostTable) -> str:
    """Say how much of their range neighbouring rows lose, if they end apart."""
    if len(host.knot_axes) < 2 or table.is_view:
        return ""
    *_, parent, axis = host.knot_axes.values()
    blends = parent.options.method.interpolates and not parent.options.method.selects
    if axis.lengths is None or axis.alignment or not blends or not axis.options.method.interpolates:
        return ""
    if axis.options.outside != "nan" or not len(axis.knots):
        return ""
    stops = np.cumsum(axis.lengths)
    ends = axis.knots[np.clip([stops - axis.lengths, stops - 1], 0, len(axis.knots) - 1)]
    first, last = np.log(ends) if axis.options.log else ends.astype(np.float64)
    owners, _ = parent.nodes(host.counts[-3])
    joint = np.maximum(last[1:], last[:-1]) - np.minimum(first[1:], first[:-1])
    shared = np.minimum(last[1:], last[:-1]) - np.maximum(first[1:], first[:-1])
    pairs = (
        (owners[1:] == owners[:-1]) & (axis.lengths[1:] > 0) & (axis.lengths[:-1] > 0) & (joint > 0)
    )
    lost = 1 - np.maximum(shared[pairs], 0) / joint[pairs]
    if lost.max(initial=0) < 0.005:
        return ""
    mean = f"{lost.mean():.0%}" if lost.mean() >= 0.01 else "under 1%"
    return (
        f"Rows end apart: between neighbours, {mean} of their range in {short(axis.name)} is NaN "
        f"(at worst {lost.max():.0%}). To blend them end to end, see align()."
    )


def _facts(table: TableData, host: HostTable) -> Iterator[str]:
    leaves = jax.tree.leaves(table)
    if not leaves or not all(hasattr(leaf, "dtype") and hasattr(leaf, "shape") for leaf in leaves):
        yield "its leaves are not arrays"
        return
    if _batch(table):
        yield " x ".join(f"{size:,}" for size in _batch(table)) + " stacked tables"
    if host.axes:
        nodes, holes = host.counts[-1], _count_holes(host)
        yield _counted(nodes, "node") + (f", {_counted(holes, 'hole')}" if holes else "")
    yield _bytes(sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in leaves))
    if table.metadata.layout == "padded":
        yield "in the padded layout"
    if table.padding == "rounded":
        yield "with sizes rounded up"
    if is_traced(leaves):
        yield "traced"


def _count_holes(host: HostTable) -> int:
    holes = 0
    for axis, parents in zip(host.axes, host.counts, strict=False):
        own = host.knot_axes.get(axis.name)
        if own and own.lengths is None:
            holes = (parents + holes) * len(own.knots) - own.count(parents)
    return holes


def _batch(table: TableData) -> tuple[int, ...]:
    return tuple(getattr(table.attrs, "shape", ()))[:-1]


def _axis_lines(table: TableData, host: HostTable, depth: int) -> Iterator[SummaryLine]:
    axis = table.axes[depth]
    for name in axis.names:
        role, size, span = "axis", _size(table, host, depth), ""
        with suppress(Exception):
            span = _range(axis, host.knot_axes.get(name), name)
        if name in table.fixed:
            role, span = "fixed", _fixed(table.fixed[name], axis)
        if name in table.summed:
            role = "summed"
        unit = short(table.unit(name) or "")
        yield SummaryLine(role, short(name), size, span, unit, _options(table, name))


def _size(table: TableData, host: HostTable, depth: int) -> str:
    axis = table.knot_axes.get(table.axes[depth].name)
    if axis is None:
        return _counted(host.counts[depth + 1], "scattered point") if host.axes else "scattered"
    noun = "knot"
    if axis.options.method.is_label:
        noun = "label"
    elif axis.options.method.is_line_list:
        noun = "line"
    if not host.axes:
        holes = "" if axis.children is None else ", with holes"
        return f"{'' if axis.shared else 'rows of '}up to {_counted(axis.width, noun)}{holes}"
    own, parents = host.knot_axes[axis.name], host.counts[depth]
    if own.lengths is not None:
        shortest, longest = (own.lengths.min(), own.lengths.max()) if parents else (0, 0)
        spread = "" if shortest == longest else f"{shortest:,} to "
        return f"{_counted(parents, 'row')} of {spread}{_counted(longest, noun)}"
    whole = own.count(parents) == parents * len(own.knots)
    return _counted(len(own.knots), noun) + ("" if whole else ", with holes")


def _range(axis: Axis, host: HostKnots | None, name: str) -> str:
    if axis.labels is not None:
        return some(axis.labels, MAX_NAMES)
    if host is None:
        knots: Any = axis.coordinates(name)
        knots = np.asarray(knots).reshape(knots.shape)  # a stand-in for an array has no shape
    elif host.lengths is None:
        knots = host.knots[[0, -1]]
    else:
        # Rows are sorted, and their middles may lie unread in a mapped file.
        ends, filled = np.cumsum(host.lengths), host.lengths > 0
        knots = host.knots[np.append((ends - host.lengths)[filled], ends[filled] - 1)]
    return _span(knots)


def _span(numbers: np.ndarray) -> str:
    low, high = numbers.min(), numbers.max()
    if low == high:
        return _number(low)
    if numbers.dtype.kind in "iu":
        return f"{low} to {high}"
    digits = next((n for n in range(4, 17) if f"{low:.{n}g}" != f"{high:.{n}g}"), 17)
    return f"{_number(low, digits)} to {_number(high, digits)}"


def _number(number: Any, digits: int = 6) -> str:
    whole = isinstance(number, np.integer) or (1e3 <= abs(number) < 1e6 and digits == 4)
    return f"{number:.0f}" if whole else f"{number:.{digits}g}"


def _fixed(query: Any, axis: Axis) -> str:
    with suppress(Exception):
        query = np.asarray(query)
        if query.size > 1:
            return f"at {query.size:,} points"
        return "at " + (short(axis.labels[int(query.item())]) if axis.labels else _span(query))
    return ""


def _options(table: TableData, name: str) -> str:
    axis, own = table.axis_of(name), table.knot_axes.get(name)
    axis_options = axis.options_of(name)
    options = [] if axis.labels is not None else [axis_options.method.name]
    if axis_options.log:
        options.append("log scale")
    if axis_options.fill is not None:
        options.append(f"outside: {axis_options.fill:g}")
    elif axis_options.outside != "nan":
        options.append(f"outside: {axis_options.outside}")
    if own and own.alignment:
        options.append(short(own.alignment, 2 * WIDTH))
    return ", ".join(options)


def _column_lines(table: TableData) -> Iterator[SummaryLine]:
    names = table.metadata.names
    shown = len(names) if len(names) <= MAX_COLUMNS else MAX_COLUMNS - 1
    for column, values in zip(table.columns[:shown], table.values, strict=False):
        trailing = getattr(values, "shape", ())[len(_batch(table)) + table.node_rank :]
        if column.dims:
            trailing = [f"{short(dim)}: {n}" for dim, n in zip(column.dims, trailing, strict=False)]
        size = str(getattr(values, "dtype", ""))
        if trailing:
            size += f"[{', '.join(map(str, trailing))}]"
        unit = short(table.unit(column.name) or "")
        yield SummaryLine(
            "column", short(column.name), size, "", unit, "log scale" if column.log else ""
        )
    if names[shown:]:
        yield SummaryLine("", "...", f"{len(names) - shown:,} more columns")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _bytes(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5 or unit == "TB":
            break
        size /= 1000
    return f"{size:.3g} {unit}"
