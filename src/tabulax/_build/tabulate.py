"""`tabulate`."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack
from typing import Any

import numpy as np

from tabulax._base.arrays import is_count, is_real
from tabulax._base.errors import TableError
from tabulax._base.progress import progress_bar
from tabulax._base.types import ArrayLike, PathLike, ScaleOption
from tabulax._build.call_cache import open_cache
from tabulax._build.calls import Calls, Range
from tabulax._build.plan import plain
from tabulax._build.tabulation import Tabulation, Tolerance
from tabulax._core.options import choice
from tabulax._ops.edit import check_distinct
from tabulax._table.table import Table


def tabulate(
    fn: Callable[..., ArrayLike | Mapping[str, ArrayLike]],
    ranges: Mapping[str, ArrayLike],
    *,
    scale: ScaleOption = "linear",
    rtol: float = 1e-3,
    atol: float = 0,
    max_calls: int = 10_000,
    executor: Executor | None = None,
    cache: PathLike | None = None,
) -> Table:
    """Make a differentiable spline table of any Python function, to a measured error.

    A grid is refined until `|table - fn| <= atol + rtol * |fn|` at every point that it is checked
    at, none of which is a node. If that is not reached, or a call fails or gives NaN, a
    `TableError` says where.

    Args:
        fn: It takes one float for each axis, by keyword, and returns a number, an array or a dict
            of them. It need not use JAX.
        ranges: Each axis's `(low, high)`. If they have a unit, `fn` gets plain numbers in it.
        scale: `"linear"` or `"log"`, for all axes, or by axis and column. A function that returns
            no dict has the column `"values"`.
        rtol: The relative tolerance.
        atol: The absolute tolerance, which a function needs if it comes near zero.
        max_calls: The most points to call `fn` at, with the checks and those in the cache.
        executor: Any `concurrent.futures.Executor`, to make calls in parallel.
        cache: A file that keeps every call, so that none is made again by a later run.

    Returns:
        The table. `attrs["error"]` is the largest `|table - fn| / (atol / rtol + |fn|)` that was
        found, and `attrs["calls"]` is the number of points.

    Example:
        >>> t = tx.tabulate(lambda x, y: np.exp(x * y), {"x": (0, 1), "y": (0, 2)})
        >>> print(f"{t(x=0.3, y=1.0):.2f}", t.attrs["error"] < 1e-3)
        1.35 True
    """
    return tabulated(fn, ranges, scale, Tolerance(rtol, atol), max_calls, executor, cache)


def tabulated(
    function: Callable[..., Any],
    ranges: Mapping[str, ArrayLike],
    scale: ScaleOption,
    tolerance: Tolerance,
    max_calls: int,
    executor: Executor | None,
    cache: PathLike | None,
    prefer_logs: bool = False,
) -> Table:
    """With `prefer_logs`, a column that `scale` leaves open is on a log scale while it can be."""
    if not callable(function):
        raise TableError(f"fn must be a function, not {type(function).__name__}")
    if not is_count(max_calls):
        raise TableError(f"max_calls must be a whole number, not {max_calls!r}")
    if not isinstance(executor, Executor | None):
        raise TableError(
            f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}: "
            "for Dask, pass client.get_executor()"
        )
    axes, units = _read_ranges(ranges, scale)
    with ExitStack() as stack:
        bar = stack.enter_context(progress_bar("tabulating", unit="call"))
        calls = Calls(function, axes, int(max_calls), executor, bar)
        run = Tabulation(calls, scale, units, tolerance, prefer_logs)
        if cache is not None:
            opened = stack.enter_context(open_cache(cache, tolerance.rtol, tolerance.atol))
            calls.use_cache(opened)
            stack.callback(opened.release, function)
        return run.refine()


def _read_ranges(ranges: Any, scale: Any) -> tuple[list[Range], dict[str, str]]:
    if not isinstance(ranges, Mapping) or not ranges:
        raise TableError("ranges must be a mapping from each axis's name to its (low, high)")
    check_distinct(list(ranges))
    axes, units = [], dict[str, str]()
    for name, given in ranges.items():
        ends = np.asarray(plain(given, name, units))
        if ends.shape != (2,) or not is_real(ends) or not -np.inf < ends[0] < ends[1] < np.inf:
            raise TableError(f"the range of {name!r} must be finite (low, high), not {given!r}")
        own = scale.get(name, "linear") if isinstance(scale, Mapping) else scale
        axes.append(Range(name, float(ends[0]), float(ends[1]), choice("scale", own) == "log"))
        if axes[-1].log and ends[0] <= 0:
            raise TableError(f"axis {name!r} is on a log scale, but reaches {ends[0]:g}")
    return axes, units
