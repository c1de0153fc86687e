"""Which channels a fit keeps, and the groups that they are counted in."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabulax._base.errors import TableError, warn
from tabulax.astro import _arguments as arguments
from tabulax.astro._xray.ogip import EDGE_ROUNDING

Range = tuple[float, float]


@dataclass(frozen=True)
class Selection:
    """A reader's keywords for energies, quality and grouping, once they are checked."""

    energy: Range | None
    ignore: list[Range]
    inside: bool  # whether a group must lie within `energy`, or need only touch it
    quality: list[int]
    group: bool
    minima: tuple[float, float]  # of a group's counts, and of its background's

    @property
    def needs_energies(self) -> bool:
        return self.energy is not None or bool(self.ignore)

    def groups(
        self,
        grouping: np.ndarray,
        good: np.ndarray,
        energies: tuple[np.ndarray, np.ndarray],
        counts: np.ndarray,
    ) -> np.ndarray:
        """Number each channel's group, or give -1. `counts` has a row for each region."""
        own = self.group and not any(self.minima)
        labels = np.cumsum(grouping > 0) if own else np.arange(len(good))

        def in_groups_with(channels: np.ndarray) -> np.ndarray:
            return np.isin(labels, labels[channels & good])

        kept, ignored = good.copy(), np.zeros(len(good), bool)
        if self.energy is not None:
            low, high = self.energy
            kept &= in_groups_with(_touching(*energies, low, high))
            if self.inside:
                beyond = _touching(*energies, -np.inf, low) | _touching(*energies, high, np.inf)
                kept &= ~in_groups_with(beyond)
        for low, high in self.ignore:
            ignored |= _touching(*energies, low, high)
        kept &= ~in_groups_with(ignored)
        if any(self.minima) and kept.any():
            labels = _regrouped(kept, np.cumsum(ignored), counts, self.minima)
            kept &= labels >= 0
        if not kept.any():
            causes = f"energy={self.energy} and quality={self.quality}"
            if self.ignore:
                causes += f", with ignore={self.ignore}"
            if any(self.minima):
                causes += ", with min_counts= and min_background="
            raise TableError(f"no channel is left by {causes}")
        return np.where(kept, np.searchsorted(np.unique(labels[kept]), labels), -1)


def selection(
    energy: Any,
    quality: Any,
    group: Any,
    ignore: Any = None,
    limits: str = "touch",
    min_counts: Any = None,
    min_background: Any = None,
) -> Selection:
    if isinstance(quality, str | bytes | Mapping):
        raise TableError(f"quality= takes the flags to keep, such as (0, 2), not {quality!r}")
    flags = [
        arguments.integer(f, "quality") for f in (quality if np.iterable(quality) else [quality])
    ]
    if limits not in ("touch", "inside"):
        raise TableError(f"limits= takes 'touch' or 'inside', not {limits!r}")
    ignore = [] if ignore is None else ignore
    if not _is_sequence(ignore):
        raise TableError(f"ignore= takes a list of ranges (low, high), in keV, not {ignore!r}")
    if len(ignore) and not any(map(_is_sequence, ignore)):
        ignore = [ignore]
    return Selection(
        energy=None if energy is None else _range(energy, "energy"),
        ignore=[_range(pair, "ignore") for pair in ignore],
        inside=limits == "inside",
        quality=flags,
        group=arguments.boolean(group, "group"),
        minima=(_minimum(min_counts, "min_counts"), _minimum(min_background, "min_background")),
    )


def _is_sequence(given: Any) -> bool:
    return np.iterable(given) and not isinstance(given, str | bytes | Mapping | Set)


def _range(given: Any, keyword: str) -> Range:
    pair = list(given) if _is_sequence(given) else []
    if len(pair) != 2:
        raise TableError(f"{keyword}= takes (low, high), in keV, not {given!r}")
    low = -np.inf if pair[0] is None else arguments.number(pair[0], keyword, "keV")
    high = np.inf if pair[1] is None else arguments.number(pair[1], keyword, "keV")
    if low > high:
        raise TableError(f"{keyword}= takes (low, high), but {low:g} keV is above {high:g}")
    return low, high


def _minimum(given: Any, keyword: str) -> float:
    count = 0.0 if given is None else arguments.number(given, keyword)
    if given is not None and not 0 < count < np.inf:
        raise TableError(f"{keyword}= takes a positive number of counts, not {given!r}")
    return count


def _touching(e_min: np.ndarray, e_max: np.ndarray, low: float, high: float) -> np.ndarray:
    # A channel that merely ends on a limit, to float32's rounding, is outside.
    return (e_max > low * (1 + EDGE_ROUNDING)) & (e_min < high * (1 - EDGE_ROUNDING))


def _regrouped(
    kept: np.ndarray, stretch: np.ndarray, counts: np.ndarray, minima: tuple[float, float]
) -> np.ndarray:
    """Close a group once it has enough counts. A stretch's last channels join its last group."""
    labels, group, lost = np.full(len(kept), -1), 0, 0
    enough = np.multiply(minima, 1 - EDGE_ROUNDING).tolist()  # rates are rounded
    channels = np.flatnonzero(kept)
    for run in np.split(channels, np.flatnonzero(np.diff(stretch[channels])) + 1):
        first, source, background = group, 0.0, 0.0
        for channel, (own, other) in zip(run.tolist(), counts[:, run].T.tolist(), strict=True):
            labels[channel], source, background = group, source + own, background + other
            if all(
                not least or n >= least
                for n, least in zip((source, background), enough, strict=True)
            ):
                group, source, background = group + 1, 0.0, 0.0
        labels[run] = np.minimum(labels[run], group - 1) if group > first else -1
        lost += 0 if group > first else len(run)
    if lost and group:
        warn(f"{lost} channels beside an ignored range have too few counts for a group: left out")
    return labels
