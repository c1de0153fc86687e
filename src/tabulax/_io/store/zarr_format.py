"""Our files as Zarr stores, version 3, with a chunk for each block."""

import json
from pathlib import Path

import numpy as np
import zarr

from tabulax._base.errors import TableError
from tabulax._io.formats import Source
from tabulax._io.formats.zarr_store import vet_store
from tabulax._io.guards import quietly
from tabulax._io.store.blocks import Variable
from tabulax._io.store.manifest import KEYS, FileMark


def write(path: Path, header: FileMark, variables: list[Variable]) -> None:
    store = zarr.storage.LocalStore(path)
    root = zarr.create_group(store, zarr_format=3, attributes=dict(zip(KEYS, header, strict=True)))
    for variable in variables:
        array = root.create_array(
            variable.path,
            shape=variable.data.shape,
            dtype=str if variable.is_text else variable.data.dtype.name,
            chunks=variable.block,
            compressors=None,
            dimension_names=variable.dims,
            attributes=dict(variable.attrs),
            config={"write_empty_chunks": True},
        )
        for box in variable.pieces():
            array[box] = variable.data[box]
    # xarray looks for this first. zarr warns that it is not yet part of the specification.
    with quietly():
        zarr.consolidate_metadata(store)


def header_of(path: Path) -> FileMark:
    metadata = path / "zarr.json"
    attrs = json.loads(metadata.read_bytes()).get("attributes", {}) if metadata.is_file() else {}
    return FileMark(*map(attrs.get, KEYS))


class File:
    def __init__(self, source: Source) -> None:
        path = source.path
        if (path / "zarr.json").exists() and (unreadable := vet_store(path, source.limit)):
            raise TableError(f"the metadata in {unreadable[0]!r} is damaged")
        self._path, self.header = path, header_of(path)

    def array(self, path: str, shape: tuple[int, ...], dtype: np.dtype) -> zarr.Array | None:
        if not (self._path / path / "zarr.json").exists():
            return None
        store = zarr.storage.LocalStore(self._path, read_only=True)
        return zarr.open_array(store, path=path, mode="r", zarr_format=3)
