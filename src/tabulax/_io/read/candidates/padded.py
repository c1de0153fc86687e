"""The rows of padded arrays, from counts or from what fills their ends."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tabulax._base.errors import TableError, listing
from tabulax._io.guards import SORTING, Ambiguous
from tabulax._io.markers import declares_rows, is_about, is_general, kind_of
from tabulax._io.read.rows import as_marks, whole_numbers
from tabulax._io.tree import Field


def counts_about(name: str, others: Iterable[str]) -> list[str]:
    return [other for other in others if kind_of(other) == "counts" and is_about(other, name)]


def count_of(name: str, padded: Field, marks: Mapping[str, Field], chosen: bool) -> str | None:
    """Find the column that holds the lengths of a padded field's rows, if there is one."""
    marks = {n: f for n, f in marks.items() if f.shape == padded.shape[:1]}
    own = list(marks)[:1] if chosen else counts_about(name, marks)
    if len(own) == 1 or not marks or len(padded.shape) != 2 or not padded.numeric:
        return own[0] if len(own) == 1 else None
    proven, unproven = {}, []
    for marker in own or marks:
        counts = as_marks(marks[marker].read())
        declared = kind_of(marker) == "counts" and declares_rows(marker, name)
        if _is_padding(padded, counts, declared, named=kind_of(marker) == "counts"):
            proven[counts.astype(float).tobytes()] = marker
        elif declared or (kind_of(marker) == "counts" and is_general(marker)):
            unproven.append(marker)
    if len(proven) > 1:
        raise Ambiguous(
            f"any of {listing(proven.values())} could count {name!r}: choose with rows="
        )
    if unproven and not proven:
        counts = whole_numbers(marks[unproven[0]].read(), unproven[0])
        if (counts > padded.shape[1]).all() and not declares_rows(unproven[0], name):
            return None
        check_counts(counts, unproven[0], name, padded.shape[1])
        raise Ambiguous(
            f"{unproven[0]!r} could count the knots in each row of {name!r}, but the rows run on "
            f"beyond it: pass rows={unproven[0]!r} to cut them, or rows=False to keep them whole"
        )
    return next(iter(proven.values()), None)


def count_shown_by(arrays: Sequence[Field], marks: Mapping[str, Field]) -> str | None:
    """Find a count beyond which each array holds one filler: zero, negative or huge."""
    for marker, mark in marks.items():
        counts, width = as_marks(mark.read()), arrays[0].shape[1]
        cut = np.flatnonzero(counts < width)
        if not len(cut) or counts.min() < 0 or counts.max() > width:
            continue
        beyond = np.arange(width) >= counts[cut, None]
        fillers = (np.unique(array.read_for(SORTING, (cut,))[beyond]) for array in arrays)
        if all(len(own) == 1 and (own[0] <= 0 or own[0] > 1e19) for own in fillers):
            return marker
    return None


def _is_padding(padded: Field, counts: np.ndarray, declared: bool, named: bool) -> bool:
    """Tell whether what lies beyond the counts is padding, rather than more knots."""
    width = padded.shape[1]
    if ((counts < 0) | (counts > width)).any():
        return False
    cut = np.flatnonzero(counts < width)
    if not len(cut):
        return named
    rows, counts = padded.read_for(SORTING, (cut,)).astype(float), counts[cut]
    padding = np.unique(rows[np.arange(width) >= counts[:, None]])
    with np.errstate(invalid="ignore"):
        steps = np.diff(rows, axis=1)
    broken = ~((steps > 0).all(axis=1) | (steps < 0).all(axis=1))
    if declared:
        return len(padding) == 1 or bool(broken.any())
    if len(padding) == 1 and broken.any():
        return named or bool((lengths_before(rows, padding[0]) == counts).all())
    kept = np.where(np.arange(1, width) < counts[:, None], steps, 0)
    return named and bool(broken.all() and ((kept >= 0).all() or (kept <= 0).all()))


def lies_across(mark: Field, field: Field, along: int) -> bool:
    """Tell whether `mark` has an entry for each of the rows that run along a dimension."""
    if field.dim(along) is not None and field.dim(along) in mark.dims:
        return False
    return field.shape[:along] + field.shape[along + 1 :] == mark.shape


def counted_dimension(field: Field, mark: Field) -> int | None:
    """Find an array's first or last dimension to hold knots up to a count, and then a filler."""
    ends = (0, len(field.shape) - 1)
    along = next((dim for dim in ends if lies_across(mark, field, dim)), None)
    if along is None or not field.numeric:
        return None
    rows = np.moveaxis(field.read_for(SORTING), along, -1).astype(float)
    counts = as_marks(mark.read())
    used = np.arange(rows.shape[-1]) < counts[..., None]
    steps = np.diff(np.where(used, rows, 0))[used[..., 1:]]
    are_knots = len(steps) and ((steps > 0).all() or (steps < 0).all())
    fit = are_knots and counts.min() >= 0 and counts.max() <= rows.shape[-1]
    return along if fit and len(np.unique(rows[~used])) == 1 else None


def check_counts(counts: np.ndarray, marker: str, name: str, width: int) -> np.ndarray:
    counts = whole_numbers(counts, marker)
    if (counts > width).any():
        row = np.argmax(counts > width)
        raise TableError(
            f"{marker!r} counts {counts[row]} in row {row}, beyond the width of {name!r}, {width}. "
            "If it is not that column's count, pass rows=False"
        )
    return counts


def lengths_before(padded: np.ndarray, filler: Any) -> np.ndarray:
    """Give each row's length without the run of `filler` that ends it."""
    used = padded == padded if filler != filler else padded != filler
    if not used.size:
        return np.zeros(len(used), np.int64)
    return np.where(used.any(axis=1), used.shape[1] - used[:, ::-1].argmax(axis=1), 0)


def filled_lengths(knots: np.ndarray, fillers: Iterable[Any], storage_fill: Any) -> np.ndarray:
    """Give the lengths of rows that end in NaN, in a filler, or in unwritten storage."""
    if knots.dtype.kind not in "iuf":
        return lengths_before(knots, "")
    fillers = [filler for filler in fillers if not isinstance(filler, str)]
    if storage_fill is not None and _seems_padded(knots, storage_fill).any():
        others = knots[knots != storage_fill]
        if (others > storage_fill).all() or (others < storage_fill).all():
            fillers.append(storage_fill)
    unused = np.isnan(knots)
    for filler in np.array(fillers).astype(np.result_type(knots, 1.0)):
        unused |= knots == filler
    return lengths_before(unused, True)


def with_knots_at_zero(
    knots: np.ndarray, lengths: np.ndarray, values: Iterable[np.ndarray], fillers: Iterable[Any]
) -> np.ndarray:
    """Lengthen the rows that run on to a knot of zero, where the values are not yet padding."""
    if knots.dtype.kind not in "iuf" or knots.shape[1] < 2:
        return lengths
    rows, width, knots = np.arange(len(knots)), knots.shape[1], knots.astype(float)
    steps = np.diff(knots, axis=1)[np.arange(1, width) < lengths[:, None]]
    last, following = knots[rows, lengths - 1], knots[rows, np.minimum(lengths, width - 1)]
    runs_on = (following == 0) & ((last * np.nansum(np.sign(steps)) < 0) | (lengths == 0))
    if not runs_on.any():
        return lengths
    longest = np.max([lengths, *(filled_lengths(own, fillers, None) for own in values)], axis=0)
    # Values that run further have padding of another kind.
    return lengths if (longest > lengths + runs_on).any() else longest


def _seems_padded(knots: np.ndarray, filler: Any) -> np.ndarray:
    """Mark the rows that run one way, and then end in a filler that repeats or does not follow."""
    lengths, width = lengths_before(knots, filler), knots.shape[1]
    with np.errstate(invalid="ignore"):
        steps = np.diff(knots.astype(np.float64), axis=1)
    before = np.where(np.arange(1, width) < lengths[:, None], steps, 0)
    in_order = (before >= 0).all(axis=1) | (before <= 0).all(axis=1)
    turns = (steps > 0).any(axis=1) & (steps < 0).any(axis=1)
    far_off = (
        abs(float(filler)) > 1e6 * np.abs(knots[knots != filler], dtype=float).max(initial=0) > 0
    )
    # A row of one knot turns nowhere, but may run against the others.
    against = (lengths == 1) & (steps[:, :1].sum(axis=1) * np.nansum(np.sign(before)) < 0)
    return in_order & (lengths < width) & (turns | far_off | against | (lengths < width - 1))


def refuse_hidden_padding(name: str, knots: np.ndarray) -> None:
    """Refuse rows of knots that seem to end in padding that nothing declares."""
    if knots.shape[1] < 2 or knots.dtype.kind not in "iuf" or not len(knots):
        return
    for filler in _likely_fillers(knots):
        rows = np.flatnonzero(_seems_padded(knots, filler))
        if len(rows):
            raise TableError(
                f"row {rows[0]} of {name!r} seems padded with {filler:g}: pass fill={filler}, "
                "or name its count column with rows=, or pass rows=False if it is not padded"
            )


def _likely_fillers(knots: np.ndarray) -> Iterator[Any]:
    last, low, high = knots[:, -1], knots.min(), knots.max()
    if low <= 0 and (last == low).sum() > (low % 1 != 0):
        yield low
    if (last == high).any() and not (knots[:, -2] == last).all():
        yield high
