"""The flags that `info` and `convert` share, which are the keywords of `read`."""

import argparse
import re
from typing import Any


class Names(argparse.Action):
    """Words given apart or joined by commas."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        words = [word.strip() for item in values for word in item.split(",") if word.strip()]
        setattr(namespace, self.dest, [*(getattr(namespace, self.dest) or []), *words])


def add_reading_flags(parser: argparse.ArgumentParser) -> None:
    # Or argparse would take the sentinel -1e30 for a flag.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    parser.add_argument("--part", help="the HDU or group to read")
    parser.add_argument("--rows", help="the column of counts, offsets or ends")
    parser.add_argument("--names", nargs="+", action=Names, help="a text file's column names")
    parser.add_argument(
        "--fill", nargs="+", type=number_or_word, help="values that stand for a missing number"
    )
    parser.add_argument("--max-bytes", type=float, help="the most to read into memory")


def reading_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {key: getattr(arguments, key) for key in ("part", "rows", "names", "fill", "max_bytes")}
    return {key: value for key, value in given.items() if value is not None}


def number_or_word(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
