"""The file in which `tabulate` keeps a function's results.

It is an SQLite database, so a run that is killed loses at most the calls that were under way.
"""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tabulax._base.errors import TableError
from tabulax._base.types import PathLike
from tabulax._build.fingerprint import fingerprint

_APPLICATION_ID = int.from_bytes(b"tblx")


class CallCache:
    """Results by point, each with the `fingerprint` of the code that gave it.

    The note "confirmed" has the fingerprints that agree with the cache's one function, each with
    the (rtol, atol) to which that is known.
    """

    def __init__(self, database: sqlite3.Connection, name: str, tolerance: list[float]) -> None:
        self._database, self._name, self._tolerance = database, name, tolerance
        self.code, self._used = "", set[str]()
        self._confirmed: dict[str, list[float]] = {}

    def claim(self, ranges: list[Any], function: Any) -> None:
        """Say whose results are wanted, or refuse a cache of other ranges."""
        self.code = fingerprint(function)
        if self._database.execute("SELECT 1 FROM calls").fetchone() is None:
            self._database.execute("DELETE FROM notes")
            self.set_note("ranges", ranges)
            self.set_note("confirmed", {self.code: [0, 0]})
        if self.note("ranges") != ranges:
            theirs = {name: (low, high) for name, low, high in self.note("ranges")}
            raise self.refusal(f"was made for other ranges, or another order of them: {theirs}")
        self._confirmed = self.note("confirmed") or {}

    @property
    def is_confirmed(self) -> bool:
        """Whether the function that claimed the cache is known to be the cache's own."""
        return self._agrees(self.code)

    def _agrees(self, code: str) -> bool:
        known = self._confirmed.get(code, np.inf)
        return bool(np.less_equal(known, self._tolerance).all())

    def confirm(self) -> None:
        """Accept the function as it was claimed, and the results that it has used."""
        for code in {*self._used, self.code}:
            if not self._agrees(code):
                self._confirmed[code] = self._tolerance
        self.set_note("confirmed", self._confirmed)

    def release(self, function: Any) -> None:
        """Know a confirmed function again, in the state that its calls have left it in."""
        if self.is_confirmed and not self._agrees(latest := fingerprint(function)):
            self._confirmed[latest] = self._confirmed[self.code]
            self.set_note("confirmed", self._confirmed)

    def note(self, key: str) -> Any:
        found = self._database.execute("SELECT value FROM notes WHERE key = ?", [key]).fetchone()
        return found and json.loads(found[0])

    def set_note(self, key: str, value: Any) -> None:
        self._database.execute("REPLACE INTO notes VALUES (?, ?)", [key, json.dumps(value)])

    def get(self, point: np.ndarray) -> np.ndarray | None:
        query = "SELECT result, code FROM calls WHERE point = ?"
        found = self._database.execute(query, [_as_bytes(point)]).fetchone()
        if found is None:
            return None
        result, code = found
        # Only a run that is not confirmed tests what it takes.
        usable = self._agrees(code) if self.is_confirmed else code in (*self._confirmed, self.code)
        if not usable:
            return None
        self._used.add(code)
        return np.frombuffer(result, "<f8")

    def put(self, point: np.ndarray, result: np.ndarray) -> None:
        row = _as_bytes(point), _as_bytes(result), self.code
        self._database.execute("REPLACE INTO calls VALUES (?, ?, ?)", row)

    def refusal(self, reason: str) -> TableError:
        return TableError(f"the cache {self._name!r} {reason}: give cache= another path")


def _as_bytes(numbers: np.ndarray) -> bytes:
    return numbers.astype("<f8").tobytes()


@contextmanager
def open_cache(path: PathLike, rtol: float, atol: float) -> Iterator[CallCache]:
    """Open or create a cache. Any other file is refused, and left as it is."""
    if not isinstance(path, str | os.PathLike):
        raise TableError(f"cache must be the path of a file, not {path!r}")
    path = Path(path).expanduser()
    is_new = not path.exists() or not path.stat().st_size
    try:
        with closing(sqlite3.connect(path.absolute(), isolation_level=None)) as database:
            database.execute("PRAGMA synchronous = NORMAL")
            if is_new:
                database.executescript(
                    f"""BEGIN IMMEDIATE; PRAGMA application_id = {_APPLICATION_ID};
                    CREATE TABLE IF NOT EXISTS notes (key TEXT PRIMARY KEY, value TEXT);
                    CREATE TABLE IF NOT EXISTS calls
                        (point BLOB PRIMARY KEY, result BLOB, code TEXT);
                    COMMIT"""
                )
            cache = CallCache(database, str(path), [float(rtol), float(atol)])
            if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise cache.refusal("was not made by tabulate")
            yield cache
    except sqlite3.Error as error:
        raise TableError(f"cannot use {str(path)!r} as a cache of calls: {error}") from error
