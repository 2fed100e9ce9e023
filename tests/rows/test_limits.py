"""The limits of containers and batch jobs hold, and Ctrl-C leaves the user's settings alone."""

import itertools
import os
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from test_concurrency import run
from threadpoolctl import threadpool_limits

import sketchla as sla
from sketchla import _limits
from sketchla._checks import memory_limit
from sketchla.rows import Job, blas_threads, job, thread_pool, threads

MB = 1 << 20


@pytest.fixture
def forget():
    def clear():
        _limits.physical_memory.cache_clear()
        _limits.cpu_quota.cache_clear()

    clear()
    yield
    clear()


@pytest.mark.skipif(os.name != "posix", reason="reads the machine's memory by sysconf")
@pytest.mark.parametrize(
    ("groups", "mounts", "files"),
    [
        (  # Slurm on version 2: the limits stand on an ancestor
            "0::/slurm/job/step",
            {"all": "/ cgroup2 rw"},
            {
                "all/slurm/job/memory.max": 100 * MB,
                "all/slurm/job/step/memory.max": "max",
                "all/slurm/cpu.max": "50000 100000",
                "all/slurm/job/cpu.max": "800000 100000",
                "all/slurm/job/step/cpu.max": "max 100000",
                "all/slurm/other/memory.max": MB,
            },
        ),
        (  # Docker on version 2
            "0::/",
            {"all": "/ cgroup2 rw"},
            {"all/memory.max": 100 * MB, "all/cpu.max": "100000 100000"},
        ),
        (  # Docker on version 1 mounts its own group; a child of it is the limited one here
            "4:memory:/docker/7/app\n2:cpu,cpuacct:/docker/7\n0::/",
            {"m": "/docker/7 cgroup rw,memory", "c": "/docker/7 cgroup rw,cpu,cpuacct"},
            {
                "m/memory.limit_in_bytes": 2**63 - 4096,
                "m/app/memory.limit_in_bytes": 100 * MB,
                "c/cpu.cfs_quota_us": 70000,
                "c/cpu.cfs_period_us": 100000,
            },
        ),
    ],
)
def test_control_groups(tmp_path, monkeypatch, forget, groups, mounts, files):
    lines = ["1 0 8:1 / / rw - ext4 /dev/sda1 rw"]
    for point, mount in mounts.items():
        root, kind, options = mount.split()
        lines.append(f"2 1 0:9 {root} {tmp_path / point} rw shared:4 - {kind} cgroup {options}")
    for name, text in {"cgroup": groups, "mountinfo": "\n".join(lines), **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(_limits, "_PROC", tmp_path)
    assert (memory_limit(), threads.thread_count()) == (100 * MB, 1)
    with blas_threads():
        assert set(blas_counts()) == {1}
    with pytest.raises(MemoryError, match=r"may use 0\.1 GB"):
        sla.OSNAP(5000, 5000).toarray()


def test_memory_on_windows(monkeypatch, forget):
    psutil = SimpleNamespace(virtual_memory=lambda: SimpleNamespace(total=123))
    monkeypatch.setitem(sys.modules, "psutil", psutil)
    monkeypatch.setattr(_limits, "sys", SimpleNamespace(platform="win32"))
    assert memory_limit() == 123


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_a_file_larger_than_the_address_space(tmp_path):
    run(f"""
import resource, numpy as np, sketchla as sla
from sketchla.rows import as_rows
path = {str(tmp_path / "a.npy")!r}
np.lib.format.open_memmap(path, "w+", shape=(100_000, 1000))[-1] = 1  # 800 MB, mostly a hole
rows = as_rows(path, "A")
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (300 << 20), resource.RLIM_INFINITY))
assert rows.read(99_990, 100_000).data.sum() == 1000
try:
    sla.OSNAP(5000, 5000).toarray()
except MemoryError as error:
    assert "this process may use 0.3 GB" in str(error), error
else:
    raise AssertionError
""")


@pytest.mark.parametrize(("value", "most"), [("1", 1), (" 3,1", 3), ("", 8), ("0", 8), ("x", 8)])
def test_omp_num_threads_holds_where_no_blas_is_found(monkeypatch, value, most):
    monkeypatch.setattr(threads, "_blas_libraries", list)
    monkeypatch.setattr(threads, "allowed_cores", lambda: range(8))
    monkeypatch.setattr(threads, "cpu_quota", lambda: 9)
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert threads.thread_count() == most


def test_a_thread_that_is_refused_is_done_without(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(thread_pool, "_wake", refuse)
    assert thread_pool.run_tasks(lambda index, _: index, 5, 3) == [0, 1, 2, 3, 4]


def blas_counts():
    return [library.get() for library in threads._blas_libraries()]


@pytest.mark.parametrize("context", [Job, lambda: blas_threads(1)], ids=["job", "limit"])
def test_ctrl_c_anywhere_leaves_blas_as_it_was(context):
    """Python heeds a signal on entering a function and on returning from a call."""

    def interrupt(frame, event, _):
        if frame.f_code.co_name == "__del__" or frame.f_code.co_filename == __file__:
            return
        if event in ("call", "c_return") and next(events) == moment:
            raise KeyboardInterrupt

    with threadpool_limits(3), np.errstate():
        before = blas_counts()
        for moment in itertools.count():
            events = itertools.count()
            try:
                sys.setprofile(interrupt)
                with context():
                    pass
                break
            except KeyboardInterrupt:
                pass
            finally:
                sys.setprofile(None)
            assert blas_counts() == before, moment
            assert job.current_job() is None and not threads._requests.active
    assert moment > 20
    other = threading.Thread(target=threads.thread_count, daemon=True)
    other.start()
    other.join(20)
    assert not other.is_alive()
