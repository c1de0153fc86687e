"""`align`: giving each node of the last axis the key by which rows are matched, on the host."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tabulax._base.arrays import is_traced
from tabulax._base.errors import TableError, listing
from tabulax._base.offsets import offsets_of, row_of_each, spans
from tabulax._base.precision import cast, precision_of
from tabulax._core.alignment import Alignment, check_alignable
from tabulax._core.host_table import HostTable, any_nonfinite, node_coordinates, unpack
from tabulax._core.knot_axis import HostKnots
from tabulax._core.options import choice
from tabulax._core.pack import device_values
from tabulax._core.padding import pack_like
from tabulax._core.table_data import Column, TableData


def align(table: TableData, name: str, by: Any, normalize: Any, ends: Any) -> TableData:
    old = table.single("align").axes[-1].name
    if old not in table.knot_axes or old not in table.free:
        raise TableError("align needs a last axis that has knots and is not fixed by at()")
    if is_traced(table):
        raise TableError("align a table outside jit: it sorts and checks every row")
    known = [old, *table.metadata.names]
    alignment = _as_alignment(by, normalize, ends, known)
    for each in (name, *alignment.by):
        if each not in known:
            raise TableError(
                f"cannot align {'along' if each == name else 'by'} {each!r}: use the last axis or "
                f"a column, one of {listing(known)}"
            )
        if each != old and table.values[table.column(each)].ndim != table.node_rank:
            raise TableError(f"column {each!r} holds vectors: align needs single numbers")
    check_alignable(old, table.last.options)

    rows = _Rows(unpack(table))
    rows.trim([name, *alignment.by])
    rows.bridge([name, *alignment.by], name)
    if rows.direction(name) < 0:
        rows.reverse()
    keys = rows.keys(alignment)
    return pack_like(rows.table(name, alignment, keys), table)


def _as_alignment(by: Any, normalize: Any, ends: Any, known: list[str]) -> Alignment:
    if not isinstance(normalize, bool | np.bool_):
        raise TableError(f"normalize must be True or False, not {normalize!r}")
    ends = choice("ends", ends)
    if isinstance(by, str):
        if by == "index" and by in known:
            raise TableError("by='index' means knot numbers, but is a name here too: rename() that")
        return Alignment(() if by == "index" else (by,), bool(normalize), ends)
    if not isinstance(by, list | tuple) or not by or not all(isinstance(n, str) for n in by):
        raise TableError(f"by must be a name, a list of columns or 'index', not {by!r}")
    # One name in a list is a path too, which may turn back.
    return Alignment(tuple(by) * (2 if len(by) == 1 else 1), True, ends)


class _Rows:
    """The last axis and the columns, as stored, with a NaN node in each hole."""

    def __init__(self, host: HostTable) -> None:
        self._host, self._axis = host, host.knot_axes[host.axes[-1].name]
        axis, values = self._axis, [np.array(flat) for flat in host.flat_values]
        if axis.present is not None:
            present = axis.present.ravel()
            for index, flat in enumerate(values):
                values[index] = np.full((len(present), *flat.shape[1:]), np.nan, flat.dtype)
                values[index][present] = flat
        axis = replace(axis, present=None).as_ragged(host.counts[-2])
        assert axis.lengths is not None
        self.lengths, self.knots = axis.lengths, axis.knots
        self.numbers = spans(np.zeros_like(self.lengths), self.lengths)  # of the knots, as given
        self.columns = dict(zip(host.metadata.names, values, strict=True))

    def scaled(self, name: str) -> np.ndarray:
        """An axis or a column in its own scale."""
        if name in self.columns:
            return self.columns[name].astype(np.float64)
        knots = self.knots.astype(np.float64)
        return np.log(knots) if self._axis.options.log else knots

    def trim(self, names: Sequence[str]) -> None:
        """End each row at its first and last nodes that have these, and any value."""
        usable = np.zeros(len(self.knots), bool)
        for flat in self.columns.values():
            usable |= ~np.isnan(flat).all(axis=tuple(range(1, flat.ndim)))
        for name in names:
            usable &= np.isfinite(self.scaled(name))
        row, offsets = row_of_each(self.lengths), offsets_of(self.lengths)
        before = np.append(0, np.cumsum(usable))
        kept = (before[1:] > before[offsets[:-1]][row]) & (before[:-1] < before[offsets[1:]][row])
        self._keep(np.flatnonzero(kept))
        self.lengths = np.bincount(row[kept], minlength=len(self.lengths))

    def bridge(self, names: Sequence[str], axis: str) -> None:
        """Give a place to each node inside a row that lacks one. It stays a hole."""
        self._bridged = {}
        for name in names:
            values = self.scaled(name)
            known = np.isfinite(values)
            if not known.all():
                values = np.interp(np.arange(len(known)), np.flatnonzero(known), values[known])
            self._bridged[name] = values
            if name == axis:
                for flat in self.columns.values():
                    flat[~known] = np.nan

    def direction(self, name: str) -> int:
        """Whether something increases or decreases along the rows. It must do one in all."""
        row = row_of_each(self.lengths)
        steps = np.where(row[1:] == row[:-1], np.diff(self._bridged[name]), 0)
        increasing, decreasing = row[1:][steps > 0], row[1:][steps < 0]
        reversing = np.intersect1d(increasing, decreasing)
        if len(reversing):
            own = row[1:] == reversing[0]
            turn = max(np.argmax(own & (steps > 0)), np.argmax(own & (steps < 0)))
            raise TableError(
                f"{name!r} reverses in {self._name(reversing[0])}, at {self._axis.name}="
                f"{self.knots[turn]:g}: select() the part before that, match rows by something "
                "monotonic, such as 'index' or a list of columns, or look values up with invert()"
            )
        if len(increasing) and len(decreasing):
            raise TableError(
                f"{name!r} increases in {self._name(increasing[0])} but decreases in "
                f"{self._name(decreasing[0])}, so it cannot match them"
            )
        return -1 if len(decreasing) else 1

    def reverse(self) -> None:
        row, offsets = row_of_each(self.lengths), offsets_of(self.lengths)
        order = (offsets[:-1] + offsets[1:] - 1)[row] - np.arange(len(row))
        self._keep(order)
        self.numbers = -self.numbers
        self._bridged = {name: values[order] for name, values in self._bridged.items()}

    def keys(self, alignment: Alignment) -> np.ndarray:
        row, offsets = row_of_each(self.lengths), offsets_of(self.lengths)
        if not alignment.by:
            keys = self.numbers.astype(np.float64)
        elif len(alignment.by) == 1:
            keys = self.direction(alignment.by[0]) * self._bridged[alignment.by[0]]
        else:
            steps = np.diff([self._bridged[name] for name in alignment.by], axis=1)
            steps = np.append(0, np.hypot.reduce(steps, axis=0))[: len(row)]
            steps[offsets[:-1][self.lengths > 0]] = 0
            # In units of each row's own length, so that a short path keeps its precision.
            totals = np.bincount(row, steps, len(self.lengths))
            keys = np.cumsum(steps / np.where(totals > 0, totals, 1)[row])
        if alignment.normalize:
            first, last = keys[offsets[:-1][row]], keys[offsets[1:][row] - 1]
            keys = (keys - first) / np.where(last > first, last - first, 1)
        return keys

    def table(self, name: str, alignment: Alignment, keys: np.ndarray) -> HostTable:
        host, axis = self._host, self._axis
        columns, values = list(host.metadata.columns), list(self.columns.values())
        axis = replace(axis, knots=self.knots, lengths=self.lengths, present=None)
        if name != axis.name:  # the two change places
            index = host.metadata.names.index(name)
            log, scaled, precision = (
                columns[index].log,
                self._bridged[name],
                precision_of(values[index]),
            )
            columns[index] = Column(axis.name, axis.options.log)
            values[index] = np.asarray(device_values(self.scaled(axis.name), axis.name))
            knots = cast(np.exp(scaled) if log else scaled, f"column {name!r}")
            precision *= max(np.abs(scaled).max(initial=0), 1) if log else 1
            options = replace(axis.options, scale="log" if log else "linear")
            axis = HostKnots(name, options, knots, precision, self.lengths)
        axis = replace(axis, alignment=alignment, keys=keys)
        has_nonfinite = any_nonfinite(values)
        metadata = replace(host.metadata, columns=tuple(columns), has_nonfinite=has_nonfinite)
        return replace(host, metadata=metadata).with_nodes((*host.axes[:-1], axis), values)

    def _keep(self, nodes: np.ndarray) -> None:
        self.knots, self.numbers = self.knots[nodes], self.numbers[nodes]
        self.columns = {name: flat[nodes] for name, flat in self.columns.items()}

    def _name(self, row: int) -> str:
        places = []
        for name, coordinates in node_coordinates(self._host.axes[:-1]).items():
            axis = self._host.knot_axes.get(name)
            own = coordinates[row]
            places.append(
                f"{name}={axis.labels[own]!r}" if axis and axis.labels else f"{name}={own:g}"
            )
        return f"the row at {', '.join(places)}" if places else "the table's one row"
