"""The ragged arrays of the CF conventions: contiguous, indexed, and both nested to any depth."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tabulax._base.errors import TableError
from tabulax._base.offsets import offsets_of, row_of_each
from tabulax._io.guards import SORTING
from tabulax._io.markers import CF_MARKS
from tabulax._io.read.rows import gathered, split, whole_numbers
from tabulax._io.tree import Field, Node, plain_attrs


class Nesting(NamedTuple):
    """How the elements of one dimension belong to the rows of another."""

    marker: str
    parent: str
    offsets: np.ndarray
    order: np.ndarray | None  # the elements row by row, where they are not stored so

    def members(self) -> np.ndarray:
        return np.arange(self.offsets[-1]) if self.order is None else self.order


def share_markers(root: Node) -> None:
    """Put each marker beside the variables that it divides, which may lie in other groups."""
    fields = [(node, name, field) for node in root.walk() for name, field in node.fields.items()]
    for home, name, field in fields:
        declared = _declared(field)
        if not declared or not isinstance(declared[1], str):
            continue
        users = []
        for node in home.walk():
            dims = dim_sizes(node.fields)
            leaf = field.dim(0) if declared[0] == "instance_dimension" else _dim(declared[1], dims)
            if leaf in dims and (node is home or name not in node.fields):
                node.fields[name] = field
                users.append(node)
        if users and home not in users:
            del home.fields[name]


def _declared(field: Field) -> tuple[str, Any] | None:
    """Give the attribute that makes a marker of a variable, and the dimension that it names."""
    stated = {key: field.attrs[key] for key in CF_MARKS if key in field.attrs}
    return next(iter(plain_attrs(stated).items()), None) if stated else None


def dim_sizes(fields: Mapping[str, Field]) -> dict[str, int]:
    return {dim: n for f in fields.values() for dim, n in zip(f.dims, f.shape, strict=False) if dim}


def _dim(name: str, known: Iterable[str]) -> str:
    """Find a dimension by its path, or as the nearest of that name in a netCDF-4 group."""
    if name.startswith("/"):
        return name[1:]
    return max((dim for dim in known if dim.endswith(f"/{name}")), key=len, default=name)


def nestings_of(fields: Mapping[str, Field]) -> dict[str, Nesting]:
    """The declared nestings, by the dimension that each divides."""
    if not any(mark in field.attrs for field in fields.values() for mark in CF_MARKS):
        return {}
    sizes, nestings = dim_sizes(fields), {}
    for name, field in fields.items():
        declared = _declared(field)
        if not declared:
            continue
        own, (kind, other) = field.dim(0), declared
        if not field.is_vector or not field.numeric or own is None or not isinstance(other, str):
            raise TableError(f"{name!r} has {kind} but is not a list of integers on a dimension")
        other = _dim(other, sizes)
        if kind == "instance_dimension":
            nestings[own] = _indexed(name, field.read_for(SORTING), other, sizes.get(other))
            field.limit.spend(8 * field.shape[0], f"the order of {name!r}")
        elif other in sizes:
            nestings[other] = _contiguous(name, field.read(), own, sizes[other])
        else:
            raise TableError(f"{name!r} counts the dimension {other!r}, which no variable has")
    for dim in nestings:
        ancestors(dim, nestings)
    return nestings


def ancestors(dim: str, nestings: Mapping[str, Nesting]) -> list[str]:
    """The dimensions that `dim` is nested in, nearest first."""
    chain = [dim]
    while chain[-1] in nestings:
        chain.append(nestings[chain[-1]].parent)
        if chain[-1] in chain[:-1]:
            raise TableError(f"the dimension {chain[-1]!r} is declared to be nested in itself")
    return chain[1:]


def as_rows_of(leaf: str, field: Field, nestings: Mapping[str, Nesting]) -> Field:
    """A field with one record for each row of `leaf`: ragged if it lies on `leaf` itself, and
    repeated if it lies further out. Any other field is returned as it is."""
    chain, dim = ancestors(leaf, nestings), field.dim(0)
    if not chain or field.ragged or dim not in (leaf, *chain):
        return field
    nesting, records = nestings[leaf], chain[0]
    if dim == leaf:
        field = split(field, nesting.offsets, nesting.order).derive(dims=(records,))
    if len(chain) == 1:
        return field
    # Records that belong to no outer row are unwritten space, and are left out.
    kept, owners = _owners(chain, nestings)
    return gathered(field, owners.get(dim, kept)).derive(dims=(records, *field.dims[1:]))


def _owners(chain: list[str], nestings: Mapping[str, Nesting]) -> tuple[np.ndarray, dict]:
    """The records of `chain[0]`, and their positions in each dimension further out."""
    kept = np.sort(nestings[chain[0]].members())
    positions, owners = kept, {}
    for dim in chain[:-1]:
        nesting = nestings[dim]
        members = nesting.members()
        owner = np.full(max(members.max(initial=-1), positions.max(initial=-1)) + 1, -1)
        owner[members] = row_of_each(np.diff(nesting.offsets))
        positions = owners[nesting.parent] = owner[positions]
        if (positions < 0).any():
            raise TableError(f"{nesting.marker!r} leaves out an element of {dim!r} that holds data")
    return kept, owners


def _contiguous(name: str, counts: np.ndarray, parent: str, size: int) -> Nesting:
    counts = whole_numbers(counts, name)
    total = counts.sum(dtype=float)
    if total > size:
        raise TableError(f"the counts in {name!r} add up to {total:.0f}, past the {size} samples")
    return Nesting(name, parent, offsets_of(counts), None)


def _indexed(name: str, index: np.ndarray, parent: str, size: int | None) -> Nesting:
    written = np.flatnonzero(~np.isnan(index))
    rows = whole_numbers(index, name)[written]
    # With no variable on the outer dimension, its size is unknown but cannot need to be greater.
    limit = max(len(index), 2**20) if size is None else size
    beyond = np.flatnonzero(rows >= limit)
    if len(beyond):
        raise TableError(
            f"entry {written[beyond[0]]} of {name!r} is {rows[beyond[0]]}, "
            f"past the end of the dimension {parent!r}"
        )
    counts = np.bincount(rows, minlength=size or 0)
    return Nesting(name, parent, offsets_of(counts), written[np.argsort(rows, kind="stable")])
