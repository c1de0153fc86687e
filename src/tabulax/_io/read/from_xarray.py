"""`from_xarray`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tabulax._base.errors import TableError
from tabulax._base.named_dims import dims_of
from tabulax._base.types import ArrayLike
from tabulax._core.options import check_names
from tabulax._io.formats.netcdf import dataset_node
from tabulax._io.guards import MemoryLimit
from tabulax._io.names import absent, match, respelled
from tabulax._io.read import cf
from tabulax._io.read.api import build
from tabulax._io.read.join import read_file
from tabulax._io.read.noted_dataset import noted_table
from tabulax._io.read.request import OPTIONS, make_request
from tabulax._io.read.resolve import Resolver
from tabulax._io.tree import Field, Node
from tabulax._show.to_xarray import NOTE
from tabulax._table.table import Table

if TYPE_CHECKING:
    from xarray import DataArray, Dataset


def from_xarray(
    dataset: "Dataset | DataArray",
    axes: str | Sequence[str] | None = None,
    values: str | Sequence[str] | None = None,
    *,
    select: Mapping[str, Any] | None = None,
    rows: str | bool | None = None,
    fill: ArrayLike | None = None,
    **options: Any,
) -> Table:
    """Build a table from an xarray `Dataset` or `DataArray`, dense or ragged as CF lays down.

    Dimensions after the last coordinate become those of vector values, and keep their names.
    Units and attributes are carried over, and times become the numbers that their file held. What
    `Table.to_xarray` made also gets its options back.

    Args:
        dataset: The data. A `DataArray` gives a table of arrays.
        axes: The axes, outer to inner. By default they are the dimensions, each by its coordinate.
        values: The variables to keep, as for `read`.
        select: A range or labels by axis, as for `read`.
        rows: The variable that marks the rows, as for `read`.
        fill: The values that stand for a missing number.
        **options: As for `from_columns`.

    Returns:
        The table.

    Example:
        >>> import xarray
        >>> flux = xarray.DataArray([2.0, 4.0], {"x": [0.0, 1.0]}, name="flux")
        >>> print(tx.from_xarray(flux)(x=0.5))
        3.0
    """
    import xarray

    if isinstance(dataset, xarray.DataArray):
        values = "values" if dataset.name is None else str(dataset.name)
        attrs = {key: value for key, value in dataset.attrs.items() if key != NOTE}
        dataset = dataset.to_dataset(name=values).assign_attrs(attrs)
    if not isinstance(dataset, xarray.Dataset):
        raise TableError(f"expected an xarray Dataset or DataArray, not {type(dataset).__name__}")
    check_names("from_xarray", options, sorted(OPTIONS))
    if rows is None and fill is None:
        table = noted_table(dataset, [axes] if isinstance(axes, str) else axes, values, options)
        if table is not None:
            table = _with_trailing_dims(table, dataset)
            return table.select(respelled(select, table.axes)) if select else table
    root = dataset_node(dataset, MemoryLimit(math.inf))
    if axes is None:
        named = [values] if isinstance(values, str) else values
        axes = declared_axes(root, named, [str(name) for name in dataset.coords])
        if axes is None:
            raise TableError(
                "the axes cannot be inferred from the coordinates: name them with axes="
            )
    how = {"select": select, "rows": rows, "fill": fill, "max_bytes": math.inf}
    request = make_request(axes, values, **how, **options)
    table = build(read_file(Resolver(root, request)), request)
    return _with_trailing_dims(table, dataset)


def _with_trailing_dims(table: Table, dataset: "Dataset") -> Table:
    """Note the names of the dimensions that are left over for each column's vectors."""
    data, variables = table._data, {str(name): own for name, own in dataset.variables.items()}
    used = set(data.names)
    for name in used & set(variables):
        used |= set(dims_of(variables[name]) or ())
    columns = []
    for column, values in zip(data.columns, data.values, strict=True):
        rank = values.ndim - data.node_rank
        own = dims_of(variables.get(match(column.name, variables) or column.name)) or ()
        dims = tuple(dim for dim in own if dim not in used)[-rank:]
        if rank and len(dims) == rank and dims != column.trailing_dims(rank):
            column = replace(column, dims=dims)
        columns.append(column)
    return table._with_data(replace(data, metadata=replace(data.metadata, columns=tuple(columns))))


def declared_axes(
    node: Node, values: Sequence[str] | None, coordinates: Sequence[str]
) -> list[str] | None:
    """An axis for each dimension that the values lie in or are nested in; None if ambiguous."""
    fields, nestings = node.fields, cf.nestings_of(node.fields)
    marks = {nesting.marker for nesting in nestings.values()}
    for name in values or ():
        if match(name, fields) is None:
            raise absent(name, fields)
    bounds = {str(field.attrs.get("bounds")) for field in fields.values()}
    data = [fields[match(name, fields) or ""] for name in values or ()] or [
        field
        for name, field in fields.items()
        if field.numeric and field.dims and name not in {*coordinates, *marks, *bounds}
    ]
    if not data:
        return None

    def chain(field: Field) -> list[str]:
        dims = [dim for dim in field.dims if dim]
        return [*reversed(cf.ancestors(dims[0], nestings)), *dims] if dims else []

    dims = max(map(chain, data), key=len)
    nested = {*nestings, *(nesting.parent for nesting in nestings.values())}
    axes: list[str] = []
    for position, dim in enumerate(dims):
        along = [
            name
            for name, field in fields.items()
            if (name in coordinates or "cf_role" in field.attrs) and name not in marks | bounds
            if field.dims[: len(field.shape)][-1:] == (dim,)
            and set(field.dims[: len(field.shape)]) <= set(dims[: position + 1])
        ]
        roles = [name for name in along if "cf_role" in fields[name].attrs]
        along = [dim] if dim in fields else roles or along
        if len(along) > 1 or (not along and dim in nestings):
            return None
        if not along and axes and dim not in nested and fields.keys().isdisjoint(dims[position:]):
            break  # the remaining dimensions are those of a vector value
        axes.append(along[0] if along else dim)
    return axes or None
