"""`Table.to_xarray`. What CF has no word for goes into a JSON attribute of each variable."""

import dataclasses
import json
from typing import Any

import numpy as np

from tabulax._errors import TableError
from tabulax._host import is_traced
from tabulax._io.store.blocks import checksum
from tabulax._table.contents import Contents, Level, Points, unpack
from tabulax._table.regrid import settled
from tabulax._table.table import Table

NOTE = "tabulax"
Dims = dict[str, int]


def to_xarray(table: Table) -> Any:
    import xarray

    if is_traced(table):
        raise TableError("a traced table cannot become a Dataset: convert it outside jit")
    contents = unpack(settled(table._chain.single("make a Dataset of")))
    dataset = _Dataset(contents)
    values = [np.asarray(flat) for flat in contents.flat_values]
    if all(isinstance(level, Level) and level.lengths is None for level in contents.levels):
        dims, values = dataset.add_grid(contents.levels), _with_holes(contents, values)
    else:
        dims = dataset.add_rows(contents)
    for column, flat in zip(contents.form.columns, values, strict=True):
        dataset.add_column(column.name, dims, flat, column.log)
    return xarray.Dataset(dataset.columns, dataset.coords, contents.attrs)


def _with_holes(contents: Contents, values: list[np.ndarray]) -> list[np.ndarray]:
    """Values for every place on the grid, with NaN in the holes."""
    if all(level.complete for level in contents.levels):
        return values
    present = np.ones(1, bool)
    for level in contents.levels:
        assert isinstance(level, Level)
        children = np.zeros((len(present), len(level.knots)), bool)
        children[present] = True if level.present is None else level.present
        present = children.ravel()
    grids = [np.full((len(present), *flat.shape[1:]), np.nan, flat.dtype) for flat in values]
    for grid, flat in zip(grids, values, strict=True):
        grid[present] = flat
    return grids


class _Dataset:
    """A dataset's variables, as they are gathered."""

    def __init__(self, contents: Contents) -> None:
        self.coords: dict[str, Any] = {}
        self.columns: dict[str, Any] = {}
        self._form = contents.form
        self._taken = {*contents.form.names, *(n for k in contents.levels for n in k.names)}

    def add_grid(self, levels: Any) -> Dims:
        for level in levels:
            self._add_knots(level, level.name)
        return {level.name: len(level.knots) for level in levels}

    def add_rows(self, contents: Contents) -> Dims:
        """Nested rows, down to the levels that every node shares."""
        first, *levels = contents.levels
        nested = max((k + 1 for k, level in enumerate(levels) if not level.complete), default=0)
        dims = self._add_points(first) if isinstance(first, Points) else self.add_grid([first])
        for level, parents in zip(levels[:nested], contents.counts[1:], strict=False):
            assert isinstance(level, Level)
            rows, dim = level.as_ragged(parents), self._name(f"{level.name}_node")
            counts = (tuple(dims), rows.lengths, {"sample_dimension": dim})
            self.coords[self._name(f"{level.name}_count")] = counts
            shared = {} if level.lengths is not None else {"shared": level.knots.tolist()}
            self._add_knots(rows, dim, **shared)
            dims = {dim: len(rows.knots)}
        return dims | self.add_grid(levels[nested:])

    def add_column(self, name: str, dims: Dims, flat: np.ndarray, log: bool) -> None:
        trailing = [self._name(f"{name}_dim{number}") for number in range(flat.ndim - 1)]
        # In float64, since a log-scaled column may reach beyond float32.
        data = np.exp(flat, dtype=np.float64) if log else np.array(flat)
        note = {"scale": "log" if log else "linear", "bare": self._form.bare}
        attrs = self._attrs(name, note | {"layout": self._form.layout})
        data = data.reshape((*dims.values(), *flat.shape[1:]))
        self.columns[name] = ((*dims, *trailing), data, attrs)

    def _add_knots(self, level: Level, dim: str, **note: Any) -> None:
        knots = np.array(level.knots)
        if level.labels is not None:
            knots = np.array(level.labels, str)[knots]
            note |= {} if dim == level.name else {"labels": level.labels}
        elif knots.dtype == np.float64 and level.precision >= np.finfo(np.float32).eps:
            # The type says how finely the knots are known.
            with np.errstate(over="ignore"):
                narrow = knots.astype(np.float32)
            knots = narrow if (narrow == knots).all() else knots
        attrs = self._attrs(level.name, dataclasses.asdict(level.rule) | note)
        self.coords[level.name] = (dim, knots, attrs)

    def _add_points(self, level: Points) -> Dims:
        cloud, points, dim = level.cloud, level.coordinates, self._name("point")
        for number, name in enumerate(cloud.names):
            note = dataclasses.asdict(cloud.rule_of(name)) | {"scattered": number}
            self.coords[name] = (dim, points[:, number], self._attrs(name, note))
        # On a lattice, triangulating anew could choose other diagonals.
        attrs = {NOTE: json.dumps({"triangulates": fingerprint(points)})}
        dims = (self._name("simplex"), self._name("vertex"))
        self.coords[self._name("simplices")] = (dims, level.simplices, attrs)
        return {dim: cloud.count}

    def _attrs(self, name: str, note: dict[str, Any]) -> dict[str, str]:
        unit = dict(self._form.units).get(name)
        return ({"units": unit} if unit else {}) | {NOTE: json.dumps(note)}

    def _name(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def fingerprint(points: np.ndarray) -> str:
    return checksum(points.astype(np.float64))
