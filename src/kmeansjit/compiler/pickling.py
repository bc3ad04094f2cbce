"""Pickles functions, and opens them without ever loading the bytecode of another version of Python.

Lambdas and a script's functions are pickled as bytecode, which changes with each version. Running another version's
gives wrong results or crashes, and so can merely building a code object from it.
"""

import dis
import io
import pickle
import sys
import types
from collections.abc import Callable
from importlib.util import MAGIC_NUMBER
from typing import Any, NoReturn, Self

import cloudpickle

_BEFORE_RESUME = {
    dis.opmap[name] for name in ("MAKE_CELL", "COPY_FREE_VARS", "RETURN_GENERATOR", "POP_TOP", "EXTENDED_ARG")
}
_LAST_UNSTAMPED_PYTHON = 3, 15
"""Pickles with no magic number were written by 3.11 to this version, which each begin a function differently."""


class ForeignCode:
    """Stands in for a function, or an object of a class, that another version of Python pickled by value."""

    def __new__(cls, *_: Any, **__: Any) -> Self:
        return super().__new__(cls)

    def __init__(self, name: Any = "function", *_: Any) -> None:
        self.__name__ = name

    def __setstate__(self, state: Any) -> None:
        self.__name__ = state.get("__name__", "function") if isinstance(state, dict) else "function"

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(
            "this model's metric was pickled by another version of Python, whose bytecode cannot run here. The fit is "
            "whole: define the Metric again, and use model = model.with_metric(metric)"
        )


BY_NAME: dict[str, Any] = {"foreign code": ForeignCode}
"""Private objects, under the lasting names that pickles give them, so that they are free to move."""


class _Pickler(cloudpickle.Pickler):
    def persistent_id(self, value: Any) -> str | None:
        return next((name for name, known in BY_NAME.items() if known is value), None) if callable(value) else None


class _Native(pickle.Unpickler):
    def persistent_load(self, name: str) -> Any:
        return BY_NAME[name]


class _ForeignBytecodeError(Exception):
    pass


def _opening(bytecode: bytes) -> tuple[int, bool]:
    """The opcode of RESUME, and whether a cache entry follows it."""
    opcodes = bytecode[::2].lstrip(bytes(_BEFORE_RESUME))
    return opcodes[0], opcodes[1:2] == b"\0"


def _native_code(*fields: Any) -> types.CodeType:
    bytecode = next(field for field in fields if isinstance(field, bytes))
    if sys.version_info[:2] > _LAST_UNSTAMPED_PYTHON or _opening(bytecode) != _opening(_opening.__code__.co_code):
        raise _ForeignBytecodeError
    return types.CodeType(*fields)


def _ignore(*_: Any) -> None:
    return


def _types_with(code_type: Callable[..., Any]) -> Callable[[str], Any]:
    return lambda name: code_type if name == "CodeType" else getattr(types, name)


class _Unstamped(pickle.Unpickler):
    """Looks at each piece of bytecode before it is loaded. Numba's jitted functions come as pickles within this one."""

    def find_class(self, module: str, name: str) -> Any:
        if name == "_builtin_type" and "cloudpickle" in module:
            return _types_with(_native_code)
        found = super().find_class(module, name)
        if name != "_unpickle__CustomPickled":
            return found

        def checked(payload: bytes) -> Any:
            _Unstamped(io.BytesIO(payload)).load()
            return found(payload)

        return checked


_WITHOUT_CODE: dict[str, Callable[..., Any]] = {
    "_builtin_type": _types_with(_ignore),
    "_make_function": lambda _code, _globals, name, *_: ForeignCode(name),
    "_function_setstate": _ignore,
    "_make_skeleton_class": lambda *_: ForeignCode,
    "_class_setstate": _ignore,
    "_unpickle__CustomPickled": _ignore,
    "custom_rebuild": lambda _: ForeignCode(),
}
"""Replaces the functions with which cloudpickle and Numba rebuild what they pickled by value."""


class _Foreign(_Native):
    def find_class(self, module: str, name: str) -> Any:
        rebuilds = module.partition(".")[0] in {"cloudpickle", "numba"} and name in _WITHOUT_CODE
        return _WITHOUT_CODE[name] if rebuilds else super().find_class(module, name)


def stamped(fields: dict[str, Any]) -> tuple[bytes, bytes]:
    """The arguments of ``opened``: the pickle, and the magic number of its bytecode."""
    _Pickler(file := io.BytesIO()).dump(fields)
    return file.getvalue(), MAGIC_NUMBER


def opened(payload: bytes, magic_number: bytes | None) -> dict[str, Any]:
    if magic_number == MAGIC_NUMBER:
        return _Native(io.BytesIO(payload)).load()
    if magic_number is None:
        try:
            return _Unstamped(io.BytesIO(payload)).load()
        except _ForeignBytecodeError:
            pass
    return _Foreign(io.BytesIO(payload)).load()
