"""Photoelectric absorption by cold gas: XSPEC's tbabs, phabs and wabs."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tabulax._base import data
from tabulax._base.arrays import is_traced, to_device
from tabulax._base.compiled import compiled
from tabulax._base.derivatives import in_forward_mode
from tabulax._base.errors import TableError, listing
from tabulax._base.precision import float_dtype
from tabulax._base.types import ArrayLike
from tabulax._base.units import in_unit
from tabulax._build import from_grid
from tabulax._io.read.api import read_columns
from tabulax._ops.edges import as_edges
from tabulax._table.table import Table
from tabulax.astro._base import ModelWithAttrs, as_redshift, check_unit, encode_attrs, one_number
from tabulax.astro._xray.quadrature import bin_weights, gauss_rule

NH_UNIT = "1e22 cm-2"
SIGMA_UNIT = "1e-22 cm2"
LOWEST, HIGHEST = 0.01, 1000.0  # keV: each end of a table goes on to here as a power law
TOLERANCE = 1e-6  # of a binned transmission, at any column density
_ORDERS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48)


def absorption(model: str = "tbabs", solar: str = "angr") -> "Absorption":
    """Make a model of photoelectric absorption, from cross-sections tabulated with XSPEC.

    The tables run from 0.1 to 20 keV. Beyond them the cross-section follows a power law with the
    slope of that end, down to 0.01 and up to 1,000 keV, and is constant further out.

    Args:
        model: `"tbabs"`, `"phabs"` or `"wabs"`.
        solar: The solar abundances, by XSPEC's name. `"angr"` is its default, and `read_apec`'s.
            tbabs also has `"aspl"` and `"wilm"`, and phabs `"aspl"`. wabs has only its own.

    Returns:
        The model, a function of `edges`, `nH` and `redshift`.

    Example:
        >>> tbabs = tx.astro.absorption("tbabs", solar="wilm")
        >>> print(np.round(tbabs([1.0, 2.0, 4.0], nH=0.3), 2))
        [0.81 0.96]
    """
    columns = read_columns(data.path("xsect/cross_sections.fits"))
    known = [name.split("_") for name in columns if "_" in name]
    sets = [own for name, own in known if name == model]
    if not sets:
        raise TableError(f"model must be one of {listing(dict(known))}, not {model!r}")
    if solar not in sets:
        raise TableError(f"{model} is tabulated for solar={listing(sets)}, not {solar!r}")
    energy, sigma = (columns[name].astype(float) for name in ("energy", f"{model}_{solar}"))
    below = np.geomspace(LOWEST, energy[0], 200)[:-1]
    above = np.geomspace(energy[-1], HIGHEST, 400)[1:]
    slopes = np.log(sigma[[100, -1]] / sigma[[0, -101]]) / np.log(energy[100] / energy[0])
    low, high = (below / energy[0]) ** slopes[0], (above / energy[-1]) ** slopes[1]
    table = from_grid(
        {"energy": np.concatenate([below, energy, above])},
        np.concatenate([sigma[0] * low, sigma, sigma[-1] * high]),
        units={"energy": "keV"},
    )
    return Absorption(table, attrs={"model": model, "solar": solar})


class Absorption(ModelWithAttrs):
    """The transmission exp(-nH sigma), averaged over bins. `absorption` makes one.

    Args:
        cross_section: A table of sigma over energy in keV, in 1e-22 cm² for each hydrogen atom. The
            transmission is linear between its knots, and constant beyond them.
        attrs: Metadata to keep.

    Example:
        >>> grey = tx.astro.Absorption(tx.from_grid({"energy": [0.1, 10]}, [2.0, 2.0]))
        >>> print(f"{grey([1.0, 2.0], nH=0.5)[0]:.3f}")
        0.368
    """

    _kind: ClassVar[str] = "absorption"

    cross_section: Table

    def __init__(self, cross_section: Table, *, attrs: Mapping[str, Any] | None = None) -> None:
        if not isinstance(cross_section, Table) or np.ndim(cross_section.values) != 1:
            raise TableError("cross_section must be a table of one column over one axis, energy")
        check_unit(cross_section, cross_section.axes[0], "keV", "the energies")
        check_unit(cross_section, cross_section.columns[0], SIGMA_UNIT, "the cross-sections")
        self.cross_section = cross_section.with_options(method="linear", outside="clamp")
        self._attrs = encode_attrs(attrs)

    def __call__(self, edges: ArrayLike, nH: ArrayLike, redshift: ArrayLike = 0.0) -> Array:
        """Compute each bin's mean transmission, which is differentiable in every argument.

        Args:
            edges: The n + 1 non-decreasing edges of n bins, in keV as observed.
            nH: The hydrogen column density, in 1e22 cm⁻².
            redshift: The absorber's redshift.

        Returns:
            The factor by which each bin's flux is multiplied.

        Example:
            >>> print(tx.astro.absorption()([1.0, 2.0], nH=0.0))
            [1.]
        """
        arguments = as_edges(edges, "keV"), one_number(nH, "nH", NH_UNIT), as_redshift(redshift)
        return _transmission(self.cross_section, *arguments)

    def binned(self, edges: ArrayLike, redshift: ArrayLike = 0.0) -> "BinnedAbsorption":
        """Bin the model once, for much faster fits with a frozen redshift.

        Args:
            edges: The edges of the bins, in keV as observed.
            redshift: The absorber's redshift.

        Returns:
            A model of `nH`, which agrees with a call to 1e-6.

        Example:
            >>> tbabs = tx.astro.absorption("tbabs", solar="wilm")
            >>> print(np.round(tbabs.binned([1.0, 2.0, 4.0])(nH=0.3), 2))
            [0.81 0.96]
        """
        edges, redshift = as_edges(edges, "keV"), as_redshift(redshift)
        if is_traced(self, edges, redshift):
            raise TableError(
                "binned needs a fixed model, edges and redshift: call it outside jit, or call the "
                "model itself"
            )
        table = self.cross_section
        knots, sigma = (
            np.asarray(table.knots(table.axes[0]), float),
            np.asarray(table.values, float),
        )
        rest = np.asarray(edges, float) * (1 + float(redshift))
        if not (np.isfinite(rest).all() and (sigma > 0).all()):
            raise TableError("binned needs finite edges and positive cross-sections")
        bins, knot, weight = bin_weights(knots, rest)
        attrs = self.attrs | {"redshift": float(redshift)}
        return BinnedAbsorption(*_shortest_rules(bins, sigma[knot], weight), attrs=attrs)

    def __repr__(self) -> str:
        known = {} if is_traced(self) or self._attrs.ndim > 1 else self.attrs
        return f"Absorption({', '.join(f'{key}={value!r}' for key, value in known.items())})"

    def _parts(self) -> dict[str, Any]:
        return {"cross_section": self.cross_section, "attrs": dict(self.attrs)}


class BinnedAbsorption(ModelWithAttrs):
    """Absorption on fixed bins. `Absorption.binned` makes one.

    Args:
        bins: The bin that each term of a weighted sum belongs to, counted from 0.
        cross_sections: Each term's cross-section, in 1e-22 cm².
        weights: Its share of its bin.
        attrs: Metadata to keep.

    Example:
        >>> grey = tx.astro.BinnedAbsorption([0, 0], [2.0, 2.0], [0.5, 0.5])
        >>> print(f"{grey(nH=0.5)[0]:.3f}")
        0.368
    """

    _kind: ClassVar[str] = "absorption_binned"

    # Cross-sections and weights: two for every bin, and then those that a few bins need besides.
    _pairs: Array
    _rest: Array
    _rest_bins: Array

    def __init__(
        self,
        bins: ArrayLike,
        cross_sections: ArrayLike,
        weights: ArrayLike,
        *,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        bins, shapes = np.asarray(bins), {np.shape(a) for a in (bins, cross_sections, weights)}  # type: ignore[arg-type]
        if len(shapes) > 1 or bins.ndim != 1 or bins.dtype.kind not in "iu" or (bins < 0).any():
            raise TableError("bins, cross_sections and weights must be lists of one length")
        cross_sections = in_unit(cross_sections, SIGMA_UNIT, "cross_sections")
        order = np.argsort(bins, kind="stable")
        bins, terms = bins[order], np.array([cross_sections, weights], float_dtype())[:, order]
        rank = np.arange(len(bins)) - np.searchsorted(bins, bins)
        pairs = np.zeros((2, 2, bins[-1] + 1), terms.dtype)
        pairs[:, rank[rank < 2], bins[rank < 2]] = terms[:, rank < 2]
        rest = terms[:, rank >= 2], bins[rank >= 2].astype(np.int32)
        self._pairs, self._rest, self._rest_bins = to_device((pairs, *rest))
        self._attrs = encode_attrs(attrs)

    def __call__(self, nH: ArrayLike) -> Array:
        """Compute each bin's mean transmission.

        Args:
            nH: The hydrogen column density, in 1e22 cm⁻².

        Returns:
            The factor by which each bin's flux is multiplied.

        Example:
            >>> print(tx.astro.absorption().binned([1.0, 2.0])(nH=0.0).round(5))
            [1.]
        """
        return _binned_transmission(self, one_number(nH, "nH", NH_UNIT))

    def __repr__(self) -> str:
        return f"BinnedAbsorption({self._pairs.shape[-1]} bins)"

    def _parts(self) -> dict[str, Any]:
        bins = np.append(
            np.tile(np.arange(self._pairs.shape[-1], dtype=np.int32), 2), self._rest_bins
        )
        sigma, weights = np.hstack([np.asarray(self._pairs).reshape(2, -1), self._rest])
        return {
            "bins": bins,
            "cross_sections": sigma,
            "weights": weights,
            "attrs": dict(self.attrs),
        }


def _shortest_rules(bins: np.ndarray, sigma: np.ndarray, weight: np.ndarray) -> list[np.ndarray]:
    """Replace each bin's terms by the fewest that give its transmission at every column density."""
    columns = np.geomspace(0.3 / sigma.max(), 10 / sigma.min(), 40)
    terms = []
    for order in _ORDERS:
        numbers, own = np.unique(bins, return_inverse=True)
        logs, weights = gauss_rule(own, np.log(sigma), weight, order)
        exact = [np.bincount(own, weight * np.exp(-nH * sigma)) for nH in columns]
        found = [(weights * np.exp(-nH * np.exp(logs))).sum(axis=0) for nH in columns]
        done = (abs(np.subtract(found, exact)).max(axis=0) < TOLERANCE) | (order == _ORDERS[-1])
        terms.append((np.tile(numbers[done], order), np.exp(logs[:, done]), weights[:, done]))
        bins, sigma, weight = (array[~done[own]] for array in (bins, sigma, weight))
        if not len(bins):
            break
    return [np.concatenate(part, axis=None) for part in zip(*terms, strict=True)]


@compiled
def _transmission(cross_section: Table, *arguments: Array) -> Array:
    edges, nH, redshift = (array.astype(float_dtype()) for array in arguments)
    table = jax.lax.stop_gradient(cross_section).map(lambda sigma: jnp.exp(-nH * sigma))
    edges = edges * jnp.where(redshift > -1, 1 + redshift, jnp.nan)
    widths = jnp.diff(edges)
    means = table.integrate(edges) / jnp.where(widths == 0, 1, widths)
    return jnp.where(widths == 0, table(edges[1:]), means)


@compiled
def _binned_transmission(model: BinnedAbsorption, nH: Array) -> Array:
    return in_forward_mode(_weighted_sums)(model, nH.astype(float_dtype()))


def _weighted_sums(model: BinnedAbsorption, nH: Array) -> Array:
    def transmitted(sigma: Array, weights: Array) -> Array:
        return weights.astype(nH.dtype) * jnp.exp(-nH * sigma.astype(nH.dtype))

    pairs = transmitted(*model._pairs)
    return (pairs[0] + pairs[1]).at[model._rest_bins].add(transmitted(*model._rest))
