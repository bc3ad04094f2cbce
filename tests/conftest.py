import os

import pytest
from hypothesis import HealthCheck, settings
from samples import engine_name

from kmeansjit.assign import payback
from kmeansjit.assign.engine import Engine
from kmeansjit.backends import labeling
from kmeansjit.small.recipe import Recipe

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("KMEANSJIT_EXAMPLES", 60)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


payback.COMPILING_CYCLES = 0  # so that a test takes the same engine whatever has been compiled before it


@pytest.fixture
def engines_used(monkeypatch):
    """The name of each engine that is made, with the number of rows that it labels.

    The compiled loop counts as "compiled", or as "batch" with its number of problems. A few new rows that
    need no engine count as "few".
    """
    made, init = [], Engine.__init__

    def recording(engine, layout, *arguments):
        made.append((engine_name(type(engine)), layout.table.n))
        init(engine, layout, *arguments)

    def fit_one(recipe, table, *arguments, fit=Recipe.fit_one):
        found = fit(recipe, table, *arguments)
        made.extend([("compiled", table.n)] * (found is not None))
        return found

    def fit_many(recipe, table, spans, *arguments, fit=Recipe.fit_many):
        made.append(("batch", len(spans)))
        return fit(recipe, table, spans, *arguments)

    def label_few(table, *arguments, label=labeling.label_few):
        made.append(("few", table.n))
        return label(table, *arguments)

    monkeypatch.setattr(labeling, "label_few", label_few)
    monkeypatch.setattr(Engine, "__init__", recording)
    monkeypatch.setattr(Recipe, "fit_one", fit_one)
    monkeypatch.setattr(Recipe, "fit_many", fit_many)
    return made
