"""Small fits: one call, a batch of them, and a stream."""

from functools import partial

import scipy.sparse

from kmeansjit import KMeans, MiniBatchKMeans, kmeans, kmeans_many

from .common import Timed, groups


class SmallCall(Timed):
    params, param_names = ["kmeans", "KMeans", "predict"], ["call"]

    def prepare(self, call):
        X = groups(600, 16, 3)[0][:100]
        if call == "kmeans":
            return partial(kmeans, X, 3, random_state=0)
        return partial(getattr(KMeans(3, random_state=0).fit(X), "fit" if call == "KMeans" else call), X)


class Batch(Timed):
    params, param_names = ([(200, 8, 5), (600, 1, 16)], ["draft", "standard"]), ["n, d, k", "effort"]

    def prepare(self, shape, effort):
        n, d, k = shape
        X = groups(500 * n, d, k)[0]
        return partial(kmeans_many, X[: len(X) // n * n].reshape(-1, n, d), k, effort=effort, random_state=0)

    def track_inertia(self, shape, effort):
        return float(self.result.inertia.mean())


class Stream(Timed):
    params, param_names = ["dense", "sparse"], ["rows"]

    def prepare(self, rows):
        X = groups(50_000, 16, 50)[0]
        if rows == "sparse":
            X = scipy.sparse.random_array((len(X), 5000), density=0.01, format="csr", dtype="float32", rng=0)
        return partial(self.stream, [X[start : start + 1024] for start in range(0, X.shape[0], 1024)])

    @staticmethod
    def stream(batches):
        model = MiniBatchKMeans(50, random_state=0)
        for batch in batches:
            model.partial_fit(batch)
