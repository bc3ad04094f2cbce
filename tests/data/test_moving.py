"""Gathering, sorting and transposing, at sizes that take all threads."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kmeansjit.compiler import team, threads
from kmeansjit.data.arrays import as_matrix
from kmeansjit.data.deduplicate import equal_rows
from kmeansjit.data.ordering import grouped_by
from kmeansjit.data.subsets import gathered, spread
from kmeansjit.data.table import dense

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.int32, np.float64])
@pytest.mark.parametrize("width", [(), (3,), (70,)])
def test_gathering_is_numpys(width, dtype):
    values, places = RNG.integers(200, size=(9000, *width)).astype(dtype), RNG.integers(9000, size=60_001)
    assert_array_equal(gathered(values, places), values[places])


def test_spreading_undoes_gathering():
    values, order = RNG.random(60_001), RNG.permutation(60_001).astype(np.int32)
    assert_array_equal(spread(gathered(values, order), order, len(order)), values)


@pytest.mark.parametrize("n_threads", [1, 7])
def test_sorting_is_stable_in_any_number_of_parts(n_threads, monkeypatch):
    keys = RNG.integers(-1, 50, 100_003, np.int32)
    monkeypatch.setattr(threads, "POOL_SIZE", 7)
    with threads.ThreadLimit(n_threads), team._lock:
        order, starts = grouped_by(keys, 52)
    assert_array_equal(order, keys.argsort(kind="stable"))
    assert_array_equal(starts, np.sort(keys).searchsorted(np.arange(53)))


@pytest.mark.parametrize("dtype", [bool, np.int16, np.float32, np.float64])
def test_a_large_array_by_columns_is_read_by_rows(dtype):
    X = np.asfortranarray(RNG.integers(3, size=(6001, 37)).astype(dtype))
    rows = as_matrix(X)
    assert rows.flags.c_contiguous
    assert_array_equal(rows, X, strict=True)


def test_only_items_that_would_be_waited_for_get_all_threads():
    assert threads.count_oversized([100, 40, *[1] * 60], 8) == 2
    assert threads.count_oversized([5] * 16, 8) == 0
    assert threads.count_oversized([5, 5], 8) == 2


def test_equal_rows_are_found_after_millions_of_distinct_ones():
    values = np.append(np.arange(4_500_000.0), np.tile([-1.0, -2.0], 500))[:, None]
    distinct = equal_rows(dense(values), len(values))
    assert distinct.counts[0] == 4_500_002
    assert_array_equal(distinct.repeats[distinct.places[-1000:]], 500)
