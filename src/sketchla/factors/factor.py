"""What every method of factoring produces, and the CholeskyQR step that makes it exact."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sketchla._plans import Unsuitable
from sketchla._types import EPS, EPS32, Array, DType, is_single
from sketchla.design.design import Design
from sketchla.factors.cholesky import cholesky
from sketchla.factors.null_space import NullSpace, PlainNullSpace
from sketchla.factors.preconditioner import Triangular
from sketchla.kernels import blas
from sketchla.kernels.allocation import moved_to
from sketchla.rows import in_memory
from sketchla.rows.summaries import gram_matrix, product_view

# Leverage scores are as accurate as the factor's defect is small.
_EXACT_DEFECT = 1e-11


class Factor(NamedTuple):
    """A preconditioner for a design's unit-norm columns. It holds no reference to the matrix."""

    preconditioner: Triangular
    #: The public name of the method that made it.
    method: str
    #: The largest singular value, and its ratio to the smallest that is kept.
    largest: float
    cond: float
    #: An estimate of ‖PᴴAᴴAP − I‖: what one plain step of refinement leaves of the error.
    defect: float
    null: NullSpace | PlainNullSpace | None = None

    @property
    def is_exact(self) -> bool:
        """Whether A·P is orthonormal to rounding."""
        return self.defect <= _EXACT_DEFECT + 8 * EPS * self.cond


class Start(NamedTuple):
    """Right-hand sides that have been measured, and a first solution."""

    b: Design
    x: Array


class Factored(NamedTuple):
    """A design with its norms, its factor, and a start if the factoring pass gave one for free."""

    design: Design
    factor: Factor
    start: Start | None = None

    def dense_part(self) -> Array:
        """Return the part of P after the eliminated columns, for the rows of the design."""
        part: Array = self.factor.preconditioner.dense_part() / self.design.norms[:, None]
        return part


def cholesky_qr_step(factored: Factored, dtype: DType) -> Factored:
    """Make a rough factor exact to the precision of `dtype`, from the Gram matrix of A·P."""
    design, factor, old = factored.design, factored.factor, factored.factor.preconditioner
    if not old.R.size:
        return factored._replace(factor=factor._replace(defect=0.0))
    dense = factored.dense_part()
    gram = gram_matrix(product_view(design.rows, dense, upper=old.is_triangular), dtype=dtype)[0]
    if design.penalty is not None:
        gram += gram_matrix(in_memory(design.penalty[:, None] * dense))[0]
    if not (correction := cholesky(gram, np.inf)):
        raise Unsuitable("its first factor was too rough to correct")
    R = blas.times_upper(moved_to(old.R, correction.preconditioner.R), old.R)
    new = replace(old, R=R, image=R if old.is_triangular else old.image)
    defect = (EPS32 if is_single(dtype) else EPS) * 8 * correction.cond**2 + 4 * EPS * factor.cond
    return factored._replace(factor=factor._replace(preconditioner=new, defect=defect))


def made_exact(factored: Factored) -> Factored:
    """Repeat CholeskyQR steps until A·P is orthonormal to rounding. One or two are enough."""
    for _ in range(3):
        if factored.factor.is_exact:
            return factored
        factored = cholesky_qr_step(factored, factored.design.dtype)
    raise Unsuitable("its factor could not be made exact")
