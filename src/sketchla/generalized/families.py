"""The distributions of a response, each with its canonical link.

A predictor η has a row for each observation, and one column, or one for each class. The loss is
half the deviance, so it is zero for a perfect fit. Its gradient in η is minus the residual.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sketchla._types import Array


class Terms(NamedTuple):
    """What each row adds to the likelihood, before it is weighted."""

    loss: Array
    #: The response less its mean. This and the next have η's shape.
    residual: Array
    #: What the family needs in order to apply the second derivative of the loss.
    curvature: Array


class Family(ABC):
    """A distribution. Its y is a vector."""

    name: str
    #: The columns of η.
    width = 1
    #: The largest y, and the words for the range from zero to there.
    highest: float
    allowed: str

    @abstractmethod
    def terms(self, eta: Array, y: Array) -> Terms:
        """Evaluate the rows, without cancellation where a mean is near the end of its range."""

    @abstractmethod
    def link(self, mean: Array) -> Array:
        """Return the predictor that has this mean."""

    @abstractmethod
    def mean(self, eta: Array) -> Array:
        """Undo `link`."""

    def sums(self, y: Array, weights: Array) -> Array:
        """Return the weighted sum of the response, with an entry for each column of η."""
        return np.array([weights @ y])

    def curvature(self, eta: Array) -> Array:
        """Return that part of `terms` alone."""
        return self.mean(eta)

    def curvature_times(self, curvature: Array, change: Array) -> Array:
        """Apply each row's second derivative to a change of η."""
        product: Array = curvature * change
        return product

    def row_curvature(self, curvature: Array) -> Array:
        """Return each row's second derivative, or the mean of its positive eigenvalues."""
        return curvature[:, 0]

    def moves(self, change: Array, y: Array) -> tuple[Array, Array]:
        """Return how far a change moves each row, and how much of that is a setback.

        A row has no setback if its loss would fall however often the change were repeated. That
        takes a response at the end of its range.
        """
        side, size = 1.0 * (y == self.highest) - (y == 0), np.abs(change[:, 0])
        return size, np.where(side, np.maximum(-side * change[:, 0], 0), size)


def _x_log_x(values: Array) -> Array:
    products: Array = values * np.log(np.where(values > 0, values, 1))
    return products


class Logistic(Family):
    """Outcomes of 0 or 1, or the shares of successes in groups."""

    name, highest, allowed = "logistic", 1.0, "labels of 0 and 1, or shares between them"

    def terms(self, eta: Array, y: Array) -> Terms:
        positive, size = eta[:, 0] > 0, np.abs(eta[:, 0])
        small = np.exp(-size)
        likelier = 1 / (1 + small)
        rarer = small * likelier
        expected, unexpected = np.where(positive, y, 1 - y), np.where(positive, 1 - y, y)
        loss = np.log1p(small) + unexpected * size + _x_log_x(y) + _x_log_x(1 - y)
        residual = np.where(positive, 1, -1) * (expected * rarer - unexpected * likelier)
        return Terms(loss, residual[:, None], (likelier * rarer)[:, None])

    def curvature(self, eta: Array) -> Array:
        small = np.exp(-np.abs(eta))
        curvature: Array = small / (1 + small) ** 2
        return curvature

    def link(self, mean: Array) -> Array:
        eta: Array = np.log(mean) - np.log1p(-mean)
        return eta

    def mean(self, eta: Array) -> Array:
        mean: Array = np.exp(-np.logaddexp(0, -eta))
        return mean


class Poisson(Family):
    """Counts, or any response that is not negative."""

    name, highest, allowed = "poisson", np.inf, "counts of zero or more"

    def terms(self, eta: Array, y: Array) -> Terms:
        mean, positive = np.exp(eta[:, 0]), np.where(y > 0, y, 1)
        ratio = mean / positive
        near = y * ((ratio - 1) - np.log(ratio))
        far = mean - y - y * (eta[:, 0] - np.log(positive))
        loss = np.where(np.abs(y - mean) < y / 2, near, far)
        return Terms(loss, (y - mean)[:, None], mean[:, None])

    def link(self, mean: Array) -> Array:
        eta: Array = np.log(mean)
        return eta

    def mean(self, eta: Array) -> Array:
        mean: Array = np.exp(eta)
        return mean


def _row_maxima(values: Array) -> Array:
    """NumPy reduces a short last axis several times slower than it copies to the other order."""
    maxima: Array = np.asfortranarray(values).max(axis=1)
    return maxima


@dataclass
class Multinomial(Family):
    """One of several classes, which y numbers from zero. Each row of coefficients sums to zero."""

    width: int = 3
    name, highest, allowed = "multinomial", np.inf, "the numbers of classes"

    def terms(self, eta: Array, y: Array) -> Terms:
        own = np.arange(len(y)), y.astype(np.intp)
        eta = eta - _row_maxima(eta)[:, None]
        odds = np.exp(eta)
        own_odds, odds[own] = odds[own], 0
        others = np.einsum("ij->i", odds)
        loss = np.where(eta[own] == 0, np.log1p(others), np.log(others + own_odds) - eta[own])
        odds[own] = own_odds
        odds /= (others + own_odds)[:, None]
        residual = -odds
        residual[own] = others / (others + own_odds)
        return Terms(loss, residual, odds)

    def link(self, mean: Array) -> Array:
        eta: Array = np.log(mean) - np.log(mean).mean()
        return eta

    def mean(self, eta: Array) -> Array:
        odds: Array = np.exp(eta - _row_maxima(eta)[:, None])
        odds /= np.einsum("ij->i", odds)[:, None]
        return odds

    def sums(self, y: Array, weights: Array) -> Array:
        return np.bincount(y.astype(np.intp), weights, self.width)

    def curvature_times(self, curvature: Array, change: Array) -> Array:
        product: Array = change - np.einsum("ij,ij->i", curvature, change)[:, None]
        product *= curvature
        return product

    def row_curvature(self, curvature: Array) -> Array:
        trace: Array = np.einsum("ij,ij->i", curvature, 1 - curvature)
        return trace / (self.width - 1)

    def moves(self, change: Array, y: Array) -> tuple[Array, Array]:
        highest, own = _row_maxima(change), change[np.arange(len(y)), y.astype(np.intp)]
        return highest + _row_maxima(-change), highest - own


FAMILIES = {family.name: family for family in (Logistic(), Poisson())}
