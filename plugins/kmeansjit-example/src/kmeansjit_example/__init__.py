"""A metric, a seeder and a stopping rule."""

from typing import Any

import numpy as np

from kmeansjit import Metric, hookimpl
from kmeansjit.contracts import Floats, Progress, Rows, StoppingRule


def gap(x: float, c: float) -> float:
    """The distance along city blocks."""
    return abs(x - c)


def quantiles(rows: Rows, n_clusters: int, rng: np.random.Generator) -> Floats:
    """Rows spaced evenly along the feature that varies most."""
    sample = rows.take(rows.draw(50 * n_clusters, rng))
    ranked = sample[sample[:, sample.var(axis=0).argmax()].argsort()]
    return ranked[(2 * np.arange(n_clusters) + 1) * len(ranked) // (2 * n_clusters)]


def plateau(progress: Progress) -> bool:
    """An iteration gained less than 1%."""
    return progress.step.inertia >= 0.99 * progress.earlier_inertia


@hookimpl
def kmeansjit_metrics() -> dict[str, Metric]:
    return {"taxicab": Metric(term=gap, center="median")}


@hookimpl
def kmeansjit_seeders() -> dict[str, Any]:
    return {"quantiles": quantiles}


@hookimpl
def kmeansjit_stopping_rules() -> dict[str, StoppingRule]:
    return {"plateau": plateau}
