"""Measured counts in groups of channels: what a likelihood needs."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from tabulax._base.arrays import to_device
from tabulax._base.compiled import compiled
from tabulax._base.errors import TableError
from tabulax._base.precision import cast
from tabulax._base.types import ArrayLike
from tabulax._kernels.block_sparse import sum_into
from tabulax.astro._arguments import number
from tabulax.astro._base import ModelWithAttrs, along_last, encode_attrs, vector


class Spectrum(ModelWithAttrs):
    """Counts in groups of channels. `read_spectrum` reads one.

    The constructor takes the attributes below, with `area_scale` (each channel's `AREASCAL`) and
    `attrs`. By default errors are Poisson, there is no background, and each channel is a group.
    `grouping`, `quality` and `groups` have a number for each channel, and the others for each
    group.

    Attributes:
        counts: The counts in the source region, background included.
        errors: Their standard deviations: the file's, or else the root of the counts, and in
            quadrature the group's largest `SYS_ERR` times its counts.
        background: What to subtract from `counts`: the background scaled to the source region,
            plus `correction`. Zero if there is neither.
        background_errors: Its standard deviations.
        background_counts: The counts in the background regions, as measured.
        background_scale: What scales `background_counts` to the source region, defined even where
            they are zero.
        e_min: The lowest nominal energy of each group in keV, or NaN if it is unknown.
        e_max: The highest.
        exposure: One number, in seconds.
        grouping: 1 where a channel opens a group and -1 where it continues one.
        quality: Each channel's flag, 0 being good; the background's, where that left it out.
        groups: The group that each channel is counted in, or -1 if it was left out.

    Example:
        >>> spectrum = tx.astro.Spectrum([9, 16], exposure=100.0, groups=[0, 0, 1])
        >>> print(spectrum, spectrum.errors)
        Spectrum(2 groups, of 3 channels) [3. 4.]
    """

    _kind: ClassVar[str] = "spectrum"

    counts: Array
    errors: Array
    background: Array
    background_errors: Array
    background_counts: Array
    background_scale: Array
    e_min: Array
    e_max: Array
    exposure: Array
    grouping: Array
    quality: Array
    groups: Array
    _area_scale: Array

    def __init__(
        self,
        counts: ArrayLike,
        exposure: ArrayLike,
        *,
        errors: ArrayLike | None = None,
        background: ArrayLike | None = None,
        background_errors: ArrayLike | None = None,
        background_counts: ArrayLike | None = None,
        background_scale: ArrayLike | None = None,
        e_min: ArrayLike | None = None,
        e_max: ArrayLike | None = None,
        grouping: ArrayLike | None = None,
        quality: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        area_scale: ArrayLike | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        def floats(data: Any, name: str, size: int, default: Any, unit: str | None = None) -> Array:
            return to_device(cast(vector(data, name, size, default, unit), name))

        if (background_counts is None) != (background_scale is None):
            raise TableError("background_counts and background_scale must be given together")
        size = np.size(counts)  # type: ignore[arg-type]
        counts = vector(counts, "counts", size, 0)
        measured = vector(background_counts, "background_counts", size, 0)
        scale = vector(background_scale, "background_scale", size, 0)
        self.counts = floats(counts, "counts", size, 0)
        self.errors = floats(errors, "errors", size, np.sqrt(np.abs(counts)))
        self.background_counts = floats(measured, "background_counts", size, 0)
        self.background_scale = floats(scale, "background_scale", size, 0)
        self.background = floats(background, "background", size, scale * measured)
        poisson = scale * np.sqrt(np.abs(measured))
        self.background_errors = floats(background_errors, "background_errors", size, poisson)
        self.e_min = floats(e_min, "e_min", size, np.nan, "keV")
        self.e_max = floats(e_max, "e_max", size, np.nan, "keV")
        exposure = number(exposure, "exposure", "s")
        if not 0 < exposure < np.inf:
            raise TableError(f"exposure must be positive and finite; got {exposure:g}")
        self.exposure = to_device(cast(np.asarray(exposure), "exposure"))

        groups, opens = _groups(groups, grouping, size)
        channels = len(groups)
        self.groups = to_device(groups.astype(np.int32))
        self.grouping = to_device(vector(grouping, "grouping", channels, opens).astype(np.int32))
        self.quality = to_device(vector(quality, "quality", channels, 0).astype(np.int32))
        self._area_scale = floats(area_scale, "area_scale", channels, 1.0)
        self._attrs = encode_attrs(attrs)

    @property
    def correction(self) -> Array:
        """The part of `background` that comes from `CORRFILE`: known counts, with no variance."""
        rest = self.background - self.background_scale * self.background_counts
        rounding = 4 * float(np.finfo(np.float32).eps) * jnp.abs(self.background)
        return jnp.where(jnp.abs(rest) > rounding, rest, 0)

    def predict(self, rate: ArrayLike) -> Array:
        """Predict the source's counts from its count rate.

        Args:
            rate: Counts/s in each channel, as a response gives them, with any leading
                dimensions. They are multiplied by the exposure and by `AREASCAL`.

        Returns:
            The counts expected in each group, to compare with `counts - background`.

        Example:
            >>> spectrum = tx.astro.Spectrum([9, 16], exposure=100.0, groups=[0, 0, 1])
            >>> print(spectrum.predict([0.25, 0.25, 1.0]))
            [ 50. 100.]
        """
        return _predict(self, along_last(rate, "rate", self.groups.shape[-1], "channel", "s-1"))

    def __repr__(self) -> str:
        return f"Spectrum({self.counts.shape[-1]} groups, of {self.groups.shape[-1]} channels)"

    def _parts(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name) for name in _SAVED}
        return arrays | {"area_scale": self._area_scale, "attrs": dict(self.attrs)}


_SAVED = (
    "counts", "errors", "background", "background_errors", "background_counts", "background_scale",
    "e_min", "e_max", "exposure", "grouping", "quality", "groups",
)  # fmt: skip


def _groups(groups: Any, grouping: Any, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Give each channel's group, and the `GROUPING` flags that those imply."""
    if groups is None and grouping is not None:
        groups = np.cumsum(np.asarray(grouping) >= 0) - 1
    groups = np.arange(size) if groups is None else np.asarray(groups)
    integers = groups.ndim == 1 and groups.dtype.kind in "iu"
    if not (integers and size and np.array_equal(np.unique(groups[groups >= 0]), range(size))):
        raise TableError(
            f"there are {size} counts, so each channel's group must be an integer from 0 to "
            f"{size - 1} or -1, and each group must have a channel"
        )
    return groups, np.where(np.diff(groups, prepend=-2) != 0, 1, -1)


@compiled
def _predict(spectrum: Spectrum, rate: Array) -> Array:
    dtype = np.result_type(rate.dtype, spectrum.exposure.dtype)
    scale = (spectrum.exposure * spectrum._area_scale).astype(dtype)
    count = len(spectrum.counts)
    targets = jnp.where(spectrum.groups < 0, count, spectrum.groups)
    return sum_into(rate.astype(dtype) * jnp.broadcast_to(scale, rate.shape), targets, count)
