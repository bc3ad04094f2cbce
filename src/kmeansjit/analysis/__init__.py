"""Judging a clustering, and choosing how many clusters."""

from kmeansjit.analysis.choosing import Choice, choose_k
from kmeansjit.analysis.silhouette import silhouette_samples, silhouette_score

__all__ = ["Choice", "choose_k", "silhouette_samples", "silhouette_score"]
