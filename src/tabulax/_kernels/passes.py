"""Where one pass over a batch ends and the next begins. Nothing here changes a number.

On a CPU, XLA fuses cheap steps into each of their users, and leaves unvectorised all that leads to
a gather's index. A short loop around a gather also keeps more cache misses in flight.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

# A smaller array does not repay the compiling of another kernel.
_WORTH_A_PASS = 8192


def materialised(x: Array) -> Array:
    """`x`, computed once in a pass of its own, with no derivative."""
    return _materialised(lax.stop_gradient(x))


@custom_vmap
def _materialised(x: Array) -> Array:
    if isinstance(x.size, int) and x.size < _WORTH_A_PASS:  # an exported size may be a symbol
        return x
    return lax.platform_dependent(x, cpu=_through_idle_loop, default=lambda x: x)


@_materialised.def_vmap
def _materialised_batch(size: int, batched: Any, x: Array) -> tuple[Array, bool]:
    return _materialised(x), batched[0]


def _through_idle_loop(x: Array) -> Array:
    """jax 0.10 fuses through a barrier, but not through a loop, even one that never runs."""
    never = lax.optimization_barrier(jnp.array(False))
    return lax.while_loop(lambda state: state[0], lambda state: (~state[0], -state[1]), (never, x))[
        1
    ]


def unrepeated(x: Array) -> Array:
    """`x`, computed once for all the passes that use it; and likewise its derivative."""
    # jax 0.10 fuses through a barrier, but never repeats a division.
    return lax.optimization_barrier(x / lax.optimization_barrier(jnp.ones((), x.dtype)))


def inlined(quotient: Array) -> Array:
    """A quotient that is computed in its users' pass, though it has several uses there."""
    precision = jnp.finfo(quotient.dtype)
    return lax.reduce_precision(quotient, precision.nexp, precision.nmant)
