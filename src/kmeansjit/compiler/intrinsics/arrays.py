"""The fields of Numba's array structure, and the range check that ``NUMBA_BOUNDSCHECK=1`` turns on."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, float64
from numba.core import cgutils
from numba.core.datamodel import default_manager

_FIELDS = "nitems", "itemsize", "data", "shape"
_SIZE, _ITEM_SIZE, _DATA, _SHAPE = map(default_manager[float64[:]].get_field_position, _FIELDS)


def size_of(builder: Any, array: Any) -> Any:
    return builder.extract_value(array, _SIZE)


def item_size_of(builder: Any, array: Any) -> Any:
    return builder.extract_value(array, _ITEM_SIZE)


def data_of(builder: Any, array: Any) -> Any:
    return builder.extract_value(array, _DATA)


def extent(builder: Any, array: Any, axis: int) -> Any:
    return builder.extract_value(array, [_SHAPE, axis])


def check_range(builder: Any, start: Any, count: Any, size: Callable[[], Any]) -> None:
    """End the process if any of ``count`` elements from ``start`` is out of range. Threads cannot raise."""
    if not config.BOUNDSCHECK:
        return
    count = start.type(count) if isinstance(count, int) else count
    outside = builder.or_(
        builder.icmp_signed("<", start, start.type(0)), builder.icmp_signed(">", builder.add(start, count), size())
    )
    failed = builder.and_(outside, builder.icmp_signed(">", count, start.type(0)))
    abort_if(builder, failed, f"out of range in {builder.function.name}: %lld + %lld of %lld\n", start, count, size())


def abort_if(
    builder: Any, condition: Any, message: str = "kmeansjit ran out of scratch memory\n", *values: Any
) -> None:
    with builder.if_then(condition, likely=False):
        cgutils.printf(builder, message, *values)
        for name, args in ("fflush", [cgutils.voidptr_t(None)]), ("abort", []):
            kind = ir.FunctionType(ir.VoidType(), [arg.type for arg in args])
            builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)
