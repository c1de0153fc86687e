"""Cutting a table down to ranges and labels, on the host."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tabulax._errors import TableError, listing
from tabulax._host import in_unit
from tabulax._kernels.stencil import CUBICS
from tabulax._ragged.offsets import offsets_of, row_of_each, spans
from tabulax._table.contents import Contents, Level, Points
from tabulax._table.options import check_names


def select(contents: Contents, wanted: Mapping[str, Any]) -> Contents:
    levels, kept = select_nodes(contents, wanted)
    return contents.holding(levels, [values[kept] for values in contents.flat_values])


def select_nodes(
    contents: Contents, wanted: Mapping[str, Any]
) -> tuple[list[Level | Points], np.ndarray]:
    """The levels that remain, and the numbers of the nodes whose values they need.

    Of a ragged level that is not exact, only the rows that remain are looked at: its knots may
    still be in a file.
    """
    check_names("select", wanted, [name for level in contents.levels for name in level.names])
    units = dict(contents.form.units)
    levels: list[Level | Points] = []
    kept = np.zeros(1, np.int64)
    for level, parents in zip(contents.levels, contents.counts, strict=False):
        if isinstance(level, Points):
            if set(level.names) & set(wanted):
                raise TableError(
                    "scattered points cannot be selected: choose them before from_points"
                )
            levels.append(level)
            kept = np.arange(level.count(parents))
            continue
        numbers = None
        if level.lengths is not None and level.rule.method != "exact":
            numbers = spans(offsets_of(level.lengths)[kept], level.lengths[kept])
            level = replace(level, knots=level.knots[numbers], lengths=level.lengths[kept])
            parents, kept = len(kept), np.arange(len(kept))
        keeps = np.ones(len(level.knots), bool)
        if level.name in wanted and len(keeps):
            check_met(level, wanted[level.name], units.get(level.name))
            keeps = knots_kept(level, wanted[level.name], units.get(level.name))
        level, kept = _cut(level, parents, kept, keeps)
        kept = kept if numbers is None else numbers[kept]
        if not len(kept):
            raise TableError(f"the selection {dict(wanted)} leaves no node on {level.name!r}")
        levels.append(_renumbered(level) if level.name in wanted else level)
    return levels, kept


def _cut(
    level: Level, parents: int, kept: np.ndarray, keeps: np.ndarray
) -> tuple[Level, np.ndarray]:
    if level.complete:
        children = kept[:, None] * len(keeps) + np.flatnonzero(keeps)
        return replace(level, knots=level.knots[keeps]), children.ravel()
    parent, index = level.nodes(parents)
    children = np.flatnonzero(np.isin(parent, kept) & keeps[index])
    if level.present is not None:
        level = replace(level, knots=level.knots[keeps], present=level.present[kept][:, keeps])
        return level, children
    lengths = np.bincount(parent[children], minlength=parents)[kept]
    return replace(level, knots=level.knots[children], lengths=lengths), children


def _renumbered(level: Level) -> Level:
    if level.labels is None:
        return level
    used, knots = np.unique(level.knots, return_inverse=True)
    return replace(level, knots=knots, labels=tuple(level.labels[k] for k in used))


def knots_kept(level: Level, wanted: Any, unit: str | None) -> np.ndarray:
    """Which of a level's sorted knots a selection keeps. It may miss them: see `check_met`."""
    if _is_by_label(level, wanted):
        return _matches(level, wanted, unit)[1].max(axis=1, initial=False)
    low, high = _range(level, wanted, unit)
    if level.rule.method in ("exact", "lines"):
        above = level.knots >= low - _rounding(level, low)
        return above & (level.knots <= high + _rounding(level, high))
    return _bracket(level, low, high)


def check_met(level: Level, wanted: Any, unit: str | None) -> None:
    """Refuse a label that the level lacks, or a range that lies beyond it."""
    if level.labels is not None:
        check_names(_what(level), np.ravel(wanted).tolist(), level.labels)
    elif _is_by_label(level, wanted):
        labels, matches = _matches(level, wanted, unit)
        if len(absent := labels[~matches.any(axis=0)]):
            known = listing(np.unique(level.knots))
            raise TableError(f"{_what(level)} names {listing(absent)}, not among {known}")
    else:
        (low, high), first, last = _range(level, wanted, unit), level.knots.min(), level.knots.max()
        early = high + _rounding(level, high) < first
        if early or low - _rounding(level, low) > last:
            end = f"starts at {first:g}" if early else f"ends at {last:g}"
            raise TableError(f"{_what(level)}, {low:g} to {high:g}, misses the axis, which {end}")


def _what(level: Level) -> str:
    return f"the selection on {level.name!r}"


def _is_by_label(level: Level, wanted: Any) -> bool:
    numbered = level.rule.method == "exact" and not isinstance(wanted, tuple)
    return numbered or level.labels is not None


def _matches(level: Level, wanted: Any, unit: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The labels asked for, and which knots are each of them."""
    if level.labels is not None:
        positions = {label: position for position, label in enumerate(level.labels)}
        labels = np.array([positions.get(name, -1) for name in np.ravel(wanted).tolist()], int)
    else:
        labels = _like_knots(level, np.ravel(in_unit(wanted, unit, _what(level))))
    return labels, np.abs(level.knots[:, None] - labels) <= _rounding(level, labels)


def _range(level: Level, wanted: Any, unit: str | None) -> tuple[float, float]:
    what = _what(level)
    ends = list(wanted) if isinstance(wanted, tuple | list) or np.ndim(wanted) else [wanted] * 2
    if len(ends) != 2 or any(map(np.ndim, ends)):
        raise TableError(f"{what} must be a range (low, high), not {wanted!r}")
    low, high = (
        default if end is None else float(_like_knots(level, in_unit(end, unit, what)))
        for end, default in zip(ends, (-np.inf, np.inf), strict=True)
    )
    if not low <= high:
        raise TableError(f"{what} must run from low to high, not from {low:g} to {high:g}")
    return low, high


def _like_knots(level: Level, numbers: Any) -> np.ndarray:
    numbers = np.asarray(numbers)
    if numbers.dtype.kind not in "biuf":
        raise TableError(f"{_what(level)} must be numbers, not {numbers.dtype}")
    with np.errstate(over="ignore"):
        return numbers.astype(level.knots.dtype) if level.knots.dtype.kind == "f" else numbers


def _rounding(level: Level, numbers: Any) -> Any:
    floats = level.knots.dtype.kind == "f"
    return np.nan_to_num(np.abs(numbers), posinf=0) * level.precision if floats else 0


def _bracket(level: Level, low: float, high: float) -> np.ndarray:
    """In each row, the knots that decide the values between `low` and `high`."""
    lengths = np.array([len(level.knots)]) if level.lengths is None else level.lengths
    row = row_of_each(lengths)

    def count(chosen: np.ndarray) -> np.ndarray:
        return np.bincount(row[chosen], minlength=len(lengths))

    first = count(level.knots <= low + _rounding(level, low)) - 1
    last = np.maximum(
        count(level.knots < high - _rounding(level, high)), count(level.knots <= high) - 1
    )
    # A row that ends short of the range's end keeps a segment, to extrapolate as before.
    first = np.where(count(level.knots < high) == lengths, np.minimum(first, lengths - 2), first)
    last = np.where(count(level.knots <= low) == 0, np.maximum(last, 1), last)
    reach = int(level.rule.method in CUBICS)
    position = np.arange(len(row)) - (np.cumsum(lengths) - lengths)[row]
    return (position >= first[row] - reach) & (position <= last[row] + reach)
