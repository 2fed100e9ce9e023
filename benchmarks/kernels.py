"""Kernel ridge regression and Nyström approximation, on nine standardized features of flights."""

import functools
import time

import numpy as np
from harness import best, compare, figure, in_new_process
from targets import FLIGHTS

import sketchla as sla

FEATURES = ["month", "day", "dep_time", "dep_delay", "sched_arr_time", "air_time", "distance"]
FEATURES += ["hour", "minute"]
GAMMA, RIDGE = 1 / 18, 0.01


@functools.cache
def _table():
    import pandas as pd

    table = pd.read_csv(FLIGHTS, usecols=[*FEATURES, "arr_delay"]).dropna()
    return np.random.default_rng(0).permutation(table[[*FEATURES, "arr_delay"]].to_numpy(float))


def flights(n):
    """Return n random flights, and their delays."""
    rows = _table()[:n]
    rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    return np.ascontiguousarray(rows[:, :-1]), rows[:, -1].copy()


def needs_flights(suite):
    @functools.wraps(suite)
    def run():
        return suite() if FLIGHTS.exists() else print(f"skipped: no {FLIGHTS}")

    return run


@needs_flights
def kernel_ridge():
    """`KernelRidge.fit` on 15,000 rows, beside scikit-learn's."""
    from sklearn.kernel_ridge import KernelRidge as Peer

    from sketchla.sklearn import KernelRidge

    X, y = flights(15_000)
    options = {"alpha": RIDGE, "kernel": "rbf", "gamma": GAMMA}
    peer = Peer(**options)
    slow = best(lambda: peer.fit(X, y), 1)
    for label, tol, target in ("residual 1e-6", 1e-6, 15), ("default accuracy", None, None):
        ours = KernelRidge(**options, tol=tol)
        quick = best(lambda: ours.fit(X, y))
        apart = np.linalg.norm(ours.dual_coef_ - peer.dual_coef_) / np.linalg.norm(peer.dual_coef_)
        note = f"coefficients differ by {apart:.0e}"
        compare(f"kernel ridge, 15,000 rows, {label}", quick, "scikit-learn", slow, target, note)


@needs_flights
def kernel_memory():
    """A fit on 50,000 rows and predictions for them, in a process of their own."""
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/flights.npz", *flights(50_000))
        seconds, peak = in_new_process(f"""
import time, numpy as np
from sketchla.sklearn import KernelRidge
X, y = np.load({f"{folder}/flights.npz"!r}).values()
start = time.perf_counter()
model = KernelRidge({RIDGE}, kernel="rbf", gamma={GAMMA}, tol=1e-6).fit(X, y)
print(time.perf_counter() - start)
model.predict(X)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
""")
    figure("kernel ridge, 50,000 rows", seconds, "s", at_most=True)
    figure("kernel ridge, 50,000 rows, whole process", peak * 1024 / 1e9, "GB", 1.5, at_most=True)


@needs_flights
def nystrom():
    """The factor of 50,000 rows that is as accurate as scikit-learn's of 1,000 columns."""
    from sklearn.kernel_approximation import Nystroem

    X, _ = flights(50_000)
    peer = Nystroem(gamma=GAMMA, n_components=1000, random_state=0)
    reached = 1 - np.linalg.norm(peer.fit_transform(X)) ** 2 / len(X)
    slow = best(lambda: peer.fit_transform(X))
    for label, error in ("the peer's error", reached), ("an error of 1.6e-3", 1.6e-3):

        def ours():
            return sla.nystrom(sla.Kernel(X, gamma=GAMMA), error=error, rng=0)

        note = f"rank {ours().factor.shape[1]} for {error:.1e}"
        compare(f"Nyström, 50,000 rows, {label}", best(ours), "scikit-learn", slow, 4, note)


@needs_flights
def narrow_kernels(n=8000):
    """Ever narrower kernels, beside storing the matrix and factoring it with LAPACK."""
    from scipy import linalg
    from sklearn.metrics.pairwise import rbf_kernel

    X, y = flights(n)
    sla.solve_psd(sla.Kernel(X[:2000]), y[:2000], ridge=1)

    def dense():
        K = rbf_kernel(X, gamma=1.0)
        K.flat[:: n + 1] += RIDGE
        factor = linalg.cho_factor(K.T, overwrite_a=True, check_finite=False)
        return linalg.cho_solve(factor, y, check_finite=False)

    slow = best(dense, 2)
    cases = [(gamma, RIDGE) for gamma in (0.2, 0.5, 1, 3, 10, 100)] + [(0.2, 1e-6), (1, 1e-6)]
    for gamma, ridge in cases:
        time.sleep(0.15)
        start = time.perf_counter()
        found = sla.solve_psd(sla.Kernel(X, gamma=gamma), y, ridge=ridge, rng=0)
        quick, note = time.perf_counter() - start, f"{found.method}, {found.steps} steps"
        compare(f"{n:,} rows, gamma {gamma}, ridge {ridge}", quick, "Cholesky", slow, 1, note)
