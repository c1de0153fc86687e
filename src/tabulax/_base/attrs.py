"""Metadata as JSON in an array of bytes.

As static data, attrs would make each table recompile. As static data that is left out of
comparisons, they would come out of the jit cache attached to another table. So they are a leaf.
"""

import json
from collections.abc import Mapping, Sequence
from datetime import date
from os import PathLike, fspath
from typing import Any, NoReturn

import jax.numpy as jnp
import numpy as np

from tabulax._base.arrays import is_traced, power_of_two
from tabulax._base.errors import TableError
from tabulax._base.units import is_quantity, unit_of

SIZE = 4096
_KIND = "__tabulax__"


class ReadOnly(dict[str, Any]):
    """A copy that refuses changes, since they would not reach the table."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            "this is a read-only copy: use a table's with_options(attrs=..., units=...), or "
            "make a new NamedArray"
        )

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> Any:
        return dict, (dict(self),)


def to_json(attrs: Mapping[str, Any]) -> str:
    if not isinstance(attrs, Mapping):
        raise TableError(f"attrs must be a mapping, not {type(attrs).__name__}")
    return json.dumps(_plain(attrs, "attrs"), separators=(",", ":"))


def from_json(text: str) -> dict[str, Any]:
    return json.loads(text, object_hook=_restored)


def encode(attrs: Mapping[str, Any]) -> np.ndarray:
    return encode_alike([attrs])[0]


def encode_alike(members: Sequence[Mapping[str, Any]]) -> np.ndarray:
    """Encode each member's attrs, at one size."""
    texts = [to_json(attrs).encode() for attrs in members]
    size = max(SIZE, power_of_two(max(map(len, texts))))
    return np.frombuffer(b"".join(text.ljust(size) for text in texts), np.uint8).reshape(-1, size)


def widened(leaf: Any, size: int) -> Any:
    """Give encoded attrs another size, so that they stack with larger ones."""
    xp: Any = jnp if is_traced(leaf) else np
    padding = [(0, 0)] * (leaf.ndim - 1) + [(0, size - leaf.shape[-1])]
    return xp.pad(leaf, padding, constant_values=ord(" "))


def decode(leaf: Any) -> dict[str, Any]:
    """Decode a table's attrs; for a stack, those on which all members agree."""
    if is_traced(leaf):
        raise TableError("attrs cannot be read while they are traced: read them outside jit")
    members = dict.fromkeys(row.tobytes() for row in np.asarray(leaf).reshape(-1, leaf.shape[-1]))
    if not members:
        return {}
    try:
        first, *others = (from_json(text.decode()) for text in members)
    except ValueError as error:
        raise TableError("attrs are held in a leaf, and arithmetic has changed it") from error
    common = {}
    for key, value in first.items():
        text = to_json({key: value})
        if all(key in other and to_json({key: other[key]}) == text for other in others):
            common[key] = value
    return common


def _plain(value: Any, where: str) -> Any:
    """Convert to JSON's types, with a tag where JSON alone would restore another type."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_plain(item, where) for item in value]
    if isinstance(value, tuple):
        return {_KIND: "tuple", "data": _plain(list(value), where)}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and key != _KIND for key in value):
            return {key: _plain(item, f"{where}[{key!r}]") for key, item in value.items()}
        return {_KIND: "dict", "data": _plain([list(pair) for pair in value.items()], where)}
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if hasattr(value, "__array__") and not is_traced(value):
        array = np.asarray(value)
        if is_quantity(value):
            return {_KIND: "quantity", "data": _plain(array, where), "unit": unit_of(value)}
        if array.dtype.kind in "biufUS" and array.ndim == 0:
            return _plain(array.item(), where)
        if array.dtype.kind in "biufUS":
            data = _plain(array.ravel().tolist(), where)
            return {_KIND: "array", "data": data, "dtype": array.dtype.str, "shape": array.shape}
    raise TableError(
        f"{where} is a {type(value).__name__}, which attrs cannot hold: use numbers, text, "
        "arrays, Quantities, and lists, tuples or dicts of them"
    )


def _restored(entry: dict[str, Any]) -> Any:
    match entry.get(_KIND):
        case "tuple":
            return tuple(entry["data"])
        case "dict":
            return dict(entry["data"])
        case "array":
            # A file may declare any width of text, so let the data set it.
            dtype = np.dtype(entry["dtype"])
            if dtype.kind not in "biuf":
                dtype = np.dtype("S" if dtype.kind == "S" else "U")
            return np.array(entry["data"], dtype).reshape(entry["shape"])
        case "quantity":
            from astropy.units import Quantity

            return Quantity(entry["data"], entry["unit"])
    return entry
