"""A table on the host, compact and in NumPy: what builders make, and files hold.

Nodes are numbered axis by axis, in order and with no gaps. `pack` lays them out for the device.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tabulax._base import attrs
from tabulax._base.arrays import is_traced
from tabulax._base.errors import TableError
from tabulax._core.axis import HostAxis
from tabulax._core.knot_axis import HostKnots
from tabulax._core.table_data import Metadata, TableData


@dataclass(frozen=True)
class HostTable:
    """`values` has an array for each column, led by `node_shape`."""

    axes: tuple[HostAxis, ...]
    values: tuple[Any, ...]
    metadata: Metadata
    attrs: dict[str, Any] = field(default_factory=dict)

    @property
    def counts(self) -> list[int]:
        """The number of parent nodes of each axis, followed by the number of leaf nodes."""
        counts = [1]
        for axis in self.axes:
            counts.append(axis.count(counts[-1]))
        return counts

    @property
    def knot_axes(self) -> dict[str, HostKnots]:
        """The axes that have sorted knots."""
        return {axis.name: axis for axis in self.axes if isinstance(axis, HostKnots)}

    @property
    def node_shape(self) -> tuple[int, ...]:
        """The grid's shape for a complete grid; otherwise the nodes in one dimension."""
        if all(axis.complete for axis in self.axes):
            return tuple(axis.count(1) for axis in self.axes)
        return (self.counts[-1],)

    @property
    def flat_values(self) -> tuple[Any, ...]:
        rank = len(self.node_shape)
        return tuple(v.reshape(self.counts[-1], *v.shape[rank:]) for v in self.values)

    def with_nodes(self, axes: Iterable[HostAxis], flat_values: Iterable[Any]) -> "HostTable":
        """Replace the axes, and the values, which come with their nodes in one dimension."""
        host = replace(self, axes=tuple(axes))
        values = tuple(v.reshape(*host.node_shape, *v.shape[1:]) for v in flat_values)
        return replace(host, values=values)

    def map_knot_axes(self, change: Callable[[HostKnots], HostKnots]) -> "HostTable":
        """Change each axis that has sorted knots into one with the same nodes."""
        changed = {name: change(axis) for name, axis in self.knot_axes.items()}
        return replace(self, axes=tuple(changed.get(axis.name, axis) for axis in self.axes))


def any_nonfinite(columns: Iterable[Any]) -> bool:
    """Tell whether a value may be NaN or infinite."""
    return any(is_traced(v) or not np.isfinite(np.asarray(v)).all() for v in columns)


def node_positions(axes: Sequence[HostAxis]) -> list[np.ndarray]:
    """For each axis, give every leaf node's index in its knots or points."""
    positions: list[np.ndarray] = []
    for axis in axes:
        parent, index = axis.nodes(len(positions[0]) if positions else 1)
        positions = [outer[parent] for outer in positions] + [index]
    return positions


def node_coordinates(axes: Sequence[HostAxis]) -> dict[str, np.ndarray]:
    """Give the coordinates of every leaf node, by axis name."""
    found: dict[str, np.ndarray] = {}
    for axis, positions in zip(axes, node_positions(axes), strict=True):
        found |= axis.coordinates(positions)
    return found


def unpack(table: TableData) -> HostTable:
    """Bring a table to the host, without its padding, `fixed` or `summed`."""
    axes, slots = unpack_axes(table)
    metadata = table.metadata
    if table.may_have_nonfinite and not metadata.has_nonfinite:
        metadata = replace(metadata, has_nonfinite=any_nonfinite(table.values))
    host = HostTable(tuple(axes), table.values, metadata, attrs.decode(table.attrs))
    if _is_compact(table):
        return host
    values = (v if is_traced(v) else np.asarray(v) for v in table.values)
    flat = (v.reshape(-1, *v.shape[table.node_rank :])[slots] for v in values)
    return host.with_nodes(axes, flat)


def unpack_axes(table: TableData) -> tuple[list[HostAxis], np.ndarray]:
    """Give a table's host axes and, unless it is compact, the slots that hold its values."""
    if is_traced(table.single("take apart").axes):
        raise TableError("this needs the table's knots, which are traced here: do it outside jit")
    axes: list[HostAxis] = []
    slots = np.zeros(1, np.int64)
    for number, axis in enumerate(table.axes, 1):
        whole = number == len(table.axes) and _is_compact(table)
        host_axis, slots = axis.unpack(slots, numbered=not whole)
        axes.append(host_axis)
    return axes, slots


def _is_compact(table: TableData) -> bool:
    filled = table.values[0].shape[0] > 1 or table.node_rank > 1
    return table.padding == "none" and table.metadata.layout == "offsets" and filled
