"""The ``Coverage`` contract. Greedy k-means++ runs to its end without waiting for the device."""

from typing import Any

import numpy as np

from kmeansjit import porting
from kmeansjit.contracts import Coverage, Floats, Indices
from kmeansjit_cuda.assigner import tile_blocks, transposed
from kmeansjit_cuda.dataset import Dataset
from kmeansjit_cuda.drawing import greatest
from kmeansjit_cuda.kernels.coverage import (
    ALL,
    BEST,
    KEEP,
    UNCHANGED,
    WARP_ROWS,
    Ledger,
    choose_candidates,
    cover_tiles,
)
from kmeansjit_cuda.kernels.tiles import NARROW
from kmeansjit_cuda.runtime.buffers import NOTHING, Buffer, empty, upload
from kmeansjit_cuda.runtime.jit import constant

_NOBODY = NOTHING.viewed(0, dtype=np.int64)


class DeviceCoverage(Coverage):
    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._tiles = dataset, transposed(dataset.table, dataset.tile_scaling, dataset.real)
        (d, n), versions = self._tiles.shape, NARROW + 1
        self._ledger = Ledger(
            empty(versions, n, dtype=dataset.real),
            empty(versions, n // WARP_ROWS),
            empty(versions),
            empty(1, dtype=np.int64).fill(255),
            empty(NARROW, dtype=np.int64).fill(0),
            empty(1, d, NARROW, dtype=dataset.real),
        )

    def _choose(self, count: int, rule: int, spots: Buffer = NOTHING, chosen: Buffer = _NOBODY) -> None:
        choose_candidates(1, self._tiles, self._dataset.weights, self._ledger, count, rule, spots, chosen)

    def _cover(self, count: int, rule: int) -> None:
        dataset, tiles = self._dataset, self._tiles
        cover_tiles(
            tile_blocks(tiles),
            dataset.cost,
            constant(NARROW),
            tiles,
            dataset.n,
            dataset.weights,
            self._ledger,
            count,
            rule,
        )

    def _in_panels(self, indices: Indices, rule: int) -> Any:
        """Yields the size of each panel of these candidates, once the rule has been applied to it."""
        indices = porting.row_indices(indices, self._dataset.n)
        for at in range(0, len(indices), NARROW):
            count = len(own := indices[at : at + NARROW])
            self._ledger.candidates[:count].write(own)
            self._choose(0, KEEP)
            self._cover(count, rule)
            self._choose(count, rule)
            yield count

    def add(self, indices: Indices) -> None:
        list(self._in_panels(indices, ALL))

    def gains(self, indices: Indices) -> Floats:
        gains = [
            (sums := self._ledger.sums.read())[UNCHANGED] - sums[:count] for count in self._in_panels(indices, KEEP)
        ]
        return np.concatenate([[], *gains]) * self._dataset.tile_unit

    def draw(self, count: int, rng: np.random.Generator) -> Indices:
        self._ledger = self._ledger._replace(candidates=empty(max(count, NARROW), dtype=np.int64).fill(0))
        self._choose(0, KEEP, upload(rng.random(count)))
        return (drawn := self._ledger.candidates[:count].read())[drawn >= 0]

    def farthest(self) -> int:
        costs, current = self._ledger.costs, int(self._ledger.current.read()[0])
        places, _ = greatest(costs[current : current + 1].viewed(costs.shape[1]), 1)
        return int(places[0] if len(places) else self._ledger.candidates.read()[0])

    def add_best(self, n_trials: int, most: int, rng: np.random.Generator) -> Indices:
        if n_trials > NARROW:
            return super().add_best(n_trials, most, rng)
        spots, chosen = upload(rng.random(most * n_trials)), empty(most, dtype=np.int64)
        self._choose(0, KEEP, spots[:n_trials])
        for turn in range(most):
            self._cover(n_trials, BEST)
            self._choose(n_trials, BEST, spots[(turn + 1) * n_trials : (turn + 2) * n_trials], chosen[turn:])
        return (found := chosen.read())[found >= 0]
