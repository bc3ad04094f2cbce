"""Training a vector index: many centers, probing, and balanced lists."""

from functools import partial

from kmeansjit import Result, kmeans

from .common import Timed, groups


def embeddings(d=96):
    return groups(100_000, d, 500)[0]


class ManyCenters(Timed):
    params, param_names = ([1024, 8192], [None, 1.5]), ["k", "size_max over the mean"]

    def prepare(self, k, slack):
        k = min(k, len(X := embeddings()) // 6)
        return partial(kmeans, X, k, effort="draft", size_max=slack and int(slack * len(X) / k), random_state=0)

    def track_inertia(self, k, slack):
        return self.result.inertia


class Nearest(Timed):
    params, param_names = [10, 96], ["d"]

    def prepare(self, d):
        return partial(Result.from_centers((X := embeddings(d))[:1024]).nearest, X, 8)
