"""Text formats that declare their own columns, which astropy reads."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from tabulax._arrays import as_ragged
from tabulax._base.arrays import as_array
from tabulax._base.errors import TableError
from tabulax._io.formats.arrays import blank, with_gaps
from tabulax._io.formats.astropy_notes import add_meta, with_masks
from tabulax._io.guards import MemoryLimit, decoding, quietly
from tabulax._io.tree import UNDECLARED, Field, Node

_SIGNS = {
    "Ecsv": re.compile(r"\s*+# %ECSV"),
    "Mrt": re.compile(r"(?:.*+\n){0,200}?Byte-by-byte Description of file"),
    "Ipac": re.compile(r"(?:\\.*+\n|\n)*+(?:\|.*+\n){1,4}\n*+ [^|\n]*+(?:\n|$)"),
    "Rdb": re.compile(r"(?:#.*+\n)*+.*+\n(?:\d*[NS]\t)++\d*[NS]\n"),
}
_BYTES_PER_CELL = 200  # that astropy needs as it reads


def declared_format(text: str) -> str | None:
    return next((kind for kind, sign in _SIGNS.items() if sign.match(text)), None)


def declared_node(
    text: str,
    kind: str,
    names: Sequence[str] | None,
    fill: Sequence[Any],
    limit: MemoryLimit,
    trust_end: bool,
) -> Node:
    from astropy.io import ascii

    # Every cell has a line end or a delimiter after it.
    ends = sum(map(text.count, "\n,\t")) + (text.count(" ") - text.count("  ") * 2 + 1)
    cells = ends + sum(text.count(f"{digit}  ") for digit in "0123456789")
    limit.check(4 * len(text) + _BYTES_PER_CELL * cells, f"the {kind.upper()} table")
    lines = text.lstrip().splitlines()
    # NumPy makes every label as wide as the widest.
    limit.check_work(
        12 * len(lines) * (max(map(len, lines)) - len(text) // len(lines)), "its labels"
    )
    words = [(word, "0") for word in ("", *fill) if isinstance(word, str)]
    with decoding(f"the {kind.upper()} table"), quietly():
        reader = ascii.get_reader(reader_cls=getattr(ascii, kind), fill_values=words)
        # Times, sky coordinates and the like stay the plain columns that the file holds.
        reader.outputter = partial(ascii.TableOutputter.__call__, reader.outputter)
        table = reader.read(lines)
        nulls = {column.name: getattr(column, "null", "") for column in reader.header.cols}
        nulls |= {own[2]: own[0] for own in reader.data.fill_values if len(own) == 3}  # IPAC's
        if kind in ("Mrt", "Ipac") and not (trust_end or text.endswith("\n")):
            _check_last_line(lines[-len(table) :], reader.header.cols[-1].end, text.count("\n") + 1)
        node = Node()
        add_meta(node, table.meta)
        if kind == "Ipac":
            _check_bars(text.split("\n"), [column.start - 1 for column in reader.header.cols])
            stated = table.meta.get("keywords", {}).items()
            node.keywords = {name: (own["value"], None) for name, own in stated}
        for name, column in table.columns.items():
            unit = None if column.unit is None else str(column.unit)
            if column.dtype.kind in "iu":
                data: Any = with_gaps(np.asarray(column), np.ma.getmaskarray(column), limit, unit)
            else:
                data = as_array(column, name)
            if data.dtype == object:
                data = as_ragged(data, name) if len(data) and np.ndim(data[0]) else data.astype(str)
            with suppress(ValueError):  # astropy compares a null's spelling, not its value
                data = blank(data, [float(nulls.get(name) or "")], limit)
            limit.spend(getattr(data, "values", data).nbytes, f"column {name!r}")
            node.fields[name] = Field.holding(data, unit=unit, dims=(UNDECLARED,), limit=limit)
    node.fields = with_masks(node.fields)
    if names is not None:
        if len(names) != len(node.fields):
            raise TableError(f"names= must give {len(node.fields)} different names")
        node.fields = dict(zip(names, node.fields.values(), strict=True))
    return node


def _check_last_line(records: list[str], width: int, number: int) -> None:
    """Refuse a last record that has no line end, and stops where no other does."""
    *others, last = (len(record.rstrip()) for record in records)
    if last < width and last not in others and len(records[-1]) < max(others, default=width):
        raise TableError(
            f"line {number}, the last, may be cut short: pass skip=[{number}] to leave it out, "
            "or skip=0 if it is whole"
        )


def _check_bars(lines: list[str], bars: list[int]) -> None:
    """Refuse what lies under IPAC's bars, such as a minus sign, which astropy would drop."""
    for number, line in enumerate(lines, 1):
        if line.startswith(" ") and any(line[bar : bar + 1].strip() for bar in bars):
            raise TableError(
                f"line {number} runs under a bar of the header: pass skip=[{number}] to leave it "
                "out, or skip the header and pass names="
            )
