"""Scattered points as a table's first axis, joined by radial basis functions.

The interpolant is a thin-plate spline around each point, plus a plane, on axes scaled to 0..1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import lu_solve

from tabulax._base.arrays import to_device
from tabulax._base.errors import TableError, listing
from tabulax._base.precision import X64, cast, float_dtype
from tabulax._core.axis import STATIC, Capacity
from tabulax._core.coefficients import Basis
from tabulax._core.points import PointAxes
from tabulax._core.spline import Spline
from tabulax._kernels.methods import AxisOptions, Method
from tabulax._kernels.safe_math import distance, divide, weighted_sum
from tabulax._kernels.stencil import Stencil

MAX_POINTS = 8192  # a table holds a matrix of this many squared: 0.5 GB in float64
_MAX_CONDITION = 1e14
_MAX_ROUNDING = 1e-3  # of the largest value


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RadialAxes(PointAxes):
    """Every point is a neighbour of every query. A stencil's `t` holds the basis functions."""

    log_scale: tuple[bool, ...] = field(metadata=STATIC)
    nodes: Array
    scaled: Array  # the same, from 0 to 1, with a row for each coordinate
    box: Array  # the minimum and the maximum of each coordinate
    real: Array  # false for padding
    factors: tuple[Array, Array]  # of the matrix of the basis functions at the points, for LU

    @classmethod
    def of(
        cls,
        names: tuple[str, ...],
        options: AxisOptions,
        log: tuple[bool, ...],
        points: np.ndarray,
        size: int = 0,
    ) -> Self:
        """Factorise the system of distinct points (n, d), padded to `size` of them."""
        count, rank = points.shape
        size = max(size, count)
        if not rank < count <= MAX_POINTS:
            raise TableError(
                f"method 'rbf' takes from {rank + 1} to {MAX_POINTS:,} points on {rank} axes, not "
                f"{count:,}: its time grows as the cube of their number"
            )
        columns = [cast(x, f"axis {name!r}") for name, x in zip(names, points.T, strict=True)]
        nodes = np.pad(np.stack(columns, axis=1), [(0, size - count), (0, 0)], mode="edge")
        scaled = np.array(nodes.T, np.float64)
        scaled[list(log)] = np.log(scaled[list(log)])
        for name, x in zip(names, scaled, strict=True):
            if not np.isfinite(x).all() or not np.ptp(x):
                raise TableError(f"axis {name!r} needs finite coordinates that are not all equal")
            x[:] = (x - x.min()) / np.ptp(x)
        real = np.arange(size) < count
        lu, pivots = _factorise(scaled, real, names)
        box, dtype = np.stack([nodes.min(axis=0), nodes.max(axis=0)]), float_dtype()
        leaves = nodes, scaled.astype(dtype), box, real, (lu.astype(dtype, copy=False), pivots)
        return cls(names, options, log, *to_device(leaves))

    @property
    def points(self) -> Array:
        return self.nodes

    @property
    def log(self) -> tuple[bool, ...]:
        return self.log_scale

    @property
    def neighbours(self) -> int:
        return len(self.real)

    def capacity(self) -> Capacity:
        return Capacity(int(np.asarray(self.real).sum()))

    def padded(self, capacity: Capacity) -> Self:
        if capacity.knots == len(self.real):
            return self
        points = np.asarray(self.nodes)[np.asarray(self.real)]
        return self.of(self.names, self.options, self.log, points, capacity.knots)

    def prepare(self, queries: Sequence[Array]) -> Any:
        return tuple(jnp.broadcast_arrays(*queries))

    def locate(self, parent: Any, prepared: Any, wide: bool) -> Stencil:
        outside, place = self.options.outside, []
        known = inside = jnp.ones((), bool)
        for x, (low, high), log in zip(
            prepared, self.box.T.astype(float_dtype()), self.log, strict=True
        ):
            step = jnp.finfo(x.dtype).eps * jnp.abs(jax.lax.stop_gradient(x))
            within = (x + step >= low) & (x - step <= high) & jnp.isfinite(x)
            usable = within
            if outside == "extrapolate":
                usable = jnp.isfinite(x) & ((x > 0) | (not log))
            known &= usable if outside == "extrapolate" else ~jnp.isnan(x)
            inside &= within
            x = jnp.where(usable, x, jnp.where(x > high, high, low))
            place.append(divide(distance(low, x, log), distance(low, high, log)))
        defined = known if outside in ("clamp", "extrapolate") else inside
        basis = _basis(jnp, self.scaled.astype(float_dtype()), self.real, place)
        positions = jnp.arange(len(self.real), dtype=jnp.int32)
        return Stencil(positions, defined, known & ~defined, basis)

    def solve(self, values: Any) -> Array:
        """Find the basis functions' coefficients from a value for each point."""
        columns = jnp.where(self.real[:, None], values.reshape(len(values), -1), 0)
        columns = jnp.pad(columns, [(0, len(self.names) + 1), (0, 0)])
        return self._solved(columns).reshape(len(columns), *values.shape[1:])

    def _solved(self, right_side: Array) -> Array:
        lu, pivots = self.factors
        return lu_solve((lu.astype(right_side.dtype), pivots), right_side)

    def combine(self, stencil: Stencil, values: Any, differentiable: bool) -> Array:
        return weighted_sum(self.weights(stencil), jnp.asarray(values))

    def weights(self, stencil: Stencil) -> Array:
        # The matrix is symmetric, so the same solve gives the weight of each point's value.
        return jnp.where(self.real, self._solved(stencil.t)[: len(self.real)], 0)

    def contributes(self, stencil: Stencil) -> Array:
        return self.real


class Rbf(Method):
    """SciPy's `RBFInterpolator`: thin-plate splines around scattered points, and a plane."""

    name = "rbf"
    point_axes = RadialAxes
    is_local = False
    is_linear_in_values = True

    @property
    def on_knots(self) -> Method:
        return Spline()

    def basis(self, axis: RadialAxes, outer: bool, finite: bool) -> Basis | None:
        return _RadialBasis(axis) if finite else None

    def check_values(self, axis: RadialAxes, values: np.ndarray, name: str) -> None:
        """Refuse values whose coefficients are so large that their sum is lost in rounding."""
        if not np.isfinite(values).all():
            raise TableError(
                f"method 'rbf' needs every point's values, but {name!r} is not finite at point "
                f"{np.argwhere(~np.isfinite(values))[0, 0]}: leave such points out"
            )
        sizes = np.abs(values).max(axis=0)
        scaled = values / np.where(sizes > 0, sizes, 1)
        coefficients = axis.solve(np.pad(scaled, [(0, axis.neighbours - len(values)), (0, 0)]))
        rounding = np.finfo(float_dtype()).eps * np.linalg.norm(coefficients, axis=0).max(initial=0)
        if not rounding <= _MAX_ROUNDING:
            remedy = f"use {X64}" if float_dtype() == np.float32 else "drop near-duplicate points"
            raise TableError(
                f"the system of method 'rbf' is too ill-conditioned for {float_dtype()}, where "
                f"rounding would be {rounding:.1e} of the largest value of {name!r}: {remedy}"
            )


class _RadialBasis(Basis):
    """A coefficient for each basis function."""

    complete = True

    def solve(self, values: Array, finite: bool) -> Array:
        return self.axis.solve(values)

    def locate(self, parent: Any, query: Any, wide: bool) -> Stencil:
        stencil = self.axis.locate(parent, query, wide)
        return replace(stencil, positions=jnp.arange(len(stencil.t), dtype=jnp.int32))


def _basis(xp: Any, scaled: Any, real: Any, place: Any) -> Any:
    """Evaluate every basis function, along a new last dimension."""
    squared = sum((x[..., None] - nodes) ** 2 for x, nodes in zip(place, scaled, strict=True))
    splines = squared * xp.log(xp.where(real & (squared > 0), squared, 1)) / 2
    plane = xp.stack([xp.ones_like(place[0]), *(x - 0.5 for x in place)], axis=-1)
    return xp.concatenate([splines, plane], axis=-1)


def _factorise(scaled: np.ndarray, real: np.ndarray, names: Sequence[str]) -> tuple[Any, Any]:
    from scipy.linalg import lapack

    size = len(real)
    matrix = np.zeros((size + len(names) + 1,) * 2, order="F")
    for rows in np.array_split(np.flatnonzero(real), size // 512 + 1):
        matrix[rows] = _basis(np, scaled, real, scaled[:, rows])
    matrix[size:, :size] = matrix[:size, size:].T
    padding = np.flatnonzero(~real)
    matrix[padding, padding] = 1
    norm = lapack.dlange("1", matrix)
    lu, pivots, _ = lapack.dgetrf(matrix, overwrite_a=True)
    if not lapack.dgecon(lu, norm)[0] * _MAX_CONDITION > 1:
        raise TableError(
            f"the system of method 'rbf' on {listing(names)} is ill-conditioned: "
            f"{_cause(scaled.T[real])}"
        )
    return lu, pivots


def _cause(points: np.ndarray) -> str:
    from scipy.spatial import KDTree

    spread = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    gaps, nearest = KDTree(points).query(points, [2])
    first = int(gaps.argmin())
    if spread[-1] / spread[0] < gaps.min():
        return "the points lie on a line or a plane, so leave out an axis that others determine"
    return (
        f"points {first} and {nearest[first, 0]} are only {gaps.min():.1e} of the axes' ranges "
        "apart, so drop such near-duplicates, or spread the points out with a log scale"
    )
