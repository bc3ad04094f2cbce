"""Predicting, and starting up."""

import os
import subprocess
import sys
import tempfile
from functools import partial

from kmeansjit import Result

from .common import Timed, groups

FIRST_FIT = (
    "import numpy, kmeansjit; kmeansjit.kmeans(numpy.random.default_rng(0).random((10_000, 16)), 8, random_state=0)"
)


class Predict(Timed):
    params, param_names = (["predict", "transform"], [1, 200_000]), ["method", "rows"]

    def prepare(self, method, rows):
        X, centers = groups(200_000, 16, 32)
        return partial(getattr(Result.from_centers(centers), method), X[:rows])


class Start:
    """A whole process that imports and fits."""

    timeout, warmup_time, number, repeat, rounds = 300, 0, 1, 3, 1

    def time_cold(self):
        with tempfile.TemporaryDirectory() as empty:
            subprocess.run([sys.executable, "-c", FIRST_FIT], env=os.environ | {"NUMBA_CACHE_DIR": empty}, check=True)

    def time_warm(self):
        subprocess.run([sys.executable, "-c", FIRST_FIT], check=True)

    time_warm.setup = partial(time_warm, None)
