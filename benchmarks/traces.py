"""Log-determinants against imate, and least squares on operators against SciPy's LSQR."""

import numpy as np
from harness import best, compare
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.linalg import LinearOperator, aslinearoperator, lsqr

import sketchla as sla


def laplacian(side, shift):
    """Return the Laplacian of a cube plus a multiple of the identity, and its log-determinant."""
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    cube = sparse.kronsum(sparse.kronsum(line, line), line) + shift * sparse.eye_array(side**3)
    values = 2 - 2 * np.cos(np.arange(1, side + 1) * np.pi / (side + 1))
    return sparse.csr_matrix(cube), np.log(
        values[:, None, None] + values[:, None] + values + shift
    ).sum()


def timed(function, repeats=3):
    """Return the least time of a few calls, and the last result."""
    results = []
    return best(lambda: results.append(function()), repeats), results[-1]


def logdet():
    import imate

    A, true = laplacian(80, 0.01)
    ours, found = timed(lambda: sla.logdet(A, rtol=1e-4, rng=0))
    options = {"lanczos_degree": 40, "error_rtol": 1e-4, "max_num_samples": 1000, "seed": 0}
    peer, value = timed(lambda: imate.logdet(A, method="slq", **options), 1)
    note = (
        f"errors {found.value / true - 1:.0e} and {value / true - 1:.0e}, {found.products} products"
    )
    compare("logdet within 1e-4, 80³ Laplacian + 0.01·I", ours, "imate", peer, 3, note)


def with_values(m, values, rng):
    """A matrix with nearly these singular values, and random singular vectors."""
    n = len(values)
    right = np.linalg.qr(rng.standard_normal((n, n)))[0]
    return rng.standard_normal((m, n)) @ (right * values[:, None] / m**0.5)


def solve_both(label, A, ridge, target, *, by_blocks=True, tolerance=0.0, repeats=1):
    """Time both solvers. At a tolerance of zero, LSQR stops when it can get no more accurate."""
    rng = np.random.default_rng(0)
    b = A @ rng.standard_normal(A.shape[1]) + 0.01 * rng.standard_normal(len(A))
    op = aslinearoperator(A) if by_blocks else LinearOperator(A.shape, A.dot, A.T.dot)
    ours, fit = timed(lambda: sla.lstsq(op, b, ridge=ridge, rng=0))
    options = {"atol": tolerance, "btol": tolerance, "conlim": 0, "iter_lim": 10**5}
    peer, found = timed(lambda: lsqr(op, b, ridge**0.5, **options), repeats)
    x, factor = np.zeros(A.shape[1]), cho_factor(A.T @ A + ridge * np.eye(A.shape[1]))
    for _ in range(3):
        x += cho_solve(factor, A.T @ (b - A @ x) - ridge * x)
    errors = [np.linalg.norm(z - x) / np.linalg.norm(x) for z in (fit.x, found[0])]
    note = f"errors {errors[0]:.0e} and {errors[1]:.0e}; {fit.passes} and {2 * found[2]} calls"
    compare(f"operator, {label}, ridge {ridge:g}", ours, "LSQR", peer, target, note)


def operator_solve(m=10_000, n=2000):
    rng = np.random.default_rng(0)
    decaying = with_values(m, 1 / np.arange(1, n + 1), rng)
    solve_both("σⱼ = 1/j", decaying, 1e-4, 3, repeats=3)
    solve_both("σⱼ = 1/j", decaying, 1e-6, 3)
    solve_both("σⱼ = 1/j, matvec only", decaying, 1e-4, None, by_blocks=False)
    # Here LSQR is as accurate at a tolerance of 1e-15, and stops sooner.
    flat = rng.standard_normal((m, n)) / m**0.5
    solve_both("flat", flat, 1e-4, 0.8, tolerance=1e-15, repeats=3)
