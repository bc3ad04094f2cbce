"""``log``, ``exp`` and ``pow`` in SIMD lanes, beside NumPy's."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeansjit.compiler import LANES, kernel, simd
from kmeansjit.compiler.authored import formula, term_flaws

RNG = np.random.default_rng(0)
SPECIAL = [0, 1, -1, 2, -2, 3, -3, 4, 1.5, 0.5, -0.5, 5, np.inf, np.nan, 1e-310, 1e300]
TERMS = {
    "log": (lambda x, c: math.log(x), lambda x, c: np.log(x)),
    "np.log": (lambda x, c: np.log(x), lambda x, c: np.log(x)),
    "exp": (lambda x, c: math.exp(c * x), lambda x, c: np.exp(c * x)),
    "**": (lambda x, c: x**c, np.power),
}


@kernel
def both_ways(term, t, worker, x, c, by_lanes, singly):
    simd.store(by_lanes, t * LANES, term(simd.load(x, t * LANES, LANES), simd.load(c, t * LANES, LANES)))
    for i in range(t * LANES, (t + 1) * LANES):
        singly[i] = term(x[i], c[i])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", TERMS)
def test_lanes_and_scalars_agree_with_each_other_and_with_numpy(name, dtype):
    term, oracle = TERMS[name]
    with np.errstate(all="ignore"):
        x = np.r_[np.repeat(SPECIAL, 16), np.exp(RNG.normal(0, 3, 4096))].astype(dtype)
        c = np.r_[np.tile(SPECIAL, 16), RNG.normal(0, 4, 4096)].astype(dtype)
        expected = oracle(x, c)
    both_ways.using(formula(term))(len(x) // LANES, 1, x, c, by_lanes := np.empty_like(x), singly := np.empty_like(x))
    assert_array_equal(by_lanes, singly)
    assert_allclose(by_lanes, expected, rtol=3e-7 if dtype == np.float32 else 1e-13, atol=np.finfo(dtype).tiny)
    assert not term_flaws(term, 2)[0]
