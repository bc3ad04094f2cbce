"""SIMD vectors as a Numba type, and how they map to LLVM values."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

INT32 = ir.IntType(32)


class Vector(types.Type):
    """``depth`` layers of ``lanes`` values. Layers are register blocking: an operation applies to each in turn."""

    def __init__(self, dtype: types.Type, lanes: int, depth: int = 1) -> None:
        self.dtype, self.lanes, self.depth = dtype, lanes, depth
        super().__init__(f"{dtype}x{lanes}x{depth}")

    def of(self, dtype: types.Type) -> Vector:
        return Vector(dtype, self.lanes, self.depth)


def lane_type(dtype: types.Type) -> ir.Type:
    if isinstance(dtype, types.Float):
        return ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType()
    return ir.IntType(1 if dtype == types.boolean else dtype.bitwidth)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        layer = ir.VectorType(lane_type(vector.dtype), vector.lanes)
        super().__init__(manager, vector, layer if vector.depth == 1 else ir.ArrayType(layer, vector.depth))


def mangled(vector: ir.VectorType) -> str:
    """The suffix that names a vector type in an LLVM intrinsic."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


def call(builder: Any, name: str, result: ir.Type, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def shuffle(builder: Any, first: Any, second: Any, picks: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(picks)), list(picks)))


def splat(builder: Any, value: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, lanes), None)
    first = builder.insert_element(empty, value, INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(INT32, lanes), None))


def stack(builder: Any, layers: Sequence[Any]) -> Any:
    return layers[0] if len(layers) == 1 else cgutils.pack_array(builder, layers)


def layers_of(context: Any, builder: Any, kind: types.Type, value: Any, shape: Vector) -> list[Any]:
    """A vector or a scalar as ``shape.depth`` LLVM vectors. A scalar takes ``shape``'s dtype."""
    if not isinstance(kind, Vector):
        return [splat(builder, context.cast(builder, value, kind, shape.dtype), shape.lanes)] * shape.depth
    return [value] * shape.depth if kind.depth == 1 else cgutils.unpack_tuple(builder, value, kind.depth)


def common_shape(*kinds: types.Type) -> Vector:
    """The deepest vector among an operation's operands."""
    return max((kind for kind in kinds if isinstance(kind, Vector)), key=lambda vector: vector.depth)


def cast(builder: Any, layer: Any, source: types.Type, target: types.Type) -> Any:
    """Convert a layer's values. Floats become integers by truncation, and must be in range."""
    result = ir.VectorType(lane_type(target), layer.type.count)
    if layer.type == result:
        return layer
    if isinstance(source, types.Float):
        if not isinstance(target, types.Float):
            return builder.fptosi(layer, result)
        return (builder.fpext if target.bitwidth > source.bitwidth else builder.fptrunc)(layer, result)
    if isinstance(target, types.Float):
        return (builder.sitofp if source.signed else builder.uitofp)(layer, result)
    if target.bitwidth < source.bitwidth:
        return builder.trunc(layer, result)
    return (builder.sext if source.signed else builder.zext)(layer, result)
