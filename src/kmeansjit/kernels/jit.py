"""How Python functions become machine code: the decorators, and the only place that sets compiler flags."""

import hashlib
from collections.abc import Callable
from functools import cache
from types import CellType, FunctionType
from typing import Any, TypeAlias

from numba import njit
from numba.core import compiler

from kmeansjit.kernels import threads
from kmeansjit.kernels.cache import DigestCache
from kmeansjit.kernels.digest import digest, names_in
from kmeansjit.kernels.intrinsics.lanewise import lanewise
from kmeansjit.kernels.intrinsics.launch import launcher
from kmeansjit.kernels.intrinsics.op import Op, inlined
from kmeansjit.kernels.intrinsics.pipelines import KernelCompiler

__all__ = ["Array", "Kernel", "Lanes", "Op", "formula", "helper", "kernel"]

Array: TypeAlias = Any
"""A C-contiguous NumPy array, as a kernel sees it."""
Lanes: TypeAlias = Any
"""A SIMD vector inside a kernel."""


def _flags() -> Any:
    """No fast math, no allocation, no exceptions from arithmetic: rounding is exactly what the source says."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.forceinline = True
    flags.nrt = False
    flags.error_model = "numpy"
    return flags


def _key(name: str, ops: Any) -> str | None:
    keys = [one.key for one in ops]
    return None if None in keys else f"{name}({','.join(keys)})"


def helper(function: Callable[..., Any]) -> Op:
    """A function that is inlined into the kernels that call it. It may close over ops, and nothing else."""
    ops = [cell.cell_contents for cell in function.__closure__ or ()]
    return inlined(function, _key(f"{function.__module__}.{function.__qualname__}", ops), _flags())


def _with_compiled_callees(function: Any, done: dict[Any, Any]) -> Any:
    """A copy of a function, in which the plain Python functions that it names are jitted."""

    def compiled(value: Any) -> Any:
        if not isinstance(value, FunctionType) or value.__module__.partition(".")[0] in {"numpy", "numba"}:
            return value
        if value not in done:
            done[value] = value  # recursion is left for Numba to refuse
            done[value] = njit(forceinline=True, error_model="numpy")(_with_compiled_callees(value, done))
        return done[value]

    if not isinstance(function, FunctionType):
        raise TypeError(f"{function!r} is not a Python function; wrap it in a def or a lambda")
    named = set(names_in(function.__code__))
    names = {name: compiled(value) if name in named else value for name, value in function.__globals__.items()}
    cells = tuple(CellType(compiled(cell.cell_contents)) for cell in function.__closure__ or ())
    return FunctionType(function.__code__, names, function.__name__, function.__defaults__, cells)


_formulas: dict[Any, Op] = {}


def formula(function: Callable[..., Any]) -> Op:
    """A plugin's function of floats, as an op on scalars and vectors. Equal functions share one op."""
    function = getattr(function, "py_func", function)
    key = digest(function)
    if (key or function) not in _formulas:
        _formulas[key or function] = lanewise(_with_compiled_callees(function, {}), key, _flags())
    return _formulas[key or function]


class Kernel:
    """A body, ``body(*ops, part, worker, *args)``, that threads run once for each part of a job.

    Parts must be independent, so that the result is the same whichever worker takes them.
    ``worker`` picks the scratch memory that a part may use.
    """

    def __init__(self, body: Op, ops: tuple[Op, ...] = ()) -> None:
        self._body, self._ops = body, ops
        self._entry: Any = None
        self.using = cache(lambda *ops: Kernel(body, ops))
        """The same kernel with its leading arguments bound to ops, which are compiled into it."""

    def _dispatcher(self) -> Any:
        launch, key = launcher(self._body, self._ops), _key(str(self._body.key), self._ops)

        def entry(team: int, n_workers: int, n_parts: int, *args: Any) -> None:
            launch(team, n_workers, n_parts, args)

        # Symbols from different processes meet in one JIT, so the name must say which code this is.
        entry.__qualname__ = f"kernel_{hashlib.sha256((key or str(id(self))).encode()).hexdigest()[:16]}"
        dispatcher = njit(
            nogil=True, _nrt=False, no_cfunc_wrapper=True, no_rewrites=True, pipeline_class=KernelCompiler
        )(entry)
        if key is not None:
            dispatcher._cache = DigestCache(key)
        return dispatcher

    def __call__(self, n_parts: int, n_workers: int, *args: Any) -> None:
        if self._entry is None:
            self._entry = self._dispatcher()
        if n_workers > 1 and n_parts > 1 and threads.team_lock.acquire(blocking=False):
            try:
                self._entry(threads.team_address(), n_workers, n_parts, *args)
            finally:
                threads.team_lock.release()
        else:
            self._entry(0, 1, n_parts, *args)


def kernel(body: Callable[..., None]) -> Kernel:
    """Call the result as ``kernel(n_parts, n_workers, *args)``."""
    return Kernel(helper(body))
