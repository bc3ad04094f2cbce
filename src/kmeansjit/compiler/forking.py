"""Keeps a forked child from inheriting what it cannot use: a lock whose holder is gone, or a pool with no threads."""

import os
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path

from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock

_FORKED_WITHOUT_EXEC = 0x40
"""Linux's ``PF_FORKNOEXEC``, among the flags that are the ninth field of a process's ``stat``."""
_held: list[ExitStack] = []


def _wait_for_compilers() -> None:
    """Numba's lock and then LLVM's, in the order in which a compiling thread takes them."""
    with ExitStack() as locks:
        locks.enter_context(global_compiler_lock)
        locks.enter_context(getattr(ffi.lib, "_lock", nullcontext()))
        _held.append(locks.pop_all())


def _release_compilers() -> None:
    if _held:
        _held.pop().close()


def _was_forked() -> bool:
    with suppress(OSError):
        return bool(int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    return False


def on_fork(in_child: Callable[[], None]) -> None:
    """Call it in each forked child, and now if this process is one."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=in_child)
    if _was_forked():
        in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_compilers, after_in_parent=_release_compilers, after_in_child=_release_compilers
    )
