"""Pictures of a clustering. Each function draws on ``ax``, or on new axes, and takes a result or a fitted estimator."""

from typing import Any

import numpy as np

from kmeansjit.analysis import Choice, silhouette_samples
from kmeansjit.contracts import Floats, Indices
from kmeansjit.data.arrays import is_sparse
from kmeansjit.data.categories import Coded, category_mask, coded
from kmeansjit.data.frames import with_columns
from kmeansjit.describing import contrasts, names_of, value_of
from kmeansjit.documenting import documented
from kmeansjit.options import whole_number
from kmeansjit.result import Result, fingerprint

try:
    from matplotlib import colormaps, pyplot
    from matplotlib.animation import FuncAnimation
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError('kmeansjit.plot needs matplotlib: pip install "kmeansjit[plot]"') from error

__all__ = ["animation", "choice", "clusters", "convergence", "profiles", "silhouettes"]

MOST_POINTS = 5000
_MOST_VALUES = 1 << 24
_MOST_NUMBERED = 30
_MOST_WRITTEN, _LONGEST_TEXT = 300, 14


def _result(model: Any) -> Result:
    return model if isinstance(model, Result) else model.result_


def _axes(ax: Any) -> Any:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _colors(labels: Indices, k: int) -> Any:
    """Rows labeled -1 are light gray, which no cluster is."""
    palette: Any = [color for color in colormaps["tab10"](np.arange(10)) if np.ptp(color[:3])]
    palette = palette if k <= len(palette) else colormaps["turbo"](0.05 + 0.9 * (np.arange(k) * 0.381966 % 1))
    return np.vstack([np.array(palette)[:k], [0.75, 0.75, 0.75, 1]])[labels]


def _sample(result: Result, X: Any, most: int) -> tuple[Floats, Indices]:
    """Dense rows with the fit's columns, and their labels. Masked gaps take the center's values, and others are out."""
    X, metric = with_columns(X, result.feature_names), result.metric
    n, d = (matrix := coded(X, metric, sparse_frames=metric.takes_sparse)[0]).shape
    rows = np.sort(np.random.default_rng(0).choice(n, min(n, most, _MOST_VALUES // d + 2), replace=False))
    points = np.array(chosen.toarray() if is_sparse(chosen := matrix[rows]) else chosen, float)
    fitted = result.fingerprint and not is_sparse(matrix) and fingerprint(matrix) == result.fingerprint
    labels = result.labels[rows] if fitted else result.predict(chosen)
    if result.nan_policy == "mask":
        points = np.where(np.isnan(points) & (labels >= 0)[:, None], result.centers[labels], points)
    return points[whole := ~np.isnan(points).any(axis=1)].view(Coded), labels[whole]


class _View:
    """Two features as they are; more on the principal components of the rows, in the metric's space.

    There, each of the centers' categories has an axis of its own.
    """

    def __init__(self, result: Result, points: Floats) -> None:
        self._metric, d, names = result.metric, points.shape[1], names_of(result)
        self._basis: Floats | None = None
        self._columns = [1, 0] if self._metric.name == "haversine" else list(range(min(d, 2)))
        self.titles = [names[f] for f in self._columns] + ["cluster"] * (d == 1)
        marks = category_mask(self._metric)
        self._levels = {
            f: np.unique(self._metric.restored(result.centers)[:, f]) for f in np.flatnonzero(marks).tolist()
        }
        if d > 2 or self._levels:
            gaps = self._mapped(points, rows=True)
            self._origin = gaps.mean(axis=0)
            gaps -= self._origin
            basis = np.random.default_rng(0).normal(size=(gaps.shape[1], min(8, gaps.shape[1])))
            for _ in range(8):  # subspace iteration, because text has too many features to decompose
                basis = np.linalg.qr(gaps.T @ (gaps @ basis))[0]
            variances, turn = np.linalg.eigh((gaps @ basis).T @ (gaps @ basis))
            self._basis, shares = basis @ turn[:, :-3:-1], variances[::-1] / max((gaps**2).sum(), 1e-300)
            self.titles = [f"principal component {c + 1} ({shares[c]:.0%} of variance)" for c in range(2)]

    def _mapped(self, points: Floats, rows: bool) -> Floats:
        points = np.array(self._metric.encoded(points) if rows else self._metric.restored(points), float)
        if self._levels:
            indicators = [(points[:, f, None] == levels) * 0.5**0.5 for f, levels in self._levels.items()]
            points = np.hstack([np.delete(points, list(self._levels), axis=1), *indicators, np.zeros((len(points), 1))])
        lengths = np.linalg.norm(points, axis=1, keepdims=True) if self._metric.unit_rows else np.ones((1, 1))
        return points / np.where(lengths > 0, lengths, 1)

    def __call__(self, points: Any, labels: Indices, rows: bool = False) -> Floats:
        if self._basis is not None:
            return (self._mapped(points, rows) - self._origin) @ self._basis
        return np.column_stack([points[:, self._columns], labels]).astype(float)[:, :2]


def _draw(result: Result, X: Any, ax: Any, most: int) -> tuple[Floats, _View, Any, Any]:
    points, labels = _sample(result, X, most)
    view, k = _View(result, points), len(result.centers)
    size = float(np.clip(8000 / len(points), 3, 24))
    dots = ax.scatter(*view(points, labels, rows=True).T, c=_colors(labels, k), s=size, linewidths=0, alpha=0.8)
    size = 170 if k <= _MOST_NUMBERED else 16
    marks = ax.scatter(*view(result.centers, np.arange(k)).T, c="white", edgecolors="black", s=size, zorder=3)
    ax.set_xlabel(view.titles[0], parse_math=False, usetex=False)
    ax.set_ylabel(view.titles[1], parse_math=False, usetex=False)
    return points, view, dots, marks


@documented
def clusters(model: Any, X: Any, ax: Any = None, most_points: int = MOST_POINTS) -> Any:
    """Draw rows by cluster, with the centers numbered. More than two features are projected.

    Parameters
    ----------
    {shared}
    X : array-like, DataFrame or sparse matrix
        Any rows, which get the labels that ``predict`` gives.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from kmeansjit import kmeans, plot
    >>> X = [[0.0, 0.0], [0.0, 2.0], [9.0, 9.0]]
    >>> plot.clusters(kmeans(X, 2), X).figure.savefig("clusters.png")
    """
    result, ax = _result(model), _axes(ax)
    marks = _draw(result, X, ax, most_points)[3]
    for j, place in enumerate(marks.get_offsets() if len(result.centers) <= _MOST_NUMBERED else []):
        ax.annotate(str(j), place, ha="center", va="center_baseline", fontsize=8, zorder=4)
    return ax


def _written(value: Any) -> str:
    if isinstance(value, np.floating):
        return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"
    return text if len(text := str(value)) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"


@documented
def profiles(model: Any, ax: Any = None, most_features: int = 12) -> Any:
    """Draw what sets each cluster apart: a grid of the centers' values, colored by how far each is from the mean.

    Parameters
    ----------
    {shared}
    most_features : int
        Of more features, those in which the clusters differ most are shown.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from kmeansjit import kmeans, plot
    >>> ax = plot.profiles(kmeans([[0.0, 0.0], [0.0, 2.0], [9.0, 9.0]], 2))
    """
    result, most = _result(model), whole_number("most_features", most_features)
    if result.metric.precomputed:
        raise ValueError("precomputed costs have no features to show; use plot.clusters")
    gaps, names, k = contrasts(result), names_of(result), len(result.centers)
    shown = np.sort(np.argsort(-np.abs(gaps).max(axis=0), kind="stable")[:most])
    size = min(3 + 1.1 * k, 16), 1.6 + 0.4 * len(shown)
    ax = pyplot.subplots(layout="constrained", figsize=size)[1] if ax is None else ax
    reach = float(np.abs(gaps := gaps[:, shown]).max()) or 1.0
    image = ax.imshow(gaps.T, cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto", interpolation="nearest")
    label = "deviations from the mean" if len(result.scales) else "gap from the mean"
    ax.figure.colorbar(image, ax=ax, label=label + "\nor a category's rarity" * bool(result.categories))
    for j, row in np.ndindex(gaps.shape if gaps.size <= _MOST_WRITTEN else (0, 0)):
        text, color = (
            _written(value_of(result, j, int(shown[row]))),
            "white" if abs(gaps[j, row]) > 0.6 * reach else "black",
        )
        ax.text(j, row, text, ha="center", va="center", color=color, fontsize=9, parse_math=False, usetex=False)
    ax.set_yticks(range(len(shown)), [names[f] for f in shown], parse_math=False, usetex=False)
    if k <= _MOST_NUMBERED:
        shares = result.weights / (result.weights.sum() or np.nan)
        ax.set_xticks(range(k), [f"{j}\n{share:.0%}" if share >= 0 else str(j) for j, share in enumerate(shares)])
    ax.set_xlabel("cluster")
    return ax


@documented
def animation(model: Any, X: Any, ax: Any = None, most_points: int = MOST_POINTS) -> Any:
    """Show the centers moving, iteration by iteration. Fit with ``keep_centers=True``.

    Parameters
    ----------
    {shared}
    X : array-like, DataFrame or sparse matrix
        The rows to draw.

    Returns
    -------
    matplotlib.animation.FuncAnimation

    Examples
    --------
    >>> from kmeansjit import kmeans, plot
    >>> X = [[0.0, 0.0], [0.0, 2.0], [9.0, 9.0]]
    >>> plot.animation(kmeans(X, 2, init=X[:2], keep_centers=True), X).save("centers.gif", writer="pillow")
    """
    result = _result(model)
    if not result.history or result.history[0].centers is None:
        raise ValueError("an animation needs each iteration's centers; fit with keep_centers=True and refine=None")
    frames, ax = [np.asarray(line.centers) for line in result.history], _axes(ax)
    points, view, dots, marks = _draw(result, X, ax, most_points)
    everyone = np.arange(k := len(result.centers))
    paths = np.array([view(centers, everyone) for centers in frames])
    trails = [ax.plot(*paths[:, j].T, color="black", linewidth=1)[0] for j in everyone]
    marks.set_sizes([40])

    def show(frame: int) -> None:
        labels = Result.from_centers(frames[frame], result.metric).predict(points)
        dots.set_offsets(view(points, labels, rows=True))
        dots.set_facecolor(_colors(labels, k))
        marks.set_offsets(paths[frame])
        for j, trail in enumerate(trails):
            trail.set_data(*paths[: frame + 1, j].T)
        ax.set_title(f"iteration {frame + 1}, inertia {result.history[frame].inertia:.5g}")

    return FuncAnimation(ax.figure, show, len(frames), interval=400)


@documented
def convergence(model: Any, ax: Any = None) -> Any:
    """Draw the inertia at each iteration of the last run.

    Parameters
    ----------
    {shared}

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from kmeansjit import kmeans, plot
    >>> ax = plot.convergence(kmeans([[0.0, 0.0], [0.0, 2.0], [9.0, 9.0]], 2, refine=None))
    """
    inertias, ax = [line.inertia for line in _result(model).history], _axes(ax)
    ax.plot(np.arange(1, len(inertias) + 1), inertias, marker="o", markersize=3)
    ax.set(xlabel="iteration", ylabel="inertia")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax


@documented
def choice(found: Choice, ax: Any = None) -> Any:
    """Draw the curves of ``choose_k``, each scaled from its least to its greatest value.

    Parameters
    ----------
    {shared}
    found : Choice
        What ``choose_k`` returned.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> from kmeansjit import choose_k, plot
    >>> ax = plot.choice(choose_k(np.random.default_rng(0).random((100, 2)), range(1, 6)))
    """
    ax, curves = _axes(ax), {
        "inertia (log)": np.log(np.where(found.inertia > 0, found.inertia, np.nan)),
        "evidence of groups (high is good)": found.elbow if found.evidence is None else found.evidence,
        "silhouette (high is good)": found.silhouette,
        "Calinski-Harabasz (high is good)": found.calinski_harabasz,
        "Davies-Bouldin (low is good)": found.davies_bouldin,
    }  # fmt: skip
    for name, values in curves.items():
        if len(known := values[np.isfinite(values)]):
            ax.plot(found.ks, (values - known.min()) / (np.ptp(known) or 1), marker="o", markersize=3, label=name)
    ax.axvline(found.k, color="black", linestyle=":", label=f"recommended: {found.k}")
    ax.set(xlabel="clusters", ylabel="score, from its least to its greatest")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(fontsize="small", loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


@documented
def silhouettes(model: Any, X: Any, ax: Any = None, most_points: int = MOST_POINTS) -> Any:
    """Draw each cluster's silhouettes, sorted, and their mean.

    Parameters
    ----------
    {shared}
    X : array-like, DataFrame or sparse matrix
        Any rows, which get the labels that ``predict`` gives.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from kmeansjit import kmeans, plot
    >>> X = [[0.0, 0.0], [0.0, 2.0], [9.0, 9.0]]
    >>> ax = plot.silhouettes(kmeans(X, 2), X)
    """
    result, ax = _result(model), _axes(ax)
    points, labels = _sample(result, X, most_points)
    points, labels = points[labels >= 0], labels[labels >= 0]
    values, top, ticks = silhouette_samples(points, labels, metric=result.metric), 0.0, {}
    for j in np.unique(labels):
        own, color = np.sort(values[labels == j])[::-1], _colors(j, len(result.centers))
        ax.stairs(own, top + np.arange(len(own) + 1), orientation="horizontal", fill=True, color=color)
        ticks[top + len(own) / 2], top = str(j), top + len(own) + len(values) / 100
    ax.axvline(values.mean(), color="black", linestyle=":", label=f"mean: {values.mean():.2f}")
    ax.set_yticks(*((list(ticks), list(ticks.values())) if len(ticks) <= _MOST_NUMBERED else ([],)))
    ax.set(xlabel="silhouette", ylabel="cluster", ylim=(top, 0))
    ax.legend(loc="lower right")
    return ax
