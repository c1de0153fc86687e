"""`NamedArray`."""

from __future__ import annotations

import copy
import dataclasses
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tabulax._arrays.coordinates import Coordinate, at_points, batched, taken
from tabulax._arrays.named_reductions import Dims, NamedReductions
from tabulax._arrays.operators import Operators
from tabulax._arrays.row_arithmetic import RowArithmetic
from tabulax._base import attrs as attrs_codec
from tabulax._base.arrays import as_array, is_traced, to_device
from tabulax._base.errors import TableError, listing
from tabulax._base.named_dims import dims_of, laid_out
from tabulax._base.precision import X64, cast, needs_offset, overflows
from tabulax._base.summary import Summary, SummaryLine, short
from tabulax._base.types import ArrayLike, UnitLike
from tabulax._base.units import convert, has_origin, in_unit, same_unit, unit_of

if TYPE_CHECKING:
    from xarray import DataArray

# What only xarray has, kept among the attrs: the array's name, and its coordinates' attrs.
XARRAY = "\0xarray"
_SUMS = (operator.add, operator.sub, operator.mod)
_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)


class NamedArray(Operators, NamedReductions, eqx.Module):
    """A JAX array with named dimensions, a unit, coordinates and attrs: a pytree.

    Arithmetic broadcasts by name. A result has the class and the attrs of its first named operand.
    Functions of `jax.numpy` and `jax.nn` accept it, and return plain arrays.

    Args:
        values: The array. A JAX array is wrapped with no copy.
        dims: Names for its last dimensions. Any before them are a batch.
        attrs: Metadata, as a table's.
        unit: The unit, by default that of `values` or `attrs["units"]`.
        coords: Labels by name. Each is an array along the dimension of that name, a scalar, or a
            pair of dimensions and an array.
        **fields: The fields of a subclass.

    Example:
        >>> x = tx.NamedArray(jnp.ones((2, 3)), ("y", "x"), unit="Jy")
        >>> x.sum("x").dims, x.sum("x").unit
        (('y',), 'Jy')
    """

    values: Array
    dims: tuple[str, ...] = eqx.field(static=True)
    unit: str | None = eqx.field(static=True)
    _attrs: Array
    _coords: tuple[Coordinate, ...]

    def __init__(
        self,
        values: ArrayLike,
        dims: str | Sequence[str],
        attrs: Mapping[str, Any] | None = None,
        unit: UnitLike | None = None,
        coords: Mapping[str, Any] | None = None,
        **fields: Any,
    ) -> None:
        if not isinstance(attrs, Mapping | None) or not isinstance(coords, Mapping | None):
            raise TableError("attrs and coords must be mappings")
        attrs = dict(attrs or {})
        self.unit = _stated_unit(unit, attrs.pop("units", None)) or unit_of(values) or None
        self.values = _on_device(in_unit(values, self.unit, "values"))
        self.dims = _as_dims(dims, self.values.ndim)
        if dims_of(values) not in (None, self.dims) and set(dims_of(values) or ()) & set(self.dims):
            raise TableError(f"values has the dimensions {dims_of(values)}: transpose it first")
        own = {field.name: field for field in dataclasses.fields(self)}
        for name in own.keys() - NamedArray.__dataclass_fields__.keys():
            factory = own[name].default_factory
            if name in fields:
                setattr(self, name, fields.pop(name))
            elif factory is not dataclasses.MISSING:
                setattr(self, name, factory())
            elif own[name].default is not dataclasses.MISSING:
                setattr(self, name, own[name].default)
        if fields:
            raise TypeError(f"{type(self).__name__} has no field {listing(fields)}")
        named = sorted((coords or {}).items())
        self._coords = tuple(self._coordinate(name, labels) for name, labels in named)
        self._attrs = batched(to_device(attrs_codec.encode(attrs)), self.batch_shape, 1)

    def _coordinate(self, name: str, labels: Any) -> Coordinate:
        is_pair = isinstance(labels, tuple) and len(labels) == 2 and name not in self.dims
        if is_pair or (isinstance(labels, tuple) and len(labels) == 2 and np.ndim(labels[1])):
            dims, labels = _as_dims(labels[0], len(self.dims)), labels[1]
        else:
            dims = (name,) if name in self.dims else ()
        self._axes(dims)
        coordinate = Coordinate.of(name, dims, labels, unit_of(labels))
        shape = tuple(self.sizes[dim] for dim in dims)
        if coordinate.data.shape[:-1] not in (shape, self.batch_shape + shape):
            raise TableError(
                f"coordinate {name!r} has shape {coordinate.data.shape[:-1]}, but needs {shape}: "
                f"name it after one of {listing(self.dims)}, or pass (dims, labels)"
            )
        return coordinate.in_batch(self.batch_shape)

    @property
    def attrs(self) -> dict[str, Any]:
        """The metadata; for a batch, the entries on which its members agree."""
        attrs = {} if self._attrs is None else attrs_codec.decode(self._attrs)
        return attrs_codec.ReadOnly({key: attrs[key] for key in attrs if key != XARRAY})

    @property
    def coords(self) -> dict[str, Any]:
        """The coordinates by name, led by any batch: in NumPy, or in JAX when traced."""
        return attrs_codec.ReadOnly({own.name: own.labels for own in self._coords})

    @property
    def sizes(self) -> dict[str, int]:
        """The size of each named dimension."""
        return dict(zip(self.dims, self.shape[self.ndim - len(self.dims) :], strict=True))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading dimensions, which have no names."""
        return self.shape[: self.ndim - len(self.dims)]

    shape = property(operator.attrgetter("values.shape"), doc="The shape of `values`.")
    ndim = property(operator.attrgetter("values.ndim"), doc="The rank of `values`.")
    size = property(operator.attrgetter("values.size"), doc="The size of `values`.")
    dtype = property(operator.attrgetter("values.dtype"), doc="The type of `values`.")

    def __jax_array__(self) -> Array:
        return self.values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)

    def __format__(self, spec: str) -> str:
        return format(self.values, spec) if spec else str(self)

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.values)

    def __float__(self) -> float:
        return float(self.values)

    def __int__(self) -> int:
        return int(self.values)

    def map(self, function: Callable[..., Any], *others: Any, unit: UnitLike | None = None) -> Self:
        """Apply a function that keeps the shape, and keep the wrapper.

        Args:
            function: It gets plain arrays, broadcast by name.
            *others: Its further arguments.
            unit: The result's unit. By default it has none, since the function may change it.

        Returns:
            The result, with this array's attrs.

        Example:
            >>> tx.NamedArray(jnp.zeros(2), "x", unit="rad").map(jnp.cos).values.tolist()
            [1.0, 1.0]
        """
        return self._apply(function, [self, *others], _stated_unit(unit, None))

    def to(self, unit: UnitLike) -> Self:
        """Convert to another unit.

        Args:
            unit: Text, or an astropy unit.

        Returns:
            The array in that unit.

        Example:
            >>> tx.NamedArray(jnp.array([1500.0]), "E", unit="eV").to("keV").values.tolist()
            [1.5]
        """
        if self.unit is None:
            raise TableError("this array has no unit: give it one with map(lambda x: x, unit=...)")
        values = convert(self.values, self.unit, str(unit), "the array")
        return self._with(values=_on_device(values), unit=str(unit))

    def isel(self, indexers: Mapping[str, Any] | None = None, /, **named: Any) -> Self:
        """Select by position along named dimensions. Coordinates are sliced too.

        Args:
            indexers: Indices by dimension, for names that cannot be keywords.
            **named: For each dimension an integer, which drops it; a slice; a list of integers; or
                a mask. Integers may be traced. Named arrays of them broadcast by name, as in
                xarray, and so pick single points.

        Returns:
            The selection.

        Example:
            >>> tx.NamedArray(jnp.ones((2, 3)), ("y", "x")).isel(y=0, x=slice(2)).sizes
            {'x': 2}
        """
        array, points = self, {}
        for dim, index in {**(indexers or {}), **named}.items():
            (axis,) = array._axes(dim)
            if dims_of(index) is not None and np.ndim(index) and not _is_mask_along(dim, index):
                points[dim] = index
                continue
            index = _as_index(index, dim, array.sizes[dim])
            drops = not isinstance(index, slice) and index.ndim == 0
            array = array._with(
                values=taken(array.values, axis, index),
                dims=tuple(own for own in array.dims if own != dim or not drops),
                _coords=tuple(own.along(dim, index, drops) for own in array._coords),
            )
        return array._at_points(points) if points else array

    def _at_points(self, given: Mapping[str, Any]) -> Self:
        indices = {
            dim: (as_array(index, "the index"), dims_of(index) or ())
            for dim, index in given.items()
        }
        sizes = {dim: size for dim, size in self.sizes.items() if dim not in given}
        frame = Frame.of(list(given.values()))
        found = dict(
            zip(frame.dims, frame.shape[len(frame.shape) - len(frame.dims) :], strict=True)
        )
        batch = frame.shape[: len(frame.shape) - len(frame.dims)]
        if any(sizes.get(dim, size) != size for dim, size in found.items()) or batch not in (
            (),
            self.batch_shape,
        ):
            raise TableError(
                f"indices of shape {frame.shape} over {frame.dims} do not fit {self.sizes}"
            )
        for dim, (index, _) in indices.items():
            if index.dtype.kind not in "iu":
                raise TableError(f"the index along {dim!r} must be integers, or a mask along it")
            _as_index(index.ravel(), dim, self.sizes[dim])
        order = [own for dim in self.dims for own in (indices[dim][1] if dim in given else [dim])]
        order = list(dict.fromkeys(order))
        values, dims = at_points(self.values, self.dims, indices, order)
        coords = {own.name: own.in_batch(self.batch_shape) for own in frame.coords}
        coords |= {own.name: own.at_points(indices, order) for own in self._coords}
        return self._with(
            values=values, dims=dims, _coords=tuple(coords[n] for n in sorted(coords))
        )

    def __getitem__(self, index: Any) -> Self:
        """Select by position: first in the batch, and then as `isel` does.

        Args:
            index: An index for each dimension in turn, with at most one `...`.

        Returns:
            The selection, with its coordinates.

        Example:
            >>> tx.NamedArray(np.ones((2, 3)), ("y", "x"))[0].dims
            ('x',)
        """
        indices = list(index) if isinstance(index, tuple) else [index]
        dots = [k for k, own in enumerate(indices) if own is Ellipsis]
        if dots:
            indices[dots[0] : dots[0] + 1] = [slice(None)] * (self.ndim - len(indices) + 1)
        if len(indices) > self.ndim:
            raise IndexError(f"{len(indices)} indices for an array of {self.ndim} dimensions")
        rank = len(self.batch_shape)
        array = self.isel(dict(zip(self.dims, indices[rank:], strict=False)))
        for axis in reversed(range(min(rank, len(indices)))):
            own = _as_index(indices[axis], "the batch", self.shape[axis])
            array = jax.tree.map(partial(_from_batch, array.batch_shape, axis, own), array)
        return array

    def transpose(self, *dims: Any) -> Self:
        """Reorder the named dimensions. A batch stays in front.

        Args:
            *dims: The new order, in which `...` stands for the rest. By default it is reversed.

        Returns:
            The reordered array.

        Example:
            >>> tx.NamedArray(jnp.ones((2, 3, 4)), ("c", "y", "x")).transpose(..., "c").shape
            (3, 4, 2)
        """
        order = list(dims[0] if len(dims) == 1 and isinstance(dims[0], tuple | list) else dims)
        if ... in order:
            where = order.index(...)
            order[where : where + 1] = [dim for dim in self.dims if dim not in order]
        order = order or list(reversed(self.dims))
        if len(self._axes(order)) != len(self.dims):
            raise TableError(f"transpose needs all of {listing(self.dims)}, or ... for the rest")
        values, coords = laid_out(self.values, self.dims, order), []
        for own in self._coords:
            wanted = tuple(dim for dim in order if dim in own.dims)
            data = laid_out(own.data, (*own.dims, "\0"), (*wanted, "\0"))
            coords.append(dataclasses.replace(own, data=data, dims=wanted))
        return self._with(values=values, dims=tuple(order), _coords=tuple(coords))

    def to_xarray(self) -> DataArray:
        """Convert to xarray.

        Returns:
            A `DataArray` in NumPy, with the unit in `attrs["units"]`.

        Example:
            >>> tx.NamedArray(jnp.ones(2), "x", unit="K").to_xarray().attrs
            {'units': 'K'}
        """
        import xarray

        if self.batch_shape or is_traced(self):
            raise TableError("a DataArray is made of one array, outside jit: unstack a batch first")
        attrs = attrs_codec.decode(self._attrs)
        note = attrs.pop(XARRAY, {})
        of_coords = note.get("coords", {})
        coords = {}
        for own in self._coords:
            others = {k: v for k, v in of_coords.get(own.name, {}).items() if k != "units"}
            coords[own.name] = (
                own.dims,
                own.labels,
                others | ({"units": own.unit} if own.unit else {}),
            )
        if self.unit:
            attrs["units"] = self.unit
        return xarray.DataArray(np.array(self.values), coords, self.dims, note.get("name"), attrs)

    @classmethod
    def from_xarray(cls, array: DataArray, **fields: Any) -> Self:
        """Convert from xarray, with the name, unit, attrs and coordinates.

        Args:
            array: A `DataArray`.
            **fields: The fields of a subclass.

        Returns:
            The named array, in JAX's precision. Its coordinates keep their own.

        Example:
            >>> import xarray
            >>> tx.NamedArray.from_xarray(xarray.DataArray([1, 2], dims="x")).dims
            ('x',)
        """
        if not hasattr(array, "to_dataset"):
            raise TableError(f"expected an xarray DataArray, not {type(array).__name__}")
        note: dict[str, Any] = {"name": array.name}
        note["coords"] = {str(name): own.attrs for name, own in array.coords.items() if own.attrs}
        attrs = {**array.attrs, XARRAY: {key: own for key, own in note.items() if own}}
        coords = {str(name): (dims_of(own), own) for name, own in array.coords.items()}
        return cls(array.data, dims_of(array) or (), attrs=attrs, coords=coords, **fields)

    def _axes(self, dim: Dims) -> tuple[int, ...]:
        """Number some dimensions from the end."""
        if dim is None or dim is ...:
            dim = self.dims
        names = [dim] if isinstance(dim, str | int) else list(dim)
        for name in names:
            if name not in self.dims or names.count(name) > 1:
                fault = "is named twice" if name in self.dims else "is unknown"
                raise TableError(f"dimension {name!r} {fault}: the array has {listing(self.dims)}")
        return tuple(self.dims.index(name) - len(self.dims) for name in names)

    def _reduced(self, function: Callable[..., Any], dim: Dims, unit: str | None) -> Self:
        axes = self._axes(dim)
        dims = tuple(name for k, name in enumerate(self.dims, -len(self.dims)) if k not in axes)
        coords = tuple(own for own in self._coords if set(own.dims) <= set(dims))
        return self._with(values=function(self.values, axes), dims=dims, unit=unit, _coords=coords)

    def _operate(self, function: Callable[..., Any], *operands: Any) -> Any:
        if any(isinstance(operand, RowArithmetic) for operand in operands):
            return NotImplemented
        return self._apply(function, operands, _unit_of_result(function, operands))

    def _apply(self, function: Callable[..., Any], operands: Sequence[Any], unit: Any) -> Self:
        frame = Frame.of(operands)
        result = function(*map(frame.placed, operands))
        if np.shape(result) != frame.shape:
            raise TableError(
                f"the function must keep the shape {frame.shape}, but gave {np.shape(result)}: "
                "make a new NamedArray of its result"
            )
        return frame.wrap(self, jnp.asarray(result), unit)

    def _with(self, **changes: Any) -> Self:
        """A copy of this class, with any fields of its own, and some of ours changed."""
        array = copy.copy(self)
        vars(array).update(changes)
        return array

    def __repr__(self) -> str:
        return self._summary().as_text()

    def _repr_html_(self) -> str:
        return self._summary().as_html()

    def _summary(self) -> Summary:
        summary = Summary(type(self).__name__)
        if not all(isinstance(x, Array | np.ndarray) for x in (self.values, self._attrs)):
            summary.title += f": {short(self.values)} over {short(self.dims)}"
            return summary
        summary.title += f": {self.dtype}{list(self.shape)} {short(self.unit or '')}".rstrip()
        if self.batch_shape:
            summary.lines.append(SummaryLine("batch", "", " x ".join(map(str, self.batch_shape))))
        summary.lines += [SummaryLine("dim", short(dim), f"{n:,}") for dim, n in self.sizes.items()]
        for own in self._coords:
            labels = "" if is_traced(own) else _ends(own.labels)
            summary.lines.append(
                SummaryLine("coord", short(own.name), short(", ".join(own.dims)), labels)
            )
        if not is_traced(self):
            summary.lines.append(SummaryLine("values", "", "", _ends(self.values)))
            summary.attrs = self.attrs
        return summary


@dataclasses.dataclass(frozen=True)
class Frame:
    """The dimensions that some arrays broadcast to, by name. Plain arrays go by position."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coords: tuple[Coordinate, ...]

    @classmethod
    def of(cls, operands: Sequence[Any]) -> Frame:
        sizes: dict[str, int] = {}
        coords: dict[str, Coordinate] = {}
        for operand in operands:
            for dim, size in _sizes(operand).items():
                if sizes.setdefault(dim, size) != size:
                    raise TableError(
                        f"dimension {dim!r} has the sizes {sizes[dim]} and {size} in two arrays"
                    )
            for own in _coordinates(operand):
                coords.setdefault(own.name, own)
        shapes = [tuple(sizes.values())]
        for operand in operands:
            shape, named = np.shape(operand), len(_sizes(operand))
            is_plain = dims_of(operand) is None
            shapes.append(shape if is_plain else shape[: len(shape) - named] + shapes[0])
        try:
            shape = np.broadcast_shapes(*shapes)
        except ValueError:
            shape = ()
        if shape[len(shape) - len(sizes) :] != shapes[0] or len(shape) < max(map(len, shapes)):
            raise TableError(
                f"the shapes {shapes[1:]} do not broadcast over the dimensions {sizes}"
            )
        # A scalar coordinate gives way to a dimension of its name.
        kept = (own for name, own in sorted(coords.items()) if own.dims or name not in sizes)
        return cls(tuple(sizes), shape, tuple(kept))

    def placed(self, operand: Any, values: Any = None) -> Any:
        """An operand, or `values` in its place, ready to broadcast by position."""
        if isinstance(operand, int | float | complex) and values is None:
            return operand
        if values is None:
            values = _on_device(as_array(operand, "the operand"))
        if dims_of(operand) is not None:
            values = laid_out(values, dims_of(operand) or (), self.dims)
        if values.ndim in (0, len(self.shape)):
            return values
        return values.reshape((1,) * (len(self.shape) - values.ndim) + values.shape)

    def wrap(self, like: Any, values: Array, unit: str | None, more: tuple[str, ...] = ()) -> Any:
        """Wrap a result, which may have `more` dimensions, with another array's class and attrs."""
        batch = self.shape[: len(self.shape) - len(self.dims)]
        coords = tuple(own.in_batch(batch) for own in self.coords)
        dims, attrs = _as_dims(self.dims + more, values.ndim), batched(like._attrs, batch, 1)
        return like._with(values=values, dims=dims, unit=unit, _attrs=attrs, _coords=coords)


def _coordinates(operand: Any) -> Sequence[Coordinate]:
    if isinstance(operand, NamedArray):
        return [own for own in operand._coords if own.data is not None]
    of_xarray = getattr(operand, "coords", {})
    return [
        Coordinate.of(name, own.dims, own.values, unit_of(own)) for name, own in of_xarray.items()
    ]


def _sizes(operand: Any) -> dict[str, int]:
    return dict(operand.sizes) if dims_of(operand) is not None else {}


def _unit_of_result(function: Callable[..., Any], operands: Sequence[Any]) -> str | None:
    units = [unit for unit in map(unit_of, operands) if unit]
    if not units:
        return None
    if function in (*_SUMS, *_COMPARISONS) and not same_unit(units[0], units[-1]):
        raise TableError(f"{units[0]!r} and {units[1]!r} are unlike units: convert one with to()")
    # A named operand with no unit may have lost one, unless it is a mask.
    if any(not unit_of(x) and dims_of(x) is not None and x.dtype != bool for x in operands):
        return None
    if has_origin(units[0]):  # only a shift keeps it
        shifted = function is operator.add or (function is operator.sub and unit_of(operands[0]))
        return units[0] if shifted and len(units) == 1 else None
    if function in (*_SUMS, operator.neg, operator.pos, operator.abs):
        return units[0]
    scaled = function is operator.mul or (function is operator.truediv and unit_of(operands[0]))
    return units[0] if scaled and len(units) == 1 else None


def _stated_unit(unit: Any, in_attrs: Any) -> str | None:
    if unit is not None and (np.ndim(unit) or isinstance(unit, bool | int | float)):
        raise TableError(f"unit must be text or an astropy unit, not {unit!r}")
    stated = [str(own) for own in (unit, in_attrs) if own is not None and str(own)]
    if stated and not same_unit(stated[0], stated[-1]):
        raise TableError(f"unit is {stated[0]!r}, but attrs['units'] is {stated[1]!r}: give one")
    return stated[0] if stated else None


def _as_dims(dims: Any, rank: int) -> tuple[str, ...]:
    names = (dims,) if isinstance(dims, str) or not hasattr(dims, "__iter__") else tuple(dims)
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise TableError(f"dims must be distinct strings, not {names!r}")
    if len(names) > rank:
        raise TableError(f"dims names {len(names)} dimensions, but there are only {rank}")
    return tuple(map(str, names))


def _from_batch(batch: tuple[int, ...], axis: int, index: Any, leaf: Any) -> Any:
    """Index a leaf, unless it is a subclass's field that the whole batch shares."""
    return taken(leaf, axis, index) if np.shape(leaf)[: len(batch)] == batch else leaf


def _is_mask_along(dim: str, index: Any) -> bool:
    return index.dtype == bool and dims_of(index) == (dim,)


def _as_index(index: Any, dim: str, size: int) -> Any:
    if isinstance(index, slice):
        return index
    index = as_array(index, "the index")
    if not is_traced(index) and np.ndim(index) <= 1 and (index.ndim or index.dtype != bool):
        try:
            return np.arange(size, dtype=np.int32)[np.asarray(index) if index.size else slice(0)]
        except IndexError as error:
            raise TableError(f"along {dim!r}, which has size {size}: {error}") from None
    if index.ndim > 1 or index.dtype.kind not in "iu":
        raise TableError(
            f"the index along {dim!r} must be a slice, an integer, a list of them, or a mask that "
            "is not traced"
        )
    return index


def _on_device(array: Any) -> Array:
    if isinstance(array, Array):
        return array
    if array.dtype.kind in "USOTmM":
        raise TableError(f"a NamedArray holds numbers, not {array.dtype}")
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if needs_offset(array, dtype):
        raise TableError(
            f"{dtype} cannot tell the array's numbers apart: subtract an offset in NumPy first, "
            f"make them a coordinate, or use {X64}"
        )
    if dtype != array.dtype and dtype.kind == "f":
        array = cast(array, "the array")
    elif overflows(array, dtype):
        raise TableError(f"the array overflows {dtype}: use {X64}")
    return to_device(np.array(array, dtype))


def _ends(array: Any) -> str:
    """The first and last few elements."""
    count = array.size
    places = range(count) if count <= 5 else [0, 1, 2, count - 1]
    with jax.ensure_compile_time_eval():
        items = [np.asarray(array[np.unravel_index(k, array.shape)])[()] for k in places]
    shown = [short(f"{x:.6g}" if isinstance(x, np.floating) else x, 24) for x in items]
    if count > 5:
        shown.insert(3, "...")
    return " ".join(shown)
