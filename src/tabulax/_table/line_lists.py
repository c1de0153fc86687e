"""A table whose last axis is a list of lines, put into bins."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tabulax._host import float_dtype
from tabulax._kernels import lines as kernel
from tabulax._kernels.chunks import sum_over_chunks
from tabulax._kernels.compiled import compiled
from tabulax._kernels.search import take
from tabulax._kernels.smooth import exp
from tabulax._table.axis import Axis
from tabulax._table.chain import Chain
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


@dataclass(frozen=True)
class Band:
    """A row's lines between two positions. Rows are sorted, so the others cost next to nothing."""

    chain: Chain
    node: Array
    first: Array
    count: Array

    @classmethod
    def of(cls, chain: Chain, node: Array, low: Any, high: Any) -> "Band":
        row, dtype = _axis(chain).row(node), float_dtype()
        # From short of `low`, since several lines may lie exactly there.
        start = jnp.asarray(low, dtype) - jnp.abs(low) * 1e-6 - float(jnp.finfo(dtype).tiny)
        ends = jnp.stack([start, jnp.asarray(high, dtype)])
        first, last = jax.vmap(row.find, (0, None))(ends, row.last)
        return cls(chain, node, first, jnp.minimum(last + 1, row.length) - first)

    @property
    def most(self) -> int:
        """A bound on `count` that is known before tracing."""
        return _axis(self.chain).width

    def __getitem__(self, steps: Array) -> Lines:
        axis = _axis(self.chain)
        row, at = axis.row(self.node), self.first + steps
        nodes, exists = axis.child(self.node, row.clip(at))
        used = (steps < self.count) & (True if exists is None else exists)
        return Lines(self.chain, jnp.where(used, row.knot(at, float_dtype()), jnp.nan), nodes, used)


def _axis(chain: Chain) -> Axis:
    axis = chain.links[-1]
    assert isinstance(axis, Axis)
    return axis


@compiled
def deposit(chain: Chain, edges: Array, sigma: Array | None) -> list[Array]:
    """Each column's lines in bins. `sigma` is None, one width, or one for each node."""
    edges = edges.astype(float_dtype())

    def binned(lines: Lines) -> list[Array]:
        widths: Any = (
            0 if sigma is None else take(sigma.ravel(), lines.nodes) if sigma.ndim else sigma
        )

        def of_column(strengths: Array) -> Array:
            if strengths.ndim > 1:
                return jax.vmap(of_column, in_axes=-1, out_axes=-1)(strengths)
            return kernel.deposit(lines.positions, strengths, edges, widths)

        return [of_column(lines[name]) for name in chain.form.names]

    def of_row(node: Array) -> list[Array]:
        ends = (edges[0], edges[-1]) if sigma is None else (-math.inf, math.inf)
        band = Band.of(chain, node, *ends)
        return sum_over_chunks(lambda steps: binned(band[steps]), band.count, band.most, CHUNK)

    # Lines have no height for a number to stand for; but zero plainly means none.
    how = Walk(of_row, lambda fill: [math.nan if fill else 0.0] * len(chain.values))

    def blended(chain: Chain, point: Point) -> list[Array]:
        return walk(chain, len(chain.links) - 1, point, how)

    return at_each_point(chain, {}, lambda point: total(chain, point, blended))
