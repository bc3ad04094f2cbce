"""A table that explains a clustering."""

from typing import TYPE_CHECKING, Any

import numpy as np

from kmeansjit.contracts import Floats, Rows

if TYPE_CHECKING:
    import pandas as pd

_SCALE_ROWS = 256
"""Enough to know a standard deviation to about 5%."""
_MOST_TRAITS, _LEAST_TRAIT = 3, 0.5
"""A trait is named if it is at least this share of the cluster's strongest."""


def feature_scales(rows: Rows) -> Floats:
    count = min(rows.n_rows, _SCALE_ROWS)
    sample = rows.metric.decoded(rows.take(np.arange(0, count * rows.n_rows, rows.n_rows) // count))
    sample = np.require(sample, float, ["O", "W"])  # a back end may have lent its own memory
    sample -= np.add.reduce(sample) / count
    return np.sqrt(np.einsum("ij,ij->j", sample, sample) / count)


def names_of(result: Any) -> list[str]:
    return list(result.feature_names or (f"x{f}" for f in range(result.centers.shape[1])))


def _traits(result: Any) -> list[str]:
    """The features in which each center is most standard deviations from the overall mean."""
    shares, names = result.weights if result.weights.any() else None, names_of(result)
    gaps = result.centers - np.average(result.centers, axis=0, weights=shares)
    if len(result.scales):
        scales = np.maximum(result.scales, np.sqrt(np.average(gaps**2, axis=0, weights=shares)))
        gaps = np.where(scales > 1e-12 * np.abs(result.centers).max(axis=0), gaps, 0) / np.where(scales > 0, scales, 1)
    traits = []
    for own in gaps:
        strongest = np.argsort(-np.abs(own), kind="stable")[:_MOST_TRAITS]
        named = [f for f in strongest if own[f] and abs(own[f]) >= _LEAST_TRAIT * abs(own[strongest[0]])]
        traits.append(", ".join(f"{'high' if own[f] > 0 else 'low'} {names[f]}" for f in named))
    return traits


def table(result: Any) -> pd.DataFrame:
    """Spread is a row's mean cost, or the root of that where costs are squared distances."""
    try:
        import pandas as pd
    except ImportError as error:
        raise ImportError('describe() needs pandas: pip install "kmeansjit[pandas]"') from error
    with np.errstate(invalid="ignore"):
        spread, share = result.inertias / result.weights, result.weights / result.weights.sum()
    squared = result.metric.is_euclidean and not result.metric.unit_rows
    facts = {"size": result.sizes, "share": share, "spread": np.sqrt(spread) if squared else spread}
    facts["set apart by"], names = _traits(result), names_of(result)
    own = pd.DataFrame({f"cluster {name}" if name in names else name: column for name, column in facts.items()})
    centers = pd.DataFrame(result.centers, columns=names)
    return pd.concat([own.iloc[:, :3], centers, own.iloc[:, 3:]], axis=1).rename_axis("cluster")
