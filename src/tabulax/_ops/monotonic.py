"""Which rows of a column run one way, so that bisection finds their only root."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tabulax._base.compiled import compiled
from tabulax._base.precision import float_dtype
from tabulax._core.table_data import TableData
from tabulax._kernels.bit_counts import BitCounts
from tabulax._kernels.search import take

INCREASES, DECREASES = 1, 2  # a row that does both, or has a hole inside, is not monotonic


class Survey(NamedTuple):
    """The rows of the last axis."""

    directions: Array
    spans: tuple[Array, Array] | None  # their first and last values, if they may have holes
    consecutive: Array  # whether the knots of all are whole numbers that count up by one


@compiled
def survey(table: TableData) -> Survey:
    """Go once through the table's only column."""
    axis = table.last
    values, knots = table.buffer(0).astype(float_dtype()), (axis.keys or axis).knots
    own_knots = axis.knots.astype(values.dtype)
    starts, lengths = axis.starts, axis.lengths
    if axis.children is not None:
        values = jnp.where(axis.children < 0, jnp.nan, take(values, jnp.maximum(axis.children, 0)))
    if axis.shared:
        starts = jnp.arange(0, len(values), axis.width, dtype=jnp.int32)
        own_knots = jnp.tile(own_knots, len(starts))
    lasts = starts + jnp.maximum(lengths - 1, 0)

    def any_step(flags: Array) -> Array:
        return BitCounts.of(flags).between(starts, lasts) > 0

    up, down = values[1:] > values[:-1], values[1:] < values[:-1]
    if not axis.options.method.is_monotone:
        spacing = axis.options.spacing(own_knots, starts, starts + lengths - 1)
        turns = _turns(*axis.options.method.segments(spacing, values)) & (spacing.widths > 0)
        up, down = up | turns, down | turns
    directions = jnp.where(any_step(up), INCREASES, 0) | jnp.where(any_step(down), DECREASES, 0)

    spans = None
    if table.may_have_nonfinite or axis.children is not None:
        known = jnp.isfinite(values)
        counts = BitCounts.of(known)
        count = counts.between(starts, starts + lengths)
        first = jnp.where(count > 0, counts.first_from(starts), starts)
        whole = (count > 0) & (counts.between(first, first + count) == count)
        whole &= first + count <= starts + lengths
        directions = jnp.where(whole, directions, INCREASES | DECREASES)
        spans = first - starts, first - starts + count - 1

    consecutive = jnp.zeros((), bool)
    if not axis.shared:
        uneven = any_step(knots[1:] != knots[:-1] + 1).any()
        consecutive = ~uneven & (knots == jnp.floor(knots)).all() & (jnp.abs(knots) < 2**22).all()
    return jax.lax.stop_gradient(Survey(directions.astype(jnp.int8), spans, consecutive))


def _turns(left: Array, right: Array, start: Array, end: Array) -> Array:
    """Whether a cubic's derivative changes sign within its segment, given its `bulges`."""
    chord = right - left
    sign = jnp.where(chord < 0, -1, 1).astype(chord.dtype)
    # The Bernstein coefficients of the derivative.
    a, b, c = sign * (chord + start), sign * (chord - start + end), sign * (chord - end)
    return (a < 0) | (c < 0) | (b < -jnp.sqrt(jnp.abs(a)) * jnp.sqrt(jnp.abs(c)))
