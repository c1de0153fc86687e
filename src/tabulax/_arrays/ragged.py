"""`Ragged` and `Padded`."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tabulax._arrays.row_arithmetic import RowArithmetic
from tabulax._base.arrays import as_array, is_count, is_traced, power_of_two, to_device
from tabulax._base.errors import TableError
from tabulax._base.offsets import offsets_of, spans
from tabulax._base.precision import flushed, needs_offset, overflows
from tabulax._base.types import ArrayLike
from tabulax._base.units import in_one_unit, unit_of


class RowContainer(RowArithmetic):
    """The interface that `Ragged` and `Padded` share."""

    _leaves: ClassVar[tuple[str, str]]

    def __init_subclass__(cls) -> None:
        keys = [jax.tree_util.GetAttrKey(name) for name in cls._leaves]
        jax.tree_util.register_pytree_with_keys(
            cls,
            lambda rows: ([(key, getattr(rows, key.name)) for key in keys], None),
            lambda _, leaves: cls._wrap(*leaves),
        )

    @classmethod
    def _wrap(cls, *leaves: Any) -> Self:
        rows = object.__new__(cls)
        vars(rows).update(zip(cls._leaves, leaves, strict=True))
        return rows

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed: make a new one")

    @property
    def _boundaries(self) -> Any:
        return getattr(self, self._leaves[1])

    @abc.abstractmethod
    def to_ragged(self) -> Ragged:
        """Convert to offsets and values. Under `jit`, padding moves to the end of the values.

        Returns:
            The same rows, as a `Ragged`.

        Example:
            >>> tx.Padded.from_list([[1.0, 2.0], [3.0]]).to_ragged().values.tolist()
            [1.0, 2.0, 3.0]
        """

    def to_padded(self, width: int | None = None, fill: float = 0) -> Padded:
        """Convert to a rectangle and a mask.

        Args:
            width: The rectangle's width, by default the longest row's. Under `jit` a `Ragged` needs
                it, and a row that it would cut becomes NaN, or empty if it holds integers.
            fill: The padding's value.

        Returns:
            The same rows, as a `Padded`.

        Example:
            >>> rows = tx.Ragged.from_list([[1.0, 2.0], [], [3.0]])
            >>> rows.to_padded(fill=-1).values.tolist()
            [[1.0, 2.0], [-1.0, -1.0], [3.0, -1.0]]
        """
        width = self._width(width)
        buffer, starts = self._flat()
        xp: Any = jnp if is_traced(self) or isinstance(buffer, Array) else np
        starts = xp.asarray(starts)
        steps = xp.arange(width, dtype=starts.dtype)[None, :]
        mask = steps < self.lengths[:, None].astype(starts.dtype)
        if len(buffer) == 0:
            buffer = xp.zeros((1, *buffer.shape[1:]), buffer.dtype)
        values = xp.asarray(buffer)[xp.where(mask, starts[:, None] + steps, 0)]
        padding = np.zeros((), buffer.dtype) if fill == 0 else fill
        values = xp.where(mask.reshape(mask.shape + (1,) * (buffer.ndim - 1)), values, padding)
        if is_traced(self.lengths):
            values, mask = _unless_cut(values, mask, self.lengths[:, None] > width)
        if xp is np and unit_of(buffer):
            values = values * buffer.unit
        return Padded._wrap(values, mask)

    def _width(self, width: int | None) -> int:
        if width is not None and not is_count(width):
            raise TableError(f"width must be a whole number of elements, not {width!r}")
        if is_traced(self.lengths):
            if width is None:
                raise TableError("row lengths are traced here: pass width=, the longest row's")
            return width
        longest = int(np.max(np.asarray(self.lengths), initial=0))
        if width is not None and width < longest:
            raise TableError(f"width={width} would cut the longest row, which has {longest}")
        return longest if width is None else width

    def to_list(self) -> list[np.ndarray]:
        """Split into rows.

        Returns:
            A NumPy array for each row.

        Example:
            >>> rows = tx.Ragged.from_list([[1.0, 2.0], [], [3.0]])
            >>> [len(row) for row in rows.to_list()]
            [2, 0, 1]
        """
        if is_traced(self):
            raise TableError("traced rows have no list form: use to_padded() or row()")
        buffer, starts = self._flat()
        buffer = np.asanyarray(buffer)
        bounds = zip(starts.tolist(), self.lengths.tolist(), strict=True)
        return [buffer[start : start + length] for start, length in bounds]

    def row(self, index: int | Array, width: int | None = None) -> tuple[Array, Array]:
        """Take one row at a fixed width.

        Args:
            index: The row's number, which may be traced. Out of bounds, the row is empty.
            width: As for `to_padded`.

        Returns:
            The row padded with zeros, and its mask.

        Example:
            >>> rows = tx.Ragged.from_list([[1.0, 2.0], [], [3.0]])
            >>> print(*rows.row(2))
            [3. 0.] [ True False]
        """
        buffer, starts = self._flat()
        index = jnp.where(index < 0, index + len(self), index)
        start = jnp.asarray(starts).at[index].get(mode="clip")
        length = jnp.asarray(self.lengths).at[index].get(mode="clip")
        steps = jnp.arange(self._width(width), dtype=start.dtype)
        mask = (steps < length.astype(start.dtype)) & (index >= 0) & (index < len(self))
        if len(buffer) == 0:
            return jnp.zeros((len(steps), *buffer.shape[1:]), jnp.result_type(buffer)), mask
        index = jnp.where(mask, start + steps, len(buffer))
        values = jnp.asarray(buffer).at[index].get(mode="fill", fill_value=0)
        return _unless_cut(values, mask, length > len(steps))

    def __getitem__(self, index: Any) -> Any:
        """Take rows, or elements of each.

        Args:
            index: A row's number; several rows, as a slice, indices or a mask; a container of
                booleans, as in `r[r > 0]`; or rows and positions, as in `r[:, 0]` and `r[:, 1:]`.

        Returns:
            An array for one row or for single positions, with NaN where a row is too short.
            Otherwise a container, which has the same capacity if its lengths are traced.

        Example:
            >>> rows = tx.Ragged.from_list([[1.0, 2.0], [], [3.0]])
            >>> rows[:, 0].tolist(), rows[rows > 1].lengths.tolist()
            ([1.0, nan, 3.0], [1, 0, 1])
        """
        if isinstance(index, RowContainer):
            return self._masked(index)._trimmed()
        if isinstance(index, tuple):
            return self._within_rows(index)
        if is_traced(index, self.lengths):
            raise TableError("a traced row has no fixed length: use row(index, width)")
        buffer, starts = self._flat()
        index = np.asarray(index) if isinstance(index, Array) else index
        starts, lengths = np.asarray(starts)[index], np.asarray(self.lengths)[index]
        if starts.ndim == 0:
            return buffer[int(starts) : int(starts + lengths)]
        rows = Ragged(buffer[spans(starts, lengths)], offsets_of(lengths))
        return rows if isinstance(self, Ragged) else rows.to_padded()

    def _within_rows(self, index: tuple[Any, ...]) -> Any:
        if len(index) != 2:
            raise TableError("index a container by rows and positions: for more, use map()")
        rows, places = index
        if isinstance(places, slice):
            chosen = self if isinstance(rows, slice) and rows == slice(None) else self[rows]
            is_one_row = not isinstance(chosen, RowContainer)
            return chosen[places] if is_one_row else chosen._sliced(places)._trimmed()
        places = as_array(places, "the positions")
        if places.dtype.kind not in "iu":
            raise TableError(f"positions must be whole numbers, not {places.dtype}")
        if isinstance(rows, slice):
            rows = np.arange(len(self))[rows].reshape(-1, *[1] * places.ndim)
        elif not is_traced(rows):
            rows = np.arange(len(self))[np.asarray(rows)]
        elif jnp.asarray(rows).dtype.kind not in "iu":
            raise TableError("traced rows must be whole numbers: in place of a mask, use jnp.where")
        return self._elements(rows, places)

    def _trimmed(self) -> Self:
        return self

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        name = type(self).__name__
        leaves = [getattr(self, leaf) for leaf in self._leaves]
        usual = all(isinstance(leaf, Array | np.ndarray) for leaf in leaves)
        if not usual or is_traced(self) or self.lengths.ndim != 1:
            return f"{name}({leaves[0]!r}, {leaves[1]!r})"
        lengths = np.asarray(self.lengths)
        span = f" of {lengths.min()} to {lengths.max()}" if len(lengths) else ""
        return f"{name}({len(lengths)} rows{span}, {self.values.dtype}{list(self.values.shape)})"


class Ragged(RowContainer):
    """Rows end to end in `values`; row `i` is `values[offsets[i]:offsets[i + 1]]`.

    Arrays are wrapped as they are, with no copy. `values` may have trailing dimensions, and
    unused capacity after the last row.

    Args:
        values: The elements of all the rows.
        offsets: Where each row starts, and then where the last ends.

    Example:
        >>> tx.Ragged([1.0, 2.0, 3.0], [0, 2, 2, 3]).sum().tolist()
        [3.0, 0.0, 3.0]
    """

    _leaves = ("values", "offsets")
    offsets: Any

    def __init__(self, values: ArrayLike, offsets: ArrayLike) -> None:
        values, offsets = _keeping_unit(values), as_array(offsets, "offsets")
        if values.ndim == 0:
            raise TableError("values must have at least one dimension")
        if offsets.ndim != 1 or len(offsets) == 0 or offsets.dtype.kind not in "iu":
            raise TableError("offsets must be a list of integers, one more than there are rows")
        if isinstance(offsets, np.ndarray):
            offsets = offsets.astype(np.int64, copy=False)
        if not is_traced(offsets):
            _check_offsets(np.asarray(offsets), len(values))
        vars(self).update(values=values, offsets=offsets)

    @classmethod
    def from_list(cls, rows: Iterable[Any]) -> Ragged:
        """Pack a list of rows.

        Rows that JAX cannot hold stay in NumPy: Quantities, text, numbers beyond its range, and
        neighbours that it would round to one number.

        Args:
            rows: The rows, which may be empty and may share trailing dimensions.

        Returns:
            The rows, end to end.

        Example:
            >>> rows = tx.Ragged.from_list([[1.0, 2.0], [], [3.0]])
            >>> rows.offsets.tolist()
            [0, 2, 2, 3]
        """
        rows = as_ragged(rows)
        values = rows.values
        if is_traced(values):
            return rows
        if values.dtype.kind not in "biufc" or unit_of(values):
            return rows
        dtype = jax.dtypes.canonicalize_dtype(values.dtype)
        if _loses_values(values, dtype):
            return rows
        return cls._wrap(*to_device((values.astype(dtype), rows.offsets.astype(np.int32))))

    @property
    def lengths(self) -> Any:
        """The number of elements in each row."""
        with jax.ensure_compile_time_eval():
            return self.offsets[..., 1:] - self.offsets[..., :-1]

    def _flat(self) -> tuple[Any, Any]:
        with jax.ensure_compile_time_eval():
            return self.values, self.offsets[:-1]

    def _used(self) -> Any:
        xp: Any = jnp if is_traced(self.offsets) else np
        end = xp.asarray(self.offsets)[-1].astype(np.int32)
        return xp.arange(len(self.values), dtype=np.int32) < end

    def _like(self, buffer: Any, lengths: Any = None) -> Self:
        if lengths is None:
            return self._wrap(buffer, self.offsets)
        return self._wrap(buffer, jnp.cumulative_sum(lengths, dtype=np.int32, include_initial=True))

    def _trimmed(self) -> Self:
        if is_traced(self.offsets):
            return self
        return self._wrap(self.values[: np.asarray(self.offsets)[-1]], self.offsets)

    def to_ragged(self) -> Ragged:
        return self


class Padded(RowContainer):
    """Rows in a rectangle, `values[row, position]`, with `mask` true where a row has an element.

    Each row's elements come first. The padding may hold anything: it never enters a result.

    Args:
        values: The rows, padded to one width, with any trailing dimensions.
        mask: Booleans over the first two dimensions of `values`.

    Example:
        >>> tx.Padded([[1.0, 2.0], [3.0, 9.0]], [[True, True], [True, False]]).sum().tolist()
        [3.0, 3.0]
    """

    _leaves = ("values", "mask")
    mask: Any

    def __init__(self, values: ArrayLike, mask: ArrayLike) -> None:
        values, mask = _keeping_unit(values), as_array(mask, "mask")
        if mask.ndim != 2 or mask.dtype != bool or values.shape[:2] != mask.shape:
            raise TableError(
                f"mask must be boolean and match the first two dimensions of values "
                f"{values.shape}, but it is {mask.dtype} of shape {mask.shape}"
            )
        _check_size(mask.size)
        if not is_traced(mask):
            gaps = np.flatnonzero((np.diff(np.asarray(mask, np.int8), axis=1) > 0).any(axis=1))
            if len(gaps):
                raise TableError(f"row {gaps[0]} has padding before an element: pad at the end")
        vars(self).update(values=values, mask=mask)

    @classmethod
    def from_list(cls, rows: Iterable[Any]) -> Padded:
        """Pack a list of rows, padded with zeros to the longest.

        Args:
            rows: The rows, as for `Ragged.from_list`.

        Returns:
            The rows in a rectangle.

        Example:
            >>> tx.Padded.from_list([[1.0, 2.0], [3.0]]).mask.tolist()
            [[True, True], [True, False]]
        """
        return Ragged.from_list(rows).to_padded()

    @property
    def lengths(self) -> Any:
        """The number of elements in each row."""
        with jax.ensure_compile_time_eval():
            return self.mask.sum(axis=-1, dtype=np.int32)

    def _flat(self) -> tuple[Any, Any]:
        rows, width, *trailing = self.values.shape
        return self.values.reshape(rows * width, *trailing), np.arange(rows, dtype=np.int32) * width

    def _used(self) -> Any:
        return (self.mask if is_traced(self.mask) else np.asarray(self.mask)).reshape(-1)

    def _like(self, buffer: Any, lengths: Any = None) -> Self:
        mask = self.mask
        if lengths is not None:
            mask = jnp.arange(mask.shape[1], dtype=lengths.dtype)[None, :] < lengths[:, None]
        return self._wrap(buffer.reshape(mask.shape + buffer.shape[1:]), mask)

    def _width(self, width: int | None) -> int:
        return self.mask.shape[1] if width is None else super()._width(width)

    def to_ragged(self) -> Ragged:
        buffer, _ = self._flat()
        if is_traced(self.mask):
            kept = jnp.flatnonzero(self.mask, size=self.mask.size, fill_value=self.mask.size)
            values = jnp.asarray(buffer).at[kept].get(mode="fill", fill_value=0)
            return Ragged(values, jnp.cumulative_sum(self.lengths, include_initial=True))
        offsets = offsets_of(np.asarray(self.lengths))
        if isinstance(buffer, Array):
            offsets = to_device(offsets.astype(np.int32))
        return Ragged(buffer[np.flatnonzero(np.asarray(self.mask))], offsets)


def pad_rows(container: RowContainer, count: int | None) -> RowContainer:
    """Round the capacity up to a power of two, and add empty rows up to `count`."""
    if is_traced(container._boundaries):
        raise TableError("row lengths are traced here: pad outside jit")
    if count is not None and not (is_count(count) and count >= len(container)):
        raise TableError(f"rows={count!r} must be a whole number, at least {len(container)}")
    rows = as_ragged(container)
    offsets = np.pad(rows.offsets, (0, (count or len(rows)) - len(rows)), mode="edge")
    xp: Any = jnp if is_traced(rows.values) else np
    padding = power_of_two(len(rows.values)) - len(rows.values)
    values = xp.pad(rows.values, [(0, padding)] + [(0, 0)] * (rows.values.ndim - 1))
    padded: RowContainer = Ragged._wrap(values, offsets.astype(np.int32))
    if isinstance(container, Padded):
        padded = padded.to_padded(power_of_two(np.diff(offsets).max(initial=0)))
    return to_device(padded) if isinstance(container.values, Array) else padded


def as_ragged(rows: Any, what: str = "the rows") -> Ragged:
    """A container, an Awkward array or a list of rows, in NumPy and in full precision."""
    if isinstance(rows, RowContainer):
        rows = rows.to_ragged()
        offsets = np.asarray(rows.offsets)
        values = rows.values if is_traced(rows.values) else np.asanyarray(rows.values)
        return Ragged(values[: offsets[-1]], offsets)
    if is_awkward(rows):
        import awkward

        values = awkward.to_numpy(awkward.flatten(rows, axis=1))
        return Ragged(values, offsets_of(awkward.to_numpy(awkward.fill_none(awkward.num(rows), 0))))
    rows = list(rows)
    pieces, unit = in_one_unit(rows, what)
    filled = (
        [piece for piece in pieces if piece.size] or [p for p in pieces if p.ndim > 1] or pieces
    )
    for number, piece in enumerate(pieces):
        if piece.ndim == 0:
            raise TableError(f"row {number} of {what} is a single value, not a sequence")
        if len(piece) and piece.shape[1:] != filled[0].shape[1:]:
            raise TableError(
                f"row {number} of {what} has trailing shape {piece.shape[1:]}, "
                f"but the first has {filled[0].shape[1:]}"
            )
    values = (jnp if is_traced(filled) else np).concatenate(filled or [np.empty(0)])
    if unit:
        values = _quantity(values, unit)
    return Ragged(values, offsets_of([len(piece) for piece in pieces]))


def _loses_values(values: np.ndarray, dtype: np.dtype) -> bool:
    """Whether a cast does more than round. A builder can then still take logs, or refuse."""
    if values.dtype == dtype:
        return False
    if overflows(values, dtype) or len(flushed(values, dtype)) or needs_offset(values, dtype):
        return True
    rounded = values.astype(dtype)
    return bool(((rounded[1:] == rounded[:-1]) & (values[1:] != values[:-1])).any())


def _unless_cut(values: Array, mask: Array, cut: Array) -> tuple[Array, Array]:
    """Traced lengths cannot raise, so a row that does not fit must not pass for a whole one."""
    if not jnp.issubdtype(values.dtype, jnp.inexact):
        return values, mask & ~cut
    spoiled = (mask & cut).reshape(mask.shape + (1,) * (values.ndim - mask.ndim))
    return jnp.where(spoiled, jnp.nan, values), mask


def is_awkward(data: Any) -> bool:
    return type(data).__module__.partition(".")[0] == "awkward"


def _keeping_unit(values: Any) -> Any:
    plain = as_array(values, "values")
    unit = unit_of(values)
    if unit and is_traced(plain):
        raise TableError(f"traced rows cannot hold the unit {unit!r}: pass the plain `values`")
    return _quantity(plain, unit) if unit else plain


def _quantity(values: np.ndarray, unit: str) -> Any:
    from astropy.units import Unit

    return values << Unit(unit, parse_strict="silent")


def _check_offsets(offsets: np.ndarray, size: int) -> None:
    if offsets[0] != 0:
        raise TableError(f"offsets must start at 0, not {offsets[0]}")
    decreases = offsets[1:] < offsets[:-1]
    if decreases.any():
        row = np.argmax(decreases)
        raise TableError(
            f"offsets must be non-decreasing; got offsets[{row}]={offsets[row]}, "
            f"offsets[{row + 1}]={offsets[row + 1]}"
        )
    if offsets[-1] > size:
        raise TableError(f"offsets run to {offsets[-1]}, past the {size} values")
    _check_size(int(offsets[-1]))


def _check_size(size: int) -> None:
    if size >= 2**31:
        raise TableError(
            f"the rows take {size:,} slots, but offsets are 32-bit integers on the device, and "
            "must stay below 2**31: split the rows among several containers"
        )
