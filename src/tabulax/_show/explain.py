"""`explain`: what a lookup at one point reads, and why it is NaN, in words."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tabulax._base.arrays import is_traced
from tabulax._base.errors import TableError
from tabulax._base.summary import short
from tabulax._core.axis import Axis
from tabulax._core.table_data import TableData
from tabulax._ops import matching
from tabulax._ops.lookup import lookup
from tabulax._ops.profile import contributing_rows
from tabulax._ops.walk import Point, at_each_point

MAX_LINES = 16
MAX_FOLLOWED = 4


def explain(table: TableData, queries: Point) -> str:
    given = {**table.fixed, **queries}
    if is_traced(table, given) or any(query.size != 1 for query in given.values()):
        raise TableError("explain takes one point, outside jit")
    if table.summed:
        raise TableError("explain a point before sum(), with at() on one label")
    given = {name: jnp.asarray(query).reshape(()) for name, query in given.items()}
    results = zip(table.metadata.names, lookup(table, given), strict=True)
    undefined = [short(name) for name, values in results if np.isnan(values).any()]
    story = _Story(table, given, dict(at_each_point(table, given, lambda point: point)))
    if table.is_aligned:
        story.match()
    story.visit(0, jnp.int32(0), [], 1.0)

    where = ", ".join(story.place(table.axis_of(n), n, given[n]) for n in table.names)
    verdict = "the table is defined"
    if undefined:
        every = len(undefined) == len(table.columns)
        verdict = "the table is NaN" if every else f"{', '.join(undefined)} is NaN"
    lines = [f"At {where}, {verdict}.", *_some(list(dict.fromkeys(story.reasons)))]
    if story.rows and len(table.axes) > 1:
        aligned = f", {short(table.last.alignment, 200)}" if table.is_aligned else ""
        local = all(axis.options.method.is_local for axis in table.axes[:-1])
        lines += [
            f"It is blended {'' if local else 'chiefly '}from these rows{aligned}:",
            *_some(story.rows),
        ]
    return "\n".join(lines)


def _some(lines: list[str]) -> list[str]:
    more = [f"and {len(lines) - MAX_LINES} more"] if len(lines) > MAX_LINES else []
    return [f"  {line}" for line in lines[:MAX_LINES] + more]


@dataclass
class _Story:
    """Follows the walk, one node at a time."""

    table: TableData
    given: dict[str, Any]
    point: dict[str, Any]  # as the axes take it
    reasons: list[str] = field(default_factory=list)
    rows: list[str] = field(default_factory=list)

    def match(self) -> None:
        axis = self.table.last
        query = jax.jit(matching.matched, static_argnums=2)(self.table, self.point, False)
        low, high = jax.jit(matching.aligned_range)(self.table, self.point)
        x = self.given[axis.name]
        if query.outside:
            self._beyond(axis, f"the range of the blended row, {low:.7g} to {high:.7g}")
        elif np.isnan(x):
            self.reasons.append(f"the query for {short(axis.name)} is NaN")
        elif np.isnan(low) and not matching.is_clamped(self.table) and self._has_rows():
            self.reasons.append("the rows around it do not overlap in what they are aligned by")
        self.point[axis.name] = query

    def _has_rows(self) -> bool:
        return bool(contributing_rows(self.table, self.point).contributes.any())

    def visit(self, depth: int, node: Any, places: list[str], weight: float) -> None:
        if depth == len(self.table.axes):
            for column, name in enumerate(self.table.metadata.names):
                if jnp.isnan(self.table.buffer(column)[node]).any():
                    self.reasons.append(f"{short(name)} is NaN at the node {', '.join(places)}")
            return
        axis = self.table.axes[depth]
        stencil = axis.locate(node, self.point[axis.name], False)
        self._check_range(axis, node, places, stencil)
        if depth == len(self.table.axes) - 1:
            self.rows.append(f"{', '.join(places)}: weight {weight:.3g}, {self._span(axis, node)}")
        if not stencil.defined:
            return
        shares = np.asarray(axis.weights(stencil))
        used = np.flatnonzero(np.asarray(axis.contributes(stencil)))
        if not axis.options.method.is_local:  # every node has a weight, so follow the main ones
            order = np.lexsort([-np.abs(shares[used]), ~np.asarray(axis.requires(stencil))[used]])
            used = np.sort(used[order[:MAX_FOLLOWED]])
        for number in used:
            position = stencil.positions[number]
            child, exists = axis.child(node, position)
            index: Any = position if axis.shared else child
            own = [self.place(axis, name, axis.coordinates(name)[index]) for name in axis.names]
            if exists is not None and not exists:
                self.reasons.append(f"there is a hole at {', '.join(places + own)}")
                continue
            self.visit(depth + 1, child, places + own, weight * float(shares[number]))

    def place(self, axis: Axis, name: str, x: Any) -> str:
        if axis.labels is not None and 0 <= x < len(axis.labels):
            return f"{short(name)}={short(axis.labels[int(x)])}"
        return f"{short(name)}={x.item():.7g}"

    def _check_range(self, axis: Axis, node: Any, places: list[str], stencil: Any) -> None:
        row = f"the row at {', '.join(places)}" if places and not axis.shared else "the table"
        own = self.table.knot_axes.get(axis.name)
        unknown = [short(name) for name in axis.names if np.isnan(self.given[name])]
        if own is not None and own.row(node).length == 0:
            self.reasons.append(f"{row} is empty")
        elif own is not None and own.alignment:
            return
        elif unknown:
            self.reasons.append(f"the query for {', '.join(unknown)} is NaN")
        elif own is None and not stencil.defined:
            extent = "range" if axis.options.method.is_scattered else "hull"
            self._beyond(axis, f"the {extent} of the scattered points")
        elif axis.options.method.is_label and not stencil.defined:
            label = self.place(axis, axis.name, self.given[axis.name])
            self.reasons.append(f"{row} has no label {label}")
        elif own is not None and not axis.options.method.is_label:
            low, high = self._ends(own, node)
            extended = axis.options.outside != "nan" and not low <= self.given[axis.name] <= high
            if extended and axis.options.wraps and not stencil.defined:
                where = self.place(axis, axis.name, self.given[axis.name])
                self.reasons.append(f"{where} is too many periods away for {own.knots.dtype}")
            elif extended or not stencil.defined:
                self._beyond(axis, f"{row}, which runs from {low:.7g} to {high:.7g}")

    def _beyond(self, axis: Axis, what: str) -> None:
        where = ", ".join(self.place(axis, name, self.given[name]) for name in axis.names)
        then = (
            ""
            if axis.options.outside == "nan"
            else f", so outside={axis.options.outside!r} applies"
        )
        self.reasons.append(f"{where} is outside {what}{then}")

    def _ends(self, axis: Any, node: Any) -> tuple[float, float]:
        row = axis.row(node)
        return row.knot(0, axis.knots.dtype).item(), row.knot(row.last, axis.knots.dtype).item()

    def _span(self, axis: Axis, node: Any) -> str:
        own = self.table.knot_axes.get(axis.name)
        if own is None or own.labels is not None or own.row(node).length == 0:
            return "no range"
        low, high = self._ends(own, node)
        return f"{short(axis.name)} from {low:.7g} to {high:.7g}"
