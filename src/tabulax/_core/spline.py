"""The method `"spline"`, and the two forms in which a table stores its solution."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tabulax._base.precision import float_dtype
from tabulax._core.coefficients import Basis
from tabulax._core.knot_axis import KnotAxis
from tabulax._kernels import spline
from tabulax._kernels.interpolate import blend_hermite, hermite_bulges, hermite_weights
from tabulax._kernels.methods import AxisOptions, Cubic, Method
from tabulax._kernels.row_reductions import with_rank
from tabulax._kernels.search import Row, take
from tabulax._kernels.segment_integrals import Piece, polynomial_integral
from tabulax._kernels.spline import Spacing
from tabulax._kernels.stencil import Stencil, surround


@dataclass(frozen=True)
class _WholeRow(Stencil):
    """A stencil of every position in a row."""

    near: Any = None  # the ends of the query's segment, after any one more of a wide stencil
    spacing: Any = None


class Spline(Method):
    """SciPy's `CubicSpline`, solved for each query. Where it can, a table stores the solution."""

    name = "spline"
    reach = spline.REACH
    is_local = False
    is_linear_in_values = True

    def basis(self, axis: KnotAxis, outer: bool, finite: bool) -> Basis:
        return _BSpline(axis) if outer and axis.complete else _Hermite(axis)

    def locate(
        self, row: Row, query: Any, options: AxisOptions, precision: Array, wide: bool
    ) -> Stencil:
        local = Cubic().locate(row, query, options, precision, wide)
        positions = row.clip(jnp.arange(max(row.width, 2), dtype=jnp.int32))
        spacing = options.spacing(row.knot(positions, local.t.dtype), 0, row.last)
        fields = local.defined, local.outside, local.t, local.widths
        return _WholeRow(positions, *fields, _segment_ends(local), spacing)

    def interpolate(self, stencil: Any, values: Any, differentiable: bool) -> Array:
        values = jnp.asarray(values)
        derivatives = spline.derivatives(stencil.spacing, values)
        near = ([take(array, k) for k in stencil.near] for array in (values, derivatives))
        return blend_hermite(*near, stencil.t, stencil.widths, differentiable)

    def contributes(self, stencil: Stencil) -> Any:
        distinct = jnp.diff(stencil.positions, prepend=-1) > 0
        return self.requires(stencil) | (distinct & (stencil.t != 0) & (stencil.t != 1))

    def requires(self, stencil: Any) -> Any:
        (left, right), number = stencil.near[-2:], jnp.arange(len(stencil.positions), dtype="int32")
        return ((number == left) & (stencil.t != 1)) | ((number == right) & (stencil.t != 0))

    def segments(self, spacing: Spacing, values: Array) -> tuple[Array, ...]:
        ends = values[:-1], values[1:]
        return *ends, *hermite_bulges(*ends, *spline.end_derivatives(spacing, values))

    def integral(self, piece: Piece, log_x: bool, log_y: bool) -> Array:
        return polynomial_integral(piece, log_x, log_y)


def _segment_ends(cubic: Stencil) -> list[Array]:
    """Drop the outermost neighbours of a local cubic's stencil."""
    return cubic.positions[1:-1]


class _Hermite(Basis):
    """A value and a derivative for each node, which suits ragged rows, jumps and holes."""

    neighbours = 4

    def solve(self, values: Array, finite: bool) -> Array:
        axis = self.axis
        if not axis.shared:
            lasts = axis.starts + axis.lengths - 1
            spacing = axis.options.spacing(axis.knots.astype(values.dtype), axis.starts, lasts)
            derivatives = spline.derivatives(spacing, values, finite)
        elif axis.children is None:
            derivatives = _along_shared(axis, values, finite)
        else:
            present = with_rank(axis.children >= 0, values.ndim)
            grid = jnp.where(present, take(values, jnp.maximum(axis.children, 0)), jnp.nan)
            on_grid = _along_shared(axis, grid, finite=False)
            nodes = jnp.zeros_like(values).at[axis.children]
            derivatives = nodes.add(on_grid, mode="drop", wrap_negative_indices=False)
        return jax.lax.collapse(jnp.stack([values, derivatives], axis=1), 0, 2)

    def locate(self, parent: Any, query: Any, wide: bool) -> Stencil:
        cubic = replace(self.axis, options=replace(self.options, method=Cubic()))
        stencil = cubic.locate(parent, query, wide)
        positions = [2 * end + k for end in _segment_ends(stencil) for k in (0, 1)]
        return replace(stencil, positions=positions)

    def child(self, parent: Any, position: Array) -> tuple[Array, Array | None]:
        if self.complete:
            return parent * (2 * self.axis.width) + position, None
        node, exists = self.axis.child(parent, position >> 1)
        return 2 * node + (position & 1), exists

    def combine(self, stencil: Stencil, values: Sequence[Array], differentiable: bool) -> Array:
        return blend_hermite(values[::2], values[1::2], stencil.t, stencil.widths, differentiable)

    def weights(self, stencil: Stencil) -> Any:
        return hermite_weights(stencil.t, stencil.widths)


def _along_shared(axis: KnotAxis, values: Array, finite: bool) -> Array:
    rows = _knots_first(axis, values)
    return _parents_first(spline.derivatives(_spacing(axis), rows, finite))


def _spacing(axis: KnotAxis) -> Spacing:
    return axis.options.spacing(axis.knots.astype(float_dtype()), 0, axis.row(0).last)


def _knots_first(axis: KnotAxis, values: Array) -> Array:
    return values.reshape(len(values) // axis.width, axis.width, *values.shape[1:]).swapaxes(0, 1)


def _parents_first(rows: Array) -> Array:
    return jax.lax.collapse(rows.swapaxes(0, 1), 0, 2)


class _BSpline(Basis):
    """Two more coefficients than knots. Derivatives would double a grid's size on each axis."""

    neighbours = 4

    @property
    def _count(self) -> int:
        return max(self.axis.width, 2) + 2

    def solve(self, values: Array, finite: bool) -> Array:
        row, rows = self.axis.row(0), _knots_first(self.axis, values)
        centred = spline.b_spline_coefficients(_spacing(self.axis), rows)
        positions = jnp.arange(-1, self._count - 1, dtype=jnp.int32)
        if self.options.wraps:
            return _parents_first(take(centred, positions % jnp.maximum(row.last, 1)))
        # Beyond each end is a coefficient that equals the value there.
        inside = with_rank(row.clip(positions) == positions, rows.ndim)
        within, beyond = (take(array, row.clip(positions)) for array in (centred, rows))
        return _parents_first(jnp.where(inside, within, beyond))

    def locate(self, parent: Any, query: Any, wide: bool) -> Stencil:
        row, log, outside = self.axis.row(0), self.options.log, self.options.outside
        near = surround(row, query, self.precision, log=log, outside=outside, before=2, after=2)
        positions = [near.positions[2] + k for k in range(4)]
        weights = spline.b_spline_weights(near.t, near.widths)
        return Stencil(positions, near.defined, near.outside, weights)

    def child(self, parent: Any, position: Array) -> tuple[Array, None]:
        return parent * self._count + position, None
