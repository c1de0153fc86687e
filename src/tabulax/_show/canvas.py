"""What the plots share: each node's coordinates, and axes that are labelled and scaled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colors, ticker

from tabulax._show.summary import short
from tabulax._table.chain import Chain
from tabulax._table.contents import Level, Points, node_positions

MOST_TICKS = 40


@dataclass(frozen=True)
class Quantity:
    """An axis or a column, as it is shown."""

    name: str
    unit: str | None = None
    log: bool = False
    labels: tuple[str, ...] | None = None
    whole: bool = False
    least: float | None = None  # where its colour bar starts

    @classmethod
    def of(cls, chain: Chain, name: str) -> "Quantity":
        if name in chain.form.names:
            return cls(name, chain.unit(name), chain.form.columns[chain.column(name)].log)
        link = next(link for link in chain.links if name in link.names)
        rule = link.rule_of(name)
        return cls(name, chain.unit(name), rule.log, link.labels, rule.method == "exact")

    @property
    def title(self) -> str:
        return literal(self.name) + (f" [{literal(self.unit)}]" if self.unit else "")

    def text(self, knot: Any) -> str:
        if self.labels is not None:
            return literal(self.labels[int(knot)])
        return str(knot) if isinstance(knot, np.integer) else f"{knot:.6g}"

    def norm(self) -> colors.Normalize:
        return colors.LogNorm() if self.log else colors.Normalize(self.least)

    def mark(self, ax: Any, side: str) -> None:
        """Label and scale the x or y axis of a plot."""
        ax.set(**{f"{side}label": self.title} | ({f"{side}scale": "log"} if self.log else {}))
        axis = getattr(ax, f"{side}axis")
        self.tick(axis)
        low, high = sorted(axis.get_view_interval())
        if self.log and 4 * low < high < 100 * low:
            # Over about a decade, matplotlib's own labels run into each other.
            axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(ticker.NullFormatter())
        if self.labels is not None and side == "x" and len("".join(self.labels)) > MOST_TICKS:
            ax.tick_params("x", labelrotation=90)

    def tick(self, axis: Any) -> None:
        if self.labels is not None:
            shown = range(0, len(self.labels), -(-len(self.labels) // MOST_TICKS))
            axis.set_ticks(shown, [self.text(position) for position in shown])
            axis.set_tick_params(labelsize="medium" if len(shown) <= 20 else "x-small")
        elif self.whole:
            axis.set_major_locator(ticker.MaxNLocator(integer=True))

    def colour_bar(self, ax: Any, mappable: Any) -> None:
        self.tick(ax.figure.colorbar(mappable, ax=ax, label=self.title).ax.yaxis)


def literal(text: str) -> str:
    """Text that matplotlib will not take for a formula."""
    return short(text).replace("$", r"\$")


def axes_for(ax: Any) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def coordinates(levels: Sequence[Level | Points]) -> dict[str, np.ndarray]:
    """For each node of the last of some levels, its knot on every axis."""
    found: dict[str, np.ndarray] = {}
    for level, index in zip(levels, node_positions(levels), strict=True):
        if isinstance(level, Points):
            found.update(zip(level.names, level.coordinates[index].T, strict=True))
        else:
            found[level.name] = level.knots[index]
    return found


def physical(values: Any, log: bool) -> np.ndarray:
    return np.exp(np.asarray(values, np.float64)) if log else np.asarray(values, np.float64)
