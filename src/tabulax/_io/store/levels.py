"""A saved table's levels, read and checked."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tabulax._build.points import points_level
from tabulax._errors import TableError
from tabulax._host import check_positive
from tabulax._io.store.blocks import Stored
from tabulax._kernels.stencil import Rule
from tabulax._table.contents import Level, Points
from tabulax._table.options import choice

Entry = dict[str, Any]
Opener = Callable[[str], Stored]


def open_levels(entries: list[Entry], stored: Opener) -> list[Any]:
    """Levels whose sizes fit together. The knots of a ragged one may be many, and stay unread."""
    levels: list[Level | Points] = []
    parents = 1
    for entry in entries:
        scattered = "scattered" in entry and not levels
        levels.append(_points(entry, stored) if scattered else _level(entry, stored, parents))
        parents = levels[-1].count(parents)
    return levels


def _points(entry: Entry, stored: Opener) -> Points:
    axes, outside = entry["scattered"], choice("outside", entry["outside"])
    rules = {axis["name"]: Rule("linear", outside, choice("scale", axis["scale"])) for axis in axes}
    points = np.stack([stored(axis["knots"]).read() for axis in axes], axis=1)
    return points_level(points, rules, stored(entry["simplices"]).read())


def _level(entry: Entry, stored: Opener, parents: int) -> Level:
    rule = Rule(*(choice(option, entry[option]) for option in ("method", "outside", "scale")))
    knots: Any = stored(entry["knots"])
    labels = tuple(map(str, entry["labels"])) if "labels" in entry else None
    level = Level(entry["name"], rule, knots, float(entry["precision"]), labels=labels)
    _require(level, len(knots.shape) == 1 and 0 <= level.precision < 1, "is not a list of knots")
    if "counts" in entry:
        lengths = stored(entry["counts"]).read().ravel()
        counted = len(lengths) == parents and lengths.dtype.kind == "i" and (lengths >= 0).all()
        _require(level, counted, f"does not have a count for each of its {parents} rows")
        total = lengths.sum(dtype=float)
        _require(level, total == len(knots), f"has {len(knots)} knots, but counts {total:.0f}")
        level = replace(level, lengths=lengths.astype(np.int64))
        return with_knots(level) if rule.method == "exact" else level
    _require(level, len(knots) > 0, "has no knots")
    if "present" in entry:
        present = stored(entry["present"]).read()
        _require(level, present.size == parents * len(knots), "has a mask of another size")
        level = replace(level, present=present.reshape(parents, len(knots)).astype(bool))
    return with_knots(level)


def is_unread(level: Any) -> bool:
    return isinstance(level, Level) and isinstance(level.knots, Stored)


def with_knots(level: Any) -> Any:
    """A level with its knots in memory, and such as a builder would have made."""
    if isinstance(level, Points):
        return level
    level = replace(level, knots=level.knots.read()) if is_unread(level) else level
    knots = level.knots
    _require(level, np.isfinite(knots).all(), "has knots that are not finite")
    falls = np.flatnonzero(knots[1:] < knots[:-1]) + 1
    starts = np.cumsum([0] if level.lengths is None else level.lengths)
    _require(level, np.isin(falls, starts).all(), "has knots out of order")
    if level.rule.log:
        check_positive(knots, f"axis {level.name!r}")
    if level.labels is not None:
        named = knots.dtype.kind in "iu" and ((knots >= 0) & (knots < len(level.labels))).all()
        _require(level, named and level.rule.method == "exact", "has knots without a label")
    return level


def _require(level: Level, holds: Any, fault: str) -> None:
    if not holds:
        raise TableError(f"axis {level.name!r} {fault}: the file is damaged")
