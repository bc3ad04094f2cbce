"""Running sums for each cluster, which only the rows that changed cluster touch.

Sums are taken about an anchor near the cluster, so that means and costs keep their digits far from the origin.
Rows are cut into parts by the data's shape alone, and each part sums in row order: the bits do not depend on
the threads.
"""

from typing import NamedTuple

import numpy as np

from kmeansjit.compiler import LANES, Array, Op, helper, kernel, overloaded, simd, workers_for
from kmeansjit.compiler.buffers import aligned, ceil_div, sealed
from kmeansjit.contracts import Floats, Indices
from kmeansjit.data.subsets import copy_row, gathered
from kmeansjit.data.table import CHUNK, Dense, Sparse, Table, load_chunk, prefetch_row, row_width, scale_of, weight_of

TOTALS = 8
COUNT, WEIGHT, SQUARES, DEPARTURES, _, GROSS_WEIGHT, GROSS_SQUARES, _ = range(TOTALS)
"""Two vectors of four: the second gains the magnitudes of what the first gains."""
_WIDE = LANES // 4
"""Float64 values in one register."""
REPORTS = 5
COST, MAGNITUDE, STALE = 2, 3, 4
"""Rows of a report, after ``COUNT`` and ``WEIGHT``."""
LOST_DIGITS = 2.0**20
"""If the sums behind an inertia are this much larger than it is, it must be summed row by row."""
NOISE = 1e-28
"""Scaled and sparse rows that are equal can differ from their mean by rounding: this share of its squared length."""
_NO_DIRECTION = 1e-12
"""Unit rows whose mean is shorter than this cancel out, but for rounding."""
_WEAR = 2.0**16
"""How much larger than a sum the terms that passed through it may be before it is rebuilt."""
_SPARSE_WEAR = 16
"""Without an anchor, rebuilding sheds only the rows that left, so they must outweigh the others this much."""
_MOST_PARTS, _LEAST_PART_ROWS = 128, 1024
VALUES_PER_SUM = 256
"""A part has this many values of the table for each of its sums, so that merging parts stays cheap."""
_SHARED_VALUES = 4
"""Each share of the clusters looks at the labels again, which pays only for so many values a row and share."""
_SHARED_CLUSTERS = 16
"""Or for so many clusters a share, whose sums are too large for many parts."""
_MARKED_ROWS, _MARKING_STRETCH = 4 * CHUNK, 8192
_LISTED_MOVES = 1024


class Sums(NamedTuple):
    """``offsets`` (parts, k, width) sums weight * (row - anchor), and ``totals`` (parts, k, TOTALS) the scalars.

    ``anchors`` is (k, width), or empty for sparse rows, which sum about 0. ``width`` is d in whole chunks.
    ``counted[i]`` is the cluster whose sums hold row ``i``, or -1.
    """

    offsets: Array
    totals: Array
    anchors: Array
    counted: Array
    part_rows: int


@helper
def _add_dense(table: Dense, i: int, weight: float, sums: Sums, part: int, j: int) -> float:
    """Add a row to a cluster's offsets, and return its squared distance from the anchor."""
    _, k, width = sums.offsets.shape
    whole, at, scale, square = table.d // CHUNK * CHUNK, (part * k + j) * width, scale_of(table, i), 0.0
    if whole:
        squares = simd.full(CHUNK, 0.0)
        for f in range(0, whole, CHUNK):
            gap = simd.convert(simd.load(table.values, i * table.d + f, CHUNK), np.float64) * scale
            gap = gap - simd.load(sums.anchors, j * width + f, CHUNK)
            simd.store(sums.offsets, at + f, simd.fma(gap, weight, simd.load(sums.offsets, at + f, CHUNK)))
            squares = simd.fma(gap, gap, squares)
        square = simd.sum_lanes(squares)
    rest = simd.full(_WIDE, 0.0)
    for f in range(whole, table.d, _WIDE):
        step = simd.convert(simd.load_first(table.values, i * table.d + f, table.d - f, _WIDE), np.float64) * scale
        step = step - simd.load(sums.anchors, j * width + f, _WIDE)
        simd.store(sums.offsets, at + f, simd.fma(step, weight, simd.load(sums.offsets, at + f, _WIDE)))
        rest = simd.fma(step, step, rest)
    return square + simd.sum_lanes(rest)


@helper
def _add_sparse(table: Sparse, i: int, weight: float, sums: Sums, part: int, j: int) -> float:
    square, scale = 0.0, scale_of(table, i)
    for s in range(table.starts[i], table.starts[i + 1]):
        value = simd.read(table.values, s) * scale
        sums.offsets[part, j, table.indices[s]] += weight * value
        square += value * value
    return square


add_row = overloaded(_add_dense, Sparse, _add_sparse)


@helper
def _bit_of(j: int, k: int) -> int:
    """Which 64th of the clusters ``j`` is in."""
    return max(j, 0) * ((64 << 32) // k) >> 32


@kernel
def _mark_moves(
    stretch: int, worker: int, labels: Array, counted: Array, k: int, marks: Array, copy: Array, counts: Array
) -> None:
    """Each of ``marks`` gets the bits of the clusters that its rows leave or join. ``copy`` gets the labels."""
    first, count = stretch * _MARKING_STRETCH, 0
    for block in range(first, min(first + _MARKING_STRETCH, len(labels)), _MARKED_ROWS):
        mark = 0
        for start in range(block, min(block + _MARKED_ROWS, len(labels)), CHUNK):
            after = load_chunk(labels, start, len(labels) - start)
            moved = simd.bits(after != load_chunk(counted, start, len(labels) - start))
            simd.store_first(copy, start, len(labels) - start, after)
            count += simd.count_bits(moved)
            while moved:
                i, moved = start + simd.lowest_bit(moved), moved & moved - 1
                mark |= 1 << _bit_of(labels[i], k) | np.intp(counted[i] >= 0) << _bit_of(counted[i], k)
        marks[block // _MARKED_ROWS] = mark
    counts[stretch] = count


@helper
def move_stretch(
    prefetch: Op,
    table: Table,
    labels: Array,
    sums: Sums,
    marks: Array,
    mine: Array,
    part: int,
    start: int,
    stop: int,
    low: int,
    high: int,
) -> int:
    """``move_rows`` for these rows of a part, and the clusters from ``low`` to ``high``. It counts the moved rows."""
    k, n_changed = sums.totals.shape[1], 0
    wanted = -1 << _bit_of(low, k) & ~(-2 << _bit_of(high - 1, k))
    while start < stop:
        count = 0
        while start < stop and count + CHUNK <= len(mine):
            if len(marks) and not marks[start // _MARKED_ROWS] & wanted:
                start += _MARKED_ROWS
                continue
            after, before = load_chunk(labels, start, stop - start), load_chunk(sums.counted, start, stop - start)
            moved = simd.bits(after != before)
            n_changed += simd.count_bits(moved)
            if high - low < k:
                joining = simd.bits(after >= low) & simd.bits(after < high)
                moved &= joining | (simd.bits(before >= low) & simd.bits(before < high))
            while moved:
                mine[count] = start + simd.lowest_bit(moved)
                moved &= moved - 1
                count += 1
            start += CHUNK
        for m in range(count):
            prefetch(table, mine[min(m + 1 + 256 // table.d, count - 1)])
            i = mine[m]
            weight, j, sign = weight_of(table, i), labels[i], 1.0
            while True:  # it joins one cluster, and leaves another
                if low <= j < high:
                    square, at = weight * add_row(table, i, sign * weight, sums, part, j), (part * k + j) * TOTALS
                    terms = simd.lanes_of(1.0, weight, square, min(sign, 0.0))
                    simd.store(sums.totals, at, simd.fma(terms, sign, simd.load(sums.totals, at, 4)))
                    simd.store(sums.totals, at + 4, terms + simd.load(sums.totals, at + 4, 4))
                if sign < 0 or sums.counted[i] < 0:
                    break
                j, sign = sums.counted[i], -1.0
            if high - low == k:
                sums.counted[i] = labels[i]
    return n_changed


@kernel
def move_rows(
    prefetch: Op,
    task: int,
    worker: int,
    table: Table,
    labels: Array,
    sums: Sums,
    marks: Array,
    moves: Array,
    changed: Array,
) -> None:
    """Bring one part's sums, for one share of the clusters, in line with ``labels``.

    ``changed`` (parts, shares) counts the rows that moved, unless ``marks`` from ``_mark_moves`` let it skip some. With
    more than one share, the caller updates ``counted``.
    ``moves`` is scratch for each worker: listing rows first lets them be fetched ahead of use.
    """
    shares, k = changed.shape[1], sums.totals.shape[1]
    part, share = task // shares, task % shares
    start, low, high = part * sums.part_rows, k * share // shares, k * (share + 1) // shares
    stop = min(start + sums.part_rows, table.n)
    changed[part, share] = move_stretch(
        prefetch, table, labels, sums, marks, moves[worker], part, start, stop, low, high
    )


@helper
def _reset(sums: Sums, j: int) -> None:
    for part in range(len(sums.totals)):
        for f in range(sums.offsets.shape[2]):
            sums.offsets[part, j, f] = 0
        for total in range(TOTALS):
            sums.totals[part, j, total] = 0


@kernel
def report_clusters(j: int, worker: int, sums: Sums, centers: Array, means: Array, report: Array) -> None:
    """Merge the parts into ``means`` (k, d) and ``report`` (REPORTS, k). An empty cluster's mean is its center.

    ``COST`` is the cluster's cost to its center, good to about ``MAGNITUDE`` times the float64 epsilon. A ``STALE``
    cluster has lost digits to rows that left, or to a far anchor, and must be rebuilt.
    """
    (k, d), width = centers.shape, sums.offsets.shape[2]
    totals, spread, miss = simd.full(TOTALS, 0.0), simd.full(_WIDE, 0.0), simd.full(_WIDE, 0.0)
    for part in range(len(sums.totals)):
        totals = totals + simd.load(sums.totals, (part * k + j) * TOTALS, TOTALS)
    count, weight, squares = simd.lane_of(totals, COUNT), simd.lane_of(totals, WEIGHT), simd.lane_of(totals, SQUARES)
    gross, inverse = simd.lane_of(totals, GROSS_SQUARES), 1 / weight
    for f in range(0, d, _WIDE):
        offset = anchor = simd.full(_WIDE, 0.0)
        for part in range(len(sums.totals)):
            offset = offset + simd.load(sums.offsets, (part * k + j) * width + f, _WIDE)
        if len(sums.anchors):
            anchor = simd.load(sums.anchors, j * width + f, _WIDE)
        center = simd.load_first(centers, j * d + f, d - f, _WIDE)
        # One division of the whole sum rounds the mean of integers correctly.
        mean = simd.where(offset == 0, anchor, simd.fma(anchor, weight, offset) / weight) if count else center
        simd.store_first(means, j * d + f, d - f, mean)
        gap = simd.fma(offset, inverse, anchor - center)
        spread, miss = simd.fma(offset * inverse, offset, spread), simd.fma(gap, gap, miss)
    scatter, least = max(squares - simd.sum_lanes(spread), 0.0), 0.0 if len(sums.anchors) else _SPARSE_WEAR * squares
    worn = not (gross <= max(_WEAR * scatter, least) and simd.lane_of(totals, GROSS_WEIGHT) <= _WEAR * weight)
    report[COUNT, j], report[WEIGHT, j] = count, weight if count else 0.0
    report[COST, j], report[MAGNITUDE, j] = (scatter + weight * simd.sum_lanes(miss), gross) if count else (0.0, 0.0)
    report[STALE, j] = count > 0 and worn and simd.lane_of(totals, DEPARTURES) > 0
    if count == 0:
        _reset(sums, j)
        sums.totals[0, j, DEPARTURES] = 1  # whatever rows come next, the anchor is none of them


@kernel
def normalize_means(j: int, worker: int, means: Array, centers: Array, radius: float, out: Array) -> None:
    """Scale means to this length. Where rows cancel out, every direction costs the same, and the center stays."""
    d, squares = means.shape[1], simd.full(CHUNK, 0.0)
    for f in range(0, d, CHUNK):
        squares = simd.fma(load_chunk(means, j * d + f, d - f), load_chunk(means, j * d + f, d - f), squares)
    length = np.sqrt(simd.sum_lanes(squares)) / radius
    for f in range(0, d, CHUNK):
        mean, center = load_chunk(means, j * d + f, d - f), load_chunk(centers, j * d + f, d - f)
        simd.store_first(out, j * d + f, d - f, center if length < _NO_DIRECTION else mean / length)


@kernel
def overshoot_means(j: int, worker: int, before: Array, after: Array, stride: float, out: Array) -> None:
    """``out[j]`` goes ``stride`` times as far from ``before[j]`` as ``after[j]`` is. It may be either of them."""
    d = out.shape[1]
    for f in range(0, d, CHUNK):
        mean, center = load_chunk(after, j * d + f, d - f), load_chunk(before, j * d + f, d - f)
        simd.store_first(out, j * d + f, d - f, simd.fma(mean - center, stride - 1, mean))


@kernel
def restart_clusters(part: int, worker: int, table: Table, sums: Sums, stale: Array, heaviest: Array) -> None:
    """Empty the sums of stale clusters, and anchor each at its heaviest row. ``heaviest`` comes filled with -1."""
    for i in range(table.n):
        j = sums.counted[i]
        if j >= 0 and stale[j]:
            sums.counted[i] = -1
            if heaviest[j] < 0 or weight_of(table, i) > weight_of(table, heaviest[j]):
                heaviest[j] = i
    for j in range(len(stale)):
        if stale[j]:
            _reset(sums, j)
            if len(sums.anchors):
                copy_row(table, heaviest[j], sums.anchors, j * sums.anchors.shape[1])


@kernel
def tally_costs(
    part: int, worker: int, table: Table, labels: Array, costs: Array, part_rows: int, report: Array
) -> None:
    """``report`` (parts, k, 3) comes as zeros, and gains each cluster's count, weight and cost."""
    for i in range(part * part_rows, min((part + 1) * part_rows, table.n)):
        weight, j = weight_of(table, i), labels[i]
        if j >= 0:
            report[part, j, COUNT] += 1
            report[part, j, WEIGHT] += weight
            report[part, j, COST] += weight * costs[i]


def rows_in_part(n: int, width: int, n_sums: int) -> int:
    """For n rows of this width, where each part has so many sums."""
    n_parts = min(max(n * max(width, CHUNK) // (VALUES_PER_SUM * n_sums), 1), _MOST_PARTS)
    return max(((n - 1) // (n_parts * _MARKED_ROWS) + 1) * _MARKED_ROWS, _LEAST_PART_ROWS)


def count_shares(n_workers: int, n_parts: int, k: int, width: int) -> int:
    """How many shares of the clusters each part is cut into, to keep these workers busy. Clusters differ in size, so
    that takes about twice as many tasks as workers, unless the parts are enough."""
    wanted = 1 if n_parts >= n_workers else (2 * n_workers - 3) // n_parts + 1
    return min(wanted, min(k, 1 + width // _SHARED_VALUES + k // _SHARED_CLUSTERS))


def tally(table: Table, labels: Indices, costs: Floats, k: int) -> Floats:
    """(3, k): each cluster's count, weight and weighted sum of ``costs``."""
    part_rows = rows_in_part(table.n, CHUNK, k * CHUNK)
    report = np.zeros((ceil_div(table.n, part_rows), k + 4, COST + 1))
    tally_costs(len(report), workers_for(4 * table.n), table, labels, costs, part_rows, report)
    return np.ascontiguousarray(report.sum(axis=0)[:k].T)


class ClusterSums:
    def __init__(self, table: Table, centers: Floats) -> None:
        (k, d), sparse = centers.shape, isinstance(table, Sparse)
        width = ceil_div(d, CHUNK) * CHUNK
        part_rows = rows_in_part(table.n, int(row_width(table)), k * width)
        n_parts = ceil_div(table.n, part_rows)
        anchors = aligned((0 if sparse else k, width), float, zeroed=True)
        anchors[:, :d] = centers[: len(anchors)]
        offsets, totals = aligned((n_parts, k, width), float, zeroed=True), np.zeros((n_parts, k, TOTALS))
        totals[0, :, DEPARTURES] = 1  # the first anchors need not be rows
        self.table, self.state = table, Sums(offsets, totals, anchors, np.full(table.n, -1, np.int32), part_rows)
        self._move_rows = move_rows.using(prefetch_row)
        self._row_cycles, self._n_moved = 20 + row_width(table), table.n
        self._most_workers = workers_for(table.n * self._row_cycles)
        self.is_empty = True
        self._spare, self._in_line = np.empty(0, np.int32), False
        self._report_cycles = 40 + width * (n_parts + 3) / 2

    @staticmethod
    def move_lists(n_workers: int) -> Indices:
        return np.empty((n_workers, _LISTED_MOVES), np.intp)

    def moved_already(self, count: int) -> None:
        """Another kernel has brought ``state`` in line with the labels of the next ``update``, moving so many rows."""
        self._n_moved, self._in_line = count, True

    def _move(self, labels: Indices) -> int:
        table, sums, (n_parts, k, _) = self.table, self.state, self.state.totals.shape
        n_workers = min(workers_for(table.n / 4 + self._n_moved * self._row_cycles), self._most_workers)
        changed = np.empty((n_parts, count_shares(n_workers, n_parts, k, int(row_width(table)))), np.intp)
        marks, counts = np.empty(ceil_div(table.n, _MARKED_ROWS) * (changed.size > n_parts), np.intp), changed[:, 0]
        if len(marks):
            copy, counts = (
                self._spare if len(self._spare) else np.empty(table.n, np.int32),
                np.empty(ceil_div(table.n, _MARKING_STRETCH), np.intp),
            )
            _mark_moves.each(len(counts), _MARKING_STRETCH, labels, sums.counted, k, marks, copy, counts)
            self.state, self._spare = sums._replace(counted=copy), sums.counted
        self._move_rows(changed.size, n_workers, table, labels, sums, marks, self.move_lists(n_workers), changed)
        return sum(counts.tolist())

    def _report(self, centers: Floats) -> tuple[Floats, Floats]:
        means, report = np.empty(centers.shape), np.empty((REPORTS, len(centers)))
        report_clusters.each(len(centers), self._report_cycles, self.state, centers, means, report)
        return sealed(means), report

    def update(self, labels: Indices, centers: Floats) -> tuple[bool, Floats, Floats]:
        """Whether any row moved, the means, and the report of ``report_clusters``."""
        self._n_moved, self._in_line = self._n_moved if self._in_line else self._move(labels), False
        (means, report), self.is_empty = self._report(centers), False
        if np.count_nonzero(report[STALE]):
            restart_clusters(1, 1, self.table, self.state, report[STALE], np.full(len(centers), -1))
            self._move(labels)
            means, report = self._report(centers)
        return self._n_moved > 0, means, report

    def renumber(self, order: Indices, rank: Indices) -> None:
        offsets, totals, anchors, counted, _ = self.state
        offsets[:], totals[:], anchors[:] = offsets[:, order], totals[:, order], anchors[order[: len(anchors)]]
        self.state = self.state._replace(counted=gathered(np.concatenate([[-1], rank], dtype=np.int32), counted + 1))
