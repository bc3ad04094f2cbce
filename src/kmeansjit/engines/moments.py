"""Each cluster's mean, weight and cost, kept up to date from the rows that moved."""

import numpy as np

from kmeansjit.contracts import Floats, Indices
from kmeansjit.engines.buffers import aligned, ceil_div, cut
from kmeansjit.engines.layout import gathered
from kmeansjit.engines.tables import copier, row_width
from kmeansjit.kernels import moments
from kmeansjit.kernels.moments import COST, DEPARTURES, REPORTS, STALE, TOTALS, Sums
from kmeansjit.kernels.table import CHUNK, Sparse, Table, prefetch_dense, prefetch_sparse
from kmeansjit.kernels.threads import workers_for

_MOST_PARTS = 16
_VALUES_PER_SUM = 256
"""A part has this many values of the table for each of its sums, so that merging parts stays cheap."""
_LISTED_MOVES = 1024


def _part_rows(table: Table, sums_per_part: int) -> int:
    n_parts = min(max(table.n * max(row_width(table), CHUNK) // (_VALUES_PER_SUM * sums_per_part), 1), _MOST_PARTS)
    return max(ceil_div(table.n, int(n_parts)), 4096)


def tally(table: Table, labels: Indices, costs: Floats, k: int) -> Floats:
    """(3, k): each cluster's count, weight and weighted sum of ``costs``."""
    part_rows = _part_rows(table, k * CHUNK)
    report = np.zeros((ceil_div(table.n, part_rows), k + 4, COST + 1))
    moments.tally_costs(len(report), workers_for(4 * table.n), table, labels, costs, part_rows, report)
    return np.ascontiguousarray(report.sum(axis=0)[:k].T)


class Moments:
    def __init__(self, table: Table, centers: Floats) -> None:
        (k, d), sparse = centers.shape, isinstance(table, Sparse)
        width = ceil_div(d, CHUNK) * CHUNK
        part_rows = _part_rows(table, k * width)
        n_parts = ceil_div(table.n, part_rows)
        anchors = aligned((0 if sparse else k, width), float, zeroed=True)
        anchors[:, :d] = centers[: len(anchors)]
        offsets, totals = aligned((n_parts, k, width), float, zeroed=True), np.zeros((n_parts, k, TOTALS))
        totals[0, :, DEPARTURES] = 1  # the first anchors need not be rows
        self._table, self._sums = table, Sums(offsets, totals, anchors, np.full(table.n, -1, np.int32), part_rows)
        ops = (moments.add_sparse, prefetch_sparse) if sparse else (moments.add_dense, prefetch_dense)
        self._move_rows = moments.move_rows.using(*ops)
        self._row_cycles, self._n_moved = 20 + row_width(table), table.n
        self._most_workers = workers_for(table.n * self._row_cycles)
        self._moves = np.empty((self._most_workers, _LISTED_MOVES), np.intp)
        self._changed = np.empty((n_parts, min(ceil_div(self._most_workers, n_parts), k)), np.intp)
        self._report_cut = cut(k, 40 + width * (n_parts + 3) / 2)

    def _move(self, labels: Indices) -> int:
        n_workers = min(workers_for(self._table.n / 4 + self._n_moved * self._row_cycles), self._most_workers)
        self._move_rows(self._changed.size, n_workers, self._table, labels, self._sums, self._moves, self._changed)
        if self._changed.shape[1] > 1:
            self._sums.counted[:] = labels
        return sum(self._changed[:, 0].tolist())

    def _report(self, centers: Floats) -> tuple[Floats, Floats]:
        n_tasks, n_workers, per_task = self._report_cut
        means, report = np.empty(centers.shape), np.empty((REPORTS, len(centers)))
        moments.report_clusters(n_tasks, n_workers, self._sums, centers, per_task, means, report)
        means.flags.writeable = False
        return means, report

    def update(self, labels: Indices, centers: Floats) -> tuple[bool, Floats, Floats]:
        """Whether any row moved, the means, and the report of ``report_clusters``."""
        self._n_moved = self._move(labels)
        means, report = self._report(centers)
        if np.count_nonzero(report[STALE]):
            restart = moments.restart_clusters.using(copier(self._table))
            restart(1, 1, self._table, self._sums, report[STALE], np.full(len(centers), -1))
            self._move(labels)
            means, report = self._report(centers)
        return self._n_moved > 0, means, report

    def renumber(self, order: Indices, rank: Indices) -> None:
        offsets, totals, anchors, counted, _ = self._sums
        offsets[:], totals[:], anchors[:] = offsets[:, order], totals[:, order], anchors[order[: len(anchors)]]
        self._sums = self._sums._replace(counted=gathered(np.concatenate([[-1], rank], dtype=np.int32), counted + 1))
