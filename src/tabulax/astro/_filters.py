"""`read_filters`: AB magnitudes through many passbands at once."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tabulax._build import from_rows
from tabulax._compiled import compiled
from tabulax._errors import TableError, listing
from tabulax._host import as_float, cast, convert, float_dtype, to_device
from tabulax._io.formats import as_path, open_tree
from tabulax._io.guards import Budget
from tabulax._io.source import Node, natural_order
from tabulax._table.edges import as_edges
from tabulax._table.model import Model
from tabulax._table.table import Table
from tabulax.astro._base import over_batch, positive

# 3631 Jy times the speed of light: f_lambda * lambda**2 at magnitude zero, in erg Å/s/cm².
_AB = 3631e-23 * 2.99792458e18
_WAVELENGTHS = ("wavelength", "wave", "lambda", "wavelengths", "lam", "wl")
_RESPONSES = ("response", "transmission", "throughput", "trans", "transmit")
_UNIT_WORDS = {
    "nm": {"nm", "nanometer", "nanometers", "nanometre", "nanometres"},
    "um": {"um", "\u00b5m", "\u03bcm", "micron", "microns"},
    "Angstrom": {"aa", "ang", "angstrom", "angstroms"},
}
_TEXT = (".ecsv", ".csv", ".dat", ".txt", ".res", ".pb", ".tsv")
_SUFFIXES = (*_TEXT, ".fits", ".fit", ".h5", ".hdf5")


class Filters(Model, eqx.Module):
    """Photon-counting passbands. `read_filters` makes them.

    Attributes:
        names: The filters, in the order of the magnitudes.
        curves: Their responses, as a table over `filter` and `wavelength` (Å).
    """

    _kind: ClassVar[str] = "filters"

    names: tuple[str, ...] = eqx.field(static=True)
    curves: Table
    _reference: Array  # each filter's integral of a source of magnitude zero
    _support: Array  # the wavelengths between which each responds

    def __call__(self, wavelength: Any, flux: Any, redshift: Any = 0.0) -> Array:
        """The AB magnitude in each filter, along the last dimension.

        Nothing is resampled: `wavelength * flux` and the responses are each taken as straight
        between their own points, and their product is integrated exactly. A filter that reaches
        beyond the spectrum gives NaN.

        Args:
            wavelength: Ascending rest wavelengths, in Å.
            flux: Erg/s/cm²/Å at those wavelengths, with any leading dimensions.
            redshift: Multiplies wavelengths and divides fluxes by 1 + z, which leaves the
                distance to you: add the distance modulus. It broadcasts with the spectra.
        """
        wavelength = as_edges(wavelength, "Angstrom", "wavelength")
        flux = as_float(flux, "flux", "erg / (s cm2 Angstrom)")
        if flux.shape[-1:] != wavelength.shape:
            raise TableError(
                f"there are {len(wavelength)} wavelengths, but flux has shape {flux.shape}"
            )
        return _magnitudes(self, wavelength, flux, positive(redshift, "redshift", above=-1))

    @property
    def attrs(self) -> dict[str, Any]:
        """Where the curves came from."""
        return self.curves.attrs

    def __repr__(self) -> str:
        return f"Filters({listing(self.names, 8)})"

    def _parts(self) -> dict[str, Any]:
        arrays = {"reference": self._reference, "support": self._support}
        return {"names": list(self.names), "curves": self.curves, **arrays}

    @classmethod
    def _from_parts(cls, parts: dict[str, Any]) -> Self:
        arrays = (to_device(cast(np.asarray(parts[n]), n)) for n in ("reference", "support"))
        return cls(tuple(parts["names"]), parts["curves"], *arrays)


@compiled
def _magnitudes(filters: Filters, wavelength: Array, flux: Array, redshift: Array) -> Array:
    curves = filters.curves.at(filter=list(filters.names))
    wavelength, reference, (blue, red) = (
        array.astype(float_dtype())
        for array in (wavelength, filters._reference, filters._support.T)
    )
    rounding = 4 * float(np.finfo(np.float32).eps)

    def one(flux: Array, redshift: Array) -> Array:
        observed = wavelength * (1 + redshift)
        # A redshift leaves wavelength * flux unchanged.
        ratio = curves.integrate_product(observed, wavelength * flux) / reference
        covered = (observed[0] <= blue * (1 + rounding)) & (observed[-1] >= red * (1 - rounding))
        bright = covered & (ratio > 0)
        magnitudes = -2.5 * jnp.log10(jnp.where(bright, ratio, 1))
        magnitudes = jnp.where(covered & (ratio == 0), jnp.inf, magnitudes)
        return jnp.where(covered & (ratio >= 0), magnitudes, jnp.nan)

    return over_batch(one, [flux], [redshift])


def read_filters(
    path: Any, names: str | Sequence[str] | None = None, *, unit: Any = "Angstrom", **options: Any
) -> Filters:
    """Read filter curves. `filters(wavelength, flux, redshift=0.0)` gives AB magnitudes.

    A curve is a wavelength column beside a response, transmission or throughput column, or else
    a table of two columns. Responses count photons, as speclite's and most surveys' do.

    Args:
        path: A file, a folder or a list of files, or a mapping from a name to a file. A filter
            is named after its file, or after its group or HDU where a file holds several.
        names: The filters to keep, in the order wanted. By default all of them.
        unit: The unit of the wavelengths in files that state none.
        **options: `layout` and `attrs`, as for `from_rows`.

    Raises:
        TableError: A file holds no curve, two filters share a name, or a name is unknown.
        FileNotFoundError: There is no such file.
    """
    if options.keys() - {"layout", "attrs"}:
        raise TableError(f"filters take the options 'layout' and 'attrs', not {listing(options)}")
    files = _files(path)
    curves: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    for label, file in files:
        found = _read(file, str(unit))
        for part, curve in found.items():
            name = label if len(found) == 1 else part if len(files) == 1 else f"{label}/{part}"
            if name in curves:
                raise TableError(f"two filters are called {name!r}: pass a mapping of name to file")
            curves[name] = curve
    names = list(curves) if names is None else [names] if isinstance(names, str) else list(names)
    unknown = [name for name in names if name not in curves]
    if unknown or not names:
        raise TableError(f"no filter is called {listing(unknown)}: there are {listing(curves)}")
    source = os.path.commonpath([file.absolute() for _, file in files])
    options["attrs"] = {"source": source} | dict(options.get("attrs") or {})
    rows = {name: {"wavelength": curves[name][0], "response": curves[name][1]} for name in names}
    table = from_rows(
        rows,
        ["filter", "wavelength"],
        "response",
        outside={"wavelength": 0.0},
        units={"wavelength": "Angstrom"},
        **options,
    )
    reference, support = zip(*(_calibration(name, *curves[name]) for name in names), strict=True)
    return Filters._from_parts(
        {"names": names, "curves": table, "reference": reference, "support": support}
    )


def _files(path: Any) -> list[tuple[str, Path]]:
    if isinstance(path, Mapping):
        files = [(str(name), as_path(file)) for name, file in path.items()]
    else:
        one = isinstance(path, str | os.PathLike) or not np.iterable(path)
        paths = [file for entry in ([path] if one else path) for file in _within(as_path(entry))]
        files = [
            (
                _unzipped(file).stem
                if _unzipped(file).suffix.lower() in _SUFFIXES
                else _unzipped(file).name,
                file,
            )
            for file in paths
        ]
    if not files:
        raise TableError(f"there are no filter files in {path}")
    return files


def _unzipped(file: Path) -> Path:
    return Path(file.name.removesuffix(".gz"))


def _within(path: Path) -> list[Path]:
    if not path.is_dir() or path.suffix == ".zarr":
        return [path]
    files = (file for file in path.iterdir() if _unzipped(file).suffix.lower() in _SUFFIXES)
    return sorted((f for f in files if f.name[0] != "."), key=lambda f: natural_order(f.name))


def _read(file: Path, unit: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    def curves(columns: list[str] | None) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        with open_tree(file, Budget(), columns) as root:
            found = dict(_curves(root, unit))
            if not found:
                raise TableError("it has no wavelength column beside a response column")
            return found

    try:
        return curves(None)
    except TableError as error:
        if "names=" not in str(error):
            raise
        return curves(["wavelength", "response"])  # a text file with no header


def _curves(root: Node, unit: str) -> Iterator[tuple[str, tuple[np.ndarray, np.ndarray]]]:
    for node in root.walk():
        vectors = {name.lower(): f for name, f in node.fields.items() if f.is_vector and f.numeric}
        x, y = (
            next((n for n in known if n in vectors), None) for known in (_WAVELENGTHS, _RESPONSES)
        )
        if len(vectors) == 2 and (x or y or node is root):
            x = x or next(name for name in vectors if name != y)
            y = next(name for name in vectors if name != x)
        if x and y:
            stated = vectors[x].unit or _unit_in_name(x) or unit
            stated = "Angstrom" if stated.lower() in ("angstrom", "angstroms") else stated
            wavelength = np.asarray(vectors[x].read(), np.float64)
            yield (
                node.path,
                (
                    convert(wavelength, stated, "Angstrom", repr(x)),
                    np.asarray(vectors[y].read(), np.float64),
                ),
            )


def _unit_in_name(name: str) -> str | None:
    """The unit of a column called `wave_nm` or `wavelength (microns)`."""
    words = re.findall(r"[^\W\d_]+", name)
    return next((unit for unit, known in _UNIT_WORDS.items() if known.intersection(words)), None)


def _calibration(name: str, x: np.ndarray, y: np.ndarray) -> tuple[float, tuple[float, float]]:
    """A filter's exact integral of an AB source, and the range in which it responds."""
    order = np.argsort(x, kind="stable")
    x, y = x[order], y[order]
    if len(x) < 2 or not x[0] > 0 or not np.isfinite(y).all():
        raise TableError(
            f"filter {name!r} needs finite responses at two or more positive wavelengths"
        )
    growth = np.diff(x) / x[:-1]
    logs = np.log1p(growth)
    rising = 1 - np.divide(logs, growth, out=np.ones_like(logs), where=growth > 0)
    reference = _AB * np.sum(y[:-1] * logs + np.diff(y) * rising)
    if not reference > 0:
        raise TableError(f"filter {name!r} transmits nothing")
    live = np.flatnonzero(y)
    return reference, (x[max(live[0] - 1, 0)], x[min(live[-1] + 1, len(x) - 1)])
