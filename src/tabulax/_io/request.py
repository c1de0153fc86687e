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
    margin: int = 0  # knots wanted beyond those that bracket a range
    holes: bool = False  # whether knots are shared, so that dropping records could drop a knot
    dense: bool = True  # whether a grid may stay a grid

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
        is_range = isinstance(choice, tuple) and len(choice) == 2
        items = choice if isinstance(choice, tuple | list) else [choice]
        given = [item for item in items if item is not None]
        numbers = [in_unit(item, unit, f"the selection of {name!r}") for item in given]
        if not numbers or any(number.dtype.kind not in "iuf" for number in numbers):
            return everything
        flat = np.concatenate([np.ravel(number) for number in numbers])
        if not is_range:
            near = [np.isclose(coordinates, label, rtol=1e-6, atol=0) for label in flat]
            return np.any(near, axis=0) if all(map(np.any, near)) else everything
        low = -np.inf if choice[0] is None else flat[0]
        high = np.inf if choice[1] is None else flat[-1]
        x = coordinates.astype(np.float64)
        return self._from(x, low, parents) & self._from(-x, -high, parents)

    def _from(self, x: np.ndarray, low: float, parents: np.ndarray) -> np.ndarray:
        """Each parent's knots, from the last one that is not above `low`."""
        below = x <= low
        for _ in range(1 + self.margin):
            bound = np.full(parents.max(initial=0) + 1, -np.inf)
            np.maximum.at(bound, parents[below], x[below])
            below = x < bound[parents]
        return ~below
