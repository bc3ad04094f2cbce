"""Twenty Lloyd iterations from one start."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse

from kmeansjit import kmeans

from .common import Timed, groups, scaled

SHAPES = {
    "direct": (20_000, 8, 16),
    "dense": (200_000, 16, 16),
    "boxed": (500_000, 3, 256),
    "bounded": (100_000, 16, 100),
    "narrow": (100_000, 32, 100),
    "grouped": (20_000, 64, 128),
    "screened": (20_000, 256, 256),
}
lloyd = partial(kmeans, max_iter=20, tol=0)


class Engine(Timed):
    params, param_names = list(SHAPES), ["algorithm"]

    def prepare(self, algorithm):
        X, centers = groups(*SHAPES[algorithm])
        return partial(lloyd, X, len(centers), init=X[: len(centers)], algorithm=algorithm)


class Input(Timed):
    params, param_names = ["float32", "float64", "uint8", "sparse", "streamed"], ["form"]

    def prepare(self, form):
        X, options = 128 + 20 * groups(200_000, 24, 50)[0], {}
        start = X[:50]
        if form == "sparse":
            X = scipy.sparse.random_array((scaled(20_000), 5000), density=0.01, format="csr", rng=0)
            start = X[:50]
        elif form == "streamed":
            self.folder, options = tempfile.TemporaryDirectory(), {"memory_limit": X.nbytes // 2}
            np.save(path := Path(self.folder.name, "X.npy"), X)
            X = path
        else:
            X = X.astype(form)
        return partial(lloyd, X, 50, init=start, **options)

    def peakmem_call(self, form):
        self.run()
