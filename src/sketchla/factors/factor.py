"""What every route produces, and the checks against A that a route's proposals must pass."""

from dataclasses import dataclass, replace

import numpy as np

from sketchla._types import EPS, EPS32, Array, DType, is_single
from sketchla.design.tall import Design
from sketchla.factors.echelon import echelon
from sketchla.factors.null_space import NullSpace, PlainNullSpace, clean_null_basis
from sketchla.factors.whitener import Whitener
from sketchla.kernels import blas
from sketchla.kernels.blas import cholesky
from sketchla.kernels.block import squared_norms
from sketchla.linalg.small import adjoint_product, fixed_probes, orthonormal
from sketchla.rows import in_memory
from sketchla.rows.summaries import gram_matrix, product_view

# Rounding in a null vector is magnified by the condition and the units' spread squared.
_PLAIN_UP_TO = 1e4


class Unsuitable(Exception):
    """This route cannot handle the matrix. The message says why."""


@dataclass(slots=True)
class Factor:
    """A whitener of the design's columns after they are divided by `norms`."""

    design: Design
    norms: Array
    whitener: Whitener
    route: str
    #: The largest singular value, and the ratio to the smallest that is kept.
    largest: float
    cond: float
    #: An estimate of ‖PᴴAᴴAP − I‖: what one plain refinement step leaves of the error.
    defect: float
    null: NullSpace | PlainNullSpace | None = None

    def explicit(self) -> Array:
        """Return the part of P after the lead, for the design's rows as they are stored."""
        explicit: Array = self.whitener.dense_part() / self.norms[:, None]
        return explicit


@dataclass(slots=True)
class Start:
    """A first solution on unit-norm columns, and the squared norms of the right-hand sides."""

    x: Array
    b_squares: Array


def cleaned_null_space(factor: Factor, basis: Array, pivots: Array, level: float) -> NullSpace:
    """Return the null space of vectors in echelon form that A has confirmed."""
    design = factor.design
    level = max(min(level, design.default_cutoff * factor.largest), 2 * EPS * factor.largest)
    basis, noise = clean_null_basis(basis, pivots, factor.whitener, level)
    return NullSpace(basis, pivots, design.user_weights(factor.norms), noise, level)


def attach_dropped(factor: Factor, basis: Array, level: float) -> None:
    """Give a factor the orthonormal null vectors that its SVD has dropped."""
    design, weights = factor.design, factor.design.user_weights(factor.norms)
    mild = factor.cond**0.5 * weights.max() < _PLAIN_UP_TO**0.5 * weights.min()
    if mild and design.zero is None and level <= design.default_cutoff * factor.largest:
        factor.null = PlainNullSpace(basis, weights, level)
    else:
        factor.null = cleaned_null_space(factor, *echelon(basis), level)


def exact_null_space(factor: Factor) -> NullSpace | None:
    """Return the null space with exact zeros where a coordinate has no part in it."""
    null = factor.null
    if isinstance(null, PlainNullSpace):
        return cleaned_null_space(factor, *echelon(null.basis), null.level)
    return null


def null_level(factor: Factor, basis: Array) -> tuple[float, Array | None]:
    """Measure ‖Av‖/‖v‖ on proposed null vectors; also return AᴴA·basis if that came free."""
    q = basis.shape[1]
    unit = basis / np.sqrt(squared_norms(basis))
    few = q <= 4
    probes = basis if few else blas.product(unit, fixed_probes(q, 4).astype(basis.dtype))
    product, squares = factor.design.normal_product(factor.norms, probes)
    if few:
        return float(np.sqrt((squares / squared_norms(basis)).max())), product
    # A random mix has the sum of all the squares, so no single vector can hide in it.
    return float(np.sqrt(squares.mean())), None


def check_weak_directions(factor: Factor) -> None:
    """Make sure that the factor's smallest singular values are A's, and not rounding."""
    whitener = factor.whitener
    y = fixed_probes(whitener.rank, min(4, whitener.rank)).astype(whitener.R.dtype)
    for _ in range(2):
        y = orthonormal(whitener.whiten(whitener.unwhiten(y)))
    x = whitener.unwhiten(y)
    values = np.linalg.eigvalsh(
        adjoint_product(x, factor.design.normal_product(factor.norms, x)[0])
    )
    if not 0.3 < values[0] <= values[-1] < 6:
        raise Unsuitable("rounding hides its smallest singular values")


def polish(factor: Factor, dtype: DType) -> Factor:
    """Make a rough factor exact to the precision of `dtype`, by one Gram pass over A·P."""
    design, whitener = factor.design, factor.whitener
    if not whitener.R.size:
        return factor
    explicit = factor.explicit()
    explicit = np.asarray(explicit, order="C" if design.rows.is_sparse else "F", like=explicit)
    whitened = product_view(design.rows, explicit, upper=whitener.is_triangular)
    gram = gram_matrix(whitened, dtype=dtype)[0]
    if design.penalty is not None:
        gram += gram_matrix(in_memory(design.penalty[:, None] * explicit))[0]
    correction, failed = cholesky(gram)
    if failed:
        raise Unsuitable("its first factor was too rough to correct")
    largest, smallest = Whitener(correction, correction).extremes()
    rounding = (EPS32 if is_single(dtype) else EPS) * 8 * (largest / smallest) ** 2
    correction = np.asarray(correction, order="F", like=whitener.R)
    R = blas.times_upper(correction, whitener.R)
    image = R if whitener.is_triangular else whitener.image
    defect = rounding + 4 * EPS * factor.cond
    return replace(factor, whitener=replace(whitener, R=R, image=image), defect=defect)
