"""Dynamic time warping beside tslearn. It needs kmeansjit-dtw, and a file with an array X of series.

python asv_benchmarks/warping.py SERIES.npz
"""

import sys
import warnings
from functools import partial

import numpy as np
from peers import timed

import kmeansjit


def main(path):
    from kmeansjit_dtw import dtw
    from tslearn.clustering import TimeSeriesKMeans

    X = np.load(path)["X"]
    band = {"global_constraint": "sakoe_chiba", "sakoe_chiba_radius": X.shape[1] // 10}
    metric = dtw(band["sakoe_chiba_radius"])
    entrants = {
        "kmeansjit": lambda X, seed: kmeansjit.kmeans(X, 4, metric=metric, random_state=seed).centers,
        "tslearn": lambda X, seed: (
            TimeSeriesKMeans(4, metric="dtw", metric_params=band, random_state=seed).fit(X).cluster_centers_[..., 0]
        ),
    }
    for run in entrants.values():
        run(X[::20, ::2], 0)
    runs = [[timed(partial(run, X, seed)) for run in entrants.values()] for seed in range(4)]
    for name, own in zip(entrants, zip(*runs, strict=True), strict=True):
        costs = [-kmeansjit.Result.from_centers(centers, metric).score(X) for centers, _ in own]
        print(f"{name} {np.mean([seconds for _, seconds in own]):.2f} s, cost {np.mean(costs):.1f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1])
