"""The cubic spline through a row's values: its derivatives, and its B-spline form.

A jump, a hole and a row's end each end a run of knots, where the spline has SciPy's not-a-knot
condition. Rows may lie end to end in one buffer.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from tabulax._kernels.row_reductions import with_rank
from tabulax._kernels.safe_math import divide, finite_or
from tabulax._kernels.search import take

# A knot's influence falls by a factor of 2 to 4 at each knot, so it ends in rounding by this many.
REACH = 48


class Spacing(NamedTuple):
    """The segments between consecutive nodes."""

    widths: Array  # 0 at a jump, and between rows
    seams: tuple[Array, Array] | None = None  # the first and last nodes of periodic rows

    def on_left(self, of_segments: Array) -> Array:
        """Give each node what the segment on its left has, or zero."""
        of_nodes = jnp.concatenate([_zero_like(of_segments), of_segments])
        return self._across_seams(of_nodes, target=0)

    def on_right(self, of_segments: Array) -> Array:
        of_nodes = jnp.concatenate([of_segments, _zero_like(of_segments)])
        return self._across_seams(of_nodes, target=1)

    def _across_seams(self, of_nodes: Array, target: int) -> Array:
        """Copy to each row's first node (0) or last node (1) what its other end has."""
        if self.seams is None:
            return of_nodes
        has_seam = self.seams[1] > self.seams[0]
        copies = of_nodes.at[self.seams[1 - target]].get(mode="clip")
        targets = jnp.where(has_seam, self.seams[target], len(of_nodes))
        return of_nodes.at[targets].set(copies, mode="drop")


def _zero_like(rows: Array) -> Array:
    return jnp.zeros((1, *rows.shape[1:]), rows.dtype)


def derivatives(spacing: Spacing, values: Array, finite: bool = False) -> Array:
    """Give the spline's derivative at each node, times the two widths beside it added together.

    In those units it is as large as a difference of the values, and so fits the precision.
    `finite` promises that the values are, so that all their columns share one matrix.
    """
    count = len(values)
    widths = with_rank(spacing.widths, values.ndim)
    joined = widths > 0
    if not finite:
        joined &= jnp.isfinite(values[:-1]) & jnp.isfinite(values[1:])
        values = finite_or(values)
    has_left, has_right = spacing.on_left(joined), spacing.on_right(joined)
    nodes = jnp.arange(count, dtype=jnp.int32)
    before, after = spacing.on_left(nodes[:-1]), spacing.on_right(nodes[1:])
    left, right, span = _shares(spacing, widths)
    steps = values[1:] - values[:-1]
    on_left = jnp.where(has_left, divide(spacing.on_left(steps), _nonzero(left)), 0)
    on_right = jnp.where(has_right, divide(spacing.on_right(steps), _nonzero(right)), 0)

    # If one cubic spans both segments, `right * previous + own` is `backward`, and
    # `own + left * next` is `forward`. Their sum holds at any inner knot.
    backward = left**2 * on_right + right * (2 + left) * on_left
    forward = right**2 * on_left + left * (2 + right) * on_right
    inner = has_left & has_right
    looks_back, looks_ahead = inner & take(inner, before), inner & take(inner, after)
    from_before, from_after = (divide(span, take(span, node)) for node in (before, after))
    share = jnp.where(looks_back & looks_ahead, 0.5, jnp.ones_like(span))
    known = share * (jnp.where(looks_back, backward, 0) + jnp.where(looks_ahead, forward, 0))
    parabola = right * on_left + left * on_right
    solved = _solve_tridiagonal(
        jnp.where(looks_back, share * right * from_before, 0),
        jnp.where(looks_ahead, share * left * from_after, 0),
        jnp.where(looks_back | looks_ahead, known, parabola),
        before,
        after,
    )
    first = from_after * take(divide(backward - solved, _nonzero(right)), after)
    last = from_before * take(divide(forward - solved, _nonzero(left)), before)
    first = jnp.where(take(inner, after), first, on_right)
    last = jnp.where(take(inner, before), last, on_left)
    return jnp.where(inner, solved, jnp.where(has_right, first, jnp.where(has_left, last, 0)))


def _nonzero(sizes: Array) -> Array:
    return jnp.where(sizes > 0, sizes, 1)


def _shares(spacing: Spacing, widths: Array) -> tuple[Array, Array, Array]:
    """The widths on each node's left and right as shares of their sum, and that sum."""
    left, right = spacing.on_left(widths), spacing.on_right(widths)
    span = _nonzero(left + right)
    return divide(left, span), divide(right, span), span


def _solve_tridiagonal(lower: Array, upper: Array, known: Array, before: Any, after: Any) -> Array:
    """Solve `lower * x[before] + x + upper * x[after] = known` by cyclic reduction.

    Each step puts the neighbours' equations in their place, and so reaches twice as far. That is
    parallel over the nodes, and takes periodic and ragged rows as it takes any other.
    """

    def step(_: Any, state: tuple[Array, ...]) -> tuple[Array, ...]:
        lower, upper, known, before, after = state
        scale = 1 / (1 - lower * take(upper, before) - upper * take(lower, after))
        return (
            -lower * take(lower, before) * scale,
            -upper * take(upper, after) * scale,
            (known - lower * take(known, before) - upper * take(known, after)) * scale,
            take(before, before),
            take(after, after),
        )

    return lax.fori_loop(0, REACH.bit_length(), step, (lower, upper, known, before, after))[2]


def end_derivatives(spacing: Spacing, values: Array, finite: bool = False) -> tuple[Array, Array]:
    """Give the derivatives at the start and the end of each segment, times its width."""
    left, right, _ = _shares(spacing, with_rank(spacing.widths, values.ndim))
    found = derivatives(spacing, values, finite)
    return (found * right)[:-1], (found * left)[1:]


def b_spline_coefficients(spacing: Spacing, values: Array) -> Array:
    """Give the coefficient of the B-spline that is centred on each knot, for finite values."""
    start, end = end_derivatives(spacing, values, finite=True)
    early, late = values[:-1] + start / 3, values[1:] - end / 3  # the inner Bezier points
    left, right, _ = _shares(spacing, with_rank(spacing.widths, values.ndim))
    # The line through them meets the coefficient. The wider segment reaches it more precisely.
    ratio = divide(jnp.minimum(left, right), _nonzero(jnp.maximum(left, right)))
    from_left = spacing.on_left(late) + spacing.on_left(late - early) * ratio
    from_right = spacing.on_right(early) + spacing.on_right(early - late) * ratio
    return jnp.where(left > right, from_left, jnp.where(right > 0, from_right, values))


def b_spline_weights(t: Array, widths: Sequence[Array]) -> list[Array]:
    """Evaluate the four B-splines over the middle one of five segments, by de Boor's recursion."""
    knots: list[Any] = [-widths[0] - widths[1], -widths[1], 0, 1]
    knots += [1 + widths[3], 1 + widths[3] + widths[4]]
    weights = [1 - t, t]
    for degree in (2, 3):
        raised: list[Any] = [0]
        for weight, low, high in zip(weights, knots[3 - degree :], knots[3:], strict=False):
            share = weight * (1 / (high - low))
            raised[-1] += share * (high - t)
            raised.append(share * (t - low))
        weights = raised
    return weights
