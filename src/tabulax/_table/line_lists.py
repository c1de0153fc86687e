"""A table whose last axis is a list of lines, put into bins."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tabulax._host import float_dtype
from tabulax._kernels.chunks import sum_over_chunks
from tabulax._kernels.search import take
from tabulax._kernels.smooth import exp
from tabulax._table.chain import Chain
from tabulax._table.profile import last_axis
from tabulax._table.walk import Point, Walk, at_each_point, total, walk

CHUNK = 16384  # lines


@dataclass(frozen=True)
class Lines:
    """Some of a row's lines. A spare slot has a NaN position, and zero in every column."""

    chain: Chain
    positions: Array
    nodes: Array
    used: Array

    def __getitem__(self, name: str) -> Array:
        index = self.chain.column(name)
        values = take(self.chain.buffer(index), self.nodes).astype(float_dtype())
        values = exp(values) if self.chain.form.columns[index].log else values
        return jnp.where(jnp.expand_dims(self.used, range(1, values.ndim)), values, 0)


def sum_over_lines(
    chain: Chain, low: Any, high: Any, binned: Callable[[Lines], list[Array]], results: int = 1
) -> list[Array]:
    """Add up `binned` over the lines from `low` to `high`, and blend that along the outer axes.

    Rows are sorted, so the lines beyond that band cost next to nothing.
    """
    axis, dtype = last_axis(chain, "deposit"), float_dtype()

    def of_row(node: Array) -> list[Array]:
        row = axis.row(node)
        band = jnp.stack([jnp.asarray(end, dtype) for end in (low, high)])
        first, last = jax.vmap(row.find)(band)
        count = jnp.minimum(last + 1, row.length) - first

        def of_chunk(steps: Array) -> list[Array]:
            nodes, exists = axis.child(node, row.clip(first + steps))
            used = (steps < count) & (True if exists is None else exists)
            positions = jnp.where(used, row.knot(first + steps, dtype), jnp.nan)
            return binned(Lines(chain, positions, nodes, used))

        return sum_over_chunks(of_chunk, count, axis.width, CHUNK)

    # Lines have no height for a number to stand for; but zero plainly means none.
    how = Walk(of_row, lambda fill: [math.nan if fill else 0.0] * results)

    def blended(chain: Chain, point: Point) -> list[Array]:
        return walk(chain, len(chain.links) - 1, point, how)

    return at_each_point(chain, {}, lambda point: total(chain, point, blended))
