"""The block Lanczos process with thick restarts, and a basis that is orthonormal to rounding.

See Golub and Underwood (1977) for the process, and Wu and Simon (2000) for the restarts.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sketchla._types import Array, double, real
from sketchla.linalg.orthogonalize import Older, gaussian_block, orthogonalize
from sketchla.linalg.tall import TallProducts

#: Random combinations of the basis that watch for a loss of orthogonality: a cache line of float32.
#: They underestimate it fivefold once in a hundred million steps, and the next step then sees it.
_SKETCH_WIDTH = 16


@dataclass(frozen=True, slots=True)
class Ritz:
    """The eigenpairs of the matrix projected on a basis."""

    values: Array
    #: Column i holds vector i in terms of the basis.
    coordinates: Array
    #: Column i holds the residual of pair i in terms of the next block.
    couplings: Array
    #: Column i holds the part of vector i in the block that began this cycle. In the first cycle
    #: these give the weights of Gauss quadrature.
    first_parts: Array

    @property
    def residuals(self) -> Array:
        """The norms ‖Av − θv‖, but for the rounding in the process."""
        norms: Array = np.linalg.norm(self.couplings, axis=0)
        return norms

    def take(self, pairs: Array | slice) -> "Ritz":
        """Select pairs."""
        matrices = self.coordinates, self.couplings, self.first_parts
        return Ritz(self.values[pairs], *(matrix[:, pairs] for matrix in matrices))


class BlockLanczos:
    """An orthonormal Krylov basis for a Hermitian matrix, in the precision of the first block.

    `multiply` returns a new array. The basis has at most `capacity` vectors beside the next block,
    and the matrix must have room for both. The first block is overwritten.
    """

    def __init__(
        self,
        multiply: Callable[[Array], Array],
        start: Array,
        capacity: int,
        rng: np.random.Generator,
        tall: TallProducts,
    ) -> None:
        self._multiply, self._rng, self._tall = multiply, rng, tall
        self.length, self.width, self.capacity = len(start), int(start.shape[1]), capacity
        columns = capacity + self.width
        self._basis = np.empty((self.length, columns), start.dtype, "F")
        #: The lower triangle of the projected matrix, with the next block's rows below it.
        self._projected = np.zeros((columns, columns), double(start.dtype))
        #: How many vectors have been multiplied.
        self.size: int = 0
        self._sketch, self._sketched = np.empty((self.length, _SKETCH_WIDTH), start.dtype), 0
        self._begin(start)

    @property
    def is_full(self) -> bool:
        """Whether another step needs a restart first."""
        return self.size + self.width > self.capacity

    def _begin(self, block: Array) -> None:
        orthogonalize(block, self._basis[:, : self.size], self._rng, self._tall)
        self._set_next(block)
        self._cycle_start = self.size
        self._past_cycles: list[tuple[Array, Array, Array]] = []

    def _set_next(self, block: Array) -> None:
        self._next = block
        self._tall.copy(block, self._basis[:, self.size : self.size + self.width])

    def _older(self, count: int) -> Older:
        """Bring the sketch of the basis up to this many columns."""
        added = self._basis[:, self._sketched : count]
        weights = gaussian_block(self._rng, added.shape[1], _SKETCH_WIDTH, real(added.dtype))
        if not self._sketched:
            self._sketch.fill(0)
        self._tall.subtract(self._sketch, added, weights)
        self._sketched = count
        return Older(count, self._sketch)

    def step(self) -> None:
        """Multiply the next block, and make the one after it."""
        start, end = self.size, self.size + self.width
        block = np.ascontiguousarray(self._multiply(self._next))
        # But for rounding, the product meets two blocks only, or after a restart all kept vectors.
        older = None if start == self._cycle_start else self._older(start - self.width)
        along, own = orthogonalize(block, self._basis[:, :end], self._rng, self._tall, older=older)
        self._projected[start:end, start:end] = (along[start:] + along[start:].conj().T) / 2
        self._projected[end : end + self.width, start:end] = own
        self.size = end
        self._set_next(block)

    def grade(self, spread: float) -> None:
        """After the first step, begin again from its product if that is ill conditioned.

        Every random vector has a part along a dominant eigenvector, so every product carries the
        rounding of that size. Among the product's singular vectors only one does.
        """
        left, values, _ = np.linalg.svd(self._projected[: 2 * self.width, : self.width], False)
        if values[0] > spread * values[-1]:
            block = self._tall.times(self._basis[:, : 2 * self.width], left)
            self._keep(self.ritz().take(slice(0)))
            self._begin(block)

    def ritz(self) -> Ritz:
        """Return all the Ritz pairs, in ascending order."""
        size, first = self.size, self._cycle_start
        values, coordinates = np.linalg.eigh(self._projected[:size, :size])
        couplings = self._projected[size : size + self.width, :size] @ coordinates
        return Ritz(values, coordinates, couplings, coordinates[first : first + self.width])

    def vectors(self, ritz: Ritz, powered: Array | bool = False) -> Array:
        """Return the vectors of some Ritz pairs. Where `powered`, Av/θ, which takes no product."""
        steps = np.where(powered, ritz.couplings / np.where(powered, ritz.values, 1), 0)
        weights = np.vstack([ritz.coordinates, steps])
        return self._tall.times(self._basis[:, : self.size + self.width], weights)

    def latest_norm(self) -> float:
        """Return ‖A·block‖₂ for the block of the latest step. Call it before a restart."""
        own, matrix = slice(self.size - self.width, self.size), self._projected
        parts = matrix[own, : self.size], matrix[self.size : self.size + self.width, own].conj().T
        return float(np.linalg.norm(np.hstack(parts), 2))

    def _keep(self, kept: Ritz) -> None:
        self._tall.transform(self._basis[:, : self.size], kept.coordinates)
        self.size, self._sketched = len(kept.values), 0
        self._projected.fill(0)
        np.fill_diagonal(self._projected[: self.size, : self.size], kept.values)

    def restart(self, ritz: Ritz, count: int) -> None:
        """Shrink the basis to the first of all its Ritz pairs; the process goes on from there."""
        self._past_cycles.append((ritz.values, ritz.couplings, ritz.first_parts.copy()))
        self._keep(ritz.take(slice(count)))
        self._projected[count : count + self.width, :count] = ritz.couplings[:, :count]
        self._cycle_start = count
        self._set_next(self._next)

    def deflate(self, converged: Ritz) -> None:
        """Keep these pairs as if they were exact, and begin again from a fresh random block."""
        self._keep(converged)
        self._begin(gaussian_block(self._rng, self.length, self.width, self._basis.dtype))

    def hidden_part(self, ritz: Ritz, value: float) -> float:
        """Bound the part that an eigenvector with this value has in the latest random block.

        If Au = λu, each Ritz pair has uᴴv = uᴴ(Av − θv)/(λ − θ). That ties u's part in the first
        block of a cycle to its part in the next block, which is at most 1. Compare van Dorsselaer,
        Hochstenbach and van der Vorst (2000).
        """
        transfer = np.eye(self.width)
        latest = ritz.values, ritz.couplings, ritz.first_parts
        for values, couplings, first_parts in [*self._past_cycles, latest]:
            weighted = np.where(couplings == 0, 0, couplings / (value - values))
            transfer = weighted @ first_parts.conj().T @ transfer
        return float(np.linalg.norm(transfer, 2)) if np.isfinite(transfer).all() else np.inf
