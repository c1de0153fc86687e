"""What every kind of axis does, on the device and on the host.

A lookup descends through the axes: each turns a parent node and a query into a few neighbouring
child nodes. On the way back, each interpolates its neighbours' values. One axis object may span
several named coordinates, as scattered points do.

Operations know an axis by these protocols alone. The one exception is work *along* an axis, such
as an integral, which needs sorted knots and takes its axis from a table's `knot_axes`. Any other
kind of axis comes first in its table, and is shown and saved as the coordinates of its nodes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from jax import Array

from tabulax._base.arrays import is_traced
from tabulax._base.errors import TableError
from tabulax._kernels.methods import AxisOptions
from tabulax._kernels.stencil import Stencil

STATIC = {"static": True}  # the metadata of a dataclass field that is no leaf


class Axis(Protocol):
    """An axis on the device: a frozen dataclass, and a pytree."""

    @property
    def names(self) -> tuple[str, ...]:
        """Its coordinates."""

    @property
    def name(self) -> str:
        """The first of `names`, which is the key of its prepared query."""

    @property
    def options(self) -> AxisOptions:
        """The options that all its coordinates share."""

    @property
    def shared(self) -> bool:
        """Whether a query has the same neighbours under every parent."""

    @property
    def complete(self) -> bool:
        """Whether it is one dimension of a dense grid."""

    @property
    def labels(self) -> tuple[str, ...] | None:
        """The text that its coordinates index, if any."""

    @property
    def neighbours(self) -> int:
        """How many child nodes a query reads."""

    def options_of(self, name: str) -> AxisOptions:
        """Give one coordinate's options."""

    def with_options(self, options: Mapping[str, AxisOptions]) -> Self:
        """Take other options by coordinate, or refuse them."""

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Rename every coordinate."""

    def coordinates(self, name: str) -> Array:
        """Give the values of one coordinate. Padding repeats real ones."""

    def prepare(self, queries: Sequence[Any]) -> Any:
        """Do the work that is best done on a whole batch, given a query for each coordinate."""

    def locate(self, parent: Any, query: Any, wide: bool) -> Stencil:
        """Find the neighbours of one prepared query. For `wide`, see `Method.locate`."""

    def child(self, parent: Any, position: Array) -> tuple[Array, Array | None]:
        """Give a node that is safe to read, and whether it exists (None if it always does)."""

    def combine(self, stencil: Stencil, values: Sequence[Array], differentiable: bool) -> Array:
        """Interpolate the neighbours' values."""

    def contributes(self, stencil: Stencil) -> list[Array]:
        """Tell which neighbours have a weight other than zero."""

    def weights(self, stencil: Stencil) -> Any:
        """Give the neighbours' weights, which are exact if `combine` is linear in the values."""

    def requires(self, stencil: Stencil) -> list[Array]:
        """Tell which of those must be defined. A cubic does without the others."""

    def unpack(self, slots: np.ndarray, numbered: bool) -> tuple["HostAxis", np.ndarray]:
        """Give its host form under the parents at `slots`; if `numbered`, its children's slots."""


class HostAxis(Protocol):
    """An axis in NumPy, without padding. Its child nodes are numbered in order."""

    @property
    def names(self) -> tuple[str, ...]:
        """Its coordinates."""

    @property
    def name(self) -> str:
        """The first of `names`."""

    @property
    def complete(self) -> bool:
        """Whether it is one dimension of a dense grid."""

    @property
    def simplices(self) -> np.ndarray | None:
        """The nodes of each simplex, if they are triangulated."""

    def options_of(self, name: str) -> AxisOptions:
        """Give one coordinate's options."""

    def count(self, parents: int) -> int:
        """Count the child nodes."""

    def nodes(self, parents: int) -> tuple[np.ndarray, np.ndarray]:
        """For each child node, give its parent and its position for `coordinates`."""

    def coordinates(self, positions: Any = slice(None)) -> dict[str, np.ndarray]:
        """Give each coordinate at some positions."""

    def simplified(self) -> Self:
        """Store the same nodes in the most compact form."""

    def unified(self, axes: Sequence[Any], parents: Sequence[int]) -> Sequence["HostAxis"]:
        """Give one structure to the axes of a stack's members, of which this is the first."""

    def capacity(self) -> "Capacity":
        """Give the smallest capacity that holds it."""

    def pack(
        self, capacity: "Capacity", parents: "NodeSlots", layout: str, mapped: bool
    ) -> tuple[Axis, "NodeSlots"]:
        """Give its device form, and its children's slots. `mapped` arrays stay unread."""


@dataclass(frozen=True)
class Capacity:
    """The sizes of an axis's arrays on the device, including any padding."""

    knots: int  # or points
    width: int = 1  # of a row
    nodes: int = 1  # that are not holes
    labels: int = 1  # over all rows
    simplices: int = 1
    corners: int = 1  # of a hull
    consecutive: bool = False  # the labels count up by one
    wide_labels: bool = False  # they need 64 bits


@dataclass(frozen=True)
class NodeSlots:
    """Where an axis's `count` nodes lie in a device buffer of `size` slots. The rest is padding."""

    count: int
    size: int
    indices: np.ndarray | None = None  # the nodes' slots, or None if they are the first ones

    def __post_init__(self) -> None:
        if self.size >= 2**30:
            raise TableError(
                f"the table needs {self.size:,} slots, and at most 2**30 can be indexed: use "
                'layout="offsets" and missing="skip", or select a part of it'
            )

    @property
    def in_order(self) -> bool:
        return self.indices is None and self.count == self.size

    @property
    def numbers(self) -> np.ndarray:
        return np.arange(self.count) if self.indices is None else self.indices

    def place(self, flat: Any) -> Any:
        """Put each node's entry in its slot. Padding repeats the node before, so it is valid."""
        if self.in_order:
            return flat
        if not self.count:
            return np.ones((self.size, *flat.shape[1:]), flat.dtype)
        source = np.zeros(self.size, np.int64)
        source[self.numbers] = np.arange(self.count)
        return (flat if is_traced(flat) else np.asarray(flat))[np.maximum.accumulate(source)]
