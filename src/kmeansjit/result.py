"""What a fit returns."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit.backends.labeling import Labeler
from kmeansjit.contracts import Floats, Indices, Metric, Rows, Step, Tree
from kmeansjit.driver import Iteration, Run
from kmeansjit.kernels.threads import ThreadLimit


@dataclass(frozen=True, eq=False)
class Result:
    """A clustering. ``labels``, ``inertia`` and ``sizes`` all belong to ``centers``.

    Attributes:
        centers: (k, d); float32 for float32 input, otherwise float64.
        labels: each row's nearest center.
        inertia: the weighted sum of the rows' costs.
        sizes: how many rows have each label.
        weights: each cluster's summed sample weight.
        n_iter: iterations of the last run over all rows.
        converged: False if ``max_iter`` or a time limit ended that run.
        stopped_by: the name of the rule that ended it.
        history: one ``Iteration`` for each of its iterations.
        costs: each row's unweighted cost to its center, if ``keep_costs`` asked for them.
        tree: for a bisecting fit, the tree that rows descend to their labels.
    """

    centers: NDArray[np.floating[Any]] = field(repr=False)
    labels: Indices = field(repr=False)
    inertia: float
    sizes: Indices
    weights: Floats = field(repr=False)
    n_iter: int
    converged: bool
    stopped_by: str
    history: list[Iteration] = field(repr=False)
    costs: Floats | None = field(repr=False)
    metric: Metric = field(repr=False)
    n_threads: int | None = field(repr=False)
    tree: Tree | None = field(default=None, repr=False)

    @cached_property
    def _labeler(self) -> Labeler:
        return Labeler(self.metric, self.tree)

    def predict(self, X: Any) -> Indices:
        """Each row's nearest center."""
        with ThreadLimit(self.n_threads):
            return self._labeler.labels(X, self.centers)

    def transform(self, X: Any) -> NDArray[np.floating[Any]]:
        """(n, k): each row's distance to each center."""
        with ThreadLimit(self.n_threads):
            return self._labeler.distances(X, self.centers)

    def score(self, X: Any, sample_weight: Any = None) -> float:
        """The inertia of these rows, negated so that higher is better."""
        with ThreadLimit(self.n_threads):
            return -self._labeler.labels_and_inertia(X, self.centers, sample_weight)[1]


def result_of(rows: Rows, run: Run, step: Step, keep_costs: bool, n_threads: int | None) -> Result:
    """``step`` is the assignment of the rows to the run's centers."""
    return Result(
        centers=run.centers.astype(rows.dtype),
        labels=rows.labels(run.centers),
        inertia=step.inertia,
        sizes=rows.sizes(run.centers),
        weights=step.weights.copy(),
        n_iter=len(run.history),
        converged=run.converged,
        stopped_by=run.stopped_by,
        history=run.history,
        costs=rows.costs(run.centers) if keep_costs else None,
        metric=rows.metric,
        n_threads=n_threads,
    )
