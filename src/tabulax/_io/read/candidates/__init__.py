"""Where rows begin and end: the only place that looks for offsets, counts and padding.

A marker is taken if its name declares it, or if the knots bear it out. Else the user must choose.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tabulax._arrays import Ragged
from tabulax._base.errors import TableError
from tabulax._base.offsets import offsets_of, spans
from tabulax._io.guards import error_context
from tabulax._io.markers import is_general, kind_of, pairs_of
from tabulax._io.names import absent, match, scalar_attr
from tabulax._io.read.candidates.flat import flat_rows
from tabulax._io.read.candidates.padded import counts_about
from tabulax._io.read.cf import share_markers
from tabulax._io.read.rows import split, whole_numbers
from tabulax._io.slots import Slots
from tabulax._io.tree import Field, Node

_CONTENT = ("flattened_data", "values", "data", "content")


def markers(fields: Mapping[str, Field], rows: str | bool | None) -> dict[str, Field]:
    """Give the column that `rows=` names and then its starts, or else all that could mark rows."""
    if isinstance(rows, str):
        name = match(rows, fields)
        if not name or not fields[name].numeric or not fields[name].shape:
            return {}
        starts = [first for first, own in pairs_of(markers(fields, None)) if own == name]
        return {marker: fields[marker] for marker in (name, *starts)}
    return {
        name: field
        for name, field in fields.items()
        if field.dtype.kind in "iu" or (field.dtype.kind == "f" and is_general(name))
        if rows is None and field.shape and not field.ragged
    }


def mark_rows(root: Node, rows: str | bool | None) -> None:
    """Settle the rows that are the same whichever axes are asked for."""
    if isinstance(rows, str) and not any(markers(node.fields, rows) for node in root.walk()):
        known = (name for node in root.walk() for name in node.fields)
        raise absent(rows, known, "rows= names no column of numbers:")
    if rows is not False:
        _fold_groups(root)
        share_markers(root)
        for node in root.walk():
            for name, field in node.fields.items():
                if field.ragged:
                    node.fields[name] = _cut_to_counts(name, field, node.fields, rows)


def _fold_groups(node: Node) -> None:
    """Turn each group that is only values and their marker into one ragged field."""
    kept = []
    for child in node.children:
        _fold_groups(child)
        content = [name for name in child.fields if name in _CONTENT]
        marks = (
            {n: f for n, f in markers(child.fields, None).items() if kind_of(n)} if content else {}
        )
        flat = child.fields[content[0]] if len(content) == len(marks) == 1 else None
        if (
            child.children
            or len(child.fields) != 2
            or not flat
            or not flat.is_vector
            or flat.dim(0)
        ):
            kept.append(child)
            continue
        name = child.path.rpartition("/")[2]
        with error_context(child.path):
            found = flat_rows(name, flat, marks, None, chosen=True)
        assert found is not None
        unit = flat.unit or scalar_attr("units", child.attrs)
        aliases = (f"{name}/{content[0]}",)
        node.fields[name] = split(flat, found.offsets, found.order).derive(
            unit=unit, aliases=aliases
        )
    node.children = kept


def _cut_to_counts(name: str, field: Field, fields: Mapping[str, Field], rows: Any) -> Field:
    """Leave out of variable-length rows what lies beyond the count that is named after them."""
    marks = {n: f for n, f in markers(fields, rows).items() if f.shape == field.shape}
    own = list(marks)[:1] if rows else counts_about(name, marks)
    if len(own) != 1:
        return field
    marker, column = own[0], marks[own[0]]

    def load(rows: np.ndarray | None, slots: Slots | None = None) -> Ragged:
        counts = whole_numbers(column.read((rows,)), marker)
        if slots is not None:
            slots.check(counts)
            return field.load(rows, replace(slots, counted=True))
        data = field.read((rows,))
        if (counts > data.lengths).any():
            row = np.argmax(counts > data.lengths)
            raise TableError(
                f"{marker!r} counts {counts[row]} in row {row if rows is None else rows[row]}, "
                f"but {name!r} has only {data.lengths[row]} there"
            )
        if (counts == data.lengths).all():
            return data
        return Ragged(data.values[spans(data.offsets[:-1], counts)], offsets_of(counts))

    return field.derive(load=load)
