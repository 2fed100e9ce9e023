"""Log-determinants against imate, and least squares on operators against SciPy's LSQR."""

import numpy as np
from harness import best, compare
from scipy import sparse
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


def operator_solve(m=8000, n=2000):
    rng = np.random.default_rng(0)
    decaying = with_values(m, 1 / np.arange(1, n + 1), rng)
    flat = rng.standard_normal((m, n)) / m**0.5
    for name, A, ridge, by_blocks, target in [
        ("σⱼ = 1/j", decaying, 1e-4, True, 3),
        ("σⱼ = 1/j", decaying, 1e-6, True, 3),
        ("σⱼ = 1/j, matvec only", decaying, 1e-4, False, None),
        ("flat", flat, 1e-4, True, 0.8),
        ("flat, matvec only", flat, 1e-4, False, 0.8),
    ]:
        b = A @ rng.standard_normal(n) + 0.01 * rng.standard_normal(m)
        op = aslinearoperator(A) if by_blocks else LinearOperator(A.shape, A.dot, A.T.dot)
        x = sla.lstsq(A, b, ridge=ridge).x
        ours, fit = timed(lambda op=op, b=b, ridge=ridge: sla.lstsq(op, b, ridge=ridge, rng=0))
        # LSQR is stopped a digit before our backward error.
        options = {"damp": ridge**0.5, "atol": 1e-15, "btol": 1e-15, "conlim": 0, "iter_lim": 10**5}
        peer, found = timed(
            lambda op=op, b=b, options=options: lsqr(op, b, **options), 1 + 2 * (A is flat)
        )
        errors = [np.linalg.norm(z - x) / np.linalg.norm(x) for z in (fit.x, found[0])]
        note = f"errors {errors[0]:.0e} and {errors[1]:.0e}; "
        note += f"{fit.passes} and {2 * found[2]} calls, {fit.method}"
        compare(f"operator, {name}, ridge {ridge:g}", ours, "LSQR", peer, target, note)
