"""Find the simplex of a triangulation that holds each query, and its barycentric weights.

A tree leads to a node near the query, and a walk goes on from there through whichever face the
query lies most beyond. The rare walk that rounding leads astray ends in a scan of all simplices.
"""

import dataclasses
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from tabulax._kernels.hull import dot, highest, nearest
from tabulax._kernels.search import take

CHUNK = 16384  # queries searched together, which bounds the memory
FIRST_STEPS = 6  # enough for most walks
PARTY = 256  # the rest go on in parties, each of which waits for its slowest member
MOST_STEPS = 400
MOST_SLACK = 0.02  # however thin a simplex is, no weight further below zero is put down to rounding


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Mesh:
    """A triangulation in d dimensions. Face j of a simplex lies opposite its vertex j.

    Geometry is in working coordinates: `x * unit`, a power of two that rounds nothing, and then
    the logarithm on a log axis.
    """

    log: tuple[bool, ...] = dataclasses.field(metadata={"static": True})
    unit: Array  # (d,)
    span: Array  # (d,) the nodes' range; distances are measured in spans
    step: Array  # (d,) the relative rounding of the physical coordinates
    blur: Array  # (d,) how far rounding may move a point

    points: Array  # (n, d) in physical coordinates
    nodes: Array  # (n, d) in working coordinates
    home: Array  # (n,) a well-shaped simplex at each node
    split_axis: Array  # (n,) the tree's forks
    split_at: Array  # (n,)
    branches: Array  # (n, 2) the next fork, or ~node

    simplices: Array  # (s, d + 1) nodes
    slopes: Array  # (s, d + 1, d) of the weights; zero in a flat simplex
    slack: Array  # (s, d + 1) how far below zero a weight may be inside
    beyond: Array  # (s, d + 1) and how much further is outside the hull
    neighbours: Array  # (s, d + 1) across each face, never flat; -1 for none

    corners: Array  # (c,) the nodes that span the hull

    @property
    def sizes(self) -> tuple[int, int, int]:
        """How many points, simplices and corners it has room for: the arguments of `pad`."""
        return self.points.shape[-2], self.simplices.shape[-2], self.corners.shape[-1]


_PER_POINT = "points", "nodes", "home", "split_axis", "split_at", "branches"
_PER_SIMPLEX = "simplices", "slopes", "slack", "beyond", "neighbours"


def pad(mesh: Mesh, n_points: int, n_simplices: int, n_corners: int) -> Mesh:
    """The same mesh with other padding. Spare rows repeat the last, and are never read."""
    sizes = {"corners": n_corners}
    sizes |= dict.fromkeys(_PER_POINT, n_points) | dict.fromkeys(_PER_SIMPLEX, n_simplices)
    grown: dict[str, Any] = {}
    for name, size in sizes.items():
        array = getattr(mesh, name)[:size]
        grown[name] = jnp.pad(array, [(0, size - len(array))] + [(0, 0)] * (array.ndim - 1), "edge")
    return dataclasses.replace(mesh, **grown)


class _Found(NamedTuple):
    simplex: Array
    weights: Array
    inside: Array
    tangent: Array  # how the point that the weights describe moves with the query


def locate(mesh: Mesh, x: Array, outside: str = "nan") -> tuple[Array, Array, Array]:
    """The vertices (q, d + 1), weights (q, d + 1) and insideness (q,) of queries (q, d).

    Outside the hull, "clamp" gives the weights of its nearest point, and "extrapolate" continues
    the simplex at that point. With "nan", and for NaN queries, they are finite but mean nothing.
    """
    x = x.astype(mesh.points.dtype)
    found = _search(outside)(*lax.stop_gradient((mesh, x)))
    y = jax.vmap(partial(_working, mesh))(x)
    # The weights are linear in y, so adding a zero gives them every derivative.
    motion = jax.vmap(dot)(found.tangent, y - lax.stop_gradient(y))
    weights = found.weights + jax.vmap(dot)(take(mesh.slopes, found.simplex), motion)
    return take(mesh.simplices, found.simplex), weights, found.inside


def _working(mesh: Mesh, x: Array) -> Array:
    """Working coordinates, finite whatever x is."""
    far = jnp.finfo(x.dtype).max ** 0.25
    y = jnp.where(jnp.isnan(x), 1, x * mesh.unit)
    if any(mesh.log):
        log, positive = jnp.array(mesh.log), (y > 0) & (y < jnp.inf)
        logged = jnp.where(positive, jnp.log(jnp.where(positive, y, 1)), jnp.where(y > 0, y, -far))
        y = jnp.where(log, logged, y)
    return jnp.where(jnp.abs(y) < far, y, jnp.sign(y) * far)


def _search(outside: str) -> Any:
    """The search for a list of queries. Under vmap it is one longer list, in the same chunks."""

    def in_chunks(most: int, mesh: Mesh, x: Array) -> _Found:
        size = max(-(-len(x) // max(-(-len(x) // most), 1)), 1)  # even shares
        chunks = jnp.pad(x, [(0, -len(x) % size), (0, 0)], constant_values=jnp.nan)
        found = lax.map(partial(_search_chunk, mesh, outside), chunks.reshape(-1, size, x.shape[1]))
        return jax.tree.map(lambda a: a.reshape(len(chunks), *a.shape[2:])[: len(x)], found)

    @jax.custom_batching.custom_vmap
    def search(mesh: Mesh, x: Array) -> _Found:
        return in_chunks(CHUNK, mesh, x)

    @search.def_vmap
    def search_batch(size: int, batched: Any, mesh: Mesh, x: Array) -> tuple[_Found, _Found]:
        if any(jax.tree.leaves(batched[0])):
            # Side by side: a loop over the members would gather a stack that is sharded.
            axes = jax.tree.map(lambda varies: 0 if varies else None, tuple(batched))
            found = jax.vmap(partial(in_chunks, max(CHUNK // max(size, 1), PARTY)), axes)(mesh, x)
        else:
            found = search(mesh, x.reshape(-1, x.shape[-1]))
            found = jax.tree.map(lambda a: a.reshape(*x.shape[:2], *a.shape[1:]), found)
        return found, jax.tree.map(lambda _: True, found)

    return search


def _search_chunk(mesh: Mesh, outside: str, x: Array) -> _Found:
    def each(function: Any, *arrays: Array) -> Any:
        return jax.vmap(partial(function, mesh))(*arrays)

    y = each(_working, x)
    real = ~jnp.isnan(x).any(1)
    node = _nearby_nodes(mesh, y)
    on_node = each(_is_on, x, node)
    simplex, inside, lost = _walk(mesh, y, take(mesh.home, node), real & ~on_node)
    simplex, near = _rescue(mesh, y, simplex, lost & real & ~on_node)
    inside = real & (on_node | inside | near)
    tangent = jnp.broadcast_to(jnp.eye(x.shape[1], dtype=x.dtype), (*x.shape, x.shape[1]))
    if outside != "nan":
        moved = real & ~inside
        onto_hull = partial(each, _onto_hull)
        landed, along = _in_parties(onto_hull, moved, (y,), (y, tangent + 0 * y[:, None, :]))
        start = jnp.where(moved, take(mesh.home, _nearby_nodes(mesh, landed)), simplex)
        simplex, arrived, _ = _walk(mesh, landed, start, moved)
        simplex, _ = _rescue(mesh, landed, simplex, moved & ~arrived)
        if outside == "clamp":
            y = jnp.where(moved[:, None], landed, y)
            tangent = jnp.where(moved[:, None, None], along, tangent)
    weights = each(_exact_weights, y, simplex)
    held = inside[:, None] | (outside != "extrapolate")
    weights = jnp.where(held, each(_onto_face, weights, simplex), weights)
    return _Found(simplex, each(_snapped, x, weights, simplex), inside, tangent)


def _in_parties(function: Any, wanted: Array, inputs: tuple[Array, ...], results: Any) -> Any:
    """Replace the wanted rows of `results` by `function(*inputs, wanted)`, sparing the others."""
    n = len(wanted)
    if n <= PARTY:
        return function(*inputs, wanted)
    rows = jnp.arange(n, dtype=jnp.int32)
    place = jnp.cumsum(wanted, dtype=jnp.int32)
    queue = jnp.full(n + PARTY, n, jnp.int32)
    queue = queue.at[jnp.where(wanted, place - 1, len(queue))].set(rows, mode="drop")

    def serve(party: Array, results: Any) -> Any:
        rows = lax.dynamic_slice_in_dim(queue, party * PARTY, PARTY)
        found = function(*(take(array, jnp.minimum(rows, n - 1)) for array in inputs), rows < n)
        return jax.tree.map(lambda old, new: old.at[rows].set(new, mode="drop"), results, found)

    return lax.fori_loop(jnp.int32(0), -(-place[-1] // PARTY), serve, results)


def _nearby_nodes(mesh: Mesh, y: Array) -> Array:
    """The node in whose cell of the tree each query lies."""
    first = jnp.arange(0, y.size, y.shape[1], dtype=jnp.int32)

    def descend(forks: Array) -> Array:
        fork = jnp.maximum(forks, 0)
        right = take(y.ravel(), first + take(mesh.split_axis, fork)) > take(mesh.split_at, fork)
        below = take(mesh.branches.ravel(), 2 * fork + right.astype(jnp.int32))
        return jnp.where(forks < 0, forks, below)

    roots = jnp.zeros_like(y[:, 0], jnp.int32)
    return ~lax.while_loop(lambda forks: forks.max() >= 0, descend, roots)


def _is_on(mesh: Mesh, x: Array, node: Array) -> Array:
    point = take(mesh.points, node)
    return jnp.all(jnp.abs(x - point) <= mesh.step * jnp.abs(point))


def _weights(mesh: Mesh, y: Array, simplex: Array) -> Array:
    origin = take(mesh.nodes, take(mesh.simplices, simplex)[0])
    return dot(take(mesh.slopes, simplex), y - origin) + jnp.eye(len(y) + 1, dtype=y.dtype)[0]


def _worst_face(mesh: Mesh, y: Array, simplex: Array) -> tuple[Array, Array]:
    """The face that a query lies most beyond, in the list of all faces, and its margin there."""
    margins = _weights(mesh, y, simplex) + take(mesh.slack, simplex)
    face = highest(-margins)
    return simplex * len(margins) + face, reduce(jnp.minimum, list(margins))


def _walk(mesh: Mesh, y: Array, start: Array, wanted: Array) -> tuple[Array, Array, Array]:
    """Where each walk ends, whether the query is in that simplex, and whether the walk is lost."""
    worst_face = jax.vmap(partial(_worst_face, mesh))

    def advance(y: Array, start: Array, wanted: Array, most: int) -> tuple[Array, Array]:
        def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            simplex, going, steps = state
            face, margin = worst_face(y, simplex)
            across = take(mesh.neighbours.ravel(), face)
            after = jnp.where(going & (margin < 0) & (across >= 0), across, simplex)
            return after, after != simplex, steps + 1

        state = start, wanted, jnp.int32(0)
        return lax.while_loop(lambda state: state[1].any() & (state[2] < most), step, state)[:2]

    if len(y) > PARTY:
        start, wanted = advance(y, start, wanted, FIRST_STEPS)
    finish = partial(advance, most=MOST_STEPS)
    simplex = _in_parties(finish, wanted, (y, start), (start, wanted))[0]
    face, margin = worst_face(y, simplex)
    return simplex, margin >= 0, (margin < 0) & (margin >= -take(mesh.beyond.ravel(), face))


def _rescue(mesh: Mesh, y: Array, simplex: Array, lost: Array) -> tuple[Array, Array]:
    """Give each lost query its nearest simplex, and say whether that is within rounding of it."""

    def miss(y: Array, simplex: Array) -> Array:
        weights = jnp.maximum(_onto_face(mesh, _exact_weights(mesh, y, simplex), simplex), 1e-30)
        offsets = take(mesh.nodes, take(mesh.simplices, simplex)) - y[None, :]
        error = jnp.abs(dot(offsets.T, weights / weights.sum())) / mesh.blur
        return jnp.where(take(mesh.slack, simplex)[0] >= 0, error.max(), jnp.inf)

    def scan_one(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        simplex, near, lost = state
        i = highest(lost)
        misses = jax.vmap(partial(miss, y[i]))(jnp.arange(len(mesh.simplices), dtype=jnp.int32))
        best = highest(-misses)
        within = (misses[best] <= 4) | (_weights(mesh, y[i], best) + mesh.slack[best] >= 0).all()
        return simplex.at[i].set(best), near.at[i].set(within), lost.at[i].set(False)

    return lax.while_loop(lambda state: state[2].any(), scan_one, (simplex, lost & ~lost, lost))[:2]


def _onto_face(mesh: Mesh, weights: Array, simplex: Array) -> Array:
    """Step straight back to the face that a point lies beyond, if any.

    In a thin simplex, merely raising that weight to zero would carry the point far sideways.
    """
    slopes = take(mesh.slopes, simplex) * mesh.span[None, :]
    face = highest(-weights)
    rates = dot(slopes, take(slopes, face))
    weights -= jnp.minimum(weights.min(), 0) * (rates / take(rates, face))
    clipped = jnp.maximum(weights, jnp.finfo(weights.dtype).eps ** 2)
    return jnp.where(weights.min() < -MOST_SLACK, clipped / clipped.sum(), weights)


def _onto_hull(mesh: Mesh, y: Array, wanted: Array) -> tuple[Array, Array]:
    """The nearest point of the hull, with every axis scaled to its span, and its Jacobian."""
    origin, span = mesh.nodes[0], mesh.span
    corners = (take(mesh.nodes, mesh.corners) - origin[None, :]) / span[None, :]
    point, tangent = nearest(corners, (y - origin) / span, wanted)
    return origin + point * span, tangent * span[:, None] / span[None, :]


def _exact_weights(mesh: Mesh, y: Array, simplex: Array) -> Array:
    """A thin simplex magnifies rounding, so correct the weights by what they miss."""
    nodes, slopes = take(mesh.nodes, take(mesh.simplices, simplex)), take(mesh.slopes, simplex)

    def correct(_: Array, weights: Array) -> Array:
        return weights + dot(slopes[1:], y - nodes[0] - dot((nodes[1:] - nodes[:1]).T, weights))

    # Simplices may be thinner, beside the rounding, in float32.
    weights = lax.fori_loop(0, 3 if y.dtype == jnp.float32 else 2, correct, 0 * y)
    return jnp.concatenate([1 - weights.sum(keepdims=True), weights])


def _snapped(mesh: Mesh, x: Array, weights: Array, simplex: Array) -> Array:
    """On a face or a node, the vertices off it have no say at all."""
    vertices, slopes = take(mesh.simplices, simplex), take(mesh.slopes, simplex)
    rounding = jnp.minimum(dot(jnp.abs(slopes), mesh.blur), 32 * mesh.step.max())
    kept = jnp.where(jnp.abs(weights) <= rounding, 0, weights)
    weights = kept / (1 - (weights - kept).sum())
    on_node = jax.vmap(partial(_is_on, mesh, x))(vertices)
    own = highest(jnp.where(on_node, weights, -jnp.inf))
    return jnp.where(on_node.any(), jax.nn.one_hot(own, len(weights), dtype=x.dtype), weights)
