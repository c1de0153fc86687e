"""Flat, padded and variable-length fields in one another's form. All stay lazy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tabulax._arrays import Ragged
from tabulax._base.errors import TableError
from tabulax._base.offsets import offsets_of, row_of_each, spans
from tabulax._base.progress import progress
from tabulax._io.guards import MASKING, SORTING
from tabulax._io.slots import Slots, covering
from tabulax._io.tree import Field

Lengths = Callable[[np.ndarray | None], np.ndarray]  # of some rows, or of all


def as_marks(data: np.ndarray) -> np.ndarray:
    """Give 0 for a missing count, whose row was never written, and -1 for what counts nothing."""
    if data.dtype.kind == "U":  # long identifiers with gaps
        return np.full(data.shape, -1)
    return np.nan_to_num(data, nan=0, posinf=-1, neginf=-1)


def whole_numbers(marks: np.ndarray, name: str) -> np.ndarray:
    """Give markers as integers, or refuse them."""
    marks = as_marks(marks)
    bad = np.flatnonzero((marks < 0) | (marks >= 2**62) | (marks != np.floor(marks)))
    if len(bad):
        raise TableError(f"{name!r} marks rows, but its entry {bad[0]} is {marks[bad[0]]}")
    return marks.astype(np.int64)


def split(field: Field, offsets: np.ndarray, order: np.ndarray | None = None) -> Field:
    """Make a flat field ragged. `order` lists its elements row by row, if they interleave."""
    lengths = np.diff(offsets)

    def load(rows: np.ndarray | None, slots: Slots | None = None) -> Ragged:
        if rows is None and slots is None:
            flat = field.read()[: offsets[-1]] if order is None else field.read_for(MASKING)[order]
            return Ragged(flat, offsets)
        chosen = slice(None) if rows is None else rows
        starts, sizes = offsets[:-1][chosen], lengths[chosen]
        count = sizes.sum() if slots is None else len(slots.kept.values)
        field.limit.check_work(SORTING * count, "gathering the rows")
        elements = spans(starts, sizes) if slots is None else slots.among(starts, sizes)
        values = field.read((elements if order is None else order[elements],))
        return Ragged(values, offsets_of(sizes) if slots is None else slots.kept.offsets)

    return field.derive(shape=(len(lengths),), load=load, ragged=True, dims=(), coords={})


def gathered(field: Field, positions: np.ndarray) -> Field:
    """Make a field of another's records at these positions."""

    def load(rows: np.ndarray | None, *rest: Any) -> Any:
        own, order = np.unique(positions if rows is None else positions[rows], return_inverse=True)
        return field.load(own, *rest)[order]

    return field.derive(shape=(len(positions), *field.shape[1:]), load=load, coords={}, chunks=())


def unpadded(field: Field, lengths_of: Lengths, name: str) -> Field:
    """Make a padded field ragged."""
    count, width = field.shape[:2]

    def load(rows: np.ndarray | None, slots: Slots | None = None) -> Ragged:
        lengths = lengths_of(rows)
        if slots is None:
            padded = field.read_for(MASKING, (rows,))
            return Ragged(padded[np.arange(width) < lengths[:, None]], offsets_of(lengths))
        slots.check(lengths)
        wanted = np.zeros((len(lengths), width), bool)
        wanted[row_of_each(slots.kept.lengths), slots.kept.values] = True
        rows = np.arange(count) if rows is None else rows
        pieces = [
            field.read((rows[box], np.arange(width)[cut]))[wanted[box, cut]]
            for box, cut in progress(list(covering(wanted, field.chunk(0))), name)
        ]
        return Ragged(np.concatenate(pieces), slots.kept.offsets)

    return field.derive(shape=(count,), load=load, ragged=True, dims=field.dims[:1], coords={})


def fixed_width(field: Field, name: str) -> Field:
    """Make an array of variable-length rows that are all as long as the first."""
    first = field.read((np.arange(min(field.shape[0], 1)),)).values

    def load(rows: np.ndarray | None, *rest: slice) -> np.ndarray:
        data = field.read((rows,))
        if (data.lengths != len(first)).any():
            raise TableError(
                f"{name!r} has rows of unequal lengths: add the axis that runs along them"
            )
        return data.values.reshape(len(data), *first.shape)[(slice(None), *rest)]

    return field.derive(shape=(*field.shape, *first.shape), load=load, ragged=False)


def as_vector(field: Field) -> Field:
    """Drop the other dimension of a matrix of one column or row, as MATLAB writes vectors."""
    if len(field.shape) != 2 or 1 not in field.shape:
        return field
    dim = int(field.shape[1] != 1)
    return field.derive(
        shape=(field.shape[dim],),
        load=lambda rows: field.read((None, rows) if dim else (rows,)).ravel(),
        dims=field.dims[dim : dim + 1],
        labels=field.labels[dim : dim + 1],
        chunks=(),
    )


def as_records(field: Field, dims: tuple[int | None, ...], shape: tuple[int, ...]) -> Field:
    """Give a field a record for each row of a frame, in whose dimensions it lies as `dims` say."""
    *outer, inner = dims
    if outer == [0] and inner in (1, None):
        return field
    count = int(np.prod(shape[:-1]))
    trailing = [size for own, size in enumerate(field.shape) if own not in dims]
    along = [] if inner is None else [inner]

    def load(rows: np.ndarray | None, *cut: slice) -> np.ndarray:
        rows = np.arange(count) if rows is None else rows
        index: dict[Any, Any] = {inner: np.arange(shape[-1])[cut[0]]} if cut else {}
        picks = {}
        for own, at in zip(outer, np.unravel_index(rows, shape[:-1]), strict=True):
            if own is not None:
                index[own], picks[own] = np.unique(at, return_inverse=True)
        data = field.read_for(MASKING, tuple(map(index.get, range(len(field.shape)))))
        data = np.moveaxis(data, [*picks, *along], range(len(picks) + len(along)))
        return (
            data[tuple(picks.values())]
            if picks
            else np.broadcast_to(data, (len(rows), *data.shape))
        )

    own_shape = (count, *shape[-1:][: len(along)], *trailing)
    return field.derive(shape=own_shape, load=load, dims=(), coords={}, chunks=())


def remembering(field: Field) -> Field:
    """Keep the rows that were last read, for whatever reads them again."""
    last: dict[bytes | None, Any] = {}

    def load(rows: np.ndarray | None, *rest: slice) -> Any:
        key = None if rows is None else rows.tobytes()
        if key not in last and (rest or None not in last):
            if rest:
                return field.load(rows, *rest)
            last.clear()
            last[key] = field.load(rows)
        data = last[key] if key in last else last[None][rows]
        return data[(slice(None), *rest)]

    return field.derive(load=load)
