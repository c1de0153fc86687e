"""Pack the Montreal thick-envelope cooling sequences into one FITS file, a row for each mass.

    python data/wd_bedard20/make.py FOLDER

FOLDER holds the files seq_020_thick.txt to seq_130_thick.txt.
"""

import sys
from pathlib import Path

import numpy as np
from astropy.io import fits

HEADER_LINES = 5
RECORD_LENGTH = 16  # numbers, spread over three lines
# Our name: the place in a record, and the unit.
COLUMNS = {
    "age": (4, "yr"),
    "Teff": (1, "K"),
    "L": (5, "erg / s"),
    "R": (3, "cm"),
    "logg": (2, None),
}


def read_sequence(path):
    numbers = " ".join(path.read_text().splitlines()[HEADER_LINES:]).split()
    return np.array(numbers, float).reshape(-1, RECORD_LENGTH)


def pack(folder):
    paths = sorted(Path(folder).glob("seq_*_thick.txt"))
    masses = [int(path.name.split("_")[1]) / 100 for path in paths]
    tracks = [read_sequence(path) for path in paths]
    columns = [fits.Column("mass", "D", "solMass", array=masses)] + [
        fits.Column(name, "PD()", unit, array=[track[:, place] for track in tracks])
        for name, (place, unit) in COLUMNS.items()
    ]
    table = fits.BinTableHDU.from_columns(columns, name="TRACKS")
    table.header["REFERENC"] = "Bedard et al. 2020, ApJ 901, 93"
    table.header["ENVELOPE"] = "thick hydrogen, 1e-4 of the mass"
    return table


if __name__ == "__main__":
    pack(sys.argv[1]).writeto(Path(__file__).with_name("tracks.fits"), overwrite=True)
