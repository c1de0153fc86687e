"""A table whose last axis is a list of lines, put into bins."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from tabulax._base.arrays import power_of_two
from tabulax._base.compiled import compiled
from tabulax._base.derivatives import jvp_of_moving, with_jvp
from tabulax._base.errors import TableError
from tabulax._base.precision import float_dtype
from tabulax._base.units import in_unit
from tabulax._core.axis import STATIC
from tabulax._core.knot_axis import KnotAxis
from tabulax._core.table_data import TableData
from tabulax._kernels import lines
from tabulax._kernels.chunks import sum_over_chunks
from tabulax._kernels.lines import FLUX, SHARP, Term
from tabulax._kernels.row_reductions import with_rank
from tabulax._kernels.safe_math import exp, finite_or
from tabulax._kernels.search import Row, take
from tabulax._ops.deposit import as_sigma
from tabulax._ops.edges import as_edges
from tabulax._ops.edit import without_column
from tabulax._ops.integrate import check_closed_form, each_curve, over_rows
from tabulax._ops.profile import last_axis
from tabulax._ops.walk import Walk

SMALLEST_CHUNK, LARGEST_CHUNK = 2048, 16384  # lines
SAMPLES = 32

Terms = list[dict[Term, Array]]  # for each column


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Groups:
    """Puts lines into `count` spectra, along a last dimension: that of `of_kind[kind]` for each."""

    kinds: Array  # a column of whole numbers
    of_kind: Array
    count: int = field(metadata=STATIC)


class LineRow(NamedTuple):
    """One row's lines. `sigma` is None, one width, or one for each node of the table."""

    table: TableData
    node: Array
    sigma: Array | None
    groups: Groups | None


def prepared(table: TableData, sigma: Any, edges: Any) -> tuple[TableData, Array | None, Array]:
    """Check the arguments of `deposit`. A column that `sigma` names is taken out of the table."""
    unit = table.unit(last_axis(table, "deposit").name)
    if isinstance(sigma, str):
        table, sigma = without_column(table, sigma, unit)
    else:
        sigma = in_unit(sigma, unit, "sigma")
    check_closed_form(table, "deposit")
    nodes = table.values[0].shape[: table.node_rank]
    if sigma.shape not in ((), nodes):
        raise TableError(f"sigma must be one number or have shape {nodes}, not {sigma.shape}")
    return table, as_sigma(sigma), as_edges(edges, unit)


@compiled(static_argnames="all_broad")
def deposit(
    table: TableData,
    edges: Array,
    sigma: Array | None,
    doppler: Array | None,
    all_broad: bool = False,
    groups: Groups | None = None,
) -> list[Array]:
    """Each column's lines in bins. `all_broad` promises that every line has a width."""
    edges = edges.astype(float_dtype())
    doppler = None if doppler is None else doppler.astype(edges.dtype)
    all_sharp = sigma is None and doppler is None
    terms = (FLUX,) if all_sharp or all_broad else (FLUX, SHARP)
    unbound = replace(table, fixed={}, summed={})

    def with_sharp_derivatives(flux: Array, sharp: Array) -> Array:
        return lines.with_sharp_derivatives({FLUX: flux, SHARP: sharp}, edges)

    def of_row(node: Array) -> list[Array]:
        cuts = lax.stop_gradient(edges) if all_sharp else edges
        columns = _with_derivatives(terms)(LineRow(unbound, node, sigma, groups), cuts, doppler)
        if all_broad:
            return [column[FLUX] for column in columns]
        return [each_curve(with_sharp_derivatives, c[FLUX], c.get(SHARP, c[FLUX])) for c in columns]

    # Lines have no height for a number to stand for; but zero plainly means none.
    how = Walk(of_row, lambda fill: [fill and math.nan] * len(table.values))
    return over_rows(table, how, table.last.width + len(edges))


def _binned(
    terms: tuple[Term, ...], source: LineRow, edges: Array, doppler: Array | None, reversible: bool
) -> Terms:
    table, node, sigma, groups = source
    axis, row = table.last, table.last.row(node)
    # A row pays for whole chunks, and each chunk for all the edges.
    size = min(power_of_two(len(axis.knots) // len(axis.lengths)) // 2, power_of_two(len(edges)))
    size = min(max(size, SMALLEST_CHUNK), LARGEST_CHUNK)
    widest = _widest(axis, node, sigma, size) if sigma is not None and sigma.ndim else sigma
    low, high = lines.sources(edges[0], edges[-1], widest, doppler)
    first, count = _around(row, low, high)

    def of_chunk(steps: Array) -> Terms:
        nodes, exists = axis.child(node, row.clip(first + steps))
        positions = row.knot(first + steps, edges.dtype)
        used = (steps < count) & (True if exists is None else exists)
        used &= (positions >= low) & (positions < high)  # any other is ignored, even if it is NaN
        positions = jnp.where(used, positions, jnp.nan)
        widths = sigma if sigma is None or not sigma.ndim else take(sigma.ravel(), nodes)
        spectra = None
        if groups is not None:
            kinds = take(groups.kinds.ravel(), nodes).astype(jnp.int32)
            spectra = take(groups.of_kind, kinds), groups.count

        def of_strengths(strengths: Array) -> dict[Term, Array]:
            if strengths.ndim > 1:
                return jax.vmap(of_strengths, in_axes=-1, out_axes=-1)(strengths)
            strengths = jnp.where(used, strengths, 0)
            return lines.deposit(positions, strengths, edges, widths, doppler, terms, spectra)

        stored = (
            take(table.buffer(k), nodes).astype(edges.dtype) for k in range(len(table.values))
        )
        pairs = zip(table.columns, stored, strict=True)
        return [of_strengths(exp(values) if column.log else values) for column, values in pairs]

    return sum_over_chunks(of_chunk, count, axis.width, size, reversible)


def _widest(axis: KnotAxis, node: Array, sigma: Array, size: int) -> Array:
    """The maximum `sigma` of a row's lines; infinite if one is not a width."""
    row, sigma = axis.row(node), lax.stop_gradient(sigma).ravel()
    steps = jnp.arange(min(size, axis.width), dtype=jnp.int32)

    def widths(first: Any) -> Array:
        found = take(sigma, axis.child(node, row.clip(first + steps))[0])
        return jnp.where(found >= 0, found, jnp.inf)

    def widen(chunk: Array, widest: Array) -> Array:
        return jnp.maximum(widest, widths(chunk * size))

    chunks = lax.div(row.length + (size - 1), jnp.int32(size))
    return lax.fori_loop(jnp.int32(0), chunks, widen, jnp.zeros_like(widths(0))).max()


def _around(row: Row, low: Array, high: Array) -> tuple[Array, Array]:
    """The start and length of a stretch that has all of a row's lines from `low` to `high`."""
    # Two rounds of samples leave a few lines too many, which cost less than the steps of a search.
    steps, ends = jnp.arange(1, SAMPLES + 1, dtype=jnp.int32)[None, :], jnp.zeros(2, jnp.int32)
    stride = row.length
    for _ in range(2):
        stride = lax.div(stride, jnp.int32(SAMPLES)) + 1
        samples = row.knot(ends[:, None] + stride * steps, low.dtype)
        ends += stride * jnp.stack([samples[0] < low, samples[1] <= high]).sum(1, jnp.int32)
    first, last = jnp.minimum(ends[0], row.length), jnp.minimum(ends[1] + stride, row.length)
    return first, last - first


def _with_derivatives(terms: tuple[Term, ...]) -> Any:
    return with_jvp(partial(_binned, terms, reversible=False), partial(_jvp, terms))


def _jvp(terms: tuple[Term, ...], primals: Any, tangents: Any) -> Any:
    """The flux below an edge depends on no other edge, and `doppler` is one number.

    So where only those move, the pass that bins the lines finds every derivative too, and a
    gradient does not go back over them. A term's derivatives are further terms, so this serves
    every order.
    """
    (_, edges, doppler), (of_lines, of_edges, of_doppler) = primals, tangents
    if jax.tree.leaves(of_lines):
        return jvp_of_moving(partial(_binned, terms, reversible=True), primals, tangents)
    changes = {} if of_edges is None else {(1, 0): of_edges}
    if of_doppler is not None:
        unit = lines.doppler_unit(doppler)
        changes[0, 1] = (finite_or(doppler) / unit * (of_doppler / unit))[None]
    smooth = [term for term in terms if term != SHARP]
    needed = {*terms, *((k + i, m + j) for k, m in smooth for i, j in changes)}
    columns = _with_derivatives(tuple(sorted(needed)))(*primals)

    def change(column: dict[Term, Array], k: int, m: int) -> Array:
        if (k, m) == SHARP:
            return jnp.zeros_like(column[SHARP])
        shape = (len(edges), *column[FLUX].shape[1:])
        parts = (column[k + i, m + j] * with_rank(c, len(shape)) for (i, j), c in changes.items())
        at_edges = sum(parts, jnp.zeros_like(column[FLUX], shape=shape))
        return jnp.diff(at_edges, axis=0) if (k, m) == FLUX else at_edges

    values = [{term: column[term] for term in terms} for column in columns]
    return values, [{term: change(column, *term) for term in terms} for column in columns]
