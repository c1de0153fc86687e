"""Point lookups."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from tabulax._compiled import compiled
from tabulax._host import float_dtype
from tabulax._kernels.derivatives import jvp_of_moving, with_jvp
from tabulax._kernels.search import take
from tabulax._kernels.smooth import exp, with_slope
from tabulax._table.chain import Chain
from tabulax._table.walk import Point, Walk, at_each_point, total, walk


def stored_at(chain: Chain, point: Point, sloped: bool = True) -> list[Array]:
    """Each column at one point, as stored: a log-scaled one as its logarithm."""
    buffers = [chain.buffer(index) for index in range(len(chain.values))]
    how = Walk(
        leaf=lambda node: [take(buffer, node).astype(float_dtype()) for buffer in buffers],
        fill=lambda fill: [_log(fill) if column.log else fill for column in chain.form.columns],
        sloped=sloped,
        reads=sum(math.prod(buffer.shape[1:]) for buffer in buffers),
    )
    return walk(chain, len(chain.links), point, how)


def values_at(chain: Chain, point: Point, sloped: bool = True) -> list[Array]:
    """Each column at one point, in physical units."""

    def physical(chain: Chain, point: Point) -> list[Array]:
        pairs = zip(chain.form.columns, stored_at(chain, point, sloped), strict=True)
        return [_from_log(chain, stored) if column.log else stored for column, stored in pairs]

    return total(chain, point, physical)


def _log(fill: float) -> float:
    return math.log(fill) if fill > 0 else -math.inf


def _from_log(chain: Chain, logs: Array) -> Array:
    values = exp(logs)
    # A fill comes back as the very number that was asked for, even one with no logarithm.
    for link in reversed(chain.links):
        if link.rule.fill is not None:
            exact = jnp.where(logs == _log(link.rule.fill), link.rule.fill, values)
            values = with_slope(exact, values)
    return values


def _evaluate(chain: Chain, queries: Point, *, sloped: bool) -> list[Array]:
    return at_each_point(chain, queries, lambda point: values_at(chain, point, sloped))


# Slopes need more neighbours and more care than values, so only a derivative pays for them.
_lookup = with_jvp(
    partial(_evaluate, sloped=False), partial(jvp_of_moving, partial(_evaluate, sloped=True))
)


@compiled
def lookup(chain: Chain, queries: Point) -> list[Array]:
    return _lookup(chain, queries)


@compiled
def contains(chain: Chain, queries: Point) -> Array:
    """Where every column has an answer that owes nothing to `outside`."""
    for link in chain.links:
        chain = chain.with_rule(link.names[0], outside="nan")
    chain, queries = jax.lax.stop_gradient((chain, queries))

    def answered(point: Point) -> Array:
        values = values_at(chain, point, sloped=False)
        return ~jnp.stack([jnp.isnan(value).any() for value in values]).any()

    return at_each_point(chain, queries, answered)
