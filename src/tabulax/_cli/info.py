"""`tabulax info`: what a file holds, and how to read it."""

import argparse
import math
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

import tabulax
from tabulax._arrays import Ragged
from tabulax._base.errors import TableError, printable
from tabulax._base.precision import X64
from tabulax._cli.flags import add_reading_flags, reading_keywords
from tabulax._cli.standard_files import astro_call
from tabulax._cli.suggest import suggest
from tabulax._io.guards import TooBig
from tabulax._io.names import NameIndex
from tabulax._io.read.columns import all_columns
from tabulax._io.read.files import open_file
from tabulax._io.read.join import describe_reading
from tabulax._io.read.request import make_request
from tabulax._io.read.resolve import Resolver
from tabulax._io.store.api import holds_doubles, is_ours, load
from tabulax._io.tree import Columns, Node


def add_parser(subparsers: Any) -> None:
    summary = "describe a file's columns and suggest the call that reads it"
    parser = subparsers.add_parser("info", help=summary, description=summary)
    parser.add_argument("file", help="a FITS, HDF5, netCDF or text file, or a Zarr store")
    add_reading_flags(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    for line in _report(arguments):
        print(printable(line))


def _report(arguments: argparse.Namespace) -> Iterator[str]:
    path = arguments.file
    if is_ours(path):
        # Mapped where that can be done, so that a file of any size is described at once.
        with jax.enable_x64(holds_doubles(path)), warnings.catch_warnings(action="ignore"):
            saved = load(path, mmap=True, max_bytes=arguments.max_bytes)
            yield f"{path}: saved by tabulax\n\n{saved!r}"
        yield f"\nRead it with:\n    tx.load({_literal(path)})"
        return
    standard = astro_call(path)
    request = make_request(**reading_keywords(arguments))
    with open_file(path, request) as (root, format_name):
        title = f"{path}: {format_name}\n"
        try:
            columns = all_columns(root, request)
        except TooBig as error:
            yield from (title, *_aligned(_stored(root)))
            yield f"\nIts rows were not measured: {error}."
            return
        yield from (title, *_aligned(_described(columns)))
        guess = None if standard else suggest(root, columns)
    del columns
    if standard:
        kind, reader, paths = standard
        call = f"tx.astro.{reader}({', '.join(map(_literal, paths))})"
        yield f"\nThis is {kind}. Read it with:\n    {call}"
    else:
        yield _advice(arguments, guess)


def _described(columns: Columns) -> Iterator[tuple[str, ...]]:
    yield "column", "type", "unit", "shape", "range"
    for name, data in columns.items():
        values = data.values if isinstance(data, Ragged) else data
        shape = _rows(data) if isinstance(data, Ragged) else _shape(data.shape)
        kind = "text" if values.dtype.kind == "U" else values.dtype.name
        yield name, kind, columns.units.get(name, ""), shape, _range(values)


def _stored(root: Node) -> Iterator[tuple[str, ...]]:
    yield "column", "type", "unit", "shape"
    for entry in NameIndex(root).entries:
        field = entry.field
        shape = _shape(field.shape) + (" variable-length rows" if field.ragged else "")
        yield entry.path, field.dtype.name, field.unit or "", shape


def _shape(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape)) or "scalar"


def _rows(data: Ragged) -> str:
    lengths = data.lengths
    if not lengths.any():
        return f"{len(lengths)} empty rows"
    waste = 1 - lengths.mean() / lengths.max()
    span = f"{lengths.min()} to {lengths.max()}"
    return f"{len(lengths)} rows of {span}; padding would waste {waste:.0%}"


def _range(values: np.ndarray) -> str:
    if values.dtype.kind == "U":
        labels = list(dict.fromkeys(values.ravel().tolist()))
        return ", ".join(labels[:3])[:60] + (", ..." if len(labels) > 3 else "")
    if values.dtype.kind not in "iuf":
        return ""
    missing = np.count_nonzero(np.isnan(values))
    span = f"{np.nanmin(values):.4g} to {np.nanmax(values):.4g}" if missing < values.size else ""
    return f"{span} ({missing} missing)" if missing else span


def _aligned(rows: Iterator[tuple[str, ...]]) -> list[str]:
    table = [[printable(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def _advice(arguments: argparse.Namespace, guess: tuple[list[str], list[str]] | None) -> str:
    """Give a call that has been seen to run. Whether these are the axes is the user's to say."""
    keywords, path = reading_keywords(arguments), arguments.file
    tail = "".join(f", {key}={_literal(value)}" for key, value in keywords.items())
    lead = "No axes stand out"
    for x64 in (False, True) if guess else ():
        assert guess is not None
        try:
            with jax.enable_x64(x64), warnings.catch_warnings(action="ignore"):
                tabulax.read(path, *guess, **keywords)
        except TableError as error:
            lead = f"The likeliest axes, {guess[0]}, are refused ({error})"
            continue
        request = make_request(*guess, **keywords)
        with warnings.catch_warnings(action="ignore"), open_file(path, request) as (root, _):
            reading = describe_reading(Resolver(root, request))
        axes, values = map(_literal, guess)
        call = f"tx.read({_literal(path)}, axes={axes}, values={values}{tail})"
        precision = f"It needs float64:\n    {X64}\n" if x64 else ""
        return (
            f"\nIt is read as {reading}. {precision}Check the axes, then read it with:\n    {call}"
        )
    return (
        f"\n{lead}. Name them with tx.read(path, axes=[...]), or start from:\n"
        f"    tx.read_columns({_literal(path)}{tail})"
    )


def _literal(value: Any) -> str:
    """Write a value as Python."""
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    text = repr(value)
    return f'"{text[1:-1]}"' if isinstance(value, str) and '"' not in value else text
