"""Many float32 right-hand sides, which one pass of random combinations checks together."""

import numpy as np
import pytest
from reference import conditioned, relative_error

import sketchla as sla
from sketchla.design.model import read_model
from sketchla.factors.methods import Gram, factor_design
from sketchla.least_squares.problem import Problem, Targets, read_targets
from sketchla.least_squares.tall import FactoredSystem
from sketchla.rows import Job


def problem(noise, dtype=np.float32):
    rng = np.random.default_rng(0)
    A = conditioned(3000, 40, 10, rng, complex if dtype == np.complex64 else float)
    B = A @ rng.standard_normal((40, 200)) + noise * rng.standard_normal((3000, 200))
    B *= 10 ** rng.uniform(-12, 12, 200)
    B[:, 5] = 0
    return A.astype(dtype), B.astype(dtype), rng.random(3000)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("noise", [1, 1e-3, 0])
@pytest.mark.parametrize("ridge", [0, 30])
def test_each_target_has_all_its_digits(both_paths, dtype, noise, ridge):
    A, B, weights = problem(noise, dtype)
    fit = sla.lstsq(A, B, weights=weights, ridge=ridge, intercept=True)
    roots = np.sqrt(weights)[:, None]
    design, right = roots * np.column_stack([A, np.ones(3000)]), roots * B
    stacked = np.vstack([design, ridge**0.5 * np.eye(40, 41)])
    x = np.linalg.lstsq(stacked, np.vstack([right, np.zeros((40, 200))]))[0]
    sizes = np.linalg.norm(x, axis=0)
    assert (np.linalg.norm(fit.x - x[:-1], axis=0) <= 1e-7 * sizes).all()
    np.testing.assert_allclose(fit.residual_norm, np.linalg.norm(right - design @ x, axis=0), 2e-7)


def test_standard_errors_follow():
    A, B, _ = problem(1)
    errors, one = sla.lstsq(A, B).standard_errors(), sla.lstsq(A, B[:, 7]).standard_errors()
    assert relative_error(errors[:, 7], one) < 1e-6


@pytest.mark.parametrize("wrong", [None, 0, 77, 199])
def test_one_wrong_column_fails_the_check(wrong):
    A, B, _ = problem(1)
    model = read_model(A)
    with Job():
        targets = Targets(read_targets(B, model), model)
        factored = factor_design(Gram(), Problem(model).tall, targets.design, 0)
        if wrong is not None:
            factored.start.x[:, wrong] *= 1 + 1e-7
        history = FactoredSystem(factored, factored.start, targets.dtype).check_together()
    assert (history is None) == (wrong is not None)
