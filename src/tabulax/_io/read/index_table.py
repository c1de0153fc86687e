"""Which row of an index table belongs to which HDU or group."""

import re
from collections.abc import Sequence
from itertools import islice, product

import numpy as np

from tabulax._base.errors import listing
from tabulax._io.markers import words_of
from tabulax._io.read.candidates import Ambiguous
from tabulax._io.tree import Node

_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_SIGNED = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?", re.IGNORECASE)
_POINTER = re.compile(r"(i_?)?(hdu|ext|extension|group)_?(no|nr|num|number|id|idx|index|ver)?")
_SERIAL = {"id", "idx", "index", "no", "nr", "num", "number", "row"}


def index_order(table: Node, parts: Sequence[Node], confirmed: bool) -> np.ndarray:
    """The row for each part: in order, unless a column names or numbers the parts."""
    mismatched, columns = [], []
    for name, field in table.fields.items():
        if field.is_vector and field.shape == (len(parts),):
            keys = field.read()
            if field.numeric:
                columns.append(keys.astype(float))
            order, mismatch = (
                _by_number(name, keys, parts) if field.numeric else _by_name(keys, parts)
            )
            if order is not None:
                return order
            if mismatch:
                mismatched.append(name)
    paths = [part.path for part in parts]
    alike = len({_SIGNED.sub("", path) for path in paths}) == 1
    named = alike and all(not part.aliases or part.path == part.aliases[-1] for part in parts)
    in_names = np.array([_SIGNED.findall(path) if named else [] for path in paths], float)
    numbers = [own for own in in_names.T if len(set(own)) > 1]
    if not mismatched and (order := _by_value(numbers, columns)) is not None:
        return order
    in_order = parts[0].aliases or (alike and all(_is_in_step(own, columns) for own in numbers))
    if (mismatched or not in_order) and not confirmed:
        cause = f"nothing says which row of {listing(table.fields)} belongs to which group"
        if mismatched:
            cause = f"{mismatched[0]!r} seems to name the parts, but does not match them"
        raise Ambiguous(
            f"{cause}: pass rows=False if they go in the order {listing(paths, 8)}, or else pair "
            "them yourself, from tx.read_columns(path, part=...)"
        )
    return np.arange(len(parts))


def _by_value(numbers: list[np.ndarray], columns: list[np.ndarray]) -> np.ndarray | None:
    """Match names such as `feh_-0.5` to the rows that hold their numbers, unless they count."""
    if all(own.min() in (0, 1) and _is_count(own) for own in numbers):
        return None
    for form in (np.positive, np.abs):  # a minus sign may be a hyphen, or be spelled "m"
        wanted = np.array([form(own) for own in numbers])
        alike = (
            [c for c in map(form, columns) if np.allclose(np.sort(c), np.sort(own), atol=0)]
            for own in wanted
        )
        for held in islice(product(*alike), 64):
            parts, rows = np.lexsort(wanted), np.lexsort(held)
            distinct = np.diff(wanted[:, parts]).any(axis=0).all()
            if distinct and np.allclose(np.array(held)[:, rows], wanted[:, parts], atol=0):
                return rows[np.argsort(parts)]
    return None


def _is_count(numbers: np.ndarray) -> bool:
    return bool((np.diff(np.unique(abs(numbers))) == 1).all() and (numbers % 1 == 0).all())


def _is_in_step(numbers: np.ndarray, columns: list[np.ndarray]) -> bool:
    """Tell whether the numbers in the parts' names count them, or go up and down with a column."""
    steps = np.sign(np.diff(numbers))
    return _is_count(numbers) or any((np.sign(np.diff(own)) == steps).all() for own in columns)


def _by_name(keys: np.ndarray, parts: Sequence[Node]) -> tuple[np.ndarray | None, bool]:
    """The order that a column of text gives, if any; and whether it only seems to give one."""
    rows = {str(key).strip("/").upper(): row for row, key in enumerate(keys.tolist())}
    spellings = [
        [part.path.upper() for part in parts],
        [part.path.rpartition("/")[2].upper() for part in parts],
        [part.aliases[0] if part.aliases else "" for part in parts],
    ]
    for names in spellings:
        if len(rows) == len(parts) and rows.keys() == set(names):
            return np.array([rows[name] for name in names]), False
    return None, any(rows.get(n, at) != at for names in spellings[:2] for at, n in enumerate(names))


def _by_number(
    name: str, keys: np.ndarray, parts: Sequence[Node]
) -> tuple[np.ndarray | None, bool]:
    """The order that a column of numbers gives, if any; and whether it only seems to give one."""
    pointer = bool(_POINTER.fullmatch(name.lower()))
    serial = bool(_SERIAL.intersection(words_of(name)))
    ascending = np.argsort(keys, kind="stable")
    in_names = [float([np.nan, *_NUMBER.findall(part.path)][-1]) for part in parts]
    unnamed = [part.path == f"HDU{part.aliases[0]}" for part in parts if part.aliases]
    versions = [part.attrs.get("EXTVER", np.nan) for part in parts]
    numberings = [versions] if pointer or serial else []
    namesake = name.lower() in re.findall("[a-z]+", parts[0].path.rpartition("/")[2].lower())
    if not any(unnamed) and (pointer or serial or namesake):
        numberings.append(in_names)
    if pointer and parts[0].aliases and np.isfinite(keys).all():
        # HDUs are counted from 0 or from 1, and from the first of all or the first of these.
        hdus = np.array([int(part.aliases[0]) for part in parts])
        own = [hdus - hdus[0] + keys.min(), np.arange(len(parts)) + keys.min()]
        numberings = [*numberings, *own] if "ver" in name.lower() else [*own, *numberings]
    for numbers in numberings:
        if len(set(numbers)) == len(parts) and set(numbers) == set(keys.tolist()):
            return ascending[np.argsort(np.argsort(numbers))], False
    steps = np.diff(keys[ascending].astype(float))
    shuffled = bool((np.diff(ascending) < 0).any())
    return None, shuffled and bool((steps == 1).all() if serial else pointer and steps.all())
