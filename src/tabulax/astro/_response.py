"""An instrument's response: photons in energy bins to counts in channels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tabulax._host import cast, float_dtype, to_device
from tabulax._kernels import tiles
from tabulax._kernels.compiled import compiled
from tabulax._table import attrs as metadata
from tabulax._table.model import Model
from tabulax.astro._base import along_last


class Block(NamedTuple):
    """One matrix, and the row that each energy bin falls in: an empty one, if it has none."""

    entries: tiles.Entries
    row_of_bin: np.ndarray


# JAX flattens this without calling Python, as it must for an Equinox module: that would add a
# quarter to the cost of folding through a small matrix.
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Response(Model):
    """A redistribution matrix with its effective area. `read_response` makes one.

    Attributes:
        edges: The rising edges of the energy bins, in keV. Evaluate a model on these.
    """

    _kind: ClassVar[str] = "response"

    _attrs: Array
    edges: Array
    _labels: Array  # each channel's number and energies: one leaf, since each slows every call
    _area: Array | None  # zero in a bin that reaches no channel; None if it is one throughout
    _matrices: tuple[tiles.Matrix, ...]
    _rows: tuple[Array | None, ...]  # None where a matrix has a row for each bin

    def __call__(self, flux: Any) -> Array:
        """The count rate in each channel, in counts/s.

        Args:
            flux: Photons/cm²/s integrated over each bin of `edges`, with any leading dimensions.
                A bin that the instrument does not see has no say, even if its flux is NaN.
        """
        return _fold(self, along_last(flux, "flux", self._bins, "bin of edges", "cm-2 s-1"))

    @property
    def _bins(self) -> int:
        return self.edges.shape[-1] - 1

    @property
    def attrs(self) -> dict[str, Any]:
        """The source file, and what its header says that it describes."""
        return metadata.ReadOnly(metadata.decode(self._attrs))

    @property
    def channels(self) -> Array:
        """Each channel's number."""
        return self._labels[..., 0].astype(np.int32)

    @property
    def e_min(self) -> Array:
        """Each channel's nominal lower energy, in keV."""
        return self._labels[..., 1]

    @property
    def e_max(self) -> Array:
        """Each channel's nominal upper energy, in keV."""
        return self._labels[..., 2]

    def __repr__(self) -> str:
        return f"Response({self._bins} energy bins, {self._labels.shape[-2]} channels)"

    def _parts(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in _AXES}
        area = np.ones(self._bins, self.edges.dtype) if self._area is None else self._area
        parts |= {"area": area, "attrs": dict(self.attrs), "blocks": len(self._rows)}
        for number, (matrix, rows) in enumerate(zip(self._matrices, self._rows, strict=True)):
            entries = tiles.unpack(matrix)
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
        stored = [[np.asarray(parts[f"{n}_{k}"]) for n in _BLOCK] for k in range(parts["blocks"])]
        blocks = [Block(tiles.Entries(*arrays[:3]), arrays[3]) for arrays in stored]
        return cls._of(parts, np.asarray(parts["area"]), blocks, parts["attrs"])

    @classmethod
    def _of(
        cls,
        axes: Mapping[str, Any],
        area: np.ndarray,
        blocks: Sequence[Block],
        attrs: Mapping[str, Any],
    ) -> Self:
        edges, channels, e_min, e_max = (np.asarray(axes[name]) for name in _AXES)
        matrices, rows, seen = [], [], np.zeros(len(area), bool)
        for entries, row_of_bin in blocks:
            height = int(max(row_of_bin.max(), entries.rows.max(initial=0))) + 1
            matrices.append(tiles.pack(entries, (height, len(channels)), float_dtype()))
            same = np.array_equal(row_of_bin, np.arange(height))
            rows.append(None if same else row_of_bin.astype(np.int32))
            seen |= np.bincount(entries.rows, minlength=height)[row_of_bin] > 0
        area = np.where(seen, area, 0).astype(float_dtype())
        fields = (
            metadata.encode(attrs),
            cast(edges, "the energies"),
            cast(np.column_stack([channels, e_min, e_max]), "EBOUNDS"),
            None if (area == 1).all() else area,
            tuple(matrices),
            tuple(rows),
        )
        return cls(*to_device(fields))


_AXES = ("edges", "channels", "e_min", "e_max")
_BLOCK = ("rows", "columns", "values", "row_of_bin")


@compiled
def _fold(response: Response, flux: Array) -> Array:
    photons = flux.astype(np.result_type(flux.dtype, response.edges.dtype))
    if response._area is not None:
        area = jnp.broadcast_to(response._area.astype(photons.dtype), flux.shape)
        photons = jnp.where(area != 0, photons, 0) * area
    first, *others = (
        tiles.multiply(photons if rows is None else tiles.sum_into(photons, rows, m.shape[0]), m)
        for m, rows in zip(response._matrices, response._rows, strict=True)
    )
    return sum(others, first)
