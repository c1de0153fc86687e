"""The spectrum of a hot plasma, on any edges or on fixed ones."""

import abc
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tabulax._errors import TableError
from tabulax._host import as_float, float_dtype, is_traced, to_device
from tabulax._kernels.bins import ascends, defect
from tabulax._kernels.compiled import compiled
from tabulax._kernels.search import take
from tabulax._kernels.smooth import finite_or
from tabulax._table import attrs as metadata
from tabulax._table.edges import as_edges
from tabulax._table.table import Table
from tabulax.astro._apec_elements import ELEMENTS, METALS, as_abundance, per_element
from tabulax.astro._apec_files import PER_NORM
from tabulax.astro._apec_lines import line_flux, sources
from tabulax.astro._apec_pooled import pooled_flux, pooled_table
from tabulax.astro._base import Described, positive

FLOOR = 1e-40 * PER_NORM  # added to a bin before its logarithm is taken, as PyAtomDB does

# The spectra at some nodes of the grid: each element's or, if pooled, a list of each part's.
AtNodes = Callable[[Array, bool], Any]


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

    def _blended(self, at_nodes: AtNodes, kT: Array, abundance: Array) -> tuple[Array, Array]:
        """The spectrum at a temperature, and whether the grid has an answer there."""
        axis: Any = self._places._chain.links[0]
        around = axis.locate(0, kT, False)
        nodes, weights = jnp.stack(around.positions), [1 - around.t, around.t]
        if axis.rule.log:
            flux = _mixed(per_element(abundance), _geometric_mean(weights, at_nodes(nodes, False)))
        elif abundance.ndim:
            flux = _mixed(abundance, _between(weights, at_nodes(nodes, False)))
        else:
            rest, metals = at_nodes(nodes, True)
            flux = _between(weights, rest + abundance * metals)
        return flux, around.answered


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

    def _rest_frame(self, edges: Array, redshift: Array, velocity: Any) -> tuple[AtNodes, Any, Any]:
        """The spectra at the source, the stretch 1 + z, and the bins that have an answer."""
        known = (redshift > -1) & jnp.isfinite(redshift) & ascends(edges)
        if velocity is not None:
            known &= jnp.isfinite(velocity)
        turbulence = None if velocity is None else finite_or(velocity) ** 2 / 2
        stretch = 1 + jnp.where(known, redshift, 0)
        edges = jnp.where(known, edges, 0)
        edges = finite_or(edges) * stretch + defect(edges)  # an infinite edge has no slope
        hottest, band = _cast(self.temperatures[-1], self._band)
        low, high = sources(edges[:-1], edges[1:], hottest, turbulence)
        known &= (low >= band[0]) & (high <= band[1])

        def continua(kT: Array) -> Array:
            return self._continuum.at(kT=kT, Z=ELEMENTS).integrate(edges)

        def at_nodes(nodes: Array, pooled: bool) -> Any:
            groups = tuple(map(int, METALS if pooled else ELEMENTS - 1))
            lines = line_flux(self._lines, groups, nodes, edges, turbulence)
            if pooled:
                parts = pooled_flux(self._pooled, nodes, edges)
                return [continuum + lines[:, k] for k, continuum in enumerate(parts)]
            return lines + lax.map(continua, take(self.temperatures, nodes))

        return at_nodes, stretch, known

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

    def _at_nodes(self, nodes: Array, pooled: bool) -> Any:
        spectra = finite_or(*_cast(take(self._pooled if pooled else self._spectra, nodes)))
        return jnp.unstack(spectra, axis=1) if pooled else spectra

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


def _mixed(abundances: Array, spectra: Array) -> Array:
    return jnp.tensordot(abundances, spectra, 1, precision="highest")


def _between(weights: list[Array], spectra: Array) -> Array:
    """Written out, a sum of two is far quicker than a product of arrays."""
    first, second = jnp.unstack(spectra)
    return weights[0] * first + weights[1] * second


def _geometric_mean(weights: list[Array], spectra: Array) -> Array:
    logs = jnp.log1p(jnp.maximum(spectra, 0) / FLOOR)
    return FLOOR * jnp.expm1(_between(weights, logs))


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
    return jnp.where(known[None, :], at_nodes(node[None], False)[0] / stretch, jnp.nan)


@compiled
def _binned_spectrum(plasma: BinnedPlasma, *parameters: Any) -> Array:
    kT, abundance, norm = _cast(*parameters)
    flux, on_grid = plasma._blended(plasma._at_nodes, kT, abundance)
    return jnp.where(on_grid & ~jnp.isnan(plasma._pooled[0, 0]), norm * flux, jnp.nan)
