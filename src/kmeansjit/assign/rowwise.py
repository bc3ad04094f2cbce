"""The ``rowwise`` engine: the reference cost of each row to each center, one pair at a time."""

import numpy as np

from kmeansjit.assign.engine import Engine, Job, Price
from kmeansjit.assign.prices import PRICES
from kmeansjit.compiler import Array, Op, helper, kernel
from kmeansjit.costs import Centers
from kmeansjit.data.table import Table, row_width


@helper
def nearest_center(cost: Op, table: Table, i: int, centers: Centers) -> int:
    """The first center of least cost; -1 if none is finite, or one is NaN."""
    label, least = -1, np.inf
    for j in range(len(centers.values)):
        value = cost(table, i, centers, j)
        if value != value:
            return -1
        if value < least:
            label, least = j, value
    return label


@kernel
def label_rows(cost: Op, i: int, worker: int, table: Table, centers: Centers, labels: Array) -> None:
    labels[i] = nearest_center(cost, table, i, centers)


def rowwise_cycles(d: float, k: int, sparse: bool = False) -> float:
    if sparse:
        return k * (PRICES.rowwise_pair + PRICES.rowwise_short_value * d)
    return k * (PRICES.rowwise_short_value * d if d <= 4 else PRICES.rowwise_pair + PRICES.rowwise_value * d)


class RowwiseEngine(Engine):
    """It prepares nothing, which suits a handful of new rows."""

    takes_sparse = any_metric = True
    most_features = np.inf

    @classmethod
    def price(cls, job: Job) -> Price | None:
        few = (
            job.n * rowwise_cycles(row_width(job.rows.table), job.k)
            < PRICES.call + (1 if job.compiled.sparse else 8) * job.k * job.d
        )
        return Price(0, 0) if not job.rows.kept and (few or job.compiled.whole_rows) else None

    def assign(self, centers: Centers) -> None:
        cycles = rowwise_cycles(row_width(self.table), self.k) * max(self.compiled.feature_work / 8, 1)
        label_rows.using(self.compiled.cost.of_row).each(self.table.n, cycles, self.table, centers, self.labels)
