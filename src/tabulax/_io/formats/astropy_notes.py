"""What astropy writes beside a table's columns: masks, metadata and units."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from tabulax._base.units import is_quantity
from tabulax._io.formats.arrays import with_gaps
from tabulax._io.tree import Field, Node, plain_attrs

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


def with_units(fields: dict[str, Field], notes: Mapping[str, Any]) -> dict[str, Field]:
    """Give the columns that have no unit the one in astropy's notes."""
    units = {own["name"]: own["unit"] for own in notes.get("datatype", ()) if "unit" in own}
    return {
        name: field.derive(unit=units[name]) if name in units and not field.unit else field
        for name, field in fields.items()
    }


def add_meta(node: Node, meta: Mapping[str, Any]) -> None:
    """Add a table's metadata to the attributes, and its Quantities to the keywords."""
    meta = {str(name): own for name, own in meta.items() if name != "__serialized_columns__"}
    node.attrs = {**plain_attrs(meta), **node.attrs}
    for name, value in meta.items():
        if is_quantity(value) and value.isscalar:
            node.keywords[name] = value.value.item(), str(value.unit)


@lru_cache(maxsize=16)  # a file's many tables have the same notes
def parse_notes(lines: tuple[str, ...]) -> Mapping[str, Any]:
    """Read astropy's lines of YAML."""
    from astropy.table.meta import get_header_from_yaml  # which builds no objects but astropy's

    return get_header_from_yaml(lines)


def notes_in(comments: list[str]) -> Mapping[str, Any]:
    """Read the notes among a FITS header's comments."""
    if _BEGIN not in comments or _END not in comments:
        return {}
    cards = comments[comments.index(_BEGIN) + 1 : comments.index(_END)]
    lines = (card[:_COMMENT_WIDTH] if card[_COMMENT_WIDTH:] else card + "\n" for card in cards)
    return parse_notes(tuple("".join(lines).splitlines()))
