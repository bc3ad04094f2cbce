"""Trains an index's lists with kmeansjit and with faiss, and searches each with faiss's IndexIVFFlat.

python asv_benchmarks/index.py VECTORS.npy [LISTS]
"""

import sys
from functools import partial

import faiss
import numpy as np
from peers import timed

import kmeansjit

QUERIES, PROBES = 1000, (8, 32)


def by_faiss(X, k):
    model = faiss.Kmeans(X.shape[1], k, niter=10, seed=0, min_points_per_centroid=1)  # as IndexIVFFlat.train does
    model.train(X)
    return model.centroids, model.assign(X)[1]


def by_kmeansjit(X, k, **options):
    result = kmeansjit.kmeans(X, k, effort="draft", random_state=0, **options)
    return result.centers, result.labels


def searched(X, centers, labels, queries, truth):
    """For each number of probes, recall@10 and the rows that the average query scans."""
    quantizer, lists = faiss.IndexFlatL2(X.shape[1]), labels.astype(np.int64)
    quantizer.add(centers)
    index = faiss.IndexIVFFlat(quantizer, X.shape[1], len(centers))
    index.add_core(len(X), faiss.swig_ptr(X), None, faiss.swig_ptr(lists))
    for index.nprobe in PROBES:
        recall = (index.search(queries, 10)[1][:, :, None] == truth[:, None]).any(axis=1).mean()
        scanned = np.bincount(labels, minlength=len(centers))[quantizer.search(queries, index.nprobe)[1]].sum(axis=1)
        yield f"{index.nprobe} probes: {recall:.3f} from {scanned.mean():,.0f} rows"


def main(path, k=4096):
    rows, k = np.random.default_rng(0).permutation(np.load(path).astype(np.float32)), int(k)
    queries, X = rows[:QUERIES], rows[QUERIES:]
    truth, most = faiss.knn(queries, X, 10)[1], int(1.5 * len(X) / k)
    trainers = {"faiss": by_faiss, "draft": by_kmeansjit, "balanced": partial(by_kmeansjit, size_max=most)}
    for name, train in trainers.items():
        if name != "faiss":
            train(X, k)  # compiles
        (centers, labels), seconds = timed(partial(train, X, k))
        found = "; ".join(searched(X, centers, labels, queries, truth))
        print(f"{name:9}{seconds:6.1f} s, longest list {np.bincount(labels).max():,}; {found}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
