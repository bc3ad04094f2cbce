"""Other libraries' Lloyd iterations, for the comparison scripts. Those that are not installed are left out."""

import time
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np

ITERATIONS = 20


def lloyd(module, X, start, **options):
    return import_module(module).KMeans(len(start), init=start, n_init=1, max_iter=ITERATIONS, tol=0, **options).fit(X)


def _faiss(X, start):
    limits = {"min_points_per_centroid": 1, "max_points_per_centroid": len(X)}
    model = import_module("faiss").Kmeans(X.shape[1], len(start), niter=ITERATIONS, **limits)
    model.train(X, init_centroids=start)
    return model.assign(X)


def peers(X, start):
    found = {"sklearn": partial(lloyd, "sklearn.cluster", X, start)}
    if X.shape[1] >= 64 and len(X) * len(start) <= 10**8:
        found["elkan"] = partial(lloyd, "sklearn.cluster", X, start, algorithm="elkan")
    if find_spec("sklearnex"):
        found["intelex"] = partial(lloyd, "sklearnex.cluster", X, start)
    if find_spec("faiss") and X.dtype == np.float32:
        found["faiss"] = partial(_faiss, X, start)
    return found


def timed(run):
    started = time.perf_counter()
    return run(), time.perf_counter() - started


def best_times(entrants, seconds=0.5):
    """Each entrant's best time over interleaved rounds. Slow ones run once; warm them up first."""
    times = {name: [] for name in entrants}
    for _ in range(5):
        for name, run in entrants.items():
            if sum(times[name]) < seconds:
                time.sleep(0.02)  # other libraries' threads spin for a while
                started = time.perf_counter()
                run()
                times[name].append(time.perf_counter() - started)
    return {name: min(spent) for name, spent in times.items()}
