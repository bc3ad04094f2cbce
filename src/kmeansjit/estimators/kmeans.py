"""``KMeans`` and ``k_means``."""

from collections.abc import Sequence
from typing import Any, Self

from sklearn.exceptions import ConvergenceWarning

from kmeansjit import options
from kmeansjit.documenting import documented
from kmeansjit.estimators.base import CentersEstimator, with_fitted_attributes
from kmeansjit.options import DEFAULT_TOL, Options
from kmeansjit.result import Result
from kmeansjit.shortcut import fit_kmeans


@documented
@with_fitted_attributes
class KMeans(CentersEstimator):
    """k-means with scikit-learn's interface. It is the fit that ``kmeansjit.kmeans`` makes.

    Parameters
    ----------
    {shared}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from kmeansjit import KMeans
    >>> model = KMeans(2).fit([[0.0, 0.0], [0.0, 2.0], [9.0, 9.0]])
    >>> model.cluster_centers_.tolist(), model.predict([[8.0, 7.0]]).tolist()
    ([[0.0, 1.0], [9.0, 9.0]], [1])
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
    @documented
    def from_centers(cls, centers: Any, metric: Any = "euclidean") -> Self:
        """Make a model that predicts without fitting.

        Parameters
        ----------
        {shared}
        centers : array-like of shape (k, d)
            A DataFrame's column names become the feature names.

        Returns
        -------
        KMeans
        """
        result = Result.from_centers(centers, metric)
        model = cls(len(result.centers), metric=metric, init=result.centers)
        model._keep(result)
        return model

    @documented
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of ``X``.

        Parameters
        ----------
        {shared}

        Returns
        -------
        self
        """
        if self.refine is None or options.is_auto(self.refine):
            self._warn_of_unused_restarts()
        self._keep(fit_kmeans(X, sample_weight, Options.of(vars(self)), ConvergenceWarning))
        return self


@documented
def k_means(
    X: Any, n_clusters: int, *, sample_weight: Any = None, return_n_iter: bool = False, **others: Any
) -> tuple[Any, ...]:
    """Cluster rows, with the signature of scikit-learn's function.

    Parameters
    ----------
    {shared}
    return_n_iter : bool
        Whether to return the number of iterations too.
    **others : dict
        The parameters of ``KMeans``.

    Returns
    -------
    tuple
        ``(centers, labels, inertia)``, and ``n_iter`` on request.

    Examples
    --------
    >>> from kmeansjit import k_means
    >>> centers, labels, inertia = k_means([[0.0, 0.0], [0.0, 2.0], [9.0, 9.0]], 2)
    >>> labels.tolist(), inertia
    ([0, 0, 1], 2.0)
    """
    model = KMeans(n_clusters, **others).fit(X, sample_weight=sample_weight)
    return (model.cluster_centers_, model.labels_, model.inertia_, model.n_iter_)[: 4 if return_n_iter else 3]
