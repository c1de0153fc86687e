"""Giving tables more room than they need, so that several have the same shapes."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from tabulax._errors import TableError, listing
from tabulax._host import power_of_two, to_device
from tabulax._table import attrs
from tabulax._table.chain import Chain
from tabulax._table.contents import Contents, Level, Points
from tabulax._table.pack import Room, pack

# Similar tables differ more in their longest row than in their totals. Where a wide row costs no
# memory, every table in a size class may have rows this many times the class's mean.
_ROW_ALLOWANCE = 4


def pack_padded(contents: Contents) -> Chain:
    """Pack with every size rounded up to a power of two."""
    rooms = []
    for level, parents in zip(contents.levels, contents.counts, strict=False):
        own = Room.of(level)
        sizes = ("knots", "width", "nodes", "labels", "simplices", "corners")
        room = replace(own, **{size: power_of_two(getattr(own, size)) for size in sizes})  # type: ignore[arg-type]
        if (
            isinstance(level, Level)
            and level.lengths is not None
            and contents.form.layout == "offsets"
        ):
            usual = min(room.knots, _ROW_ALLOWANCE * room.knots // power_of_two(parents))
            room = replace(room, width=max(room.width, usual))
        rooms.append(room)
    contents = replace(contents, form=replace(contents.form, gaps=True))
    return replace(pack(contents, rooms), room="padded")


def pack_like(contents: Contents, chain: Chain) -> Chain:
    """Pack with the padding of another chain, and with its fixed and summed axes."""
    return (pack_padded(contents) if chain.room == "padded" else pack(contents)).bound_as(chain)


def pack_alike(members: Sequence[Contents]) -> list[Chain]:
    """Pack tables of one kind to the same structure and shapes."""
    for number, member in enumerate(members):
        for aspect, ours, first in zip(_ASPECTS, _kind(member), _kind(members[0]), strict=True):
            if ours != first:
                raise TableError(
                    f"tables 0 and {number} cannot be stacked: their {aspect} differ, "
                    f"{listing(first)} against {listing(ours)}"
                )
    by_depth = [
        _one_structure([m.levels[depth] for m in members], [m.counts[depth] for m in members])
        for depth in range(len(members[0].levels))
    ]
    rooms = [_largest([Room.of(level) for level in levels]) for levels in by_depth]
    form = replace(members[0].form, gaps=any(member.form.gaps for member in members))
    size = max(len(attrs.encode(member.attrs)) for member in members)
    chains = []
    for member, levels in zip(members, zip(*by_depth, strict=True), strict=True):
        chain = pack(replace(member.holding(levels, member.flat_values), form=form), rooms)
        encoded = to_device(attrs.encode(member.attrs, size))
        chains.append(replace(chain, attrs=encoded, room="stacked"))
    return chains


def pack_tight(contents: Contents) -> Chain:
    """Undo `pack_alike`."""
    levels = [level.simplified() for level in contents.levels]
    return pack(contents.holding(levels, contents.flat_values))


_ASPECTS = ("axes", "axis options", "labels", "columns", "trailing shapes", "units", "layouts")


def _kind(contents: Contents) -> tuple[Sequence[object], ...]:
    form = contents.form
    return (
        [level.names for level in contents.levels],
        [
            k.rule if isinstance(k, Level) else (k.cloud.rule, k.cloud.mesh.log)
            for k in contents.levels
        ],
        [level.labels for level in contents.levels if isinstance(level, Level)],
        [*form.columns, "one array" if form.bare else "a dict"],
        [values.shape[len(contents.node_shape) :] for values in contents.values],
        form.units,
        [form.layout],
    )


def _one_structure(levels: list[Any], parents: list[int]) -> list[Any]:
    if isinstance(levels[0], Points):
        return levels
    if any(level.knots.dtype.kind == "f" for level in levels):
        dtype = np.result_type(*(level.knots for level in levels))
        levels = [replace(level, knots=level.knots.astype(dtype)) for level in levels]
    pairs = zip(levels, parents, strict=True)
    if any(level.lengths is not None for level in levels):
        if any(level.present is not None for level in levels):
            raise TableError(
                f"axis {levels[0].name!r} has holes in some tables and ragged rows in others: "
                "build them all with the same `missing`"
            )
        return [level.as_ragged(count) for level, count in pairs]
    if all(level.complete for level in levels):
        return levels
    return [
        replace(level, present=np.ones((count, len(level.knots)), bool))
        if level.complete
        else level
        for level, count in pairs
    ]


def _largest(rooms: list[Room]) -> Room:
    largest = {f.name: max(getattr(room, f.name) for room in rooms) for f in fields(Room)}
    return Room(**largest | {"consecutive": all(room.consecutive for room in rooms)})
