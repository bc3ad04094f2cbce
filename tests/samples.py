"""Generated data, plain and hard."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

ENGINES = ["direct", "dense", "boxed", "bounded", "narrow", "grouped", "screened", "pruned"]


def engine_name(kind):
    return kind.__name__.removesuffix("Engine").lower()


def column(*values, dtype=np.float64):
    return np.array(values, dtype)[:, None]


def blobs(n, d, groups, spread=0.3, seed=0, dtype=np.float64):
    rng = np.random.default_rng(seed)
    return (4 * rng.normal(size=(groups, d))[rng.integers(groups, size=n)] + spread * rng.normal(size=(n, d))).astype(
        dtype
    )


def _one_huge_feature(rng, shape):
    X = rng.normal(size=shape)
    X[:, 0] *= 1e6
    return X


KINDS = {
    "noise": lambda rng, shape: rng.normal(size=shape),
    "blobs": lambda rng, shape: blobs(*shape, 7, seed=rng),
    "ties": lambda rng, shape: rng.integers(3, size=shape),
    "far from the origin": lambda rng, shape: 1e6 + rng.integers(64, size=shape) / 8,
    "far tight groups": lambda rng, shape: rng.normal(size=shape) + 1e5 * rng.integers(3, size=(shape[0], 1)),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
    "one huge feature": _one_huge_feature,
    "huge": lambda rng, shape: rng.normal(size=shape) * 1e30,
    "tiny": lambda rng, shape: rng.normal(size=shape) * 1e-30,
}


class Problem(NamedTuple):
    X: np.ndarray
    start: np.ndarray
    weights: np.ndarray | None

    @property
    def k(self):
        return len(self.start)


@st.composite
def problems(draw, dtype=None, kinds=tuple(KINDS), most_rows=700):
    """Sizes fall on both sides of every tile, panel, block and chunk boundary."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, d = draw(st.integers(1, most_rows)), draw(st.sampled_from([1, 2, 3, 4, 5, 8, 15, 16, 17, 33, 70]))
    dtype = dtype or draw(st.sampled_from([np.float32, np.float64]))
    X = KINDS[draw(st.sampled_from(kinds))](rng, (n, d)).astype(dtype)
    start = X[rng.choice(n, draw(st.integers(1, min(n, 75))), replace=draw(st.booleans()))]
    weights = rng.integers(4, size=n) + (np.arange(n) == 0) if draw(st.booleans()) else None
    return Problem(X, start, weights)
