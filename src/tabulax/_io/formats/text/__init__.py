"""Text tables as people and old programs save them."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from tabulax._base.errors import TableError
from tabulax._base.units import convert
from tabulax._io.formats.text.body import Block, Body, clean_columns
from tabulax._io.formats.text.cells import cell_fields, in_thousands
from tabulax._io.formats.text.declared import declared_format, declared_node
from tabulax._io.formats.text.header import (
    Header,
    NoHeader,
    TwoHeaders,
    as_stated,
    find_header,
    name_and_unit,
    names_in,
)
from tabulax._io.formats.text.lines import Dialect, Line, dialect_of, lines_of, longest_line
from tabulax._io.formats.text.preamble import (
    check_first_record,
    check_titles,
    find_records,
    holds_data,
)
from tabulax._io.formats.text.settings import Setting, keywords_of, value_of
from tabulax._io.guards import MemoryLimit
from tabulax._io.tree import UNDECLARED, Field, Node, named_apart

COMMENTED_UNITS = "commented_units"  # the attribute for units that a comment only mentions
_CELL_BYTES = 64  # for each character of a line, while it is split


@dataclass(frozen=True)
class TextOptions:
    """What a user says about a text file."""

    names: Sequence[str] | None = None
    skip: Collection[int] | None = None  # line numbers
    header: int | None = None
    decimal: str | None = None
    fill: Sequence[Any] = ()
    asked: Collection[str] = ()  # the columns that are wanted, which the header must hold
    exact: Collection[str] = ()  # those that are labels, if any cell is a word
    for_many: bool = False  # whether `skip` is for each of several files


def text_node(text: str, options: TextOptions, limit: MemoryLimit) -> Node:
    """Read the one table in a text, with its settings as attrs, or as columns if they change."""
    confirmed = options.skip is not None and (isinstance(options.skip, range) or 0 in options.skip)
    limit.check_work(_CELL_BYTES * longest_line(text), "the longest line")
    whole = text
    if options.skip:
        text = _without_lines(text, options.skip, options.header, limit)
    kind = declared_format(text)
    if kind and options.header is None:
        return declared_node(text, kind, options.names, options.fill, limit, confirmed)

    dialect = dialect_of(text, options.decimal, len(options.names or ()))
    above, first = find_records(text, dialect, options.header or 0, options.fill, limit)
    header = _header(above, first, dialect, options)
    if options.for_many and options.skip and first:
        _check_skipped(lines_of(whole), first, dialect, options.skip)
    labels = options.names or (header.labels if header else ())
    if len(labels) not in dialect.widths and (first or header):
        raise TableError(f"names= must give {len(dialect.filled)} different names, one a column")
    if header and len(header.labels) != len(labels):
        header = None
    if header:
        titles = [line for line in above if line.number < header.line.number]
        if options.header is None:
            check_titles(titles, header, options.asked)
    else:
        titles = list(takewhile(lambda line: not holds_data(line, dialect), above))
    between = [line for line in above[len(titles) :] if not header or line > header.last]

    settings = keywords_of([*titles, *between])
    columns, blocks = None, []
    if first and options.decimal != "," and all(line.commented for line in between):
        columns = clean_columns(text, first, dialect, len(labels), limit)
    if columns:
        fields = [Field.holding(column) for column in columns]
    else:
        start = between[0] if between else first
        lines = lines_of(text, start.start, start.number) if start else iter(())
        body = Body(dialect, len(labels), header, settings, limit)
        cells, blocks = body.read(lines, options.fill), body.blocks
        exact = [k for k, label in enumerate(labels) if names_in([label]) & set(options.exact)]
        fields = cell_fields(
            cells, body.lines, limit, dialect.delimiter, options.decimal, options.fill, exact
        )
        empty = (cells == "").all(axis=0)
        fields = [None if empty[k] and not labels[k] else f for k, f in enumerate(fields)]  # type: ignore[misc]
    if first and not confirmed and fields[0]:
        check_first_record(lines_of(text, first.start, first.number), dialect, header, fields[0])

    node = Node(fields=_named(fields, labels, header, blocks, options.names is not None))
    _add_settings(node, settings, blocks, limit, options.decimal, dialect.delimiter)
    if header and not header.declares_units and any(header.units):
        remarks = {name: unit for name, unit in zip(labels, header.units, strict=True) if unit}
        node.attrs = {**node.attrs, COMMENTED_UNITS: remarks}
    return node


def _without_lines(text: str, skip: Collection[int], header: int | None, limit: MemoryLimit) -> str:
    """Blank some lines, so that the others keep their numbers."""
    last = min(skip[-1] if isinstance(skip, range) else max(skip), text.count("\n") + 1)
    limit.check(2 * len(text) + 80 * last, "the lines to skip")
    lines = text.split("\n", last)
    for number in range(1, min(last, len(lines)) + 1):
        if number in skip and number != header:
            lines[number - 1] = ""
    return "\n".join(lines)


def _check_skipped(
    lines: Iterator[Line], first: Line, dialect: Dialect, skip: Collection[int]
) -> None:
    """Refuse to drop a sound record for the sake of a bad line in another file."""
    last = skip[-1] if isinstance(skip, range) else max(skip)
    for line in takewhile(lambda line: line.number <= last, lines):
        is_sound = not line.commented and dialect.is_record(dialect.cells_of(line))
        if line.number in skip and line.number > first.number and is_sound:
            raise TableError(
                f"skip= would drop {line} which is a record in this file: name the files that it "
                f"is for, as in skip={{path: [{line.number}]}}"
            )


def _header(
    above: list[Line], first: Line | None, dialect: Dialect, options: TextOptions
) -> Header | None:
    if first is None and options.names is None and (len(above) > 1 or len(dialect.numeric) == 1):
        raise TableError("there is no table in it: no line holds numbers in columns")
    try:
        asked = options.asked if options.names is None else options.names
        return find_header(above, dialect, asked, options.header)
    except NoHeader as error:
        # Beside labels, the second of two lines may be a record that lacks its numbers.
        if options.names is None or (isinstance(error, TwoHeaders) and dialect.has_labels):
            raise
        return None


def _named(
    fields: Sequence[Field | None],
    labels: Sequence[str],
    header: Header | None,
    blocks: Sequence[Block],
    given: bool,
) -> dict[str, Field]:
    """Give each field its name and unit. Labels that differ only in their units stay whole."""
    parsed = [(label, None) if given else name_and_unit(label) for label in labels]
    uses = Counter(re.split(r"[\[(]", label)[0].strip() for label in labels)
    under = header.units if header and header.declares_units else [None] * len(labels)
    named = []
    for position, field in enumerate(fields):
        if field is None:
            continue
        label, (name, unit) = labels[position], parsed[position]
        if header and given:
            unit = name_and_unit(header.labels[position])[1]
        if not unit and under[position]:
            unit = as_stated(name, under[position] or "")
        if len({block.units[position] for block in blocks}) > 1:
            field = _in_one_unit(field, [(b.start, b.units[position]) for b in blocks], name)
        aliases = label, name
        if uses[name] > 1 and name != label:  # in M(K) beside M(J), K is a band
            name, unit = label, None
        named.append((position, name, field.derive(unit=unit, aliases=aliases, dims=(UNDECLARED,))))
    return named_apart(named)


def _in_one_unit(field: Field, stated: list[tuple[int, str | None]], name: str) -> Field:
    """Convert each block's records to the unit of the first."""
    if not field.numeric:
        return field
    starts, units = zip(*stated, strict=True)
    pieces = np.split(field.read(), starts[1:])
    what = f"{name!r} of a later block"
    converted = (
        convert(p, u or "", units[0] or "", what) for p, u in zip(pieces, units, strict=True)
    )
    return Field.holding(np.concatenate(list(converted)))


def _add_settings(
    node: Node,
    first: dict[str, Setting],
    blocks: Sequence[Block],
    limit: MemoryLimit,
    decimal: str | None,
    delimiter: str | None,
) -> None:
    """Make an attribute of each setting, or a column if it changes between blocks of records."""
    count = next(iter(node.fields.values())).shape[0]
    blocks = [block for block in blocks if block.start < count]
    attrs = {}
    for key, setting in first.items():
        label, unit, name = setting.label, setting.unit, name_and_unit(setting.label)[0]
        each = [block.settings.get(key, setting) for block in blocks] or [setting]
        stated = [(value_of(own.value, decimal), own.unit) for own in each]
        if len(set(stated)) == 1:
            if not setting.is_loose:
                attrs[label] = stated[0][0]
                node.keywords[name] = node.keywords[label] = stated[0]
        elif name not in node.fields:
            if decimal is None:
                _check_thousands(label, [own.value for own in each], delimiter)
            if not unit and (later := next((u for _, u in stated if u), None)):
                raise TableError(
                    f"{label!r} is in {later!r} in a later block, but has no unit in the first: "
                    "read the blocks apart with skip="
                )
            if unit and not any(isinstance(own, str) for own, _ in stated):
                stated = [(convert(v, u or unit, unit, repr(label)), unit) for v, u in stated]
            widest = max(4 * len(own) if isinstance(own, str) else 8 for own, _ in stated)
            limit.spend(widest * count, f"a column of {label!r}")
            sizes = np.diff([*(block.start for block in blocks), count])
            column = np.repeat(np.array([own for own, _ in stated]), sizes)
            details = {"unit": unit, "aliases": (label,), "dims": (UNDECLARED,)}
            node.fields[name] = Field.holding(column, **details)
    node.attrs = attrs


def _check_thousands(label: str, values: list[str], delimiter: str | None) -> None:
    """Refuse `1,200`, and `1.200` beside whole numbers where a spreadsheet's semicolons are."""
    may_be_grouped = delimiter == ";" and any(map(str.isdecimal, values))
    for value in values:
        is_unclear = "," in value and in_thousands(".").fullmatch(value)
        if is_unclear or (may_be_grouped and in_thousands(",").fullmatch(value)):
            raise TableError(
                f"{label!r} is {value!r} in one block, which could hold decimals or thousands: "
                "pass decimal='.' or decimal=','"
            )
