"""Refining a spline grid where it misses a function, in fractions along each axis.

The steps do not depend on the tolerance, which only decides where they stop. So a run at another
tolerance repeats the same calls, and an error that was reached once is reached again.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

Function = Callable[[np.ndarray], np.ndarray]  # a vector of results for each row of fractions

_SPLIT_SHARE = 1 / 4  # an interval is halved if it has this share of the largest error
_MAX_WIDTH_RATIO = 4  # between neighbouring intervals; beyond it a spline magnifies errors
_TRACED_AT_ONCE = 8  # the most points in a step whose errors are traced to an axis
_CANDIDATES, _SUSPECTS = 2048, 6  # the points that a step screens, and those it then checks
_SCREENED_ENTRIES = 32  # of a result
_OFF_CENTRE = np.sqrt([0.21, 0.29, 0.23, 0.31])  # evenly spaced checks could alias a ripple
_FINEST = 2.0**-22  # the width of an interval at which a function counts as not smooth


@dataclass(frozen=True)
class Measure:
    """How results are interpolated, and compared."""

    floor: float  # added to the size of a result, as `atol / rtol`
    logs: Callable[[], np.ndarray]  # which entries of a result are interpolated as logarithms

    def errors(self, found: np.ndarray, true: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            errors = np.abs(found - true) / (self.floor + np.abs(true))
        return np.where(found == true, 0, np.nan_to_num(errors, nan=np.inf, posinf=np.inf))


class HostSpline:
    """A function's values on a grid, interpolated by SciPy, which needs no compiling."""

    def __init__(self, function: Function, knots: list[np.ndarray], measure: Measure) -> None:
        self.function, self.knots, self.measure = function, knots, measure
        nodes = np.stack(np.meshgrid(*knots, indexing="ij"), axis=-1)
        self.values = function(nodes.reshape(-1, len(knots))).reshape(*nodes.shape[:-1], -1)
        self.logs = measure.logs()
        self._spline = self._interpolant(3, slice(None))

    def _interpolant(self, degree: int, entries: Any) -> Function:
        from scipy.interpolate import NdBSpline, make_interp_spline

        values, logs = self.values[..., entries], self.logs[entries]
        coefficients, splines = np.log(values, out=values.copy(), where=logs), []
        for axis, x in enumerate(self.knots):
            splines.append(make_interp_spline(x, coefficients, min(degree, len(x) - 1), axis=axis))
            coefficients = np.moveaxis(splines[-1].c, 0, axis)
        sequences, degrees = tuple(s.t for s in splines), tuple(s.k for s in splines)
        spline = NdBSpline(sequences, np.ascontiguousarray(coefficients), degrees)

        def evaluate(points: np.ndarray) -> np.ndarray:
            found = spline(points)
            with np.errstate(over="ignore"):
                return np.exp(found, out=found, where=logs)

        return evaluate

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return self._spline(points)

    def suspects(self, points: np.ndarray) -> np.ndarray:
        """Choose the points where a quintic differs most. That costs no call."""
        entries = slice(None, None, 1 + len(self.logs) // _SCREENED_ENTRIES)
        cubic, quintic = (self._interpolant(degree, entries)(points) for degree in (3, 5))
        return points[np.argsort(-self.measure.errors(cubic, quintic).max(axis=1))[:_SUSPECTS]]

    def errors(self, points: np.ndarray) -> np.ndarray:
        """Give the largest error among each point's results."""
        if not len(points):
            return np.zeros(0)
        return self.measure.errors(self(points), self.function(points)).max(axis=1)

    def not_nodes(self, points: np.ndarray) -> np.ndarray:
        return points[self._off_knots(points).any(axis=1)]

    def _off_knots(self, points: np.ndarray) -> np.ndarray:
        return np.stack([~np.isin(x, own) for x, own in zip(points.T, self.knots, strict=True)], 1)

    def intervals(self, point: np.ndarray) -> list[tuple[int, int]]:
        """Give the axes on which a point lies between knots, each with the interval's number."""
        axes = np.flatnonzero(self._off_knots(point[None])[0]).tolist()
        return [(k, int(np.searchsorted(self.knots[k], point[k])) - 1) for k in axes]


@dataclass(frozen=True)
class Step:
    """A grid, and its errors at points that are not its nodes."""

    spline: HostSpline
    checks: np.ndarray
    errors: np.ndarray

    @property
    def error(self) -> float:
        return float(self.errors.max())

    @property
    def worst(self) -> np.ndarray:
        return self.checks[self.errors.argmax()]

    def checked_at(self, points: np.ndarray) -> "Step":
        errors = np.append(self.errors, self.spline.errors(points))
        return Step(self.spline, np.concatenate([self.checks, points]), errors)


def refinements(function: Function, rank: int, measure: Measure, samples: int) -> Iterator[Step]:
    """Make ever finer grids. The first is checked at `samples` random points, and each at more."""
    from scipy.stats import qmc

    random = qmc.Halton(rank, rng=0)
    knots, checks, fresh = [np.linspace(0, 1, 3)] * rank, np.zeros((0, rank)), samples
    while True:
        spline = HostSpline(function, knots, measure)
        # Errors are often largest on the faces, so some candidates are pushed onto them.
        candidates = np.clip(1.2 * random.random(_CANDIDATES) - 0.1, 0, 1)
        suspects = spline.suspects(spline.not_nodes(candidates))[:fresh]
        sampled = random.random(fresh - len(suspects))
        checks = np.concatenate([checks, suspects, sampled, _midpoints(knots)])
        checks = np.unique(spline.not_nodes(checks), axis=0)
        step = Step(spline, checks, spline.errors(checks))
        for reach in (1, 0.3):
            nearby = _around_worst(step, reach * (random.random(samples // 16) - 0.5))
            step = step.checked_at(spline.not_nodes(nearby))
        yield step
        chosen, traced = _to_halve(step)
        checks = np.concatenate([step.checks, *traced])
        knots = [_halved(x, [j for k, j in chosen if k == axis]) for axis, x in enumerate(knots)]
        fresh = samples // 4


def _around_worst(step: Step, offsets: np.ndarray) -> np.ndarray:
    """Move the two worst points by some fractions of the widths of their cells."""
    points = np.resize(step.checks[np.argsort(-step.errors)[:2]], offsets.shape)
    pairs = zip(points.T, step.spline.knots, strict=True)
    widths = np.stack([np.interp(x, knots, np.gradient(knots)) for x, knots in pairs], axis=1)
    return np.clip(points + offsets * widths, 0, 1)


def _midpoints(knots: list[np.ndarray]) -> np.ndarray:
    """List each interval's middle on a few lines of the grid: through its centre, and corners."""
    alternate = np.arange(len(knots)) % 2.0
    anchors = np.stack(np.broadcast_arrays(0, 0.5, 1, alternate, 1 - alternate))
    points = []
    for axis, x in enumerate(knots):
        lines = np.repeat(anchors, len(x) - 1, axis=0)
        lines[:, axis] = np.tile((x[1:] + x[:-1]) / 2, len(anchors))
        points.append(lines)
    return np.concatenate(points)


def _to_halve(step: Step) -> tuple[set[tuple[int, int]], list[np.ndarray]]:
    """Choose intervals by axis and number. Also give the points that the choice took."""
    order = np.argsort(-step.errors, kind="stable")
    missed = step.checks[order[step.errors[order] >= _SPLIT_SHARE * step.error]]
    around = [step.spline.intervals(point) for point in missed]
    chosen = {intervals[0] for intervals in around if len(intervals) == 1}
    unexplained = [p for p, own in zip(missed, around, strict=True) if chosen.isdisjoint(own)]
    paths = [_path(step.spline, point) for point in unexplained[:_TRACED_AT_ONCE]]
    if paths:
        step.spline.function(np.concatenate(paths))  # all at once, for an executor
    return chosen | {_culprit(step.spline, path)[0] for path in paths}, paths


def _path(spline: HostSpline, point: np.ndarray) -> np.ndarray:
    """Go from the nearest node to a point, one axis at a time."""
    nearest = [x[np.abs(x - own).argmin()] for x, own in zip(spline.knots, point, strict=True)]
    path = [np.array(nearest)]
    for axis, _ in spline.intervals(point):
        path.append(np.where(np.arange(len(point)) == axis, point, path[-1]))
    return np.array(path)


def _culprit(spline: HostSpline, path: np.ndarray) -> tuple[tuple[int, int], np.ndarray]:
    """Find the interval in which the error grows most along a path, and the point there."""
    errors = np.minimum(spline.errors(path[1:]), np.finfo(float).max)
    leg = int(np.diff(errors, prepend=0).argmax())
    return spline.intervals(path[-1])[leg], path[leg + 1]


def _halved(knots: np.ndarray, intervals: Any) -> np.ndarray:
    """Halve some intervals, and then any that is far wider than its neighbour."""
    while len(intervals):
        knots = np.union1d(knots, ((knots[1:] + knots[:-1]) / 2)[intervals])
        widths = np.diff(knots)
        beside = np.minimum(np.append(widths[1:], 1), np.append(1, widths[:-1]))
        intervals = np.flatnonzero(widths > _MAX_WIDTH_RATIO * beside)
    return knots


def is_smooth(step: Step, tolerance: float) -> bool:
    """Zoom in on the worst point along one axis, to see whether finer knots would ever do.

    A narrow feature gives way once it is resolved, whereas noise and a jump never do.
    """
    spline = step.spline
    (axis, interval), point = _culprit(spline, _path(spline, step.worst))

    def along(x: np.ndarray) -> np.ndarray:
        return spline.function(np.where(np.arange(len(point)) == axis, x, point))

    low, high = spline.knots[axis][interval : interval + 2]
    while high - low > _FINEST:
        x = np.linspace(low, high, 5)
        checks = x[:-1] + _OFF_CENTRE * np.diff(x)
        errors = HostSpline(along, [x], spline.measure).errors(checks[:, None])
        if errors.max() <= tolerance:
            return True
        first = int(np.argmax(errors[:-1] + errors[1:]))
        low, high = x[first], x[first + 2]
    return False
