"""Recognising the files that have a reader of their own in `tabulax.astro`."""

from pathlib import Path

from tabulax._io.formats import FITS, as_path, head_of, open_fits
from tabulax._io.guards import MemoryLimit, error_context
from tabulax.astro._xray import ogip

Call = tuple[str, str, list[str]]  # what the file is, its reader, and that reader's arguments


def astro_call(path: str) -> Call | None:
    file = as_path(path)
    if file.is_dir():
        return None
    with error_context(file):
        head = head_of(file, 2**14)
    if FITS().matches(head):
        return _fits_call(path, file)
    if b"MIST version number" in head.tobytes() and b"initial_mass   N_pts" in head.tobytes():
        return "a MIST track", "read_mist", [path]
    if b"version_number" in head.tobytes() and head.tobytes().split()[:2] == [b"1", b"2"]:
        return "a MESA history", "read_mesa", [path]
    return None


def _fits_call(path: str, file: Path) -> Call | None:
    with open_fits(file, MemoryLimit()) as hdus:
        names = {hdu.name.upper() for hdu in hdus}
        if {"PARAMETERS", "EMISSIVITY"} <= names:
            part = "line" if ogip.has(hdus[-1], "Lambda") else "coco"
            pair = [own.join(path.rsplit(part, 1)) for own in ("coco", "line")]
            return f"the {part} file of an APEC pair", "read_apec", pair
        if {"PARAMETERS", "ENERGIES", "SPECTRA"} <= names:
            return "an XSPEC table model", "read_table_model", [path]
        for hdu in hdus:
            if ogip.is_kind(hdu, "SPECTRUM") and ogip.has(hdu, "CHANNEL"):
                several = hdu.header["NAXIS2"] > 1 and ogip.has(hdu, "SPEC_NUM")
                return "an OGIP spectrum", "read_spectrum", [path + "{1}" if several else path]
        matrices = [hdu for hdu in hdus if ogip.is_kind(hdu, "MATRIX")]
        if matrices:
            sliced = len({hdu.header.get("TSTART") for hdu in matrices}) > 1
            return "an OGIP response", "read_response", [path + "{1}" if sliced else path]
        if any(ogip.is_kind(hdu, "SPECRESP") for hdu in hdus):
            what = "an OGIP effective area, which goes with its RMF"
            return what, "read_response", [str(file.with_suffix(".rmf")), path]
    return None
