"""`read_response`: OGIP redistribution matrices and effective areas."""

from typing import Any

import numpy as np

from tabulax._base.errors import TableError
from tabulax._base.offsets import row_of_each, spans
from tabulax._base.types import ArrayLike, PathLike
from tabulax._base.units import convert
from tabulax._io.formats import open_fits
from tabulax._io.formats.fits import HDU
from tabulax._io.guards import MemoryLimit
from tabulax._kernels.block_sparse import Entries
from tabulax.astro import _arguments as arguments
from tabulax.astro._xray import ogip
from tabulax.astro._xray.ogip_paths import Location, parse
from tabulax.astro._xray.response import Component, HostResponse, Response

# Stands for a first edge of zero, where a power law has no finite integral.
MIN_ENERGY = 1e-10
_ENTRY_BYTES = 48  # of working memory


def read_response(
    rmf_path: PathLike,
    arf: PathLike | None = None,
    *,
    time: ArrayLike | None = None,
    first_channel: int | None = None,
    multiply_areas: bool = False,
    max_bytes: float | None = None,
) -> Response:
    """Read an OGIP response (`.rmf`, `.rsp` or `.rsp2`), gzipped or not.

    `response(flux)` turns photons/cm²/s in the bins of `response.edges` into counts/s in each
    channel. Several matrices in one file are summed, each on its own energy bins, unless their
    `TSTART` differs: then they are alternatives. A first edge of 0 keV becomes 1e-10 keV.

    Args:
        rmf_path: The redistribution matrix. `"a.rsp2{2}"` is the second matrix of a file, and
            `"a.rsp2[3]"` the one in HDU 3.
        arf: The effective area's file, which must have the matrix's energy bins. `"a.arf{2}"` is
            the second row of a type II file.
        time: Chooses the matrix of a time-sliced file, in the seconds of its `TSTART`.
        first_channel: The number that `F_CHAN` gives to the first channel, in place of its `TLMIN`.
        multiply_areas: Apply `arf` even though the matrix already includes an effective area.
        max_bytes: The most to read into memory, as for `tabulax.read`.

    Returns:
        The response.

    Raises:
        TableError: A file is damaged or ambiguous, or the two do not belong together.
        FileNotFoundError: There is no such file.

    Example:
        >>> tx.astro.read_response("data/examples/toy.rmf", "data/examples/toy.arf")
        Response(60 energy bins, 30 channels)
    """
    limit = MemoryLimit(max_bytes)
    return Response._from_host(
        host_response(rmf_path, arf, time, limit, first_channel, multiply_areas)
    )


def host_response(
    rmf_path: PathLike,
    arf: PathLike | None,
    time: Any,
    limit: MemoryLimit,
    first_channel: Any = None,
    multiply_areas: Any = False,
) -> HostResponse:
    rmf = parse(rmf_path)
    time = None if time is None else arguments.number(time, "time", "s")
    first_channel = arguments.optional_integer(first_channel, "first_channel")
    if arguments.boolean(multiply_areas, "multiply_areas") and arf is None:
        raise TableError("multiply_areas=True has no effect without arf=")

    with open_fits(rmf.path, limit) as hdus:
        matrices = _at_time(_selected(hdus, rmf), time)
        bounds = ogip.extensions(hdus, "EBOUNDS")[0]
        axes = ogip.channel_axes(bounds)
        grids = [ogip.energy_bins(hdu) for hdu in matrices]
        edges = _joint_edges([bins.edges for bins in grids])
        blocks = []
        for hdu, bins in zip(matrices, grids, strict=True):
            entries = _entries(hdu, bins, _first_channel(hdu, hdus, bounds, first_channel))
            if arf is not None and not multiply_areas and _holds_area(hdu, entries):
                raise TableError(
                    f"{hdu} already includes an effective area, which {arf} would multiply "
                    "again: pass arf=None (arf=False for an observation), or give read_response "
                    "multiply_areas=True to apply both"
                )
            blocks.append(Component(entries, _rows_of(edges, bins.edges)))
        attrs = ogip.description(rmf, hdus[0], bounds, matrices[0])
        attrs |= dict(zip(("TSTART", "TSTOP"), _interval(matrices[0]) or (), strict=False))
    area = np.ones(len(edges) - 1)
    if arf is not None:
        area, attrs["arf"] = _area(parse(arf), edges, rmf, limit), str(arf)
    if edges[1] > MIN_ENERGY:
        edges[0] = edges[0] or MIN_ENERGY
    return HostResponse(axes | {"edges": edges}, area, blocks, attrs)


def _selected(hdus: list[HDU], rmf: Location) -> list[HDU]:
    """The matrices that a file's name selects."""
    matrices = ogip.extensions(rmf.select(hdus), "MATRIX")
    if rmf.item is None:
        return matrices
    if rmf.item > len(matrices):
        raise TableError(f"there is no matrix {{{rmf.item}}}: the last is {{{len(matrices)}}}")
    return [matrices[rmf.item - 1]]


def _interval(hdu: HDU) -> tuple[float, float] | None:
    start, stop = hdu.header.get("TSTART"), hdu.header.get("TSTOP")
    if not isinstance(start, int | float):
        return None
    return start, stop if isinstance(stop, int | float) else np.inf


def _at_time(matrices: list[HDU], time: float | None) -> list[HDU]:
    """The matrices that hold at one time."""
    slices = sorted(dict(filter(None, map(_interval, matrices))).items())
    if time is None and len(slices) < 2:
        return matrices
    if not slices:
        raise TableError("the matrix has no TSTART, so leave out time=")
    span = f"{slices[0][0]} to {slices[-1][1]} s"
    if time is None:
        raise TableError(
            f"it has {len(slices)} time slices, from {span}: choose with time=, "
            "or end the path with {1} for the first matrix"
        )
    holding = [start for start, stop in slices if start <= time <= stop]
    if not holding:
        raise TableError(f"no matrix holds at time={time}: they run from {span}")
    return [hdu for hdu in matrices if hdu.header.get("TSTART", holding[-1]) == holding[-1]]


def _groups(hdu: HDU) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, first channel and length of each run of channels."""
    counts = ogip.whole(ogip.scalars(hdu, "N_GRP"), f"N_GRP of {hdu}")
    first, lengths = (
        ogip.whole(ogip.leading(hdu, name, counts, "N_GRP"), f"{name} of {hdu}")
        for name in ("F_CHAN", "N_CHAN")
    )
    rows = row_of_each(counts)
    if (lengths < 0).any():
        raise TableError(f"N_CHAN is negative in row {rows[lengths < 0][0]} of {hdu}")
    return rows[lengths > 0], first[lengths > 0], lengths[lengths > 0]


def _first_channel(hdu: HDU, hdus: list[HDU], bounds: HDU, given: int | None) -> int:
    """The number that F_CHAN gives to the first channel."""
    labels = ogip.scalars(bounds, "CHANNEL")
    if hdu.header.get("DETCHANS", len(labels)) != len(labels):
        raise TableError(
            f"{hdu} has DETCHANS = {hdu.header['DETCHANS']}, but {bounds} has {len(labels)} rows"
        )
    declared = ogip.tlmin(hdu, "F_CHAN") if given is None else given
    if declared is None:
        # Without a keyword of its own, a matrix is numbered as the file's others are.
        matrices = [one for one in hdus if one is hdu or ogip.is_kind(one, "MATRIX")]
        others = [ogip.tlmin(one, "F_CHAN") for one in matrices]
        # Then as EBOUNDS declares, as in Sherpa. Its labels alone may disagree with the default, 1.
        choices = [others, [ogip.tlmin(bounds, "CHANNEL")], [labels.min(), 1], [0]]
    else:
        matrices, choices = [hdu], [[declared]]

    groups = [_groups(one) for one in matrices]
    low = min(first.min(initial=2**31) for _, first, _ in groups)
    high = max((first + lengths - 1).max(initial=-1) for _, first, lengths in groups)
    for candidates in choices:
        fitting = {
            int(n) for n in candidates if n is not None and high - len(labels) < int(n) <= low
        }
        if len(fitting) > 1:
            raise TableError(
                f"no TLMIN says where F_CHAN of {hdu} starts, and each of {sorted(fitting)} "
                "would fit: choose with first_channel="
            )
        if fitting:
            return fitting.pop()
    numbering = "" if declared is None else f", from {declared}"
    raise TableError(
        f"{hdu} fills channels {low} to {high}, but there are {len(labels)}{numbering}: "
        "if they start at another number, pass it as first_channel="
    )


def _entries(hdu: HDU, bins: ogip.Bins, first_channel: int) -> Entries:
    rows, first, lengths = _groups(hdu)
    per_row = np.bincount(rows, lengths, hdu.header["NAXIS2"]).astype(np.int64)
    hdu.limit.check_work(_ENTRY_BYTES * int(per_row.sum()), f"packing the matrix of {hdu}")
    values = ogip.leading(hdu, "MATRIX", per_row, "N_CHAN")
    values = convert(values, ogip.area_unit(hdu, "MATRIX") or "cm2", "cm2", f"MATRIX of {hdu}")
    rows = np.repeat(rows.astype(np.int32), lengths)
    if not np.isfinite(values).all():
        raise TableError(f"MATRIX is not finite in row {rows[~np.isfinite(values)][0]} of {hdu}")
    rows = bins.of_row.astype(np.int32)[rows]
    columns = spans(first - first_channel, lengths).astype(np.int32)
    return Entries(*(array[values != 0] for array in (rows, columns, values)))


def _joint_edges(grids: list[np.ndarray]) -> np.ndarray:
    """The finest grid's edges, and any of the others' that it lacks."""
    edges, *others = sorted(grids, key=len, reverse=True)
    for other in others:
        above = np.searchsorted(edges, other * (1 - ogip.EDGE_ROUNDING))
        known = np.append(edges, np.inf)[above] <= other * (1 + ogip.EDGE_ROUNDING)
        edges = np.sort(np.concatenate([edges, other[~known]]))
    return edges.copy()


def _rows_of(edges: np.ndarray, own: np.ndarray) -> np.ndarray:
    """The row of a matrix with edges `own` that holds each bin; one past its last, for none."""
    if len(own) == len(edges):
        return np.arange(len(edges) - 1)
    rows = np.searchsorted(own, (edges[1:] + edges[:-1]) / 2, "right") - 1
    return np.where(rows < 0, len(own) - 1, rows)


def _holds_area(hdu: HDU, entries: Entries) -> bool:
    """Whether a matrix includes an effective area. No one label is dependable."""
    has_unit = ogip.area_unit(hdu, "MATRIX") is not None
    is_full = ogip.keyword(hdu, "HDUCLAS3") == "FULL"
    if has_unit and is_full:
        return True
    # A row of probabilities adds up to about 1 at most.
    labelled = has_unit or is_full or hdu.name.upper() == "SPECRESP MATRIX"
    return bool(
        np.bincount(entries.rows, entries.values).max(initial=0) > (1.5 if labelled else 30)
    )


def _area(arf: Location, edges: np.ndarray, rmf: Location, limit: MemoryLimit) -> np.ndarray:
    """An ARF's area in cm² in each bin of `edges`."""
    with open_fits(arf.path, limit) as hdus:
        hdu = ogip.only(ogip.extensions(arf.select(hdus), "SPECRESP"), "effective areas")
        type_two = ogip.is_type_two(hdu, "SPECRESP")
        count = hdu.header["NAXIS2"] if type_two else 1
        item = 1 if arf.item is None and count == 1 else arf.item
        if item is None or item > count:
            raise TableError(
                f"it holds {count} effective areas: end the path in arf= with {{n}}, "
                f"for n from 1 to {count}"
            )
        row = item - 1 if type_two else None
        bins, values = ogip.energy_bins(hdu, row), ogip.vector(hdu, "SPECRESP", row)
        _check_same_edges(bins.edges, edges, rmf)
        if len(values) != len(bins.of_row):
            raise TableError(f"SPECRESP has {len(values)} numbers for {len(bins.of_row)} bins")
        if not np.isfinite(values).all():
            raise TableError(f"SPECRESP is not finite in row {np.isfinite(values).argmin()}")
        unit = ogip.area_unit(hdu, "SPECRESP") or ogip.unit(hdu, "SPECRESP") or "cm2"
        area = np.zeros(len(edges) - 1)
        area[bins.of_row] = convert(values, unit, "cm2", "SPECRESP")
        return area


def _check_same_edges(own: np.ndarray, edges: np.ndarray, rmf: Location) -> None:
    mismatch = f"its energy grid is not that of {rmf}"
    if len(own) != len(edges):
        raise TableError(f"{mismatch}: it has {len(own) - 1} bins, not {len(edges) - 1}")
    same = np.isclose(own, edges, 10 * ogip.EDGE_ROUNDING, 1e-8)
    if not same.all():
        k = same.argmin()
        raise TableError(f"{mismatch}: edge {k} is {own[k]:g} keV, not {edges[k]:g}")
