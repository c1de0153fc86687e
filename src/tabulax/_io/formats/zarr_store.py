"""Zarr stores, version 2 or 3, as a tree of fields."""

import base64
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from tabulax._base.errors import TableError
from tabulax._io.formats.arrays import record_fields, stored_field
from tabulax._io.guards import MemoryLimit, decoding, quietly
from tabulax._io.markers import may_mark_rows
from tabulax._io.tree import Field, Node, natural_order

_NODE_FILES = ("zarr.json", ".zgroup", ".zarray")
_METADATA_FILES = (*_NODE_FILES, ".zattrs", ".zmetadata")


def zarr_tree(path: Path, limit: MemoryLimit) -> Node:
    if not any((path / name).exists() for name in _NODE_FILES):
        raise TableError("this folder is not a Zarr store. To read its files, pass a list of them")
    unreadable = vet_store(path, limit)
    what = f"the metadata in {unreadable[0]}" if unreadable else "the Zarr store"
    with decoding(what), quietly():
        store = zarr.storage.LocalStore(path, read_only=True)
        if unreadable:
            # The consolidated copy may be stale, so it serves only where an original is broken.
            return _group(zarr.open_group(store, mode="r", use_consolidated=True), limit)
        if not _is_array(path):
            return _group(zarr.open_group(store, mode="r", use_consolidated=False), limit)
        root = Node()
        _add_array(root, path.stem, zarr.open_array(store, mode="r"), limit)
        return root


def vet_store(path: Path, limit: MemoryLimit) -> list[str]:
    """Refuse links that leave the store, and pickles. Returns the metadata that is not JSON."""
    inside, unreadable = path.resolve(), []
    for folder, folders, files in os.walk(path):
        for item in (Path(folder, name) for name in (*folders, *files)):
            name = str(item.relative_to(path))
            if item.is_symlink() and (item.is_dir() or not _real(item).is_relative_to(inside)):
                raise TableError(f"{name!r} is a link to a folder or elsewhere: not followed")
            if item.is_dir():
                continue
            if not item.is_file():
                raise TableError(f"{name!r} in the store is not a plain file")
            limit.add_file(item.stat().st_size)
            if item.name in _METADATA_FILES:
                try:
                    json.loads(item.read_bytes(), object_hook=_vet_entry)
                except TableError as error:
                    raise TableError(f"{name!r} {error}") from None
                except (ValueError, RecursionError):
                    unreadable.append(name)
    return unreadable


def _real(link: Path) -> Path:
    return Path(os.path.realpath(link))


def _vet_entry(entry: dict[str, Any]) -> dict[str, Any]:
    if any(entry.get(key) in ("pickle", "numcodecs.pickle") for key in ("id", "name")):
        raise TableError("asks for the pickle codec, which could run any code and is never used")
    listed = entry.get("metadata")
    for key in listed if isinstance(listed, dict) else ():
        if key.startswith("/") or ".." in key.replace("\\", "/").split("/"):
            raise TableError(f"lists {key!r}, which leads out of the store and is not followed")
    return entry


def _is_array(path: Path) -> bool:
    if (path / "zarr.json").exists():
        return bool(json.loads((path / "zarr.json").read_bytes())["node_type"] == "array")
    return (path / ".zarray").exists()


def _group(group: zarr.Group, limit: MemoryLimit) -> Node:
    node = Node(group.path, attrs=dict(group.attrs))
    for name, member in sorted(group.members(), key=lambda item: natural_order(item[0])):
        if isinstance(member, zarr.Group):
            node.children.append(_group(member, limit))
        else:
            _add_array(node, name, member, limit)
    return node


def _add_array(node: Node, name: str, array: zarr.Array, limit: MemoryLimit) -> None:
    if array.dtype.names:
        path = node.path_of(name)
        node.children.append(Node(path, record_fields(array, path, limit), dict(array.attrs)))
    else:
        node.fields[name] = _field(array, name, limit)


def _field(array: zarr.Array, name: str, limit: MemoryLimit) -> Field:
    attrs: dict[str, Any] = dict(array.attrs)
    by_xarray = attrs.pop("_ARRAY_DIMENSIONS", None)
    dims = by_xarray or getattr(array.metadata, "dimension_names", None)
    dims = tuple(None if dim is None else str(dim) for dim in dims or ())
    if isinstance(attrs.get("_FillValue"), str) and array.dtype.kind == "f":
        attrs["_FillValue"] = _float_fill(attrs["_FillValue"])
    fill = array.metadata.fill_value if array.dtype.kind in "iuf" else None
    # In version 2, xarray keeps its mask in the fill value. Zero is also Zarr's default, so it
    # masks no coordinate and no row's count.
    keeps_zeros = dims == (name,) or (array.dtype.kind != "f" and may_mark_rows(name, attrs))
    if by_xarray is not None and fill is not None and (fill or not keeps_zeros):
        attrs.setdefault("_FillValue", fill)
    what = f"array {array.path or name!r}"
    return stored_field(array, what, limit, attrs, dims=dims, storage_fill=fill or None)


def _float_fill(text: str) -> float:
    """xarray writes a float's fill value in base64."""
    try:
        return float(text)
    except ValueError:
        return float(np.frombuffer(base64.b64decode(text), "<f8")[0])
