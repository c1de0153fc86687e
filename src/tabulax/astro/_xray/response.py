"""An instrument's response: photons in energy bins to counts in channels."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tabulax._base import attrs as attrs_codec
from tabulax._base.arrays import to_device
from tabulax._base.compiled import compiled
from tabulax._base.errors import TableError
from tabulax._base.precision import cast, float_dtype
from tabulax._base.types import ArrayLike
from tabulax._base.units import as_float
from tabulax._kernels import block_sparse
from tabulax._ops.edges import as_edges
from tabulax._table.model import Model
from tabulax.astro._arguments import as_mapping
from tabulax.astro._base import along_last, vector

if TYPE_CHECKING:
    from scipy.sparse import sparray


class Component(NamedTuple):
    """One matrix, and the row that each energy bin falls in: an empty one, if it has none."""

    entries: block_sparse.Entries
    row_of_bin: np.ndarray


class HostResponse(NamedTuple):
    """A response in NumPy: the sum of several matrices, each on its own energy bins."""

    axes: Mapping[str, Any]
    area: np.ndarray
    blocks: Sequence[Component]
    attrs: Mapping[str, Any]

    @classmethod
    def from_parts(cls, parts: Mapping[str, Any]) -> Self:
        stored = [[np.asarray(parts[f"{n}_{k}"]) for n in _BLOCK] for k in range(parts["blocks"])]
        blocks = [Component(block_sparse.Entries(*arrays[:3]), arrays[3]) for arrays in stored]
        axes = {name: np.asarray(parts[name]) for name in _AXES}
        return cls(axes, np.asarray(parts["area"]), blocks, parts["attrs"])


class Response(Model, eqx.Module):
    """A redistribution matrix (RMF) with its effective area (ARF). `read_response` reads one.

    Args:
        edges: The n + 1 non-decreasing edges of the energy bins, in keV.
        matrix: The probability of each channel for each energy bin, of shape (n, channels): a
            dense array or a SciPy sparse matrix.
        area: The effective area in each bin, in cm². By default the matrix includes it.
        channels: The channels' numbers. By default they count from 0.
        e_min: Each channel's nominal lower energy in keV, or NaN by default.
        e_max: Each channel's nominal upper energy.
        attrs: Metadata to keep.

    Example:
        >>> response = tx.astro.Response([1, 2, 3], [[0.75, 0.25], [0, 1]], area=100)
        >>> response
        Response(2 energy bins, 2 channels)
    """

    _kind: ClassVar[str] = "response"

    _vectors: Array  # the `_VECTORS` end to end: one leaf, since each leaf slows every call
    _matrices: tuple[block_sparse.Matrix, ...]
    _rows: tuple[Array | None, ...]  # None where a matrix has a row for each bin
    _sizes: tuple[int, ...] = eqx.field(static=True)  # of the vectors

    def __init__(
        self,
        edges: ArrayLike,
        matrix: "ArrayLike | sparray",
        *,
        area: ArrayLike | None = None,
        channels: ArrayLike | None = None,
        e_min: ArrayLike | None = None,
        e_max: ArrayLike | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        edges = np.asarray(as_edges(edges, "keV"))
        bins = len(edges) - 1
        entries, count = matrix_entries(matrix, bins)
        axes = {
            "edges": edges,
            "channels": vector(channels, "channels", count, np.arange(count)),
            "e_min": vector(e_min, "e_min", count, np.nan, "keV"),
            "e_max": vector(e_max, "e_max", count, np.nan, "keV"),
        }
        area = cast(vector(area, "area", bins, 1.0, "cm2"), "area")
        if not np.isfinite(area).all():
            raise TableError("area must be finite")
        blocks = [Component(entries, np.arange(bins))]
        self._vectors, self._matrices, self._rows, self._sizes = _fields(
            axes, area, blocks, as_mapping(attrs, "attrs")
        ).values()

    def __call__(self, flux: ArrayLike) -> Array:
        """Fold a photon spectrum through the response.

        Args:
            flux: Photons/cm²/s integrated over each bin of `edges`, with any leading dimensions.
                A bin that the instrument does not see is ignored, even if its flux is NaN.

        Returns:
            The count rate in each channel, in counts/s.

        Example:
            >>> response = tx.astro.Response([1, 2, 3], [[0.75, 0.25], [0, 1]], area=100)
            >>> print(response([1.0, 0.5]))
            [75. 75.]
        """
        return _fold(self, along_last(flux, "flux", self._bins, "bin of edges", "cm-2 s-1"))

    def _vector(self, name: str, dtype: Any = None) -> Array:
        number = _VECTORS.index(name)
        start = sum(self._sizes[:number])
        with jax.ensure_compile_time_eval():  # known numbers stay known under `jit`
            part = self._vectors[..., start : start + self._sizes[number]]
            return part if dtype is None else part.astype(dtype)

    @property
    def _bins(self) -> int:
        return self._sizes[0] - 1

    @property
    def _area(self) -> Array | None:
        """Zero in a bin that reaches no channel; None if it is one throughout."""
        area = self._vector("area")
        return area if area.size else None

    @property
    def attrs(self) -> dict[str, Any]:
        """The source file, and what its header describes."""
        return attrs_codec.ReadOnly(attrs_codec.decode(self._vector("attrs", np.uint8)))

    @property
    def edges(self) -> Array:
        """The increasing edges of the energy bins, in keV. Evaluate a model on these."""
        return self._vector("edges")

    @property
    def channels(self) -> Array:
        """Each channel's number."""
        return self._vector("channels", np.int32)

    @property
    def e_min(self) -> Array:
        """Each channel's nominal lower energy, in keV."""
        return self._vector("e_min")

    @property
    def e_max(self) -> Array:
        """Each channel's nominal upper energy, in keV."""
        return self._vector("e_max")

    def __repr__(self) -> str:
        return f"Response({self._bins} energy bins, {self._sizes[1]} channels)"

    def _parts(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in _AXES}
        area = np.ones(self._bins, self.edges.dtype) if self._area is None else self._area
        parts |= {"area": area, "attrs": dict(self.attrs), "blocks": len(self._rows)}
        for number, (matrix, rows) in enumerate(zip(self._matrices, self._rows, strict=True)):
            entries = block_sparse.unpack(matrix)
            arrays = (
                entries.rows.astype(np.int32),
                entries.columns.astype(np.int32),
                entries.values,
                np.arange(self._bins, dtype=np.int32) if rows is None else rows,
            )
            parts |= {f"{name}_{number}": a for name, a in zip(_BLOCK, arrays, strict=True)}
        return parts

    @classmethod
    def _from_parts(cls, parts: dict[str, Any]) -> Self:
        return cls._from_host(HostResponse.from_parts(parts))

    @classmethod
    def _from_host(cls, host: HostResponse) -> Self:
        return cls._from_fields(**_fields(*host))


def matrix_entries(matrix: Any, bins: int) -> tuple[block_sparse.Entries, int]:
    """Find a matrix's nonzero entries, and its number of channels."""
    from scipy import sparse

    if not sparse.issparse(matrix):
        matrix = np.asarray(as_float(matrix, "matrix"))
    if matrix.ndim != 2 or matrix.shape[0] != bins or not matrix.shape[1]:
        raise TableError(
            f"matrix must have shape ({bins}, channels), a row for each energy bin; "
            f"got {matrix.shape}"
        )
    rows, columns, values = sparse.find(matrix)
    if not np.isfinite(values).all():
        raise TableError("matrix must be finite")
    return block_sparse.Entries(rows, columns, cast(values, "matrix")), matrix.shape[1]


def _fields(
    axes: Mapping[str, Any], area: np.ndarray, blocks: Sequence[Component], attrs: Mapping[str, Any]
) -> dict[str, Any]:
    edges, channels, e_min, e_max = (np.asarray(axes[name]) for name in _AXES)
    matrices, rows, seen = [], [], np.zeros(len(area), bool)
    for entries, row_of_bin in blocks:
        height = int(max(row_of_bin.max(), entries.rows.max(initial=0))) + 1
        matrices.append(block_sparse.pack(entries, (height, len(channels)), float_dtype()))
        same = np.array_equal(row_of_bin, np.arange(height))
        rows.append(None if same else row_of_bin.astype(np.int32))
        seen |= np.bincount(entries.rows, minlength=height)[row_of_bin] > 0
    area = np.where(seen, area, 0).astype(float_dtype())
    vectors = (
        cast(edges, "the energies"),
        *cast(np.stack([channels, e_min, e_max]), "EBOUNDS"),
        area[:0] if (area == 1).all() else area,
        attrs_codec.encode(attrs),
    )
    return {
        "_vectors": to_device(np.concatenate(vectors, dtype=float_dtype())),
        "_matrices": to_device(tuple(matrices)),
        "_rows": to_device(tuple(rows)),
        "_sizes": tuple(map(len, vectors)),
    }


_AXES = ("edges", "channels", "e_min", "e_max")
_VECTORS = (*_AXES, "area", "attrs")
_BLOCK = ("rows", "columns", "values", "row_of_bin")


@compiled
def _fold(response: Response, flux: Array) -> Array:
    photons = flux.astype(np.result_type(flux.dtype, response._vectors.dtype))
    if response._area is not None:
        area = jnp.broadcast_to(response._area.astype(photons.dtype), flux.shape)
        photons = jnp.where(area != 0, photons, 0) * area
    first, *others = (
        block_sparse.multiply(
            photons if rows is None else block_sparse.sum_into(photons, rows, m.shape[0]), m
        )
        for m, rows in zip(response._matrices, response._rows, strict=True)
    )
    return sum(others, first)
