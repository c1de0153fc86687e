"""`from_grid`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tabulax._base.arrays import is_real, is_traced
from tabulax._base.errors import TableError, listing
from tabulax._base.named_dims import along_axes, dims_of
from tabulax._base.types import ArrayLike, MethodOption, OutsideOption, ScaleOption
from tabulax._build import axes as build
from tabulax._build.plan import Options, Plan, plain, value_columns
from tabulax._build.repeats import check_repeats
from tabulax._core.knot_axis import HostKnots
from tabulax._core.options import by_name, unit_names
from tabulax._table.table import Table


def from_grid(
    knots: Mapping[str, ArrayLike],
    values: ArrayLike | Mapping[str, ArrayLike],
    *,
    missing: str | Mapping[str, str] = "hole",
    method: MethodOption = "linear",
    outside: OutsideOption = "nan",
    scale: ScaleOption = "linear",
    layout: str = "offsets",
    units: Mapping[str, Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> Table:
    """Build a table from dense arrays on a regular or uneven grid.

    Args:
        knots: Each axis's knots or labels, from outer to inner, in any order along the axis.
        values: An array or a dict of arrays, each with the grid's shape and any trailing shape.
            They may be traced. An array by itself is the column `"values"`.
        missing: A node whose values are all NaN is a `"hole"`; with `"skip"` that knot is
            left out of its row.
        method: As for `from_columns`.
        outside: As for `from_columns`.
        scale: As for `from_columns`.
        layout: As for `from_columns`.
        units: Units by name. An array that has a unit of its own is converted.
        attrs: Metadata that stays with the table.

    Returns:
        The table.

    >>> t = tx.from_grid({"x": [0, 1], "y": [0, 1]}, [[1, 2], [3, 4]])
    >>> float(t(x=0.5, y=0.5))
    2.5
    """
    if not isinstance(knots, Mapping):
        raise TableError("knots must be a mapping from each axis's name to its knots")
    columns, single_array = value_columns(values)
    dims = [[name, *(dims_of(data) or ())] for name, data in knots.items()]
    columns = {name: along_axes(data, dims) for name, data in columns.items()}
    known_units = unit_names(units, [*knots, *columns])
    arrays = {name: plain(data, name, known_units) for name, data in knots.items()}
    columns = {name: plain(data, name, known_units) for name, data in columns.items()}
    text = [name for name, data in arrays.items() if build.is_text(data)]
    given = Options(method, outside, scale, layout, units, attrs)
    plan = Plan.of(given, list(arrays), text, list(columns), single_array, known_units)
    _check_shapes(arrays, columns)

    axes = []
    for depth, (name, data) in enumerate(arrays.items()):
        unsorted = build.coordinates(name, plan.axis_options[name], data)
        jumps = depth == len(arrays) - 1 and not unsorted.options.method.is_label
        parent = np.zeros(len(data), np.int64)
        if jumps and not unsorted.options.method.is_line_list and len(np.unique(data)) < len(data):
            slices = {name: values.swapaxes(0, depth) for name, values in columns.items()}
            jumps = check_repeats([unsorted], parent, slices)
        grouping = build.group(unsorted, parent, 1, keep_repeats=jumps)
        axes.append(grouping.axis.simplified())
        columns = {n: _along(v, n, depth, unsorted, grouping.node) for n, v in columns.items()}
    build.warn_of_triples(axes[-1])
    *outer, last = arrays
    missing = by_name("missing", missing, [last], arrays)
    skipped = [name for name in outer if missing.get(name) == "skip"]
    if skipped:
        raise TableError(
            f"only the last axis of a grid can skip its missing nodes, not {listing(skipped)}: "
            "use from_columns, without the missing records"
        )
    return plan.table(*_without_holes(axes, list(columns.values()), missing.get(last, "hole")))


def _check_shapes(knots: Mapping[str, Any], columns: Mapping[str, Any]) -> None:
    for name, data in knots.items():
        if data.ndim != 1 or not len(data):
            raise TableError(f"axis {name!r} needs a list of knots, not shape {data.shape}")
    shape = tuple(len(data) for data in knots.values())
    for name, data in columns.items():
        if not is_real(data):
            raise TableError(f"column {name!r} must be real numbers, not {data.dtype}")
        if data.shape[: len(shape)] != shape:
            cause = "there are too many axes" if data.ndim < len(shape) else "their lengths differ"
            raise TableError(
                f"column {name!r} has shape {data.shape}, but the axes {list(knots)} make "
                f"{shape}: {cause}"
            )


def _along(values: Any, name: str, depth: int, unsorted: HostKnots, node: np.ndarray) -> Any:
    """Put values in the order of one axis's nodes, with agreeing duplicates dropped."""
    if np.array_equal(node, np.arange(len(node))):
        return values
    _, first = np.unique(node, return_index=True)
    values = values if is_traced(values) else np.asarray(values)
    for record in np.flatnonzero(first[node] != np.arange(len(node))).tolist():
        pair = (values.swapaxes(0, depth)[k][None] for k in (record, first[node[record]]))
        if build.differing(*pair).any():
            raise build.conflict(build.describe([unsorted], record), name)
    return values[(slice(None),) * depth + (first,)]


def _without_holes(axes: list[HostKnots], values: list[Any], missing: str) -> tuple[Any, Any]:
    """Drop the nodes whose values are all NaN, and note them on the last axis."""
    if is_traced(values):
        return axes, values
    rank = len(axes)
    hole = np.logical_and.reduce(
        [np.isnan(np.asarray(v)).all(axis=tuple(range(rank, v.ndim))) for v in values]
    )
    if not hole.any():
        return axes, values
    present = ~hole.reshape(-1, hole.shape[-1])
    last = replace(axes[-1], present=present)
    if missing != "hole":
        last = last.as_ragged(len(present))
    return [*axes[:-1], last], [np.asarray(v)[~hole] for v in values]
