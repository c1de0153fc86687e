"""Stored arrays as fields: partial reads, fill values, scales and text."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from tabulax._arrays import Ragged, as_ragged
from tabulax._base.errors import TableError
from tabulax._base.offsets import row_blocks
from tabulax._base.progress import progress
from tabulax._base.times import with_calendar
from tabulax._io.guards import MemoryLimit, decoding
from tabulax._io.slots import Slots
from tabulax._io.tree import UNDECLARED, Field, as_text, plain_attrs

BLOCK_BYTES = 2**23
_CHUNK_BYTES, _FEW_CHUNKS = 2**13, 1000  # what it costs a library to track a chunk
_FILL_KEYS = ("_FillValue", "missing_value", "fill_value", "fillvalue")
_LABEL_BYTES = 2 * 4 * 21  # two copies of the longest integer as text
_UNIT_KEYS = ("units", "unit")
GAP_BYTES = 2**14  # reading through a gap this small is quicker than a second request


def stored_field(
    array: Any, what: str, limit: MemoryLimit, attrs: Mapping[str, Any], **details: Any
) -> Field:
    """A field over anything that slices like an array, decoded as its CF attributes say."""
    shape, dtype = tuple(array.shape), np.dtype(array.dtype)
    chunks = getattr(array, "chunks", None) or ()
    letters = dtype == "S1" and len(shape) > 1

    def stored(rows: np.ndarray | None, rest: tuple[slice, ...] = ()) -> np.ndarray:
        if chunks:
            _check_chunks(array, rows, what, limit)
        return read_rows(array, rows, rest, what, limit)

    def load_array(rows: np.ndarray | None, *rest: slice) -> np.ndarray:
        with decoding(what):
            data = stored(rows, rest)
            if letters:
                data = np.ascontiguousarray(data).view(f"S{shape[-1]}")[..., 0]
            if data.dtype.kind in "SOT":
                widths = (len(item) for item in data.flat if isinstance(item, str | bytes))
                limit.spend(4 * data.size * max(widths, default=0), what)
            return _decode(data, attrs, limit)

    def load_ragged(rows: np.ndarray | None, slots: Slots | None = None) -> Ragged:
        if len(shape) != 1:
            raise TableError(f"{what} has rows in {len(shape)} dimensions; only one is read")
        with decoding(what):
            if slots is None:
                packed = as_ragged(stored(rows), what)
            else:  # HDF5 gives such a row only whole, so a few are read at a time, and cut
                rows = np.arange(shape[0]) if rows is None else rows
                blocks = row_blocks(slots.lengths)
                cut = [slots[at].of(as_ragged(stored(rows[at]), what)).values for at in blocks]
                packed = Ragged(as_ragged(cut, what).values, slots.kept.offsets)
            limit.spend(packed.values.nbytes, what)
            return Ragged(_decode(packed.values, attrs, limit), packed.offsets)

    base = vlen_base(dtype)
    if base is not None:
        details |= {"ragged": True, "dtype": base}
    details = {"unit": _unit(attrs) if attrs else None, "dtype": dtype, "chunks": chunks, **details}
    load = load_ragged if details.get("ragged") else load_array
    return Field(shape[:-1] if letters else shape, load=load, attrs=attrs, limit=limit, **details)


def vlen_base(dtype: np.dtype) -> np.dtype | None:
    """Give the type of the numbers in variable-length rows, as h5py marks them."""
    base = dtype.metadata.get("vlen") if dtype.metadata else None
    return base if isinstance(base, np.dtype) else None


def _unit(attrs: Mapping[str, Any]) -> str | None:
    units = plain_attrs({key: attrs[key] for key in attrs if key.lower() in _UNIT_KEYS})
    unit = next((unit.strip() for unit in units.values() if isinstance(unit, str)), None)
    if unit and "calendar" in attrs:
        return with_calendar(unit, plain_attrs(attrs).get("calendar"))
    return unit


def _check_chunks(array: Any, rows: np.ndarray | None, what: str, limit: MemoryLimit) -> None:
    """Refuse chunks that are too large, since each is unpacked whole, or too many."""
    shape, chunks = array.shape, array.chunks
    if (size := math.prod(chunks) * array.dtype.itemsize) > BLOCK_BYTES:
        limit.check(size, f"one chunk of {what}")
    counts = [-(-length // max(chunk, 1)) for length, chunk in zip(shape, chunks, strict=False)]
    if rows is not None:
        counts[0] = len(np.unique(rows // chunks[0]))
    if (count := math.prod(counts)) > _FEW_CHUNKS:
        limit.check(count * _CHUNK_BYTES, f"the {count:,} chunks of {what}")


def record_fields(array: Any, path: str, limit: MemoryLimit) -> dict[str, Field]:
    """The columns of a stored array of records."""
    fields = {}
    for name in array.dtype.names if len(array.shape) == 1 else ():
        column, what = _Member(array, name), f"column {name!r} of {path!r}"
        if not column.dtype.names:
            fields[name] = stored_field(column, what, limit, {}, dims=(UNDECLARED + path,))
    return fields


class _Member:
    """One column of an array of records."""

    def __init__(self, array: Any, name: str) -> None:
        self._array, self._name = array, name
        self.shape, self.dtype = array.shape + array.dtype[name].shape, array.dtype[name].base

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        # Records are read whole, so only a block of them is held at a time.
        start, stop, _ = index[0].indices(self.shape[0])
        step = _block_rows(self._array, self._array.dtype.itemsize)
        blocks = (slice(at, min(at + step, stop)) for at in range(start, stop, step))
        columns = (self._array[(block,)][self._name] for block in blocks)
        return np.concatenate([column[(slice(None), *index[1:])].copy() for column in columns])


def read_rows(
    array: Any, rows: np.ndarray | None, rest: tuple[slice, ...], what: str, limit: MemoryLimit
) -> np.ndarray:
    """Some rows of a stored array in native byte order, read a block at a time."""
    dtype = np.dtype(array.dtype)
    dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
    if not array.shape:
        return np.asarray(array[()], dtype)
    cuts = [*rest, *[slice(None)] * len(array.shape)]
    trailing = [len(range(size)[cut]) for size, cut in zip(array.shape[1:], cuts, strict=False)]
    count = array.shape[0] if rows is None else len(rows)
    row_bytes = max(1, math.prod(trailing) * dtype.itemsize)
    limit.spend(count * row_bytes, what)
    out = np.empty((count, *trailing), dtype)
    if rows is None and 0 < out.nbytes <= BLOCK_BYTES:
        out[...] = array[(slice(0, count), *rest)]
        return out
    for first, last in progress(list(_blocks(array, rows, count, row_bytes)), what):
        if rows is None:
            out[first:last] = array[(slice(first, last), *rest)]
            continue
        start, stop = int(rows[first]), int(rows[last - 1]) + 1
        block = np.asarray(array[(slice(start, stop), *rest)])
        out[first:last] = block if stop - start == last - first else block[rows[first:last] - start]
    return out


def _chunk_rows(array: Any) -> int:
    return (getattr(array, "chunks", None) or [1])[0]


def _block_rows(array: Any, row_bytes: int) -> int:
    return max(1, BLOCK_BYTES // row_bytes // _chunk_rows(array)) * _chunk_rows(array)


def _blocks(
    array: Any, rows: np.ndarray | None, count: int, row_bytes: int
) -> Iterator[tuple[int, int]]:
    """Ranges of the wanted rows that lie close together, such that no chunk is unpacked twice."""
    chunk, step = _chunk_rows(array), _block_rows(array, row_bytes)
    if rows is None or count == 0:
        return pairwise([*range(0, count, step), count])
    apart = np.diff(rows // chunk) > 1 + GAP_BYTES // (row_bytes * chunk)
    apart |= np.diff(rows // step) > 0
    return pairwise([0, *(np.flatnonzero(apart) + 1).tolist(), count])


def _decode(data: np.ndarray, attrs: Mapping[str, Any], limit: MemoryLimit) -> np.ndarray:
    if data.dtype.kind in "SOT":
        return as_text(data)
    if data.dtype.kind not in "iuf" or not attrs:
        return data
    fills = [attrs[key] for key in _FILL_KEYS if key in attrs]
    if data.dtype == np.int64 and "units" in attrs:
        fills.append(-(2**63))  # NumPy's "not a time", which xarray writes undeclared
    absent, stored = equals_any(data, fills), data.dtype
    if stored.kind == "i" and str(plain_attrs(attrs).get("_Unsigned")).lower() == "true":
        data = data.view(f"u{stored.itemsize}")
    invalid = _beyond_valid_range(data, stored, attrs)
    if invalid.any():
        absent = invalid if absent is None else absent | invalid
    scaled = physical(data, attrs.get("scale_factor", 1), attrs.get("add_offset", 0), limit)
    return with_gaps(scaled, absent, limit, _unit(attrs))


def _beyond_valid_range(data: np.ndarray, stored: np.dtype, attrs: Mapping[str, Any]) -> np.ndarray:
    """Mark what CF's valid range rules out. It bounds stored numbers, so must be one of them."""
    both = np.ravel(attrs.get("valid_range", []))
    ends: Any = both if len(both) == 2 else [attrs.get("valid_min"), attrs.get("valid_max")]
    invalid = np.zeros((), bool)
    for end, beyond in zip(map(np.ravel, ends), (np.less, np.greater), strict=True):
        if end.size != 1 or end.dtype.kind not in "iuf":
            continue
        with np.errstate(all="ignore"):
            # Unsigned data may state its range in the signed type that it is stored as.
            own = end.astype(stored if end[0] < 0 else data.dtype)
        if stored.kind == "f" or own[0] == end[0]:
            invalid = invalid | beyond(data, own.view(data.dtype)[0])
    return invalid


def equals_any(data: np.ndarray, sentinels: Iterable[Any]) -> np.ndarray | None:
    """Where numbers equal a sentinel, in their own precision; None if nowhere."""
    found = None
    for sentinel in (item for group in sentinels for item in np.ravel(group)):
        if sentinel.dtype.kind not in "iuf" or np.isnan(sentinel):
            continue
        with np.errstate(over="ignore"):
            same = data == (sentinel.astype(data.dtype) if data.dtype.kind == "f" else sentinel)
        if same.any():
            found = same if found is None else found | same
    return found


def physical(stored: np.ndarray, scale: Any, zero: Any, limit: MemoryLimit) -> np.ndarray:
    """Give `zero + scale * stored`."""
    scale, zero = np.asarray(scale), np.asarray(zero)
    if any(number.size != 1 or number.dtype.kind not in "iuf" for number in (scale, zero)):
        raise TableError(f"the scale {scale} and the offset {zero} must be numbers")
    # As CF lays down, packed numbers have the precision of their scale.
    single = all(n.dtype == np.float32 or n.dtype.kind != "f" for n in (scale, zero))
    precision = np.float32 if single and "f" in scale.dtype.kind + zero.dtype.kind else np.float64
    scale, zero = scale.item(), zero.item()
    if scale == 1 and zero == 0:
        return stored
    size = stored.dtype.itemsize
    if scale == 1 and stored.dtype.kind == "i" and zero == 2 ** (8 * size - 1):
        limit.check_work(stored.nbytes, "unsigned numbers")
        return stored.view(f"u{size}") ^ np.dtype(f"u{size}").type(zero)  # unsigned, in FITS
    limit.spend_on_floats(stored, "scaled numbers")
    return stored * precision(scale) + precision(zero)


def with_gaps(
    data: np.ndarray, absent: np.ndarray | None, limit: MemoryLimit, unit: str | None = None
) -> np.ndarray:
    """Put NaN where `absent`. Identifiers that floats would round become labels instead."""
    if absent is None or not absent.any():
        return data
    limit.spend_on_floats(data, "marking missing numbers")
    if data.dtype.kind in "iu" and data.itemsize == 8 and data.ndim == 1 and not unit:
        limit.check_work(3 * data.nbytes, "marking missing numbers")
        given = data[~absent]
        with np.errstate(invalid="ignore"):
            if (given.astype(float).astype(data.dtype) != given).any():
                limit.spend(_LABEL_BYTES * data.size, "identifiers as labels")
                return np.where(absent, "", data.astype(str))
    return np.where(absent, np.nan, data)


def blank(data: Any, sentinels: Iterable[Any], limit: MemoryLimit) -> Any:
    """A column with NaN in place of the sentinels."""
    if not sentinels:
        return data
    if isinstance(data, Ragged):
        values = blank(data.values, sentinels, limit)
        return data if values is data.values else Ragged(values, data.offsets)
    return with_gaps(data, equals_any(data, sentinels), limit) if data.dtype.kind in "iuf" else data
