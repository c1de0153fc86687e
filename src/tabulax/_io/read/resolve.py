"""Finding the parts of a file that hold a table, and the outer axes that tell them apart."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tabulax._base.errors import TableError, listing, warn
from tabulax._base.units import convert
from tabulax._io.formats.arrays import blank
from tabulax._io.formats.fits import Keywords
from tabulax._io.names import (
    Entry,
    NameIndex,
    absent,
    attached,
    list_attr,
    match,
    scalar_attr,
    short_names,
)
from tabulax._io.read import cf
from tabulax._io.read.index_table import index_order
from tabulax._io.read.layout import ROW_NUMBER, Reading, reading_of, row_count
from tabulax._io.read.request import Request
from tabulax._io.read.rows import fixed_width
from tabulax._io.tree import UNDECLARED, Columns, Field, Node, plain_attrs


class Resolver:
    """One request, looked up in one file. `anchors` has a field of each part of the table."""

    def __init__(self, root: Node, request: Request) -> None:
        self.index, self.request = NameIndex(root), request
        self.anchors = self._anchors()
        self._homes = {anchor.node for anchor in self.anchors}
        self._elsewhere: dict[str, list[Entry]] = {}

    def attrs(self) -> dict[str, object]:
        """Give the attributes of the nodes that all the parts lie in."""
        lineages = [self.index.lineage(anchor.node) for anchor in self.anchors]
        shared = [node for node in lineages[0] if all(node in other for other in lineages)]
        return plain_attrs(ChainMap(*(dict(node.attrs) for node in shared)))

    def _outside(self, name: str) -> list[Entry]:
        if name not in self._elsewhere:
            found = self.index.find(name).values()
            self._elsewhere[name] = [entry for entry in found if entry.node not in self._homes]
        return self._elsewhere[name]

    def knows(self, name: str) -> bool:
        """Whether the file has anything of this name that could be an axis."""
        anchor = self.anchors[0]
        found = self.index.find(name) or self._lookup(name, anchor) or name in anchor.field.dims
        return bool(found) or self._attr(name, anchor) is not None

    def _anchors(self) -> list[Entry]:
        """One field from each part that holds the table."""
        axes, values = self.request.axes, self.request.values
        found = list(self.index.find(values[0] if values else axes[-1]).values())
        if not found and not values:
            found = [
                entry
                for entry in self.index.entries
                if attached(axes[-1], entry.field)
                or any(list_attr(axes[-1], h.attrs) is not None for h in self._holders(entry))
            ][:1]
        if not found:
            raise self.index.absent(values[0] if values else axes[-1])
        if len(found) == 1:
            return found
        asked = (*axes, *(values or ()))
        complete = [entry for entry in found if all(self._own(name, entry) for name in asked)]
        return complete if len(complete) == 1 else found

    def _own(self, name: str, anchor: Entry) -> Field | None:
        entry = self.index.find(name).get(anchor.node)
        return attached(name, anchor.field) or (entry.field if entry else None)

    def _lookup(self, name: str, anchor: Entry) -> Field | None:
        """A part's own field of this name, or else the nearest one outside all the parts."""
        if own := self._own(name, anchor):
            return own
        for ancestor in self.index.lineage(anchor.node):
            below = [e for e in self._outside(name) if ancestor in self.index.lineage(e.node)]
            below = [entry for entry in below if entry.node is ancestor] or below
            if len(below) > 1:
                paths = listing(entry.path for entry in below)
                raise TableError(f"{name!r} could be any of {paths}: give its path, or pass part=")
            if below:
                return below[0].field
        lists = (list_attr(name, holder.attrs) for holder in self._holders(anchor))
        return next((Field.holding(knots) for knots in lists if knots is not None), None)

    def _holders(self, anchor: Entry) -> list[Field | Node]:
        return [anchor.field, *self.index.lineage(anchor.node)]

    def _attr(self, name: str, anchor: Entry) -> tuple[object, str | None] | None:
        """Give an attribute or keyword that could be a coordinate, and its unit."""
        if key := match(name, anchor.node.keywords):
            return anchor.node.keywords[key]
        return next(filter(None, (keyword(name, own.attrs) for own in self._holders(anchor))), None)

    def outer_axes(self) -> dict[str, Field]:
        """The leading axes that have one coordinate for each part."""
        outer: dict[str, Field | None] = {}
        axes = self.request.axes
        for name in axes if self.request.values else axes[:-1]:
            coordinates = self._per_part(name, last=name == axes[-1])
            free = len(self.anchors) > 1 and name != axes[-1] and not self.knows(name)
            if coordinates is None and not free:
                break
            outer[name] = coordinates
        free_names = [name for name, coordinates in outer.items() if coordinates is None]
        labels = dict(zip(free_names, self._labels(free_names), strict=True))
        return {name: coordinates or labels[name] for name, coordinates in outer.items()}

    def _per_part(self, name: str, last: bool) -> Field | None:
        """An axis from each part's attribute or single number, or from an index table."""
        first, count = self.anchors[0], len(self.anchors)
        own = self._own(name, first)
        if own is not None and own.shape:
            return None
        index = None if own else self._lookup(name, first)
        if index is not None and index.shape and count == 1:
            return None
        found = [self._single(name, anchor) for anchor in self.anchors]
        given = [value is not None for value in found]
        if all(given):
            if len({isinstance(value, str) for value, _ in filter(None, found)}) > 1:
                raise TableError(f"{name!r} is text in some parts and a number in others")
            values, unit = in_first_unit(name, found)
            return Field.holding(_numbers_if_possible(values), unit=unit)
        if any(given):
            raise TableError(f"{self.anchors[given.index(False)].node.path} has no {name!r}")
        if index is None or (last and index.shape in [(n,) for n in first.field.shape]):
            return None
        if index.shape != (count,) and name == self.request.axes[0]:
            raise TableError(
                f"{name!r} has shape {index.shape}, but {count} parts hold {first.name!r}: "
                "the file may be truncated. To read one part, pass part="
            )
        fits_inside = name != self.request.axes[0] and len(first.field.shape) > 1
        inner = fits_inside and index.dim(0) is None and index.shape[0] in first.field.shape[:-1]
        if index.shape != (count,) or not index.is_vector or inner:
            return None
        tables = (entry.node for entry in self.index.find(name).values() if entry.field is index)
        parts = [anchor.node for anchor in self.anchors]
        order = index_order(next(tables, Node()), parts, self.request.rows is False)
        return Field.holding(index.read((order,)), unit=index.unit)

    def _single(self, name: str, anchor: Entry) -> tuple[object, str | None] | None:
        field = self._lookup(name, anchor)
        if field and not field.shape:
            return field.read().item(), field.unit
        return self._attr(name, anchor)

    def _labels(self, names: Sequence[str]) -> list[Field]:
        """Axes that the file does not name: the parts' paths, or one level of them each."""
        if not names:
            return []
        paths = [anchor.node.path for anchor in self.anchors]
        levels = [path.split("/") for path in paths]
        varying = [level for level in zip(*levels, strict=False) if len(set(level)) > 1]
        even = len(set(map(len, levels))) == 1 and len(varying) == len(names)
        numbered = any(a.node.aliases and a.node.path != a.node.aliases[-1] for a in self.anchors)
        if numbered or (len(names) > 1 and not even):
            keywords = listing(self.anchors[0].node.attrs)
            raise TableError(f"{self.index.absent(names[0])}; the keywords are {keywords}")
        labels = [_numbers_if_possible(level) for level in varying] if even else []
        if len(names) == 1 and not (labels and labels[0].dtype.kind != "U"):
            labels = [np.array(paths)]
        return [Field.holding(level) for level in labels]

    def leading(self, anchor: Entry) -> Columns:
        """The axes that a part has one knot of, and then the knots of the next."""
        found = Columns()
        for name in self.request.axes[:-1]:
            field = self._lookup(name, anchor)
            if field is None or not field.is_vector:
                break
            knots = np.unique(blank(field.read(), self.request.fill, field.limit))
            found.update({outer: data.repeat(len(knots)) for outer, data in found.items()})
            found.add(name, knots, field.unit)
            if len(knots) != 1:
                break
        return found

    def check_none_left_out(self) -> None:
        """A part that has the knots but not the values, or the reverse, must not just vanish."""
        first, axes = self.anchors[0], self.request.axes
        if first.node in self.index.find(axes[-1]):
            for entry in self._outside(axes[-1]):
                if len(self.index.lineage(entry.node)) == len(self.index.lineage(first.node)):
                    raise absent(first.name, entry.node.fields, f"{entry.node.path} has no column")
        if self.request.values is None:
            names = [{name.casefold() for name in a.node.fields} for a in self.anchors]
            common = set.intersection(*names)
            every = {name for anchor in self.anchors for name in anchor.node.fields}
            if partial := {name for name in every if name.casefold() not in common}:
                warn(f"not every part has {listing(sorted(partial))}, so it is left out")

    def reading(self, anchor: Entry, request: Request) -> Reading:
        """Choose how to read one part, along the axes that lie within it."""
        values = {name: self._required(name, anchor) for name in request.values or ()}
        if not request.axes:
            values = {n: fixed_width(f, n) if f.ragged else f for n, f in values.items()}
            return Reading(values, (), {}, "whole arrays")
        axes = {name: self._lookup(name, anchor) for name in request.axes}
        beside = anchor.node.fields
        if len(self.anchors) == 1 and len(self.index.entries) > len(beside):
            beside = {entry.name: entry.field for entry in self.index.entries} | beside
        if request.values is None:
            values = self._candidates(anchor, [*axes.values()])
            values = {name: field for name, field in values.items() if name not in axes}
        found = {name: axis or self._positions(name, anchor, axes) for name, axis in axes.items()}
        for axis in found.values():
            if axis.fault:
                raise TableError(axis.fault)
        return reading_of(found, values, beside, anchor.node.fields, request)

    def _required(self, name: str, anchor: Entry) -> Field:
        field = self._lookup(name, anchor)
        if field is None:
            elsewhere = self.index.find(name)
            raise (NameIndex(anchor.node) if elsewhere else self.index).absent(name)
        return field

    def _candidates(self, anchor: Entry, axes: list[Field | None]) -> dict[str, Field]:
        """The numeric fields that might be values: a part's own, and arrays beside it."""

        def usable(entry: Entry) -> bool:
            field = entry.field
            return field.numeric and bool(field.shape) and field not in axes

        own = [Entry(anchor.node, name) for name in anchor.node.fields]
        own = [entry for entry in own if usable(entry)]
        if len(self.anchors) > 1:
            return {entry.name: entry.field for entry in own}
        beside = [e for e in self.index.entries if e.node is not anchor.node and usable(e)]
        entries = own + [e for e in beside if not own or len(e.field.shape) > 1 or e.field.ragged]
        if len({entry.name for entry in entries}) == len(entries):
            return {entry.name: entry.field for entry in entries}
        names = short_names(entry.path for entry in entries)
        return {names[entry.path]: entry.field for entry in entries}

    def _positions(self, name: str, anchor: Entry, axes: dict[str, Field | None]) -> Field:
        """Give 0, 1, 2, ... for a dimension without coordinates, or for rows that nothing names."""
        fields = anchor.node.fields.values()
        sizes = cf.dim_sizes(anchor.node.fields)
        nestings = cf.nestings_of(anchor.node.fields).values()
        sizes |= {nesting.parent: len(nesting.offsets) - 1 for nesting in nestings}
        dims = {dim.rpartition("/")[2]: dim for dim in sizes if not dim.startswith(UNDECLARED)}
        if short := match(name, dims):
            return Field.holding(np.arange(sizes[dims[short]]), dims=(dims[short],))
        first, *_, last = [*axes] * 2
        inner = axes[last]
        if name == first and inner is not None:
            count = row_count(last, inner, anchor.node.fields, self.request)
            # Any other name is more likely a slip for a column that has an entry for each row.
            unnamed = not any(f.is_vector and f.shape == (count,) for f in fields)
            if count is not None and (unnamed or name == ROW_NUMBER):
                return Field.holding(
                    np.arange(count), dims=() if inner.is_vector else inner.dims[:1]
                )
        return self._required(name, anchor)


def keyword(name: str, attrs: Mapping[str, Any]) -> tuple[Any, str | None] | None:
    """Give an attribute that is one number or one string, and any unit that FITS states."""
    value = scalar_attr(name, attrs)
    if value is None:
        return None
    return value, attrs.unit(name) if isinstance(attrs, Keywords) else None


def in_first_unit(name: str, stated: Sequence[Any]) -> tuple[np.ndarray, str | None]:
    """Make one column of each part's value and unit."""
    unit = stated[0][1]
    return np.array([convert(v, own or "", unit or "", repr(name)) for v, own in stated]), unit


def _numbers_if_possible(values: Any) -> np.ndarray:
    labels = np.array(values)
    if any("_" in str(value) for value in values):  # Python would read 0_5 as 5
        return labels
    try:
        numbers = labels.astype(np.float64) if labels.dtype.kind == "U" else labels
    except ValueError:
        return labels
    return numbers if labels.dtype.kind != "U" or np.isfinite(numbers).all() else labels
