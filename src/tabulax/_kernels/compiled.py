"""How every public kernel is entered."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax


def compiled(kernel: Callable[..., Any] | None = None, *, static_argnames: Any = ()) -> Any:
    """Jit a kernel, so that an eager call compiles once and is then quick."""
    if kernel is None:
        return partial(compiled, static_argnames=static_argnames)
    return jax.jit(kernel, static_argnames=static_argnames)
