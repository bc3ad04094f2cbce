"""A name for what a plugin's function computes, which changes whenever anything it reads changes."""

import hashlib
import sys
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

VERSIONED = {"builtins", "math", "cmath", "operator", "_operator", "numpy", "numba"}
"""Packages whose behavior is pinned by a version number."""


class _OpaqueError(Exception):
    """The function reads something whose behavior cannot be described."""


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def _describe_function(function: FunctionType, seen: list[Any]) -> Any:
    names = sorted(set(names_in(function.__code__)))
    read = [function.__globals__[name] for name in names if name in function.__globals__]
    read += [cell.cell_contents for cell in function.__closure__ or ()]
    return [_describe(value, names, seen) for value in (function.__code__, function.__defaults__, *read)]


def _describe(value: Any, names: list[str], seen: list[Any]) -> Any:
    """Nested lists of text. ``names`` are the attributes that the function at hand may look up on a module."""
    if value is None or value is ... or isinstance(value, bool | int | float | complex | str | bytes | np.generic):
        return type(value).__name__, repr(value)
    if isinstance(value, slice):
        return "slice", _describe((value.start, value.stop, value.step), names, seen)
    if isinstance(value, frozenset):
        return "set", sorted(repr(_describe(item, names, seen)) for item in value)
    if isinstance(value, tuple):
        return getattr(value, "_fields", ()), [_describe(item, names, seen) for item in value]
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, value.co_argcount, _describe(value.co_consts, names, seen)
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None) or ""
    if home.partition(".")[0] in VERSIONED and isinstance(value, ModuleType | BuiltinFunctionType | np.ufunc | type):
        return home, value.__name__
    visit = (value, names) if isinstance(value, ModuleType) else (value, None)
    for position, (earlier, earlier_names) in enumerate(seen):
        if earlier is value and earlier_names == visit[1]:
            return position
    seen.append(visit)
    if isinstance(value, ModuleType):
        return [(name, _describe(vars(value)[name], names, seen)) for name in names if name in vars(value)]
    if isinstance(getattr(value, "py_func", None), FunctionType):
        options = repr(value.targetoptions), repr(value.locals), value._can_compile or str(value.nopython_signatures)
        return options, _describe_function(value.py_func, seen)
    if isinstance(value, FunctionType):
        return _describe_function(value, seen)
    raise _OpaqueError


def digest(function: Callable[..., Any]) -> str | None:
    """Name what a function computes, by its code, helpers, globals, defaults and closure values.

    Parameters
    ----------
    function : callable
        Plain Python.

    Returns
    -------
    str or None
        None if one of those is opaque.

    Examples
    --------
    >>> from kmeansjit import porting
    >>> porting.digest(lambda x: 2 * x) == porting.digest(lambda x: 3 * x)
    False
    """
    try:
        description = _describe(function, [], [])
    except _OpaqueError:
        return None
    return hashlib.sha256(repr((description, sys.version_info[:2], np.__version__)).encode()).hexdigest()
