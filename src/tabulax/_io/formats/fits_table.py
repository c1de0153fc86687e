"""The columns of a FITS table, with variable-length rows gathered straight from the heap."""

import math
import re
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from tabulax._arrays import Ragged
from tabulax._base.errors import TableError
from tabulax._base.offsets import offsets_of, spans
from tabulax._base.progress import progress
from tabulax._io.formats.arrays import equals_any, physical, read_rows, with_gaps
from tabulax._io.guards import MemoryLimit, decoding
from tabulax._io.slots import Slots
from tabulax._io.tree import UNDECLARED, Field, as_text, named_apart

_FORM = re.compile(r"(\d*)([PQ]?)([LXBIJKAEDCM])")
_TYPES = dict(L="u1", X="u1", B="u1", A="u1", I=">i2", J=">i4", K=">i8")  # noqa: C408
_TYPES |= dict(E=">f4", D=">f8", C=">c8", M=">c16", P=">u4", Q=">u8")  # noqa: C408
GATHER_STEP = 2**16  # elements: their indices stay in the cache, and add nothing to peak memory


def table_fields(header: Any, data: np.ndarray, place: str, limit: MemoryLimit) -> dict[str, Field]:
    count, width = header["NAXIS2"], header["NAXIS1"]
    records = data[: count * width].reshape(count, width)
    heap_start = header.get("THEAP", records.size) if len(data) > records.size else len(data)
    if not records.size <= heap_start <= len(data):
        raise TableError(f"THEAP = {heap_start} in {place} puts the heap outside its data")
    columns, start = [], 0
    for number in range(1, header["TFIELDS"] + 1):
        name = str(header.get(f"TTYPE{number}", "")).strip()
        column = _Column.declared(header, number, f"column {name!r} of {place}", limit)
        columns.append((name, column, records[:, start : start + column.width]))
        start += column.width
    if start != width:
        raise TableError(f"the columns of {place} take {start} bytes, but NAXIS1 is {width}")
    return named_apart(
        (position, name, column.field(cells, data[heap_start:], UNDECLARED + place))
        for position, (name, column, cells) in enumerate(columns)
        if column.width
    )


def ascii_fields(header: Any, data: np.ndarray, place: str, limit: MemoryLimit) -> dict[str, Field]:
    count, width = header["NAXIS2"], header["NAXIS1"]
    records, columns = data[: count * width].reshape(count, width), []
    for number in range(1, header["TFIELDS"] + 1):
        name, start = str(header.get(f"TTYPE{number}", "")).strip(), header[f"TBCOL{number}"] - 1
        what = f"column {name!r} of {place}"
        form = re.fullmatch(r"([AIFED])(\d+)(?:\.(\d+))?", str(header[f"TFORM{number}"]).strip())
        if form is None or not 0 <= start < start + int(form[2]) <= width:
            raise TableError(f"{what} has an unknown TFORM, or lies outside its rows")
        cells = records[:, start : start + int(form[2])].view(f"S{form[2]}")[:, 0]
        load = partial(_ascii_cells, cells, form[1], int(form[3] or 0), header, number, what, limit)
        dtype = np.dtype({"A": str, "I": np.int64}.get(form[1], np.float64))
        unit = str(header.get(f"TUNIT{number}", "")).strip()
        field = Field((count,), dtype, load, unit=unit, dims=(UNDECLARED + place,), limit=limit)
        columns.append((number - 1, name, field))
    return named_apart(columns)


def _ascii_cells(
    cells: np.ndarray,
    code: str,
    decimals: int,
    header: Any,
    number: int,
    what: str,
    limit: MemoryLimit,
    rows: np.ndarray | None,
) -> np.ndarray:
    limit.check(8 * cells.nbytes, what)
    cells = read_rows(cells, rows, (), what, limit)
    if code == "A":
        return as_text(cells)
    cells = np.strings.upper(np.strings.strip(cells))
    null = str(header.get(f"TNULL{number}", "")).strip().upper().encode()
    absent = (cells == b"") | (cells == null)
    cells = np.where(absent, b"0", cells)
    with decoding(what):
        if code == "I":
            stored = cells.astype(np.int64)
        else:
            stored = np.array([_ascii_number(cell, decimals) for cell in cells.tolist()], float)
    scaling = header.get(f"TSCAL{number}", 1), header.get(f"TZERO{number}", 0)
    return with_gaps(physical(stored, *scaling, limit), absent, limit, header.get(f"TUNIT{number}"))


def _ascii_number(cell: bytes, decimals: int) -> float:
    """As in Fortran, a number without a point has one before its last `decimals` digits."""
    parts = re.fullmatch(rb"([-+]?[\d.]+)[ED]?([-+]?\d+)?", cell)
    if parts is None:
        return float(cell)
    exponent = int(parts[2] or 0) - (0 if b"." in parts[1] else decimals)
    return float(b"%be%d" % (parts[1], exponent))


@dataclass(frozen=True)
class _Column:
    what: str
    limit: MemoryLimit
    repeat: int
    pointer: str
    code: str
    cell_shape: tuple[int, ...] | None
    unit: str
    scale: Any
    zero: Any
    null: Any

    @classmethod
    def declared(cls, header: Any, number: int, what: str, limit: MemoryLimit) -> "_Column":
        def keyword(stem: str, default: Any = "") -> Any:
            return header.get(f"{stem}{number}", default)

        form = _FORM.match(str(keyword("TFORM")).replace(" ", "").upper())
        if form is None or (form[2] and int(form[1] or 1) > 1):
            raise TableError(f"{what} has the unknown format TFORM = {keyword('TFORM')!r}")
        shape = tuple(int(size) for size in re.findall(r"\d+", str(keyword("TDIM"))))[::-1]
        scaling = keyword("TSCAL", 1), keyword("TZERO", 0), keyword("TNULL", None)
        unit = str(keyword("TUNIT")).strip()
        return cls(what, limit, int(form[1] or 1), form[2], form[3], shape or None, unit, *scaling)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(_TYPES[self.code])

    @property
    def width(self) -> int:
        if self.pointer:
            return self.repeat * 2 * np.dtype(_TYPES[self.pointer]).itemsize
        return -(-self.repeat // 8) if self.code == "X" else self.repeat * self.dtype.itemsize

    def field(self, cells: np.ndarray, heap: np.ndarray, dim: str) -> Field:
        dtype = np.dtype({"A": str, "L": bool, "X": bool}.get(self.code, self.dtype))
        details: dict[str, Any] = {"unit": self.unit, "dims": (dim,), "limit": self.limit}
        if self.pointer:
            descriptors = cells.view(_TYPES[self.pointer])
            details["ragged"] = self.code != "A"
            return Field((len(cells),), dtype, partial(self._rows, descriptors, heap), **details)
        stored = self._shaped(cells)

        def load(rows: np.ndarray | None, *rest: slice) -> np.ndarray:
            return self._decoded(read_rows(stored, rows, rest, self.what, self.limit))

        return Field(stored.shape, dtype, load, **details)

    def _shaped(self, cells: np.ndarray) -> np.ndarray:
        """A view of fixed-width cells, in their declared type and shape."""
        shape = self.cell_shape or ((self.repeat,) if self.repeat > 1 or self.code == "A" else ())
        if math.prod(shape) > self.repeat or 0 in shape:
            raise TableError(f"{self.what} holds {self.repeat} elements, but TDIM says {shape}")
        elements = np.unpackbits(cells, axis=1) if self.code == "X" else cells.view(self.dtype)
        elements = elements[:, : math.prod(shape)].reshape(len(cells), *shape)
        return elements.view(f"S{shape[-1]}")[..., 0] if self.code == "A" else elements

    def _decoded(self, stored: np.ndarray) -> np.ndarray:
        if self.code == "A":
            return as_text(stored)
        if self.code in "LX":
            return stored == (ord("T") if self.code == "L" else 1)
        nulls = [self.null] if self.null is not None and self.code in "BIJK" else []
        scaled = physical(stored, self.scale, self.zero, self.limit)
        return with_gaps(scaled, equals_any(stored, nulls), self.limit, self.unit)

    def _rows(
        self,
        descriptors: np.ndarray,
        heap: np.ndarray,
        rows: np.ndarray | None,
        slots: Slots | None = None,
    ) -> Any:
        """Variable-length rows, from their (count, byte offset) descriptors."""
        declared = read_rows(descriptors, rows, (), self.what, self.limit)
        # Clipped first, so that no product or sum of damaged numbers can wrap around.
        lengths, starts = np.minimum(declared.T, np.uint64(2**56)).astype(np.int64)
        sizes = -(-lengths // 8) if self.code == "X" else lengths
        beyond = np.flatnonzero((sizes > 0) & (starts + sizes * self.dtype.itemsize > len(heap)))
        if len(beyond):
            count, start = declared[beyond[0]]
            raise TableError(
                f"row {beyond[0] if rows is None else rows[beyond[0]]} of {self.what} points past "
                f"the heap: {count} elements at byte {start}, in a heap of {len(heap)} bytes"
            )
        trailing = self.cell_shape[1:] if self.cell_shape and self.code != "A" else ()
        cell = math.prod(trailing)
        if not cell or (lengths % cell).any():
            raise TableError(f"the rows of {self.what} do not fit its TDIM, {self.cell_shape}")
        offsets = offsets_of(lengths // cell)
        if slots is not None and self.code == "X":  # bits have no byte offsets
            return slots.of(self._rows(descriptors, heap, rows))
        if slots is not None:
            starts = slots.among(starts, lengths // cell, cell * self.dtype.itemsize)
            lengths = sizes = np.full(len(starts), cell)
            offsets = slots.kept.offsets
        self.limit.spend(int(lengths.sum(dtype=float)) * self.dtype.itemsize, self.what)
        values = _gather(heap, starts, sizes, self.dtype, self.what)
        if self.code == "A":
            self.limit.spend(4 * len(lengths) * int(lengths.max(initial=0)), self.what)
            texts = [row.tobytes() for row in Ragged(values, offsets_of(lengths)).to_list()]
            return as_text(np.array(texts, dtype=object))
        if self.code == "X":
            values = np.unpackbits(values)[spans(8 * offsets_of(sizes)[:-1], lengths)]
        return Ragged(self._decoded(values).reshape(-1, *trailing), offsets)


def _gather(
    heap: np.ndarray, starts: np.ndarray, lengths: np.ndarray, dtype: np.dtype, what: str
) -> np.ndarray:
    """Join the rows that start at these byte offsets, in native byte order."""
    starts, lengths = starts[lengths > 0], lengths[lengths > 0]
    offsets = offsets_of(lengths)
    out = np.empty(offsets[-1], dtype.newbyteorder("="))
    if not len(out):
        return out
    size = dtype.itemsize
    # Rows need not be aligned, so this view has an element starting at every byte.
    at_byte = np.ndarray((len(heap) - size + 1,), dtype, heap, strides=(1,))
    cuts = np.unique(np.searchsorted(offsets, [*range(0, len(out), GATHER_STEP), len(out)]))
    for first, last in progress(list(pairwise(cuts.tolist())), what):
        piece = out[offsets[first] : offsets[last]]
        shifts = starts[first:last] - (offsets[first:last] - offsets[first]) * size
        if (shifts == shifts[0]).all():
            piece[:] = at_byte[shifts[0] :: size][: len(piece)]
        else:
            index = np.repeat(shifts, lengths[first:last])
            index += np.arange(0, len(piece) * size, size)
            piece[:] = at_byte[index]
    return out
