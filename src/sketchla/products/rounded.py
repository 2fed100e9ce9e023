"""All terms of a double-precision product, multiplied in single precision and then checked.

The check is that of Freivalds: the value times a few Gaussian vectors is compared with the same
product of the operands, in double precision. It measures all rounding, whatever its cause.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from sketchla._plans import Unsuitable
from sketchla._types import FLOAT64, Array, double, real, single
from sketchla.kernels import blas
from sketchla.kernels.block import Block, squared_norms
from sketchla.kernels.rounding import PROBES, rounded
from sketchla.products.operands import Operands, Output
from sketchla.products.plan import term_flops
from sketchla.products.precision import diagonal_lift, lift_diagonal, sum_rounding
from sketchla.products.terms import Terms, frobenius
from sketchla.rows import accumulate, gather
from sketchla.rows.gather import spread_sample

#: Rows that are rounded at a time: two of BLAS's panels, whose copies stay in cache.
_RUN_ROWS = 768
#: Rows that are looked at first, so that input of an extreme scale wastes no product.
_FIRST_ROWS = 16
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


def _in_range(norms: list[Array]) -> list[Array]:
    sizes = np.concatenate(norms)
    if not ((sizes == 0) | ((sizes > 1 / _NORM_RANGE) & (sizes < _NORM_RANGE))).all():
        raise Unsuitable("a column is beyond the range of single precision")
    return norms


def _rounded_gram(terms: Terms, probes: Array) -> tuple[Array, Array, list[Array]]:
    """Return the rounded sum, the true sum times the probes, and the column norms."""
    norms, x = _in_range(terms.column_norms()), terms.operator()
    return x.gram(single(terms.dtype)), x.normal_times(probes)[0], norms


def _add_runs(probes: Array, sums: list[Array], _: int, left: Block, right: Block) -> None:
    value, images, *squares = sums
    for span, run in left.runs(_RUN_ROWS):
        y = rounded(right.take(span), probes)
        x = rounded(run, y.image, transposed=True)
        images += x.image
        squares[0] += x.column_squares
        squares[1] += y.column_squares
        blas.add_product(value, x.entries.T, y.entries)


def _rounded_product(terms: Terms, probes: Array) -> tuple[Array, Array, list[Array]]:
    """Return the same for two sources, reading each block only once."""
    first = gather(spread_sample(terms.count, min(terms.count, _FIRST_ROWS)), *terms.sources)
    _in_range([np.sqrt(block.column_squares()) for block in first])
    (m, p), step, flops = terms.shape, partial(_add_runs, probes), term_flops(terms.sources)
    products = [((m, p), single(terms.dtype)), ((m, PROBES), probes.dtype)]
    layouts = [*products, ((m,), FLOAT64), ((p,), FLOAT64)]
    value, images, *squares = accumulate(
        step, layouts, *terms.sources, row_flops=flops, least_rows=8 * _RUN_ROWS
    )
    # A square of zero may have underflowed.
    is_sure = all(own.all() for own in squares)
    norms = [np.sqrt(own) for own in squares] if is_sure else terms.column_norms()
    return value.astype(probes.dtype), images, _in_range(norms)


def rounded_sum(
    operands: Operands, rtol: float, confidence: float, rng: np.random.Generator
) -> tuple[Any, Rounding]:
    """Return the user's value and its error bars, if the check shows that it meets `rtol`."""
    terms, output, dtype = operands.terms, operands.output, single(operands.terms.dtype)
    probes = rng.standard_normal((terms.shape[1], PROBES)).astype(double(dtype))
    value, images, norms = (_rounded_gram if terms.is_gram else _rounded_product)(terms, probes)
    by_row = np.sqrt(squared_norms((blas.product(value, probes) - images).T) / PROBES)
    rounding, lift, bias = float(np.linalg.norm(by_row)), 0.0, 0.0
    if terms.is_gram:
        lift = diagonal_lift(len(value), terms.count, dtype, output.dtype)
        bias = lift_diagonal(value, lift)
    # An error of rank one is the likeliest to hide: its measured square is then a χ² variable.
    least_seen = 2 * special.gammaincinv(PROBES / 2, _RISK_SHARE * (1 - confidence)) / PROBES
    bound = rounding / least_seen**0.5 + bias
    if not bound <= rtol * (frobenius(value) - bound):
        raise Unsuitable("the terms cancel too much for single precision")
    error, share = float(np.hypot(rounding, bias)), sum_rounding(terms.count, dtype)
    return output(value), Rounding(error, by_row, norms, share, lift, output)
