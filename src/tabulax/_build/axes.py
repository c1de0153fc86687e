"""Sorting records into a table's axes, from outer to inner."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tabulax._base.arrays import check_positive, is_traced
from tabulax._base.errors import TableError, listing, warn
from tabulax._base.offsets import offsets_of, row_of_each
from tabulax._base.precision import float_dtype, precision_of
from tabulax._core.knot_axis import HostKnots
from tabulax._kernels.methods import AxisOptions

_MAX_GRID_NODES = 2**28


def coordinates(
    name: str, options: AxisOptions, data: Any, lengths: np.ndarray | None = None
) -> HostKnots:
    """Make an unsorted axis with a checked knot for each record. Text is numbered in order."""
    if is_traced(data):
        raise TableError(
            f"the knots of {name!r} are traced, but a builder sorts them on the host: build the "
            "table outside jit, or use tabulax.interp"
        )
    data = np.asarray(data)
    if is_text(data):
        names, first, codes = np.unique(data.astype(str), return_index=True, return_inverse=True)
        order = np.argsort(first)
        labels = tuple(names[order].tolist())
        return HostKnots(name, options, np.argsort(order)[codes], 0.0, labels=labels)
    if data.dtype.kind not in "biuf":
        raise TableError(f"axis {name!r} must hold real numbers or text, not {data.dtype}")
    bad = np.flatnonzero(~np.isfinite(data))
    if len(bad):
        row = bad[0] if lengths is None else row_of_each(lengths)[bad[0]]
        kind = "a NaN" if np.isnan(data[bad[0]]) else "an infinite"
        raise TableError(
            f"axis {name!r} has {kind} knot in row {row} ({len(bad)} in all): "
            "fix or drop those records"
        )
    if options.log:
        check_positive(data, f"axis {name!r}")
    knots = data.astype(np.int8) if data.dtype == bool else data
    if options.method.is_label and _are_large_integers(knots):
        knots = knots.astype(np.int64)
    return HostKnots(name, options, knots, precision_of(knots))


def _are_large_integers(labels: np.ndarray) -> bool:
    """Whether floats are whole numbers, such as dates, that only integers can keep apart."""
    if labels.dtype.kind != "f" or not (labels == np.rint(labels)).all():
        return False
    largest = np.abs(labels).max(initial=0)
    dtype = float_dtype()
    return bool(1 / np.finfo(dtype).eps <= largest < 2.0 ** (8 * dtype.itemsize - 1) - 1)


def is_text(data: Any) -> bool:
    if data.dtype.kind == "O":
        return all(isinstance(item, str | bytes) for item in data.ravel())
    return data.dtype.kind in "UST"


@dataclass(frozen=True)
class Grouping:
    """Records sorted under their parents."""

    axis: HostKnots
    node: np.ndarray  # of each record


def group(unsorted: HostKnots, parent: np.ndarray, parents: int, *, keep_repeats: bool) -> Grouping:
    """Make a ragged axis with a node for each distinct knot of a parent, or for each record."""
    knots = unsorted.knots
    order = sorting(knots, parent, parents)
    knots, parent = knots[order], parent[order]
    new = np.ones(len(knots), bool)
    if not keep_repeats:
        new[1:] = (knots[1:] != knots[:-1]) | (parent[1:] != parent[:-1])
    node = np.empty(len(knots), np.int64)
    node[order] = np.cumsum(new) - 1
    lengths = np.bincount(parent[new], minlength=parents)
    return Grouping(replace(unsorted, knots=knots[new], lengths=lengths), node)


def sorting(knots: np.ndarray, parent: np.ndarray, parents: int) -> slice | np.ndarray:
    """Order by parent, then knot. A decreasing row is reversed, so its jumps keep their sides."""
    grouped = bool((parent[1:] >= parent[:-1]).all())
    order = np.arange(len(knots))
    if not grouped:
        order = np.argsort(parent, kind="stable")
        knots, parent = knots[order], parent[order]
    same_row = parent[1:] == parent[:-1]
    steps_down = same_row & (knots[1:] < knots[:-1])
    if not steps_down.any():
        return slice(None) if grouped else order
    steps_up = same_row & (knots[1:] > knots[:-1])
    decreases = np.bincount(parent[1:][steps_down], minlength=parents) > 0
    increases = np.bincount(parent[1:][steps_up], minlength=parents) > 0
    offsets = offsets_of(np.bincount(parent, minlength=parents))
    mirrored = offsets[parent] + offsets[parent + 1] - 1 - np.arange(len(knots))
    within = np.where((decreases & ~increases)[parent], mirrored, np.arange(len(knots)))
    if (decreases & increases).any():
        within = within[np.lexsort((knots[within], parent))]
    return order[within]


def with_holes(axis: HostKnots) -> HostKnots:
    """Put a ragged axis on the union of its knots, with holes where a row lacks one."""
    assert axis.lengths is not None
    union, index = np.unique(axis.knots, return_inverse=True)
    # A jump gives its knot a second place on the grid.
    repeat = _run_positions(axis.repeats())
    places = np.zeros(len(union), np.int64)
    np.maximum.at(places, index, repeat + 1)
    shape = (len(axis.lengths), int(places.sum()))
    if shape[0] * shape[1] > _MAX_GRID_NODES:
        raise TableError(
            f"axis {axis.name!r} has {shape[1]:,} different knots under {shape[0]:,} parents, "
            'which is no grid: use missing="skip", or from_points'
        )
    if not shape[1]:
        return axis
    present = np.zeros(shape, bool)
    present[row_of_each(axis.lengths), offsets_of(places)[index] + repeat] = True
    return replace(axis, knots=np.repeat(union, places), lengths=None, present=present)


def jumps_in_step(axis: HostKnots, only_axis: bool) -> bool:
    """Whether every row that has a repeated knot repeats it: a jump in a grid, not a duplicate."""
    repeats = axis.repeats()
    if not repeats.any():
        return True
    union, index = np.unique(axis.knots, return_inverse=True)
    run = _run_positions(repeats)
    once, twice = (np.bincount(index[run == k], minlength=len(union)) for k in (0, 1))
    return bool(((twice == 0) | ((twice == once) & (only_axis | (once > 1)))).all())


def _run_positions(repeats: np.ndarray) -> np.ndarray:
    position = np.arange(len(repeats))
    return position - np.maximum.accumulate(np.where(repeats, 0, position))


def warn_of_triples(axis: HostKnots) -> None:
    repeats = axis.repeats()
    triples = np.flatnonzero(repeats[1:] & repeats[:-1])
    if len(triples) and not axis.options.method.is_line_list:
        warn(
            f"axis {axis.name!r} has the knot {axis.knots[triples[0]]:g} three or more times in "
            "a row: the first value is used to its left and the last to its right. If these "
            "records differ in another column, name that as an axis too"
        )


def describe(axes: Sequence[HostKnots], record: int) -> str:
    """Format a record's coordinates on unsorted axes, for a message."""

    def shown(axis: HostKnots) -> str:
        knot = axis.knots[record]
        return repr(axis.labels[knot]) if axis.labels else f"{knot:g}"

    return ", ".join(f"{axis.name}={shown(axis)}" for axis in axes)


def differing(first: Any, second: Any) -> np.ndarray:
    """Which records differ between two arrays. NaN agrees with NaN."""
    if is_traced(first, second):
        raise TableError("repeated nodes cannot be compared while their values are traced")
    first, second = np.asarray(first), np.asarray(second)
    differs = (first != second) & ~((first != first) & (second != second))
    return differs.any(axis=tuple(range(1, differs.ndim)))


def conflict(where: str, column: str, suspects: Sequence[str] = ()) -> TableError:
    """Make the error for duplicate nodes. `suspects` may be a forgotten axis."""
    hint = f" ({listing(suspects, 3)} differs between them)" if suspects else ""
    return TableError(
        f"conflicting duplicates: the node at {where} comes more than once, with different values "
        f"of {column!r}. Add the axis that tells them apart to the axes{hint}, or drop one. "
        "Only adjacent records on the last axis make a jump"
    )
