"""What a column's name says about the rows that it may mark."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

CF_MARKS = ("sample_dimension", "instance_dimension")
_KINDS = {
    "offsets": re.compile(r"offsets?|indptr|ptr|pointers?|splits"),
    "ends": re.compile(r"ends?|stops?|cumulative|cumsum"),
    "starts": re.compile(r"starts?|begins?"),
    "counts": re.compile(
        r"n|num|number|counts?|len|lens|lengths?|sizes?|rowsize|rowlen|nelem|nrows?"
        r"|(n|num|numb)(pts?|points?|vals?|values|samples?|knots?|steps?|valid|used|obs)"
    ),
}
_FILLERS = re.compile(r"rows?|of|pts?|points?|vals?|values|samples?|knots?|steps?|valid|used|obs")
_COMMON = {"n", "num", "number", "size"}  # as likely to name a physical quantity
_PLAIN = {"offsets", "indptr", "splits", "lengths", "counts", "starts", "ends", "stops", "npts"}


@lru_cache(maxsize=4096)
def words_of(name: str) -> tuple[str, ...]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=^N)(?=[A-Z][a-z])", "_", name.rpartition("/")[2])
    return tuple(re.findall(r"[a-z]+\d*", spaced.lower()))


@lru_cache(maxsize=4096)
def kind_of(name: str) -> str | None:
    """Tell which kind of row marker a name suggests, if any."""
    words = words_of(name)
    return next((kind for kind, known in _KINDS.items() if any(map(known.fullmatch, words))), None)


def may_mark_rows(name: str, attrs: Mapping[str, Any]) -> bool:
    return kind_of(name) is not None or any(mark in attrs for mark in CF_MARKS)


def is_about(marker: str, name: str) -> bool:
    """Tell whether a marker is named after a column, as N_Cont is after E_Cont and Continuum."""
    return kind_of(marker) is not None and any(
        word == stem or (len(stem) > 2 and word.startswith(stem))
        for stem in _stems(marker)
        for word in words_of(name)
    )


def is_general(marker: str) -> bool:
    """Tell whether a marker's name says only what kind it is, as `n` and `row_offsets` do."""
    return kind_of(marker) is not None and not _stems(marker)


def is_plain(marker: str) -> bool:
    """Tell a marker's name from one such as `n`, which is as likely to name a quantity."""
    return not set(words_of(marker)) <= _COMMON


def may_count(name: str) -> bool:
    return kind_of(name) == "counts" or name.startswith(("n", "N"))


def pairs_of(names: Collection[str]) -> list[tuple[str, str]]:
    """Pair starts with the counts or ends that are named alike, as `x_start` and `x_count`."""
    return [
        (first, counter)
        for first in names
        if kind_of(first) in ("offsets", "starts")
        for counter in names
        if kind_of(counter) in ("counts", "ends")
        if _stems(first) == _stems(counter) or is_general(first) or is_general(counter)
    ]


def declares_rows(marker: str, name: str) -> bool:
    """Tell whether a name can mean only that it marks the rows of a column."""
    words = words_of(marker)
    if is_general(marker):
        return is_plain(marker)
    return is_about(marker, name) or bool(words and words[-1] in _PLAIN)


def _stems(marker: str) -> list[str]:
    patterns = (*_KINDS.values(), _FILLERS)
    return [word for word in words_of(marker) if not any(p.fullmatch(word) for p in patterns)]
