"""Finding filter curves in folders and files."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tabulax._base.errors import TableError, listing
from tabulax._io.formats import TEXT, Source, as_path, head_of, open_source
from tabulax._io.formats.text.lines import decode
from tabulax._io.guards import MemoryLimit, error_context
from tabulax._io.names import match
from tabulax._io.tree import Field, Node, natural_order
from tabulax.astro._stars import filter_headers as headers
from tabulax.astro._stars.spectral_units import spectral_unit
from tabulax.astro._stars.votable import HEAD, is_votable, votable_tree

_TEXT = (".ecsv", ".csv", ".dat", ".txt", ".res", ".pb", ".tsv")
_SUFFIXES = (*_TEXT, ".fits", ".fit", ".h5", ".hdf5")
_VOTABLE_SUFFIXES = (".xml", ".vot", ".votable")
_LABELS = ("filter", "filter_name", "filterid", "band", "bandpass", "passband", "name")


class StoredCurve(NamedTuple):
    """A curve as it is stored, and what its file says about it."""

    file: Path
    axis: str  # the name of the column x
    x: np.ndarray
    response: np.ndarray
    units: list[str]
    detectors: list[str]
    usual_unit: str | None  # that of the file's format, for want of a statement


def filter_files(path: Any) -> list[tuple[str, Path]]:
    """Each file, and the name of its filter."""
    if isinstance(path, Mapping):
        files = [(str(name), as_path(file)) for name, file in path.items()]
    else:
        one = isinstance(path, str | os.PathLike) or not np.iterable(path)
        paths = [file for entry in ([path] if one else path) for file in _within(as_path(entry))]
        files = [(_label(file), file) for file in paths]
    if not files:
        raise TableError(f"there are no filter files in {path}")
    return files


def _unzipped(file: Path) -> Path:
    return Path(file.name.removesuffix(".gz"))


def _label(file: Path) -> str:
    name = _unzipped(file)
    return name.stem if name.suffix.lower() in _SUFFIXES + _VOTABLE_SUFFIXES else name.name


def _within(path: Path) -> list[Path]:
    if not path.is_dir() or path.suffix == ".zarr":
        return [path]
    files = [file for file in path.iterdir() if file.name[0] != "." and _holds_curves(file)]
    return sorted(files, key=lambda file: natural_order(file.name))


def _holds_curves(file: Path) -> bool:
    if _unzipped(file).suffix.lower() in _SUFFIXES:
        return True
    if not file.is_file():
        return False
    # SVO's files are named after their filters, as 2MASS.J is.
    with error_context(file):
        return bool(file.stat().st_size) and is_votable(head_of(file, HEAD).tobytes())


def read_curves(
    file: Path, columns: Sequence[str | int] | None, limit: MemoryLimit
) -> dict[str, StoredCurve]:
    """A file's curves, by the name of their group, HDU, column or label."""
    curves = {}
    with open_source(file, limit) as source:
        root = _tree(source)
        is_threeml = source.format.name == "HDF5" and _is_threeml_library(root)
        usual_unit = "Angstrom" if is_threeml else None
        for node, attrs in _with_inherited_attrs(root, []):
            vectors = {n: f for n, f in node.fields.items() if f.is_vector and f.numeric}
            chosen = _chosen(vectors, columns) if columns else _detected(vectors, node is root)
            if not chosen:
                continue
            axis, *responses = chosen
            units = headers.column_units(axis, vectors[axis])
            units += [unit for own in attrs for unit in headers.stated_units(own)]
            x = np.asarray(vectors[axis].read(), np.float64)
            for name in responses:
                y = np.asarray(vectors[name].read(), np.float64)
                if y.shape != x.shape:
                    raise TableError(f"{axis!r} has {len(x)} numbers, but {name!r} has {len(y)}")
                said = [*attrs, vectors[name].attrs]
                detectors = [kind for own in said for kind in headers.stated_detectors(own)]
                for label, rows in _rows_by_label(node, len(x)).items():
                    if not columns:
                        _check_order(axis, x[rows], name, y[rows])
                    part = [node.path, label, name if len(responses) > 1 else ""]
                    curve = StoredCurve(file, axis, x[rows], y[rows], units, detectors, usual_unit)
                    curves["/".join(filter(None, part))] = curve
        if not curves:
            present = listing(dict.fromkeys(name for own in root.walk() for name in own.fields))
            wanted = f"columns {listing(columns)}" if columns else "wavelength beside a response"
            raise TableError(
                f"it has no {wanted}: name two of {present} with columns=(wavelength, response)"
            )
    return curves


def _tree(source: Source) -> Node:
    if source.format is not TEXT:
        return source.tree()
    if is_votable(source.content[:HEAD].tobytes()):
        return votable_tree(source.content.tobytes(), source.limit)
    return headers.text_tree(decode(source.content, source.limit), source.limit)


def _is_threeml_library(root: Node) -> bool:
    """threeML keeps SVO's curves in Å, under observatory/instrument/band, with no attributes."""
    nodes = list(root.walk())
    bands = [node for node in nodes if node.fields]
    return (
        all(node.path.count("/") == 2 for node in bands)
        and all(node.fields.keys() == {"wavelength", "transmission"} for node in bands)
        and not any(node.attrs for node in nodes)
        and not any(field.attrs for node in bands for field in node.fields.values())
    )


def _with_inherited_attrs(
    node: Node, above: list[Mapping[str, Any]]
) -> Iterator[tuple[Node, list[Mapping[str, Any]]]]:
    attrs = [*above, node.attrs]
    yield node, attrs
    for child in node.children:
        yield from _with_inherited_attrs(child, attrs)


def _chosen(vectors: Mapping[str, Field], columns: Sequence[str | int]) -> list[str]:
    """The columns that the user asks for, if they are all here."""
    spelled = {alias: name for name, field in vectors.items() for alias in (name, *field.aliases)}
    by_position = dict(enumerate(vectors))
    found = []
    for column in columns:
        if isinstance(column, str):
            name = spelled.get(match(column, spelled) or "")
        else:
            name = by_position.get(column)
        if name is None:
            return []
        found.append(name)
    if len(set(found)) < len(found):
        raise TableError(f"columns= names a column twice: {listing(found)}")
    return found


def _detected(vectors: Mapping[str, Field], is_root: bool) -> list[str]:
    """The wavelength and the response, or nothing if these columns are no curve."""
    names = list(vectors)
    if len(names) > 2:
        names = [name for name in names if not headers.is_error(name)]
    responses = [name for name in names if headers.is_response(name)]
    others = [name for name in names if name not in responses]
    axes = (
        [name for name in others if headers.is_wavelength(name)]
        or [name for name in others if headers.is_other_axis(name)]
        or [name for name in others if _has_spectral_unit(name, vectors[name])]
    )
    if len(names) < 2 or not (axes or responses or is_root):
        return []
    if len(names) == 2 and not axes:
        axes = others[:1]
    responses = responses or [name for name in names if name not in axes]
    if len(axes) != 1 or len(responses) != 1:
        raise TableError(
            f"it does not say which of {listing(vectors)} are the wavelength and the response: "
            "pass columns=(wavelength, response), by name or by position from 0"
        )
    return axes + responses


def _has_spectral_unit(name: str, field: Field) -> bool:
    return any(spectral_unit(unit) is not None for unit in headers.column_units(name, field))


def _rows_by_label(node: Node, count: int) -> dict[str, Any]:
    """Each filter's rows, in a table with a column that tells several filters apart."""
    for name, field in node.fields.items():
        if name.lower() not in _LABELS or field.shape != (count,):
            continue
        rows: dict[str, list[int]] = {}
        for row, label in enumerate(field.read().tolist()):
            rows.setdefault(str(label), []).append(row)
        if 1 < len(rows) <= count / 2:
            return dict(rows)
    return {"": slice(None)}


def _check_order(axis: str, x: np.ndarray, name: str, y: np.ndarray) -> None:
    """Rows may come in any order, but some orders show that they are not one curve over `x`."""
    steps = np.diff(x)
    if not (steps > 0).any() or not (steps < 0).any():
        return
    if (np.diff(y) > 0).all() or (np.diff(y) < 0).all():
        raise TableError(
            f"{axis!r} is out of order and {name!r} is not: say which is the wavelength with "
            "columns=(wavelength, response)"
        )
    increasing = np.median(steps) >= 0
    runs = np.split(
        x if increasing else -x, np.flatnonzero(steps < 0 if increasing else steps > 0) + 1
    )
    if min(map(len, runs)) > 2 and runs[1][1] < runs[0][-2]:
        raise TableError(
            f"{axis!r} starts again after {len(runs[0])} rows, as if there were several curves: "
            f"if it is one, confirm that with columns=({axis!r}, {name!r})"
        )
