"""Damage that the HDF5 library does not survive, looked for before it gets there."""

import re
import struct

import h5py
import numpy as np

from tabulax._base.errors import TableError

_HEAP = re.compile(rb"GCOL\x01\0\0\0")
_HEADER = struct.Struct("<H6xQ")  # a number and a size, of a heap and of each object in it
_SEARCHED = 2**24  # bytes: searching all of a large file would undo a partial read


def check_heaps(file: h5py.File, content: np.ndarray) -> None:
    """HDF5 walks a heap of variable-length data for ever if a wrong size leads it onto zeros."""
    if file.id.get_create_plist().get_sizes()[1] != 8:
        return
    for heap in _HEAP.finditer(content[:_SEARCHED].data[: -_HEADER.size]):
        end = min(heap.start() + _HEADER.unpack_from(content.data, heap.start())[1], len(content))
        at = heap.start() + _HEADER.size
        while at + _HEADER.size <= end:
            number, size = _HEADER.unpack_from(content.data, at)
            step = _HEADER.size + size + -size % 8 if number else size  # 0 is the free space
            if not 0 < step < len(content):
                raise TableError(f"the HDF5 heap at byte {heap.start()} is damaged")
            at += step


def checked_dtype(item: h5py.h5d.DatasetID | h5py.h5a.AttrID, what: str) -> np.dtype:
    """HDF5 crashes on a variable-length type that is neither a sequence (0) nor a string (1)."""
    stored = item.get_type()
    if stored.get_class() == h5py.h5t.VLEN and stored.encode()[3] % 16 > 1:
        raise TableError(f"the type of {what} is damaged")
    return stored.dtype
