"""`Table.plot`."""

from typing import Any

from tabulax._errors import TableError, listing
from tabulax._host import is_traced

KINDS = ("curves", "coverage")


def plot(table: Any, column: str | None, kind: str, ax: Any, **style: Any) -> Any:
    chain = table._chain.single("plot")
    if kind not in KINDS:
        raise TableError(f"kind={kind!r} is unknown: use {listing(KINDS)}")
    if is_traced(chain):
        raise TableError("a traced table cannot be plotted: plot it outside jit")
    if not chain.free:
        raise TableError("every axis is fixed, so there is nothing to plot along")
    number = 0 if column is None else chain.column(column)
    try:
        import matplotlib  # noqa: F401
    except ImportError as error:
        raise ImportError('plot needs matplotlib: pip install "tabulax[plot]"') from error
    from tabulax._show import coverage, curves

    if kind == "coverage":
        return coverage.draw(chain, None if column is None else number, ax, style)
    return curves.draw(chain, number, ax, style)
