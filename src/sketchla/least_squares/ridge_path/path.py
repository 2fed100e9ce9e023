"""`ridge_path`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sketchla._checks import count, non_negative, overflow
from sketchla._stored import Stored
from sketchla._types import EPS32, Array, MatrixLike, Seed, is_single
from sketchla.design.model import read_model
from sketchla.least_squares.clusters import label_codes
from sketchla.least_squares.problem import Targets, read_targets
from sketchla.least_squares.result import brief
from sketchla.least_squares.ridge_path.fits import Fits
from sketchla.least_squares.ridge_path.validation import ScoredPath, score_path
from sketchla.linalg.small import safe_norms
from sketchla.rows import Job, Rows, deliver


@dataclass(frozen=True, repr=False, eq=False)
class RidgePath(Stored):
    """The solutions under several ridges, and how well each predicts rows that it has not seen.

    Attributes
    ----------
    ridges : array of shape (r,)
        In the order given, which the first axis of each other array follows.
    x : array of shape (r, n) or (r, n, k)
        The fit to all rows under each ridge.
    intercept : array of shape (r,) or (r, k)
        Zeros unless one was fitted.
    scores : array of shape (r,)
        The weighted mean squared error on held-out rows, averaged over the targets.
    target_scores : array of shape (r,) or (r, k)
        The same for each target.
    best : float
        The ridge with the least score.
    best_index : int
        Its place in `ridges`.
    validation : str
        "leave-one-out", or for example "5-fold".
    folds : array of shape (m,) or None
        The fold of each row, from 0 up, if there were folds.
    method : str
        The route for the smallest ridge: one of those of `lstsq`, or "krylov".
    backward_error : float
        The largest over the path, as in `LstsqResult`.
    passes : int
        How many times A was read.

    Examples
    --------
    >>> import sketchla as sla
    >>> path = sla.ridge_path([1, 2, 3, 4], [2, 1, 4, 3], [0, 3, 30])
    >>> path.best, path.x[path.best_index].round(3), path.validation
    (3.0, array([0.848]), 'leave-one-out')
    """

    ridges: Array
    x: Any
    intercept: Any
    scores: Array
    target_scores: Array
    best: float
    best_index: int
    validation: str
    folds: Array | None
    method: str
    backward_error: float
    passes: int

    def __repr__(self) -> str:
        lines = {
            "ridges": brief(self.ridges),
            "scores": brief(self.scores),
            "best": brief(self.best),
            "x": f"array of shape {tuple(self.x.shape)}",
            "validation": self.validation,
            "method": self.method,
            "backward_error": f"{self.backward_error:.1e}",
            "passes": self.passes,
        }
        return "\n".join(["RidgePath", *[f"{name:>16}: {text}" for name, text in lines.items()]])


def read_ridges(ridges: MatrixLike, name: str) -> Array:
    """Return one penalty or a sequence of them as a vector."""
    if np.ndim(ridges) > 1 or not np.size(np.asarray(ridges)):
        raise ValueError(f"{name} has shape {tuple(np.shape(ridges))}; give a list of penalties")
    return np.array([non_negative(value, f"each of {name}") for value in np.ravel(ridges).tolist()])


def _read_folds(folds: MatrixLike, a: Rows) -> int | Array | None:
    if hasattr(folds, "get_n_splits"):
        raise TypeError("folds must be a number, or a label for each row; RidgeCV takes a splitter")
    if np.ndim(folds) == 0:
        return None if folds is None else count(folds, "folds", 2)
    return np.unique(label_codes(folds, a, "folds"), return_inverse=True)[1]


def path_targets(targets: Targets) -> Targets:
    """Refuse a model or targets without columns."""
    for rows in targets.model.a, targets.given:
        if not rows.shape[1]:
            raise ValueError(f"{rows.name} has no columns; give at least one")
    return targets


def by_ridge(values: Array, targets: Targets) -> Array:
    """Turn a last axis over ridges and targets into a first over ridges and a last over targets."""
    split = values.reshape(*values.shape[:-1], -1, targets.rows.shape[1])
    return np.moveaxis(split, -2, 0)


def coefficients(fits: Fits, targets: Targets) -> tuple[Array, Array]:
    """Return x and the intercept by ridge, for the targets as given and for `model.a`."""
    x, intercept = (targets.joined(by_ridge(part, targets)) for part in (fits.x, fits.intercept))
    return x, intercept if targets.offsets is None else intercept + targets.offsets


def root_scores(path: ScoredPath, targets: Targets) -> Array:
    """Return the root of each ridge's and target's score, which is in range if b is."""
    norms = targets.joined_norms(by_ridge(path.held_out.norms, targets))
    largest = path.weights.max()
    roots: Array = norms / (largest**0.5 * (path.weights / largest).sum() ** 0.5)
    if not np.isfinite(roots).all():
        raise overflow("a held-out error")
    return roots


def validation_name(path: ScoredPath) -> str:
    """Return how the path was scored, in words."""
    return "leave-one-out" if path.folds is None else f"{path.folds.max() + 1}-fold"


def ridge_path(
    A: MatrixLike,
    b: MatrixLike,
    ridges: MatrixLike,
    *,
    weights: MatrixLike = None,
    intercept: bool = False,
    folds: int | MatrixLike = None,
    rng: Seed = None,
    progress: bool = False,
) -> RidgePath:
    """Fit `lstsq` under each of several ridges, and find the one that predicts new rows best.

    One decomposition gives every solution and every exact leave-one-out error. Where that would
    not fit in memory, or A is sparse and it would take too long, as on text, the ridges share one
    Krylov space and are scored on five folds. The result's `validation` says which.

    Parameters
    ----------
    A : matrix of shape (m, n)
        Any stored matrix that `lstsq` takes, or a `Kernel`.
    b : vector of length m, or matrix with m rows
    ridges : sequence of float
        The penalties on ‖x‖², zero or more, in any order.
    weights : vector of length m, optional
        Weights of the squared errors, in the fits and in the scores.
    intercept : bool
        Fit a constant term, which is not penalised.
    folds : int or vector of length m, optional
        Hold out this many random folds in turn, or the rows that share a label.
    rng : int, Generator or None
        The seed of random folds.
    progress : bool
        Show a progress bar.

    Returns
    -------
    RidgePath

    Raises
    ------
    ConvergenceError
        If some solution cannot be made as accurate as `lstsq` promises.

    Examples
    --------
    >>> import sketchla as sla
    >>> path = sla.ridge_path([1, 2, 3, 4], [2, 1, 4, 3], [0, 3, 30])
    >>> path.scores.round(2), path.best
    (array([1.91, 1.66, 3.55]), 3.0)
    """
    model, given = read_model(A, weights, 0.0, intercept), read_ridges(ridges, "ridges")
    distinct, places = np.unique(given, return_inverse=True)
    with Job(progress, "ridge path") as job:
        targets = path_targets(Targets(read_targets(b, model), model))
        path = score_path(targets, distinct, _read_folds(folds, model.a), rng)
        fits = path.fits.whole()
        (x, constant), roots = coefficients(fits, targets), root_scores(path, targets)[places]
        if model.offsets is not None:
            constant = constant - model.offsets @ x
        x, constant = (part[places].astype(targets.dtype, copy=False) for part in (x, constant))
        if not (np.isfinite(x).all() and np.isfinite(constant).all()):
            raise overflow("the solution")
        own = 0 if targets.given.is_vector else slice(None)
        best = int(safe_norms(roots.T).argmin())
        return RidgePath(
            given,
            deliver(x[..., own], model.a.device),
            deliver(constant[:, own], model.a.device),
            (roots**2).mean(axis=1),
            roots[:, own] ** 2,
            float(given[best]),
            best,
            validation_name(path),
            path.folds,
            fits.method,
            math.hypot(fits.error, EPS32 / 2 * is_single(targets.dtype)),
            job.passes.get(model.a.name, 0),
        )
