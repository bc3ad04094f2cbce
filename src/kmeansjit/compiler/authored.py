"""Compiles the plain Python functions that plugin authors write, and says briefly why one cannot be compiled."""

import inspect
import linecache
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from types import BuiltinFunctionType, CellType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import carray, from_dtype, njit, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from kmeansjit.compiler import elementary
from kmeansjit.compiler.digest import VERSIONED, digest, names_in
from kmeansjit.compiler.intrinsics.lanewise import lanewise, widened, with_replaced_calls
from kmeansjit.compiler.intrinsics.op import Op
from kmeansjit.compiler.pickling import ForeignCode
from kmeansjit.compiler.pipeline import address_of, compile_for_inlining, dispatcher
from kmeansjit.compiler.target import LANES

_PLACE = re.compile(r"During: .* at (.+) \((\d+)\)|File \"(.+)\", line (\d+)")
_INLINE = njit(forceinline=True, error_model="numpy")
_compiled: dict[Any, Any] = {}
_own_digest = lru_cache(256)(digest)
"""This package's functions read nothing that changes."""


def _in_python(builtin: Any) -> Any:
    """A Python function that calls one such as ``abs``, ``math.sqrt`` or ``np.hypot``."""

    def of_one(value: Any) -> Any:
        return builtin(value)

    def of_two(x: Any, c: Any) -> Any:
        return builtin(x, c)

    try:
        n_args = getattr(builtin, "nin", 0) or len(inspect.signature(builtin).parameters)
    except ValueError:
        n_args = 2 if builtin in (max, min) else 1
    function = of_two if n_args == 2 else of_one
    function.__name__ = builtin.__name__
    function.__code__ = function.__code__.replace(co_name=builtin.__name__)
    return function


def _source(function: Any) -> FunctionType:
    function = getattr(function, "py_func", function)
    if isinstance(function, ForeignCode):
        function()  # says how to supply it again
    if isinstance(function, BuiltinFunctionType | np.ufunc) or function is float:
        function = _in_python(function)
    if not isinstance(function, FunctionType):
        raise TypeError(f"{function!r} is not a Python function; wrap it in a def or a lambda")
    return function


@contextmanager
def explained(function: Any) -> Iterator[None]:
    """Numba's account of a failure runs to pages. This keeps its reason, and the author's line."""
    try:
        yield
    except (NumbaError, UnsupportedBytecodeError) as error:
        code, text = _source(function).__code__, re.sub(r"\x1b\[[0-9;]*m", "", str(error))
        lines = [line.strip(" >") for line in text.splitlines() if line.strip() and not line.startswith("Failed in")]
        reason = f"there is no compiled form of {lines[1]}" if lines[0].startswith("No implementation") else lines[0]
        places = [(match[1] or match[3], int(match[2] or match[4])) for match in _PLACE.finditer(text)]
        own = code.co_filename.replace("\\", "/").rpartition("/")[2]
        number = next((number for file, number in places if file.endswith(own)), code.co_firstlineno)
        place = f'File "{code.co_filename}", line {number}\n    {linecache.getline(code.co_filename, number).strip()}'
        raise TypeError(f"Numba cannot compile {code.co_name!r}: {reason[:200]}\n  {place}".rstrip()) from None


def _with_compiled_callees(function: FunctionType, tag: str, done: dict[Any, Any], jit: Any = _INLINE) -> FunctionType:
    """A copy of a function, in which the plain Python functions that it names are jitted.

    Symbols from different processes meet in one JIT, so ``tag`` marks every name with what the code is.
    """

    def compiled(value: Any, modules: tuple[ModuleType, ...] = ()) -> Any:
        if isinstance(value, ModuleType) and value.__name__.partition(".")[0] not in VERSIONED and value not in modules:
            own = {name: compiled(vars(value)[name], (*modules, value)) for name in named if name in vars(value)}
            vars(value := ModuleType(value.__name__)).update(own)
        if not isinstance(value, FunctionType) or (value.__module__ or "").partition(".")[0] in {"numpy", "numba"}:
            return value
        if value not in done:
            done[value] = value  # recursion is left for Numba to refuse
            done[value] = jit(_with_compiled_callees(value, tag, done, jit))
        return done[value]

    named = set(names_in(function.__code__))
    names = {name: compiled(value) if name in named else value for name, value in function.__globals__.items()}
    names["__name__"] = __name__  # loading cached code imports its module, and the author's may be gone
    cells = tuple(CellType(compiled(cell.cell_contents)) for cell in function.__closure__ or ())
    copy = FunctionType(function.__code__, names, function.__name__, function.__defaults__, cells)
    copy.__qualname__ = f"{function.__name__}_{tag}"
    return copy


def jitted(function: Callable[..., Any], jit: Callable[[Any], Any]) -> Any:
    """Pass an author's function, and the plain functions that it calls, through another target's decorator.

    Parameters
    ----------
    function : callable
        Such as a metric's ``term``.
    jit : callable
        The decorator.

    Returns
    -------
    object
        What ``jit`` makes of the function.

    Examples
    --------
    >>> import numba
    >>> from kmeansjit import metrics
    >>> metrics.jitted(metrics.named("manhattan").term, numba.njit)(1.0, 4.0)
    3.0
    """
    return jit(_with_compiled_callees(_source(function), "jitted", {}, jit))


def _once(kind: Any, function: Any, build: Callable[[FunctionType, str | None], Any]) -> Any:
    """Equal functions share what is built of them. One with no digest may have changed, so it is built anew."""
    source = _source(function)
    key = (_own_digest if (source.__module__ or "").startswith("kmeansjit.") else digest)(source)
    if key is None:
        return build(_with_compiled_callees(source, str(id(source)), {}), None)
    if (kind, key) not in _compiled:
        _compiled[kind, key] = build(_with_compiled_callees(source, key[:16], {}), key)
    return _compiled[kind, key]


def _scalar(function: FunctionType, args: tuple[Any, ...]) -> Any:
    defaults = function.__defaults__ or ()
    if not 0 <= (missing := function.__code__.co_argcount - len(args)) <= len(defaults):
        advice = "; does the Metric lack params?" * (missing > 0)
        raise TypeError(f"{function.__name__!r} is called with {len(args)} arguments, which it does not take{advice}")
    with explained(function):
        omitted = map(types.Omitted, defaults[len(defaults) - missing :])
        compiled = compile_for_inlining(function, (*args, *omitted), plain=False)
    if not isinstance(returned := compiled.signature.return_type, types.Float | types.Integer | types.Boolean):
        raise TypeError(f"{function.__name__!r} must always return a real number, but returns {returned}")
    return with_replaced_calls(compiled, _elementary)


@cache
def _elementary(name: str) -> Any:
    function = {"log": elementary.log, "exp": elementary.exp, "pow": elementary.power}[name]
    own = _with_compiled_callees(_source(function), f"for_{name}", {})
    return compile_for_inlining(own, (types.float64,) * function.__code__.co_argcount, plain=False)


def formula(function: Callable[..., Any]) -> Op:
    """A function of floats, as an op on scalars and vectors."""
    return _once("formula", function, lambda own, key: lanewise(lambda *args: _scalar(own, args), key))


_cached = partial(dispatcher, error_model="numpy")


def routine(function: Callable[..., Any], checked: bool = True) -> Any:
    """A function of arrays, to call from Python. If ``checked``, an index out of range raises."""
    return _once(("routine", checked), function, lambda own, key: _cached(own, key, boundscheck=checked))


def _row_entry(
    function: FunctionType, key: str | None, dtype: np.dtype[Any], params_shape: tuple[int, ...] | None
) -> tuple[int, Any]:
    distance, kind = njit(error_model="numpy", boundscheck=True)(function), dtype.type
    takes_params, shaped, shape = params_shape is not None, bool(params_shape), params_shape or ()

    def entry(x: Any, stride: int, c: Any, d: int, params: Any, n_params: int) -> Any:
        row = carray(x, d) if stride == 1 else carray(x, (d - 1) * stride + 1)[::stride].copy()
        try:
            if shaped:
                return kind(distance(row, carray(c, d), carray(params, shape)))
            if takes_params:
                return kind(distance(row, carray(c, d), carray(params, n_params)))
            return kind(distance(row, carray(c, d)))
        except Exception:
            return kind(np.nan)

    entry.__qualname__ = f"entry_{function.__qualname__}_{params_shape}"
    compiled = _cached(entry, key and f"{key}{params_shape}")
    with explained(function):
        return address_of(compiled, (types.CPointer(from_dtype(dtype)), types.intp) * 3), compiled


def row_function(function: Callable[..., Any], dtype: np.dtype[Any], params: Any) -> tuple[int, Any]:
    """The address that ``call_row_function`` takes, and what must be kept alive while it is in use.

    ``params`` are None if the function takes none. The shape of a matrix is compiled in, and the length of a list not.
    """
    shape = None if params is None else params.shape if params.ndim > 1 else ()
    return _once((dtype, shape), function, lambda own, key: _row_entry(own, key, dtype, shape))


def _center_entry(
    function: FunctionType, key: str | None, n_args: int, shape: tuple[int, ...], checked: bool
) -> tuple[int, Any]:
    center_of, n_axes = njit(error_model="numpy", boundscheck=checked)(function), len(shape)

    def entry(rows: Any, n: int, out: Any, d: int, params: Any, n_params: int) -> float:
        both, center = carray(rows, n * (d + 1)), carray(out, d)
        if n_axes == 1:
            values = carray(params, (shape[0], n_params // shape[0]))
        else:
            values = carray(params, shape) if n_axes else carray(params, n_params)
        try:
            points, weights = both[n:].reshape(n, d), both[:n]
            if n_args == 4:
                found = center_of(points, weights, center.copy(), values)
            elif n_args == 3:
                found = center_of(points, weights, center.copy())
            else:
                found = center_of(points, weights)
            for f in range(d):
                center[f] = found[f] if len(found) == d else np.nan
        except Exception:
            center[0] = np.nan
        return 0.0

    entry.__qualname__ = f"center_{function.__qualname__}_{shape}"
    compiled = _cached(entry, key and f"{key}center{shape}")
    return address_of(compiled, (types.CPointer(types.float64), types.intp) * 3), compiled


def center_function(function: Callable[..., Any], n_args: int, params: Any, checked: bool) -> tuple[int, Any]:
    """The address at which ``call_row_function`` turns n weights, followed by n rows, into a center or NaN.

    With it comes what must be kept alive. It is 0 if the function cannot be compiled this way.
    """
    shape = params.shape if params.ndim > 2 else params.shape[:-1]  # so that tables of any width share the code
    try:
        return _once(("center", shape), function, lambda own, key: _center_entry(own, key, n_args, shape, checked))
    except NumbaError, UnsupportedBytecodeError:
        return 0, None


def term_flaws(function: Callable[..., Any], n_args: int) -> tuple[bool, bool]:
    """On float32 data: whether a term is computed one lane at a time, and whether it computes in float64."""
    own = _with_compiled_callees(_source(function), "inspected", {})
    with global_compiler_lock:
        library, name = widened(_scalar(own, (types.float32,) * n_args), types.float32, LANES, n_args)
        code = str(library.get_function(name))
    library_call = re.search(r"call [^@]*@(llvm\.(log|exp|pow\.|a?sin|a?cos|a?tan)|(?!llvm))", code)
    return bool(library_call) or code.count("insertelement") >= LANES // 2, "double" in code
