"""The functions whose traces can be taken, and how each acts on a tridiagonal matrix."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal

from sketchla._checks import choice
from sketchla._plans import Unsuitable
from sketchla._types import Array
from sketchla.rows.job import user_settings
from sketchla.traces.tridiagonal import Tridiagonals

#: The trapezoidal rule for a logarithm has steps of 1 in log t, and this many beyond each end of
#: the spectrum. Both leave a relative error of 1e-8.
_TAIL_STEPS = 19
#: Up to this degree, a dense eigendecomposition of all the matrices at once is quickest.
_DENSE_DEGREE = 48
#: Beyond this degree the eigenvectors take longer than the products.
_MOST_DEGREE_BY_EIGENVECTORS = 2500


class Function(NamedTuple):
    """A real function of eigenvalues."""

    #: Empty for a user's own function.
    name: str
    values: Callable[[Array], Array]
    domain: Literal["positive", "not negative", "real"]
    #: The ends of the spectrum at which Radau rules are compared with the Gauss rule. The even
    #: derivatives of a named function keep one sign, and the odd ones too, so that the true value
    #: lies between the two rules.
    ends: tuple[Literal["low", "high"], ...] = ("low",)

    def __call__(self, eigenvalues: Array) -> Array:
        """Return the values, taking eigenvalues that rounding made negative as zero if need be."""
        inside = np.maximum(eigenvalues, 0) if self.domain == "not negative" else eigenvalues
        return self.values(inside)

    def first_columns(self, matrices: Tridiagonals, least: float) -> Array:
        """Return the first column of each f(T), as rows, given a bound below their spectra."""
        if self.name == "inverse":
            return matrices.solve(0.0, 0)
        if self.name == "log" and matrices.degree > _DENSE_DEGREE:
            return _logarithms(matrices, least)
        if matrices.degree > _MOST_DEGREE_BY_EIGENVECTORS:
            raise Unsuitable("the function is too rough on its spectrum for quadrature")
        if matrices.degree > _DENSE_DEGREE:
            pairs = (eigh_tridiagonal(a, b[:-1]) for a, b in zip(*matrices, strict=True))
            return np.array([vectors @ (self(nodes) * vectors[0]) for nodes, vectors in pairs])
        places = np.arange(matrices.degree)
        dense = np.zeros((*matrices.diagonal.shape, matrices.degree))
        dense[:, places, places] = matrices.diagonal
        dense[:, places[1:], places[:-1]] = matrices.beside[:, :-1]
        nodes, vectors = np.linalg.eigh(dense)
        columns: Array = np.einsum("pij,pj->pi", vectors, self(nodes) * vectors[:, 0])
        return columns


def _logarithms(matrices: Tridiagonals, least: float) -> Array:
    """Integrate log(x/c) = ∫ (x − c)/((x + t)(c + t)) dt over t > 0, with c = T₁₁.

    The work grows only linearly with the degree. The first column of T − cI has one entry.
    """
    first, link = matrices.diagonal[:, :1], matrices.beside[:, :1]
    greatest = matrices.diagonal.max() + 2 * matrices.beside.max()
    shifts = np.exp(np.arange(math.log(least) - _TAIL_STEPS, math.log(greatest) + _TAIL_STEPS))
    columns = np.zeros(matrices.diagonal.shape)
    for shift in shifts:
        columns += matrices.solve(shift, 1) * (link * (shift / (first + shift)))
    columns[:, :1] += np.log(first)
    return columns


LOG = Function("log", np.log, "positive")
_NAMED = {
    "log": LOG,
    "inverse": Function("inverse", np.reciprocal, "positive"),
    "sqrt": Function("sqrt", np.sqrt, "not negative"),
    "exp": Function("exp", np.exp, "real", ("high",)),
}


def _users_function(function: Callable[[Array], Any]) -> Function:
    def values(eigenvalues: Array) -> Array:
        with user_settings(), np.errstate(all="ignore"):
            result = np.asarray(function(eigenvalues.flatten()))
        if result.shape != (eigenvalues.size,) or result.dtype.kind not in "biuf":
            raise TypeError(
                f"function turned {eigenvalues.size} eigenvalues into {result.dtype} of the shape "
                f"{result.shape}; make it return one real number for each, as np.cos does"
            )
        return result.astype(float).reshape(eigenvalues.shape)

    below, at_zero, above = np.isfinite(values(np.array([-1e-9, 0.0, 1e-9])))
    ends: tuple[Literal["low", "high"], ...] = ("low", "high")
    if above and not at_zero:
        return Function("", values, "positive", ends)
    return Function("", values, "not negative" if above and not below else "real", ends)


def read_function(function: object) -> Function | None:
    """Check the user's argument. NumPy's own versions of the named functions count as named."""
    if function is None:
        return None
    if not callable(function):
        return _NAMED[choice(function, "function", _NAMED)]
    named = [known for known in _NAMED.values() if known.values is function]
    return named[0] if named else _users_function(function)
