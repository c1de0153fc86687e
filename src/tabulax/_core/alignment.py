"""How an aligned axis matches the nodes of neighbouring rows."""

from dataclasses import dataclass

import numpy as np

from tabulax._base.errors import TableError
from tabulax._base.offsets import offsets_of, row_of_each
from tabulax._base.precision import cast
from tabulax._kernels.methods import AxisOptions


@dataclass(frozen=True)
class Alignment:
    """The arguments of `align`. They gave each node a key, which increases along a row."""

    by: tuple[str, ...]  # none for knot numbers; several for the path length through them
    normalize: bool
    ends: str

    def __str__(self) -> str:
        by = ", ".join(self.by) or "index"
        words = f"aligned by {'the path through ' if len(self.by) > 1 else ''}{by}"
        words += " (normalised)" if self.normalize and len(self.by) < 2 else ""
        return words + (", where rows overlap" if self.ends == "nan" else "")


def check_alignable(name: str, options: AxisOptions) -> None:
    if options.method.selects or not options.method.interpolates:
        raise TableError(
            f"the aligned axis {name!r} cannot have method {options.method.name!r}: its rows are "
            "matched between their knots, so it must be linear or cubic"
        )
    if options.fill is None and options.outside not in ("nan", "clamp"):
        raise TableError(
            f"the aligned axis {name!r} cannot have outside={options.outside!r}, since its rows "
            'are matched only within their ends: use "nan", "clamp" or a number'
        )


def untied(keys: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Cast keys for the device, and move each tie one rounding step on, so no node is lost."""
    keys = np.array(cast(keys, "what the rows are aligned by"))
    row, offsets = row_of_each(lengths), offsets_of(lengths)
    tied = np.unique(row[1:][(keys[1:] == keys[:-1]) & (row[1:] == row[:-1])])
    if not len(tied):
        return keys
    # A step from zero would be flushed to zero.
    keys[keys == 0] = np.abs(keys[keys != 0]).min(initial=1) * np.finfo(keys.dtype).eps
    # As integers, the magnitudes of floats count their rounding steps.
    integer = np.dtype(f"int{8 * keys.itemsize}")
    steps = np.where(keys < 0, -1, 1).astype(integer) * np.abs(keys).view(integer)
    for number in tied:
        own = slice(offsets[number], offsets[number + 1])
        ramp = np.arange(lengths[number], dtype=integer)
        steps[own] = np.maximum.accumulate(steps[own] - ramp) + ramp
    return np.copysign(np.abs(steps).view(keys.dtype), keys)
