"""The continuum in two parts: what one metal abundance leaves alone, and what it scales.

Most fits need only these two, so they are laid out for speed. `integrate` would visit each of their
20,000 knots on every call. Here each knot holds the flux above it, and only the edges are visited.
Differences of such a sum would lose a faint bin, so it is held as two numbers: a rough one, whose
differences are exact, and a remainder.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tabulax._build.curves import add_curves
from tabulax._kernels.search import take
from tabulax._table.axis import Axis
from tabulax._table.chain import Chain
from tabulax._table.contents import Level, unpack
from tabulax._table.table import Table
from tabulax.astro._apec_elements import ELEMENTS, METALS
from tabulax.astro._apec_tables import curve_table, flushed


def pooled_table(continuum: Table) -> Table:
    """The parts of each element's continuum, added up at each node of the temperature grid."""
    contents = unpack(continuum._chain)
    energies = contents.levels[-1]
    assert isinstance(energies, Level)
    row, knot = energies.nodes(contents.counts[-2])
    cuts = np.flatnonzero(np.diff(row)) + 1
    flux = np.asarray(contents.flat_values[0])
    curves = list(zip(np.split(energies.knots[knot], cuts), np.split(flux, cuts), strict=True))
    parts = np.flatnonzero(~METALS), np.flatnonzero(METALS)
    pooled = [
        add_curves([[curves[first + z] for z in part] for part in parts])
        for first in range(0, len(curves), len(ELEMENTS))
    ]
    rows = [(x, np.stack([c for part in y.T for c in _columns(x, part)], 1)) for x, y in pooled]
    return curve_table({"node": np.arange(len(rows))}, rows)


def _columns(x: np.ndarray, density: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At each knot: the density, the rough flux above it, and the remainder."""

    def above(areas: np.ndarray) -> np.ndarray:
        return np.append(np.cumsum(areas[::-1])[::-1], 0)

    areas = np.diff(x.astype(float)) * (density[:-1] + density[1:]) / 2
    rough = flushed(above(areas)).astype(np.float32).astype(float)
    return density, rough, above(areas + np.diff(rough))


def pooled_flux(table: Table, nodes: Array, edges: Array) -> list[Array]:
    """Each part's spectrum at some nodes."""
    segment, (left, right), ends = jax.vmap(partial(_segments, table._chain, edges))(nodes)
    x = edges[None, :]
    inside, alone = (x >= left) & (x < right), segment[:, :-1] == segment[:, 1:]
    x = jnp.where(inside, x, jnp.where(x < left, left, right))
    before, after, width = lax.stop_gradient((x - left, right - x, jnp.diff(x)))

    def of_part(first_column: int) -> Array:
        (y0, y1), *sums = ([end[..., first_column + k] for end in ends] for k in range(3))
        density = (y0 * (right - x) + y1 * (x - left)) / (right - left)
        y = lax.stop_gradient(density)
        head, tail = after * (y + y1) / 2, before * (y0 + y) / 2
        rough, remainder = (at_right[:, :-1] - at_left[:, 1:] for at_left, at_right in sums)
        across = head[:, :-1] + (rough + remainder) + tail[:, 1:]
        flux = jnp.where(alone, width * (y[:, :-1] + y[:, 1:]) / 2, across)
        return _with_density(flux, jnp.where(inside, density, 0), edges)

    return [of_part(0), of_part(3)]


@jax.custom_jvp
def _with_density(flux: Array, density: Array, edges: Array) -> Array:
    """`flux`, whose slope in each edge is the density there."""
    return flux


@_with_density.defjvp
def _with_density_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _with_density(*primals), jnp.diff(primals[1] * tangents[2][None, :])


def _segments(chain: Chain, edges: Array, node: Array) -> tuple[Array, list[Array], list[Array]]:
    """Each edge's segment, or the nearest, and the knots and values at its two ends."""
    axis = chain.links[-1]
    assert isinstance(axis, Axis)
    row = axis.row(node)
    segment = jax.vmap(row.find, (0, None))(edges, row.last - 1)
    ends = segment, segment + 1
    values = [take(chain.buffer(0), axis.child(node, k)[0]).astype(edges.dtype) for k in ends]
    return segment, [row.unclipped_knot(k, edges.dtype) for k in ends], values
