"""What astropy writes beside a table's columns: masks, and units that the format cannot spell."""

from collections.abc import Sequence
from functools import lru_cache

from tabulax._io.formats.arrays import with_gaps
from tabulax._io.tree import Field

_BEGIN, _END = (f"--{end}-ASTROPY-SERIALIZED-COLUMNS--" for end in ("BEGIN", "END"))
_COMMENT_WIDTH = 70  # a backslash after this many characters continues the line


def with_masks(fields: dict[str, Field]) -> dict[str, Field]:
    """Apply the masks that astropy writes beside columns, such as `flux.mask` beside `flux`."""

    def masked(field: Field, mask: Field) -> Field:
        return field.derive(
            load=lambda *at: with_gaps(field.load(*at), mask.load(*at), field.limit, field.unit)
        )

    fields = dict(fields)
    for name, field in list(fields.items()):
        mask = fields.get(f"{name}.mask")
        maskable = field.numeric and not field.ragged
        if maskable and mask and mask.dtype == bool and mask.shape == field.shape:
            fields[name] = masked(field, fields.pop(f"{name}.mask"))
    return fields


def with_units(fields: dict[str, Field], notes: Sequence[str]) -> dict[str, Field]:
    """Give the columns that have no unit the one in astropy's lines of YAML."""
    units = _units_in(tuple(notes)) if notes else {}
    return {
        name: field.derive(unit=units[name]) if name in units and not field.unit else field
        for name, field in fields.items()
    }


@lru_cache(maxsize=16)  # a file's many tables have the same notes
def _units_in(notes: tuple[str, ...]) -> dict[str, str]:
    from astropy.table.meta import get_header_from_yaml  # which builds no objects but astropy's

    columns = get_header_from_yaml(notes)["datatype"]
    return {column["name"]: column["unit"] for column in columns if "unit" in column}


def notes_in(comments: list[str]) -> list[str]:
    """Give the lines of YAML among a FITS header's comments."""
    if _BEGIN not in comments or _END not in comments:
        return []
    cards = comments[comments.index(_BEGIN) + 1 : comments.index(_END)]
    lines = (card[:_COMMENT_WIDTH] if card[_COMMENT_WIDTH:] else card + "\n" for card in cards)
    return "".join(lines).splitlines()
