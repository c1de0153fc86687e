"""Where a text table's records start, and that none is lost among the titles above them."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice, takewhile
from typing import Any

from tabulax._base.errors import TableError
from tabulax._io.formats.text.cells import is_integer, is_missing, is_monotonic, is_number
from tabulax._io.formats.text.header import Header, labels_of, names_in
from tabulax._io.formats.text.lines import Dialect, Line, lines_of, split
from tabulax._io.formats.text.settings import settings_of
from tabulax._io.guards import MemoryLimit
from tabulax._io.tree import Field

_LINE_BYTES = 1024  # that a line above the records takes while they are searched for
_RUN_TOGETHER = re.compile(r"[-+.*]*+\d[-+.*\dDE]*+", re.IGNORECASE)  # Fortran's full fields
_WORD = re.compile(r'[^\s,;|"]++')  # whatever the delimiter


def find_records(
    text: str, dialect: Dialect, header: int, fill: Sequence[Any], limit: MemoryLimit
) -> tuple[list[Line], Line | None]:
    """Give the lines above the first that is plainly a record, and that line."""
    above: list[Line] = []
    for line in lines_of(text):
        if line.number > header and not dialect.is_comment(line):
            cells = dialect.cells_of(line)
            if dialect.is_record(cells, fill) and not _is_ruler(text, line, above, dialect):
                return above, line
        above.append(line)
        limit.check(_LINE_BYTES * len(above), "the lines above the records")
    return above, None


def _is_ruler(text: str, line: Line, above: list[Line], dialect: Dialect) -> bool:
    """Tell whether integers above the header number its columns, or give the table's size."""
    if not all(map(is_integer, split(line.raw, dialect.delimiter))):
        return False
    under = next(islice(lines_of(text, line.start), 1, None), None)
    labels = labels_of(under, dialect) if under and not under.commented else None
    if not labels or any(is_number(label) or is_missing(label) for label in labels):
        return False
    return not any(names_in(labels) & names_in(labels_of(own, dialect) or ()) for own in above)


def holds_data(line: Line, dialect: Dialect) -> bool:
    """Tell whether a line has a number, or numbers that touch and so could be no date."""
    if line.commented:
        return False
    cells = dialect.cells_of(line)
    is_sentence = 2 * sum(map(is_number, cells)) < len(cells) and line.text.lstrip()[:1].isalpha()
    if is_sentence and dialect.numeric[0] and len(cells) not in dialect.widths:
        return False
    is_fixed_width = dialect.is_fixed_width(line)
    return any(
        is_number(cell) or (_RUN_TOGETHER.fullmatch(cell) and ("." in cell or is_fixed_width))
        for cell in cells
    )


def check_titles(titles: Sequence[Line], header: Header, asked: Collection[str]) -> None:
    """Refuse records above the header, unless the names asked for rule their table out."""
    names = names_in(header.labels)
    is_chosen = not names.isdisjoint(name.casefold() for name in asked)
    shared = named = 0  # of the last line like the header: its names in common, and in all
    widths = [0, 0]  # of the two lines before, where they were mostly of numbers
    for line in titles:
        words = _WORD.findall(line.text)
        size = len(words)
        count = sum(bool(is_number(word) or _RUN_TOGETHER.fullmatch(word)) for word in words)
        common = sum(not names.isdisjoint(names_in([word])) for word in words)
        if not count and 2 * common >= size:
            shared, named = common, size
        is_ruler = words == [str(number + 1) for number in range(size)]
        if line.commented or (is_ruler and not shared) or settings_of(line.text):
            continue
        if size == named:
            is_of_this_table = count == size or (count > 0 and shared > 1)
        else:  # its fields may touch, or hold decimal commas
            is_of_this_table = shared > 1 and count == size and not {*".,"}.isdisjoint(line.text)
        width = size if 2 * count > size > 1 else 0
        is_of_another = width and width == widths[1] and (count == size or width == widths[0])
        if is_of_this_table or (is_of_another and not is_chosen):
            raise TableError(
                f"{line} seems to be a record of a block with other columns than {header.line} "
                f"names: pass header={header.line.number} to start there, or read the blocks "
                "apart with skip="
            )
        widths = [widths[1], width]


def _are_floats(rows: Sequence[Sequence[str]]) -> bool:
    """Tell whether no cell is an integer, or in a longer table none of some column's."""
    floats = [not any(map(is_integer, column)) for column in zip(*rows, strict=False)]
    return any(floats) and (all(floats) or len(rows) > 2)


def check_first_record(
    lines: Iterator[Line], dialect: Dialect, header: Header | None, column: Field
) -> None:
    """Refuse a first line of integers that could be the table's size, or name a species."""
    first = next(lines)
    cells = [cell for cell in split(first.raw, dialect.delimiter) if cell]
    sizes = [int(cell[:18]) for cell in takewhile(str.isdecimal, cells)]
    if not sizes or not column.numeric:
        return
    below = [split(line.raw, dialect.delimiter) for line in islice(lines, 60)]
    is_numbering = header is None and dialect.delimiter and sizes == [*range(max(len(cells), 2))]
    if is_numbering and _are_floats([row[-len(cells) :] for row in below]):  # as pandas writes
        raise TableError(
            f"{first} could be a record, or could number the columns: pass skip={first.number} to "
            "leave it out, or skip=0 to keep it"
        )
    if not sizes[0] or column.shape[0] < 3:
        return
    try:
        numbers = column.read()
    except TableError:
        return
    count = len(numbers) - 1
    is_size = sorted(sizes[:2]) == sorted([count, len(cells)])
    out_of_order = count > 2 and is_monotonic(numbers[1:]) and not is_monotonic(numbers)
    alone = not any(is_integer(row[0]) for row in below)
    if header and not header.line.commented:
        ambiguous = alone and (is_size or out_of_order)
    else:
        only_integers = len(sizes) == len(cells) and not any(any(map(is_integer, r)) for r in below)
        ambiguous = is_size or (alone and (out_of_order or sizes[0] == count))
        ambiguous |= header is None and count > 2 and (out_of_order or only_integers)
    if ambiguous:
        skip = first.number if header is None else [first.number]
        raise TableError(
            f"{first} could be a record, or could give the size of the table or what it is of: "
            f"pass skip={skip} to leave it out, or skip=0 to keep it"
        )
    starts = [0]
    while starts[-1] <= count and numbers[starts[-1]] % 1 == 0 and numbers[starts[-1]] > 1:
        starts.append(starts[-1] + 1 + int(numbers[starts[-1]]))
    if len(starts) > 2 and starts[-1] == len(numbers) and not is_integer(below[0][0]):
        raise TableError(
            f"{first} seems to give the size of the first of several blocks of records: pass "
            "skip=0, and divide what tx.read_columns gives if it does"
        )
