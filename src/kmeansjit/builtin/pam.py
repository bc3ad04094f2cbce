"""The refiner for medoids: swaps rows for medoids while any swap gains, as PAM does."""

import math
import time
from dataclasses import dataclass

import numpy as np

from kmeansjit.backends.memory import MemoryRows
from kmeansjit.builtin.centers import Medoid
from kmeansjit.compiler import LANES
from kmeansjit.contracts import Floats, Indices, Rows, Solution
from kmeansjit.refine.pam import Swaps

_BLOCK = 256
"""Candidates that are weighed side by side, before the best of them are swapped in."""
_BLOCK_CYCLES = 2e9
"""Where costs are slow, blocks are smaller, so that a time limit is seen."""
_LEAST_GAIN = 1e-7
_PROMISING = 8
"""After a pass over all rows, only the best one in so many are weighed again, until none of those gains."""


def has_medoids(rows: Rows) -> bool:
    return isinstance(rows.metric.center, Medoid) and isinstance(rows, MemoryRows)


def _one_each(gains: Floats, replaced: Indices) -> Indices:
    """Places of the candidates that gain, best first, but with each medoid's best before any other."""
    order = (-gains).argsort(kind="stable")[: np.count_nonzero(gains > _LEAST_GAIN)]
    later = np.ones(len(order), bool)
    later[np.unique(replaced[order], return_index=True)[1]] = False
    return order[later.argsort(kind="stable")]


def _sweep(swaps: Swaps, candidates: Indices, last: Floats, deadline: float) -> float:
    """Returns what it gained. ``last`` keeps what each candidate would have."""
    size, total = int(np.clip(_BLOCK_CYCLES // (len(last) * swaps.row_cycles), 1, _BLOCK // LANES)) * LANES, 0.0
    for start in range(0, len(candidates), size):
        if time.monotonic() >= deadline:
            break
        block = candidates[start : start + size]
        last[block], replaced = swaps.weigh(block)
        if len(best := _one_each(last[block], replaced)):
            total += swaps.make(block[best[:LANES]], _LEAST_GAIN)
    return total


@dataclass(frozen=True)
class SwapMedoids:
    """Ends after a round that gains less than ``worthwhile`` of the inertia, or after ``most_pairs`` costs."""

    summary: str
    worthwhile: float
    most_pairs: float

    def __call__(self, rows: Rows, solution: Solution, rng: np.random.Generator) -> Solution:
        if not isinstance(rows, MemoryRows) or rows.sparse:
            raise ValueError('refine="pam" needs dense rows in memory')
        before, n = rows.assign(solution.centers).inertia, rows.n_rows
        if not before or solution.n_fixed == len(solution.centers):
            return solution
        cap = rows.cutoff / rows.compiled.cost_scale
        swaps, last = Swaps(rows.table, rows.compiled, solution.centers, cap, solution.n_fixed), np.full(n, -math.inf)
        left, gained = max(self.most_pairs / n, 16 * len(solution.centers)), math.inf
        while gained > self.worthwhile and left >= 1:
            candidates, gained = rng.permutation(n)[: int(min(left / 2 + 1, n))], 0.0
            count = max(len(candidates) // _PROMISING, min(n, _BLOCK))
            if rows.metric.precomputed:  # neighboring columns share cache lines
                candidates = candidates[np.lexsort((candidates, rng.permutation(n)[candidates // LANES]))]
            while left >= 1 and (gain := _sweep(swaps, candidates, last, solution.deadline)):
                left, gained = left - len(candidates), gained + gain
                candidates = np.sort((-last).argsort(kind="stable")[:count])
        after = rows.assign(swaps.centers).inertia
        return solution._replace(centers=swaps.centers, inertia=after) if after < before else solution


pam = SwapMedoids("Swaps rows for medoids, until a pass over all rows gains little.", 3e-3, 4e9)
long_pam = SwapMedoids("The same, until no swap gains.", 0.0, math.inf)
