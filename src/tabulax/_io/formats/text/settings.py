"""The `name = value` settings above a table, or between its blocks."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from tabulax._base.units import is_unit, parse_unit
from tabulax._io.formats.text.cells import is_number, without_thousands
from tabulax._io.formats.text.header import are_only_units, as_stated, name_and_unit
from tabulax._io.formats.text.lines import Line, split

_EQUALS = re.compile(r"=|:(?=\s|[-+.\d]+\s*$)")
_LEAD_IN = re.compile(
    r"^(now|then|next|for|with|at|(track|model|block|run|table|set|isochrone|star) #?\d++"
    r"|[a-z]++ #?\d++:)[\s:,-]++(?=\w[^=]*+=)",
    re.IGNORECASE,
)
# As Fortran programs write: "1.0E-03 = radius(micron) of silicate". But "1 = mass" is a legend.
_VALUE_FIRST = re.compile(
    r"([-+]?\d*+\.\d[-+\dDdEe]*+)\s*+=\s*+([A-Za-z][^=,()]*+(?:\([^()=]++\))?)[^=]*+"
)
_MARK = re.compile(r"[#!(]\s*+|/(?![^\s[])\s*+|(?=in )")  # that starts a remark
_NAMED_UNIT = re.compile(r"\[([^][]++)\]|\(([^()]++)\)$|\bin (.+)")
_FACTOR = re.compile(  # that continues a unit
    r"\s*+/\s*+[^\s/]++"
    r"|\s++(?:[a-z]++|[^\W\d_]++(?:\^|\*\*|-)[({]?-?)\d[^\s/]*+"  # with an exponent
    r"|\s++(?:[kMG]?pc|[ck]m|M_?sun)\b"  # as in h^-1 Mpc
)
_UNKNOWN_FACTOR = re.compile(r"/|\s++/\s*+[^\s/]++\s*+(/|$)|\s*+\(?[x*\u00d7]\s*+\d")
_COUNT = re.compile(r"(?<=\d)\s\s++\d++ [a-z]{4,}+\s*+$")  # as in "age = 0.1   140 points"
_MORE_DIGITS = re.compile(r"([x*\u00d7]\s*)?\d")  # as in 5 000, or 2 x 10^3


class Setting(NamedTuple):
    label: str  # as it is written
    value: str  # likewise
    unit: str | None
    remark: str = ""  # what follows them
    is_loose: bool = False  # with no = or colon, so that only a change shows it to be a setting


def settings_of(text: str) -> dict[str, Setting]:
    """Read `mass = 0.6` or `Z= 0.02 Age = 3 Gyr`, by names without units or letter case."""
    text = re.sub(r"(?<=\d)([,;])(?=[A-Za-z]\w*+\s*+=)", r"\1 ", text)
    text = _COUNT.sub("", text.strip(' \t,;"'))
    if turned := _VALUE_FIRST.fullmatch(text):
        text = f"{turned[2].partition('  ')[0]} = {turned[1]}"
    before, *pieces = _EQUALS.split(without_lead_in(text))
    settings = {}
    for number, piece in enumerate(pieces, 1):
        label = re.split(r"\s\s++|[\t,;]", before.strip())[-1].strip()
        value, before = [*piece.split(maxsplit=1), "", ""][:2]
        value, is_last = value.rstrip(",;"), number == len(pieces)
        name, unit = name_and_unit(label)
        if is_last and (not is_number(value) or _MORE_DIGITS.match(before)):
            value = piece.strip().strip('"')
        else:
            stated, before = _last_unit(before) if is_last else _unit_before_name(before)
            unit = unit or (as_stated(name, stated) if stated else None)
        if label:
            settings[_key(name)] = Setting(label, value, unit, before if is_last else "")
    return settings


def without_lead_in(text: str) -> str:
    return _LEAD_IN.sub("", text.lstrip())


def loose_settings(text: str) -> dict[str, Setting]:
    """Read `mass 0.8 Msun` or `TEFF 5000. GRAVITY 4.5`."""
    words = text.split()
    names, values = words[::2], words[1::2]
    if not (values and all(map(is_number, values)) and all(map(str.isidentifier, names))):
        return {}
    stated = " ".join([*map("{} = {}".format, names, values), *names[len(values) :]])
    return {key: own._replace(is_loose=True) for key, own in settings_of(stated).items()}


def _leading_unit(text: str) -> tuple[str | None, str]:
    """Split the longest unit off a text, as `km s-1` off `km s-1 at rest`."""
    ends: list[int] = []
    text = text.replace(" per ", " / ")
    factor = re.match(r"\s*+/?[^\s/]++", text)
    while factor and len(ends) < 10:
        ends.append(factor.end())
        factor = _FACTOR.match(text, factor.end())
    for end in reversed(ends):
        for unit in text[:end].strip(" ,;."), text[:end].strip(" ,;.[]()"):
            if unit[:1] not in "([" and is_unit(unit):
                is_part = _UNKNOWN_FACTOR.match(text, end)
                return (None, text) if is_part else (unit, text[end:].strip())
    return None, text


def _unit_before_name(text: str) -> tuple[str | None, str]:
    """Split a unit off the next setting's name, which in `Z = 1 t (Gyr) = 2` is all there is."""
    name = re.search(r"\S++(\s++[(\[][^)\]]*+.)?\s*+$", text[-100:])
    start = len(text) - len(name[0]) if name else 0
    unit, rest = _leading_unit(text[:start])
    return (unit, f"{rest} {text[start:]}") if unit else (None, text)


def _last_unit(text: str) -> tuple[str | None, str]:
    """Find the unit after a line's last value, and what else follows."""
    whole = text.strip(" ,;").removeprefix("[").removesuffix("]")
    whole = whole[1:-1] if whole[:1] + whole[-1:] == "()" else whole
    if is_unit(whole):
        # A slash and a blank may divide, or start a FITS comment. Such a unit converts to nothing.
        return (f"{whole[2:]} or 1 {whole}" if whole.startswith("/ ") else whole), ""
    mark = _MARK.match(text)
    if not mark:
        return _leading_unit(text)
    remark = text[mark.end() :].strip()
    remark = remark.removesuffix(")") if text[0] == "(" else remark
    unit = _unit_in_remark(remark)
    for word in re.findall(r"\b(?:log|lg|ln)(?:10)?\b", remark.lower()):  # as in "log age in yr"
        unit = unit and as_stated(word, unit)
    return unit, remark if is_unit(remark) else text


def _unit_in_remark(remark: str) -> str | None:
    """Find the unit of `in K`, `[s] exposure`, `age in Myr` or `days`, but not of `K band`."""
    named = _NAMED_UNIT.search(remark)
    phrase = named[named.lastindex or 0] if named else ""
    if named and not named.start() and is_unit(phrase):
        return phrase
    for unit, rest in map(_leading_unit, (remark, phrase)):
        usual = str(parse_unit(unit)) if unit else ""
        is_time = usual in ("s", "min", "h", "d") and unit != "min" and not rest  # or a minimum
        if is_time or are_only_units([usual]):
            return unit
    return None


def settings_under(above: str, text: str) -> dict[str, Setting]:
    """Read a line of values, if the line above names them."""
    names, values = split(above, None), split(text, None)
    if len(names) == 1:
        return loose_settings(f"{above} {text}")
    paired = 0 < len(names) == len(values) <= 2 * sum(map(is_number, values))
    if not paired or any(map(is_number, names)) or _EQUALS.search(above + text):
        return {}
    return {_key(name): Setting(name, own, None) for name, own in zip(names, values, strict=True)}


def keywords_of(lines: Sequence[Line]) -> dict[str, Setting]:
    """Read the settings of some lines, and any names that have numbers under them."""
    keywords: dict[str, Setting] = {}
    for line in lines:
        keywords |= loose_settings(line.text) if line.commented else {}
    for line, under in pairwise(lines):
        keywords |= settings_under(line.text, under.text)
    for line in lines:
        keywords |= {name: own for name, own in settings_of(line.text).items() if own.value != ""}
    return keywords


def value_of(text: str, decimal: str | None) -> float | str:
    """Read a number if the text is one. With no `decimal`, `1,234` could be two and stays text."""
    if decimal and (digits := without_thousands(text, decimal)) != text:
        return float(digits.replace(",", "."))
    if decimal == "," and re.fullmatch(r"[-+]?\d+,\d+", text):
        return float(text.replace(",", "."))
    number = r"[-+]?(\d++\.?\d*+|\.\d+|0,\d+|\d+,(?!\d{3}$)\d+)([ed][-+]?\d+)?"
    plain = re.fullmatch(number, text.lower().replace("\u2212", "-"))
    if not plain or re.fullmatch(r"\d{16,}", text.rstrip("0")):  # a long identifier stays exact
        return text
    return float(plain[0].replace("d", "e").replace(",", "."))


def _key(name: str) -> str:
    # Single letters, such as Z and z, differ by their case.
    return name if len(name) == 1 else name.casefold()
