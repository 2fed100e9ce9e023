"""The check against A that every method ends in, in double precision.

It is a Rayleigh-Ritz step on the method's vectors, from fresh products. Residuals that are too
large join the basis, as in Davidson's method, which repairs the rounding of float32 steps. Many
vectors that need no repair are checked together, by a few random products.
"""

from dataclasses import dataclass

import numpy as np

from sketchla._plans import Unsuitable
from sketchla._types import EPS, Array
from sketchla.kernels.block import squared_norms
from sketchla.linalg.orthogonalize import gaussian_block, orthogonalize
from sketchla.lowrank import plan
from sketchla.lowrank.candidate import Candidate, noise_of
from sketchla.lowrank.factorizations import hermitian_eigenpairs, singular_triplets
from sketchla.lowrank.goal import Goal
from sketchla.lowrank.problem import Problem
from sketchla.lowrank.threads import TALL
from sketchla.rows import Job
from sketchla.rows.summaries import triangular_factor

#: Repairs may make the basis this many times as large, or large enough for as many small blocks.
_MOST_GROWTH, _SMALL_BLOCK = 5, 8
#: Up to this σ₁/σₖ, the columns of A·V/σ are orthonormal to rounding as they are.
_MILD_SPREAD = 50
#: Eight probes underestimate a residual by this factor with a probability below 1e-9.
_PROBE_SAFETY = 20


@dataclass(frozen=True, slots=True)
class Checked:
    """Values in order, with the vectors of the smaller side and the norms of their residuals."""

    values: Array
    vectors: Array
    residuals: Array
    #: What each residual was allowed to be, as a share of ‖A‖₂.
    leeway: Array
    #: The singular vectors of the longer side, if they were made.
    long_vectors: Array | None

    def first(self, count: int) -> "Checked":
        """Drop the later values."""
        own, long = slice(count), self.long_vectors
        parts = self.values[own], self.vectors[:, own], self.residuals[own], self.leeway[own]
        return Checked(*parts, None if long is None else long[:, own])


def _joined(first: Array, second: Array) -> Array:
    return np.hstack([first, second]) if first.shape[1] else second


class _OneSided:
    """A basis V and its product with a Hermitian A, or with AᴴA. It holds nothing of length m."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self.rng = problem, rng
        self.basis = self.products = np.empty((problem.shape[1], 0), problem.dtype)

    def extend(self, block: Array) -> None:
        """Add these directions to the basis, overwriting them."""
        orthogonalize(block, self.basis, self.rng, TALL)
        self.products = _joined(self.products, self._multiply(block))
        self.basis = _joined(self.basis, block)

    def _multiply(self, block: Array) -> Array:
        tall = self.problem.tall
        return tall.times(block) if self.problem.order else tall.normal_times(block)[0]

    def solve(self, count: int) -> tuple[Array, Array, Array]:
        """Return the leading values, their vectors, and their residuals as vectors."""
        projected = TALL.inner(self.basis, self.products)
        if self.problem.order:
            values, right = hermitian_eigenpairs(projected)
            first = self.problem.ranking(values)[:count]
            return self._with_residuals(values[first], right[:, first], right[:, first])
        # The SVD of a square root of VᴴAᴴAV rounds by ε·σ₁, where its eigenvalues would by ε·σ₁².
        diagonal = projected.diagonal().real
        # Scaling up a null direction would magnify its rounding.
        norms = np.sqrt(np.maximum(diagonal, EPS**0.5 * diagonal.max()))
        squares, axes = hermitian_eigenpairs(projected / norms / norms[:, None])
        root = np.sqrt(np.maximum(squares, 0))[:, None] * axes.conj().T * norms
        values, right = (part[..., :count] for part in singular_triplets(root)[1:])
        # With u = Av/σ, the one residual that is left is Aᴴu − σv.
        return self._with_residuals(values, right, right / values)

    def _with_residuals(
        self, values: Array, right: Array, left: Array
    ) -> tuple[Array, Array, Array]:
        self.rotation = left
        vectors, residuals = TALL.times(self.basis, right), TALL.times(self.products, left)

        def subtract(span: slice) -> None:
            residuals[span] -= vectors[span] * values

        TALL.by_runs(subtract, residuals, vectors)
        return values, vectors, residuals

    def long_vectors(self) -> Array | None:
        """Return the other singular vectors of the latest solution, if known. Call it last."""
        return None


class _WithImages(_OneSided):
    """It also keeps A·V, which gives the longer side's vectors without another pass."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        super().__init__(problem, rng)
        self.left = np.empty((problem.shape[0], 0), problem.dtype)

    def _multiply(self, block: Array) -> Array:
        image, product = self.problem.tall.both_products(block)
        self.left = _joined(self.left, image)
        return product

    def long_vectors(self) -> Array | None:
        return TALL.transform(self.left, self.rotation) if self.problem.wants_long_side else None


class _TwoSided(_WithImages):
    """A·V = Q·R and the product AᴴQ. Nothing is squared, so small values are kept."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        super().__init__(problem, rng)
        self.factor = np.empty((0, 0), problem.dtype)

    def _multiply(self, block: Array) -> Array:
        image = np.ascontiguousarray(self.problem.tall.times(block))
        along, own = orthogonalize(image, self.left, self.rng, TALL)
        self.factor = np.block([[self.factor, along], [np.zeros_like(along.T), own]])
        self.left = _joined(self.left, image)
        return self.problem.tall.adjoint_times(image)

    def solve(self, count: int) -> tuple[Array, Array, Array]:
        # Av = σu holds to rounding by construction.
        left, values, right = singular_triplets(self.factor)
        return self._with_residuals(values[:count], right[:, :count], left[:, :count])


class _Streamed(_OneSided):
    """Only the R of A·V, which a pass makes block by block. It too keeps small values."""

    def extend(self, block: Array) -> None:
        orthogonalize(block, self.basis, self.rng, TALL)
        self.basis = _joined(self.basis, block)

    def solve(self, count: int) -> tuple[Array, Array, Array]:
        stored = self.problem.stored
        assert stored is not None
        factor = np.asarray(triangular_factor(stored.image(self.basis))[0])
        _, values, right = singular_triplets(factor)
        values, vectors = values[:count], TALL.times(self.basis, right[:, :count])
        if len(factor) == len(vectors):  # nothing lies outside the basis
            return values, vectors, np.zeros_like(vectors)
        # Within the basis Aᴴu − σv is zero by construction, and AᴴA·v holds the rounding of σ₁².
        residuals = stored.normal_times(vectors)[0]
        for _ in range(2):
            TALL.subtract(residuals, self.basis, TALL.inner(self.basis, residuals))
        # A value that is only rounding has no u of its own.
        return values, vectors, residuals / np.maximum(values, EPS * values[0] or 1)


def _survives_squaring(problem: Problem, goal: Goal, candidate: Candidate) -> bool:
    """Tell whether products with AᴴA resolve the smallest value."""
    least = candidate.values[candidate.wanted - 1]
    return bool(noise_of(problem.product_dtype, candidate.norm**2) < goal.rtol * least**2)


def _probed(
    problem: Problem, goal: Goal, candidate: Candidate, rng: np.random.Generator
) -> Checked | None:
    """Estimate all residuals from a few products, and return the values if they clearly pass.

    The residual r = AᴴAv − σ²v has rᴴz = vᴴ(AᴴAz) − σ²vᴴz, whose size is ‖r‖ for a Gaussian z.
    """
    values, vectors = candidate.values[: candidate.wanted], np.ascontiguousarray(candidate.vectors)
    probes = gaussian_block(rng, len(vectors), plan.PROBES, problem.dtype)
    parts = TALL.inner(problem.tall.normal_times(probes)[0], vectors)
    parts -= TALL.inner(probes, vectors) * values**2
    normals = plan.PROBES * (2 if problem.dtype.kind == "c" else 1)
    residuals = np.sqrt(squared_norms(parts) / normals) / values
    allowed = goal.tolerances(values, candidate.norm)
    if not (_PROBE_SAFETY * residuals <= allowed).all():
        return None
    return Checked(values, vectors, residuals, allowed / candidate.norm, None)


def _subspace_kind(problem: Problem, goal: Goal, candidate: Candidate) -> type[_OneSided]:
    """Choose the cheapest form of the check that resolves the smallest value."""
    if problem.order:
        return _OneSided
    least, norm = candidate.values[candidate.wanted - 1], candidate.norm
    if problem.wants_long_side and norm >= _MILD_SPREAD * least:
        return _TwoSided
    if _survives_squaring(problem, goal, candidate):
        return _WithImages if plan.holds_long_side(problem) else _OneSided
    return _Streamed if problem.stored and not problem.wants_long_side else _TwoSided


def check(
    problem: Problem, goal: Goal, candidate: Candidate, rng: np.random.Generator, job: Job
) -> Checked:
    """Return the wanted values once their residuals, measured against A, are small enough."""
    wanted = candidate.wanted
    may_probe = candidate.is_final and plan.probes_pay(problem, wanted)
    if may_probe and _survives_squaring(problem, goal, candidate):
        checked = _probed(problem, goal, candidate, rng)
        if checked:
            job.report(f"{wanted} of {wanted} converged")
            return checked
    space = _subspace_kind(problem, goal, candidate)(problem, rng)
    block = np.array(candidate.vectors, problem.dtype, order="C")
    room = min(problem.shape[1], _MOST_GROWTH * max(block.shape[1], _SMALL_BLOCK))
    while True:
        space.extend(block)
        values, vectors, directions = space.solve(wanted)
        residuals = np.sqrt(squared_norms(directions))
        norm = max(candidate.norm, float(np.abs(values).max()))
        allowed = goal.tolerances(values, norm)
        failed = np.flatnonzero(~(residuals <= allowed))
        job.report(f"{wanted - len(failed)} of {wanted} converged")
        if not failed.size:
            return Checked(values, vectors, residuals, allowed / (norm or 1), space.long_vectors())
        block = np.ascontiguousarray(directions[:, failed[: room - space.basis.shape[1]]])
        if not (block.size and np.isfinite(block).all()):
            worst = (residuals / allowed)[failed].max()
            raise Unsuitable(f"a residual stayed at {worst:.2g} times what is allowed")
