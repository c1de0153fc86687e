"""The cells of a text table as columns of numbers or of labels."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from tabulax._base.errors import TableError
from tabulax._io.guards import MemoryLimit
from tabulax._io.tree import Field

CELLS: Any = np.dtypes.StringDType()
_MISSING = {"", "-", "--", "---", "...", "\u2013", "\u2014"}
_MISSING |= {"n/a", "#n/a", "null", "none", "indef"}  # the last is IRAF's
_SPELLINGS = str.maketrans({"D": "e", "d": "e", "\u2212": "-"})
_BARE_EXPONENT = re.compile(r"^([-+]?\d*\.\d+)([-+]\d{3})$")  # Fortran drops the E from 1.0E-100
_NUMBER = re.compile(
    r"(?!\d++[-+])"  # 0235+164 is a quasar
    r"[-+\u2212]?(?:[.,]?\d[\d.,'\u00a0\u202f]*+(?:[ed][-+\u2212]?\d+|[-+]\d{3})?|nan|inf(inity)?)",
    re.IGNORECASE,
)
_SPACED = re.compile(r"(?<=\d) (?=\d{3}(?!\d))")  # thousands, as in 1 234
_GROUPED = r"[-+]?[1-9]\d{0,2}(?:%s\d{3})+"
# A point that cannot mark thousands.
DECIMAL_POINT = re.compile(
    r"\.(?:(?<![0-9]\.)\d|(?<=\d\.)(?!\d{3}(?![\deEdD]))|(?<=\d{4}\.)|(?<=\b0\.))"
)


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING or cell == "NA"  # but Na is sodium


def is_number(cell: str) -> bool:
    """Tell whether a cell looks like a number, with either decimal mark."""
    return _NUMBER.fullmatch(cell) is not None


def is_limit(cell: str) -> bool:
    """Tell whether a cell is a number with a flag, as `<0.1` and `5.2:` are."""
    return is_number(cell.strip("<>~\u2264\u2265:*? "))


def is_integer(cell: str) -> bool:
    return cell.lstrip("+-").isdecimal()


@cache
def in_thousands(decimal: str) -> re.Pattern[str]:
    """Give the pattern of a number whose thousands are marked, for a decimal mark."""
    marks = ".,'\u00a0\u202f".replace(decimal, "")
    return re.compile(_GROUPED % f"[{marks}]" + rf"(\{decimal}\d*)?")


def without_thousands(text: str, decimal: str) -> str:
    """Take the marks of thousands out of a number that has them."""
    return re.sub(rf"[^-+\d{decimal}]", "", text) if in_thousands(decimal).fullmatch(text) else text


def cell_fields(
    cells: np.ndarray,
    lines: Sequence[int],
    limit: MemoryLimit,
    delimiter: str | None = None,
    decimal: str | None = None,
    fill: Sequence[Any] = (),
    exact: Sequence[int] = (),
) -> list[Field]:
    """Make a field of each column. A bad cell is reported only if its column is read."""
    words = {item for item in fill if isinstance(item, str)}
    nulls = {"nan", "NaN", *map(str, fill)}
    numeric = [_holds_numbers(own, nulls, k in exact) for k, own in enumerate(cells.T)]
    numbers = [column for column, wanted in zip(cells.T, numeric, strict=True) if wanted]
    mark = decimal or _decimal_mark(numbers, lines, delimiter)
    parse = partial(_numbers, lines=lines, words=words, mark=mark, grouped=bool(decimal))
    fields = []
    for column, wanted in zip(cells.T, numeric, strict=True):
        if wanted:
            load = partial(_load, parse, column, limit)
            fields.append(Field(column.shape, np.dtype(float), load))
        else:
            width = int(np.strings.str_len(column).max(initial=1))
            limit.spend(4 * width * len(column), "a column of labels")
            fields.append(Field.holding(column.astype(f"U{width}")))
    return fields


def _load(parse: Callable[..., Any], column: np.ndarray, limit: MemoryLimit, rows: Any) -> Any:
    limit.spend(8 * len(column), "a column of numbers")
    numbers = parse(column)
    return numbers if rows is None else numbers[rows]


def _holding(column: np.ndarray, char: str) -> np.ndarray:
    return np.flatnonzero(np.strings.find(column, char) >= 0)


def _converted(column: np.ndarray, dtype: type) -> np.ndarray | None:
    if not len(_holding(column, "_")):  # Python would read 0_5 as 5
        with suppress(ValueError, OverflowError):
            return column.astype(dtype)
    return None


def _holds_numbers(column: np.ndarray, nulls: set[str], exact: bool) -> bool:
    floats = _converted(column, np.float64)
    if floats is not None and not (abs(floats) >= 2**53).any():
        return True
    given = [cell for cell in column.tolist() if not is_missing(cell) and cell not in nulls]
    is_whole = len(given) == len(column) and _converted(column, np.int64) is not None
    if not is_whole and all(map(is_integer, given)):
        # Long identifiers that no integer array can hold stay exact as labels.
        return all(len(cell.strip("+-0")) < 16 for cell in given)
    numbers = sum(is_number(_SPACED.sub("'", cell)) for cell in given)
    if exact:  # 3d5 is then an electron shell, and not Fortran's 3e5
        return numbers == len(given) and not any(re.fullmatch(r"\d+d\d+", cell) for cell in given)
    return 2 * numbers >= len(given)


def _numbers(
    column: np.ndarray, lines: Sequence[int], words: set[str], mark: str, grouped: bool
) -> np.ndarray:
    numbers = _converted(column, np.int64) if len(column) else None
    if numbers is None and mark == ".":
        numbers = _converted(column, np.float64)
    if numbers is not None:
        return numbers
    numbers = np.full(len(column), np.nan)
    thousands = "." if mark == "," else ","
    for row, cell in enumerate(column):
        if is_missing(cell) or cell in words:
            continue
        if not is_number(_SPACED.sub("'", cell)):
            raise TableError(
                f"line {lines[row]} has {cell!r} among numbers: pass fill={cell!r} if it means "
                f"none, skip=[{lines[row]}] to leave the line out, or give tx.read "
                "method={name: 'exact'} if this is an axis of labels"
            )
        text = _SPACED.sub("'", cell).translate(_SPELLINGS)
        if grouped:
            text = without_thousands(text, mark)
        try:
            text = text.replace(thousands, "?").replace(",", ".")
            numbers[row] = float(_BARE_EXPONENT.sub(r"\1e\2", text))
        except ValueError:
            remedy = f"if that marks thousands, pass decimal={mark!r}"
            raise TableError(
                f"line {lines[row]} has {cell!r}, but the decimal mark is {mark!r}: "
                + (f"pass fill={cell!r} to leave it out" if grouped else remedy)
            ) from None
    return numbers


def _decimal_mark(columns: list[np.ndarray], lines: Sequence[int], delimiter: str | None) -> str:
    """Find the decimal mark, or refuse a file in which it could mark thousands."""
    marked = {
        mark: [(column, rows) for column in columns if len(rows := _holding(column, mark))]
        for mark in ".,"
    }
    for mark in ".,":
        grouped = re.compile(_GROUPED % re.escape(mark))
        for cell in (cell for column, rows in marked[mark] for cell in column[rows]):
            is_last = cell.rfind(mark) == max(cell.rfind("."), cell.rfind(","))
            if is_last and is_number(_SPACED.sub("'", cell)) and not grouped.fullmatch(cell):
                return mark
    for mark in ",.":
        for column, rows in marked[mark]:
            # Where commas are decimal marks, semicolons are the delimiter.
            usual = (delimiter == ";") == (mark == ",")
            if is_number(column[rows[0]]) and (not usual or _in_order_as_thousands(column, rows)):
                raise TableError(
                    f"line {lines[rows[0]]} has {column[rows[0]]!r}, where {mark!r} could mark "
                    "decimals or thousands: pass decimal='.' or decimal=','"
                )
    return "," if marked[","] and delimiter == ";" else "."


def _in_order_as_thousands(column: np.ndarray, marked: np.ndarray) -> bool:
    """Tell whether a column runs like 250, 500, 1.000."""
    numbers = _converted(np.strings.replace(column, ",", "."), np.float64)
    if numbers is None or (abs(numbers) >= 1000).any():
        return False
    scaled = numbers.copy()
    scaled[marked] *= 1000
    return is_monotonic(scaled) and not is_monotonic(numbers)


def is_monotonic(numbers: np.ndarray) -> bool:
    steps = np.diff(numbers)
    return not ((steps > 0).any() and (steps < 0).any())
