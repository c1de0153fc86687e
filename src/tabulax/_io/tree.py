"""What every format is opened into: a tree of nodes whose columns are read on demand."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tabulax._arrays import Ragged
from tabulax._base.arrays import as_array
from tabulax._base.errors import TableError
from tabulax._io.guards import MemoryLimit
from tabulax._io.slots import GAP

# For each leading dimension, the positions wanted; None stands for all of them.
Index = tuple[np.ndarray | None, ...]
# The prefix of a dimension that we named ourselves, such as the rows of a FITS table.
UNDECLARED = "#"
_NO_LIMIT = MemoryLimit(math.inf)


@dataclass(frozen=True, eq=False)
class Field:
    """A column or array that has not been read yet.

    `load` takes increasing row numbers (or None) and slices of the next dimensions. A ragged field
    has shape `(rows,)`, may take `Slots` in place of the slices, and loads as a `Ragged`. `dtype`
    is the stored type, so integers stay recognisable when a fill value turns them into floats.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[..., Any]
    ragged: bool = False
    unit: str | None = None
    dims: tuple[str | None, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    coords: Mapping[str, Field] = field(default_factory=dict)  # axes attached to this array
    aliases: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()  # what the file calls each dimension, with no axis attached
    chunks: tuple[int, ...] = ()  # the shape of the pieces that are stored whole
    storage_fill: Any = None  # what unwritten cells hold. It is no mask, but may be padding
    fault: str = ""  # why an attached axis cannot be read
    limit: MemoryLimit = _NO_LIMIT

    @classmethod
    def holding(cls, data: Any, **details: Any) -> Field:
        """A field over an array or a `Ragged` that is already in memory."""
        if not isinstance(data, Ragged):
            data = as_array(data, "an attribute")

        def load(rows: np.ndarray | None, *rest: Any) -> Any:
            chosen = data if rows is None else data[rows]
            if not rest:
                return chosen
            return rest[0].of(chosen) if isinstance(data, Ragged) else chosen[(slice(None), *rest)]

        if isinstance(data, Ragged):
            return cls((len(data),), data.values.dtype, load, ragged=True, **details)
        return cls(data.shape, data.dtype, load, **details)

    def read(self, index: Index = ()) -> Any:
        """The values at `index`, whose rows may come in any order."""
        if self.fault:
            raise TableError(self.fault)
        if all(at is None for at in index):
            return self.load(None)
        rows, *rest = index
        for dim, at in enumerate(rest, 1):
            if at is not None and len(runs := self._runs(dim, at)) > 1:
                pieces = [self.read((*index[:dim], run, *index[dim + 1 :])) for run in runs]
                return np.concatenate(pieces, axis=dim)
        order = None
        if rows is not None and (np.diff(rows) <= 0).any():
            rows, order = np.unique(rows, return_inverse=True)
        boxes = [slice(None) if at is None else slice(at.min(), at.max() + 1) for at in rest]
        data = self.load(rows, *boxes)
        for dim, at in enumerate(rest, 1):
            if at is not None and len(at) != data.shape[dim]:
                data = data.take(at - at.min(), axis=dim)
        return data if order is None else data[order]

    def read_for(self, work: int, index: Index = ()) -> np.ndarray:
        """Read an array, if the limit leaves `work` more bytes for each of its elements."""
        data = self.read(index)
        self.limit.check_work(work * data.size, "finding the rows")
        return data

    def _runs(self, dim: int, at: np.ndarray) -> list[np.ndarray]:
        """Positions along a dimension, divided wherever much lies between them."""
        skipped = np.diff(at) - 1
        across = math.prod(self.shape) // self.shape[dim]
        apart = (skipped >= self.chunk(dim)) & (skipped * across > GAP)
        return np.split(at, np.flatnonzero(apart) + 1)

    def chunk(self, dim: int) -> int:
        return self.chunks[dim] if dim < len(self.chunks) else 1

    def dim(self, position: int) -> str | None:
        return self.dims[position] if position < len(self.dims) else None

    @property
    def numeric(self) -> bool:
        return self.dtype.kind in "biuf"

    @property
    def is_vector(self) -> bool:
        return len(self.shape) == 1 and not self.ragged

    def derive(self, **changes: Any) -> Field:
        return Field(**{**vars(self), **changes})


@dataclass(eq=False)
class Node:
    """A file, an HDU or a group. `refused` holds what was left unopened, and why."""

    path: str = ""
    fields: dict[str, Field] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    children: list[Node] = field(default_factory=list)
    aliases: tuple[str, ...] = ()
    refused: dict[str, str] = field(default_factory=dict)
    keywords: dict[str, tuple[Any, str | None]] = field(default_factory=dict)  # attrs, with units

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()

    def path_of(self, name: str) -> str:
        return f"{self.path}/{name}" if self.path else name


class Columns(dict[str, Any]):
    """Columns by name, with their `units` and the file's `attrs`."""

    def __init__(self, *columns: Any) -> None:
        super().__init__(*columns)
        self.units: dict[str, str] = {}
        self.attrs: dict[str, Any] = {}

    def add(self, name: str, data: Any, unit: str | None) -> None:
        self[name] = data
        if unit:
            self.units[name] = unit

    def only(self, names: Iterable[str]) -> Columns:
        chosen = Columns()
        for name in names:
            chosen.add(name, self[name], self.units.get(name))
        return chosen


def named_apart(columns: Iterable[tuple[int, str, Field]]) -> dict[str, Field]:
    """Name columns, given their positions. Namesakes get their numbers."""
    columns = list(columns)
    uses = Counter(name for _, name, _ in columns)
    fields = {}
    for position, name, column in columns:
        if name and uses[name] > 1:
            name, column = f"{name}_{position + 1}", column.derive(aliases=(name,))
        name = name or f"col{position + 1}"
        while name in fields:
            name += "_"
        fields[name] = column
    return fields


def natural_order(name: str) -> list[Any]:
    """A sort key under which row_2 comes before row_10, and m0.25 before m0.5."""
    pieces = re.split(r"((?:^-)?\d+(?:\.\d+)?)", name)
    return [float(piece) if odd % 2 else piece for odd, piece in enumerate(pieces)]


def as_text(array: np.ndarray) -> np.ndarray:
    """Bytes or objects as strings, without trailing blanks."""
    items = (
        item.partition(b"\0")[0].decode(errors="replace") if isinstance(item, bytes) else str(item)
        for item in array.ravel().tolist()
    )
    return np.array([item.rstrip() for item in items], dtype=str).reshape(array.shape)


def plain_attrs(attrs: Mapping[str, Any], max_size: int = 4096) -> dict[str, Any]:
    """The attributes that JSON can hold, leaving out long arrays."""
    plain = {}
    for name, value in attrs.items():
        if type(value) in (str, float, int, bool):
            plain[str(name)] = value
            continue
        if isinstance(value, Mapping):
            plain[str(name)] = plain_attrs(value)
            continue
        try:
            array = np.asarray(value)
        except (ValueError, TypeError):
            continue
        if array.dtype.kind == "O" and all(isinstance(item, str | bytes) for item in array.flat):
            array = as_text(array)
        if array.size <= max_size and array.dtype.kind in "biufSU":
            plain[str(name)] = (as_text(array) if array.dtype.kind == "S" else array).tolist()
    return plain
