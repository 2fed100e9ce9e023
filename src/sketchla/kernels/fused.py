"""The operands of the one loop that multiplies a real block by several vectors.

The loop computes Y = B + A·V, and then AᵀW·Y while the rows of A are still in cache. Leaving out B,
V or the second product makes it A·V, Aᵀ·B, AᵀWA·V or a least-squares residual. Dense and sparse
blocks each have their version; both keep a row of vectors in whole cache lines, one SIMD register
to a line.
"""

import math
from typing import NamedTuple

import numpy as np

from sketchla._types import FLOAT64, Array, DType

LINE_BYTES = 64
#: Beyond about this many vectors the loop has no advantage over BLAS or SciPy. They fill whole
#: register tiles in either precision.
MOST_VECTORS = 240
#: The dense loop writes whole tiles of eight rows, and the sparse one keeps one more sum.
_SPARE_ROWS = 8


class Operands(NamedTuple):
    """What the loop reads and fills. An array without rows is left out of the computation."""

    #: V and B.
    vectors: Array
    targets: Array
    #: The diagonal of W.
    weights: Array
    #: Receives Y. It may be some columns of a wider array.
    images: Array
    #: AᵀW·Y is sums + recent, of which `recent` holds the latest terms and what rounding has lost.
    sums: Array
    recent: Array
    #: One row, for the squared column norms of √W·Y.
    squares: Array


def aligned(dtype: DType, *shape: int, zeroed: bool = True) -> Array:
    """Return a new array that starts on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    raw = (np.zeros if zeroed else np.empty)(size + LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % LINE_BYTES)


def line_groups(k: int, dtype: DType, most: int) -> tuple[int, int]:
    """Cut k numbers into equal groups of at most `most` lines; return the lines and the groups."""
    needed = -(-k * dtype.itemsize // LINE_BYTES)
    # A group costs about as much as half a line more.
    lines = min(range(1, most + 1), key=lambda size: -(-needed // size) * (size + 0.5))
    return lines, -(-needed // lines)


def padded(vectors: Array, width: int) -> Array:
    """Return the vectors in aligned rows of this width, which they may be in already."""
    if vectors.shape[1] == width and vectors.flags.carray and not vectors.ctypes.data % LINE_BYTES:
        return vectors
    wide = aligned(vectors.dtype, len(vectors), width, zeroed=vectors.shape[1] < width)
    wide[:, : vectors.shape[1]] = vectors
    return wide


def operands(
    shape: tuple[int, int],
    width: int,
    vectors: Array | None,
    targets: Array | None,
    weights: Array | None,
    adjoint: bool,
    images: Array | None = None,
) -> Operands:
    """Prepare a loop over a block of this shape that gives AᵀW·Y if `adjoint`, and else Y.

    Given `images`, whose rows are contiguous, it stores Y there in either case.
    """
    (m, n), given = shape, leading(vectors, targets)
    k, dtype = given.shape[1], given.dtype
    # The loop checks no bounds.
    assert vectors is None or len(vectors) == n
    assert targets is None or targets.shape == (m, k)
    assert images is None or (images.shape, images.dtype) == ((m, k), dtype)
    nothing = np.empty((0, k), dtype)
    if images is None:
        images = nothing if adjoint else np.empty((m, k), dtype)
    sums, recent = aligned(dtype, 2, (n + _SPARE_ROWS) * adjoint, width)
    return Operands(
        padded(nothing if vectors is None else vectors, width),
        frozen(nothing if targets is None else targets, dtype),
        frozen(np.empty(0) if weights is None else weights, FLOAT64),
        images,
        sums,
        recent,
        np.zeros((1, width)),
    )


def leading(vectors: Array | None, targets: Array | None) -> Array:
    """Return V, or else B: the operand whose type and width the results have."""
    given = targets if vectors is None else vectors
    assert given is not None
    return given


def results(given: Operands, n: int, out: Array | None = None) -> tuple[Array, Array]:
    """Return the first n rows of AᵀW·Y, or else Y, and the squares, after the loop has run.

    Given `out`, the sums go there.
    """
    k = given.images.shape[1]
    if not len(given.sums):
        return given.images, given.squares[0, :k]
    sums, recent = given.sums[:n, :k], given.recent[:n, :k]
    return np.add(sums, recent, out=sums if out is None else out), given.squares[0, :k]


def frozen(array: Array, dtype: DType) -> Array:
    """Return a contiguous read-only array, so that one compiled version serves all input."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view
