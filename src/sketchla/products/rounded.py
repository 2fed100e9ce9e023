"""All terms of a double-precision product, multiplied in single precision and then checked.

The check is that of Freivalds: the value times a few Gaussian vectors is compared with the same
product of the operands, in double precision. It measures all rounding, whatever its cause.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from sketchla._plans import Unsuitable
from sketchla._types import Array, double, real, single
from sketchla.kernels import blas
from sketchla.kernels.block import squared_norms
from sketchla.products.operands import Operands, Output
from sketchla.products.precision import diagonal_lift, lift_diagonal, sum_rounding
from sketchla.products.terms import frobenius

#: One cache line of vectors costs no more than fewer would.
_PROBES = 8
#: The check takes this share of the risk, which leaves the rest to a sample that went before it.
_RISK_SHARE = 1e-6
#: Columns whose norms are within this factor of 1 multiply without overflow or underflow.
_NORM_RANGE = 1e12


@dataclass(frozen=True, slots=True)
class Rounding:
    """The error bars of such a product."""

    error: float
    #: The measured norm of the rounding in each row of the value.
    by_row: Array
    #: The column norms of each source, and the worst rounding as a share of their products.
    norms: list[Array]
    share: float
    #: The share by which a Gram matrix's diagonal was raised.
    lift: float
    output: Output

    def standard_errors(self) -> Any:
        """Return the lesser of each entry's worst case and the rounding of its whole row."""
        worst = self.share * np.outer(self.norms[0], self.norms[-1])
        errors = np.minimum(worst, self.by_row[:, None])
        if self.lift:
            errors = np.minimum(errors, errors.T) + np.diag(self.lift * self.norms[0] ** 2)
        return replace(self.output, dtype=real(self.output.dtype))(errors)


def rounded_sum(
    operands: Operands, rtol: float, confidence: float, rng: np.random.Generator
) -> tuple[Any, Rounding]:
    """Return the user's value and its error bars, if the check shows that it meets `rtol`."""
    terms, output, dtype = operands.terms, operands.output, single(operands.terms.dtype)
    norms = terms.column_norms()
    sizes = np.concatenate(norms)
    if not ((sizes == 0) | ((sizes > 1 / _NORM_RANGE) & (sizes < _NORM_RANGE))).all():
        raise Unsuitable("a column is beyond the range of single precision")
    probes = rng.standard_normal((terms.shape[1], _PROBES)).astype(double(dtype))
    value, images = terms.rounded(probes)
    by_row = np.sqrt(squared_norms((blas.product(value, probes) - images).T) / _PROBES)
    rounding, lift, bias = float(np.linalg.norm(by_row)), 0.0, 0.0
    if terms.is_gram:
        lift = diagonal_lift(len(value), terms.count, dtype, output.dtype)
        bias = lift_diagonal(value, lift)
    # An error of rank one is the likeliest to hide: its measured square is then a χ² variable.
    least_seen = 2 * special.gammaincinv(_PROBES / 2, _RISK_SHARE * (1 - confidence)) / _PROBES
    bound = rounding / least_seen**0.5 + bias
    if not bound <= rtol * (frobenius(value) - bound):
        raise Unsuitable("the terms cancel too much for single precision")
    error, share = float(np.hypot(rounding, bias)), sum_rounding(terms.count, dtype)
    return output(value), Rounding(error, by_row, norms, share, lift, output)
