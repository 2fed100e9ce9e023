"""Textbook Newton's method for generalized linear models, and data to try it on."""

import numpy as np
from scipy.special import expit


def moments(family, eta):
    mean = expit(eta) if family == "logistic" else np.exp(eta)
    return mean, mean * expit(-eta) if family == "logistic" else mean


def with_ones(A):
    return np.column_stack([A, np.ones(len(A))])


def newton(A, y, family, weights=1.0, offset=0.0, ridge=0.0):
    """Return the coefficients of a well-scaled matrix of full rank, and the intercept last."""
    X, penalty = with_ones(A), np.append(np.full(A.shape[1], ridge), 0)
    x = np.zeros(X.shape[1])
    for _ in range(200):
        mean, variance = moments(family, X @ x + offset)
        hessian = (X.T * (weights * variance)) @ X + np.diag(penalty)
        step = np.linalg.solve(hessian, X.T @ (weights * (y - mean)) - penalty * x)
        move = np.abs(X @ step).max()
        x += step / max(1, move / 2)
        if move < 1e-10:
            return x
    raise AssertionError("the reference did not converge")


def coefficients(fit):
    return np.append(fit.x, fit.intercept)


def draw(family, m=600, n=5, seed=0, level=-0.3):
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((m, n))
    mean = moments(family, A @ rng.standard_normal(n) / n**0.5 + level)[0]
    return A, 1.0 * (rng.random(m) < mean if family == "logistic" else rng.poisson(mean))
