"""The Gram matrix in 16-bit integers: its rounding, and the solves that it preconditions."""

import numpy as np
import pytest
from conftest import large_paths
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import backward_error, conditioned, relative_error

import sketchla as sla
from sketchla.design.model import read_model
from sketchla.factors.methods import Gram
from sketchla.kernels.block import QUANTIZED_EPS
from sketchla.kernels.dense import tiles
from sketchla.kernels.dense.adjustment import Adjustment
from sketchla.least_squares.plan import plan_solve
from sketchla.least_squares.problem import Problem, Targets, read_targets
from sketchla.least_squares.solve import solve
from sketchla.rows import Job

pytestmark = pytest.mark.skipif(not tiles.available("avx512vnni"), reason="needs AVX-512 VNNI")
QUANTIZED = Gram(single=True, quantized=True)


def solved(A, b, **options):
    model = read_model(A, **options)
    with large_paths(block_bytes=1 << 20), Job():
        targets = Targets(read_targets(b, model), model)
        return solve([QUANTIZED], Problem(model), targets, "gram", 0)


@pytest.mark.parametrize("order", "CF")
@settings(max_examples=25)
@given(st.integers(1, 1300), st.integers(1, 420), st.integers(0, 60), st.integers(0, 3))
def test_each_column_is_off_by_its_stated_share(order, m, n, k, tails):
    rng = np.random.default_rng([m, n, k])
    A = rng.standard_normal((m, n)) ** (1 + 2 * tails) * 10 ** rng.uniform(-6, 6, n)
    shift, roots, b = A[0] / 3, rng.random(m), rng.standard_normal((m, k))
    gram, cross = np.zeros((n + 1, n + 1), order="F"), np.zeros((n + 1, k), order="F")
    adjustment = Adjustment(shift, roots, True)
    tiles.add_gram(np.asarray(A, order=order), adjustment, b, tiles.INTEGER_PAIRS, gram, cross)
    both = np.column_stack([roots[:, None] * (A - shift), roots, b])
    norms = np.linalg.norm(both, axis=0)
    errors = np.triu(np.hstack([gram, cross]) - both[:, : n + 1].T @ both)
    assert (abs(errors) <= 2 * 3**0.5 * QUANTIZED_EPS * np.outer(norms[: n + 1], norms)).all()


@pytest.mark.parametrize("cond", [1, 100, 2000])
@pytest.mark.parametrize("scale", [1, 1e200, 1e-200])
def test_solves_to_full_accuracy(cond, scale):
    rng = np.random.default_rng(cond)
    A = conditioned(3001, 210, cond, rng) * 10 ** rng.uniform(-5, 5, 210)
    b = A @ (rng.standard_normal(210) / A.std(axis=0)) + rng.standard_normal(3001)
    solver, solution = solved(A, scale * b)
    assert solver.rank == 210 and solver.factored.factor.defect > 1e-5
    assert backward_error(A, b, solution.x[:, 0] / scale) < 1e-15


def dependent_designs():
    rng = np.random.default_rng(0)
    A = rng.standard_normal((4000, 210))
    yield np.column_stack([A, A[:, 0]])
    yield np.column_stack([A, A.sum(axis=1)])
    yield np.column_stack([A, A[:, 0] + 1e-6 * A[::-1, 1]])
    yield np.column_stack([np.eye(210)[rng.integers(0, 210, 4000)], np.ones(4000)])
    # Repeated rows round alike, so the errors do not average out.
    yield np.tile(np.column_stack([A[:256], A[:256] @ rng.random(210)]), (16, 1))


@pytest.mark.parametrize("A", list(dependent_designs()))
def test_rounding_is_not_taken_for_rank(A):
    with pytest.raises(sla.ConvergenceError, match="quantized"):
        solved(A, A[:, 0])


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e25])
def test_entries_that_float32_cannot_square_are_left_to_the_next_method(bad):
    A = np.random.default_rng(0).standard_normal((2000, 210))
    A[1500, 7] = bad
    with pytest.raises(sla.ConvergenceError, match="range"):
        solved(A, A[:, 0].copy())


def test_auto_takes_it_for_a_wide_fit_and_keeps_errors_exact():
    rng = np.random.default_rng(0)
    A, weights = rng.standard_normal((12_000, 800), np.float32).astype(float), rng.random(12_000)
    b = A[:, 0] + 3 + rng.standard_normal(12_000)
    with Job():
        assert plan_solve(Problem(read_model(A, weights, 0.0, True)), "auto", 1)[0] == QUANTIZED
    fit = sla.lstsq(A, b, weights=weights, intercept=True)
    design = np.sqrt(weights)[:, None] * np.column_stack([A, np.ones(12_000)])
    inverse = np.linalg.inv(design.T @ design)
    x = inverse @ (design.T @ (np.sqrt(weights) * b))
    assert relative_error(np.append(fit.x, fit.intercept), x) < 1e-13
    errors = fit.residual_norm * np.sqrt(inverse.diagonal() / (12_000 - 801))
    assert relative_error(fit.standard_errors()[:800], errors[:800]) < 1e-10
