import sys

from kmeansjit_cuda.runtime.card import SIMULATED

if SIMULATED:  # its scheduler spins while the threads wait for the interpreter
    sys.setswitchinterval(1e-5)
