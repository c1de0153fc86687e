"""Joining the columns of several parts (HDUs, groups or files) under their outer coordinates."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from tabulax._arrays import Ragged, as_ragged
from tabulax._base.errors import TableError, listing, warn
from tabulax._base.offsets import offsets_of, row_of_each
from tabulax._base.progress import progress
from tabulax._base.units import convert, same_unit
from tabulax._io.formats.text import COMMENTED_UNITS
from tabulax._io.guards import MemoryLimit, error_context
from tabulax._io.names import counterpart
from tabulax._io.read.load import load, read_fields
from tabulax._io.read.narrow import needed_records
from tabulax._io.read.request import Request
from tabulax._io.read.resolve import Resolver
from tabulax._io.tree import Columns

Part = tuple[str, Columns]  # where it came from, and its columns


def read_file(resolver: Resolver) -> Columns:
    """Read the requested columns from all the parts of one file."""
    request, anchors, outer = resolver.request, resolver.anchors, resolver.outer_axes()
    if len(anchors) == 1 and not outer:
        columns = load(resolver.reading(anchors[0], request), request)
    else:
        resolver.check_none_left_out()
        places = [anchor.node.path or "the file" for anchor in anchors]

        def read(number: int, request: Request) -> Columns:
            with error_context(places[number]) if len(anchors) > 1 else nullcontext():
                return load(resolver.reading(anchors[number], request), request)

        def leading(number: int) -> Columns:
            return resolver.leading(anchors[number])

        known = read_fields(outer, request.fill)
        parts, coordinates = read_parts(places, known, request, leading, read, "reading parts")
        if not outer:
            remedy = "add an outer axis, give a column's path, or choose one with part="
            refuse_overlap(parts, request.axes, remedy)
        columns = stack(parts, coordinates, request.limit)
    columns.attrs = resolver.attrs()
    return columns


def describe_reading(resolver: Resolver) -> str:
    """Say how `read_file` reads a file, without reading its values."""
    request, outer = resolver.request, resolver.outer_axes()
    inner = replace(request, axes=request.axes[len(outer) :])
    description = resolver.reading(resolver.anchors[0], inner).description
    if len(resolver.anchors) == 1:
        return description
    return f"{len(resolver.anchors)} parts, each with {description}"


def leading_axes(resolver: Resolver) -> Columns:
    """Give a file's outer coordinates, as far as they are known without reading values."""
    if outer := resolver.outer_axes():
        return read_fields(outer, resolver.request.fill)
    parts = [(anchor.node.path, resolver.leading(anchor)) for anchor in resolver.anchors]
    return stack(parts, Columns(), resolver.request.limit)


def read_parts(
    places: Sequence[str],
    outer: Columns,
    request: Request,
    leading: Callable[[int], Columns],
    read: Callable[[int, Request], Columns],
    what: str,
) -> tuple[list[Part], Columns]:
    """The parts that a selection needs, and their coordinates on the `outer` axes.

    Where there are no such axes, `leading` gives those that a part holds within it.
    """
    needed, units = needed_records(request, outer), dict[str, str]()
    if not outer:
        needed, units = _scan(places, request, leading)
    chosen = np.arange(len(places)) if needed is None else needed
    inner = replace(request, axes=request.axes[len(outer) :])
    parts: list[Part] = []
    for number in progress(chosen.tolist(), what):
        if len(parts) < 2:
            own = inner.for_part({**(parts[0][1].units if parts else {}), **units})
        columns = read(number, own)
        for name, unit in units.items():  # the selection was made in these
            columns.add(name, convert(columns[name], columns.units[name], unit, repr(name)), unit)
        is_row = outer and len(inner.axes) == 1
        parts.append((places[number], as_one_row(columns) if is_row else columns))
    coordinates = outer.only(outer)
    coordinates.update({name: data[chosen] for name, data in outer.items()})
    return parts, coordinates


def _scan(
    places: Sequence[str], request: Request, leading: Callable[[int], Columns]
) -> tuple[np.ndarray | None, dict[str, str]]:
    """Find the parts that hold a selection, and the units of their leading axes."""
    if not request.select or not request.select.keys() & (first := leading(0)).keys():
        return None, {}
    numbered = enumerate(progress(places, "scanning"))
    parts = [(place, leading(number) if number else first) for number, place in numbered]
    needed = needed_records(request, stack(parts, Columns(), request.limit))
    chosen = None if needed is None else np.unique(row_of_each(_counts(parts))[needed])
    return chosen, first.units


def stack(parts: Sequence[Part], outer: Columns, limit: MemoryLimit) -> Columns:
    """The parts' records end to end, each beside its part's outer coordinates."""
    first, joined, counts = parts[0][1], Columns(), _counts(parts)
    size = sum(getattr(data, "values", data).nbytes for _, own in parts for data in own.values())
    size += sum(coordinates[:1].nbytes for coordinates in outer.values()) * counts.sum()
    limit.check_work(size, "joining the parts")
    for name, coordinates in outer.items():
        joined.add(name, np.repeat(coordinates, counts, axis=0), outer.units.get(name))
    for name in first:
        spellings = [counterpart(name, first, columns) for _, columns in parts]
        if name not in outer and all(spellings):
            joined.add(name, _join(parts, spellings), first.units.get(name))
    return joined


def _counts(parts: Sequence[Part]) -> np.ndarray:
    return np.array([len(next(iter(columns.values()), ())) for _, columns in parts])


def as_one_row(columns: Columns) -> Columns:
    """Make flat columns one record, so that an empty part is still a row. Scalars go with each."""
    ragged = [data for data in columns.values() if isinstance(data, Ragged)]
    for name, data in columns.items():
        if not isinstance(data, Ragged) and not data.ndim:
            columns[name] = data.repeat(len(ragged[0]) if ragged else 1)
        elif not ragged:
            columns[name] = Ragged._wrap(data, np.array([0, len(data)]))
    return columns


def refuse_overlap(parts: Sequence[Part], axes: Sequence[str], remedy: str) -> None:
    """Parts that hold the same row would be shuffled into one: refuse them."""
    owners: dict[tuple, str] = {}
    shared = axes if (_counts(parts) == 1).all() else axes[:-1]  # a part may be a single node
    for place, columns in parts:
        outer = [columns[name] for name in shared if not isinstance(columns[name], Ragged)]
        rows = set(zip(*(data.tolist() for data in outer), strict=True)) if outer else {()}
        row = next((row for row in rows if row in owners), None)
        if row is not None:
            at = ", ".join(map("{} = {}".format, axes, row)) or "these columns"
            raise TableError(f"{owners[row]} and {place} both hold {at}: {remedy}")
        owners.update(dict.fromkeys(rows, place))


def check_alike(parts: Sequence[Part], joined: Columns) -> None:
    """Refuse files whose comments mention other units, and warn of a column that some lack."""
    mentioned: dict[str, tuple[str, str]] = {}
    for place, columns in parts:
        for name, unit in columns.attrs.get(COMMENTED_UNITS, {}).items():
            origin, first = mentioned.setdefault(name, (place, unit))
            if counterpart(name, columns, joined) and not same_unit(first, unit):
                raise TableError(
                    f"a comment puts {name!r} in {first} in {origin}, but in {unit} in {place}: "
                    "read them apart with units=, or leave that line out with skip="
                )
    for place, columns in parts:
        if lost := [name for name in columns if not counterpart(name, columns, joined)]:
            warn(f"{listing(lost)} is left out: {place} has it, but not every other does")
            return


def _join(parts: Sequence[Part], spellings: list[str]) -> Any:
    (origin, first), name, pieces, lengths = parts[0], spellings[0], [], []
    unit, ragged = first.units.get(name), isinstance(first[name], Ragged)
    for (place, columns), spelling in zip(parts, spellings, strict=True):
        data, own = columns[spelling], columns.units.get(spelling)
        if isinstance(data, Ragged) != ragged:
            raise TableError(f"{place}: {name!r} is not laid out as it is in {origin}")
        if (own is None) != (unit is None):
            raise TableError(
                f"{place}: {name!r} is in {own or 'no unit'}, but {origin} has it in "
                f"{unit or 'none'}"
            )
        if ragged:
            lengths.append(data.offsets[1:] - data.offsets[:-1])
            data = data.values
        pieces.append(convert(data, own or "", unit or "", f"{place}: {name!r}"))
    kinds = {
        piece.dtype.kind: at for (at, _), piece in zip(parts, pieces, strict=True) if len(piece)
    }
    if (
        kinds.keys() == {"U", "i"}
        and max(abs(p).max(initial=0) for p in pieces if p.dtype.kind == "i") >= 2**53
    ):
        pieces = [piece.astype(str) for piece in pieces]  # long identifiers, some beside gaps
    elif "U" in kinds and len(kinds) > 1:
        raise TableError(f"{name!r} holds text in {kinds['U']}, and numbers in other parts")
    values = as_ragged(pieces, repr(name)).values
    return Ragged(values, offsets_of(np.concatenate(lengths))) if ragged else values
