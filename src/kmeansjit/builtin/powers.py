"""A logarithm and a power made of arithmetic alone, so that they run in SIMD lanes, which the C library's do not.

Both work in float64, and are good to a few units in the last place of the logarithm.
"""

import math

import numpy as np

_LOG_2 = math.log(2)
_ROOT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))
_ROUNDER = 1.5 * 2.0**52
"""Adding this leaves the nearest integer in a float64's low bits."""


def log(x: float) -> float:
    """For normal positive numbers: ``x = 2**e * m`` with m near 1, and log m is a series in (m - 1) / (m + 1)."""
    bits = np.float64(x).view(np.int64)
    e = (bits - _ROOT_HALF_BITS) >> 52
    m = np.int64(bits - (e << 52)).view(np.float64)
    s = (m - 1) / (m + 1)
    z = s * s
    high = 1 / 11 + z * (1 / 13 + z * (1 / 15 + z * (1 / 17 + z * (1 / 19))))
    series = 1 + z * (1 / 3 + z * (1 / 5 + z * (1 / 7 + z * (1 / 9 + z * high))))
    return float(np.int32(e)) * _LOG_2 + 2 * s * series


def power(x: float, p: float) -> float:
    """For x of at least 0. Results below about 1e-307 become 0."""
    y = p * log(max(np.float64(x), np.float64(1e-307)))
    shifted = y * (1 / _LOG_2) + _ROUNDER
    r = y - (shifted - _ROUNDER) * _LOG_2
    high = 1 / 5040 + r * (1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800 + r * (1 / 479001600)))))
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720 + r * high))))))
    value = series * np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    capped = value if y < 709 else np.inf
    return capped if (y > -708) & (x > 0) else 0.0
