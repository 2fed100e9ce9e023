"""A null space of few dimensions, found without a factor of A.

Minimising ‖Az‖ from a random z leaves a random null vector. If there are two probes more than the
dimensions that they span, the nullity is too low with probability about 1e-9.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sketchla._plans import Unsuitable
from sketchla._types import EPS, Array, DType
from sketchla.design.design import Design
from sketchla.factors.echelon import echelon, without_rounding
from sketchla.factors.methods import Direct, factor_design
from sketchla.factors.null_space import NullSpace
from sketchla.factors.rank import cleaned_null_space
from sketchla.kernels.block import squared_norms
from sketchla.least_squares.iterative import NormalProduct
from sketchla.linalg.conjugate_gradients import Form, conjugate_gradients
from sketchla.linalg.small import fixed_probes, projected_off, robust_svd
from sketchla.rows.patterns import select_columns

#: The most dimensions that probing finds.
LARGEST_NULLITY = 30
# Probes go through the sparse kernel eight at a time. The second round removes weak directions.
_PROBES = 8, 8, LARGEST_NULLITY + 2
# What is left of a probe along a null direction is above this, and along any other one below.
_LEFT = 1e-3
# What the first round gains, and what each later one does until the entries have settled.
_FIRST, _POLISH, _SETTLED = 1e-12, 1e-7, 1e-12
# The most centred columns that are factored to look for directions of rounding.
_MOST_CENTRED = 2000
# Conjugate gradients meet a direction weaker than this last, and so recognise it by themselves.
_RECOGNISED_NOISE = 1e-5


def rounding_vectors(design: Design, penalty: Array | None) -> Array:
    """Return the null vectors among the centred columns, if centring magnified their rounding."""
    n, noise, shift = len(design.norms), design.noise, design.shift
    none = np.zeros((n, 0), design.dtype)
    if noise is None or design.rounding is None or noise.max() <= design.default_cutoff:
        return none
    chosen = noise > design.default_cutoff
    chosen[: n - design.has_ones] |= shift is not None and shift != 0
    features = np.flatnonzero(chosen & design.features)
    if len(features) > _MOST_CENTRED and noise.max() > _RECOGNISED_NOISE:
        raise Unsuitable("too many of its columns are coarsely rounded to solve without a factor")
    if not 1 < len(features) <= _MOST_CENTRED:
        return none
    columns = np.append(features, np.arange(n - design.has_ones, n))
    part = design._replace(
        rows=select_columns(design.rows, columns),
        units=design.units[columns],
        penalty=None if penalty is None else penalty[columns],
        shift=None if shift is None else shift[features],
        rounding=design.rounding[features],
        zero=None,
    )
    part, factor, _ = factor_design(Direct(), part, None, 0)
    null = cleaned_null_space(part, factor)
    vectors = np.zeros((n, null.basis.shape[1] if null else 0), design.dtype)
    if null:
        vectors[columns] = null.basis * (design.norms[columns] / part.norms)[:, None]
    return vectors


class Probing(NamedTuple):
    """The coordinates in which to look for null vectors, and how to move a vector towards one."""

    filled: Array
    dtype: DType
    #: Each reduces ‖Az‖ by a given factor: the first quickly, the second from A itself.
    minimise: Callable[[Array, float], Array]
    polish: Callable[[Array, float], Array]
    #: Returns the largest ‖Az‖ of unit vectors, and whether that is rounding.
    measure: Callable[[Array], tuple[float, bool]]


def find_null_vectors(space: Probing) -> tuple[Array, float]:
    """Return orthonormal null vectors, and how far off their entries are."""

    def span(vectors: Array) -> Array:
        u, values, _ = robust_svd(vectors)
        return u[:, values > _LEFT]

    z = fixed_probes(len(space.filled), _PROBES[-1]).astype(space.dtype) * space.filled[:, None]
    for index, count in enumerate(_PROBES):
        z[:, :count] = space.minimise(z[:, :count], _FIRST)
        if (basis := span(z[:, :count])).shape[1] <= count - 2:
            break
        # A probe's squared norm is now about the nullity.
        if count == _PROBES[-1] or (index and np.median(squared_norms(z[:, :8])) > 4 * z.shape[1]):
            raise Unsuitable("it is badly scaled, and its null space is too large to probe")
    for _ in range(6):
        if not basis.size:
            return basis, 0.0
        polished = space.polish(basis, _POLISH)
        change, (level, is_null) = float(np.abs(polished - basis).max()), space.measure(polished)
        if change < max(_SETTLED, level) and is_null:
            return polished, max(change, level / 4, EPS / 8)
        basis = span(polished)
    raise Unsuitable("it is too ill-conditioned to tell its rank without a factor")


def probe_null_space(design: Design, P: Form, deflated: Array, steps: int) -> tuple[Array, float]:
    """Find the null vectors of the filled columns by iterating on all of them."""
    product = NormalProduct(design._replace(penalty=None), deflated, steps)

    def minimise(z: Array, reduction: float) -> Array:
        z = projected_off(deflated, z)
        gradient = projected_off(deflated, product.design.normal_times(z)[0])
        return z - conjugate_gradients(
            product, P, gradient, lambda _: np.zeros(1, bool), reduction=reduction, steps=steps + 1
        )

    def measure(z: Array) -> tuple[float, bool]:
        level = float(np.sqrt(product.design.normal_times(z)[1].max()))
        return level, level <= max(product.null_level, design.cutoff)

    filled = design.features.copy()
    filled[len(filled) - design.has_ones :] = True
    return find_null_vectors(Probing(filled, design.dtype, minimise, minimise, measure))


def null_space_of(design: Design, basis: Array, noise: float) -> NullSpace:
    """Return the null space of independent vectors whose entries are off by about `noise`."""
    filled = np.flatnonzero(basis.any(axis=1))
    part, pivots = echelon(basis[filled])
    floor, basis = 8 * max(noise, EPS), np.zeros(basis.shape, basis.dtype)
    basis[filled] = without_rounding(part, pivots, floor)
    return NullSpace(basis, filled[pivots], design.user_weights, np.full(len(basis), floor), floor)
