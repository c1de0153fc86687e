"""Which records, and which elements of their rows, `select=` needs."""

from dataclasses import replace

import numpy as np

from tabulax._arrays import Ragged
from tabulax._base.errors import TableError
from tabulax._base.offsets import offsets_of, row_blocks, row_of_each
from tabulax._base.units import convert
from tabulax._build.axes import coordinates, group, is_text
from tabulax._core.knot_axis import HostKnots
from tabulax._core.options import as_axis_options, in_effect
from tabulax._io.guards import SORTING
from tabulax._io.read.request import Request
from tabulax._io.slots import Slots
from tabulax._io.tree import Columns
from tabulax._kernels.methods import AxisOptions
from tabulax._ops.select import check_met, knots_kept

_ANY_ROUNDING = 1e-6


def needed_records(
    request: Request, axes: Columns, row: np.ndarray | None = None
) -> np.ndarray | None:
    """The records to read, given the axes that run along them and any `row` that each is in.

    This may be more than is selected, never less: `Table.select` has the last word.
    None stands for all.
    """
    if not request.select.keys() & axes.keys():
        return None
    # A record without a coordinate is read, for the builder to drop or to report.
    keep = np.zeros(len(next(iter(axes.values()))), bool)
    request.limit.check_work(SORTING * len(keep) * len(axes), "selecting the records")
    for data in axes.values():
        keep |= ~np.isfinite(data) if data.dtype.kind == "f" else False
    sound = ~keep if keep.any() else slice(None)
    parent = (np.zeros(len(keep), np.int64) if row is None else row)[sound]
    if not len(parent):
        return None
    wanted, witnesses = np.ones(len(parent), bool), []
    for depth, (name, data) in enumerate(axes.items()):
        axis = host_axis(request, name, data[sound], axes.units.get(name))
        hole = request.option("missing", name) == "hole"
        jumps = name == request.axes[-1] and not axis.options.method.is_label and not hole
        grouping = group(axis, parent, int(parent.max()) + 1, keep_repeats=jumps)
        if name in request.select:
            wanted &= _kept(request, grouping.axis, axes.units.get(name))[grouping.node]
        if hole and (depth or row is not None):
            # One record for each knot, or a hole could close over unseen.
            witnesses.append(np.unique(axis.knots, return_index=True)[1])
        parent = grouping.node
    for records in witnesses:
        wanted[records] = True
    keep[sound] = wanted
    return None if keep.all() else np.flatnonzero(keep)


def needed_slots(request: Request, axes: Columns) -> Slots | None:
    """The elements to read, given the axes that run along rows. None stands for all."""
    if not request.select.keys() & axes.keys():
        return None
    lengths, *others = (data.lengths for data in axes.values())
    if any(not np.array_equal(lengths, other) for other in others):
        return None  # which the builder reports
    offsets, positions, counts = offsets_of(lengths), [], []
    for rows in row_blocks(lengths):
        flat = Columns()
        for name, data in axes.items():
            cut = data.values[offsets[rows.start] : offsets[rows.stop]]
            flat.add(name, cut, axes.units.get(name))
        row = row_of_each(lengths[rows])
        needed = needed_records(request.for_part({}), flat, row)
        needed = np.arange(len(row)) if needed is None else needed
        positions.append(needed - offsets_of(lengths[rows])[row[needed]])
        counts.append(np.bincount(row[needed], minlength=len(lengths[rows])))
    return Slots(lengths, Ragged(np.concatenate(positions), offsets_of(np.concatenate(counts))))


def host_axis(request: Request, name: str, data: np.ndarray, unit: str | None) -> HostKnots:
    if data.ndim != 1:
        raise TableError(f"axis {name!r} must hold single numbers, not vectors")
    given = "exact" if is_text(data) else request.option("method", name) or "linear"
    options = in_effect(as_axis_options(given, request.option("outside", name) or "nan"))
    if options.method.is_line_list and name != request.axes[-1]:
        options = AxisOptions()
    if unit and not is_text(data):
        data = convert(data, unit, (request.joined_in or {}).get(name, unit), repr(name))
    # Whichever way the table comes to round its knots, no fewer are read than it keeps.
    precision = 0 if options.method.interpolates else _ANY_ROUNDING
    return replace(coordinates(name, options, data), precision=precision)


def _kept(request: Request, axis: HostKnots, unit: str | None) -> np.ndarray:
    name, lengths = axis.name, axis.lengths
    assert lengths is not None
    unit = str(request.option("units", name) or (request.joined_in or {}).get(name, unit) or "")
    kept = knots_kept(axis, request.select[name], unit)
    # A row's ends stay if it keeps nothing, so that its parent is still a node; or if it keeps
    # a jump, whose sides depend on which way the row runs.
    row, offsets = row_of_each(lengths), offsets_of(lengths)
    with_ends = lengths > 0
    with_ends[row[kept]] = False
    with_ends[row[kept & axis.repeats()]] = True
    kept[offsets[:-1][with_ends]] = kept[offsets[1:][with_ends] - 1] = True
    try:
        check_met(axis, request.select[name], unit)
    except TableError:
        if request.joined_in is None:
            raise
        if axis.options.method.is_label:  # should no part have it, the error lists them all
            kept[np.unique(axis.knots, return_index=True)[1]] = True
    return kept
