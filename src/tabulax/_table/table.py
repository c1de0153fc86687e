"""`Table` and `Integrator`: the public classes around a table's data."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx
from jax import Array

from tabulax._base import attrs as attrs_codec
from tabulax._base.errors import TableError, listing
from tabulax._base.precision import float_dtype
from tabulax._base.types import (
    ArrayLike,
    MethodOption,
    OutsideOption,
    Queries,
    Query,
    ScaleOption,
    Values,
)
from tabulax._base.units import as_float, unit_of
from tabulax._core.coefficients import with_coefficients
from tabulax._core.exporting import exportable
from tabulax._core.host_table import unpack
from tabulax._core.padding import pack_like
from tabulax._core.table_data import TableData
from tabulax._ops import edit, integrate, invert, knots, line_lists, lookup, regrid, views
from tabulax._ops.align import align
from tabulax._ops.bounds import bounds
from tabulax._ops.broadcasting import Compute, column_labels, structured
from tabulax._ops.cross_validate import cross_validate
from tabulax._ops.deposit import as_doppler
from tabulax._ops.edges import as_edges
from tabulax._ops.from_unit import from_unit
from tabulax._ops.holes import fill_holes
from tabulax._ops.integrator import integrate_cumulative, with_cumulative_sums
from tabulax._ops.queries import as_queries, as_query, by_axis
from tabulax._ops.select import select
from tabulax._show.explain import explain
from tabulax._show.plot import plot
from tabulax._show.summary import summarise
from tabulax._show.to_xarray import to_xarray
from tabulax._table.model import KINDS

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _as_data(source: Any) -> TableData:
    if not isinstance(source, Table | TableData):
        raise TableError(
            "a Table is made by from_rows, from_columns, from_grid, from_points or read; "
            "a subclass takes such a table as its first argument"
        )
    return source._data if isinstance(source, Table) else source


@exportable
class Table(eqx.Module):
    """Values over named axes: a pytree, and a differentiable function of its coordinates.

    Builders and readers make tables. A subclass may add methods and fields: `MyTable(table)`
    wraps a table without a copy, and every operation then returns a `MyTable`.

    Example:
        >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
        >>> print(t(m=1.5, x=0.5))
        2.0
    """

    _data: TableData = eqx.field(converter=_as_data)

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        exportable(cls)
        if "_kind" in vars(cls):  # one of the library's own, which `load` restores
            KINDS[vars(cls)["_kind"]] = cls

    def __call__(self, queries: Queries | Query | None = None, /, **named: Query) -> Values:
        """Interpolate the table at points, as `t(mass=m, age=a)` or `t({"Fe/H": z, ...})`.

        Args:
            queries: Coordinates by axis name, or the coordinates of a one-axis table.
            **named: Coordinates by axis name. All coordinates broadcast together.

        Returns:
            An array or a dict of arrays, as `values` is, with the queries' shape followed by each
            column's trailing shape. It is NaN out of bounds, unless `outside` says otherwise.
            A `Ragged` or `Padded` query gives rows like its own, and takes the other queries as
            scalars or one for each row. `NamedArray` queries broadcast by name, and give one.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> print(t(m=1.5, x=0.5))
            2.0
        """
        table = self._data
        lookup.check_in_range(table)
        results = self._at_points(queries, named, self._lookup, lambda: column_labels(table))
        return table.metadata.as_result(results)

    @staticmethod
    def _lookup(table: TableData, point: dict[str, Any]) -> list[Array]:
        return lookup.lookup(table, point)

    def _at_points(self, queries: Any, named: Queries, compute: Compute, labels: Any) -> list[Any]:
        table = self._evaluable()

        def checked(table: TableData, given: dict[str, Any]) -> list[Any]:
            return compute(table, as_queries(table, given, complete=True))

        given = by_axis(table, queries, named)
        return structured(table, given, partial(as_query, table), checked, labels)

    def contains(self, queries: Queries | Query | None = None, /, **named: Query) -> Array:
        """Test which points lie in the table's domain, whatever `outside` says.

        Args:
            queries: Coordinates by axis name, for names that cannot be keywords.
            **named: Coordinates by axis name.

        Returns:
            A boolean array of the queries' shape, true where no column is NaN.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> print(t.contains(m=1.5, x=3.0))
            False
        """

        def compute(table: TableData, point: dict[str, Any]) -> list[Array]:
            return [lookup.contains(table, point)]

        return self._at_points(queries, named, compute, lambda: [(None, ())])[0]

    def _evaluable(self) -> TableData:
        table = self._data.single("evaluate")
        if table.is_line_list:
            raise TableError("a list of lines has no value at a point: use deposit(edges)")
        return table

    def at(self, queries: Queries | None = None, /, **named: Query) -> Self:
        """Fix some axes, and leave a table over the rest. Nothing is computed or resampled.

        Coordinates may be traced. Arrays of them broadcast with later queries, and their shape
        leads the results of `integrate` and `deposit`.

        Args:
            queries: Coordinates by axis name, for names that cannot be keywords.
            **named: Coordinates by axis name.

        Returns:
            A table over the other axes.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> print(t.at(m=1.5)(x=0.5))
            2.0
        """
        return self._with_data(views.at(self._data, by_axis(self._data, queries, named)))

    def sum(self, axis: str, weights: ArrayLike | Mapping[Any, ArrayLike] | None = None) -> Self:
        """Take the weighted sum over a label axis.

        A label of zero weight is ignored, and so is one that a parent node lacks.

        Args:
            axis: An axis of text, or with `method="exact"`.
            weights: One for each label in increasing order (text in the order of `knots`), or a
                mapping from some of the labels. They may be traced. The default is all ones.

        Returns:
            A table over the other axes.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> print(t.with_options(method={"m": "exact"}).sum("m", [1, 10])(x=1.0))
            42.0
        """
        return self._with_data(views.summed(self._data, axis, weights))

    def integrate(self, edges: ArrayLike) -> Values:
        """Integrate exactly along the last axis over each bin, once the other axes are fixed.

        Beyond its ends a row follows `outside`, and by default counts as zero. Cubics of log-scaled
        values, and rows blended by PCHIP along an outer axis, have no closed form and are refused.

        Args:
            edges: Non-decreasing bin edges. They may be traced.

        Returns:
            Each column's integrals: the fixed coordinates' shape, the bins, any trailing shape.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> print(t.at(m=1.0).integrate([0, 1, 2]))
            [1. 3.]
        """
        table = self._data
        axis = integrate.check_closed_form(table, "integrate")
        edges = as_edges(edges, table.unit(axis.name))
        return table.metadata.as_result(integrate.integrate(table, edges, None))

    def integrate_product(self, x: ArrayLike, y: ArrayLike) -> Values:
        """Integrate exactly the row times the piecewise-linear curve through `(x, y)`.

        Args:
            x: The curve's non-decreasing knots on the last axis. It is zero beyond them.
            y: The curve's values. Both `x` and `y` may be traced.

        Returns:
            Each column's integral, with the fixed coordinates' shape.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> print(t.at(m=1.0).integrate_product([0, 1, 2], [2, 2, 2]))
            8.0
        """
        table = self._data
        axis = integrate.check_closed_form(table, "integrate")
        if axis.options.wraps:
            raise TableError(
                f"integrate_product does not wrap around the periodic axis {axis.name!r}: use "
                "integrate, or resample() onto the range that the curve covers"
            )
        knots, heights = as_edges(x, table.unit(axis.name), "x"), as_float(y, "y", unit_of(y))
        if heights.shape != knots.shape:
            raise TableError(
                f"x has shape {knots.shape} but y has {heights.shape}: use jax.vmap for many curves"
            )
        return table.metadata.as_result(integrate.integrate(table, knots, heights))

    def integrator(self) -> Integrator:
        """Precompute cumulative sums for fast repeated `integrate` calls.

        The sums are of the values as they are now, so call this once, outside `jit`. The last axis
        must be linear in method and scale, and the values finite and on a linear scale.

        Returns:
            An `Integrator`: `t.integrator()(edges, mass=m)` is `t.at(mass=m).integrate(edges)`.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> print(t.integrator()([0, 1, 2], m=1.0))
            [1. 3.]
        """
        return Integrator(self)

    def deposit(
        self, edges: ArrayLike, sigma: ArrayLike | str = 0.0, *, doppler: ArrayLike = 0.0
    ) -> Values:
        """Put the lines of the last axis (`method="lines"`) into bins, as `tabulax.deposit` does.

        Args:
            edges: Non-decreasing bin edges. They may be traced.
            sigma: One Gaussian width, an array of them laid out as `values` is, or the name of the
                column that holds them. That column is then left out of the result.
            doppler: One more width, as a fraction of each line's position: a velocity dispersion
                over c. The two widths add in quadrature.

        Returns:
            Each column's flux in each bin, led by the fixed coordinates' shape.

        Example:
            >>> lines = tx.from_grid({"energy": [0.5, 1.5]}, [3, 4], method="lines")
            >>> print(lines.deposit([0, 1, 2]))
            [3. 4.]
        """
        table, widths, edges = line_lists.prepared(self._data, sigma, edges)
        fluxes = line_lists.deposit(table, edges, widths, as_doppler(doppler))
        return table.metadata.as_result(fluxes)

    def invert(
        self,
        column: str | ArrayLike,
        value: ArrayLike | None = None,
        *,
        bracket: Sequence[ArrayLike | None] | None = None,
    ) -> Array:
        """Find the coordinate at which a column takes a value, along the one axis that is free.

        A plateau gives its first coordinate, and a jump its own. A value that is met more than
        once raises a `TableError`, or gives NaN when traced.

        Args:
            column: The column's name. A one-column table also takes `invert(value)`.
            value: The values to find, which broadcast with the fixed coordinates.
            bracket: `(low, high)`, the range to look in. Each end may be traced, an array that
                broadcasts with the values, or `None`.

        Returns:
            The coordinates, or NaN for a value that the row does not reach.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> print(t.at(m=1.0).invert(3.0))
            1.5
        """
        names = self._data.metadata.names
        if value is None and len(names) == 1 and not isinstance(column, str):
            column, value = names[0], column
        table = edit.with_columns(self._data, [str(column)], single_array=True)
        return invert.invert(table, value, bracket, self._refined)

    @staticmethod
    def _refined(table: TableData, root: Array) -> Array:
        """What a subclass makes of the coordinates that `invert` has found."""
        return root

    def align(
        self, axis: str, by: str | Sequence[str], normalize: bool = False, ends: str = "clamp"
    ) -> Self:
        """Blend neighbouring rows where `by` is equal, as tracks and isochrones need.

        `axis` is then blended like any column, and a query is answered where that blend equals it.
        The matching is fixed here: later changes of values or scales leave it as it is.

        Args:
            axis: The result's last axis: this table's, or a monotonic column, which then changes
                places with it.
            by: The last axis or a monotonic column, in its own scale; `"index"`, for knot
                numbers; or a list of columns, for the normalised path length through them.
            normalize: Whether to rescale `by` to run from 0 to 1 in each row.
            ends: With `"clamp"`, a row that has ended stays at its end, so that bounds are
                continuous. `"nan"` keeps only the range of `by` that the rows share.

        Returns:
            A table with the same values on its own rows.

        Example:
            >>> rows = {1: {"age": [0, 4], "L": [8, 0]}, 2: {"age": [0, 2], "L": [9, 2]}}
            >>> t = tx.from_rows(rows, ["mass", "age"], "L").align("age", by="index")
            >>> print(t(mass=1.5, age=3.0))
            1.0
        """
        return self._with_data(align(self._data, axis, by, normalize, ends))

    def from_unit(
        self, fractions: Queries | Query | None = None, /, **named: Query
    ) -> tuple[dict[str, Array], Array]:
        """Map the unit cube onto the domain, so that a sampler or an optimiser never leaves it.

        Each axis, outer first, is spread uniformly in its scale between its bounds there. A table
        whose bounds jump, as at holes or between rows that end apart, is refused.

        Args:
            fractions: A number from 0 to 1 for each axis, by name.
            **named: The same, as keywords. All fractions broadcast together.

        Returns:
            The point, by axis name, and the logarithm of the Jacobian of its physical coordinates.
            Add that to a log-density that is written for those coordinates.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> point, log_jacobian = t.from_unit({"m": 0.5, "x": 0.25})
            >>> print(t(point))
            2.0
        """
        return from_unit(self._data, by_axis(self._data, fractions, named))

    def cross_validate(self, axis: str) -> Table:
        """Measure the interpolation's error, by leaving out each inner knot of an axis in turn.

        Args:
            axis: An interpolated axis.

        Returns:
            A table of the inner rows: each as predicted without it, under this table's options
            and alignment, minus its values. It is NaN where the prediction does not reach.

        Example:
            >>> print(tx.from_grid({"x": [0, 1, 2, 3]}, [0, 1, 4, 9]).cross_validate("x").values)
            [1. 1.]
        """
        return Table(cross_validate(self._data, axis))

    def explain(self, queries: Queries | Query | None = None, /, **named: Query) -> str:
        """Say why a point is NaN, and which rows it is blended from.

        Args:
            queries: One point, by axis name.
            **named: The same, as keywords.

        Returns:
            A few lines of text.

        Example:
            >>> print(tx.from_grid({"x": [0, 1]}, [0, 2]).explain(x=3))
            At x=3, the table is NaN.
              x=3 is outside the table, which runs from 0 to 1
        """
        table = self._evaluable()
        return explain(table, as_queries(table, by_axis(table, queries, named), complete=True))

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns.

        Example:
            >>> tx.from_grid({"x": [0, 1]}, {"a": [1, 2], "b": [3, 4]}).columns
            ('a', 'b')
        """
        return self._data.metadata.names

    @property
    def axes(self) -> tuple[str, ...]:
        """The names of the axes, from outer to inner.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> t.axes
            ('m', 'x')
        """
        return self._data.free

    def knots(self, axis: str) -> Any:
        """List an axis's knots.

        Args:
            axis: The axis's name.

        Returns:
            An array if all rows share them, a tuple for text labels, and otherwise a `Ragged`
            (or `Padded`, in that layout) with a row for each parent node.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> print(t.knots("x"))
            [0. 1. 2.]
        """
        return knots.knots(self._data, axis)

    def bounds(self, axis: str) -> tuple[Array, Array]:
        """Find the range of an axis in which some column is defined.

        Holes are left out, and so is what `outside` adds.

        Args:
            axis: The axis's name.

        Returns:
            The minimum and the maximum. After `at`, they are those at the fixed coordinates, and
            NaN where there is no node.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> print(*t.bounds("x"))
            0.0 2.0
        """
        return bounds(self._data, axis)

    @property
    def values(self) -> Values:
        """The value at each node, in physical units: an array, or a dict of them.

        A complete grid's have the grid's shape. Otherwise nodes run along the first dimension in
        order of their coordinates (the first two, in the padded layout), and holes are left out.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> t.values.shape
            (2, 3)
        """
        table = regrid.evaluated(self._data)
        return table.metadata.as_result(edit.physical_values(table))

    @property
    def units(self) -> dict[str, str]:
        """The unit of each axis and column that has one.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> t.with_options(units={"x": "yr"}).units["x"]
            'yr'
        """
        bound = {*self._data.fixed, *self._data.summed}
        return attrs_codec.ReadOnly({n: u for n, u in self._data.metadata.units if n not in bound})

    @property
    def attrs(self) -> dict[str, Any]:
        """The table's metadata; for a stack, the entries on which its members agree.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> t.with_options(attrs={"source": "a model"}).attrs["source"]
            'a model'
        """
        return attrs_codec.ReadOnly(attrs_codec.decode(self._data.attrs))

    def __getitem__(self, columns: str | Sequence[str]) -> Self:
        """Keep some of the columns.

        Args:
            columns: A column's name, or a list of names.

        Returns:
            A table that gives arrays for one name, and dicts for a list.

        Example:
            >>> t = tx.from_grid({"x": [0, 1]}, {"a": [1, 2], "b": [3, 4]})
            >>> print(t["b"].values)
            [3. 4.]
        """
        single_array = not isinstance(columns, list | tuple)
        names: Any = [columns] if single_array else columns
        return self._with_data(edit.with_columns(self._data, names, single_array))

    __iter__ = None  # or Python would iterate by `__getitem__`

    def with_values(self, values: ArrayLike | Mapping[str, ArrayLike]) -> Self:
        """Replace the values, and keep the nodes.

        Differentiate through this to get gradients with respect to a table's values.

        Args:
            values: An array or a dict of arrays, laid out as `values` is. They may be traced.

        Returns:
            A table with the new values.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> print(t.with_values(t.values + 1)(m=1.5, x=0.5))
            3.0
        """
        return self._with_data(edit.with_values(regrid.evaluated(self._data, exactly=True), values))

    def map(self, function: Callable[[Array], Array]) -> Self:
        """Apply a function to each column's values. Axes, scales, units and attrs are kept.

        Args:
            function: It gets one column as `values` lays it out, with any padding.

        Returns:
            A table with the function's results as its values.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> print(t.map(lambda values: values + 1)(m=1.5, x=0.5))
            3.0
        """
        return self._with_data(edit.mapped(regrid.evaluated(self._data, exactly=True), function))

    def with_options(
        self,
        *,
        method: MethodOption | None = None,
        outside: OutsideOption | None = None,
        scale: ScaleOption | None = None,
        layout: str | None = None,
        units: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> Self:
        """Change options, spelled as the builders take them. A mapping changes only its own names.

        Args:
            method: The interpolation method, for all axes or by axis.
            outside: What out-of-bounds queries give: `"nan"`, `"clamp"`, `"extrapolate"`, a
                number, or `"wrap"` for a periodic axis; for all axes or by axis.
            scale: `"linear"` or `"log"`, for all axes, or by axis and column.
            layout: How ragged rows are stored: `"offsets"` or `"padded"`.
            units: Units by axis and column. They relabel, and convert nothing.
            attrs: Metadata that replaces all the attrs.

        Returns:
            The same nodes and values under the new options.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> print(t.with_options(outside="clamp")(m=1.0, x=5.0))
            4.0
        """
        table = edit.with_options(self._data, method, outside, scale, layout, units, attrs)
        return self._with_data(table)

    def rename(self, names: Mapping[str, str] | None = None, /, **named: str) -> Self:
        """Rename axes or columns.

        Args:
            names: New names by old name, for names that cannot be keywords.
            **named: New names, as `old="new"`.

        Returns:
            The same table under the new names.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> t.rename(m="mass").axes
            ('mass', 'x')
        """
        return self._with_data(edit.renamed(self._data, {**(names or {}), **named}))

    def select(self, ranges: Mapping[str, Any] | None = None, /, **named: Any) -> Self:
        """Cut the table down to ranges, as `select(mass=(0.5, 0.9))`.

        Args:
            ranges: Ranges by axis name, for names that cannot be keywords.
            **named: Ranges `(low, high)` by axis name; either end may be `None`. A label axis also
                takes a label or a list of labels, and keeps them in the table's order.

        Returns:
            A smaller table with the same results in the ranges: it keeps the bracketing knots.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> print(t.select(x=(0.2, 0.8)).knots("x"))
            [0. 1.]
        """
        table = self._data
        wanted = by_axis(table, ranges, named)
        for name in wanted:
            table.axis(name)
        return self._with_data(pack_like(select(unpack(table), wanted), table))

    def resample(self, knots: Queries | None = None, /, **named: Query) -> Self:
        """Evaluate the table on a regular grid.

        Args:
            knots: New knots by axis name, for names that cannot be keywords.
            **named: An axis's new knots, or how many to spread evenly (on its scale) between its
                bounds. An axis that is not named keeps its knots, if its rows share them.

        Returns:
            A grid, with NaN where this table is undefined.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> print(t.resample(x=5).values[0])
            [0. 1. 2. 3. 4.]
        """
        return self._with_data(regrid.resample(self._data, by_axis(self._data, knots, named)))

    def fill_holes(self, axis: str | Sequence[str] | None = None) -> Self:
        """Fill holes by linear interpolation between the nearest nodes on either side.

        Nothing is extrapolated. A `TableWarning` reports what was filled and what was not.

        Args:
            axis: The axes to try, in order; by default every interpolated axis, last first.

        Returns:
            The filled table. In its attrs, `"filled_count"` counts the filled nodes, and
            `"filled"` maps each axis to the coordinates of the first 32.

        Example:
            >>> import warnings
            >>> t = tx.from_grid({"x": [0, 1, 2]}, [0, float("nan"), 4])
            >>> with warnings.catch_warnings(action="ignore"):
            ...     print(t.fill_holes().values)
            [0. 2. 4.]
        """
        return self._with_data(fill_holes(self._data, axis))

    def to_xarray(self) -> Any:
        """Convert the table to xarray. `from_xarray` reads it back with its options.

        Returns:
            An `xarray.Dataset` in physical units, without padding. A grid is dense, with NaN in its
            holes. Ragged rows are CF contiguous ragged arrays, nested to any depth.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> dict(t.to_xarray().sizes)
            {'m': 2, 'x': 3}
        """
        return to_xarray(self._data)

    def plot(
        self,
        column: str | None = None,
        *,
        kind: str = "curves",
        ax: Axes | None = None,
        **style: Any,
    ) -> Any:
        """Draw the table with matplotlib.

        Args:
            column: The column to draw; by default the first.
            kind: `"curves"` joins the nodes of each row along the last axis, for at most 200 rows.
                `"coverage"` marks the nodes and holes on the first two axes.
            ax: The `Axes` to draw on; by default those of a new figure.
            **style: For matplotlib's `plot`, or its `scatter` for coverage. Both take `cmap`.

        Returns:
            The matplotlib `Axes`.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> t.plot().get_xlabel()
            'x'
        """
        return plot(self._data, column, kind, ax, **style)

    def __repr__(self) -> str:
        return summarise(self).as_text()

    def _repr_html_(self) -> str:
        return summarise(self).as_html()

    def _with_data(self, data: TableData) -> Self:
        """A table of this class, with any fields of its own, around other data."""
        table = copy.copy(self)
        object.__setattr__(table, "_data", data)
        return table

    # Arrays have no hash, and `jax.jit(table)` needs one.
    def __hash__(self) -> int:
        return id(self)


@exportable
class Integrator(eqx.Module):
    """A table's rows with their cumulative sums, as a pytree, for fast repeated integrals.

    Args:
        table: The table to integrate. `Integrator(table)` is `table.integrator()`.

    Example:
        >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
        >>> print(tx.Integrator(t)([0, 1, 2], m=1.0))
        [1. 3.]
    """

    _data: TableData  # each value is followed by its two sums
    _precision: str = eqx.field(static=True)  # that the sums were split for

    def __init__(self, table: Table) -> None:
        if not isinstance(table, Table):
            raise TableError(f"an Integrator takes a table, not {type(table).__name__}")
        self._data = with_cumulative_sums(table._data)
        self._precision = float_dtype().name

    def __call__(
        self, edges: ArrayLike, queries: Queries | None = None, /, **named: Query
    ) -> Values:
        """Integrate over each bin of the last axis, at coordinates on the other axes.

        Edges and coordinates may be traced and differentiated. The table's values are constants.

        Args:
            edges: Non-decreasing bin edges.
            queries: Coordinates by axis name, for names that cannot be keywords.
            **named: Coordinates by axis name.

        Returns:
            Each column's integral over each bin, led by the coordinates' shape.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> print(t.integrator()([0, 1, 2], m=2.0))
            [3. 5.]
        """
        given, outer = by_axis(self._data, queries, named), self._data.free[:-1]
        if set(given) != set(outer):
            wanted = f"a query for each of {listing(outer)}" if outer else "no query"
            got = f", but was given {listing(given)}" if given else ""
            raise TableError(
                f"the integrator takes edges on {self._data.last.name!r} and then {wanted}{got}"
            )
        if self._precision != float_dtype().name or integrate.stencil_varies(self._data):
            return self.table.at(given).integrate(edges)
        table = views.at(self._data, given)
        edges = as_edges(edges, table.unit(table.last.name))
        return table.metadata.as_result(integrate_cumulative(table, edges))

    @property
    def table(self) -> Table:
        """The table that it was made from, as for saving.

        Example:
            >>> t = tx.from_grid({"m": [1, 2], "x": [0, 1, 2]}, [[0, 2, 4], [2, 4, 6]])
            >>> t.integrator().table.axes
            ('m', 'x')
        """
        values = tuple(with_sums[..., 0] for with_sums in self._data.values)
        return Table(with_coefficients(replace(self._data, values=values)))

    def __repr__(self) -> str:
        return f"Integrator(axes {listing(self._data.free)})"

    # Arrays have no hash, and `jax.jit(integrator)` needs one.
    def __hash__(self) -> int:
        return id(self)
