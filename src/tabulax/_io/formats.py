"""Opening a file by its content."""

import gzip
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tabulax._errors import TableError
from tabulax._io.fits import HDU, fits_tree, list_hdus
from tabulax._io.guards import Budget, blaming, decoding, progress
from tabulax._io.source import Node

_FITS, _GZIP, _HDF5 = b"SIMPLE  =", b"\x1f\x8b", b"\x89HDF\r\n\x1a\n"
_NETCDF3 = (b"CDF\x01", b"CDF\x02", b"CDF\x05")


@contextmanager
def open_fits(path: Any, max_bytes: float | None = None) -> Iterator[list[HDU]]:
    """The HDUs of a FITS file, gzipped or not. A `TableError` inside the block names the file."""
    path, budget = as_path(path), Budget(max_bytes)
    with blaming(path):
        content = None if path.is_dir() else _content(path, budget)
        if content is None or not _starts(content, _FITS):
            raise TableError("this is not a FITS file")
        yield list_hdus(content, budget)


@contextmanager
def open_tree(
    path: Any, budget: Budget, names: Sequence[str] | None = None, fill: Sequence[Any] = ()
) -> Iterator[tuple[str, Node]]:
    """A file's format and its tree of fields. A `TableError` inside the block names the file."""
    path = as_path(path)
    with blaming(path):
        content = _content(path, budget)
        yield "FITS", fits_tree(list_hdus(content, budget))


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TableError(f"expected the path of a file, not {type(path).__name__}")
    return Path(path).expanduser()


def _content(path: Path, budget: Budget) -> np.ndarray:
    """A file's bytes: mapped, so that only what is used is read, or else unzipped."""
    size = path.stat().st_size
    if size == 0:
        raise TableError("the file is empty")
    budget.add_file(size)
    content = np.asarray(np.memmap(path, np.uint8, "r"))
    if not _starts(content, _GZIP):
        return content
    unzipped = bytearray()
    with decoding("the gzip stream"), gzip.open(path) as stream:
        for piece in progress(iter(lambda: stream.read(2**22), b""), f"unzipping {path.name}"):
            budget.check(len(unzipped) + len(piece), "unzipping")
            unzipped += piece
    if not unzipped:
        raise TableError("the file is empty once unzipped")
    return np.frombuffer(unzipped, np.uint8)


def _starts(content: np.ndarray, signature: bytes | tuple[bytes, ...]) -> bool:
    return content[:16].tobytes().startswith(signature)
