"""Units of wavelength, wavenumber, frequency and photon energy, as people spell them."""

import re
from functools import lru_cache
from typing import Any

from tabulax._base.units import parse_unit

# Beside those of any file. Elsewhere A is an ampere, and Mm a megametre.
_SPELLINGS = {
    "Angstrom": r"a|aa|\u00e5|angs?",
    "nm": r"nm",
    "um": r"[u\u00b5\u03bc]m|mum?",
    "mm": r"mm|millimet(er|re)s?",
    "cm": r"cm|centimet(er|re)s?",
    "1/cm": r"/cm|(per|inv)[ _]?cm|cm[ _]1|cm\u207b\u00b9",
    "Hz": r"hz",
    "GHz": r"ghz",
    "THz": r"thz",
    "eV": r"ev",
}


@lru_cache(maxsize=1024)
def spectral_unit(text: str) -> Any:
    """Give the astropy unit that `text` names, or None if it cannot place a point in a spectrum."""
    from astropy.units import spectral

    text = text.strip(" \t\"'()[].,;")
    names = (name for name, own in _SPELLINGS.items() if re.fullmatch(own, text.lower()))
    # J is more often a band than a joule.
    unit: Any = parse_unit(next(names, text)) if text.strip("0.") and text != "J" else None
    return unit if hasattr(unit, "powers") and unit.is_equivalent("m", spectral()) else None


def is_length(unit: Any) -> bool:
    return unit is not None and unit.is_equivalent("m")
