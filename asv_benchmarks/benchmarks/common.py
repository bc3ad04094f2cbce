"""Data, and the base class that keeps compiling out of the timings."""

import os
from abc import ABC, abstractmethod

import numpy as np


def scaled(n):
    return max(int(n * float(os.environ.get("KMEANSJIT_BENCHMARK_SCALE", 1))), 600)


def groups(n, d, k, spread=1.0):
    """Rows, and the centers that they were drawn around."""
    rng = np.random.default_rng([d, k])
    centers = rng.standard_normal((k, d), np.float32)
    return centers[rng.integers(k, size=scaled(n))] + spread * rng.standard_normal((scaled(n), d), np.float32), centers


class Timed(ABC):
    """``prepare`` returns the call to time."""

    timeout, warmup_time, repeat = 300, 0, (7, 25, 2.0)

    @abstractmethod
    def prepare(self, *params): ...

    def setup(self, *params):
        if getattr(self, "prepared_for", None) != params:
            self.run, self.prepared_for = self.prepare(*params), params
            self.result = self.run()

    def time_call(self, *params):
        self.run()
