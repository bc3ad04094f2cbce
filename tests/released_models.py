"""A model of each kind, as a program leaves it after use. Run as a script, it writes them into a folder.

``fixtures/format-1/`` is from commit 5143c3c: ``python tests/released_models.py FOLDER``.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
from custom_metrics import METRICS, X, gap

from kmeansjit import BisectingKMeans, KMeans, Metric, MiniBatchKMeans, choose_k, kmeans, metrics

ROWS = np.abs(X).round(1) + 0.5
CUSTOM = Metric(term=gap, center=METRICS["function and class"].center)
BUILT_IN = "cosine", "correlation", "mahalanobis", "manhattan", "geometric", "hamming", "kl"


def fitted():
    options = {"random_state": 0}
    models = {
        "result": kmeans(ROWS, 3, keep_centers=True, keep_costs=True, trim=0.1, **options),
        "chosen": choose_k(ROWS, [2, 3], **options).model,
        "kmeans": KMeans(3, metric="standardized", keep_centers=True, **options).fit(ROWS),
        "from centers": KMeans.from_centers(ROWS[:3]),
        "bisecting": BisectingKMeans(5, **options).fit(ROWS),
        "minibatch": MiniBatchKMeans(3, batch_size=10, **options).fit(ROWS),
        "stream": MiniBatchKMeans(3, **options).partial_fit(ROWS[:20]).partial_fit(ROWS[20:]),
        "minkowski": KMeans(3, metric=metrics.minkowski(3), **options).fit(ROWS),
        "custom kmeans": KMeans(3, metric=CUSTOM, **options).fit(ROWS),
        "custom bisecting": BisectingKMeans(3, metric=CUSTOM, **options).fit(ROWS),
        "custom minibatch": MiniBatchKMeans(3, metric=Metric(encode=np.sqrt, center="mean"), **options).fit(ROWS),
        "custom medoids": kmeans(ROWS, 3, metric=Metric(term=gap, center="medoid"), **options),
    }
    return models | {name: kmeans(ROWS, 3, metric=name, **options) for name in BUILT_IN}


def contents(model):
    """Everything that a user can read from it, in plain arrays."""
    result = getattr(model, "result_", model)
    found = {name: getattr(result, name) for name in ("centers", "sizes", "weights", "inertias", "inertia", "n_iter")}
    found |= {"predict": model.predict(ROWS), "transform": model.transform(ROWS), "score": model.score(ROWS)}
    found |= {"tree": () if result.tree is None else result.tree.centers, "labels": result.labels}
    found |= {"history": [line.inertia for line in result.history]}
    found |= {"kept centers": [line.centers for line in result.history if line.centers is not None]}
    if hasattr(model, "partial_fit"):
        found["next centers"] = pickle.loads(pickle.dumps(model)).partial_fit(ROWS[::2]).cluster_centers_
    return found


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    models = {name: (model, contents(model)) for name, model in fitted().items()}
    (folder / "models.pickle").write_bytes(pickle.dumps(models))
    for name in "result", "kmeans", "bisecting", "minibatch", "minkowski":
        models[name][0].save(folder / f"{name}.npz")
