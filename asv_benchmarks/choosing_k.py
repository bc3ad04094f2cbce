"""``choose_k`` beside a loop over scikit-learn.

python asv_benchmarks/choosing_k.py
"""

import warnings
from functools import partial

import numpy as np
import sklearn.cluster
import sklearn.metrics
from peers import timed
from sweep import generate

import kmeansjit


def main():
    X = generate("groups", 100_000, 10, np.float64)

    def loop():
        for k in range(2, 31):
            sklearn.metrics.silhouette_score(X, sklearn.cluster.KMeans(k).fit_predict(X), sample_size=10_000)

    kmeansjit.choose_k(X, range(2, 31))
    ours, theirs = timed(partial(kmeansjit.choose_k, X, range(2, 31)))[1], timed(loop)[1]
    print(f"choose_k {ours:.2f} s, scikit-learn loop {theirs:.1f} s")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
