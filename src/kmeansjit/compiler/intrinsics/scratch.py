"""Arrays that a kernel makes of memory that its caller owns.

An arena is an int64 array that holds the next free address, and then the end. To free, put the first back.
``like`` is a NumPy scalar type, or an array or a scalar of that type.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from kmeansjit.compiler.intrinsics.arrays import abort_if, check_range, data_of, size_of
from kmeansjit.compiler.intrinsics.op import Definition, op

_WORD = cgutils.intp_t


def _array_type(like: Any, shape: tuple[Any, ...]) -> Any:
    dtype = like.instance_type if isinstance(like, types.NumberClass) else getattr(like, "dtype", like)
    return types.Array(types.unliteral(dtype), len(shape), "C")


def _array(context: Any, builder: Any, kind: Any, address: Any, shape: list[Any]) -> tuple[Any, Any]:
    """The array, and its size in bytes."""
    model, sizes = context.data_model_manager[kind], [_WORD(1)]
    for length in reversed(shape):
        sizes.insert(0, builder.mul(sizes[0], length))
    itemsize, array = _WORD(kind.dtype.bitwidth // 8), model.get_value_type()(None)
    data = builder.inttoptr(address, context.get_data_type(kind.dtype).as_pointer())
    for name, value in ("data", data), ("nitems", sizes[0]), ("itemsize", itemsize):
        array = builder.insert_value(array, value, model.get_field_position(name))
    for axis, length in enumerate(shape):
        for name, value in ("shape", length), ("strides", builder.mul(sizes[axis + 1], itemsize)):
            array = builder.insert_value(array, value, [model.get_field_position(name), axis])
    return array, builder.mul(sizes[0], itemsize)


def _words(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    return [context.cast(builder, value, kind, types.intp) for kind, value in zip(kinds, values, strict=True)]


@op
def array_at(address: Any, like: Any, *shape: Any) -> Definition:
    def emit(context: Any, builder: Any, where: Any, _: Any, *lengths: Any) -> Any:
        return _array(context, builder, kind, where, _words(context, builder, shape, lengths))[0]

    return (kind := _array_type(like, shape)), emit


@op
def span(array: Any, at: Any, *shape: Any) -> Definition:
    """The elements from flat index ``at`` on, in this shape. It is writable in type, even if they are not."""

    def emit(context: Any, builder: Any, value: Any, *numbers: Any) -> Any:
        offset, *lengths = _words(context, builder, (at, *shape), numbers)
        address = builder.ptrtoint(builder.gep(data_of(builder, value), [offset]), _WORD)
        found = _array(context, builder, kind, address, lengths)[0]
        check_range(builder, offset, size_of(builder, found), lambda: size_of(builder, value))
        return found

    return (kind := _array_type(array, shape)), emit


@op
def address_of(array: Any) -> Definition:
    return types.intp, lambda _, builder, value: builder.ptrtoint(data_of(builder, value), _WORD)


@op
def allocate(arena: Any, like: Any, *shape: Any) -> Definition:
    """An array that starts on a cache line. An arena that is too small ends the process."""

    def emit(context: Any, builder: Any, value: Any, _: Any, *lengths: Any) -> Any:
        cursor = data_of(builder, value)
        start = builder.and_(builder.add(builder.load(cursor), _WORD(63)), _WORD(-64))
        array, size = _array(context, builder, kind, start, _words(context, builder, shape, lengths))
        builder.store(stop := builder.add(start, size), cursor)
        abort_if(builder, builder.icmp_unsigned(">", stop, builder.load(builder.gep(cursor, [_WORD(1)]))))
        return array

    return (kind := _array_type(like, shape)), emit


@op
def fill(array: Any, scalar: Any) -> Definition:
    def emit(context: Any, builder: Any, value: Any, element: Any) -> None:
        element = context.cast(builder, element, scalar, array.dtype)
        with cgutils.for_range(builder, size_of(builder, value)) as loop:
            builder.store(element, builder.gep(data_of(builder, value), [loop.index]))

    return types.none, emit


@op
def copy_into(out: Any, source: Any) -> Definition:
    """``out`` takes as many of the first elements of ``source`` as it holds, converted to its dtype."""

    def emit(context: Any, builder: Any, target: Any, value: Any) -> None:
        count, into, start = size_of(builder, target), data_of(builder, target), data_of(builder, value)
        check_range(builder, _WORD(0), count, lambda: size_of(builder, value))
        if out.dtype == source.dtype:
            cgutils.raw_memmove(builder, into, start, count, out.dtype.bitwidth // 8)
            return
        with cgutils.for_range(builder, count) as loop:
            element = context.cast(builder, builder.load(builder.gep(start, [loop.index])), source.dtype, out.dtype)
            builder.store(element, builder.gep(into, [loop.index]))

    return types.none, emit
