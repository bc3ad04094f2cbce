"""Every kernel compiles for real cards. It needs the CUDA toolkit, and no GPU."""

from contextlib import suppress
from fractions import Fraction
from importlib import import_module
from pkgutil import iter_modules
from types import SimpleNamespace

import numpy as np
import pytest
from kmeansjit_cuda import kernels, to_device
from kmeansjit_cuda.rows import device_rows
from kmeansjit_cuda.runtime import card as cards
from kmeansjit_cuda.runtime import jit
from kmeansjit_cuda.runtime.jit import Kernel
from numba import cuda

from kmeansjit import Metric, Result
from kmeansjit.contracts import Request

pytestmark = pytest.mark.skipif(cards.SIMULATED or cuda.is_available(), reason="is for a machine without a GPU")


class IdleCard(cards.SimulatedCard):
    """Loads kernels and runs none, so that whatever is read from it is 0."""

    def __init__(self, capability):
        super().__init__()
        self.capability, self.loaded = capability, {}

    def read(self, pointer, size):
        return np.zeros(size, np.uint8)

    def load(self, cubin, name):
        self.loaded[name] = cubin
        return name

    def launch(self, *_):
        pass


@pytest.fixture(params=[(8, 0), (9, 0)], ids=str)
def card(request, monkeypatch):
    idle = IdleCard(request.param)
    for module in "runtime.buffers", "runtime.jit", "source":
        monkeypatch.setattr(f"kmeansjit_cuda.{module}.card", lambda: idle)
    monkeypatch.setattr("kmeansjit_cuda.labeling.exported", lambda buffer: buffer)
    device = SimpleNamespace(compute_capability=request.param)
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
    return idle


def use_everything(metric, dtype, d, k):
    X, rng = np.ones((k, d), dtype), np.random.default_rng(0)
    model, data = Result.from_centers(X, metric), to_device(X)
    model.transform(data)
    model.score(data)
    with suppress(ValueError):
        model.score(data, np.arange(k))
    rows = device_rows(Request(data, None, model.metric))
    rows.survey(X).attempt([0], [-1], rng)
    rows.coverage().add_best(2, 1, rng)
    rows.costliest(X, 1)
    rows.bounding_box()
    rows.medians()
    rows.take([0])
    with suppress(ValueError):
        rows.sample(1, rng)
    with suppress(ValueError), np.errstate(all="ignore"):
        rows.sample(1, rng, X)
    rows._assignment._by_row = True
    rows.assign(X)


def test_every_kernel_compiles(card):
    use_everything("cosine", np.float32, 64, 300)
    Result.from_centers(np.ones((40, 20), np.float32), "manhattan").predict(to_device(np.ones((3, 20), np.float32)))
    modules = [import_module(f"{kernels.__name__}.{found.name}") for found in iter_modules(kernels.__path__)]
    names = {value.name for module in modules for value in vars(module).values() if isinstance(value, Kernel)}
    assert len(names) > 20
    assert not [name for name in names if not any(name in entry for entry in card.loaded)]
    assert all(cubin.startswith(b"\x7fELF") for cubin in card.loaded.values())


def test_a_term_that_cannot_be_compiled_is_a_type_error(card):
    def exact(x, c):
        return Fraction(x)

    model = Result(np.ones((2, 2)), Metric(term=exact, center="mean"), *np.zeros((3, 2)))
    with pytest.raises(TypeError, match="cannot compile the metric's functions for a GPU"):
        model.predict(to_device(np.ones((3, 2))))


def test_no_gpu_is_a_clear_error():
    with pytest.raises(RuntimeError, match="no CUDA device"):
        to_device(np.ones((3, 2)))


def test_another_toolkit_has_other_kernels_in_the_cache(monkeypatch):
    monkeypatch.setattr(jit, "stored", lambda key, build: key)
    assert jit._toolkit()[0] >= 12
    key = Kernel(print).compiled((tuple,), (8, 0))
    monkeypatch.setattr(jit, "_toolkit", lambda: (99, 0))
    assert Kernel(print).compiled((tuple,), (8, 0)) != key
