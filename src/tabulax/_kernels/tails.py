"""The tails of Gaussian lines at the bin edges near them, as one sparse linear map.

With z = (edge - position) / sigma, order 0 of the map is the normal CDF less a unit step at the
line, so that both tails are small numbers, and order k is the CDF's k-th derivative in z.

How many (line, edge) pairs there are is known only at run time, and JAX cannot transpose a loop
of unknown length. Hence a primitive. The derivatives of one order are made of the next two, and
the transpose visits the same pairs, so each of its rules is the primitive again.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tabulax._kernels.normal import tail_and_density
from tabulax._kernels.search import take

TILE = 6  # consecutive edges that one line takes at a time
CHUNK = 8192  # the most tiles worked on together
BLOCK = 65536  # lines whose tiles are numbered together


class Pairs(NamedTuple):
    """Line i reaches `reach[i]` edges from `first[i]` on. Leading axes are a batch."""

    first: Array
    reach: Array
    positions: Array
    sigma: Array
    edges: Array


def tails(pairs: Pairs, strengths: Array) -> Array:
    """At each edge, the flux that broadening has moved across it from right to left."""
    return _apply(pairs, [(strengths, 0)], to_edges=True)[0]


def _apply(pairs: Pairs, terms: Sequence[tuple[Array, int]], to_edges: bool) -> list[Array]:
    """Map each (vector, order) from lines to edges, or from edges to lines."""
    if not terms:
        return []
    vectors, orders = zip(*terms, strict=True)
    return _tails_p.bind(*pairs, *vectors, orders=orders, to_edges=to_edges)


def _split(operands: Sequence[Any]) -> tuple[Pairs, Sequence[Any]]:
    n = len(Pairs._fields)
    return Pairs(*operands[:n]), operands[n:]


def _profiles(offset: Array, sigma: Array, orders: Sequence[int]) -> list[Array]:
    z = jnp.clip(offset / sigma, -40, 40)  # the density is zero by then, and stays so times z
    tail, density = tail_and_density(jnp.abs(z))
    series = [jnp.where(offset > 0, -tail, tail), density]
    for k in range(1, max(orders)):
        series.append(-z * series[k] - (k - 1) * series[k - 1])
    return [series[k] for k in orders]


def _evaluate(*operands: Array, orders: tuple[int, ...], to_edges: bool) -> list[Array]:
    pairs, vectors = _split(operands)
    target = pairs.edges if to_edges else pairs.positions
    if pairs.positions.size == 0:
        return [jnp.zeros_like(target) for _ in orders]
    n_edges = pairs.edges.shape[-1]
    # A batch is one long list of lines and one of edges.
    member = jnp.arange(pairs.first.size, dtype=jnp.int32) // pairs.first.shape[-1]
    first, count, positions, sigma, edges = (array.ravel() for array in pairs)
    vectors = [vector.ravel() for vector in vectors]
    if to_edges:
        count = jnp.where(jnp.stack([vector != 0 for vector in vectors]).any(0), count, 0)
    else:
        vectors = [jnp.pad(vector, (0, TILE)) for vector in vectors]
    flat = Pairs(first + member * n_edges, count, positions, sigma, jnp.pad(edges, (0, TILE)))
    sums = _sum_over_tiles(flat, vectors, orders, to_edges, most=-(-n_edges // TILE))
    return [total[: target.size].reshape(target.shape) for total in sums]


def _sum_over_tiles(
    pairs: Pairs, vectors: Sequence[Array], orders: Sequence[int], to_edges: bool, most: int
) -> list[Array]:
    """Work through every line's tiles, of which it has `most` at most, in bounded memory."""
    n_lines = len(pairs.reach)
    block = min(BLOCK, n_lines, 2**30 // most)  # a block's tiles are counted in int32
    chunk = min(CHUNK, max(block // 4, 128), block * most)  # a short list leaves few lanes idle
    tiles = jnp.pad(lax.div(pairs.reach + (TILE - 1), jnp.int32(TILE)), (0, -n_lines % block))

    def add_block(sums: list[Array], item: tuple[Array, Array]) -> tuple[list[Array], None]:
        first_line, tiles = item
        ends = jnp.cumsum(tiles, dtype=jnp.int32)

        def add_chunk(index: Array, sums: list[Array]) -> list[Array]:
            tile = index * chunk + jnp.arange(chunk, dtype=jnp.int32)
            owner = jnp.minimum(_owners(ends - index * chunk, chunk), block - 1)
            # Tiles past the block's last lie beyond their line's count, and add nothing.
            skipped = (tile - take(ends - tiles, owner)) * TILE
            line = first_line + owner
            return _add_tiles(sums, pairs, vectors, orders, to_edges, line, skipped)

        return lax.fori_loop(jnp.int32(0), -(-ends[-1] // chunk), add_chunk, sums), None

    zeros = [jnp.zeros_like(pairs.edges if to_edges else pairs.positions) for _ in orders]
    first_lines = jnp.arange(0, n_lines, block, dtype=jnp.int32)
    return lax.scan(add_block, zeros, (first_lines, tiles.reshape(-1, block)))[0]


def _owners(ends: Array, n: int) -> Array:
    """For each of the tiles 0 to n - 1, how many lines have ended: cheaper than n searches."""
    marks = jnp.zeros(n, jnp.int32).at[ends].add(1, mode="drop", wrap_negative_indices=False)
    return jnp.sum(ends < 0, dtype=jnp.int32) + jnp.cumsum(marks, dtype=jnp.int32)


def _add_tiles(
    sums: Sequence[Array],
    pairs: Pairs,
    vectors: Sequence[Array],
    orders: Sequence[int],
    to_edges: bool,
    line: Array,
    skipped: Array,
) -> list[Array]:
    """Add one tile of each of some lines, which starts `skipped` edges after the line's first."""
    real = line < len(pairs.reach)
    line = jnp.where(real, line, 0)
    first, count, position, sigma = (take(array, line) for array in pairs[:4])
    left = jnp.where(real, count - skipped, 0)
    start = jnp.where(left > 0, first + skipped, 0)
    reached = jnp.arange(TILE, dtype=jnp.int32)[:, None] < left[None, :]
    profiles = _profiles(_tiles_at(pairs.edges, start) - position[None, :], sigma[None, :], orders)
    added = []
    for total, vector, profile in zip(sums, vectors, profiles, strict=True):
        source = take(vector, line)[None, :] if to_edges else _tiles_at(vector, start)
        terms = jnp.where(reached, source * profile, 0)
        if to_edges:
            added.append(_add_at(total, start, terms))
        else:
            # Written out, this sum is several times faster than a reduction over so few.
            per_line = sum(terms[k] for k in range(TILE))
            added.append(total.at[line].add(per_line, mode="promise_in_bounds"))
    return added


def _tiles_at(array: Array, start: Array) -> Array:
    return take(array, start[None, :] + jnp.arange(TILE, dtype=jnp.int32)[:, None])


def _add_at(array: Array, start: Array, tiles: Array) -> Array:
    axes = lax.ScatterDimensionNumbers((1,), (), (0,))
    return lax.scatter_add(array, start[:, None], tiles.T, axes, mode="promise_in_bounds")


def _shapes(*operands: Any, orders: tuple[int, ...], to_edges: bool) -> list[Any]:
    pairs: Any = _split(operands)[0]
    return [(pairs.edges if to_edges else pairs.positions).update(weak_type=False)] * len(orders)


def _variations(pairs: Pairs, change: Pairs, k: int) -> list[tuple[Any, Any, int]]:
    """The change in order k, as a sum of (factor per line) x (factor per edge) x (an order)."""
    per_sigma = 1 / pairs.sigma
    terms: list[tuple[Any, Any, int]] = []
    if not isinstance(change.positions, ad.Zero):
        terms.append((-change.positions * per_sigma, None, k + 1))
    if not isinstance(change.sigma, ad.Zero):
        stretch = change.sigma * per_sigma
        terms += [(stretch, None, k + 2)] + ([(k * stretch, None, k)] if k else [])
    if not isinstance(change.edges, ad.Zero):
        terms.append((per_sigma, change.edges, k + 1))
    return terms


def _jvp(
    primals: Sequence[Array], tangents: Sequence[Any], *, orders: tuple[int, ...], to_edges: bool
) -> tuple[list[Array], list[Any]]:
    (pairs, vectors), (change, vector_changes) = _split(primals), _split(tangents)
    # Terms are (output, vector, order, factor on the result). Reverse mode needs those whose
    # vector holds a tangent in a call of their own; the others share the primal's pass.
    known: list[Any] = []
    linear: list[Any] = []
    for i, k in enumerate(orders):
        if not isinstance(vector_changes[i], ad.Zero):
            linear.append((i, vector_changes[i], k, None))
        for per_line, per_edge, order in _variations(pairs, change, k):
            before, after = (per_line, per_edge) if to_edges else (per_edge, per_line)
            vector = vectors[i] if before is None else vectors[i] * before
            tangent_before = (per_edge is None) == to_edges
            (linear if tangent_before else known).append((i, vector, order, after))
    primal = list(zip(vectors, orders, strict=True))
    results = _apply(pairs, primal + [term[1:3] for term in known], to_edges)
    results += _apply(pairs, [term[1:3] for term in linear], to_edges)
    parts: list[list[Array]] = [[] for _ in orders]
    for (i, _, _, after), result in zip(known + linear, results[len(orders) :], strict=True):
        parts[i].append(result if after is None else result * after)
    outputs = results[: len(orders)]
    return outputs, [
        sum(part[1:], part[0]) if part else ad.Zero(jax.typeof(output).to_tangent_aval())
        for part, output in zip(parts, outputs, strict=True)
    ]


def _transpose(
    cotangents: Sequence[Any], *operands: Any, orders: tuple[int, ...], to_edges: bool
) -> list[Array | None]:
    pairs, vectors = _split(operands)
    wanted = [
        i
        for i, vector in enumerate(vectors)
        if ad.is_undefined_primal(vector) and not isinstance(cotangents[i], ad.Zero)
    ]
    results = _apply(pairs, [(cotangents[i], orders[i]) for i in wanted], not to_edges)
    found = dict(zip(wanted, results, strict=True))
    return [None] * len(pairs) + [found.get(i) for i in range(len(vectors))]


def _batch(operands: Sequence[Array], axes: Sequence[int | None], **options: Any) -> Any:
    both = list(zip(operands, axes, strict=True))
    size = next(operand.shape[axis] for operand, axis in both if axis is not None)
    results = _tails_p.bind(*(batching.bdim_at_front(*item, size) for item in both), **options)
    return results, [0] * len(results)


_tails_p = Primitive("gaussian_tails")
_tails_p.multiple_results = True
_tails_p.def_impl(jax.jit(_evaluate, static_argnames=("orders", "to_edges")))
_tails_p.def_abstract_eval(_shapes)
mlir.register_lowering(_tails_p, mlir.lower_fun(_evaluate, multiple_results=True))
ad.primitive_jvps[_tails_p] = _jvp
ad.primitive_transposes[_tails_p] = _transpose
batching.primitive_batchers[_tails_p] = _batch
