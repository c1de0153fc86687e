"""A checksum of a function, by which a cache of its calls sees that it may have changed."""

import dis
import functools
import gc
import inspect
import json
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import jax
import numpy as np

from tabulax._base.checksum import checksum

_MAX_DEPTH = 40  # of the objects that are looked into
_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_LIBRARIES += (str(Path(__file__).parents[1]),)
# What Python adds to a class or a module as it runs, or as lines move.
_INCIDENTAL = {"__builtins__", "__loader__", "__spec__", "__firstlineno__", "__slotnames__"}
_INCIDENTAL |= {"__warningregistry__"}


def fingerprint(function: Any) -> str:
    """Sum up the user's code that a function reaches, and the data that it holds."""
    described: dict[int, str] = {}
    held = []  # so that no id is used twice

    def describe(thing: Any, depth: int) -> str:
        if isinstance(thing, int | float | complex | str | bytes | np.generic | PurePath):
            return repr(thing)
        if id(thing) not in described and depth <= _MAX_DEPTH:
            held.append(thing)
            described[id(thing)] = f"cycle {depth}"
            parts = [describe(part, depth + 1) for part in _parts(thing)]
            described[id(thing)] = checksum(json.dumps([type(thing).__name__, *parts]).encode())
        return described.get(id(thing), "")

    return describe(function, 0)


def _parts(thing: Any) -> list[Any]:
    if isinstance(thing, np.ndarray | jax.Array):
        return _array_parts(thing)
    if type(thing) in (tuple, list):
        return list(thing)
    if isinstance(thing, set | frozenset):
        return sorted(map(repr, thing))
    if type(thing) is dict:
        return [part for item in list(thing.items()) for part in item]
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, property):
        return [thing.fget]
    if inspect.iscode(thing):
        return [thing.co_code, thing.co_consts, thing.co_names, *_imported_files(thing)]
    if inspect.ismethod(thing) or isinstance(thing, staticmethod | classmethod):
        return [thing.__func__, getattr(thing, "__self__", None)]
    if inspect.isfunction(thing):
        return _function_parts(thing)
    if isinstance(thing, np.ufunc):  # np.frompyfunc shows its function to the collector alone
        return [thing.__name__, *filter(inspect.isfunction, gc.get_referents(thing))]
    if inspect.isbuiltin(thing):
        return [thing.__name__]
    if inspect.ismodule(thing):
        return _module_parts(thing)
    if inspect.isclass(thing):
        is_own = not _is_library(sys.modules.get(thing.__module__))
        return [_members(thing), thing.__bases__] if is_own else [thing.__name__]
    return [type(thing), getattr(thing, "__dict__", None), *_pickled_parts(thing)]


def _array_parts(array: Any) -> list[Any]:
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return [jax.random.key_data(array)]
    data = np.asarray(array)
    content = data.tolist() if data.dtype.kind in "OT" else checksum(data.tobytes())
    return [str(data.shape), content, str(getattr(array, "unit", "")), np.ma.getmask(array)]


def _function_parts(function: FunctionType) -> list[Any]:
    parts = [function.__code__, function.__defaults__, function.__kwdefaults__, vars(function)]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is not assigned yet
            parts.append(cell.cell_contents)
    # A library's function would bring the whole library with it.
    if _is_library(sys.modules.get(function.__globals__.get("__name__", ""))):
        return parts
    return parts + [function.__globals__.get(name) for name in _names(function.__code__)]


def _names(code: CodeType) -> list[str]:
    inner = (name for part in code.co_consts if inspect.iscode(part) for name in _names(part))
    return [*code.co_names, *inner]


def _imported_files(code: CodeType) -> Iterator[str]:
    """Sum up the user's modules that code imports only as it runs, without importing them."""
    for step in dis.get_instructions(code):
        with suppress(ImportError, ValueError, OSError):
            spec = find_spec(step.argval.split(".")[0]) if step.opname == "IMPORT_NAME" else None
            if spec and spec.origin and not spec.origin.startswith(_LIBRARIES):
                folders = map(Path, spec.submodule_search_locations or ())
                files = sorted(file for folder in folders for file in folder.rglob("*.py"))
                yield from (checksum(file.read_bytes()) for file in files or [Path(spec.origin)])


def _module_parts(module: ModuleType) -> list[Any]:
    if _is_library(module):
        return [module.__name__, vars(module).get("__version__")]
    # An extension, such as f2py builds, shows its code only as a file.
    path = Path(vars(module).get("__file__") or "")
    is_compiled = path.suffix in (".so", ".pyd") and path.is_file()
    return [_members(module), checksum(path.read_bytes()) if is_compiled else None]


def _is_library(module: ModuleType | None) -> bool:
    """Tell an installed module from the user's own, and from the script that is running."""
    if module is None or module.__name__ == "__main__":
        return False
    path = vars(module).get("__file__") or ""
    return module.__name__ in sys.builtin_module_names or path.startswith(_LIBRARIES)


def _members(owner: Any) -> dict[str, Any]:
    return {name: own for name, own in list(vars(owner).items()) if name not in _INCIDENTAL}


def _pickled_parts(thing: Any) -> list[Any]:
    """Give what a pickle would keep, which reaches into slots and into objects written in C."""
    with suppress(Exception):  # any class may refuse, in a way of its own
        _, *parts = thing.__reduce_ex__(4)
        return [list(part) if isinstance(part, Iterator) else part for part in parts]
    return []
