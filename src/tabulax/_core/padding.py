"""Padding tables to the same shapes, so that they stack or share one compiled program."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from tabulax._base import attrs
from tabulax._base.arrays import power_of_two, to_device
from tabulax._base.errors import TableError, listing
from tabulax._core.axis import Capacity
from tabulax._core.host_table import HostTable
from tabulax._core.pack import pack
from tabulax._core.table_data import TableData

# Similar tables differ more in their longest row than in their totals. Where a wide row costs no
# memory, every table in a size class may have rows this many times the class's mean.
_ROW_ALLOWANCE = 4
_SIZES = ("knots", "width", "nodes", "labels", "simplices", "corners")


def pack_padded(host: HostTable) -> TableData:
    """Pack with every size rounded up to a power of two."""
    ragged = [name for name, axis in host.knot_axes.items() if axis.lengths is not None]
    capacities = []
    for axis, parents in zip(host.axes, host.counts, strict=False):
        own = axis.capacity()
        sizes: dict[str, Any] = {size: power_of_two(getattr(own, size)) for size in _SIZES}
        if axis.name in ragged and host.metadata.layout == "offsets":
            usual = min(sizes["knots"], _ROW_ALLOWANCE * sizes["knots"] // power_of_two(parents))
            sizes["width"] = max(sizes["width"], usual)
        capacities.append(replace(own, **sizes))
    host = replace(host, metadata=replace(host.metadata, has_nonfinite=True))
    return replace(pack(host, capacities), padding="rounded")


def pack_like(host: HostTable, table: TableData) -> TableData:
    """Pack with the padding of another table, and with its fixed and summed axes."""
    return (pack_padded(host) if table.padding == "rounded" else pack(host)).bound_as(table)


def pack_alike(members: Sequence[HostTable]) -> list[TableData]:
    """Pack tables of one kind to the same structure and shapes."""
    for number, member in enumerate(members):
        for aspect, ours, first in zip(_ASPECTS, _kind(member), _kind(members[0]), strict=True):
            if ours != first:
                raise TableError(
                    f"tables 0 and {number} cannot be stacked: their {aspect} differ, "
                    f"{listing(first)} against {listing(ours)}"
                )
    by_depth = []
    for depth, first_axis in enumerate(members[0].axes):
        parents = [member.counts[depth] for member in members]
        by_depth.append(first_axis.unified([member.axes[depth] for member in members], parents))
    capacities = [_largest([axis.capacity() for axis in axes]) for axes in by_depth]
    has_nonfinite = any(member.metadata.has_nonfinite for member in members)
    metadata = replace(members[0].metadata, has_nonfinite=has_nonfinite)
    encoded = attrs.encode_alike([member.attrs for member in members])
    tables = []
    for member, axes, own in zip(members, zip(*by_depth, strict=True), encoded, strict=True):
        host = member.with_nodes(axes, member.flat_values)
        table = pack(replace(host, metadata=metadata), capacities)
        tables.append(replace(table, attrs=to_device(own), padding="stacked"))
    return tables


def pack_unpadded(host: HostTable) -> TableData:
    """Undo `pack_alike`."""
    axes = [axis.simplified() for axis in host.axes]
    return pack(host.with_nodes(axes, host.flat_values))


_ASPECTS = (
    "axes",
    "alignments",
    "axis options",
    "labels",
    "columns",
    "trailing shapes",
    "units",
    "layouts",
)


def _kind(host: HostTable) -> tuple[Sequence[object], ...]:
    metadata = host.metadata
    return (
        [axis.names for axis in host.axes],
        [str(axis.alignment) for axis in host.knot_axes.values() if axis.alignment] or ["none"],
        [axis.options_of(name) for axis in host.axes for name in axis.names],
        [axis.labels for axis in host.knot_axes.values()],
        [*metadata.columns, "one array" if metadata.single_array else "a dict"],
        [values.shape[len(host.node_shape) :] for values in host.values],
        metadata.units,
        [metadata.layout],
    )


def _largest(capacities: list[Capacity]) -> Capacity:
    largest = {f.name: max(getattr(c, f.name) for c in capacities) for f in fields(Capacity)}
    largest["consecutive"] = all(capacity.consecutive for capacity in capacities)
    return Capacity(**largest)
