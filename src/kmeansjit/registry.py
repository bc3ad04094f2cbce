"""Finds plugins, built-in and installed, and looks their objects up by name."""

import re
import warnings
from dataclasses import fields, replace
from functools import cache, lru_cache
from importlib.metadata import entry_points
from typing import Any, NamedTuple

import pluggy

from kmeansjit.builtin import plugin
from kmeansjit.builtin.centers import center_rule
from kmeansjit.compiler.digest import digest
from kmeansjit.contracts import CenterRule, Metric, hookspecs

KINDS = {"metric": "metrics", "init": "seeders", "stop": "stopping_rules", "refine": "refiners"}
"""Each option that takes a name, and the hook that supplies the names."""
_MEDOIDS = re.compile(r"medoids\((.+)\)")
_NOT_DEFINING = {"center", "params", "categories", "takes_gaps", "fit", "summary", "name"}
DEPENDENT_CACHES: list[Any] = []
"""They are cleared when a plugin comes or goes."""


class Entry(NamedTuple):
    value: Any
    source: str


def _add(plugins: pluggy.PluginManager, plugin: object, name: str | None) -> None:
    """pluggy accepts an object with no hooks, or with misspelled ones, and never calls it."""
    marked = {one for one in dir(plugin) if plugins.parse_hookimpl_opts(plugin, one) is not None}
    known = [one for one in dir(hookspecs) if one.startswith("kmeansjit_")]
    if unmarked := [one for one in known if one not in marked and hasattr(plugin, one)]:
        raise TypeError(f"{unmarked[0]} is no hook until it is decorated with @kmeansjit.hookimpl")
    if not marked:
        raise TypeError(f"this {type(plugin).__name__} has no hooks; give it a @kmeansjit.hookimpl function of {known}")
    plugins.register(plugin, name)
    try:
        plugins.check_pending()
    except pluggy.PluginValidationError as error:
        plugins.unregister(plugin)
        raise ValueError(f"{error}; the hooks are {known}") from None


@cache
def manager() -> pluggy.PluginManager:
    """A plugin that fails to load is reported, and the rest still load."""
    plugins = pluggy.PluginManager("kmeansjit")
    plugins.add_hookspecs(hookspecs)
    plugins.register(plugin, "kmeansjit")
    for entry in entry_points(group="kmeansjit"):
        name = f"{entry.dist.name if entry.dist else entry.module}:{entry.name}"
        try:
            _add(plugins, entry.load(), name)
        except Exception as error:
            plugins.unregister(name=name)
            warnings.warn(f"the kmeansjit plugin {name} failed to load: {error!r}", RuntimeWarning, stacklevel=2)
    return plugins


@cache
def catalog(option: str) -> dict[str, list[Entry]]:
    """Every name for an option, with each plugin that claims it."""
    found: dict[str, list[Entry]] = {}
    for hook in getattr(manager().hook, f"kmeansjit_{KINDS[option]}").get_hookimpls():
        try:
            offered = dict(hook.function() or {})
        except Exception as error:
            warnings.warn(f"the kmeansjit plugin {hook.plugin_name} failed: {error!r}", RuntimeWarning, stacklevel=2)
            continue
        for name, value in offered.items():
            found.setdefault(name, []).append(Entry(value, hook.plugin_name))
    return found


def lookup(option: str, name: str) -> Any:
    entries = catalog(option).get(name)
    if entries is None:
        raise ValueError(f"unknown {option} {name!r}; the known ones are {', '.join(sorted(catalog(option)))}")
    if len(entries) > 1:
        sources = " and ".join(entry.source for entry in entries)
        raise ValueError(f"the {option} {name!r} is defined by both {sources}; uninstall one, or pass the object")
    return entries[0].value


def _base_of(name: str | None) -> str | None:
    """The metric to which this name gives medoids."""
    return found[1] if name not in catalog("metric") and (found := _MEDOIDS.fullmatch(name or "")) else None


def is_metric_name(name: str | None) -> bool:
    return (_base_of(name) or name) in catalog("metric")


@lru_cache(64)
def with_medoids(metric: Metric) -> Metric:
    if center_rule(metric.center) is center_rule("medoid"):
        return metric
    return replace(metric, center="medoid", takes_gaps=False, name=metric.name and f"medoids({metric.name})")


def named_metric(name: str) -> Metric:
    """Look up a registered metric.

    Parameters
    ----------
    name : str
        As ``kmeansjit plugins`` lists it. ``"medoids(name)"`` is that metric with medoids.

    Returns
    -------
    Metric

    Examples
    --------
    >>> from kmeansjit import metrics
    >>> metrics.named("manhattan").center
    'median'
    """
    if base := _base_of(name):
        return with_medoids(named_metric(base))
    if not isinstance(metric := lookup("metric", name), Metric):
        raise TypeError(f"the plugin {catalog('metric')[name][0].source} gives {metric!r} for {name!r}, not a Metric")
    return _with_name(metric, name)


@cache
def _with_name(metric: Metric, name: str) -> Metric:
    return replace(metric, name=name)


def _same(ours: Any, theirs: Any) -> bool:
    """Unpickling makes copies of functions and rules, so those are compared by what they hold."""
    if ours is theirs or type(ours) is not type(theirs):
        return ours is theirs
    if isinstance(ours, CenterRule):
        own, other = vars(ours), vars(theirs)
        return own.keys() == other.keys() and all(_same(own[name], other[name]) for name in own)
    return digest(ours) is not None and digest(ours) == digest(theirs)


def is_registered(metric: Metric) -> bool:
    """Whether looking its name up gives this metric, but for what is fitted, and the options of the fitting."""
    entries = catalog("metric").get((base := _base_of(metric.name)) or metric.name or "", [])
    if len(entries) != 1 or not isinstance(known := entries[0].value, Metric):
        return False
    known, defining = with_medoids(known) if base else known, {field.name for field in fields(Metric)} - _NOT_DEFINING
    same = all(_same(getattr(metric, name), getattr(known, name)) for name in defining)
    same = same and _same(*(getattr(one.fit, "func", one.fit) for one in (metric, known)))
    lost_params = metric.params is None and known.params is not None
    return same and not lost_params and _same(center_rule(metric.center), center_rule(known.center))


def _forget() -> None:
    for remembered in catalog, *DEPENDENT_CACHES:
        remembered.cache_clear()


def register(plugin: object, name: str | None = None) -> None:
    """Add a plugin that has no entry point.

    Parameters
    ----------
    plugin : module or object
        With functions that ``hookimpl`` marks.
    name : str, optional
        What messages call it.

    Examples
    --------
    >>> import kmeansjit
    >>> class Plugin:
    ...     @kmeansjit.hookimpl
    ...     def kmeansjit_stopping_rules(self):
    ...         return {"at-once": lambda progress: True}
    >>> kmeansjit.register(plugin := Plugin())
    >>> kmeansjit.kmeans([[0.0], [1.0]], 1, stop="at-once").stopped_by
    'at-once'
    >>> kmeansjit.unregister(plugin)
    """
    _add(manager(), plugin, name)
    _forget()


def unregister(plugin: object) -> None:
    """Remove a plugin.

    Parameters
    ----------
    plugin : module or object
        As it was given to ``register``.

    Examples
    --------
    >>> import types, kmeansjit
    >>> plugin = types.SimpleNamespace(kmeansjit_metrics=kmeansjit.hookimpl(lambda: {}))
    >>> kmeansjit.register(plugin)
    >>> kmeansjit.unregister(plugin)
    """
    manager().unregister(plugin)
    _forget()
