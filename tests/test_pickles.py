"""Pickled models, from this version of Python and from others."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from custom_metrics import METRICS, X
from numpy.testing import assert_allclose, assert_array_equal

from kmeansjit.contracts import pickling

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
HERE = Path(__file__).parent


def check(models, native):
    assert list(models) == list(METRICS)
    for name, (model, distances) in models.items():
        if not native and name != "built in":
            for opened in model, pickle.loads(pickle.dumps(model)):
                with pytest.raises(ValueError, match=r"another version of Python.*with_metric"):
                    opened.predict(X)
            model = model.with_metric(METRICS[name])
        assert_array_equal(model.predict(X), getattr(model, "result_", model).labels)
        assert_allclose(model.transform(X), distances)


@pytest.mark.parametrize("python", ["3.11", "3.14", "3.15"])
def test_pickles_that_name_no_python(python):
    models = pickle.loads((HERE / "fixtures" / f"pickled-by-{python}.pickle").read_bytes())
    check(models, native=sys.version.startswith(python))


def test_new_pickles_open_on_any_python(tmp_path, monkeypatch):
    subprocess.run([sys.executable, HERE / "custom_metrics.py", path := tmp_path / "models.pickle"], check=True)
    check(pickle.loads(path.read_bytes()), native=True)
    monkeypatch.setattr(pickling, "MAGIC_NUMBER", b"next")
    check(pickle.loads(path.read_bytes()), native=False)
