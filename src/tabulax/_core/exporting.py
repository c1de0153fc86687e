"""Our pytree nodes, made known to `jax.export` so that it can serialise functions of them.

A node's static fields are stored as JSON. Reading them back imports nothing and runs no code.
"""

import dataclasses
import json
from collections import Counter
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import export

from tabulax._arrays import NamedArray, Padded, Ragged, RowContainer
from tabulax._arrays.coordinates import Coordinate
from tabulax._base.errors import TableError
from tabulax._core.alignment import Alignment
from tabulax._core.knot_axis import KnotAxis
from tabulax._core.table_data import Column, Metadata, TableData
from tabulax._kernels.block_sparse import Tiles
from tabulax._kernels.bucket_index import BucketIndex
from tabulax._kernels.methods import METHODS, AxisOptions, Method
from tabulax._kernels.simplex import Mesh

_RECORDS = {record.__name__: record for record in (AxisOptions, Alignment, Metadata, Column)}
_SEQUENCES = {sequence.__name__: sequence for sequence in (tuple, list, frozenset)}
_definitions: Counter[str] = Counter()


def exportable(cls: Any) -> Any:
    """Register a pytree class. It need not be complete yet, so `__init_subclass__` can call it."""
    name = f"{cls.__module__}.{cls.__qualname__}"
    if name.startswith("tabulax."):
        name = f"tabulax.{cls.__name__}"  # whichever private module holds it
    _definitions[name] += 1  # a notebook may define a class many times
    return export.register_pytree_node_serialization(
        cls,
        serialized_name=name if _definitions[name] == 1 else f"{name}#{_definitions[name]}",
        serialize_auxdata=partial(_serialise, cls),
        deserialize_auxdata=json.loads,
        from_children=partial(_rebuild, cls),
    )


def _field_names(cls: Any, static: bool) -> list[str]:
    if issubclass(cls, RowContainer):
        return [] if static else list(cls._leaves)
    return [f.name for f in dataclasses.fields(cls) if f.metadata.get("static", False) == static]


def _serialise(cls: Any, auxiliary: Any) -> bytes:
    # Equinox and JAX pack static data in private ways, so read the fields off an empty node.
    children = [jax.tree.structure(None)] * len(_field_names(cls, static=False))
    node = jax.tree_util.PyTreeDef.from_node_data_and_children(
        jax.tree_util.default_registry, (cls, auxiliary), children
    ).unflatten([])
    names = _field_names(cls, static=True)
    return json.dumps({n: _plain(getattr(node, n), f"{cls.__name__}.{n}") for n in names}).encode()


def _rebuild(cls: Any, static: dict[str, Any], children: Any) -> Any:
    names = _field_names(cls, static=False)
    if list(static) != _field_names(cls, static=True) or len(children) != len(names):
        raise TableError(
            f"the fields of {cls.__name__} have changed since this function was exported: "
            "export it again"
        )
    node = object.__new__(cls)
    vars(node).update({name: _restored(value) for name, value in static.items()})
    vars(node).update(zip(names, children, strict=True))
    return node


def _plain(value: Any, where: str) -> Any:
    """Keep a number, text or None; encode anything else as its type's name and its items."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.number | np.bool_):
        return value.item()
    if isinstance(value, Method):
        return ["Method", value.name]
    if type(value) in _RECORDS.values():
        items = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif type(value) in _SEQUENCES.values():
        items = value
    else:
        raise TableError(
            f"the static field {where} holds a {type(value).__name__}, which cannot be exported: "
            "use numbers, text, None and tuples of them, or close over the table"
        )
    return [type(value).__name__, *(_plain(item, where) for item in items)]


def _restored(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    if value[0] == "Method":
        return METHODS[value[1]]
    kind, items = value[0], map(_restored, value[1:])
    return _RECORDS[kind](*items) if kind in _RECORDS else _SEQUENCES[kind](items)


_ARRAYS = (Ragged, Padded, NamedArray, Coordinate)
for _node in (*_ARRAYS, BucketIndex, Mesh, Tiles, KnotAxis, TableData):
    exportable(_node)
