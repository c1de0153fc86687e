"""Arrays on their way to and from a file, in blocks that each have a checksum."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tabulax._base.arrays import owned
from tabulax._base.checksum import checksum
from tabulax._base.errors import TableError
from tabulax._base.progress import progress
from tabulax._io.guards import MemoryLimit, decoding

# Small enough that a selection reads little more than it needs, and few enough to list.
_MIN_BYTES, _MAX_BYTES, _BLOCKS = 2**16, 2**22, 64

Box = tuple[slice, ...]


def boxes(shape: tuple[int, ...], block: tuple[int, ...]) -> list[Box]:
    """The blocks of an array, in C order."""
    if not math.prod(shape):
        return []
    cuts = (
        [slice(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(shape, block, strict=True)
    )
    return list(itertools.product(*cuts))


@dataclass(frozen=True)
class Variable:
    """An array to write. Its first `rank` dimensions count rows, which no block divides."""

    path: str
    dims: tuple[str, ...]
    data: np.ndarray
    attrs: Mapping[str, str] = field(default_factory=dict)
    rank: int | None = None

    @property
    def is_text(self) -> bool:
        return self.data.dtype.kind == "U"

    @cached_property
    def block(self) -> tuple[int, ...]:
        """The shape of a block, such that each is one stretch of the flattened array."""
        block = [max(size, 1) for size in self.data.shape]
        wanted = min(max(self.data.nbytes // _BLOCKS, _MIN_BYTES), _MAX_BYTES)
        for dim in range(len(block))[: self.rank]:
            fitting = wanted // (math.prod(block[dim + 1 :]) * self.data.itemsize)
            block[dim] = min(max(fitting, 1), block[dim])
        return tuple(block)

    def pieces(self) -> Any:
        return progress(boxes(self.data.shape, self.block), f"writing {self.path}")

    def entry(self) -> dict[str, Any]:
        """What the manifest says of it."""
        if self.is_text:
            return {"dtype": "text", "shape": self.data.shape}
        sums = (checksum(self.data[box]) for box in boxes(self.data.shape, self.block))
        return {
            "dtype": self.data.dtype.name,
            "shape": self.data.shape,
            "block": self.block,
            "crc32": " ".join(sums),
        }


class Stored:
    """An array in an open file. Indexing it reads some rows, in increasing order."""

    def __init__(self, file: Any, path: str, entry: Mapping[str, Any], limit: MemoryLimit) -> None:
        self._what, self._limit = f"array {path!r}", limit
        self.shape, self._block = tuple(entry["shape"]), tuple(entry["block"])
        self.dtype, self._sums = np.dtype(entry["dtype"]), entry["crc32"].split()
        self._check_entry()
        with decoding(self._what):
            self._array = file.array(path, self.shape, self.dtype)
            if self._array is None:
                raise TableError(f"{self._what} is missing: the file is truncated or was edited")
            if tuple(self._array.shape) != self.shape:
                raise TableError(f"{self._what} has shape {self._array.shape}, not {self.shape}")
            for unit in (self._block, getattr(self._array, "chunks", None) or ()):
                limit.check(math.prod(unit) * self.dtype.itemsize, f"one block of {self._what}")
        self._boxes = boxes(self.shape, self._block)
        self._file = file

    def _check_entry(self) -> None:
        pairs = list(zip(self.shape, self._block, strict=True))
        sound = all(type(n) is int and type(k) is int and n >= 0 and k > 0 for n, k in pairs)
        if sound and math.prod(self.shape):
            stepped = list(itertools.dropwhile(lambda pair: pair[1] == 1, pairs))
            sound = all(size == step for size, step in stepped[1:])
        if not sound or len(self._sums) != math.prod(-(-size // step) for size, step in pairs):
            raise TableError(f"the manifest gives {self._what} blocks that do not fit its shape")
        if self.dtype.kind not in "biuf":
            raise TableError(f"{self._what} holds {self.dtype}, not numbers")

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.rows(rows, 1)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self) -> np.ndarray:
        out = self._allocate(self.shape)
        for number, box in enumerate(progress(self._boxes, self._what)):
            out[box] = self._checked(number)
        return out

    def rows(self, rows: np.ndarray, rank: int) -> np.ndarray:
        """Some rows, numbered through the first `rank` dimensions."""
        trailing = self.shape[rank:]
        out = self._allocate((len(rows), *trailing))
        if not out.size:
            return out
        if self._block[rank:] != trailing:
            raise TableError(f"the manifest gives {self._what} blocks that divide its rows")
        corners = [[cut.start for cut in box[:rank]] for box in self._boxes]
        starts = np.ravel_multi_index(tuple(np.transpose(corners)), self.shape[:rank])
        cuts = np.append(np.searchsorted(rows, starts), len(rows))
        for number in progress(np.flatnonzero(np.diff(cuts)).tolist(), self._what):
            part = slice(cuts[number], cuts[number + 1])
            out[part] = self._checked(number).reshape(-1, *trailing)[rows[part] - starts[number]]
        return out

    def mapped(self) -> np.ndarray | None:
        """The array on the file's own bytes, if it lies there whole. Only its start is checked."""
        if not self.nbytes:
            return self.read()
        with decoding(self._what):
            array = self._file.mapped(self._array, self.dtype)
        if array is not None:
            self._verify(array[self._boxes[0]], 0)
        return array

    def _allocate(self, shape: tuple[int, ...]) -> np.ndarray:
        self._limit.spend(math.prod(shape) * self.dtype.itemsize, self._what)
        return owned(np.broadcast_to(np.zeros((), self.dtype), shape))

    def _checked(self, number: int) -> np.ndarray:
        with decoding(self._what):
            block = np.asarray(self._array[self._boxes[number]]).astype(self.dtype, copy=False)
        self._verify(block, number)
        return block

    def _verify(self, block: np.ndarray, number: int) -> None:
        if checksum(block) != self._sums[number]:
            place = ", ".join(f"{cut.start}:{cut.stop}" for cut in self._boxes[number])
            raise TableError(
                f"{self._what} fails its checksum in [{place}]: the file is damaged, or was "
                "changed by another program"
            )
