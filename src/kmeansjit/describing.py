"""A table that explains a clustering."""

from typing import TYPE_CHECKING, Any

import numpy as np

from kmeansjit.contracts import Floats, Rows
from kmeansjit.data.categories import category_mask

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


def _lists(result: Any) -> tuple[Any, ...]:
    return result.metric.categories or (None,) * result.centers.shape[1]


def value_of(result: Any, j: int, f: int) -> Any:
    """A center's feature, as the table had it. A category that the table lacks is None."""
    if (known := _lists(result)[f]) is None:
        return result.centers[j, f]
    return known[code] if 0 <= (code := round(float(result.centers[j, f]))) < len(known) else None


def contrasts(result: Any) -> Floats:
    """(k, d): how many standard deviations each center is from the overall mean.

    For a category, it is the share of the weight that is in clusters whose centers have another value.
    """
    shares, centers = result.weights if result.weights.any() else np.ones(len(result.centers)), result.centers
    gaps = centers - np.average(centers, axis=0, weights=shares)
    if len(result.scales):
        scales = np.maximum(result.scales, np.sqrt(np.average(gaps**2, axis=0, weights=shares)))
        gaps = np.where(scales > 1e-12 * np.abs(centers).max(axis=0), gaps, 0) / np.where(scales > 0, scales, 1)
    for f in np.flatnonzero(category_mask(result.metric)):
        groups = np.unique(centers[:, f], return_inverse=True)[1]
        gaps[:, f] = (totals := np.bincount(groups, shares)).sum() - totals[groups]
        gaps[:, f] /= totals.sum()
    return gaps


def _traits(result: Any) -> list[str]:
    """The features that set each center most apart."""
    names, lists, traits = names_of(result), _lists(result), []

    def trait(j: int, f: int, gap: float) -> str:
        if lists[f] is None:
            return f"{'high' if gap > 0 else 'low'} {names[f]}"
        return f"{names[f]} {value_of(result, j, f)}"

    for j, own in enumerate(contrasts(result)):
        strongest = np.argsort(-np.abs(own), kind="stable")[:_MOST_TRAITS]
        named = [f for f in strongest if own[f] and abs(own[f]) >= _LEAST_TRAIT * abs(own[strongest[0]])]
        traits.append(", ".join(trait(j, f, own[f]) for f in named))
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
    facts |= {} if result.medoids is None else {"medoid": result.medoids}
    if result.metric.precomputed:
        return pd.DataFrame(facts).rename_axis("cluster")
    facts["set apart by"], names = _traits(result), names_of(result)
    own = pd.DataFrame({f"cluster {name}" if name in names else name: column for name, column in facts.items()})
    centers = pd.DataFrame(result.centers)
    for f in np.flatnonzero(category_mask(result.metric)).tolist():
        centers[f] = [value_of(result, j, f) for j in range(len(centers))]
    return pd.concat([own.iloc[:, :-1], centers.set_axis(names, axis=1), own.iloc[:, -1:]], axis=1).rename_axis(
        "cluster"
    )
