"""HDF5 files, netCDF-4 among them, as a tree of fields."""

import io
import math
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5i, h5l, h5o, h5s

from tabulax._base.errors import TableError
from tabulax._io.formats.arrays import record_fields, stored_field, vlen_base
from tabulax._io.formats.astropy_notes import add_meta, parse_notes, with_masks, with_units
from tabulax._io.formats.hdf5_damage import check_heaps, checked_dtype
from tabulax._io.formats.netcdf import DEFAULT_FILLS
from tabulax._io.guards import MemoryLimit, decoding
from tabulax._io.tree import Field, Node, as_text, natural_order, plain_attrs

_BOOKKEEPING = re.compile(
    r"CLASS|NAME|(DIMENSION|REFERENCE)_LIST|DIMENSION_LABELS|_N(etcdf4|CProp).*"
)
_NOT_AXES = re.compile(r"dimensions?|dims|shape|chunks|.*range|_.*|missing_value", re.IGNORECASE)
_ASTROPY_NOTES = ".__table_column_meta__"
_LEADS_OUT = "leads out of the file, and is not followed"
_LEADS_NOWHERE = "links to nothing in the file, and is not followed"
_MAX_LINKS = 16  # in a row, as in HDF5 itself
_LINKED_BYTES = 2**13


@contextmanager
def open_hdf5(path: Path, content: np.ndarray, limit: MemoryLimit) -> Iterator[Node]:
    with decoding("the HDF5 file"):
        file = h5py.File(path, "r")
    with file:
        with decoding("the HDF5 file"):
            check_heaps(file, content)
            root = _Walk(file, limit).group(file["/"].id, "")
        yield root


class _Walk:
    """Opens hard links only. A soft link is resolved name by name, so that none leads outside."""

    def __init__(self, file: h5py.File, limit: MemoryLimit) -> None:
        self.file, self.limit = file, limit
        self.members: dict[Any, list[tuple[str, Any]]] = {}
        self.attrs: dict[Any, dict[str, Any]] = {}
        self.fields: dict[Any, Field] = {}

    def group(self, group: Any, path: str, ancestors: frozenset[Any] = frozenset()) -> Node:
        if group in self.members:  # links can multiply a few groups without end
            self.limit.spend(_LINKED_BYTES * (1 + len(self.members[group])), "the linked groups")
        else:
            self.members[group] = self._members(group)
        node, ancestors = Node(path, attrs=self._attrs(group)), ancestors | {group}
        for name, item in self.members[group]:
            if isinstance(item, str):
                node.refused[name] = item
            elif isinstance(item, h5d.DatasetID):
                self._add_dataset(item, name, node)
            elif isinstance(item, h5g.GroupID) and item not in ancestors:
                node.children.append(self.group(item, node.path_of(name), ancestors))
        return node

    def _members(self, group: Any) -> list[tuple[str, Any]]:
        members = []

        def add(name: bytes, link: Any) -> None:
            hard, text = link.type == h5l.TYPE_HARD, name.decode()
            members.append((text, h5o.open(group, name) if hard else self._opened(group, text)))

        group.links.iterate(add, info=True)
        return sorted(members, key=lambda member: natural_order(member[0]))

    def _opened(self, group: Any, path: str) -> Any:
        """Open what a name leads to, or give the reason not to."""
        names, followed = [path.encode()], 0
        while names:
            name = names.pop()
            if not isinstance(group, h5g.GroupID) or not group.links.exists(name):
                return _LEADS_NOWHERE
            kind = group.links.get_info(name).type
            if kind == h5l.TYPE_HARD:
                group = h5o.open(group, name)
                continue
            followed += 1
            if kind != h5l.TYPE_SOFT or followed > _MAX_LINKS:
                return _LEADS_NOWHERE if kind == h5l.TYPE_SOFT else _LEADS_OUT
            target = group.links.get_val(name)
            names += [name for name in target.split(b"/")[::-1] if name not in (b"", b".")]
            group = self.file["/"].id if target.startswith(b"/") else group
        return group

    def _attrs(self, item: Any) -> dict[str, Any]:
        """Give the attributes, with HDF5's and netCDF's own left out."""
        stored = self._stored_attrs(item)
        return {name: value for name, value in stored.items() if not _BOOKKEEPING.fullmatch(name)}

    def _stored_attrs(self, item: Any) -> dict[str, Any]:
        count = h5a.get_num_attrs(item)
        if not count:
            return {}
        if item not in self.attrs:
            self.attrs[item] = dict(_read_attrs(item, count))
        return self.attrs[item]

    def _text(self, item: Any, name: str) -> str:
        attrs = self._stored_attrs(item)
        return str(plain_attrs({name: attrs[name]}).get(name, "")) if name in attrs else ""

    def _is_placeholder(self, dataset: Any) -> bool:
        """Tell whether netCDF made this only to stand for a dimension without coordinates."""
        return self._text(dataset, "NAME").startswith("This is a netCDF dimension")

    def _is_scale(self, dataset: Any) -> bool:
        return self._text(dataset, "CLASS") == "DIMENSION_SCALE" and not self._is_placeholder(
            dataset
        )

    def _add_dataset(self, dataset: Any, name: str, node: Node) -> None:
        path = node.path_of(name)
        plist = dataset.get_create_plist()
        if _is_outside(dataset, plist):
            node.refused[name] = _LEADS_OUT
            return
        array = _Native(dataset, plist, path, self.limit)
        if array.shape is None or name.endswith(_ASTROPY_NOTES) or self._is_placeholder(dataset):
            return
        if array.dtype.names:
            folder, own = posixpath.split("/" + _name(dataset))  # beyond any soft link
            notes = _astropy_notes(self._opened(self.file[folder].id, own + _ASTROPY_NOTES))
            fields = with_masks(with_units(record_fields(array, path, self.limit), notes))
            node.children.append(Node(path, fields, self._attrs(dataset)))
            add_meta(node.children[-1], notes.get("meta", {}))
        elif not h5py.check_ref_dtype(array.dtype):
            node.fields[name.removeprefix("_nc4_non_coord_")] = self._field(array)

    def _field(self, array: "_Native") -> Field:
        if not self._stored_attrs(array.id):
            return self._stored(array, {})
        if array.id not in self.fields:
            build = self._scale if self._is_scale(array.id) else self._with_axes
            self.fields[array.id] = build(array)
        return self.fields[array.id]

    def _stored(
        self, array: "_Native", attrs: dict[str, Any], scales: Any = (), **details: Any
    ) -> Field:
        if array.fill and array.fill == DEFAULT_FILLS.get(array.dtype.str[1:]):
            attrs = {"_FillValue": array.fill} | attrs
        if any(scales) and "_NCProperties" in self.file.attrs:
            array.extend([self._length(own) for own in scales], attrs.get("_FillValue"))
        what = f"dataset {'/' + array.path!r}"
        return stored_field(array, what, self.limit, attrs, storage_fill=array.fill, **details)

    def _length(self, scales: list[Any]) -> int:
        """Give an unlimited netCDF dimension's length, which is its longest variable's."""
        if not scales or h5py.Dataset(scales[0]).maxshape[0] is not None:
            return 0
        users = h5py.Dataset(scales[0]).attrs.get("REFERENCE_LIST", ())
        lengths = [
            self.file[user].shape[dim] for user, dim in users if not _is_outside(self.file[user].id)
        ]
        return max([scales[0].shape[0], *lengths])

    def _scale(self, array: "_Native") -> Field:
        scale = array.id
        label, dims = self._text(scale, "NAME"), (_name(scale),)
        scales = [[scale]] + [[]] * (scale.rank - 1)
        aliases = (label,) if label else ()
        return self._stored(array, self._attrs(scale), scales, dims=dims, aliases=aliases)

    def _with_axes(self, array: "_Native") -> Field:
        """Attach the dimension scales. HDF5's own calls for these crash on a damaged file."""
        stored, rank = self._stored_attrs(array.id), len(array.shape)
        labels = as_text(np.asarray(stored.get("DIMENSION_LABELS", [""] * rank)))
        references = stored.get("DIMENSION_LIST", [()] * rank)
        if labels.shape != (rank,) or len(references) != rank:
            raise TableError(f"the dimension scales of {array.path!r} are damaged")
        attached = [[self.file[reference].id for reference in own] for own in references]
        attached = [[scale for scale in own if not _is_outside(scale)] for own in attached]
        dims: list[str | None] = []
        coords = {}
        for label, scales in zip(labels.tolist(), attached, strict=True):
            dims.append(_name(scales[0]) if scales else None)
            for scale in filter(self._is_scale, scales):
                axis = self._field(
                    _Native(scale, scale.get_create_plist(), _name(scale), self.limit)
                )
                if axis.dims[0] != dims[-1] or label:
                    axis = axis.derive(dims=(dims[-1],), aliases=(*axis.aliases, label))
                coords[posixpath.basename(_name(scale))] = axis
        details = {"dims": tuple(dims), "coords": coords, "labels": tuple(labels.tolist())}
        field = self._stored(array, self._attrs(array.id), attached, **details)
        return field if any(dims) else _with_attribute_axes(field)


def _astropy_notes(item: Any) -> Mapping[str, Any]:
    """Read the dataset in which astropy describes a table."""
    if not isinstance(item, h5d.DatasetID) or _is_outside(item):
        return {}
    lines = h5py.Dataset(item)
    if lines.dtype.kind != "S" or lines.nbytes > 2**24:
        return {}
    return parse_notes(tuple(as_text(lines[()]).tolist()))


def _with_attribute_axes(field: Field) -> Field:
    """Attach the attributes that are as long as a dimension. `Parameter2` is the second."""
    arrays = {
        name: value
        for name, value in field.attrs.items()
        if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "iuf"
        if len(value) in field.shape and not _NOT_AXES.fullmatch(name)
    }
    dims: list[str | None] = [None] * len(field.shape)
    for name in sorted(arrays, key=lambda name: not name.startswith("Parameter")):
        places = [at for at, n in enumerate(field.shape) if n == len(arrays[name]) and not dims[at]]
        places = [at for at in places if name == f"Parameter{at + 1}"] or places
        if len(places) == 1:
            dims[places[0]] = name
    said = plain_attrs(field.attrs)
    labels = {name: str(said.get(f"{name}_Name", name)) for name in arrays}
    coords = {
        labels[name]: Field.holding(knots, dims=(name,) if name in dims else (), aliases=(name,))
        for name, knots in arrays.items()
    }
    return field.derive(dims=tuple(dims), coords=coords) if coords else field


class _Native:
    """A dataset whose variable-length rows are checked before they are read, and come out right."""

    def __init__(self, dataset: Any, plist: Any, path: str, limit: MemoryLimit) -> None:
        self.id, self.path, self._limit = dataset, path, limit
        self.shape = self._stored_shape = dataset.shape
        self.dtype = checked_dtype(dataset, repr(path))
        self.chunks = plist.get_chunk() if plist.get_layout() == h5d.CHUNKED else None
        self.fill = None
        if self.dtype.kind in "iuf" and plist.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED:
            self.fill = h5py.Dataset(dataset).fillvalue or None

    def extend(self, lengths: list[int], fill: Any) -> None:
        """Lengthen dimensions with cells that were never written."""
        if self.dtype.kind in "iuf":
            self.shape = tuple(map(max, self.shape, lengths))
            self._unwritten = np.ravel((self.fill or 0) if fill is None else fill)[0]

    def __getitem__(self, index: Any) -> Any:
        if self.shape != self._stored_shape:
            out = np.full(np.broadcast_to(0, self.shape)[index].shape, self._unwritten, self.dtype)
            written = h5py.Dataset(self.id)[index]
            out[tuple(map(slice, written.shape))] = written
            return out
        if self.dtype.kind in "iuf" and index == (slice(0, *self.shape[:1]),):
            out = np.empty(self.shape, self.dtype)
            self.id.read(h5s.ALL, h5s.ALL, out)
            return out
        base = vlen_base(self.dtype)
        if base is not None and len(self.shape) == 1:
            self._check_lengths(index[0], base)
        data = h5py.Dataset(self.id)[index]
        for name in self.dtype.names or ():
            _fix_byte_order(data[name], self.dtype[name])
        _fix_byte_order(data, self.dtype)
        return data

    def _check_lengths(self, rows: slice, base: np.dtype) -> None:
        """HDF5 allocates whatever length a row declares, so look at the stored lengths first."""
        start, count, file = self.id.get_offset(), self.shape[0], h5py.Dataset(self.id).file
        if start is None or self.id.get_storage_size() != 16 * count:
            return
        lengths = np.memmap(file.filename, "<u4", "r", start, (count, 4))[rows, 0]
        if int(lengths.max(initial=0)) * base.itemsize > file.id.get_filesize():
            row = rows.start + lengths.argmax()
            raise TableError(f"row {row} of {self.path!r} declares more than the file holds")
        self._limit.check(math.floor(lengths.sum(dtype=float)) * base.itemsize, repr(self.path))


def _fix_byte_order(rows: Any, dtype: np.dtype) -> None:
    base = vlen_base(dtype)
    if base is not None and not base.isnative and _h5py_mislabels_byte_order():
        for row in rows.flat if rows.dtype == object else [rows]:
            row.byteswap(inplace=True)


@cache
def _h5py_mislabels_byte_order() -> bool:
    """Whether h5py hands over foreign variable-length bytes as if they were native."""
    foreign = np.dtype("f4").newbyteorder()
    with h5py.File(io.BytesIO(), "w") as file:
        dataset = file.create_dataset("probe", (1,), h5py.vlen_dtype(foreign))
        dataset[0] = np.array([1, 2], foreign)
        return bool(dataset[0][0] != 1)


def _is_outside(dataset: Any, plist: Any = None) -> bool:
    """Tell whether the numbers lie elsewhere. Even a virtual dataset's shape may open files."""
    plist = plist or dataset.get_create_plist()
    return plist.get_layout() == h5d.VIRTUAL or plist.get_external_count() > 0


def _name(item: Any) -> str:
    return str(h5i.get_name(item).decode()).lstrip("/")


def _read_attrs(item: Any, count: int) -> Iterator[tuple[str, Any]]:
    for number in range(count):
        attr = h5a.open(item, index=number)
        name = attr.name.decode(errors="replace")
        if name == "REFERENCE_LIST":
            continue
        with suppress(TypeError):  # a type that NumPy has no equivalent for
            dtype, shape = checked_dtype(attr, f"the attribute {name!r}"), attr.shape
            if shape is not None and dtype.kind in "iuf":
                value = np.empty(shape, dtype)
                attr.read(value)
                yield name, value[()]
            else:
                owner = h5py.Group(item) if isinstance(item, h5g.GroupID) else h5py.Dataset(item)
                yield name, owner.attrs[attr.name]
