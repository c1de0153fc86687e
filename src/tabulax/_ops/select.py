"""Cutting a table down to ranges and labels, on the host."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tabulax._base.errors import TableError, listing
from tabulax._base.offsets import offsets_of, row_of_each, spans
from tabulax._base.units import in_unit
from tabulax._core.axis import HostAxis
from tabulax._core.host_table import HostTable
from tabulax._core.knot_axis import HostKnots
from tabulax._core.options import check_names


def select(host: HostTable, wanted: Mapping[str, Any]) -> HostTable:
    axes, kept = select_nodes(host, wanted)
    return host.with_nodes(axes, [values[kept] for values in host.flat_values])


def select_nodes(host: HostTable, wanted: Mapping[str, Any]) -> tuple[list[HostAxis], np.ndarray]:
    """The axes that remain, and the numbers of the nodes whose values they need.

    Of a ragged axis that is not exact, only the rows that remain are looked at: its knots may
    still be in a file.
    """
    check_names("select", wanted, [name for axis in host.axes for name in axis.names])
    units = dict(host.metadata.units)
    axes: list[HostAxis] = []
    kept = np.zeros(1, np.int64)
    for any_axis, parents in zip(host.axes, host.counts, strict=False):
        axis = host.knot_axes.get(any_axis.name)
        if axis is None:
            if set(any_axis.names) & set(wanted):
                raise TableError(
                    "scattered points cannot be selected: choose them before from_points"
                )
            axes.append(any_axis)
            kept = np.arange(any_axis.count(parents))
            continue
        numbers = None
        if axis.lengths is not None and not axis.options.method.is_label:
            numbers = spans(offsets_of(axis.lengths)[kept], axis.lengths[kept])
            axis = axis.with_rows(numbers, axis.lengths[kept])
            parents, kept = len(kept), np.arange(len(kept))
        keeps = np.ones(len(axis.knots), bool)
        if axis.name in wanted and len(keeps):
            check_met(axis, wanted[axis.name], units.get(axis.name))
            if not axis.alignment or _blends_between(axes):
                keeps = knots_kept(axis, wanted[axis.name], units.get(axis.name))
        axis, kept = _cut(axis, parents, kept, keeps)
        kept = kept if numbers is None else numbers[kept]
        if not len(kept):
            raise TableError(f"the selection {dict(wanted)} leaves no node on {axis.name!r}")
        axes.append(_renumbered(axis) if axis.name in wanted else axis)
    return axes, kept


def without_knots(host: HostTable, name: str, dropped: np.ndarray) -> HostTable:
    """Leave out some of one axis's knots, and all that lies under them."""
    axes: list[HostAxis] = []
    kept = np.zeros(1, np.int64)
    for axis, parents in zip(host.axes, host.counts, strict=False):
        if own := host.knot_axes.get(axis.name):
            keeps = ~dropped if own.name == name else np.ones(len(own.knots), bool)
            axis, kept = _cut(own, parents, kept, keeps)
        else:
            kept = np.arange(axis.count(parents))
        axes.append(axis)
    return host.with_nodes(axes, [values[kept] for values in host.flat_values])


def _cut(
    axis: HostKnots, parents: int, kept: np.ndarray, keeps: np.ndarray
) -> tuple[HostKnots, np.ndarray]:
    if axis.complete:
        children = kept[:, None] * len(keeps) + np.flatnonzero(keeps)
        return replace(axis, knots=axis.knots[keeps]), children.ravel()
    parent, index = axis.nodes(parents)
    children = np.flatnonzero(np.isin(parent, kept) & keeps[index])
    if axis.present is not None:
        axis = replace(axis, knots=axis.knots[keeps], present=axis.present[kept][:, keeps])
        return axis, children
    lengths = np.bincount(parent[children], minlength=parents)[kept]
    return axis.with_rows(children, lengths), children


def _renumbered(axis: HostKnots) -> HostKnots:
    if axis.labels is None:
        return axis
    used, knots = np.unique(axis.knots, return_inverse=True)
    return replace(axis, knots=knots, labels=tuple(axis.labels[k] for k in used))


def knots_kept(axis: HostKnots, wanted: Any, unit: str | None) -> np.ndarray:
    """Which of an axis's sorted knots a selection keeps. It may miss them: see `check_met`."""
    if _is_by_label(axis, wanted):
        return _matches(axis, wanted, unit)[1].max(axis=1, initial=False)
    low, high = _range(axis, wanted, unit)
    if axis.options.wraps:  # a part of a period would be another period
        return np.ones(len(axis.knots), bool)
    if not axis.options.method.interpolates:
        above = axis.knots >= low - _rounding(axis, low)
        return above & (axis.knots <= high + _rounding(axis, high))
    if axis.keys is not None:
        return _bracket(replace(axis, knots=axis.keys), *_key_range(axis, low, high))
    return _bracket(axis, low, high)


def _blends_between(axes: list[HostAxis]) -> bool:
    """Whether a blend lies between its rows. If not, any node of an aligned row may count."""
    options = [axis.options_of(axis.name) for axis in axes]
    plain = all(o.method.selects or o.method.is_monotone for o in options)
    return plain and all(o.outside != "extrapolate" for o in options)


def _key_range(axis: HostKnots, low: float, high: float) -> tuple[float, float]:
    """The keys at which any blend of aligned rows can lie between `low` and `high`."""
    assert axis.keys is not None and axis.lengths is not None
    starts = offsets_of(axis.lengths)[:-1][axis.lengths > 0]
    keys = axis.keys.astype(np.float64)
    before = np.maximum.reduceat(np.where(axis.knots < low, keys, -np.inf), starts)
    after = np.minimum.reduceat(np.where(axis.knots > high, keys, np.inf), starts)
    return before.min(), after.max()


def check_met(axis: HostKnots, wanted: Any, unit: str | None) -> None:
    """Refuse a label that the axis lacks, or a range that lies beyond it."""
    if axis.labels is not None:
        check_names(_what(axis), [*map(str, np.ravel(wanted).tolist())], axis.labels)
    elif _is_by_label(axis, wanted):
        labels, matches = _matches(axis, wanted, unit)
        absent = labels[~matches.any(axis=0)]
        if len(absent):
            known = listing(np.unique(axis.knots))
            raise TableError(f"{_what(axis)} names {listing(absent)}, not among {known}")
    else:
        (low, high), first, last = _range(axis, wanted, unit), axis.knots.min(), axis.knots.max()
        early = high + _rounding(axis, high) < first
        if (early or low - _rounding(axis, low) > last) and not axis.options.wraps:
            end = f"starts at {first:g}" if early else f"ends at {last:g}"
            raise TableError(f"{_what(axis)}, {low:g} to {high:g}, misses the axis, which {end}")


def _what(axis: HostKnots) -> str:
    return f"the selection on {axis.name!r}"


def _is_by_label(axis: HostKnots, wanted: Any) -> bool:
    numbered = axis.options.method.is_label and not isinstance(wanted, tuple)
    return numbered or axis.labels is not None


def _matches(axis: HostKnots, wanted: Any, unit: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The labels asked for, and which knots are each of them."""
    if axis.labels is not None:
        positions = {label: position for position, label in enumerate(axis.labels)}
        labels = np.array([positions.get(str(name), -1) for name in np.ravel(wanted).tolist()], int)
    else:
        labels = _like_knots(axis, np.ravel(in_unit(wanted, unit, _what(axis))))
    return labels, np.abs(axis.knots[:, None] - labels) <= _rounding(axis, labels)


def _range(axis: HostKnots, wanted: Any, unit: str | None) -> tuple[float, float]:
    what = _what(axis)
    ends = list(wanted) if isinstance(wanted, tuple | list) or np.ndim(wanted) else [wanted] * 2
    if len(ends) != 2 or any(map(np.ndim, ends)):
        raise TableError(f"{what} must be a range (low, high), not {wanted!r}")
    low, high = (
        default if end is None else float(_like_knots(axis, in_unit(end, unit, what)))
        for end, default in zip(ends, (-np.inf, np.inf), strict=True)
    )
    if not low <= high:
        raise TableError(f"{what} must run from low to high, not from {low:g} to {high:g}")
    return low, high


def _like_knots(axis: HostKnots, numbers: Any) -> np.ndarray:
    numbers = np.asarray(numbers)
    if numbers.dtype.kind not in "biuf":
        raise TableError(f"{_what(axis)} must be numbers, not {numbers.dtype}")
    with np.errstate(over="ignore"):
        return numbers.astype(axis.knots.dtype) if axis.knots.dtype.kind == "f" else numbers


def _rounding(axis: HostKnots, numbers: Any) -> Any:
    floats = axis.knots.dtype.kind == "f"
    return np.nan_to_num(np.abs(numbers), posinf=0) * axis.precision if floats else 0


def _bracket(axis: HostKnots, low: float, high: float) -> np.ndarray:
    """In each row, the knots that decide the values between `low` and `high`."""
    lengths = np.array([len(axis.knots)]) if axis.lengths is None else axis.lengths
    row = row_of_each(lengths)

    def count(chosen: np.ndarray) -> np.ndarray:
        return np.bincount(row[chosen], minlength=len(lengths))

    first = count(axis.knots <= low + _rounding(axis, low)) - 1
    last = np.maximum(
        count(axis.knots < high - _rounding(axis, high)), count(axis.knots <= high) - 1
    )
    # A row that ends short of the range's end keeps a segment, to extrapolate as before.
    first = np.where(count(axis.knots < high) == lengths, np.minimum(first, lengths - 2), first)
    last = np.where(count(axis.knots <= low) == 0, np.maximum(last, 1), last)
    reach = axis.options.method.reach
    position = np.arange(len(row)) - (np.cumsum(lengths) - lengths)[row]
    return (position >= first[row] - reach) & (position <= last[row] + reach)
