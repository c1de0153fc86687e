"""What stands between a user and a bad or a big file: errors, and a size limit."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np

from tabulax._base.errors import TableError, TableWarning

DEFAULT_LIMIT = 4 * 2**30
# No real table expands more than this, so a file that says it does is damaged or was never
# written. Small amounts are harmless and always pass.
MAX_EXPANSION, HARMLESS = 2000, 256 * 2**20
# Bytes for each element, of the indices, copies and masks that sorting or dividing rows takes.
SORTING, MASKING = 72, 12
_SLACK = 2**24
_FILTERS = threading.RLock()  # Python has one list of warning filters for all threads


class TooBig(TableError):
    """The size limit was reached."""


class Ambiguous(TableError):
    """The file has two readings, and the user must choose."""


class MemoryLimit:
    """The bytes that reading may still allocate."""

    def __init__(self, max_bytes: float | None = None) -> None:
        valid = isinstance(max_bytes, Real) and not isinstance(max_bytes, bool) and max_bytes >= 0
        if max_bytes is not None and not valid:
            raise TableError(f"max_bytes= takes a number of bytes, such as 1e10, not {max_bytes!r}")
        self._given = max_bytes
        self._on_disk = 0
        self._spent = 0

    def add_file(self, size: int) -> None:
        self._on_disk += size

    def check(self, size: int, what: str) -> None:
        """Refuse an allocation that would pass the limit, even one that is soon freed."""
        plausible = max(HARMLESS, MAX_EXPANSION * self._on_disk)
        limit = min(DEFAULT_LIMIT, plausible) if self._given is None else self._given
        if self._spent + size > limit:
            raise TooBig(
                f"{what} would bring the size read to {self._spent + size:,} bytes, from "
                f"{self._on_disk:,} on disk; the limit is {limit:,.0f}. If the file is sound, use "
                "max_bytes= to raise the limit, or read less with select= where the call takes it"
            )

    def check_work(self, size: int, what: str) -> None:
        """Refuse working memory that would pass the limit by more than any Python program takes."""
        if size > _SLACK:
            self.check(size - _SLACK, what)

    def spend(self, size: int, what: str) -> None:
        self.check(size, what)
        self._spent += size

    def spend_on_floats(self, numbers: np.ndarray, what: str) -> None:
        """Count the floats that will take the place of these numbers."""
        size = numbers.itemsize if numbers.dtype.kind == "f" else 8
        self.check_work(MASKING * numbers.size, what)
        self.spend((size - numbers.itemsize) * numbers.size, what)


@contextmanager
def error_context(place: Any) -> Iterator[None]:
    """Put `place` before the message of a `TableError`."""
    try:
        yield
    except TableError as error:
        if str(error).startswith(f"{place}: "):
            raise
        raise type(error)(f"{place}: {error}") from error.__cause__


@contextmanager
def decoding(what: str) -> Iterator[None]:
    """Report whatever a format library raises over a damaged file as a `TableError`."""
    try:
        yield
    except (TableError, TableWarning, PermissionError, ImportError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise TableError(f"{what} is damaged, truncated or unsupported ({cause})") from error


@contextmanager
def quietly() -> Iterator[None]:
    """Hide a format library's warnings. Threads take turns, or they would mix up the filters."""
    with _FILTERS, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="astropy|num|scipy|tabulax|traceback|xarray|zarr")
        yield
