"""Lots: rows that are equal in values and weight. Under size limits, thousands of them move in one step."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from kmeansjit.constraints.transport import Lots, cost_lots
from kmeansjit.contracts import Indices
from kmeansjit.costs import Centers, CompiledMetric
from kmeansjit.data.deduplicate import equal_rows
from kmeansjit.data.table import Table

_LEAST_ROWS, _MOST_LOTS_EACH = 4, 8
"""Every search passes through the lots, so small ones, or over so many for each cluster, cost more than they save."""


def _lots(table: Table, least: int) -> tuple[Indices, Indices]:
    """The rows that are in lots of ``least`` or more, by lot, and the size of each lot."""
    distinct = equal_rows(table, table.n)
    rows = np.flatnonzero(distinct.repeats[distinct.places] >= least).astype(np.int32)
    keys = [side[rows] for side in (table.weights, distinct.places) if len(side)]
    del distinct
    order = np.lexsort(keys)
    ends = np.flatnonzero(np.any([np.diff(key[order]) != 0 for key in keys], axis=0)) + 1
    sizes = np.diff(ends, prepend=0, append=len(rows))
    return rows[order[np.repeat(sizes >= least, sizes)]], sizes[sizes >= least]


class EqualRows:
    """A lot keeps a cost and an amount for each cluster, so it must have at least k / 2 rows to pay for them."""

    def __init__(self, table: Table, k: int) -> None:
        self._rows, self._sizes = _lots(table, max(_LEAST_ROWS, k // 2, table.n // (_MOST_LOTS_EACH * k)))
        self._table, self._firsts = table, self._rows[self._sizes.cumsum() - self._sizes]
        self.n_lots = len(self._sizes)
        self.n_split = 0
        """Rows in the lots that the last assignment shared among clusters."""

    @contextmanager
    def set_apart(self, labels: Indices, compiled: CompiledMetric, centers: Centers, width: int) -> Iterator[Lots]:
        """Within the block, these rows have the label -1. After it, they have labels that match the amounts."""
        k, n_lots = len(centers.values), self.n_lots
        lots = Lots(np.zeros((k, n_lots), np.int32), np.full((n_lots, width), np.inf))
        if not n_lots:
            yield lots
            return
        cost_lots.using(compiled.cost.of_row)(n_lots, 1, self._table, self._firsts, centers, lots)
        lots.amounts.flat = np.bincount(
            labels[self._rows] * n_lots + np.arange(n_lots).repeat(self._sizes), minlength=k * n_lots
        )
        labels[self._rows] = -1
        yield lots
        held = np.nonzero(lots.amounts.T)
        labels[self._rows] = held[1].astype(np.int32).repeat(lots.amounts.T[held])
        self.n_split = int(self._sizes[lots.amounts.max(axis=0) < self._sizes].sum())
