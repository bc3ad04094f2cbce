"""A projection of each fit's time on many cores, made on one.

A stand-in for the team runs each claim of each launch alone, and times it. The projected time is that of everything
else, plus for each launch a fixed delay and the time that so many threads would take over its claims. So it sees serial
steps and launches of too few parts. It does not see the memory bus, or caches that cores must share.
"""

import ctypes
import heapq
import time
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np

from kmeansjit import BisectingKMeans, KMeans
from kmeansjit.compiler import ThreadLimit, team, threads

from .common import groups

LAUNCH_SECONDS = 5e-6
"""An assumption, for threads that are still spinning from the last launch."""
WORD = ctypes.c_ssize_t
PLAIN = {"init": "random", "refine": None, "n_init": 1, "max_iter": 20, "tol": 0}
FITS = {
    "default, colors": (KMeans, (2_000_000, 3, 16), {}),
    "default, table": (KMeans, (500_000, 10, 50), {}),
    "default, small table": (KMeans, (20_000, 16, 100), {}),
    "default, embeddings": (KMeans, (30_000, 384, 256), {}),
    "lloyd, table": (KMeans, (500_000, 10, 100), PLAIN),
    "lloyd, embeddings": (KMeans, (30_000, 384, 512), PLAIN),
    "restarts": (KMeans, (20_000, 16, 26), {"refine": None, "n_init": 32}),
    "bisecting": (BisectingKMeans, (500_000, 10, 100), {}),
}


class StandIn:
    """Within a ``with`` block, it plays a team of ``n_threads``. ``saved`` is the time that they would have saved."""

    def __init__(self, n_threads):
        self.n_threads, self.saved = n_threads, 0.0
        self._callback = ctypes.CFUNCTYPE(*[WORD] * 10)(self._launch)

    def _run(self, work, claims, n_workers):
        began, ends = time.perf_counter(), [0.0] * n_workers
        for claim in claims:
            started = time.perf_counter()
            work(*claim)
            heapq.heapreplace(ends, time.perf_counter() - started + ends[0])
        self.saved += time.perf_counter() - began - max(ends) - LAUNCH_SECONDS

    def _launch(self, task, job, ranges, n_workers, n_ranges, first, count, stride, began):
        claims = ((job, 0, start, min(start + stride, count)) for start in range(0, count, stride))
        self._run(ctypes.CFUNCTYPE(None, *[WORD] * 4)(task), claims, n_workers)
        return count

    def _pool(self, function, items, n_workers):
        with ThreadLimit(1):
            self._run(function, zip(items), n_workers)

    def __enter__(self):
        self._patches, address = ExitStack(), ctypes.cast(self._callback, ctypes.c_void_p).value
        for module in team, threads:
            self._patches.enter_context(patch.object(module, "POOL_SIZE", self.n_threads))
        self._patches.enter_context(patch.object(team, "_addresses", lambda: (address, 0)))
        self._patches.enter_context(patch.object(threads, "_in_pool", self._pool))
        return self

    def __exit__(self, *_):
        self._patches.close()


def seconds(fit, n_threads):
    """The least of a few projections of ``fit(n_threads)``. For one thread, that is a plain measurement."""
    found = []
    for _ in range(4):
        with StandIn(n_threads) as stand_in:
            began = time.perf_counter()
            fit(n_threads)
            found.append(time.perf_counter() - began - stand_in.saved)
    return min(found)


class Projection:
    params, param_names, timeout = (list(FITS), [16, 64]), ["fit", "threads"], 600

    def track_share_of_one_core(self, name, n_threads):
        estimator, (n, d, k), options = FITS[name]
        X = groups(n, d, k)[0]
        X = (X * 12 + 128).astype(np.uint8) if d == 3 else X

        def fit(count):
            estimator(k, n_threads=count, random_state=0, **options).fit(X)

        return 100 * seconds(fit, n_threads) / seconds(fit, 1)

    track_share_of_one_core.unit = "percent"
