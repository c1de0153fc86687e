"""The records of a text table, and the blocks that later headers and settings divide them into."""

import math
import re
from array import array
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from tabulax._base.errors import TableError, warn
from tabulax._io.formats.text.cells import (
    CELLS,
    DECIMAL_POINT,
    is_integer,
    is_limit,
    is_missing,
    is_number,
)
from tabulax._io.formats.text.header import (
    Header,
    are_names,
    are_only_units,
    labels_of,
    name_and_unit,
    names_in,
    units_of,
    units_under,
)
from tabulax._io.formats.text.lines import Dialect, Line, split
from tabulax._io.formats.text.settings import (
    Setting,
    loose_settings,
    settings_of,
    settings_under,
    without_lead_in,
)
from tabulax._io.guards import MemoryLimit

_PIECE = 2**18  # characters or cells, of which Python's own objects are held at once
_REMARK = re.compile(r"\w[a-z]*+(,? [a-z]{2,}+)++[.!?]?")
_LOOSE_SETTING = re.compile(r"^\s*+(\w++)\s*+[~\u2248]?(?=\s*+[-+.\d])")  # as "mass 2"
_EVERYDAY = {"a", "are", "bad", "block", "data", "end", "first", "here", "is", "more", "new"}
_EVERYDAY |= {"next", "no", "not", "note", "second", "see", "starts", "the", "third", "was", "were"}
_NOTE = re.compile(r"EOF|END\b.*|\S+ \S+ .*|.*[:.!)]|\S+:.*", re.IGNORECASE)
_TOTAL = re.compile(r"(grand )?(total|sum)", re.IGNORECASE)


def clean_columns(
    text: str, first: Line, dialect: Dialect, width: int, limit: MemoryLimit
) -> list[np.ndarray] | None:
    """Parse a body of nothing but plain numbers. None if it holds anything else."""
    start, cells = first.start, split(first.raw, dialect.delimiter)
    may_be_grouped = dialect.delimiter != "," and text.find(".", start) >= 0
    if may_be_grouped and not DECIMAL_POINT.search(text, start):
        return None
    size = text.count("\n", start) + 1
    if len(cells) != width or 2 * size * width > len(text) - start + 2 * width + 2:
        return None
    limit.check(len(text) + 8 * size * width, "the numbers")
    columns, count = np.empty((width, size)), 0
    while start < len(text):
        end = text.find("\n", start + _PIECE) + 1 or len(text)
        piece, start = text[start:end], end
        if piece.isspace():
            continue
        try:
            rows = np.loadtxt(
                piece.split("\n"), delimiter=dialect.delimiter, comments=None, ndmin=2
            )
        except ValueError:
            return None
        if rows.shape[1] != width:
            return None
        columns[:, count : count + len(rows)] = rows.T
        count += len(rows)
    found = list(columns[:, :count])
    for position, column in enumerate(found):
        if is_integer(cells[position]):
            if not abs(column).max() < 2**53:
                return None
            if (column == np.floor(column)).all():
                found[position] = column.astype(np.int64)
    limit.spend(columns.nbytes, "the numbers")
    return found


@dataclass(frozen=True)
class Block:
    """What holds for the records from `start` on."""

    start: int
    order: Sequence[int]  # for each of the first header's columns, its place in these records
    units: Sequence[str | None]
    settings: dict[str, Setting] = field(default_factory=dict)


class Body:
    """Reads records line by line. `cells` has a row for each, and `lines` their line numbers."""

    def __init__(
        self,
        dialect: Dialect,
        width: int,
        header: Header | None,
        settings: Mapping[str, Setting],
        limit: MemoryLimit,
    ) -> None:
        self._settings = settings  # those of the first block, which alone can change
        self._dialect, self._width, self._header, self._limit = dialect, width, header, limit
        units = self._units(header.labels, header.units) if header else [None] * width
        self.blocks = [Block(0, range(width), units)]
        self.lines = array("q")
        self._labels: Sequence[str] = ()  # of the line just read, if it was a header
        self._comment = ""  # the last that was no header

    def read(self, lines: Iterable[Line], fill: Collection[Any]) -> np.ndarray:
        pieces, cells, stray, sizes = [], [], None, []
        for line in lines:
            row = None
            if not self._dialect.is_comment(line):
                own = self._dialect.cells_of(line)
                row = self._dialect.fitted(own, self._width)
                if "=" in line.raw and self._is_setting(line, own, fill):
                    line, row = line._replace(commented=True), None
            if not (row and any(map(is_number, row))):
                if self._note(line) or (line.commented and row is None):
                    continue
                if row is None and self._could_be_size(own):
                    sizes.append((line, [int(cell[:18]) for cell in own if cell]))
                    continue
                if row is None and (any(map(str.isdigit, line.raw)) or self._is_cut_short(own)):
                    raise self._not_a_record(line)
                # Words may be a title above the records, or a note below them.
                if row is None or not (self.lines or self._could_be_record(row, fill)):
                    stray = stray or (line if self.lines else None)
                    continue
            if stray:
                raise self._not_a_record(stray)
            cells += [row[place] for place in self.blocks[-1].order]
            self.lines.append(line.number)
            self._labels = ()
            if len(cells) > _PIECE // 16:
                pieces.append(self._packed(cells))
                cells = []
        for line, size in sizes:
            if len(self.lines) not in (size[0], math.prod(size), math.prod(size[:-1])):
                raise self._not_a_record(line)
        return self._without_totals(np.concatenate([*pieces, self._packed(cells)]))

    def _is_setting(self, line: Line, cells: list[str], fill: Collection[Any]) -> bool:
        """Tell a setting with no comment mark from a record that has `=` in a label or remark."""
        if self._dialect.is_record(cells, fill):
            return False
        before = without_lead_in(line.raw).partition("=")[0]
        if any(map(is_number, split(before, self._dialect.delimiter)[:-1])):
            return False
        if not self._dialect.has_labels or settings_of(line.text).keys() & self._settings.keys():
            return True
        is_loose = (is_number(cell) and last[-1:] != "=" for last, cell in pairwise(cells))
        return not (self._dialect.fitted(cells, self._width) or any(is_loose))

    def _could_be_size(self, cells: list[str]) -> bool:
        """Tell the table's size from a short record, as several integers under a header are."""
        given = [cell for cell in cells if cell]
        under_header = self._header and not self._header.line.commented and len(given) > 1
        return not (self.lines or under_header) and all(map(is_integer, given))

    def _is_cut_short(self, cells: list[str]) -> bool:
        """Tell a record that lacks its numbers, or a short row of units, from a note."""
        given = [cell for cell in cells if cell]
        if self._header and not self.lines and are_only_units(given) and units_of(given):
            return True
        return self._dialect.has_labels and not _NOTE.fullmatch(" ".join(given))

    def _could_be_record(self, row: list[str], fill: Collection[Any]) -> bool:
        is_blanked = any(is_missing(c) or is_limit(c) or "*" in c or c in fill for c in row)
        return self._dialect.has_labels or is_blanked

    def _packed(self, cells: list[str]) -> np.ndarray:
        # Each is held twice, once the pieces are joined.
        self._limit.spend(2 * (16 * len(cells) + sum(map(len, cells))), "the cells")
        return np.array(cells, CELLS).reshape(-1, self._width)

    def _not_a_record(self, line: Line) -> TableError:
        return TableError(
            f"{line} is not a record of {self._width} columns like the others: pass "
            f"skip=[{line.number}] to leave it out"
        )

    def _note(self, line: Line) -> bool:
        """Take in a later header, a line of units under it, or settings. False for other lines."""
        above, self._labels = self._labels, ()
        units = units_under(line, self._width, self._dialect) if above else None
        if units is not None and self._header and self._header.last != self._header.line:
            stated = self._units(above, units)
            self._change(units=[stated[place] for place in self.blocks[-1].order])
            return True
        labels = labels_of(line, self._dialect) if self._header else None
        if self._header and line.commented and not labels:  # a comment may lack the delimiters
            words = labels_of(line, self._dialect._replace(delimiter=None))
            is_usual = not labels_of(self._header.line, self._dialect)  # the first lacks them too
            labels = words if words and (is_usual or self._order(words)) else None
        if labels and self._take_header(line, labels):
            return True
        return line.commented and self._take_settings(line)

    def _take_settings(self, line: Line) -> bool:
        above, self._comment = self._comment, line.text
        stated = settings_of(line.text)
        found = (
            stated
            or loose_settings(line.text)
            or settings_under(above, line.text)
            or settings_of(_LOOSE_SETTING.sub(r"\1 = ", line.text))
        )
        changed = {name: own for name, own in found.items() if name in self._settings}
        for name, own in found.items():
            others = {name.swapcase(), name.rpartition(" ")[2]} - found.keys()
            known = next(filter(self._settings.__contains__, (name, *others)), None)
            # A word after the number may be a unit that is not known, or make a sentence of it.
            may_differ = not stated or (known and self._settings[known].unit and not own.unit)
            if known and (known != name or (may_differ and own.remark[:1].isalpha())):
                raise TableError(
                    f"{line} may change {known!r}, but in other words, units or letter case: pass "
                    f"skip=[{line.number}] if it does not, or read the blocks apart with skip="
                )
        if changed:
            self._change(settings=self.blocks[-1].settings | changed)
        return bool(stated or changed)

    def _order(self, labels: Sequence[str]) -> Sequence[int] | None:
        """Give the place of each of the first header's columns among these labels."""
        assert self._header is not None
        for spelling in (str, _name, str.casefold, lambda label: _name(label).casefold()):
            ours, theirs = ([*map(spelling, own)] for own in (self._header.labels, labels))
            if ours == theirs:
                return range(self._width)
            if sorted(set(ours)) == sorted(theirs) and len(ours) == len(theirs):
                places = {name: place for place, name in enumerate(theirs)}
                return [places[name] for name in ours]
        return None

    def _take_header(self, line: Line, labels: list[str]) -> bool:
        if order := self._order(labels):
            units = self._units(labels, [None] * self._width)
            first = self.blocks[0].units
            self._change(order=order, units=[units[at] or first[k] for k, at in enumerate(order)])
            self._labels = labels
            return True
        if self.lines and self._seems_a_header(line, labels):
            raise TableError(
                f"{line} seems to name other columns than the header does: pass "
                f"skip=[{line.number}] if it is no header, header={line.number} to start there, or "
                "read the blocks apart with skip="
            )
        return False

    def _seems_a_header(self, line: Line, labels: list[str]) -> bool:
        if any(map(is_number, labels)) or not are_names(labels) or settings_of(line.text):
            return False
        assert self._header is not None
        are_words = len(set(labels)) > 2 and all(map(str.isidentifier, labels))
        if are_words and not (line.commented or self._dialect.has_labels):
            return True
        first, text = self._header.line, line.text.strip()
        shared = len(names_in(self._header.labels) & {_name(label).casefold() for label in labels})
        # Small words are a remark, unless the first header looks just the same.
        is_alike = text.islower() and text[-1].isalpha() and _REMARK.fullmatch(first.text.strip())
        is_remark = _REMARK.fullmatch(text) and not (is_alike and _EVERYDAY.isdisjoint(labels))
        return 2 * shared >= self._width or (
            line.commented and first.commented and self._width > 1 and not is_remark
        )

    @staticmethod
    def _units(labels: Sequence[str], under: Sequence[str | None]) -> list[str | None]:
        return [name_and_unit(label)[1] or unit for label, unit in zip(labels, under, strict=True)]

    def _change(self, **changes: Any) -> None:
        block = replace(self.blocks[-1], start=len(self.lines), **changes)
        if self.blocks[-1].start == block.start:
            self.blocks.pop()
        self._limit.spend(512 + 128 * len(block.settings), "the blocks of records")
        self.blocks.append(block)

    def _without_totals(self, cells: np.ndarray) -> np.ndarray:
        """Drop a last row that is called a total, and is the sum of two or more columns."""
        if len(cells) < 3 or not _TOTAL.match(cells[-1, 0]):
            return cells
        summed = [position for position, cell in enumerate(cells[-1]) if is_number(cell)]
        try:
            numbers = np.strings.replace(cells[:, summed], ",", ".").astype(float)
        except ValueError:
            return cells
        if len(summed) < 2 or not np.allclose(numbers[:-1].sum(0), numbers[-1], rtol=1e-3, atol=0):
            return cells
        warn(f"line {self.lines.pop()} holds the totals of the columns, and is left out")
        return cells[:-1]


def _name(label: str) -> str:
    return name_and_unit(label)[0]
