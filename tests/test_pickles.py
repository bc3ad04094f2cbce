"""Pickled models, from this version of Python and from others."""

import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest
import released_models
from custom_metrics import METRICS, X
from numpy.testing import assert_allclose, assert_array_equal

import kmeansjit
from kmeansjit import TimeLimit, choose_k, load
from kmeansjit.builtin.metrics import METRICS as METRIC_NAMES
from kmeansjit.compiler import pickling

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


RELEASED = HERE / "fixtures" / "format-1"


def released():
    return pickle.loads((RELEASED / "models.pickle").read_bytes())


def test_released_pickles_open_whole():
    for name, (model, expected) in released().items():
        for opened in model, pickle.loads(pickle.dumps(model)):
            found = released_models.contents(opened)
            assert found.keys() == expected.keys()
            for part in expected:
                assert_allclose(found[part], expected[part], rtol=1e-9, atol=1e-12, err_msg=f"{part} of {name}")


@pytest.mark.parametrize("name", ["result", "kmeans", "bisecting", "minibatch", "minkowski"])
def test_released_files_open_whole(name):
    found, expected = released_models.contents(load(RELEASED / f"{name}.npz")), released()[name][1]
    for part in found.keys() - {"labels", "history", "kept centers"}:  # which a file does not hold
        assert_allclose(found[part], expected[part], rtol=1e-9, atol=1e-12, err_msg=part)


def test_new_pickles_name_only_public_things():
    models = [model for model, _ in released().values()]
    models += [
        *released_models.fitted().values(),
        choose_k(X, [2, 3]),
        TimeLimit(1),
        *map(kmeansjit.metrics.named, METRIC_NAMES),
    ]
    named = set(re.findall(rb"kmeansjit[a-z_.]*", pickle.dumps(models)))
    assert named == {b"kmeansjit", b"kmeansjit.contracts"}
