"""Joining the columns of several parts (HDUs, groups or files) under their outer coordinates."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tabulax._errors import TableError, listing, warn
from tabulax._host import convert
from tabulax._io.guards import blaming
from tabulax._io.source import Columns, Node
from tabulax._ragged import Ragged, as_ragged
from tabulax._ragged.offsets import offsets_of


def stack(parts: Sequence[tuple[str, Columns]], outer: Mapping[str, np.ndarray]) -> Columns:
    """The parts' records end to end, each beside its part's outer coordinates."""
    first = parts[0][1]
    joined = Columns()
    counts = [len(next(iter(columns.values()))) for _, columns in parts]
    for name, coordinates in outer.items():
        joined[name] = np.repeat(coordinates, counts, axis=0)
    for name in first:
        if name not in outer and all(name in columns for _, columns in parts):
            joined.add(name, _join(name, parts), first.units.get(name))
    return joined


def as_one_row(columns: Columns) -> Columns:
    """Flat columns as a single record, so that an empty part is still a row."""
    if not any(isinstance(data, Ragged) for data in columns.values()):
        columns.update({name: Ragged(data, [0, len(data)]) for name, data in columns.items()})
    return columns


def index_order(table: Node, parts: Sequence[Node]) -> np.ndarray:
    """The row of an index table for each part: in order, unless a column names the parts."""
    spellings = [
        [part.path for part in parts],
        [part.path.rpartition("/")[2] for part in parts],
        [part.aliases[0] if part.aliases else "" for part in parts],
        [str(part.attrs.get("EXTVER")) for part in parts],
    ]
    for name, field in table.fields.items():
        pointer = field.dtype.kind in "SUOT" or re.match("hdu|ext", name, re.IGNORECASE)
        if pointer and field.is_vector and field.shape == (len(parts),):
            rows = {str(key).strip("/").upper(): n for n, key in enumerate(field.read().tolist())}
            for keys in ([key.upper() for key in keys] for keys in spellings):
                if len(rows) == len(parts) and rows.keys() == set(keys):
                    return np.array([rows[key] for key in keys])
    paths = [part.path for part in parts]
    if not parts[0].aliases and len({re.sub(r"-?[\d.]+", "", path) for path in paths}) > 1:
        warn(
            f"nothing says which row of {listing(table.fields)} belongs to which group, and the "
            f"groups are not numbered: they are taken in the order {listing(paths, 8)}"
        )
    return np.arange(len(parts))


def refuse_overlap(parts: Sequence[tuple[str, Columns]], axes: Sequence[str], remedy: str) -> None:
    """Parts that hold the same row would be shuffled into one: refuse them."""
    owners: dict[tuple, str] = {}
    for place, columns in parts:
        outer = [columns[name] for name in axes[:-1] if not isinstance(columns[name], Ragged)]
        rows = set(zip(*(data.tolist() for data in outer), strict=True)) if outer else {()}
        for row in rows & owners.keys():
            at = ", ".join(f"{name} = {value}" for name, value in zip(axes, row, strict=False))
            raise TableError(
                f"{owners[row]} and {place} both hold {at or 'these columns'}: {remedy}"
            )
        owners.update(dict.fromkeys(rows, place))


def warn_of_partial(parts: Sequence[tuple[str, Columns]], joined: Columns) -> None:
    for place, columns in parts:
        for name in columns.keys() - joined.keys():
            warn(f"{name!r} is left out: {place} has it, but not every other does")
            return


def _join(name: str, parts: Sequence[tuple[str, Columns]]) -> Any:
    (origin, first), pieces, lengths = parts[0], [], []
    unit, ragged = first.units.get(name), isinstance(first[name], Ragged)
    for place, columns in parts:
        data, own = columns[name], columns.units.get(name)
        with blaming(place):
            if isinstance(data, Ragged) != ragged:
                raise TableError(f"{name!r} is not laid out as it is in {origin}")
            if (own is None) != (unit is None):
                raise TableError(
                    f"{name!r} is in {own or 'no unit'}, but {origin} has it in {unit or 'none'}"
                )
            if ragged:
                lengths.append(data.lengths)
                data = data.values
            pieces.append(convert(data, own or "", unit or "", repr(name)))
    if len({piece.dtype.kind == "U" for piece in pieces if len(piece)}) > 1:
        raise TableError(f"{name!r} holds text in some parts and numbers in others")
    values = as_ragged(pieces, repr(name)).values
    return Ragged(values, offsets_of(np.concatenate(lengths))) if ragged else values
