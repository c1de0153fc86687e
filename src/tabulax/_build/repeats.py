"""Repeated knots: a jump in a row, conflicting records, or a sign of a forgotten axis."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabulax._base.arrays import is_traced
from tabulax._base.errors import TableError
from tabulax._build import axes as build
from tabulax._core.knot_axis import HostKnots

# Other columns by name, each with an entry for every record. They are read only when needed.
Others = Iterable[tuple[str, np.ndarray]]


def check_repeats(
    axes: Sequence[HostKnots],
    parent: np.ndarray,
    values: Mapping[str, Any],
    others: Others = (),
    remedy: str = "leave that column out",
) -> bool:
    """Check the records on the last of some unsorted axes, and return whether any make a jump.

    A repeated knot is a jump only if its records are adjacent, since their order tells its sides.
    `remedy` tells a user how to insist that another column is no axis.
    """
    last = axes[-1]
    records = _Records.of(last.knots, parent)
    if records is None:
        return False
    first, second = records.pairs()
    differs = {name: _differing(data, first, second) for name, data in values.items()}
    unequal = np.any(list(differs.values()), axis=0)
    apart = np.abs(records.place[first] - records.place[second]) > 1
    conflicts = unequal & (apart | last.options.method.is_label)
    if conflicts.any():
        pair = np.argmax(conflicts)
        column = next(name for name, where in differs.items() if where[pair])
        names = telling_apart(others, first[conflicts], second[conflicts])
        raise build.conflict(build.describe(axes, first[pair]), column, names)

    interleaved = unequal.sum() >= max(2, len(parent) / 4)
    if not interleaved and not records.reverses:
        others = ()
    for name, data in others:
        group = _numbered(data)
        if group is None or 2 * (group.max() + 1) > len(group):
            continue
        if (interleaved and records.alternate(group)) or records.overlap(group):
            raise TableError(
                f"the records along {last.name!r} form a row for each value of {name!r}, and would "
                f"be shuffled into one: add {name!r} to the axes, before {last.name!r}. If they "
                f"are one row, {remedy}"
            )
    return bool(len(first) and (unequal.any() or not apart.any()))


def telling_apart(others: Others, first: np.ndarray, second: np.ndarray) -> list[str]:
    """The columns most like a forgotten axis: few values, which differ within these pairs."""
    counts = {}
    for name, data in others:
        group = _numbered(data)
        if group is not None and (group[first] != group[second]).any():
            counts[name] = group.max()
    fewest = min(counts.values(), default=0)
    return [name for name, count in counts.items() if count == fewest]


def _differing(data: Any, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if is_traced(data):
        return np.ones(len(first), bool)
    data = np.asarray(data)
    return build.differing(data[first], data[second])


def _numbered(data: np.ndarray) -> np.ndarray | None:
    """A column's distinct values as 0, 1, 2..., if it could be an axis."""
    if data.ndim != 1 or not (data.dtype.kind in "biuf" or build.is_text(data)):
        return None
    return np.unique(data, return_inverse=True)[1]


@dataclass(frozen=True)
class _Records:
    """The records of rows whose knots do not all strictly increase or strictly decrease."""

    knots: np.ndarray
    parent: np.ndarray
    place: np.ndarray  # of each record, when they are grouped by parent in the order given
    order: np.ndarray  # that sorts them by parent, then knot
    reverses: bool  # some row both increases and decreases

    @classmethod
    def of(cls, knots: np.ndarray, parent: np.ndarray) -> "_Records | None":
        grouped = np.argsort(parent, kind="stable")
        up, down, repeats = _steps(knots[grouped], parent[grouped])
        reverses = bool((up & down).any())
        if not (reverses or repeats.any()):
            return None
        return cls(knots, parent, np.argsort(grouped), np.lexsort((knots, parent)), reverses)

    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Each record that has the parent and the knot of another, and that other."""
        first, second = self.order[:-1], self.order[1:]
        same = self.knots[first] == self.knots[second]
        same &= self.parent[first] == self.parent[second]
        return first[same], second[same]

    def alternate(self, group: np.ndarray) -> bool:
        """Whether the groups take turns at the repeated knots, as rows sorted by knot do."""
        first, second = self.pairs()
        # A step function changes at its jumps too, but nowhere else.
        changes = np.count_nonzero(np.diff(group[self.order]))
        return bool((group[first] != group[second]).all() and changes > len(first))

    def overlap(self, group: np.ndarray) -> bool:
        """Whether each group is a row in order, and two of one parent cover the same range."""
        if not self.reverses:
            return False
        order = np.lexsort((group, self.parent))
        knots, parent = self.knots[order], self.parent[order]
        new = np.append(True, (np.diff(parent) != 0) | (np.diff(group[order]) != 0))
        starts = np.flatnonzero(new)
        # A few records can be in order by chance, but are seldom adjacent as well.
        together = (np.diff(self.place[order])[~new[1:]] == 1).all()
        if len(knots) < (2 if together else 3) * len(starts):
            return False
        directions = np.where(new[1:], 0, np.sign(np.diff(knots.astype(np.float64))))
        turns = directions[1:] * directions[:-1]
        # A track may reverse now and then; unordered records reverse two times in three.
        if together and (turns < 0).sum() > np.count_nonzero(turns) / 2:
            return False
        if not together and (directions > 0).any() and (directions < 0).any():
            return False
        low, high = (extreme.reduceat(knots, starts) for extreme in (np.minimum, np.maximum))
        rows = np.lexsort((low, parent[starts]))
        rows = rows[high[rows] > low[rows]]
        same_parent = np.diff(parent[starts][rows]) == 0
        return bool((same_parent & (low[rows][1:] < high[rows][:-1])).any())


def _steps(knots: np.ndarray, row: np.ndarray) -> list[np.ndarray]:
    """For rows end to end, which have a step up, a step down, and a repeat."""
    inside, rows = row[1:] == row[:-1], row.max(initial=0) + 1
    before, after = knots[:-1], knots[1:]
    kinds = after > before, after < before, after == before
    return [np.bincount(row[1:][inside & kind], minlength=rows) > 0 for kind in kinds]
