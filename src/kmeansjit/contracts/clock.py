"""The time that a fit's current phase has left."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


def time_left() -> float:
    """Seconds until a seeder or a refiner should return what it has.

    Returns
    -------
    float
        Infinite without a ``TimeLimit``, and negative once the time is up.

    Examples
    --------
    >>> from kmeansjit.contracts import time_left
    >>> time_left()
    inf
    """
    return _deadline.get() - time.monotonic()


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """Within the block, time is up at this ``time.monotonic()``, or sooner if an enclosing block says so."""
    token = _deadline.set(min(deadline, _deadline.get()))
    try:
        yield
    finally:
        _deadline.reset(token)
