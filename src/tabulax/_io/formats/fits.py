"""FITS files as HDUs of fields. astropy parses the headers, and NumPy does the rest."""

from __future__ import annotations

import io
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tabulax._base.errors import TableError
from tabulax._base.units import is_unit
from tabulax._io.formats.arrays import equals_any, physical, read_rows, with_gaps
from tabulax._io.formats.astropy_notes import notes_in, with_masks, with_units
from tabulax._io.formats.fits_axes import image_axes
from tabulax._io.formats.fits_table import ascii_fields, table_fields
from tabulax._io.guards import MemoryLimit, decoding, quietly
from tabulax._io.names import absent, match
from tabulax._io.tree import Field, Node

BLOCK, CARD = 2880, 80
_HEADER_COST, _FREE_BYTES = 4, 2**20  # parsed cards outweigh their bytes, which matters if many
_PIXELS = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
_COMPRESSED = "marks a tile-compressed table: unpack the file with funpack"
_STRUCTURE = re.compile(
    r"SIMPLE|EXTEND|XTENSION|BITPIX|NAXIS\d*|[PG]COUNT|TFIELDS|THEAP|CHECKSUM|DATASUM|COMMENT"
    r"|HISTORY|BSCALE|BZERO|BLANK|T(TYPE|FORM|UNIT|DIM|SCAL|ZERO|NULL|DISP|BCOL)\d+|"
)


class Keywords(Mapping[str, Any]):
    """The keywords of a header that describe its content rather than its layout."""

    def __init__(self, header: Any) -> None:
        self._header = header

    @cached_property
    def _cards(self) -> dict[str, Any]:
        cards = {}
        with quietly():
            for card in self._header.cards:
                with suppress(Exception):  # an unparsable remark must not hide the data
                    if not _STRUCTURE.fullmatch(card.keyword):
                        cards[card.keyword] = card.value
        return cards

    def unit(self, key: str) -> str | None:
        """Give the unit that opens a keyword's comment, as in `/ [Myr] age`."""
        stated = re.match(r"\[(.*?)\]", self._header.comments[match(key, self)])
        return stated[1] if stated and is_unit(stated[1]) else None

    def __getitem__(self, key: str) -> Any:
        return self._cards[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._cards)

    def __len__(self) -> int:
        return len(self._cards)


@dataclass(eq=False)
class HDU:
    """One header and its bytes. Nothing is decoded until a field is read."""

    number: int
    name: str
    header: Any  # an astropy Header
    data: np.ndarray
    limit: MemoryLimit
    content: np.ndarray  # of the whole file

    def __str__(self) -> str:
        return f"HDU {self.number}" + (f" ({self.name})" if self.name else "")

    @cached_property
    def fields(self) -> dict[str, Field]:
        """A table's columns, or an image under the HDU's name."""
        with decoding(f"the header of {self}"), quietly():
            kind = self.header.get("XTENSION", "IMAGE")
            if self.header.get("ZTABLE"):
                raise TableError(f"ZTABLE of {self} {_COMPRESSED}")
            if self.header.get("ZIMAGE"):
                return self._tiles()
            if kind == "TABLE":
                return ascii_fields(self.header, self.data, str(self), self.limit)
            if kind in ("BINTABLE", "A3DTABLE"):
                fields = table_fields(self.header, self.data, str(self), self.limit)
                with suppress(Exception):  # another program may have mangled the comments
                    fields = with_units(fields, notes_in(list(self.header.get("COMMENT", ()))))
                return with_masks(fields)
            if kind != "IMAGE" or self.header.get("GROUPS") or not self.header["NAXIS"]:
                return {}
            shape = _shape(self.header)
            pixels = self.data.view(_PIXELS[self.header["BITPIX"]])[: math.prod(shape)]
            return self._image(pixels.reshape(shape), self.header)

    def column(self, name: str) -> Any:
        """Read a column as it is stored: counts are not applied."""
        found = match(name, self.fields)
        if found is None:
            raise absent(name, self.fields, f"{self} has no column")
        return self.fields[found].read()

    def _image(self, pixels: Any, header: Any) -> dict[str, Field]:
        scale, zero, null = header.get("BSCALE", 1), header.get("BZERO", 0), header.get("BLANK")
        nulls = [null] if null is not None and pixels.dtype.kind in "iu" else []
        unit = str(header.get("BUNIT", "")).strip()
        what, limit = str(self), self.limit  # a cycle through the HDU would hold the file open

        def load(rows: np.ndarray | None, *rest: slice) -> np.ndarray:
            with decoding(what):
                stored = read_rows(pixels, rows, rest, what, limit)
            scaled = physical(stored, scale, zero, limit)
            return with_gaps(scaled, equals_any(stored, nulls), limit, unit)

        shape = tuple(pixels.shape)
        dims, coords = image_axes(header, shape, self.content, limit)
        image = Field(shape, pixels.dtype, load, unit=unit, dims=dims, coords=coords, limit=limit)
        return {self.name or "image": image.derive(aliases=("image",))}

    def _tiles(self) -> dict[str, Field]:
        """Open a tile-compressed image."""
        from astropy.io import fits

        head = fits.PrimaryHDU().header.tostring() + self.header.tostring()
        self.limit.spend(len(self.data), str(self))
        content = head.encode() + self.data.tobytes() + bytes(-len(self.data) % BLOCK)
        hdu = fits.open(io.BytesIO(content), do_not_scale_image_data=True)[1]
        return self._image(hdu.section, hdu.header)


def list_hdus(content: np.ndarray, limit: MemoryLimit) -> list[HDU]:
    """The HDUs in a file's bytes, each checked to lie within them."""
    from astropy.io.fits import Header

    hdus: list[HDU] = []
    start = 0
    while start < len(content):
        what = f"the header of HDU {len(hdus)}"
        if hdus and content[start : start + 8].tobytes() != b"XTENSION":
            if content[start:].any():
                raise TableError(f"{what}, at byte {start}, is truncated or damaged")
            break
        end = _end_of_header(content, start, what)
        if start > _FREE_BYTES or end - start > _FREE_BYTES:
            limit.spend(_HEADER_COST * (end - start), what)
        with decoding(what), quietly():
            header = Header.fromstring(content[start:end].tobytes().decode("latin-1"))
            size = _data_size(header)
            name = str(header.get("EXTNAME", "" if hdus else "PRIMARY")).strip()
        hdus.append(HDU(len(hdus), name, header, content[end : end + size], limit, content))
        if end + size > len(content):
            raise TableError(
                f"{hdus[-1]} is truncated: it declares {size:,} bytes of data, "
                f"but only {len(content) - end:,} follow"
            )
        start = end + size + -size % BLOCK
    return hdus


def fits_tree(hdus: list[HDU]) -> Node:
    """A node for each HDU, named by its EXTNAME where no other shares it."""
    uses = Counter(hdu.name for hdu in hdus)
    root = Node(attrs=Keywords(hdus[0].header))
    for hdu in hdus:
        path = hdu.name if hdu.name and uses[hdu.name] == 1 else f"HDU{hdu.number}"
        aliases = (str(hdu.number), hdu.name)
        node = Node(path, {}, Keywords(hdu.header), aliases=aliases)
        if hdu.header.get("ZTABLE"):
            node.refused["ZTABLE"] = _COMPRESSED
        else:
            node.fields = dict(hdu.fields)
        root.children.append(node)
    return root


def _end_of_header(content: np.ndarray, start: int, what: str) -> int:
    for end in range(start + BLOCK, len(content) + 1, BLOCK):
        block = content[end - BLOCK : end]
        if (block.view(f"S{CARD}").astype("S8") == b"END     ").any():
            return end
        if np.count_nonzero(block < 32) > CARD:
            break
    raise TableError(f"{what}, at byte {start}, has no END: the file is truncated or damaged")


def _shape(header: Any) -> tuple[int, ...]:
    return tuple(header[f"NAXIS{number}"] for number in range(header["NAXIS"], 0, -1))


def _data_size(header: Any) -> int:
    shape, extra, groups = _shape(header), header.get("PCOUNT", 0), header.get("GCOUNT", 1)
    sizes = (*shape, extra, groups, header["NAXIS"])
    if header["BITPIX"] not in _PIXELS or any(type(n) is not int or n < 0 for n in sizes):
        raise ValueError("BITPIX, NAXIS, PCOUNT or GCOUNT is impossible")
    cells = math.prod(shape[:-1] if header.get("GROUPS") else shape) if shape else 0
    return abs(header["BITPIX"]) // 8 * groups * (extra + cells)
