"""Each center's near neighbors, in less time than all pairs of many centers would take."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit.assign.grouping import near_ones_together
from kmeansjit.assign.ranking import rank_centers
from kmeansjit.compiler import workers_for
from kmeansjit.contracts import Floats
from kmeansjit.costs import CompiledMetric
from kmeansjit.data.table import dense

_ALL_PAIRS_UP_TO, _MET_GROUPS = 4096, 24
"""Among more centers, each of about sqrt(k) groups meets only so many, whose middles are nearest to its own."""
_MOST_TREE_FEATURES = 4
"""Up to so many Euclidean features, a k-d tree is exact, and measured 2 to 9 times faster than the groups."""


def _nearest(compiled: CompiledMetric, points: Floats, others: Floats, count: int) -> Any:
    return rank_centers(dense(np.ascontiguousarray(points, compiled.dtype)), compiled, compiled.centers(others), count)[
        0
    ]


def near_centers(compiled: CompiledMetric, centers: Floats, count: int) -> NDArray[np.int32]:
    """(k, count) of other centers, nearest first, for a count below k and 64. The metric is compiled for dense rows."""
    if (k := len(centers)) <= _ALL_PAIRS_UP_TO:
        found = _nearest(compiled, centers, centers, count + 1)
    elif compiled.euclidean and centers.shape[1] <= _MOST_TREE_FEATURES:
        from scipy.spatial import KDTree

        found = KDTree(centers).query(centers, count + 1, workers=workers_for(300 * k * count))[1].astype(np.int32)
    else:
        groups = np.array_split(near_ones_together(centers), 1 << math.isqrt(k - 1).bit_length())
        middles, found = np.array([centers[group].mean(axis=0) for group in groups]), np.empty((k, count + 1), np.int32)
        for g, near in enumerate(_nearest(compiled, middles, middles, _MET_GROUPS).clip(0).tolist()):
            met = np.concatenate([groups[other] for other in {g, *near}])
            found[groups[g]] = met[_nearest(compiled, centers[groups[g]], centers[met], count + 1)]
    own = np.arange(k, dtype=np.int32)[:, None]
    found = np.where(found < 0, (own + 1) % k, found)
    return np.take_along_axis(found, (found == own).argsort(axis=1, kind="stable")[:, :count], axis=1)
