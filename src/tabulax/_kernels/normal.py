"""The normal distribution's tail and density, out to where they fall below rounding."""

import math
from functools import cache

import jax.numpy as jnp
import numpy as np
from jax import Array

REACH = {"float32": 6.0, "float64": 8.0}  # in sigmas
DEGREE = {"float32": 8, "float64": 17}


def tail_and_density(z: Array) -> tuple[Array, Array]:
    """The area beyond each z >= 0, with its own relative precision, and the density there.

    Within the reach their ratio is one polynomial, so the two share an exponential. That costs
    half as much as XLA's erfc, which evaluates each of its branches.
    """
    reach = REACH[z.dtype.name]
    density = jnp.exp(-0.5 * z * z) * (2 * math.pi) ** -0.5
    near = jnp.minimum(z, reach)
    t = (3 * near - reach) / (near + reach)  # from -1 to 1
    ratio = jnp.zeros_like(z)
    for coefficient in _mills_ratio(z.dtype.name):
        ratio = ratio * t + coefficient
    return density * ratio, density


@cache
def _mills_ratio(dtype: str) -> list[float]:
    """Tail over density as a polynomial in t, highest power first."""
    from scipy.special import erfcx

    def ratio(t: np.ndarray) -> np.ndarray:
        z = REACH[dtype] * (1 + t) / (3 - t)
        return math.sqrt(math.pi / 2) * erfcx(z / math.sqrt(2))

    t = np.cos(np.linspace(0, np.pi, 200))
    series = np.polynomial.chebyshev.chebfit(t, ratio(t), DEGREE[dtype])
    return np.polynomial.chebyshev.cheb2poly(series)[::-1].tolist()
