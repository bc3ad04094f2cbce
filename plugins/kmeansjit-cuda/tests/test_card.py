"""What the plugin asks of CUDA's driver, with a stand-in for that."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from cuda.bindings import driver as real
from kmeansjit_cuda.runtime import buffers
from kmeansjit_cuda.runtime import card as cards

pytestmark = pytest.mark.skipif(cards.SIMULATED, reason="the simulator has no driver")


@pytest.fixture
def driver(monkeypatch):
    """It has only the real one's names. A call gives a status, and then any values."""
    stand_in, kinds = Mock(spec=dir(real), CUmemPool_attribute=real.CUmemPool_attribute), real.CUmemPool_attribute
    pool = {kinds.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: 300, kinds.CU_MEMPOOL_ATTR_USED_MEM_CURRENT: 100}
    stand_in.cuMemPoolGetAttribute.side_effect = lambda _, kind: (0, real.cuuint64_t(pool[kind]))
    stand_in.cuMemGetInfo.return_value = 0, 1000, 8000
    for name in "cuCtxGetCurrent", "cuCtxGetDevice", "cuMemPoolCreate", "cuPointerGetAttribute":
        getattr(stand_in, name).return_value = 0, 0
    for name in "cuMemPoolSetAttribute", "cuCtxSynchronize", "cuStreamSynchronize":
        getattr(stand_in, name).return_value = (0,)
    stand_in.cuDeviceGetAttribute.return_value = 0, 1
    context = SimpleNamespace(device=SimpleNamespace(id=0, compute_capability=(8, 0)))
    monkeypatch.setattr(cards, "driver", stand_in)
    monkeypatch.setattr(cards.numba_cuda, "current_context", lambda: context)
    monkeypatch.setattr(buffers, "card", cards.Card)
    return stand_in


def test_free_memory_counts_what_the_pool_holds_idle(driver):
    assert cards.Card().free_bytes() == 1200


def test_a_device_without_pools_is_named(driver):
    driver.cuDeviceGetAttribute.return_value = 0, 0
    with pytest.raises(RuntimeError, match="GPU 0 or its driver has no memory pools"):
        cards.Card()


@pytest.mark.parametrize(("named", "calls"), [({}, (1, 0)), ({"stream": None}, (1, 0)), ({"stream": 7}, (0, 1))])
def test_an_array_that_names_no_stream_waits_for_all(named, calls, driver):
    facts = {"data": (64, False), "shape": (3, 2), "typestr": "<f4", "version": 3}
    buffers.borrowed(SimpleNamespace(__cuda_array_interface__=facts | named))
    assert (driver.cuCtxSynchronize.call_count, driver.cuStreamSynchronize.call_count) == calls
