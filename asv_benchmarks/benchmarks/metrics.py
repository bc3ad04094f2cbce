"""Each built-in metric, through the class that plugin authors use."""

from kmeansjit import metrics
from kmeansjit.testing import MetricBenchmark

from .common import scaled

_METRICS = {name: name for name in ("euclidean", "standardized", "mahalanobis", "cosine", "correlation", "haversine")}
_METRICS |= {name: name for name in ("manhattan", "geometric", "hamming", "kl")} | {"minkowski": metrics.minkowski(3)}

for _name, _metric in _METRICS.items():
    _settings = {"metric": _metric, "n_rows": scaled(20_000), "n_features": 2 if _name == "haversine" else 16}
    globals()[_name.title()] = type(_name.title(), (MetricBenchmark,), _settings | {"__module__": __name__})
