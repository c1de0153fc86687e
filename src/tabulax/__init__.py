"""Ragged, holed and scattered model tables as differentiable JAX functions."""

from tabulax import astro
from tabulax._errors import TableError, TableWarning
from tabulax._io.read import read, read_columns
from tabulax._ragged import Padded, Ragged
from tabulax._table.deposit import deposit

__all__ = [
    "Padded",
    "Ragged",
    "TableError",
    "TableWarning",
    "astro",
    "deposit",
    "read",
    "read_columns",
]
