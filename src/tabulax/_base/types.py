"""Names for the kinds of argument that public calls take."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, Union

if TYPE_CHECKING:
    from astropy.units import UnitBase


class SupportsArray(Protocol):
    """A NumPy or JAX array, a Quantity, an astropy Column, or a pandas or xarray array."""

    def __array__(self) -> Any: ...


class SupportsColumns(Protocol):
    """An astropy Table, a DataFrame or a structured array."""

    def __getitem__(self, name: str, /) -> Any: ...


ArrayLike: TypeAlias = SupportsArray | float | Sequence[Any]
ColumnsLike: TypeAlias = Mapping[str, Any] | SupportsColumns
RowsLike: TypeAlias = Mapping[Any, Any] | Sequence[ColumnsLike]  # by outer coordinate, or in order
PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Sequence[PathLike] | Mapping[Any, PathLike]
UnitLike: TypeAlias = Union[str, "UnitBase"]
Query: TypeAlias = ArrayLike | str  # coordinates on one axis, or its text labels
Queries: TypeAlias = Mapping[str, Query]
# An array, or a dict of them by column, in the form of the query: plain, ragged or named. A union
# would make every caller narrow it.
Values: TypeAlias = Any

# One value for all axes, or a mapping by name.
MethodOption: TypeAlias = str | Mapping[str, str]
OutsideOption: TypeAlias = str | float | Mapping[str, str | float]
ScaleOption: TypeAlias = str | Mapping[str, str]
