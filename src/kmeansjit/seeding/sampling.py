"""Samples that keep rare rows: how likely each row is to be drawn, and how to tell that a sample missed some.

A first sample goes by weight alone, which costs nothing, and misses small groups. Labeling all the rows shows whether
that mattered. If it did, the next sample favors the rows that the first one's centers serve badly.
"""

from typing import Any, NamedTuple

import numpy as np

from kmeansjit.contracts import Floats, Indices, Step

_STANDARD_ERRORS = 4
"""How far a cluster's mean cost may be above its sample's by chance, if costs deviate by about their mean."""


class Rates(NamedTuple):
    """A row is drawn ``weight * (by_cost * cost + by_cluster[label])`` times on average."""

    by_cost: float
    by_cluster: Floats


def sampling_rates(step: Step, total_weight: float, count: int) -> Rates:
    """The rates at which a back end's ``sample`` draws rows when it is given centers.

    A third of the draws go by cost, which finds far rows that have no center. A third are shared equally among the
    clusters, which keeps the small ones that have. The rest go by weight. These are the sensitivities of Bachem, Lucic
    and Krause, "Practical Coreset Constructions for Machine Learning" (2017).

    Parameters
    ----------
    step : Step
        The assignment of all rows to those centers.
    total_weight : float
        Of all rows.
    count : int
        The number of draws.

    Returns
    -------
    Rates

    Examples
    --------
    >>> import numpy as np
    >>> from kmeansjit import porting
    >>> from kmeansjit.contracts import Step
    >>> porting.sampling_rates(Step(50.0, False, np.array([10.0]), np.array([50.0])), 10.0, 30).by_cost
    0.2
    """
    cost, filled = float(step.costs.sum()), step.weights > 0
    shares = np.divide(1 / np.count_nonzero(filled), step.weights, out=np.zeros(len(filled)), where=filled)
    draws_each = count / (3 if cost > 0 else 2)
    return Rates(draws_each / cost if cost > 0 else 0.0, draws_each * (shares + 1 / total_weight))


def stratified_draws(running: Floats, count: int, rng: np.random.Generator) -> tuple[Indices, Indices]:
    """One draw from each equal stretch of the running chances: the rows drawn, and how often."""
    spots = (np.arange(count) + rng.random(count)) * (running[-1] / count)
    return np.unique(running.searchsorted(np.minimum(spots, np.nextafter(running[-1], 0)), "right"), return_counts=True)


def draw_at(rates: Floats, weights: Floats, rng: np.random.Generator) -> tuple[Indices, Floats]:
    """Rows, and the weights that they stand for. Empty ``weights`` mean ones.

    A row that is due one draw or more is taken for certain, and stands for itself.
    """
    chances = rates * weights if len(weights) else rates.copy()
    certain = np.flatnonzero(chances >= 1)
    own, chances[certain] = weights[certain] if len(weights) else np.ones(len(certain)), 0
    if not (total := float(np.cumsum(chances, out=chances)[-1])) > 0:
        return certain, own
    drawn, repeats = stratified_draws(chances, count := max(round(total), 1), rng)
    order = (rows := np.concatenate([certain, drawn])).argsort(kind="stable")
    return rows[order], np.concatenate([own, repeats * (total / count) / rates[drawn]])[order]


def unforeseen_cost(sampled: Step, sample_sizes: Any, whole: Step) -> Any:
    """What all the rows cost beyond what a sample of them led one to expect, summed over the clusters.

    A few rows say little of a costly cluster, so none answers for more than an average cluster's cost. The arrays
    may have a first axis of problems.
    """
    means = np.divide(sampled.costs, sampled.weights, out=np.zeros(sample_sizes.shape), where=sampled.weights > 0)
    expected = whole.weights * means * (1 + _STANDARD_ERRORS / np.sqrt(np.maximum(sample_sizes, 1)))
    most = sample_sizes * whole.costs.mean(axis=-1, keepdims=True)
    return np.maximum(whole.costs - np.minimum(expected, most), 0).sum(axis=-1)
