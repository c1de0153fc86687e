"""What a user asked a reader for."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from tabulax._base.arrays import is_count
from tabulax._base.errors import TableError, listing
from tabulax._io.formats import as_path
from tabulax._io.formats.text import TextOptions
from tabulax._io.formats.text.settings import value_of
from tabulax._io.guards import MemoryLimit
from tabulax._io.names import respelled

OPTIONS = {"missing", "method", "outside", "scale", "layout", "units", "attrs"}
ROW_KINDS = ("offsets", "starts", "ends", "counts")
_HINTS = dict.fromkeys(("hdu", "ext", "group"), ": an HDU or group is chosen with part=")
_HINTS |= dict.fromkeys(("skiprows", "skip_header"), ": lines are dropped with skip=")
_HINTS |= dict.fromkeys(("delimiter", "sep"), ": the delimiter is detected")


@dataclass(frozen=True)
class Request:
    axes: tuple[str, ...]
    values: tuple[str, ...] | None
    single_array: bool  # `values` was one name, and not a list
    select: Mapping[str, Any]
    part: str | int | None
    rows: str | bool | None
    row_kind: str | None  # how the column that `rows` names marks them
    fill: tuple[Any, ...]
    text: TextOptions
    by_file: Mapping[Path, TextOptions]  # where `skip` or `header` is given by path
    limit: MemoryLimit
    options: Mapping[str, Any]  # for the builder
    # For one of several parts, the units that they are joined in. None for a whole table.
    joined_in: Mapping[str, str] | None = None

    def sentinels(self, padded: bool) -> list[Any]:
        """Zero is too common a value to stand for a missing one as well as for padding."""
        return [item for item in self.fill if item != 0 or not padded]

    def option(self, option: str, name: str) -> Any:
        """Give what was asked for one axis, if anything."""
        return _by_key(self.options.get(option), name)

    def text_for(self, path: Path) -> TextOptions:
        return self.by_file.get(path.resolve(), self.text) if self.by_file else self.text

    def for_files(self, count: int) -> "Request":
        return replace(self, text=replace(self.text, for_many=count > 1))

    def for_part(self, units: Mapping[str, str]) -> "Request":
        """Give the request for a part, which is joined in these units if none are set yet."""
        return replace(self, joined_in={**units, **(self.joined_in or {})})


def make_request(
    axes: Any = None,
    values: Any = None,
    *,
    select: Any = None,
    part: Any = None,
    rows: Any = None,
    names: Any = None,
    skip: Any = None,
    header: Any = None,
    decimal: Any = None,
    fill: Any = None,
    max_bytes: Any = None,
    **options: Any,
) -> Request:
    """Check a reader's keywords."""
    if unknown := sorted(options.keys() - OPTIONS):
        raise TableError(f"there is no keyword {unknown[0]}={_HINTS.get(unknown[0], '')}")
    for name, given in ({"select": select} | options).items():
        if name in ("select", "units", "attrs") and not isinstance(given, Mapping | None):
            raise TableError(f"{name}= takes a mapping by name, not {given!r}")
    axes, named = _listed(axes), _listed(values)
    if not all(isinstance(name, str) for name in (*axes, *named)):
        raise TableError("axes= and values= take the names of columns")
    if len(set(axes)) < len(axes) or (values is not None and not named):
        raise TableError("name each axis once, and at least one column of values")
    select = respelled(select or {}, axes)
    if axes and (others := select.keys() - set(axes)):
        raise TableError(f"select= names {listing(others)}, but the axes are {listing(axes)}")
    rows, kind = rows if isinstance(rows, tuple | list) and len(rows) == 2 else (rows, None)
    if not isinstance(rows, str | bool | None) or kind not in (None, *ROW_KINDS):
        raise TableError(f"rows= takes False, a name, or a name and one of {listing(ROW_KINDS)}")
    options, fill = spelled_as((*axes, *named), options), _sentinels(fill, decimal)
    exact = [name.casefold() for name in axes if _by_key(options.get("method"), name) == "exact"]

    def text_for(path: Any) -> TextOptions:
        said = _for_text(names, _by_key(skip, path), _by_key(header, path), decimal)
        return TextOptions(*said, fill, (*axes, *named), exact)

    skip, header = (_by_path(given) for given in (skip, header))
    paths = [path for given in (skip, header) if isinstance(given, Mapping) for path in given]
    texts = text_for(None), {path: text_for(path) for path in paths}
    wanted = axes, named or None, isinstance(values, str), select, part
    rows = None if rows is True else rows
    return Request(*wanted, rows, kind, fill, *texts, MemoryLimit(max_bytes), options)


def _for_text(names: Any, skip: Any, header: Any, decimal: Any) -> tuple[Any, Any, Any, Any]:
    lines = _listed(skip)
    if not all(map(is_count, lines)):
        raise TableError(f"skip= takes a number of lines, or a list of line numbers, not {skip!r}")
    if header is not None and not (is_count(header) and header > 0):
        raise TableError(f"header= takes the number of a line, counted from 1, not {header!r}")
    if decimal not in (None, ".", ","):
        raise TableError(f"decimal= takes '.' or ',', not {decimal!r}")
    if names is not None:
        names = _listed(names)
        if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise TableError(f"names= must give {len(names)} different names, one a column")
    if skip is not None:
        skip = frozenset(lines) if isinstance(skip, Iterable) else range(1, skip + 1)
    return names, skip, header, decimal


def _by_key(given: Any, key: Any) -> Any:
    return given.get(key) if isinstance(given, Mapping) else given


def _by_path(given: Any) -> Any:
    if not isinstance(given, Mapping):
        return given
    return {as_path(path).resolve(): own for path, own in given.items()}


def _listed(given: Any) -> tuple:
    if np.iterable(given) and not isinstance(given, str):
        return tuple(given)
    return () if given is None else (given,)


def spelled_as(names: Collection[str], options: Mapping[str, Any]) -> dict[str, Any]:
    """Put the names in options that are given by name into the table's letter case."""
    return {
        key: respelled(given, names) if key != "attrs" and isinstance(given, Mapping) else given
        for key, given in options.items()
    }


def _sentinels(fill: Any, decimal: Any) -> tuple:
    """A number given as text stands for that number too, however the file spells it."""
    if isinstance(fill, Mapping):
        raise TableError("fill= takes a value or a list of them, which holds for every column")
    found: list[Any] = []
    for item in _listed(fill):
        if not isinstance(item, str | Real) and np.asarray(item).dtype.kind not in "iuf":
            raise TableError(f"fill= takes numbers or words, not {item!r}")
        found.append(float(item) if isinstance(item, int) and abs(item) >= 2**63 else item)
        if isinstance(item, str):
            with suppress(ValueError):
                found.append(float(value_of(item, "," if decimal == "," else None)))
    return tuple(found)
