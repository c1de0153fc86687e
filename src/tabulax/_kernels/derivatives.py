"""Derivative rules for functions of pytrees. A leaf that does not move has None for a tangent."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax


def with_jvp(function: Callable[..., Any], rule: Callable[[Any, Any], Any]) -> Any:
    """A function whose derivatives all come from a JVP rule, and would be wrong without it."""

    def ruled(plain: Callable[..., Any]) -> Any:
        custom = eqx.filter_custom_jvp(plain)
        custom.def_jvp(rule)
        return custom

    # JAX 0.10 drops a rule from the gradient of a `scan`, unless it is within a checkpoint. The
    # outer rule spares every other derivative the cost of one.
    return ruled(jax.checkpoint(ruled(function), prevent_cse=False))


def jvp_of_moving(function: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    """`jax.jvp`, which differentiates only the leaves that move."""
    moves = jax.tree.map(lambda _, tangent: tangent is not None, primals, tangents)
    moving, still = eqx.partition(primals, moves)
    return jax.jvp(lambda moved: function(*eqx.combine(moved, still)), (moving,), (tangents,))
