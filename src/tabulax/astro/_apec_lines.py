"""The lines of some temperatures in bins, added up by groups of elements.

A group's spectrum depends only on the edges and on the turbulence: half the squared velocity, or
None for sharp lines. The flux below an edge depends on no other edge. So one pass over the lines
gives every slope along with the spectrum, and a gradient does not go back over them.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from tabulax._kernels.lines import locate, whole_lines
from tabulax._kernels.normal import REACH
from tabulax._kernels.rank import rank
from tabulax._kernels.search import take
from tabulax._kernels.tails import tails
from tabulax._table.line_lists import CHUNK, Band, Lines
from tabulax._table.table import Table
from tabulax.astro._apec_elements import MASSES
from tabulax.astro._apec_tables import ATOMIC_MASS, LIGHT

Groups = tuple[int, ...]  # the group of each element
# (k, m) is the flux below each edge, differentiated k times in that edge and m times in the
# turbulence. FLUX alone is given bin by bin.
Term = tuple[int, int]
FLUX = (0, 0)


def line_flux(table: Table, groups: Groups, nodes: Array, edges: Array, turbulence: Any) -> Array:
    """A spectrum for each of some nodes of the temperature grid, and each group."""
    if turbulence is None:
        return _terms((FLUX,), groups, table, nodes, lax.stop_gradient(edges), None)[0]
    return _smooth_terms((FLUX,), groups, table, nodes, edges, turbulence)[0]


def sources(low: Array, high: Array, kT: Array, turbulence: Any) -> tuple[Any, Any]:
    """The least and greatest energy of a line whose wings can reach from `low` to `high`."""
    if turbulence is None:
        return low, high
    low, high, kT, turbulence = lax.stop_gradient((low, high, kT, turbulence))
    widest = jnp.sqrt(kT / (MASSES["H"] * ATOMIC_MASS) + 2 * turbulence / LIGHT**2)
    reach = REACH[widest.dtype.name] * widest
    return low / (1 + reach), jnp.where(reach < 1, high / (1 - reach), jnp.inf)


def _terms(
    terms: tuple[Term, ...],
    groups: Groups,
    table: Table,
    nodes: Array,
    edges: Array,
    turbulence: Array | None,
) -> list[Array]:
    """Each term, of which FLUX is the first, for each node and group."""
    n, copies = len(edges), max(groups) + 1

    def binned(lines: Lines) -> list[Array]:
        """The whole lines and then each term's tails, on a copy of the edges for each group."""
        element = jnp.maximum(lines["Z"] - 1, 0)
        flux, shift = lines["flux"], take(n * jnp.array(groups, jnp.int32), element)
        if turbulence is None:
            return [whole_lines(rank(edges, lines.positions) + shift, flux, copies * n + 1)]
        variance = (LIGHT * lines["thermal"]) ** 2 + 2 * turbulence  # in (km/s)²
        sigma = lines.positions * jnp.sqrt(variance) / LIGHT
        places, pairs = locate(lines.positions, sigma, edges, lines.used)
        pairs = pairs._replace(first=pairs.first + shift, edges=jnp.tile(edges, copies))
        # By the heat equation, one derivative in the turbulence is worth two in the edge.
        strengths = [(flux / sigma**k / variance**m, k + 2 * m) for k, m in terms]
        return [whole_lines(places + shift, flux, copies * n + 1), *tails(pairs, strengths)]

    def at_node(node: Array) -> list[Array]:
        kT = take(table.knots("kT"), node).astype(edges.dtype)
        band = Band.of(table._chain, node, *sources(edges[0], edges[-1], kT, turbulence))
        size = min(CHUNK, band.most)

        def add_chunk(index: Array, sums: list[Array]) -> list[Array]:
            lines = band[index * size + jnp.arange(size, dtype=jnp.int32)]
            return jax.tree.map(jnp.add, sums, binned(lines))

        sums = [jnp.zeros_like(edges, shape=copies * n)]
        sums *= 1 if turbulence is None else 1 + len(terms)
        sums = lax.fori_loop(jnp.int32(0), (band.count + size - 1) // size, add_chunk, sums)
        whole, *at_edges = (array.reshape(copies, n) for array in sums)
        # The bin after a copy's last edge has caught the lines that are out of range.
        return [whole[:, :-1] + (jnp.diff(at_edges[0]) if at_edges else 0), *at_edges[1:]]

    return lax.map(at_node, nodes)


_smooth_terms = jax.custom_jvp(_terms, nondiff_argnums=(0, 1))


@partial(_smooth_terms.defjvp, symbolic_zeros=True)
def _terms_jvp(
    terms: tuple[Term, ...], groups: Groups, primals: Any, tangents: Any
) -> tuple[list[Array], list[Array]]:
    """The slopes of terms are further terms, so this rule serves every order."""
    changes = {
        step: jnp.reshape(change, (1, 1, -1))
        for step, change in zip([(1, 0), (0, 1)], tangents[2:], strict=True)
        if not isinstance(change, SymbolicZero)
    }
    needed = tuple(sorted({*terms, *((k + i, m + j) for k, m in terms for i, j in changes)}))
    found = dict(zip(needed, _smooth_terms(needed, groups, *primals), strict=True))
    zero = jnp.zeros_like(found[FLUX], shape=(*found[FLUX].shape[:2], len(primals[2])))
    below, *others = (
        sum((found[k + i, m + j] * change for (i, j), change in changes.items()), zero)
        for k, m in terms
    )
    return [found[term] for term in terms], [jnp.diff(below), *others]
