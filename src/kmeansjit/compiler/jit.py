"""The decorators that turn Python functions into kernels, and into helpers that kernels inline."""

import hashlib
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

from numba import typeof

from kmeansjit.compiler import threads
from kmeansjit.compiler.intrinsics.launch import launcher, linker
from kmeansjit.compiler.intrinsics.op import Op, inlined
from kmeansjit.compiler.pipeline import dispatcher, require_jit
from kmeansjit.compiler.team import ALONE, Team, items_left, with_team

type Array = Any
"""A C-contiguous NumPy array, as a kernel sees it."""
type Lanes = Any
"""A SIMD vector inside a kernel."""


def _key(name: str, ops: Any) -> str | None:
    keys = [one.key for one in ops]
    return None if None in keys else f"{name}({','.join(keys)})"


def helper(function: Callable[..., Any], always: bool = True) -> Op:
    """A function that is inlined into the kernels that call it. It may close over ops, and nothing else."""
    ops = [cell.cell_contents for cell in function.__closure__ or ()]
    return inlined(function, _key(f"{function.__module__}.{function.__qualname__}", ops), always)


def subroutine(function: Callable[..., Any]) -> Op:
    """A helper that is too large to copy into each place that calls it."""
    return helper(function, always=False)


shared_stride = helper(threads.stride_for)
"""For ``share``. A job of no more items than that is not worth a launch."""


def overloaded(usual: Op, kind: type, special: Op) -> Op:
    """An op that is ``special`` where its first argument is a named tuple of this kind."""

    def define(first: Any, *rest: Any) -> Any:
        return (special if getattr(first, "instance_class", None) is kind else usual).define(first, *rest)

    return Op(define, _key("overloaded", (usual, special)))


def _compiled(entry: Any, key: str | None) -> Any:
    require_jit()
    # Symbols from different processes meet in one JIT, so the name must say which code this is.
    entry.__qualname__ = f"kernel_{hashlib.sha256((key or str(id(entry))).encode()).hexdigest()[:16]}"
    return dispatcher(entry, key, plain=True, _nrt=False)


_linked: dict[Any, Any] = {}


def linked(body: Op, ops: tuple[Op, ...], *examples: Any, shared: bool = False) -> int:
    """Compile ``body(*ops, item, worker, *args)`` on its own, for arguments like these, and return its address.

    A kernel that reaches it through ``call_linked``, or if ``shared`` through ``share``, need not be compiled again
    for other ops.
    """
    if (known := (body, ops, shared, args := tuple(map(typeof, examples)))) not in _linked:
        link = linker(body, ops, args, not shared)

        def entry() -> int:
            return link()

        _linked[known] = _compiled(entry, _key(f"{body.key}{args}{shared}", ops))
    return _linked[known]()


class Kernel:
    """A body, ``body(*ops, item, worker, *args)``, that threads run once for each item of a job.

    Items must be independent, so that the result is the same whichever worker takes them. ``worker`` picks the
    scratch memory that an item may use.
    """

    def __init__(self, body: Op, ops: tuple[Op, ...] = ()) -> None:
        self._body, self._ops = body, ops
        self._numba_type_ = body._numba_type_
        self.using = cache(lambda *ops: Kernel(body, ops))
        """The same kernel with its leading arguments bound to ops, which are compiled into it."""

    @cached_property
    def _entry(self) -> Any:
        launch, key = launcher(self._body, self._ops), _key(str(self._body.key), self._ops)

        def entry(team: int, at: int, size: int, n_ranges: int, first: int, count: int, stride: int, *args: Any) -> int:
            return launch(team, at, size, n_ranges, first, count, stride, args)

        return _compiled(entry, key)

    def __call__(self, count: Any, n_workers: Any, *args: Any, stride: int = 1, in_order: bool = False) -> None:
        """Items ``in_order`` begin one after another, which suits those sorted by falling size.

        Another kernel calls it with the arguments of its body instead.
        """
        if n_workers > 1 and count > stride:
            return with_team(n_workers, self._run, count, stride, in_order, args)
        self._run(ALONE, count, stride, in_order, args)

    def _run(self, team: Team, count: int, stride: int, in_order: bool, args: tuple[Any, ...]) -> None:
        n_ranges, watch, done = 1 if in_order else team.n_workers, None, 0
        while count and (done := self._entry(*team, n_ranges, done, count, stride, *args)) < count:
            if watch := threads.watcher.get():
                watch((done if done >= 0 else count - items_left(team, n_ranges)) / count)
        if watch:
            watch(1.0)

    def lead(self, n_workers: int, *args: Any) -> None:
        """Run one item on this thread, with a ``Team`` before its arguments, so that it can ``share`` its work."""
        with_team(n_workers, self._lead, args)

    def _lead(self, team: Team, args: tuple[Any, ...]) -> None:
        self._entry(0, 0, 1, 1, 0, 1, 1, team, *args)

    def pinned(self, *args: Any) -> Callable[..., Any]:
        """``lead(1, ...)`` for arguments of just these types, which it does not check. That saves microseconds."""
        entry = self._entry.compile(tuple(map(typeof, (0, 0, 1, 1, 0, 1, 1, (ALONE, *args)))))
        return lambda *args: entry(0, 0, 1, 1, 0, 1, 1, (ALONE, *args))

    def each(self, count: int, cycles: float, *args: Any) -> None:
        """For many small items of about so many cycles. It takes ``workers_for(count * cycles)`` workers."""
        self(count, threads.workers_for(count * cycles), *args, stride=threads.stride_for(cycles))


def kernel(body: Callable[..., None]) -> Kernel:
    """Call the result as ``kernel(count, n_workers, *args)``."""
    return Kernel(helper(body))
