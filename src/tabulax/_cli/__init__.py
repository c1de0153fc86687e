"""The `tabulax` command."""

import argparse
import io
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from tabulax._base.errors import TableError, TableWarning, printable
from tabulax._cli import convert, demo, info

# Each has `add_parser(subparsers)`, which sets the default `run` to a function of the arguments.
COMMANDS = (info, convert, demo)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    parser = _Parser(prog="tabulax", description="Look into model tables, and convert them.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in COMMANDS:
        command.add_parser(subparsers)
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # names and units may not fit its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("default", TableWarning)
        warnings.showwarning = lambda message, *_, **__: _report("warning", message)
        try:
            return arguments.run(arguments) or 0
        except BrokenPipeError:
            return 1
        except (TableError, OSError) as error:
            _report("error", error)
            return 1
        except KeyboardInterrupt:
            return 130


def _report(kind: str, message: Any) -> None:
    message = re.sub(r"skip=(\[\d+\])", r"--skip '\1'", str(message))
    print(printable(f"tabulax: {kind}: {' '.join(message.split())}"), file=sys.stderr)
