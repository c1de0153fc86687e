"""`from_unit`: the unit cube, mapped onto a table's domain."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tabulax._base.arrays import is_traced
from tabulax._base.compiled import compiled
from tabulax._base.derivatives import with_derivative
from tabulax._base.errors import TableError, listing
from tabulax._base.named_dims import paired_dims
from tabulax._base.offsets import offsets_of
from tabulax._base.units import in_unit
from tabulax._core.host_table import HostTable, node_coordinates, unpack
from tabulax._core.knot_axis import HostKnots, KnotAxis
from tabulax._core.table_data import TableData
from tabulax._kernels.methods import Method
from tabulax._kernels.safe_math import between, distance
from tabulax._ops import matching
from tabulax._ops.profile import common_range, contributing_rows, down_to, row_ends
from tabulax._ops.queries import as_number, check_broadcast
from tabulax._ops.walk import Point, at_each_point

_WHY = "a sampler would give a wrong posterior with no warning"


def from_unit(table: TableData, given: Mapping[str, Any]) -> tuple[dict[str, Array], Array]:
    for name in given:
        table.single("sample").axis(name)
    _check_axes(table)
    missing = [name for name in table.free if name not in given]
    if missing:
        raise TableError(f"no fraction for {listing(missing)}: the axes are {listing(table.free)}")
    paired_dims(given, table.fixed_dims)
    fractions = {}
    for name, fraction in given.items():
        what = f"the fraction for {name!r}"
        fractions[name] = as_number(in_unit(fraction, None, what), what)
    check_broadcast({**table.fixed, **fractions})
    if not is_traced(table.axes):
        _check_continuous(table)
    if is_traced(table):
        holes = _has_holes(table)  # which cannot be refused here
        fractions = {name: jnp.where(holes, jnp.nan, x) for name, x in fractions.items()}
    point, log_jacobian = _from_unit(table, fractions)
    return {name: point[name] for name in table.free}, log_jacobian


def _check_axes(table: TableData) -> None:
    matching.check_unsummed(table, "sample")
    for name in table.free:
        axis = table.knot_axes.get(name)
        if axis is None or table.is_line_list:
            raise TableError("from_unit needs axes with knots, not scattered points or lines")
        if axis.options.method.is_label or axis.width == 1:
            raise TableError(f"axis {name!r} has no range to sample: fix it with at()")
    if not table.free or (table.is_aligned and table.last.name not in table.free):
        raise TableError(f"from_unit needs {table.names[-1]!r} to be free: give at() other axes")


def _has_holes(table: TableData) -> Any:
    found = [jnp.isnan(values).any() for values in table.values if table.may_have_nonfinite]
    for axis in table.knot_axes.values():
        if axis.children is not None and not axis.options.method.is_label:
            found.append(jnp.array(True))
    return jnp.stack(found).any() if found else False


def _check_continuous(table: TableData) -> None:
    host = unpack(table)
    for axis in host.knot_axes.values():
        if axis.present is not None and not axis.present.all() and not axis.options.method.is_label:
            raise TableError(
                f"the table has holes along {axis.name!r}, where {_WHY}: use fill_holes(), "
                "select() a part without them, or align() rows that only end apart"
            )
        if (
            axis.lengths is None
            or axis.options.method.is_label
            or _moves_smoothly(table, axis.name)
        ):
            continue
        if not _end_together(host, axis):
            remedy = "select() the range that they share, or resample() them"
            if axis.alignment:
                remedy = 'align with ends="clamp", and interpolate the other axes'
            elif axis is host.axes[-1]:
                remedy = f"match them with align({axis.name!r}, by=...)"
            raise TableError(
                f"the rows of {axis.name!r} end apart, so its bounds jump, and {_WHY}: {remedy}"
            )
    if host.metadata.has_nonfinite:
        for name, values in zip(host.metadata.names, host.values, strict=True):
            if not is_traced(values) and np.isnan(values).any():
                raise TableError(
                    f"column {name!r} has holes, where {_WHY}: leave it out with table[columns], "
                    "use fill_holes() before any align(), or select() a part without them"
                )


def _moves_smoothly(table: TableData, name: str) -> bool:
    """Whether an axis's bounds are continuous, wherever its rows end."""
    steps = any(_steps(axis.options.method) for axis in table.axes)
    return name == table.axes[-1].name and matching.is_clamped(table) and not steps


def _steps(method: Method) -> bool:
    return method.selects and method.interpolates


def _end_together(host: HostTable, axis: HostKnots) -> bool:
    """Whether all rows of an axis have one range. Rows under different labels never meet."""
    depth = [own.name for own in host.axes].index(axis.name)
    assert axis.lengths is not None
    if not axis.lengths.all():
        return False
    offsets = offsets_of(axis.lengths)
    labels = [
        coordinates
        for name, coordinates in node_coordinates(host.axes[:depth]).items()
        if name in host.knot_axes and host.knot_axes[name].options.method.is_label
    ]
    first = np.zeros(len(axis.lengths), np.int64)
    if labels:
        _, firsts, group = np.unique(labels, axis=1, return_index=True, return_inverse=True)
        first = firsts[group.ravel()]
    nearest = any(_steps(own.options.method) for own in host.knot_axes.values())
    knots = axis.knots if axis.keys is None or nearest else axis.keys
    ends = np.stack([knots[offsets[:-1]], knots[offsets[1:] - 1]])
    log = axis.options.log and knots is axis.knots
    return bool((np.abs(ends - ends[:, first]) <= _tolerance(axis.precision, ends, log)).all())


def _tolerance(precision: Any, ends: Any, log: bool) -> Any:
    return 64 * precision * (abs(ends) if log else abs(ends).max())


@compiled
def _from_unit(table: TableData, fractions: Point) -> tuple[dict[str, Array], Array]:
    def at_point(given: Point) -> tuple[dict[str, Array], Array]:
        point, terms = dict(given), []
        for name in table.free:
            axis, fraction = table.knot_axes[name], given[name]
            low, high = _range(table, axis, point)
            valid = (fraction >= 0) & (fraction <= 1)
            x = between(low, high, jnp.where(valid, fraction, 0), axis.options.log)
            x = with_derivative(jnp.clip(x, low, high), x)
            point[name] = jnp.where(valid, x, jnp.nan)
            terms.append(jnp.where(valid, jnp.log(distance(low, high, axis.options.log)), jnp.nan))
            if axis.options.log:
                terms.append(jnp.log(x))
        return {name: point[name] for name in table.free}, sum(terms[1:], terms[0])

    return at_each_point(table, fractions, at_point)


def _range(table: TableData, axis: KnotAxis, point: Point) -> tuple[Array, Array]:
    """An axis's bounds at a point. Traced rows cannot be refused, so where they jump it is NaN."""
    if axis.shared:
        low, high = row_ends(axis, jnp.zeros(1, jnp.int32))
        return low[0], high[0]
    nodes, contributes, *_ = contributing_rows(down_to(table, axis.name), point)
    ends = row_ends(axis.keys or axis, nodes)
    low, high = common_range(*ends, contributes)
    joint = jnp.stack(common_range(*ends, contributes, joint=True))
    tolerance = _tolerance(axis.precision, joint, (axis.keys or axis).options.log)
    together = (jnp.abs(jnp.stack([low, high]) - joint) <= tolerance).all()
    if axis.alignment:
        low, high = matching.aligned_range(table, point)
        together = (together | matching.is_clamped(table)) & (low <= high)
    return jnp.where(together, low, jnp.nan), jnp.where(together, high, jnp.nan)
