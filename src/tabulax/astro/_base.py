"""What the models share: attrs, and checks of what they are handed."""

from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tabulax._base import attrs as attrs_codec
from tabulax._base.arrays import is_traced, to_device
from tabulax._base.errors import TableError
from tabulax._base.precision import float_dtype
from tabulax._base.types import ArrayLike
from tabulax._base.units import as_float, in_unit, same_unit, unit_of
from tabulax._table.model import Model
from tabulax._table.table import Table
from tabulax.astro._arguments import as_mapping


class ModelWithAttrs(Model, eqx.Module):
    """A model whose attrs are a leaf of bytes, as a table's are, so that they never recompile."""

    _attrs: Array

    @property
    def attrs(self) -> dict[str, Any]:
        """The source file, and what its header describes."""
        return attrs_codec.ReadOnly(attrs_codec.decode(self._attrs))


def encode_attrs(attrs: Mapping[str, Any] | None) -> Array:
    return to_device(attrs_codec.encode(as_mapping(attrs, "attrs")))


def vector(
    data: ArrayLike | None, what: str, size: int, default: ArrayLike, unit: str | None = None
) -> np.ndarray:
    """Check a constructor's argument, which is one number or `size` of them."""
    if is_traced(data):
        raise TableError(f"{what} cannot be traced: build the model outside jit and grad")
    array = np.asarray(in_unit(default if data is None else data, unit, what))
    if array.dtype.kind not in "iuf" or array.shape not in ((), (size,)):
        raise TableError(
            f"{what} must be one number or {size}; got {array.dtype} of shape {array.shape}"
        )
    return np.broadcast_to(array, size)


def positive(data: Any, what: str, above: float = 0) -> Any:
    """Check that numbers exceed a limit. Traced numbers pass."""
    array = as_float(data, what)
    if not is_traced(array) and (np.asarray(array) <= above).any():
        raise TableError(f"{what} must be above {above}, but reaches {np.nanmin(array):g}")
    return array


def over_batch(one: Callable[..., Array], vectors: list[Array], scalars: list[Array]) -> Array:
    """Map a function of some vectors and then some scalars over their leading dimensions."""
    leading = [v.shape[:-1] for v in vectors] + [s.shape for s in scalars]
    try:
        rank = len(np.broadcast_shapes(*leading))
    except ValueError:
        raise TableError(f"the arguments' leading shapes {leading} do not broadcast") from None
    arrays = (
        jnp.expand_dims(array, range(rank - len(shape))).astype(float_dtype())
        for array, shape in zip([*vectors, *scalars], leading, strict=True)
    )
    signature = ",".join(["(n)"] * len(vectors) + ["()"] * len(scalars))
    return jnp.vectorize(one, signature=f"{signature}->(m)")(*arrays)


def along_last(data: Any, what: str, count: int, each: str, unit: str) -> Any:
    """Convert to `unit`, and check that the last dimension has `count` numbers."""
    given = unit_of(data)
    array = as_float(data, what, given and with_counts_of(given, unit))
    if array.shape[-1:] != (count,):
        raise TableError(
            f"{what} needs {count} numbers along its last dimension, one for each {each}, "
            f"but has shape {array.shape}"
        )
    return array


def with_counts_of(given: str, unit: str) -> str:
    """Add photons or counts to `unit` if `given` has them: people write it both ways."""
    return next((f"{word} {unit}" for word in ("ph", "ct") if word in given.split()), unit)


def check_unit(table: Table, name: str, unit: str, what: str) -> None:
    """Refuse a table whose axis or column states another unit than a model takes it in."""
    given = table.units.get(name)
    if given and not same_unit(given, with_counts_of(given, unit)):
        raise TableError(
            f"{what} must be in {unit or 'no unit'}, but the table has {name!r} in {given!r}: "
            "convert the numbers before you build it, or correct its units="
        )


def one_number(value: Any, what: str, unit: str | None = None) -> Any:
    number = as_float(value, what, unit)
    if number.ndim:
        raise TableError(
            f"{what} must be one number, but has shape {number.shape}: "
            "use jax.vmap for many spectra"
        )
    return number


def as_redshift(redshift: Any) -> Any:
    return positive(one_number(redshift, "redshift"), "redshift", above=-1)
