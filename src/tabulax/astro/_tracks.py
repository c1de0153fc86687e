"""`read_mist` and `read_mesa`: stellar evolution tracks."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from jax import Array

from tabulax._build import from_columns, from_rows
from tabulax._errors import TableError, listing, warn
from tabulax._io.formats import as_path
from tabulax._io.guards import blaming, progress
from tabulax._io.names import match
from tabulax._io.source import Field
from tabulax._table.table import Table
from tabulax.astro._track_files import (
    Header,
    is_history,
    lines_of,
    mesa_history,
    mist_header,
    mist_track,
)

_TRACK = re.compile(r"[^.].*\.eep(_INTERP)?(\.gz)?")
_UNITS = {"mass": "solMass", "star_age": "yr", "star_mass": "solMass"}
_COMPOSITION = ("[a/Fe]", "v/vcrit")


class Tracks(Table):
    """Tracks over `feh`, `mass` and `eep`. With only one metallicity, `feh` may be left out."""

    _kind: ClassVar[str] = "tracks"

    def at_age(self, age: Any, queries: Any = None, /, **named: Any) -> Any:
        """Every column at an age in years, as `tracks.at_age(1e9, mass=m, feh=z)`.

        Tracks are blended at equal EEP, and the blend's `star_age` is then inverted. A star
        that has outlived any of its neighbouring tracks gives NaN.
        """
        star = self.at(queries, **named)
        column = match("star_age", self._chain.form.names) or "star_age"
        return star(star.invert(column, age))

    def __call__(self, queries: Any = None, /, **named: Any) -> Any:
        return super().__call__(queries, **self._completed(queries, named))

    def contains(self, queries: Any = None, /, **named: Any) -> Array:
        return super().contains(queries, **self._completed(queries, named))

    def at(self, queries: Mapping[str, Any] | None = None, /, **named: Any) -> Self:
        return super().at(queries, **self._completed(queries, named))

    def _completed(self, queries: Any, named: dict[str, Any]) -> dict[str, Any]:
        given = {*named, *(queries if isinstance(queries, Mapping) else ())}
        if "feh" in given or self.axes[:1] != ("feh",) or len(self.axes) == 1:
            return named
        knots = self.knots("feh")
        return {**named, "feh": knots.reshape(())} if knots.shape == (1,) else named


def read_mist(path: Any, values: str | Sequence[str] | None = None, **options: Any) -> Table:
    """Read MIST's EEP tracks as a table over `feh`, `mass` (initial, in M☉) and `eep`.

    Each metallicity has its own masses, and each track its own length. `tracks.at(mass=m,
    feh=z).invert("star_age", age)` gives the EEP at an age, and `tracks.at_age(age, mass=m,
    feh=z)` the columns there. With one metallicity, `feh` may be left out.

    Args:
        path: A `.track.eep` file, a folder (searched at any depth) or a list of either. Files may
            be gzipped. An `_INTERP` file replaces the track that it completes. A single MESA
            history is read as `read_mesa` does.
        values: The columns to keep, in any letter case; by default all.
        **options: `method`, `outside`, `scale`, `layout`, `units` and `attrs`, as for
            `from_rows`. `scale={"star_age": "log"}` suits widely spaced masses.

    Raises:
        TableError: A file is damaged, or two tracks have one mass and metallicity.
        FileNotFoundError: There is no such file.
    """
    files = _files(path)
    tracks: dict[tuple[float, float], tuple[Path, Header, dict[str, np.ndarray]]] = {}
    for file in progress(sorted(files, key=lambda file: not _completes(file)), "reading tracks"):
        with blaming(file):
            lines = lines_of(file)
            if len(files) == 1 and is_history(lines):
                return read_mesa(file, values, **options)
            header = mist_header(lines)
            key = header["[Fe/H]"], header["initial_mass"]
            if key not in tracks:
                tracks[key] = file, header, _loaded(mist_track(lines, header, file), values)
            elif _completes(file) == _completes(tracks[key][0]):
                raise TableError(
                    f"{tracks[key][0]} also has [Fe/H] = {key[0]:g} and mass {key[1]:g}: read one "
                    "copy of each track, and one rotation rate at a time"
                )
    _, headers, columns = zip(*tracks.values(), strict=True)
    for name in _COMPOSITION:
        if len({header.get(name) for header in headers}) > 1:
            warn(f"the tracks differ in {name}, and will be interpolated as if they did not")
    names = _common_names(columns)
    rows = {
        key: {name: own[name] for name in names} | {"eep": np.arange(len(own[names[0]])) + 1.0}
        for key, own in zip(tracks, columns, strict=True)
    }
    attrs = {k: v for k, v in headers[0].items() if all(h.get(k) == v for h in headers)}
    attrs["source"] = os.path.commonpath([file.absolute() for file in files])
    options = _described(options, ["mass", *names], attrs)
    return Tracks(from_rows(rows, ["feh", "mass", "eep"], values, **options))  # type: ignore[arg-type]


def read_mesa(
    path: Any, values: str | Sequence[str] | None = None, *, axis: str = "star_age", **options: Any
) -> Table:
    """Read a MESA history as a table over one of its columns.

    Models that a restart or a retry went back over are removed. The header is in `attrs`.

    Args:
        path: A `history.data` file, gzipped or not.
        values: The columns to keep, in any letter case; by default all.
        axis: The column to interpolate along. `"model_number"` keeps apart the late models, whose
            ages float32 cannot tell from each other.
        **options: As for `from_columns`.

    Raises:
        TableError: The file is damaged, or lacks a column.
        FileNotFoundError: There is no such file.
    """
    path = as_path(path)
    with blaming(path):
        header, fields = mesa_history(lines_of(path), path)
        models = _loaded(fields, "model_number")["model_number"]
        least_to_come = np.minimum.accumulate(np.append(models, np.inf)[::-1])[::-1]
        kept = models < least_to_come[1:]
        others = {own: field for own, field in fields.items() if own != match(axis, fields)}
        columns = _loaded(fields, axis) | _loaded(others if values is None else fields, values)
        columns = {name: data[kept] for name, data in columns.items()}
        options = _described(options, list(columns), header | {"source": str(path)})
        return from_columns(columns, [axis], values, **options)


def _files(path: Any) -> list[Path]:
    one = isinstance(path, str | os.PathLike) or not np.iterable(path)
    files = []
    for entry in map(as_path, [path] if one else path):
        inside = sorted(file for file in entry.rglob("*") if _TRACK.fullmatch(file.name))
        files += inside if entry.is_dir() else [entry]
    if not files:
        raise TableError(f"there are no .track.eep files in {path}")
    return list(dict.fromkeys(files))


def _completes(file: Path) -> bool:
    return "_INTERP" in file.name


def _loaded(fields: dict[str, Field], values: Any) -> dict[str, np.ndarray]:
    if values is None:
        return {name: field.read() for name, field in fields.items() if field.numeric}
    names = [values] if isinstance(values, str) else list(values)
    spelled = {name: match(str(name), fields) for name in names}
    lacking = [name for name, own in spelled.items() if own is None]
    if lacking or not names:
        raise TableError(f"there is no column {listing(lacking)}: it has {listing(fields, 100)}")
    return {name: fields[own].read() for name, own in spelled.items() if own}


def _common_names(tracks: Sequence[dict[str, np.ndarray]]) -> list[str]:
    names = [name for name in tracks[0] if all(name in track for track in tracks)]
    partial = {name for track in tracks for name in track}.difference(names)
    if not names:
        raise TableError("the tracks have no column in common")
    if partial:
        warn(f"only some tracks have {listing(sorted(partial))}, which is left out")
    return names


def _described(options: dict[str, Any], names: list[str], attrs: Header) -> dict[str, Any]:
    """A user's options, over the units and attrs that the files imply."""
    units = {name: _UNITS[name.casefold()] for name in names if name.casefold() in _UNITS}
    implied: dict[str, dict[str, Any]] = {"units": units, "attrs": attrs}
    return options | {key: own | dict(options.get(key) or {}) for key, own in implied.items()}
