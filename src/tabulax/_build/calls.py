"""Calling the function that is tabulated: once at each point, and never for an unusable result."""

import copy
import math
import re
import reprlib
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, as_completed
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tabulax._base.arrays import is_real
from tabulax._base.errors import TableError, printable
from tabulax._build.call_cache import CallCache
from tabulax._build.plan import plain, value_columns
from tabulax._ops.edit import check_distinct

_LISTED = 8  # points, in an error


@dataclass(frozen=True)
class Range:
    """An axis, with a *fraction* that runs from 0 to 1 along it, evenly on its scale."""

    name: str
    low: float
    high: float
    log: bool

    def at(self, fractions: np.ndarray) -> np.ndarray:
        if self.log:
            inner = self.low * np.exp(fractions * (math.log(self.high) - math.log(self.low)))
        else:
            inner = self.low + fractions * (self.high - self.low)
        return np.where(fractions == 1, self.high, np.minimum(inner, self.high))


@dataclass(frozen=True)
class Signature:
    """What the function returns. A result is kept as one vector of all its columns."""

    shapes: dict[str, list[int]]
    single_array: bool
    units: dict[str, str]

    def split(self, results: np.ndarray) -> dict[str, np.ndarray]:
        """Take the columns out of the last dimension."""
        cuts = np.cumsum([math.prod(shape) for shape in self.shapes.values()])[:-1]
        parts = zip(self.shapes.items(), np.split(results, cuts, axis=-1), strict=True)
        return {name: part.reshape((*results.shape[:-1], *shape)) for (name, shape), part in parts}

    def entry(self, index: int) -> str:
        """Name one number of a result's vector."""
        for name, shape in self.shapes.items():
            if index < math.prod(shape):
                where = [int(k) for k in np.unravel_index(index, shape)]
                return f"{name!r}{where or ''}"
            index -= math.prod(shape)
        raise IndexError(index)

    def __str__(self) -> str:
        shapes = {name: tuple(shape) for name, shape in self.shapes.items()}
        text = f"shape {shapes['values']}" if self.single_array else f"the shapes {shapes}"
        return f"{text} in the units {self.units}" if self.units else text


def _call(function: Callable[..., Any], point: dict[str, float]) -> Any:
    """Copy the result where it is made: a wrapped code may fill the same array at its next call."""
    return copy.deepcopy(function(**point))


class OutOfCalls(Exception):
    """The next step needs more calls than are allowed."""


@dataclass
class Calls:
    """A function of fractions along the `ranges`, which remembers its results."""

    function: Callable[..., Any]
    ranges: list[Range]
    max_calls: int
    executor: Executor | None
    bar: Any
    cache: CallCache | None = None
    signature: Signature | None = None
    results: dict[tuple[float, ...], np.ndarray] = field(default_factory=dict)
    cached: set[tuple[float, ...]] = field(default_factory=set)  # the points that took no call

    def __call__(self, fractions: np.ndarray) -> np.ndarray:
        """Give a result for each row of fractions."""
        keys = list(map(tuple, fractions.tolist()))
        new = [key for key in dict.fromkeys(keys) if key not in self.results]
        if len(self.results) + len(new) > self.max_calls:
            raise OutOfCalls
        unknown = {}
        for key, point in zip(new, self.points(np.array(new)) if new else [], strict=True):
            found = self.cache.get(point) if self.cache else None
            if found is None:
                unknown[key] = point
            else:
                self.results[key] = found
                self.cached.add(key)
        self.bar.total = self.bar.n + len(unknown)
        for key, result in self._compute(unknown):
            if self.cache:
                self.cache.put(unknown[key], result)
            self.results[key] = result
            self.bar.update()
        return np.array([self.results[key] for key in keys])

    def points(self, fractions: np.ndarray) -> np.ndarray:
        """Turn fractions, along the last dimension, into coordinates."""
        return np.stack([axis.at(fractions[..., k]) for k, axis in enumerate(self.ranges)], axis=-1)

    def describe(self, point: np.ndarray) -> str:
        return printable(", ".join(f"{k}={x!r}" for k, x in self._keywords(point).items()))

    def use_cache(self, cache: CallCache) -> None:
        cache.claim([[axis.name, axis.low, axis.high] for axis in self.ranges], self.function)
        self.cache, signature = cache, cache.note("signature")
        self.signature = signature and Signature(**signature)

    def again(self, fractions: np.ndarray) -> np.ndarray:
        """Call the function where the results are known, and keep nothing."""
        found = dict(self._compute(dict(enumerate(self.points(fractions)))))
        return np.array([found[number] for number in range(len(fractions))])

    def _keywords(self, point: np.ndarray) -> dict[str, float]:
        return {axis.name: x for axis, x in zip(self.ranges, point.tolist(), strict=True)}

    def _compute(self, points: dict[Any, np.ndarray]) -> Iterator[tuple[Any, np.ndarray]]:
        # The keywords are bound here, since an executor may take some for its own.
        jobs = {key: partial(_call, self.function, self._keywords(x)) for key, x in points.items()}
        if self.executor is None:
            for key, job in jobs.items():
                yield key, self._checked(job, points[key])
            return
        futures: dict[Future, Any] = {}
        try:
            for key, job in jobs.items():
                futures[self.executor.submit(job)] = key
            for future in as_completed(futures):
                key = futures.pop(future)
                yield key, self._checked(future.result, points[key])
                del jobs[key]
        except (TableError, BrokenExecutor) as error:
            # What has been paid for is kept, along with the calls that are too late to cancel.
            is_broken = isinstance(error, BrokenExecutor)
            started = [f for f in futures if f.done() or not (is_broken or f.cancel())]
            for future in started if self.cache or is_broken else []:
                with suppress(TableError, BrokenExecutor):
                    key = futures[future]
                    yield key, self._checked(future.result, points[key])
                    del jobs[key]
            if is_broken:
                raise self._broken([points[key] for key in jobs], error) from error
            raise
        finally:
            for future in futures:
                future.cancel()

    def _broken(self, unfinished: list[np.ndarray], error: Exception) -> TableError:
        """A pool that loses a worker fails every call alike, and starts its calls in order."""
        first = "; ".join(map(self.describe, unfinished[:_LISTED]))
        return TableError(
            f"a worker died, as when a code crashes or stops, or cannot be imported ({error!r}). "
            f"The first of the {len(unfinished)} unfinished calls are at {first}. With one "
            "worker, the very first is the cause"
        )

    def _checked(self, job: Callable[[], Any], point: np.ndarray) -> np.ndarray:
        where = self.describe(point)
        try:
            result = job()
        except (Exception, SystemExit) as error:
            if self.executor and isinstance(error, BrokenExecutor):
                raise  # which is no fault of this point
            unsent = self.executor and re.search("pickle|local object", repr(error), re.IGNORECASE)
            advice = "; other processes need a function that they can import" if unsent else ""
            raise TableError(f"the function failed at {where}: {error!r}{advice}") from error
        given, single_array = value_columns(result)
        units = dict(self.signature.units) if self.signature else {}
        columns = {name: np.asarray(plain(data, name, units)) for name, data in given.items()}
        if not all(map(is_real, columns.values())) or not sum(c.size for c in columns.values()):
            raise TableError(
                "the function must return a real number, an array or a dict of them, but gave "
                f"{reprlib.repr(result)} at {where}"
            )
        own = Signature({name: list(c.shape) for name, c in columns.items()}, single_array, units)
        if self.signature is None:
            check_distinct([*(axis.name for axis in self.ranges), *columns])
            self.signature = own
            if self.cache:
                self.cache.set_note("signature", vars(own))
        if own != self.signature:
            if self.cache and self.cached and len(self.cached) == len(self.results):
                raise self.cache.refusal(
                    f"was made for a function that returns {self.signature}, not {own}"
                )
            raise TableError(f"the function returned {self.signature} before, but {own} at {where}")
        flat = np.concatenate(
            [columns[name].ravel() for name in self.signature.shapes], dtype=float
        )
        if not np.isfinite(flat).all():
            index = int(np.argmin(np.isfinite(flat)))
            raise TableError(
                f"the function gave {'NaN' if np.isnan(flat[index]) else 'infinity'} for "
                f"{self.signature.entry(index)} at {where}: narrow the ranges to where it works"
            )
        return flat
