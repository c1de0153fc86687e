"""Our files in HDF5, with the dimension scales that make them netCDF-4 as well."""

import io
import posixpath
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tabulax._base.errors import TableError
from tabulax._io.formats import Source
from tabulax._io.store.blocks import Variable
from tabulax._io.store.manifest import KEYS, FileMark

ALIGNMENT = 64  # what XLA needs in order to adopt memory
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."


def write(path: Path, header: FileMark, variables: list[Variable]) -> None:
    # From version 1.8 on, HDF5's own bookkeeping has checksums and an attribute may be large.
    layout = {"libver": "v108", "alignment_threshold": 1, "alignment_interval": ALIGNMENT}
    with _Sink(path, "w+") as sink, h5py.File(sink, "w", track_order=True, **layout) as file:
        for key, value in zip(KEYS, header, strict=True):
            file.attrs[key] = np.bytes_(value) if isinstance(value, str) else value
        datasets = [_dataset(file, variable) for variable in variables]
        for variable, dataset in zip(variables, datasets, strict=True):
            for number, name in enumerate(variable.dims):
                scale = _scale(dataset.parent, name, dataset.shape[number])
                if name != posixpath.basename(variable.path):
                    dataset.dims[number].attach_scale(scale)


class _Sink(io.FileIO):
    """A file that keeps a failure to itself until it is closed.

    Once a write has failed, as on a full disk, HDF5 can no longer close its file, and may crash.
    """

    _failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while len(rest) and self._failure is None:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self._failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._failure = self._failure or error
            return 0

    def __exit__(self, *_: Any) -> None:
        self.close()
        if self._failure is not None:
            raise self._failure


def _dataset(file: h5py.File, variable: Variable) -> h5py.Dataset:
    data = variable.data
    if variable.is_text:
        dataset = file.create_dataset(variable.path, None, h5py.string_dtype(), data.astype(object))
    else:
        data = data.view(np.int8) if data.dtype == bool else data  # netCDF has no booleans
        dataset = file.create_dataset(variable.path, data.shape, data.dtype.name)
        for box in variable.pieces():
            dataset[box] = data[box]
    dataset.attrs.update(variable.attrs)
    return dataset


def _scale(group: h5py.Group, name: str, size: int) -> h5py.Dataset:
    if name not in group:
        group.create_dataset(name, (size,), "f4").make_scale(f"{_BARE_DIMENSION}{size:10}")
    elif not group[name].is_scale:
        group[name].make_scale(name)
    return group[name]


class File:
    def __init__(self, source: Source) -> None:
        file = source.closing.enter_context(h5py.File(source.path, "r"))
        self._file, self._content = file, source.content
        self.header = FileMark(*(_plain(file.attrs[k]) if k in file.attrs else None for k in KEYS))

    def array(self, path: str, shape: tuple[int, ...], dtype: np.dtype) -> h5py.Dataset | None:
        item = self._file
        for name in path.split("/"):
            link = item.get(name, getlink=True)
            if link is None:
                return None
            if not isinstance(link, h5py.HardLink):
                raise TableError(f"array {path!r} is a link, which is not followed")
            item = item[name]
        if item.is_virtual or item.external:
            raise TableError(f"array {path!r} leads out of the file, and is not followed")
        if item.dtype.kind not in "biuf":
            raise TableError(f"array {path!r} holds {item.dtype}, not numbers")
        return item

    def mapped(self, dataset: h5py.Dataset, dtype: np.dtype) -> np.ndarray | None:
        start = dataset.id.get_offset()
        if start is None or start % ALIGNMENT or dataset.dtype != dtype:
            return None
        return self._content[start : start + dataset.nbytes].view(dtype).reshape(dataset.shape)


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic | np.ndarray) else value
    return value.decode(errors="replace") if isinstance(value, bytes) else value
