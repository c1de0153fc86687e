"""`read_apec`: AtomDB's spectra of a plasma in collisional equilibrium."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tabulax._base.errors import TableError
from tabulax._base.progress import progress
from tabulax._base.types import PathLike
from tabulax._base.units import in_unit
from tabulax._core.options import check_names
from tabulax._io.formats import as_path, open_fits
from tabulax._io.guards import MemoryLimit
from tabulax.astro._arguments import as_mapping, as_names, refuse_bools
from tabulax.astro._plasma import files
from tabulax.astro._plasma.curves import Curve, add_curves
from tabulax.astro._plasma.model import Plasma
from tabulax.astro._plasma.solar import relative_to_atomdb
from tabulax.astro._plasma.tables import continuum_table, line_table, temperature_table

# A selected energy range is widened by this factor, for the wings of the lines beyond it.
MARGIN = 1.1
_DESCRIPTIVE = ("ORIGIN", "SMODELNAME", "SABUND_SOURCE")
_ALLOWANCES = ("mixed_releases", "other_solar", "empty_extensions", "lost_lines")


def read_apec(
    coco_path: PathLike,
    line_path: PathLike,
    *,
    select: Mapping[str, Any] | None = None,
    solar: str = "angr",
    blend: str = "linear",
    outside: str = "nan",
    allow: str | Sequence[str] = (),
    max_bytes: float | None = None,
) -> Plasma:
    """Read AtomDB's APEC tables, of any version, gzipped or not.

    `plasma(edges, kT=1.0, abundance=0.3, redshift=0.05, velocity=None, norm=1.0)` then gives
    photons/cm²/s in each bin: XSPEC's `apec`, or its `bapec` if `velocity` is a number.

    Args:
        coco_path: The continuum file, `apec_v*_coco.fits`.
        line_path: The line file, `apec_v*_line.fits`.
        select: Ranges in keV to keep, as `{"kT": (0.5, 8), "energy": (0.3, 12)}`. Either end may
            be `None`. The temperatures that bracket the range are kept, and 10% more energy at
            each end. Energies are in the rest frame, so allow for the redshift. Beyond the
            energies kept, the model gives NaN.
        solar: The solar abundances that `abundance` is relative to, by XSPEC's name: `"angr"`,
            `"aspl"`, `"feld"`, `"aneb"`, `"grsa"`, `"wilm"`, `"lodd"`, `"lpgp"` or `"lpgs"`.
        blend: How the spectra of two temperatures are blended. `"linear"` is XSPEC's way.
            `"log"` is PyAtomDB's: each element's log flux in a bin, against log kT.
        outside: What a temperature beyond the grid gives: `"nan"`, or with `"clamp"` the nearest
            end's spectrum, as in XSPEC. The grid is that which `select` has kept.
        allow: Faults of the files to go on despite. `"mixed_releases"`: the two are of different
            releases. `"other_solar"`: their solar abundances, to which `abundance` is relative,
            are not Anders & Grevesse's. `"empty_extensions"`: a temperature has lost its continua
            or its lines. `"lost_lines"`: lines have no wavelength, and are left out.
        max_bytes: The most to read into memory, as for `tabulax.read`.

    Returns:
        The plasma model.

    Raises:
        TableError: A file is damaged, or the two do not belong together.
        FileNotFoundError: There is no such file.

    Example:
        >>> plasma = tx.astro.read_apec(
        ...     "data/apec/apec_excerpt_coco.fits.gz",
        ...     "data/apec/apec_excerpt_line.fits.gz",
        ...     select={"kT": (1, 1.1), "energy": (0.9, 1.1)},
        ... )
        >>> plasma([0.9, 1.0, 1.1], kT=1.05).shape
        (2,)
    """
    _check_choice("blend", blend, ("linear", "log"))
    _check_choice("outside", outside, ("nan", "clamp"))
    select = as_mapping(select, "select")
    check_names("select", select, ["kT", "energy"])
    for name, wanted in select.items():
        refuse_bools(wanted, f"the selection on {name!r}")
    allow = as_names(allow, "allow")
    check_names("allow", allow, _ALLOWANCES)
    ratios = relative_to_atomdb(solar)
    band = _band(select.get("energy", (None, None)))

    limit = MemoryLimit(max_bytes)
    with open_fits(coco_path, limit) as hdus:
        every, extensions = files.by_temperature(hdus)
        kept = _temperatures_kept(every, select.get("kT", (None, None)))
        band = _overlap(band, files.energy_range(hdus))
        files.check_solar(hdus, allow if solar == "angr" else ())
        continua = [
            [_joined(curves, band) for curves in files.continua(extensions[node], allow)]
            for node in progress(kept, "reading continua")
        ]
        if "energy" in select and all(len(x) < 2 for elements in continua for x, _ in elements):
            raise TableError(f"there is no emission from {band[0]:g} to {band[1]:g} keV")
        attrs = {"source": str(coco_path), "lines": str(line_path), "solar": solar}
        attrs |= {key: str(hdus[0].header[key]) for key in _DESCRIPTIVE if key in hdus[0].header}
        origin = files.provenance(hdus)
    with open_fits(line_path, limit) as hdus:
        own, extensions = files.by_temperature(hdus)
        if own.shape != every.shape or not np.allclose(own, every, rtol=1e-5, atol=0):
            raise TableError(
                f"its {len(own)} temperatures are not the {len(every)} of {coco_path}: "
                "use the two files of one release"
            )
        if "mixed_releases" not in allow:
            _check_same_release(origin, files.provenance(hdus), coco_path, line_path)
        files.check_solar(hdus, allow)
        if "empty_extensions" not in allow:
            files.check_line_counts(hdus, every[kept], [extensions[node] for node in kept])
        band = _overlap(band, files.energy_range(hdus))
        lines = [_within(files.lines(extensions[node], allow), band) for node in kept]

    if solar != "angr":
        continua = [[(x, y * r) for (x, y), r in zip(own, ratios, strict=True)] for own in continua]
        lines = [own._replace(flux=own.flux * ratios[own.element - 1]) for own in lines]
    kT = every[kept]
    return Plasma(
        continuum_table(kT, continua),
        line_table(kT, lines),
        temperature_table(kT, blend, outside),
        blend=blend,
        band=band,
        attrs=attrs,
    )


def _check_choice(name: str, given: Any, choices: tuple[str, str]) -> None:
    if not isinstance(given, str) or given not in choices:
        raise TableError(f"{name} must be {choices[0]!r} or {choices[1]!r}, not {given!r}")


def _check_same_release(
    coco: Mapping[str, Any], line: Mapping[str, Any], coco_path: Any, line_path: Any
) -> None:
    """Releases share their temperatures, but not which lines go into the pseudo-continuum."""
    pairs = {key: (coco[key], line[key]) for key in coco if key in line}
    versions = [re.search(r"_v(\d+(\.\d+)+)", as_path(p).name) for p in (coco_path, line_path)]
    if not pairs.keys() - {"SABUND_SOURCE"} and versions[0] and versions[1]:
        pairs["the version in the name"] = versions[0][1], versions[1][1]
    for key, (first, second) in pairs.items():
        if first != second:
            raise TableError(
                f"{key} is {first!r} in the coco file but {second!r} in the line file, so lines "
                "may be missed or counted twice: use the two files of one release, or pass "
                "allow='mixed_releases'"
            )


def _temperatures_kept(kT: np.ndarray, wanted: Any) -> np.ndarray:
    return np.argmax(np.asarray(temperature_table(kT).select(kT=wanted).values), axis=1)


def _band(wanted: Any) -> tuple[float, float]:
    what = "the selection on 'energy'"
    ends = list(wanted) if isinstance(wanted, tuple | list) or np.ndim(wanted) else []
    ends = [end if end is None else in_unit(end, "keV", what) for end in ends]
    if len(ends) != 2 or any(e is not None and (e.ndim or e.dtype.kind not in "iuf") for e in ends):
        raise TableError(f"{what} must be a range (low, high) in keV, not {wanted!r}")
    low = -np.inf if ends[0] is None or ends[0] <= 0 else float(ends[0])
    high = np.inf if ends[1] is None else float(ends[1])
    if not max(low, 0) < high:
        raise TableError(f"{what} must run from low to high, not from {low:g} to {high:g}")
    return low / MARGIN, high * MARGIN


def _overlap(band: tuple[float, float], held: tuple[float, float]) -> tuple[float, float]:
    low, high = max(band[0], held[0]), min(band[1], held[1])
    if low >= high:
        raise TableError(f"the selection misses the file's {held[0]:g} to {held[1]:g} keV")
    return low, high


def _joined(curves: list[Curve], band: tuple[float, float]) -> Curve:
    """An element's continuum and pseudo-continuum as one, on the knots that bracket the band."""
    x, y = add_curves([curves])
    first = max(np.searchsorted(x, band[0], side="right") - 1, 0)
    inside = slice(first, np.searchsorted(x, band[1]) + 1)
    return x[inside], y[inside]


def _within(lines: files.LineList, band: tuple[float, float]) -> files.LineList:
    kept = (lines.energy >= band[0]) & (lines.energy <= band[1])
    return files.LineList(*(column[kept] for column in lines))
