"""The `name = value` settings above a table, or between its blocks."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from tabulax._base.units import is_unit, parse_unit
from tabulax._io.formats.text.cells import is_number
from tabulax._io.formats.text.header import are_only_units, as_stated, name_and_unit
from tabulax._io.formats.text.lines import Line, split

_EQUALS = re.compile(r"=|:(?=\s|[-+.\d]+\s*$)")
_LEAD_IN = re.compile(
    r"^(now|then|next|for|with|at|(track|model|block|run|table|set|isochrone|star) #?\d++"
    r"|[a-z]++ #?\d++:)[\s:,-]++(?=\w[^=]*+=)",
    re.IGNORECASE,
)
_MARK = re.compile(r"[#!/(]\s*+|(?=in )")
_COUNT = re.compile(r"(?<=\d)\s\s++\d++ [a-z]{4,}+\s*+$")  # as in "age = 0.1   140 points"
_MORE_DIGITS = re.compile(r"([x*\u00d7]\s*)?\d")  # as in 5 000, or 2 x 10^3


class Setting(NamedTuple):
    label: str  # as it is written
    value: float | str
    unit: str | None
    remark: str = ""  # what follows them


def settings_of(text: str) -> dict[str, Setting]:
    """Read `mass = 0.6` or `Z= 0.02 Age = 3 Gyr`, by names without units or letter case."""
    text = re.sub(r"(?<=\d)([,;])(?=[A-Za-z]\w*+\s*+=)", r"\1 ", text)
    text = _COUNT.sub("", text.strip(' \t,;"'))
    before, *pieces = _EQUALS.split(_LEAD_IN.sub("", text))
    settings = {}
    for number, piece in enumerate(pieces, 1):
        label = re.split(r"\s\s++|[\t,;]", before.strip())[-1].strip()
        value, before = [*piece.split(maxsplit=1), "", ""][:2]
        value, is_last = value.rstrip(",;"), number == len(pieces)
        if is_last:
            before = _unit_in_remark(before) or before
        word, rest = [*before.split(maxsplit=1), "", ""][:2]
        name, unit = name_and_unit(label)
        if is_last and (not is_number(value) or _MORE_DIGITS.match(before)):
            value = piece.strip().strip('"')
        # In "Z = 1 t (Gyr) = 2", the word after the value starts the next name.
        elif is_last or rest[:1] not in "([":
            word = word.strip(",;./[]()")
            spellings = before.strip(" ,;[]()") if is_last else word, word
            if stated := next(filter(is_unit, spellings), None):
                unit, before = unit or as_stated(name, stated), rest
        if label:
            settings[_key(name)] = Setting(label, _value(value), unit, before if is_last else "")
    return settings


def _unit_in_remark(remark: str) -> str | None:
    """Find the unit of `# in s`, `/ [s] exposure` or `# km/s at rest`, but not of `# a star`."""
    mark = _MARK.match(remark)
    text = remark[mark.end() :].rstrip(" )") if mark else ""
    stated = re.fullmatch(r"\[(.+?)\].*|in (\S+)", text)
    if stated and is_unit(stated[1] or stated[2]):
        return stated[1] or stated[2]
    word = text.removeprefix("in ").partition(" ")[0]
    return word if is_unit(word) and are_only_units([str(parse_unit(word))]) else None


def keywords_of(lines: Sequence[Line]) -> dict[str, Setting]:
    """Read the settings of some lines, and any names that have numbers under them."""
    keywords = {}
    for line, under in pairwise(lines):
        names, values = split(line.text, None), split(under.text, None)
        numbers = sum(map(is_number, values))
        paired = 1 < len(names) == len(values) <= 2 * numbers and not any(map(is_number, names))
        if paired and not _EQUALS.search(line.text + under.text):
            for name, value in zip(names, values, strict=True):
                keywords[_key(name)] = Setting(name, _value(value), None)
    for line in lines:
        keywords |= {name: own for name, own in settings_of(line.text).items() if own.value != ""}
    return keywords


def _value(text: str) -> float | str:
    # A comma is a decimal mark unless it could mark thousands.
    number = r"[-+]?(\d++\.?\d*+|\.\d+|0,\d+|\d+,(?!\d{3}$)\d+)([ed][-+]?\d+)?"
    plain = re.fullmatch(number, text.lower().replace("\u2212", "-"))
    if not plain or re.fullmatch(r"\d{16,}", text.rstrip("0")):  # a long identifier stays exact
        return text
    return float(plain[0].replace("d", "e").replace(",", "."))


def _key(name: str) -> str:
    # Single letters, such as Z and z, differ by their case.
    return name if len(name) == 1 else name.casefold()
