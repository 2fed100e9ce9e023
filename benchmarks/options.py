"""Wide sketches, products of noise, rough leverage and common options. Each function is a suite."""

import numpy as np
from harness import best, compare, conditioned, orders
from scipy import linalg
from targets import qr_leverage, scipy_osnap

import sketchla as sla

RNG = np.random.default_rng(0)


def osnap_widths():
    """`OSNAP` with 8 entries a column and 8n rows, in both precisions."""
    for m, n in (1_500_000, 70), (400_000, 250), (100_000, 1200):
        entries = RNG.standard_normal((m, n))
        peer = best(lambda: scipy_osnap(entries, 8 * n), 2)
        for dtype in "float64", "float32":
            for order, A in orders(entries.astype(dtype, copy=False)):
                ours = best(lambda: sla.OSNAP(8 * n, m) @ A, 4)
                compare(f"OSNAP {m:,}×{n:,} {dtype} {order}", ours, "SciPy, C", peer)


def noise_products():
    """Products of independent matrices at 1%, where no sample pays."""
    for m, n in (400, 200_000), (1000, 100_000), (3000, 10_000):
        pair = RNG.standard_normal((2, n, m))
        for (order, X), (_, Y) in zip(*map(orders, pair), strict=True):
            ours, exact = best(lambda: sla.matmul(X.T, Y, rtol=0.01)), best(lambda: X.T @ Y, 2)
            compare(f"matmul of noise at 1%, m {m:,}, n {n:,} {order}", ours, "exact", exact, 1.7)
            ours, exact = best(lambda: sla.gram(X, rtol=0.005)), best(lambda: X.T @ X, 2)
            compare("  gram at 0.5%", ours, "exact", exact)


def uneven_leverage():
    """Scores within 50%, for rows with log-normal scales."""
    scaled = conditioned(60_000, 1000, 1e2, RNG) * RNG.lognormal(size=(60_000, 1))
    for order, A in orders(scaled):
        ours, peer = best(lambda: sla.leverage_scores(A, rtol=0.5), 4), best(lambda: qr_leverage(A))
        within = np.mean(abs(sla.leverage_scores(A, rtol=0.5) / sla.leverage_scores(A) - 1) <= 0.5)
        note = f"({within:.2%} within)"
        compare(f"leverage 60,000×1,000 {order}", ours, "SciPy QR", peer, 25, note)


def common_options():
    """Many targets of a kernel fit, the trace of an inverse, and the QR of dependent columns."""
    from sklearn.kernel_ridge import KernelRidge

    import sketchla.sklearn

    X = RNG.standard_normal((4000, 10))
    for k in 100, 1000:
        Y = RNG.standard_normal((len(X), k))
        ours, peer = (
            best(lambda: kind(0.1, kernel="rbf").fit(X, Y))
            for kind in (sketchla.sklearn.KernelRidge, KernelRidge)
        )
        compare(f"KernelRidge, 4,000 rows, {k:,} targets", ours, "scikit-learn", peer)
    K = np.asarray(sla.Kernel(X[:2500], "rbf") @ np.eye(2500)) + 0.01 * np.eye(2500)
    peer = best(lambda: np.square(linalg.lapack.dtrtri(linalg.cholesky(K))[0]).sum())
    compare(
        "trace of an inverse, 2,500 rows", best(lambda: sla.trace(K, "inverse")), "LAPACK", peer
    )
    for m, n in (200_000, 30), (100_000, 280):
        parts = np.ones(m), np.eye(20)[RNG.integers(20, size=m)], RNG.standard_normal((m, n))
        A = np.asfortranarray(np.column_stack(parts))
        ours = best(lambda: sla.qr(A, pivoting=True))
        peer = best(lambda: linalg.qr(A, mode="economic", pivoting=True), 2)
        compare(f"pivoted QR of dependent columns, {m:,}×{n + 21}", ours, "SciPy", peer)
