"""Turns Python functions into parallel SIMD kernels. It knows nothing of k-means, and only it imports Numba."""

from kmeansjit.compiler.jit import Array, Kernel, Lanes, Op, helper, kernel
from kmeansjit.compiler.simd import LANES, STRIP
from kmeansjit.compiler.threads import ThreadLimit, in_threads, stride_for, workers_for
