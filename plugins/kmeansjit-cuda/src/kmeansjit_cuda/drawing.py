"""Finding rows by their weights and costs."""

import numpy as np

from kmeansjit.contracts import Floats, Indices
from kmeansjit_cuda.assigner import ceil_div
from kmeansjit_cuda.kernels.drawing import CHUNK, Chances, find_peaks, pick_rows, sum_chances
from kmeansjit_cuda.runtime.buffers import Buffer, empty, upload
from kmeansjit_cuda.source import gathered


def chunk_totals(chances: Chances) -> Floats:
    totals = empty(ceil_div(chances.n, CHUNK))
    sum_chances.over(len(totals), chances, totals)
    return totals.read()


def drawn(chances: Chances, spots: Floats) -> tuple[Buffer, Buffer]:
    """The row at each spot from 0 to 1 along the chances, and the weight that each draw stands for."""
    running, weights = upload(np.cumsum(np.append(0, chunk_totals(chances)))), upload(spots)
    pick_rows.over(len(spots), chances, running, weights, picked := empty(len(spots), dtype=np.int64))
    return picked, weights


def greatest(costs: Buffer, count: int) -> tuple[Indices, Floats]:
    """Up to ``count`` places with the greatest positive costs, and those costs, falling. ``costs`` fills its chunks."""
    chunks = costs.viewed(len(costs) // CHUNK, CHUNK)
    find_peaks.over(len(chunks), chunks, peaks := empty(len(chunks)))
    highest = np.sort(np.argsort(-peaks.read(), kind="stable")[:count])
    values = gathered(chunks, upload(highest), np.float64).read().reshape(-1)
    places = np.argsort(-values, kind="stable")[: min(count, np.count_nonzero(values))]
    return highest[places // CHUNK] * CHUNK + places % CHUNK, values[places]
