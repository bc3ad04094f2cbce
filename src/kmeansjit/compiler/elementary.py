"""``log``, ``exp`` and ``pow`` of arithmetic alone, so that they run in SIMD lanes, which the C library's do not.

They work in float64. The first two are good to a few units in the last place, and a power to as many in the last place
of its logarithm.
"""

import math

import numpy as np

_LOG_2 = math.log(2)
_LOG_2_HIGH = float(np.float32(_LOG_2))
_LOG_2_LOW = -1.904654299957768e-09
"""The rest of log 2. The high part has few enough digits that its multiples are exact."""
_ROOT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))
_ROUNDER = 1.5 * 2.0**52
"""Adding this leaves the nearest integer in a float64's low bits."""
_LEAST_NORMAL = 2.0**-1022
QUICK_EXPONENTS = 1.0, 1.5, 2.0, 3.0, 4.0
"""Powers that take a few multiplications, if the exponent is a constant."""


def _choose(condition: bool, chosen: float, other: float) -> float:
    """By a mask, because a branch would keep the lanes apart."""
    first, second = np.float64(chosen).view(np.int64), np.float64(other).view(np.int64)
    return np.int64(second ^ (first ^ second) & -np.int64(condition)).view(np.float64)


def log(x: float) -> float:
    """``x = 2**e * m`` with m near 1, and log m is a series in (m - 1) / (m + 1)."""
    bits = np.float64(x * _choose(x < _LEAST_NORMAL, 2.0**54, 1.0)).view(np.int64)
    e = (bits - _ROOT_HALF_BITS) >> 52
    m = np.int64(bits - (e << 52)).view(np.float64)
    s = (m - 1) / (m + 1)
    z = s * s
    high = 1 / 11 + z * (1 / 13 + z * (1 / 15 + z * (1 / 17 + z * (1 / 19))))
    series = 1 + z * (1 / 3 + z * (1 / 5 + z * (1 / 7 + z * (1 / 9 + z * high))))
    value = (float(np.int32(e)) - _choose(x < _LEAST_NORMAL, 54.0, 0.0)) * _LOG_2 + 2 * s * series
    return value + _choose(x > 0, 0.0, _choose(x == 0, -np.inf, np.nan)) + _choose(x == np.inf, np.inf, 0.0)


def exp(y: float) -> float:
    """``y = n log 2 + r``. The power of two comes in two halves, so that results may underflow gradually."""
    y = _choose(y > 1400, 1400.0, _choose(y < -1400, -1400.0, y))
    shifted, half = y * (1 / _LOG_2) + _ROUNDER, y * (0.5 / _LOG_2) + _ROUNDER
    r = (y - (shifted - _ROUNDER) * _LOG_2_HIGH) - (shifted - _ROUNDER) * _LOG_2_LOW
    high = 1 / 5040 + r * (1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800 + r * (1 / 479001600)))))
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720 + r * high))))))
    whole, first = np.float64(shifted).view(np.int64), np.float64(half).view(np.int64)
    series *= np.int64((first + 1023) << 52).view(np.float64)
    return series * np.int64((whole - first + 1023) << 52).view(np.float64)


def power(x: float, p: float) -> float:
    value, square = exp(_choose((p == 0) | (abs(x) == 1), 0.0, p * log(abs(x)))), x * x
    signed = _choose(np.floor(p / 2) == p / 2, value, _choose(np.floor(p) == p, -value, np.nan))
    value = _choose(p == 1.5, abs(x) * np.sqrt(x), _choose(x < 0, signed, value))
    value = _choose(p == 1, x, _choose(p == 2, square, value))
    return _choose(p == 3, square * x, _choose(p == 4, square * square, value))
