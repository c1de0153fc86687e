"""The standard tables of astrophysics, as differentiable models."""

from tabulax.astro._apec import read_apec
from tabulax.astro._filters import read_filters
from tabulax.astro._pha import read_spectrum
from tabulax.astro._rmf import read_response
from tabulax.astro._tracks import read_mesa, read_mist
from tabulax.astro._xspec import read_table_model

__all__ = [
    "read_apec",
    "read_filters",
    "read_mesa",
    "read_mist",
    "read_response",
    "read_spectrum",
    "read_table_model",
]
