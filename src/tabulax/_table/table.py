"""`Table`: the public face of a chain."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import equinox as eqx
from jax import Array

from tabulax._errors import TableError
from tabulax._table import attrs as metadata
from tabulax._table import edit, inspect, lookup, views
from tabulax._table.chain import Chain
from tabulax._table.contents import unpack
from tabulax._table.options import Method, Outside, Scale
from tabulax._table.queries import as_queries, by_axis
from tabulax._table.rooms import pack_like
from tabulax._table.select import select


def _as_chain(source: Any) -> Chain:
    if not isinstance(source, Table | Chain):
        raise TableError(
            "a Table is made by from_rows, from_columns, from_grid, from_points or read; "
            "a subclass takes such a table as its first argument"
        )
    return source._chain if isinstance(source, Table) else source


class Table(eqx.Module):
    """Values over named axes: a pytree, and a differentiable function of its coordinates.

    Builders and readers make tables. A subclass may add methods and fields: `MyTable(table)`
    wraps a table without a copy, and every operation then returns a `MyTable`.
    """

    _chain: Chain = eqx.field(converter=_as_chain)

    def __call__(self, queries: Any = None, /, **named: Any) -> Any:
        """The values at a point, as `t(mass=m, age=a)` or `t({"Fe/H": z, ...})`.

        Queries broadcast together. The result is an array or a dict of arrays, as `values` is,
        with the queries' shape followed by each column's trailing shape. A one-axis table also
        takes its query unnamed.
        """
        chain = self._chain
        return chain.form.present(lookup.lookup(chain, self._point(queries, named)))

    def contains(self, queries: Any = None, /, **named: Any) -> Array:
        """Where the table's own nodes give every column an answer, whatever `outside` says."""
        return lookup.contains(self._chain, self._point(queries, named))

    def _point(self, queries: Any, named: Mapping[str, Any]) -> dict[str, Any]:
        chain = self._chain.single("evaluate")
        if chain.links[-1].rule.method == "lines":
            raise TableError("a list of lines has no value at a point: use deposit(edges)")
        return as_queries(chain, by_axis(chain, queries, named), complete=True)

    @property
    def axes(self) -> tuple[str, ...]:
        """The names of the axes, from outer to inner."""
        return self._chain.free

    def knots(self, axis: str) -> Any:
        """An axis's knots.

        They are an array if all rows share them, a tuple for text labels, and otherwise a
        `Ragged` (or `Padded`, in that layout) with a row for each parent node.
        """
        return inspect.knots(self._chain, axis)

    def bounds(self, axis: str) -> tuple[Array, Array]:
        """The least and greatest knot of an axis, over all its rows."""
        return inspect.bounds(self._chain, axis)

    @property
    def values(self) -> Any:
        """The value at each node, in physical units: an array, or a dict of them.

        A complete grid's have the grid's shape. Otherwise nodes run along the first dimension in
        order of their coordinates (the first two, in the padded layout), and holes are left out.
        """
        chain = views.settled(self._chain)
        return chain.form.present(edit.physical_values(chain))

    @property
    def units(self) -> dict[str, str]:
        """The unit of each axis and column that has one."""
        bound = {*self._chain.fixed, *self._chain.summed}
        return metadata.ReadOnly({n: u for n, u in self._chain.form.units if n not in bound})

    @property
    def attrs(self) -> dict[str, Any]:
        """The table's metadata; for a stack, the entries on which its members agree."""
        return metadata.ReadOnly(metadata.decode(self._chain.attrs))

    def __getitem__(self, columns: str | Sequence[str]) -> Self:
        """A table of one column, which gives arrays, or of a list of them, which gives dicts."""
        bare = not isinstance(columns, list | tuple)
        names: Any = [columns] if bare else columns
        return self._holding(edit.with_columns(self._chain, names, bare))

    __iter__ = None  # or Python would iterate by `__getitem__`

    def with_values(self, values: Any) -> Self:
        """The same nodes with other values, laid out as `values` is. They may be traced.

        Differentiate through this to get gradients with respect to a table's values.
        """
        return self._holding(edit.with_values(views.settled(self._chain), values))

    def map(self, function: Callable[[Array], Array]) -> Self:
        """Apply a function to each column's values. Axes, units and attrs are kept."""
        chain = views.settled(self._chain)
        values = chain.form.present([function(v) for v in edit.physical_values(chain)])
        return self._holding(edit.with_values(chain, values))

    def with_options(
        self,
        *,
        method: Method | None = None,
        outside: Outside | None = None,
        scale: Scale | None = None,
        layout: str | None = None,
        units: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> Self:
        """The same table under other options, as the builders take them.

        A mapping changes only the names in it. `units` relabels and converts nothing; `attrs`
        replaces all the attrs.
        """
        chain = edit.with_options(self._chain, method, outside, scale, layout, units, attrs)
        return self._holding(chain)

    def rename(self, names: Mapping[str, str] | None = None, /, **named: str) -> Self:
        """The same table with axes or columns renamed, as `old="new"`."""
        return self._holding(edit.renamed(self._chain, {**(names or {}), **named}))

    def select(self, ranges: Mapping[str, Any] | None = None, /, **named: Any) -> Self:
        """A smaller table with the same answers in a range, as `select(mass=(0.5, 0.9))`.

        It keeps the knots that bracket the range, and either end may be `None`. A label axis
        also takes a label or a list of labels, and keeps them in the table's order.
        """
        chain = self._chain
        wanted = by_axis(chain, ranges, named)
        for name in wanted:
            chain.link(name)
        cut = pack_like(select(unpack(chain), wanted), chain)
        return self._holding(replace(cut, fixed=chain.fixed, summed=chain.summed))

    def _holding(self, chain: Chain) -> Self:
        """A table of this class, with any fields of its own, around another chain."""
        table = copy.copy(self)
        object.__setattr__(table, "_chain", chain)
        return table

    # Arrays have no hash, and `jax.jit(table)` needs one.
    def __hash__(self) -> int:
        return id(self)
