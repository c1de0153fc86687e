"""Inverse lookup along the blended row."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from tabulax._compiled import compiled
from tabulax._errors import TableError
from tabulax._host import is_traced
from tabulax._kernels.derivatives import jvp_of_moving, with_jvp
from tabulax._kernels.smooth import divide, finite_or
from tabulax._table.chain import Chain
from tabulax._table.lookup import values_at
from tabulax._table.profile import Rows, last_axis, profile
from tabulax._table.queries import check_broadcast
from tabulax._table.walk import Point, at_each_point


def invert(chain: Chain, value: Array) -> Array:
    """The last-axis coordinate at which the chain's only column takes a value."""
    axis, column = last_axis(chain, "invert"), chain.form.names[0]
    if axis.rule.method not in ("linear", "pchip"):
        raise TableError(
            f"invert needs method 'linear' or 'pchip' on {axis.name!r}, which keep a row "
            f"monotonic, not {axis.rule.method!r}"
        )
    if chain.values[0].ndim != chain.node_rank:
        raise TableError(f"column {column!r} holds vectors: invert needs single numbers")
    check_broadcast({**chain.fixed, column: value})
    coordinate, reverses = _invert(chain, value)
    if not is_traced(reverses) and reverses.any():
        raise TableError(
            f"column {column!r} is not monotonic along {axis.name!r}: it reverses, so a value has "
            "several coordinates. select() a range in which it only rises or only falls"
        )
    return coordinate


@compiled
def _invert(chain: Chain, value: Array) -> tuple[Array, Array]:
    name = chain.links[-1].name
    chain = chain.with_rule(name, outside="nan")

    def at_point(point: Point) -> tuple[Array, Array]:
        value = point[name]
        root, smooth, reverses = _root(*lax.stop_gradient((chain, point, value)))
        return jnp.where(smooth, _moving_root(finite_or(root, 1), chain, point), root), reverses

    return at_each_point(chain, {name: value}, at_point)


def _residual(x: Array, chain: Chain, point: Point) -> Array:
    """How far the column at `x` is from the value, which `point` holds for the last axis."""
    name = chain.last.name
    return finite_or(values_at(chain, {**point, name: x})[0] - finite_or(point[name]))


def _root_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The implicit-function derivative; zero on a plateau, where there is none."""
    x, given = _moving_root(*primals), primals[1:]
    _, change = jvp_of_moving(partial(_residual, x), given, tangents[1:])
    _, slope = jax.jvp(lambda x: _residual(x, *given), (x,), (jnp.ones_like(x),))
    return x, jnp.where(slope != 0, divide(-change, jnp.where(slope != 0, slope, 1)), 0)


_moving_root = with_jvp(lambda root, chain, point: root, _root_jvp)


def _root(chain: Chain, point: Point, value: Array) -> tuple[Array, Array, Array]:
    """The coordinate or NaN; whether it moves smoothly; and whether the row reverses."""
    evaluate = partial(values_at, sloped=False)
    x, (y,) = profile(chain, point, Rows.around(chain, point).union, evaluate)
    known = jnp.isfinite(y)
    first, last = y[jnp.argmax(known)], y[::-1][jnp.argmax(known[::-1])]
    sign = jnp.where(last < first, -1, 1).astype(y.dtype)
    y, first, last, value = sign * y, sign * first, sign * last, sign * value

    def rounding(y: Array) -> Array:
        # A log-scaled value is only as fine as its logarithm.
        size = jnp.abs(y)
        digits = finite_or(jnp.abs(jnp.log(size))) + 1 if log else 1
        return 4 * jnp.finfo(y.dtype).eps * size * digits

    log = chain.form.columns[0].log
    highest = lax.cummax(jnp.where(known, y, -jnp.inf))
    reverses = (known & (y < highest - rounding(highest))).any()
    inside = (value >= first - rounding(first)) & (value <= last + rounding(last))
    value = jnp.clip(value, first, last)
    slack = rounding(value) / 4 if log else 0

    # The first entry that reaches the value is a plateau's first coordinate.
    upper = jnp.minimum(jnp.searchsorted(highest, value - slack), len(x) - 1)
    lower = jnp.maximum(upper - 1, 0)
    hit, bracketed = y[upper] <= value + slack, known[lower]
    if _is_straight(chain):
        between = x[lower] + (x[upper] - x[lower]) * ((value - y[lower]) / (y[upper] - y[lower]))
    else:
        name = chain.links[-1].name

        def reached(middle: Array) -> Array:
            return sign * evaluate(chain, {**point, name: (middle, x[lower])})[0] >= value

        between = _bisect(reached, x[lower], x[upper], chain.links[-1].rule.log)
    found = inside & ~reverses & (hit | bracketed)
    root = jnp.where(found, jnp.where(hit, x[upper], between), jnp.nan)
    return root, found & (hit | (x[lower] < x[upper])), reverses


def _is_straight(chain: Chain) -> bool:
    """Whether the blended row is a straight line between its knots."""
    curved = chain.form.columns[0].log or chain.links[-1].rule.log
    return not curved and all(link.rule.method != "pchip" for link in chain.links)


def _bisect(reached: Callable[[Array], Array], low: Array, high: Array, log: bool) -> Array:
    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low + high) / 2
        if log:
            middle = jnp.where(high > 2 * low, jnp.sqrt(low) * jnp.sqrt(high), middle)
        past = reached(middle)
        return jnp.where(past, low, middle), jnp.where(past, middle, high)

    return lax.fori_loop(0, jnp.finfo(low.dtype).nmant + 12, halve, (low, high))[1]
