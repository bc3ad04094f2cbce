"""``KMeans`` and ``k_means``."""

from collections.abc import Sequence
from typing import Any, Self

from sklearn.exceptions import ConvergenceWarning

from kmeansjit.estimators.base import CentersEstimator
from kmeansjit.options import DEFAULT_TOL, Options
from kmeansjit.result import Result
from kmeansjit.shortcut import fit_kmeans


class KMeans(CentersEstimator):
    """k-means with scikit-learn's interface. The parameters are those of ``kmeansjit.kmeans``.

    A fit sets ``cluster_centers_``, ``n_features_in_``, ``feature_names_in_`` (for named columns), and the other
    fields of a ``Result`` with a trailing underscore: ``labels_``, ``inertia_``, ``n_iter_``, ``converged_``, ...
    """

    fixed = None
    """For a model that was pickled without this parameter."""

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: Any = "euclidean",
        init: Any = "auto",
        stop: Any = "auto",
        refine: Any = "auto",
        effort: str = "standard",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = DEFAULT_TOL,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "auto",
        n_threads: int | None = None,
        trim: float = 0.0,
        nan_policy: str = "raise",
        size_min: int | Sequence[int] | None = None,
        size_max: int | Sequence[int] | None = None,
        memory_limit: int | None = None,
        keep_costs: bool = False,
        keep_centers: bool = False,
        fixed: Any = None,
    ) -> None:
        self._set_parameters(locals())

    @classmethod
    def from_centers(cls, centers: Any, metric: Any = "euclidean") -> Self:
        """A model that predicts without fitting. A DataFrame's column names become its feature names."""
        result = Result.from_centers(centers, metric)
        model = cls(len(result.centers), metric=metric, init=result.centers)
        model._keep(result)
        return model

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of ``X``. ``y`` is ignored."""
        self._keep(fit_kmeans(X, sample_weight, Options.of(vars(self)), ConvergenceWarning))
        return self


def k_means(
    X: Any, n_clusters: int, *, sample_weight: Any = None, return_n_iter: bool = False, **options: Any
) -> tuple[Any, ...]:
    """scikit-learn's function: ``(centers, labels, inertia)``, and ``n_iter`` on request. Options as ``KMeans``."""
    model = KMeans(n_clusters, **options).fit(X, sample_weight=sample_weight)
    return (model.cluster_centers_, model.labels_, model.inertia_, model.n_iter_)[: 4 if return_n_iter else 3]
