"""Center rules."""

from typing import Any

import numpy as np

from kmeansjit.contracts import Block, CenterRule, Floats

Means = tuple[Floats, Floats]

_NO_DIRECTION = 1e-12
"""Unit rows whose mean is shorter than this cancel out, but for rounding."""


class Mean(CenterRule[Means]):
    def accumulate(self, block: Block, centers: Floats) -> Means:
        return block.means()

    def merge(self, left: Means, right: Means) -> Means:
        weights = left[1] + right[1]
        share = np.divide(right[1], weights, out=np.zeros_like(weights), where=weights > 0)[:, None]
        return np.where(share == 1, right[0], left[0] + share * (right[0] - left[0])), weights

    def finish(self, summary: Means, centers: Floats) -> Floats:
        return summary[0]


class NormalizedMean(Mean):
    """Where rows cancel out, every direction costs the same, and the center stays."""

    def finish(self, summary: Means, centers: Floats) -> Floats:
        means = summary[0]
        lengths = np.sqrt(np.einsum("ij,ij->i", means, means))
        directions = means / np.maximum(lengths, _NO_DIRECTION)[:, None]
        directions[lengths < _NO_DIRECTION] = centers[lengths < _NO_DIRECTION]
        return np.asarray(directions)


class Median(CenterRule[Floats]):
    needs_whole_clusters = True

    def accumulate(self, block: Block, centers: Floats) -> Floats:
        return block.medians()

    def finish(self, summary: Floats, centers: Floats) -> Floats:
        return summary


CENTER_RULES: dict[str, CenterRule[Any]] = {"mean": Mean(), "normalized_mean": NormalizedMean(), "median": Median()}
