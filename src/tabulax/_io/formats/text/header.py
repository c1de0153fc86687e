"""What the lines above a table say: its column names and their units."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from tabulax._base.errors import TableError
from tabulax._base.units import is_unit
from tabulax._io.formats.text.cells import is_missing, is_number
from tabulax._io.formats.text.lines import Dialect, Line, split

_LEAD = re.compile(r"\s*+(columns?|fields):", re.IGNORECASE)
_SETTING = re.compile(r"\s*+[^\s,;=(\[]++=|.*?(\s=|=\s|:\s)")
_PROSE = {"against", "and", "by", "for", "from", "in", "of", "the", "versus", "vs", "vs.", "with"}
_BRACKETED = re.compile(r"\[(.*)\]|\((.*)\)")
_NUMBERED = re.compile(r"\[ ?(\d++)\s++([^][]++)\]")
_LOGARITHM = re.compile(r"log(?!i[cnt]|ge[dr]|book)|lg(?![a-z]{3})", re.IGNORECASE)
_FUNCTION = re.compile(r"(log|lg|ln|exp|sqrt|sin|cos|tan)_?(10|2)?", re.IGNORECASE)
# Many names, such as T, kT, nH, count and k/h, are units too. These are never names.
_ONLY_UNITS = re.compile(
    r"[\[(].*|(?![^mgWJ1]/\w++$).*[/^*].*|"
    r"cgs|dex|[LMR]_?sun|sol[A-Z].*|[kMG]?(eV|yr|Hz|pc)|[nuck]m|Angstroms?|erg|Jy|kg"
)


class NoHeader(TableError):
    """No one line names the table's `width` columns."""

    def __init__(self, message: str, width: int = 0) -> None:
        super().__init__(message)
        self.width = width


class TwoHeaders(NoHeader):
    """Either of two lines could name them."""


class Header(NamedTuple):
    line: Line
    labels: Sequence[str]
    units: Sequence[str | None]  # from the line under it
    last: Line  # that line, or else its own

    @property
    def declares_units(self) -> bool:
        """A comment is free text, where "meV" may mean MeV. Only brackets make units of it."""
        if not self.last.commented:
            return True
        stated = filter(None, self.units)
        return all(
            is_unit(u) and not is_number(u) and _is_in_brackets(u, self.last) for u in stated
        )


def _is_in_brackets(unit: str, line: Line) -> bool:
    return f"[{unit}]" in line.text or f"({unit})" in line.text


@lru_cache(maxsize=256)  # a run's many files have one header
def labels_of(line: Line, dialect: Dialect) -> list[str] | None:
    """Split a line into a label for each column, if it has one for each."""
    lead = _LEAD.match(line.text)
    text = line.text[lead.end() :] if lead else line.text
    text = text if dialect.delimiter else text.lstrip(";")  # IDL's comment mark
    cells = split(text.lstrip() if line.commented else text, dialect.delimiter)
    named = max((position for position, cell in enumerate(cells, 1) if cell), default=0)
    ways = [_over_an_index(line, dialect), _numbered(text), cells[:named], cells]
    if dialect.delimiter in (None, "\t"):
        ways.append(re.findall(r"\S++(?:\s++(?:\[[^][]*+\]|\([^()]*+\)))?", text))
        ways.append([label.strip() for label in re.split(r"\s\s++|\t", text.strip())])
        if line.commented:
            is_list = all(word.endswith(",") for word in text.split()[:-1])
            ways.insert(0 if is_list else len(ways), split(text, ","))
    if dialect.quoted and text.count('"') == 2 * len(cells):
        ways.append(["", *cells])  # R gives its row names no label
    labels = next((way for way in ways if len(way) in dialect.widths), None)
    # A title may be padded with delimiters.
    return labels if labels and (len(labels) == 1 or any(labels[1:])) else None


def _numbered(text: str) -> list[str]:
    """Read names as Phantom writes them: [01  time] [02  ekin]."""
    found = _NUMBERED.findall(text)
    in_turn = all(own[0].lstrip("0") == str(number) for number, own in enumerate(found, 1))
    return [name.strip() for _, name in found] if in_turn and text.lstrip()[:1] == "[" else []


def _over_an_index(line: Line, dialect: Dialect) -> list[str]:
    """Read names as pandas and R print them: each ends where its column does, but for the first."""
    text, ends = line.raw.rstrip(), dialect.ends
    if line.commented or len(ends) < 2 or len(text) != ends[-1] or text[: ends[0]].strip():
        return []
    if not all(text[end - 1].strip() and not text[end : end + 1].strip() for end in ends[1:]):
        return []
    cells = [text[start:end] for start, end in pairwise((0, *ends))]
    # Words that are no closer to each other than to the next column are names of their own.
    is_apart = all(cell.startswith("  ") for cell in cells if " " in cell.strip())
    return [cell.strip() for cell in cells] if is_apart else []


@lru_cache(maxsize=4096)
def name_and_unit(label: str) -> tuple[str, str | None]:
    """Split 'energy [keV]' or 'T(K)'. The unit of `logP(GPa)` is a logarithm's."""
    opening = label.find({"]": "[", ")": "("}.get(label[-1:], "\0"), 1)
    name, unit = label[:opening].strip(), label[opening + 1 : -1].strip()
    if opening < 1 or is_number(unit) or not is_unit(unit):
        return label, None
    # log(t) and N(H) are names, though t and H are units.
    is_argument = _FUNCTION.fullmatch(name) or (len(unit) == 1 and unit not in "Ksm")
    if label[opening - 1 : opening + 1] == f"{name[-1]}(" and is_argument:
        return label, None
    return name, as_stated(name, unit)


def as_stated(name: str, unit: str) -> str:
    """Give the unit of a column, which may hold the logarithm of what its label states."""
    if " or dex(" in unit and _LOGARITHM.match(name):
        return unit.partition(" or ")[2]
    if unit.startswith(("dex", "log", "mag")):
        return unit
    if _LOGARITHM.match(name):
        return f"dex({unit})"
    return f"ln({unit})" if name.startswith("ln") else unit


def units_of(cells: Sequence[str], by_vizier: bool = False) -> list[str | None] | None:
    """Read a line's cells as units, if that is what they all are."""
    if are_only_units(cells):
        cells = ["" if cell == "1" else cell for cell in cells]
    inside = [_BRACKETED.fullmatch(cell) for cell in cells]
    bare = [
        own[1] or own[2] or "" if own else cell for own, cell in zip(inside, cells, strict=True)
    ]
    plain = [cell for own, cell in zip(inside, cells, strict=True) if not (own or is_missing(cell))]
    if not all(cell == "cgs" or (is_unit(cell) and not is_number(cell)) for cell in plain):
        return None
    units: list[str | None] = [None if is_missing(cell) else cell for cell in bare]
    # VizieR brackets only the units of logarithms, and others leave a few units bare. Where it is
    # unclear which is meant, the unit is one that converts to nothing.
    if by_vizier or any(cell not in ("mag", "%", "dex") for cell in plain):
        form = "dex({0})" if by_vizier else "{0} or dex({0})"
        units = [
            form.format(u) if u and c[0] == "[" else u for u, c in zip(units, cells, strict=True)
        ]
    return units


def are_only_units(cells: Sequence[str | None]) -> bool:
    return any(cell and _ONLY_UNITS.fullmatch(cell) for cell in cells)


def find_header(
    above: Sequence[Line], dialect: Dialect, asked: Collection[str], number: int | None
) -> Header:
    """Find the one line above the records that names the columns, or take the line `number`."""
    fitting = {line: labels for line in above if (labels := labels_of(line, dialect))}
    wanted = {name.casefold() for name in asked}
    if not any(wanted & names_in(labels) for labels in fitting.values()):
        # A header may lack the records' delimiter, if the user's names or number single it out.
        for line in above:
            words = labels_of(line, dialect._replace(delimiter=None))
            if words and (line.number == number or len(wanted & names_in(words)) > 1):
                fitting.setdefault(line, words)
    if number is None:
        line = _only_header(fitting, dialect, wanted)
    else:
        chosen = [line for line in fitting if line.number == number]
        if not chosen:
            raise NoHeader(
                f"header={number}, but that line does not hold {len(dialect.filled)} names, one "
                "for each column: pass another line's number, counted from 1, or names=[...]"
            )
        line = chosen[0]
    labels, under = fitting[line], next((own for own in above if own > line), None)
    if under and (line.commented or not under.commented):
        by_vizier = any(re.match("#(RESOURCE=|.*VizieR Astro)", own.raw) for own in above)
        units = units_under(under, len(labels), dialect, by_vizier and not under.commented)
        if units is not None:
            return Header(line, labels, units, under)
    return Header(line, labels, [None] * len(labels), line)


def units_under(
    line: Line, width: int, dialect: Dialect, by_vizier: bool = False
) -> list[str | None] | None:
    cells = dialect.fitted(split(line.text, dialect.delimiter), width) or labels_of(line, dialect)
    if not cells or len(cells) != width or all(is_missing(c) and c.strip("-") for c in cells):
        return None
    return None if dialect.is_labels_alone(cells) else units_of(cells, by_vizier)


def names_in(labels: Sequence[str]) -> set[str]:
    return {name.casefold() for label in labels for name in (label, name_and_unit(label)[0])}


def _only_header(fitting: dict[Line, list[str]], dialect: Dialect, asked: set[str]) -> Line:
    held = {line: asked & names_in(labels) for line, labels in fitting.items()}
    lines: list[Line] = []
    for line, labels in fitting.items():
        if _SETTING.match(line.text) and not _LEAD.match(line.text):
            continue
        if is_number(labels[0]) or not are_names(labels, asked) or dialect.is_labels_alone(labels):
            continue
        # "# 2 FLUX  total flux" describes one column.
        numbered = [bool(re.match(r"\d+\s", label)) for label in labels]
        is_legend = line.commented and numbered[0] and not all(numbered)
        if not held[line] and (
            is_legend or any(map(is_number, labels)) or _is_units(line, labels, lines)
        ):
            continue
        lines.append(line)
    # The names that are asked for rule out the lines that lack them.
    wanted = set().union(*(held[line] for line in lines))
    lines = [line for line in lines if held[line] == wanted] or lines
    width = len(dialect.filled)
    if not lines:
        raise NoHeader(
            f"no header names its {width} columns: pass names=[...], or header= with the number of "
            "the line that does",
            width,
        )
    last = lines[-1]
    for other in lines[:-1]:
        if fitting[other] != fitting[last] and not _is_title(other, last, fitting):
            raise TwoHeaders(
                f"both {other} and {last} could be the header: pass header={other.number} or "
                f"header={last.number}",
                width,
            )
    return last


def are_names(labels: Sequence[str], asked: Collection[str] = ()) -> bool:
    """Tell labels from missing values, from a sentence, and from names split off their units."""
    if all(is_missing(label) or not label.strip("*") for label in labels):
        return False
    if any(label in _PROSE and label not in asked for label in labels[1:-1]):
        return False
    return not any(label[:1] == "(" and is_unit(label[1:-1]) for label in labels[1:])


def _is_units(line: Line, labels: list[str], earlier: list[Line]) -> bool:
    """Tell whether a line gives units rather than names."""
    under_names = bool(earlier) and earlier[-1].number == line.number - 1
    if not (under_names or are_only_units(labels)) or units_of(labels) is None:
        return False
    return any(len(label) != 1 or label == "-" for label in labels)


def _is_title(line: Line, header: Line, labels: dict[Line, list[str]]) -> bool:
    """Tell whether a line is plainly a comment or a sentence, above one that is plainly neither."""
    if names_in(labels[line]) & names_in(labels[header]):
        return False
    if len(set(labels[header])) < len(set(labels[line])):  # a word for "no value" may repeat
        return False
    if line.commented != header.commented:
        return line.commented
    return _is_prose(line) and not _is_prose(header)


def _is_prose(line: Line) -> bool:
    text = line.text.strip()
    return " " in text and not re.search(r"  |\t|[,;|]\S", text)
