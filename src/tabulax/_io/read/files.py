"""Opening the files that a path, a pattern, a list or a mapping names."""

import glob
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tabulax._base.errors import TableError, warn
from tabulax._base.units import in_one_unit
from tabulax._io.formats import as_path, open_source
from tabulax._io.names import absent, match
from tabulax._io.read import join
from tabulax._io.read.candidates import mark_rows
from tabulax._io.read.request import Request
from tabulax._io.read.resolve import Resolver
from tabulax._io.tree import Columns, Node, natural_order


@contextmanager
def open_file(path: Any, request: Request) -> Iterator[tuple[Node, str]]:
    """Give the part of a file's tree that a request is for, and the name of its format."""
    with open_source(path, request.limit) as source:
        root = source.tree(request.text_for(source.path))
        root = root if request.part is None else _narrowed(root, request.part)
        refused = [
            f"{n.path_of(name)!r} {why}" for n in root.walk() for name, why in n.refused.items()
        ]
        if refused and not request.values:
            raise TableError(f"{refused[0]}. To read the rest, name it with values= or part=")
        mark_rows(root, request.rows)
        try:
            yield root, source.format.name
        except TableError as error:
            if refused:
                raise TableError(f"{error}. Note that {refused[0]}") from None
            raise
        if refused:
            warn(f"{path}: {refused[0]}")


def _narrowed(root: Node, part: str | int) -> Node:
    """The tree with only the named HDUs or group left in it."""
    nodes = [node for node in root.walk() if node is not root]
    spellings = {key for node in nodes for key in (node.path, *node.aliases)}
    name = match(str(part).strip("/"), spellings)
    if not name:
        raise absent(str(part), (node.path for node in nodes), "there is no HDU or group")
    chosen = [node for node in nodes if name in (node.path, *node.aliases)]
    return Node(attrs=root.attrs, children=chosen)


def is_one_file(path: Any) -> bool:
    return isinstance(path, str | bytes | os.PathLike | io.IOBase) or not isinstance(path, Iterable)


def expanded(path: Any) -> Any:
    """The files that a pattern such as "m*.dat" matches, in natural order. Else `path` itself."""
    if not isinstance(path, str | os.PathLike) or os.path.lexists(pattern := str(as_path(path))):
        return path
    return sorted(glob.glob(pattern, recursive=True), key=natural_order) or path


def listed(files: Any) -> tuple[list[Path], list[Any] | None]:
    keyed = isinstance(files, Mapping)
    paths = [as_path(path) for path in (files.values() if keyed else files)]
    if not paths:
        raise TableError("there are no files to read: the list is empty")
    return paths, list(files) if keyed else None


def labels_of(paths: list[Path]) -> list[str]:
    """The files' names without folder or suffix, or as much of them as tells the files apart."""
    names = (path.name.removesuffix(".gz") for path in paths)
    stems = [name if re.search(r"\d\.\d+$", name) else Path(name).stem for name in names]  # m0.5
    for labels in (stems, [path.name for path in paths]):
        if len(set(labels)) == len(paths):
            return labels
    return [str(path) for path in paths]


def read_files(files: Any, request: Request) -> Columns:
    paths, keys = listed(files)
    request = request.for_files(len(paths))
    if not request.axes:
        raise TableError("name the axes with axes=[...], the one that runs over the files first")
    if keys is None and len(request.axes) > 1:
        with open_file(paths[0], request) as (root, _):
            keys = None if Resolver(root, request).knows(request.axes[0]) else labels_of(paths)
    outer = _key_columns(keys, request.axes) if keys else Columns()
    if len(outer) == len(request.axes) and not request.values:
        raise TableError("every axis comes from the mapping, so name the columns with values=")

    def leading(number: int) -> Columns:
        with open_file(paths[number], request) as (root, _):
            return join.leading_axes(Resolver(root, request))

    def read(number: int, inner: Request) -> Columns:
        with open_file(paths[number], request) as (root, _):
            return join.read_file(Resolver(root, inner))

    places = list(map(str, paths))
    parts, outer = join.read_parts(places, outer, request, leading, read, "reading files")
    if not keys:
        join.refuse_overlap(
            parts, request.axes, "put an axis that tells the files apart first in axes="
        )
    joined = join.stack(parts, outer, request.limit)
    join.check_alike(parts, joined)
    joined.attrs = {
        key: value
        for key, value in parts[0][1].attrs.items()
        if all(columns.attrs.get(key) == value for _, columns in parts)
    }
    folders = set(map(os.path.dirname, places))
    joined.attrs["source"] = os.path.commonpath(list(map(os.path.abspath, folders)))
    return joined


def _key_columns(keys: list[Any], axes: Sequence[str]) -> Columns:
    """The coordinates that a mapping's keys give to the leading axes."""
    keys = [key if isinstance(key, tuple) else (key,) for key in keys]
    if len(set(map(len, keys))) > 1 or len(keys[0]) > len(axes):
        raise TableError(f"each key must give one coordinate for the same leading axes of {axes}")
    outer = Columns()
    for name, coordinates in zip(axes, zip(*keys, strict=True), strict=False):
        if len({isinstance(item, str) for item in coordinates}) > 1:
            raise TableError(f"the keys for {name!r} mix text and numbers")
        pieces, unit = in_one_unit(coordinates, repr(name))
        outer.add(name, np.array(pieces), unit)
    return outer
