"""The default memory limit inside a container."""

import numpy as np
import psutil
import pytest

from kmeansjit import kmeans
from kmeansjit.backends import streamed
from kmeansjit.backends.container import usable_memory


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"memory.max": "3000\n"}, 3000),
        ("0::/pods/one", {"pods/memory.max": "2000", "pods/one/memory.max": "max"}, 2000),
        ("5:cpu:/\n4:memory:/docker/abc\n0::/", {"memory/memory.limit_in_bytes": "1000"}, 1000),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": str(2**63 - 4096)}, None),
        (None, {}, None),
    ],
)
def test_the_tightest_limit_holds(groups, files, expected, tmp_path):
    own = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (own | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_memory(tmp_path) == (expected or psutil.virtual_memory().total)


def test_a_file_past_a_third_of_it_is_read_in_blocks(tmp_path, monkeypatch, engines_used):
    np.save(tmp_path / "rows.npy", X := np.random.default_rng(0).random((20_000, 8)))
    monkeypatch.setattr(streamed, "usable_memory", lambda: 2 * X.nbytes)
    monkeypatch.setattr(streamed, "default_limit", streamed.default_limit.__wrapped__)
    kmeans(tmp_path / "rows.npy", 3, init=X[:3], max_iter=2)
    assert max(n for _, n in engines_used) < len(X) / 4
