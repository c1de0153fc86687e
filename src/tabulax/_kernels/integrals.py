"""Exact integrals of one row's interpolant, alone or times a piecewise-linear curve."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tabulax._kernels.bins import Cuts, Segment, bin_sums, defect
from tabulax._kernels.blend import bulges
from tabulax._kernels.search import take
from tabulax._kernels.smooth import distance, divide, finite_or
from tabulax._kernels.stencil import CUBICS, Rule

Function = Callable[[Array], Array]
Weight = tuple[Array, Array] | None  # a straight line: its value where a piece starts, and slope


@dataclass(frozen=True)
class Curve:
    """A row of single values. With `log`, they are logarithms, and the method is not a cubic."""

    values: Array
    rule: Rule
    log: bool


def integrate(curve: Curve, cuts: Cuts, heights: Array | None = None) -> Array:
    """The integral over each bin; with `heights`, of the product with the lines that join them."""
    edges = cuts.edges

    def piece(segment: Segment, low: Array, high: Array, bin: Any) -> Array:
        if heights is None:
            return _piece(curve, segment, low, high, None, jnp.asarray(True))
        start, span = take(edges, bin), take(edges, bin + 1) - take(edges, bin)
        first, second = take(heights, bin), take(heights, bin + 1)
        slope = divide(second - first, jnp.where(span > 0, span, 1))
        counts = (first != 0) | (second != 0)
        return _piece(curve, segment, low, high, (first + slope * (low - start), slope), counts)

    return bin_sums(cuts, _shapes(curve, cuts.knots), piece, by_bin=heights is not None)


def _shapes(curve: Curve, knots: Array) -> tuple[Array, ...]:
    """The values at each segment's ends and, for a cubic, how it bulges between them."""
    ends = curve.values[:-1], curve.values[1:]
    if curve.rule.method not in CUBICS:
        return ends
    widths = jnp.pad(distance(knots[:-1], knots[1:], curve.rule.log), 1)
    own = jnp.where(widths[1:-1] > 0, widths[1:-1], 1)
    padded = jnp.pad(curve.values, 1, mode="edge")
    values = [padded[:-3], *ends, padded[3:]]
    outer = divide(widths[:-2], own), divide(widths[2:], own)
    return *ends, *jax.vmap(partial(bulges, method=curve.rule.method))(values, *outer)


def _piece(
    curve: Curve, segment: Segment, low: Array, high: Array, weight: Weight, counts: Array
) -> Array:
    """The integral from `low` to `high`, both in the segment."""
    if curve.rule.method == "nearest":
        return _steps(curve, segment, low, high, weight, counts)
    left, right, log_x = segment.left, segment.right, curve.rule.log
    width = distance(left, right, log_x)
    width = jnp.where(width > 0, width, 1)
    length = distance(low, high, log_x)
    share = divide(length, width)
    ends, bulge = segment.data[:2], segment.data[2:]
    y0, y1 = map(finite_or, ends)
    # Measuring from both ends keeps the precision of a piece beside the fainter one.
    if not (log_x or curve.log or bulge) and weight is None:
        area = y0 * ((right - high) + length / 2) + y1 * ((low - left) + length / 2)
        return share * area + jnp.where(high > low, defect(*ends), 0)
    before, after = (divide(distance(*pair, log_x), width) for pair in ((left, low), (high, right)))
    if curve.log:
        start, rise = (after + share) * y0 + before * y1, share * (y1 - y0)
        integral = _weighted(
            lambda _: jnp.ones_like(low), 0, (start, rise), low, length, log_x, weight
        )
        integral = jnp.where(jnp.isfinite(ends[0]) & jnp.isfinite(ends[1]), integral, 0)
        return integral + jnp.where(counts & (high > low), defect(*map(jnp.exp, ends)), 0)

    def interpolant(s: Array) -> Array:
        t, u = before + s * share, after + (1 - s) * share
        return u * y0 + t * y1 + (t * u * (u * bulge[0] + t * bulge[1]) if bulge else 0)

    integral = _weighted(interpolant, 3 if bulge else 1, None, low, length, log_x, weight)
    return integral + jnp.where(counts & (high > low), defect(*ends), 0)


def _steps(
    curve: Curve, segment: Segment, low: Array, high: Array, weight: Weight, counts: Array
) -> Array:
    left, right = segment.left, segment.right
    middle = jnp.sqrt(left) * jnp.sqrt(right) if curve.rule.log else (left + right) / 2
    total = jnp.zeros_like(low)
    for value, side in zip(segment.data, (jnp.less, jnp.greater_equal), strict=True):
        start, end = (jnp.where(side(x, middle), x, middle) for x in (low, high))
        value = (
            jnp.where(jnp.isfinite(value), jnp.exp(finite_or(value)), jnp.exp(defect(value)))
            if curve.log
            else value
        )
        height = 1 if weight is None else weight[0] + weight[1] * ((start - low) + (end - low)) / 2
        total += finite_or(value) * height * (end - start)
        total += jnp.where(counts & (end > start), defect(value), 0)
    return total


def _weighted(
    polynomial: Function,
    degree: int,
    exponent: tuple[Array, Array] | None,
    low: Array,
    length: Array,
    log_x: bool,
    weight: Weight,
) -> Array:
    """The integral over x of `polynomial(s) exp(exponent[0] + exponent[1] s) weight(x)`.

    `s` runs from 0 to 1 as x goes `length` from `low` on the axis's scale.
    """
    if log_x:  # x = low exp(length s)
        start, rise = exponent or (jnp.zeros_like(low), jnp.zeros_like(low))
        plain = low * length * _mean(polynomial, degree, (start, rise + length))
        if weight is None:
            return plain
        moment = low * length * _mean(polynomial, degree, (start, rise + 2 * length))
        return weight[0] * plain + weight[1] * low * (moment - plain)
    if weight is None:
        return length * _mean(polynomial, degree, exponent)
    height, slope = weight
    return length * _mean(
        lambda s: polynomial(s) * (height + slope * length * s), degree + 1, exponent
    )


def _mean(polynomial: Function, degree: int, exponent: tuple[Array, Array] | None) -> Array:
    """The integral of `polynomial(s) exp(exponent[0] + exponent[1] s)` from 0 to 1."""
    if exponent is None:
        return _gauss(polynomial, degree // 2 + 1)
    start, rise = exponent
    # Integration by parts cancels for a gentle rise, where nine points are exact to rounding.
    gentle = jnp.abs(rise) < 2
    slow, fast = jnp.where(gentle, rise, 0), jnp.where(gentle, 2, rise)
    by_points = _gauss(lambda s: polynomial(s) * jnp.exp(start + slow * s), 9)
    by_parts, factor = jnp.zeros_like(start), 1 / fast
    first, last = jnp.exp(start), jnp.exp(start + rise)
    for _ in range(degree + 1):
        by_parts += factor * (
            polynomial(jnp.ones_like(start)) * last - polynomial(jnp.zeros_like(start)) * first
        )
        polynomial, factor = _derivative(polynomial), -factor / fast
    return jnp.where(gentle, by_points, by_parts)


def _derivative(function: Function) -> Function:
    return lambda s: jax.jvp(function, (s,), (jnp.ones_like(s),))[1]


def _gauss(function: Callable[[Any], Array], points: int) -> Array:
    nodes, weights = np.polynomial.legendre.leggauss(points)
    terms = (
        float(w / 2) * function(float((x + 1) / 2)) for x, w in zip(nodes, weights, strict=True)
    )
    return sum(terms)  # type: ignore[return-value]
