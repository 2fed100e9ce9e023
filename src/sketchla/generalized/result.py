"""`glm`, and its result."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sketchla._checks import choice, overflow, read_rng
from sketchla._types import MatrixLike, Seed
from sketchla.design.model import read_model
from sketchla.generalized.errors import GLMErrors
from sketchla.generalized.families import FAMILIES
from sketchla.generalized.fit import fit_glm
from sketchla.generalized.responses import read_vector
from sketchla.least_squares.inference import ErrorSource, Inference
from sketchla.least_squares.result import brief, listing
from sketchla.rows import Job, deliver


@dataclass(frozen=True, repr=False, eq=False)
class GLMResult(Inference):
    """The maximum-likelihood estimate of a generalized linear model.

    The result refers to its data, for `standard_errors` and `covariance`. A pickled copy leaves
    the data behind.

    Attributes
    ----------
    x : array of shape (n,)
        The estimate, and of all that fit equally well the one of least norm.
    intercept : float
        Zero unless one was fitted.
    deviance : float
        Twice the weighted log-likelihood by which the fit falls short of a perfect one.
    rank : int or None
        As for `lstsq`: an intercept counts as a column, and a ridge makes the rank full. Without a
        ridge, "newton-cg" may leave it None.
    family : str
    method : {"newton", "newton-cg"}
        Whether the steps came from a factor of the Hessian, or from conjugate gradients.
    steps : int
        The Newton steps on all rows.
    passes : int
        How many times A was read.

    Examples
    --------
    >>> import sketchla as sla
    >>> fit = sla.glm([0, 0, 1, 1], [1, 3, 7, 9], family="poisson", intercept=True)
    >>> round(fit.deviance, 4), fit.rank, fit.standard_errors().round(4)
    (1.2972, 2, array([0.559]))
    """

    x: Any
    intercept: float
    deviance: float
    rank: int | None
    family: str
    method: str
    steps: int
    passes: int
    _errors: ErrorSource | None = field(default=None)

    def __repr__(self) -> str:
        numbers = {name: brief(getattr(self, name)) for name in ("x", "intercept", "deviance")}
        rest = {
            name: getattr(self, name) for name in ("rank", "family", "method", "steps", "passes")
        }
        return listing("GLMResult", numbers | rest)


def glm(
    A: MatrixLike,
    y: MatrixLike,
    *,
    family: str = "logistic",
    weights: MatrixLike = None,
    offset: MatrixLike = None,
    ridge: float = 0.0,
    intercept: bool = False,
    rng: Seed = None,
    progress: bool = False,
) -> GLMResult:
    """Fit a logistic or Poisson regression, to the accuracy of A's type.

    With η = Ax + intercept + offset, the mean of y is 1/(1 + exp(−η)) in a logistic model and
    exp(η) in a Poisson model. The fit minimises the deviance plus ridge·‖x‖². Where several x are
    optimal, the one of least norm is returned.

    Parameters
    ----------
    A : real matrix of shape (m, n)
        Any stored matrix that `lstsq` takes, in any units and of any rank. A vector is one column.
    y : vector of length m
        For "logistic", labels of 0 and 1, or the shares of successes in groups whose sizes are the
        weights. For "poisson", counts or any other numbers that are not negative.
    family : {"logistic", "poisson"}
    weights : vector of length m, optional
        Weights of the rows' log-likelihoods, zero or more.
    offset : vector of length m, optional
        A known part of η, such as the logarithm of an exposure.
    ridge : float
        The penalty on ‖x‖². It does not touch the intercept.
    intercept : bool
        Fit a constant term. Sparse input stays sparse.
    rng : int, Generator or None
        The seed of the sample that the first steps use. It affects only time and rounding.
    progress : bool
        Show a progress bar.

    Returns
    -------
    GLMResult

    Raises
    ------
    ValueError
        If some columns predict some rows perfectly (separation), so that no finite estimate
        exists. The message names them.
    ConvergenceError
        If the accuracy cannot be reached.

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> fit = sla.glm([0, 0, 0, 0, 1, 1, 1, 1], [1, 0, 0, 0, 1, 1, 1, 0], intercept=True)
    >>> np.exp(fit.x).round(6)  # the odds ratio
    array([9.])
    """
    distribution, rng = FAMILIES[choice(family, "family", FAMILIES)], read_rng(rng)
    model = read_model(A, weights, ridge, intercept)
    responses = read_vector(y, "y", model)
    offsets = None if offset is None else read_vector(offset, "offset", model)
    with Job(progress, "glm") as job:
        estimate = fit_glm(model, distribution, responses, offsets, rng)
        x, constant = estimate.coefficients()
        if model.offsets is not None:
            constant = constant - model.offsets @ x
        x = x[:, 0].astype(model.a.dtype)
    if not np.isfinite(x).all():
        raise overflow("the estimate")
    return GLMResult(
        deliver(x, model.a.device),
        float(constant[0]),
        estimate.deviance,
        estimate.rank,
        family,
        estimate.method,
        estimate.steps,
        job.passes.get(model.a.name, 0),
        GLMErrors(estimate, model),
    )
