"""A table's last axis put into bins: integrals of its rows, and deposits of its lines."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tabulax._errors import TableError
from tabulax._host import float_dtype
from tabulax._kernels import integrals, lines
from tabulax._kernels.compiled import compiled
from tabulax._kernels.search import Row, take
from tabulax._kernels.smooth import exp
from tabulax._kernels.stencil import CUBICS
from tabulax._table.axis import Axis
from tabulax._table.chain import Chain
from tabulax._table.lookup import stored_at
from tabulax._table.profile import Rows, last_axis, profile, row_knots
from tabulax._table.walk import Point, Walk, at_each_point, total, walk

Reader = Callable[[Array], Array]  # the value at a position in a row
Finder = Callable[[Array], tuple[Array, Array | None]]  # its node, and whether that exists


def check_closed_form(chain: Chain, doing: str) -> Axis:
    """The last axis, if its rows can be binned exactly under the outer axes' methods."""
    axis = last_axis(chain, doing)
    if (axis.rule.method == "lines") != (doing == "deposit"):
        raise TableError(
            f"axis {axis.name!r} has method {axis.rule.method!r}: a list of lines "
            '(method="lines") is binned by deposit, and any other row by integrate'
        )
    for link in chain.links[:-1]:
        if link.rule.method == "pchip":
            raise TableError(
                f"there is no closed form to {doing} rows that are blended by PCHIP along "
                f'{link.name!r}: use with_options(method={{"{link.name}": "linear"}}) or "cubic"'
            )
    for column in chain.form.columns:
        blended = _blends(chain) and axis.rule.method != "linear"
        if column.log and (blended or axis.rule.method in CUBICS):
            raise TableError(
                f"there is no closed form to {doing} the log-scaled column {column.name!r} with "
                f"method {axis.rule.method!r} on {axis.name!r}: put the column on a linear scale"
                + ("" if doing == "deposit" else ', or use method "linear"')
            )
    return axis


def _blends(chain: Chain) -> bool:
    return not all(link.rule.selects for link in chain.links[:-1])


@compiled
def integrate(chain: Chain, edges: Array, heights: Array | None) -> list[Array]:
    """Each column's integral over each bin; with `heights`, that of the product over all bins."""
    axis, dtype = _last(chain), float_dtype()
    edges = edges.astype(dtype)
    areas = jnp.diff(edges)
    if heights is not None:
        heights = heights.astype(dtype)
        areas = (areas * (heights[1:] + heights[:-1]) / 2).sum()

    def of_curve(row: Row, width: int, log: bool, buffer: Array, find: Finder) -> Array:
        def one(value: Reader) -> Array:
            sums = integrals.integrate(
                integrals.Curve(row, width, value, axis.rule, log), edges, heights
            )
            return sums if heights is None else sums.sum()

        return _each_component(one, buffer, find)

    def of_column(chain: Chain, point: Point, index: int) -> Array:
        log, buffer = chain.form.columns[index].log, chain.buffer(index)
        if log and _blends(chain):
            return of_blend(chain, point, index)
        how = Walk(
            lambda node: [
                of_curve(axis.row(node), axis.width, log, buffer, partial(axis.child, node))
            ],
            lambda fill: [fill and _led_by(fill * areas, buffer.ndim - 1)],
        )
        return walk(chain, len(chain.links) - 1, point, how)[0]

    def of_blend(chain: Chain, point: Point, index: int) -> Array:
        # Logarithms blend before they are integrated, on all the rows' knots together.
        knots = Rows.around(replace(chain, summed={}), point).union
        x, (logs,) = profile(chain, point, knots, lambda c, p: [stored_at(c, p)[index]])
        row = Row(jnp.nan_to_num(x, nan=1), jnp.int32(0), jnp.int32(len(x)), len(x) - 1)
        sums = of_curve(row, len(x), True, logs, lambda k: (k, None))
        how = Walk(
            lambda node: [jnp.where(axis.row(node).length > 0, jnp.zeros_like(sums), jnp.nan)],
            lambda fill: [fill and _led_by(fill * areas, logs.ndim - 1)],
            sloped=False,
        )
        # Zero where the outer axes are in range; otherwise what their `outside` asks for.
        return sums + walk(chain, len(chain.links) - 1, jax.lax.stop_gradient(point), how)[0]

    def columns(chain: Chain, point: Point) -> list[Array]:
        return [of_column(chain, point, index) for index in range(len(chain.values))]

    return at_each_point(chain, {}, lambda point: total(chain, point, columns))


@compiled
def deposit(chain: Chain, edges: Array, sigma: Array | None) -> list[Array]:
    """Each column's lines in bins. `sigma` is None, one width, or one for each node."""
    axis, dtype = _last(chain), float_dtype()
    steps = jnp.arange(axis.width, dtype=jnp.int32)

    def of_row(node: Array) -> list[Array]:
        row = axis.row(node)
        child, exists = axis.child(node, row.clip(steps))
        used = (steps < row.length) & (True if exists is None else exists)
        positions = jnp.where(used, row_knots(axis, node), jnp.nan)
        widths: Any = 0 if sigma is None else take(sigma.ravel(), child) if sigma.ndim else sigma

        def of_column(index: int) -> Array:
            def one(value: Reader) -> Array:
                strengths = jax.vmap(value)(row.clip(steps))
                strengths = exp(strengths) if chain.form.columns[index].log else strengths
                return lines.deposit(
                    positions, jnp.where(used, strengths, 0), edges.astype(dtype), widths
                )

            return _each_component(one, chain.buffer(index), partial(axis.child, node))

        return [of_column(index) for index in range(len(chain.values))]

    # Lines have no height for a number to stand for; but zero plainly means none.
    how = Walk(of_row, lambda fill: [math.nan if fill else 0.0] * len(chain.values))

    def columns(chain: Chain, point: Point) -> list[Array]:
        return walk(chain, len(chain.links) - 1, point, how)

    return at_each_point(chain, {}, lambda point: total(chain, point, columns))


def _last(chain: Chain) -> Axis:
    axis = chain.links[-1]
    assert isinstance(axis, Axis)
    return axis


def _each_component(kernel: Callable[[Reader], Array], buffer: Array, find: Finder) -> Array:
    """Apply a kernel of single values to each component of a buffer's vector values."""

    def of_component(values: Array) -> Array:
        def read(position: Array) -> Array:
            node, exists = find(position)
            value = take(values, node).astype(float_dtype())
            return value if exists is None else jnp.where(exists, value, jnp.nan)

        return kernel(read)

    for _ in buffer.shape[1:]:
        of_component = jax.vmap(of_component, in_axes=-1, out_axes=-1)
    return of_component(buffer)


def _led_by(array: Array, trailing: int) -> Array:
    return array.reshape(array.shape + (1,) * trailing)
