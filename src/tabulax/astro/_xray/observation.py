"""An X-ray observation: measured counts, and all that turns a model into their likelihood."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tabulax._base.arrays import is_traced, to_device
from tabulax._base.compiled import compiled
from tabulax._base.derivatives import jvp_of_moving, with_jvp
from tabulax._base.errors import TableError, listing
from tabulax._base.precision import cast, float_dtype
from tabulax._base.types import ArrayLike
from tabulax._base.units import in_unit
from tabulax._io.guards import MemoryLimit
from tabulax._kernels import block_sparse
from tabulax._ops.edges import as_edges
from tabulax.astro._base import ModelWithAttrs, along_last, encode_attrs
from tabulax.astro._xray import statistics
from tabulax.astro._xray.plot import plot_fit
from tabulax.astro._xray.response import HostResponse, matrix_entries
from tabulax.astro._xray.spectrum import Spectrum

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from scipy.sparse import sparray

KINDS = ("wstat", "cstat", "chi2")


class Observation(ModelWithAttrs):
    """A grouped spectrum with the one matrix that predicts it. `read_observation` reads one.

    Args:
        spectrum: The counts, and any background.
        edges: The n + 1 edges of the model's bins, in keV.
        matrix: The counts in each group for one photon/cm²/s in each bin, of shape (n, groups): a
            dense array or a SciPy sparse matrix.
        poisson: A pair: whether the counts, and the background's, are Poisson and not Gaussian.
        attrs: Metadata to keep.

    Attributes:
        spectrum: The grouped `Spectrum`.
        edges: The edges on which to evaluate a model: from the first bin that reaches a group to
            the last.

    Example:
        >>> spectrum = tx.astro.Spectrum([9, 16], exposure=100.0)
        >>> tx.astro.Observation(spectrum, [1, 2, 3], 100 * np.eye(2))
        Observation(2 groups, from 2 bins of 1 to 3 keV, cstat)
    """

    _kind: ClassVar[str] = "observation"

    spectrum: Spectrum
    edges: Array
    _matrix: block_sparse.Matrix
    _needed: Array | None  # the bins that reach a group, unless all do
    _poisson: tuple[bool, bool] = eqx.field(static=True)
    _has_background: bool = eqx.field(static=True)

    def __init__(
        self,
        spectrum: Spectrum,
        edges: ArrayLike,
        matrix: "ArrayLike | sparray",
        *,
        poisson: tuple[bool, bool] = (True, True),
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        bins = len(as_edges(edges, "keV")) - 1
        entries, groups = matrix_entries(matrix, bins)
        if not isinstance(spectrum, Spectrum) or spectrum.counts.shape != (groups,):
            raise TableError(f"spectrum must be a Spectrum of {groups} groups, as in the matrix")
        if np.shape(poisson) != (2,):
            raise TableError(f"poisson must be a pair, for source and background, not {poisson!r}")
        self.spectrum = spectrum
        self.edges = to_device(cast(np.asarray(in_unit(edges, "keV", "edges")), "edges"))
        self._matrix = to_device(block_sparse.pack(entries, (bins, groups), float_dtype()))
        needed = np.bincount(entries.rows, minlength=bins) > 0
        self._needed = None if needed.all() else to_device(needed)
        scaled = bool(np.asarray(spectrum.background_scale).any())
        # A background that was never counted, but has errors, is a Gaussian estimate.
        self._has_background = scaled or bool(np.asarray(spectrum.background_errors).any())
        self._poisson = bool(poisson[0]), bool(poisson[1] and scaled == self._has_background)
        self._attrs = encode_attrs(attrs)

    @property
    def kind(self) -> str:
        """The statistic that suits the data: `"wstat"`, `"cstat"` or `"chi2"`."""
        if not all(self._poisson):
            return "chi2"
        return "wstat" if self._has_background else "cstat"

    def __call__(self, flux: ArrayLike) -> Array:
        """Predict the source's counts.

        Args:
            flux: Photons/cm²/s in each bin of `edges`, with any leading dimensions.

        Returns:
            The counts in each group, to compare with `spectrum.counts - spectrum.background`.

        Raises:
            TableError: The flux is NaN in a bin that is needed. When traced, the result is NaN.

        Example:
            >>> obs = tx.astro.Observation(tx.astro.Spectrum([9, 16], 1.0), [1, 2, 3], np.eye(2))
            >>> print(obs([8.0, 17.0]))
            [ 8. 17.]
        """
        return _predict(self, self._flux(flux))

    def statistic(self, flux: ArrayLike, kind: str | None = None) -> Array:
        """Compute the fit statistic: -2 ln(likelihood), which is 0 for a perfect fit.

        Args:
            flux: Photons/cm²/s in each bin of `edges`, with any leading dimensions.
            kind: `"wstat"` for Poisson counts with a Poisson background, `"cstat"` for those with
                none, or `"chi2"`. By default, the one that suits the data.

        Returns:
            The statistic. C and W are infinite where the predicted counts are negative.

        Example:
            >>> obs = tx.astro.Observation(tx.astro.Spectrum([9, 16], 1.0), [1, 2, 3], np.eye(2))
            >>> print(obs.statistic([6.0, 16.0], "chi2"))
            1.0
        """
        return _statistic(self, self._flux(flux), self._checked(kind))

    def residuals(self, flux: ArrayLike, kind: str | None = None) -> Array:
        """Compute signed residuals, for a least-squares solver or a plot.

        Args:
            flux: Photons/cm²/s in each bin of `edges`, with any leading dimensions.
            kind: As for `statistic`.

        Returns:
            One for each group, positive where the data exceed the model. Their squares add up to
            the statistic.

        Example:
            >>> obs = tx.astro.Observation(tx.astro.Spectrum([9, 16], 1.0), [1, 2, 3], np.eye(2))
            >>> print(obs.residuals([6.0, 20.0], "chi2"))
            [ 1. -1.]
        """
        return _residuals(self, self._flux(flux), self._checked(kind))

    def simulate(self, key: Array, flux: ArrayLike) -> Self:
        """Draw a new observation of a model, background included.

        As in XSPEC's `fakeit`, the measured background stands for the true one. Gaussian data keep
        their errors.

        Args:
            key: A JAX random key.
            flux: Photons/cm²/s in each bin of `edges`.

        Returns:
            An observation with the same groups and matrix, and new counts.

        Example:
            >>> obs = tx.astro.Observation(tx.astro.Spectrum([9, 16], 1.0), [1, 2, 3], np.eye(2))
            >>> print(obs.simulate(jax.random.key(0), [0.0, 0.0]).spectrum.counts)
            [0. 0.]
        """
        flux = self._flux(flux)
        if isinstance(key, int):
            raise TableError(f"simulate takes a JAX key, not a seed: pass jax.random.key({key})")
        if flux.ndim > 1:
            raise TableError(
                f"simulate takes one spectrum, not {flux.shape}: use jax.vmap for many"
            )
        return eqx.tree_at(lambda own: own.spectrum, self, _simulated(self, key, flux))

    def plot(self, flux: ArrayLike | None = None, ax: "Axes | None" = None, **style: Any) -> "Axes":
        """Draw the net count rate and the model, with the residuals beneath.

        Args:
            flux: Photons/cm²/s in each bin of `edges`, or None for the data alone.
            ax: The matplotlib axes to draw in. Pass what an earlier call returned to overlay.
            **style: For the data's `errorbar`, such as `color` and `label`.

        Returns:
            The upper axes.

        Example:
            >>> obs = tx.astro.read_observation("data/examples/toy.pha", energy=(1.1, 4.9))
            >>> obs.plot(tx.astro.powerlaw(obs.edges, 2.0, 1e-2)).get_yscale()
            'log'
        """
        if is_traced(self, flux):
            raise TableError("a traced observation cannot be drawn: call plot outside jit")
        if flux is None:
            return plot_fit(self.spectrum, None, None, ax, style)
        if np.ndim(flux) != 1:  # type: ignore[arg-type]
            raise TableError("plot takes one spectrum: call it again with ax= to overlay another")
        return plot_fit(self.spectrum, self(flux), self.residuals(flux), ax, style)

    def _flux(self, flux: ArrayLike) -> Any:
        if self.edges.ndim > 1:
            raise TableError("this is a batch of observations: map over it with jax.vmap")
        array = along_last(flux, "flux", len(self.edges) - 1, "bin of obs.edges", "cm-2 s-1")
        if is_traced(array, self.edges, self._needed):
            return array
        bad = ~np.isfinite(np.asarray(array)).reshape(-1, array.shape[-1]).all(axis=0)
        bad = np.asarray(bad) & (True if self._needed is None else np.asarray(self._needed))
        if bad.any():
            ends = np.asarray(self.edges)[np.flatnonzero(np.diff(bad, prepend=False, append=False))]
            ranges = ", ".join(f"{low:.4g} to {high:.4g}" for low, high in ends.reshape(-1, 2)[:5])
            raise TableError(
                f"flux is not finite from {ranges} keV, which reach the kept groups: the model "
                "must be defined at its parameters and over all of obs.edges, which is wider than "
                "energy=. For a plasma, select= a wider range of energies"
            )
        return array

    def _checked(self, kind: str | None) -> str:
        kind = self.kind if kind is None else kind
        if not isinstance(kind, str) or kind not in KINDS:
            raise TableError(f"kind must be one of {listing(KINDS)}, not {kind!r}")
        if kind == "cstat" and self._has_background:
            raise TableError(
                "cstat would ignore the background: use 'wstat', or read it with background=False"
            )
        if kind == "wstat" and not self._has_background:
            raise TableError("wstat needs a background: use 'cstat', or read it with background=")
        data = self.spectrum
        if is_traced(data):
            return kind
        if kind == "chi2" and not (np.hypot(data.errors, data.background_errors) > 0).all():
            raise TableError("a group has an error of zero, so no chi-square: pass min_counts=")
        regions = zip((data.counts, data.background_counts), self._poisson, strict=True)
        gaussian = [np.asarray(counts) for counts, poisson in regions if not poisson]
        whole = all(np.allclose(n, abs(n.round()), rtol=1e-6, atol=1e-3) for n in gaussian)
        if kind != "chi2" and not (
            whole and (kind == "cstat" or np.asarray(data.background_scale).all())
        ):
            raise TableError(f"{kind} needs Poisson counts, and these are Gaussian: use 'chi2'")
        return kind

    def __repr__(self) -> str:
        groups, bins = self.spectrum.counts.shape[-1], self.edges.shape[-1] - 1
        known = not is_traced(self.edges) and self.edges.ndim == 1
        span = f" of {self.edges[0]:.3g} to {self.edges[-1]:.3g} keV" if known else ""
        return f"Observation({groups} groups, from {bins} bins{span}, {self.kind})"

    def _parts(self) -> dict[str, Any]:
        if self.edges.ndim > 1:
            raise TableError("a batch of observations cannot be saved: save each on its own")
        rows, columns, values = block_sparse.unpack(self._matrix)
        parts: dict[str, Any] = {
            "rows": rows.astype(np.int32),
            "columns": columns.astype(np.int32),
            "values": values,
        }
        parts |= {"spectrum": self.spectrum, "edges": self.edges}
        return parts | {"poisson": self._poisson, "attrs": dict(self.attrs)}

    @classmethod
    def _from_parts(cls, parts: dict[str, Any]) -> Self:
        from scipy.sparse import coo_array

        shape = len(parts["edges"]) - 1, len(parts["spectrum"].counts)
        values, *places = (parts.pop(name) for name in ("values", "rows", "columns"))
        return cls(matrix=coo_array((values, tuple(places)), shape), **parts)


def folded(
    response: HostResponse, spectrum: Spectrum, limit: MemoryLimit
) -> tuple[np.ndarray, Any]:
    """Multiply area, matrix, exposure and grouping, and keep the bins that reach a group."""
    from scipy.sparse import csr_array

    groups, count = np.asarray(spectrum.groups), len(spectrum.counts)
    scale = float(spectrum.exposure) * np.asarray(spectrum._area_scale, float)
    total = csr_array((len(response.area), count))
    for (rows, columns, values), row_of_bin in response.blocks:
        kept = groups[columns] >= 0
        rows, columns = rows[kept], columns[kept]
        shape = max(row_of_bin.max(), rows.max(initial=0)) + 1, count
        grouped = csr_array((values[kept] * scale[columns], (rows, groups[columns])), shape)
        limit.check_work(64 * int(np.diff(grouped.indptr)[row_of_bin].sum()), "the folded matrix")
        total += grouped[row_of_bin].multiply(response.area[:, None])
    total.eliminate_zeros()
    needed = np.flatnonzero(np.diff(total.indptr))
    if not len(needed):
        raise TableError("the response gives no counts in the kept channels: check energy=")
    first, last = needed[0], needed[-1] + 1
    return np.asarray(response.axes["edges"])[first : last + 1], total[first:last]


def check_reached(spectrum: Spectrum, reach: np.ndarray) -> None:
    """Refuse counts that no model could give, for which C would always be infinite."""
    dead = (reach == 0) & (np.asarray(spectrum.counts) > 0) & (np.asarray(spectrum.background) <= 0)
    if dead.any():
        low, high = np.asarray(spectrum.e_min)[dead], np.asarray(spectrum.e_max)[dead]
        raise TableError(
            f"{dead.sum()} groups between {low.min():.4g} and {high.max():.4g} keV have counts but "
            "no response: leave them out with energy= or ignore="
        )


@compiled
def _predict(observation: Observation, flux: Array) -> Array:
    flux = flux.astype(np.result_type(flux.dtype, observation.edges.dtype))
    if observation._needed is not None:
        flux = jnp.where(jnp.broadcast_to(observation._needed, flux.shape), flux, 0)
    return block_sparse.multiply(flux, observation._matrix)


def _columns(data: Spectrum, like: Array, *names: str) -> list[Array]:
    return [jnp.broadcast_to(getattr(data, name).astype(like.dtype), like.shape) for name in names]


def _poisson_terms(data: Spectrum, model: Array, kind: str) -> tuple[Array, ...]:
    """Give each group's term, with the counts, source, background and scale that it comes from."""
    names = "counts", "correction", "background_counts", "background_scale"
    counts, correction, measured, scale = _columns(data, model, *names)
    source = model + correction
    if kind == "cstat":
        return statistics.deviance(counts, source), counts, source, measured, scale
    background = statistics.profiled_background(counts, source, measured, scale)
    terms = statistics.deviance(counts, source + scale * background)
    terms += statistics.deviance(measured, background)
    return jnp.where(source < 0, jnp.inf, terms), counts, source, background, scale


@compiled(static_argnames="kind")
def _statistic(observation: Observation, flux: Array, kind: str) -> Array:
    if kind == "chi2":
        return (_residuals(observation, flux, kind) ** 2).sum(axis=-1)
    total = with_jvp(partial(_poisson_total, kind), partial(_poisson_jvp, kind))
    return total(observation.spectrum, _predict(observation, flux))


def _poisson_total(kind: str, data: Spectrum, model: Array) -> Array:
    return _poisson_terms(data, model, kind)[0].sum(axis=-1)


def _poisson_jvp(kind: str, primals: Any, tangents: Any) -> Any:
    """W is stationary in the profiled background, so its derivative in the model is C's."""
    if jax.tree.leaves(tangents[0]):
        return jvp_of_moving(partial(_poisson_total, kind), primals, tangents)
    terms, counts, source, background, scale = _poisson_terms(primals[0], primals[1], kind)
    mean = source + scale * background
    derivative = jnp.where(jnp.isinf(terms), 0, 2 - 2 * counts / jnp.where(mean > 0, mean, 1))
    return terms.sum(axis=-1), (derivative * tangents[1]).sum(axis=-1)


@compiled(static_argnames="kind")
def _residuals(observation: Observation, flux: Array, kind: str) -> Array:
    data, model = observation.spectrum, _predict(observation, flux)
    if kind != "chi2":
        return statistics.poisson_residuals(*_poisson_terms(data, model, kind))
    counts, background, *errors = _columns(
        data, model, "counts", "background", "errors", "background_errors"
    )
    sigma = jnp.hypot(*errors)
    return (counts - background - model) / jnp.where(sigma > 0, sigma, jnp.nan)


@compiled
def _simulated(observation: Observation, key: Array, flux: Array) -> Spectrum:
    data, keys = observation.spectrum, jax.random.split(key)
    expected = _predict(observation, flux).astype(data.counts.dtype) + data.background

    def poisson(key: Array, mean: Array) -> Array:
        counts = jax.random.poisson(key, mean).astype(mean.dtype)
        # Those are 32-bit integers. Near their limit the distribution is Gaussian.
        counts = jnp.where(mean > 1e9, jnp.round(mean + normal(key, jnp.sqrt(mean))), counts)
        return jnp.where(mean >= 0, counts, jnp.nan)

    def normal(key: Array, errors: Array) -> Array:
        return errors * jax.random.normal(key, errors.shape, errors.dtype)

    scale = data.background_scale
    if observation._poisson[0]:
        counts = poisson(keys[0], expected)
        systematic = jnp.maximum(data.errors**2 - data.counts, 0) / jnp.maximum(data.counts, 1) ** 2
        new = {"counts": counts, "errors": jnp.sqrt(counts + systematic * counts**2)}
    else:
        new = {"counts": expected + normal(keys[0], data.errors)}
    if observation._poisson[1]:
        measured = poisson(keys[1], data.background_counts)
        new["background"] = scale * measured + data.correction
        new["background_errors"] = scale * jnp.sqrt(measured)
    else:
        change = normal(keys[1], data.background_errors)
        measured = data.background_counts + change / jnp.where(scale > 0, scale, jnp.inf)
        new["background"] = data.background + change
    new["background_counts"] = measured
    return eqx.tree_at(lambda own: [getattr(own, name) for name in new], data, list(new.values()))
