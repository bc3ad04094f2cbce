"""What the checks share."""

from typing import Any

import numpy as np

from kmeansjit.contracts import Floats


def require(holds: Any, claim: str) -> None:
    if not np.all(holds):
        raise AssertionError(claim)


def skewed_groups(n: int = 400, d: int = 5) -> Floats:
    """Positive numbers in overlapping groups, skewed so that mean, median and mode differ, with many repeats."""
    rng = np.random.default_rng(0)
    groups = rng.uniform(1, 12, (6, d))[rng.integers(6, size=n)]
    return np.round(groups) + np.round(2 * rng.exponential(1.5, (n, d))) / 2
