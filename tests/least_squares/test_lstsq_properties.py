"""Random problems against 400-digit arithmetic. Set SKETCHLA_CASES to run more of them."""

import contextlib
import os

import large_sparse
import numpy as np
from conftest import large_paths
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import backward_error, exact_solution
from scipy import sparse

import sketchla as sla

CASES = int(os.environ.get("SKETCHLA_CASES", 250))
LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "strided": lambda A: np.repeat(A, 2, axis=1)[:, ::2],
    "csr": sparse.csr_array,
    "csc": sparse.csc_matrix,
}


def small_integers(rng, shape, is_complex, density=1.0):
    values = rng.integers(-4, 5, shape) + (1j * rng.integers(-4, 5, shape) if is_complex else 0)
    return values * (rng.random(shape) < density)


def check_case(seed):
    """Small integers and powers of two keep the rank exact in every type."""
    rng = np.random.default_rng(seed)
    m, n = rng.integers(1, 19), rng.integers(1, 10)
    m, n = (n, m) if rng.random() < 0.25 else (m, n)
    dtype = np.dtype(rng.choice(["d", "d", "d", "f", "D", "F"]))
    single, is_complex = dtype.char in "fF", dtype.kind == "c"
    A = small_integers(rng, (m, n), is_complex, rng.choice([0.3, 1]))
    if rng.random() < 0.5:
        inner = rng.integers(0, min(m, n) + 1)
        A = A[:, :inner] @ small_integers(rng, (inner, n), is_complex, rng.choice([0.3, 1]))
    spread = rng.choice([0, 0, 3, 12, 40])
    scales = 2.0 ** rng.integers(-spread, spread + 1, n)
    A = (A * scales).astype(dtype)
    k = rng.choice([1, 1, 2, 8])
    b = small_integers(rng, (m, k), rng.random() < (0.8 if is_complex else 0.1))
    b = b.astype(np.result_type(dtype.char.lower(), "F" if b.dtype.kind == "c" else "f"))
    weights = rng.choice([0.0, 0.25, 1.0, 9.0], m) if rng.random() < 0.3 else None
    if weights is not None:
        weights[0] = 1
    ridge, intercept = rng.choice([0, 0, 0, 0.5, 30]), bool(rng.random() < 0.3)
    ridge *= scales.max() ** 2
    method = rng.choice(["auto", "auto", "direct", "gram", "sketch", "iterative"])
    copies, layout = rng.choice([1, 1, 40]), rng.choice(list(LAYOUTS))

    x, offset, hat = exact_solution(A, b, weights, ridge, intercept)
    options = {"ridge": ridge * copies, "intercept": intercept, "method": method, "rng": seed}
    options["weights"] = None if weights is None else np.tile(weights, copies)
    stacked, targets = LAYOUTS[layout](np.tile(A, (copies, 1))), np.tile(b, (copies, 1))
    with large_paths() if rng.random() < 0.4 else contextlib.nullcontext():
        try:
            if rng.random() < 0.25:
                F = sla.factor(stacked, **options)
                fit = F.solve(targets)
                if method != "iterative":
                    scores = F.leverage_scores()[:m] * copies
                    np.testing.assert_allclose(scores, hat, atol=1e-5 if single else 1e-9)
            else:
                fit = sla.lstsq(stacked, targets, **options)
        except sla.ConvergenceError:
            assert method not in ("auto", "direct")
            return "refused"

    assert fit.x.dtype == np.result_type(A, b)
    assert fit.backward_error <= (5e-7 if single else 1e-15)
    roots = np.ones(m) if weights is None else np.sqrt(weights)
    tolerance = (2e-6 if single else 1e-12) * (fit.cond or 100) ** (1 if single else 1.5)
    residual = roots[:, None] * (A @ x + offset - b)
    size = np.linalg.norm(roots[:, None] * b) + np.linalg.norm(abs(A) @ abs(x)) + 1e-30
    # The fit, then the coefficients, which must have the least norm in the user's units.
    change = roots[:, None] * (A @ (fit.x - x) + fit.intercept - offset)
    assert np.linalg.norm(change) <= tolerance * size
    filled = abs(A).any(axis=0)
    slack = size / scales[filled].min() if filled.any() else 0
    assert np.linalg.norm(fit.x - x) <= tolerance * (np.linalg.norm(x) + slack)
    expected = np.linalg.norm(residual, axis=0) * copies**0.5
    np.testing.assert_allclose(fit.residual_norm, expected, atol=tolerance * size * copies)
    if method != "iterative" and not ridge:
        assert fit.rank == round(hat.sum())
    if not intercept:
        full = np.vstack([roots[:, None] * A, ridge**0.5 * np.eye(n)])
        right = np.concatenate([roots * b[:, 0], np.zeros(n)])
        assert backward_error(full, right, fit.x[:, 0]) <= (5e-7 if single else 1e-15)
    return "solved"


@settings(max_examples=CASES)
@given(st.integers(0, 2**32))
def test_random_problems_match_exact_arithmetic(seed):
    check_case(seed)


def check_large_case(seed):
    case, method = large_sparse.draw(seed), "auto" if seed % 3 else "iterative"
    options = {"weights": case.weights, "ridge": case.ridge, "intercept": case.intercept}
    try:
        fit = sla.lstsq(case.A, case.b, method=method, **options)
    except sla.ConvergenceError:
        assert method != "auto"
        return "refused"
    large_sparse.check(case, fit)
    return "solved"


@settings(max_examples=CASES // 25)
@given(st.integers(0, 2**32))
def test_large_sparse_problems_match_a_reference(seed):
    check_large_case(seed)
