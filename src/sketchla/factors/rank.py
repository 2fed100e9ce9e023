"""The checks against A that a factor's rank must pass, and the null space that follows from it."""

import numpy as np
from scipy import linalg

from sketchla._types import EPS, Array
from sketchla.design.design import Design
from sketchla.factors.echelon import echelon
from sketchla.factors.factor import Factor, Factored
from sketchla.factors.null_space import NullSpace, PlainNullSpace, clean_null_basis
from sketchla.factors.preconditioner import Triangular
from sketchla.kernels import blas
from sketchla.kernels.block import squared_norms
from sketchla.linalg.small import adjoint_product, fixed_probes, orthonormal, robust_svd

# Rounding in a null vector is magnified by the condition and the square of the units' spread. Up to
# this product it needs no cleaning.
_PLAIN_UP_TO = 1e4
_PROBES = 4
# From this condition on, our own rounding moves x along a null space by over 1e-6 of its size.
_DRIFTS_FROM = 1e5
# A null space stands apart if the condition without it is this many times lower.
_GAP = 10


def null_level(design: Design, factor: Factor, basis: Array) -> tuple[float, Array | None]:
    """Measure ‖Av‖/‖v‖ on proposed null vectors; also return AᴴA·basis if that came free.

    Columns whose stored rounding is above the cutoff count for that much more in ‖v‖.
    """
    sizes = squared_norms(basis * design.magnification(factor.largest)[:, None])
    if len(sizes) <= _PROBES:
        product, squares = design.normal_times(basis)
        return float(np.sqrt((squares / sizes).max())), product
    # A random mix has the sum of all the squares, so no single vector can hide in it.
    mixes = (fixed_probes(len(sizes), _PROBES) / np.sqrt(sizes)[:, None]).astype(basis.dtype)
    return float(np.sqrt(design.normal_times(blas.product(basis, mixes))[1].mean())), None


def weak_directions_are_real(design: Design, factor: Factor) -> bool:
    """Tell whether the factor's smallest singular values are A's, and not its own rounding."""
    P = factor.preconditioner
    y = fixed_probes(P.rank, min(_PROBES, P.rank)).astype(P.R.dtype)
    for _ in range(2):
        y = orthonormal(P.adjoint_times(P.times(y)))
    x = P.times(y)
    values = np.linalg.eigvalsh(adjoint_product(x, design.normal_times(x)[0]))
    # They would be 1 for an exact factor. A sketch of 4n rows spreads them from 0.44 to 4.
    return bool(0.3 < values[0] <= values[-1] < 6)


def _cleaned(
    design: Design, factor: Factor, basis: Array, pivots: Array, level: float
) -> NullSpace:
    level = max(min(level, design.default_cutoff * factor.largest), 2 * EPS * factor.largest)
    magnified = basis * design.magnification(factor.largest)[:, None]
    levels = level * np.sqrt(squared_norms(magnified) / squared_norms(basis))
    basis, noise = clean_null_basis(basis, pivots, factor.preconditioner, levels)
    return NullSpace(basis, pivots, design.user_weights, noise, level)


def with_null_space(
    design: Design, factor: Factor, basis: Array, pivots: Array, level: float
) -> Factor:
    """Give a factor null vectors in echelon form, whose `null_level` is known."""
    return factor._replace(null=_cleaned(design, factor, basis, pivots, level))


def with_dropped_vectors(design: Design, factor: Factor, basis: Array, level: float) -> Factor:
    """Give a factor the null vectors that its SVD has dropped."""
    weights = design.user_weights
    mild = factor.cond**0.5 * weights.max() < _PLAIN_UP_TO**0.5 * weights.min()
    if mild and design.zero is None and level <= design.default_cutoff * factor.largest:
        return factor._replace(null=PlainNullSpace(basis, weights, level))
    return with_null_space(design, factor, *echelon(basis), level)


def cleaned_null_space(design: Design, factor: Factor) -> NullSpace | None:
    """Return the factor's null space with exact zeros where a coordinate has no part in it."""
    if isinstance(null := factor.null, PlainNullSpace):
        return _cleaned(design, factor, *echelon(null.basis), null.level)
    return null


def ridge_may_hide_rounding(design: Design, factor: Factor) -> bool:
    """Tell whether a null direction may have been lifted above the cutoff by the ridge alone.

    Noise of size σ in b moves x along it by σ·rounding/ridge. For the rounding of the entries that
    matters once it exceeds σ; our own must not cost more than `_DRIFTS_FROM` allows.
    """
    drifts = factor.cond > _DRIFTS_FROM or design.coarsest * factor.cond**2 > factor.largest**2
    if design.penalty is None or not drifts:
        return False
    # This sum counts the directions in which the ridge outweighs A.
    squares = factor.preconditioner.dense_squares()
    return bool((design.penalty / design.norms) ** 2 @ squares > 0.5)


def null_space_is_clear(design: Design, penalised: Factor, bare: Factor) -> bool:
    """Tell whether A's null space stands apart, or is only the tail of values that fade away."""
    return design.is_coarse or _GAP * bare.cond < penalised.cond


def drop_stored_rounding(factored: Factored) -> Factored:
    """Move to the null space each direction v with ‖Av‖ ≤ ‖noise·v‖.

    Centring can magnify the rounding of stored entries far beyond the cutoff: start + duration
    differs from end by 1e-7 if they are times near 1.7e9. With v = P·y, such directions are the
    singular vectors of noise·P whose values exceed 1.
    """
    design, factor, start = factored
    if design.noise is None or 2 * design.noise.max() * factor.cond < factor.largest:
        return factored
    old, magnification = factor.preconditioner, design.magnification(factor.largest)
    noisy = np.flatnonzero(magnification > 1)
    picks = np.zeros((old.size, len(noisy)), design.dtype)
    picks[noisy, np.arange(len(noisy))] = design.noise[noisy]
    magnified = old.adjoint_times(picks)[old.eliminated :].conj().T
    if not magnified.size:
        return factored
    if factor.null:
        # Adding a null vector changes nothing, so the noise along one does not count.
        spanned = orthonormal(factor.null.basis * magnification[:, None])[noisy]
        magnified = magnified - spanned @ adjoint_product(spanned, magnified)
    _, values, vh = robust_svd(magnified)
    if not (count := int(np.count_nonzero(values > 1))):
        return factored
    y = linalg.qr(vh[:count].conj().T)[0]
    directions = old.extend(blas.solve_upper(old.R, y))
    basis, inverse = linalg.qr(directions[:, count:], mode="economic")
    image = adjoint_product(y[:, count:], np.asarray(old.image))
    new = Triangular(blas.inverse_upper(inverse), image, basis, elimination=old.elimination)
    null = old.lift(directions[:, :count])
    null = orthonormal(np.hstack([factor.null.basis, null]) if factor.null else null)
    factor = factor._replace(preconditioner=new, cond=factor.largest / new.extremes(null)[1])
    factor = with_null_space(design, factor, *echelon(null), np.inf)
    return Factored(design, factor, start and start._replace(x=new.times(new.image_times(start.x))))
