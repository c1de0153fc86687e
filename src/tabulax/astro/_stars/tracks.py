"""`read_mist` and `read_mesa`: stellar evolution tracks."""

import os
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tabulax._base.arrays import is_traced
from tabulax._base.errors import TableError, listing, warn
from tabulax._base.precision import X64, float_dtype
from tabulax._base.progress import progress
from tabulax._base.types import ArrayLike, PathLike, Queries, Query, Values
from tabulax._build import from_columns, from_rows
from tabulax._core.options import check_names
from tabulax._core.table_data import TableData
from tabulax._io.formats import as_path
from tabulax._io.guards import MemoryLimit, error_context
from tabulax._io.names import match
from tabulax._io.tree import Field
from tabulax._table.table import Table
from tabulax.astro._arguments import as_mapping, as_names, boolean
from tabulax.astro._stars.track_files import (
    Keywords,
    is_history,
    lines_of,
    mesa_history,
    mist_header,
    mist_track,
)

_TRACK = re.compile(r"[^.].*\.eep(_INTERP)?(\.gz)?")
_UNITS = {"mass": "solMass", "star_age": "yr", "star_mass": "solMass"}
_COMPOSITION = ("[a/Fe]", "v/vcrit")
_OPTIONS = ("missing", "method", "outside", "scale", "layout", "units", "attrs")


class Tracks(Table):
    """Tracks over `feh`, `mass` and `eep`. With only one metallicity, `feh` may be left out.

    `read_mist` reads them. `Tracks(table)` wraps any such table that has a `star_age` column.

    Example:
        >>> ages = tx.from_grid({"mass": [1, 2], "eep": [1, 2]}, {"star_age": [[0, 8], [0, 4]]})
        >>> print(tx.astro.Tracks(ages).at(mass=1.5).invert("star_age", 3.0))
        1.5
    """

    _kind: ClassVar[str] = "tracks"

    def at_age(self, age: ArrayLike, queries: Queries | None = None, /, **named: Query) -> Values:
        """Look stars up by age. One age and many masses give an isochrone.

        Tracks are blended at equal EEP, and the blend's `star_age` is then inverted.

        Args:
            age: The age in years.
            queries: The mass and the metallicity by axis name.
            **named: The same, as keywords.

        Returns:
            Every column. A star that has outlived any of its neighbouring tracks gives NaN.

        Raises:
            TableError: float32 cannot tell apart the ages of the EEPs around a star, as may
                happen after the giant branch. When traced, such a star gives NaN.

        Example:
            >>> tracks = tx.astro.read_mist("data/examples/tracks")
            >>> print(tracks.at_age(4e9, mass=1.0)["log_L"])
            0.25
        """
        star = self.at(queries, **named)
        if match("star_age", star.axes):  # as after align("star_age", by="eep")
            return star(age)
        return star(star.invert(match("star_age", self.columns) or "star_age", age))

    @staticmethod
    def _refined(table: TableData, eep: Array) -> Array:
        is_age = table.metadata.names[0].casefold() == "star_age"
        if not is_age or eep.dtype != np.float32 or table.free != table.names[-1:]:
            return eep
        unresolved = _unresolved(*jax.lax.stop_gradient((Table(table), eep)))
        if not is_traced(unresolved) and unresolved.any():
            raise TableError(
                f"near EEP {np.asarray(eep)[np.asarray(unresolved)][0]:.0f} the ages are too "
                f"close for float32: look the star up by eep, or use float64 with {X64}"
            )
        return jnp.where(unresolved, jnp.nan, eep)

    @staticmethod
    def _lookup(table: TableData, point: dict[str, Any]) -> list[Array]:
        results = Table._lookup(table, point)
        column = match("phase", table.metadata.names)
        if column is not None:
            # A phase is a label: halfway from the main sequence (0) to the giants (2) is not 1.
            phases = Table(table)[column].with_options(method="nearest")
            (nearest,), index = Table._lookup(phases._data, point), table.column(column)
            results[index] = jnp.where(jnp.isnan(results[index]), jnp.nan, nearest)
        return results

    def __call__(self, queries: Queries | Query | None = None, /, **named: Query) -> Values:
        return super().__call__(queries, **self._completed(queries, named))

    def contains(self, queries: Queries | Query | None = None, /, **named: Query) -> Array:
        return super().contains(queries, **self._completed(queries, named))

    def at(self, queries: Queries | None = None, /, **named: Query) -> Self:
        return super().at(queries, **self._completed(queries, named))

    def explain(self, queries: Queries | Query | None = None, /, **named: Query) -> str:
        return super().explain(queries, **self._completed(queries, named))

    def from_unit(
        self, fractions: Queries | Query | None = None, /, **named: Query
    ) -> tuple[dict[str, Array], Array]:
        one_feh = len(self._completed(fractions, named)) > len(named)
        return Table.from_unit(self.at() if one_feh else self, fractions, **named)

    def _completed(self, queries: Any, named: dict[str, Any]) -> dict[str, Any]:
        given = {*named, *(queries if isinstance(queries, Mapping) else ())}
        if "feh" in given or self.axes[:1] != ("feh",) or len(self.axes) == 1:
            return named
        knots = self.knots("feh")
        return {**named, "feh": knots.reshape(())} if knots.shape == (1,) else named


def _unresolved(ages: Table, eep: Array) -> Array:
    """Find where, on either side, the age changes by less than 8 rounding steps for each EEP."""
    first, last = ages.bounds(ages.axes[-1])
    before, after = jnp.maximum(eep - 0.5, first), jnp.minimum(eep + 0.5, last)
    early, age, late = ages(before), ages(eep), ages(after)
    step = jnp.spacing(late)
    if ages._data.metadata.columns[0].log:
        step = late * jnp.abs(jnp.spacing(jnp.log(late)))
    # Less one step, for the rounding of the difference itself.
    sides = (age - early, eep - before), (late - age, after - eep)
    earlier, later = (jnp.abs(change) < (8 * width - 1) * step for change, width in sides)
    return earlier | later


def read_mist(
    path: PathLike | Sequence[PathLike],
    values: str | Sequence[str] | None = None,
    *,
    select: Mapping[str, float | list[float]] | None = None,
    check_rows: bool = True,
    max_bytes: float | None = None,
    **options: Any,
) -> Table:
    """Read MIST's EEP tracks as a table over `feh`, `mass` (initial, in M☉) and `eep`.

    Each metallicity has its own masses, and each track its own length. `tracks.at(mass=m,
    feh=z).invert("star_age", age)` gives the EEP at an age, and `tracks.at_age(age, mass=m,
    feh=z)` the columns there. With one metallicity, `feh` may be left out.

    Args:
        path: A `.track.eep` file, a folder (searched at any depth) or a list of either. Files may
            be gzipped. An `_INTERP` file replaces the track that it completes. A single MESA
            history is read as `read_mesa` does.
        values: The columns to keep, in any letter case; by default all.
        select: The rotation and the alpha enhancement to keep, where the tracks differ in them,
            as `{"v/vcrit": 0.4, "[a/Fe]": 0}`. A list of values keeps them all, as one grid.
        check_rows: Whether to refuse a track whose number of rows is not its header's `N_pts`.
        max_bytes: The most to read into memory, as for `tabulax.read`.
        **options: `method`, `outside`, `scale`, `layout`, `units` and `attrs`, as for
            `from_rows`. `scale={"star_age": "log"}` suits widely spaced masses.

    Returns:
        The `Tracks`.

    Raises:
        TableError: A file is damaged, two tracks have one mass and metallicity, or the tracks
            differ in `v/vcrit` or `[a/Fe]`.
        FileNotFoundError: There is no such file.

    Example:
        >>> tracks = tx.astro.read_mist("data/examples/tracks")
        >>> tracks.axes
        ('feh', 'mass', 'eep')
    """
    wanted = _selection(select)
    check_rows = boolean(check_rows, "check_rows")
    values = _as_values(values)
    files, limit = _files(path), MemoryLimit(max_bytes)
    met: dict[str, set[Any]] = {name: set() for name in _COMPOSITION}
    tracks: dict[tuple[float, float], tuple[Path, Keywords, dict[str, np.ndarray]]] = {}
    for file in progress(sorted(files, key=lambda file: not _completes(file)), "reading tracks"):
        with error_context(file):
            lines = lines_of(file, limit)
            if len(files) == 1 and is_history(lines):
                if wanted or not check_rows:
                    raise TableError("select= and check_rows= are not for a MESA history")
                return read_mesa(file, values, max_bytes=max_bytes, **options)
            header = mist_header(lines)
            for name in _COMPOSITION:
                met[name].add(header.get(name))
            if any(header.get(name) not in kept for name, kept in wanted.items()):
                continue
            if tracks:
                _check_same_grid(header, *next(iter(tracks.values()))[:2], wanted)
            key = header["[Fe/H]"], header["initial_mass"]
            if key not in tracks:
                fields = mist_track(lines, header, file, check_rows, limit)
                tracks[key] = file, header, _loaded(fields, values)
            elif _completes(file) == _completes(tracks[key][0]):
                raise TableError(
                    f"{tracks[key][0]} also has [Fe/H] = {key[0]:g} and mass {key[1]:g}: read one "
                    "copy of each track, and one rotation rate at a time"
                )
    if not tracks or any(set(kept) - met[name] for name, kept in wanted.items()):
        present = "; ".join(f"{name} is {listing(sorted(met[name], key=str))}" for name in wanted)
        raise TableError(f"select={select!r} asks for tracks that are not there: {present}")
    _, headers, columns = zip(*tracks.values(), strict=True)
    names = _common_names(columns)
    rows = {
        key: {name: own[name] for name in names} | {"eep": np.arange(len(own[names[0]])) + 1.0}
        for key, own in zip(tracks, columns, strict=True)
    }
    attrs = {k: v for k, v in headers[0].items() if all(h.get(k) == v for h in headers)}
    attrs["source"] = os.path.commonpath([file.absolute() for file in files])
    options = _with_defaults(options, ["mass", *names], attrs)
    return Tracks(from_rows(rows, ["feh", "mass", "eep"], values, **options))  # type: ignore[arg-type]


def read_mesa(
    path: PathLike,
    values: str | Sequence[str] | None = None,
    *,
    axis: str = "star_age",
    max_bytes: float | None = None,
    **options: Any,
) -> Table:
    """Read a MESA history as a table over one of its columns.

    Models that a restart or a retry went back over are removed. The header is in `attrs`.

    Args:
        path: A `history.data` file, gzipped or not.
        values: The columns to keep, in any letter case; by default all.
        axis: The column to interpolate along, which must be monotonic. `"model_number"` keeps
            apart late models whose ages float32 cannot tell from each other.
        max_bytes: The most to read into memory, as for `tabulax.read`.
        **options: As for `from_columns`.

    Returns:
        A table over `axis`.

    Raises:
        TableError: The file is damaged or lacks a column, or the axis reverses or is too fine
            for float32.
        FileNotFoundError: There is no such file.

    Example:
        >>> history = tx.astro.read_mesa("data/examples/history.data", "log_L")
        >>> print(history(star_age=4e9))
        0.25
    """
    path, values = as_path(path), _as_values(values)
    if not isinstance(axis, str):
        raise TableError(f"axis must be the name of one column, not {axis!r}")
    with error_context(path):
        limit = MemoryLimit(max_bytes)
        header, fields = mesa_history(lines_of(path, limit), path, limit)
        models = _loaded(fields, "model_number")["model_number"]
        min_to_come = np.minimum.accumulate(np.append(models, np.inf)[::-1])[::-1]
        kept = models < min_to_come[1:]
        others = {own: field for own, field in fields.items() if own != match(axis, fields)}
        columns = _loaded(fields, axis) | _loaded(others if values is None else fields, values)
        columns = {name: data[kept] for name, data in columns.items()}
        _check_axis(axis, columns[axis], models[kept])
        options = _with_defaults(options, list(columns), header | {"source": str(path)})
        return from_columns(columns, [axis], values, **options)


def _as_values(values: Any) -> str | list[str] | None:
    return values if isinstance(values, str | None) else as_names(values, "values")


def _selection(select: Any) -> dict[str, list[float]]:
    wanted = as_mapping(select, "select")
    check_names("select", wanted, _COMPOSITION)
    for name, given in wanted.items():
        wanted[name] = given if isinstance(given, list) else [given]
        if not all(isinstance(v, Real) and not isinstance(v, bool) for v in wanted[name]):
            raise TableError(f"select takes a number or a list for {name!r}, not {given!r}")
    return wanted


def _check_same_grid(
    header: Keywords, file: Path, other: Keywords, wanted: Mapping[str, Any]
) -> None:
    for name in _COMPOSITION:
        own, first = header.get(name), other.get(name)
        if own != first and name not in wanted:
            raise TableError(
                f"its {name} is {own}, but that of {file} is {first}: keep one grid with "
                f"select={{{name!r}: {own if first is None else first}}}"
            )


def _check_axis(axis: str, knots: np.ndarray, models: np.ndarray) -> None:
    """Sorting would interleave the stages of a column that reverses, and rounding merge models."""
    if knots.dtype.kind not in "iuf":
        raise TableError(f"axis {axis!r} holds text: pass axis='model_number'")
    steps = np.diff(knots)
    if (steps > 0).any() and (steps < 0).any():
        turn = max(np.argmax(steps > 0), np.argmax(steps < 0))
        raise TableError(f"{axis!r} reverses at model {models[turn]}: pass axis='model_number'")
    with np.errstate(over="ignore", invalid="ignore"):  # the builder refuses what overflows
        merged = (np.diff(knots.astype(float_dtype())) == 0) & (steps != 0)
    if merged.any():
        raise TableError(
            f"float32 cannot tell the {axis!r} of {merged.sum()} models from the next, first at "
            f"model {models[np.argmax(merged)]}: pass axis='model_number', or use {X64}"
        )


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


def _with_defaults(options: dict[str, Any], names: list[str], attrs: Keywords) -> dict[str, Any]:
    """A user's options, over the units and attrs that the files imply."""
    from astropy.units import Unit

    check_names("the call", options, _OPTIONS)
    units = {name: _UNITS[name.casefold()] for name in names if name.casefold() in _UNITS}
    given = as_mapping(options.get("units"), "units")
    for name in given.keys() & units.keys():
        label = given[name]
        if label is not None and Unit(str(label), parse_strict="silent") != Unit(units[name]):
            raise TableError(
                f"{name!r} is in {units[name]}, not {given[name]}, and units= converts nothing: "
                "leave it out, and query with a Quantity"
            )
    attrs = attrs | as_mapping(options.get("attrs"), "attrs")
    return options | {"units": units | given, "attrs": attrs}
