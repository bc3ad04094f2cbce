"""Turns Python functions into parallel SIMD kernels. It knows nothing of k-means, and only it imports Numba."""

from kmeansjit.compiler.intrinsics.launch import call_linked, share
from kmeansjit.compiler.jit import (
    Array,
    Kernel,
    Lanes,
    Op,
    helper,
    kernel,
    linked,
    overloaded,
    shared_stride,
    subroutine,
)
from kmeansjit.compiler.simd import LANES, STRIP
from kmeansjit.compiler.team import ALONE, Team
from kmeansjit.compiler.threads import SHARED_CYCLES, ThreadLimit, in_threads, interruptibly, stride_for, workers_for
