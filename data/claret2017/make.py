"""Keep the axes and the least-squares coefficients of Claret's table 25.

    python data/claret2017/make.py FILE

FILE is the whole table, in FITS.
"""

import sys
from pathlib import Path

from astropy.io import fits

UNITS = {"xi": "km / s", "Z": None, "Teff": "K", "logg": None, "aLSM": None, "bLSM": None}


def cut(path):
    nodes = fits.getdata(path)
    columns = [fits.Column(name, "E", unit, array=nodes[name]) for name, unit in UNITS.items()]
    table = fits.BinTableHDU.from_columns(columns, name="TABLE25")
    table.header["REFERENC"] = "Claret 2017, A&A 600, A30"
    return table


if __name__ == "__main__":
    cut(sys.argv[1]).writeto(Path(__file__).with_name("limb_darkening.fits"), overwrite=True)
