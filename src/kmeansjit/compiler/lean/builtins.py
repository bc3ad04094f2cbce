"""Ranges, ``min``, ``max``, integer division and array attributes, without Numba's stack slots, calls and branches."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.datamodel import default_manager
from numba.cpython.builtins import do_minmax

from kmeansjit.compiler.intrinsics.arrays import check_range, data_of, extent

type Lowering = Callable[..., Any]
"""``(context, signature, builder, args)``."""

_ARRAY_FIELDS = {"shape": "shape", "size": "nitems", "itemsize": "itemsize"}
_DIVISIONS = operator.floordiv, operator.mod
_STATE = types.range_state64_type


def _struct(context: Any, builder: Any, kind: Any, *fields: Any) -> Any:
    value = context.get_value_type(kind)(None)
    for place, field in enumerate(fields):
        value = builder.insert_value(value, field, place)
    return value


def _range(context: Any, sig: Any, builder: Any, args: Any) -> Any:
    zero, one = args[0].type(0), args[0].type(1)
    return _struct(context, builder, _STATE, *((zero, args[0], one) if len(args) == 1 else (*args, one)[:3]))


def _begin(context: Any, sig: Any, builder: Any, args: Any) -> Any:
    """Loops count down, which measured up to a tenth faster than comparing the index. No step may be 0."""
    start, stop, step = cgutils.unpack_tuple(builder, args[0], 3)
    sign = builder.or_(builder.ashr(step, step.type(63)), one := step.type(1))
    reach = builder.mul(builder.sub(stop, start), sign)
    count = builder.add(builder.udiv(builder.sub(reach, one), builder.mul(step, sign)), one)
    builder.store(start, place := stack_slot(builder, start.type))
    count = builder.select(builder.icmp_signed("<", reach, one), step.type(0), count)
    builder.store(count, left := stack_slot(builder, start.type))
    return _struct(context, builder, sig.return_type, place, stop, step, left)


def _advance(context: Any, sig: Any, builder: Any, args: Any) -> Any:
    place, step, left = (builder.extract_value(args[0], field) for field in (0, 2, 3))
    builder.store(builder.add(index := builder.load(place), step, flags=["nsw"]), place)
    builder.store(builder.sub(count := builder.load(left), step.type(1), flags=["nsw"]), left)
    return _struct(context, builder, sig.return_type, index, builder.icmp_signed(">", count, step.type(0)))


def _divide(remainder: bool, context: Any, sig: Any, builder: Any, args: Any) -> Any:
    """Rounded down, as in Python. Dividing by 0 gives 0, as in NumPy."""
    a, b = (context.cast(builder, value, kind, sig.return_type) for value, kind in zip(args, sig.args, strict=True))
    zero = a.type(0)
    by_zero = builder.icmp_signed("==", b, zero)
    quotient = builder.sdiv(a, b := builder.select(by_zero, a.type(1), b))
    rest = builder.srem(a, b)
    too_high = builder.and_(builder.icmp_signed("!=", rest, zero), builder.icmp_signed("<", builder.xor(rest, b), zero))
    if remainder:
        return builder.add(rest, builder.select(too_high, b, zero))
    return builder.select(by_zero, zero, builder.sub(quotient, builder.zext(too_high, a.type)))


def _extreme(function: Any, context: Any, sig: Any, builder: Any, args: Any) -> Any:
    return do_minmax(context, builder, sig.args, args, operator.lt if function is min else operator.gt)


def _access(context: Any, sig: Any, builder: Any, args: Any) -> Any:
    """No index is negative."""
    (array, index), offset = sig.args[:2], None
    many, element = isinstance(index, types.BaseTuple), context.data_model_manager[array.dtype]
    indices = zip(index, cgutils.unpack_tuple(builder, args[1]), strict=True) if many else [(index, args[1])]
    for axis, (kind, value) in enumerate(indices):
        value = context.cast(builder, value, kind, types.intp)
        check_range(builder, value, 1, partial(extent, builder, args[0], axis))
        offset = builder.add(builder.mul(offset, extent(builder, args[0], axis)), value) if axis else value
    pointer = builder.gep(data_of(builder, args[0]), [offset])
    if len(args) == 2:
        return element.load_from_data_pointer(builder, pointer)
    builder.store(element.as_data(builder, context.cast(builder, args[2], sig.args[2], array.dtype)), pointer)
    return context.get_dummy_value()


def _is_element(array: Any, index: Any) -> bool:
    if not isinstance(array, types.Array) or array.layout != "C" or isinstance(array.dtype, types.Record):
        return False
    kinds = index.types if isinstance(index, types.BaseTuple) else [index]
    return len(kinds) == array.ndim and all(isinstance(kind, types.Integer) for kind in kinds)


def is_extreme(function: Any, args: Any) -> bool:
    """Whether it is ``min`` or ``max`` of a few numbers."""
    numbers = len(args) > 1 and all(isinstance(kind, types.Integer | types.Float) for kind in args)
    return numbers and (function is min or function is max)


def lowering_of(function: Any, sig: Any) -> Lowering | None:
    """None leaves the call to Numba."""
    first = sig.args[0] if sig.args else None
    if function in (operator.getitem, operator.setitem):
        return _access if _is_element(*sig.args[:2]) else None
    if function is len and isinstance(first, types.Array):
        return lambda context, sig, builder, args: extent(builder, args[0], 0)
    if function is range and sig.return_type == _STATE:
        return _range
    if (function, first) == ("getiter", _STATE):
        return _begin
    if (function, first) == ("iternext", _STATE.iterator_type):
        return _advance
    if function in _DIVISIONS and sig.return_type == types.int64:
        return partial(_divide, function is operator.mod)
    return partial(_extreme, function) if is_extreme(function, sig.args) else None


def attribute_of(kind: Any, name: str) -> Callable[..., Any] | None:
    if not isinstance(kind, types.Array) or name not in _ARRAY_FIELDS:
        return None
    place = default_manager[kind].get_field_position(_ARRAY_FIELDS[name])
    return lambda context, builder, kind, value, name: builder.extract_value(value, place)


def stack_slot(builder: Any, kind: Any) -> Any:
    """Numba's own is cleared twice, and finding the entry block costs it more than the rest."""
    block, anchor, entry = builder._block, builder._anchor, builder.function.blocks[0]
    builder._block, builder._anchor = entry, 0
    slot = builder.alloca(kind)
    builder._block, builder._anchor = block, anchor + (block is entry)
    return slot
