"""The spectrum of a hot plasma, on any edges or on fixed ones."""

import abc
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tabulax._errors import TableError
from tabulax._host import as_float, float_dtype, is_traced, to_device
from tabulax._kernels.bins import ascends
from tabulax._kernels.compiled import compiled
from tabulax._kernels.normal import REACH
from tabulax._kernels.search import take
from tabulax._kernels.smooth import finite_or
from tabulax._table import attrs as metadata
from tabulax._table.deposit import deposit
from tabulax._table.edges import as_edges
from tabulax._table.line_lists import Lines, sum_over_lines
from tabulax._table.table import Table
from tabulax.astro._apec_elements import ELEMENTS, MASSES, METALS, as_abundance, per_element
from tabulax.astro._apec_files import PER_NORM
from tabulax.astro._apec_tables import ATOMIC_MASS, LIGHT, pooled_table
from tabulax.astro._base import Described, positive

FLOOR = 1e-40 * PER_NORM  # added to a bin before its logarithm is taken, as PyAtomDB does

# The spectrum at one node of the grid: for an abundance, or with None for each element.
AtNode = Callable[[Array, Array | None], Array]


class _OverTemperatures(Described):
    """Spectra at a grid of temperatures, and how they are blended."""

    _places: Table

    @property
    def temperatures(self) -> Array:
        """The grid's temperatures, in keV."""
        return self._places.knots("kT")

    @abc.abstractmethod
    def _summary(self) -> str: ...

    def __repr__(self) -> str:
        if is_traced(self) or self._places._chain.batch_shape:
            return f"{type(self).__name__}(...)"
        kT = np.asarray(self.temperatures)
        grid = f"{len(kT)} temperatures from {kT[0]:.3g} to {kT[-1]:.3g} keV"
        return f"{type(self).__name__}({grid}, {self._summary()})"

    def _blended(self, at_node: AtNode, kT: Array, abundance: Array) -> tuple[Array, Array]:
        """The spectrum at a temperature, and whether the grid has an answer there."""
        place, last = self._places(kT=kT), len(self.temperatures) - 1
        first = jnp.clip(jnp.floor(finite_or(place)), 0, max(last - 1, 0))
        share = finite_or(place) - first
        weights = jnp.stack([1 - share, share])
        nodes = jnp.minimum(first.astype(jnp.int32) + jnp.arange(2, dtype=jnp.int32), last)
        if self._places._chain.links[0].rule.log:
            spectra = lax.map(lambda node: at_node(node, None), nodes)
            flux = _mixed(per_element(abundance), _geometric_mean(weights, spectra))
        else:
            flux = _mixed(weights, lax.map(lambda node: at_node(node, abundance), nodes))
        return flux, ~jnp.isnan(place)


class Plasma(_OverTemperatures):
    """The spectrum of a plasma in collisional equilibrium. `read_apec` makes one."""

    _kind: ClassVar[str] = "apec"

    _continuum: Table
    _pooled: Table
    _lines: Table
    _band: Array  # the rest energies that were read

    def __call__(
        self,
        edges: Any,
        kT: Any = 1.0,
        abundance: Any = 1.0,
        redshift: Any = 0.0,
        velocity: Any = None,
        norm: Any = 1.0,
    ) -> Array:
        """Photons/cm²/s in each bin, differentiable in every argument.

        **A free redshift needs lines about a bin wide.** Sharp lines, and lines much narrower
        than a bin, give the redshift no gradient: a fit or NUTS then sees only the continuum.

        Args:
            edges: The n + 1 rising edges of n bins, in keV as observed.
            kT: The temperature in keV.
            abundance: Relative to the file's solar values (Anders & Grevesse 1989). One number
                scales C, N, O, Ne, Mg, Al, Si, S, Ar, Ca, Fe and Ni. Or give 30, for H to Zn, or
                a mapping such as `{"Fe": 0.5}`. Other elements stay at 1.
            redshift: The source's redshift.
            velocity: `None` for sharp lines. A number adds that Gaussian sigma, in km/s, to the
                thermal width of each line; so 0 is thermal broadening alone.
            norm: 1e-14 times the emission measure over 4π[D_A (1 + z)]², in cgs.

        Returns:
            NaN for a temperature beyond the grid, and in a bin that needs energies that were not
            read. Use `jax.vmap` for many sets of parameters.
        """
        frame = _frame(edges, redshift, velocity)
        return _spectrum(self, *frame, *_parameters(kT, abundance, norm))

    def binned(self, edges: Any, redshift: Any = 0.0, velocity: Any = None) -> "BinnedPlasma":
        """The model binned once, for much faster fits with a frozen redshift and velocity.

        `plasma.binned(edges, z, v)(kT, abundance, norm)` is `plasma(edges, kT, abundance, z, v,
        norm)`. It holds 32 spectra for each temperature.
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
        return BinnedPlasma._of(self._places, spectra, frame[0], self.attrs | fixed)

    def _at_node(self, edges: Array, velocity: Any, node: Array, abundance: Any) -> Array:
        """The spectrum in the rest frame, as `AtNode` describes it."""
        kT = take(self.temperatures, node)
        if abundance is None:
            continuum = self._continuum.at(kT=kT, Z=ELEMENTS).integrate(edges)
            alone = jnp.eye(len(ELEMENTS), dtype=edges.dtype)
            return continuum + jax.vmap(partial(self._line_flux, edges, velocity, kT))(alone)
        if abundance.ndim:
            continuum = _mixed(abundance, self._continuum.at(kT=kT, Z=ELEMENTS).integrate(edges))
            return continuum + self._line_flux(edges, velocity, kT, abundance)
        parts = self._pooled.at(kT=kT).integrate(edges)
        continuum = parts["rest"] + abundance * parts["metals"]
        if velocity is not None:
            return continuum + self._line_flux(edges, velocity, kT, per_element(abundance))
        # Binned apart, sharp lines depend on nothing that has a gradient.
        apart = jnp.asarray([~METALS, METALS], edges.dtype)
        rest, metals = jax.vmap(partial(self._line_flux, edges, None, kT))(apart)
        return continuum + rest + abundance * metals

    def _line_flux(self, edges: Array, velocity: Any, kT: Array, abundances: Array) -> Array:
        def binned(lines: Lines) -> list[Array]:
            flux = lines["flux"] * take(abundances, jnp.maximum(lines["Z"] - 1, 0))
            if velocity is None:
                return [deposit(lines.positions, flux, edges)]
            variance = jnp.where(lines.used, lines["thermal"] ** 2 + (velocity / LIGHT) ** 2, 1)
            sigma = finite_or(lines.positions) * jnp.sqrt(variance)
            return [deposit(lines.positions, flux, edges, sigma)]

        low, high = _sources(edges[0], edges[-1], kT, velocity)
        return sum_over_lines(self._lines.at(kT=kT)._chain, low, high, binned)[0]

    def _rest_frame(self, edges: Array, redshift: Array, velocity: Any) -> tuple[AtNode, Any, Any]:
        """The spectra at the source, the stretch 1 + z, and the bins that have an answer."""
        known = (redshift > -1) & jnp.isfinite(redshift) & ascends(edges)
        if velocity is not None:
            known &= jnp.isfinite(velocity)
            velocity = finite_or(velocity)
        stretch = 1 + jnp.where(known, redshift, 0)
        edges = jnp.where(known, edges, 0) * stretch
        hottest, band = _cast(self.temperatures[-1], self._band)
        low, high = _sources(edges[:-1], edges[1:], hottest, velocity)
        known &= (low >= band[0]) & (high <= band[1])
        return partial(self._at_node, edges, velocity), stretch, known

    def _summary(self) -> str:
        low, high = np.asarray(self._band)
        band = "" if np.isinf([low, high]).all() else f" from {max(low, 0):.3g} to {high:.3g} keV"
        return f"{np.count_nonzero(np.asarray(self._lines.values['flux'])):,} lines{band}"

    def _parts(self) -> dict[str, Any]:
        tables = {"places": self._places, "continuum": self._continuum, "lines": self._lines}
        return tables | {"band": self._band, "attrs": dict(self.attrs)}

    @classmethod
    def _selected_parts(cls, read: Callable[..., Any], wanted: Mapping[str, Any]) -> dict[str, Any]:
        places = read("places", wanted)
        kT = np.asarray(places.knots("kT"))
        tables = {name: read(name, {"kT": (kT[0], kT[-1])}) for name in ("continuum", "lines")}
        return tables | {"places": places.with_values(np.arange(len(kT), dtype=kT.dtype))}

    @classmethod
    def _from_parts(cls, parts: dict[str, Any]) -> Self:
        return cls._of(**parts)

    @classmethod
    def _of(
        cls, places: Table, continuum: Table, lines: Table, band: Any, attrs: Mapping[str, Any]
    ) -> Self:
        text, band = to_device((metadata.encode(attrs), np.asarray(band, float_dtype())))
        return cls(text, places, continuum, pooled_table(continuum), lines, band)


class BinnedPlasma(_OverTemperatures):
    """A plasma on fixed edges, with a frozen redshift and velocity. `Plasma.binned` makes one.

    Attributes:
        edges: The edges of the bins, in keV as observed.
    """

    _kind: ClassVar[str] = "apec_binned"

    edges: Array
    _spectra: Array  # (temperatures, elements, bins), with NaN in a bin that has no answer
    _pooled: Array  # the same, added up into the metals that one abundance scales and the rest

    def __call__(self, kT: Any = 1.0, abundance: Any = 1.0, norm: Any = 1.0) -> Array:
        """Photons/cm²/s in each bin. The parameters are those of `Plasma`."""
        return _binned_spectrum(self, *_parameters(kT, abundance, norm))

    def _at_node(self, node: Array, abundance: Array | None) -> Array:
        if abundance is not None and not abundance.ndim:
            rest, metals = finite_or(*_cast(take(self._pooled, node)))
            return rest + abundance * metals
        spectra = finite_or(*_cast(take(self._spectra, node)))
        return spectra if abundance is None else _mixed(abundance, spectra)

    def _summary(self) -> str:
        return f"{len(self.edges) - 1} bins"

    def _parts(self) -> dict[str, Any]:
        arrays = {"spectra": self._spectra, "edges": self.edges}
        return arrays | {"places": self._places, "attrs": dict(self.attrs)}

    @classmethod
    def _from_parts(cls, parts: dict[str, Any]) -> Self:
        return cls._of(**parts)

    @classmethod
    def _of(cls, places: Table, spectra: Any, edges: Any, attrs: Mapping[str, Any]) -> Self:
        edges, spectra = (np.array(array, float_dtype()) for array in (edges, spectra))
        pooled = np.stack([spectra[:, part].sum(axis=1) for part in (~METALS, METALS)], axis=1)
        text, *arrays = to_device((metadata.encode(attrs), edges, spectra, pooled))
        return cls(text, places, *arrays)


def _frame(edges: Any, redshift: Any, velocity: Any) -> tuple[Any, Any, Any]:
    redshift = positive(_number(redshift, "redshift"), "redshift", above=-1)
    velocity = None if velocity is None else _number(velocity, "velocity", "km/s")
    return as_edges(edges, "keV"), redshift, velocity


def _parameters(kT: Any, abundance: Any, norm: Any) -> tuple[Any, Any, Any]:
    return _number(kT, "kT", "keV"), as_abundance(abundance), _number(norm, "norm")


def _number(value: Any, what: str, unit: str | None = None) -> Any:
    number = as_float(value, what, unit)
    if number.ndim:
        raise TableError(
            f"{what} must be one number, but has shape {number.shape}: "
            "use jax.vmap for many spectra"
        )
    return number


def _sources(low: Array, high: Array, kT: Array, velocity: Any) -> tuple[Any, Any]:
    """The least and greatest energy of a line whose wings can reach from `low` to `high`."""
    if velocity is None:
        return low, high
    low, high, kT, velocity = lax.stop_gradient((low, high, kT, velocity))
    widest = jnp.sqrt(kT / (MASSES["H"] * ATOMIC_MASS) + (velocity / LIGHT) ** 2)
    reach = REACH[widest.dtype.name] * widest
    return low / (1 + reach), jnp.where(reach < 1, high / (1 - reach), jnp.inf)


def _mixed(weights: Array, spectra: Array) -> Array:
    """The weighted sum. Written out, a sum of two is far quicker than a product of arrays."""
    if len(weights) == 2:
        first, second = jnp.unstack(spectra)
        return weights[0] * first + weights[1] * second
    return jnp.tensordot(weights, spectra, 1, precision="highest")


def _geometric_mean(weights: Array, spectra: Array) -> Array:
    logs = jnp.log1p(jnp.maximum(spectra, 0) / FLOOR)
    return FLOOR * jnp.expm1(_mixed(weights, logs))


def _cast(*arrays: Any) -> Any:
    return jax.tree.map(lambda array: array.astype(float_dtype()), arrays)


@compiled
def _spectrum(plasma: Plasma, *arguments: Any) -> Array:
    *frame, kT, abundance, norm = _cast(*arguments)
    at_node, stretch, known = plasma._rest_frame(*frame)
    flux, on_grid = plasma._blended(at_node, kT, abundance)
    return jnp.where(known & on_grid, norm / stretch * flux, jnp.nan)


@compiled
def _each_element(plasma: Plasma, node: Array, *frame: Any) -> Array:
    at_node, stretch, known = plasma._rest_frame(*_cast(*frame))
    return jnp.where(known[None, :], at_node(node, None) / stretch, jnp.nan)


@compiled
def _binned_spectrum(plasma: BinnedPlasma, *parameters: Any) -> Array:
    kT, abundance, norm = _cast(*parameters)
    flux, on_grid = plasma._blended(plasma._at_node, kT, abundance)
    return jnp.where(on_grid & ~jnp.isnan(plasma._pooled[0, 0]), norm * flux, jnp.nan)
