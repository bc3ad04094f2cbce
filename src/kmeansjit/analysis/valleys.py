"""Whether clusters are groups: whether rows thin out between neighbors, by more than in data that has no groups.

Rows are counted along the line from one center to another, within the cylinder over the face that their cells share.
Where the density is log-concave, as if uniform or Gaussian, such counts have one peak (Prékopa, 1973). Everything is
taken from squared distances, so any metric serves.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit.assign.distances import all_distances
from kmeansjit.builtin.metrics import METRICS
from kmeansjit.contracts import Floats, Indices
from kmeansjit.costs import CompiledMetric
from kmeansjit.data.categories import code_mask
from kmeansjit.data.dataset import read
from kmeansjit.data.subsets import matrix_of
from kmeansjit.data.table import Sparse, Table, dense
from kmeansjit.options import Options
from kmeansjit.shortcut import fit_kmeans

_BINS, _FIRST, _LAST = 24, -0.25, 1.25
"""Along a line that has the centers at 0 and 1."""
_STARTS, _STOPS = np.array([(at, at + size) for size in (1, 2, 4, 7, 11) for at in range(_BINS - size + 1)]).T
_IS_VALLEY = (_STARTS >= 5) & (_STOPS <= _BINS - 5) & (_STOPS - _STARTS > 1)
_NEIGHBORS, _WINDOW = 3, 5
_LEAST_BAR, _BAR_MARGIN = 2.75, 1.35
"""The deepest of so many valleys is about 2 by chance. A real one must also pass those of the null data by a factor."""
_ONE_STEP = 0.6
_NULL_SETS, _MIXED_ROWS = 3, 6


def _depths(counts: Floats) -> Floats:
    """For each histogram, how far its best valley is below a peak on each side: the root of a likelihood ratio."""
    running = np.cumsum(np.pad(counts, ((0, 0), (1, 0))), axis=1)
    peaks, sizes = np.maximum(running[:, _STOPS] - running[:, _STARTS], 0) + 1e-9, _STOPS - _STARTS
    peak, valley, share = peaks[:, None], peaks[:, _IS_VALLEY, None], sizes / (sizes + sizes[_IS_VALLEY, None])
    both = peak + valley
    ratio = peak * np.log(peak / (both * share)) + valley * np.log(valley / (both * (1 - share)))
    ratio *= peak > both * share
    sides = _STARTS[_IS_VALLEY, None] >= _STOPS, _STOPS[_IS_VALLEY, None] <= _STARTS
    return np.sqrt(2 * np.minimum(*((ratio * side).max(axis=2) for side in sides)).max(axis=1).clip(0))


def _drops(counts: Floats) -> Floats:
    """For each histogram, the share by which its middle falls below the lower of its sides, however few the rows."""
    windows = np.lib.stride_tricks.sliding_window_view(counts, _WINDOW, axis=1).sum(axis=2)
    left, right = np.maximum.accumulate(windows, axis=1), np.maximum.accumulate(windows[:, ::-1], axis=1)[:, ::-1]
    peaks = np.minimum(left[:, : -2 * _WINDOW], right[:, 2 * _WINDOW :])
    return (1 - (windows[:, _WINDOW:-_WINDOW] + 1) / (peaks + 1)).max(axis=1).clip(0)


def _neighbors(between: Floats) -> list[tuple[int, int]]:
    """Pairs of near centers with no other center nearer to their midpoint."""
    near = np.argsort(between + np.diag(np.full(len(between), -np.inf)), kind="stable")[:, 1 : 1 + _NEIGHBORS]
    pairs = {(min(a, b), max(a, b)) for a, own in enumerate(near.tolist()) for b in own}
    return [
        (a, b)
        for a, b in sorted(pairs)
        if np.delete(between[a] + between[b], [a, b]).min(initial=np.inf) >= between[a, b]
    ]


def _weakest_links(pairs: list[tuple[int, int]], depths: Floats, k: int) -> Floats:
    """The depths in a minimum spanning tree. Clusters that no pair links are infinitely far apart."""
    groups, links = np.arange(k), []
    for at in depths.argsort().tolist():
        a, b = groups[list(pairs[at])]
        if a != b:
            groups[groups == b] = a
            links.append(depths[at])
    return np.array(links + [np.inf] * (k - 1 - len(links)))


class Valleys:
    """Of the rows of ``table``. Equal rows are one observation, and uneven weights count as fewer (Kish, 1965)."""

    def __init__(self, table: Table, compiled: CompiledMetric) -> None:
        self._table, self._compiled, self._rng = table, compiled, np.random.default_rng(0)
        self._codes = code_mask(compiled.metric, table.d)
        if compiled.terms and not (self._codes.any() or len(compiled.fills)):  # its cylinders would not be convex
            self._compiled = CompiledMetric(METRICS["euclidean"], table)
        self._rows: Any = matrix_of(table)
        keys = self._rows @ self._rng.random(table.d) if isinstance(table, Sparse) else _hashes(self._rows, self._rng)
        weights = table.weights / table.weights.max() if len(table.weights) else np.ones(table.n)
        merged = np.bincount(np.unique(keys, return_inverse=True)[1], weights)
        self._weights = weights * (merged.sum() / (merged @ merged))
        self._steps = np.zeros(table.d) if isinstance(table, Sparse) else self._lattice_steps()
        self._dither = self._rng.random(len(weights)) - 0.5

    def _lattice_steps(self) -> Floats:
        """Between each feature's values. Counts and ratings leave such gaps without groups, unlike a lone flag."""
        fills = self._compiled.fills
        rows = np.where(self._rows == fills, np.nan, self._rows) if len(fills) else self._rows
        gaps = np.diff(np.sort(rows, axis=0), axis=0)
        n_gaps, steps = (gaps > 0).sum(axis=0), np.where(gaps > 0, gaps, np.inf).min(axis=0, initial=np.inf)
        flags = n_gaps == 1
        return np.where(self._codes, 1, np.where((n_gaps > 1) | (flags & (flags.sum() > 1)), steps, 0))

    def _squares(self, table: Table, centers: Floats) -> Floats:
        compiled = self._compiled
        if isinstance(self._table, Sparse) and table is not self._table:
            compiled = CompiledMetric(compiled.metric, table)
        metric = compiled.metric
        as_costs = bool(self._codes.any() or (compiled.euclidean and (metric.unit_rows or metric.to_distance)))
        found = all_distances(table, compiled, compiled.centers(centers), as_costs)[0].astype(float)
        return found if as_costs or not (compiled.to_distance or compiled.whole_rows) else found**2

    def _blur(self, a: Floats, b: Floats) -> float:
        """The widest step of a feature, along the line between these centers."""
        gaps = np.where(self._codes, a != b, np.abs(a - b))
        return float((gaps * self._steps).max() / (float(gaps @ gaps) or 1))

    def between(self, centers: Floats) -> tuple[Floats, Floats]:
        """(k - 1,): the slightest valleys that part these clusters, in standard deviations of chance, and as shares.

        The depth is -1 where centers differ by little but one step of one feature, such as one category.
        """
        squares = self._squares(self._table, centers)
        between = self._squares(dense(centers.astype(self._compiled.dtype)), centers)
        nearest = squares.argpartition(1, axis=1)[:, :2].T.copy()
        pairs, counts = _neighbors(between := (between + between.T) / 2), []
        blurs = np.array([self._blur(centers[a], centers[b]) for a, b in pairs])
        for (a, b), blur in zip(pairs, blurs, strict=True):
            near = np.flatnonzero(((nearest == a) | (nearest == b)).any(axis=0))
            own, length = squares[near], max(between[a, b], 1e-300)
            along = (own[:, a] - own[:, b]) / (2 * length)  # from the midpoint
            on_face = own - own[:, a, None] + along[:, None] * (between[a] - between[b] + length)
            on_face[:, [a, b]] = 0
            inside = on_face.min(axis=1) >= 0
            along += 0.5 + self._dither[near] * blur
            bins = ((along - _FIRST) * (_BINS / (_LAST - _FIRST)) + 1).clip(0, _BINS + 1).astype(np.intp)
            counts.append(np.bincount(bins, self._weights[near] * inside, _BINS + 2)[1:-1])
        found, k = np.reshape(counts, (-1, _BINS)), len(centers)
        depths = _depths(found)
        depths[(blurs > _ONE_STEP) & (depths < _LEAST_BAR)] = -1
        return _weakest_links(pairs, depths, k), _weakest_links(pairs, _drops(found), k).clip(0, 1)

    def _without_groups(self) -> Any:
        """Dense rows with the same covariance and one peak: each is a random mixture of a few of these.

        Sparse rows keep their values, and trade their columns at random.
        """
        rows, rng, n = self._rows, self._rng, max(round(self._weights.sum()), 2)
        if not isinstance(rows, np.ndarray):
            rows = rows[rng.permutation(rows.shape[0])[:n]]
            rng.shuffle(rows.indices)
            return type(rows)((rows.data, rows.indices, rows.indptr), rows.shape)
        rows = rows.copy()
        rows[:, self._codes] = np.sin(rows[:, self._codes] * 1e3)  # codes have no order
        middle, shares = rows.mean(axis=0), rng.normal(size=(_MIXED_ROWS, n, 1))
        shares /= np.sqrt((shares**2).sum(axis=0))
        return middle + sum((rows[rng.integers(len(rows), size=n)] - middle) * share for share in shares)

    def bars(self, ks: Indices) -> Floats:
        """For each k, the depth that a real valley must pass. With few rows for their features, any fit finds some."""
        if self._weights.sum() < 4 or ks.max() < 2:
            return np.full(len(ks), _LEAST_BAR)
        tried = np.unique(np.geomspace(2, max(min(ks.max(), self._weights.sum() // 2), 2), 4).round().astype(int))
        metric = METRICS[name := "cosine" if self._compiled.metric.unit_rows else "euclidean"]
        found = np.zeros((_NULL_SETS, len(tried)))
        for own in found:
            table = read(rows := self._without_groups(), metric).table
            null = Valleys(table, CompiledMetric(metric, table))
            for at, k in enumerate(tried.tolist()):
                centers = fit_kmeans(rows, None, Options(k, name, random_state=0), None).centers
                depths, _ = null.between(centers.astype(float))
                own[at] = np.median(depths.clip(0, 1e3))
        return np.maximum(np.interp(np.log(ks), np.log(tried), found.max(axis=0) * _BAR_MARGIN), _LEAST_BAR)


def _hashes(rows: Floats, rng: np.random.Generator) -> NDArray[Any]:
    words = (rows + 0.0).view(np.uint64)
    return ((words ^ words >> np.uint64(32)) * (rng.integers(2**63, size=rows.shape[1], dtype=np.uint64) | 1)).sum(
        axis=1
    )
