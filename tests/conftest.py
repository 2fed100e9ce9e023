import contextlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from scipy import sparse
from threadpoolctl import threadpool_limits

from sketchla.rows import fold, source, threads

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
NUMERIC = ["year", "month", "day", "dep_time", "sched_dep_time", "dep_delay", "sched_arr_time"]
NUMERIC += ["air_time", "distance", "hour", "minute"]
# These test the limits on threads themselves.
ON_THREADS = {
    "test_user_operator",
    "test_concurrency",
    "test_limits",
    "test_cli_tables",
}


@contextlib.contextmanager
def large_paths(workers=2, block_bytes=4096):
    """Send small input down the compiled, threaded, many-block paths."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "COMPILE_FROM", 0)
        patch.setattr(source, "COMPILE_SPARSE_FROM", 0)
        patch.setattr(fold, "BLOCK_BYTES", block_bytes)
        patch.setattr(fold, "COPIED_BLOCK_BYTES", block_bytes)
        patch.setattr(fold, "THREAD_BYTES", 256)
        patch.setattr(threads, "thread_count", lambda: workers)
        yield


@pytest.fixture(params=["plain", "compiled"])
def both_paths(request):
    with large_paths() if request.param == "compiled" else contextlib.nullcontext():
        yield


@pytest.fixture
def one_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture(autouse=True, scope="module")
def serial_blas(request):
    """Threaded BLAS crawls while another test process holds a core. Passes keep their threads."""
    if request.path.stem in ON_THREADS:
        yield
        return
    with threadpool_limits(1), pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "thread_count", lambda: 2)
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets, which is not part of the repository."""
    if not DATA.is_dir():
        pytest.skip("the real data sets are not beside the checkout")
    return DATA


@pytest.fixture(scope="session")
def flights(data):
    """The small (dense) and large (CSR) flights models, and the delays."""
    import pandas as pd

    categories = ["carrier", "origin", "dest", "tailnum"]
    table = pd.read_csv(data / "flights.csv.gz")[["arr_delay", *NUMERIC, *categories]].dropna()
    m = len(table)
    parts = [sparse.csr_array(np.column_stack([np.ones(m), table[NUMERIC].to_numpy(float)]))]
    for name in categories:
        codes = pd.factorize(table[name], sort=True)[0]
        parts.append(sparse.csr_array((np.ones(m), (np.arange(m), codes))))
    small = sparse.hstack(parts[:-1], format="csr").toarray()
    return small, sparse.hstack(parts, format="csr"), table["arr_delay"].to_numpy(float)
