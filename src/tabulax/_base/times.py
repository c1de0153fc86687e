"""Dates as the numbers of a CF time axis, whose unit reads like "days since 2000-01-01"."""

import re
from typing import Any

import numpy as np

from tabulax._base.errors import TableError


def are_times(array: Any) -> bool:
    """Tell whether an array holds NumPy's dates or durations, or cftime's dates."""
    if array.dtype.kind == "O":
        return bool(array.size) and hasattr(array.flat[0], "calendar")
    return array.dtype.kind in "mM"


def with_calendar(unit: str, calendar: Any) -> str:
    """Add the calendar to a unit, if it counts other days than the standard one does."""
    start = re.search(r" since +(\d+)-", unit)
    usual = ["standard", "gregorian", "none"]
    if start and int(start[1]) > 1582:
        usual.append("proleptic_gregorian")
    return f"{unit} ({calendar})" if start and str(calendar).lower() not in usual else unit


def _steps_and_calendar(unit: str) -> tuple[str, str]:
    steps, _, calendar = unit.removesuffix(")").partition(" (")
    return steps, calendar or "standard"


def rebased(numbers: Any, source: str, target: str, what: str) -> np.ndarray:
    """Count dates from another epoch, or in other steps."""
    from xarray.coding.times import decode_cf_datetime

    if not np.size(numbers):
        return np.asarray(numbers, float)
    return as_numbers(decode_cf_datetime(numbers, *_steps_and_calendar(source)), target, what)


def as_numbers(times: np.ndarray, unit: str, what: str) -> np.ndarray:
    """Express dates or durations in a unit."""
    from xarray.coding.times import encode_cf_datetime, encode_cf_timedelta

    steps, calendar = _steps_and_calendar(unit)
    missing = times != times
    try:
        if times.dtype.kind == "m":
            seconds = times / np.timedelta64(1, "s")
            return (
                seconds * encode_cf_timedelta(np.array([1], "m8[s]"), steps, np.dtype(float))[0][0]
            )
        own = getattr(times.flat[0], "calendar", "standard")
        if own != calendar and not {own, calendar} <= {"standard", "proleptic_gregorian"}:
            raise ValueError(f"its calendar is {own}")
        numbers = encode_cf_datetime(times.ravel(), steps, calendar, np.dtype(float))[0]
    except (ValueError, KeyError, ImportError, OverflowError) as error:
        raise TableError(
            f"{what} cannot be expressed in {unit!r} ({error}): pass numbers"
        ) from None
    return np.where(missing, np.nan, numbers.reshape(times.shape))
