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
_TASK = ir.FunctionType(ir.VoidType(), [_WORD] * 4)
_TEAM = ir.FunctionType(_WORD, [_WORD] * 9)


@op
def run_task(task: Any, job: Any, worker: Any, start: Any, stop: Any) -> Definition:
    def emit(context: Any, builder: Any, address: Any, *args: Any) -> None:
        builder.call(builder.inttoptr(address, _TASK.as_pointer()), args)

    return types.none, emit


@op
def fetch_and_add(array: Any, at: Any, step: Any) -> Definition:
    """Atomic, at a flat index."""

    def emit(context: Any, builder: Any, value: Any, offset: Any, amount: Any) -> Any:
        return builder.atomic_rmw("add", builder.gep(data_of(builder, value), [offset]), amount, "monotonic")

    return types.intp, emit


def _second(builder: Any) -> Any:
    return call(builder, "_time64" if sys.platform == "win32" else "time", _WORD, cgutils.voidptr_t(None))


@op
def clock_second() -> Definition:
    return types.intp, lambda _, builder: _second(builder)


def _job(context: Any, builder: Any, args: Any, values: Any) -> Any:
    """The address of a task's arguments."""
    contents = context.make_tuple(builder, types.Tuple(args), values)
    return builder.ptrtoint(cgutils.alloca_once_value(builder, contents), _WORD)


def _task(context: Any, module: Any, body: Op, ops: Sequence[Any], args: Any, single: bool = False) -> Any:
    """``task(job, worker, start, stop)`` runs the body on those items. ``job`` points to its arguments.

    A ``single`` task runs ``start`` alone. Around a loop, LLVM copies all arguments first, which tiny fits feel.
    """
    task = ir.Function(module, _TASK, module.get_unique_name("task"))
    task.linkage = "internal"
    task.attributes.add("noinline")
    (job, worker, start, stop), builder = task.args, ir.IRBuilder(task.append_basic_block())
    job_type = context.get_value_type(types.Tuple(args))
    values = cgutils.unpack_tuple(builder, builder.load(builder.inttoptr(job, job_type.as_pointer())), len(args))
    _, emit = body.define(*ops, types.intp, types.intp, *args)
    unread = [context.get_dummy_value()] * len(ops)
    if single:
        emit(context, builder, *unread, start, worker, *values)
    else:
        with cgutils.for_range(builder, stop, start) as loop:
            emit(context, builder, *unread, loop.index, worker, *values)
    builder.ret_void()
    return task


def _call_team(builder: Any, team: Any, task: Any, *rest: Any) -> Any:
    return builder.call(builder.inttoptr(team, _TEAM.as_pointer()), [builder.ptrtoint(task, _WORD), *rest])


def launcher(body: Op, ops: Sequence[Op]) -> Op:
    """``launch(team, ranges, n_workers, n_ranges, first, count, stride, args)`` calls the body for ``count`` items.
    It pauses when the clock's second changes, so that Python gets to hear Ctrl-C.

    It returns ``count``, or else the ``first`` with which to go on. The first three are the fields of a ``Team``.
    """

    def define(*given: Any) -> Definition:
        body.define(*(kinds := [one._numba_type_ for one in ops]), types.intp, types.intp, *given[-1])

        def emit(context: Any, builder: Any, team: Any, *rest: Any) -> Any:
            (*numbers, values), (first, count, stride), began = rest, rest[3:6], _second(builder)
            job = builder.ptrtoint(cgutils.alloca_once_value(builder, values), _WORD)
            task = _task(context, builder.module, body, kinds, list(given[-1]))
            done = cgutils.alloca_once_value(builder, first)
            with builder.if_else(cgutils.is_null(builder, team)) as (alone, together):
                with alone:
                    again, finished = builder.append_basic_block(), builder.append_basic_block()
                    builder.branch(again)
                    builder.position_at_end(again)
                    end = builder.add(start := builder.load(done), stride)
                    more = builder.icmp_signed("<", end, count)
                    builder.store(stop := builder.select(more, end, count), done)
                    builder.call(task, [job, _WORD(0), start, stop])
                    early = builder.icmp_signed("==", _second(builder), began)
                    builder.cbranch(builder.and_(more, early), again, finished)
                    builder.position_at_end(finished)
                with together:
                    builder.store(_call_team(builder, team, task, job, *numbers, began), done)
            return builder.load(done)

        return types.intp, emit

    return Op(define, None)


@op
def share(team: Any, count: Any, stride: Any, kernel: Any, *rest: Any) -> Definition:
    """From compiled code, run ``kernel(*ops, item, worker, *args)`` for ``count`` items on a ``Team``.

    ``rest`` has the ops, and then the arguments. A worker claims ``stride`` items at a time. ``kernel`` may also be an
    address from ``linked``, which has its ops already.
    """
    n_ops = sum(isinstance(kind, types.Function) for kind in rest)
    ops, args = rest[:n_ops], [types.unliteral(kind) for kind in rest[n_ops:]]
    if body := isinstance(kernel, types.Function) and kernel.templates[0].key:
        body.define(*ops, types.intp, types.intp, *args)

    def emit(context: Any, builder: Any, crew: Any, n_items: Any, size: Any, link: Any, *values: Any) -> None:
        (address, ranges, n_workers), job = (
            cgutils.unpack_tuple(builder, crew, 3),
            _job(context, builder, args, values[n_ops:]),
        )
        task = _task(context, builder.module, body, ops, args) if body else builder.inttoptr(link, _TASK.as_pointer())
        zero, staffed = _WORD(0), builder.icmp_signed(">", n_workers, _WORD(1))
        with builder.if_else(builder.and_(staffed, builder.icmp_signed(">", n_items, size))) as (together, alone):
            with together:
                _call_team(builder, address, task, job, ranges, n_workers, n_workers, zero, n_items, size, zero)
            with alone:
                builder.call(task, [job, zero, zero, n_items])

    return types.none, emit


def linker(body: Op, ops: Sequence[Op], args: tuple[types.Type, ...], single: bool) -> Op:
    """An op that returns the address of the body's task, for ``call_linked``, and unless ``single`` for ``share``."""

    def emit(context: Any, builder: Any) -> Any:
        return builder.ptrtoint(
            _task(context, builder.module, body, [one._numba_type_ for one in ops], args, single), _WORD
        )

    return Op(lambda: (types.intp, emit), None)


@op
def call_linked(address: Any, item: Any, worker: Any, *args: Any) -> Definition:
    """Run one item of the kernel at an address from ``linked``, with arguments of the types that it was linked for.

    An array that is of float32 or float64 may be taken as one of ``EITHER``, and the other way round.
    """

    def emit(context: Any, builder: Any, link: Any, number: Any, own: Any, *values: Any) -> None:
        task, job = builder.inttoptr(link, _TASK.as_pointer()), _job(context, builder, args, values)
        builder.call(task, [job, own, number, builder.add(number, _WORD(1))])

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
