"""Exact k-means on SIMD kernels, open to any distance.

Start with ``kmeans``, or with ``KMeans`` in place of scikit-learn's. ``choose_k`` finds the number of clusters, and
``kmeans_many`` fits many small problems at once. ``hookimpl`` is pluggy's marker for a plugin's hooks; ``register``
shows it in use.

Examples
--------
>>> from kmeansjit import kmeans
>>> kmeans([[0.0, 0.0], [0.0, 2.0], [9.0, 9.0]], 2).labels.tolist()
[0, 0, 1]
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kmeansjit import metrics
from kmeansjit.analysis import Choice, choose_k, silhouette_samples, silhouette_score
from kmeansjit.api import FewDistinctRowsWarning, kmeans, kmeans_plusplus
from kmeansjit.builtin.plugin import hookimpl
from kmeansjit.builtin.stopping import TimeLimit
from kmeansjit.contracts import Metric, Seeder
from kmeansjit.data.categories import IdentifierWarning
from kmeansjit.many import kmeans_many
from kmeansjit.many_result import ManyResults, load
from kmeansjit.registry import register, unregister
from kmeansjit.result import Result

if TYPE_CHECKING:
    from kmeansjit.estimators import BisectingKMeans, KMeans, MiniBatchKMeans, k_means

__version__ = "0.1.0"
__all__ = [
    "BisectingKMeans",
    "Choice",
    "FewDistinctRowsWarning",
    "IdentifierWarning",
    "KMeans",
    "ManyResults",
    "Metric",
    "MiniBatchKMeans",
    "Result",
    "Seeder",
    "TimeLimit",
    "choose_k",
    "hookimpl",
    "k_means",
    "kmeans",
    "kmeans_many",
    "kmeans_plusplus",
    "load",
    "metrics",
    "register",
    "silhouette_samples",
    "silhouette_score",
    "unregister",
]

for _pickled in Choice, ManyResults, Result, TimeLimit:  # so that pickles name them by their public home
    _pickled.__module__ = __name__


def __getattr__(name: str) -> Any:
    """The estimators load on first use, because they import scikit-learn, and so does ``plot``, for matplotlib."""
    if name == "plot":
        return import_module("kmeansjit.plot")
    if name in __all__:
        return getattr(import_module("kmeansjit.estimators"), name)
    raise AttributeError(f"module 'kmeansjit' has no attribute {name!r}")
