"""Exact k-means on SIMD kernels, open to any distance."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kmeansjit.api import FewDistinctRowsWarning, kmeans, kmeans_plusplus
from kmeansjit.builtin.plugin import hookimpl
from kmeansjit.builtin.stopping import TimeLimit
from kmeansjit.contracts import Metric, Seeder
from kmeansjit.registry import register, unregister
from kmeansjit.result import Result

if TYPE_CHECKING:
    from kmeansjit.estimators import BisectingKMeans, KMeans, MiniBatchKMeans, k_means

__version__ = "0.1.0"
__all__ = [
    "BisectingKMeans",
    "FewDistinctRowsWarning",
    "KMeans",
    "Metric",
    "MiniBatchKMeans",
    "Result",
    "Seeder",
    "TimeLimit",
    "hookimpl",
    "k_means",
    "kmeans",
    "kmeans_plusplus",
    "register",
    "unregister",
]


def __getattr__(name: str) -> Any:
    """The estimators load on first use, because they import scikit-learn."""
    if name in __all__:
        return getattr(import_module("kmeansjit.estimators"), name)
    raise AttributeError(f"module 'kmeansjit' has no attribute {name!r}")
