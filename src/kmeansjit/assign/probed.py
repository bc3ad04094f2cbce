"""The ``probed`` engine: near centers, not always the nearest, on which a draft of thousands of centers trains.

As in an inverted-file index, a row meets only the few groups of centers whose middles are nearest. It also meets its
last center's group, so that the inertia never rises.
"""

import math
from typing import NamedTuple

import numpy as np

from kmeansjit.assign.grouped import BLOCK, Block, Bounds, keep_all
from kmeansjit.assign.grouping import near_ones_together
from kmeansjit.assign.panels import PanelSet
from kmeansjit.assign.quantize import Codes
from kmeansjit.assign.scorers import Panels, Strip, low_threshold
from kmeansjit.assign.stateless import StatelessEngine
from kmeansjit.compiler import LANES, STRIP, Array, Op, helper, simd
from kmeansjit.compiler.buffers import aligned, ceil_div, padded_range
from kmeansjit.costs import Centers
from kmeansjit.data.subsets import gathered
from kmeansjit.data.table import Dense, dense

PROBED_CLUSTERS = 768
"""With fewer, a row would meet over a quarter of the centers anyway."""
_PROBES = 4
"""From a two-level start on token embeddings, they found the nearest center for 83% of the rows, and then for 97%."""


class Middles(NamedTuple):
    """``panels`` has each group's mean center. ``scores`` (workers, STRIP, padded groups) and ``raw`` are scratch."""

    panels: Panels
    scores: Array
    raw: Array
    everyone: Array
    warm: bool


@helper
def _open(
    score: Op, lower_bound: Op, table: Dense, codes: Codes, middles: Middles, bounds: Bounds, worker: int, block: Block
) -> None:
    panels, scores, width = middles.panels, middles.scores[worker], middles.scores.shape[2]
    simd.fill(block.lower, np.inf)
    for at in range(0, block.size, STRIP):
        strip = Strip(block.first + at, worker * BLOCK + at, middles.everyone, 0, min(STRIP, block.size - at))
        for p in range(len(panels.words)):
            lower = lower_bound(score(table, codes, strip, panels, p, middles.raw[worker]), codes, strip, panels, p)
            simd.store(scores, simd.spaced(p * LANES, width, STRIP), lower)
        for r in range(at, at + strip.size):
            limit = low_threshold(scores[r - at], _PROBES)
            for first in range(0, width, LANES):
                near = simd.bits(simd.load(scores, (r - at) * width + first, LANES) <= limit)
                while near:
                    g, near = min(first + simd.lowest_bit(near), len(block.lower) - 1), near & near - 1
                    block.lower[g, r], block.home[r] = 0, g
            if middles.warm:
                block.home[r] = bounds.group_of[max(block.labels[r], 0)]


class ProbedEngine(StatelessEngine):
    """Groups grow as the root of k, and so does a row's work."""

    opening_ops, replaceable = (_open, keep_all), False
    _warm = False

    def opening(self, n_workers: int) -> Middles:
        middles = PanelSet(self.scorer, self.layout, self.compiled, len(self._middles))
        middles.panels.members[: len(self._middles)] = np.arange(len(self._middles))
        middles.fill(dense(self._middles))
        scores = aligned((n_workers, STRIP, middles.panels.members.size), np.float32)
        return Middles(middles.panels, scores, middles.raw_scores(n_workers), padded_range(STRIP), self._warm)

    def assign(self, centers: Centers) -> None:
        self.group_panels = ceil_div(math.isqrt(self.k), 2 * LANES)
        self.place(near_ones_together(centers.values))
        size = LANES * self.group_panels
        grouped = gathered(centers.values, np.pad(self.members, (0, -self.k % size), "edge"))
        self._middles = grouped.reshape(-1, size, self.table.d).mean(axis=1)
        self.label(centers)
        self._warm = True
