"""What the kinds of scattered axes share, and their host form."""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from tabulax._base.errors import TableError, listing
from tabulax._core.axis import STATIC, Capacity, NodeSlots
from tabulax._core.exporting import exportable
from tabulax._kernels.methods import METHODS, AxisOptions
from tabulax._kernels.stencil import Stencil


@dataclass(frozen=True)
class PointAxes(abc.ABC):
    """Several axes at once, as a table's first: each child node is a scattered point.

    It supplies all of `Axis` but the lookup itself, and a host form.
    """

    names: tuple[str, ...] = field(metadata=STATIC)
    options: AxisOptions = field(metadata=STATIC)  # its `scale` is not used

    shared = True
    complete = False
    labels = None

    def __init_subclass__(cls) -> None:
        exportable(cls)

    @property
    @abc.abstractmethod
    def points(self) -> Array:
        """A row for each point, with a column for each coordinate. Padding repeats the last."""

    @property
    @abc.abstractmethod
    def log(self) -> tuple[bool, ...]:
        """Which coordinates are on a log scale."""

    @abc.abstractmethod
    def capacity(self) -> Capacity:
        """Give its sizes without any padding."""

    @abc.abstractmethod
    def padded(self, capacity: Capacity) -> Self:
        """Give the same points in arrays of other sizes."""

    @abc.abstractmethod
    def contributes(self, stencil: Stencil) -> Any:
        """See `Axis`."""

    @property
    def simplices(self) -> np.ndarray | None:
        """The points of each simplex, if they are triangulated."""
        return None

    @property
    def name(self) -> str:
        """The key of the prepared query."""
        return self.names[0]

    def options_of(self, name: str) -> AxisOptions:
        return replace(self.options, scale="log" if self.log[self.names.index(name)] else "linear")

    def with_options(self, by_name: Mapping[str, AxisOptions]) -> Self:
        options = common_options({name: by_name[name] for name in self.names})
        rescaled = any(by_name[name].scale != self.options_of(name).scale for name in self.names)
        if rescaled or options.method != self.options.method:
            raise TableError(
                "scales and the method decide how scattered points are joined: give them to "
                "from_points"
            )
        return replace(self, options=options)

    def renamed(self, names: Mapping[str, str]) -> Self:
        return replace(self, names=tuple(names[name] for name in self.names))

    def coordinates(self, name: str) -> Any:
        with jax.ensure_compile_time_eval():
            return self.points[..., self.names.index(name)]

    def child(self, parent: Any, position: Array) -> tuple[Array, None]:
        return position, None

    def requires(self, stencil: Stencil) -> Any:
        return self.contributes(stencil)

    def unpack(self, slots: np.ndarray, numbered: bool) -> tuple["HostPoints", np.ndarray]:
        return HostPoints(self), np.arange(self.capacity().knots)


@dataclass(frozen=True)
class HostPoints:
    """Scattered points on the host. What joins them is costly to find, so it is kept as it is."""

    scattered: PointAxes
    complete = False

    @property
    def name(self) -> str:
        return self.scattered.name

    @property
    def names(self) -> tuple[str, ...]:
        return self.scattered.names

    @property
    def simplices(self) -> np.ndarray | None:
        return self.scattered.simplices

    def options_of(self, name: str) -> AxisOptions:
        return self.scattered.options_of(name)

    def count(self, parents: int) -> int:
        return self._capacity.knots

    def nodes(self, parents: int) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(self.count(1), np.int64), np.arange(self.count(1))

    def coordinates(self, positions: Any = slice(None)) -> dict[str, np.ndarray]:
        points = np.array(self.scattered.points)[: self.count(1)]
        return dict(zip(self.names, points[positions].T, strict=True))

    def simplified(self) -> Self:
        return self

    def unified(self, axes: Sequence[Self], parents: Sequence[int]) -> Sequence[Self]:
        return axes

    def capacity(self) -> Capacity:
        return self._capacity

    @cached_property
    def _capacity(self) -> Capacity:
        return self.scattered.capacity()

    def pack(
        self, capacity: Capacity, parents: NodeSlots, layout: str, mapped: bool
    ) -> tuple[Any, NodeSlots]:
        return self.scattered.padded(capacity), NodeSlots(self.count(1), capacity.knots)


def common_options(by_name: Mapping[str, AxisOptions]) -> AxisOptions:
    """Return the options that scattered axes share, or refuse options that differ."""
    what = f"the scattered axes {listing(by_name)}"
    method, *other_methods = {options.method for options in by_name.values()}
    known = ["linear", *(name for name, own in METHODS.items() if own.is_scattered)]
    if other_methods or method.name not in known:
        raise TableError(f"{what} can only have one of the methods {listing(known)}, all the same")
    outside, *others = {options.outside for options in by_name.values()}
    if others:
        raise TableError(f"{what} have one hull: give them one `outside`")
    options = AxisOptions(method, outside)
    if options.wraps:
        raise TableError(f"{what} cannot be periodic: wrap the query yourself, or use a grid")
    return options
