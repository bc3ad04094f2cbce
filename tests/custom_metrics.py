"""Models with each kind of code that a metric can pickle by value. Run as a script, it writes them to a file.

``fixtures/pickled-by-3.*.pickle`` are from commit 5143c3c: ``python - FILE < tests/custom_metrics.py``.
"""

import pickle
import sys
from functools import partial

import numba
import numpy as np

from kmeansjit import BisectingKMeans, KMeans, Metric, MiniBatchKMeans, kmeans
from kmeansjit.contracts import CenterRule

X = np.sin(np.arange(120.0) ** 2).reshape(40, 3)


def gap(x, c):
    return abs(x - c)


def scaled_by(factor):
    return lambda x, c, p: factor * p[0] * gap(x[0], c[0])


class Middle(CenterRule):
    def accumulate(self, block, centers):
        return block.medians()

    def finish(self, summary, centers):
        return summary


METRICS = {
    "lambda": Metric(term=lambda x, c: abs(x - c), center="median"),
    "function and class": Metric(term=gap, center=Middle()),
    "closure and fit": Metric(distance=scaled_by(2), fit=lambda blocks: 3, center=lambda rows, weights: rows[0]),
    "jitted": Metric(term=numba.njit(lambda x, c: abs(x - c)), center="median"),
    "partial": Metric(encode=partial(lambda factor, rows: factor * rows, 2), center="mean"),
    "built in": "standardized",
}

if __name__ == "__main__":
    fits = [
        partial(kmeans, X, 3, trim=0.1),
        lambda **options: KMeans(3, **options).fit(X),
        lambda **options: BisectingKMeans(3, **options).fit(X),
        lambda **options: KMeans(3, **options).fit(X),
        lambda **options: MiniBatchKMeans(3, **options).fit(X),
        lambda **options: KMeans(3, **options).fit(X),
    ]
    models = {
        name: fit(metric=metric, random_state=0) for fit, (name, metric) in zip(fits, METRICS.items(), strict=True)
    }
    with open(sys.argv[1], "wb") as file:
        pickle.dump({name: (model, model.transform(X)) for name, model in models.items()}, file)
