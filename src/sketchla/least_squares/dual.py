"""A first solution of a wide ridge problem, as x = Aᴴy with (AAᴴ + ridge·I)·y = b.

Its vectors are as long as b, not as x, so a step costs a fraction of one on x. The iteration on x
then checks the result, and finishes it if need be.
"""

import numpy as np

from sketchla._types import Array
from sketchla.kernels.block import Block, squared_norms
from sketchla.kernels.small import adjoint_product
from sketchla.least_squares.refinement import conjugate_gradients
from sketchla.rows import in_memory
from sketchla.rows.summaries import adjoint_times
from sketchla.subspace.design import Design, Ranged
from sketchla.subspace.model import Model

#: A ridge below this share of A's squares barely holds x down along the null space: an error there
#: would escape every check.
FAINT_RIDGE = 1e-8


class _Dual:
    """The operator on conj(y), and its diagonal preconditioner. An intercept keeps y off √w."""

    def __init__(self, design: Design, whole: Block, squares: Array, ridge: float) -> None:
        (m, n), rows = whole.shape, in_memory(whole.columns_as_rows(), design.rows.name)
        self.transposed, self.ridge = Design(rows, Model(rows)), ridge
        self.scales, self.ones = (squares[:, None] + ridge) ** -0.5, np.zeros((m, 0))
        if design.has_ones:
            ones = whole.columns(np.array([n - 1])).dense(design.dtype)
            self.ones = ones / np.sqrt(squared_norms(ones))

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
    if (
        not (model.ridge and n > 2 * m and design.rows.is_sparse and in_range)
        or design.rows.is_dear
    ):
        return None
    whole = features = design.rows.read(0, m)
    if design.has_ones:
        features = whole.scaled(design.dtype, columns=np.arange(n) < n - 1)
    squares = features.row_squares()
    if not model.ridge > FAINT_RIDGE * squares.max():
        return None
    dual = _Dual(design, whole, squares, model.ridge)
    y = conjugate_gradients(
        dual.product,
        dual,
        dual.centred(dual.centred(b.rows.dense(design.dtype).conj())),
        lambda *_: np.zeros(1, bool),
        reduction=1e-15,
        steps=steps // 2,
    )
    x = adjoint_times(design.rows, y.conj())
    x[n - design.has_ones :] = 0
    return x
