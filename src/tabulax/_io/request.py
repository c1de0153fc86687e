"""What a user asked a reader for, and which records `select=` needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tabulax._host import in_unit


@dataclass(frozen=True)
class Request:
    axes: tuple[str, ...] = ()
    values: tuple[str, ...] | None = None
    select: Mapping[str, Any] = field(default_factory=dict)
    fill: tuple[Any, ...] = ()
    rows: str | bool | None = None
    methods: Mapping[str, Any] = field(default_factory=dict)
    holes: bool = False  # whether knots are shared, so that dropping records could drop a knot
    skips: bool = False  # whether a dense array's rows go without their missing nodes
    dense: bool = True  # whether a grid may stay a grid

    def sentinels(self, padded: bool) -> list[Any]:
        """Zero is too common a value to stand for a missing one as well as for padding."""
        return [item for item in self.fill if item != 0 or not padded]

    def needed(self, axes: Sequence[tuple[str, np.ndarray, str | None]]) -> np.ndarray | None:
        """The records to read, given (name, coordinates, unit) of the axes that run along them.

        This may be more than is selected, never less: `Table.select` has the last word.
        None stands for all.
        """
        if not any(name in self.select for name, _, _ in axes):
            return None
        keep = np.ones(len(axes[0][1]), bool)
        parents = np.zeros(len(keep), np.int64)
        witnesses = []
        for name, coordinates, unit in axes:
            if name in self.select:
                keep &= self._wanted(name, coordinates, unit, parents)
            _, first, codes = np.unique(coordinates, return_index=True, return_inverse=True)
            parents = np.unique(parents * len(first) + codes, return_inverse=True)[1]
            witnesses.append(first)
        if self.holes:
            # One record for each inner knot, or a hole could close over unseen.
            for first in witnesses[1:]:
                keep[first] = True
        return np.flatnonzero(keep) if keep.any() and not keep.all() else None

    def _wanted(
        self, name: str, coordinates: np.ndarray, unit: str | None, parents: np.ndarray
    ) -> np.ndarray:
        choice, everything = self.select[name], np.ones(len(coordinates), bool)
        if coordinates.dtype.kind == "U":
            labels = np.ravel(choice)
            known = labels.dtype.kind == "U" and np.isin(labels, coordinates).all()
            return np.isin(coordinates, labels) if known else everything
        what, method = f"the selection of {name!r}", self.methods.get(name)
        if method == "exact" and not isinstance(choice, tuple):
            labels = np.ravel(in_unit(choice, unit, what))
            if labels.dtype.kind not in "iuf":
                return everything
            near = np.isclose(coordinates[:, None], labels[None, :], rtol=1e-6, atol=0)
            return near.any(axis=1) if near.any(axis=0).all() else everything
        ends = list(choice) if isinstance(choice, tuple | list) or np.ndim(choice) else [choice] * 2
        ends = [np.asarray(np.nan) if end is None else in_unit(end, unit, what) for end in ends]
        if len(ends) != 2 or any(end.ndim or end.dtype.kind not in "iuf" for end in ends):
            return everything
        x, (low, high) = coordinates.astype(np.float64), map(float, ends)
        margin = int(method in ("pchip", "cubic"))
        return _from(x, low, parents, margin) & _from(-x, -high, parents, margin)


def _from(x: np.ndarray, low: float, parents: np.ndarray, margin: int) -> np.ndarray:
    """Each parent's knots, from `margin` before the last one that is not above `low`."""
    below = x <= low
    for _ in range(1 + margin):
        bound = np.full(parents.max(initial=0) + 1, -np.inf)
        np.maximum.at(bound, parents[below], x[below])
        below = x < bound[parents]
    return ~below
