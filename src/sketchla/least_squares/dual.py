"""A first solution of a wide ridge problem, as x = Aᴴy with (AAᴴ + ridge·I)·y = b.

Its vectors are as long as b, not as x, so a step costs a fraction of one on x. Nothing here is
trusted: the iteration on x checks the result, and finishes it if need be.
"""

import numpy as np

from sketchla._types import Array
from sketchla.kernels.block import squared_norms
from sketchla.kernels.sparse import SparseBlock
from sketchla.least_squares.refinement import conjugate_gradients
from sketchla.least_squares.wide import adjoint_times
from sketchla.rows import in_memory
from sketchla.subspace.design import Design, Ranged
from sketchla.subspace.model import Model
from sketchla.subspace.whitener import adjoint_product


class _Dual:
    """The operator on conj(y), and its diagonal preconditioner. An intercept keeps y off √w."""

    def __init__(self, design: Design, whole: SparseBlock, ridge: float) -> None:
        (m, n), rows = whole.shape, in_memory(whole.columns_as_rows(), design.rows.name)
        self.transposed, self.ridge = Design(rows, Model(rows)), ridge
        self.squares, self.ones = whole.row_squares(), np.zeros((m, 0), design.dtype)
        if design.has_ones:
            ones = whole.columns(np.array([n - 1])).dense(design.dtype)
            self.squares = np.maximum(self.squares - squared_norms(ones.T), 0)
            self.ones = ones / np.sqrt(squared_norms(ones))
        self.scales = (self.squares[:, None] + ridge) ** -0.5

    def centred(self, y: Array) -> Array:
        return y - self.ones * adjoint_product(self.ones, y) if self.ones.size else y

    def whiten(self, g: Array) -> Array:
        whitened: Array = self.centred(g) * self.scales
        return whitened

    def unwhiten(self, y: Array) -> Array:
        return self.centred(y * self.scales)

    def product(self, y: Array) -> tuple[Array, Array]:
        negated, squares, _ = self.transposed.residual(y)
        return self.centred(self.ridge * y - negated), squares + self.ridge * squared_norms(y)


def dual_start(model: Model, design: Design, b: Ranged, steps: int) -> Array | None:
    """Return x with a zero intercept, or None where this way does not suit."""
    m, n = design.rows.shape
    in_range = (design.units == 1).all() and (b.units == 1).all()
    if not (model.ridge and n > 2 * m and design.rows.is_sparse and in_range):
        return None
    whole = None if design.rows.is_dear else design.rows.read(0, m)
    if not isinstance(whole, SparseBlock):
        return None
    dual = _Dual(design, whole, model.ridge)
    # Under a tiny ridge y can be huge, and its rounding would stay in x.
    if not model.ridge > 1e-8 * dual.squares.max():
        return None
    y = conjugate_gradients(
        dual.product,
        dual,
        dual.centred(dual.centred(b.rows.read(0, m).dense(design.dtype).conj())),
        lambda *_: np.zeros(1, bool),
        reduction=1e-15,
        steps=steps // 2,
    )
    x = adjoint_times(design.rows, y.conj())
    x[n - design.has_ones :] = 0
    return x
