"""A dataset that `to_xarray` made, back into its table. xarray may have worked on it since."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tabulax._base.attrs import to_json
from tabulax._base.errors import TableError
from tabulax._base.offsets import row_of_each
from tabulax._build import axes as build
from tabulax._build import from_grid
from tabulax._build.plan import Options, Plan
from tabulax._build.points import scattered_axes
from tabulax._core.axis import HostAxis
from tabulax._core.host_table import HostTable
from tabulax._core.knot_axis import HostKnots, has_valid_keys
from tabulax._core.options import as_axis_options, in_effect, unit_names
from tabulax._io.read.rows import whole_numbers
from tabulax._io.store.schema import decode_alignment
from tabulax._io.tree import plain_attrs
from tabulax._show.to_xarray import NOTE, fingerprint
from tabulax._table.table import Table

_BY_NAME = ("method", "outside", "scale")
_REMEDY = "cut a ragged table with Table.select, and keep its coordinates in the Dataset"


def noted_table(
    dataset: Any, axes: Sequence[str] | None, values: Any, options: Mapping[str, Any]
) -> Table | None:
    """None if the dataset is not one of ours, or if other axes or rows are asked of it."""
    if not any(map(_note, dataset.coords.values())) or not dataset.data_vars:
        return None
    names = [values] if isinstance(values, str) else list(values or dataset.data_vars)
    if not set(names) <= set(dataset.data_vars):
        return None
    first = dataset[next((name for name in names if _note(dataset[name])), names[0])]
    nested = _nested_dims(dataset, first)
    grid = [d for d in first.dims if d in dataset.coords and d not in nested]
    own = [*(name for dim in nested for name in _axes_on(dataset, dim)), *grid]
    dims = [*nested[-1:], *grid]
    fitting = [name for name in names if set(dims) <= set(dataset[name].dims)]
    if not own or (axes is not None and list(axes) != own) or (values and fitting != names):
        return None
    if nested and "missing" in options:
        return None
    columns = {name: dataset[name].transpose(*dims, ...).values for name in fitting}
    was_single_array = len(columns) == 1 and _note(first).get("bare")
    given = _options(dataset, own, fitting, options)
    if nested:
        table = _from_rows(dataset, nested, grid, columns, given)
    else:
        knots = {name: dataset[name].values for name in grid}
        table = from_grid(knots, columns, missing=options.get("missing", "hole"), **vars(given))
    for_all = {k: v for k, v in options.items() if k in _BY_NAME and not isinstance(v, Mapping)}
    table = table.with_options(**for_all) if for_all else table
    return (
        table[fitting[0]] if isinstance(values, str) or (not values and was_single_array) else table
    )


def _note(variable: Any) -> dict[str, Any]:
    try:
        note = json.loads(variable.attrs[NOTE])
    except (KeyError, TypeError, ValueError):
        return {}
    return note if isinstance(note, dict) else {}


def _axes_on(dataset: Any, dim: str) -> list[str]:
    names = [n for n, c in dataset.coords.items() if c.dims == (dim,) and "method" in _note(c)]
    return sorted(names, key=lambda name: _note(dataset[name]).get("scattered", 0))


def _counts_of(dataset: Any, dim: str) -> Any:
    found = (v for v in dataset.variables.values() if v.attrs.get("sample_dimension") == dim)
    return next(found, None)


def _nested_dims(dataset: Any, column: Any) -> list[str]:
    """The dimensions of the nodes, from outer to inner, unless the column is a plain grid."""
    dims = [d for d in column.dims if _axes_on(dataset, d) not in ([], [d])][:1]
    while dims and not _is_outermost(dataset, dims[0]):
        counts = _counts_of(dataset, dims[0])
        if counts is None or counts.ndim != 1 or counts.dims[0] in dims:
            raise TableError(f"the rows along {dims[0]!r} have lost their counts: {_REMEDY}")
        dims.insert(0, counts.dims[0])
    return dims


def _is_outermost(dataset: Any, dim: str) -> bool:
    names = _axes_on(dataset, dim)
    if not names:
        raise TableError(f"the dimension {dim!r} has lost its coordinate: {_REMEDY}")
    return names == [dim] or "scattered" in _note(dataset[names[0]])


def _options(dataset: Any, axes: list[str], columns: list[str], given: Mapping) -> Options:
    """The table's own options, under those that are given by name."""
    notes = {name: _note(dataset[name]) for name in (*axes, *columns)}
    for note in notes.values():
        if "method" in note and "outside" in note:
            note["outside"] = in_effect(as_axis_options(note["method"], note["outside"])).outside
    by_name = {
        option: {name: note[option] for name, note in notes.items() if option in note}
        | (dict(given[option]) if isinstance(given.get(option), Mapping) else {})
        for option in _BY_NAME
    }
    units = unit_names({name: dataset[name].attrs.get("units") for name in notes}, notes)
    attrs = {k: v for key, value in dataset.attrs.items() for k, v in _held(key, value).items()}
    return Options(
        **by_name,
        layout=given.get("layout", notes[columns[0]].get("layout", "offsets")),
        units=units | unit_names(given.get("units"), notes),
        attrs=attrs | dict(given.get("attrs") or {}),
    )


def _held(key: Any, value: Any) -> dict[str, Any]:
    try:
        to_json({key: value})
    except TableError:
        return plain_attrs({key: value})
    return {key: value}


def _from_rows(
    dataset: Any, nested: list[str], grid: list[str], columns: dict[str, Any], given: Options
) -> Table:
    groups = [*(_axes_on(dataset, dim) for dim in nested), *([name] for name in grid)]
    axes = [name for names in groups for name in names]
    text = [name for name in axes if build.is_text(dataset[name].values)]
    plan = Plan.of(given, axes, text, list(columns), False, given.units or {})
    host_axes: list[Any] = [
        _points(dataset, names, plan)
        if "scattered" in _note(dataset[names[0]])
        else _knot_axis(dataset, names[0], plan)
        for names in groups
    ]
    rank = 1 + len(grid)
    count = HostTable(tuple(host_axes), (), plan.metadata).counts[-1]
    flat = [data.reshape(count, *data.shape[rank:]) for data in columns.values()]
    return plan.table(
        host_axes, HostTable((), (), plan.metadata).with_nodes(host_axes, flat).values
    )


def _points(dataset: Any, names: list[str], plan: Plan) -> HostAxis:
    points = np.stack([dataset[name].values for name in names], axis=1)
    unchanged = fingerprint(points)
    meshes = (c.values for c in dataset.coords.values() if unchanged in _note(c).values())
    options = {name: plan.axis_options[name] for name in names}
    return scattered_axes(points, options, next(meshes, None))


def _knot_axis(dataset: Any, name: str, plan: Plan) -> HostKnots:
    variable, note = dataset[name], _note(dataset[name])
    axis = build.coordinates(name, plan.axis_options[name], variable.values)
    if axis.labels is not None and "labels" in note:
        labels = tuple(dict.fromkeys([*note["labels"], *axis.labels]))
        positions = np.array([labels.index(label) for label in axis.labels], np.int64)
        axis = replace(axis, knots=positions[axis.knots], labels=labels)
    row = np.zeros(len(axis.knots), np.int64)
    if variable.dims != (name,):
        counts = _counts_of(dataset, variable.dims[0]).values
        lengths = whole_numbers(counts, f"the count of {name}")
        if lengths.sum() != len(row):
            raise TableError(
                f"{name!r} has {len(row)} knots, but its rows count {lengths.sum()}: {_REMEDY}"
            )
        axis, row = replace(axis, lengths=lengths), row_of_each(lengths)
    may_jump = name == list(plan.axis_options)[-1] and not axis.options.method.is_label
    decreases = (axis.knots[1:] < axis.knots[:-1]) & (row[1:] == row[:-1])
    if decreases.any() or (axis.repeats().any() and not may_jump):
        raise TableError(f"the knots of {name!r} no longer increase in each row: {_REMEDY}")
    if "alignment" in note:
        keys = dataset[note["keys"]].values if note["keys"] in dataset.variables else None
        axis = replace(axis, alignment=decode_alignment(note["alignment"]), keys=keys)
        if not has_valid_keys(axis):
            raise TableError(f"the aligned axis {name!r} has lost its keys: {_REMEDY}")
    return _on_shared_knots(axis, note["shared"]) if "shared" in note else axis


def _on_shared_knots(axis: HostKnots, shared: list[Any]) -> HostKnots:
    """Rows that were cut from one list of knots, on that list again: unless they have left it."""
    knots = np.array(shared, axis.knots.dtype)
    if axis.lengths is None or not np.isin(axis.knots, knots).all():
        return axis
    # One more row, of all the knots, keeps those that only holes are on.
    rows = np.append(axis.knots, knots), np.append(axis.lengths, len(knots))
    grid = build.with_holes(replace(axis, knots=rows[0], lengths=rows[1]))
    assert grid.present is not None
    return replace(grid, present=grid.present[:-1]).simplified()
