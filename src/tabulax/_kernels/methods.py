"""The interpolation methods, one class for each, and an axis's options.

Operations ask a method what it is like, and never test its name. The methods that store
coefficients work on whole axes, and so are in `_core`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tabulax._base.precision import float_dtype
from tabulax._kernels.interpolate import (
    MONOTONE,
    PARABOLIC,
    KnotDerivatives,
    blend,
    bulges,
    parabolic_weights,
)
from tabulax._kernels.safe_math import distance, divide
from tabulax._kernels.search import Row
from tabulax._kernels.segment_integrals import Piece, polynomial_integral, step_integral
from tabulax._kernels.spline import Spacing
from tabulax._kernels.stencil import Stencil, select_label, surround

METHODS: dict[str, "Method"] = {}  # every subclass that has a name, by that name


@dataclass(frozen=True)
class Method:
    """How the values along one axis are interpolated.

    The base class claims nothing: an operation that needs a property refuses a method without it.
    """

    name: ClassVar[str]  # as users and saved files spell it
    reach: ClassVar[int] = 0  # how many knots beyond each end of a segment shape it
    is_local: ClassVar[bool] = True  # or else a query reads every node, or their coefficients
    # Its kind of `Axis`, if it has no sorted knots. `of(names, options, log, points)` makes one.
    point_axes: ClassVar[Any] = None
    selects: ClassVar[bool] = False  # a query takes one node's values as they are
    is_label: ClassVar[bool] = False  # the knots name things, with nothing between them
    is_line_list: ClassVar[bool] = False  # the knots are the positions of spectral lines
    is_linear_in_values: ClassVar[bool] = False  # so that blending and integrating commute
    is_monotone: ClassVar[bool] = False  # each segment runs continuously from end to end, one way
    is_straight: ClassVar[bool] = False  # each segment is a straight line

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            METHODS[cls.name] = cls()

    @property
    def interpolates(self) -> bool:
        """Whether there are values between the knots."""
        return not (self.is_label or self.is_line_list)

    @property
    def is_scattered(self) -> bool:
        """Whether it is for scattered points, and not for sorted knots."""
        return self.point_axes is not None

    @property
    def on_knots(self) -> "Method":
        """The method of a grid that is resampled from this one."""
        return Linear() if self.is_scattered else self

    def basis(self, axis: Any, outer: bool, finite: bool) -> Any:
        """Give an axis a `Basis`, if lookups should read stored coefficients in place of values.

        The axis may be an `outer` one, and `finite` promises that all the values are.
        """
        return None

    def check_values(self, axis: Any, values: np.ndarray, name: str) -> None:
        """Refuse a column that its `point_axes` cannot hold, given a row of it for each point."""

    def locate(
        self, row: Row, query: Any, options: "AxisOptions", precision: Array, wide: bool
    ) -> Stencil:
        """Find a query's neighbours.

        A `wide` stencil has one more on the left, for the derivative on a knot whose right
        neighbour is NaN.
        """
        return surround(
            row,
            query,
            precision,
            log=options.log,
            outside=options.outside,
            before=self.reach + wide,
            after=self.reach,
        )

    def interpolate(self, stencil: Stencil, values: Sequence[Array], differentiable: bool) -> Array:
        """Combine the neighbours' values. Only a `differentiable` result has right derivatives."""
        raise NotImplementedError

    def contributes(self, stencil: Stencil) -> list[Array]:
        """Tell which neighbours have a weight other than zero."""
        raise NotImplementedError

    def weights(self, stencil: Stencil) -> Any:
        """Give the neighbours' weights, which are exact if the method is linear in the values."""
        units = jnp.eye(len(stencil.positions), dtype=float_dtype())
        if not isinstance(stencil.positions, list):
            return self.interpolate(stencil, units, False)  # type: ignore[arg-type]
        return jnp.unstack(self.interpolate(stencil, jnp.unstack(units), True))

    def requires(self, stencil: Stencil) -> list[Array]:
        """Tell which neighbours must be defined."""
        return self.contributes(stencil)

    def segments(self, spacing: Spacing, values: Array) -> tuple[Array, ...]:
        """Describe each segment of a row: its two end values, and then any `bulges`."""
        return values[:-1], values[1:]

    def integral(self, piece: Piece, log_x: bool, log_y: bool) -> Array:
        """Integrate over part of a segment."""
        raise NotImplementedError


class Linear(Method):
    """A straight line from knot to knot."""

    name = "linear"
    is_linear_in_values = is_monotone = is_straight = True

    def interpolate(self, stencil: Stencil, values: Sequence[Array], differentiable: bool) -> Array:
        return blend(values, stencil.t, stencil.widths, None, differentiable)

    def contributes(self, stencil: Stencil) -> list[Array]:
        return [stencil.t != 1, stencil.t != 0]

    def weights(self, stencil: Stencil) -> list[Array]:
        return [1 - stencil.t, stencil.t]

    def integral(self, piece: Piece, log_x: bool, log_y: bool) -> Array:
        return polynomial_integral(piece, log_x, log_y)


class _Selecting(Method):
    """A method whose stencil is one node."""

    selects = is_linear_in_values = True

    def interpolate(self, stencil: Stencil, values: Sequence[Array], differentiable: bool) -> Array:
        return values[0]

    def contributes(self, stencil: Stencil) -> list[Array]:
        return [stencil.defined]


class Nearest(_Selecting):
    """The value at the nearest knot."""

    name = "nearest"

    def locate(
        self, row: Row, query: Any, options: "AxisOptions", precision: Array, wide: bool
    ) -> Stencil:
        outside = "clamp" if options.outside == "extrapolate" else options.outside
        segment = surround(row, query, precision, log=options.log, outside=outside)
        left, right = segment.positions
        return Stencil([jnp.where(segment.t > 0.5, right, left)], segment.defined, segment.outside)

    def integral(self, piece: Piece, log_x: bool, log_y: bool) -> Array:
        return step_integral(piece, log_x, log_y)


class _LocalCubic(Method):
    """A Hermite cubic whose derivative at a knot comes from the knots on either side."""

    reach = 1
    derivatives: ClassVar[KnotDerivatives]

    def interpolate(self, stencil: Stencil, values: Sequence[Array], differentiable: bool) -> Array:
        return blend(values, stencil.t, stencil.widths, self.derivatives, differentiable)

    def contributes(self, stencil: Stencil) -> list[Array]:
        left, right = stencil.t != 1, stencil.t != 0
        between = left & right
        return [between & (stencil.widths[0] > 0), left, right, between & (stencil.widths[2] > 0)]

    def requires(self, stencil: Stencil) -> list[Array]:
        never = jnp.zeros_like(stencil.defined)
        return [never, stencil.t != 1, stencil.t != 0, never]

    def segments(self, spacing: Spacing, values: Array) -> tuple[Array, ...]:
        widths, left, right = spacing.widths, values[:-1], values[1:]
        own = jnp.where(widths > 0, widths, 1)
        neighbours = [spacing.on_left(left)[:-1], left, right, spacing.on_right(right)[1:]]
        before = divide(spacing.on_left(widths)[:-1], own)
        after = divide(spacing.on_right(widths)[1:], own)
        of_segment = partial(bulges, derivatives=self.derivatives)
        return left, right, *jax.vmap(of_segment)(neighbours, before, after)

    def integral(self, piece: Piece, log_x: bool, log_y: bool) -> Array:
        return polynomial_integral(piece, log_x, log_y)


class Pchip(_LocalCubic):
    """SciPy's monotone cubic."""

    name = "pchip"
    is_monotone = True
    derivatives = MONOTONE


class Cubic(_LocalCubic):
    """A cubic with the derivatives of the parabola through each three knots."""

    name = "cubic"
    is_linear_in_values = True
    derivatives = PARABOLIC

    def weights(self, stencil: Stencil) -> list[Array]:
        return parabolic_weights(stencil.t, stencil.widths)


class Exact(_Selecting):
    """Labels, which a query must equal."""

    name = "exact"
    is_label = True

    def locate(
        self, row: Row, query: Any, options: "AxisOptions", precision: Array, wide: bool
    ) -> Stencil:
        return select_label(row, query, precision)


class Lines(Method):
    """A list of lines, which has no value at a point and is only put into bins."""

    name = "lines"
    is_line_list = True


@dataclass(frozen=True)
class AxisOptions:
    """One axis's `method`, `outside` and `scale`."""

    method: Method = METHODS["linear"]
    outside: str | float = "nan"
    scale: str = "linear"

    @property
    def log(self) -> bool:
        return self.scale == "log"

    @property
    def fill(self) -> float | None:
        """The number that `outside` is, if it is one."""
        return None if isinstance(self.outside, str) else self.outside

    @property
    def extends(self) -> bool:
        """Whether `outside` continues a row from its ends, and gives it an integral there."""
        return self.outside not in ("nan", "wrap", 0)

    @property
    def wraps(self) -> bool:
        """Whether each row is periodic, from its first knot to its last."""
        return self.outside == "wrap"

    def spacing(self, knots: Array, firsts: Any, lasts: Any) -> Spacing:
        """Measure the segments of rows that lie end to end, given their first and last nodes."""
        firsts, lasts = jnp.atleast_1d(jnp.int32(firsts), jnp.int32(lasts))
        between_rows = jnp.append(lasts, firsts - 1)
        widths = distance(knots[:-1], knots[1:], self.log)
        widths = widths.at[between_rows].set(0, mode="drop", wrap_negative_indices=False)
        return Spacing(widths, (firsts, lasts) if self.wraps else None)

    def as_keywords(self) -> dict[str, str | float]:
        """Spell the options as a user passes them."""
        return {"method": self.method.name, "outside": self.outside, "scale": self.scale}
