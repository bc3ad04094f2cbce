"""What Numba's CUDA target lacks, in LLVM or PTX. Each function's Python body is what the simulator runs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import cuda

from kmeansjit_cuda.runtime.card import SIMULATED
from kmeansjit_cuda.runtime.jit import device

if not SIMULATED:
    from numba.cuda import cgutils, types
    from numba.cuda.extending import intrinsic

I16, I32, I64, F64 = ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.DoubleType()
ALIGNMENT = None if SIMULATED else 16
"""Of a shared array that ``load_four`` reads."""


def lowered(typer: Callable[..., Any]) -> Callable[[Any], Any]:
    """Decorates the simulator's form of an intrinsic."""
    return lambda simulated: simulated if SIMULATED else intrinsic(typer)


def _read(_: Any, X: Any, i: Any, f: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(X)(context, builder, args[0])
        steps = map(builder.mul, args[1:], cgutils.unpack_tuple(builder, array.strides), strict=False)
        place = builder.gep(builder.bitcast(array.data, ir.IntType(8).as_pointer()), [builder.add(*steps)])
        if X.dtype == types.float16:  # Numba's own conversion links in C++
            convert = ir.InlineAsm(ir.FunctionType(F64, [I16]), "cvt.f64.f16 $0, $1;", "=d,h")
            return builder.call(convert, [builder.load(builder.bitcast(place, I16.as_pointer()))])
        value = context.unpack_value(builder, X.dtype, builder.bitcast(place, array.data.type))
        return context.cast(builder, value, X.dtype, types.float64)

    return types.float64(X, types.int64, types.int64), build


@lowered(_read)
def read(X: Any, i: int, f: int) -> Any:
    """``X[i, f]`` of any real dtype, in float64."""
    return np.float64(X[i, f])


def _load_four(_: Any, array: Any, at: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        vector = builder.load(builder.bitcast(place, ir.VectorType(place.type.pointee, 4).as_pointer()), align=16)
        return context.make_tuple(
            builder, signature.return_type, [builder.extract_element(vector, I32(e)) for e in range(4)]
        )

    return types.UniTuple(array.dtype, 4)(array, types.int64), build


@lowered(_load_four)
def load_four(array: Any, at: int) -> Any:
    """Four elements of a contiguous array, from a flat index that is a multiple of four."""
    return tuple(array.reshape(-1)[at : at + 4])


def _unrolled(typing: Any, count: Any, body: Any, args: Any) -> Any:
    if not isinstance(count, types.IntegerLiteral):
        return None
    inner = typing.resolve_function_type(body, (types.int64, *args), {})

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        call = context.get_function(body, inner)
        given = zip(cgutils.unpack_tuple(builder, values[2]), args, inner.args[1:], strict=True)
        rest = [context.cast(builder, *member) for member in given]
        for at in range(count.literal_value):
            call(builder, [I64(at), *rest])
        return context.get_dummy_value()

    return types.none(count, body, args), build


@lowered(_unrolled)
def unrolled(count: int, body: Any, args: tuple[Any, ...]) -> None:
    """``body(at, *args)`` for each ``at`` below a constant, so that local arrays can stay in registers."""
    for at in range(count):
        body(at, *args)


def _or_nan(typing: Any, function: Any, args: Any) -> Any:
    inner = typing.resolve_function_type(function, tuple(args), {})

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        compiled = function.dispatcher.overloads[inner.args]
        context.add_linking_libs([compiled.library])
        given = cgutils.unpack_tuple(builder, values[1])
        status, value = context.call_internal_no_propagate(builder, compiled.fndesc, inner, given)
        return builder.select(status.is_error, value.type(math.nan), value)

    return inner.return_type(function, args), build


@lowered(_or_nan)
def or_nan(function: Any, args: tuple[Any, ...]) -> Any:
    """A function's float, or NaN if it raises, which would otherwise end the thread without a word."""
    try:
        return function(*args)
    except Exception:
        return type(args[0])(math.nan)


if SIMULATED:

    def fma(a: Any, b: Any, c: Any) -> Any:
        return a * b + c

    @device
    def across(value: Any, distance: int) -> Any:
        """Here, every thread of the block must call it."""
        values = cuda.shared.array(32, np.float64)
        values[cuda.threadIdx.x] = value
        cuda.syncthreads()
        value = type(value)(values[cuda.threadIdx.x ^ distance])
        cuda.syncthreads()
        return value

else:

    @device
    def fma(a: Any, b: Any, c: Any) -> Any:
        return cuda.fma(a, b, c)

    @device
    def across(value: Any, distance: int) -> Any:
        """The value of the thread whose number differs by the bit ``distance``. The whole warp must call it."""
        return cuda.shfl_xor_sync(0xFFFFFFFF, value, distance)
