"""Labels rows and sums them in one first pass, so that a table larger than the cache is read only once."""

from typing import Any

import numpy as np

from kmeansjit.assign.dense import Screen, screen_stretch
from kmeansjit.compiler import LANES, Array, kernel
from kmeansjit.data.table import prefetch_dense
from kmeansjit.update.sums import ClusterSums, Sums, move_stretch

_STRETCH_VALUES, _LEAST_STRETCH = 1 << 15, 256
"""Labeled at a time, and then summed while they are in L2; but no fewer rows than the second number."""
_LEAST_VALUES, _PARTS_EACH = 3_000_000, 2
"""A smaller table stays in cache between two passes. The sums must have so many parts for each worker."""


@kernel
def _label_and_sum(
    part: int, worker: int, screen: Screen, sums: Sums, moves: Array, exact: Array, changed: Array
) -> None:
    table, end = screen.table, min((part + 1) * sums.part_rows, screen.table.n)
    size, exact[part], changed[part] = max(_STRETCH_VALUES // (64 * table.d) * 64, _LEAST_STRETCH), 0, 0
    for start in range(part * sums.part_rows, end, size):
        stop, k = min(start + size, end), sums.totals.shape[1]
        exact[part] += screen_stretch(screen, worker, start // LANES, (stop + LANES - 1) // LANES)
        changed[part] += move_stretch(
            prefetch_dense, table, screen.labels, sums, changed[:0], moves[worker], part, start, stop, 0, k
        )


def label_and_sum(sums: ClusterSums, screen: Screen, n_workers: int) -> Any:
    """A ``DenseEngine``'s ``runner``. It counts each part's ambiguous rows, or leaves the pass to the engine.

    It takes only a first pass, which packs and sums every row. The sums get the same bits either way.
    """
    n_parts = len(sums.state.totals)
    if (
        not (screen.tiling.fresh and sums.is_empty)
        or screen.table.values.size < _LEAST_VALUES
        or n_parts < _PARTS_EACH * n_workers
    ):
        return None
    exact, changed = np.empty((2, n_parts), np.intp)
    _label_and_sum(n_parts, n_workers, screen, sums.state, sums.move_lists(n_workers), exact, changed)
    sums.moved_already(int(changed.sum()))
    return exact
