"""A column's rows, drawn as curves through their nodes."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib import cbook, cm, colormaps, lines

from tabulax._errors import TableError
from tabulax._kernels.stencil import Rule
from tabulax._ragged.offsets import offsets_of
from tabulax._show import coverage
from tabulax._show.canvas import Quantity, axes_for, coordinates, physical
from tabulax._table.chain import Chain
from tabulax._table.contents import Contents, Level, unpack
from tabulax._table.edit import with_columns
from tabulax._table.regrid import settled

MOST_CURVES = 200
MOST_NUMBERED, MOST_NAMED = 10, 40  # rows in a legend; beyond these, a colour bar
_FEW = 40  # nodes in a row, such that each can have a marker


@dataclass(frozen=True)
class Curves:
    """Some of `total` rows, and where each lies on the other axes."""

    along: Quantity
    method: str
    rows: list[tuple[np.ndarray, np.ndarray]]
    places: dict[Quantity, np.ndarray]
    total: int


def draw(chain: Chain, column: int, ax: Any, style: dict[str, Any]) -> Any:
    name = chain.form.names[column]
    chain = with_columns(chain, [name], bare=True)
    if not chain.is_view and len(chain.links[-1].names) > 1 and chain.values[0].ndim == 1:
        return coverage.draw(chain, 0, ax, style)  # scattered points have no rows
    curves = _of_view(chain) if chain.is_view else _of_table(chain)
    if not any(len(x) for x, _ in curves.rows):
        raise TableError("the table has no nodes to draw")
    ax = axes_for(ax)
    style = cbook.normalize_kwargs(style, lines.Line2D)
    looks = _looks(curves, ax, style)
    drawn = [
        ax.plot(*_trace(x, y, curves.method), **_marks(y, curves.method) | look | style)[0]
        for (x, y), look in zip(curves.rows, looks, strict=True)
    ]
    curves.along.mark(ax, "x")
    Quantity.of(chain, name).mark(ax, "y")
    if "label" in looks[0] and not {"label", "color"} & set(style):
        _legend(ax, drawn, ", ".join(quantity.title for quantity in curves.places))
    if len(curves.rows) < curves.total:
        ax.set_title(f"{len(curves.rows)} of {curves.total:,} rows", loc="right", size="small")
    return ax


def _of_table(chain: Chain) -> Curves:
    contents = unpack(chain)
    values, log = np.asarray(contents.flat_values[0]), contents.form.columns[0].log
    if math.prod(values.shape[1:]) != 1:
        contents = _with_element_axis(contents, math.prod(values.shape[1:]))
    *outer, last = contents.levels
    if not isinstance(last, Level):
        raise TableError('scattered points have no rows: use kind="coverage"')
    total, values = contents.counts[-2], values.ravel()
    chosen = _spread(total)
    offsets = offsets_of(_lengths(last, total))
    rows = []
    for row in chosen:
        nodes = slice(offsets[row], offsets[row + 1])
        x = last.knots if last.lengths is None else last.knots[nodes]
        y = np.full(len(x), np.nan)  # a hole breaks its curve
        y[slice(None) if last.present is None else last.present[row]] = physical(values[nodes], log)
        rows.append((x, y))
    places = {Quantity.of(chain, n): knots[chosen] for n, knots in coordinates(outer).items()}
    along = Quantity.of(chain, last.name) if last.name in chain.names else Quantity("index")
    return Curves(along, last.rule.method, rows, places, total)


def _with_element_axis(contents: Contents, size: int) -> Contents:
    """A column of vectors has a curve for each node."""
    return replace(contents, levels=(*contents.levels, Level("", Rule(), np.arange(size), 0.0)))


def _lengths(level: Level, parents: int) -> np.ndarray:
    if level.lengths is not None:
        return level.lengths
    if level.present is not None:
        return level.present.sum(axis=1)
    return np.full(parents, len(level.knots))


def _spread(total: int) -> np.ndarray:
    return np.linspace(0, total - 1, min(total, MOST_CURVES)).round().astype(np.int64)


def _of_view(chain: Chain) -> Curves:
    """What `at` and `sum` leave, with a curve for each of the points that `at` was given."""
    arrays = np.broadcast_arrays(*map(np.asarray, chain.fixed.values()))
    fixed = {name: array.ravel() for name, array in zip(chain.fixed, arrays, strict=True)}
    varying = [name for name, query in chain.fixed.items() if query.size > 1]
    if not varying:
        return _of_table(_at_point(chain, fixed, 0))
    if len(chain.free) > 1:
        raise TableError("to plot several points of at(), fix every axis but one")
    chosen = _spread(arrays[0].size)
    each = [_of_table(_at_point(chain, fixed, number)) for number in chosen]
    if each[0].total > 1:
        raise TableError("a column of vectors is plotted at one point of at() at a time")
    places = {Quantity.of(chain, name): fixed[name][chosen] for name in varying}
    rows = [curves.rows[0] for curves in each]
    return replace(each[0], rows=rows, places=places, total=arrays[0].size)


def _at_point(chain: Chain, fixed: dict[str, np.ndarray], number: int) -> Chain:
    return settled(replace(chain, fixed={name: at[number] for name, at in fixed.items()}))


def _trace(x: np.ndarray, y: np.ndarray, method: str) -> tuple[np.ndarray, np.ndarray]:
    if method != "lines":
        return x, y
    # A stick for each line. On a log scale, matplotlib takes zero to the bottom.
    return np.repeat(x, 3), np.stack([np.zeros_like(y), y, np.full_like(y, np.nan)], 1).ravel()


def _marks(y: np.ndarray, method: str) -> dict[str, Any]:
    if method == "exact":
        return {"marker": "o", "markersize": 4, "linestyle": "none"}
    marks: dict[str, Any] = {"linewidth": 1.2}
    if method == "nearest":
        marks["drawstyle"] = "steps-mid"
    # Between holes, a node without a marker would not be seen.
    if method != "lines" and (len(y) <= _FEW or np.isnan(y).any()):
        marks |= {"marker": ".", "markersize": 4}
    return marks


def _looks(curves: Curves, ax: Any, style: dict[str, Any]) -> list[dict[str, Any]]:
    """A label for each curve, if they are few; and otherwise a colour, with its bar."""
    count, cmap = len(curves.rows), style.pop("cmap", None)
    if not curves.places:
        return [{}]
    varying = [q for q, knots in curves.places.items() if len(np.unique(knots)) > 1]
    outer = (varying or list(curves.places))[0]
    if count <= (MOST_NUMBERED if outer.labels is None else MOST_NAMED):
        places = curves.places.items()
        looks: list[dict[str, Any]] = [
            {"label": ", ".join(q.text(knots[row]) for q, knots in places)} for row in range(count)
        ]
        if count > MOST_NUMBERED or cmap is not None:
            colours = colormaps.get_cmap(cmap or "turbo")(np.linspace(0.05, 0.95, count))
            looks = [look | {"color": c} for look, c in zip(looks, colours, strict=True)]
        return looks
    if "color" in style:
        return [{}] * count
    scale = cm.ScalarMappable(outer.norm(), cmap)
    colours = scale.to_rgba(curves.places[outer].astype(np.float64))
    outer.colour_bar(ax, scale)
    return [{"color": colour} for colour in colours]


def _legend(ax: Any, drawn: list[Any], title: str) -> None:
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": "x-small"}
    placing = beside | {"ncols": -(-len(drawn) // 20)} if len(drawn) > MOST_NUMBERED else {}
    # Given by hand, since matplotlib leaves out a label that starts with an underscore.
    ax.legend(drawn, [line.get_label() for line in drawn], title=title, **placing)
