"""The options that every builder and reader takes, checked and applied."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tabulax._base.arrays import check_positive, is_traced
from tabulax._base.errors import TableError, listing
from tabulax._base.types import MethodOption, OutsideOption, ScaleOption
from tabulax._core import radial, spline  # noqa: F401  (they add their methods to METHODS)
from tabulax._core.table_data import Column
from tabulax._kernels.methods import METHODS, AxisOptions, Method

CHOICES: dict[str, Collection[str]] = {
    "method": METHODS,
    "outside": ("nan", "clamp", "extrapolate", "wrap"),
    "scale": ("linear", "log"),
    "layout": ("offsets", "padded"),
    "missing": ("skip", "hole"),
    "ends": ("clamp", "nan"),
}


def choice(option: str, value: Any) -> Any:
    """Check one value of an option, and return it in its standard form."""
    if option == "outside" and isinstance(value, Real) and not isinstance(value, bool):
        return "nan" if math.isnan(value) else float(value)
    if not isinstance(value, str) or value not in CHOICES[option]:
        also = ", or a number" if option == "outside" else ""
        raise TableError(f"{option}={value!r} is unknown: use {listing(CHOICES[option])}{also}")
    return str(value)


def by_name(option: str, value: Any, all_of: Collection[str], known: Collection[str]) -> dict:
    """Expand an option by name. One value applies to `all_of`; a mapping may name any `known`."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        return dict.fromkeys(all_of, choice(option, value))
    check_names(option, value, known)
    return {name: choice(option, each) for name, each in value.items()}


def check_names(option: str, names: Collection[str], known: Collection[str]) -> None:
    unknown = [name for name in names if name not in known]
    if unknown:
        raise TableError(f"{option} names {listing(unknown)}, but the names are {listing(known)}")


def as_axis_options(method: Any, outside: Any = "nan", scale: Any = "linear") -> AxisOptions:
    """Check one axis's options, as a user or a file spells them."""
    name = choice("method", method)
    return AxisOptions(METHODS[name], choice("outside", outside), choice("scale", scale))


def resolve(
    current: Mapping[str, AxisOptions],
    text: Collection[str],
    columns: Sequence[Column],
    method: MethodOption | None,
    outside: OutsideOption | None,
    scale: ScaleOption | None,
) -> tuple[dict[str, AxisOptions], tuple[Column, ...]]:
    """Change each axis's options, and each column's scale, by whichever options are given."""
    axes = list(current)
    methods = _resolve_methods(current, text, method)
    numeric = [name for name in axes if not methods[name].is_label]
    scales = by_name("scale", scale, numeric, axes + [column.name for column in columns])
    outsides = by_name("outside", outside, axes, axes)
    resolved = {}
    for name, old in current.items():
        new = AxisOptions(
            methods[name], outsides.get(name, old.outside), scales.get(name, old.scale)
        )
        resolved[name] = in_effect(new)
        for option, given in {"outside": outside, "scale": scale}.items():
            value = getattr(new, option)
            by_its_name = isinstance(given, Mapping) and name in given
            if by_its_name and value != getattr(resolved[name], option):
                raise TableError(
                    f"{option}={value!r} can have no effect on {name!r}, whose method is "
                    f"{new.method.name!r}: leave that axis out of {option}="
                )
    columns = tuple(
        replace(c, log=scales[c.name] == "log") if c.name in scales else c for c in columns
    )
    fills = {options.fill for options in resolved.values()}
    without_log = [fill for fill in fills if fill is not None and fill <= 0]
    if len(without_log) > 1 and any(column.log for column in columns):
        raise TableError("beside a log-scaled column, only one `outside` number may be 0 or less")
    return resolved, columns


def _resolve_methods(
    current: Mapping[str, AxisOptions], text: Collection[str], given: MethodOption | None
) -> dict[str, Method]:
    """Choose each axis's method. One value for all axes skips label axes and line lists."""
    axes = list(current)
    affected = [name for name in axes if current[name].method.interpolates]
    if isinstance(given, str) and METHODS[choice("method", given)].is_line_list:
        affected = axes[-1:]
    methods = {name: options.method for name, options in current.items()}
    for name, method in by_name("method", given, affected, axes).items():
        methods[name] = METHODS[method]
    for name in axes:
        if name in text and not methods[name].is_label:
            raise TableError(f"axis {name!r} holds text, so its method can only be 'exact'")
        if methods[name].is_line_list and name != axes[-1]:
            raise TableError(f"method 'lines' is for the last axis, {axes[-1]!r}, not {name!r}")
    return methods


def in_effect(options: AxisOptions) -> AxisOptions:
    """Drop the options that an axis's method has no use for."""
    if options.method.is_label:
        return AxisOptions(options.method, "nan" if options.fill is None else options.fill)
    if options.method.is_line_list and options.outside != 0:
        return replace(options, outside="nan")
    return options


def unit_names(units: Mapping[str, Any] | None, known: Collection[str]) -> dict[str, str]:
    if units is None:
        return {}
    if not isinstance(units, Mapping):
        raise TableError(f"units must be a mapping by name, from among {listing(known)}")
    check_names("units", units, known)
    for name, unit in units.items():
        is_other_number = isinstance(unit, Real) and unit != 1
        if np.ndim(unit) or isinstance(unit, bool | bytes) or is_other_number:
            raise TableError(f"the unit of {name!r} must be text or an astropy unit, not {unit!r}")
    return {name: str(unit) for name, unit in units.items() if unit is not None}


def logarithm(values: Any, name: str) -> Any:
    """Take the log of a log-scaled column for storage: in float64, unless it is traced."""
    check_positive(values, f"column {name!r}")
    if not is_traced(values):
        return np.log(np.asarray(values, np.float64))
    usable = (values > 0) & jnp.isfinite(values)
    logs = jnp.log(jnp.where(usable, values, 1))
    return jnp.where(usable, logs, jnp.log(jax.lax.stop_gradient(values)))
