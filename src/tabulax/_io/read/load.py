"""Reading the values of a `Reading`, as far as a selection needs them."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from tabulax._arrays import Ragged
from tabulax._base.errors import TableError
from tabulax._base.offsets import offsets_of, row_of_each
from tabulax._build.axes import group
from tabulax._build.repeats import Others, check_repeats
from tabulax._io.formats.arrays import blank
from tabulax._io.guards import SORTING
from tabulax._io.markers import kind_of
from tabulax._io.read.layout import Reading, refuse_merging
from tabulax._io.read.narrow import host_axis, needed_records, needed_slots
from tabulax._io.read.request import Request
from tabulax._io.slots import UnequalRows
from tabulax._io.tree import Columns, Field, Index


class Grid(Columns):
    """Columns of which the axes are knots, and the rest dense arrays over them."""


def load(reading: Reading, request: Request) -> Columns:
    """Read a part as a `Grid`, or as records that may each hold a row."""
    fill = request.sentinels(reading.padded)
    if not request.axes:  # the part is one node, whose values are whole arrays
        columns = read_fields(reading.fields, fill)
        columns.update({name: data[None] for name, data in columns.items()})
        return columns
    index = tuple(_needed(dim, reading, request) for dim in range(len(reading.shape)))
    if len(index) > 1:
        columns = _dense(reading, index, request)
    else:
        columns = _records(reading, index[0], request)
    columns.units = {name: unit for name in columns if (unit := reading.fields[name].unit)}
    return columns


def read_fields(
    fields: Mapping[str, Field], fill: Sequence[Any], rows: np.ndarray | None = None
) -> Columns:
    columns = Columns()
    for name, field in fields.items():
        columns.add(name, blank(field.read((rows,)), fill, field.limit), field.unit)
    return columns


def _needed(dim: int, reading: Reading, request: Request) -> np.ndarray | None:
    """Give the positions along one dimension of the frame that the selection needs."""
    if not request.select:
        return None
    axes = {name: reading.fields[name] for name in request.axes}
    along = {n: axis for n, axis in axes.items() if axis.is_vector and reading.dims[n][dim] == 0}
    if not request.select.keys() & along.keys():
        return None
    last = request.axes[-1]
    if dim > 0 and last in along and request.option("missing", last) == "skip":
        return None  # each row may lack the knots that bracket the range
    return needed_records(request, read_fields(along, request.sentinels(reading.padded)))


def _dense(reading: Reading, index: Index, request: Request) -> Columns:
    shape = [size if at is None else len(at) for size, at in zip(reading.shape, index, strict=True)]
    arrays = {}
    for name, field in reading.fields.items():
        dims = reading.dims[name]
        wanted = {own: at for own, at in zip(dims, index, strict=True) if own is not None}
        data = field.read(tuple(map(wanted.get, range(max(wanted) + 1))))
        data = np.moveaxis(blank(data, request.fill, field.limit), [*wanted], range(len(wanted)))
        arrays[name] = np.expand_dims(data, tuple(k for k, own in enumerate(dims) if own is None))

    def spread(name: str, shape: list[int]) -> np.ndarray:
        return np.broadcast_to(arrays[name], (*shape, *arrays[name].shape[len(shape) :]))

    spans = [[own is not None for own in reading.dims[name]] for name in request.axes]
    if np.array_equal(spans, np.eye(len(shape))) and request.joined_in is None:
        return Grid(
            {n: arrays[n].ravel() if n in request.axes else spread(n, shape) for n in arrays}
        )
    columns, count = Columns(), math.prod(shape[:-1])
    for name, data in arrays.items():
        trailing = data.shape[len(shape) :]
        if reading.dims[name][-1] is None:
            columns[name] = spread(name, [*shape[:-1], 1]).reshape(count, *trailing)
        else:
            if data.shape[: len(shape)] != tuple(shape):
                request.limit.spend(spread(name, shape).nbytes, f"{name!r} for each row")
            values = spread(name, shape).reshape(count * shape[-1], *trailing)
            columns[name] = Ragged(values, shape[-1] * np.arange(count + 1))
    return _without_lone_row(columns, request)


def _records(reading: Reading, rows: np.ndarray | None, request: Request) -> Columns:
    fields, fill, last = reading.fields, request.sentinels(reading.padded), request.axes[-1]
    columns = read_fields({name: fields[name] for name in request.axes}, fill, rows)
    values = {name: field for name, field in fields.items() if name not in columns}
    if not fields[last].ragged:
        columns.update(read_fields(values, fill, rows))
        if reading.unused and request.rows is not False:
            _refuse_forgotten_axis(columns, reading.unused, rows, request)
        return _without_lone_row(columns, request)

    if request.values is None:
        values = {name: field for name, field in values.items() if _belongs_to_rows(name, field)}
    in_rows = columns.only(name for name in columns if fields[name].ragged)
    all_ragged = all(field.ragged or field.is_vector for field in values.values())
    slots = needed_slots(request, in_rows) if all_ragged and len(in_rows[last].values) else None
    if slots is not None:
        columns.update({name: slots.of(data) for name, data in in_rows.items()})
    for name, field in values.items():
        try:
            data = field.load(rows, slots) if slots and field.ragged else field.read((rows,))
            if field.ragged and not np.array_equal(data.offsets, columns[last].offsets):
                raise UnequalRows
        except UnequalRows:
            if request.values:
                raise TableError(
                    f"the rows of {name!r} and {last!r} have unequal lengths"
                ) from None
        else:
            columns[name] = blank(data, fill, field.limit)
    return _without_lone_row(_without_unwritten(columns, request, reading.padded), request)


def _belongs_to_rows(name: str, field: Field) -> bool:
    return field.ragged or (field.is_vector and not (field.dtype.kind in "iu" and kind_of(name)))


def _refuse_forgotten_axis(
    columns: Columns, unread: Mapping[str, Field], rows: np.ndarray | None, request: Request
) -> None:
    """The builder sees only the columns that are read, so look at the rest here."""
    values = {name: data for name, data in columns.items() if name not in request.axes}
    if not values or not all(isinstance(data, np.ndarray) for data in columns.values()):
        return
    last = columns[request.axes[-1]]
    if last.ndim == 1 and (last[1:] > last[:-1]).all():
        return
    request.limit.check_work(SORTING * len(last) * len(request.axes), "sorting the records")
    axes = [host_axis(request, name, columns[name], None) for name in request.axes]
    if axes[-1].options.method.is_line_list:
        return
    parent = np.zeros(len(last), np.int64)
    for axis in axes[:-1]:
        parent = group(axis, parent, int(parent.max(initial=0)) + 1, keep_repeats=False).node
    rest: Others = ((name, field.read((rows,))) for name, field in unread.items())
    if request.values is None:
        rest = chain(rest, values.items())
    check_repeats(axes, parent, values, rest, "name the values and pass rows=False")


def _without_unwritten(columns: Columns, request: Request, padded: bool) -> Columns:
    """Drop padded slots with no knot or value, and rows with no knot or coordinate."""
    knots = columns[request.axes[-1]]
    if padded and knots.values.dtype.kind == "f" and (empty := np.isnan(knots.values)).any():
        in_rows = {name: data.values for name, data in columns.items() if isinstance(data, Ragged)}
        request.limit.check_work(SORTING * empty.size, "dropping unwritten slots")
        for values in in_rows.values():
            if values.dtype.kind == "f":
                empty &= np.isnan(values).all(axis=tuple(range(1, values.ndim)))
        offsets = offsets_of(np.bincount(row_of_each(knots.lengths)[~empty], None, len(knots)))
        columns.update({name: Ragged(values[~empty], offsets) for name, values in in_rows.items()})
    outer = [columns[name] for name in request.axes if not isinstance(columns[name], Ragged)]
    unnamed = [np.isnan(data) if data.dtype.kind == "f" else data == "" for data in outer]
    unwritten = (columns[request.axes[-1]].lengths == 0) & np.any(unnamed, axis=0)
    if unwritten.any():
        columns.update({name: data[~unwritten] for name, data in columns.items()})
    return columns


def _without_lone_row(columns: Columns, request: Request) -> Columns:
    """A table stored in a single record of vectors is that record's elements."""
    first = columns[request.axes[0]]
    if not isinstance(first, Ragged):
        return columns
    if len(request.axes) == 1:
        refuse_merging(len(first), request.axes[0])
    for name, data in columns.items():
        if isinstance(data, Ragged) and not np.array_equal(data.offsets, first.offsets):
            raise TableError(f"the rows of {name!r} and {request.axes[0]!r} differ in length")
        columns[name] = data.values if isinstance(data, Ragged) else data.repeat(first.lengths, 0)
    return columns
