"""xarray datasets as a tree of fields, and netCDF-3 files by way of them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tabulax._errors import TableError
from tabulax._host import unit_of
from tabulax._io.arrays import stored_field
from tabulax._io.cf import MARKS
from tabulax._io.delimiters import kind_of
from tabulax._io.guards import Budget, decoding
from tabulax._io.source import Field, Node

# What netCDF leaves in cells that were never written.
_DEFAULT_FILLS = {"f4": 9.969209968386869e36, "f8": 9.969209968386869e36, "i4": -2147483647}


@contextmanager
def open_netcdf3(path: Path, content: np.ndarray, budget: Budget) -> Iterator[Node]:
    import xarray

    if content[3] == 5:
        raise TableError("this is CDF-5, which is not read: convert it with `nccopy -k nc4`")
    # SciPy warns when it closes a mapped file that a failed read still refers to.
    with decoding("the netCDF file"), warnings.catch_warnings(action="ignore"):
        dataset = xarray.open_dataset(
            path, engine="scipy", decode_cf=False, cache=False, create_default_indexes=False
        )
    with dataset:
        yield dataset_node(dataset, budget)


def dataset_node(dataset: Any, budget: Budget) -> Node:
    fields = {
        str(name): _field(str(name), variable, budget)
        for name, variable in dataset.variables.items()
    }
    return Node(fields=fields, attrs=dict(dataset.attrs))


class _Lazy:
    """A variable that slices into NumPy arrays."""

    def __init__(self, variable: Any) -> None:
        self._variable, self.shape, self.dtype = variable, variable.shape, variable.dtype

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        return np.asarray(self._variable[index].values)


def _field(name: str, variable: Any, budget: Budget) -> Field:
    if variable.dtype.kind in "mM":
        variable = _as_numbers(variable)
    attrs, stored = dict(variable.attrs), np.dtype(variable.encoding.get("dtype", variable.dtype))
    details: dict[str, Any] = {"dims": tuple(map(str, variable.dims))}
    marks_rows = kind_of(name) or any(mark in attrs for mark in MARKS)
    if marks_rows and stored.kind in "iu" and variable.encoding.get("_FillValue") == 0:
        # xarray took Zarr's default fill value for a mask, and made NaN of every zero.
        variable = variable.fillna(0).astype(stored)
    if unit := unit_of(getattr(variable, "_data", None)):
        details["unit"] = unit
    if variable.dtype == object and variable.size and np.ndim(variable.values.flat[0]):
        details |= {"ragged": True, "dtype": np.asarray(variable.values.flat[0]).dtype}
    if variable.dtype.str[1:] in _DEFAULT_FILLS:
        attrs.setdefault("_FillValue", _DEFAULT_FILLS[variable.dtype.str[1:]])
    return stored_field(_Lazy(variable), f"variable {name!r}", budget, attrs, **details)


def _as_numbers(variable: Any) -> Any:
    """Times as the numbers that their file held, or else as seconds (since 1970)."""
    from xarray import Variable
    from xarray.coding import times

    if variable.dtype.kind == "M":
        encode, unit = times.encode_cf_datetime, "seconds since 1970-01-01"
    else:
        encode, unit = times.encode_cf_timedelta, "seconds"  # type: ignore[assignment]
    unit = variable.encoding.get("units", unit)
    numbers = encode(variable.values, unit, dtype=np.dtype(np.float64))[0]
    numbers = np.where(np.isnat(variable.values), np.nan, numbers)
    return Variable(variable.dims, numbers, {**variable.attrs, "units": unit})
