"""Engines that hold centers in SIMD lanes and keep bounds for each row and group of centers."""

import numpy as np

from kmeansjit.contracts import Floats, Indices
from kmeansjit.engines import pricing
from kmeansjit.engines.buffers import aligned, ceil_div
from kmeansjit.engines.coding import PanelSet, row_codes, row_scratch
from kmeansjit.engines.engine import Effort, Engine
from kmeansjit.engines.layout import Layout
from kmeansjit.engines.measure import Measure
from kmeansjit.engines.tables import dense
from kmeansjit.kernels.groups import BLOCK, Bounds, Scratch, assign_blocks
from kmeansjit.kernels.scorers import BYTES, Scorer
from kmeansjit.kernels.simd import LANES
from kmeansjit.kernels.table import Centers
from kmeansjit.kernels.threads import workers_for

_FREE_GROUPS = 8
"""Bounds that every row may keep. It may keep one more for every two values that it stores."""


def _near_ones_together(centers: Floats, members: Indices) -> Indices:
    """Halve the centers along the line between two far ones, again and again, into whole panels."""
    if len(members) <= LANES:
        return members
    points = centers[members] - centers[members].mean(axis=0)
    axis = points[np.einsum("ij,ij->i", points, points).argsort()[len(points) * 9 // 10]]
    for _ in range(2):  # power iteration toward the direction of greatest spread
        axis = np.einsum("i,ij->j", np.sign(np.einsum("ij,j->i", points, axis)), points)
    members = members[np.einsum("ij,j->i", points, axis).argsort()]
    split = ceil_div(len(members), LANES) // 2 * LANES
    return np.concatenate([_near_ones_together(centers, half) for half in (members[:split], members[split:])])


class GroupedEngine(Engine):
    """Euclidean scores in float32, from dense or sparse rows."""

    def _scorer(self) -> Scorer:
        return self.measure.scorer

    def __init__(self, layout: Layout, measure: Measure, k: int) -> None:
        super().__init__(layout, measure, k)
        self._set = PanelSet(self._scorer(), layout, measure, k)
        self._last: Floats | None = None
        n_blocks, n_panels, width = ceil_div(self.table.n, BLOCK), ceil_div(k, LANES), self._set.width
        self._n_workers = workers = workers_for(self.table.n * n_panels * pricing.panel(width, 4))
        self._n_slots = n_blocks if layout.kept else workers
        group_panels = ceil_div(n_panels, _FREE_GROUPS + int(width) // 2) if layout.kept else n_panels
        n_bounded = n_blocks if layout.repeated else workers
        n_groups = ceil_div(n_panels, group_panels)
        self._bounds = Bounds(
            aligned((n_bounded, BLOCK), np.float32, zeroed=True),
            aligned((n_bounded, n_groups, BLOCK), np.float32),
            np.zeros(k, np.float32),
            np.zeros(n_groups, np.float32),
            np.zeros(k, np.int32),
            group_panels,
            cold=True,
            fresh=True,
            kept=layout.kept,
            repeated=layout.repeated,
        )
        self._scratch = Scratch(
            aligned((workers, 4, BLOCK + LANES), np.int32, zeroed=True),
            aligned((workers, 2, BLOCK), np.float32),
            aligned((workers, BLOCK), float),
            aligned((workers, BLOCK * n_panels, 3), np.intp),
            aligned((workers, BLOCK * n_panels, LANES), np.float32),
            self._set.raw_scores(workers),
            row_scratch(workers, self.table.d),
        )
        self._effort = np.empty((n_blocks, 2), np.intp)

    def _load(self, centers: Centers) -> None:
        if self._last is None:
            members: Indices = np.arange(self.k)
            if self.layout.kept and not self.measure.sparse:
                members = _near_ones_together(centers.values.astype(float, copy=False), members)
            self._bounds.group_of[members] = np.arange(self.k) // (LANES * self._bounds.group_panels)
            self._set.fill(dense(centers.values), members)
        else:
            self.measure.drift(self._last, centers.values, self._set.panels, self._bounds.drift)
            self._bounds.group_drift[:] = 0
            np.maximum.at(self._bounds.group_drift, self._bounds.group_of, self._bounds.drift)
            self._set.fill(dense(centers.values))

    def assign(self, centers: Centers) -> None:
        scorer, measure, layout = self._set.scorer, self.measure, self.layout
        self._load(centers)
        bounds = self._bounds._replace(cold=self._last is None, fresh=scorer not in layout.forms or not layout.kept)
        codes = layout.form(scorer, lambda: row_codes(scorer, self._n_slots * BLOCK, self.table.d, self._set.dtype))
        assign_blocks.using(scorer.encode_row, scorer.score, scorer.floor, measure.row_cost, measure.prefetch)(
            len(self._effort), self._n_workers, self.table, codes, centers, self._set.panels, bounds, self._scratch,
            self.labels, self._effort,
        )  # fmt: skip
        self._last = centers.values

    def effort(self) -> Effort:
        scored, settled = (np.add.reduce(self._effort) / self.table.n).tolist()
        return Effort(scored / len(self._set.panels.words), settled)

    def renumber(self, order: Indices, rank: Indices) -> None:
        members = self._set.panels.members[: self.k]
        members[:] = rank[members]
        self._bounds.group_of[:] = self._bounds.group_of[order]
        self._last = None if self._last is None else self._last[order]


class ScreenedEngine(GroupedEngine):
    """Euclidean scores from 8-bit codes."""

    def _scorer(self) -> Scorer:
        return BYTES
