"""Plots inertia against time, for each effort and for faiss, bkmeans and scikit-learn.

python asv_benchmarks/efforts.py PLOT.png
"""

import sys
import warnings
from functools import partial

import numpy as np
import sklearn.cluster
from peers import timed
from sweep import generate

import kmeansjit


def main(path):
    import bkmeans
    import faiss
    from matplotlib import pyplot

    X, k = generate("groups", 100_000, 8, np.float32), 100

    def with_faiss(seed):
        (model := faiss.Kmeans(X.shape[1], k, seed=seed)).train(X)
        model.assign(X)
        return model.centroids

    def fitted(kind, **options):
        return lambda seed: kind(n_clusters=k, random_state=seed, **options).fit(X).cluster_centers_

    entrants = {
        f"kmeansjit {name}": fitted(kmeansjit.KMeans, effort=name) for name in ("draft", "standard", "thorough")
    }
    entrants |= {"scikit-learn": fitted(sklearn.cluster.KMeans), "mini-batch": fitted(sklearn.cluster.MiniBatchKMeans)}
    entrants |= {"faiss": with_faiss, "breathing": fitted(bkmeans.BKMeans)}
    runs = {
        name: [timed(partial(run, seed)) for seed in range(3 if "kmeansjit" in name else 2)][-2:]
        for name, run in entrants.items()
    }
    costs = {
        name: np.mean([-kmeansjit.Result.from_centers(centers).score(X) for centers, _ in own])
        for name, own in runs.items()
    }
    figure, ax = pyplot.subplots(figsize=(6.4, 3.6), layout="constrained")
    for name, own in runs.items():
        place = min(seconds for _, seconds in own), 100 * (costs[name] / min(costs.values()) - 1)
        ax.scatter(*place, marker="o" if "kmeansjit" in name else "x", label=name)
    figure.legend(loc="outside right upper", fontsize=8, frameon=False)
    ax.set(xscale="log", xlabel="seconds", ylabel="inertia above the lowest, %", xmargin=0.15, ymargin=0.1)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1])
