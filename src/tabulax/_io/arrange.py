"""From the fields a user named to what the builders take: a grid, or records with rows."""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations, product
from typing import Any

import numpy as np

from tabulax._errors import TableError, listing, warn
from tabulax._io import delimiters
from tabulax._io.arrays import blank
from tabulax._io.names import absent, attached, match
from tabulax._io.request import Request
from tabulax._io.source import UNDECLARED, Columns, Field, Index
from tabulax._ragged import Ragged

# For each axis, the dimensions of a value array that it runs along.
Placement = list[tuple[int, ...]]
# For each dimension of the table's frame, a field's own dimension; None where it has none.
Dims = tuple[int | None, ...]


class Grid(Columns):
    """Columns of which the axes are knots, and the rest dense arrays over them."""


def arrange(
    axes: dict[str, Field], values: dict[str, Field], others: Mapping[str, Field], request: Request
) -> Columns:
    """Read `axes` and `values`. `others` are the fields beside them, which may mark rows.

    When the request names no values, `values` are candidates: those that do not fit are dropped.
    """
    axes, values = _divide_flat(axes, values, others, request)
    frame, dims = _frame(axes, values, request)
    fields = {name: axes.get(name) or values[name] for name in dims}
    index = tuple(_needed(dim, axes, dims, request) for dim in range(len(frame)))
    row_shape = tuple(frame[:-1])
    frame = [size if at is None else len(at) for size, at in zip(frame, index, strict=True)]
    spanned = [[dim for dim, own in enumerate(dims[name]) if own is not None] for name in axes]
    separate = spanned == [[dim] for dim in range(len(frame))]
    padded = len(frame) > 1 and (len(spanned[-1]) > 1 or isinstance(request.rows, str))
    fill = request.sentinels(padded)
    columns = Grid() if separate and len(frame) > 1 and request.dense and not padded else Columns()
    for name, field in fields.items():
        columns.add(name, blank(_read(field, dims[name], index), fill), field.unit)
    if isinstance(columns, Grid):
        for name, data in columns.items():
            shape = (*frame, *data.shape[len(frame) :])
            columns[name] = data.ravel() if name in axes else np.broadcast_to(data, shape)
        return columns
    if len(frame) > 1:
        counts = _count_columns(others, row_shape, index, request) if padded else {}
        _fold(columns, frame, dims, [*axes], counts, request)
    _settle_rows(columns, [*axes], request)
    return columns


def chosen_marker(others: Mapping[str, Field], request: Request) -> str | None:
    if not isinstance(request.rows, str):
        return None
    name = match(request.rows, others)
    if name is None or not others[name].numeric or not others[name].shape:
        raise absent(request.rows, others, "rows= names no column of numbers:")
    return name


def _divide_flat(
    axes: dict[str, Field], values: dict[str, Field], others: Mapping[str, Field], request: Request
) -> tuple[dict[str, Field], dict[str, Field]]:
    """Make flat fields ragged, where offsets, ends or counts lie beside them."""
    *outer, (name, last) = axes.items()
    if not outer or not last.is_vector or request.rows is False or not outer[0][1].is_vector:
        return axes, values
    first, size = outer[0][1], last.shape[0]
    count = first.shape[0]
    same_dimension = first.dim(0) is not None and first.dim(0) == last.dim(0)
    dense = any(
        _place({outer[0][0]: first, name: last}, value) in ([(0,), (1,)], [(1,), (0,)])
        for value in values.values()
    )
    chosen = chosen_marker(others, request)
    if same_dimension or dense:
        return axes, values
    spare = {key: field for key, field in others.items() if field not in axes.values()}
    if count == size and not chosen:
        # This reads as long form too, so only a marker that is named as one and fits counts.
        unasked = {k: f for k, f in spare.items() if not request.values or f not in values.values()}
        spare = delimiters.plain_markers(unasked, size, count)
    found = delimiters.find_offsets(spare, name, size, count, chosen)
    if found is None:
        return axes, values

    def divided(field: Field) -> Field:
        flat = field.shape[:1] == (size,) and not field.ragged
        return delimiters.split(field, found[1]) if flat else field

    per_row = {key for key, field in outer if field.shape == (count,)}
    return (
        {key: field if key in per_row else divided(field) for key, field in axes.items()},
        {key: divided(field) for key, field in values.items() if field is not others[found[0]]},
    )


def _frame(
    axes: dict[str, Field], values: dict[str, Field], request: Request
) -> tuple[list[int], dict[str, Dims]]:
    """The sizes of the dimensions that the axes span, and how each field lies in them."""
    placed = {name: _place(axes, value) for name, value in values.items()}
    fitting = {name: placement for name, placement in placed.items() if placement}
    if not fitting:
        raise _misfit(axes, values)
    lead = max(fitting, key=lambda name: len(_order(fitting[name])))
    if request.rows is None:
        _warn_of_guessed_order(axes, lead, values[lead], fitting[lead])
    order = _order(fitting[lead])
    frame = [values[lead].shape[dim] for dim in order]
    dims: dict[str, Dims] = {
        name: tuple(own.index(dim) if dim in own else None for dim in order)
        for name, own in zip(axes, fitting[lead], strict=True)
    }
    first, outermost = next(iter(axes.items()))
    for name, value in values.items():
        own = _order(fitting.get(name, []))
        if [value.shape[dim] for dim in own] == frame and _same_axes(axes, value):
            dims[name] = tuple(own)
        elif value.is_vector and outermost.is_vector and _place({first: outermost}, value):
            if request.values or any(len(spans) > 1 for spans in fitting[lead]):
                dims[name] = (0, *[None] * (len(frame) - 1))
        elif request.values:
            raise _misfit(axes, {name: value})
    return frame, dims


def _order(placement: Placement) -> list[int]:
    return list(dict.fromkeys(dim for spans in placement for dim in spans))


def _warn_of_guessed_order(
    axes: dict[str, Field], name: str, value: Field, placement: Placement
) -> None:
    """Two axes that could trade dimensions would, the wrong way round, transpose the table."""
    placed = dict(zip(axes, placement, strict=True))
    # Axes that share a dimension are a table of parameters, which has a record for each row.
    alone = [axis for axis in axes if placement.count(placed[axis]) == 1]
    for pair in combinations(alone, 2):
        if all(
            placed[theirs] in _options(mine, axes[mine], value) and axes[mine].shape != (1,)
            for mine, theirs in (pair, pair[::-1])
        ):
            warn(
                f"the axes {listing(pair)} are equally long, and the file does not say which "
                f"dimension of {name!r} is which: they are taken in this order, slowest first. "
                "Swap them if that is wrong, and pass rows=False to confirm the order"
            )
            return


def _place(axes: dict[str, Field], value: Field) -> Placement | None:
    """Where the axes lie in an array: by the names of dimensions, else by size, else in order."""
    options = [_options(name, axis, value) for name, axis in axes.items()]

    def consistent(placement: Placement) -> bool:
        named = {
            (axis.dim(own), dim)
            for axis, spans in zip(axes.values(), placement, strict=True)
            for own, dim in enumerate(spans)
            if axis.dim(own)
        }
        return len(named) == len({name for name, _ in named})

    in_order: Placement = [(dim,) for dim in range(len(axes))]
    if all(at in known for at, known in zip(in_order, options, strict=True)) and consistent(
        in_order
    ):
        return in_order
    placements = filter(consistent, map(list, product(*options)))
    return max(placements, key=lambda placement: len(_order(placement)), default=None)


def _options(name: str, axis: Field, value: Field) -> Placement:
    """Where an axis could lie in an array. A dimension that bears its name settles it."""
    fitting, short = list(_positions(axis, value)), name.rpartition("/")[2].casefold()
    named = [
        (dim,)
        for names in (value.dims, value.labels)
        for dim, own in enumerate(names)
        if own and own.casefold() == short
    ]
    return [spans for spans in fitting if spans in named] or fitting


def _positions(axis: Field, value: Field) -> Iterator[tuple[int, ...]]:
    def fits(own: int, dim: int) -> bool:
        mine, theirs = axis.dim(own), value.dim(dim)
        if axis.shape[own] != value.shape[dim]:
            return False
        if mine is not None and mine in value.dims:
            return mine == theirs
        return not all(name and not name.startswith(UNDECLARED) for name in (mine, theirs))

    if axis.shape and all(dim and dim in value.dims for dim in axis.dims or [None]):
        declared = tuple(value.dims.index(dim) for dim in axis.dims)
        if tuple(value.shape[dim] for dim in declared) == axis.shape:
            yield declared
            return
    for spans in combinations(range(len(value.shape)), len(axis.shape)):
        if spans and all(fits(own, dim) for own, dim in enumerate(spans)):
            yield spans


def _same_axes(axes: dict[str, Field], value: Field) -> bool:
    """Whether the axes attached to an array, if it has any, are the ones in use."""
    pairs = ((attached(name, value), axis) for name, axis in axes.items())
    return all(
        own is None or own is axis or np.array_equal(own.read(), axis.read()) for own, axis in pairs
    )


def _misfit(axes: dict[str, Field], values: dict[str, Field]) -> TableError:
    def shapes(fields: dict[str, Field]) -> str:
        return ", ".join(f"{name!r} {field.shape}" for name, field in [*fields.items()][:12])

    return TableError(
        f"the axes {shapes(axes)} do not fit {shapes(values) or 'any other column'}. If another "
        "column marks the rows, name it with rows=; tx.read_columns gives the columns as they are"
    )


def _needed(
    dim: int, axes: dict[str, Field], dims: dict[str, Dims], request: Request
) -> np.ndarray | None:
    """The positions along one dimension of the frame that the selection needs."""
    along = {name: axis for name, axis in axes.items() if axis.is_vector and dims[name][dim] == 0}
    if not request.select.keys() & along.keys():
        return None
    if request.skips and dim > 0 and [*axes][-1] in along:
        return None  # each row may lack the knots that bracket the range
    return request.needed(
        [
            (name, blank(axis.read(), request.sentinels(True)), axis.unit)
            for name, axis in along.items()
        ]
    )


def _read(field: Field, dims: Dims, index: Index) -> Any:
    """A field with the frame's dimensions first, of size one where it lacks them."""
    wanted = {own: at for own, at in zip(dims, index, strict=True) if own is not None}
    data = field.read(tuple(wanted.get(own) for own in range(max(wanted) + 1)))
    if field.ragged:
        if len(dims) > 1:
            raise TableError("variable-length and fixed-width rows cannot share an axis")
        return data
    data = np.moveaxis(data, [*wanted], range(len(wanted)))
    return np.expand_dims(data, tuple(dim for dim, own in enumerate(dims) if own is None))


def _count_columns(
    others: Mapping[str, Field], shape: tuple[int, ...], index: Index, request: Request
) -> dict[str, np.ndarray]:
    """The columns that might hold the lengths of padded rows."""
    if request.rows is False:
        return {}
    chosen = chosen_marker(others, request)
    if chosen and others[chosen].shape != shape:
        raise TableError(f"{chosen!r} has shape {others[chosen].shape}, but the rows have {shape}")
    bare = delimiters.markers(others)
    return {
        name: field.read(index[:-1]).ravel()
        for name, field in ({chosen: others[chosen]} if chosen else others).items()
        if field.shape == shape and not field.ragged
        if chosen or name in bare or field.dtype.kind in "iu"
    }


def _fold(
    columns: Columns,
    frame: list[int],
    dims: dict[str, Dims],
    axes: list[str],
    counts: dict[str, np.ndarray],
    request: Request,
) -> None:
    """Make the frame's last dimension the rows, without padding, and the others the records."""
    count, width = math.prod(frame[:-1]), frame[-1]
    for name, data in columns.items():
        trailing = data.shape[len(frame) :]
        data = np.broadcast_to(data, (*frame, *trailing)) if width else data
        along_row = dims[name][-1] is not None
        data = data if along_row else data[(slice(None),) * (len(frame) - 1) + (0,)]
        columns[name] = data.reshape(count, *[width] * along_row, *trailing)
    in_rows = [name for name in columns if dims[name][-1] is not None]
    shared = sum(own is not None for own in dims[axes[-1]]) == 1
    marker, used = None, np.ones((count, width), bool)
    if axes[-1] in in_rows and (counts or not shared):
        marker, used = _used_slots(axes, columns, in_rows, counts, request)
    for name in in_rows:
        own = [other for other in counts if delimiters.kind_of(other) == "counts"]
        own = [other for other in own if delimiters.is_about(other, name)]
        slots = used
        if marker and len(own) == 1 and marker not in own and name != axes[-1]:
            slots = delimiters.within(counts[own[0]], own[0], name, width)
        columns[name] = delimiters.keep_slots(columns[name], slots)
    if request.values is None and marker and marker not in axes:
        columns.pop(marker, None)


def _used_slots(
    axes: list[str],
    columns: Columns,
    in_rows: list[str],
    counts: dict[str, np.ndarray],
    request: Request,
) -> tuple[str | None, np.ndarray]:
    """The count column of the last axis, if it has one, and the slots that are not padding."""
    name, knots = axes[-1], columns[axes[-1]]
    width = knots.shape[1]
    if knots.dtype.kind not in "iuf":
        return None, knots != ""
    # A column that was asked for by name is a count only if the padding proves it.
    asked = {other.casefold() for other in (*axes, *(request.values or ()))}
    trusted = {
        other: lengths
        for other, lengths in counts.items()
        if other.casefold() not in asked or delimiters.explains(lengths, knots)
    }
    chosen = isinstance(request.rows, str)
    marker = next(iter(counts), None) if chosen else delimiters.find_count(name, knots, trusted)
    if marker:
        return marker, delimiters.within(counts[marker], marker, name, width)
    lengths = delimiters.lengths_before(knots, 0 if 0 in request.fill else np.nan)
    if request.rows is None and not request.fill and (lengths == width).all():
        delimiters.refuse_hidden_padding(name, knots)
    void = [np.isnan(columns[other]) for other in in_rows if columns[other].dtype.kind == "f"]
    void = [mask.all(axis=tuple(range(2, mask.ndim))) for mask in void]
    unwritten = np.isnan(knots) & np.all(void, axis=0)
    return None, (np.arange(width) < lengths[:, None]) & ~unwritten


def _settle_rows(columns: Columns, axes: list[str], request: Request) -> None:
    """Drop what cannot belong to the last axis's rows, and records that were never written."""
    last = columns[axes[-1]]
    if request.values is None:
        for name in [name for name in columns if name not in axes]:
            data = columns[name]
            if isinstance(data, Ragged):
                belongs = isinstance(last, Ragged) and np.array_equal(data.offsets, last.offsets)
            else:
                marks = data.dtype.kind in "iu" and delimiters.kind_of(name)
                belongs = not isinstance(last, Ragged) or (data.ndim == 1 and not marks)
            if not belongs:
                del columns[name]
    if not isinstance(last, Ragged):
        return
    outer = [columns[name] for name in axes if not isinstance(columns[name], Ragged)]
    unnamed = [np.isnan(data) if data.dtype.kind == "f" else data == "" for data in outer]
    unwritten = (last.lengths == 0) & np.any(unnamed, axis=0)
    if unwritten.any():
        columns.update({name: data[~unwritten] for name, data in columns.items()})
