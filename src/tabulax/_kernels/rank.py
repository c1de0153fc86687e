"""Many queries among one sorted array that has no guide table, such as traced bin edges."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from tabulax._kernels.search import WHOLE, nearest_index, take


def rank(knots: Array, x: Array, strict: bool = False) -> Array:
    """For each `x`, how many of the sorted `knots` are at most it; or below it, if `strict`.

    Most bins are nearly even on a linear or a log scale, where arithmetic gives a close guess.
    The worst guess among the knots themselves says how far to bisect around it.
    """
    knots, x = lax.stop_gradient((knots, x))
    first, middle, last = knots[0], knots[len(knots) // 2], knots[-1]
    log = (first > 0) & (2 * middle < (first + last) / 2 + jnp.sqrt(first) * jnp.sqrt(last))
    lowest, width = lax.cond(log, _guess_by_logs, _guess, knots, x)
    steps = 32 - lax.clz(width)

    def advance(count: Array, stride: Any) -> Array:
        knot = take(knots, jnp.minimum(count + (stride - 1), len(knots) - 1))
        return count + stride * (knot < x if strict else knot <= x).astype(jnp.int32)

    # The last step is often the only one. Outside the loop, it fuses with what follows.
    count = lax.fori_loop(jnp.int32(1), steps, lambda k, c: advance(c, 1 << (steps - k)), lowest)
    return jnp.minimum(advance(count, 1), len(knots))


def _guess_by_logs(knots: Array, x: Array) -> tuple[Array, Array]:
    return _guess(jnp.log(knots.astype(jnp.float32)), jnp.log(x.astype(jnp.float32)), blur=1)


def _guess(knots: Array, x: Array, blur: int = 0) -> tuple[Array, Array]:
    """A lower bound on each count, were the knots even; and how low it may be.

    Besides its own rounding, each number may be off by `blur` times the rounding of 1.
    """
    n, first, last = len(knots), knots[0], knots[-1]
    rate = (n - 1) / (last - first)

    def position(x: Array) -> Array:
        return ((x - first) * rate).astype(jnp.float32)

    # Sizes are in the order of their bits, NaN last, and integers are quicker to compare.
    misses = jnp.abs(position(knots) - jnp.arange(n, dtype=jnp.float32))
    error = misses.view(jnp.int32).max().view(jnp.float32) + 2 * n / WHOLE
    size = jnp.maximum(jnp.abs(first), jnp.abs(last)) + blur
    error += (8 * jnp.finfo(knots.dtype).eps * (1 + size * rate + n)).astype(jnp.float32)
    useful = (2 * error < n) & (rate > 0) & (n < WHOLE)  # not so with infinite knots
    lowest = position(x) + jnp.where(useful, 0.5 - error, jnp.nan)
    lowest = jnp.minimum(jnp.where(lowest > 0, lowest, 0), n)
    return nearest_index(lowest), jnp.where(useful, 2 * error + 1, n).astype(jnp.int32)
