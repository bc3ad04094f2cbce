"""Times each public function and form of input beside scikit-learn's, or else beside the plain fit.

python asv_benchmarks/interfaces.py [WORD]
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse
import sklearn.cluster
import sklearn.metrics
from peers import best_times
from sweep import generate

import kmeansjit

SHAPES = (600, 7, 5), (120_000, 21, 37)
FORMS = {
    "float32": lambda X: X.astype(np.float32),
    "float64": np.asarray,
    "uint8": lambda X: (X * 20 + 128).astype(np.uint8),
    "float16": lambda X: X.astype(np.float16),
    "fortran": np.asfortranarray,
    "frame": lambda X: pd.DataFrame(X).add_prefix("x"),
    "sparse": lambda X: scipy.sparse.random_array((len(X), 50 * X.shape[1]), density=0.02, format="csr", rng=0),
}
OPTIONS = [
    *({"metric": name} for name in ("standardized", "mahalanobis", "cosine", "correlation", "manhattan", "geometric")),
    {"metric": kmeansjit.metrics.minkowski(3)},
    *({"init": name, "refine": None, "n_init": 1} for name in ("k-means||", "farthest", "bisecting", "two-level")),
    *({"effort": name} for name in ("draft", "thorough")),
    *({"trim": 0.05}, {"nan_policy": "omit"}, {"keep_costs": True}),
]


def lloyd(library, X, start, **fit_options):
    return library.KMeans(len(start), init=start, n_init=1, max_iter=20, tol=0).fit(X, **fit_options)


def fit(library, name, X, k):
    return getattr(library, name)(k, random_state=0).fit(X)


def pairs(X, k):
    """(name, ours, the other), where the other is scikit-learn's unless the name says otherwise."""
    both = kmeansjit, sklearn.cluster
    for form, convert in FORMS.items():
        data = convert(X)
        start = data[:k].toarray() if form == "sparse" else np.asarray(data[:k], float)
        yield f"fit {form}", *(partial(lloyd, library, data, start) for library in both)
        models = [lloyd(library, data[: 20 * k], start) for library in both]
        for method in ("predict", "transform", "score") if form in {"float32", "float64", "sparse"} else ["predict"]:
            yield f"{method} {form}", *(partial(getattr(model, method), data) for model in models)
        if form in {"float64", "sparse"}:
            yield f"predict one row {form}", *(partial(model.predict, data[:1]) for model in models)
            yield f"kmeans_plusplus {form}", *(partial(library.kmeans_plusplus, data, k) for library in both)
    weights = 1 + np.arange(len(X)) % 5
    yield "fit weighted", *(partial(lloyd, library, X, X[:k], sample_weight=weights) for library in both)
    for name in "KMeans", "MiniBatchKMeans", "BisectingKMeans":
        yield f"default {name}", *(partial(fit, library, name, X, k) for library in both)
    yield (
        "partial_fit",
        *(partial(fit(library, "MiniBatchKMeans", X[:999], k).partial_fit, X[:1024]) for library in both),
    )
    labels = np.arange(len(X[:5000])) % k
    yield (
        "silhouette",
        *(partial(library.silhouette_score, X[:5000], labels) for library in (kmeansjit, sklearn.metrics)),
    )
    plain = partial(kmeansjit.kmeans, X[:30_000], k, random_state=0, max_iter=20)
    for options in OPTIONS:
        yield f"beside a plain fit: {next(iter(options.items()))}", partial(plain, **options), plain


def main(word=""):
    warnings.simplefilter("ignore")
    for n, d, k in SHAPES:
        for name, ours, other in pairs(generate("groups", n, d, np.float64), k):
            if word in name:
                ours()
                times = best_times({"ours": ours, "other": other}, 0.2)
                print(
                    f"{n:>7} x {d:<3}{name:52}{times['ours'] * 1e3:10.3f} ms {times['other'] / times['ours']:7.2f}x",
                    flush=True,
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
