"""The standard tables of astrophysics, as differentiable models."""

from tabulax.astro._apec import read_apec
from tabulax.astro._pha import read_spectrum
from tabulax.astro._rmf import read_response

__all__ = [
    "read_apec",
    "read_response",
    "read_spectrum",
]
