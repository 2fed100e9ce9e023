"""A tile of a kernel matrix, and its products, by NumPy or by the compiled loop."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import sparse

from sketchla._types import FLOAT64, Array
from sketchla.kernels.fallback import falls_back
from sketchla.kernels.fused import aligned
from sketchla.kernels.pairwise.formula import MATERN_POLYNOMIALS, POWER, Formula, dense_sums
from sketchla.kernels.pairwise.sparse import sparse_sums

#: With more vectors it is quicker to store a tile and let BLAS multiply it.
MOST_FUSED_VECTORS = 32
#: The points that a strip meets stay in the first cache if they have few features, and else, up to
#: this many coordinates, in the second.
_STRIP_WIDTH, _CACHED_COORDINATES = 256, 1 << 15
_NOTHING = np.empty((0, 0))


class Pairwise(ABC):
    """Computes the entries for two blocks of points, in double precision."""

    @abstractmethod
    def tile(self, x: Any, y: Any) -> Array:
        """Return a new array in C order, with a row for each point of x."""

    def products(
        self, x: Any, y: Any, vectors: Array, mirrored: Array | None
    ) -> tuple[Array, Array | None]:
        """Return vectors·Tᵀ and mirrored·T for the tile T. Each vector is a row."""
        tile = self.tile(x, y)
        return vectors @ tile.T, None if mirrored is None else mirrored @ tile


class NamedPairwise(Pairwise):
    """A named kernel, by NumPy and SciPy."""

    def __init__(self, formula: Formula) -> None:
        self.formula = formula

    def tile(self, x: Any, y: Any) -> Array:
        sums = sparse_sums if sparse.issparse(x) or sparse.issparse(y) else dense_sums
        x, y = (points.astype(FLOAT64) * self.formula.unit for points in (x, y))
        return self.formula.finish(sums(self.formula.term, x, y))


def _padded(array: Array, rows: int = 1, columns: int = 1) -> Array:
    """Return an aligned copy, with zeros up to multiples of these sizes."""
    m, n = array.shape
    out = aligned(FLOAT64, m + -m % rows, n + -n % columns)
    out[:m, :n] = array
    return out


@falls_back
class CompiledPairwise(NamedPairwise):
    """A named kernel of dense points, by the compiled loop."""

    def tile(self, x: Any, y: Any) -> Array:
        out, formula = np.empty((len(x), len(y))), self.formula
        only_sums = Formula(formula.term, POWER, unit=formula.unit)
        _sweep(formula if formula.is_elementary else only_sums, x, y, out, (_NOTHING,) * 4)
        return out if formula.is_elementary else formula.finish(out)

    def products(
        self, x: Any, y: Any, vectors: Array, mirrored: Array | None
    ) -> tuple[Array, Array | None]:
        if len(vectors) > MOST_FUSED_VECTORS or not self.formula.is_elementary:
            return super().products(x, y, vectors, mirrored)
        from sketchla.kernels.pairwise.loops import HEIGHT, PANEL

        given = np.empty((0, len(x))) if mirrored is None else mirrored
        right, left = _padded(vectors, columns=PANEL), _padded(given, columns=HEIGHT)
        sums = np.zeros((len(right), left.shape[1]))
        mirrored_sums = aligned(FLOAT64, len(left), right.shape[1])
        _sweep(self.formula, x, y, _NOTHING, (right, sums, left, mirrored_sums))
        return sums[:, : len(x)], None if mirrored is None else mirrored_sums[:, : len(y)]


def _sweep(formula: Formula, x: Array, y: Array, out: Array, operands: tuple[Array, ...]) -> None:
    from sketchla.kernels.pairwise.loops import HEIGHT, PANEL, sweep

    features = x.shape[1]
    # The loop checks no bounds.
    assert y.shape[1] == features > 0
    x, y = _padded(x, HEIGHT), _padded(y, PANEL)
    x *= formula.unit
    panels = aligned(FLOAT64, len(y) // PANEL, features, PANEL)
    np.multiply(y.reshape(-1, PANEL, features).transpose(0, 2, 1), formula.unit, out=panels)
    width = min(_STRIP_WIDTH, PANEL * max(1, _CACHED_COORDINATES // (PANEL * features)))
    polynomial = MATERN_POLYNOMIALS.get(formula.order, (0.0, 0.0))
    numbers = formula.gain, formula.offset, formula.order, *polynomial
    strip = aligned(FLOAT64, HEIGHT, width)
    sweep(
        x, panels.reshape(-1, PANEL), formula.term, formula.profile, numbers, strip, out, operands
    )
