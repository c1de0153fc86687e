"""The continuum in two parts: what one metal abundance leaves alone, and what it scales.

Most fits need only these two, so they are laid out for speed. `integrate` would visit each of their
20,000 knots on every call. Here each knot holds the flux above it, and only the edges are visited.
Differences of such a sum would lose a faint bin, so it is held as two numbers: a rough one, whose
differences are exact, and a remainder.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tabulax._build.curves import add_curves
from tabulax._kernels.search import take
from tabulax._kernels.smooth import divide
from tabulax._table.axis import Axis
from tabulax._table.contents import Level, unpack
from tabulax._table.table import Table
from tabulax.astro._apec_elements import ELEMENTS, METALS
from tabulax.astro._apec_tables import curve_table, flushed

PARTS = {"rest": ~METALS, "metals": METALS}
_COLUMNS = [f"{part} {name}" for part in PARTS for name in ("density", "rough", "remainder")]


def pooled_table(continuum: Table) -> Table:
    """The parts of each element's continuum, added up at each node of the temperature grid."""
    contents = unpack(continuum._chain)
    energies = contents.levels[-1]
    assert isinstance(energies, Level)
    row, knot = energies.nodes(contents.counts[-2])
    cuts = np.flatnonzero(np.diff(row)) + 1
    flux = np.asarray(contents.flat_values[0])
    curves = list(zip(np.split(energies.knots[knot], cuts), np.split(flux, cuts), strict=True))
    pooled = [
        add_curves([[curves[first + z] for z in np.flatnonzero(part)] for part in PARTS.values()])
        for first in range(0, len(curves), len(ELEMENTS))
    ]
    rows = [(x, np.stack([c for part in y.T for c in _columns(x, part)], 1)) for x, y in pooled]
    return curve_table({"node": np.arange(len(rows))}, rows, _COLUMNS)


def _columns(x: np.ndarray, density: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    def above(areas: np.ndarray) -> np.ndarray:
        return np.append(np.cumsum(areas[::-1])[::-1], 0)

    areas = np.diff(x.astype(float)) * (density[:-1] + density[1:]) / 2
    rough = flushed(above(areas)).astype(np.float32).astype(float)
    return density, rough, above(areas + np.diff(rough))


@jax.custom_jvp
def pooled_flux(table: Table, nodes: Array, edges: Array) -> list[Array]:
    """Each part's spectrum at some nodes."""
    return _fluxes_and_densities(table, nodes, edges)[0]


@pooled_flux.defjvp
def _pooled_jvp(primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
    fluxes, densities = _fluxes_and_densities(*primals)
    return fluxes, [jnp.diff(density * tangents[2][None, :]) for density in densities]


@jax.jit
def _fluxes_and_densities(table: Table, nodes: Array, edges: Array) -> tuple[Any, Any]:
    chain, dtype = table._chain, edges.dtype
    axis = chain.links[-1]
    assert isinstance(axis, Axis)

    def segment(node: Array, edge: Array) -> list[tuple[Array, Array]]:
        """The knot at either end of an edge's segment, and where its values are."""
        positions = axis.locate(node, (edge, edge), False).positions
        return [(axis.row(node).knot(k, dtype), axis.child(node, k)[0]) for k in positions]

    ends = jax.vmap(jax.vmap(segment, (None, 0)), (0, None))(nodes, lax.stop_gradient(edges))
    columns = [
        [take(chain.buffer(k), children).astype(dtype) for _, children in ends]
        for k in range(len(_COLUMNS))
    ]
    (left, first), (right, _) = ends
    x = edges[None, :]
    inside = (x >= left) & (x < right)
    x = jnp.where(inside, x, jnp.where(x < left, left, right))
    alone = first[:, :-1] == first[:, 1:]
    fluxes, densities = [], []
    for (y0, y1), *sums in (columns[:3], columns[3:]):
        y = divide(y0 * (right - x) + y1 * (x - left), right - left)
        head, tail = (right - x) * (y + y1) / 2, (x - left) * (y0 + y) / 2
        rough, remainder = (at_right[:, :-1] - at_left[:, 1:] for at_left, at_right in sums)
        across = head[:, :-1] + (rough + remainder) + tail[:, 1:]
        fluxes.append(jnp.where(alone, jnp.diff(x) * (y[:, :-1] + y[:, 1:]) / 2, across))
        densities.append(jnp.where(inside, y, 0))
    return fluxes, densities
