"""`Table.to_xarray`. What CF cannot express goes into a JSON attribute of each variable."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from tabulax._base.arrays import is_traced
from tabulax._base.checksum import checksum
from tabulax._base.errors import TableError
from tabulax._core.axis import HostAxis
from tabulax._core.host_table import HostTable, unpack
from tabulax._core.knot_axis import HostKnots
from tabulax._core.table_data import Column, TableData
from tabulax._ops.regrid import evaluated

NOTE = "tabulax"
Dims = dict[str, int]


def to_xarray(table: TableData) -> Any:
    import xarray

    if is_traced(table):
        raise TableError("a traced table cannot become a Dataset: convert it outside jit")
    host = unpack(evaluated(table.single("make a Dataset of")))
    dataset = _Dataset(host)
    values = [np.asarray(flat) for flat in host.flat_values]
    shared = [axis for axis in host.knot_axes.values() if axis.lengths is None]
    if len(shared) == len(host.axes):
        dims = dataset.add_grid(shared)
        values = _with_holes(host, values)
    else:
        dims = dataset.add_rows(host)
    for column, flat in zip(host.metadata.columns, values, strict=True):
        dataset.add_column(column, dims, flat)
    return xarray.Dataset(dataset.columns, dataset.coords, host.attrs)


def _with_holes(host: HostTable, values: list[np.ndarray]) -> list[np.ndarray]:
    """Values for every place on the grid, with NaN in the holes."""
    if all(axis.complete for axis in host.axes):
        return values
    present = np.ones(1, bool)
    for axis in host.knot_axes.values():
        children = np.zeros((len(present), len(axis.knots)), bool)
        children[present] = True if axis.present is None else axis.present
        present = children.ravel()
    grids = [np.full((len(present), *flat.shape[1:]), np.nan, flat.dtype) for flat in values]
    for grid, flat in zip(grids, values, strict=True):
        grid[present] = flat
    return grids


class _Dataset:
    """A dataset's variables, as they are gathered."""

    def __init__(self, host: HostTable) -> None:
        self.coords: dict[str, Any] = {}
        self.columns: dict[str, Any] = {}
        self._trailing: dict[tuple[str, int], str] = {}
        self._metadata = host.metadata
        self._taken = {*host.metadata.names, *(n for k in host.axes for n in k.names)}

    def add_grid(self, axes: Sequence[HostKnots]) -> Dims:
        for axis in axes:
            self._add_knots(axis, axis.name)
        return {axis.name: len(axis.knots) for axis in axes}

    def add_rows(self, host: HostTable) -> Dims:
        """Add nested rows, down to the axes that every node shares."""
        first = host.axes[0]
        axes = [host.knot_axes[axis.name] for axis in host.axes[1:]]
        nested = max((k + 1 for k, axis in enumerate(axes) if not axis.complete), default=0)
        if first.name in host.knot_axes:
            dims = self.add_grid([host.knot_axes[first.name]])
        else:
            dims = self._add_points(first)
        for axis, parents in zip(axes[:nested], host.counts[1:], strict=False):
            rows, dim = axis.as_ragged(parents), self._name(f"{axis.name}_node")
            counts = (tuple(dims), rows.lengths, {"sample_dimension": dim})
            self.coords[self._name(f"{axis.name}_count")] = counts
            shared = {} if axis.lengths is not None else {"shared": axis.knots.tolist()}
            self._add_knots(rows, dim, **shared)
            dims = {dim: len(rows.knots)}
        return dims | self.add_grid(axes[nested:])

    def add_column(self, column: Column, dims: Dims, flat: np.ndarray) -> None:
        name, log = column.name, column.log
        named = zip(column.trailing_dims(flat.ndim - 1), flat.shape[1:], strict=True)
        trailing = [self._trailing_dim(*pair) for pair in named]
        # In float64, since a log-scaled column may reach beyond float32.
        data = np.exp(flat, dtype=np.float64) if log else np.array(flat)
        note = {"scale": "log" if log else "linear", "bare": self._metadata.single_array}
        attrs = self._attrs(name, note | {"layout": self._metadata.layout})
        data = data.reshape((*dims.values(), *flat.shape[1:]))
        self.columns[name] = ((*dims, *trailing), data, attrs)

    def _add_knots(self, axis: HostKnots, dim: str, **note: Any) -> None:
        knots = np.array(axis.knots)
        if axis.labels is not None:
            knots = np.array(axis.labels, str)[knots]
            if dim != axis.name:
                note["labels"] = axis.labels
        elif knots.dtype == np.float64 and axis.precision >= np.finfo(np.float32).eps:
            # The dtype records the precision of the knots.
            with np.errstate(over="ignore"):
                narrow = knots.astype(np.float32)
            if (narrow == knots).all():
                knots = narrow
        if axis.alignment and axis.keys is not None:
            by, normalize, ends = axis.alignment.by, axis.alignment.normalize, axis.alignment.ends
            keys = self._name(f"{axis.name}_key")
            note |= {"alignment": {"by": by, "normalize": normalize, "ends": ends}, "keys": keys}
            self.coords[keys] = (dim, np.array(axis.keys))
        attrs = self._attrs(axis.name, axis.options.as_keywords() | note)
        self.coords[axis.name] = (dim, knots, attrs)

    def _add_points(self, axis: HostAxis) -> Dims:
        points, dim = np.column_stack([*axis.coordinates().values()]), self._name("point")
        for number, name in enumerate(axis.names):
            note = axis.options_of(name).as_keywords() | {"scattered": number}
            self.coords[name] = (dim, points[:, number], self._attrs(name, note))
        # On a lattice, triangulating anew could choose other diagonals.
        if axis.simplices is not None:
            attrs = {NOTE: json.dumps({"triangulates": fingerprint(points)})}
            dims = (self._name("simplex"), self._name("vertex"))
            self.coords[self._name("simplices")] = (dims, axis.simplices, attrs)
        return {dim: len(points)}

    def _attrs(self, name: str, note: dict[str, Any]) -> dict[str, str]:
        unit = dict(self._metadata.units).get(name)
        return ({"units": unit} if unit else {}) | {NOTE: json.dumps(note)}

    def _trailing_dim(self, name: str, size: int) -> str:
        """Columns share a dimension that has one name and one size."""
        if (name, size) not in self._trailing:
            self._trailing[name, size] = self._name(name)
        return self._trailing[name, size]

    def _name(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def fingerprint(points: np.ndarray) -> str:
    return checksum(points.astype(np.float64))
