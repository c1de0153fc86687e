"""The units of user input: finding them, and converting them."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from tabulax._base import times
from tabulax._base.arrays import as_array, is_real, is_traced, is_wrapper
from tabulax._base.errors import TableError
from tabulax._base.named_dims import dims_of
from tabulax._base.precision import cast, float_dtype, overflows
from tabulax._base.types import ArrayLike, Query

# How files spell some units, in any letter case.
_SPELLINGS = {
    "Angstrom": r"[a\u00e5]ngstr(?:o|oe|\u00f6)ms?",
    "um": r"microns?|micromet(?:er|re)s?",
    "nm": r"nanomet(?:er|re)s?",
    "m": r"met(?:er|re)s?",
    "K": r"kelvins?",
    "s": r"secs?|seconds?",
    "min": r"mins|minutes?",
    "h": r"hrs|hours?",
    "d": r"days?",
    "yr": r"years?|yrs",
    "kyr": r"kyrs?",
    "Myr": r"myrs?|megayears?|million yr",  # astropy's myr is a thousandth of a year
    "Gyr": r"gyrs?|gigayears?|billion yr",
    "deg": r"degrees?",
    "keV": r"kev",
    "erg": r"ergs",
}
_RATIO = re.compile(r"[A-Z][a-z]?/[CHNS]")  # such as C/H or S/N, which astropy takes for units


@lru_cache(maxsize=4096)  # astropy is slow to find that a word is no unit
def parse_unit(text: str) -> Any:
    """Give the astropy unit that a text names, or None."""
    from astropy import units

    for name, spellings in _SPELLINGS.items():
        text = re.sub(rf"(?i)(?<![^\W\d])(?:{spellings})(?![^\W\d])", name, text)
    # Astropy warns of units with several slashes, and reads them from the left.
    head, *divisors = text.split("/") if "(" not in text else [text]
    try:
        unit = units.Unit(head.strip() or "1" if divisors else head)
        for divisor in divisors:
            unit = unit / units.Unit(divisor.strip())
        return unit
    except (ValueError, TypeError, ArithmeticError):
        return None


def is_unit(text: str) -> bool:
    return 0 < len(text) < 100 and not _RATIO.fullmatch(text) and parse_unit(text) is not None


def unit_of(data: Any) -> str | None:
    """Find the unit of a Quantity or of a labelled array, or of the first in a list of them."""
    if type(data) in (float, int, np.ndarray) or isinstance(data, jax.Array):
        return None
    if isinstance(data, list | tuple):
        items = (item for item in data if not isinstance(item, int | float | str))
        return next((unit for unit in map(unit_of, items) if unit is not None), None)
    if is_quantity(data):
        return str(data.unit)
    if is_wrapper(data):
        return getattr(data, "unit", None)
    if isinstance(data, np.ma.MaskedArray) or dims_of(data) is not None:
        wrapped = unit_of(data.data)
        if wrapped is not None:
            return wrapped
    # xarray, pandas and h5py keep it in attrs; netCDF4, Pint and unyt in `units`.
    attrs = getattr(data, "attrs", None)
    unit = attrs.get("units") if isinstance(attrs, Mapping) else getattr(data, "units", None)
    if unit is None or isinstance(unit, Mapping):
        return None
    return (unit.decode() if isinstance(unit, bytes) else str(unit)).strip() or None


def is_quantity(data: Any) -> bool:
    """Tell whether an array has an astropy unit, as a Quantity or a Column may."""
    return hasattr(getattr(data, "unit", None), "is_equivalent")


def convert(numbers: ArrayLike, source: str, target: str, what: str) -> Any:
    """Convert plain numbers from one unit to another."""
    if source == target:
        return numbers
    try:
        if is_traced(numbers):
            return _rescaled_traced(numbers, parse_unit(source), parse_unit(target))
        if " since " in source and " since " in target:
            return times.rebased(numbers, source, target, what)
        wide = np.asarray(numbers, np.float64)
        converted = np.asarray(_rescaled(wide, parse_unit(source), parse_unit(target)))
    except (ValueError, TypeError) as error:
        raise TableError(
            f"{what} is in {source!r}, which cannot be converted to {target!r}"
        ) from error
    # float32 stays float32: the type records how precisely the numbers were known.
    narrow = np.asarray(numbers).dtype == np.float32 and not overflows(converted, np.float32)
    size = np.abs(converted[converted != 0])
    if narrow and not (size < np.finfo(np.float32).tiny).any():
        return converted.astype(np.float32)
    return converted


def _rescaled(numbers: np.ndarray, source: Any, target: Any) -> Any:
    """Convert units, using exact powers of ten.

    Astropy has 9.999999999999998 Angstrom to the nanometre, with which a query would miss a knot.
    """
    if source is None or target is None:
        raise ValueError("unknown unit")
    if all(hasattr(unit, "powers") for unit in (source, target)):  # not magnitudes or dex
        power = np.log10(source.to(target))
        if abs(power - round(power)) < 1e-14:
            factor = float(10 ** abs(round(power)))
            return numbers * factor if power > 0 else numbers / factor
    return source.to(target, numbers)


def _rescaled_traced(numbers: Any, source: Any, target: Any) -> Any:
    zero, one, two = _rescaled(np.arange(3.0), source, target).tolist()
    if not np.isclose(two - one, one - zero, atol=0):
        raise ValueError("a logarithm and its number are not converted when traced")
    if not jax.numpy.issubdtype(numbers.dtype, np.inexact):
        numbers = numbers.astype(float_dtype())
    if zero == 0 and one < 1:
        # A power of ten is exact as a divisor, if XLA cannot make it a factor.
        divisor = jax.numpy.full_like(numbers, float(_rescaled(np.ones(()), target, source)))
        return numbers / jax.lax.optimization_barrier(divisor)
    return numbers * (one - zero) + zero


def same_unit(first: str, second: str) -> bool:
    """Tell whether two texts name one unit."""
    return first == second or (is_unit(first) and parse_unit(first) == parse_unit(second))


def has_origin(unit: str) -> bool:
    """Tell whether a unit counts from a zero of its own, as dates, `dex(K)` and `mag(AB)` do."""
    return " since " in unit or unit == "deg_C" or (is_unit(unit) and _is_logarithm(unit))


def _is_logarithm(unit: str) -> bool:
    return not hasattr(parse_unit(unit), "powers")


def in_unit(data: Query, unit: str | None, what: str) -> Any:
    """Convert an array to `unit`, or refuse it. Plain numbers are taken as given."""
    source = unit_of(data)
    if source is None:
        array = as_array(data, what)
        return times.as_numbers(array, unit, what) if unit and times.are_times(array) else array
    if isinstance(data, list | tuple):
        pieces = in_one_unit(data, what, unit or "")[0]
        return (jax.numpy if is_traced(pieces) else np).stack(pieces)
    if not unit and source:
        try:
            return convert(as_array(data, what), source, "", what)
        except TableError:
            raise TableError(
                f"{what} is in {source!r}, but there is no unit to convert it to: "
                "give the table one with units=, or pass plain numbers"
            ) from None
    return convert(as_array(data, what), source, unit or "", what)


def in_one_unit(
    pieces: Sequence[Any], what: str, unit: str | None = None
) -> tuple[list[Any], str | None]:
    """Convert arrays to one unit, by default the first one's, and return that unit too."""
    found = unit_of(pieces)
    if found is not None and any(unit_of(p) is None and as_array(p, what).size for p in pieces):
        raise TableError(f"only some of {what} has a unit: give all of it one, or none")
    unit = found if unit is None else unit
    return [in_unit(piece, unit, what) for piece in pieces], unit


def as_float(data: Query, what: str, unit: str | None = None) -> Any:
    """Convert to floats in `unit`, for a kernel. JAX arrays of floats keep their precision."""
    array = in_unit(data, unit, what)
    if not is_real(array):
        raise TableError(f"{what} must be real numbers, not {array.dtype}")
    if not isinstance(array, jax.Array):
        return cast(array, what)
    wide_enough = array.dtype in (np.float32, np.float64)
    return array if wide_enough else array.astype(float_dtype())
