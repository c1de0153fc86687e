"""A saved table's axes, read and checked."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tabulax._base.arrays import check_positive
from tabulax._base.errors import TableError
from tabulax._build.points import scattered_axes
from tabulax._core.axis import HostAxis
from tabulax._core.knot_axis import HostKnots, has_valid_keys
from tabulax._core.options import as_axis_options
from tabulax._io.store import schema
from tabulax._io.store.blocks import Stored

ArraySource = Callable[[str], Stored]


def open_axes(entries: list[Any], stored: ArraySource) -> list[HostAxis]:
    """Open axes whose sizes fit together. A ragged one's knots may be many, and stay unread."""
    axes: list[HostAxis] = []
    parents = 1
    for entry in entries:
        scattered = "scattered" in entry and not axes
        if "alignment" in entry and entry is not entries[-1]:
            raise TableError("an outer axis is marked as aligned: the file is damaged")
        axes.append(_points(entry, stored) if scattered else _knots(entry, stored, parents))
        parents = axes[-1].count(parents)
    return axes


def _points(entry: schema.PointsEntry, stored: ArraySource) -> HostAxis:
    axes, outside, method = entry["scattered"], entry["outside"], entry.get("method", "linear")
    options = {axis["name"]: as_axis_options(method, outside, axis["scale"]) for axis in axes}
    points = np.stack([stored(axis["knots"]).read() for axis in axes], axis=1)
    simplices = stored(entry["simplices"]).read() if method == "linear" else None
    return scattered_axes(points, options, simplices)


def _knots(entry: schema.KnotsEntry, stored: ArraySource, parents: int) -> HostKnots:
    options = schema.decode_options(entry)
    knots: Any = stored(entry["knots"])
    labels = tuple(map(str, entry["labels"])) if "labels" in entry else None
    axis = HostKnots(entry["name"], options, knots, float(entry["precision"]), labels=labels)
    _require(axis, len(knots.shape) == 1 and 0 <= axis.precision < 1, "is not a list of knots")
    if "counts" in entry:
        lengths = stored(entry["counts"]).read().ravel()
        counted = len(lengths) == parents and lengths.dtype.kind == "i" and (lengths >= 0).all()
        _require(axis, counted, f"does not have a count for each of its {parents} rows")
        total = lengths.sum(dtype=float)
        _require(axis, total == len(knots), f"has {len(knots)} knots, but counts {total:.0f}")
        axis = replace(axis, lengths=lengths.astype(np.int64))
        if "alignment" in entry:
            alignment = schema.decode_alignment(entry["alignment"])
            axis = replace(axis, alignment=alignment, keys=stored(entry["keys"]).read())
            _require(axis, has_valid_keys(axis), "has keys that do not fit its rows")
        return with_knots(axis) if options.method.is_label or axis.alignment else axis
    _require(axis, "alignment" not in entry, "is aligned, but has no rows")
    _require(axis, len(knots) > 0, "has no knots")
    if "present" in entry:
        present = stored(entry["present"]).read()
        _require(axis, present.size == parents * len(knots), "has a mask of another size")
        axis = replace(axis, present=present.reshape(parents, len(knots)).astype(bool))
    return with_knots(axis)


def with_knots(axis: HostKnots) -> HostKnots:
    """Give an axis with its knots in memory, and such as a builder would have made."""
    if isinstance(axis.knots, Stored):
        axis = replace(axis, knots=axis.knots.read())
    knots = axis.knots
    _require(axis, np.isfinite(knots).all(), "has knots that are not finite")
    decreases = np.flatnonzero(knots[1:] < knots[:-1]) + 1
    starts = np.cumsum([0] if axis.lengths is None else axis.lengths)
    _require(axis, np.isin(decreases, starts).all(), "has knots out of order")
    if axis.options.log:
        check_positive(knots, f"axis {axis.name!r}")
    if axis.labels is not None:
        named = knots.dtype.kind in "iu" and ((knots >= 0) & (knots < len(axis.labels))).all()
        _require(axis, named and axis.options.method.is_label, "has knots without a label")
    return axis


def _require(axis: HostKnots, holds: Any, fault: str) -> None:
    if not holds:
        raise TableError(f"axis {axis.name!r} {fault}: the file is damaged")
