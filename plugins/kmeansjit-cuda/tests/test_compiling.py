"""Every kernel compiles for real cards. It needs the CUDA toolkit, and no GPU."""

from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from kmeansjit_cuda import assigning, summing, to_device
from numba import cuda, from_dtype, types

from kmeansjit.metrics import named

pytestmark = pytest.mark.skipif(assigning.SIMULATED, reason="the simulator compiles nothing")
INT, FLOAT = types.int64, types.float64
FLOATS, LABELS, INTS, MATRIX = FLOAT[::1], types.int32[::1], INT[::1], FLOAT[:, ::1]
CARDS = pytest.mark.parametrize("card", [(8, 0), (9, 0)])


def ptx(kernel, card, *signature):
    """Numba asks the current device how to compile a device function."""
    with patch("numba.cuda.dispatcher.get_current_device", return_value=SimpleNamespace(compute_capability=card)):
        return cuda.compile_ptx(kernel.py_func, types.void(*signature), cc=card)[0]


@CARDS
@pytest.mark.parametrize(("name", "dtype"), [("euclidean", "f4"), ("cosine", "f8"), ("manhattan", "f4")])
def test_the_metrics_kernels(card, name, dtype):
    kernels, real = assigning.build(named(name), np.dtype(dtype)), from_dtype(np.dtype(dtype))
    rows = real[:, ::1]
    assert "ld.shared" in ptx(kernels.assign, card, rows, INT, FLOATS, MATRIX, rows, FLOAT, real[::1], LABELS)
    assert ".entry" in ptx(kernels.measure, card, rows, INT, FLOATS, MATRIX, real[::1], LABELS, FLOATS)


@CARDS
def test_the_other_kernels(card):
    rows = types.float32[:, ::1]
    for kernel, *signature in [
        (summing.inspect_rows, rows, INT, INT, FLOATS, INTS),
        (summing.move_rows, rows, INT, FLOATS, FLOATS, LABELS, LABELS, types.UniTuple(INT, 2), INTS, INTS),
        (summing.find_peak, FLOATS, FLOATS, INTS),
        (summing.sum_costs, FLOATS, FLOATS, LABELS, INTS, INTS),
        (summing.sum_chances, FLOATS, FLOATS, FLOAT, FLOATS),
        (summing.pick_rows, FLOATS, FLOATS, FLOAT, INTS, FLOATS, INTS),
        (summing.gather_rows, rows, INT, FLOATS, INTS, MATRIX),
        (summing.fill, INTS, INT),
    ]:
        assert ".entry" in ptx(kernel, card, *signature)


@pytest.mark.skipif(cuda.is_available(), reason="needs a machine without a GPU")
def test_no_gpu_is_a_clear_error():
    with pytest.raises(RuntimeError, match="no CUDA device"):
        to_device(np.ones((3, 2)))
