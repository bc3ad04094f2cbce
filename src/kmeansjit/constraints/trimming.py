"""Finds the costliest share of the weight."""

import numpy as np

from kmeansjit.assign.layout import Layout
from kmeansjit.contracts import Floats, Indices

_ON_CENTER = 1e-6
"""A row that costs under this share of the costliest is taken to be its center, but for rounding."""


def _costliest_share(layout: Layout, costs: Floats, share: float) -> tuple[Indices, float]:
    """The rows that fit in ``share`` of the weight, taken by falling cost, and the highest cost of the others.

    Among equal costs, later rows of the input go first.
    """
    n, weights = len(costs), layout.table.weights
    budget = share * (weights.sum() if len(weights) else n) * (1 + 1e-12)
    count = min(int(share * n * (1 + 1e-12)) + 1, n)
    while True:
        threshold = np.partition(costs, n - count)[n - count]
        rows = np.flatnonzero(costs >= threshold)
        own = weights[rows] if len(weights) else np.ones(len(rows))
        if count == n or own.sum() > budget:
            break
        count = min(2 * count, n)
    sure = costs[rows] > threshold
    sure &= own[sure].sum() <= budget
    out, rest, own, budget = rows[sure], rows[~sure], own[~sure], budget - own[sure].sum()
    order = np.lexsort((rest if layout.sources is None else layout.sources[rest], costs[rest]))[::-1]
    more = min(int(np.searchsorted(np.cumsum(own[order]), budget, "right")), len(rest) - 1)
    return np.concatenate([out, rest[order[:more]]]), float(costs[rest[order[more]]])


def trimmed_rows(layout: Layout, costs: Floats, labels: Indices, share: float) -> tuple[Indices, float]:
    """The rows to leave out, and the highest cost of the others.

    Where a few rows hold most of the weight, the share would cover whole clusters, down to the row on which each was
    started. Rows as cheap as those stay.
    """
    rows, cutoff = _costliest_share(layout, costs, share)
    own, trimmed = costs[rows], labels[rows]
    if not len(rows) or own.min() > (negligible := _ON_CENTER * own.max()):
        return rows, cutoff
    least, sizes = np.full(k := labels.max() + 1, np.inf), np.bincount(labels)
    np.minimum.at(least, trimmed, own)
    emptied = (np.bincount(trimmed, minlength=k) == sizes) & (least <= negligible)
    threshold = float(least[emptied].max(initial=0))
    return rows[own > threshold], max(cutoff, threshold)
