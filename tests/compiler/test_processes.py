"""Real processes: forks, threads, interrupts, caches and limits."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import kmeansjit
from kmeansjit import kmeans

PRELUDE = """
import numpy as np, kmeansjit
X = np.random.default_rng(0).normal(size=(30_000, 5))
def fit(seed=0, **options):
    return kmeansjit.kmeans(X, 20, init=X[seed : seed + 20], max_iter=3, algorithm="direct", **options)
def check(result):
    assert (((X[:500, None] - result.centers) ** 2).sum(axis=2).argmin(axis=1) == result.labels[:500]).all()
    assert (result.predict(X[:2]) == result.labels[:2]).all()
    return result.inertia
"""
COUNTING = """
from numba.core import event
recorder = event.RecordingListener()
event.register("numba:compile", recorder)
"""


def start(code, cwd=None, **variables):
    environment = os.environ | {"NUMBA_NUM_THREADS": "4", "OMP_WAIT_POLICY": "passive"} | variables
    environment = {name: str(value) for name, value in environment.items() if value is not None}
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    return subprocess.Popen(
        command, cwd=cwd, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def finish(process):
    output = process.communicate(timeout=600)[0]
    assert process.returncode == 0, output
    return output


def run(code, **options):
    return finish(start(code, **options))


@pytest.fixture(params=["workqueue", "omp", "tbb"])
def layer(request):
    if request.param != "workqueue":
        pytest.importorskip(f"numba.np.ufunc.{request.param}pool", exc_type=ImportError)
    return request.param


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forks_and_threads_after_a_fit(layer):
    code = """
        import multiprocessing
        from concurrent.futures import ThreadPoolExecutor
        def job(seed):
            return check(fit(seed))
        expected = [job(seed) for seed in range(24)]
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map_async(job, range(4)).get(120) == expected[:4]
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(job, range(24))) == expected
    """
    run(code, NUMBA_THREADING_LAYER=layer)


def test_joblib_workers_agree_with_the_parent():
    run("""
        from joblib import Parallel, delayed
        expected = kmeansjit.kmeans(X, 20, random_state=0).centers
        for backend in "threading", "loky":
            results = Parallel(2, backend=backend)(delayed(kmeansjit.kmeans)(X, 20, random_state=0) for _ in range(3))
            assert all((result.centers == expected).all() for result in results)
    """)


def test_thread_limits_apply_to_one_call():
    code = """
        from kmeansjit.compiler.threads import workers_for
        seen = []
        for n_threads in None, 1, 99, None:
            fit(n_threads=n_threads, stop=lambda progress: seen.append(workers_for(1e9)) or True)
        assert seen == [3, 1, 4, 3], seen
    """
    run(code, OMP_NUM_THREADS=3)


def test_a_shared_cache_survives_a_race_damage_and_another_cpu(tmp_path):
    code = COUNTING + "check(fit()); print(len(recorder.buffer))"
    for process in [start(code, NUMBA_CACHE_DIR=tmp_path) for _ in range(8)]:
        finish(process)
    other_shape = COUNTING + "X = X[:20_001, :3].copy(); check(fit()); print(len(recorder.buffer))"
    assert run(other_shape, NUMBA_CACHE_DIR=tmp_path) == "0\n"
    for kernel in tmp_path.rglob("*.kernel"):
        kernel.write_bytes(kernel.read_bytes()[:-100])
    assert run(code, NUMBA_CACHE_DIR=tmp_path) != "0\n"
    assert run(code, NUMBA_CACHE_DIR=tmp_path, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") != "0\n"


def test_warming_spares_a_later_process_any_compiling():
    run("from kmeansjit.__main__ import main; assert main(['warm', '--dtype', 'float64']) == 0")
    code = "check(kmeansjit.kmeans(X, 30, random_state=0)); check(kmeansjit.kmeans(X[:500], 4, random_state=0))"
    assert run(COUNTING + code + "; print(len(recorder.buffer))") == "0\n"


def test_compiling_is_announced_once_and_only_on_a_terminal(tmp_path):
    code = "kmeansjit.Result.from_centers(X[:3]).predict(X[:3])"
    on_a_terminal = f"import sys; sys.stderr.isatty = lambda: True; {code}"
    assert run(on_a_terminal, NUMBA_CACHE_DIR=tmp_path).count("compiling") == 1
    assert run(on_a_terminal, NUMBA_CACHE_DIR=tmp_path) == run(code, NUMBA_CACHE_DIR=tmp_path / "empty") == ""


def test_another_version_and_an_install_with_nowhere_to_write(tmp_path):
    package = shutil.copytree(
        Path(kmeansjit.__file__).parent, tmp_path / "kmeansjit", ignore=shutil.ignore_patterns("__pycache__")
    )
    code = f"assert kmeansjit.__file__.startswith({str(package)!r})\n"
    code += "print(kmeansjit.Result.from_centers(X[:3]).predict(X[:3]))"
    assert run(code, cwd=tmp_path, NUMBA_CACHE_DIR=tmp_path / "cache") == "[0 1 2]\n"
    source = package / "assign" / "rowwise.py"
    source.write_text(source.read_text().replace("label, least = j, value", "label, least = 2 - j, value"))
    assert run(code, cwd=tmp_path, NUMBA_CACHE_DIR=tmp_path / "cache", PYTHONDONTWRITEBYTECODE=1) == "[2 1 0]\n"
    shutil.rmtree(blocked := package / "compiler" / "__pycache__", ignore_errors=True)
    blocked.touch()  # a file in the way stops even root
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"], blocked)
    assert run(code, cwd=tmp_path, NUMBA_CACHE_DIR=None, **nowhere) == "[2 1 0]\n"


def test_a_plugins_kernels_are_cached_and_never_stale(tmp_path):
    code = COUNTING + textwrap.dedent("""
        import helpers
        GLOBAL = {}
        def make(closed):
            return lambda x, c: helpers.scaled(abs(x - c)) * GLOBAL * closed
        term, whole = make({}), lambda x, c: helpers.scaled(abs(x[0] - c[0])) * GLOBAL
        for metric in kmeansjit.Metric(term=term, center="mean"), kmeansjit.Metric(distance=whole, center="mean"):
            print(-kmeansjit.Result.from_centers([[0.0]], metric).score([[1.0]]), end=" ")
        print(bool(recorder.buffer))
    """)

    def outcome(helper, in_global, closed):
        (tmp_path / "helpers.py").write_text(f"def scaled(value):\n    return {helper} * value\n")
        return run(
            code.format(in_global, closed), cwd=tmp_path, NUMBA_CACHE_DIR=tmp_path, PYTHONDONTWRITEBYTECODE=1
        ).strip()

    edits = (1, 1, 1), (1, 1, 1), (2, 1, 1), (2, 3, 1), (2, 3, 5)
    assert [outcome(*edit) for edit in edits] == [
        "1.0 1.0 True",
        "1.0 1.0 False",
        "2.0 2.0 True",
        "6.0 6.0 True",
        "30.0 6.0 True",
    ]


def test_a_broken_plugin_is_reported_and_the_rest_load(tmp_path):
    (info := tmp_path / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[kmeansjit]\nmain = no_such_module\n")
    assert "broken:main failed to load" in run("kmeansjit.metrics.named('taxicab')", cwd=tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_ends_a_kernel_that_would_run_for_hours():
    process = start("""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        before = check(fit())
        def slow(x, c):
            total = 0.0
            for step in range(50_000):
                total = (total + abs(x[0] - c[0])) ** 0.5
            return total
        model = kmeansjit.Result.from_centers(X[:20], kmeansjit.Metric(distance=slow, center="mean"))
        model.predict(X[:4])
        try:
            print("ready", flush=True)
            model.predict(np.tile(X, (40, 1)))
        except KeyboardInterrupt:
            print(check(fit()) == before)
    """)
    assert process.stdout.readline() == "ready\n"
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(1)
    process.send_signal(signal.SIGINT)
    assert finish(process) == "True\n"


def test_a_thousand_fits_leak_nothing():
    run("""
        import gc, sys
        def held(count):
            for seed in range(count):
                kmeansjit.kmeans(X[: 200 + seed % 50], 9, random_state=seed).predict(X[:3])
            gc.collect()
            return sys.getallocatedblocks()
        assert -held(200) + held(1000) < 500
    """)


def test_a_request_past_all_memory_raises():
    model = kmeansjit.Result.from_centers(np.zeros((2**24, 1), np.float32))
    with pytest.raises(MemoryError):
        model.transform(np.zeros((2**24, 1), np.float32))


@pytest.mark.parametrize(
    ("shape", "message"), [((2**31, 1), "at most 2147483647"), ((1, 2**24 + 1), "limit is 16777216")]
)
def test_shapes_past_the_limits_are_refused_at_once(shape, message):
    with pytest.raises(ValueError, match=message):
        kmeans(np.broadcast_to(1.0, shape), 1)


def test_indices_pass_2_to_the_31():
    """Untouched zeros take no memory, so only the last rows are real."""
    X = np.zeros((2**21 + 64, 1024), np.uint8)
    X[-3:] = 200
    result = kmeansjit.Result.from_centers(X[-4:-2])
    assert np.flatnonzero(result.predict(X)).tolist() == list(range(len(X) - 3, len(X)))
    rows = np.random.default_rng(0).random((2**18 + 9, 1), np.float32)
    centers = (np.arange(2**13)[:, None] + 0.5) / 2**13
    assert np.abs(centers[kmeansjit.Result.from_centers(centers).predict(rows)] - rows).max() <= 2**-14


WAKING = """
import glob
def wakes():
    return {path: int(open(path).read().split()[2]) for path in glob.glob("/proc/self/task/*/schedstat")}
def awake(**options):
    fit = lambda: kmeansjit.kmeans(X, 200, init=X[:200], tol=0, max_iter=60, algorithm="dense", **options)
    fit()
    before = wakes()
    fit()
    return sum(count - before.get(path, 0) > 20 for path, count in wakes().items())
"""


@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="reads Linux's counts of wake-ups")
def test_threads_past_any_limit_stay_asleep():
    code = """
import joblib, numba, threadpoolctl
joblib.cpu_count = lambda: 3  # as under a container's quota
with threadpoolctl.threadpool_limits(2):
    limited = awake()
print(awake(n_threads=2), limited, awake(), awake(n_threads=6), numba.get_num_threads())
"""
    variables = {"NUMBA_NUM_THREADS": 8, "OPENBLAS_NUM_THREADS": 1, "OMP_NUM_THREADS": None}
    *counts, pool = map(int, run(WAKING + code, **variables).split())
    assert all(limit - 1 <= count <= limit for count, limit in zip(counts, [2, 2, 3, 6], strict=True)), counts
    assert pool == 8


def test_threadpoolctl_and_joblib_limit_the_threads():
    code = """
    import joblib, threadpoolctl
    from kmeansjit.compiler.threads import available_threads
    seen = [available_threads()]
    for limits in {"limits": 1}, {"limits": 2, "user_api": "openmp"}, {"limits": 1, "user_api": "blas"}:
        with threadpoolctl.threadpool_limits(**limits):
            seen.append(available_threads())
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        print(*seen, available_threads(), *joblib.Parallel(2)([joblib.delayed(available_threads)()]))
    """
    assert run(code, OMP_NUM_THREADS=3).split() == ["3", "1", "2", "3", "3", "1"]
