"""The one reading of a part's fields that fits the request: as records, or as dense arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np

from tabulax._base.errors import TableError
from tabulax._io.guards import SORTING, Ambiguous
from tabulax._io.markers import declares_rows, kind_of, may_count
from tabulax._io.read import cf, rows
from tabulax._io.read.candidates import markers
from tabulax._io.read.candidates.flat import flat_rows
from tabulax._io.read.candidates.padded import (
    check_counts,
    count_of,
    count_shown_by,
    counts_about,
    filled_lengths,
    refuse_hidden_padding,
    with_knots_at_zero,
)
from tabulax._io.read.placement import Dims, frame_of, place
from tabulax._io.read.request import Request
from tabulax._io.tree import Field

ROW_NUMBER = "row"
Fields = dict[str, Field]


@dataclass(frozen=True)
class Reading:
    """The axes and then the values, on a frame of `shape`. With one dimension, they are records."""

    fields: Fields
    shape: tuple[int, ...]
    dims: dict[str, Dims]
    description: str
    padded: bool = False
    unused: Fields = field(default_factory=dict)  # of records: one may be a forgotten axis


def reading_of(
    axes: Fields, values: Fields, beside: Fields, own: Fields, request: Request
) -> Reading:
    """Choose how to read `axes` and `values`. Any field `beside` them may mark rows, and the
    part's `own` may by CF attributes.

    When the request names no values, `values` are candidates: those that do not fit are dropped.
    """
    if _has_vectors_as_matrices(axes, values):
        vector = cache(rows.as_vector)
        axes, values, beside = (
            {name: vector(f) for name, f in fields.items()} for fields in (axes, values, beside)
        )
    marks = {n: f for n, f in markers(beside, request.rows).items() if f not in axes.values()}
    axes, values, description = _with_flat_rows(axes, values, own, marks, request)
    last = axes[request.axes[-1]]
    if not last.ragged:
        values = _with_fixed_widths(values, request)

    fields = axes | values
    alike = all(f.shape == last.shape and f.dims == last.dims for f in fields.values())
    if alike and len(last.shape) == 1 and values:
        return _records(fields, last.shape, description, beside)
    frame, dims = frame_of(axes, values, request)
    fields, shape = {name: fields[name] for name in dims}, tuple(frame)
    if len(shape) == 1:
        fields = {n: rows.as_records(f, (*dims[n], None), (*shape, 1)) for n, f in fields.items()}
        return _records(fields, shape, description, beside)
    spans = [dim is not None for dim in dims[request.axes[-1]]]
    if any(f.ragged for f in fields.values()):
        raise TableError("variable-length and fixed-width rows cannot share an axis")
    shared = sum(spans) == 1 and not isinstance(request.rows, str)
    if spans[-1] and (padded := _padded(fields, shape, dims, marks, request, shared)):
        return padded
    return Reading(fields, shape, dims, f"dense arrays of {' x '.join(map(str, shape))}")


def _records(
    fields: Fields, shape: tuple[int, ...], how: str, beside: Mapping[str, Field]
) -> Reading:
    unused = {n: f for n, f in beside.items() if f.is_vector and f.shape == shape}
    unused = {name: own for name, own in unused.items() if own not in fields.values()}
    if not how:
        ragged = any(own.ragged for own in fields.values())
        how = "variable-length rows" if ragged else "a record for each node"
    return Reading(fields, shape, dict.fromkeys(fields, (0,)), how, unused=unused)


def _has_vectors_as_matrices(axes: Fields, values: Fields) -> bool:
    """Tell whether axes of one column or row are plain vectors, rather than a table's few rows."""
    first = next(iter(axes.values()))
    if first.shape[1:] == (1,) and first.shape[0] > 1:
        return True
    thin = any(rows.as_vector(axis) is not axis for axis in axes.values())
    return thin and not any(place(axes, value) for value in values.values())


def _with_fixed_widths(values: Fields, request: Request) -> Fields:
    """Make arrays of variable-length cells that no axis of their own runs along."""
    fixed = {}
    for name, own in values.items():
        if not own.ragged:
            fixed[name] = own
        elif request.values or not np.ptp(own.read().lengths):
            fixed[name] = rows.fixed_width(own, name)
    return fixed


def _with_flat_rows(
    axes: Fields, values: Fields, beside: Mapping[str, Field], marks: Fields, request: Request
) -> tuple[Fields, Fields, str]:
    """Make flat fields ragged, where CF attributes or a marker divide them."""
    (name, last), first = [*axes.items()][-1], axes[request.axes[0]]
    if not last.is_vector or not first.is_vector or (request.rows is False and len(axes) == 1):
        return axes, values, ""
    nestings, leaf = cf.nestings_of(beside), last.dim(0) or ""
    if leaf in nestings and len(axes) == 1:
        refuse_merging(len(nestings[leaf].offsets) - 1, name)
    if leaf in nestings and first.dim(0) != leaf:
        declaring = {own.marker for own in nestings.values()} - set(request.values or ())
        axes = {n: cf.as_rows_of(leaf, own, nestings) for n, own in axes.items()}
        values = {
            n: cf.as_rows_of(leaf, f, nestings) for n, f in values.items() if n not in declaring
        }
        return axes, values, f"CF ragged arrays, by {nestings[leaf].marker!r}"
    if not marks:
        return axes, values, ""
    if len(axes) == 1:
        refuse_merging(row_count(name, last, beside, request, declared=True) or 1, name)
        return axes, values, ""
    pair = {request.axes[0]: first, name: last}
    dense = any(place(pair, own) in ([(0,), (1,)], [(1,), (0,)]) for own in values.values())
    if dense or (first.dim(0) is not None and first.dim(0) == leaf):
        return axes, values, ""

    count, size, chosen = first.shape[0], last.shape[0], isinstance(request.rows, str)
    long_form = count == size and not chosen
    if long_form and request.values:
        marks = {marker: own for marker, own in marks.items() if own not in values.values()}
    try:
        found = flat_rows(name, last, marks, count, chosen, request.row_kind)
    except TableError:
        if not long_form:
            raise
        found = None
    if found is None or (long_form and (np.diff(found.offsets) == 1).all()):
        return axes, values, ""

    def divided(own: Field) -> Field:
        flat = own.shape[:1] == (size,) and not own.ragged
        return rows.split(own, found.offsets, found.order) if flat else own

    axes = {n: f if n != name and f.shape == (count,) else divided(f) for n, f in axes.items()}
    values = {n: divided(own) for n, own in values.items() if own is not marks[found.marker]}
    return axes, values, f"flat values, in rows whose {found.kind} are {found.marker!r}"


def row_count(
    name: str, last: Field, beside: Mapping[str, Field], request: Request, declared: bool = False
) -> int | None:
    """Count the rows of the last axis, if it has rows."""
    if not last.is_vector:
        return last.shape[0] if last.shape else None
    marks, chosen = markers(beside, request.rows), isinstance(request.rows, str)
    if declared and not chosen:
        marks = {marker: own for marker, own in marks.items() if kind_of(marker)}
    try:
        found = flat_rows(name, last, marks, None, chosen, request.row_kind)
    except TableError:
        # A marker with an entry for each record may just be one more column.
        damaged = any(declares_rows(n, name) and f.shape != last.shape for n, f in marks.items())
        if chosen or not declared or damaged:
            raise
        return None
    return None if found is None or (np.diff(found.offsets) == 1).all() else len(found.offsets) - 1


def refuse_merging(count: int, axis: str) -> None:
    if count > 1:
        raise TableError(
            f"{axis!r} has {count} rows: put the axis that tells them apart before it, "
            f"or {ROW_NUMBER!r} to number them"
        )


def _padded(
    fields: Fields,
    shape: tuple[int, ...],
    dims: dict[str, Dims],
    marks: Fields,
    request: Request,
    shared: bool,
) -> Reading | None:
    """Read the frame's last dimension as rows without their padding, and the others as records.

    Rows whose knots are `shared` have no padding, unless a count declares it.
    """
    last, width, chosen = request.axes[-1], shape[-1], isinstance(request.rows, str)
    if chosen and (marker := next(iter(marks), None)) and marks[marker].shape != shape[:-1]:
        raise TableError(
            f"{marker!r} has shape {marks[marker].shape}, but the rows have {shape[:-1]}"
        )
    outer = (*range(len(shape) - 1), None)
    counts = {
        n: rows.as_records(f, outer, shape) for n, f in marks.items() if f.shape == shape[:-1]
    }
    records = {name: rows.as_records(own, dims[name], shape) for name, own in fields.items()}
    knots = records[last] = rows.remembering(records[last])
    beside_knots = [f for f in records.values() if f is not knots and f.shape == knots.shape]
    beside_knots = [own for own in beside_knots if own.numeric]
    likely = {n: f for n, f in counts.items() if may_count(n)}
    if shared:
        declared = {n: f for n, f in likely.items() if declares_rows(n, last)}
        marker = count_shown_by(beside_knots, declared) if beside_knots else None
        if marker is None:
            return None
    else:
        try:
            marker = count_of(last, knots, counts, chosen)
        except Ambiguous:
            # A column that was asked for by name is a count only if the padding proves it.
            asked = fields.values() if request.values else ()
            counts = {n: f for n, f in counts.items() if marks[n] not in asked}
            marker = count_of(last, knots, counts, chosen)
        unsettled = {n: f for n, f in likely.items() if n in counts and knots.numeric}
        marker = marker or count_shown_by([knots, *beside_knots], unsettled)

    def counted(marker: str, name: str, at: np.ndarray | None) -> np.ndarray:
        return check_counts(counts[marker].read((at,)), marker, name, width)

    def filled(at: np.ndarray | None) -> np.ndarray:
        data = knots.read_for(SORTING, (at,))
        lengths = filled_lengths(data, request.fill, knots.storage_fill)
        if request.rows is None and not request.fill and (lengths == width).all():
            refuse_hidden_padding(last, data)
        if 0 in request.fill:
            others = (own.read((at,)) for own in beside_knots)
            return with_knots_at_zero(data, lengths, others, request.fill)
        return lengths

    for name, own in list(records.items()):
        if dims[name][-1] is not None:
            related: Any = counts_about(name, counts) if marker and not chosen else ()
            by = related[0] if len(related) == 1 else marker
            records[name] = rows.unpadded(own, partial(counted, by, name) if by else filled, name)
        elif name == marker and not request.values:
            del records[name]
    how = f"padded rows, {f'counted by {marker!r}' if marker else 'that end in a fill value'}"
    return Reading(records, knots.shape[:1], dict.fromkeys(records, (0,)), how, padded=True)
