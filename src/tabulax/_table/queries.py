"""What a user asks for, checked and made into arrays."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tabulax._errors import TableError, listing
from tabulax._host import float_dtype, in_unit, is_real, overflows
from tabulax._table.chain import Chain


def by_axis(chain: Chain, given: Any, named: Mapping[str, Any]) -> dict[str, Any]:
    """Keywords, merged with a mapping or with the bare query of a one-axis table."""
    if given is None:
        return dict(named)
    if not isinstance(given, Mapping):
        if len(chain.free) != 1:
            raise TableError(f"give each query with its axis's name: {listing(chain.free)}")
        given = {chain.free[0]: given}
    twice = [name for name in given if name in named]
    if twice:
        raise TableError(f"{listing(twice)} is given twice")
    return {**given, **named}


def as_queries(chain: Chain, given: Mapping[str, Any], complete: bool) -> dict[str, Any]:
    queries = {name: as_query(chain, name, value) for name, value in given.items()}
    if complete and len(queries) != len(chain.free):
        missing = [name for name in chain.free if name not in queries]
        raise TableError(f"no query for {listing(missing)}: the axes are {listing(chain.free)}")
    check_broadcast({**chain.fixed, **queries})
    return queries


def check_broadcast(arrays: Mapping[str, Any]) -> None:
    shapes = {name: array.shape for name, array in arrays.items() if array.shape}
    try:
        if len(shapes) > 1:
            jnp.broadcast_shapes(*shapes.values())
    except ValueError:
        raise TableError(f"the queries' shapes do not broadcast: {shapes}") from None


def as_query(chain: Chain, name: str, value: Any) -> Any:
    link = chain.link(name)
    what = f"the query for {name!r}"
    query = in_unit(value, chain.unit(name), what)
    if link.labels is not None and query.dtype.kind in "USO":
        return _positions(link.labels, query, name)
    return as_number(query, what, label=link.rule.method == "exact")


def as_number(query: Any, what: str, label: bool = False) -> Any:
    """A query in JAX's precision; but whole-number labels stay exact."""
    if not is_real(query):
        raise TableError(f"{what} must be real numbers, not {query.dtype}")
    dtype = float_dtype()
    if label and isinstance(query, np.ndarray) and (np.abs(query) > 2**24).any():
        integer = jax.dtypes.canonicalize_dtype(np.int64)
        if np.isfinite(query).all() and (query % 1 == 0).all() and not overflows(query, integer):
            return query.astype(integer)
    elif label and query.dtype.kind in "iu":
        return query
    if query.dtype == dtype:
        return query
    with np.errstate(over="ignore"):  # a query too large to hold is simply outside
        return query.astype(dtype)


def _positions(labels: tuple[str, ...], query: np.ndarray, name: str) -> np.ndarray:
    positions = {label: position for position, label in enumerate(labels)}
    try:
        found = [positions[label] for label in query.astype(str).ravel().tolist()]
    except KeyError as error:
        raise TableError(f"axis {name!r} has no label {error}: it has {listing(labels)}") from None
    return np.array(found, np.int32).reshape(query.shape)
