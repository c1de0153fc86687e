"""`tabulate_model`."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np

from tabulax._base.arrays import as_array
from tabulax._base.errors import TableError, listing
from tabulax._base.types import ArrayLike, PathLike, ScaleOption
from tabulax._base.units import convert, in_unit, unit_of
from tabulax._build.tabulate import tabulated
from tabulax._build.tabulation import Tolerance
from tabulax._ops.edges import as_edges
from tabulax.astro._base import with_counts_of
from tabulax.astro._xray.table_model import KINDS, SPECTRUM_UNITS, TableModel


def tabulate_model(
    fn: Callable[..., ArrayLike],
    edges: ArrayLike,
    ranges: Mapping[str, ArrayLike],
    kind: str = "additive",
    *,
    scale: ScaleOption = "linear",
    rtol: float = 1e-3,
    atol: float = 0,
    max_calls: int = 10_000,
    executor: Executor | None = None,
    cache: PathLike | None = None,
) -> TableModel:
    """Make a differentiable table model of a spectral code, to a measured error.

    Args:
        fn: It is called as `fn(edges, **point)`, at a redshift of 0 and a norm of 1. It returns
            photons/cm²/s in each bin or, for a model that is not additive, a factor for each.
            A Quantity is converted.
        edges: The increasing edges of the table's bins, in keV. Make them finer than the
            instrument's resolution, and cover its band at any redshift that you will fit.
        ranges: Each parameter's `(low, high)`.
        kind: `"additive"`, `"multiplicative"`, or `"exponential"` for optical depths.
        scale: As for `tabulax.tabulate`. Spectra that are positive throughout are on a log scale,
            unless it has `{"values": "linear"}`.
        rtol: The relative tolerance in each bin.
        atol: The absolute tolerance in each bin, which a spectrum needs if it comes near zero.
        max_calls: As for `tabulax.tabulate`.
        executor: As for `tabulax.tabulate`.
        cache: As for `tabulax.tabulate`.

    Returns:
        The model, with the `"error"` on its own bins and the number of `"calls"` in its `attrs`.

    Example:
        >>> def power_law(edges, index):
        ...     return np.diff(edges ** (1 - index)) / (1 - index)
        >>> model = tx.astro.tabulate_model(power_law, [1, 2, 4, 8], {"index": (1.5, 2.5)})
        >>> print(f"{model([1, 4], {'index': 2.0})[0]:.3f}")
        0.750
    """
    if kind not in KINDS:
        raise TableError(f"kind must be one of {listing(KINDS)}, not {kind!r}")
    energies = np.array(in_unit(edges, "keV", "edges"), np.float64)
    as_edges(energies, "keV")
    options = scale, Tolerance(rtol, atol), max_calls, executor, cache
    spectrum = partial(_spectrum, fn, energies, kind)
    spectra = tabulated(spectrum, ranges, *options, prefer_logs=True)
    return TableModel(energies, spectra, kind, attrs=spectra.attrs)


def _spectrum(function: Callable[..., Any], edges: np.ndarray, kind: str, /, **point: float) -> Any:
    spectrum = function(edges.copy(), **point)
    if np.shape(spectrum) != (len(edges) - 1,):
        raise TableError(
            f"it must return one number for each of the {len(edges) - 1} bins, not shape "
            f"{np.shape(spectrum)}"
        )
    unit = unit_of(spectrum)
    if unit is None:
        return spectrum
    target = with_counts_of(unit, SPECTRUM_UNITS[kind]) if kind == "additive" else ""
    return convert(as_array(spectrum, "the spectrum"), unit, target, "the spectrum")
