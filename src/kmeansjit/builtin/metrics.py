"""Metrics."""

from kmeansjit.builtin.centers import CENTER_RULES
from kmeansjit.contracts import Metric


def absolute_gap(x: float, c: float) -> float:
    return abs(x - c)


def unchanged(cost: float) -> float:
    return cost


METRICS = {
    "euclidean": Metric(center=CENTER_RULES["mean"]),
    "cosine": Metric(center=CENTER_RULES["normalized_mean"], unit_rows=True),
    "manhattan": Metric(center=CENTER_RULES["median"], term=absolute_gap, to_distance=unchanged),
}
