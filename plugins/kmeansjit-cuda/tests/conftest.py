import sys

import numpy as np
from kmeansjit_cuda.runtime.card import SIMULATED


def shared_array(self, shape, dtype, alignment=None):
    """The simulator's own looks for an array and then stores one, so two threads can each end up with their own."""
    caller = sys._getframe(1)
    return self._allocations.setdefault((caller.f_code, caller.f_lineno), np.empty(shape, dtype))


if SIMULATED:
    from numba.cuda.simulator.kernelapi import FakeCUDAShared

    FakeCUDAShared.array = shared_array
    sys.setswitchinterval(1e-5)  # its scheduler spins while the threads wait for the interpreter
