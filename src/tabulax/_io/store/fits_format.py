"""Our files in FITS: an image extension for the manifest, and one for each array."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from astropy.io import fits

from tabulax._io.formats import Source
from tabulax._io.formats.fits import BLOCK, list_hdus
from tabulax._io.store.blocks import Variable
from tabulax._io.store.manifest import FileMark

MANIFEST = "MANIFEST"
# FITS lacks these types. Each comes back exactly from the one that stands in for it.
_STAND_INS = {"b1": "u1", "i1": "i2", "u2": "i4", "u4": "i8", "u8": "i8", "f2": "f4"}
_KEYWORDS = {"units": "BUNIT", "long_name": "LONGNAME"}


def write(path: Path, header: FileMark, variables: list[Variable]) -> None:
    primary = fits.PrimaryHDU().header
    primary["VERSION"] = header.version, "of the tabulax format"
    primary["CREATOR"] = "tabulax"
    primary["MANICRC"] = header.crc32, "CRC-32 of the JSON in the MANIFEST extension"
    manifest = Variable(MANIFEST, (), np.frombuffer(header.manifest.encode(), np.uint8))
    with path.open("wb") as file:
        file.write(primary.tostring().encode())
        for variable in (manifest, *variables):
            (_write_text if variable.is_text else _write_image)(file, variable)
            file.write(bytes(-file.tell() % BLOCK))


def _on_disk(dtype: np.dtype) -> np.dtype:
    return np.dtype(">" + _STAND_INS.get(dtype.str[1:], dtype.str[1:]))


def _write_image(file: BinaryIO, variable: Variable) -> None:
    dtype, shape = _on_disk(variable.data.dtype), variable.data.shape or (1,)
    bits = 8 * dtype.itemsize * (-1 if dtype.kind == "f" else 1)
    cards = {word: variable.attrs[key] for key, word in _KEYWORDS.items() if key in variable.attrs}
    cards |= {f"DIM{number}": dim for number, dim in enumerate(reversed(variable.dims), 1)}
    file.write(_extension("IMAGE", bits, shape, {"EXTNAME": variable.path, **cards}))
    for box in variable.pieces():
        file.write(np.asarray(variable.data[box], dtype).tobytes())


def _write_text(file: BinaryIO, variable: Variable) -> None:
    labels = np.array([_printable(label) for label in variable.data.tolist()], "S")
    cards = {"TFIELDS": 1, "TTYPE1": "label", "TFORM1": f"{labels.itemsize}A"}
    shape = (len(labels), labels.itemsize)
    file.write(_extension("BINTABLE", 8, shape, {**cards, "EXTNAME": variable.path}))
    file.write(labels.tobytes())


def _extension(kind: str, bits: int, shape: tuple[int, ...], cards: dict[str, Any]) -> bytes:
    header = fits.Header({"XTENSION": kind, "BITPIX": bits, "NAXIS": len(shape)})
    sizes = {f"NAXIS{number}": size for number, size in enumerate(reversed(shape), 1)}
    for key, value in {**sizes, "PCOUNT": 0, "GCOUNT": 1, **cards}.items():
        header.append((key, _printable(value) if isinstance(value, str) else value), end=True)
    return header.tostring().encode()


def _printable(text: str) -> str:
    return "".join(c if " " <= c <= "~" else ascii(c)[1:-1] for c in text)


class File:
    def __init__(self, source: Source) -> None:
        hdus = list_hdus(source.content, source.limit)
        self._bytes = {hdu.name.upper(): hdu.data for hdu in hdus[1:]}
        primary, manifest = hdus[0].header, self._bytes.get(MANIFEST)
        self.header = FileMark(
            primary.get("VERSION") if primary.get("CREATOR") == "tabulax" else None,
            None if manifest is None else manifest.tobytes().decode(errors="replace"),
            primary.get("MANICRC"),
        )

    def array(self, path: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray | None:
        data = self._bytes.get(path.upper())
        return None if data is None else data.view(_on_disk(dtype)).reshape(shape)
