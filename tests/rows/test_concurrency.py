"""Threads, forks, interrupts and start-up."""

import os
import subprocess
import sys
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import large_paths
from reference import conditioned, relative_error
from threadpoolctl import threadpool_info, threadpool_limits

import sketchla as sla
from sketchla.rows import Job, as_rows, collect, fold, threads
from sketchla.rows.thread_pool import run_tasks

SETUP = """
import sys, numpy as np, sketchla as sla
rng = np.random.default_rng(0)
A, b = rng.standard_normal((60_000, 30)), rng.standard_normal(60_000)
"""


def run(script, **environment):
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_after_a_large_solve():
    run(f"""{SETUP}
import multiprocessing, threading
def solve(_):
    return sla.lstsq(A, b, method="sketch", rng=0).x
x = solve(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert "sketchla" not in [thread.name for thread in threading.enumerate()]
    assert all(np.array_equal(x, other) for other in pool.map(solve, range(4)))
assert np.array_equal(x, solve(0))
""")


def test_calls_from_four_threads_agree_and_restore_blas():
    rng = np.random.default_rng(0)
    A, b = conditioned(60_000, 30, 1e3, rng), rng.standard_normal(60_000)
    x, F, before = sla.lstsq(A, b).x, sla.factor(A), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        for fit in pool.map(lambda i: F.solve(b) if i % 2 else sla.lstsq(A, b), range(8)):
            assert relative_error(fit.x, x) < 1e-10
    assert threadpool_info() == before


def test_small_problems_and_import_load_nothing_heavy():
    run("""
import sys, numpy as np, scipy.sparse, sketchla as sla
A = np.random.default_rng(0).random((2000, 20))
for M in A, scipy.sparse.csr_array(A):
    sla.lstsq(M, A[:, 0], method="sketch"), sla.leverage_scores(M), sla.gram(M, samples=9)
assert not {"numba", "dask", "torch", "sklearn", "tqdm", "click"} & set(sys.modules)
""")


def test_no_cache_folder():
    # Root can write anywhere, so the refusal is simulated where Numba probes for a folder.
    run(f"""
import tempfile
def refuse(*args, **options):
    raise PermissionError
tempfile.TemporaryFile = refuse
{SETUP}
assert np.allclose(sla.lstsq(A, b).x, np.linalg.lstsq(A, b)[0])
from sketchla.kernels.dense import loops as dense_loops
assert dense_loops.residual_by_rows.stats.cache_path is None
""")


def test_threadpoolctl_limit_is_respected():
    rows = as_rows(np.ones((2_000_000, 4)), "A")
    with threadpool_limits(1):
        assert set(collect(lambda *_: threading.get_ident(), rows)) == {threading.get_ident()}


def test_an_interrupt_stops_the_other_threads():
    main, calls = threading.get_ident(), []

    def step(start, _):
        if threading.get_ident() == main:
            raise KeyboardInterrupt
        calls.append(start)
        time.sleep(0.01)

    with large_paths(), pytest.raises(KeyboardInterrupt):
        collect(step, as_rows(np.ones((200_000, 4)), "A"))
    assert len(calls) < 100  # of about 1,000


@pytest.mark.parametrize("workers", [1, 3, 8, 64])
def test_results_do_not_depend_on_the_thread_count(workers):
    rng = np.random.default_rng(1)
    A, b = conditioned(9000, 11, 1e3, rng), rng.standard_normal(9000)

    def results():
        yield from (sla.lstsq(A, b, method=m, rng=0).x for m in ["direct", "gram", "sketch"])
        yield sla.leverage_scores(A)
        yield sla.gram(A, samples=700, rng=0).value
        yield sla.sample_rows(A, samples=100, rng=0).indices
        yield sla.OSNAP(50, 9000, rng=0) @ A

    expected = list(results())
    with large_paths(workers):
        for value, truth in zip(results(), expected, strict=True):
            assert relative_error(value, truth) < 1e-10


def test_buffers_stay_bounded_with_64_threads(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 64)
    monkeypatch.setattr(fold, "BUFFER_BYTES", 1 << 25)
    A, S = np.ones((200_000, 100)), sla.OSNAP(5000, 200_000, rng=0)  # 4 MB for each thread
    S @ A
    tracemalloc.start()
    S @ A
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * fold.BUFFER_BYTES


def test_progress_bar(capsys):
    A = np.random.default_rng(0).random((500, 3))
    sla.lstsq(A, A[:, 0])
    assert capsys.readouterr().err == ""
    calls = [
        lambda: sla.lstsq(A, A[:, 0], progress=True),
        lambda: sla.gram(A, samples=9, progress=True),
        lambda: sla.sample_rows(A, eps=0.5, progress=True),
        lambda: sla.OSNAP(9, 500).apply(A, progress=True),
    ]
    for call in calls:
        call()
        assert "pass 1" in capsys.readouterr().err


def test_overlapping_calls_leave_blas_to_the_user():
    def counts():
        return [
            library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
        ]

    def limited():
        with threadpool_limits(1):
            return counts()

    before, first, second = counts(), Job(), Job()
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        first.__exit__()
        other.submit(second.__exit__).result()
        assert counts() == before
        assert set(other.submit(limited).result()) == {1}


@pytest.mark.parametrize("scope", [threading.local, SimpleNamespace])
def test_each_thread_keeps_its_own_limit_where_blas_has_one(monkeypatch, scope):
    """MKL's limit is the thread's own from threadpoolctl 3.8, and the process's before."""
    state = scope()

    def get():
        return getattr(state, "count", 8)

    def put(count):
        state.count = count

    mkl = SimpleNamespace(internal_api="mkl", get_num_threads=get, set_num_threads=put)
    library = threads._Library(mkl)
    monkeypatch.setattr(threads, "_blas_libraries", lambda: [library])
    put(3)
    first, second = Job(), Job()
    with ThreadPoolExecutor(1) as other:
        before = other.submit(get).result()
        first.__enter__()
        other.submit(second.__enter__).result()
        assert get() == other.submit(get).result() == 1
        first.__exit__()
        other.submit(second.__exit__).result()
        assert (get(), other.submit(get).result()) == (3, before)


def test_a_stalled_thread_leaves_its_share_to_the_others():
    rest_done = threading.Event()

    def task(index, _):
        if index == 9:
            rest_done.set()
        return index if index or rest_done.wait(20) else None

    assert run_tasks(task, 10, 2) == list(range(10))


def on_each_of_two_threads(function):
    both = threading.Barrier(2, timeout=20)
    return run_tasks(lambda *_: (both.wait(), function())[1], 2, 2)


def test_workers_are_reused_and_hold_nothing():
    first = set(on_each_of_two_threads(threading.current_thread))
    assert set(on_each_of_two_threads(threading.current_thread)) == first
    array = np.ones(3)
    seen = weakref.ref(array)
    on_each_of_two_threads(array.view)
    del array
    assert seen() is None


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_workers_follow_a_change_of_affinity():
    cores = os.sched_getaffinity(0)
    try:
        for allowed in cores, {min(cores)}, cores:
            os.sched_setaffinity(0, allowed)
            assert on_each_of_two_threads(lambda: os.sched_getaffinity(0)) == [allowed] * 2
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_an_interrupted_call_waits_for_its_workers():
    run("""
import os, signal, threading, time
from sketchla.rows.thread_pool import run_tasks
both, ended = threading.Barrier(2), []
def task(_, cancelled):
    both.wait()
    if threading.current_thread() is not threading.main_thread():
        time.sleep(0.2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert cancelled.wait(20)
        time.sleep(0.2)
        ended.append(True)
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    run_tasks(task, 2, 2)
except KeyboardInterrupt:
    os._exit(0 if ended else 1)
os._exit(2)
""")
