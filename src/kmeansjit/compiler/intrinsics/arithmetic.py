"""Lane-by-lane arithmetic and reductions. Scalars take the vector's dtype; only ``fma`` fuses roundings."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from kmeansjit.compiler.intrinsics.op import Definition, Op, op
from kmeansjit.compiler.intrinsics.vector import (
    INT32,
    Vector,
    call,
    cast,
    common_shape,
    layers_of,
    mangled,
    shuffle,
    stack,
)
from kmeansjit.compiler.target import TESTED_LLVM

type Instruction = Callable[..., Any]


def layerwise(instruction: Instruction, dtype: types.Type | None = None) -> Callable[..., Definition]:
    """The definition that applies ``instruction(builder, *layers)`` to each layer of its operands."""

    def define(*kinds: types.Type) -> Definition:
        shape = common_shape(*kinds)

        def emit(context: Any, builder: Any, *values: Any) -> Any:
            operands = [layers_of(context, builder, *operand, shape) for operand in zip(kinds, values, strict=True)]
            return stack(builder, [instruction(builder, *layers) for layers in zip(*operands, strict=True)])

        return shape.of(dtype or shape.dtype), emit

    return define


def _is_integer(layer: Any) -> bool:
    return isinstance(layer.type.element, ir.IntType)


def _arithmetic(name: str) -> Instruction:
    return lambda builder, a, b: getattr(builder, name if _is_integer(a) else f"f{name}")(a, b)


def _comparison(symbol: str) -> Instruction:
    def compare(builder: Any, a: Any, b: Any) -> Any:
        floats = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        return (builder.icmp_signed if _is_integer(a) else floats)(symbol, a, b)

    return compare


def _named(name: str) -> Instruction:
    return lambda builder, *args: call(builder, f"llvm.{name}.{mangled(args[0].type)}", args[0].type, *args)


def _overload(python_operator: Any, define: Callable[..., Definition]) -> None:
    def generic(_: Any, args: Any, kwargs: Any) -> Any:
        return define(*args)[0](*args) if any(isinstance(arg, Vector) for arg in args) else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return define(*signature.args)[1](context, builder, *args)

    infer_global(python_operator)(type("VectorOperator", (AbstractTemplate,), {"generic": generic}))
    for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(python_operator, *operands)(lower)


for _name in "add", "sub", "mul":
    _overload(getattr(operator, _name), layerwise(_arithmetic(_name)))
_overload(operator.truediv, layerwise(_arithmetic("div")))
for _name, _symbol in ("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="), ("eq", "=="), ("ne", "!="):
    _overload(getattr(operator, _name), layerwise(_comparison(_symbol), types.boolean))


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(_comparison("<")(builder, a, b), a, b)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(_comparison(">")(builder, a, b), a, b)


minimum = Op(layerwise(_smaller), "minimum")
"""``a if a < b else b``, so a NaN on either side gives ``b``."""
maximum = Op(layerwise(_larger), "maximum")
"""``a if a > b else b``, so a NaN on either side gives ``b``."""
fma = Op(layerwise(_named("fmuladd")), "fma")
fms = Op(layerwise(lambda builder, a, b, c: _named("fmuladd")(builder, builder.fneg(a), b, c)), "fms")
"""``c - a * b``."""
magnitude = Op(layerwise(_named("fabs")), "magnitude")
root = Op(layerwise(_named("sqrt")), "root")
rounded = Op(layerwise(_named("rint")), "rounded")


@op
def where(mask: Any, chosen: Any, other: Any) -> Definition:
    shape = common_shape(chosen, other)

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        layers = [layers_of(context, builder, *pair, shape) for pair in zip((mask, chosen, other), values, strict=True)]
        return stack(builder, [builder.select(*layer) for layer in zip(*layers, strict=True)])

    return shape, emit


@op
def compress(mask: Any, vector: Any) -> Definition:
    """The chosen lanes, moved to the front. The others hold anything."""

    def emit(context: Any, builder: Any, flags: Any, value: Any) -> Any:
        if TESTED_LLVM:
            name = f"llvm.experimental.vector.compress.{mangled(value.type)}"
            return call(builder, name, value.type, value, flags, value.type(ir.Undefined))
        out, count = value, INT32(0)
        for lane in map(INT32, range(vector.lanes)):
            out = builder.insert_element(out, builder.extract_element(value, lane), count)
            count = builder.add(count, builder.zext(builder.extract_element(flags, lane), INT32))
        return out

    return vector, emit


@op
def full(lanes: Any, scalar: Any) -> Definition:
    """A scalar in every lane."""
    shape = Vector(types.unliteral(scalar), lanes.literal_value)
    return shape, lambda context, builder, _, value: layers_of(context, builder, scalar, value, shape)[0]


@op
def lanes_of(*scalars: Any) -> Definition:
    """Scalars of one type, a lane for each."""

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        out = ir.VectorType(values[0].type, len(values))(None)
        for lane, value in enumerate(values):
            out = builder.insert_element(out, value, INT32(lane))
        return out

    return Vector(scalars[0], len(scalars)), emit


@op
def full_like(shape: Any, filling: Any) -> Definition:
    """A scalar, or one layer, throughout a vector of this shape."""
    return shape, lambda context, builder, _, value: stack(builder, layers_of(context, builder, filling, value, shape))


@op
def lane_numbers(lanes: Any) -> Definition:
    count = lanes.literal_value
    return Vector(types.int32, count), lambda *_: ir.Constant(ir.VectorType(INT32, count), list(range(count)))


@op
def convert(vector: Any, like: Any) -> Definition:
    """To the dtype of ``like``: a NumPy scalar type, an array or a vector."""
    dtype = like.instance_type if isinstance(like, types.NumberClass) else like.dtype

    def emit(context: Any, builder: Any, value: Any, _: Any) -> Any:
        layers = layers_of(context, builder, vector, value, vector)
        return stack(builder, [cast(builder, one, vector.dtype, dtype) for one in layers])

    return vector.of(dtype), emit


@op
def first_layer(vector: Any) -> Definition:
    def emit(context: Any, builder: Any, value: Any) -> Any:
        return layers_of(context, builder, vector, value, vector)[0]

    return Vector(vector.dtype, vector.lanes), emit


@op
def rotated(vector: Any) -> Definition:
    """The first layer moved to the back. A loop that walks the layers this way keeps them in registers."""

    def emit(context: Any, builder: Any, value: Any) -> Any:
        first, *others = layers_of(context, builder, vector, value, vector)
        return stack(builder, [*others, first])

    return vector, emit


@op
def lane_of(vector: Any, index: Any) -> Definition:
    return vector.dtype, lambda _, builder, value, position: builder.extract_element(value, position)


@op
def depth_of(vector: Any) -> Definition:
    return types.intp, lambda *_: cgutils.intp_t(vector.depth)


@op
def transpose(square: Any) -> Definition:
    """Swap lanes with layers, of which there must be equally many. Each round swaps blocks across the diagonal."""
    n = square.lanes

    def emit(context: Any, builder: Any, value: Any) -> Any:
        layers = cgutils.unpack_tuple(builder, value, square.depth)
        for size in (n >> round for round in range(1, n.bit_length())):
            low = [n + i - size if i & size else i for i in range(n)]
            picks = low, [i + size for i in low]
            layers = [shuffle(builder, layers[i & ~size], layers[i | size], picks[i & size > 0]) for i in range(n)]
        return stack(builder, layers)

    return square, emit


@op
def bits(mask: Any) -> Definition:
    """A mask's lanes as the low bits of an integer."""
    word = ir.IntType(mask.lanes)
    return types.int64, lambda _, builder, value: builder.zext(builder.bitcast(value, word), ir.IntType(64))


@op
def raw_bits(number: Any) -> Definition:
    """A float64's bit pattern."""
    return types.uint64, lambda _, builder, value: builder.bitcast(value, ir.IntType(64))


@op
def lowest_bit(word: Any) -> Definition:
    """The position of the lowest set bit, or 64."""
    return types.int64, lambda _, builder, value: builder.cttz(value, ir.IntType(1)(0))


@op
def count_bits(word: Any) -> Definition:
    return types.int64, lambda _, builder, value: builder.ctpop(value)


def _reduction(combine: Instruction) -> Callable[..., Definition]:
    def define(vector: Any) -> Definition:
        def emit(context: Any, builder: Any, value: Any) -> Any:
            while (half := value.type.count // 2) > 0:
                low, high = (shuffle(builder, value, value, range(at, at + half)) for at in (0, half))
                value = combine(builder, low, high)
            return builder.extract_element(value, INT32(0))

        return vector.dtype, emit

    return define


least_lane = Op(_reduction(_smaller), "least_lane")
greatest_lane = Op(_reduction(_larger), "greatest_lane")
sum_lanes = Op(_reduction(_arithmetic("add")), "sum_lanes")


@op
def least_layer(vector: Any) -> Definition:
    """Each lane's least value among the layers."""

    def emit(context: Any, builder: Any, value: Any) -> Any:
        layers = layers_of(context, builder, vector, value, vector)
        while len(layers) > 1:
            layers = [_smaller(builder, a, b) for a, b in zip(layers[::2], layers[1::2], strict=True)]
        return layers[0]

    return Vector(vector.dtype, vector.lanes), emit


@op
def least_of_layers(vector: Any) -> Definition:
    """Lane ``i`` is the least lane of layer ``i``. Layers share shuffles, so it beats ``least_lane`` on each."""

    def fold(builder: Any, a: Any, b: Any, run: int, count: int) -> Any:
        """Halve every run of lanes in ``a`` and then ``b``, as far as ``count`` lanes of result."""
        firsts = [lane // (run // 2) * run + lane % (run // 2) for lane in range(count)]
        return _smaller(builder, *(shuffle(builder, a, b, [at + step for at in firsts]) for step in (0, run // 2)))

    def emit(context: Any, builder: Any, value: Any) -> Any:
        run = vector.lanes // 2
        layers = [fold(builder, one, one, 2 * run, run) for one in layers_of(context, builder, vector, value, vector)]
        while run > 1:
            if len(layers) > 1:
                layers = [
                    fold(builder, a, b, run, a.type.count) for a, b in zip(layers[::2], layers[1::2], strict=True)
                ]
            else:
                layers = [fold(builder, layers[0], layers[0], run, layers[0].type.count // 2)]
            run //= 2
        while len(layers) > 1:
            joined = range(2 * layers[0].type.count)
            layers = [shuffle(builder, a, b, joined) for a, b in zip(layers[::2], layers[1::2], strict=True)]
        return layers[0]

    return Vector(vector.dtype, vector.depth), emit


@op
def sum_in_order(vector: Any) -> Definition:
    """The lanes added one after another, as a scalar loop would round them."""

    def emit(context: Any, builder: Any, value: Any) -> Any:
        zero = value.type.element(0)
        return call(builder, f"llvm.vector.reduce.fadd.{mangled(value.type)}", zero.type, zero, value)

    return vector.dtype, emit
