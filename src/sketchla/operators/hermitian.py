"""What a few random products say about a matrix: its size, and whether it is Hermitian."""

import math
from typing import NamedTuple

import numpy as np

from sketchla._types import EPS, EPS32, Array, double, is_single
from sketchla.kernels.block import reciprocal_power_of_two, squared_norms
from sketchla.linalg.orthogonalize import gaussian_block
from sketchla.linalg.small import safe_norms
from sketchla.operators.base import Operator
from sketchla.operators.stored import RowsOperator
from sketchla.rows.labels import require_one_order
from sketchla.rows.summaries import why_not_finite

#: Random vectors that judge a matrix's size and symmetry. They give 28 independent differences.
_PROBES = 8
#: ‖A − Aᴴ‖ may be this share of ‖A‖: rounding leaves that in a computed inverse, say.
_ASYMMETRY, _ASYMMETRY_IN_SINGLE = math.sqrt(EPS), 100 * EPS32


class Probe(NamedTuple):
    """Gaussian vectors, their products, and an estimate of the Frobenius norm."""

    vectors: Array
    products: Array
    norm: float


def probe(matrix: Operator, rng: np.random.Generator) -> Probe:
    """Multiply by one block of random vectors."""
    vectors = gaussian_block(rng, matrix.shape[1], _PROBES, double(matrix.dtype))
    products = matrix.times(vectors)
    return Probe(vectors, products, float(safe_norms(products).max()))


def require_hermitian(matrix: Operator, rng: np.random.Generator, remedy: str) -> Probe:
    """Refuse a square matrix that is not aligned, finite and Hermitian. `remedy` ends a message."""
    if isinstance(matrix, RowsOperator):
        require_one_order(matrix.rows)
    name, (vectors, products, norm) = matrix.name, probe(matrix, rng)
    if not math.isfinite(norm):
        sources = [matrix.rows] if isinstance(matrix, RowsOperator) else []
        raise why_not_finite(f"the norm of {name}", *sources)
    factor = float(reciprocal_power_of_two(np.array(norm)))
    # For Gaussian x and y, xᴴ(A − Aᴴ)y is of the size of ‖A − Aᴴ‖.
    forms = vectors.conj().T @ (products * factor)
    difference = math.sqrt(squared_norms(forms - forms.conj().T).sum()) / _PROBES
    allowed = _ASYMMETRY_IN_SINGLE if is_single(matrix.dtype) else _ASYMMETRY
    if difference > norm * factor * allowed:
        kind, adjoint = (
            ("Hermitian", ".conj().T") if matrix.dtype.kind == "c" else ("symmetric", ".T")
        )
        raise ValueError(
            f"{name} is not {kind}: it differs from {name}{adjoint} by about "
            f"{difference / (norm * factor):.0e} of its norm; pass ({name} + {name}{adjoint}) / 2 "
            f"if that is only rounding, and otherwise {remedy}"
        )
    return Probe(vectors, products, norm)
