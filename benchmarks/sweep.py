"""Calls of random shape, type and order, to find the gaps that chosen cases leave."""

import numpy as np
from harness import best, compare, figure
from scipy import linalg
from scipy.sparse.linalg import lsqr
from targets import qr_leverage, random_csr, scipy_osnap

import sketchla as sla

RNG = np.random.default_rng(2)
CASES = 200


def between(low, high):
    return int(np.exp(RNG.uniform(np.log(low), np.log(high))))


def held(values, dtype):
    """The matrix in a type, and in either order."""
    values = values + 1j * values[::-1] if dtype in "FD" else values
    return np.asarray(values, dtype, order=RNG.choice(["C", "F"]))


def product():
    m, p, is_gram = between(100, 3000), between(100, 3000), RNG.random() < 0.35
    p, dtype = m if is_gram else p, RNG.choice(list("ddfD"))
    n = int(
        np.clip(between(1e9, 2.5e10) / (m * p * (4 if dtype == "D" else 1)), 300, 5e7 / (m + p))
    )
    rank, noise = RNG.choice([0, 3, 20, 60]), RNG.choice([0.1, 1, 5])
    signal, rtol = RNG.standard_normal((n, rank)), RNG.choice([0.1, 0.03, 0.01, 0.002, 1e-4])
    X, Y = (
        held(signal @ RNG.standard_normal((rank, k)) + noise * RNG.standard_normal((n, k)), dtype)
        for k in (m, p)
    )
    label = f"{m}×{n}×{p} {X.dtype}, rank {rank}, noise {noise}, rtol {rtol}"
    if is_gram:
        return f"gram {label}", lambda: sla.gram(X, rtol=rtol), lambda: X.conj().T @ X
    return f"matmul {label}", lambda: sla.matmul(X.T, Y, rtol=rtol), lambda: X.T @ Y


def dense_call():
    n = between(2, 2000)
    # NumPy's lstsq crashes on some complex matrices of over two million columns.
    m = int(np.clip(between(2e5, 2e7) / n, n + 50, min(1.5e6, 6e9 / n**2 + 2 * n)))
    A, task = held(RNG.standard_normal((m, n)), RNG.choice(list("ddfDF"))), RNG.integers(6)
    label, d = f"{m}×{n} {A.dtype}", min(m, between(2 * n + 8, 30 * n + 50))
    if task == 0:
        return f"leverage {label}", lambda: sla.leverage_scores(A), lambda: qr_leverage(A)
    if task == 1:
        return f"OSNAP {d}, {label}", lambda: sla.OSNAP(d, m) @ A, lambda: scipy_osnap(A, d)
    if task == 2:
        peer = linalg.clarkson_woodruff_transform
        return f"CountSketch {d}, {label}", lambda: sla.CountSketch(d, m) @ A, lambda: peer(A, d)
    if task == 3:
        d = min(between(8, 500), 30_000_000 // m)
        return (
            f"Gaussian {d}, {label}",
            lambda: sla.Gaussian(d, m) @ A,
            lambda: RNG.standard_normal((d, m), A.real.dtype) @ A,
        )
    if task == 4:
        A[:, -1] = A[:, 0]
    A = A.T if RNG.random() < 0.3 else A
    b = RNG.standard_normal((len(A), RNG.choice([1, 1, 10, 100 if m < 2e5 else 1]))).astype(A.dtype)
    label = f"lstsq {A.shape} {A.dtype}, {b.shape[1]} sides{', deficient' * int(task == 4)}"
    return label, lambda: sla.lstsq(A, b), lambda: np.linalg.lstsq(A, b)


def sparse_fit():
    n, per_row = between(20, 6000), between(2, 20)
    m = between(max(3 * n, 2e4), 5e5)
    A, b = random_csr(m, n, per_row), RNG.standard_normal(m)
    label = f"lstsq csr {m}×{n}, {per_row} a row"
    return label, lambda: sla.lstsq(A, b), lambda: lsqr(A, b, 0, 1e-15, 1e-15)


def sweep():
    """Random cases whose peer takes over 10 ms. Only the misses are listed."""
    for draw, count in [(product, CASES), (dense_call, CASES), (sparse_fit, CASES // 4)]:
        ratios = []
        while len(ratios) < count:
            label, ours, peer = draw()
            ours()
            seconds = best(ours, 2), best(peer, 2)
            if seconds[0] > 1.25 * seconds[1]:
                seconds = min(seconds[0], best(ours)), min(seconds[1], best(peer))
            if seconds[1] > 0.01:
                ratios.append(seconds[1] / seconds[0])
                if ratios[-1] < 0.8:
                    compare(label, seconds[0], "peer", seconds[1], 0.8)
        met = sum(ratio >= 0.8 for ratio in ratios)
        figure(f"{draw.__name__}, median", np.median(ratios), "×", note=f"({met} of {count} met)")
