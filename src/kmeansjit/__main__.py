"""The ``kmeansjit`` command."""

import argparse
import inspect
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from kmeansjit import testing
from kmeansjit.api import kmeans
from kmeansjit.assign.assigner import ENGINES
from kmeansjit.builtin.centers import Mean
from kmeansjit.compiler import cache, target, team, threads
from kmeansjit.contracts import Metric
from kmeansjit.many import kmeans_many
from kmeansjit.registry import KINDS, catalog

_CHECKS: dict[str, Any] = {
    "metric": testing.check_metric,
    "init": testing.check_seeder,
    "stop": testing.check_stopping_rule,
    "refine": testing.check_refiner,
}
_WARMING_SHAPES = (200, 4, 3), (60_000, 8, 20), (150_000, 3, 40), (40_000, 64, 70)


def _summary(value: Any) -> str:
    """Its own line, or the first of its function's docstring."""
    function = (value.term or value.distance) if isinstance(value, Metric) else getattr(value, "function", value)
    return getattr(value, "summary", "") or ((function and inspect.getdoc(function)) or "").partition("\n")[0]


def _plugins(_: argparse.Namespace) -> None:
    lines = [
        (name, option, entry.source.partition(":")[0], _summary(entry.value))
        for option in KINDS
        for name, entries in sorted(catalog(option).items())
        for entry in entries
    ]
    lines.insert(0, ("NAME", "OPTION", "SOURCE", "SUMMARY"))
    widths = [max(len(line[column]) for line in lines) for column in range(3)] + [0]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths, strict=False)).rstrip())


def _check(arguments: argparse.Namespace) -> None:
    name, X = arguments.name, None if arguments.data is None else np.load(arguments.data)
    if not (found := [option for option in KINDS if name in catalog(option)]):
        raise ValueError(f"no plugin is named {name!r}; `kmeansjit plugins` lists the names")
    for option in found:
        report = _CHECKS[option](name, X)
        print(f"{option}={name!r} passes", *([] if report is None else [report]), sep="\n")


def _info(_: argparse.Namespace) -> None:
    print("versions:", ", ".join(f"{name} {version(name)}" for name in ("kmeansjit", "numba", "numpy")))
    print(
        f"CPU target: {target.CPU_NAME}, {8 * target.REGISTER_BYTES}-bit vectors, 8-bit dot product: {target.BYTE_DOT}"
    )
    print(f"threads: {threads.available_threads()}, on {team.threading_layer()}")
    for folder, writable in cache.folders().items():
        sizes = [kernel.stat().st_size for kernel in folder.glob("*.kernel")]
        print(f"cache: {folder}, {len(sizes)} kernels, {sum(sizes) / 1e6:.1f} MB{'' if writable else ', read-only'}")


def _warm_many(X: Any, name: str, metric: Metric) -> None:
    """Batches, streams and trees."""
    from kmeansjit.estimators import BisectingKMeans, MiniBatchKMeans  # scikit-learn takes a second to import

    for stack in X[None, :99], X[None], X[None, :99, : 1 if name == "euclidean" else None]:
        kmeans_many(stack, 3, metric=name, effort="draft" if stack.shape[1] > 99 else "standard").predict(stack)
    BisectingKMeans(3, metric=name).fit(X).predict(X)
    if isinstance(metric.center, Mean):
        MiniBatchKMeans(3, metric=name).partial_fit(X[:99])


def _warm(arguments: argparse.Namespace) -> None:
    """Runs each kind of work once, which compiles it."""
    if cache.directory() is None:
        raise ValueError("no cache folder is writable; set NUMBA_CACHE_DIR")
    rng = np.random.default_rng(0)
    for dtype in arguments.dtype:
        for metric in arguments.metric:
            for n, d, k in _WARMING_SHAPES:
                X = rng.integers(1, 20 if d == 3 else 80, (n, 2 if metric == "haversine" else d)).astype(dtype)
                result = kmeans(X, k, metric=metric, max_iter=3, keep_costs=True, random_state=0)
                for rows in X[:1], X[:99], X:
                    result.predict(rows)
                result.transform(X[:1])
                result.nearest(X[:2000], 2)
            for engine in ENGINES if result.metric.is_euclidean else ["direct"]:
                kmeans(X[:999], 9, metric=metric, init=X[:9], algorithm=engine, max_iter=2)
            if not result.metric.takes_categories:
                _warm_many(X[:9000], metric, result.metric)
            print(f"compiled {metric} for {dtype}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("kmeansjit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("plugins", help="list metrics, seeders, stopping rules and refiners").set_defaults(run=_plugins)
    commands.add_parser("info", help="show the CPU target, the threading layer and the cache").set_defaults(run=_info)
    check = commands.add_parser("check", help="check a plugin's claims")
    check.add_argument("name")
    check.add_argument("--data", metavar="FILE.npy", help="a few hundred rows that suit it")
    check.set_defaults(run=_check)
    warm = commands.add_parser("warm", help="fill the cache of compiled kernels")
    warm.add_argument("--dtype", nargs="+", default=["float32", "float64"])
    warm.add_argument("--metric", nargs="+", default=["euclidean"])
    warm.set_defaults(run=_warm)
    arguments = parser.parse_args(argv)
    try:
        arguments.run(arguments)
    except (AssertionError, OSError, TypeError, ValueError) as error:
        print(f"kmeansjit: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
