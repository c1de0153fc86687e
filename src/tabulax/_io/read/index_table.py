"""Which row of an index table belongs to which HDU or group."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, product, takewhile
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from tabulax._base.errors import listing
from tabulax._io.guards import Ambiguous
from tabulax._io.markers import words_of
from tabulax._io.names import scalar_attr
from tabulax._io.tree import Node

_NUMBER = re.compile(r"-?\d+(?:[.p]\d+)?(?:e[-+]?\d+)?", re.IGNORECASE)  # 0p5 is 0.5
_POINTER = re.compile(r"(i_?)?(hdu|ext|extension|group)_?(no|nr|num|number|id|idx|index|ver)?")
_SERIAL = {"id", "idx", "index", "no", "nr", "num", "number", "row"}

# A column, and the row that it gives each part: None if it only seems to point at the parts.
Link = tuple[str, np.ndarray | None]


def index_order(table: Node, parts: Sequence[Node], confirmed: bool) -> np.ndarray:
    """Give the row for each part: in order, unless a column names, numbers or describes them."""
    columns = {
        name: field.read()
        for name, field in table.fields.items()
        if field.is_vector and field.shape == (len(parts),)
    }
    numeric = {name: c.astype(float) for name, c in columns.items() if c.dtype.kind in "biuf"}
    numbers = _numbers_in_names(parts)
    links = [*_by_name(columns, parts), *_by_number(numeric, parts), *_by_attrs(columns, parts)]
    for _, order in links or _by_value(numeric, numbers):
        if order is not None:
            return order
    if links:
        cause = f"{links[0][0]!r} seems to name the parts, but does not match them"
    elif parts[0].aliases or _are_in_order(parts, numbers, numeric):
        return np.arange(len(parts))
    else:
        cause = f"nothing says which row of {listing(table.fields)} belongs to which group"
    if confirmed:
        return np.arange(len(parts))
    raise Ambiguous(
        f"{cause}: pass rows=False if they go in the order {listing([p.path for p in parts], 8)}, "
        "or else pair them yourself, from tx.read_columns(path, part=...)"
    )


def _paired(of_parts: Sequence[np.ndarray], of_rows: Sequence[np.ndarray]) -> np.ndarray | None:
    """Give the row for each part, if these numbers tell the parts apart and the rows hold them."""
    wanted, held = np.array(of_parts, float), np.array(of_rows, float)
    parts, rows = np.lexsort(wanted), np.lexsort(held)
    distinct = np.diff(wanted[:, parts]).any(axis=0).all()
    if distinct and np.allclose(held[:, rows], wanted[:, parts], atol=0):
        return rows[np.argsort(parts)]
    return None


def _by_name(columns: Mapping[str, np.ndarray], parts: Sequence[Node]) -> Iterator[Link]:
    """Follow text that holds the parts' paths, their names, their HDU numbers or their files."""
    paths = [part.path.upper() for part in parts]
    names = [path.rpartition("/")[2] for path in paths]
    hdus = [part.aliases[0] if part.aliases else "" for part in parts]
    for name, column in columns.items():
        if column.dtype.kind != "U":
            continue
        keys = [key.strip("/").upper() for key in column.tolist()]
        stems = [PurePosixPath(key).stem for key in keys]
        for held, wanted in product([keys, stems], [paths, names, hdus]):
            rows = {key: row for row, key in enumerate(held)}
            if len(rows) == len(parts) and rows.keys() == set(wanted):
                yield name, np.array([rows[key] for key in wanted])
            elif wanted is not hdus and any(rows.get(k, at) != at for at, k in enumerate(wanted)):
                yield name, None
        if all(map(str.isdecimal, keys)):
            yield from _by_number({name: column.astype(float)}, parts)


def _by_number(columns: Mapping[str, np.ndarray], parts: Sequence[Node]) -> Iterator[Link]:
    """Follow numbers that are the parts' own: an HDU's place or version, or a name's last."""
    unnamed = any(part.aliases and part.path == f"HDU{part.aliases[0]}" for part in parts)
    last = [[] if unnamed else _numbers_in(part.path)[-1:] for part in parts]
    in_names = np.abs([own[0] if own else np.nan for own in last])
    versions = np.array([part.attrs.get("EXTVER", np.nan) for part in parts])
    words = re.findall("[a-z]+", parts[0].path.lower())
    for name, keys in columns.items():
        own = name.lower()
        pointer, serial = bool(_POINTER.fullmatch(own)), bool(_SERIAL.intersection(words_of(name)))
        numberings = [versions] if pointer or serial else []
        if pointer or serial or own in words or f"{own}s" in words:
            numberings.append(in_names)
        if pointer and parts[0].aliases:
            # HDUs are counted from 0 or from 1, and from the first of all or the first of these.
            hdus = np.array([int(part.aliases[0]) for part in parts])
            places = [hdus - hdus[0] + keys.min(), np.arange(len(parts)) + keys.min()]
            numberings = [*numberings, *places] if "ver" in own else [*places, *numberings]
        yield from ((name, o) for n in numberings if (o := _paired([n], [keys])) is not None)
        if not (np.diff(keys) < 0).any():
            continue
        # In row_1 the number counts rows. In m1, 1 or run_5 it may as well be a column's value.
        counts_rows = in_names.min() < 2 and words and not own.startswith(words[-1])
        steps = np.diff(np.sort(keys))
        is_numbering = (steps == 1).all() if serial else pointer and steps.all()
        may_be_value = _is_count(in_names) and not counts_rows
        if is_numbering or (may_be_value and _paired([in_names], [keys]) is not None):
            yield name, None


def _by_attrs(columns: Mapping[str, np.ndarray], parts: Sequence[Node]) -> Iterator[Link]:
    """Follow the columns that the parts repeat, as attributes or scalars of the same names."""
    repeated = {}
    for name, column in columns.items():
        stated = list(takewhile(lambda own: own is not None, map(partial(_stated, name), parts)))
        own = np.array(stated)
        is_alike = (own.dtype.kind == "U") == (column.dtype.kind == "U")
        if len(stated) == len(parts) and len(set(stated)) > 1 and is_alike:
            both = np.concatenate([own, column])
            # Text and long integers are compared by rank, which is exact.
            numbers = both if both.dtype.kind == "f" else np.unique(both, return_inverse=True)[1]
            repeated[name] = np.split(numbers, 2)
    order = _paired(*zip(*repeated.values(), strict=True)) if repeated else None
    for name, (own, column) in repeated.items():
        # They may be rounded, or in other units, but cannot run the other way.
        if order is not None or (np.diff(own) * np.diff(column) < 0).any():
            yield name, order


def _stated(name: str, part: Node) -> Any:
    field = part.fields.get(name)
    return field.read().item() if field and not field.shape else scalar_attr(name, part.attrs)


def _by_value(columns: Mapping[str, np.ndarray], numbers: list[np.ndarray]) -> Iterator[Link]:
    """Match names such as `feh_-0.5` to the rows that hold their numbers, unless they count."""
    if all(own.min() >= 0 and _is_count(own) for own in numbers):
        return
    for form in (np.positive, np.abs):  # a minus sign may be a hyphen, or be spelled "m"
        wanted = [form(own) for own in numbers]
        alike = (
            [n for n, c in columns.items() if np.allclose(np.sort(form(c)), np.sort(own), atol=0)]
            for own in wanted
        )
        for names in islice(product(*alike), 64):
            yield names[0], _paired(wanted, [form(columns[name]) for name in names])


def _numbers_in(path: str) -> list[float]:
    return [float(number.lower().replace("p", ".")) for number in _NUMBER.findall(path)]


def _are_alike(parts: Sequence[Node]) -> bool:
    return len({_NUMBER.sub("", part.path) for part in parts}) == 1


def _numbers_in_names(parts: Sequence[Node]) -> list[np.ndarray]:
    """Give the numbers in which the parts' names differ, if they differ in nothing else."""
    if not _are_alike(parts) or any(p.aliases and p.path != p.aliases[-1] for p in parts):
        return []
    return [own for own in np.array([_numbers_in(p.path) for p in parts]).T if np.ptp(own)]


def _is_count(numbers: np.ndarray) -> bool:
    return bool((np.diff(np.unique(abs(numbers))) == 1).all() and (numbers % 1 == 0).all())


def _are_in_order(
    parts: Sequence[Node], numbers: list[np.ndarray], columns: Mapping[str, np.ndarray]
) -> bool:
    """Tell whether the numbers in names count the groups, or go up and down with the columns."""
    paths = [part.path for part in parts]
    # z004 and z02 are decimals without their points, which sort in another order.
    has_fractions = len(set(map(len, paths))) > 1 and any(re.search(r"\D0\d", p) for p in paths)
    steps = [np.sign(np.diff(abs(own))) for own in columns.values() if len(set(own)) == len(parts)]

    def is_in_step(own: np.ndarray) -> bool:
        in_step = all(np.array_equal(step, np.sign(np.diff(abs(own)))) for step in steps)
        return bool(steps) and in_step and not has_fractions

    return _are_alike(parts) and all(_is_count(own) or is_in_step(own) for own in numbers)
