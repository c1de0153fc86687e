"""A grid of spectra, interpolated and binned as XSPEC does."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tabulax._base.arrays import is_traced, to_device
from tabulax._base.compiled import compiled
from tabulax._base.errors import TableError, listing
from tabulax._base.fusion import all_true
from tabulax._base.named_dims import dims_of, paired_dims
from tabulax._base.precision import cast, float_dtype
from tabulax._base.types import ArrayLike
from tabulax._base.units import as_float, in_unit, unit_of
from tabulax._core.options import check_names
from tabulax._io.names import match
from tabulax._kernels.searchsorted import searchsorted
from tabulax._ops.edges import as_edges
from tabulax._table.functions import rebin
from tabulax._table.table import Table
from tabulax.astro._arguments import as_mapping, as_names
from tabulax.astro._base import (
    ModelWithAttrs,
    check_unit,
    encode_attrs,
    over_batch,
    positive,
    vector,
)

# XSPEC compares energies in float32, so a typed 0.1 is on a stored 0.1 and not below it.
_ON_END = 1 - float(np.finfo(np.float32).eps)
# The key in attrs that lists the bins of `edges` which are gaps between the file's bins.
GAP_BINS = "gap_bins"
KINDS = ("additive", "multiplicative", "exponential")
SPECTRUM_UNITS = dict.fromkeys(KINDS, "") | {"additive": "cm-2 s-1"}


class TableModel(ModelWithAttrs):
    """An XSPEC table model. `read_table_model` reads one.

    Args:
        edges: The n + 1 edges of the table's energy bins, in keV.
        spectra: A table over the interpolated parameters, whose values have shape (n,). With
            additional parameters the shape is (1 + their number, n). Additive ones are in
            photons/cm²/s.
        kind: `"additive"`, `"multiplicative"` or `"exponential"`.
        additional: The names of the parameters that each multiply a further spectrum.
        names: The order of all the parameters. By default the table's axes come first.
        frozen: The parameters to suggest holding fixed.
        units: The parameters' units by name. By default they are the table's.
        priors: For each parameter, its initial, minimum, bottom, top and maximum values. By
            default they are the middle and the ends of its axis.
        limits: The factors below and above the table's energies, if it is not additive.
        linear_below: For a log axis that starts at zero, its second knot. The table's first knot
            must be half of that.
        attrs: Metadata to keep.

    Attributes:
        kind: `"additive"`, `"multiplicative"` or `"exponential"`.
        names: The parameters, in the file's order.
        frozen: Those that the file suggests holding fixed.
        edges: The edges of the table's own energy bins, in keV.

    Example:
        >>> spectra = tx.from_grid({"kT": [1, 3]}, [[4.0, 2.0], [8.0, 6.0]])
        >>> tx.astro.TableModel([1, 2, 3], spectra).bounds
        {'kT': (1.0, 3.0)}
    """

    _kind: ClassVar[str] = "table_model"

    kind: str = eqx.field(static=True)
    names: tuple[str, ...] = eqx.field(static=True)
    frozen: tuple[str, ...] = eqx.field(static=True)
    edges: Array
    _units: tuple[str, ...] = eqx.field(static=True)
    _additional: tuple[str, ...] = eqx.field(static=True)
    # Over the interpolated parameters: a spectrum, and one more for each additional parameter.
    _spectra: Table
    # For each log axis that starts at zero, its second knot. The table's first is half of that.
    _linear_below: dict[str, Array]
    _limits: Array  # the values below and above the table's energies
    _gaps: Array | None  # whether each bin is a gap; None if none is
    _priors: Array  # for each parameter: initial, minimum, bottom, top, maximum

    def __init__(
        self,
        edges: ArrayLike,
        spectra: Table,
        kind: str = "additive",
        *,
        additional: Sequence[str] = (),
        names: Sequence[str] | None = None,
        frozen: Sequence[str] = (),
        units: Mapping[str, str] | None = None,
        priors: ArrayLike | None = None,
        limits: ArrayLike = (1.0, 1.0),
        linear_below: Mapping[str, float] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        if kind not in KINDS:
            raise TableError(f"kind must be one of {listing(KINDS)}, not {kind!r}")
        self.kind = kind
        self.edges = _on_device(in_unit(edges, "keV", "edges"), "the energies")
        as_edges(self.edges, "keV")
        self._additional = tuple(as_names(additional, "additional"))
        bins = len(self.edges) - 1
        _check_spectra(spectra, len(self._additional), bins)
        check_unit(spectra, spectra.columns[0], SPECTRUM_UNITS[kind], "the spectra")
        self._spectra = spectra

        every = [*filter(None, spectra.axes), *self._additional]
        self.names = tuple(every if names is None else as_names(names, "names"))
        if sorted(self.names) != sorted(set(every)):
            raise TableError(f"names must list each of {listing(every)} once")
        self.frozen = tuple(as_names(frozen, "frozen"))
        check_names("frozen", self.frozen, self.names)
        check_names("units", as_mapping(units, "units"), self.names)
        units = dict(spectra.units) | as_mapping(units, "units")
        self._units = tuple(str(units.get(name, "")) for name in self.names)
        priors = np.asarray(_default_priors(spectra, self.names) if priors is None else priors)
        if priors.shape != (len(self.names), 5):
            raise TableError(f"priors must have shape ({len(self.names)}, 5); got {priors.shape}")
        largest = np.finfo(float_dtype()).max
        self._priors = _on_device(np.clip(priors, -largest, largest), "the parameters' bounds")

        knots = as_mapping(linear_below, "linear_below")
        self._linear_below = {name: _on_device(knot, name) for name, knot in knots.items()}
        self._limits = _on_device(vector(limits, "limits", 2, 1.0), "the limits")
        gaps = np.isin(np.arange(bins), as_mapping(attrs, "attrs").get(GAP_BINS, []))
        self._gaps = to_device(gaps) if gaps.any() else None
        self._attrs = encode_attrs(attrs)

    def __call__(
        self,
        edges: ArrayLike,
        parameters: Mapping[str, ArrayLike] | ArrayLike,
        redshift: ArrayLike = 0.0,
        escale: ArrayLike = 1.0,
        norm: ArrayLike = 1.0,
    ) -> Array:
        """Interpolate the spectrum, and rebin it.

        Everything may be traced. Parameters off the grid give NaN. Arrays of parameters,
        redshifts, scales and norms broadcast, and their shape leads the result's.

        Args:
            edges: The increasing edges of the observed bins, in keV.
            parameters: A mapping by name, or a sequence in the order of `names`. An array holds
                the parameters along its first dimension.
            redshift: Shifts the table down in energy, and divides an additive one by 1 + z.
            escale: Multiplies the table's energies.
            norm: Multiplies the result.

        Returns:
            Photons/cm²/s in each bin or, for a table that is not additive, a factor for each.

        Example:
            >>> spectra = tx.from_grid({"kT": [1, 3]}, [[4.0, 2.0], [8.0, 6.0]])
            >>> model = tx.astro.TableModel([1, 2, 3], spectra)
            >>> print(model([1.0, 1.5, 3.0], {"kT": 2.0}))
            [3. 7.]
        """
        keywords = {"redshift": redshift, "escale": escale, "norm": norm}
        for name, value in keywords.items():
            if isinstance(value, bool | np.bool_):
                raise TableError(f"{name}= takes a number, not {value}")
        point = self._point(parameters, paired_dims(keywords))
        redshift, escale = positive(redshift, "redshift", above=-1), positive(escale, "escale")
        return _evaluate(
            self, as_edges(edges, "keV"), point, redshift, escale, as_float(norm, "norm")
        )

    @property
    def initial(self) -> dict[str, Any]:
        """Each parameter's starting value."""
        return {name: row[0] for name, row in self._prior_rows()}

    @property
    def bounds(self) -> dict[str, tuple[Any, Any]]:
        """Each parameter's hard limits, narrowed to the grid: the support for a prior."""
        return {name: (row[1], row[4]) for name, row in self._prior_rows()}

    @property
    def soft_bounds(self) -> dict[str, tuple[Any, Any]]:
        """Each parameter's soft limits, which lie within `bounds`."""
        return {name: (row[2], row[3]) for name, row in self._prior_rows()}

    @property
    def units(self) -> dict[str, str]:
        """The unit of each parameter that has one."""
        return {name: unit for name, unit in zip(self.names, self._units, strict=True) if unit}

    def _prior_rows(self) -> Any:
        rows = self._priors if is_traced(self._priors) else np.asarray(self._priors).tolist()
        return zip(self.names, rows, strict=True)

    def _point(self, parameters: Any, dims: tuple[str, ...]) -> Any:
        """The parameters in the file's order: a list of arrays, or one array along them."""
        if hasattr(parameters, "keys"):  # a mapping, a pandas Series or a row of a table
            parameters = {key: parameters[key] for key in parameters.keys()}  # noqa: SIM118
            given = {match(str(key), self.names): value for key, value in parameters.items()}
            if len(parameters) != len(self.names) or set(given) != set(self.names):
                raise TableError(
                    f"the parameters are {listing(self.names)}, not {listing(parameters)}: "
                    "give each once; redshift, escale and norm are keywords of their own"
                )
            parameters = [given[name] for name in self.names]
        elif not isinstance(parameters, list | tuple) and np.ndim(parameters) == 0:
            parameters = [parameters]
        if len(parameters) != len(self.names):
            raise TableError(
                f"the table has {len(self.names)} parameters ({listing(self.names)}), but got "
                f"{len(parameters)}; redshift, escale and norm are keywords of their own"
            )
        if not isinstance(parameters, list | tuple) and unit_of(parameters) is None:
            paired_dims({"parameters": parameters[0] if dims_of(parameters) else None}, dims)
            return as_float(parameters, "parameters")
        paired_dims(dict(zip(self.names, parameters, strict=True)), dims)
        described = zip(parameters, self.names, self._units, strict=True)
        return [as_float(value, f"parameter {name!r}", unit) for value, name, unit in described]

    def __repr__(self) -> str:
        bins = self.edges.shape[-1] - 1
        return f"TableModel({self.kind}, {bins} energy bins, parameters {listing(self.names, 12)})"

    def _parts(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "names": list(self.names),
            "frozen": list(self.frozen),
            "units": list(self._units),
            "additional": list(self._additional),
            "linear_below": {name: float(knot) for name, knot in self._linear_below.items()},
            "edges": self.edges,
            "spectra": self._spectra,
            "limits": self._limits,
            "priors": self._priors,
            "attrs": dict(self.attrs),
        }

    @classmethod
    def _from_parts(cls, parts: dict[str, Any]) -> Self:
        units = dict(zip(parts["names"], parts["units"], strict=True))
        return super()._from_parts(parts | {"units": units})


def _check_spectra(spectra: Table, additional: int, bins: int) -> None:
    if not isinstance(spectra, Table):
        raise TableError(f"spectra must be a table, not {type(spectra).__name__}")
    data = spectra._data
    shapes = [(1 + additional, bins)] if additional else [(bins,), (1, bins)]
    if not data.metadata.single_array or data.values[0].shape[data.node_rank :] not in shapes:
        raise TableError(f"spectra must have one column, whose values have shape {shapes[0]}")


def _default_priors(spectra: Table, names: Sequence[str]) -> list[list[float]]:
    priors = []
    for name in names:
        if name in spectra.axes:
            low, high = map(float, spectra.bounds(name))
            priors.append([(low + high) / 2, low, low, high, high])
        else:
            priors.append([0.0, -np.inf, -np.inf, np.inf, np.inf])
    return priors


def _on_device(numbers: Any, what: str) -> Array:
    return to_device(cast(np.asarray(numbers, np.float64), what))


@compiled
def _evaluate(model: TableModel, edges: Array, point: Any, *scalars: Array) -> Array:
    def one(redshift: Array, escale: Array, norm: Array, *point: Array) -> Array:
        spectrum, valid = _spectrum(model, dict(zip(model.names, point, strict=True)))
        if model._gaps is not None:
            spectrum = jnp.where(model._gaps, 0, spectrum)
        rest = edges.astype(float_dtype()) * ((1 + redshift) / escale)
        if model.kind == "additive":
            binned = _totals(model, spectrum, rest) / (1 + redshift)
        else:
            binned = _factors(model, spectrum, rest)
        valid &= all_true(rest[1:] >= rest[:-1])
        return jnp.where(valid, norm * binned, jnp.nan)

    return over_batch(one, [], [*scalars, *point])


def _spectrum(model: TableModel, point: dict[str, Array]) -> tuple[Array, Array]:
    """Interpolate on the table's own bins. Also say whether that is defined: if not, it is 0."""
    # A table with only additional parameters has a single node, on an axis of its own.
    queries = {name: point.get(name, 0.0) for name in model._spectra.axes}
    for name, knot in model._linear_below.items():
        value, knot = point[name], knot.astype(float_dtype())
        below = value < knot
        queries[name] = jnp.where(below, knot * 2 ** (jnp.where(below, value, 0) / knot - 1), value)
    spectra = model._spectra(queries)
    valid = ~all_true(jnp.isnan(spectra).ravel())
    base, *additions = jnp.where(valid, spectra, 0).reshape(-1, len(model.edges) - 1)
    terms = (point[name] * term for name, term in zip(model._additional, additions, strict=True))
    return sum(terms, base), valid


def _totals(model: TableModel, spectrum: Array, edges: Array) -> Array:
    # As in XSPEC, a bin that straddles the table's lower end is wholly outside.
    below = edges[:-1] < model.edges[0].astype(edges.dtype) * _ON_END
    return jnp.where(below, 0, rebin(model.edges, spectrum, edges))


def _factors(model: TableModel, spectrum: Array, edges: Array) -> Array:
    """XSPEC's mean: each table bin weighs by the share of it that is covered, not by its width."""
    own, limits = model.edges.astype(edges.dtype), model._limits.astype(edges.dtype)
    weights = jnp.ones_like(spectrum)
    if model._gaps is not None:
        weights = jnp.where(model._gaps, 0, weights)
    total, weight = rebin(own, jnp.stack([spectrum, weights]), edges)
    at_edge = spectrum[jnp.clip(searchsorted(own, edges)[:-1] - 1, 0, len(spectrum) - 1)]
    mean = jnp.where(weight > 0, total / jnp.where(weight > 0, weight, 1), at_edge)
    factors = jnp.exp(-mean) if model.kind == "exponential" else mean
    if model._gaps is not None:
        first = jnp.clip(searchsorted(own * _ON_END, edges)[:-1] - 1, 0, len(spectrum) - 1)
        in_gap = model._gaps[first] & (edges[1:] * _ON_END <= own[first + 1])
        factors = jnp.where(in_gap, 1, factors)
    factors = jnp.where(edges[:-1] < own[0] * _ON_END, limits[0], factors)
    return jnp.where(edges[:-1] >= own[-1] * _ON_END, limits[1], factors)
