"""Many queries among one sorted array that has no guide table, such as traced bin edges."""

import jax.numpy as jnp
from jax import Array, lax

from tabulax._kernels.search import take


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

    def halve(step: Array, count: Array) -> Array:
        more = jnp.minimum(count + (1 << (steps - 1 - step)), len(knots))
        knot = take(knots, more - 1)
        return jnp.where(knot < x if strict else knot <= x, more, count)

    return lax.fori_loop(jnp.int32(0), steps, halve, lowest)


def _guess_by_logs(knots: Array, x: Array) -> tuple[Array, Array]:
    return _guess(jnp.log(knots.astype(jnp.float32)), jnp.log(x.astype(jnp.float32)), blur=1)


def _guess(knots: Array, x: Array, blur: int = 0) -> tuple[Array, Array]:
    """A lower bound on each count, were the knots even; and how low it may be.

    Besides its own rounding, each number may be off by `blur` times the rounding of 1.
    """
    n, first, last = len(knots), knots[0], knots[-1]
    rate = (n - 1) / (last - first)
    error = jnp.abs((knots - first) * rate - jnp.arange(n, dtype=knots.dtype)).max()
    size = jnp.maximum(jnp.abs(first), jnp.abs(last)) + blur
    error += 8 * jnp.finfo(knots.dtype).eps * (1 + size * rate + n)
    useful = (2 * error < n) & (rate > 0)  # not so with infinite knots
    lowest = jnp.ceil((x - first) * rate - error)
    lowest = jnp.minimum(jnp.where(useful & (lowest > 0), lowest, 0), n).astype(jnp.int32)
    return lowest, jnp.where(useful, 2 * error + 1, n).astype(jnp.int32)
