"""Cut the excerpt in this folder from AtomDB's own two files.

python data/apec/make.py apec_v3.0.9_coco.fits apec_v3.0.9_line.fits
"""

import argparse
import gzip
import io
from pathlib import Path

import numpy as np
from astropy.io import fits

KT = 0.5, 7.0  # keV: the temperatures between these are kept
ENERGY = 0.25, 13.0  # keV
HC = 12.39841974  # keV Å
KEYWORDS = "ORIGIN", "HIERARCH SMODELNAME", "HIERARCH SABUND_SOURCE"


def continua(data):
    """Each element's knots that bracket the energies, in variable-length rows."""
    columns = [fits.Column(name, "J", array=data[name]) for name in ("Z", "rmJ")]
    for count, x, y in (("N_Cont", "E_Cont", "Continuum"), ("N_Pseudo", "E_Pseudo", "Pseudo")):
        cuts = [bracket(knots[:n]) for knots, n in zip(data[x], data[count], strict=True)]
        columns.append(fits.Column(count, "J", array=[cut.stop - cut.start for cut in cuts]))
        for name in (x, y):
            rows = [row[cut].astype(np.float32) for row, cut in zip(data[name], cuts, strict=True)]
            columns.append(fits.Column(name, "PE()", data.columns[name].unit, array=rows))
    return columns


def bracket(knots):
    first, last = np.searchsorted(knots, ENERGY)
    return slice(first - 1, last + 1)


def lines(data):
    energy = HC / data["Lambda"]
    kept = (energy >= ENERGY[0]) & (energy <= ENERGY[1])
    formats = {"Lambda": "E", "Epsilon": "E", "Element": "B", "Ion": "B"}
    return [
        fits.Column(name, form, data.columns[name].unit, array=data[name][kept])
        for name, form in formats.items()
    ]


def cut(source, columns_of, target):
    with fits.open(source) as hdus:
        primary = fits.PrimaryHDU()
        primary.header.update({key: hdus[0].header[key] for key in KEYWORDS})
        primary.header["CUT_EMIN"] = ENERGY[0], "[keV] nothing is kept below this"
        primary.header["CUT_EMAX"] = ENERGY[1], "[keV] nothing is kept above this"
        primary.header["COMMENT"] = "An excerpt of AtomDB (Smith et al. 2001, Foster et al. 2012)"
        kT = hdus[1].data["kT"]
        nodes = np.flatnonzero((kT >= KT[0]) & (kT <= KT[1]))
        tables = [("PARAMETERS", [fits.Column("kT", "E", "keV", array=kT[nodes])])]
        tables += [("EMISSIVITY", columns_of(hdus[node + 2].data)) for node in nodes]
        extensions = [fits.BinTableHDU.from_columns(columns, name=name) for name, columns in tables]
        content = io.BytesIO()
        fits.HDUList([primary, *extensions]).writeto(content)
    target.write_bytes(gzip.compress(content.getvalue(), mtime=0))
    print(f"{target}: {target.stat().st_size:,} bytes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("coco")
    parser.add_argument("line")
    arguments = parser.parse_args()
    folder = Path(__file__).parent
    cut(arguments.coco, continua, folder / "apec_excerpt_coco.fits.gz")
    cut(arguments.line, lines, folder / "apec_excerpt_line.fits.gz")
