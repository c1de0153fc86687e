"""Where rows begin and end: the only place that looks for offsets, counts and padding.

A marker is taken if its name declares it, or if the knots bear it out. Else the user must choose.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from tabulax._arrays import Ragged
from tabulax._base.errors import TableError, listing
from tabulax._base.offsets import offsets_of, row_of_each, spans
from tabulax._io.guards import error_context
from tabulax._io.markers import declares_rows, is_about, is_general, is_plain, kind_of, pairs_of
from tabulax._io.names import absent, match, scalar_attr
from tabulax._io.read.rows import split, whole_numbers
from tabulax._io.slots import Slots
from tabulax._io.tree import Field, Node

_CONTENT = ("flattened_data", "values", "data", "content")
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


class Ambiguous(TableError):
    """A column could mark the rows, but nothing shows that it does."""


def markers(fields: Mapping[str, Field], rows: str | bool | None) -> dict[str, Field]:
    """Give the column that `rows=` names and then its starts, or else all that could mark rows."""
    if isinstance(rows, str):
        name = match(rows, fields)
        if not name or not fields[name].numeric or not fields[name].shape:
            return {}
        starts = [first for first, own in pairs_of(markers(fields, None)) if own == name]
        return {marker: fields[marker] for marker in (name, *starts)}
    return {
        name: field
        for name, field in fields.items()
        if field.dtype.kind in "iu" or (field.dtype.kind == "f" and is_general(name))
        if rows is None and field.shape and not field.ragged
    }


def mark_rows(root: Node, rows: str | bool | None) -> None:
    """Settle the rows that are the same whichever axes are asked for."""
    if isinstance(rows, str) and not any(markers(node.fields, rows) for node in root.walk()):
        known = (name for node in root.walk() for name in node.fields)
        raise absent(rows, known, "rows= names no column of numbers:")
    if rows is not False:
        _fold_groups(root)
        for node in root.walk():
            for name, field in node.fields.items():
                if field.ragged:
                    node.fields[name] = _cut_to_counts(name, field, node.fields, rows)


def _fold_groups(node: Node) -> None:
    """Turn each group that is only values and their marker into one ragged field."""
    kept = []
    for child in node.children:
        _fold_groups(child)
        content = [name for name in child.fields if name in _CONTENT]
        marks = (
            {n: f for n, f in markers(child.fields, None).items() if kind_of(n)} if content else {}
        )
        flat = child.fields[content[0]] if len(content) == len(marks) == 1 else None
        if (
            child.children
            or len(child.fields) != 2
            or not flat
            or not flat.is_vector
            or flat.dim(0)
        ):
            kept.append(child)
            continue
        name = child.path.rpartition("/")[2]
        with error_context(child.path):
            found = flat_rows(name, flat, marks, None, chosen=True)
        assert found is not None
        unit = flat.unit or scalar_attr("units", child.attrs)
        aliases = (f"{name}/{content[0]}",)
        node.fields[name] = split(flat, found.offsets, found.order).derive(
            unit=unit, aliases=aliases
        )
    node.children = kept


def _cut_to_counts(name: str, field: Field, fields: Mapping[str, Field], rows: Any) -> Field:
    """Leave out of variable-length rows what lies beyond the count that is named after them."""
    marks = {n: f for n, f in markers(fields, rows).items() if f.shape == field.shape}
    own = list(marks)[:1] if rows else counts_about(name, marks)
    if len(own) != 1:
        return field
    marker, column = own[0], marks[own[0]]

    def load(rows: np.ndarray | None, slots: Slots | None = None) -> Ragged:
        counts = whole_numbers(column.read((rows,)), marker)
        if slots is not None:
            slots.check(counts)
            return field.load(rows, replace(slots, counted=True))
        data = field.read((rows,))
        if (counts > data.lengths).any():
            row = np.argmax(counts > data.lengths)
            raise TableError(
                f"{marker!r} counts {counts[row]} in row {row if rows is None else rows[row]}, "
                f"but {name!r} has only {data.lengths[row]} there"
            )
        if (counts == data.lengths).all():
            return data
        return Ragged(data.values[spans(data.offsets[:-1], counts)], offsets_of(counts))

    return field.derive(load=load)


def counts_about(name: str, others: Iterable[str]) -> list[str]:
    return [other for other in others if kind_of(other) == "counts" and is_about(other, name)]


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
        knots = flat.read()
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
    starts, counts = (marks[marker].read().astype(float) for marker in (first, counter))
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
    in_order = whole and (begins == offsets[:-1]).all()
    return Candidate(
        counter, str(kind_of(counter)), offsets, None if in_order else spans(begins, own)
    )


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


def count_of(name: str, padded: Field, marks: Mapping[str, Field], chosen: bool) -> str | None:
    """Find the column that holds the lengths of a padded field's rows, if there is one."""
    marks = {n: f for n, f in marks.items() if f.shape == padded.shape[:1]}
    own = list(marks)[:1] if chosen else counts_about(name, marks)
    if len(own) == 1 or not marks or len(padded.shape) != 2 or not padded.numeric:
        return own[0] if len(own) == 1 else None
    proven, unproven = {}, []
    for marker in own or marks:
        counts = np.nan_to_num(marks[marker].read())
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
        counts, width = mark.read(), arrays[0].shape[1]
        cut = np.flatnonzero(counts < width)
        if not len(cut) or counts.min() < 0 or counts.max() > width:
            continue
        beyond = np.arange(width) >= counts[cut, None]
        fillers = (np.unique(array.read((cut,))[beyond]) for array in arrays)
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
    rows, counts = padded.read((cut,)).astype(float), counts[cut]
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
