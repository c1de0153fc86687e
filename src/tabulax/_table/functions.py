"""The public functions of plain arrays: `interp`, `rebin` and `deposit`."""

from functools import partial
from typing import Any

import numpy as np
from jax import Array

from tabulax._arrays import RowContainer
from tabulax._base.errors import TableError
from tabulax._base.named_dims import leading, paired_dims
from tabulax._base.precision import float_dtype, precision_of
from tabulax._base.types import ArrayLike, Values
from tabulax._base.units import as_float, in_unit, unit_of
from tabulax._core.knot_axis import check_for_knots
from tabulax._core.options import as_axis_options
from tabulax._ops.broadcasting import in_rows, over_rows
from tabulax._ops.deposit import as_sigma, deposit_lines
from tabulax._ops.edges import as_edges
from tabulax._ops.interp import as_rows, check_rows, in_floats, interp_rows
from tabulax._ops.queries import as_label, as_number, check_broadcast
from tabulax._ops.rebin import rebin_batch


def interp(
    x: ArrayLike | RowContainer,
    xp: ArrayLike | RowContainer,
    fp: ArrayLike | RowContainer,
    row: ArrayLike | None = None,
    method: str = "linear",
    outside: str | float = "nan",
) -> Values:
    """Interpolate row `row` of `(xp, fp)` at `x`. Differentiable in `x`, `xp` and `fp`.

    Args:
        x: Where to interpolate. It broadcasts with `row`. A `Ragged` or a `Padded` gives rows
            like its own, each from the same row of `xp` unless `row` names others.
        xp: Knots, as a `Ragged`, a `Padded` or one plain row. Each row must be non-decreasing.
        fp: Values, with the same row lengths and any trailing shape.
        row: Row numbers; needed unless there is only one row. One that does not exist gives NaN.
        method: `"linear"`, `"nearest"`, `"pchip"`, `"cubic"`, `"spline"` or `"exact"`.
        outside: `"nan"`, `"clamp"`, `"extrapolate"`, `"wrap"` or a number.

    Returns:
        The values, with the shape of `x` and `row` followed by the trailing shape of `fp`.

    >>> xp = tx.Ragged.from_list([[0, 1], [0, 2, 4]])
    >>> fp = tx.Ragged.from_list([[0, 10], [5, 7, 1]])
    >>> tx.interp([0.5, 3.0], xp, fp, row=[0, 1]).tolist()
    [5.0, 4.0]
    """
    options = as_axis_options(method, outside)
    if options.method.is_line_list:
        raise TableError("lines are not interpolated: use tabulax.deposit")
    check_for_knots("xp", options)
    xp, fp = as_rows(xp, "xp"), as_rows(fp, "fp")
    check_rows(xp, fp, options)
    if row is None and len(xp) != 1:
        if not isinstance(x, RowContainer) or len(x) != len(xp):
            raise TableError(f"xp has {len(xp)} rows: choose one with row=")
        row = np.arange(len(xp))
    unit, precision = unit_of(xp.values), np.asarray(precision_of(xp.values), float_dtype())
    compute = partial(interp_rows, in_floats(xp, "xp"), in_floats(fp, "fp"), precision, options)

    def convert(name: str, query: Any) -> Any:
        if name == "row":
            return as_label(in_unit(query, None, name), name)
        return as_number(in_unit(query, unit, name), name)

    given = {"row": 0 if row is None else row, "x": x}
    queries = {name: in_rows(name, query, convert) for name, query in given.items()}
    if any(isinstance(query, RowContainer) for query in queries.values()):
        return over_rows(queries, compute)
    paired_dims(given)
    check_broadcast(queries)
    return compute(queries)


def rebin(edges: ArrayLike, totals: ArrayLike, new_edges: ArrayLike) -> Array:
    """Share each bin's total among new bins, in proportion to their overlap.

    Totals are conserved wherever the new bins cover the old. The result is differentiable in all
    three arguments; where edges coincide, from the right.

    Args:
        edges: The n + 1 non-decreasing edges of the old bins.
        totals: The amount in each old bin (not a density), along the last dimension.
        new_edges: Non-decreasing edges. A Quantity is converted to the unit of `edges`.

    Returns:
        The amount in each new bin. The leading dimensions of all three arguments broadcast.

    >>> tx.rebin([0, 1, 3, 7], [2, 8, 4], [0.5, 2, 7]).tolist()
    [5.0, 8.0]
    """
    arrays = {"edges": edges, "totals": totals, "new_edges": new_edges}
    paired_dims({name: leading(array) for name, array in arrays.items()})
    unit = unit_of(edges)
    edges = as_edges(edges, unit, batched=True)
    new_edges = as_edges(new_edges, unit, "new_edges", batched=True)
    totals = as_float(totals, "totals", unit_of(totals))
    if totals.shape[-1:] != (edges.shape[-1] - 1,):
        raise TableError(
            f"{edges.shape[-1]} edges need {edges.shape[-1] - 1} totals along the last dimension, "
            f"but totals has shape {totals.shape}"
        )
    shapes = [array.shape[:-1] for array in (edges, totals, new_edges)]
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        raise TableError(f"the leading shapes {shapes} do not broadcast") from None
    return rebin_batch(edges, totals, new_edges)


def deposit(
    positions: ArrayLike, strengths: ArrayLike, edges: ArrayLike, sigma: ArrayLike = 0.0
) -> Array:
    """Put sharp or Gaussian lines into bins.

    Each line touches only the bins near it, whatever its width. Gaussians are differentiable in
    position, strength, width and edges. A sharp line stays whole in its bin, but its derivatives
    in position and edges are those of a line spread over the neighbouring bins.

    Args:
        positions: The centre of each line, in any order. A Quantity is converted to the unit of
            `edges`. A sharp line on an edge belongs to the bin on its right.
        strengths: The total flux of each line, or one for all. A line of zero strength is
            ignored, whatever its position, so it can serve as padding.
        edges: The n + 1 edges of n bins. They may repeat, but not decrease.
        sigma: The Gaussian standard deviation, for all lines or for each; zero for a sharp line.

    Returns:
        The flux in each bin, as plain numbers in the unit of `strengths`. Flux beyond the edges
        is dropped. Every bin is NaN if a line is NaN, or if traced edges decrease or a traced
        width is negative.

    Raises:
        TableError: If shapes or units disagree, the edges decrease, or a width is negative.

    >>> tx.deposit([0.5, 2.5, 2.7], [1, 2, 3], [0, 1, 2, 3]).tolist()
    [1.0, 0.0, 5.0]
    """
    paired_dims({"positions": positions, "strengths": strengths, "sigma": sigma})
    unit = unit_of(edges)
    edges = as_edges(edges, unit)
    positions = as_float(positions, "positions", unit)
    strengths = as_float(strengths, "strengths", unit_of(strengths))
    sigma = as_float(sigma, "sigma", unit)
    _check_shapes(positions, strengths, sigma)
    return deposit_lines(positions, strengths, edges, as_sigma(sigma))


def _check_shapes(positions: Array, strengths: Array, sigma: Array) -> None:
    if positions.ndim > 1:
        raise TableError(
            f"positions must be one list, but have shape {positions.shape}: "
            "flatten them, or use jax.vmap for a spectrum per list"
        )
    for name, array in {"strengths": strengths, "sigma": sigma}.items():
        if array.shape not in ((), (1,), (positions.size,)):
            raise TableError(
                f"{name} must be one number or one for each of the {positions.size} positions, "
                f"but has shape {array.shape}"
            )
