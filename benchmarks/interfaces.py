"""Each job through each kind of storage, and at ten times the rows. Each suite is one function."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from harness import best, figure, peak_megabytes
from scipy import sparse

import sketchla as sla

JOBS = {
    "lstsq, HC1": lambda A, y: sla.lstsq(A, y, intercept=True).standard_errors("HC1"),
    "pca": lambda A, y: sla.pca(A, k=10),
    "svd": lambda A, y: np.asarray(sla.svd(A, k=10).U),
    "ridge_path": lambda A, y: sla.ridge_path(A, y, np.geomspace(0.1, 1e4, 10), intercept=True),
    "glm": lambda A, y: sla.glm(A, y, intercept=True),
    "qr": lambda A, y: np.asarray(sla.qr(A)[0]),
    "select_columns": lambda A, y: sla.select_columns(A, k=10),
}


def labelled_rows(m, n):
    """Correlated columns with means of their own, and labels that depend on them."""
    rng = np.random.default_rng(0)
    mixing = rng.standard_normal((n, n)) / np.arange(1, n + 1)[:, None] ** 0.7
    A = rng.standard_normal((m, n)) @ (mixing + 0.3 * np.eye(n))
    y = 1.0 * (A[:, 0] + rng.logistic(size=m) > 0)
    A += rng.random(n)
    return A, y


def stored(A, folder):
    import dask.array as da
    import pandas as pd
    import torch

    np.save(folder / "A.npy", A)
    yield "F order", np.asfortranarray(A)
    yield "float32", A.astype(np.float32)
    yield "frame", pd.DataFrame(A).astype({0: np.float32})
    yield "file", folder / "A.npy"
    yield "Dask", da.from_array(A, chunks=(len(A) // 8, -1))
    yield "tensor", torch.as_tensor(A)
    yield "CSR, a tenth full", sparse.csr_array(A * (np.quantile(A[:1000], 0.9, axis=0) < A))


def storages():
    """The time through each kind of storage, over that for an array in C order."""
    A, y = labelled_rows(250_000, 120)
    plain = {name: best(partial(job, A, y)) for name, job in JOBS.items()}
    with tempfile.TemporaryDirectory() as folder:
        for kind, given in stored(A, Path(folder)):
            for name, job in JOBS.items():
                seconds, note = best(partial(job, given, y), 2), f"({1e3 * plain[name]:.0f} ms)"
                figure(f"{name}, {kind}", seconds / plain[name], "× C order", None, True, note)


def tenfold():
    """Time and working memory at 4,000,000×120 over those at a tenth of the rows."""
    A, y = labelled_rows(4_000_000, 120)
    jobs = JOBS | {"nystrom": lambda A, y: sla.nystrom(sla.Kernel(A[::8, :9]), k=200)}
    for name, job in jobs.items():
        calls = [partial(job, A[:m], y[:m]) for m in (400_000, 4_000_000)]
        first, second = (best(call, 2) for call in calls)
        figure(name, second / first, "× the time", 12, True, f"({first:.2f} s, then {second:.2f})")
        first, second = map(peak_megabytes, calls)
        figure("", second / first, "× the memory", 12, True, f"({first:.0f} MB, then {second:.0f})")
