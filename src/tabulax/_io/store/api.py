"""`save` and `load`."""

import importlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from tabulax._arrays import NamedArray
from tabulax._base.errors import TableError, listing, warn
from tabulax._base.types import PathLike
from tabulax._io.formats import as_path, head_of, open_source
from tabulax._io.guards import MemoryLimit, decoding, error_context
from tabulax._io.store.describe import describe
from tabulax._io.store.manifest import NOT_OURS, decode_manifest, encode_manifest, interpreting
from tabulax._io.store.replace import PathTaken, atomic_write
from tabulax._io.store.restore import Restorer
from tabulax._table.model import Model
from tabulax._table.table import Table

_SUFFIXES = {".h5": "HDF5", ".hdf5": "HDF5", ".zarr": "Zarr", ".fits": "FITS", ".fit": "FITS"}
_FITS_MARK = b"CREATOR = 'tabulax '"
_STORE_FILES = ("zarr.json", ".DS_Store")


def save(obj: Table | Model | NamedArray, path: PathLike, *, overwrite: bool = False) -> None:
    """Save a table, a stack of tables, a model or a named array, whole, for `load`.

    Values keep every bit, and h5py, xarray or astropy can read them without tabulax. The file is
    written atomically, so a crash or a full disk never harms an existing one.

    Args:
        obj: What to save. A subclass of your own loads as its base class, and is refused if it
            has fields, which would be lost.
        path: Its suffix chooses the format: `.h5` or `.hdf5`, `.zarr`, `.fits` or `.fit`.
        overwrite: Whether to replace what is at `path`. A folder is replaced only if it is a
            store that `save` wrote, with nothing else in it.

    Raises:
        TableError: The suffix is unknown, or `path` is taken.
        OSError: The file could not be written.

    Example:
        >>> tx.save(tx.from_grid({"x": [0, 1]}, [2, 4]), "line.h5", overwrite=True)
    """
    described, variables = describe(obj)
    path = as_path(path)
    kind = format_for(path)
    _check_free(path, overwrite)
    with atomic_write(path.resolve(), overwrite) as new:
        _format(kind).write(new, encode_manifest(described, variables), variables)
        _check_free(path, overwrite)  # writing may have taken long


def load(
    path: PathLike,
    mmap: bool = False,
    *,
    select: Mapping[str, Any] | None = None,
    max_bytes: float | None = None,
) -> Any:
    """Load what `save` wrote, in JAX's present precision. The format is detected from the content.

    Args:
        path: An HDF5 or FITS file, or a Zarr store.
        mmap: Leave the values in an HDF5 file, for the system to page in as they are used. Their
            checksums are then not verified. Where that cannot be done, a `TableWarning` says why
            and the table is read into memory.
        select: A range `(low, high)`, a label or a list of labels, by axis, as `Table.select`
            takes them. Only the blocks of the file that hold them are read.
        max_bytes: The most to read into memory, as for `read`. What is mapped does not count.

    Returns:
        What was saved.

    Raises:
        TableError: The file is damaged, too big, of a newer version, or not one of ours.
        FileNotFoundError: There is no such file.

    Example:
        >>> tx.save(tx.from_grid({"x": [0, 1]}, [2, 4]), "line.fits", overwrite=True)
        >>> print(tx.load("line.fits")(0.5))
        3.0
    """
    path, limit = as_path(path), MemoryLimit(max_bytes)
    if select is not None and not isinstance(select, Mapping):
        raise TableError('select= takes a mapping by axis, such as {"mass": (0.5, 0.9)}')
    with _opened(path, limit) as (kind, file):
        manifest = decode_manifest(file.header)
        restorer = Restorer(file, manifest["arrays"], limit, mmap and kind == "HDF5")
        loaded = restorer.restore(manifest["object"], select or {})
    reasons = restorer.unmapped if kind == "HDF5" else [f"only HDF5 is mapped, and this is {kind}"]
    if mmap and reasons:
        warn(f"{path} cannot be mapped whole, and is read into memory, because {reasons[0]}")
    return loaded


def is_ours(path: PathLike) -> bool:
    """Whether `save`, of any version, wrote this. Only headers are read."""
    try:
        path = as_path(path)
        if path.is_dir():
            with decoding("the store"):
                return _format("Zarr").header_of(path).version is not None
        start = head_of(path).tobytes()
        if start.startswith(b"SIMPLE  ="):
            return _FITS_MARK in start
        if not start.startswith(b"\x89HDF"):
            return False
        with _opened(path, MemoryLimit()) as (_, opened):
            return opened.header.version is not None
    except (TableError, OSError):
        return False


def holds_doubles(path: PathLike) -> bool:
    """Whether one of our files has numbers in double precision."""
    with _opened(path, MemoryLimit()) as (_, file):
        arrays = decode_manifest(file.header)["arrays"].values()
        return any(array["dtype"] == "float64" for array in arrays)


def format_for(path: Path) -> str:
    if path.suffix.lower() not in _SUFFIXES:
        raise TableError(f"{path}: the suffix chooses the format, so use {listing(_SUFFIXES)}")
    return _SUFFIXES[path.suffix.lower()]


def _format(kind: str) -> Any:
    """Each format's library is imported only when it is needed."""
    return importlib.import_module(f"{__package__}.{kind.lower()}_format")


@contextmanager
def _opened(path: PathLike, limit: MemoryLimit) -> Iterator[tuple[str, Any]]:
    version = _version_of(as_path(path))
    with open_source(path, limit) as source:
        kind = source.format.name
        if kind not in _SUFFIXES.values():
            raise TableError(NOT_OURS)
        with decoding(f"the {kind} file"):
            file = _format(kind).File(source)
        if _version_of(source.path) != version:
            raise TableError("it was replaced while it was being opened: load it again")
        with interpreting():
            yield kind, file


def _version_of(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _check_free(path: Path, overwrite: bool) -> None:
    if not path.exists():
        return
    if not overwrite:
        raise PathTaken(f"{path} exists: pass overwrite=True to replace it")
    if path.is_file():
        return
    if not path.is_dir() or not is_ours(path):
        raise PathTaken(f"{path} is no file, nor a store that tabulax saved: it is left as it is")
    with error_context(path), interpreting():
        strangers = _strangers(path)
    if strangers:
        raise PathTaken(f"{path} also holds {listing(strangers)}, so it is left as it is")


def _strangers(store: Path) -> list[str]:
    """What a store holds that `save` did not put there."""
    arrays = set(map(PurePosixPath, decode_manifest(_format("Zarr").header_of(store))["arrays"]))
    groups = {group for array in arrays for group in array.parents}

    def is_own(item: PurePosixPath) -> bool:
        if item in arrays or item in groups or item.name in _STORE_FILES:
            return True
        inside = (str(item.relative_to(parent)) for parent in arrays.intersection(item.parents))
        return any(re.fullmatch(r"c(/\d+)*", chunk) for chunk in inside)

    held = (PurePosixPath(item.relative_to(store).as_posix()) for item in store.rglob("*"))
    return sorted(str(item) for item in held if not is_own(item))
