"""Finding where a blend of rows crosses zero, one query at a time.

The blend bends only on a knot of one of its rows. So a search first finds the two neighbouring
knots, from any rows, and then solves between them. Nothing here is differentiated, except through
`implicit`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from tabulax._base.derivatives import jvp_of_moving, with_jvp
from tabulax._core.knot_axis import KnotAxis
from tabulax._core.table_data import TableData
from tabulax._kernels.methods import Linear
from tabulax._kernels.safe_math import distance, divide
from tabulax._ops.profile import common_range, contributing_rows, row_ends
from tabulax._ops.walk import Contributors, Point

_MAX_STEPS = 100  # within one segment, where ten usually do


def is_multilinear(table: TableData) -> bool:
    """Whether the rows of the last axis are blended with fixed weights, and nothing else."""
    options = [axis.options for axis in table.axes[:-1]]
    plain = all((o.method.is_straight or o.method.selects) and o.fill is None for o in options)
    return plain and not table.summed


def _straightened(table: TableData) -> TableData:
    """Make outer axes local. Where rows share their knots, the nearest tell as much as all."""
    wide = [a for a in table.knot_axes.values() if not a.options.method.is_local]
    linear = {a.name: replace(a, options=replace(a.options, method=Linear())) for a in wide}
    return replace(table, axes=tuple(linear.get(axis.name, axis) for axis in table.axes))


@dataclass(frozen=True)
class BlendedRow:
    """A function along an axis, which is a blend of the rows around a point.

    It is given by `evaluate(low, high, fraction)`, at a fraction of the way between two
    neighbouring knots. If it is a weighted sum of straight segments, `read(node)` gives their
    ends, and makes each step of a search several times quicker.
    """

    axis: KnotAxis
    rows: Contributors
    evaluate: Callable[[Array, Array, Array], Array]
    read: Callable[[Array], Array] | None

    @classmethod
    def around(
        cls, table: TableData, point: Point, evaluate: Any, read: Any = None
    ) -> "BlendedRow":
        """Find the rows of the last axis. An aligned one is searched by its keys."""
        axis = table.last.keys or table.last
        rows = contributing_rows(_straightened(table) if axis.shared else table, point)
        filled = jax.vmap(lambda node: axis.row(node).length > 0)(rows.nodes)
        weights = jnp.where(rows.contributes & ~filled, jnp.nan, rows.weights)
        rows = rows.only(filled)._replace(weights=weights)
        if table.is_aligned:  # or the blended coordinate would jump where a far row ends
            rows = rows._replace(required=rows.contributes)
        return cls(axis, rows, evaluate, read)

    def range(self, joint: bool) -> tuple[Array, Array]:
        rows = self.rows.contributes if joint else self.rows.required
        return common_range(*row_ends(self.axis, self.rows.nodes), rows, joint)

    def positions(self, x: Array) -> Array:
        """Each row's last knot that is at most `x`, or -1."""

        def find(node: Array) -> Array:
            row = self.axis.row(node)
            position = row.find(x, row.last)
            return position - (row.unclipped_knot(position, x.dtype) > x).astype(jnp.int32)

        return jax.vmap(find)(self.rows.nodes)

    def knots(self, positions: Array, dtype: Any) -> Array:
        """One knot of each row."""
        read = jax.vmap(lambda node, position: self.axis.row(node).knot(position, dtype))
        return read(self.rows.nodes, positions)

    def on_knot(self, low: Array, x: Array, positions: Array) -> Array:
        """The function at `x`, which is `low` or the next knot. `positions` are those of `low`."""
        if self.read is None:
            return self.evaluate(low, x, (x > low).astype(x.dtype))

        def of_row(node: Array, position: Array) -> Array:
            row = self.axis.row(node)
            ends = row.clip(position), row.clip(position + 1)
            left, right = (row.unclipped_knot(end, x.dtype) for end in ends)
            y0, y1 = (self.node_value(node, end) for end in ends)
            log = self.axis.options.log
            t = distance(left, x, log) / distance(left, right, log)
            inner = jnp.where(x >= right, y1, (1 - t) * y0 + t * y1)
            return jnp.where(x <= left, y0, inner)

        return self.weighted(jax.vmap(of_row)(self.rows.nodes, positions))

    def node_value(self, node: Array, position: Array) -> Array:
        assert self.read is not None
        child, exists = self.axis.child(node, position)
        return self.read(child) if exists is None else jnp.where(exists, self.read(child), jnp.nan)

    def weighted(self, values: Array) -> Array:
        weights = self.rows.weights
        return sum(
            jnp.unstack(jnp.where(weights == 0, 0, weights * values)), jnp.zeros((), values.dtype)
        )

    def stepping(self) -> "BlendedRow":
        """The same, for knots that are known to count up by one."""
        return replace(self, axis=replace(self.axis, consecutive=True))


def bisect(
    row: BlendedRow, low: Array, high: Array, is_past: Callable[[Array], Array]
) -> tuple[Array, Array, Array]:
    """Narrow a range to the neighbouring knots between which the function first `is_past`.

    The positions of the lower one come third.
    """

    def below(x: Array, positions: Array) -> Array:
        return positions - (row.knots(positions, x.dtype) == x).astype(jnp.int32)

    def untried(first: Array, last: Array) -> Array:
        return jnp.where(row.rows.contributes, last - first, 0)

    def step(state: Any) -> Any:
        low, high, first, last = state
        # The middle knot of the row that has the most left.
        widest = jnp.arange(len(first), dtype=jnp.int32) == lax.argmax(
            untried(first, last), 0, jnp.int32
        )
        middle = (first + last + 1) >> 1
        x = jnp.where(widest, row.knots(middle, low.dtype), -jnp.inf).max()
        positions = row.positions(x)
        past = is_past(row.on_knot(x, x, positions)) | (x >= high)
        earlier = jnp.minimum(last, jnp.where(widest, middle - 1, below(x, positions)))
        later = jnp.maximum(positions, jnp.where(widest, middle, first))
        return (
            jnp.where(past, low, x),
            jnp.where(past, x, high),
            jnp.where(past, first, later),
            jnp.where(past, earlier, last),
        )

    def unfinished(state: tuple[Array, ...]) -> Array:
        return (state[0] < state[1]) & (untried(*state[2:]).max() > 0)

    start = low, high, row.positions(low), below(high, row.positions(high))
    return lax.while_loop(unfinished, step, start)[:3]


def bisect_in_step(
    row: BlendedRow, low: Array, high: Array, is_past: Callable[[Array], Array]
) -> tuple[Array, Array, Array]:
    """As `bisect`, for rows that have the same knots wherever they overlap, and a `read`."""
    firsts = row.positions(low)
    lead = lax.argmax(row.rows.contributes, 0, jnp.int32)
    own = row.axis.row(row.rows.nodes[lead])
    first = jnp.maximum(firsts[lead], 0)
    count = jnp.where(low < high, own.find(high, own.last) - first, 0)
    count -= (own.knot(first + count, high.dtype) == high).astype(jnp.int32)
    # A row that has no weight may end sooner, and reads the leading one's nodes instead.
    nodes = jnp.where(row.rows.contributes, row.rows.nodes, row.rows.nodes[lead])
    starts = jnp.where(row.rows.contributes, firsts, first)

    def step(number: Array, passed: Array) -> Array:
        ahead = jnp.minimum(passed + (1 << (steps - 1 - number)), count)
        values = jax.vmap(row.node_value)(nodes, starts + ahead)
        return jnp.where(is_past(row.weighted(values)), passed, ahead)

    steps = 32 - lax.clz(jnp.max(row.axis.scalars.longest).astype(jnp.int32))
    count = jnp.maximum(count, 0)
    passed = lax.fori_loop(jnp.int32(0), steps, step, jnp.zeros_like(count))
    lower, upper = (own.knot(first + passed + k, low.dtype) for k in (0, 1))
    upper = jnp.where(passed < count, upper, high)
    return jnp.where(passed > 0, lower, low), upper, firsts + passed


class Bracket(NamedTuple):
    """Part of the segment from `low` to `high`: two fractions, and the function at each."""

    low: Array
    high: Array
    start: Array
    end: Array
    at_start: Array
    at_end: Array


def scan(
    row: BlendedRow, low: Array, high: Array, slack: Array, straight: bool
) -> tuple[Bracket, Array]:
    """Count the roots in a range, up to two, and find a piece that holds the last of them.

    Within `slack` of zero is a root, a run of those is one, and so is a jump across zero.
    """

    def side(y: Array) -> Array:
        return jnp.where(jnp.abs(y) <= slack, 0, jnp.sign(y))

    def step(state: Any) -> Any:
        _, x, previous, found, count = state
        positions = row.positions(x)
        ahead = row.knots(positions + 1, x.dtype)
        following = jnp.where(row.rows.contributes & (ahead > x), ahead, high).min(initial=jnp.inf)
        following = jnp.minimum(following, high)
        if straight:
            fractions = jnp.array([0, 1], x.dtype)
            ys = jax.vmap(lambda end: row.on_knot(x, end, positions))(jnp.stack([x, following]))
        else:
            evaluate = jax.vmap(partial(row.evaluate, x, following))
            fractions = _monotonic_parts(evaluate(jnp.linspace(0, 1, 4, dtype=x.dtype)))
            ys = evaluate(fractions)
        start = fractions[0]
        for end, y in zip(jnp.unstack(fractions), jnp.unstack(ys), strict=True):
            meets = ((side(y) == 0) & (side(previous) != 0)) | (side(y) * side(previous) < 0)
            piece = Bracket(x, following, start, end, previous, y)
            found = jax.tree.map(partial(jnp.where, meets), piece, found)
            start, previous, count = end, y, count + meets.astype(jnp.int32)
        return (x < high) & (count < 2), following, previous, found, count

    nothing = jnp.full_like(low + slack, jnp.nan)
    start = low <= high, low, nothing, Bracket(*[nothing] * 6), jnp.zeros_like(nothing, jnp.int32)
    return lax.while_loop(lambda state: state[0], step, start)[3:]


def _monotonic_parts(y: Array) -> Array:
    """Split a segment where the cubic through four evenly spaced values turns."""
    y = y / jnp.abs(y).max()
    first, second, third = (jnp.diff(y, n)[0] for n in (1, 2, 3))
    # Its derivative, over the three steps from 0 to 3.
    a, b, c = third / 2, second - third, first - second / 2 + third / 3
    q = -(b + jnp.copysign(jnp.sqrt(b * b - 4 * a * c), b)) / 2
    one, other = (jnp.clip(jnp.nan_to_num(turn / 3), 0, 1) for turn in (q / a, c / q))
    ends = jnp.zeros_like(one), jnp.ones_like(one)
    return jnp.stack([ends[0], jnp.minimum(one, other), jnp.maximum(one, other), ends[1]])


def solve(row: BlendedRow, piece: Bracket, straight: bool) -> Array:
    """The fraction at which the function is zero, or the end of the piece that comes nearer."""

    def secant(a: Array, b: Array, ya: Array, yb: Array) -> Array:
        share = jnp.where(ya == yb, 0, ya / (ya - yb))
        return jnp.where(share < 1, a + (b - a) * jnp.maximum(share, 0), b)

    def step(state: Any) -> Any:
        """The Illinois method: an end that is kept counts for half, so that both ends close in."""
        number, kept, latest, at_kept, at_latest = state
        new = secant(kept, latest, at_kept, at_latest)
        y = jnp.where(new == latest, 0, row.evaluate(piece.low, piece.high, new))
        crossed = (y < 0) != (at_latest < 0)
        kept, at_kept = jnp.where(crossed, latest, kept), jnp.where(crossed, at_latest, at_kept / 2)
        return number + 1, kept, new, at_kept, y

    def unfinished(state: tuple[Array, ...]) -> Array:
        number, kept, latest, at_kept, at_latest = state
        wide = jnp.abs(latest - kept) > jnp.finfo(kept.dtype).eps * latest
        return (number < _MAX_STEPS) & wide & (jnp.sign(at_kept) * jnp.sign(at_latest) < 0)

    ends = piece[2:]
    if straight:
        return secant(*ends)
    number, _, latest, *_ = lax.while_loop(unfinished, step, (jnp.int32(0), *ends))
    return jnp.where(number > 0, latest, secant(*ends))


def implicit(residual: Callable[..., Array]) -> Callable[..., Array]:
    """Make `moving(root, width, *given)`, which gives a root of `residual(x, *given)` derivatives.

    They are zero where the residual is flat. `width` is a step in which its change is in range.
    """

    def rule(primals: Any, tangents: Any) -> tuple[Array, Array]:
        x, (width, *given) = moving(*primals), primals[1:]
        _, change = jvp_of_moving(partial(residual, x), tuple(given), tangents[2:])
        _, rise = jax.jvp(lambda x: residual(x, *given), (x,), (width,))
        return x, jnp.where(rise != 0, width * divide(-change, jnp.where(rise != 0, rise, 1)), 0)

    moving = with_jvp(lambda root, *_: root, rule)
    return moving
