"""The calls that make Numba compile. They go through ``adapter`` where that is tested, and else Numba's public way."""

from collections.abc import Callable
from typing import Any

from numba import config, njit, types
from numba.core.registry import cpu_target

from kmeansjit.compiler import cache
from kmeansjit.compiler.target import TESTED_NUMBA


def compile_for_inlining(
    function: Callable[..., Any], args: tuple[types.Type, ...], plain: bool, always: bool = True
) -> Any:
    """Numba's compile result, with no fast math, allocation or arithmetic error: rounding is what the source says.

    A ``plain`` function has no negative array index, closure of its own, starred argument, ``with``, ``raise`` or dead
    branch.
    """
    unwrapped = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}  # each wrapper would hold a copy of the code
    jitted = njit(forceinline=always, error_model="numpy", _nrt=False, **unwrapped)(function)
    jitted.compile(args)
    return jitted.overloads[args]


def new_library(name: str) -> Any:
    """An empty library, for IR that kernels will link."""
    return cpu_target.target_context.codegen().create_library(name)


def dispatcher(function: Any, key: str | None, plain: bool = False, **options: Any) -> Any:
    """A jitted function that releases the GIL, cached on disk if ``key`` names all that shapes its code.

    Numba's own cache goes by name and closure, which suffices only for ``plain`` functions.
    """
    if stored := plain and key is not None and cache.directory() is not None:
        function.__qualname__ = f"kernel_{cache.name_for((key, cache.sources_digest()))[:24]}"
    return njit(nogil=True, cache=stored, no_cfunc_wrapper=plain, **options)(function)


def require_jit() -> None:
    if config.DISABLE_JIT:
        raise RuntimeError("kmeansjit's kernels exist only as compiled code; unset NUMBA_DISABLE_JIT")


def address_of(jitted: Any, signature: tuple[types.Type, ...]) -> int:
    """Of the function's C entry point, which lasts as long as ``jitted``."""
    require_jit()
    jitted.compile(signature)
    return int(types.CompileResultWAP(jitted.overloads[signature]).__wrapper_address__())


if TESTED_NUMBA:
    from kmeansjit.compiler.adapter import compile_for_inlining, dispatcher, new_library  # noqa: F401
