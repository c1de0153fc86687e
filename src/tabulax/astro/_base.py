"""What the models share: attrs, and checks of what they are handed."""

from typing import Any

from tabulax._errors import TableError
from tabulax._host import as_float, unit_of
from tabulax._table import attrs as metadata
from tabulax._table.model import Model


class Described(Model):
    """A model with attrs of its own, held in a leaf as a table's are."""

    _attrs: Any

    @property
    def attrs(self) -> dict[str, Any]:
        """The source file, and what its header says that it describes."""
        return metadata.ReadOnly(metadata.decode(self._attrs))


def along_last(data: Any, what: str, count: int, each: str, unit: str) -> Any:
    """An array in `unit` whose last dimension has `count` numbers, one for `each`."""
    given = unit_of(data)
    array = as_float(data, what, given and _with_counts_of(given, unit))
    if array.shape[-1:] != (count,):
        raise TableError(
            f"{what} needs {count} numbers along its last dimension, one for each {each}, "
            f"but has shape {array.shape}"
        )
    return array


def _with_counts_of(given: str, unit: str) -> str:
    """`unit`, counting photons or counts if `given` does: people write it both ways."""
    return next((f"{word} {unit}" for word in ("ph", "ct") if word in given.split()), unit)
