"""Vector loads and stores. Offsets are flat indices into C-contiguous arrays; a tuple of them gives layers."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from kmeansjit.compiler.intrinsics.arrays import check_range, data_of, item_size_of, size_of
from kmeansjit.compiler.intrinsics.op import Definition, op
from kmeansjit.compiler.intrinsics.vector import INT32, Vector, call, cast, lane_type, layers_of, mangled, splat, stack
from kmeansjit.compiler.target import FEATURES, REGISTER_BYTES

HALF, BRAIN = np.dtype([("half", np.uint16)]), np.dtype([("brain", np.uint16)])
"""Numba has no float16 or bfloat16 on the CPU, so such arrays are viewed as these. Loads widen them to float32."""
EITHER = np.dtype([("either", np.uint32)])
"""A function that is ``linked`` for arrays of this dtype serves both float32 and float64, which it tells apart by the
array's item size as it runs. Only ``load``, ``load_first`` and ``read`` take them, and give float64."""
CONVERTS_HALVES = "f16c" in FEATURES
"""Whether the CPU converts float16. Only then can kernels store it."""


def _or_either(define: Callable[..., Definition]) -> Callable[..., Definition]:
    """Extend a load to ``EITHER``, with a branch that always goes the same way."""

    @wraps(define)
    def extended(array: Any, *rest: Any) -> Definition:
        if "either" not in getattr(array.dtype, "fields", ()):
            return define(array, *rest)
        (_, narrow), (result, wide) = (define(array.copy(dtype=one), *rest) for one in (types.float32, types.float64))

        def emit(context: Any, builder: Any, value: Any, *values: Any) -> Any:
            ends = []
            with builder.if_else(builder.icmp_signed("==", item_size_of(builder, value), cgutils.intp_t(4))) as ways:
                for way, load in zip(ways, (narrow, wide), strict=True):
                    with way:
                        loaded = builder.fpext(load(context, builder, value, *values), context.get_value_type(result))
                        ends.append((loaded, builder.block))
            found = builder.phi(ends[0][0].type)
            for end in ends:
                found.add_incoming(*end)
            return found

        return result, emit

    return extended


def _stored_type(array: Any) -> types.Type:
    if isinstance(array.dtype, types.Record):
        return types.uint16
    return types.uint8 if array.dtype == types.boolean else array.dtype


def _loaded_type(array: Any) -> types.Type:
    return types.float32 if isinstance(array.dtype, types.Record) else _stored_type(array)


def _widened(builder: Any, array: Any, layer: Any) -> Any:
    """Bfloat16 is the top of a float32. Without an instruction for float16, move its fields into place, and then
    multiply to rebias the exponent."""
    if not isinstance(array.dtype, types.Record):
        return layer
    ints, floats = ir.VectorType(INT32, layer.type.count), ir.VectorType(ir.FloatType(), layer.type.count)
    word = builder.zext(layer, ints)
    if "brain" in array.dtype.fields:
        return builder.bitcast(builder.shl(word, ints(16)), floats)
    if CONVERTS_HALVES:
        return builder.fpext(builder.bitcast(layer, ir.VectorType(ir.HalfType(), layer.type.count)), floats)
    magnitude = builder.shl(builder.and_(word, ints(0x7FFF)), ints(13))
    finite = builder.bitcast(builder.fmul(builder.bitcast(magnitude, floats), floats(2.0**112)), ints)
    special = builder.icmp_unsigned(">=", magnitude, ints(0x7C00 << 13))
    magnitude = builder.select(special, builder.or_(magnitude, ints(0x7F800000)), finite)
    return builder.bitcast(builder.or_(magnitude, builder.shl(builder.and_(word, ints(0x8000)), ints(16))), floats)


def _narrowed(builder: Any, array: Any, layer: Any, dtype: types.Type) -> Any:
    """A layer of this dtype, as the array stores it."""
    if not isinstance(array.dtype, types.Record):
        return cast(builder, layer, dtype, array.dtype)
    halves = builder.fptrunc(cast(builder, layer, dtype, types.float32), ir.VectorType(ir.HalfType(), layer.type.count))
    return builder.bitcast(halves, ir.VectorType(ir.IntType(16), layer.type.count))


def _pointers(context: Any, builder: Any, array: Any, value: Any, at: Any, offsets: Any, count: Any = 1) -> list[Any]:
    """``count`` elements will be touched from each."""
    data = builder.bitcast(data_of(builder, value), lane_type(_stored_type(array)).as_pointer())
    many = isinstance(at, types.UniTuple)
    offsets = cgutils.unpack_tuple(builder, offsets) if many else [context.cast(builder, offsets, at, types.intp)]
    for offset in offsets:
        check_range(builder, offset, count, lambda: size_of(builder, value))
    return [builder.gep(data, [offset]) for offset in offsets]


def _at_most(builder: Any, count: Any, lanes: int) -> Any:
    return builder.select(builder.icmp_signed("<", count, count.type(lanes)), count, count.type(lanes))


def _shape(array: Any, at: Any, lanes: Any) -> Vector:
    count = lanes.lanes if isinstance(lanes, Vector) else lanes.literal_value
    return Vector(_loaded_type(array), count, at.count if isinstance(at, types.UniTuple) else 1)


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    indices = ir.Constant(ir.VectorType(INT32, lanes), list(range(lanes)))
    return builder.icmp_signed("<", indices, splat(builder, builder.trunc(count, INT32), lanes))


@op
@_or_either
def load(array: Any, at: Any, lanes: Any) -> Definition:
    """Consecutive elements. ``lanes`` is a constant, or a vector of that width."""
    shape = _shape(array, at, lanes)
    layer = ir.VectorType(lane_type(_stored_type(array)), shape.lanes)

    def emit(context: Any, builder: Any, value: Any, offsets: Any, _: Any) -> Any:
        pointers = _pointers(context, builder, array, value, at, offsets, shape.lanes)
        loads = [builder.load(builder.bitcast(pointer, layer.as_pointer()), align=1) for pointer in pointers]
        return stack(builder, [_widened(builder, array, loaded) for loaded in loads])

    return shape, emit


@op
@_or_either
def load_first(array: Any, at: Any, count: Any, lanes: Any) -> Definition:
    """Up to ``count`` elements, then zeros. Memory past ``count`` is not touched."""
    shape = _shape(array, at, lanes)
    layer = ir.VectorType(lane_type(_stored_type(array)), shape.lanes)

    def emit(context: Any, builder: Any, value: Any, offset: Any, wanted: Any, _: Any) -> Any:
        wanted = _at_most(builder, wanted, shape.lanes)
        pointer = builder.bitcast(_pointers(context, builder, array, value, at, offset, wanted)[0], layer.as_pointer())
        mask = _first_lanes(builder, wanted, shape.lanes)
        name = f"llvm.masked.load.{mangled(layer)}.p0"
        return _widened(builder, array, call(builder, name, layer, pointer, INT32(1), mask, layer(None)))

    return shape, emit


@op
def broadcast(array: Any, at: Any, lanes: Any) -> Definition:
    """One element in every lane."""
    shape = _shape(array, at, lanes)

    def emit(context: Any, builder: Any, value: Any, offsets: Any, _: Any) -> Any:
        pointers = _pointers(context, builder, array, value, at, offsets)
        return stack(builder, [splat(builder, builder.load(pointer), shape.lanes) for pointer in pointers])

    return shape, emit


@op
@_or_either
def read(array: Any, at: Any) -> Definition:
    """One element of any dtype, as float64."""

    def emit(context: Any, builder: Any, value: Any, offset: Any) -> Any:
        element = builder.load(_pointers(context, builder, array, value, at, offset)[0])
        if isinstance(array.dtype, types.Record):
            element = builder.extract_element(_widened(builder, array, splat(builder, element, 1)), INT32(0))
        return context.cast(builder, element, _loaded_type(array), types.float64)

    return types.float64, emit


@op
def write(array: Any, at: Any, scalar: Any) -> Definition:
    """Store one element at a flat offset, converted to the array's dtype."""

    def emit(context: Any, builder: Any, value: Any, offset: Any, element: Any) -> None:
        pointer = _pointers(context, builder, array, value, at, offset)[0]
        if isinstance(array.dtype, types.Record):
            element = builder.extract_element(_narrowed(builder, array, splat(builder, element, 1), scalar), INT32(0))
        else:
            element = context.cast(builder, element, scalar, array.dtype)
        builder.store(element, pointer)

    return types.none, emit


@op
def store(array: Any, at: Any, vector: Any) -> Definition:
    """Store layers one after another, or each at its own offset, converted to the array's dtype."""

    def emit(context: Any, builder: Any, value: Any, offset: Any, stored: Any) -> None:
        apart = isinstance(at, types.UniTuple)
        places = _pointers(context, builder, array, value, at, offset, vector.lanes * (1 if apart else vector.depth))
        for position, layer in enumerate(layers_of(context, builder, vector, stored, vector)):
            layer = _narrowed(builder, array, layer, vector.dtype)
            pointer = builder.bitcast(places[position * apart], layer.type.as_pointer())
            builder.store(layer, pointer if apart else builder.gep(pointer, [INT32(position)]), align=1)

    return types.none, emit


@op
def store_first(array: Any, at: Any, count: Any, vector: Any) -> Definition:
    """Store up to ``count`` lanes. Before AVX-512, a masked store takes tens of cycles on AMD's CPUs."""

    def emit(context: Any, builder: Any, value: Any, offset: Any, wanted: Any, layer: Any) -> None:
        layer = cast(builder, layer, vector.dtype, array.dtype)
        wanted = _at_most(builder, wanted, vector.lanes)
        pointer = builder.bitcast(
            _pointers(context, builder, array, value, at, offset, wanted)[0], layer.type.as_pointer()
        )
        if REGISTER_BYTES == 64:
            mask = _first_lanes(builder, wanted, vector.lanes)
            call(builder, f"llvm.masked.store.{mangled(layer.type)}.p0", ir.VoidType(), layer, pointer, INT32(1), mask)
            return
        with builder.if_else(builder.icmp_signed("==", wanted, wanted.type(vector.lanes))) as (whole, partial):
            with whole:
                builder.store(layer, pointer, align=1)
            with partial, cgutils.for_range(builder, wanted) as loop:
                place = builder.gep(builder.bitcast(pointer, layer.type.element.as_pointer()), [loop.index])
                builder.store(builder.extract_element(layer, loop.index), place)

    return types.none, emit


@op
def item_size(array: Any) -> Definition:
    """In bytes, as a constant."""
    return types.intp, lambda *_: cgutils.intp_t(_stored_type(array).bitwidth // 8)


@op
def fits_float32(array: Any) -> Definition:
    """Whether float32 holds each value of the array's dtype."""
    exact = array.dtype == types.float32 or _stored_type(array).bitwidth <= 16
    return types.boolean, lambda *_: cgutils.bool_t(exact)


@op
def prefetch(array: Any, at: Any) -> Definition:
    """Ask for a cache line that will be read soon. Any offset is safe."""

    def emit(context: Any, builder: Any, value: Any, offset: Any) -> None:
        pointer = builder.bitcast(_pointers(context, builder, array, value, at, offset, 0)[0], cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(2), INT32(1))

    return types.none, emit


@op
def offsets_of(indices: Any, at: Any, stride: Any, depth: Any) -> Definition:
    """``indices[at : at + depth] * stride`` as a tuple."""

    def emit(context: Any, builder: Any, value: Any, offset: Any, step: Any, _: Any) -> Any:
        first = _pointers(context, builder, indices, value, at, offset, depth.literal_value)[0]
        picks = [builder.load(builder.gep(first, [INT32(layer)])) for layer in range(depth.literal_value)]
        picks = [context.cast(builder, pick, indices.dtype, types.intp) for pick in picks]
        return cgutils.pack_array(builder, [builder.mul(pick, step) for pick in picks])

    return types.UniTuple(types.intp, depth.literal_value), emit


@op
def spaced(start: Any, stride: Any, depth: Any) -> Definition:
    """``start, start + stride, ...`` as a tuple."""

    def emit(context: Any, builder: Any, first: Any, step: Any, _: Any) -> Any:
        gaps = [builder.mul(step, step.type(layer)) for layer in range(depth.literal_value)]
        return cgutils.pack_array(builder, [builder.add(first, gap) for gap in gaps])

    return types.UniTuple(types.intp, depth.literal_value), emit


@op
def shifted(at: Any, by: Any) -> Definition:
    """An offset, or each of a tuple of them, plus ``by``."""

    def emit(context: Any, builder: Any, offsets: Any, step: Any) -> Any:
        if not isinstance(at, types.UniTuple):
            return builder.add(offsets, step)
        return cgutils.pack_array(builder, [builder.add(one, step) for one in cgutils.unpack_tuple(builder, offsets)])

    return types.unliteral(at), emit
