"""Engines that run the ``grouped`` engine's kernel afresh in each assignment, with first bounds of their own."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit.assign.engine import Engine, Job
from kmeansjit.assign.grouped import BLOCK, EXACT, SCORED, TIED, Pass, faster_scorer
from kmeansjit.assign.layout import Layout
from kmeansjit.assign.panels import PanelSet, row_codes
from kmeansjit.assign.scorers import FLOATS, Scorer
from kmeansjit.assign.screened import INT8
from kmeansjit.compiler import LANES, Op
from kmeansjit.compiler.buffers import ceil_div
from kmeansjit.contracts import Indices
from kmeansjit.costs import Centers, CompiledMetric
from kmeansjit.data.table import dense

_TRIED_BLOCKS, _TRIED_SHARE = 8, 64
"""At most so many blocks, and one in so many, go first to show whether bytes are fine enough for these rows."""


class StatelessEngine(Engine):
    """A group has ``group_panels`` panels. ``members`` lists the centers panel by panel."""

    opening_ops: tuple[Op, Op]
    group_panels = 1
    members: Indices
    scored_share = 0.0
    """Of the panels, in the trial."""
    _scorer: Scorer | None = None

    def __init__(self, layout: Layout, compiled: CompiledMetric, k: int) -> None:
        super().__init__(layout, compiled, k)
        self.group_of = np.zeros(k, np.int32)

    @classmethod
    def layout_for(cls, rows: Layout) -> Layout:
        return rows.deduplicated(build=False)

    @abstractmethod
    def opening(self, n_workers: int) -> Any:
        """What ``opening_ops`` read."""

    def place(self, members: Indices) -> None:
        self.members, self.group_of[members] = members, np.arange(self.k) // (LANES * self.group_panels)

    def _run(self, scorer: Scorer, centers: Centers, blocks: Indices) -> NDArray[Any]:
        self.scorer, panels = scorer, PanelSet(scorer, self.layout, self.compiled, self.k)
        panels.panels.members[: self.k] = self.members
        panels.fill(dense(centers.values))
        one = Pass(self.table, panels, self.group_panels, self.group_of, kept=False, repeated=False)
        codes = row_codes(scorer, one.n_workers * BLOCK, self.table.d)
        return one.run(codes, centers, self.labels, blocks, self.opening_ops, self.opening(one.n_workers))

    def _chosen_scorer(self, centers: Centers) -> Scorer:
        n_blocks, d = ceil_div(self.table.n, BLOCK), self.table.d
        count = min(ceil_div(n_blocks, _TRIED_SHARE), _TRIED_BLOCKS)
        scorer = INT8 if INT8.speed > 1 else FLOATS
        work = self._run(scorer, centers, np.arange(1, 2 * count, 2) * n_blocks // (2 * count))
        scored, exact = (work.sum(axis=0)[[SCORED, EXACT]] / min(count * BLOCK, self.table.n)).tolist()
        self.scored_share = scored / ceil_div(self.k, LANES)
        scorer, self._cycles = faster_scorer(scorer, d, scored, exact)
        return scorer

    def label(self, centers: Centers, blocks: Indices | None = None) -> NDArray[np.bool]:
        """The rows of these blocks, or all. Returns whether each block had a tie."""
        self._scorer = self._scorer or self._chosen_scorer(centers)
        blocks = np.arange(ceil_div(self.table.n, BLOCK)) if blocks is None else blocks
        return self._run(self._scorer, centers, blocks)[:, TIED] > 0 if len(blocks) else np.empty(0, bool)

    def revise(self, job: Job, age: int) -> None:
        job.counted[type(self)] = self._cycles
