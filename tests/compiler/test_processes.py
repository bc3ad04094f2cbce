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


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_another_thread_compiles_and_fits():
    run("""
        import os, signal, threading, time, warnings
        from numba.core.compiler_lock import global_compiler_lock
        warnings.simplefilter("ignore", DeprecationWarning)
        def work():
            with global_compiler_lock:
                compiling.set()
                time.sleep(0.5)
            while compiling.is_set():
                fit()
                fitting.set()
        compiling, fitting = threading.Event(), threading.Event()
        threading.Thread(target=work).start()
        statuses = []
        for moment in compiling, fitting, fitting, fitting:
            moment.wait()
            if not (child := os.fork()):
                signal.alarm(90)
                check(fit())
                os._exit(0)
            statuses.append(os.waitpid(child, 0)[1])
        compiling.clear()
        assert statuses == [0] * 4, statuses
    """)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says that a process was forked")
def test_a_first_import_in_a_child_whose_parent_used_numbas_threads():
    pytest.importorskip("numba.np.ufunc.omppool", exc_type=ImportError)
    code = "import numba, os\nnumba.get_num_threads()\nif os.fork():\n    os._exit(os.wait()[1] != 0)\n"
    variables = os.environ | {"NUMBA_THREADING_LAYER": "omp", "NUMBA_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", code + PRELUDE + "check(fit())"], env=variables, check=True)


def test_with_the_jit_turned_off_a_fit_says_why_it_cannot_run():
    assert "unset NUMBA_DISABLE_JIT" in start("fit()", NUMBA_DISABLE_JIT=1).communicate()[0]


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


@pytest.mark.skipif(sys.platform != "linux", reason="drops Linux's capabilities")
def test_a_read_only_cache_is_read_but_not_by_another_abi(tmp_path):
    code = COUNTING + "kmeansjit.Result.from_centers(X[:3]).predict(X[:3]); print(len(recorder.buffer))"
    assert run(code, NUMBA_CACHE_DIR=tmp_path) != "0\n"
    (tmp_path / "kmeansjit").chmod(0o555)
    unprivileged = """
import ctypes
from kmeansjit.compiler import cache
ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())  # root may write anywhere
cache._places = lambda places=cache._places: [next(places())]
assert cache.directory() is None
"""
    assert run(unprivileged + code, NUMBA_CACHE_DIR=tmp_path) == "0\n"
    free_threaded = "import importlib, sys; sys.abiflags += 't'; importlib.reload(kmeansjit.compiler.cache)\n"
    assert run(free_threaded + unprivileged + code, NUMBA_CACHE_DIR=tmp_path) != "0\n"


def test_an_engine_is_compiled_once_it_pays_back_and_changes_no_bit():
    """The cache's record of engines is stood in for, so that this need not compile from nothing."""
    run("""
        from kmeansjit.assign import payback
        from types import SimpleNamespace
        marks = {}
        payback.disk = SimpleNamespace(**vars(payback.disk) | {"has": marks.__contains__, "save": marks.__setitem__})
        rng = np.random.default_rng(0)
        rows = rng.normal(size=(150, 40))[rng.integers(150, size=6000)] + 0.5 * rng.normal(size=(6000, 40))
        found, compiled = set(), []
        while sum(compiled) < 2 and len(compiled) < 500:
            result = kmeansjit.kmeans(rows, 150, init=rows[:150], max_iter=8, stop=lambda progress: False)
            found.add((result.centers.tobytes(), result.labels.tobytes(), result.inertia))
            compiled.append(bool(marks))
        assert not compiled[0] and compiled[-1] and len(found) == 1, (compiled, len(found))
    """)


def test_another_dtype_or_metric_shares_the_small_loop():
    run("""
        from kmeansjit.compiler import jit
        def linked_by(dtype, metric):
            before = set(jit._linked)
            kmeansjit.kmeans(X[:200].astype(dtype), 3, metric=metric)
            return {body.key.partition("(")[0].rpartition(".")[2] for body, *_ in set(jit._linked) - before}
        assert {"fit_loaded", "add_centers"} < linked_by("f8", "euclidean")
        assert linked_by("f4", "euclidean") == {"label_by_screen"}
        linked_by("f8", "manhattan")
        own = kmeansjit.Metric(term=lambda x, c: abs(x - c) / 3, center="median")
        assert linked_by("f8", own) == {"label_directly", "cost_of_pair", "_cover_tiles"}
    """)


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


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_ends_seeding_and_a_center_function_that_would_take_hours():
    run("""
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        before = check(fit())
        def spin(value, steps):
            for step in range(steps):
                value = (abs(value) + step) ** 0.5
            return value
        def distance(x, c):
            return abs(x[0] - c[0]) + 1e-9 * spin(x[0], 20_000 if x[1] > 50 else 0)
        def center(rows, weights, current):
            current[0] += 1e-9 * spin(rows[0, 0], 10**13 if rows[0, 1] > 50 else 0)
            return current
        by_rows, by_center = kmeansjit.Metric(distance=distance, center="mean"), kmeansjit.Metric(center=center)
        rows = np.random.default_rng(0).normal(size=(450_000, 5))
        for call in (
            lambda rows: kmeansjit.kmeans_plusplus(rows, 2, n_local_trials=9, metric=by_rows),
            lambda rows: kmeansjit.kmeans(rows, 1, init=rows[:1], max_iter=1, metric=by_center),
            lambda rows: kmeansjit.kmeans(rows[:99], 1, init=rows[:1], max_iter=1, metric=by_center),
            lambda rows: kmeansjit.kmeans(rows[:99], 1, init=rows[:1], stop=lambda _: True, metric=by_center),
            lambda rows: kmeansjit.kmeans_many([rows[:99]], 1, init=rows[:1], max_iter=1, metric=by_center),
        ):
            call(rows)
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                call(rows + 100)
            except KeyboardInterrupt:
                assert check(fit()) == before
            else:
                raise AssertionError("it was not interrupted")
    """)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_within_llvms_callback_is_heard_and_spoils_nothing(tmp_path):
    code = """
        import signal
        from llvmlite.binding import ExecutionEngine
        signal.signal(signal.SIGINT, signal.default_int_handler)
        find = ExecutionEngine._find_module_ptr
        def interrupted(engine, pointer):
            ExecutionEngine._find_module_ptr = find
            signal.raise_signal(signal.SIGINT)
            return find(engine, pointer)
        model = kmeansjit.Result.from_centers(X[:3])
        model.transform(X[:3])
        ExecutionEngine._find_module_ptr = interrupted
        try:
            model.predict(X[:3])
        except KeyboardInterrupt:
            print(model.predict(X[:3]))
    """
    assert run(code, NUMBA_CACHE_DIR=tmp_path) == "[0 1 2]\n"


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
