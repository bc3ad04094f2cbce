"""Greedy k-means++ in compiled code: draw a few rows, find what each would save, and add the best."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from kmeansjit.compiler import Array, Op, helper
from kmeansjit.contracts import Indices
from kmeansjit.seeding.nearest import KeptCoverage

_LONGEST_CALL = 1e8
"""Cycles after which a kernel returns, so that Ctrl-C is heard."""


class Greedy(NamedTuple):
    """Step ``s`` draws with ``uniforms[s]``, and leaves the row that it adds in ``chosen[s]``. The rest is scratch:
    the rows ``drawn``, ``running`` masses, and ``gains`` by item of a pass and by drawn row."""

    uniforms: Array
    chosen: Array
    drawn: Array
    running: Array
    gains: Array


@helper
def take_greedy_steps(draw: Op, cover: Op, state: Any, greedy: Greedy) -> None:
    """``draw(state, greedy, step)`` fills ``drawn``. ``cover(state, greedy, best)`` adds that one of them, or for -1
    fills the first ``gains`` and counts them. A step that finds no cost left chooses -1, and is the last."""
    n_trials, gains = len(greedy.drawn), greedy.gains
    for step in range(len(greedy.chosen)):
        draw(state, greedy, step)
        if greedy.drawn[0] < 0:
            greedy.chosen[step] = -1
            return
        best = 0
        for commit in range(n_trials == 1, 2):
            n_items = cover(state, greedy, best if commit else -1)
            most = -1.0
            for p in range(0 if commit else n_trials):
                total = 0.0
                for item in range(n_items):
                    total += gains[item, p]
                if total > most:
                    most, best = total, p
        greedy.chosen[step] = greedy.drawn[best]


class GreedyCoverage(KeptCoverage):
    """Takes many greedy steps in one call, whose passes a team shares."""

    _n_items: int
    _spare_uniforms = 0
    """Those that a step takes, beyond one for each trial."""

    @abstractmethod
    def _cycles(self, count: int) -> float:
        """For a pass with this many candidates, for which it also makes room."""

    @abstractmethod
    def _take_steps(self, greedy: Greedy, cycles: float) -> None: ...

    def add_best(self, n_trials: int, most: int, rng: np.random.Generator) -> Indices:
        if self._compiled.whole_rows:  # one step may take minutes, and a team's leader cannot pause
            return super().add_best(n_trials, most, rng)
        count = min(most, 1 + int(_LONGEST_CALL / (cycles := self._cycles(n_trials))))
        chosen, uniforms = np.full(count, -1), rng.random((count, n_trials + self._spare_uniforms))
        gains = np.empty((self._n_items, n_trials))
        self._take_steps(Greedy(uniforms, chosen, np.empty(n_trials, np.intp), self._running, gains), cycles)
        self._n_added += count
        return self._input_rows(chosen[chosen >= 0])
