"""`read_response`: OGIP redistribution matrices and effective areas."""

from typing import Any

import numpy as np

from tabulax._errors import TableError, warn
from tabulax._host import convert, unit_of
from tabulax._io.fits import HDU
from tabulax._io.formats import open_fits
from tabulax._kernels.tiles import Entries
from tabulax._ragged.offsets import row_of_each, spans
from tabulax.astro import _ogip as ogip
from tabulax.astro._response import Block, Response

# Stands for a first edge of zero, where a power law has no finite integral.
LEAST_ENERGY = 1e-10
_CM2 = ("cm2", "cm**2", "cm^2")


def read_response(rmf_path: Any, arf: Any = None, *, time: float | None = None) -> Response:
    """Read an OGIP response (`.rmf`, `.rsp` or `.rsp2`), gzipped or not.

    `response(flux)` turns photons/cm²/s in the bins of `response.edges` into counts/s in each
    channel. Several matrices in one file are summed, each on its own energy bins, unless their
    `TSTART` differs: then they are alternatives. A first edge of 0 keV becomes 1e-10 keV.

    Args:
        rmf_path: The redistribution matrix.
        arf: The effective area's file, which must have the matrix's energy bins.
        time: Chooses the matrix of a time-sliced file, in the seconds of its `TSTART`. Without
            it the first is taken, with a warning.

    Raises:
        TableError: A file is damaged, or the two do not belong together.
        FileNotFoundError: There is no such file.
    """
    with open_fits(rmf_path) as hdus:
        every = ogip.named(hdus, "MATRIX", "SPECRESP MATRIX", "RSP_MATRIX")
        bounds = ogip.named(hdus, "EBOUNDS")[0]
        axes = channel_axes(bounds)
        matrices = _at_time(every, time, rmf_path)
        grids = [ogip.energy_bins(hdu) for hdu in matrices]
        edges = _joint_edges([own for own, _ in grids])
        blocks = [
            Block(_entries(hdu, order, _first_channel(hdu, every, bounds)), _rows_of(edges, own))
            for hdu, (own, order) in zip(matrices, grids, strict=True)
        ]
        attrs = ogip.description(rmf_path, hdus[0], matrices[0])
        attrs |= dict(zip(("TSTART", "TSTOP"), _interval(matrices[0]) or (), strict=False))
        if arf is not None and _holds_area(matrices[0], blocks[0].entries):
            warn(f"{rmf_path} already includes an effective area, which {arf} multiplies again")
    area = np.ones(len(edges) - 1)
    if arf is not None:
        area, attrs["arf"] = _area(arf, edges, rmf_path), str(arf)
    if edges[1] > LEAST_ENERGY:
        edges[0] = edges[0] or LEAST_ENERGY
    return Response._of(axes | {"edges": edges}, area, blocks, attrs)


def channel_axes(bounds: HDU) -> dict[str, np.ndarray]:
    """The number and the energies of each channel of an EBOUNDS extension."""
    e_min, e_max = np.sort([ogip.energies(bounds, "E_MIN"), ogip.energies(bounds, "E_MAX")], axis=0)
    channels = ogip.whole(ogip.scalars(bounds, "CHANNEL"), f"CHANNEL of {bounds}")
    if not len(channels):
        raise TableError(f"{bounds} has no channels")
    return {"channels": channels, "e_min": e_min, "e_max": e_max}


def _interval(hdu: HDU) -> tuple[float, float] | None:
    start, stop = hdu.header.get("TSTART"), hdu.header.get("TSTOP")
    if not isinstance(start, int | float):
        return None
    return start, stop if isinstance(stop, int | float) else np.inf


def _at_time(matrices: list[HDU], time: Any, path: Any) -> list[HDU]:
    """The matrices that hold at one time."""
    slices = sorted(dict(filter(None, map(_interval, matrices))).items())
    if time is None and len(slices) < 2:
        return matrices
    if not slices:
        raise TableError("the matrix has no TSTART, so leave out time=")
    span = f"{slices[0][0]} to {slices[-1][1]} s"
    if time is None:
        warn(
            f"{path} has {len(slices)} time slices, from {span}: "
            "the first is used; choose with time="
        )
        chosen = slices[0][0]
    else:
        # Not through JAX's precision: float32 rounds mission times to many seconds.
        time = float(convert(np.asarray(time), unit_of(time) or "s", "s", "time"))
        holding = [start for start, stop in slices if start <= time <= stop]
        if not holding:
            raise TableError(f"no matrix holds at time={time}: they run from {span}")
        chosen = holding[-1]
    return [hdu for hdu in matrices if hdu.header.get("TSTART", chosen) == chosen]


def _groups(hdu: HDU) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, first channel and length of each run of channels."""
    counts = ogip.whole(ogip.scalars(hdu, "N_GRP"), f"N_GRP of {hdu}")
    first, lengths = (
        ogip.whole(ogip.leading(hdu, name, counts, "N_GRP"), f"{name} of {hdu}")
        for name in ("F_CHAN", "N_CHAN")
    )
    rows = row_of_each(counts)
    for row in rows[lengths < 0][:1]:
        raise TableError(f"N_CHAN is negative in row {row} of {hdu}")
    return rows[lengths > 0], first[lengths > 0], lengths[lengths > 0]


def _first_channel(hdu: HDU, every: list[HDU], bounds: HDU) -> int:
    """The number that F_CHAN gives to the first channel."""
    labels = ogip.scalars(bounds, "CHANNEL")
    if hdu.header.get("DETCHANS", len(labels)) != len(labels):
        raise TableError(
            f"{hdu} has DETCHANS = {hdu.header['DETCHANS']}, but {bounds} has {len(labels)} rows"
        )
    declared = [ogip.tlmin(one, "F_CHAN") for one in (hdu, *every)]
    # Without a keyword of its own, a matrix is numbered as the file's others are.
    groups = [_groups(one) for one in ([hdu] if declared[0] is not None else every)]
    low = min(first.min(initial=2**31) for _, first, _ in groups)
    high = max((first + lengths - 1).max(initial=-1) for _, first, lengths in groups)
    hint = ogip.tlmin(bounds, "CHANNEL")
    candidates = [*declared, hint, labels[0], 1, 0] if declared[0] is None else declared[:1]
    fitting = [int(n) for n in candidates if n is not None and high - len(labels) < int(n) <= low]
    if not fitting:
        numbering = "" if declared[0] is None else f" from TLMIN = {declared[0]}"
        raise TableError(
            f"{hdu} fills channels {low} to {high}, but there are {len(labels)}{numbering}: "
            "correct the TLMIN of its F_CHAN column"
        )
    if fitting[0] not in (*declared, hint, 1) and 1 in fitting:
        warn(
            f"no TLMIN says where the channels of {hdu} start: {fitting[0]} is taken, as in "
            "EBOUNDS, though 1 would also fit. Set the TLMIN of its F_CHAN column"
        )
    return fitting[0]


def _entries(hdu: HDU, order: slice, first_channel: int) -> Entries:
    rows, first, lengths = _groups(hdu)
    height = hdu.header["NAXIS2"]
    per_row = np.bincount(rows, lengths, height).astype(np.int64)
    values = ogip.leading(hdu, "MATRIX", per_row, "N_CHAN")
    rows = np.repeat(rows.astype(np.int32), lengths)
    for row in rows[~np.isfinite(values)][:1]:
        raise TableError(f"MATRIX is not finite in row {row} of {hdu}")
    rows = np.arange(height, dtype=np.int32)[order][rows]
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
    """Whether the header says so and the numbers agree: neither is dependable alone."""
    said = ogip.unit(hdu, "MATRIX") in _CM2 or hdu.header.get("HDUCLAS3") == "FULL"
    return bool(said and np.bincount(entries.rows, entries.values).max(initial=0) > 1.5)


def _area(path: Any, edges: np.ndarray, rmf_path: Any) -> np.ndarray:
    with open_fits(path) as hdus:
        hdu = ogip.named(hdus, "SPECRESP")[0]
        if np.ndim(ogip.column(hdu, "SPECRESP")) > 1:
            raise TableError(f"{hdu} has an area in each row (type II): extract the one you need")
        own, order = ogip.energy_bins(hdu)
        mismatch = f"its energy grid is not that of {rmf_path}"
        if len(own) != len(edges):
            raise TableError(f"{mismatch}: it has {len(own) - 1} bins, not {len(edges) - 1}")
        for edge in np.flatnonzero(~np.isclose(own, edges, 10 * ogip.EDGE_ROUNDING, 1e-8))[:1]:
            raise TableError(f"{mismatch}: edge {edge} is {own[edge]:g} keV, not {edges[edge]:g}")
        area, given = ogip.scalars(hdu, "SPECRESP"), ogip.unit(hdu, "SPECRESP")
        for row in np.flatnonzero(~np.isfinite(area))[:1]:
            raise TableError(f"SPECRESP is not finite in row {row}")
        source = "cm2" if given.lower() in ("", *_CM2) else given
        return convert(area, source, "cm2", "SPECRESP")[order]
