"""A text file's bytes as lines, the lines as cells, and the delimiter that separates those."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from tabulax._base.errors import TableError
from tabulax._io.formats.text.cells import is_limit, is_missing, is_number
from tabulax._io.guards import MemoryLimit, decoding

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_COMMENT = re.compile(
    r'\s*+"?(?!#(?:N/A|[A-Z/0]+[!?])|%[,;|][^\s,;|])'  # a spreadsheet's error, or a row of units
    r"(#+|%+|!+|//+|\\|;++(?= [A-Za-z][^;]*+$))"
)
_BLANK = re.compile(
    r'[\s,;|"]*+|(?!.*\*[\s,;]++\*)(?=.*[-=_*]{3})[-=_*\s|+:;,]*+|```\w*|sep=.\s*'
    r"|\s*+\(1\)(?:[\s,;|]++\(\d++\))++\s*"  # a journal's column numbers
    r"|(?=.*(?:-:|:-))[-:|\s]++"  # Markdown's rule
)
_REMARK = re.compile(r"(?<=\s)[#!](?=\s|$)")
_REMARK_IN_CELL = re.compile(_REMARK.pattern + r"|(?<=\d )[#!]")  # where a blank delimits nothing
_BROKEN_CELL = re.compile(r'(?<![^,;\t\n])("[^"\n]++(?<![,;\t]))\n([^"\n]++"(?:[,;\t].*)?)$', re.M)
# How NIST and others keep a spreadsheet from rounding a cell: ="400.10".
_FORMULA = re.compile(r'(?<![^,;\t\n])(?:"=""([^"\n]*+)"""|="([^"\n]*+)")')
# Fortran's fields touch where a minus sign fills one. Alone, such a cell could be a range.
_TOUCHING = re.compile(r"(?<=\d)(?=-\d*+\.\d)")
_DELIMITERS = "\t;|,"


class Line(NamedTuple):
    """A line that is not blank and is no rule."""

    number: int
    start: int  # in the whole text
    raw: str
    text: str  # without any comment mark
    commented: bool

    def __str__(self) -> str:
        return f"line {self.number}, {self.raw.strip()[:60]!r},"


def decode(content: np.ndarray, limit: MemoryLimit) -> str:
    """Give a file's text, with Unix line ends."""
    from charset_normalizer import from_bytes

    limit.check(3 * len(content), "the text")
    matches = from_bytes(content.tobytes(), cp_isolation=_ENCODINGS, threshold=1.0)
    # The library's own ranking takes a UTF-8 minus sign for three letters of Windows-1252.
    text = str(min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default="\0"))
    if content[:4].tobytes() == b"PK\x03\x04":
        raise TableError("this is a zip archive or a workbook: unpack it, or save the sheet as CSV")
    if "\0" in text:
        raise TableError("this is not FITS, HDF5, netCDF or text, or else it is damaged")
    text = text.rstrip("\x1a")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if '"' not in text:
        return text
    if '="' in text:
        text = _FORMULA.sub(r'"\1\2"', text)
    # A quoted cell may hold a line break. The break moves, so that later lines keep their numbers.
    return _BROKEN_CELL.sub(r"\1 \2\n", text)


def lines_of(text: str, start: int = 0, number: int = 1) -> Iterator[Line]:
    """Yield the lines from an offset on, where the first has this number."""
    while start < len(text):
        end = text.find("\n", start)
        end = len(text) if end < 0 else end
        line = _line(number, start, text[start:end])
        if line:
            yield line
        start, number = end + 1, number + 1


def _line(number: int, start: int, raw: str) -> Line | None:
    mark = _COMMENT.match(raw)
    text = raw[mark.end() :] if mark else raw
    if mark and '"' in mark[0]:  # a spreadsheet has quoted the comment
        text = '"' + text
    return None if _BLANK.fullmatch(text) else Line(number, start, raw, text, mark is not None)


def longest_line(text: str, step: int = 2**16) -> int:
    """Give the length of the longest line, or `step` if that is more."""
    start, longest = 0, step
    while start + step < len(text):
        end = text.rfind("\n", start, start + step)
        if end < 0:
            end = text.find("\n", start) % (len(text) + 1)
            longest = max(longest, end - start)
        start = end + 1
    return longest


def _lines_backwards(text: str) -> Iterator[Line]:
    end = len(text)
    while end > 0:
        start = text.rfind("\n", 0, end) + 1
        line = _line(0, start, text[start:end])
        if line:
            yield line
        end = start - 1


def split(text: str, delimiter: str | None) -> list[str]:
    """Split a line into cells. A remark after the last number is left out."""
    pattern = _REMARK_IN_CELL if delimiter else _REMARK
    remark = pattern.search(text) if "#" in text or "!" in text else None
    if remark and not text.count('"', 0, remark.start()) % 2:
        cells = split(text[: remark.start()], delimiter)
        if delimiter is None or is_number(cells[-1]) or is_missing(cells[-1]):
            return cells
    if '"' not in text:
        return text.split() if delimiter is None else list(map(str.strip, text.split(delimiter)))
    if delimiter is None:
        return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+', text)]
    with decoding("the text"):
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    return list(map(str.strip, cells))


def set_apart(cells: list[str], width: int) -> list[str]:
    """Divide the cells of a short row where numbers touch, if that gives it `width` of them."""
    if len(cells) >= width:
        return cells
    apart = [piece for cell in cells for piece in _TOUCHING.split(cell)]
    return apart if len(apart) == width and all(map(is_number, set(apart) - set(cells))) else cells


class Dialect(NamedTuple):
    """What a file's records look like. Every line is checked against it."""

    delimiter: str | None  # None for whitespace
    numeric: tuple[bool, ...]  # for each cell
    filled: range  # the cells that remain without the delimiters at a line's ends
    quoted: bool = False  # whether the first cell is
    ends: tuple[int, ...] = ()  # where the last line's cells end, if whitespace delimits them

    def cells_of(self, line: Line) -> list[str]:
        cells, width = split(line.raw, self.delimiter), len(self.numeric)
        if self.delimiter is None and len(cells) > width and cells[width].startswith(("#", "!")):
            return cells[:width]  # without a remark
        return set_apart(cells, width) if self.is_fixed_width(line) else cells

    def is_fixed_width(self, line: Line) -> bool:
        return self.ends[-1:] == (len(line.raw.rstrip()),)

    @property
    def widths(self) -> range:
        """The numbers of columns that the records could have."""
        return range(len(self.filled), len(self.numeric) + 1)

    @property
    def has_labels(self) -> bool:
        return not all(self.numeric)

    def fitted(self, cells: list[str], width: int) -> list[str] | None:
        """Give a line's cells without empty ones at its ends, if that leaves `width` of them."""
        indented = self.delimiter == "\t" and self.filled.start and len(self.numeric) > width
        if len(cells) == width and not (indented and not cells[0]):
            return cells
        for first in (1, 0) if indented else (0, 1):
            kept = cells[first : first + width]
            if len(kept) == width and not any(cells[:first]) and not any(cells[first + width :]):
                return kept
        return None

    def is_record(self, cells: list[str], fill: Iterable[object] = ()) -> bool:
        """Tell whether a line has numbers, and no words, where the records have numbers."""
        if len(cells) < self.filled.stop or any(cells[len(self.numeric) :]):
            return False
        expected = [cell for cell, numeric in zip(cells, self.numeric, strict=False) if numeric]
        given = [cell for cell in expected if not is_missing(cell)]
        return bool(given) and all(is_limit(cell) or cell in fill for cell in given)

    def is_labels_alone(self, cells: list[str]) -> bool:
        """Tell whether a line could be a record that lacks all its numbers."""
        start = self.filled.start if len(cells) == len(self.filled) else 0
        given = [k for k, cell in enumerate(cells, start) if not is_missing(cell)]
        return bool(given) and all(k < len(self.numeric) and not self.numeric[k] for k in given)

    def is_comment(self, line: Line) -> bool:
        """Tell a comment from a record whose label starts like one, as `%CO2` and `"#3"` do."""
        raw = line.raw.lstrip()
        if not line.commented or raw[0] == "#" or self.numeric[self.filled.start]:
            return line.commented
        label, *_ = cells = split(raw, self.delimiter)
        spaced = not label.lstrip("%!/\\#")[:1].strip()
        return spaced or not self.is_record(cells)


def dialect_of(text: str, decimal: str | None, named: int = 0) -> Dialect:
    """Propose the dialect that makes the most numbers of the last lines, where no title is."""
    plain = (line.raw for line in _lines_backwards(text) if not line.commented)
    sample = list(islice(plain, 2))
    if len(sample) == 2:
        # Most files end in plain numbers, which leave no choice.
        delimiter = next((mark for mark in _DELIMITERS if mark in sample[0]), None)
        last, before = (line.split(delimiter) for line in sample)
        numbers = all(is_number(cell.strip()) and "," not in cell for cell in last + before)
        if numbers and len(last) == len(before) and (delimiter or "") != decimal:
            ends = _cell_ends(sample[0], delimiter)
            return Dialect(delimiter, (True,) * len(last), range(len(last)), ends=ends)
    sample += islice(plain, 60)
    if not any(char.isdigit() for line in sample for char in line):
        marked = (line.raw for line in _lines_backwards(text) if line.raw.lstrip()[0] in '"%!')
        sample = [raw for raw in islice(marked, 60) if raw.strip('"%!#')[:1].strip()] + sample
    if not sample:
        sample = [line.text for line in islice(_lines_backwards(text), 1)]
    if not sample:
        raise TableError("there is no table in it, only blank lines")
    present = [mark for mark in _DELIMITERS if any(mark in line for line in sample)]
    if decimal in present and '"' not in "".join(sample):
        present.remove(decimal)
    head = islice((line.raw for line in lines_of(text) if not line.commented), 60)
    trials = [_trial(sample, [split(line, mark) for line in sample], mark) for mark in present]
    trials.append(_trial(sample, _with_fields_apart(sample, head, named), None))
    best = max(trials, key=lambda trial: trial[0])[1]
    others = [dialect for _, dialect in trials[:-1] if best.delimiter is None]
    return next((own for own in others if _has_blanks_in_cells(text, own, best, named)), best)


def _has_blanks_in_cells(text: str, delimited: Dialect, blanks: Dialect, named: int) -> bool:
    """Tell whether the names fit a delimiter, though blanks find more numbers, as in `HD 1068`."""
    if len(delimited.filled) < 2:
        return False
    above = []
    for line in islice(lines_of(text), 1000):
        if not line.commented and delimited.is_record(cells := delimited.cells_of(line)):
            break
        above.append(line.text)
    else:
        return False
    if delimited.delimiter == "," and re.search(r"\d,\d", line.raw):
        return False
    if named:
        return named in delimited.widths and named not in blanks.widths
    are_labels = not any(all(map(is_number, cell.split())) for cell in cells if " " in cell)
    for names in reversed(above):
        fits_blanks = len(names.split()) in blanks.widths
        if len(split(names.strip(), delimited.delimiter)) in delimited.widths:
            return are_labels or not fits_blanks
        if fits_blanks:
            break
    return False


def _with_fields_apart(sample: list[str], head: Iterable[str], named: int) -> list[list[str]]:
    """Split lines at blanks. The user's names, or another line as long, count touching fields."""
    sized = [(len(line.rstrip()), split(line, None)) for line in (*head, *sample)]
    widths = {size: len(row) for size, row in sized if all(map(is_number, row))}
    return [set_apart(row, named or widths.get(size, 0)) for size, row in sized[-len(sample) :]]


def _trial(
    sample: list[str], rows: list[list[str]], delimiter: str | None
) -> tuple[tuple[float, bool], Dialect]:
    """Give the share of the sample that a delimiter makes numbers, and the dialect."""
    with_numbers = [row for row in rows if any(map(is_number, row))]
    width = Counter(map(len, with_numbers or rows[:1])).most_common(1)[0][0]
    # Rows may differ by delimiters at their ends.
    usual = [row for row in with_numbers if not any(row[width:])]
    needed = max((k for row in usual for k, cell in enumerate(row, 1) if cell), default=0)
    usual = [(row + [""] * width)[:width] for row in usual if len(row) >= needed]
    columns = list(zip(*usual, strict=True))
    numeric = [2 * sum(is_number(c) or is_missing(c) for c in own) >= len(own) for own in columns]
    filled = [position for position, own in enumerate(columns) if any(own)] or [0, width - 1]
    share = len(columns[0]) * sum(numeric) / width if columns else 0
    # One column of decimal commas is far less likely than two columns.
    if width == 1 and (delimiter is not None or any("," in line for line in sample)):
        share = -1
    quoted = all(line.startswith('"') for line in sample)
    used = range(filled[0], filled[-1] + 1)
    dialect = Dialect(delimiter, tuple(numeric or [True] * width), used, quoted)
    return (share, width > 1), dialect._replace(ends=_cell_ends(sample[0], delimiter))


def _cell_ends(line: str, delimiter: str | None) -> tuple[int, ...]:
    return () if delimiter else tuple(cell.end() for cell in re.finditer(r"\S+", line))
