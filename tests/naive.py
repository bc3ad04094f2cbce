"""The oracle: k-means in plain NumPy, as slow and as obvious as it can be."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def squared(X, centers):
    """(n, k) in float64, summed in the reference's order: feature f into partial sum f % 16, then those in turn."""
    terms = (np.asarray(X, float)[:, None, :] - np.asarray(centers, float)[None]) ** 2
    total = np.zeros(terms.shape[:2])
    for first in range(16):
        total += sum(terms[:, :, f] for f in range(first, terms.shape[2], 16))
    return total


def folded(term, X, centers, fold=np.add):
    """A term metric's costs: in the centers' dtype, feature after feature."""
    X, total = np.asarray(X, centers.dtype), np.zeros((len(X), len(centers)), centers.dtype)
    for f in range(X.shape[1]):
        total = fold(total, term(X[:, f, None], centers[None, :, f]))
    return total


def manhattan(X, centers):
    return folded(lambda x, c: abs(x - c), X, centers)


def unit(X):
    X = np.asarray(X, float)
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def cosine(X, centers):
    return squared(unit(X), centers) / 2


def mean(X, weights):
    return np.asarray(np.average(np.asarray(X, np.longdouble), axis=0, weights=weights), float)


def median(X, weights):
    """For integer weights."""
    return np.median(np.repeat(np.asarray(X, float), np.asarray(weights, int), axis=0), axis=0)


def direction(X, weights):
    return unit(mean(unit(X), weights)[None])[0]


def mode(X, weights):
    """For integer values. Ties go to the smaller."""
    return np.array([np.bincount(np.asarray(values, int), weights).argmax() for values in X.T], float)


def lloyd(X, centers, n_iter, weights=None, costs=squared, center=mean):
    """The centers after so many iterations, or None if a cluster runs empty."""
    weights = np.ones(len(X)) if weights is None else np.asarray(weights)
    for _ in range(n_iter):
        labels = costs(X, centers).argmin(axis=1)
        members = [(labels == j) & (weights > 0) for j in range(len(centers))]
        if not all(rows.any() for rows in members):
            return None
        centers = np.array([center(X[rows], weights[rows]) for rows in members])
    return centers


def cheapest_within(costs, least, most):
    """The least total under size limits. Each cluster has ``most`` seats, and fillers take the spare ones."""
    n, k = costs.shape
    least, most = np.resize(least, k), np.resize(most, k)
    taken = np.concatenate([np.arange(high) < low for low, high in zip(least, most, strict=True)])
    fillers = np.tile(np.where(taken, np.inf, 0), (most.sum() - n, 1))
    seats = np.vstack([np.repeat(costs, most, axis=1), fillers])
    return seats[linear_sum_assignment(seats)].sum()


def descend(tree, costs):
    """The node at which each row ends, given its ``costs`` to every node."""
    nodes = np.zeros(len(costs), int)
    for node, (left, right) in enumerate(tree.children):
        if left >= 0:
            nodes = np.where(nodes == node, np.where(costs[:, right] < costs[:, left], right, left), nodes)
    return nodes


def best_swap(candidates, medoids, weights):
    """The least inertia after one swap. Both hold each row's cost to each center."""
    others = (np.delete(medoids, j, axis=1).min(axis=1, initial=np.inf) for j in range(medoids.shape[1]))
    return min((weights @ np.minimum(candidates, rest[:, None])).min() for rest in others)
