"""One run of `tabulate`: when its refinement stops, and the table or the error that it gives."""

import functools
import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from tabulax._base.errors import TableError
from tabulax._base.precision import X64, float_dtype, overflows
from tabulax._base.types import ScaleOption
from tabulax._build.calls import Calls, OutOfCalls, Signature
from tabulax._build.grid import from_grid
from tabulax._build.refine import Measure, Step, is_smooth, refinements
from tabulax._core.options import by_name
from tabulax._table.table import Table

_SAMPLES = 96  # random points at which the first grid is checked
_CONFIRMING = 24  # new calls that must agree with the results of code that has since changed


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float

    def __post_init__(self) -> None:
        if not (isinstance(self.rtol, Real) and 0 < self.rtol < math.inf):
            raise TableError(f"rtol must be a positive number, not {self.rtol!r}")
        if not (isinstance(self.atol, Real) and 0 <= self.atol < math.inf):
            raise TableError(f"atol must be zero or a positive number, not {self.atol!r}")

    def __str__(self) -> str:
        return f"rtol={self.rtol:.3g}" + (f" with atol={self.atol:.6g}" if self.atol else "")

    def admitting(self, error: float) -> "Tolerance":
        """Loosen both parts by one factor, until an error passes."""
        digit = 10.0 ** (math.floor(math.log10(error)) - 1)
        rtol = math.ceil(1.02 * error / digit) * digit
        return Tolerance(rtol, self.atol * rtol / self.rtol)


class Tabulation:
    """Refines until the tolerance is met, and otherwise says why it cannot be."""

    def __init__(
        self,
        calls: Calls,
        scale: ScaleOption,
        units: dict[str, str],
        tolerance: Tolerance,
        prefer_logs: bool,
    ) -> None:
        self.calls, self.scale, self.units, self.tolerance = calls, scale, units, tolerance
        self.prefer_logs = prefer_logs
        self.measure = Measure(tolerance.atol / tolerance.rtol, self._logs)

    @property
    def signature(self) -> Signature:
        assert self.calls.signature is not None
        return self.calls.signature

    @property
    def _cache_unverified(self) -> bool:
        return bool(self.calls.cache and not self.calls.cache.is_confirmed and self.calls.cached)

    def _test_cache(self, suspect: np.ndarray) -> None:
        """Repeat some of an unverified cache's calls: near a point that misses, and all over."""
        calls = self.calls
        if calls.cache is None or not self._cache_unverified:
            return
        points = np.array(sorted(calls.cached))
        order = np.argsort(np.abs(points - suspect).sum(axis=1))
        points = points[np.union1d(order[:4], order[:: 1 + len(order) // _CONFIRMING])]
        errors = self.measure.errors(calls.again(points), calls(points)).max(axis=1)
        if errors.max() > self.tolerance.rtol:
            where = self._describe(points[errors.argmax()])
            raise calls.cache.refusal(f"was made for another function, which differs at {where}")
        calls.cache.confirm()

    def _with_new_checks(self, step: Step) -> Step:
        """Check a table from an unverified cache against the function as it now is."""
        new = sum(point not in self.calls.cached for point in map(tuple, step.checks.tolist()))
        if self.calls.cache is None or not self._cache_unverified or new >= _CONFIRMING:
            return step
        rng = np.random.default_rng(list(self.calls.cache.code.encode()))
        step = step.checked_at(rng.random((_CONFIRMING - new, len(self.calls.ranges))))
        if step.error > self.tolerance.rtol:
            self._test_cache(step.worst)
        return step

    def refine(self) -> Table:
        calls, rtol = self.calls, self.tolerance.rtol
        rank, samples = len(calls.ranges), min(_SAMPLES, max(calls.max_calls // 4, 8))
        needed = 3**rank + samples + samples // 8 + 2 * rank * min(2 * rank - 1, 5)
        if needed > calls.max_calls:
            raise TableError(
                f"the coarsest grid on {rank} axes takes {needed:,} calls with its checks: raise "
                'max_calls, or give a sample of points to from_points with method="rbf"'
            )
        calls(np.full((1, rank), 0.5))
        self._logs()  # so that a wrong name in `scale` costs one call
        previous, stalls = math.inf, 0
        try:
            for step in refinements(calls, rank, self.measure, samples):
                calls.bar.set_postfix(error=f"{step.error:.2g}", refresh=False)
                table = self._finished(self._with_new_checks(step)) if step.error <= rtol else None
                if table is not None:
                    if calls.cache:
                        calls.cache.confirm()
                    return table
                stalls = stalls + 1 if step.error >= max(previous / 2, rtol) else 0
                # The results of two functions look like a jump.
                if stalls > 1 and len(calls.cached) < len(calls.results):
                    self._test_cache(step.worst)
                if stalls and not is_smooth(step, rtol):
                    break
                previous = step.error
            reason = "refinement no longer helps there, as with a noisy or discontinuous function"
        except OutOfCalls:
            reason = f"a finer grid needs more than max_calls={calls.max_calls:,}"
        self._test_cache(step.worst)
        raise self._failure(step, reason)

    def _scales(self) -> dict[str, str]:
        """Choose the scale of each axis and column."""
        axes, columns = [axis.name for axis in self.calls.ranges], self.signature.shapes
        scales = by_name("scale", self.scale, axes, [*axes, *columns])
        smallest = functools.reduce(np.minimum, self.calls.results.values())
        largest = functools.reduce(np.maximum, self.calls.results.values())
        for name, extremes in self.signature.split(np.stack([smallest, largest])).items():
            if overflows(extremes, float_dtype()):
                raise TableError(
                    f"column {name!r} reaches {np.abs(extremes).max():.3g}, which overflows "
                    f"{float_dtype()}: change its unit, or use {X64}"
                )
            lowest = extremes[0]
            if (lowest > 0).all() and self.prefer_logs:
                scales.setdefault(name, "log")
            elif (lowest <= 0).any() and scales.get(name) == "log":
                results = self.calls.results.items()
                key = next(k for k, v in results if (self.signature.split(v)[name] <= 0).any())
                raise TableError(
                    f"column {name!r} is on a log scale, but is not positive at "
                    f"{self._describe(np.array(key))}: keep it linear, and give atol"
                )
        return scales

    def _logs(self) -> np.ndarray:
        scales, shapes = self._scales(), self.signature.shapes
        sizes = [math.prod(shape) for shape in shapes.values()]
        return np.repeat([scales.get(name) == "log" for name in shapes], sizes)

    def _finished(self, step: Step) -> Table | None:
        """Build the table, and give it if its own errors pass too, in JAX's precision."""
        calls, signature, rtol = self.calls, self.signature, self.tolerance.rtol
        knots = {
            axis.name: axis.at(x) for axis, x in zip(calls.ranges, step.spline.knots, strict=True)
        }
        columns = signature.split(step.spline.values)
        scales = self._scales()
        if not np.array_equal(self._logs(), step.spline.logs):
            return None
        table = from_grid(
            knots,
            columns["values"] if signature.single_array else columns,
            method="spline",
            scale=scales,
            units=self.units | signature.units,
        )
        results = table(dict(zip(knots, calls.points(step.checks).T, strict=True)))
        results = [results] if signature.single_array else [results[name] for name in columns]
        found = np.hstack([np.reshape(r, (len(step.checks), -1)) for r in results], dtype=float)
        error = float(self.measure.errors(found, calls(step.checks)).max())
        if error <= rtol:
            return table.with_options(attrs={"error": error, "calls": len(calls.results)})
        if error > 16 * step.error:
            errors = self.measure.errors(found, calls(step.checks)).max(axis=1)
            reason = f"rounding to {float_dtype()} allows no less"
            reason += f" (use {X64})" if float_dtype() == np.float32 else ""
            raise self._failure(Step(step.spline, step.checks, errors), reason)
        return None

    def _describe(self, fractions: np.ndarray) -> str:
        return self.calls.describe(self.calls.points(fractions))

    def _failure(self, step: Step, reason: str) -> TableError:
        true = self.calls(step.worst[None])[0]
        index = int(self.measure.errors(step.spline(step.worst[None])[0], true).argmax())
        largest, tolerance = np.abs(step.spline.values).max(), self.tolerance
        remedies = []
        if abs(true[index]) < largest / 100 and not tolerance.atol:
            remedies.append(
                f"the function is only {true[index]:.2g} there, and near zero it needs an absolute "
                f"tolerance, such as atol={tolerance.rtol * largest / 100:.1g}"
            )
        # Near a zero, rounding is as large as chance makes it.
        if math.isfinite(step.error) and not (remedies and "rounding" in reason):
            remedies.append(f"{tolerance.admitting(max(step.error, tolerance.rtol))} would pass")
        return TableError(
            f"the table misses its tolerance after {len(self.calls.results):,} calls, with an "
            f"error of {step.error:.2g} in {self.signature.entry(index)} at "
            f"{self._describe(step.worst)}; {reason}: {'; or else '.join(remedies) or 'give atol'}"
        )
