"""A table or a model as the manifest's JSON and a list of named arrays."""

import dataclasses
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from tabulax._arrays import NamedArray
from tabulax._base.arrays import is_real, is_traced
from tabulax._base.attrs import decode, to_json
from tabulax._base.errors import TableError, listing
from tabulax._base.units import unit_of
from tabulax._core.axis import HostAxis
from tabulax._core.host_table import unpack
from tabulax._core.knot_axis import HostKnots
from tabulax._core.table_data import Column, TableData
from tabulax._io.store import schema
from tabulax._io.store.blocks import Variable
from tabulax._table.model import KINDS, Model
from tabulax._table.table import Table

Described = dict[str, Any]
Dims = dict[str, int]


def describe(thing: Any) -> tuple[Described, list[Variable]]:
    if not isinstance(thing, Table | Model | NamedArray):
        raise TableError(
            f"save takes a table, a model or a NamedArray first, not {type(thing).__name__}"
        )
    if is_traced(thing):
        raise TableError("a traced table cannot be saved: save it outside jit")
    root = _Group("", [])
    if isinstance(thing, NamedArray):
        _check_fields(thing, NamedArray, "a plain NamedArray")
        return {"type": "named array", **_named_array(thing, root)}, root.variables
    return _any(thing, root), root.variables


class _Group:
    """Hands out names that every format and file system takes, and tells apart."""

    def __init__(self, prefix: str, variables: list[Variable]) -> None:
        self.prefix, self.variables = prefix, variables
        self._taken = {"manifest", "primary"}

    def name(self, wanted: str) -> str:
        name = stem = re.sub(r"\W", "_", wanted, flags=re.ASCII).strip("_")[:40] or "unnamed"
        number = 1
        while name.lower() in self._taken:
            number += 1
            name = f"{stem}_{number}"
        self._taken.add(name.lower())
        return name

    def child(self, wanted: str) -> "_Group":
        return _Group(f"{self.prefix}{self.name(wanted)}/", self.variables)

    def add(self, name: str, dims: Dims, data: Any, rank: int | None = None, **attrs: Any) -> str:
        data = np.asarray(data).reshape(tuple(dims.values()))
        if data.dtype.kind not in "biufU":
            data = data.astype(np.float32)  # bfloat16 and its like
        attrs = {key: _storable(text) for key, text in attrs.items() if text}
        self.variables.append(Variable(self.prefix + name, tuple(dims), data, attrs, rank))
        return self.prefix + name

    def dims(self, name: str, shape: tuple[int, ...], names: Sequence[str] = ()) -> Dims:
        """Name an array's dimensions, the last of which may have `names`."""
        numbered = [f"{name}_dim{number}" for number in range(len(shape) - len(names))]
        return dict(zip(map(self.name, [*numbered, *names]), shape, strict=True))

    def add_plain(self, wanted: str, data: Any) -> str:
        name = self.name(wanted)
        return self.add(name, self.dims(name, np.shape(data)), data)


def _storable(text: str) -> str:
    """Text for other programs to read. Ours comes from the manifest, which holds any."""
    return text.replace("\0", " ").encode(errors="backslashreplace").decode()


def _any(thing: Table | Model, group: _Group) -> Described:
    kind = _kind_of(thing)
    if isinstance(thing, Model):
        parts = {name: _part(name, part, group) for name, part in thing._parts().items()}
        return {"type": "model", "class": kind, "parts": parts}
    table = thing._data
    if not all(hasattr(leaf, "__array__") for leaf in (table.attrs, *jax.tree.leaves(table))):
        raise TableError("this table's leaves are not all arrays, so it cannot be saved")
    if not table.batch_shape:
        return {"type": "table", "class": kind, **_table(table, group)}
    members = [_table(m, group.child(f"member_{k}")) for k, m in enumerate(_members(table))]
    return {"type": "stack", "class": kind, "shape": table.batch_shape, "members": members}


def _kind_of(thing: Table | Model) -> str | None:
    kind = getattr(thing, "_kind", None)
    if isinstance(thing, Model) and kind not in KINDS:
        raise TableError(f"{type(thing).__name__} is not a model that a file can name")
    if isinstance(thing, Model):
        _check_fields(thing, KINDS[kind or ""], f"a plain {KINDS[kind or ''].__name__}")
    else:
        _check_fields(thing, Table, "tx.Table(table)")
    return kind


def _check_fields(thing: Any, kept: Any, plain: str) -> None:
    lost = [f.name for f in dataclasses.fields(thing) if f.name not in kept.__dataclass_fields__]
    if lost:
        raise TableError(
            f"a file cannot hold the fields {listing(lost)} of this {type(thing).__name__}: put "
            f"them in attrs, and save {plain}"
        )


def _named_array(array: NamedArray, group: _Group) -> schema.NamedArrayEntry:
    values, dims = np.asarray(array.values), array.dims
    if values.dtype.kind == "c":
        values, dims = np.stack([values.real, values.imag], axis=-1), (*dims, "complex")
    name = group.name("values")
    path = group.add(name, group.dims(name, values.shape, dims), values, units=array.unit)
    coords: list[schema.LabelsEntry] = []
    for own in array._coords:
        coords.append(
            {"name": own.name, "dims": list(own.dims), "dtype": own.dtype, "unit": own.unit}
        )
        labels = own.labels
        if labels.dtype.kind == "S":
            labels = np.char.decode(labels, "latin-1")
        if labels.dtype.kind == "U":
            coords[-1]["text"] = [labels.shape, labels.ravel().tolist()]
        else:
            numbers = labels.view(np.int64) if labels.dtype.kind in "mM" else labels
            coords[-1]["array"] = group.add_plain(f"{own.name}_labels", numbers)
    members = np.asarray(array._attrs).reshape(-1, array._attrs.shape[-1])
    if (members == members[:1]).all():
        members = members[:1]
    return {
        "array": path,
        "dtype": array.dtype.name,
        "dims": list(array.dims),
        "unit": array.unit,
        "attrs": [_as_json(decode(member)) for member in members],
        "coords": coords,
    }


def _part(name: str, part: Any, group: _Group) -> Described:
    if isinstance(part, Table | Model):
        return _any(part, group.child(name))
    if isinstance(part, jax.Array | np.ndarray) and is_real(part) and unit_of(part) is None:
        return {"type": "array", "array": group.add_plain(name, part)}
    return {"type": "value", "value": _as_json({name: part}).get(name)}


def _as_json(attrs: Mapping[str, Any]) -> Described:
    return json.loads(to_json(attrs))


def _members(table: TableData) -> list[TableData]:
    batch = table.batch_shape
    leaves, structure = jax.tree.flatten(table)
    if not math.prod(batch) or any(leaf.shape[: len(batch)] != batch for leaf in leaves):
        raise TableError(f"this is not a whole stack of shape {batch}, so it cannot be saved")
    leaves = [np.asarray(leaf) for leaf in leaves]
    return [jax.tree.unflatten(structure, [x[at] for x in leaves]) for at in np.ndindex(batch)]


def _table(table: TableData, group: _Group) -> schema.TableEntry:
    host, metadata = unpack(table), table.metadata
    # The user's own names come first, so that none has to give way to one of ours.
    names = {name: group.name(name) for name in table.names}
    names |= {c.name: group.name(f"ln_{c.name}" if c.log else c.name) for c in metadata.columns}
    units = dict(metadata.units)
    axes: list[schema.KnotsEntry | schema.PointsEntry] = []
    dims = Dims()
    for axis in host.axes:
        entry: schema.KnotsEntry | schema.PointsEntry
        if knots := host.knot_axes.get(axis.name):
            entry, dims = _knots(knots, group, names, units, dims)
        else:
            entry, dims = _points(axis, group, names, units)
        axes.append(entry)
    rank = len(host.node_shape)
    columns: list[schema.ColumnEntry] = []
    for column, values in zip(metadata.columns, host.values, strict=True):
        if values.shape[:rank] != host.node_shape:
            raise TableError(f"column {column.name!r} does not have a value for each node")
        name = names[column.name]
        trailing = values.shape[rank:]
        every = dims | group.dims(name, trailing, column.dims)
        array = group.add(name, every, values, len(dims), **_captions(column, units))
        scale = "log" if column.log else "linear"
        columns.append({"name": column.name, "scale": scale, "array": array})
        if column.dims:
            columns[-1]["dims"] = list(column.dims)
    return {
        "levels": axes,
        "columns": columns,
        "units": units,
        "attrs": _as_json(host.attrs),
        "bare": metadata.single_array,
        "layout": metadata.layout,
        "gaps": bool(metadata.has_nonfinite),
        "room": schema.SAVED_PADDING[table.padding],
        "fixed": {name: group.add_plain(f"{name}_fixed", at) for name, at in table.fixed.items()},
        "summed": {
            name: {
                "labels": group.add_plain(f"{name}_summed", labels),
                "weights": group.add_plain(f"{name}_weights", weights),
            }
            for name, (labels, weights) in table.summed.items()
        },
    }


def _captions(column: Column, units: Mapping[str, str]) -> dict[str, str | None]:
    name, unit = column.name, units.get(column.name)
    if column.log:
        return {"long_name": f"ln({name})", "units": unit and f"ln({unit})"}
    return {"long_name": name, "units": unit}


def _knots(
    axis: HostKnots,
    group: _Group,
    names: Mapping[str, str],
    units: Mapping[str, str],
    parents: Dims,
) -> tuple[schema.KnotsEntry, Dims]:
    """An axis's entry, and the dimensions that number its nodes."""
    name = names[axis.name]
    entry: schema.KnotsEntry = {
        "name": axis.name,
        **schema.encode_options(axis.options),
        "precision": axis.precision,
        "knots": "",  # its array comes last
    }
    own = {name: len(axis.knots)}
    nodes = parents | own
    if not axis.complete:
        dim = group.name(f"{name}_node")
        nodes = {dim: axis.count(math.prod(parents.values()))}
    if axis.lengths is not None:
        own, counted = nodes, dim if len(parents) == 1 else None  # CF counts along one dimension
        counts = group.name(f"{name}_count")
        entry["counts"] = group.add(counts, parents, axis.lengths, sample_dimension=counted)
    if axis.present is not None:
        entry["present"] = group.add(group.name(f"{name}_present"), parents | own, axis.present)
    if axis.alignment:
        entry["alignment"] = schema.encode_alignment(axis.alignment)
        entry["keys"] = group.add(group.name(f"{name}_key"), own, axis.keys)
    if axis.labels is not None:
        entry["labels"] = list(axis.labels)
        text = np.array([_storable(label) for label in axis.labels], str)
        group.add(name, own, text[axis.knots], long_name=axis.name)
        entry["knots"] = group.add(group.name(f"{name}_position"), own, axis.knots)
    else:
        unit = units.get(axis.name)
        entry["knots"] = group.add(name, own, axis.knots, long_name=axis.name, units=unit)
    return entry, nodes


def _points(
    axis: HostAxis, group: _Group, names: Mapping[str, str], units: Mapping[str, str]
) -> tuple[schema.PointsEntry, Dims]:
    nodes = {group.name("point"): axis.count(1)}
    axes: list[schema.CoordinateEntry] = [
        {
            "name": name,
            "scale": axis.options_of(name).scale,
            "knots": group.add(names[name], nodes, x, long_name=name, units=units.get(name)),
        }
        for name, x in axis.coordinates().items()
    ]
    options = axis.options_of(axis.name)
    entry: schema.PointsEntry = {"scattered": axes, "outside": options.outside}
    if options.method.is_scattered:
        entry["method"] = options.method.name
    if axis.simplices is not None:
        entry["simplices"] = group.add_plain("simplices", axis.simplices)
    return entry, nodes
