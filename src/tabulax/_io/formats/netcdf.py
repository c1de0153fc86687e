"""xarray datasets as a tree of fields, and netCDF-3 files by way of them."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tabulax._base import times
from tabulax._base.errors import TableError
from tabulax._base.units import unit_of
from tabulax._io.formats.arrays import stored_field
from tabulax._io.guards import MemoryLimit, decoding, quietly
from tabulax._io.markers import may_mark_rows
from tabulax._io.tree import Field, Node

# What netCDF leaves in cells that were never written. Bytes may well use every value.
DEFAULT_FILLS = {"f4": 9.969209968386869e36, "f8": 9.969209968386869e36}
DEFAULT_FILLS |= {"i2": -32767, "i4": 1 - 2**31, "i8": 2 - 2**63}
DEFAULT_FILLS |= {"u2": 65535, "u4": 2**32 - 1, "u8": 2**64 - 2}


@contextmanager
def open_netcdf3(path: Path, content: np.ndarray, limit: MemoryLimit) -> Iterator[Node]:
    import xarray

    if content[3] == 5:
        raise TableError("this is CDF-5, which is not read: convert it with `nccopy -k nc4`")
    with decoding("the netCDF file"), quietly():
        try:
            dataset = xarray.open_dataset(
                path, engine="scipy", decode_cf=False, cache=False, create_default_indexes=False
            )
        except Exception as error:
            # The traceback holds the half-read file, and SciPy warns as that is closed. Let go of
            # it now, while warnings are ignored, and not whenever the error is collected.
            traceback.clear_frames(error.__traceback__)
            raise
    with dataset:
        yield dataset_node(dataset, limit, raw=True)


def dataset_node(dataset: Any, limit: MemoryLimit, raw: bool = False) -> Node:
    fields = {
        str(name): _field(str(name), variable, limit, raw)
        for name, variable in dataset.variables.items()
    }
    return Node(fields=fields, attrs=dict(dataset.attrs))


class _Lazy:
    """A variable that slices into NumPy arrays."""

    def __init__(self, variable: Any) -> None:
        self._variable, self.shape, self.dtype = variable, variable.shape, variable.dtype

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        return np.asarray(self._variable[index].values)


def _field(name: str, variable: Any, limit: MemoryLimit, raw: bool) -> Field:
    if not isinstance(variable.dtype, np.dtype):
        variable = _without_pandas(variable)
    if variable.dtype.kind in "mMO" and times.are_times(variable.values):
        variable = _as_numbers(variable)
    attrs, stored = dict(variable.attrs), np.dtype(variable.encoding.get("dtype", variable.dtype))
    if not raw:  # the range bounds the stored numbers, which xarray or its user may have changed
        attrs = {key: value for key, value in attrs.items() if not str(key).startswith("valid_")}
    details: dict[str, Any] = {"dims": tuple(map(str, variable.dims))}
    masked_zeros = stored.kind in "iu" and variable.encoding.get("_FillValue") == 0
    if masked_zeros and may_mark_rows(name, attrs):
        # xarray took Zarr's default fill value for a mask, and made NaN of every zero.
        variable = variable.fillna(0).astype(stored)
    if unit := unit_of(getattr(variable, "_data", None)):
        details["unit"] = unit
    if variable.dtype == object and variable.size and np.ndim(variable.values.flat[0]):
        details |= {"ragged": True, "dtype": np.asarray(variable.values.flat[0]).dtype}
    fill = _default_fill(variable, stored)
    if fill is not None:
        attrs["_FillValue"] = fill
    return stored_field(_Lazy(variable), f"variable {name!r}", limit, attrs, **details)


def _without_pandas(variable: Any) -> Any:
    """Give pandas' own types as NumPy's: zoned times in UTC, and intervals or periods as labels."""
    from xarray import Variable

    index = variable.to_index()
    plain = index.tz_convert(None) if hasattr(variable.dtype, "tz") else index
    return Variable(variable.dims, np.asarray(plain), variable.attrs)


def _default_fill(variable: Any, stored: np.dtype) -> Any:
    """What stands in the unwritten cells of a variable that declares no fill value."""
    encoding, fill = variable.encoding, DEFAULT_FILLS.get(stored.str[1:])
    # Small integers that did not come from netCDF (only Zarr has "chunks") may use every value.
    foreign = stored.itemsize < 4 and ("dtype" not in encoding or "chunks" in encoding)
    if fill is None or foreign or "_FillValue" in {**encoding, **variable.attrs}:
        return None
    if variable.dtype.kind != "f":
        return stored.type(fill)
    unpacked = np.array(fill, variable.dtype)  # in the steps that xarray took
    unpacked *= encoding.get("scale_factor", 1)
    unpacked += encoding.get("add_offset", 0)
    return unpacked


def _as_numbers(variable: Any) -> Any:
    """Give times as the numbers that their file held, or else as seconds (since 1970)."""
    from xarray import Variable

    dates, encoding = variable.values, variable.encoding
    unit = "seconds" if dates.dtype.kind == "m" else "seconds since 1970-01-01"
    calendar = encoding.get("calendar", getattr(next(dates.flat, None), "calendar", "standard"))
    unit = times.with_calendar(encoding.get("units", unit), calendar)
    attrs = {**variable.attrs, "units": unit}
    return Variable(variable.dims, times.as_numbers(dates, unit, "a time"), attrs)
