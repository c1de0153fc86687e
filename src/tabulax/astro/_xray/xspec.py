"""`read_table_model`: XSPEC's additive, multiplicative and exponential tables (OGIP 92-009)."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tabulax._arrays import Ragged
from tabulax._base.errors import TableError, listing, warn
from tabulax._base.offsets import offsets_of
from tabulax._base.types import PathLike
from tabulax._build import from_grid
from tabulax._core.options import by_name, unit_names
from tabulax._io.formats import open_fits
from tabulax._io.formats.fits import HDU
from tabulax._io.guards import MemoryLimit
from tabulax.astro import _arguments as arguments
from tabulax.astro._xray import ogip
from tabulax.astro._xray.paramval import row_order
from tabulax.astro._xray.table_model import GAP_BINS, TableModel

_SPELLINGS = {
    "additive": ("additive", "add", "atable"),
    "multiplicative": ("multiplicative", "mul", "mtable"),
    "exponential": ("exponential", "exp", "etable"),
}
_PRIORS = ("INITIAL", "MINIMUM", "BOTTOM", "TOP", "MAXIMUM")
_OPTIONS = ("method", "outside", "scale", "units", "attrs")


def read_table_model(
    path: PathLike,
    kind: str | None = None,
    *,
    xflt: int | str | None = None,
    paramval: bool = True,
    max_bytes: float | None = None,
    **options: Any,
) -> TableModel:
    """Read an XSPEC table model.

    `model(edges, parameters, redshift=0.0, escale=1.0, norm=1.0)` evaluates it as XSPEC does, and
    `model.names`, `model.bounds` and `model.initial` describe its parameters.

    Args:
        path: The table's file, gzipped or not.
        kind: `"additive"`, `"multiplicative"` or `"exponential"` (or `"add"`, `"mul"`, `"exp"`).
            By default the header's `ADDMODEL` decides, which cannot say exponential.
        xflt: Where each node has several spectra (`NXFLTEXP`), the one to use: its `XFXPnnnn`
            expression, or its position from 0.
        paramval: Whether `PARAMVAL` says which node each spectrum is for. If not, the rows' order
            does, as in XSPEC: the last parameter changes fastest.
        max_bytes: The most to read into memory, as for `tabulax.read`: 4 GiB by default.
        **options: `method`, `outside` and `scale` for the interpolated parameters, and `units`
            and `attrs`, as for `from_grid`. The defaults are XSPEC's, with NaN off the grid.

    Returns:
        The model.

    Raises:
        TableError: The file is damaged or ambiguous, or is not a table model.
        FileNotFoundError: There is no such file.

    Example:
        >>> tx.astro.read_table_model("data/examples/powerlaw.mod").bounds
        {'index': (1.0, 3.0)}
    """
    unknown = [name for name in options if name not in _OPTIONS]
    if unknown:
        raise TableError(f"{listing(unknown)} is not among the options {listing(_OPTIONS)}")
    paramval = arguments.boolean(paramval, "paramval")

    with open_fits(path, MemoryLimit(max_bytes)) as hdus:
        header = hdus[0].header
        listed, energies, stored = (
            ogip.extensions(hdus, name)[0] for name in ("PARAMETERS", "ENERGIES", "SPECTRA")
        )
        kind = _kind(hdus[0], kind)
        names = _names(listed)
        grids, logged = _grids(listed, stored, names)
        additional = [name for name in names if name not in grids]
        bins = ogip.energy_bins(energies)
        rows = _rows(stored, names, grids, _choice(header, xflt), paramval)
        spectra = _spectra(stored, rows, len(additional), bins)

        units = {}
        if ogip.has(listed, "UNITS"):
            units = dict(zip(names, _texts(listed, "UNITS"), strict=True))
        units |= unit_names(options.pop("units", None), names)
        steps = ogip.scalars(listed, "DELTA")
        parts: dict[str, Any] = {
            "kind": kind,
            "names": names,
            "frozen": [name for name, step in zip(names, steps, strict=True) if step <= 0],
            "units": units,
            "additional": additional,
            "edges": bins.edges,
            "limits": [_number(header, key, 1.0) for key in ("LOELIMIT", "HIELIMIT")],
            "priors": _priors(listed, names, grids),
            "attrs": _attrs(path, hdus[0], bins, options.pop("attrs", None)),
        }
        return TableModel(**parts, **_table(grids, logged, spectra, options, path))


def _attrs(path: Any, primary: HDU, bins: ogip.Bins, given: Any) -> dict[str, Any]:
    attrs = ogip.description(path, primary)
    for key in ("MODLNAME", "MODLUNIT", "REDSHIFT", "ESCALE"):
        if primary.header.get(key) is not None:
            attrs[key] = primary.header[key]
    if len(bins.gaps):
        attrs[GAP_BINS] = bins.gaps.tolist()
    if given is None:
        return attrs
    if not isinstance(given, Mapping) or GAP_BINS in given:
        raise TableError(f"attrs= takes a mapping, without the key {GAP_BINS!r}, not {given!r}")
    return attrs | dict(given)


def _kind(primary: HDU, asked: str | None) -> str:
    if asked is not None:
        for kind, spellings in _SPELLINGS.items():
            if str(asked).lower() in spellings:
                return kind
        raise TableError(f"kind must be one of {listing(_SPELLINGS)}, not {asked!r}")
    declared = ogip.keyword(primary, "ADDMODEL")
    if declared in ("T", "TRUE", "1"):
        return "additive"
    if declared in ("F", "FALSE", "0"):
        return "multiplicative"
    raise TableError(
        f"no ADDMODEL of T or F says what it holds: pass kind= as one of {listing(_SPELLINGS)}"
    )


def _number(header: Any, key: str, default: float) -> float:
    try:
        return default if header.get(key) is None else float(header[key])
    except ValueError:
        raise TableError(f"{key} must be a number, not {header[key]!r}") from None


def _texts(hdu: HDU, name: str) -> list[str]:
    return [str(text).strip() for text in np.ravel(hdu.column(name))]


def _names(listed: HDU) -> list[str]:
    names: list[str] = []
    for number, name in enumerate(_texts(listed, "NAME"), 1):
        if not name or name in names:
            warn(f"parameter {number} has no name of its own, so it is called '{name}_{number}'")
            name = f"{name}_{number}"
        names.append(name)
    return names


def _grids(listed: HDU, stored: HDU, names: list[str]) -> tuple[dict[str, np.ndarray], list[str]]:
    """The knots of each interpolated parameter, and which of those are logarithmic."""
    methods, counts = (ogip.whole(ogip.scalars(listed, n), n) for n in ("METHOD", "NUMBVALS"))
    columns = sum(name.upper().startswith("ADDSP") for name in stored.fields)
    interpolated = _number(listed.header, "NINTPARM", len(names) - columns)
    expected = int(_number(listed.header, "NADDPARM", len(names) - interpolated))
    additional = (methods < 0) | (counts == 0)
    if additional.sum() < expected:
        additional[np.flatnonzero(~additional)[additional.sum() - expected :]] = True
    counts = np.where(additional, 0, counts)
    rows = np.split(ogip.leading(listed, "VALUE", counts, "NUMBVALS"), offsets_of(counts)[1:-1])
    grids = {name: row for name, row in zip(names, rows, strict=False) if len(row)}
    for name, method in zip(names, methods, strict=True):
        if name in grids and method > 1:
            raise TableError(f"parameter {name!r} has METHOD = {method}, which must be 0 or 1")
    return grids, [n for n, method in zip(names, methods, strict=True) if n in grids and method]


def _choice(header: Any, xflt: int | str | None) -> tuple[int, int]:
    """Which of each node's spectra to read, and how many each has."""
    count = max(int(_number(header, "NXFLTEXP", 1)), 1)
    known = [str(header.get(f"XFXP{n:04d}", "")).strip() for n in range(1, min(count, 9999) + 1)]
    if xflt is None and count == 1:
        return 0, 1
    if isinstance(xflt, str):
        if xflt.strip() and known.count(xflt.strip()) == 1:
            return known.index(xflt.strip()), count
    elif xflt is not None and 0 <= arguments.integer(xflt, "xflt") < count:
        return int(xflt), count
    raise TableError(
        f"NXFLTEXP gives each node {count} spectra: choose with xflt=, by position from 0 or "
        f"among {listing(known)}"
    )


def _rows(
    stored: HDU,
    names: list[str],
    grids: dict[str, np.ndarray],
    choice: tuple[int, int],
    paramval: bool,
) -> np.ndarray:
    """The row that holds each node's spectrum, in the shape of the grid."""
    chosen, count = choice
    shape, height = tuple(map(len, grids.values())), stored.header["NAXIS2"]
    if height != math.prod(shape) * count:
        raise TableError(
            f"{stored} has {height} rows, but the parameters' grid of shape "
            f"{shape} needs {math.prod(shape) * count}"
        )
    rows = row_order(stored, names, grids, count) if paramval else np.arange(height)
    return rows[chosen::count].reshape(shape)


def _spectra(stored: HDU, rows: np.ndarray, additional: int, bins: ogip.Bins) -> np.ndarray:
    """By node, the spectrum and its additional terms."""
    count = len(bins.of_row)
    # A gap gets the first bin's value, which suits any scale. The model never uses it.
    columns = np.zeros(len(bins.edges) - 1, np.int64)
    columns[bins.of_row] = np.arange(count)
    terms = []
    for name in ["INTPSPEC", *(f"ADDSP{n:03d}" for n in range(1, additional + 1))]:
        cells = stored.column(name)
        ragged = isinstance(cells, Ragged)
        if np.any((np.asarray(cells.lengths) if ragged else cells[0].size) != count):
            raise TableError(f"each {name} must have a number for each of the {count} energy bins")
        values = np.asarray(cells.values if ragged else cells).reshape(-1, count)
        terms.append(values[rows[..., None], columns])
    return np.stack(terms, axis=-2)


def _priors(listed: HDU, names: list[str], grids: Mapping[str, np.ndarray]) -> np.ndarray:
    rows = np.column_stack([ogip.scalars(listed, name) for name in _PRIORS]).astype(np.float64)
    for name, row in zip(names, rows, strict=True):
        if name in grids:
            row[:] = np.clip(row, grids[name].min(), grids[name].max())
        row[2:4] = np.clip(row[2:4], row[1], row[4])
    return rows


def _table(
    grids: dict[str, np.ndarray], logged: list[str], spectra: np.ndarray, options: Any, path: Any
) -> dict[str, Any]:
    scale = dict.fromkeys(logged, "log")
    scale |= by_name("scale", options.pop("scale", None), grids, [*grids, "values"])
    knots, linear_below = {}, {}
    for depth, (name, grid) in enumerate(grids.items()):
        repeated = len(np.unique(grid)) < len(grid)
        if scale.get(name) == "log" and not grid.any():
            del scale[name]
        elif scale.get(name) == "log" and grid.min() == 0:
            second = grid[grid > 0].min()
            warn(f"{path}: the log grid of {name!r} starts at 0, so it is linear up to {second:g}")
            grid, linear_below[name] = np.where(grid == 0, second / 2, grid), float(second)
        if repeated:
            warn(f"{path}: the grid of {name!r} repeats a value, which is taken as a jump")
            grid = grid if depth == len(grids) - 1 else _separate_repeats(grid)
        knots[name] = grid
    if not knots:
        knots, spectra = {"": np.zeros(1)}, spectra[None]
    outside = by_name("outside", options.get("outside"), knots, knots).values()
    if spectra.shape[-2] > 1 and any(isinstance(fill, float) and fill for fill in outside):
        raise TableError(
            "a number for outside= would fill each additional parameter's term too: "
            "use 0, 'nan', 'clamp' or 'extrapolate'"
        )
    return {
        "spectra": from_grid(knots, spectra, scale=scale, **options),
        "linear_below": linear_below,
    }


def _separate_repeats(grid: np.ndarray) -> np.ndarray:
    """Repeated knots moved just apart, since only a table's last axis may jump."""
    grid, step = grid.astype(np.result_type(grid, np.float32)), 4 * np.finfo(np.float32).eps
    for k in np.flatnonzero(grid[:-1] == grid[1:])[::-1]:
        grid[k] = grid[k + 1] - step * (abs(grid[k + 1]) or step * (np.ptp(grid) or 1))
    return grid
