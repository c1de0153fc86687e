"""`from_columns`, and the record sorting that `from_rows` and `from_points` share with it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tabulax._arrays import RowContainer, as_ragged
from tabulax._arrays.ragged import is_awkward
from tabulax._base.arrays import is_real, is_traced
from tabulax._base.errors import TableError, listing
from tabulax._base.offsets import offsets_of, row_of_each, spans
from tabulax._base.types import ColumnsLike, MethodOption, OutsideOption, ScaleOption
from tabulax._base.units import convert, unit_of
from tabulax._build import axes as build
from tabulax._build.plan import Options, Plan, plain
from tabulax._build.repeats import check_repeats, telling_apart
from tabulax._core import options
from tabulax._core.axis import HostAxis
from tabulax._core.host_table import HostTable
from tabulax._core.knot_axis import HostKnots
from tabulax._table.table import Table


def from_columns(
    columns: ColumnsLike,
    axes: str | Sequence[str],
    values: str | Sequence[str] | None = None,
    *,
    missing: str | Mapping[str, str] = "skip",
    method: MethodOption = "linear",
    outside: OutsideOption = "nan",
    scale: ScaleOption = "linear",
    layout: str = "offsets",
    units: Mapping[str, Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> Table:
    """Build a table from records in any order.

    Args:
        columns: A mapping, an astropy Table, a DataFrame or a structured array. A column has an
            entry for each record: a number, text, a vector, or a row of its own length (as a
            `Ragged`, a `Padded`, a list of arrays or an Awkward array).
        axes: The columns that are axes, from outer to inner.
        values: One column, for a table that gives an array; or a list, for a dict. The default
            is every other numeric column.
        missing: `"skip"` lets each parent keep the knots it has. With `"hole"` knots are shared,
            and an absent node is a hole.
        method: `"linear"`, `"nearest"`, `"pchip"`, `"cubic"`, `"spline"`, `"exact"` or `"lines"`.
            Like `missing`, `outside` and `scale`, it is one for all axes or a mapping by name.
        outside: `"nan"`, `"clamp"`, `"extrapolate"`, `"wrap"` or a number.
        scale: `"linear"` or `"log"`. A mapping may also name value columns.
        layout: `"offsets"`, or `"padded"` to hold ragged rows in a rectangle.
        units: Units by name. A column that has a unit of its own is converted.
        attrs: Metadata that stays with the table.

    Returns:
        The table.

    >>> t = tx.from_columns({"x": [2, 0], "y": [10, 0]}, axes=["x"], values="y")
    >>> float(t(x=0.5))
    2.5
    """
    if attrs is None and hasattr(columns, "colnames"):
        attrs = getattr(columns, "meta", None)
    given = Options(method, outside, scale, layout, units, attrs)
    plan, records = read_records(as_mapping(columns), axes, values, given)
    host_axes, flat = sort_records(records, plan, missing)
    return finish(plan, host_axes, flat, named=values is not None)


@dataclass(frozen=True)
class Records:
    """Columns with an entry for each record, and columns with a row of `lengths` for each."""

    single: dict[str, Any]
    rows: dict[str, Any]  # joined end to end
    lengths: np.ndarray | None
    others: dict[str, Any] = field(default_factory=dict)  # as given: one may be a forgotten axis


def as_mapping(columns: Any) -> dict[str, Any]:
    """Give the columns of a mapping, an astropy Table, a DataFrame or a structured array."""
    if isinstance(columns, Mapping):
        return dict(columns)
    holders = (columns, getattr(columns, "dtype", None))
    for attribute in ("colnames", "names", "fields", "columns"):
        for holder in holders:
            names = getattr(holder, attribute, None)
            if names is not None:
                return {name: columns[name] for name in names}
    raise TableError(
        f"columns must be a mapping, an astropy Table or a DataFrame, not {type(columns).__name__}"
    )


def as_names(names: str | Sequence[str]) -> list[str]:
    """Give one name, or several, as a list."""
    return [names] if isinstance(names, str) else list(names)


def read_records(
    columns: dict[str, Any],
    axes: str | Sequence[str] | None,
    values: str | Sequence[str] | None,
    given: Options,
) -> tuple[Plan, Records]:
    """Check the names and lengths of columns, and strip them of their units."""
    if axes is None:
        raise TableError(f"name the axes, from among {listing(columns)}")
    axes = as_names(axes)
    named = None if values is None else as_names(values)
    absent = [name for name in [*axes, *(named or [])] if name not in columns]
    if absent:
        raise TableError(f"no column {listing(absent)}: the columns are {listing(columns)}")
    units = options.unit_names(given.units, list(columns))
    read = {
        name: _column(columns[name], name, units)
        for name in (columns if named is None else [*axes, *named])
    }
    if named is None:
        named = [name for name, (data, _) in read.items() if name not in axes and is_real(data)]
    text = [name for name in axes if build.is_text(read[name][0])]
    plan = Plan.of(given, axes, text, named, isinstance(values, str), units)
    records = _aligned({name: read[name] for name in [*axes, *named]}, axes)
    # A column that is among the values only by default may have been meant as an axis.
    taken = axes if values is None and len(named) > 1 else [*axes, *named]
    return plan, replace(records, others={n: v for n, v in columns.items() if n not in taken})


def _column(data: Any, name: str, units: dict[str, str]) -> tuple[Any, np.ndarray | None]:
    """A column's entries, and its row lengths if it is ragged."""
    if not (isinstance(data, RowContainer) or _holds_uneven_rows(data)):
        return plain(data, name, units), None
    if is_traced(getattr(data, "lengths", None)):
        raise TableError(f"the row lengths of {name!r} are traced: build the table outside jit")
    rows = as_ragged(data, f"column {name!r}")
    values, own = rows.values, unit_of(data)
    if own is not None and unit_of(values) is None:  # the column has a unit, and its rows do not
        values = convert(values, own, units.setdefault(name, own), f"column {name!r}")
    return plain(values, name, units), np.asarray(rows.lengths)


def _holds_uneven_rows(data: Any) -> bool:
    if is_awkward(data):
        return data.ndim > 1 and "var" in str(data.type).split(" * ")[1]
    objects = getattr(getattr(data, "dtype", None), "kind", "") == "O" and np.ndim(data) == 1
    if not objects and not isinstance(data, list | tuple):
        return False
    if len(data) == 0 or not length_of(next(iter(data))):
        return False
    return objects or len(set(map(length_of, data))) > 1


def length_of(data: Any) -> tuple[int, ...]:
    """Give `shape[:1]`, even of an uneven list, on which `np.shape` raises."""
    return (len(data),) if isinstance(data, list | tuple) else np.shape(data)[:1]


def _aligned(read: dict[str, tuple[Any, Any]], axes: list[str]) -> Records:
    """Check that the columns have equal lengths, and separate those that hold rows."""
    for name, (data, _) in read.items():
        if data.ndim == 0:
            raise TableError(f"column {name!r} is a single value, not one for each record")
    counts = {name: len(data if n is None else n) for name, (data, n) in read.items()}
    if len(set(counts.values())) > 1:
        raise TableError(f"the columns have unequal lengths: {counts}")
    if not counts[axes[0]]:
        raise TableError("the columns are empty")

    first_axis, first_lengths = read[axes[0]]
    if first_lengths is None and first_axis.shape[1:] == (1,):  # columns stored as (n, 1) matrices
        thin = [name for name, (data, n) in read.items() if n is None and data.shape[1:] == (1,)]
        read = read | {name: (read[name][0][:, 0], None) for name in thin}
    inner = [name for name in axes if read[name][1] is not None or read[name][0].ndim > 1]
    lengths = None
    single, rows = {}, {}
    for name, (data, own) in read.items():
        if own is None and data.ndim > 1 and inner:
            own = np.full(len(data), data.shape[1])
            data = data.reshape(len(data) * data.shape[1], *data.shape[2:])
        if own is None:
            single[name] = data
            continue
        if not inner:
            raise TableError(f"column {name!r} is ragged, so it needs a ragged axis to lie along")
        if name in axes and data.ndim > 1:
            raise TableError(f"axis {name!r} must hold single numbers, not vectors")
        if lengths is None:
            lengths = own
        if (own != lengths).any():
            row = np.argmax(own != lengths)
            raise TableError(
                f"the columns have unequal lengths in row {row}: {lengths[row]} of {inner[0]!r} "
                f"but {own[row]} of {name!r}"
            )
        rows[name] = data
    return Records(single, rows, lengths)


def sort_records(
    records: Records, plan: Plan, missing: str | Mapping[str, str]
) -> tuple[list[HostKnots], list[Any]]:
    """Give a table's sorted axes, and each column's values in the order of its nodes."""
    axis_options = plan.axis_options
    axes = list(axis_options)
    holes = options.by_name("missing", missing, axes, axes)
    outer = next((k for k, name in enumerate(axes) if name in records.rows), len(axes))
    unsorted = [build.coordinates(n, axis_options[n], records.single[n]) for n in axes[:outer]]
    columns = records.rows | records.single
    values = {name: columns[name] for name in plan.metadata.names}
    count = len(next(iter(records.single.values()), records.lengths))  # type: ignore[arg-type]

    host_axes: list[HostKnots] = []
    node, nodes = np.zeros(count, np.int64), 1
    others = _others(records, count)
    for depth, name in enumerate(axes):
        if depth == outer:
            # From here on, each element of a row is a record of its own.
            lengths = records.lengths
            assert lengths is not None
            kept = np.arange(count)
            if outer == len(axes) - 1 and not axis_options[name].method.is_line_list:
                kept = _distinct_rows(records, unsorted, node, nodes)
            row = np.repeat(kept, lengths[kept])
            element: slice | np.ndarray = slice(None)
            if len(kept) < count:
                element = spans(offsets_of(lengths)[kept], lengths[kept])
            source = dict.fromkeys(records.rows, element) | dict.fromkeys(records.single, row)
            unsorted = [replace(axis, knots=axis.knots[row]) for axis in unsorted]
            for inner in axes[outer:]:
                own_lengths = lengths if inner in records.rows else None
                axis = build.coordinates(inner, axis_options[inner], columns[inner], own_lengths)
                unsorted.append(replace(axis, knots=axis.knots[source[inner]]))
            values = {column: data[source[column]] for column, data in values.items()}
            node = node[row]
            others = _others(records, count, row, element)
        hole = holes.get(name) == "hole"
        jumps = axis_options[name].method.is_line_list
        if name == axes[-1] and not jumps:
            jumps = check_repeats(unsorted, node, values, others)
        grouping = _grouped(unsorted[depth], node, nodes, hole, jumps, len(axes) == 1)
        node, nodes = grouping.node, len(grouping.axis.knots)
        axis = build.with_holes(grouping.axis) if hole else grouping.axis
        host_axes.append(axis.simplified())
    build.warn_of_triples(host_axes[-1])
    return host_axes, _one_value_each(values, unsorted, node, nodes)


def _others(
    records: Records, count: int, row: Any = slice(None), element: Any = None
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the unused columns, indexed by `row` or by `element` according to their size."""
    for name, given in records.others.items():
        try:
            data, lengths = _column(given, str(name), {})
        except TableError:
            continue
        if is_traced(data):
            continue
        if lengths is None and data.shape == (count,):
            yield name, np.asarray(data)[row]
        elif element is not None and data.size == np.sum(records.lengths):  # type: ignore[arg-type]
            yield name, np.ravel(data)[element]


def _grouped(
    unsorted: HostKnots, parent: np.ndarray, parents: int, hole: bool, jumps: bool, only: bool
) -> build.Grouping:
    if hole and unsorted.options.method.is_line_list:
        raise TableError(f'a list of lines has no holes: use missing="skip" for {unsorted.name!r}')
    if jumps and not unsorted.options.method.is_label:
        grouping = build.group(unsorted, parent, parents, keep_repeats=True)
        if not hole or build.jumps_in_step(grouping.axis, only):
            return grouping
    return build.group(unsorted, parent, parents, keep_repeats=False)


def _first_records(node: np.ndarray, nodes: int) -> np.ndarray:
    first = np.empty(nodes, np.int64)
    first[node[::-1]] = np.arange(len(node))[::-1]
    return first


def _distinct_rows(
    records: Records, outer: list[HostKnots], node: np.ndarray, nodes: int
) -> np.ndarray:
    """Give the rows to keep. Two at one node must agree, or their knots would be interleaved."""
    assert records.lengths is not None
    lengths, starts = records.lengths, offsets_of(records.lengths)
    first = _first_records(node, nodes)[node]
    again = np.flatnonzero(first != np.arange(len(node)))
    if len(again) == 0:
        return np.arange(len(node))
    for name, data in (records.rows | records.single).items():
        differs = lengths[again] != lengths[first[again]]
        if name in records.single:
            differs |= build.differing(data[again], data[first[again]])
        elif not differs.any():
            pair = (data[spans(starts[rows], lengths[again])] for rows in (again, first[again]))
            differs[row_of_each(lengths[again])[build.differing(*pair)]] = True
        if differs.any():
            row = again[np.argmax(differs)]
            suspects = telling_apart(_others(records, len(node)), again, first[again])
            where = build.describe(outer, int(row)) or "the root (no outer axis)"
            raise build.conflict(where, name, suspects)
    return np.flatnonzero(first == np.arange(len(node)))


def _one_value_each(
    columns: dict[str, Any], unsorted: list[HostKnots], node: np.ndarray, nodes: int
) -> list[Any]:
    """Keep the first record of each node, after checking that its duplicates agree."""
    first = _first_records(node, nodes)
    if nodes == len(node) and (first == np.arange(nodes)).all():
        return list(columns.values())
    again = np.flatnonzero(first[node] != np.arange(len(node)))
    if len(again):
        for name, data in columns.items():
            differs = build.differing(data[again], data[first[node[again]]])
            if differs.any():
                record = int(again[np.argmax(differs)])
                raise build.conflict(build.describe(unsorted, record), name)
    return [data[first] for data in columns.values()]


def finish(plan: Plan, axes: Sequence[HostAxis], flat: Sequence[Any], named: bool) -> Table:
    """Make a table from sorted axes, and values that have their nodes in one dimension."""
    host = HostTable((), (), plan.metadata).with_nodes(axes, flat)
    return plan.table(axes, host.values, named)
