"""Matrices with a known spectrum, and the low-rank contract judged by dense decompositions."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

SPECTRA = {
    "flat": lambda n: np.linspace(1, 0.9, n),
    "slow": lambda n: np.arange(1.0, n + 1) ** -0.5,
    "steep": lambda n: 0.1 ** np.arange(n),
    "clustered": lambda n: 2.0 ** -(np.arange(n) // 20) * (1 - 1e-5 * (np.arange(n) % 20)),
    # More copies than a block of 16 can find.
    "repeated": lambda n: np.where(np.arange(n) < 37, 5, np.linspace(4.5, 0.1, n)),
    "two values": lambda n: np.where(np.arange(n) < 19, 2.0, 1.0),
    "equal": np.ones,
    "spike": lambda n: np.append(1e9, np.linspace(1, 0.1, n - 1)),
    "deficient": lambda n: np.maximum(3.0 - np.arange(n), 0),
    "zero": np.zeros,
}


def basis(rng, m, n, dtype="d"):
    noise = rng.standard_normal((m, n))
    return np.linalg.qr(noise + 1j * rng.standard_normal((m, n)) if dtype in "FD" else noise)[0]


def planted(rng, m, n, values, dtype="d"):
    rank = len(values)
    return ((basis(rng, m, rank, dtype) * values) @ basis(rng, n, rank, dtype).conj().T).astype(
        dtype
    )


def hermitian(rng, values, dtype="d"):
    Q = basis(rng, len(values), len(values), dtype)
    A = (Q * values) @ Q.conj().T
    return ((A + A.conj().T) / 2).astype(dtype)


def _dask(A, _):
    import dask.array as da

    return da.from_array(A, (-(-len(A) // 2), -1))


def _file(A, folder):
    np.save(folder / "A.npy", A)
    return folder / "A.npy"


STORAGES = {
    "C": lambda A, _: A,
    "F": lambda A, _: np.asfortranarray(A),
    "CSR": lambda A, _: sparse.csr_array(A),
    "CSC": lambda A, _: sparse.csc_array(A),
    "operator": lambda A, _: aslinearoperator(A),
    "file": _file,
    "Dask": _dask,
}


def widened(A):
    A = np.asarray(A)
    return A.astype(np.promote_types(A.dtype, float))


def precision(dtype, rtol):
    eps = np.finfo(dtype).eps
    return float(eps), rtol or (1e-4 if eps > 1e-10 else 1e-6)


def assert_orthonormal(Q, eps):
    assert abs(Q.conj().T @ Q - np.eye(Q.shape[1])).max() <= max(4 * eps, 2e-13)


def assert_signs(V):
    peaks = V[abs(V).argmax(axis=0), np.arange(V.shape[1])]
    assert (peaks.real > 0).all()
    assert (peaks.imag == 0).all()


def assert_values(values, expected, allowed):
    # LAPACK's own values are a few ε off too.
    slack = 20 * np.finfo(float).eps * abs(expected).max()
    assert (abs(values - expected[: len(values)]) <= allowed + slack).all()


def assert_svd(A, result, rtol=None):
    eps, rtol = precision(A.dtype, rtol)
    assert result.U.dtype == result.Vh.dtype == A.dtype
    assert result.s.dtype == A.real.dtype
    A, U, s, V = map(widened, (A, result.U, result.s, result.Vh.conj().T))
    expected = np.linalg.svd(A, compute_uv=False)
    allowed = rtol * s + 20 * eps * expected[0]
    assert (np.diff(s) <= 0).all()
    assert_values(s, expected, allowed)
    unit = expected[0] or 1.0
    residuals = unit * np.maximum(
        np.linalg.norm((A @ V - U * s) / unit, axis=0),
        np.linalg.norm((A.conj().T @ U - V * s) / unit, axis=0),
    )
    assert (residuals <= allowed).all()
    # Only rounding, which for a value computed through AᴴA is ε·σ₁²/σᵢ, may go unreported.
    assert (abs(residuals - np.asarray(result.residuals)) <= allowed / 5 + 100 * eps * unit).all()
    assert_orthonormal(U, eps)
    assert_orthonormal(V, eps)
    assert_signs(V)
    if result.relative_error is not None and expected[0]:
        error = np.linalg.norm((A - (U * s) @ V.conj().T) / unit) / np.linalg.norm(expected / unit)
        # Below 1e-6 it is a random estimate.
        share = 0.01 if error > 1.1e-6 else 0.5
        assert abs(result.relative_error - error) <= share * error + 200 * eps


def standardized(X, scale):
    X = widened(X)
    X = X - X[0]
    X = X - X.mean(axis=0)
    deviations = X.std(axis=0, ddof=1)
    return X / np.where(deviations > 0, deviations, 1) if scale else X


def assert_pca(X, result, scale=False, rtol=None):
    eps, rtol = precision(X.dtype, rtol)
    assert result.components.dtype == X.dtype
    A, s, V = standardized(X, scale), widened(result.singular_values), widened(result.components)
    V, expected = V.conj().T, np.linalg.svd(A, compute_uv=False)
    # The contract is for X less its means, and float64 holds those only to half a unit.
    means = abs(widened(X).mean(axis=0)) / (widened(result.scale) if scale else 1)
    rounded_means = np.finfo(float).eps / 2 * np.linalg.norm(means) * len(X) ** 0.5
    allowed = rtol * s + 20 * eps * expected[0] + rounded_means
    assert_values(s, expected, allowed)
    # Both residuals together give this one, which needs no left vectors.
    normal = np.linalg.norm(A.conj().T @ (A @ V) - V * s**2, axis=0)
    assert (normal <= allowed * s + 40 * eps * expected[0] ** 2 + allowed**2).all()
    assert (abs(np.linalg.norm(A @ V, axis=0) - s) <= allowed).all()
    assert_orthonormal(V, eps)
    assert_signs(V)
    tiny = np.finfo(X.dtype).tiny
    np.testing.assert_allclose(result.variances, s**2 / (len(X) - 1), rtol=9 * eps, atol=tiny)
    total = (expected**2).sum() or 1
    np.testing.assert_allclose(result.explained, s**2 / total, rtol=500 * eps, atol=tiny)


def assert_eigh(A, result, which="largest", rtol=None):
    eps, rtol = precision(A.dtype, rtol)
    assert result.vectors.dtype == A.dtype
    A, values, V = map(widened, (A, result.values, result.vectors))
    key = np.abs if which == "magnitude" else np.positive
    expected = np.sort(key(np.linalg.eigvalsh(A)))[::-1]
    unit = abs(expected).max()
    allowed = rtol * abs(values) + 20 * eps * unit
    assert (np.diff(key(values)) <= 0).all()
    assert_values(key(values), expected, allowed)
    residuals = unit * np.linalg.norm((A @ V - V * values) / (unit or 1), axis=0)
    assert (residuals <= allowed).all()
    assert (abs(residuals - np.asarray(result.residuals)) <= 20 * eps * unit).all()
    assert_orthonormal(V, eps)
    assert_signs(V)


def assert_least_rank(A, rank, error, rtol=1e-6):
    values = np.linalg.svd(widened(A), compute_uv=False)
    squares = (values / (values[0] or 1)) ** 2
    assert squares[rank:].sum() <= error**2 * squares.sum() * (1 + 4 * rtol)
    if rank > 1:
        # A tiny error is a random estimate, which the rank clears with a margin.
        margin = 1 - 4 * rtol if error >= 1e-6 else 0.5
        assert squares[rank - 1 :].sum() > error**2 * squares.sum() * margin
