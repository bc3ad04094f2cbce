"""Train a vector index on image patches: balanced lists, a product quantizer for the residuals, and a search."""

import numpy as np
from sklearn.datasets import load_sample_image

from kmeansjit import Result, kmeans, kmeans_many

LISTS, CODEBOOKS, PROBES = 1024, 24, 8
windows = np.lib.stride_tricks.sliding_window_view(load_sample_image("china.jpg"), (4, 4, 3))
vectors, queries = windows[::3, ::3].reshape(-1, 48), windows[1::40, 1::40].reshape(-1, 48)

lists = kmeans(vectors, LISTS, effort="draft", size_max=2 * len(vectors) // LISTS, random_state=0)
residuals = (vectors - lists.centers[lists.labels]).astype(np.float32)
books = kmeans_many(residuals.reshape(len(vectors), CODEBOOKS, -1).swapaxes(0, 1), 256, effort="draft", random_state=0)
codes = books.labels.T.astype(np.uint8)

found, truth = 0, Result.from_centers(vectors).nearest(queries, 10)[0]
for query, probed, best in zip(queries, lists.nearest(queries, PROBES)[0], truth, strict=True):
    rows = np.flatnonzero(np.isin(lists.labels, probed))
    decoded = lists.centers[lists.labels[rows]] + books.centers[np.arange(CODEBOOKS), codes[rows]].reshape(-1, 48)
    found += np.isin(rows[np.square(decoded - query).sum(axis=1).argsort()[:10]], best).sum()
print(f"{len(vectors):,} vectors in lists of up to {lists.sizes.max()}; recall@10 is {found / truth.size:.2f}")
