"""Opening a file, by its content, as a tree of lazy arrays. Nothing here knows of tables."""

import gzip
import mmap
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tabulax._base.errors import TableError
from tabulax._base.progress import progress
from tabulax._io.formats.fits import HDU, fits_tree, list_hdus
from tabulax._io.formats.netcdf import open_netcdf3
from tabulax._io.formats.text import TextOptions, text_node
from tabulax._io.formats.text.lines import decode
from tabulax._io.guards import MemoryLimit, decoding, error_context
from tabulax._io.tree import Node

_GZIP = b"\x1f\x8b"
_MAPPED = 2**16  # bytes: a smaller file is quicker to read than to map


class Source(NamedTuple):
    """An open file. What is entered into `closing` is closed with it."""

    path: Path
    format: "Format"
    content: np.ndarray  # its bytes, unzipped
    limit: MemoryLimit
    closing: ExitStack

    def tree(self, text: TextOptions | None = None) -> Node:
        text = text or TextOptions()
        for keyword in () if self.format is TEXT else ("names", "skip", "header", "decimal"):
            if getattr(text, keyword) is not None:
                raise TableError(f"{keyword}= is for text files, but this is {self.format.name}")
        return self.format.open(self, text)


class Format:
    """A kind of file. Its library is imported only when such a file is met."""

    name: str
    signatures: tuple[bytes, ...] = (b"",)
    may_be_gzipped = False

    def matches(self, content: np.ndarray) -> bool:
        return content[:16].tobytes().startswith(self.signatures)

    def open(self, source: Source, text: TextOptions) -> Node:
        raise NotImplementedError


class Zarr(Format):
    name = "Zarr"

    def matches(self, content: np.ndarray) -> bool:
        return not len(content)  # only a folder has no bytes

    def open(self, source: Source, text: TextOptions) -> Node:
        from tabulax._io.formats.zarr_store import zarr_tree

        return zarr_tree(source.path, source.limit)


class FITS(Format):
    name, signatures, may_be_gzipped = "FITS", (b"SIMPLE  =",), True

    def open(self, source: Source, text: TextOptions) -> Node:
        return fits_tree(list_hdus(source.content, source.limit))


class NetCDF3(Format):
    name, signatures = "netCDF-3", (b"CDF\x01", b"CDF\x02", b"CDF\x05")

    def open(self, source: Source, text: TextOptions) -> Node:
        return source.closing.enter_context(open_netcdf3(source.path, source.content, source.limit))


class HDF5(Format):
    name, signatures = "HDF5", (b"\x89HDF\r\n\x1a\n",)

    def matches(self, content: np.ndarray) -> bool:
        # HDF5 may start after a user block of 512, 1024, ... bytes.
        starts = [0, *(2**power for power in range(9, len(content).bit_length()))]
        return any(content.data[start : start + 8] == self.signatures[0] for start in starts)

    def open(self, source: Source, text: TextOptions) -> Node:
        from tabulax._io.formats.hdf5 import open_hdf5

        return source.closing.enter_context(open_hdf5(source.path, source.content, source.limit))


class Text(Format):
    name, may_be_gzipped = "text", True

    def open(self, source: Source, text: TextOptions) -> Node:
        return text_node(decode(source.content, source.limit), text, source.limit)


TEXT = Text()
FORMATS = (Zarr(), FITS(), NetCDF3(), HDF5(), TEXT)


@contextmanager
def open_source(path: Any, limit: MemoryLimit) -> Iterator[Source]:
    """Open a file and find its format. A `TableError` inside the block names the file."""
    path = as_path(path)
    with error_context(path), ExitStack() as closing:
        content = np.empty(0, np.uint8) if path.is_dir() else file_bytes(path, limit)
        kind = next(kind for kind in FORMATS if kind.matches(content))
        if not kind.may_be_gzipped and len(content) and len(content) != path.stat().st_size:
            raise TableError(f"this is gzipped {kind.name}: unzip it first")
        yield Source(path, kind, content, limit, closing)


@contextmanager
def open_fits(path: Any, limit: MemoryLimit) -> Iterator[list[HDU]]:
    """Give the HDUs of a FITS file. Any other kind is refused before it is unzipped."""
    path = as_path(path)
    with error_context(path):
        if path.is_dir() or not FITS().matches(head_of(path)):
            raise TableError("this is not a FITS file")
        yield list_hdus(file_bytes(path, limit), limit)


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TableError(f"expected the path of a file, not {type(path).__name__}")
    return (path if isinstance(path, Path) else Path(path)).expanduser()


def head_of(path: Path, size: int = 2880) -> np.ndarray:
    """Give the first bytes of a file, unzipped."""
    with path.open("rb") as file:
        head = file.read(size)
    if not head:
        raise TableError("the file is empty")
    if head.startswith(_GZIP):
        with decoding("the gzip stream"), gzip.open(path) as stream:
            head = stream.read(size)
    return np.frombuffer(head, np.uint8)


def file_bytes(path: Path, limit: MemoryLimit) -> np.ndarray:
    """Give a file's bytes: mapped, so that only what is used is read, or else unzipped."""
    with open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        if size == 0:
            raise TableError("the file is empty")
        limit.add_file(size)
        small = size < _MAPPED
        data = file.read() if small else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if data[:2] != _GZIP:
        return np.frombuffer(data, np.uint8)
    unzipped = bytearray()
    with decoding("the gzip stream"), gzip.open(path) as stream:
        for piece in progress(iter(lambda: stream.read(2**20), b""), f"unzipping {path.name}"):
            limit.spend(len(piece), "unzipping")
            unzipped += piece
    if not unzipped:
        raise TableError("the file is empty once unzipped")
    return np.frombuffer(unzipped, np.uint8)
