"""An axis on the device: it turns a parent node and a query into a few child nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tabulax._host import check_positive, float_dtype, is_traced
from tabulax._kernels.blend import blend
from tabulax._kernels.guide import Guide
from tabulax._kernels.search import WINDOW, Row, take
from tabulax._kernels.stencil import Rule, Stencil, select_label, surround

# Rows this short are compared knot by knot, which compiles fastest and needs no guide.
UNSEARCHED = 16
# A shared axis this short can afford a guide so fine that one comparison ends the search.
FINELY_GUIDED = 1024


STATIC = {"static": True}


class Scalars(NamedTuple):
    """An axis's single numbers. They travel as one leaf, since each leaf slows every call."""

    longest: Any  # the length of the longest row
    span: Any  # see `Row`
    precision: Any  # the relative rounding step of the floats that the knots came in
    nudge: Any = None  # see `Row`

    def packed(self) -> Any:
        """As int32: the two counts, then the steps' bits in float32."""
        xp: Any = jnp if is_traced(self) else np
        steps = xp.array([step for step in self[2:] if step is not None], np.float32)
        return xp.concatenate([xp.array(self[:2], np.int32), steps.view(np.int32)])

    @classmethod
    def unpacked(cls, leaf: Any) -> Self:
        """Known numbers stay known, even while something else is traced."""
        leaf = leaf if is_traced(leaf) else np.asarray(leaf)
        longest, span, *bits = (leaf[..., k] for k in range(leaf.shape[-1]))
        return cls(longest, span, *(b.view(np.float32).astype(float_dtype()) for b in bits))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Axis:
    """Knots in one flat buffer: one row that all parents share, or a row for each parent.

    A ragged axis's child nodes are numbered as its knots are. A shared axis's are
    `parent * width + position`, passed through `children` where the grid has holes.
    """

    name: str = field(metadata=STATIC)
    rule: Rule = field(metadata=STATIC)
    shared: bool = field(metadata=STATIC)
    width: int = field(metadata=STATIC)  # no row is longer
    knots: Any
    packed: Any  # its `Scalars`
    rows: tuple[Any, Any] | None = None  # the starts and lengths of a ragged axis
    guide: Guide | None = None
    children: Any = None  # -1 at a hole
    every_label: Any = None  # of a ragged label axis, sorted
    labels: tuple[str, ...] | None = field(metadata=STATIC, default=None)  # the knots index it
    consecutive: bool = field(metadata=STATIC, default=False)  # labels count up by one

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

    def rule_of(self, name: str) -> Rule:
        return self.rule

    def with_rules(self, rules: Mapping[str, Rule]) -> Self:
        if rules[self.name].log and not self.rule.log:
            check_positive(self.knots, f"axis {self.name!r}")
        return replace(self, rule=rules[self.name])

    def renamed(self, names: Mapping[str, str]) -> Self:
        return replace(self, name=names[self.name])

    def coordinates(self, name: str) -> Any:
        return self.knots

    def row(self, parent: Any) -> Row:
        length, span, _, nudge = self.scalars
        if self.shared:
            parent, start = 0, jnp.int32(0)
        else:
            # An empty row at the buffer's end starts past it.
            start = jnp.minimum(take(self.starts, parent), len(self.knots) - 1)
            length = take(self.lengths, parent)
        if self.width <= UNSEARCHED:
            return Row(self.knots, start, length, self.width - 1, None, self.width, nudge)
        if self.guide is None:
            return Row(self.knots, start, length, span, nudge=nudge)
        per_knot = len(self.guide.positions) // len(self.knots)
        guide = partial(self.guide.start, parent, per_knot * start, per_knot * length)
        window = 0 if self.shared and self.width <= FINELY_GUIDED else WINDOW
        return Row(self.knots, start, length, span, guide, window, nudge)

    def locate(self, parent: Any, query: Any, wide: bool) -> Stencil:
        """The stencil for a coordinate, or for a (coordinate, anchor) pair."""
        if self.rule.method == "exact":
            return select_label(self.row(parent), query, self.precision, self.consecutive)
        x, anchor = query if isinstance(query, tuple) else (query, None)
        return surround(self.row(parent), x, self.rule, self.precision, wide=wide, anchor=anchor)

    def child(self, parent: Any, position: Array) -> tuple[Array, Array | None]:
        """A node that is safe to read, and whether it exists (None if it always does)."""
        if not self.shared:
            return self.row(parent).start + position, None
        slot = parent * self.width + position
        if self.children is None:
            return slot, None
        node = take(self.children, slot)
        return jnp.maximum(node, 0), node >= 0

    def combine(self, stencil: Stencil, values: Sequence[Array], sloped: bool) -> Array:
        if self.rule.selects:
            return values[0]
        return blend(values, stencil.t, stencil.widths, self.rule.method, sloped)

    def has_say(self, stencil: Stencil) -> list[Array]:
        """Which neighbours have a weight."""
        if self.rule.selects:
            return [stencil.answered]
        near = [stencil.t != 1, stencil.t != 0]
        if len(stencil.positions) == 2:
            return near
        before, after = (near[0] & near[1] & (stencil.widths[k] > 0) for k in (0, 2))
        return [before, *near, after]
