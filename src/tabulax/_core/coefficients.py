"""The coefficients that a table stores for its methods that are not local.

Such a method makes a result depend on every node of an axis. In terms of coefficients, a spline
needs only four, and radial functions need no solve. A *basis* stands in for the axis in a lookup,
and reads them.

The last axis may always have a basis. An outer axis may if the axes inside it are a complete grid
with methods that are linear in the values, and its coefficients hold if all values are finite.
Any other axis is solved for each query, from the results of all its child nodes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tabulax._base.arrays import is_traced
from tabulax._base.compiled import compiled
from tabulax._base.precision import float_dtype
from tabulax._core.axis import Axis
from tabulax._core.table_data import TableData
from tabulax._kernels.safe_math import weighted_sum
from tabulax._kernels.stencil import Stencil


@dataclass(frozen=True)
class Basis:
    """As much of an `Axis` as a lookup uses, with a coefficient for each child node."""

    axis: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(self.axis, name)

    def solve(self, values: Array, finite: bool) -> Array:
        """Turn the values of the axis's child nodes, along the first dimension, to coefficients."""
        raise NotImplementedError

    def combine(self, stencil: Stencil, values: Sequence[Array], differentiable: bool) -> Array:
        """A stencil's `t` holds the weights, unless a subclass says otherwise."""
        return weighted_sum(jnp.asarray(stencil.t), jnp.asarray(values))

    def weights(self, stencil: Stencil) -> Any:
        return stencil.t


def is_local(axis: Any) -> bool:
    """Tell whether an axis or a basis has weights that need no solve."""
    return isinstance(axis, Basis) or axis.options.method.is_local


def _bases(axes: Sequence[Axis], finite: bool) -> dict[int, Basis]:
    """Choose the axes that have a basis, from the last one outward."""
    bases: dict[int, Basis] = {}
    for depth, axis in reversed(list(enumerate(axes))):
        method = axis.options.method
        if basis := method.basis(axis, depth < len(axes) - 1, finite):
            bases[depth] = basis
        if not (finite and axis.complete and method.is_linear_in_values):
            break
    return bases


def _needs_finite(table: TableData) -> bool:
    """Tell whether a table's coefficients hold only if it is `all_finite`."""
    return _bases(table.axes, True).keys() != _bases(table.axes, False).keys()


def may_not_hold(table: TableData) -> bool:
    """Tell whether a lookup must choose, by `all_finite`, whether to use the coefficients."""
    return table.may_have_nonfinite and _needs_finite(table)


def nodes_read(table: TableData) -> int:
    """Count the most nodes or coefficients that a lookup reads."""
    bases = _bases(table.axes, finite=not may_not_hold(table))
    return math.prod(bases.get(depth, axis).neighbours for depth, axis in enumerate(table.axes))


def with_coefficients(table: TableData) -> TableData:
    """Bring the coefficients up to date with the values and the options."""
    if not _bases(table.axes, True):
        return replace(table, coefficients=(), all_finite=None)
    plain = replace(table, fixed={}, summed={}, fixed_dims=(), coefficients=(), all_finite=None)
    if is_traced(plain):
        coefficients, all_finite = _solve_stack(plain)
    else:
        with jax.ensure_compile_time_eval():
            coefficients, all_finite = _solve_stack(plain)
    return replace(table, coefficients=coefficients, all_finite=all_finite)


@compiled
def _solve_stack(table: TableData) -> tuple[tuple[Array, ...], Array]:
    if table.batch_shape:
        return jax.vmap(_solve_stack)(table)
    all_finite = jnp.stack([jnp.isfinite(values).all() for values in table.values]).all()
    finite = _needs_finite(table) or not table.may_have_nonfinite
    return _solve(table, _bases(table.axes, True), finite), all_finite


def _solve(table: TableData, bases: dict[int, Basis], finite: bool) -> tuple[Array, ...]:
    def of_column(index: int) -> Array:
        values = table.buffer(index).astype(float_dtype())
        trailing, parents = values.shape[1:], len(values)
        for depth in reversed(range(min(bases), len(table.axes))):
            if depth in bases:
                values = bases[depth].solve(values, finite)
            if depth > min(bases):
                parents //= table.knot_axes[table.axes[depth].name].width
                values = values.reshape(parents, len(values) // parents, *values.shape[1:])
        nodes = math.prod(values.shape[: values.ndim - len(trailing)])
        return values.reshape(nodes, *trailing)

    return tuple(map(of_column, range(len(table.values))))


def on_coefficients(table: TableData) -> TableData:
    """Give a table for lookups alone, whose values are the stored coefficients."""
    if _needs_finite(table):
        table = replace(table, metadata=replace(table.metadata, has_nonfinite=False), checked=0)
    return _with_bases(table, _bases(table.axes, True), table.coefficients)


def despite_holes(table: TableData) -> TableData:
    """As `on_coefficients`, where they do not hold."""
    bases = _bases(table.axes, False)
    return _with_bases(table, bases, _solve(table, bases, False)) if bases else table


def _with_bases(table: TableData, bases: dict[int, Any], values: tuple[Array, ...]) -> TableData:
    axes = tuple(bases.get(depth, axis) for depth, axis in enumerate(table.axes))
    return replace(table, axes=axes, values=values, node_rank=1, coefficients=(), all_finite=None)
