"""Hands a kernel body to a team of threads through a function pointer, so that it is compiled only once."""

import sys
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from kmeansjit.compiler.intrinsics.arrays import data_of, size_of
from kmeansjit.compiler.intrinsics.op import Definition, Op, op
from kmeansjit.compiler.intrinsics.vector import call

_WORD = cgutils.intp_t
_TASK = ir.FunctionType(ir.VoidType(), [_WORD, _WORD])
_TEAM = ir.FunctionType(_WORD, [_WORD, _WORD, _WORD])


@op
def run_task(task: Any, job: Any, worker: Any) -> Definition:
    def emit(context: Any, builder: Any, address: Any, *args: Any) -> None:
        builder.call(builder.inttoptr(address, _TASK.as_pointer()), args)

    return types.none, emit


def _second(builder: Any) -> Any:
    return call(builder, "_time64" if sys.platform == "win32" else "time", _WORD, cgutils.voidptr_t(None))


def _task(context: Any, module: Any, job_type: Any, body: Op, ops: Sequence[Op], args: Any) -> Any:
    """``task(job, worker)``: claims ``stride`` items at a time from the job's counter, and runs the body on each.

    It stops when the clock's second changes, so that Python gets to hear Ctrl-C.
    """
    task = ir.Function(module, _TASK, "task")
    task.linkage = "internal"
    task.attributes.add("noinline")
    builder = ir.IRBuilder(task.append_basic_block())
    job = builder.inttoptr(task.args[0], job_type.as_pointer())
    count, stride, arguments, began = (builder.load(cgutils.gep_inbounds(builder, job, 0, at)) for at in range(1, 5))
    values = cgutils.unpack_tuple(builder, arguments, len(args))
    claim, work, done = (task.append_basic_block() for _ in range(3))
    builder.branch(claim)
    builder.position_at_end(claim)
    start = builder.atomic_rmw("add", cgutils.gep_inbounds(builder, job, 0, 0), stride, "monotonic")
    builder.cbranch(builder.icmp_signed("<", start, count), work, done)
    builder.position_at_end(work)
    _, emit = body.define(*(one._numba_type_ for one in ops), types.intp, types.intp, *args)
    stop = builder.select(builder.icmp_signed("<", end := builder.add(start, stride), count), end, count)
    with cgutils.for_range(builder, stop, start) as loop:
        emit(context, builder, *[context.get_dummy_value()] * len(ops), loop.index, task.args[1], *values)
    builder.cbranch(builder.icmp_signed("==", _second(builder), began), claim, done)
    builder.position_at_end(done)
    builder.ret_void()
    return task


def launcher(body: Op, ops: Sequence[Op]) -> Op:
    """``launch(team, n_workers, first, count, stride, args)`` calls ``body(*ops, item, worker, *args)`` for the
    items from ``first`` on, and returns the first that it has not done.

    ``team`` is the address of ``team(task, job, n_workers)``, or 0 to stay on this thread.
    """

    def define(_team: Any, _n_workers: Any, _first: Any, _count: Any, _stride: Any, args: Any) -> Definition:
        body.define(*(one._numba_type_ for one in ops), types.intp, types.intp, *args)

        def emit(context: Any, builder: Any, team: Any, n_workers: Any, *fields: Any) -> Any:
            contents = cgutils.make_anonymous_struct(builder, [*fields, _second(builder)])
            place = cgutils.alloca_once_value(builder, contents)
            job = builder.ptrtoint(place, _WORD)
            task = _task(context, builder.module, contents.type, body, ops, args)
            with builder.if_else(cgutils.is_null(builder, team)) as (alone, together):
                with alone:
                    builder.call(task, [job, _WORD(0)])
                with together:
                    address = builder.ptrtoint(task, _WORD)
                    builder.call(builder.inttoptr(team, _TEAM.as_pointer()), [address, job, n_workers])
            return builder.load(cgutils.gep_inbounds(builder, place, 0, 0))

        return types.intp, emit

    return Op(define, None)


def linker(body: Op, ops: Sequence[Op], args: tuple[types.Type, ...]) -> Op:
    """An op that returns the address of ``link(item, arguments)``, for ``call_linked``."""

    def emit(context: Any, builder: Any) -> Any:
        link = ir.Function(builder.module, _TASK, "link")
        link.linkage = "internal"
        inner, packed = ir.IRBuilder(link.append_basic_block()), context.get_value_type(types.Tuple(args))
        values = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(link.args[1], packed.as_pointer())), len(args))
        emit_body = body.define(*kinds)[1]
        emit_body(context, inner, *[context.get_dummy_value()] * len(ops), link.args[0], *values)
        inner.ret_void()
        return builder.ptrtoint(link, _WORD)

    kinds = *(one._numba_type_ for one in ops), types.intp, *args
    return Op(lambda: (types.intp, emit), None)


@op
def call_linked(address: Any, item: Any, *args: Any) -> Definition:
    """Run the function at an address from ``linked``. The arguments must have the types that it was linked for."""

    def emit(context: Any, builder: Any, function: Any, number: Any, *values: Any) -> None:
        place = cgutils.alloca_once_value(builder, context.make_tuple(builder, types.Tuple(args), values))
        builder.call(builder.inttoptr(function, _TASK.as_pointer()), [number, builder.ptrtoint(place, _WORD)])

    return types.none, emit


@op
def call_row_function(
    address: Any, x: Any, x_at: Any, stride: Any, c: Any, c_at: Any, d: Any, params: Any
) -> Definition:
    """An author's cost between ``d`` elements of ``x``, ``stride`` apart, and ``d`` consecutive ones of ``c``."""

    def emit(context: Any, builder: Any, function: Any, rows: Any, row_at: Any, step: Any, *rest: Any) -> Any:
        centers, center_at, width, numbers = rest
        row, center = builder.gep(data_of(builder, rows), [row_at]), builder.gep(data_of(builder, centers), [center_at])
        args = [row, step, center, width, data_of(builder, numbers), size_of(builder, numbers)]
        kind = ir.FunctionType(context.get_value_type(c.dtype), [arg.type for arg in args])
        return builder.call(builder.inttoptr(function, kind.as_pointer()), args)

    return c.dtype, emit
