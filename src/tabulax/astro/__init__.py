"""The standard tables of astrophysics, as differentiable models."""

from tabulax.astro._rmf import read_response

__all__ = [
    "read_response",
]
