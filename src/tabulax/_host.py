"""What a user hands us, made into arrays without a silent loss of units, masks or range."""

import sys
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from tabulax._errors import TableError, warn

X64 = 'jax.config.update("jax_enable_x64", True)'


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def float_dtype() -> np.dtype:
    """The precision JAX is set to."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def unit_of(data: Any) -> str | None:
    """The unit of an astropy Quantity or Column, or of the first in a list of them."""
    if "astropy" not in sys.modules:
        return None
    if isinstance(data, list | tuple):
        items = (item for item in data if not isinstance(item, int | float | str))
        return next((unit for unit in map(unit_of, items) if unit is not None), None)
    unit = getattr(data, "unit", None)
    return str(unit) if hasattr(unit, "is_equivalent") else None


def convert(numbers: Any, source: str, target: str, what: str) -> Any:
    """Plain numbers from one unit to another."""
    if source == target:
        return numbers
    from astropy import units

    try:
        wide = np.asarray(numbers, np.float64)
        converted = np.asarray(_rescaled(wide, units.Unit(source), units.Unit(target)))
    except (ValueError, TypeError) as error:
        raise TableError(
            f"{what} is in {source!r}, which cannot be converted to {target!r}"
        ) from error
    # float32 stays float32: it says how finely the numbers were known.
    narrow = np.asarray(numbers).dtype == np.float32 and not overflows(converted, np.float32)
    size = np.abs(converted[converted != 0])
    if narrow and not (size < np.finfo(np.float32).tiny).any():
        return converted.astype(np.float32)
    return converted


def _rescaled(numbers: np.ndarray, source: Any, target: Any) -> Any:
    """Astropy has 9.999999999999998 Angstrom to the nanometre, which would miss a knot."""
    if all(hasattr(unit, "powers") for unit in (source, target)):  # not magnitudes or dex
        power = np.log10(source.to(target))
        if abs(power - round(power)) < 1e-14:
            factor = float(10 ** abs(round(power)))
            return numbers * factor if power > 0 else numbers / factor
    return source.to(target, numbers)


def in_unit(data: Any, unit: str | None, what: str) -> Any:
    """An array in `unit`. Plain numbers are taken as given; a Quantity is converted or refused."""
    source = unit_of(data)
    if source is None:
        return as_array(data, what)
    if isinstance(data, list | tuple):
        return np.stack(in_one_unit(data, what, unit or "")[0])
    if not unit and source:
        try:
            return convert(as_array(data, what), source, "", what)
        except TableError:
            raise TableError(
                f"{what} is in {source!r}, but there is no unit to convert it to: "
                "give the table one with units=, or pass plain numbers"
            ) from None
    return convert(as_array(data, what), source, unit or "", what)


def in_one_unit(
    pieces: Sequence[Any], what: str, unit: str | None = None
) -> tuple[list[Any], str | None]:
    """Arrays in one unit, by default the first one's, and that unit."""
    found = unit_of(pieces)
    if found is not None and any(unit_of(p) is None and as_array(p, what).size for p in pieces):
        raise TableError(f"only some of {what} has a unit: give all of it one, or none")
    unit = found if unit is None else unit
    return [in_unit(piece, unit, what) for piece in pieces], unit


def as_array(data: Any, what: str) -> Any:
    """A JAX array as it is; anything else as a native NumPy array, with NaN where masked."""
    if isinstance(data, jax.Array):
        return data
    if isinstance(data, list | tuple) and is_traced(data):
        return jax.numpy.asarray(data)
    if isinstance(data, list | tuple) and _holds_masks(data):
        data = [as_array(item, what) for item in data]
    try:
        array = np.asarray(getattr(data, "unmasked", data))
    except ValueError as error:
        raise TableError(f"{what} is not a rectangular array: {error}") from error
    if _is_masked(type(data)) and np.any(data.mask):
        array = np.where(data.mask, np.nan if array.dtype.kind in "biuf" else "", array)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _is_masked(kind: type) -> bool:
    return issubclass(kind, np.ma.MaskedArray) or hasattr(kind, "unmasked")


def _holds_masks(items: Sequence[Any]) -> bool:
    """NumPy drops the masks of a list's items."""
    kinds = set(map(type, items))
    nested = (item for item in items if isinstance(item, list | tuple))
    return any(map(_is_masked, kinds)) or bool(
        kinds & {list, tuple} and any(map(_holds_masks, nested))
    )


def as_float(data: Any, what: str, unit: str | None = None) -> Any:
    """A real array, ready for a kernel. JAX arrays of floats keep their precision."""
    array = in_unit(data, unit, what)
    if not is_real(array):
        raise TableError(f"{what} must be real numbers, not {array.dtype}")
    if not isinstance(array, jax.Array):
        return cast(array, what)
    wide_enough = array.dtype in (np.float32, np.float64)
    return array if wide_enough else array.astype(float_dtype())


def is_real(array: Any) -> bool:
    return array.dtype.kind in "biuf" or jax.numpy.issubdtype(array.dtype, np.floating)


def overflows(array: np.ndarray, dtype: Any) -> bool:
    """Whether a cast to `dtype` would put a finite number out of range."""
    if array.dtype.kind not in "iuf" or array.size == 0 or np.can_cast(array.dtype, dtype):
        return False
    if np.dtype(dtype).kind in "iu":
        return bool(array.min() < np.iinfo(dtype).min or array.max() > np.iinfo(dtype).max)
    return bool((np.isfinite(array) & (np.abs(array) > np.float64(np.finfo(dtype).max))).any())


def cast(array: np.ndarray, what: str, remedy: str = "change its unit") -> np.ndarray:
    """Cast to JAX's precision: an overflow is an error, and a flush to zero warns."""
    dtype = float_dtype()
    remedies = f"{remedy}, or use float64 with {X64}" if dtype == np.float32 else remedy
    if overflows(array, dtype):
        largest = np.abs(array[np.isfinite(array)]).max()
        raise TableError(f"{what} reaches {largest:.3g}, which overflows {dtype}: {remedies}")
    if array.dtype.kind == "f" and dtype == np.float32:
        # XLA treats subnormal numbers as zero.
        tiny = np.finfo(dtype).tiny
        flushed = np.count_nonzero((array != 0) & (array < tiny) & (array > -tiny))
        if flushed:
            warn(f"{dtype} flushes {flushed} numbers of {what} to zero: {remedies}")
    return array.astype(dtype, copy=False)


def to_device(tree: Any) -> Any:
    """Put arrays on the device once, even inside a trace: NumPy leaves are copied per call."""
    with jax.ensure_compile_time_eval():
        return jax.device_put(tree)


def power_of_two(size: int) -> int:
    return 1 << max(int(size) - 1, 0).bit_length()


def precision_of(array: Any) -> float:
    """The relative rounding step of an array's numbers, or JAX's where that is coarser."""
    return float(np.finfo(np.float32 if array.dtype == np.float32 else float_dtype()).eps)


def check_positive(numbers: Any, what: str) -> None:
    if is_traced(numbers):
        return
    numbers = np.asarray(numbers)
    if (numbers <= 0).any():
        raise TableError(
            f"{what} is on a log scale, but reaches {np.nanmin(numbers):g}: keep it linear, "
            "as with_options(scale=...) can, or drop the records that are not positive"
        )
