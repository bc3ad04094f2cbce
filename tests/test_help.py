"""``help()`` describes every public name, and its examples run."""

import doctest
import inspect
import re
from annotationlib import Format
from importlib import import_module
from pathlib import Path

import matplotlib as mpl
import pytest
from numpydoc.docscrape import NumpyDocString

import kmeansjit
from kmeansjit.documenting import PARAMETERS

mpl.use("agg")
MODULES = [
    import_module(f"kmeansjit{name}")
    for name in ("", ".contracts", ".metrics", ".blocks", ".porting", ".plot", ".testing")
]
NAMES = {f"{module.__name__}.{name}": getattr(module, name) for module in MODULES for name in module.__all__}
NAMES = {name: one for name, one in NAMES.items() if inspect.isclass(one) or inspect.isfunction(one)}


def methods(*classes):
    found = {f"{kind.__name__}.{name}": getattr(kind, name) for kind in classes for name in dir(kind) if name[0] != "_"}
    return {
        name: one
        for name, one in found.items()
        if inspect.isroutine(one) and inspect.unwrap(one).__module__.startswith("kmeansjit") and callable(one)
    }


WITH_EXAMPLES = NAMES | methods(kmeansjit.Result, kmeansjit.ManyResults)
EVERYTHING = WITH_EXAMPLES | methods(kmeansjit.KMeans, kmeansjit.MiniBatchKMeans, kmeansjit.BisectingKMeans)


def described(named):
    text = NumpyDocString(inspect.getdoc(named))
    assert text["Summary"]
    entries = [entry for section in ("Parameters", "Attributes") for entry in text[section] if entry.desc]
    return {name.strip(" *") for entry in entries for name in entry.name.split(",")}


@pytest.mark.parametrize("name", EVERYTHING)
def test_each_parameter_and_attribute_is_described(name):
    named = EVERYTHING[name]
    wanted = set(inspect.get_annotations(named, format=Format.STRING)) if inspect.isclass(named) else set()
    if not inspect.isclass(named) or ("__init__" in vars(named) and not getattr(named, "_is_protocol", False)):
        wanted |= set(inspect.signature(named, annotation_format=Format.STRING).parameters)
    assert {one for one in wanted if one[0] != "_"} - {"self"} <= described(named)


@pytest.mark.parametrize("kind", [kmeansjit.KMeans, kmeansjit.MiniBatchKMeans, kmeansjit.BisectingKMeans])
def test_each_fitted_attribute_is_described(kind):
    fitted = vars(kind(2).fit([[0.0, 0.0], [0.0, 2.0], [9.0, 9.0]]))
    assert {name for name in fitted if name.endswith("_")} <= described(kind)


@pytest.mark.parametrize("name", ["kmeansjit", *WITH_EXAMPLES])
def test_the_example_runs_as_it_stands(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(WITH_EXAMPLES.get(name, kmeansjit)), {}, name, None, 0)
    report = []
    outcome = doctest.DocTestRunner().run(example, out=report.append)
    import_module("matplotlib.pyplot").close("all")
    assert outcome.attempted
    assert not outcome.failed, "".join(report)


def test_the_manuals_table_of_options_is_the_text_of_help():
    rows = []
    for name, one in list(inspect.signature(kmeansjit.kmeans).parameters.items())[2:]:
        text = re.sub(r"\s+", " ", PARAMETERS[name][1]).strip().replace("``", "`")
        rows.append(f"| `{name}` | `{one.default!r}` | {text} |".replace("`'", '`"').replace("'`", '"`'))
    table = "\n".join(rows)
    assert table in (Path(__file__).parents[1] / "docs" / "options.md").read_text("utf-8"), f"paste this:\n{table}"
