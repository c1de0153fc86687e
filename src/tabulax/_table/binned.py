"""A table's last axis put into bins: the integrals of its rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tabulax._compiled import compiled
from tabulax._errors import TableError
from tabulax._host import float_dtype
from tabulax._kernels import integrals
from tabulax._kernels.bins import Cuts
from tabulax._kernels.search import take
from tabulax._kernels.stencil import CUBICS
from tabulax._table.axis import Axis
from tabulax._table.chain import Chain
from tabulax._table.lookup import stored_at
from tabulax._table.profile import Rows, last_axis, profile
from tabulax._table.walk import Point, Walk, at_each_point, total, walk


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
    axis, dtype = chain.last, float_dtype()
    edges = edges.astype(dtype)
    areas = jnp.diff(edges)
    logs = [column.log for column in chain.form.columns]
    if heights is not None:
        heights = heights.astype(dtype)
        areas = (areas * (heights[1:] + heights[:-1]) / 2).sum()

    def of_curve(cuts: Cuts, log: bool, values: Array) -> Array:
        if values.ndim > 1:
            return jax.vmap(partial(of_curve, cuts, log), in_axes=-1, out_axes=-1)(values)
        sums = integrals.integrate(integrals.Curve(values, axis.rule, log), cuts, heights)
        return sums if heights is None else sums.sum()

    def of_rows(chain: Chain, point: Point, indices: list[int]) -> list[Array]:
        def of_row(node: Array) -> list[Array]:
            row, steps = axis.row(node), jnp.arange(max(axis.width, 2), dtype=jnp.int32)
            cuts = Cuts.of(row.knot(steps, dtype), edges)
            children, exist = axis.child(node, row.clip(steps))

            def of_column(index: int) -> Array:
                values = take(chain.buffer(index), children).astype(dtype)
                if exist is not None:
                    values = jnp.where(led_by(exist, values.ndim - 1), values, jnp.nan)
                return jnp.where(row.length > 0, of_curve(cuts, logs[index], values), jnp.nan)

            return [of_column(index) for index in indices]

        def filled(fill: float) -> list[Any]:
            return [fill and led_by(fill * areas, chain.buffer(k).ndim - 1) for k in indices]

        return walk(chain, len(chain.links) - 1, point, Walk(of_row, filled)) if indices else []

    def of_blend(chain: Chain, point: Point, index: int) -> Array:
        # Logarithms blend before they are integrated, on all the rows' knots together.
        knots = Rows.around(replace(chain, summed={}), point).union
        x, (blend,) = profile(chain, point, knots, lambda c, p: [stored_at(c, p)[index]])
        sums = of_curve(Cuts.of(jnp.nan_to_num(x, nan=1), edges), True, blend)
        how = Walk(
            lambda node: [jnp.where(axis.row(node).length > 0, jnp.zeros_like(sums), jnp.nan)],
            lambda fill: [fill and led_by(fill * areas, blend.ndim - 1)],
            sloped=False,
        )
        # Zero where the outer axes are in range; otherwise what their `outside` asks for.
        return sums + walk(chain, len(chain.links) - 1, jax.lax.stop_gradient(point), how)[0]

    def columns(chain: Chain, point: Point) -> list[Array]:
        apart = [k for k, log in enumerate(logs) if not (log and _blends(chain))]
        found = dict(zip(apart, of_rows(chain, point, apart), strict=True))
        return [found[k] if k in found else of_blend(chain, point, k) for k in range(len(logs))]

    return at_each_point(chain, {}, lambda point: total(chain, point, columns))


def over_rows(chain: Chain, how: Walk) -> list[Array]:
    """What `how` makes of each row, blended over the fixed axes and added over the summed ones."""

    def blended(chain: Chain, point: Point) -> list[Array]:
        return walk(chain, len(chain.links) - 1, point, how)

    return at_each_point(chain, {}, lambda point: total(chain, point, blended))


def led_by(array: Array, trailing: int) -> Array:
    return array.reshape(array.shape + (1,) * trailing)
