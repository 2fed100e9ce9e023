"""Every function through every interface, on shapes that the targets do not use.

Each is put beside what a user would otherwise call. The target is to be at most 1.25 times slower
wherever the peer takes over 10 ms.
"""

import tempfile
from pathlib import Path

import numpy as np
from harness import best, compare
from scipy import fft, linalg, sparse
from scipy.sparse.linalg import lsqr
from targets import qr_leverage, random_csr, scipy_osnap

import sketchla as sla

RNG = np.random.default_rng(1)


def versus(label, ours, peer_name, peer):
    ours()
    seconds = best(peer, 2)
    compare(label, best(ours, 2), peer_name, seconds, 0.8 if seconds > 0.01 else None)


def normal(m, n, dtype="d"):
    values = (
        RNG.standard_normal((m, 2 * n)).view("D") if dtype in "FD" else RNG.standard_normal((m, n))
    )
    return values.astype(dtype, copy=False)


def dense_calls(label, given, A):
    """`given` is how the user holds A; the peer is handed a plain array."""
    (m, n), b = A.shape, normal(len(A), 1, A.dtype.char)[:, 0]
    versus(f"lstsq {label}", lambda: sla.lstsq(given, b), "NumPy", lambda: np.linalg.lstsq(A, b))
    versus(
        f"leverage {label}",
        lambda: np.asarray(sla.leverage_scores(given)),
        "SciPy QR",
        lambda: qr_leverage(A),
    )
    versus(
        f"OSNAP {label}",
        lambda: sla.OSNAP(4 * n + 8, m) @ given,
        "SciPy",
        lambda: scipy_osnap(A, 4 * n + 8),
    )
    versus(
        f"gram, rtol=0.01 {label}",
        lambda: sla.gram(given, rtol=0.01),
        "exact",
        lambda: A.conj().T @ A,
    )


def shapes():
    """Types, orders, right-hand sides and options, on dense arrays."""
    for m, n in [
        (100, 5),
        (5_000_000, 2),
        (3_000_000, 3),
        (700_000, 13),
        (150_000, 90),
        (4000, 1500),
    ]:
        for dtype, order in ["dC", "dF", "fC", "DC", "FF"]:
            A = np.asarray(normal(m, n, dtype), order=order)
            dense_calls(f"{m:,}×{n} {A.dtype} {order}", A, A)
    for m, n in [(400_000, 3), (120_000, 70), (20_000, 500), (70, 120_000), (900, 5000)]:
        for k in (1, 10, 100):
            A, b = normal(m, n), normal(m, k)
            versus(
                f"lstsq {m:,}×{n:,}, {k} sides",
                lambda: sla.lstsq(A, b),
                "NumPy",
                lambda: np.linalg.lstsq(A, b),
            )
    for m, n, rank in [(50_000, 200, 150), (1500, 1200, 600), (300, 9000, 200)]:
        A, b = normal(m, rank) @ normal(rank, n), normal(m, 1)
        versus(
            f"lstsq {m:,}×{n:,}, rank {rank}",
            lambda: sla.lstsq(A, b),
            "NumPy",
            lambda: np.linalg.lstsq(A, b),
        )


def interfaces():
    """One matrix, held in every way."""
    import dask.array as da
    import pandas as pd
    import torch

    A = normal(600_000, 45)
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "a.npy"), A)
        dense_calls("file", Path(folder, "a.npy"), A)
    strided = np.repeat(A, 2, axis=1)[:, ::2]
    dense_calls("strided", strided, strided)
    dense_calls("int32", (100 * A).astype(np.int32), A)
    dense_calls("DataFrame", pd.DataFrame(A), A)
    dense_calls("tensor", torch.from_numpy(A), A)
    dense_calls("Dask", da.from_array(A, (100_000, 45)), A)


def functions():
    """Solves, errors, samples, sketches and streams, all on one dense matrix."""
    from sklearn import linear_model

    from sketchla.sklearn import Ridge

    A, b, w = normal(300_000, 60), normal(300_000, 1)[:, 0], RNG.random(300_000)
    S, F, lstsq = sla.OSNAP(900, len(A)), sla.factor(A), np.linalg.lstsq
    Q, R = linalg.qr(A, mode="economic")
    fit, Y = sla.lstsq(A, b), normal(900, 60)

    def robust():
        q = linalg.qr(A, mode="economic")[0]
        scaled = q * ((b - q @ (q.T @ b)) / (1 - (q * q).sum(axis=1)))[:, None]
        return scaled.T @ scaled

    def chunks(stream, flip):
        for start in range(0, len(A), 5000):
            rows = A[start : start + 5000]
            stream.update(*((rows.T, rows) if flip else (rows, b[start : start + 5000])))
        return stream.result()

    for label, ours, name, peer in [
        (
            "weights, intercept",
            lambda: sla.lstsq(A, b, weights=w, intercept=True),
            "NumPy",
            lambda: lstsq(A * w[:, None], b * w),
        ),
        ("F.solve", lambda: F.solve(b), "stored QR", lambda: linalg.solve_triangular(R, Q.T @ b)),
        ("standard_errors HC3", lambda: fit.standard_errors("HC3"), "SciPy QR", robust),
        (
            "sketch_and_solve",
            lambda: sla.sketch_and_solve(A, b, eps=0.1),
            "NumPy",
            lambda: lstsq(A, b),
        ),
        ("sample_rows", lambda: sla.sample_rows(A, eps=0.5), "SciPy QR", lambda: qr_leverage(A)),
        ("distortion", lambda: sla.distortion(S, A), "SciPy QR", lambda: qr_leverage(A)),
        (
            "Gaussian",
            lambda: sla.Gaussian(200, len(A)) @ A,
            "NumPy",
            lambda: normal(200, len(A)) @ A,
        ),
        (
            "SRTT",
            lambda: sla.SRTT(900, len(A)) @ A,
            "SciPy",
            lambda: fft.dct(A * w[:, None], axis=0)[:900],
        ),
        (
            "S.T @ Y",
            lambda: S.T @ Y,
            "NumPy",
            lambda: sum(Y[RNG.integers(0, 900, len(A))] for _ in range(8)),
        ),
        ("matmul, vector", lambda: sla.matmul(A.T, b, rtol=0.1), "exact", lambda: A.T @ b),
        (
            "StreamingLstsq",
            lambda: chunks(sla.StreamingLstsq(), False),
            "NumPy",
            lambda: lstsq(A, b),
        ),
        (
            "StreamingMatmul",
            lambda: chunks(sla.StreamingMatmul(2000), True),
            "exact",
            lambda: A.T @ A.copy(),
        ),
        (
            "Ridge",
            lambda: Ridge().fit(A, b),
            "scikit-learn",
            lambda: linear_model.Ridge().fit(A, b),
        ),
    ]:
        versus(f"{label}, 300,000×60", ours, name, peer)


def sparse_input():
    """Ridge fits, products and CountSketch, on CSR and CSC."""
    for m, n, per_row in [
        (30_000, 100, 3),
        (800_000, 300, 6),
        (200_000, 3000, 8),
        (300_000, 150_000, 20),
        (2000, 60_000, 300),
    ]:
        for X in (random_csr(m, n, per_row), random_csr(m, n, per_row).tocsc()):
            label, y = f"{X.format} {m:,}×{n:,}", normal(m, 1)[:, 0]
            versus(
                f"ridge {label}",
                lambda: sla.lstsq(X, y, ridge=1),
                "LSQR",
                lambda: lsqr(X, y, 1, 1e-15, 1e-15),
            )
            if n <= 3000:
                versus(
                    f"gram, rtol=0.01 {label}",
                    lambda: sla.gram(X, rtol=0.01),
                    "exact",
                    lambda: (X.T @ X).toarray(),
                )
                Z = normal(m, 20)
                versus(
                    f"matmul by dense {label}",
                    lambda: sla.matmul(X.T, Z, rtol=0.01),
                    "exact",
                    lambda: X.T @ Z,
                )
                versus(
                    f"CountSketch {label}",
                    lambda: sla.CountSketch(2000, m) @ X,
                    "SciPy",
                    lambda: linalg.clarkson_woodruff_transform(X, 2000).toarray(),
                )


def gigabytes():
    """One array of 3.6 GB. The peers need about 15 GB."""
    A = normal(3_500_000, 130)
    dense_calls("3,500,000×130", A, A)


def product_shapes():
    """A @ B for unequal shapes in C order, with a signal and without."""
    for m, n, p, dtype in [(700, 60_000, 300, "d"), (90, 900_000, 40, "f"), (400, 9000, 400, "D")]:
        signal = normal(n, 4, dtype)
        B = signal @ normal(4, p, dtype) + normal(n, p, dtype)
        for kind, A in (
            ("signal", normal(m, 4, dtype) @ signal.conj().T),
            ("noise", normal(m, n, dtype)),
        ):
            label = f"matmul {m}×{n:,}×{p} {A.dtype} {kind}"
            versus(label, lambda: sla.matmul(A, B, rtol=0.05), "exact", lambda: A @ B)


def wide_sketches():
    """OSNAP of many columns or to many rows, and the projection of sparse samples."""
    from sklearn.random_projection import SparseRandomProjection

    from sketchla.sklearn import RandomProjection

    for m, n, d in [(3000, 20_000, 500), (40_000, 700, 30_000)]:
        for A in normal(m, n), np.asfortranarray(normal(m, n)):
            label = f"OSNAP {m:,}×{n:,} to {d:,} {'CF'[np.isfortran(A)]}"
            versus(label, lambda: sla.OSNAP(d, m) @ A, "SciPy", lambda: scipy_osnap(A, d))
    for m, n, per_row in [(50_000, 100_000, 100), (200_000, 5000, 15)]:
        X = random_csr(m, n, per_row)
        versus(
            f"RandomProjection csr {m:,}×{n:,}",
            lambda: RandomProjection(300).fit_transform(X),
            "scikit-learn",
            lambda: SparseRandomProjection(300, dense_output=True).fit_transform(X),
        )


def sparse_fits():
    """Sparse least squares of full rank, without a ridge."""
    for m, n, per_row in [
        (900_000, 200, 5),
        (200_000, 1000, 8),
        (200_000, 3000, 8),
        (3000, 90_000, 200),
    ]:
        X, y = random_csr(m, n, per_row), normal(m, 1)[:, 0]
        label = f"lstsq csr {m:,}×{n:,}"
        versus(label, lambda: sla.lstsq(X, y), "LSQR", lambda: lsqr(X, y, 0, 1e-15, 1e-15))


def indicators(m, levels, shares=None):
    entries = np.ones(m), (np.arange(m), RNG.choice(levels, m, p=shares))
    return sparse.csr_array(entries, shape=(m, levels))


def deficient():
    """Sparse fits with a null space. Like "iterative", LSQR finds the least norm but no rank."""
    m, zipf = 300_000, 1 / np.arange(1, 1501)
    plain = random_csr(m, 5000, 8)
    for name, parts in {
        "4 categories, even levels": [indicators(m, 1500) for _ in range(4)],
        "4 categories, Zipf levels": [indicators(m, 1500, zipf / zipf.sum()) for _ in range(4)],
        "4 small categories": [indicators(m // 3, 500) for _ in range(4)],
        "5 repeated columns": [plain, plain[:, :5]],
        "100 repeated columns": [plain, plain[:, :100]],
    }.items():
        X = sparse.hstack(parts, format="csr")
        y = normal(X.shape[0], 1)[:, 0]
        for method in ("auto", "iterative"):
            versus(
                f"lstsq {len(y):,}×{X.shape[1]:,}, {name}, {method}",
                lambda: sla.lstsq(X, y, method=method),
                "LSQR",
                lambda: lsqr(X, y, 0, 1e-15, 1e-15),
            )


def spectra():
    """XᵀY and XᵀX to a tolerance, where the spectrum is not that of the targets."""
    from sklearn.datasets import load_sample_image

    n, m = 60_000, 1200
    windows = np.lib.stride_tricks.sliding_window_view(load_sample_image("china.jpg"), (20, 20, 3))
    patches = windows[::2, ::2].reshape(-1, m).astype(float)
    patches -= patches.mean(axis=0)

    def pair(sizes, noise):
        signal = normal(n, len(sizes)) * sizes
        return [signal @ normal(len(sizes), m) + noise * normal(n, m) for _ in "XY"]

    for name, make in {
        "centred photograph patches": lambda: (patches[:-3], patches[3:]),
        "singular values 1/j": lambda: pair(1 / np.arange(1, m + 1), 0),
        "singular values 1/√j": lambda: pair(np.arange(1, m + 1) ** -0.5, 0),
        "rank 40 and noise": lambda: pair(np.ones(40), 1),
    }.items():
        X, Y = make()
        for rtol in (0.05, 0.01, 0.002):
            label = f"{name}, rtol {rtol}"
            versus(
                f"matmul, {label}", lambda: sla.matmul(X.T, Y, rtol=rtol), "exact", lambda: X.T @ Y
            )
            versus(f"gram, {label}", lambda: sla.gram(X, rtol=rtol), "exact", lambda: X.T @ X)
