"""Center rules."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from kmeansjit.backends.block import AssignedBlock
from kmeansjit.builtin import minimizers
from kmeansjit.compiler import interruptibly
from kmeansjit.compiler.authored import center_function, explained, routine
from kmeansjit.compiler.buffers import frozen, sealed
from kmeansjit.contracts import Block, CenterRule, Floats, Metric
from kmeansjit.contracts.metric import arity
from kmeansjit.data.table import NOTHING
from kmeansjit.update.sums import normalize_means, overshoot_means

type Means = tuple[Floats, Floats]

MEDOID_CANDIDATES = 1024
"""It keeps an update's time linear in the rows."""


class Mean(CenterRule[Means]):
    def accumulate(self, block: Block, centers: Floats) -> Means:
        return block.means()

    def merge(self, left: Means, right: Means) -> Means:
        weights = left[1] + right[1]
        share = np.divide(right[1], weights, out=np.zeros_like(weights), where=weights > 0)[:, None]
        return np.where(share == 1, right[0], left[0] + share * (right[0] - left[0])), weights

    def finish(self, summary: Means, centers: Floats) -> Floats:
        return summary[0]

    def skipping_gaps(self, metric: Metric) -> CenterRule[Any]:
        if type(self) is not Mean:
            return super().skipping_gaps(metric)
        rule = _for_gaps(minimizers.present_mean, False)
        return _PresentMean(rule.function) if metric.is_euclidean else rule

    def overshoot(self, before: Floats, after: Floats, stride: float) -> Floats:
        if type(self) not in {Mean, NormalizedMean}:  # a subclass may constrain its centers
            return after
        before, after = (frozen(np.ascontiguousarray(one, float)) for one in (before, after))
        overshoot_means.each(len(after), 10 + 2 * after.shape[1], before, after, stride, out := np.empty(after.shape))
        return self.finish((sealed(out), NOTHING), after)


@dataclass(frozen=True)
class NormalizedMean(Mean):
    """On a sphere. Where rows cancel out, every direction costs the same, and the center stays."""

    radius: float = 1.0

    def finish(self, summary: Means, centers: Floats) -> Floats:
        means, centers = (frozen(np.ascontiguousarray(one, float)) for one in (summary[0], centers))
        normalize_means.each(len(means), 20 + means.shape[1], means, centers, self.radius, out := np.empty(means.shape))
        return sealed(out)


class _WholeClusters(CenterRule[Floats]):
    needs_whole_clusters = True

    def finish(self, summary: Floats, centers: Floats) -> Floats:
        return summary


class Median(_WholeClusters):
    """The center rule of ``manhattan``: each feature's weighted median, from a block's ``medians()``.

    Examples
    --------
    >>> from kmeansjit import Result, porting
    >>> isinstance(Result.from_centers([[0.0]], "manhattan").metric.center, porting.Median)
    True
    """

    def accumulate(self, block: Block, centers: Floats) -> Floats:
        return block.medians()

    def skipping_gaps(self, metric: Metric) -> CenterRule[Any]:
        return self


class Medoid(_WholeClusters):
    """The member of least total cost. In a large cluster, it is sought among those nearest the last one."""

    def accumulate(self, block: Block, centers: Floats) -> Floats:
        def medoid(rows: Floats, weights: Floats, center: Floats) -> Floats:
            candidates = rows
            if len(rows) > MEDOID_CANDIDATES:
                candidates = rows[block.costs_to(rows, center).argpartition(MEDOID_CANDIDATES)[:MEDOID_CANDIDATES]]
            totals = block.total_costs(rows, weights, candidates)
            best = candidates[totals <= totals.min() * (1 + 1e-12)]
            return best[np.lexsort(best.T)[0]]

        return block.map_clusters(medoid, centers)


@dataclass(frozen=True, eq=False)
class Compiled(_WholeClusters):
    """``function(rows, weights[, current[, params]])``, compiled."""

    function: Callable[..., Any]

    @property
    def compares_codes(self) -> bool:  # type: ignore[override]
        return self.function is minimizers.mode

    def skipping_gaps(self, metric: Metric) -> CenterRule[Any]:
        if self.function in {minimizers.geometric_median, minimizers.least_power}:
            return super().skipping_gaps(metric)
        return _for_gaps(self.function, np.ndim(metric.center_params) == 2)

    @property
    def is_authored(self) -> bool:
        return getattr(self.function, "__module__", "") != minimizers.__name__

    def by_address(self, metric: Metric) -> tuple[tuple[int, Any], Floats]:
        """What ``center_function`` gives, and the parameters to call that with."""
        given, n_args = metric.center_params, arity(self.function)
        params = np.array(0 if given is None else given, float, order="C", ndmin=1)
        if n_args > 3 + (given is not None):
            return (0, None), params
        return center_function(self.function, n_args, params, self.is_authored), params

    def accumulate(self, block: Block, centers: Floats) -> Floats:
        if isinstance(block, AssignedBlock):
            function, values = self.by_address(block.metric)
            if function[0]:
                found = block.call_on_clusters(function, values, centers, self.is_authored)
                if np.isfinite(found).all():
                    return found
        return self._from_python(block, centers)

    def _from_python(self, block: Block, centers: Floats) -> Floats:
        """Slower, but it can say what went wrong."""
        compiled = routine(self.function, checked=self.is_authored)
        name, params = self.function.__name__, block.metric.center_params
        extra = () if params is None else (np.array(params, float, order="C", ndmin=1),)

        def center(*given: Floats) -> Floats:
            with explained(self.function):
                try:
                    found = np.asarray(compiled(*(*given, *extra)[: arity(self.function)]), float)
                except (ArithmeticError, AssertionError, LookupError, RuntimeError, ValueError) as error:
                    raise ValueError(f"the center function {name!r} raised {error!r}") from error
            if found.shape != centers.shape[1:] or not np.isfinite(found).all():
                raise ValueError(f"the center function {name!r} must return {centers.shape[1]} finite numbers: {found}")
            return found

        return interruptibly(partial(block.map_clusters, center, centers))


class _PresentMean(Compiled):
    """Under a Euclidean metric. The driver needs no copy of each cluster for it."""

    def accumulate(self, block: Block, centers: Floats) -> Floats:
        assert isinstance(block, AssignedBlock)
        return block.present_means(centers)

    def overshoot(self, before: Floats, after: Floats, stride: float) -> Floats:
        return Mean().overshoot(before, after, stride)


@lru_cache(64)
def _for_gaps(function: Callable[..., Any], matrix: bool) -> Compiled:
    return Compiled(minimizers.with_nan_for_gaps(function, arity(function), matrix))


CENTER_RULES: dict[str, CenterRule[Any]] = {
    "mean": Mean(),
    "normalized_mean": NormalizedMean(),
    "median": Median(),
    "geometric_median": Compiled(minimizers.geometric_median),
    "mode": Compiled(minimizers.mode),
    "medoid": Medoid(),
}


def center_rule(center: Any) -> Any:
    """The rule that a metric's ``center`` stands for. An unknown name is returned as it is."""
    if isinstance(center, str):
        return CENTER_RULES.get(center, center)
    return center if isinstance(center, CenterRule) else Compiled(center)
