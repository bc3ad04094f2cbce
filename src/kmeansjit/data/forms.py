"""Chooses between dense and sparse rows by their values, so that how they came makes no difference."""

import math
from typing import Any

import numpy as np

from kmeansjit.data.arrays import as_matrix, is_sparse

_ALWAYS_DENSE, _LARGE, _DENSE_SHARES = 2**13, 2**24, (32, 8)
"""Past the first size, rows are seeded as dense if one value in 32 is nonzero; past the second, one in 8."""


def by_content(X: Any) -> Any:
    """An array or a SciPy matrix, in the form that its values suit. Each form draws rows in a way of its own."""
    if (
        not (is_sparse(X) or (type(X) is np.ndarray and X.dtype.kind in "biuf" and X.dtype != np.float16))
        or X.ndim != 2
    ):
        return X
    size, count = math.prod(X.shape), 0
    enough = 0 if size <= _ALWAYS_DENSE else size // (_DENSE_SHARES[size > _LARGE])
    if is_sparse(X):
        matrix = as_matrix(X)
        return matrix.toarray() if np.count_nonzero(matrix.data) >= enough else matrix
    step = 1 + _ALWAYS_DENSE * 16 // max(X.shape[1], 1)
    for start in range(0, len(X) if enough else 0, step):
        if (count := count + int(np.count_nonzero(X[start : start + step] != 0))) >= enough:
            break
    if count >= enough:
        return X
    import scipy.sparse

    return scipy.sparse.csr_array(as_matrix(X))
