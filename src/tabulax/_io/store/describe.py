"""A table or a model as the manifest's JSON and a list of named arrays."""

import dataclasses
import json
import math
import re
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from tabulax._errors import TableError, listing, warn
from tabulax._host import is_real, is_traced, unit_of
from tabulax._io.store.blocks import Variable
from tabulax._table.attrs import to_json
from tabulax._table.chain import Chain, Column
from tabulax._table.contents import Level, Points, unpack
from tabulax._table.model import KINDS, Model
from tabulax._table.table import Table

Entry = dict[str, Any]
Dims = dict[str, int]


def describe(thing: Any) -> tuple[Entry, list[Variable]]:
    if not isinstance(thing, Table | Model):
        raise TableError(f"save takes a table or a model first, not {type(thing).__name__}")
    if is_traced(thing):
        raise TableError("a traced table cannot be saved: save it outside jit")
    root = _Group("", [])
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

    def dims(self, name: str, shape: tuple[int, ...]) -> Dims:
        return {self.name(f"{name}_dim{number}"): size for number, size in enumerate(shape)}

    def add_plain(self, wanted: str, data: Any) -> str:
        name = self.name(wanted)
        return self.add(name, self.dims(name, np.shape(data)), data)


def _storable(text: str) -> str:
    """Text for other programs to read. Ours comes from the manifest, which holds any."""
    return text.replace("\0", " ").encode(errors="backslashreplace").decode()


def _any(thing: Table | Model, group: _Group) -> Entry:
    kind = _kind_of(thing)
    if isinstance(thing, Model):
        parts = {name: _part(name, part, group) for name, part in thing._parts().items()}
        return {"type": "model", "class": kind, "parts": parts}
    chain = thing._chain
    if not all(hasattr(leaf, "__array__") for leaf in (chain.attrs, *jax.tree.leaves(chain))):
        raise TableError("this table's leaves are not all arrays, so it cannot be saved")
    if not chain.batch_shape:
        return {"type": "table", "class": kind, **_table(chain, group)}
    members = [_table(m, group.child(f"member_{k}")) for k, m in enumerate(_members(chain))]
    return {"type": "stack", "class": kind, "shape": chain.batch_shape, "members": members}


def _kind_of(thing: Table | Model) -> str | None:
    kind = getattr(thing, "_kind", None)
    if isinstance(thing, Model) and kind not in KINDS:
        raise TableError(f"{type(thing).__name__} is not a model that a file can name")
    restored = KINDS.get(kind or "", Table)
    kept = restored if isinstance(thing, Model) else Table
    lost = [f.name for f in dataclasses.fields(thing) if f.name not in kept.__dataclass_fields__]
    if lost:
        warn(
            f"this {type(thing).__name__} will load as a {restored.__name__}, without its fields "
            f"{listing(lost)}: put what you need of them in attrs"
        )
    return kind


def _part(name: str, part: Any, group: _Group) -> Entry:
    if isinstance(part, Table | Model):
        return _any(part, group.child(name))
    if isinstance(part, jax.Array | np.ndarray) and is_real(part) and unit_of(part) is None:
        return {"type": "array", "array": group.add_plain(name, part)}
    return {"type": "value", "value": _as_json({name: part}).get(name)}


def _as_json(attrs: Mapping[str, Any]) -> Entry:
    return json.loads(to_json(attrs))


def _members(chain: Chain) -> list[Chain]:
    batch = chain.batch_shape
    leaves, structure = jax.tree.flatten(chain)
    if not math.prod(batch) or any(leaf.shape[: len(batch)] != batch for leaf in leaves):
        raise TableError(f"this is not a whole stack of shape {batch}, so it cannot be saved")
    leaves = [np.asarray(leaf) for leaf in leaves]
    return [jax.tree.unflatten(structure, [x[at] for x in leaves]) for at in np.ndindex(batch)]


def _table(chain: Chain, group: _Group) -> Entry:
    contents, form = unpack(chain), chain.form
    # The user's own names come first, so that none has to give way to one of ours.
    names = {name: group.name(name) for name in chain.names}
    names |= {c.name: group.name(f"ln_{c.name}" if c.log else c.name) for c in form.columns}
    units = dict(form.units)
    levels, dims = [], Dims()
    for level in contents.levels:
        if isinstance(level, Points):
            entry, dims = _points(level, group, names, units)
        else:
            entry, dims = _level(level, group, names[level.name], units.get(level.name), dims)
        levels.append(entry)
    rank, columns = len(contents.node_shape), []
    for column, values in zip(form.columns, contents.values, strict=True):
        if values.shape[:rank] != contents.node_shape:
            raise TableError(f"column {column.name!r} does not have a value for each node")
        name = names[column.name]
        every = dims | group.dims(name, values.shape[rank:])
        array = group.add(name, every, values, len(dims), **_captions(column, units))
        scale = "log" if column.log else "linear"
        columns.append({"name": column.name, "scale": scale, "array": array})
    return {
        "levels": levels,
        "columns": columns,
        "units": units,
        "attrs": _as_json(contents.attrs),
        "bare": form.bare,
        "layout": form.layout,
        "gaps": bool(form.gaps),
        "room": chain.room,
        "fixed": {name: group.add_plain(f"{name}_fixed", at) for name, at in chain.fixed.items()},
        "summed": {
            name: {
                "labels": group.add_plain(f"{name}_summed", labels),
                "weights": group.add_plain(f"{name}_weights", weights),
            }
            for name, (labels, weights) in chain.summed.items()
        },
    }


def _captions(column: Column, units: Mapping[str, str]) -> dict[str, str | None]:
    name, unit = column.name, units.get(column.name)
    if column.log:
        return {"long_name": f"ln({name})", "units": unit and f"ln({unit})"}
    return {"long_name": name, "units": unit}


def _level(
    level: Level, group: _Group, name: str, unit: str | None, parents: Dims
) -> tuple[Entry, Dims]:
    """A level's entry, and the dimensions that number its nodes."""
    entry = {"name": level.name, **dataclasses.asdict(level.rule), "precision": level.precision}
    own = {name: len(level.knots)}
    nodes = parents | own
    if not level.complete:
        dim = group.name(f"{name}_node")
        nodes = {dim: level.count(math.prod(parents.values()))}
    if level.lengths is not None:
        own, counted = nodes, dim if len(parents) == 1 else None  # CF counts along one dimension
        counts = group.name(f"{name}_count")
        entry["counts"] = group.add(counts, parents, level.lengths, sample_dimension=counted)
    if level.present is not None:
        entry["present"] = group.add(group.name(f"{name}_present"), parents | own, level.present)
    if level.labels is not None:
        entry["labels"] = level.labels
        text = np.array([_storable(label) for label in level.labels], str)
        group.add(name, own, text[level.knots], long_name=level.name)
        entry["knots"] = group.add(group.name(f"{name}_position"), own, level.knots)
    else:
        entry["knots"] = group.add(name, own, level.knots, long_name=level.name, units=unit)
    return entry, nodes


def _points(
    level: Points, group: _Group, names: Mapping[str, str], units: Mapping[str, str]
) -> tuple[Entry, Dims]:
    cloud = level.cloud
    nodes = {group.name("point"): cloud.count}
    axes = [
        {
            "name": name,
            "scale": cloud.rule_of(name).scale,
            "knots": group.add(names[name], nodes, x, long_name=name, units=units.get(name)),
        }
        for name, x in zip(cloud.names, level.coordinates.T, strict=True)
    ]
    entry = {"scattered": axes, "outside": cloud.rule.outside}
    return entry | {"simplices": group.add_plain("simplices", level.simplices)}, nodes
