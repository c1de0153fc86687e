"""`from_points`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tabulax._arrays import RowContainer
from tabulax._base.errors import TableError, listing
from tabulax._base.types import ArrayLike, ColumnsLike, MethodOption, OutsideOption, ScaleOption
from tabulax._build import axes as build
from tabulax._build.columns import as_mapping, finish, read_records, sort_records
from tabulax._build.plan import Options, value_columns
from tabulax._build.triangulate import triangulate
from tabulax._core.axis import HostAxis
from tabulax._core.points import common_options
from tabulax._core.resolution import check_resolved
from tabulax._core.scattered import ScatteredAxes
from tabulax._kernels.methods import AxisOptions, Exact, Linear
from tabulax._ops.edit import check_distinct
from tabulax._table.table import Table

_POINT = "point number"


def from_points(
    points: ColumnsLike,
    values: ArrayLike | RowContainer | Mapping[str, ArrayLike | RowContainer],
    *,
    missing: str | Mapping[str, str] = "skip",
    method: MethodOption = "linear",
    outside: OutsideOption = "nan",
    scale: ScaleOption = "linear",
    layout: str = "offsets",
    units: Mapping[str, Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> Table:
    """Build a table on scattered points, such as a Latin hypercube of simulations.

    Each axis is scaled to its range first, after taking logs where `scale` asks.

    Args:
        points: The coordinates by axis. Further entries that hold a row for each point (a
            `Ragged`, say) are inner axes, so that each point has its own curve.
        values: An array or a dict of arrays with an entry for each point; with inner axes, a row.
        missing: As for `from_columns`, on the inner axes.
        method: `"linear"` in each simplex of the Delaunay triangulation, on 2 to 4 axes; or
            `"rbf"`, which is smooth and takes up to 8,192 points on any number of axes. A mapping
            may also give the inner axes' methods.
        outside: As for `from_columns`. It applies beyond the points' hull or, with `"rbf"`,
            beyond the range of any axis.
        scale: As for `from_columns`.
        layout: As for `from_columns`.
        units: Units by name. An array that has a unit of its own is converted.
        attrs: Metadata that stays with the table.

    Returns:
        The table.

    >>> t = tx.from_points({"x": [0, 1, 0], "y": [0, 0, 1]}, [0, 4, 8])
    >>> float(t(x=0.25, y=0.25))
    3.0
    """
    points = as_mapping(points)
    columns, single_array = value_columns(values)
    check_distinct([*points, *columns])
    given = Options(method, outside, scale, layout, units, attrs)
    named = "values" if single_array else list(columns)
    plan, records = read_records(points | columns, list(points), named, given)
    names = [name for name in points if name in records.single]
    by_axis = {name: plan.axis_options[name] for name in names}
    smooth = any(options.method.is_scattered for options in by_axis.values())
    if names != list(points)[: len(names)] or not (smooth or 2 <= len(names) <= 4):
        raise TableError(
            'scattered points need 2 to 4 axes, or any number with method="rbf", listed before '
            f"any inner ones, not {listing(names)}"
        )
    knots = [build.coordinates(name, by_axis[name], records.single[name]).knots for name in names]
    coordinates = np.column_stack(knots).astype(np.float64)
    per_axis = math.ceil(len(coordinates) ** (1 / len(names)))
    for name, x in zip(names, coordinates.T, strict=True):
        # Check the spacing that a lattice of this many points would have.
        check_resolved(np.linspace(x.min(), x.max(), per_axis), None, f"axis {name!r}")

    # Number the distinct points as they first appear, and sort the rest under those numbers.
    _, first, number = np.unique(coordinates, axis=0, return_index=True, return_inverse=True)
    inner = {name: options for name, options in plan.axis_options.items() if name not in names}
    if smooth and isinstance(method, str):
        inner = {name: _linear_instead(options) for name, options in inner.items()}
    single = {n: v for n, v in records.single.items() if n not in names} | {_POINT: first[number]}
    numbered = replace(plan, axis_options={_POINT: AxisOptions(Exact())} | inner)
    axes, flat = sort_records(replace(records, single=single), numbered, missing)
    scattered = scattered_axes(coordinates[np.sort(first)], by_axis)
    return finish(plan, [scattered, *axes[1:]], flat, named=True)


def _linear_instead(options: AxisOptions) -> AxisOptions:
    return replace(options, method=Linear()) if options.method.is_scattered else options


def scattered_axes(
    points: np.ndarray, by_axis: Mapping[str, AxisOptions], simplices: np.ndarray | None = None
) -> HostAxis:
    """Make scattered axes from distinct points. Any `simplices` are their triangulation."""
    names = tuple(by_axis)
    log = tuple(options.log for options in by_axis.values())
    common = common_options(by_axis)
    if common.method.is_scattered:
        axis = common.method.point_axes.of(names, common, log, points)
    else:
        axis = ScatteredAxes(names, common, triangulate(points, names, log, simplices))
    return axis.unpack(np.zeros(1, np.int64), numbered=False)[0]
