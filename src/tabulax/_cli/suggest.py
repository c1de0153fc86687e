"""Likely axes and values of a file, for a person to check."""

import math
import re
from typing import Any

import numpy as np

from tabulax._arrays import Ragged
from tabulax._base.offsets import row_of_each
from tabulax._io.markers import CF_MARKS, kind_of
from tabulax._io.names import NameIndex, short_names
from tabulax._io.read.columns import PART_NAME
from tabulax._io.read.layout import ROW_NUMBER
from tabulax._io.tree import Columns, Field, Node

_AXIS_LIKE = re.compile(r"time|age|wave|lambda|energ|freq|[xtez]($|_)", re.IGNORECASE)


def suggest(root: Node, columns: Columns) -> tuple[list[str], list[str]] | None:
    """Likely axes and values for a file, for a person to check."""
    entries = [entry for entry in NameIndex(root).entries if entry.field.numeric]
    names = short_names(entry.path for entry in entries)
    widest = max(entries, key=lambda entry: math.prod(entry.field.shape), default=None)
    if widest is not None and not any(isinstance(data, Ragged) for data in columns.values()):
        axes = _grid_axes(widest.field, columns)
        if axes:
            return axes, [names[widest.path]]
    axes = _record_axes(columns)
    last = columns[axes[-1]] if axes else None
    marks = [entry.name for entry in entries if entry.field.attrs.keys() & set(CF_MARKS)]
    values = [
        name
        for name, data in columns.items()
        if name not in (*axes, *marks)
        and _same_rows(data, last)
        and _flat(data).dtype.kind in "iuf"
    ]
    return (axes, values[:3]) if values else None


def _grid_axes(field: Field, columns: Columns) -> list[str] | None:
    """For each dimension of an array, its attached axis or an ordered column of its length."""
    if len(field.shape) < 2 and not field.coords:
        return None
    axes: list[str] = []
    for position, size in enumerate(field.shape):
        dim = field.dim(position)
        fitting = [
            name
            for name, data in columns.items()
            if data.shape == (size,) and name not in axes and _could_be_knots(data)
        ]
        own = [name for name in fitting if name == dim]
        if not fitting:
            return None
        axes.append((own or fitting)[0])
    return axes


def _record_axes(columns: Columns) -> list[str]:
    """The first columns that between them tell the records apart, then the knots of the rows."""
    rows = [name for name, data in columns.items() if isinstance(data, Ragged)]
    knots = [name for name in rows if name.lower() == "time" or _could_be_knots(columns[name])]
    knots = sorted(knots, key=lambda name: not _AXIS_LIKE.match(name))[:1]
    vectors = [name for name, data in columns.items() if name not in rows and data.ndim == 1]
    count = max((len(columns[name]) for name in knots or vectors), default=0)
    scalars = [
        name for name in vectors if len(columns[name]) == count and not (knots and kind_of(name))
    ]
    if PART_NAME in scalars:
        named = [n for n in scalars if n not in (PART_NAME, "EXTVER")]
        named = [n for n in named if _is_one_per_part(columns[n], columns[PART_NAME])]
        named.sort(key=lambda name: name not in columns.units)
        scalars = [(named or [PART_NAME])[0], *scalars[scalars.index(PART_NAME) + 1 :]]
    elif knots:
        scalars.sort(
            key=lambda n: (len(np.unique(columns[n])) < count, columns[n].dtype.kind != "U")
        )
    if knots:
        return [*(_telling_apart(columns, scalars, count) or [ROW_NUMBER]), *knots]
    coarse = [name for name in scalars if len(np.unique(columns[name])) <= count / 4]
    coarse.sort(key=lambda name: np.count_nonzero(columns[name][1:] != columns[name][:-1]))
    # An outer axis changes once for each block, and an inner one is in order within it.
    if coarse and (inner := _ordered_within(columns, scalars, coarse[0])):
        return [coarse[0], inner]
    # Failing a grid, the last axis may repeat a few knots, at its jumps.
    return _telling_apart(columns, coarse, count) or _telling_apart(columns, scalars, 0.8 * count)


def _ordered_within(columns: Columns, names: list[str], outer: str) -> str | None:
    starts = np.flatnonzero(columns[outer][1:] != columns[outer][:-1]) + 1
    if not 0 < len(starts) == len(np.unique(columns[outer])) - 1:
        return None
    for name in names:
        rows = Ragged(columns[name], [0, *starts, len(columns[name])])
        if _could_be_knots(rows) and np.mean(np.diff(rows.values) != 0) > 0.8:
            return name
    return None


def _is_one_per_part(data: np.ndarray, parts: np.ndarray) -> bool:
    pairs = set(zip(data.tolist(), parts.tolist(), strict=True))
    return len(pairs) == len(np.unique(parts)) == len(np.unique(data))


def _telling_apart(columns: Columns, names: list[str], enough: float) -> list[str]:
    """The first of these columns that between them make `enough` distinct nodes."""
    axes, nodes, found = [], np.zeros(1, np.int64), 1
    for name in names:
        labels, codes = np.unique(columns[name], return_inverse=True)
        distinct, nodes = np.unique(nodes * len(labels) + codes, return_inverse=True)
        if len(distinct) > found:
            axes.append(name)
        found = len(distinct)
        if found >= enough:
            return axes
    return []


def _could_be_knots(data: Any) -> bool:
    values = _flat(data)
    if values.ndim != 1 or values.dtype.kind not in "iuf":
        return False
    steps = np.diff(values.astype(np.float64))
    if isinstance(data, Ragged):
        steps = steps[np.diff(row_of_each(data.lengths)) == 0]
    return bool(steps.any() and ((steps >= 0).all() or (steps <= 0).all()))


def _flat(data: Any) -> np.ndarray:
    return data.values if isinstance(data, Ragged) else data


def _same_rows(data: Any, axis: Any) -> bool:
    if isinstance(axis, Ragged) or isinstance(data, Ragged):
        return type(data) is type(axis) and np.array_equal(data.offsets, axis.offsets)
    return axis is not None and data.shape[:1] == axis.shape
