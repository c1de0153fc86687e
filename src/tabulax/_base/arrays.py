"""User input as arrays, with no silent loss of masks."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from tabulax._base.errors import TableError
from tabulax._base.types import ArrayLike


def is_traced(*trees: Any) -> bool:
    """Tell whether any leaf is a tracer, whose value is not known yet."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def as_array(data: Any, what: str) -> Any:
    """Keep a JAX array; convert anything else to native-endian NumPy, with NaN where masked."""
    if (type(data) is np.ndarray and data.dtype.isnative) or isinstance(data, jax.Array):
        return data
    if is_wrapper(data):
        return data.__jax_array__()
    if type(data).__module__.startswith("unxt."):  # whose unit `unit_of` finds
        return as_array(data.value, what)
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


def is_wrapper(data: Any) -> bool:
    """Tell whether something wraps a JAX array, as a `NamedArray` does."""
    return hasattr(type(data), "__jax_array__") and not isinstance(data, jax.Array)


def _is_masked(kind: type) -> bool:
    return issubclass(kind, np.ma.MaskedArray) or hasattr(kind, "unmasked")


def _holds_masks(items: Sequence[Any]) -> bool:
    """Tell whether a nested list holds masked arrays, whose masks NumPy would drop."""
    kinds = set(map(type, items))
    if any(map(_is_masked, kinds)):
        return True
    if not kinds & {list, tuple}:
        return False
    return any(_holds_masks(item) for item in items if isinstance(item, list | tuple))


def is_real(array: Any) -> bool:
    return array.dtype.kind in "biuf" or jax.numpy.issubdtype(array.dtype, np.floating)


def is_count(value: Any) -> bool:
    """Tell whether a value is a non-negative integer scalar. A boolean is not."""
    if is_traced(value) or np.ndim(value):
        return False
    return np.asarray(value).dtype.kind in "iu" and bool(value >= 0)


def to_device(tree: Any) -> Any:
    """Put arrays on the device once, even inside a trace: NumPy leaves are copied per call."""
    with jax.ensure_compile_time_eval():
        return jax.device_put(tree)


def power_of_two(size: int) -> int:
    """Round a size up to a power of two."""
    return 1 << max(int(size) - 1, 0).bit_length()


def check_positive(numbers: ArrayLike, what: str) -> None:
    """Refuse numbers that a log scale cannot hold. Traced numbers pass."""
    if is_traced(numbers):
        return
    numbers = np.asarray(numbers)
    if (numbers <= 0).any():
        raise TableError(
            f"{what} is on a log scale, but reaches {np.nanmin(numbers):g}: keep it linear, "
            "as with_options(scale=...) can, or drop the records that are not positive"
        )


def owned(array: np.ndarray) -> np.ndarray:
    """Make a private copy, aligned so that a CPU device can use it without copying again.

    NumPy asks for huge pages where XLA does not, which speeds up random reads of a large table.
    """
    raw = np.empty(array.nbytes + 64, np.uint8)
    copy = raw[-raw.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
