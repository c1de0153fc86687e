"""The spectrum of a hot plasma, on any edges or on fixed ones."""

import abc
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tabulax._base.arrays import is_traced, to_device
from tabulax._base.compat import dot
from tabulax._base.compiled import compiled
from tabulax._base.errors import TableError, listing
from tabulax._base.fusion import all_true
from tabulax._base.precision import float_dtype
from tabulax._base.types import ArrayLike
from tabulax._base.units import in_unit
from tabulax._kernels.bins import defect, is_increasing
from tabulax._kernels.lines import sources
from tabulax._kernels.safe_math import finite_or
from tabulax._ops import line_lists
from tabulax._ops.edges import as_edges
from tabulax._table.table import Integrator, Table
from tabulax.astro._base import ModelWithAttrs, as_redshift, encode_attrs, one_number
from tabulax.astro._plasma.elements import (
    MASSES,
    POOLS,
    Named,
    as_abundance,
    as_groups,
    group_of_each,
    with_named,
)
from tabulax.astro._plasma.files import PER_NORM
from tabulax.astro._plasma.tables import (
    ATOMIC_MASS,
    LIGHT,
    lines_by_element,
    merged_lines,
    pooled_continuum,
)

FLOOR = 1e-40 * PER_NORM  # added to a bin before its logarithm is taken, as PyAtomDB does

# The spectra of each group of elements, at some nodes of the temperature grid.
AtNodes = Callable[[Array, Named], Array]
Abundance: TypeAlias = ArrayLike | Mapping[str, ArrayLike]


class _OverTemperatures(ModelWithAttrs):
    """Spectra at a grid of temperatures, and how they are blended."""

    _weights: Table
    _blend: str = eqx.field(static=True)

    def __init__(self, weights: Table, blend: str, attrs: Mapping[str, Any] | None) -> None:
        if blend not in ("linear", "log"):
            raise TableError(f"blend must be 'linear' or 'log', not {blend!r}")
        _check_axes(weights, "weights", ("kT",))
        self._weights = weights
        self._blend = blend
        self._attrs = encode_attrs(attrs)

    @property
    def temperatures(self) -> Array:
        """The grid's temperatures, in keV."""
        return self._weights.knots("kT")

    @abc.abstractmethod
    def _summary(self) -> str: ...

    def _parts(self) -> dict[str, Any]:
        return {"weights": self._weights, "blend": self._blend, "attrs": dict(self.attrs)}

    def __repr__(self) -> str:
        if is_traced(self) or self._attrs.ndim > 1:
            return f"{type(self).__name__}(...)"
        kT = np.asarray(self.temperatures)
        grid = f"{len(kT)} temperatures from {kT[0]:.3g} to {kT[-1]:.3g} keV"
        return f"{type(self).__name__}({grid}, {self._summary()})"

    def _blended(self, at_nodes: AtNodes, kT: Array, abundance: Any) -> tuple[Array, Array]:
        """Blend the spectrum at a temperature, and say whether that is on the grid."""
        weights = self._weights(kT)
        last = len(weights) - 1
        first = jnp.minimum(jnp.argmax(weights > 0).astype(jnp.int32), max(last - 1, 0))
        nodes, share = jnp.stack([first, jnp.minimum(first + 1, last)]), finite_or(weights[first])
        shares = jnp.stack([share, 1 - share])
        named, groups = as_groups(abundance)
        if self._blend == "log":
            spectra = _geometric_mean(shares, at_nodes(nodes, None))
            flux = _mixed(groups[group_of_each(named)], spectra)
        else:
            flux = _mixed(jnp.outer(shares, groups), at_nodes(nodes, named))
        return flux, all_true(~jnp.isnan(weights))


class Plasma(_OverTemperatures):
    """The spectrum of a plasma in collisional equilibrium. `read_apec` reads one.

    Emission is in photons/cm²/s at a norm of 1, and energies are in keV.

    Args:
        continuum: The emission per keV, over `kT`, `Z` (each of 1 to 30) and `energy`.
        lines: The lines over the same axes, with the columns `flux` and `thermal` (their sigma).
        weights: The weight of each temperature of the grid, over `kT`: an identity matrix, with
            the scale and the `outside` wanted.
        blend: `"linear"` or `"log"`, as for `read_apec`.
        band: The rest energies between which the tables are complete.
        attrs: Metadata to keep.
    """

    _kind: ClassVar[str] = "apec"

    _continua: Integrator  # of each element
    _pools: Integrator
    _lines: Table  # of all the elements together
    _band: Array  # the rest energies that were read

    def __init__(
        self,
        continuum: Table,
        lines: Table,
        weights: Table,
        *,
        blend: str = "linear",
        band: ArrayLike = (-np.inf, np.inf),
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(weights, blend, attrs)
        _check_axes(continuum, "continuum", ("kT", "Z", "energy"))
        _check_axes(lines, "lines", ("kT", "Z", "energy"))
        self._continua = continuum.integrator()
        self._pools = pooled_continuum(continuum).integrator()
        self._lines = merged_lines(lines)
        self._band = to_device(np.asarray(band, float_dtype()))

    def __call__(
        self,
        edges: ArrayLike,
        kT: ArrayLike = 1.0,
        abundance: Abundance = 1.0,
        redshift: ArrayLike = 0.0,
        velocity: ArrayLike | None = None,
        norm: ArrayLike = 1.0,
    ) -> Array:
        """Compute the binned spectrum, which is differentiable in every argument.

        Sharp lines stay whole in their bins, but their derivatives in the redshift and the edges
        are those of lines spread over the neighbouring bins.

        Args:
            edges: The n + 1 increasing edges of n bins, in keV as observed.
            kT: The temperature in keV.
            abundance: Relative to solar. One number scales the metals: C, N, O, Ne, Mg, Al, Si, S,
                Ar, Ca, Fe and Ni. Or give 30, for H to Zn, or a mapping such as
                `{"Fe": 0.5, "metals": 0.3}`. Other elements stay at 1.
            redshift: The source's redshift.
            velocity: `None` for sharp lines. A number adds that Gaussian sigma, in km/s, to the
                thermal width of each line; so 0 is thermal broadening alone.
            norm: 1e-14 times the emission measure over 4π[D_A (1 + z)]², in cgs.

        Returns:
            Photons/cm²/s in each bin. It is NaN for a temperature beyond the grid, and in a bin
            that needs energies that were not read. Use `jax.vmap` for many sets of parameters.

        Example:
            >>> plasma = tx.astro.read_apec(
            ...     "data/apec/apec_excerpt_coco.fits.gz",
            ...     "data/apec/apec_excerpt_line.fits.gz",
            ...     select={"kT": (1, 1.1), "energy": (0.9, 1.1)},
            ... )
            >>> plasma([0.9, 1.0, 1.1], kT=1.05, abundance={"Fe": 0.5}).shape
            (2,)
        """
        frame = _frame(edges, redshift, velocity)
        return _spectrum(self, *frame, *_parameters(kT, abundance, norm))

    def binned(
        self, edges: ArrayLike, redshift: ArrayLike = 0.0, velocity: ArrayLike | None = None
    ) -> "BinnedPlasma":
        """Bin the model once, for much faster fits with a frozen redshift and velocity.

        Args:
            edges: The increasing edges of the bins, in keV as observed.
            redshift: The source's redshift.
            velocity: The lines' broadening, as for a call.

        Returns:
            A model of `kT`, `abundance` and `norm`. It holds 32 spectra for each temperature.

        Example:
            >>> plasma = tx.astro.read_apec(
            ...     "data/apec/apec_excerpt_coco.fits.gz",
            ...     "data/apec/apec_excerpt_line.fits.gz",
            ...     select={"kT": (1, 1.1), "energy": (0.9, 1.1)},
            ... )
            >>> plasma.binned([0.9, 1.0, 1.1])(kT=1.05, abundance=0.3).shape
            (2,)
        """
        frame = _frame(edges, redshift, velocity)
        if is_traced(self, frame):
            raise TableError("binned needs a fixed model, edges, redshift and velocity: call it "
                             "outside jit, or call the plasma itself")  # fmt: skip
        fixed = {
            "redshift": float(frame[1]),
            "velocity": None if velocity is None else float(frame[2]),
        }
        with jax.ensure_compile_time_eval():
            nodes = np.arange(len(self.temperatures), dtype=np.int32)
            spectra = np.stack([_each_element(self, node, *frame) for node in nodes])
        attrs = self.attrs | fixed
        return BinnedPlasma(frame[0], spectra, self._weights, blend=self._blend, attrs=attrs)

    def _rest_frame(self, edges: Array, redshift: Array, velocity: Any) -> tuple[AtNodes, Any, Any]:
        """Give the spectra at the source, the stretch 1 + z, and the bins that are defined."""
        known = (redshift > -1) & jnp.isfinite(redshift) & is_increasing(edges)
        if velocity is not None:
            known &= jnp.isfinite(velocity)
        doppler = None if velocity is None else jnp.abs(finite_or(velocity)) / LIGHT
        stretch = 1 + jnp.where(known, redshift, 0)
        edges = jnp.where(known, edges, 0)
        edges = finite_or(edges) * stretch + defect(edges)  # an infinite edge has no derivative
        hottest, band = _cast(self.temperatures[-1], self._band)
        low, high = _sources(edges[:-1], edges[1:], hottest, doppler)
        known &= (low >= band[0]) & (high <= band[1])

        def at_nodes(nodes: Array, named: Named) -> Array:
            lines = self._in_bins(edges, nodes, named, doppler)
            return self._continuum(edges, nodes, named) + lines

        return at_nodes, stretch, known

    def _continuum(self, edges: Array, nodes: Array, named: Named) -> Array:
        def of_elements(elements: Any) -> Array:
            kT, Z = self.temperatures[nodes], self._continua.table.knots("Z")[elements]
            return self._continua(edges, kT=kT[:, None], Z=Z[None, :])

        if named is None:
            return of_elements(slice(None))
        pools = self._pools(edges, node=nodes).swapaxes(1, 2)
        return with_named(pools, of_elements(np.array(named)), named) if named else pools

    def _in_bins(self, edges: Array, nodes: Array, named: Named, doppler: Any) -> Array:
        """Bin each node's lines in one pass, whatever the number of groups."""
        values, group = self._lines.values, group_of_each(named)
        groups = line_lists.Groups(
            values["element"], jnp.asarray(group), max(int(group.max()) + 1, 2)
        )
        sigma = None if doppler is None else values["thermal"]

        def of_node(node: Array) -> Array:
            table = self._lines["flux"].at(node=node)._data
            (flux,) = line_lists.deposit(table, edges, sigma, doppler, doppler is not None, groups)
            return flux.T

        # One row at a time: side by side, each would take as long as the longest.
        return lax.map(of_node, nodes)

    def _summary(self) -> str:
        low, high = np.asarray(self._band)
        band = "" if np.isinf([low, high]).all() else f" from {max(low, 0):.3g} to {high:.3g} keV"
        return f"{np.count_nonzero(np.asarray(self._lines.values['flux'])):,} lines{band}"

    def _parts(self) -> dict[str, Any]:
        lines = lines_by_element(self._lines, np.asarray(self.temperatures))
        tables = {"continuum": self._continua.table, "lines": lines}
        return super()._parts() | tables | {"band": self._band}

    @classmethod
    def _selected_parts(cls, read: Callable[..., Any], wanted: Mapping[str, Any]) -> dict[str, Any]:
        weights = read("weights", wanted)
        kT = np.asarray(weights.knots("kT"))
        tables = {name: read(name, {"kT": (kT[0], kT[-1])}) for name in ("continuum", "lines")}
        return tables | {"weights": weights.with_values(np.eye(len(kT), dtype=kT.dtype))}


class BinnedPlasma(_OverTemperatures):
    """A plasma on fixed edges, with a frozen redshift and velocity. `Plasma.binned` makes one.

    Args:
        edges: The edges of the bins, in keV.
        spectra: Photons/cm²/s at a norm of 1, of shape (temperatures, 30 elements, bins).
        weights: The weight of each temperature, as for `Plasma`.
        blend: `"linear"` or `"log"`, as for `read_apec`.
        attrs: Metadata to keep.

    Attributes:
        edges: The edges of the bins, in keV as observed.
    """

    _kind: ClassVar[str] = "apec_binned"

    edges: Array
    _spectra: Array  # (temperatures, elements, bins), with NaN in a bin that is undefined
    _pools: Array  # the same, added up into the metals that one abundance scales and the rest

    def __init__(
        self,
        edges: ArrayLike,
        spectra: ArrayLike,
        weights: Table,
        *,
        blend: str = "linear",
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(weights, blend, attrs)
        edges = np.array(in_unit(edges, "keV", "edges"), float_dtype())
        spectra = np.array(spectra, float_dtype())
        shape = len(self.temperatures), len(MASSES), len(as_edges(edges, "keV")) - 1
        if spectra.shape != shape:
            raise TableError(
                f"spectra must have shape {shape}: temperatures, elements and bins; "
                f"got {spectra.shape}"
            )
        pools = np.stack([spectra[:, pool].sum(axis=1) for pool in POOLS], axis=1)
        self.edges, self._spectra, self._pools = to_device((edges, spectra, pools))

    def __call__(
        self, kT: ArrayLike = 1.0, abundance: Abundance = 1.0, norm: ArrayLike = 1.0
    ) -> Array:
        """Compute the spectrum on the fixed bins.

        Args:
            kT: The temperature in keV.
            abundance: The abundances, as for `Plasma`.
            norm: The normalisation, as for `Plasma`.

        Returns:
            Photons/cm²/s in each bin, or NaN for a temperature beyond the grid.

        Example:
            >>> weights = tx.from_grid({"kT": [1, 2]}, np.eye(2))
            >>> spectra = np.zeros((2, 30, 1))
            >>> spectra[:, 25, 0] = 4, 8  # iron alone
            >>> model = tx.astro.BinnedPlasma([6, 7], spectra, weights)
            >>> print(model(kT=1.5, abundance=0.5))
            [3.]
        """
        return _binned_spectrum(self, *_parameters(kT, abundance, norm))

    def _at_nodes(self, nodes: Array, named: Named) -> Array:
        if named is None:
            return finite_or(*_cast(self._spectra[nodes]))
        elements = self._spectra[nodes[:, None], np.array([named], np.int32)]
        pools, elements = map(finite_or, _cast(self._pools[nodes], elements))
        return with_named(pools, elements, named)

    def _summary(self) -> str:
        return f"{len(self.edges) - 1} bins"

    def _parts(self) -> dict[str, Any]:
        return super()._parts() | {"spectra": self._spectra, "edges": self.edges}


def _check_axes(table: Table, what: str, axes: tuple[str, ...]) -> None:
    if not isinstance(table, Table) or table.axes != axes:
        raise TableError(f"{what} must be a table over {listing(axes)}")


def _frame(edges: Any, redshift: Any, velocity: Any) -> tuple[Any, Any, Any]:
    redshift = as_redshift(redshift)
    velocity = None if velocity is None else one_number(velocity, "velocity", "km/s")
    return as_edges(edges, "keV"), redshift, velocity


def _parameters(kT: Any, abundance: Any, norm: Any) -> tuple[Any, Any, Any]:
    return one_number(kT, "kT", "keV"), as_abundance(abundance), one_number(norm, "norm")


def _mixed(weights: Array, spectra: Array) -> Array:
    # Over one dimension, the gradient needs no transposed copy of the spectra.
    rows = spectra.reshape(weights.size, *spectra.shape[weights.ndim :])
    return dot(weights.ravel(), rows)


def _geometric_mean(weights: Array, spectra: Array) -> Array:
    logs = jnp.log1p(jnp.maximum(spectra, 0) / FLOOR)
    return FLOOR * jnp.expm1(_mixed(weights, logs))


def _sources(low: Array, high: Array, kT: Array, doppler: Array | None) -> tuple[Array, Array]:
    """Find the min and max energy of a line whose wings can reach from `low` to `high`."""
    if doppler is None:
        return low, high
    widest = jnp.sqrt(kT / (MASSES["H"] * ATOMIC_MASS) + doppler**2)
    minimum, maximum = sources(low, high, None, widest)
    return jnp.maximum(minimum, 0), maximum


def _cast(*arrays: Any) -> Any:
    return jax.tree.map(lambda array: array.astype(float_dtype()), arrays)


@compiled
def _spectrum(plasma: Plasma, *arguments: Any) -> Array:
    *frame, kT, abundance, norm = _cast(*arguments)
    plasma = lax.stop_gradient(plasma)  # the atomic data are constants
    at_nodes, stretch, known = plasma._rest_frame(*frame)
    flux, on_grid = plasma._blended(at_nodes, kT, abundance)
    return jnp.where(known & on_grid, norm / stretch * flux, jnp.nan)


@compiled
def _each_element(plasma: Plasma, node: Array, *frame: Any) -> Array:
    at_nodes, stretch, known = plasma._rest_frame(*_cast(*frame))
    return jnp.where(known[None, :], at_nodes(node[None], None)[0] / stretch, jnp.nan)


@compiled
def _binned_spectrum(plasma: BinnedPlasma, *parameters: Any) -> Array:
    kT, abundance, norm = _cast(*parameters)
    flux, on_grid = plasma._blended(plasma._at_nodes, kT, abundance)
    return jnp.where(on_grid & ~jnp.isnan(plasma._pools[0, 0]), norm * flux, jnp.nan)
