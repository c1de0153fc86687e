"""The rows of flat arrays, from offsets, starts, ends or counts."""

from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

import numpy as np

from tabulax._arrays import Ragged
from tabulax._base.errors import TableError, listing
from tabulax._base.offsets import offsets_of, row_of_each, spans
from tabulax._io.guards import SORTING, Ambiguous
from tabulax._io.markers import declares_rows, is_about, is_general, is_plain, kind_of, pairs_of
from tabulax._io.read.rows import as_marks, whole_numbers
from tabulax._io.tree import Field

# How a marker may be read, by the kind that its name suggests.
_READINGS = {
    "offsets": ("offsets", "starts", "ends"),
    "starts": ("starts", "offsets"),
    "ends": ("ends", "offsets"),
    "counts": ("counts",),
    None: ("offsets", "ends", "counts", "starts"),
}


class Candidate(NamedTuple):
    """One way to divide flat values into rows."""

    marker: str
    kind: str
    offsets: np.ndarray
    order: np.ndarray | None = None  # the elements row by row, where they are not stored so


def flat_rows(
    name: str,
    flat: Field,
    marks: Mapping[str, Field],
    count: int | None,
    chosen: bool,
    kind: str | None = None,
) -> Candidate | None:
    """Find the one way in which `marks` divide a flat field into `count` rows, if there is any."""
    size = flat.shape[0]
    marks = {
        marker: field
        for marker, field in marks.items()
        if field.is_vector
        and field is not flat
        and not (field.dim(0) and field.dim(0) == flat.dim(0))
        if chosen or count is None or field.shape[0] - count in (0, 1)
    }
    declared = list(marks)[:1] if chosen else [m for m in marks if declares_rows(m, name)]
    declared = [marker for marker in declared if is_about(marker, name)] or declared
    pairs = [pair for pair in pairs_of(marks) if not declared or set(pair) & set(declared)]
    if len(pairs) == 1 and count in (None, marks[pairs[0][1]].shape[0]):
        placed = _placed_rows(*pairs[0], marks, size, chosen)
        if placed:
            return placed
    fitting, faults = [], {}
    for marker in declared or marks:
        try:
            fitting += _fitting(marker, marks[marker].read(), size, count, kind)
        except TableError as fault:
            faults[marker] = fault
    if not fitting:
        if declared:
            raise faults[declared[0]]
        return None
    if not declared:
        knots = flat.read_for(SORTING)
        proven = [found for found in fitting if _restarts_at(knots, found)]
        if not proven:
            raise Ambiguous(
                f"{fitting[0].marker!r} could mark the rows of {name!r}, but the knots do not bear "
                f"that out: pass rows={fitting[0].marker!r} if it does, or name the one that does"
            )
        fitting = proven
    first = fitting[0]
    rivals = [found for found in fitting if not np.array_equal(found.offsets, first.offsets)]
    if rivals and rivals[0].marker == first.marker:
        raise Ambiguous(
            f"{first.marker!r} could be the {first.kind} or the {rivals[0].kind} of the rows: pass "
            f"rows={first[:2]} or rows={rivals[0][:2]}"
        )
    if rivals:
        names = listing([first.marker, rivals[0].marker])
        raise Ambiguous(f"any of {names} could mark the rows: choose one with rows=")
    gaps = [marker for marker in faults if is_general(marker) and declared]
    if gaps and "starts" in (first.kind, kind_of(gaps[0])):
        raise TableError(
            f"{first.marker!r} and {gaps[0]!r} disagree about the rows ({faults[gaps[0]]}): pass "
            f"rows={first.marker!r} to go by that alone"
        )
    return first


def _placed_rows(
    first: str, counter: str, marks: Mapping[str, Field], size: int, chosen: bool
) -> Candidate | None:
    """Read rows that each have a start and a count or an end, and so may lie anywhere."""
    starts, counts = (as_marks(marks[own].read()).astype(float) for own in (first, counter))
    is_closed = len(starts) == len(counts) + 1 and (chosen or is_plain(counter))
    if not len(counts) or not (is_closed or len(starts) == len(counts)):
        return None
    starts = starts[: len(counts)]
    order = np.lexsort((counts, starts))
    # Either may count from 1, and an end may be the last element or the one after it.
    lengths = [counts] if kind_of(counter) == "counts" else [counts - starts, counts - starts + 1]
    fitting = []
    for begins, own in product([starts, starts - 1], lengths):
        ends = begins + own
        inside = begins.min() >= 0 and own.min() >= 0 and ends.max() <= size
        apart = (begins[order][1:] >= ends[order][:-1]).all()
        if inside and apart and (begins.min() == 0 or ends.max() == size):
            fitting.append((whole_numbers(begins, first), whole_numbers(own, counter)))
    whole = [(begins, own) for begins, own in fitting if own.sum() == size]
    if fitting and not (whole or chosen):
        raise Ambiguous(
            f"{first!r} and {counter!r} disagree about the rows: pass rows={counter!r} to leave "
            f"out the values between its rows, rows={first!r} to keep them, or rows=False if "
            "neither marks rows"
        )
    if len(fitting) > 1 and not whole:
        raise Ambiguous(
            f"{first!r} and {counter!r} fit in two ways, an element apart: divide what "
            "tx.read_columns(path, rows=False) gives"
        )
    if not fitting:
        return None
    begins, own = (whole or fitting)[0]
    offsets = offsets_of(own)
    found = Candidate(counter, str(kind_of(counter)), offsets)
    if whole and (begins == offsets[:-1]).all():
        return found
    marks[first].limit.spend(2 * 8 * size, "the order of the rows")
    return found._replace(order=spans(begins, own))


def _fitting(
    marker: str, marks: np.ndarray, size: int, count: int | None, given: str | None
) -> list[Candidate]:
    """Give the readings of a marker that fit, or raise the fault of its likeliest."""
    marks, found, faults = whole_numbers(marks, marker), [], []
    kinds = _READINGS[kind_of(marker)]
    for kind in [given] if given else kinds:
        if count in (None, len(marks) - (kind == "offsets")):
            try:
                found.append(Candidate(marker, kind, _offsets(marker, kind, marks, size)))
            except TableError as fault:
                faults.append(fault)
    if not found:
        raise faults[0] if faults else TableError(f"{marker!r} does not mark {count} rows")
    if count is None or found[0].kind == kind_of(marker):
        return found[:1]
    # Any increasing numbers could be starts, so a name that suggests nothing does not mean them.
    return found if kind_of(marker) else [own for own in found if own.kind != "starts"] or found


def _offsets(marker: str, kind: str, marks: np.ndarray, size: int) -> np.ndarray:
    if kind == "counts":
        if (total := marks.sum(dtype=float)) != size:
            raise TableError(
                f"the counts in {marker!r} add up to {total:.0f}, not the {size} values"
            )
        return offsets_of(marks)
    if kind == "ends":
        marks = np.concatenate([[0], marks])
    from_one = len(marks) and marks[0] == 1  # as Fortran counts
    marks = np.append(marks, size + from_one) if kind == "starts" else marks
    try:
        offsets = Ragged(np.broadcast_to(0, size), marks - from_one).offsets
    except TableError as error:
        raise TableError(f"in {marker!r}, {error}") from None
    if offsets[-1] != size:
        raise TableError(f"{marker!r} covers only {offsets[-1]} of the {size} values")
    return offsets


def _restarts_at(knots: np.ndarray, found: Candidate) -> bool:
    """Tell whether knots run one way within these rows, and start again with each."""
    if knots.ndim != 1 or knots.dtype.kind not in "iuf":
        return False
    steps, between = np.diff(knots.astype(float)), np.diff(row_of_each(np.diff(found.offsets))) > 0
    # A full set of offsets, from zero to the end, is no coincidence.
    return any(
        (own[~between] >= 0).all() and (found.kind == "offsets" or (own[between] < 0).all())
        for own in (steps, -steps)
        if own[~between].any()
    )
