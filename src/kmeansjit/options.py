"""Checks users' options, and turns names and ``"auto"`` into the objects that the driver runs."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from kmeansjit.assign.assigner import ALGORITHMS
from kmeansjit.builtin.centers import CENTER_RULES, Medoid, center_rule
from kmeansjit.builtin.stopping import TimeLimit
from kmeansjit.contracts import CenterRule, Floats, Metric, Refiner, Request, Rows, Seeder, StoppingRule
from kmeansjit.data.arrays import is_sparse, numbers
from kmeansjit.data.categories import coded
from kmeansjit.data.checks import MissingValueError
from kmeansjit.data.frames import column_labels
from kmeansjit.registry import is_metric_name, is_registered, lookup, manager, named_metric
from kmeansjit.starts import given_centers

_SEEDS = 2**63 - 25
_NO_LIMIT = 2**40
"""More than any table's rows, and small enough to sum."""
DEFAULT_TOL = 1e-4
"""It ends within about 0.1% of the inertia that ``tol=0`` reaches; ten times as much can lose over 1%."""


class Options(NamedTuple):
    """As ``kmeans`` documents them, not yet checked."""

    n_clusters: Any
    metric: Any = "euclidean"
    init: Any = "auto"
    stop: Any = "auto"
    refine: Any = "auto"
    effort: Any = "standard"
    n_init: Any = "auto"
    max_iter: Any = 300
    tol: Any = DEFAULT_TOL
    algorithm: Any = "auto"
    n_threads: Any = None
    verbose: Any = 0
    trim: Any = 0.0
    nan_policy: Any = "raise"
    size_min: Any = None
    size_max: Any = None
    memory_limit: Any = None
    keep_costs: bool = False
    keep_centers: bool = False
    fixed: Any = None
    takes_nan_policy: bool = False
    """Whether an error may advise that option."""
    random_state: Any = None

    @property
    def has_size_limits(self) -> bool:
        return self.size_min is not None or self.size_max is not None

    @property
    def n_fixed(self) -> int:
        shape = () if self.fixed is None else getattr(self.fixed, "shape", None) or numbers(self.fixed, "fixed").shape
        if self.fixed is not None and len(shape) != 2 and shape != (0,):
            raise ValueError(f"fixed has shape {shape}; give one row for each center, such as [[0.5, 2.0]]")
        return int(shape[0]) if shape else 0

    def plain(self) -> Options:
        """With Python's numbers for NumPy's, whose narrow types would overflow in planning."""
        return Options._make([value.item() if isinstance(value, np.number) else value for value in self])

    @classmethod
    def of(cls, named: Mapping[str, Any]) -> Options:
        """From a function's arguments or an estimator's attributes."""
        own = {name: named[name] for name in cls._fields if name in named}
        return cls(**own, takes_nan_policy="nan_policy" in own)


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if type(value) is not int and (not isinstance(value, Integral) or isinstance(value, bool)):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def non_negative(name: str, value: Any) -> float:
    if not isinstance(value, float | Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and at least 0, not {value}")
    return float(value)


def one_of(name: str, value: Any, known: Any) -> str:
    if not isinstance(value, str) or value not in known:
        raise ValueError(f"unknown {name} {value!r}; the known ones are {', '.join(known)}")
    return value


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def thread_count(n_threads: Any) -> int | None:
    return None if n_threads is None else whole_number("n_threads", n_threads)


def seed_of(random_state: Any) -> int | np.random.Generator:
    """As in scikit-learn, None draws from NumPy's global state, so that ``np.random.seed`` governs it."""
    if (type(random_state) is int and random_state >= 0) or isinstance(random_state, np.random.Generator):
        return random_state
    if random_state is None or isinstance(random_state, np.random.RandomState):
        random_state = (random_state or np.random).randint(2**31 - 1)
    return whole_number("random_state", random_state, 0)


def generator(random_state: Any) -> np.random.Generator:
    return np.random.default_rng(seed_of(random_state))


def kernel_seed(seed: int | np.random.Generator) -> int:
    """What ``seed_of`` gave, as the compiled loop takes it."""
    return seed % _SEEDS if isinstance(seed, int) else int(seed.integers(_SEEDS))


def metric_of(metric: Any) -> Metric:
    """With its center rule resolved. A changed copy of a registered metric loses that one's name."""
    metric = named_metric(metric) if isinstance(metric, str) else metric
    if not isinstance(metric, Metric):
        raise TypeError(f"metric must be a name or a Metric(term=..., center=...), not {metric!r}")
    return _resolved(metric)


@lru_cache(64)
def _resolved(metric: Metric) -> Metric:
    if isinstance(metric.center, str):
        one_of("center", metric.center, CENTER_RULES)
    if metric.precomputed and not isinstance(center_rule(metric.center), Medoid):
        raise ValueError('precomputed costs are known only between rows, so they need center="medoid"')
    name = None if is_metric_name(metric.name) and not is_registered(metric) else metric.name
    return dataclasses.replace(metric, center=center_rule(metric.center), name=name)


def _optional(name: str, value: Any, least: int) -> int | None:
    return None if value is None else whole_number(name, value, least)


def _size_limit(name: str, value: Any, least: int, n_clusters: int) -> int | tuple[int, ...] | None:
    if value is None or np.ndim(value) == 0:
        return None if value is None else min(whole_number(name, value, least), _NO_LIMIT)
    if np.shape(value) != (n_clusters,):
        raise ValueError(
            f"{name} has shape {np.shape(value)}; give one number, or one for each of {n_clusters} clusters"
        )
    return tuple(min(whole_number(f"{name}[{j}]", own, least), _NO_LIMIT) for j, own in enumerate(value))


@contextmanager
def advising(given: Options) -> Iterator[None]:
    """An error about NaN names ``nan_policy``, if the caller takes that."""
    try:
        yield
    except MissingValueError as error:
        advice = (
            ', or pass nan_policy="omit" to skip such rows or "mask" to use what they have' * given.takes_nan_policy
        )
        raise ValueError(f"{error}{advice}") from None


def rows_of(X: Any, sample_weight: Any, given: Options, may_defer_check: bool = False) -> Rows:
    if not (trim := non_negative("trim", given.trim)) < 1:
        raise ValueError(f"trim is a share of the weight, so it must be below 1, not {trim}")
    request = Request(
        X,
        sample_weight,
        metric_of(given.metric),
        n_clusters := whole_number("n_clusters", given.n_clusters),
        one_of("algorithm", given.algorithm, ALGORITHMS),
        one_of("nan_policy", given.nan_policy, ("raise", "omit", "mask")),
        trim,
        _size_limit("size_min", given.size_min, 0, n_clusters),
        _size_limit("size_max", given.size_max, 1, n_clusters),
        _optional("memory_limit", given.memory_limit, 1),
        may_defer_check,
    )
    with advising(given):
        rows: Rows = manager().hook.kmeansjit_backend(request=request)
    rule = rows.metric.center
    if isinstance(rule, CenterRule) and rule.needs_whole_clusters and not rows.one_block:
        raise ValueError(f"{type(rule).__name__} centers need all rows in one block, unlike {type(rows).__name__}'s")
    if (n_free := n_clusters - given.n_fixed) < 0:
        raise ValueError(f"fixed has {given.n_fixed} centers, but n_clusters={n_clusters} must include them")
    if n_free > rows.n_rows and n_free > (n := getattr(rows, "n_input_rows", rows.n_rows)):
        raise ValueError(f"n_samples={n} should be >= n_clusters={n_clusters}: X has too few rows")
    return rows


def is_array(init: Any) -> bool:
    return not isinstance(init, str) and not callable(init)


def seeder_of(init: Any, X: Any, whole: bool = True) -> Seeder:
    """A bare function is called as scikit-learn calls it: ``init(X, n_clusters, random_state=...)``.

    It is shown the ``whole`` of ``X``, or else the rows that it seeds.
    """
    if isinstance(init, str):
        return Seeder(lookup("init", init))
    if isinstance(init, Seeder):
        return init
    if is_array(init):
        return Seeder(lambda rows, n_clusters, _: given_centers(init, rows, n_clusters, column_labels(X)))

    def seed(rows: Rows, n_clusters: int, rng: np.random.Generator) -> Floats:
        state = np.random.RandomState(rng.integers(2**31 - 1))
        shown = coded(rows.on_host(X), rows.metric, sparse_frames=rows.sparse)[0] if whole else rows.matrix()
        shown = (shown if is_sparse(shown) else np.asarray(shown)).astype(rows.dtype)
        return given_centers(init(shown, n_clusters, random_state=state), rows, n_clusters, column_labels(X))

    return Seeder(seed)


def rules_of(stop: Any, tol: float) -> tuple[dict[str, StoppingRule], float]:
    """The rules by name, and the time limit. A time limit alone keeps the default rules."""
    listed = list(stop) if isinstance(stop, list | tuple) else [stop]
    seconds = min([rule.seconds for rule in listed if isinstance(rule, TimeLimit)], default=math.inf)
    rules: dict[str, StoppingRule] = {}
    for rule in [rule for rule in listed if not isinstance(rule, TimeLimit)] or ["auto"]:
        if is_auto(rule):
            rules |= {name: lookup("stop", name) for name in (("labels", "shift") if tol else ("labels",))}
        elif isinstance(rule, str):
            rules |= {} if rule == "max_iter" else {rule: lookup("stop", rule)}
        elif callable(rule):
            name = getattr(rule, "__name__", type(rule).__name__)
            rules[name if name not in rules else f"{name} {len(rules)}"] = rule
        else:
            raise TypeError(f"stop takes names, functions of a Progress and TimeLimit objects, not {rule!r}")
    return rules, seconds


def refiner_of(refine: Any) -> Refiner | None:
    if refine is not None and not isinstance(refine, str) and not callable(refine):
        raise TypeError(f"refine must be a name, a refiner or None, not {refine!r}")
    refiner: Refiner | None = lookup("refine", refine) if isinstance(refine, str) else refine
    return refiner
