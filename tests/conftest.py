import os

import pytest
from hypothesis import HealthCheck, settings
from samples import engine_name

from kmeansjit.assign.engine import Engine

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("KMEANSJIT_EXAMPLES", 60)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def engines_used(monkeypatch):
    """The name of each engine that is made, with the number of rows that it labels."""
    made, init = [], Engine.__init__

    def recording(engine, layout, *arguments):
        made.append((engine_name(type(engine)), layout.table.n))
        init(engine, layout, *arguments)

    monkeypatch.setattr(Engine, "__init__", recording)
    return made
