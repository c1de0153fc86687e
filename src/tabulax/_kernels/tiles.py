"""A sparse matrix as dense tiles, for matrices whose entries lie in bands and patches."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

SIDES = (4, 8, 16, 32)


class Entries(NamedTuple):
    """A sparse matrix on the host. Entries that share a place add up."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class Tiles(eqx.Module):
    values: Any  # (tiles, height, width)
    rows: Any  # each tile's place, counted in tiles
    columns: Any
    shape: tuple[int, int] = eqx.field(static=True)


def multiply(vectors: Array, matrix: Tiles) -> Array:
    """`vectors @ matrix`, with any leading dimensions."""
    *batch, length = vectors.shape
    _, height, width = matrix.values.shape
    padded = jnp.pad(vectors, [(0, 0)] * len(batch) + [(0, -length % height)])
    pieces = padded.reshape(*batch, padded.shape[-1] // height, height)
    pieces = pieces.at[..., matrix.rows, :].get(mode="promise_in_bounds")
    values = matrix.values.astype(vectors.dtype)
    products = jnp.einsum("...th,thw->...tw", pieces, values, precision="highest")
    across = -(-matrix.shape[1] // width)
    sums = jnp.zeros((*batch, across, width), vectors.dtype)
    sums = sums.at[..., matrix.columns, :].add(products, mode="promise_in_bounds")
    return sums.reshape(*batch, across * width)[..., : matrix.shape[1]]


def sum_into(values: Array, targets: Array, count: int) -> Array:
    """Add up the last dimension into `count` sums. A target of `count` leaves a value out."""
    sums = jnp.zeros((*values.shape[:-1], count), values.dtype)
    return sums.at[..., targets].add(values, mode="drop")


def pack(entries: Entries, shape: tuple[int, int], dtype: Any) -> Tiles:
    """Tiles of the size that makes a product cheapest; one tile, if the matrix is nearly full."""
    sizes = [shape, *((side, side) for side in SIDES)]
    height, width = min(sizes, key=lambda size: _cost(entries, shape, size))
    places = _places(entries, shape, (height, width))
    used = _distinct(places)
    values = np.zeros((len(used), height, width), dtype)
    within = np.searchsorted(used, places), entries.rows % height, entries.columns % width
    np.add.at(
        values.ravel(), np.ravel_multi_index(within, values.shape), entries.values.astype(dtype)
    )
    rows, columns = np.divmod(used, shape[1])
    return Tiles(values, rows.astype(np.int32), columns.astype(np.int32), shape)


def unpack(matrix: Tiles) -> Entries:
    """The entries that are not zero, row by row."""
    values = np.asarray(matrix.values)
    tile, down, along = np.nonzero(values)
    rows = np.asarray(matrix.rows)[tile] * values.shape[1] + down
    columns = np.asarray(matrix.columns)[tile] * values.shape[2] + along
    order = np.lexsort((columns, rows))
    return Entries(rows[order], columns[order], values[tile, down, along][order])


def _cost(entries: Entries, shape: tuple[int, int], size: tuple[int, int]) -> int:
    """Numbers moved: each tile, and the pieces that it reads and writes."""
    height, width = size
    return len(_distinct(_places(entries, shape, size))) * (height * width + 2 * (height + width))


def _places(entries: Entries, shape: tuple[int, int], size: tuple[int, int]) -> np.ndarray:
    return (entries.rows // size[0]).astype(np.int64) * shape[1] + entries.columns // size[1]


def _distinct(places: np.ndarray) -> np.ndarray:
    # Neighbouring entries mostly share a tile, so dropping runs first spares most of the sort.
    return np.unique(places[np.diff(places, prepend=-1) != 0])
