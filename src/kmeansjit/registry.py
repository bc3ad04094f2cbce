"""Finds plugins, built-in and installed, and looks their objects up by name."""

import warnings
from dataclasses import replace
from functools import cache
from importlib.metadata import entry_points
from typing import Any, NamedTuple

import pluggy

from kmeansjit import hookspecs
from kmeansjit.builtin import plugin
from kmeansjit.contracts import Metric

KINDS = {"metric": "metrics", "init": "seeders", "stop": "stopping_rules", "refine": "refiners"}
"""Each option that takes a name, and the hook that supplies the names."""


class Entry(NamedTuple):
    value: Any
    source: str


@cache
def manager() -> pluggy.PluginManager:
    """A plugin that fails to load is reported, and the rest still load."""
    plugins = pluggy.PluginManager("kmeansjit")
    plugins.add_hookspecs(hookspecs)
    plugins.register(plugin, "kmeansjit")
    for entry in entry_points(group="kmeansjit"):
        name = f"{entry.dist.name if entry.dist else entry.module}:{entry.name}"
        try:
            plugins.register(entry.load(), name)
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


def named_metric(name: str) -> Metric:
    """The registered metric of that name."""
    if not isinstance(metric := lookup("metric", name), Metric):
        raise TypeError(f"the plugin {catalog('metric')[name][0].source} gives {metric!r} for {name!r}, not a Metric")
    return _with_name(metric, name)


@cache
def _with_name(metric: Metric, name: str) -> Metric:
    return replace(metric, name=name)


def register(plugin: object, name: str | None = None) -> None:
    """Add a plugin that has no entry point: a module or an object with ``hookimpl`` functions."""
    manager().register(plugin, name)
    catalog.cache_clear()


def unregister(plugin: object) -> None:
    manager().unregister(plugin)
    catalog.cache_clear()
