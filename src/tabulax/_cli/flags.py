"""The flags that `info` and `convert` share, which are the keywords of `read`."""

import argparse
import re
from typing import Any

from tabulax._io.read.request import ROW_KINDS


class Names(argparse.Action):
    """Words given apart or joined by commas."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        words = [word.strip() for item in values for word in item.split(",") if word.strip()]
        setattr(namespace, self.dest, [*(getattr(namespace, self.dest) or []), *words])


def add_reading_flags(parser: argparse.ArgumentParser) -> None:
    # Or argparse would take the sentinel -1e30 for a flag.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    parser.add_argument("--part", help="the HDU or group to read")
    parser.add_argument(
        "--rows",
        type=_rows,
        metavar="NAME[:KIND]",
        help="the column of counts, offsets or ends, or False",
    )
    parser.add_argument(
        "--skip",
        type=_skip,
        metavar="N",
        help="lines to drop from the top, or their numbers: [3,7]",
    )
    parser.add_argument("--header", type=int, help="the number of the header's line, from 1")
    parser.add_argument("--decimal", choices=[".", ","], help="the decimal mark")
    parser.add_argument("--names", nargs="+", action=Names, help="a text file's column names")
    parser.add_argument(
        "--fill", nargs="+", type=number_or_word, help="values that stand for a missing number"
    )
    parser.add_argument("--max-bytes", type=float, help="the most to read into memory")


def reading_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    keys = ("part", "rows", "names", "skip", "header", "decimal", "fill", "max_bytes")
    given = {key: getattr(arguments, key) for key in keys}
    return {key: value for key, value in given.items() if value is not None}


def _rows(text: str) -> Any:
    name, _, kind = text.rpartition(":")
    if kind in ROW_KINDS and name:
        return name, kind
    return False if text.lower() == "false" else text


def _skip(text: str) -> int | list[int]:
    if text.isdecimal():
        return int(text)
    return [int(number) for number in text.strip("[]").split(",") if number.strip()]


def number_or_word(text: str) -> float | str:
    if re.fullmatch(r"-?\d{1,19}", text):  # a label, which a float could round or respell
        return int(text)
    try:
        return float(text)
    except ValueError:
        return text
