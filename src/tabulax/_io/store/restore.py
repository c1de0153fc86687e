"""A table or a model from its manifest and its arrays."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from tabulax._arrays import NamedArray
from tabulax._arrays.coordinates import batched
from tabulax._base.arrays import to_device
from tabulax._base.attrs import encode_alike, from_json
from tabulax._base.errors import TableError, listing
from tabulax._base.precision import cast, float_dtype
from tabulax._core.host_table import HostTable
from tabulax._core.knot_axis import HostKnots
from tabulax._core.options import check_names, choice
from tabulax._core.pack import pack
from tabulax._core.padding import pack_alike, pack_padded, pack_unpadded
from tabulax._core.table_data import Column, Metadata, TableData
from tabulax._io.guards import MemoryLimit
from tabulax._io.names import respelled
from tabulax._io.store.axes import open_axes, with_knots
from tabulax._io.store.blocks import Stored
from tabulax._io.store.schema import NamedArrayEntry, TableEntry, decode_padding
from tabulax._ops.edit import check_distinct
from tabulax._ops.queries import as_coordinate, check_broadcast
from tabulax._ops.select import select_nodes
from tabulax._table.batch import stack
from tabulax._table.model import KINDS, Model
from tabulax._table.table import Table

_PATH = re.compile(r"\w+(/\w+)*", re.ASCII)
_SMALL = 2**20  # bytes that cost nothing to read and check


class Restorer:
    """Builds what an open file describes. `unmapped` gathers why `mmap` could not be honoured."""

    def __init__(
        self, file: Any, arrays: Mapping[str, Any], limit: MemoryLimit, mmap: bool
    ) -> None:
        self._file, self._arrays, self._limit, self._mmap = file, arrays, limit, mmap
        self.unmapped: list[str] = []

    def restore(self, entry: Any, wanted: Mapping[str, Any]) -> Any:
        match entry["type"]:
            case "table":
                return _class(entry, Table)(self._table(entry, wanted))
            case "stack":
                return _class(entry, Table)(self._stack(entry, wanted))
            case "model":
                return self._model(entry, wanted)
            case "named array":
                return self._named_array(entry, wanted)
            case "array":
                return self._stored(entry["array"]).read()
            case "value":
                return from_json(json.dumps(entry["value"]))
        raise TableError(f"the manifest lists a {entry['type']!r}, which is unknown")

    def _stored(self, path: str) -> Stored:
        if not _PATH.fullmatch(path):
            raise TableError(f"the manifest names {path!r}, which may lead out and is not followed")
        return Stored(self._file, path, self._arrays[path], self._limit)

    def _model(self, entry: Any, wanted: Mapping[str, Any]) -> Model:
        cls = _class(entry, Model)

        def read(name: str, wanted: Mapping[str, Any]) -> Any:
            return self.restore(entry["parts"][name], wanted)

        parts = cls._selected_parts(read, wanted) if wanted else {}
        parts |= {name: read(name, {}) for name in entry["parts"] if name not in parts}
        arrays = sum(part.nbytes for part in parts.values() if isinstance(part, np.ndarray))
        if arrays > _SMALL or not any(isinstance(part, Table | Model) for part in parts.values()):
            self.unmapped.append(f"a {cls.__name__} lays its arrays out anew")
        return cls._from_parts(parts)

    def _named_array(self, entry: NamedArrayEntry, wanted: Mapping[str, Any]) -> NamedArray:
        if wanted:
            raise TableError("select= is for tables, but this is a NamedArray: use isel")
        self.unmapped.append("a NamedArray is read whole")
        values, dtype = self._stored(entry["array"]).read(), jax.numpy.dtype(entry["dtype"])
        if dtype.kind == "c":
            values = np.ascontiguousarray(values).view(dtype)[..., 0]
        coords = {}
        for own in entry["coords"]:
            if "text" in own:
                labels = np.array(own["text"][1], str).reshape(own["text"][0])
                if "S" in own["dtype"]:
                    labels = np.char.encode(labels, "latin-1")
            else:
                labels = self._stored(own["array"]).read().astype(own["dtype"])
            coords[own["name"]] = own["dims"], labels
        array = NamedArray(values.astype(dtype), entry["dims"], None, entry["unit"], coords)
        members = [from_json(json.dumps(attrs)) for attrs in entry["attrs"]] or [{}]
        leaf = encode_alike(members)
        leaf = leaf[0] if len(leaf) == 1 else leaf.reshape(*array.batch_shape, -1)
        units = {own["name"]: own["unit"] and str(own["unit"]) for own in entry["coords"]}
        labelled = tuple(replace(own, unit=units[own.name]) for own in array._coords)
        return array._with(_attrs=batched(to_device(leaf), array.batch_shape, 1), _coords=labelled)

    def _stack(self, entry: Any, wanted: Mapping[str, Any]) -> TableData:
        self.unmapped.append(
            "a stack is put together from its members: to map them, save each on its own"
        )
        members, shape = entry["members"], tuple(entry["shape"])
        if math.prod(shape) != len(members):
            raise TableError(f"a stack of shape {shape} cannot have {len(members)} members")
        host = [self._read(self._open(member), member, wanted) for member in members]
        padding = decode_padding(members[0])
        if padding == "stacked":
            tables = pack_alike(host)
        else:
            tables = list(map(pack_padded if padding == "rounded" else pack, host))
        table = stack(map(Table, map(self._bound, tables, members)))._data
        if len(shape) == 1:
            return table
        return to_device(jax.tree.map(lambda x: np.asarray(x).reshape(*shape, *x.shape[1:]), table))

    def _table(self, entry: TableEntry, wanted: Mapping[str, Any]) -> TableData:
        unread = self._open(entry)
        mapped = self._mapped(unread, entry, wanted) if self._mmap else None
        if mapped is not None:
            return self._bound(pack(mapped, mapped=True), entry)
        host = self._read(unread, entry, wanted)
        if not _has_padding(host, entry):
            # What was read is ours alone, and aligned, so the device need not copy it.
            adopted = (to_device(v) if v.dtype == float_dtype() else v for v in host.values)
            host = replace(host, values=tuple(adopted))
        packers: dict[str, Any] = {"none": pack, "rounded": pack_padded, "stacked": pack_unpadded}
        return self._bound(packers[decode_padding(entry)](host), entry)

    def _open(self, entry: TableEntry) -> HostTable:
        """A table's contents, with the large arrays unread."""
        axes = tuple(open_axes(entry["levels"], self._stored))
        columns = [
            Column(
                column["name"],
                choice("scale", column["scale"]) == "log",
                tuple(map(str, column.get("dims", ()))),
            )
            for column in entry["columns"]
        ]
        names = [*(n for axis in axes for n in axis.names), *(c.name for c in columns)]
        check_distinct(names)
        if not axes or not columns:
            raise TableError("the manifest lists a table without axes or without columns")
        layout = choice("layout", entry["layout"])
        metadata = Metadata(tuple(columns), bool(entry["bare"]), (), layout, bool(entry["gaps"]))
        metadata = metadata.with_units({name: str(unit) for name, unit in entry["units"].items()})
        values = tuple(self._stored(column["array"]) for column in entry["columns"])
        host = HostTable(axes, values, metadata, from_json(json.dumps(entry["attrs"])))
        nodes = _stored_nodes(host)
        for name, stored in zip(metadata.names, values, strict=True):
            if stored.shape[: len(nodes)] != nodes or stored.dtype.kind != "f":
                raise TableError(
                    f"column {name!r} holds {stored.dtype} of shape {stored.shape}, but the axes "
                    f"need floats on {nodes}: the file is damaged"
                )
        return host

    def _read(self, unread: HostTable, entry: TableEntry, wanted: Mapping[str, Any]) -> HostTable:
        rank = len(_stored_nodes(unread))
        if not wanted:
            flat = [v.read().reshape(unread.counts[-1], *v.shape[rank:]) for v in unread.values]
            return unread.with_nodes(unread.axes, flat).map_knot_axes(with_knots)
        bound = {*entry["fixed"], *entry["summed"]}
        free = [name for axis in unread.axes for name in axis.names if name not in bound]
        wanted = respelled(wanted, free)
        check_names("select", wanted, free)
        axes, kept = select_nodes(unread, wanted)
        flat = [v.rows(kept, rank) for v in unread.values]
        return unread.with_nodes(axes, flat).map_knot_axes(with_knots)

    def _mapped(
        self, unread: HostTable, entry: TableEntry, wanted: Mapping[str, Any]
    ) -> HostTable | None:
        obstacle = _obstacle(unread, entry, wanted)
        if obstacle is None:
            values = [stored.mapped() for stored in unread.values]
            if all(array is not None for array in values):
                rank, count = len(_stored_nodes(unread)), unread.counts[-1]
                flat = [array.reshape(count, *array.shape[rank:]) for array in values]
                return unread.with_nodes(unread.axes, flat).map_knot_axes(_with_mapped_knots)
        self.unmapped.append(obstacle or "another program has rewritten its arrays: save it again")
        return None

    def _bound(self, table: TableData, entry: TableEntry) -> TableData:
        """Give a table what `at` and `sum` had noted on it."""

        def query(name: str, path: str) -> Any:
            numbers = self._stored(path).read()
            return as_coordinate(table.axis(name), numbers, f"the query for {name!r}")

        fixed = {name: query(name, path) for name, path in entry["fixed"].items()}
        check_broadcast(fixed)
        summed = {}
        for name, paths in sorted(entry["summed"].items()):
            labels, weights = query(name, paths["labels"]), self._stored(paths["weights"]).read()
            if labels.ndim != 1 or labels.shape != weights.shape:
                raise TableError(f"the sum over {name!r} does not have a weight for each label")
            summed[name] = (labels, cast(weights, f"the weights of {name!r}"))
        return replace(table, fixed=to_device(fixed), summed=to_device(summed))


def _class(entry: Any, base: Any) -> Any:
    if entry["class"] is None and base is Table:
        return Table
    known = {kind: cls for kind, cls in KINDS.items() if issubclass(cls, base)}
    if entry["class"] not in known:
        raise TableError(
            f"this holds a {entry['class']!r}, but this tabulax knows only {listing(known)}: "
            "upgrade tabulax"
        )
    return known[entry["class"]]


def _stored_nodes(host: HostTable) -> tuple[int, ...]:
    """The shape of the nodes in a file: each complete axis adds a dimension to those above."""
    shape: tuple[int, ...] = ()
    for axis, count in zip(host.axes, host.counts[1:], strict=True):
        shape = (*shape, axis.count(1)) if axis.complete else (count,)
    return shape


def _has_padding(host: HostTable, entry: TableEntry) -> bool:
    ragged = any(axis.lengths is not None for axis in host.knot_axes.values())
    return decode_padding(entry) != "none" or (ragged and host.metadata.layout == "padded")


def _obstacle(unread: HostTable, entry: TableEntry, wanted: Mapping[str, Any]) -> str | None:
    """Why a table cannot lie on its file's own bytes."""
    device = next(iter(to_device(np.zeros(())).devices()))
    saved = next((v.dtype for v in unread.values if v.dtype != float_dtype()), None)
    if device.platform != "cpu":
        return f"only a CPU can use a file's memory, and JAX's device is {device}"
    if saved is not None:
        return (
            f"it was saved in {saved} and JAX's precision is {float_dtype()}: use "
            f'jax.config.update("jax_enable_x64", {saved == np.float64}), or save it again'
        )
    if not all(axis.options.method.is_local for axis in unread.knot_axes.values()):
        return "a spline's coefficients are found from all its values"
    if wanted:
        return "select= gathers the nodes that it keeps"
    if _has_padding(unread, entry):
        return 'padding is not saved: save it with layout="offsets", and without tabulax.pad'
    return None


def _with_mapped_knots(axis: HostKnots) -> HostKnots:
    if not isinstance(axis.knots, Stored):
        return axis
    knots = axis.knots.mapped() if axis.knots.nbytes > _SMALL else None
    return with_knots(axis) if knots is None else replace(axis, knots=knots)
