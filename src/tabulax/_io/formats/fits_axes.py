"""The axes of a FITS image, from astropy.wcs and IRAF's conventions."""

import io
import re
from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from tabulax._base.errors import TableError
from tabulax._base.units import convert
from tabulax._io.guards import MemoryLimit, decoding, quietly
from tabulax._io.tree import Field

_PLACING = re.compile(r"(?:CRVAL|CDELT|CD|PS)(\d+)(?:_\d+)?")


def image_axes(
    header: Any, shape: tuple[int, ...], content: np.ndarray, limit: MemoryLimit
) -> tuple[tuple[str | None, ...], dict[str, Field]]:
    """Give each dimension's name, and the axes by name. One that no keyword places has none."""
    placed = {int(key[1]) for key in map(_PLACING.fullmatch, header) if key}
    types = {n: str(header.get(f"CTYPE{n}", "")).strip() for n in range(len(shape), 0, -1)}
    uses = Counter(types.values())
    dims: list[str | None] = []
    coords = {}
    for (number, kind), size in zip(types.items(), shape, strict=True):
        name = kind if kind and uses[kind] == 1 else f"axis{number}"
        fault = _fault(header, number, kind)
        dims.append(name if number in placed or fault else None)
        if dims[-1] is None:
            continue
        iraf = re.search(r"units=(\S+)", str(header.get(f"WAT{number}_001", "")))
        unit = str(header.get(f"CUNIT{number}", iraf[1] if iraf else "")).strip()
        load = partial(_knots, header, shape, number, content, limit)
        aliases = (f"axis{number}", kind, kind[:4].rstrip("-") if kind[4:5] == "-" else kind)
        details: dict[str, Any] = {"unit": unit, "aliases": aliases, "fault": fault}
        coords[name] = Field((size,), np.dtype(float), load, dims=(name,), **details)
    return tuple(dims), coords


def _is_dispersion(header: Any, number: int) -> bool:
    return bool(number == header.get("DISPAXIS", 1))


def _fault(header: Any, number: int, kind: str) -> str:
    cards = filter(re.compile(rf"(CRVAL|CDELT|CRPIX|CD|PC){number}(_\d+)?").fullmatch, header)
    words = [key for key in cards if not isinstance(header[key], int | float)]
    if words:  # which astropy would take as absent
        keyword = f"{words[0]} = {header[words[0]]!r}, text in place of a number"
    elif kind == "MULTISPE" or "multispec" in str(header.get("WAT0_001", "")):
        keyword = "WAT2_001, IRAF's multispec"
    elif header.get("DC-FLAG", 0) not in (-1, 0, 1) and _is_dispersion(header, number):
        keyword = f"DC-FLAG = {header['DC-FLAG']}"
    else:
        return ""
    return f"axis {number} is set by {keyword}, which is not read: give its knots to tx.from_grid"


def _knots(
    header: Any,
    shape: tuple[int, ...],
    number: int,
    content: np.ndarray,
    limit: MemoryLimit,
    rows: np.ndarray | None,
) -> np.ndarray:
    from astropy.io import fits
    from astropy.wcs import WCS

    header, kind = header.copy(), str(header.get(f"CTYPE{number}", ""))
    size, what = shape[-number], f"axis {number} ({kind.strip() or 'of no CTYPE'})"
    limit.check(64 * size * len(shape), what)
    # wcslib would go through SI units and back, and move the knots by a rounding step. AIPS's
    # FELO is linear in frequency, so its velocities do need their unit.
    unit = header.get(f"CUNIT{number}", "")
    if kind[4:].strip() in ("", "-LOG", "-LSR", "-HEL", "-OBS") and kind[:4] != "FELO":
        unit = ""
        header.remove(f"CUNIT{number}", ignore_missing=True)
    tabulated = any(str(header.get(f"CTYPE{n + 1}")).endswith("-TAB") for n in range(len(shape)))
    limit.check(len(content) * tabulated, what)
    with decoding(f"the WCS of {what}"), quietly():
        wcs = WCS(header, fits.open(io.BytesIO(content.data)) if tabulated else None)
        # Along the axis at the image's two far edges, and through its middle.
        pixels = np.zeros((3, size, wcs.naxis))
        pixels[..., : len(shape)] = np.outer([0, 0.5, 1], np.subtract(shape[::-1], 1))[:, None, :]
        pixels[..., number - 1] = np.arange(size)
        world = wcs.all_pix2world(pixels.reshape(-1, wcs.naxis), 0)[:, number - 1].reshape(3, size)
    knots = world[1]
    if not np.allclose(world, knots, rtol=1e-12, atol=1e-9 * np.ptp(knots) / size):
        raise TableError(
            f"{what} changes along the other axes, as its CTYPE, PC, CD or CROTA say, so it has "
            "no knots: use astropy.wcs with tx.from_points"
        )
    if number - 1 == wcs.wcs.lng and kind.strip().endswith("-CAR"):
        knots = _across_zero(knots)
    if unit:
        knots = convert(knots, str(wcs.wcs.cunit[number - 1]) or unit, unit, what)
    if header.get("DC-FLAG") == 1 and _is_dispersion(header, number) and "-LOG" not in kind:
        knots = 10**knots
    return knots if rows is None else knots[rows]


def _across_zero(longitudes: np.ndarray) -> np.ndarray:
    """Let part of a circle run through 0, or lookups would bridge the sky that it leaves out."""
    unwrapped = np.unwrap(longitudes, period=360)
    if np.ptp(unwrapped) + 1.5 * np.abs(np.diff(unwrapped)).max(initial=0) > 360:
        return longitudes
    return unwrapped - 360 if unwrapped.max() >= 360 else unwrapped
