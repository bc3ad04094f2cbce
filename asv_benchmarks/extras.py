"""Comparisons that need data, disk or a cluster of their own.

python asv_benchmarks/extras.py dtw SERIES.npz    # an array X of series; needs tslearn and kmeansjit-dtw
python asv_benchmarks/extras.py streamed FILE.npy # writes 8 GB there first
python asv_benchmarks/extras.py dask              # needs dask-ml and kmeansjit-dask
python asv_benchmarks/extras.py analysis
python asv_benchmarks/extras.py efforts PLOT.png  # cost against time
"""

import pickle
import sys
import threading
import time
import warnings
from functools import partial

import numpy as np
import psutil
import sklearn.cluster
import sklearn.metrics
from peers import lloyd
from sweep import generate

import kmeansjit


def timed(run):
    started = time.perf_counter()
    return run(), time.perf_counter() - started


def dtw(path):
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


def streamed(path, n=2**26, d=32):
    piece, process, peak = generate("groups", 2**22, d, np.float32), psutil.Process(), [0]
    out = np.lib.format.open_memmap(path, "w+", np.float32, (n, d))
    out.reshape(-1, *piece.shape)[:] = piece
    out.flush()
    del out

    def watch():
        while True:
            memory = process.memory_info()
            peak[0] = max(peak[0], memory.rss - memory.shared)
            time.sleep(0.01)

    threading.Thread(target=watch, daemon=True).start()
    for k in 16, 100:
        fit = partial(kmeansjit.kmeans, n_clusters=k, init=piece[:k], max_iter=10, tol=0)
        fit(piece, memory_limit=2**28), fit(piece)
        in_memory = timed(partial(fit, piece))[1] / len(piece)
        time.sleep(0.1)
        peak[0] = 0
        seconds = timed(partial(fit, path, memory_limit=10**9))[1]
        print(f"k={k}: {seconds:.1f} s, {seconds / n / in_memory:.2f}x the time per row in memory", end=", ")
        print(f"{(peak[0] - piece.nbytes) / 1e9:.2f} GB anonymous")


def dask():
    import dask.array as da
    import dask_ml.cluster
    from distributed import Client, wait

    X = generate("groups", 5_000_000, 32, np.float32)
    start = X[:100].copy()
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, memory_limit=0) as client:
        blocks = [da.from_delayed(client.scatter(block), block.shape, block.dtype) for block in np.split(X, 8)]
        wait(data := da.concatenate(blocks).persist())
        entrants = {
            "in memory": partial(lloyd, "kmeansjit", X, start),
            "kmeansjit-dask": partial(lloyd, "kmeansjit", data, start),
            "tiny blocks": partial(lloyd, "kmeansjit", da.from_array(X[:8000], chunks=(1000, 32)).persist(), start),
        }
        for name, run in entrants.items():
            run()
            model, seconds = timed(run)
            print(f"{name}: {seconds:.2f} s, {model.n_iter_} iterations")
        model, seconds = timed(partial(dask_ml.cluster.KMeans(100, init=start, max_iter=20, tol=0).fit, data))
        print(f"dask-ml: {seconds:.2f} s, {model.n_iter_} iterations")
    print(f"centers, pickled: {len(pickle.dumps(start.astype(float)))} bytes")


def analysis():
    X = generate("groups", 100_000, 10, np.float64)

    def loop():
        for k in range(2, 31):
            sklearn.metrics.silhouette_score(X, sklearn.cluster.KMeans(k).fit_predict(X), sample_size=10_000)

    kmeansjit.choose_k(X, range(2, 31))
    ours, theirs = timed(partial(kmeansjit.choose_k, X, range(2, 31)))[1], timed(loop)[1]
    print(f"choose_k {ours:.2f} s, scikit-learn loop {theirs:.1f} s")


def efforts(path):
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
    {run.__name__: run for run in (dtw, streamed, dask, analysis, efforts)}[sys.argv[1]](*sys.argv[2:])
