"""Copy speclite's filter curves, unchanged.

    python data/filters/make.py FOLDER

FOLDER holds speclite's ECSV files.
"""

import shutil
import sys
from pathlib import Path

GROUPS = ["bessell", "decam2014", "gaiadr3", "galex", "sdss2010", "twomass", "wise2010"]

if __name__ == "__main__":
    for group in GROUPS:
        for path in Path(sys.argv[1]).glob(f"{group}-*.ecsv"):
            shutil.copyfile(path, Path(__file__).with_name(path.name))
