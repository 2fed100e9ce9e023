"""References that share no code with the library."""

import mpmath
import numpy as np
from scipy import sparse


def dense(A):
    return A.toarray() if sparse.issparse(A) else np.asarray(A)


def extended(a):
    return a.astype(np.clongdouble if a.dtype.kind == "c" else np.longdouble)


def backward_error(A, b, x):
    """Karlson and Waldén's estimate on unit-norm columns, from residuals in extended precision."""
    A, b, x = extended(dense(A)), extended(np.asarray(b)), extended(np.asarray(x))
    norms = np.sqrt((abs(A) ** 2).sum(axis=0))
    A, x = A[:, norms > 0] / norms[norms > 0], (x * norms)[norms > 0]
    size = np.sqrt((abs(b) ** 2).sum())
    if size == 0 or A.size == 0:
        return float(abs(x).max(initial=0))
    r, x = (b - A @ x) / size, x / size
    double = complex if A.dtype.kind == "c" or r.dtype.kind == "c" else float
    gradient = (np.ascontiguousarray(A.conj().T) * r).sum(axis=1).astype(double)
    u, values, vh = np.linalg.svd(A.astype(double), full_matrices=False)
    t = float(((abs(x) ** 2).sum() + 1 / A.shape[1]) ** -0.5)
    damping = t * float(np.sqrt((abs(r) ** 2).sum()))
    if damping == 0:
        return 0.0
    along = vh @ gradient
    # Where the damping is below the SVD's own rounding, Uᴴr is the accurate form.
    along = np.where(values > 1e3 * damping, values * (u.conj().T @ r.astype(double)), along)
    return t * np.linalg.norm(along / np.hypot(values, damping)) / A.shape[1] ** 0.5


def exact_solution(A, b, weights=None, ridge=0.0, intercept=False):
    """The minimum-norm x, the intercept and the hat diagonal, in 400-digit arithmetic."""
    (m, n), b = A.shape, b.reshape(len(b), -1)
    with mpmath.workdps(400):
        to_mp = np.frompyfunc(lambda v: mpmath.mpmathify(v), 1, 1)
        conj = np.frompyfunc(mpmath.conj, 1, 1)
        X = to_mp(np.hstack([A, np.ones((m, int(intercept)))]).astype(object))
        w = to_mp(
            np.ones(m).astype(object) if weights is None else weights.astype(float).astype(object)
        )
        adjoint = conj(X).T * w
        system = np.hstack([adjoint @ X, adjoint @ to_mp(b.astype(object)), adjoint])
        size = n + intercept
        for j in range(n):
            system[j, j] += mpmath.mpf(ridge) + mpmath.mpf(10) ** -150
        for j in range(size):
            system[j] = system[j] / system[j, j]
            for i in range(size):
                if i != j and system[i, j] != 0:
                    system[i] = system[i] - system[j] * system[i, j]
        x = system[:, size : size + b.shape[1]].astype(complex)
        hat = (X * system[:, size + b.shape[1] :].T).sum(axis=1).astype(complex).real
    return x[:n], x[n] if intercept else np.zeros(b.shape[1]), hat


def conditioned(m, n, cond, rng, dtype=float, coherent=False):
    """A Gaussian matrix times one with random singular vectors and log-spaced singular values."""

    def normal(*shape):
        values = rng.standard_normal(shape)
        return values + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else values

    u, v = (np.linalg.qr(normal(n, n))[0] for _ in range(2))
    rows = 1e-4 * normal(m, n) + np.eye(m, n) if coherent else normal(m, n)
    return (rows @ ((u * np.geomspace(1, 1 / cond, n)) @ v)).astype(dtype)


def qr_leverage(A):
    return (abs(np.linalg.qr(dense(A))[0]) ** 2).sum(axis=1)


def relative_error(value, truth):
    return np.linalg.norm(np.asarray(value) - truth) / np.linalg.norm(truth)
