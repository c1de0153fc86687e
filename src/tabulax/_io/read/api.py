"""`read` and `read_columns`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tabulax._arrays import Ragged
from tabulax._base.errors import TableError, listing
from tabulax._base.precision import float_dtype
from tabulax._base.progress import progress
from tabulax._base.types import ArrayLike, PathLike, Paths
from tabulax._build import from_columns, from_grid
from tabulax._io.formats import as_path
from tabulax._io.guards import error_context
from tabulax._io.names import match
from tabulax._io.read.columns import PART_NAME, all_columns
from tabulax._io.read.files import expanded, is_one_file, labels_of, listed, open_file, read_files
from tabulax._io.read.join import as_one_row, check_alike, read_file, stack
from tabulax._io.read.load import Grid
from tabulax._io.read.request import OPTIONS, Request, make_request, spelled_as
from tabulax._io.read.resolve import Resolver
from tabulax._io.store.api import is_ours, load
from tabulax._io.tree import Columns
from tabulax._table.table import Table

# A builder's sorting and checking take these bytes for each record, and copies of its numbers.
_BUILD_BYTES, _BUILD_COPIES = 80, 3
_GRID_BYTES = 16  # for each place on a grid with holes, filled or not


def read(
    path: Paths,
    axes: str | Sequence[str] | None = None,
    values: str | Sequence[str] | None = None,
    *,
    select: Mapping[str, Any] | None = None,
    part: str | int | None = None,
    rows: str | tuple[str, str] | bool | None = None,
    names: Sequence[str] | None = None,
    skip: int | Sequence[int] | Mapping[PathLike, Any] | None = None,
    header: int | Mapping[PathLike, int] | None = None,
    decimal: str | None = None,
    fill: ArrayLike | None = None,
    max_bytes: float | None = None,
    **options: Any,
) -> Table:
    """Read a table from a FITS, HDF5, Zarr, netCDF or text file, or from many files.

    The format is detected from the content, and the layout from what the file declares and the
    shapes of the columns named.
    Names match in any letter case, and the table spells them as given here.
    A file that `save` wrote is handed to `load`, and needs no axes.

    Args:
        path: A file or Zarr store; a list of files or a glob pattern, one row each; or a mapping
            from the outer coordinate (a tuple, for several axes) to a file.
        axes: The axes, outer to inner: columns, datasets, attributes or header keywords. Where
            each group or file is a row, the outer axis may have any name.
        values: One column, for a table of arrays, or a list, for a table of dicts. By default
            every numeric column that fits the axes.
        select: A range `(low, high)`, a label or a list of labels, by axis. Only what brackets
            it is kept, and only that is read where the format allows.
        part: The HDU (by name or number) or group to read, where several would fit.
        rows: The column of counts, offsets or ends that marks the rows, where that cannot be
            detected, or that column and its kind, as in `("offset", "starts")`. False takes
            arrays whole, and confirms an order of axes or parts that the file does not state.
        names: The column names of a text file, if it has no header or to replace it.
        skip: How many lines to drop from the top of a text file, or a list of line numbers,
            from 1. `skip=0` confirms that an ambiguous first line is a record. For files that
            differ, this and `header` may be mappings by path.
        header: The number of the line that names a text file's columns, from 1.
        decimal: A text file's decimal mark, `"."` or `","`. The other then marks thousands.
        fill: A value, or several, that stands for a missing number or for padding.
        max_bytes: The most to read into memory. By default 4 GiB, and less for a small file
            that declares far more than it can hold.
        **options: `missing`, `method`, `outside`, `scale`, `layout`, `units` and `attrs`, as for
            `from_columns`. `units` and `attrs` override the file's.

    Returns:
        The table.

    Raises:
        TableError: The file is damaged, ambiguous or too big, or lacks a column.
        FileNotFoundError: There is no such file.

    Example:
        >>> table = tx.read("data/examples/cooling.csv", ["mass", "age"], "teff")
        >>> print(table(mass=0.6, age=2.0))
        7000.0
    """
    how: dict[str, Any] = {"part": part, "rows": rows, "fill": fill, "names": names, "skip": skip}
    how |= {"header": header, "decimal": decimal}
    request = make_request(axes, values, select=select, max_bytes=max_bytes, **how, **options)
    path = expanded(path)
    if not is_one_file(path):
        return build(read_files(path, request), request)
    if is_ours(path):
        options |= {name: given for name, given in how.items() if given is not None}
        with error_context(as_path(path)):
            return _as_asked(load(path, select=select, max_bytes=max_bytes), request, options)
    with open_file(path, request) as (root, _):
        if not request.axes:
            known = (name for node in root.walk() for name in node.fields)
            raise TableError(f"name the axes with axes=[...]; the columns are {listing(known)}")
        columns = read_file(Resolver(root, request))
    columns.attrs["source"] = str(path)
    with error_context(as_path(path)):
        return build(columns, request)


def read_columns(
    path: Paths,
    *,
    part: str | int | None = None,
    rows: str | tuple[str, str] | bool | None = None,
    names: Sequence[str] | None = None,
    skip: int | Sequence[int] | Mapping[PathLike, Any] | None = None,
    header: int | Mapping[PathLike, int] | None = None,
    decimal: str | None = None,
    fill: ArrayLike | None = None,
    max_bytes: float | None = None,
) -> Columns:
    """Read a file's columns as they are, for a layout that `read` does not foresee.

    HDUs or groups that are alike, or the files of a list, are joined as rows beside a column
    `"part"` that names them.

    Args:
        path: A file or several, as for `read`.
        part: The HDU or group to read.
        rows: The column that marks the rows, or False to take arrays whole.
        names: The column names of a text file.
        skip: The lines of a text file to drop, as for `read`.
        header: The number of its header's line, from 1.
        decimal: Its decimal mark.
        fill: The values that stand for a missing number.
        max_bytes: The most to read into memory.

    Returns:
        A dict of NumPy arrays in the file's precision, with NaN for missing numbers and a `Ragged`
        wherever the file marks out rows. The dict also has `units` and `attrs`.

    Example:
        >>> list(tx.read_columns("data/examples/cooling.csv"))
        ['mass', 'age', 'teff']
    """
    text = {"names": names, "skip": skip, "header": header, "decimal": decimal}
    request = make_request(part=part, rows=rows, fill=fill, max_bytes=max_bytes, **text)
    path = expanded(path)

    def columns_of(file: Any) -> Columns:
        with open_file(file, request) as (root, _):
            columns = all_columns(root, request)
        columns.attrs["source"] = str(file)
        return columns

    if is_one_file(path):
        columns = columns_of(path)
        if not any(d.size if isinstance(d, np.ndarray) else len(d) for d in columns.values()):
            raise TableError(f"{path}: it names {listing(columns)}, but holds no records")
        return columns
    paths, keys = listed(path)
    request = request.for_files(len(paths))
    parts = [(str(one), as_one_row(columns_of(one))) for one in progress(paths, "reading files")]
    joined = stack(parts, Columns({PART_NAME: np.array(keys or labels_of(paths))}), request.limit)
    check_alike(parts, joined)
    return joined


def _as_asked(table: Any, request: Request, options: dict[str, Any]) -> Any:
    """One of our own files already has its axes; its columns and options may still be chosen."""
    if not (request.axes or request.values or options):
        return table
    if not isinstance(table, Table):
        raise TableError("this holds a saved model: open it with tx.load")
    if request.axes and tuple(match(name, table.axes) for name in request.axes) != table.axes:
        raise TableError(f"it was saved with the axes {listing(table.axes)}: leave out axes=")
    if unused := sorted(options.keys() - (OPTIONS - {"missing"})):
        raise TableError(f"{unused[0]}= does not apply to a file that tx.save wrote")
    if options:
        table = table.with_options(**spelled_as((*table.axes, *table.columns), options))
    if request.values is None:
        return table
    named = [match(name, table.columns) or name for name in request.values]
    return table[named[0] if request.single_array else named]


def build(columns: Columns, request: Request) -> Table:
    """Hand columns to a builder, if there is the memory for its work."""
    arrays = [getattr(data, "values", data) for data in columns.values()]
    records = 0 if isinstance(columns, Grid) else max(map(len, arrays))
    size = sum(array.size * max(array.itemsize, float_dtype().itemsize) for array in arrays)
    work = (
        _BUILD_BYTES * records + _BUILD_COPIES * size + _GRID_BYTES * _grid_size(columns, request)
    )
    # A selection takes the table apart, and builds it again.
    request.limit.check_work(work * 3 // 2 if request.select else work, "building the table")
    _check_knots_not_filled(columns, request)
    options = spelled_as(columns, request.options)
    units = {name: unit for name, unit in columns.units.items() if name in columns}
    options["units"] = units | dict(options.get("units") or {})
    options["attrs"] = columns.attrs | dict(options.get("attrs") or {})
    named = list(request.values or ())
    if isinstance(columns, Grid):
        knots = {name: columns.pop(name) for name in request.axes}
        table = from_grid(knots, dict(columns), **options)
        table = table[named[0]] if request.single_array else table
    else:
        values = named[0] if request.single_array else named or None
        table = from_columns(columns, list(request.axes), values, **options)
    return table.select(request.select) if request.select else table


def _check_knots_not_filled(columns: Columns, request: Request) -> None:
    for name in request.axes if request.fill else ():
        knots = getattr(columns[name], "values", columns[name])
        if knots.dtype.kind == "f" and np.isnan(knots).any():
            raise TableError(
                f"axis {name!r} has a NaN knot, and fill= holds for axes too: if it stands for a "
                "real knot there, leave fill= out of tx.read_columns, mask the values, and build"
            )


def _grid_size(columns: Columns, request: Request) -> int:
    """Count the places on the axes that have holes, which may be far more than the records."""
    if isinstance(columns, Grid):
        grids = (data for data in columns.values() if data.ndim > 1 and data.dtype.kind == "f")
        has_holes = any(np.isnan(data.max(initial=0)) for data in grids)
        return has_holes * math.prod(len(columns[name]) for name in request.axes)
    holed = [name for name in request.axes if request.option("missing", name) == "hole"]
    axes = [columns[name] for name in request.axes]
    if not holed or any(not isinstance(data, Ragged) and data.ndim > 1 for data in axes):
        return 0
    lengths = next((data.lengths for data in axes if isinstance(data, Ragged)), 1)
    size, parents, parent = 0, 1, np.array(0)
    for name, data in zip(request.axes, axes, strict=True):
        flat = data.values if isinstance(data, Ragged) else data.repeat(lengths)
        knots, index = np.unique(flat, return_inverse=True)
        size += parents * len(knots) if name in holed else 0
        if name == holed[-1] or parent.shape not in ((), index.shape):
            break
        nodes, parent = np.unique(parent * len(knots) + index, return_inverse=True)
        parents = len(nodes)
    return size
