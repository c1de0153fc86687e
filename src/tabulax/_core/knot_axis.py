"""The usual axis, of sorted knots: its device form, its host form, and packing between them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tabulax._base.arrays import check_positive, is_traced, owned
from tabulax._base.errors import TableError
from tabulax._base.offsets import offsets_of, row_blocks, row_of_each, spans
from tabulax._base.precision import X64, cast, float_dtype
from tabulax._core.alignment import Alignment, check_alignable, untied
from tabulax._core.axis import STATIC, Capacity, NodeSlots
from tabulax._core.resolution import check_merging, check_resolved, narrow_rows
from tabulax._kernels.bucket_index import BucketIndex, build_bucket_index
from tabulax._kernels.methods import AxisOptions
from tabulax._kernels.search import MAX_SNAP, WINDOW, Row, take
from tabulax._kernels.stencil import Stencil, surround_matched

# Rows this short are compared knot by knot, which compiles fastest and needs no index.
MAX_LINEAR_SEARCH = 16
# A shared axis this short gets a bucket index so fine that one comparison ends the search.
MAX_FINE_INDEX = 1024


class Scalars(NamedTuple):
    """An axis's scalars. They are packed into one leaf, since each leaf slows every call."""

    longest: Any  # the length of the longest row
    span: Any  # see `Row`
    precision: Any  # the machine epsilon of the floats that the knots were given in
    tolerance: Any = None  # see `Row`

    def packed(self) -> Any:
        """Pack into int32: the two counts, then the bits of the others as float32."""
        xp: Any = jnp if is_traced(self) else np
        steps = xp.array([step for step in self[2:] if step is not None], np.float32)
        return xp.concatenate([xp.array(self[:2], np.int32), steps.view(np.int32)])

    @classmethod
    def unpacked(cls, leaf: Any) -> Self:
        """Unpack a leaf. If it is concrete, so are the results, even inside a trace."""
        leaf = leaf if is_traced(leaf) else np.asarray(leaf)
        longest, span, *bits = (leaf[..., k] for k in range(leaf.shape[-1]))
        return cls(longest, span, *(b.view(np.float32).astype(float_dtype()) for b in bits))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class KnotAxis:
    """Knots in one flat buffer: one row that all parents share, or a row for each parent.

    A ragged axis's child nodes are numbered as its knots are. A shared axis's are
    `parent * width + position`, passed through `children` where the grid has holes.
    """

    name: str = field(metadata=STATIC)
    options: AxisOptions = field(metadata=STATIC)
    shared: bool = field(metadata=STATIC)
    width: int = field(metadata=STATIC)  # no row is longer
    knots: Any
    packed: Any  # its `Scalars`
    rows: tuple[Any, Any] | None = None  # the starts and lengths of a ragged axis
    bucket_index: BucketIndex | None = None
    children: Any = None  # -1 at a hole
    every_label: Any = None  # of a ragged label axis, sorted
    labels: tuple[str, ...] | None = field(metadata=STATIC, default=None)  # the knots index it
    consecutive: bool = field(metadata=STATIC, default=False)  # labels count up by one
    alignment: Alignment | None = field(metadata=STATIC, default=None)
    keys: "KnotAxis | None" = None  # of an aligned axis: the same rows, with its keys for knots

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def scalars(self) -> Scalars:
        return Scalars.unpacked(self.packed)

    @property
    def precision(self) -> Any:
        return self.scalars.precision

    @property
    def starts(self) -> Any:
        return np.zeros(self.lengths.shape, np.int32) if self.rows is None else self.rows[0]

    @property
    def lengths(self) -> Any:
        return self.scalars.longest[..., None] if self.rows is None else self.rows[1]

    @property
    def complete(self) -> bool:
        """Whether every parent has a child at every knot."""
        return self.shared and self.children is None

    def options_of(self, name: str) -> AxisOptions:
        return self.options

    def with_options(self, options: Mapping[str, AxisOptions]) -> Self:
        if options[self.name].log and not self.options.log:
            check_positive(self.knots, f"axis {self.name!r}")
        check_for_knots(self.name, options[self.name])
        if self.alignment:
            check_alignable(self.name, options[self.name])
        return replace(self, options=options[self.name])

    def renamed(self, names: Mapping[str, str]) -> Self:
        alignment = self.alignment
        if alignment:
            alignment = replace(alignment, by=tuple(names.get(n, n) for n in alignment.by))
        return replace(self, name=names[self.name], alignment=alignment)

    def coordinates(self, name: str) -> Any:
        return self.knots

    def prepare(self, queries: Sequence[Any]) -> Any:
        return queries[0]

    @property
    def neighbours(self) -> int:
        method = self.options.method
        if not method.is_local:
            return self.width
        return 1 if method.selects else 2 + 2 * method.reach

    def row(self, parent: Any) -> Row:
        length, span, _, tolerance = self.scalars
        if self.shared:
            parent, start = 0, jnp.int32(0)
        else:
            # An empty row at the buffer's end starts past it.
            start = jnp.minimum(take(self.starts, parent), len(self.knots) - 1)
            length = take(self.lengths, parent)
        row = Row(self.knots, start, length, self.width, span)
        row = replace(row, tolerance=tolerance, consecutive=self.consecutive)
        if self.width <= MAX_LINEAR_SEARCH:
            return replace(row, span=self.width - 1, window=self.width)
        if self.bucket_index is None:
            return row
        per_knot = len(self.bucket_index.positions) // len(self.knots)
        bucket_index = partial(self.bucket_index.start, parent, per_knot * start, per_knot * length)
        window = 0 if self.shared and self.width <= MAX_FINE_INDEX else WINDOW
        return replace(row, bucket_index=bucket_index, window=window)

    def locate(self, parent: Any, query: Any, wide: bool) -> Stencil:
        row, method = self.row(parent), self.options.method
        if self.alignment is None or self.keys is None:
            return method.locate(row, query, self.options, self.precision, wide)
        return surround_matched(
            self.keys.row(parent),
            row,
            query,
            log=self.options.log,
            clamp=self.alignment.ends == "clamp",
            before=method.reach + wide,
            after=method.reach,
        )

    def child(self, parent: Any, position: Array) -> tuple[Array, Array | None]:
        if not self.shared:
            return self.row(parent).start + position, None
        slot = parent * self.width + position
        if self.children is None:
            return slot, None
        node = take(self.children, slot)
        return jnp.maximum(node, 0), node >= 0

    def combine(self, stencil: Stencil, values: Sequence[Array], differentiable: bool) -> Array:
        return self.options.method.interpolate(stencil, values, differentiable)

    def contributes(self, stencil: Stencil) -> list[Array]:
        return self.options.method.contributes(stencil)

    def weights(self, stencil: Stencil) -> Any:
        return self.options.method.weights(stencil)

    def requires(self, stencil: Stencil) -> list[Array]:
        return self.options.method.requires(stencil)

    def unpack(self, slots: np.ndarray, numbered: bool) -> tuple["HostKnots", np.ndarray]:
        knots, lengths = np.asarray(self.knots), np.asarray(self.lengths).astype(np.int64)
        host = HostKnots(self.name, self.options, knots, float(self.precision), labels=self.labels)
        if not self.shared:
            lengths = lengths[slots]
            if self.keys is not None:
                host = replace(host, alignment=self.alignment, keys=np.asarray(self.keys.knots))
            if not numbered:
                return host.with_rows(slice(lengths.sum()), lengths), slots
            slots = spans(np.asarray(self.starts)[slots], lengths)
            return host.with_rows(slots, lengths), slots
        host = replace(host, knots=knots[: lengths[0]])
        if self.children is None and not numbered:
            return host, slots
        grid = slots[:, None] * self.width + np.arange(lengths[0])
        if self.children is None:
            return host, grid.ravel()
        children = np.asarray(self.children)[grid].astype(np.int64)
        return replace(host, present=children >= 0), children[children >= 0]


@dataclass(frozen=True)
class HostKnots:
    """One axis: sorted knots that all parents share, or a row of `lengths[parent]` for each."""

    name: str
    options: AxisOptions
    knots: np.ndarray
    precision: float  # the machine epsilon of the floats that the knots were given in
    lengths: np.ndarray | None = None
    present: np.ndarray | None = None  # (parents, knots), where shared knots have holes
    labels: tuple[str, ...] | None = None  # the knots are positions in it
    alignment: Alignment | None = None  # only ragged rows have one
    keys: np.ndarray | None = None  # of an aligned axis, one for each knot

    simplices = None

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def complete(self) -> bool:
        return self.lengths is None and self.present is None

    def count(self, parents: int) -> int:
        if self.present is not None:
            return int(self.present.sum())
        return len(self.knots) * (parents if self.complete else 1)

    def nodes(self, parents: int) -> tuple[np.ndarray, np.ndarray]:
        if self.lengths is not None:
            return row_of_each(self.lengths), np.arange(len(self.knots))
        if self.present is not None:
            parent, index = np.nonzero(self.present)
            return parent, index
        return np.divmod(np.arange(parents * len(self.knots)), len(self.knots))

    def repeats(self, knots: np.ndarray | None = None) -> np.ndarray:
        """Mark the knots that equal the one before them in their row."""
        knots = self.knots if knots is None else knots
        repeated = np.zeros(len(knots), bool)
        repeated[1:] = knots[1:] == knots[:-1]
        if self.lengths is not None:
            repeated[(np.cumsum(self.lengths) - self.lengths)[self.lengths > 0]] = False
        return repeated

    def check_cast(self, rounded: np.ndarray, what: str) -> None:
        """Refuse knots that are too fine for their cast, and warn of a few that it merges."""
        if self.options.method.is_line_list:
            return
        check_resolved(self.knots, self.lengths, what)
        merged = self.repeats(rounded) & ~self.repeats()
        check_merging(self.knots, merged, what, labels=self.options.method.is_label)

    def with_rows(self, nodes: Any, lengths: np.ndarray) -> "HostKnots":
        """Keep some nodes of a ragged axis, as rows of these lengths."""
        keys = None if self.keys is None else self.keys[nodes]
        return replace(self, knots=self.knots[nodes], keys=keys, lengths=lengths)

    def as_ragged(self, parents: int) -> "HostKnots":
        if self.lengths is not None:
            return self
        parent, index = self.nodes(parents)
        lengths = np.bincount(parent, minlength=parents)
        return replace(self, knots=self.knots[index], lengths=lengths, present=None)

    def simplified(self) -> "HostKnots":
        """Store identical rows only once, and drop a mask that is all true."""
        if self.present is not None and self.present.all():
            return replace(self, present=None)
        if self.lengths is None or self.alignment or not len(self.knots) or np.ptp(self.lengths):
            return self
        rows = self.knots.reshape(len(self.lengths), -1)
        return replace(self, knots=rows[0], lengths=None) if (rows == rows[0]).all() else self

    def options_of(self, name: str) -> AxisOptions:
        return self.options

    def coordinates(self, positions: Any = slice(None)) -> dict[str, np.ndarray]:
        return {self.name: self.knots[positions]}

    def unified(self, axes: Sequence["HostKnots"], parents: Sequence[int]) -> list["HostKnots"]:
        if any(axis.knots.dtype.kind == "f" for axis in axes):
            dtype = np.result_type(*(axis.knots for axis in axes))
            axes = [replace(axis, knots=axis.knots.astype(dtype)) for axis in axes]
        ragged = any(axis.lengths is not None for axis in axes)
        holes = any(axis.present is not None for axis in axes)
        if ragged and holes:
            raise TableError(
                f"axis {self.name!r} has holes in some tables and ragged rows in others: "
                "build them all with the same `missing`"
            )
        unified = []
        for axis, count in zip(axes, parents, strict=True):
            if ragged:
                axis = axis.as_ragged(count)
            elif holes and axis.complete:
                axis = replace(axis, present=np.ones((count, len(axis.knots)), bool))
            unified.append(axis)
        return unified

    def capacity(self) -> Capacity:
        knots, is_label = self.knots, self.options.method.is_label
        capacity = Capacity(
            knots=max(len(knots), 1),
            width=int(np.max(len(knots) if self.lengths is None else self.lengths, initial=1)),
            nodes=1 if self.present is None else max(int(self.present.sum()), 1),
            wide_labels=knots.dtype.kind in "iu" and _labels_overflow(knots, np.int32),
        )
        if not is_label:
            return capacity
        if self.lengths is None:
            return replace(capacity, consecutive=_is_consecutive(knots))
        return replace(capacity, labels=max(len(np.unique(knots)), 1))

    def pack(
        self, capacity: Capacity, parents: NodeSlots, layout: str, mapped: bool
    ) -> tuple[KnotAxis, NodeSlots]:
        check_for_knots(self.name, self.options)
        if self.lengths is None:
            axis, children = _pack_shared(self, capacity, parents)
        else:
            axis, children = _pack_ragged(self, capacity, parents, layout)
        if not mapped:
            axis = _with_bucket_index(replace(axis, knots=owned(axis.knots)))
        if self.keys is not None and self.lengths is not None:
            keys = HostKnots("", AxisOptions(), untied(self.keys, self.lengths), 0.0, self.lengths)
            packed, _ = keys.pack(capacity, parents, layout, mapped)
            axis = replace(axis, keys=packed)
        return axis, children


def check_for_knots(name: str, options: AxisOptions) -> None:
    if options.method.is_scattered:
        raise TableError(
            f"method {options.method.name!r} is for the scattered axes of from_points, and "
            f'{name!r} has sorted knots: use "spline" there'
        )
    if options.wraps and options.log:
        raise TableError(f"the periodic axis {name!r} needs a linear scale")


def has_valid_keys(axis: HostKnots) -> bool:
    """Tell whether an aligned axis from a file is such as `align` would have made."""
    check_alignable(axis.name, axis.options)
    if axis.keys is None or axis.lengths is None or axis.keys.shape != (len(axis.knots),):
        return False
    row = row_of_each(axis.lengths)
    decreases = (axis.keys[1:] < axis.keys[:-1]) & (row[1:] == row[:-1])
    return bool(np.isfinite(axis.keys).all() and not decreases.any())


def _pack_shared(
    host: HostKnots, capacity: Capacity, parents: NodeSlots
) -> tuple[KnotAxis, NodeSlots]:
    length = len(host.knots)
    axis = _device_axis(host, capacity, NodeSlots(length, capacity.knots), length, capacity.knots)
    nodes = NodeSlots(parents.count * length, parents.size * capacity.knots)
    if parents.indices is not None or length != capacity.knots:
        grid = parents.numbers[:, None] * capacity.knots + np.arange(length)
        nodes = replace(nodes, indices=grid.ravel())
    if host.present is None:
        return axis, nodes
    count = host.count(parents.count)
    children = np.full(nodes.size, -1, np.int32)
    children[nodes.numbers[host.present.ravel()]] = np.arange(count)
    return replace(axis, children=children), NodeSlots(count, capacity.nodes)


def _pack_ragged(
    host: HostKnots, capacity: Capacity, parents: NodeSlots, layout: str
) -> tuple[KnotAxis, NodeSlots]:
    lengths = np.zeros(parents.size, np.int64)
    assert host.lengths is not None
    lengths[parents.numbers] = host.lengths
    if layout == "padded":
        nodes = NodeSlots(len(host.knots), parents.size * capacity.width)
        starts = np.arange(parents.size) * capacity.width
        nodes = replace(nodes, indices=spans(starts, lengths))
    else:
        starts, nodes = offsets_of(lengths)[:-1], NodeSlots(len(host.knots), capacity.knots)
    axis = _device_axis(host, capacity, nodes, int(lengths.max(initial=0)), capacity.width)
    axis = replace(axis, rows=(starts.astype(np.int32), lengths.astype(np.int32)))
    if not host.options.method.is_label:
        return axis, nodes
    every = np.unique(host.knots).astype(axis.knots.dtype)
    return replace(axis, every_label=NodeSlots(len(every), capacity.labels).place(every)), nodes


def _device_axis(
    axis: HostKnots, capacity: Capacity, nodes: NodeSlots, longest: int, width: int
) -> KnotAxis:
    precision = max(axis.precision, np.finfo(float_dtype()).eps)
    return KnotAxis(
        name=axis.name,
        options=axis.options,
        shared=axis.lengths is None,
        width=width,
        knots=nodes.place(_device_knots(axis, capacity)),
        packed=Scalars(longest, max(longest - 1, 0), precision).packed(),
        labels=axis.labels,
        consecutive=capacity.consecutive,
        alignment=axis.alignment,
    )


def _device_knots(axis: HostKnots, capacity: Capacity) -> np.ndarray:
    what = f"axis {axis.name!r}"
    if axis.options.method.is_label and axis.knots.dtype.kind in "iu":
        dtype = jax.dtypes.canonicalize_dtype(np.int64 if capacity.wide_labels else np.int32)
        if _labels_overflow(axis.knots, dtype):
            raise TableError(f"the labels of {what} overflow {dtype}: make them text, or use {X64}")
        return axis.knots.astype(dtype, copy=False)
    if axis.knots.dtype == float_dtype():
        return axis.knots
    knots = cast(axis.knots, what)
    axis.check_cast(knots, what)
    if axis.options.log and len(knots) and knots.min() < np.finfo(knots.dtype).tiny:
        raise TableError(f"log-scaled {what} starts at zero in {knots.dtype}: use {X64}")
    return knots


def _labels_overflow(knots: np.ndarray, dtype: Any) -> bool:
    """Tell whether labels overflow `dtype`, whose min and max are reserved for unknown labels."""
    limits = np.iinfo(dtype)
    return bool(len(knots) and (knots.min() <= limits.min or knots.max() >= limits.max))


def _is_consecutive(knots: np.ndarray) -> bool:
    small = knots.dtype.kind in "iu" or np.abs(knots).max() < 2**22
    return bool(small and (np.diff(knots) == 1).all() and knots[0] % 1 == 0)


def _tolerance(axis: KnotAxis) -> np.ndarray:
    """Find how far below a knot a query still matches it: a rounding step, if cells are far wider.

    Three quarters of the relative step always rounds to exactly one step in the same precision.
    """
    own = axis.precision == np.finfo(axis.knots.dtype).eps
    tolerance = axis.precision * axis.precision.dtype.type(0.75 if own else 1)
    starts, lengths = axis.starts, axis.lengths
    for rows in row_blocks(lengths):
        knots, row = axis.knots[spans(starts[rows], lengths[rows])], row_of_each(lengths[rows])
        before, after = knots[:-1], knots[1:]
        crowded = (after > before) & (after - np.abs(after) * tolerance <= before)
        narrow = narrow_rows(knots, lengths[rows], axis.precision, round(1 / MAX_SNAP)).any()
        if (crowded & (row[1:] == row[:-1])).any() or (narrow and not axis.options.method.is_label):
            return np.zeros((), tolerance.dtype)
    return np.asarray(tolerance)


def _with_bucket_index(axis: KnotAxis) -> KnotAxis:
    if axis.knots.dtype.kind != "f":
        return axis
    scalars = axis.scalars._replace(tolerance=float(_tolerance(axis)))
    unsearched = axis.consecutive or axis.options.method.is_line_list or axis.alignment
    if axis.width <= MAX_LINEAR_SEARCH or unsearched:
        return replace(axis, packed=scalars.packed())
    fine = axis.shared and axis.width <= MAX_FINE_INDEX
    per_knot = math.ceil(8 * MAX_FINE_INDEX / axis.width) if fine else 2
    starts, lengths = axis.starts.astype(np.int64), axis.lengths.astype(np.int64)
    bucket_index, span = build_bucket_index(
        axis.knots, starts, lengths, per_knot, axis.width, scalars.tolerance
    )
    return replace(axis, bucket_index=bucket_index, packed=scalars._replace(span=span).packed())
