"""Products of tall, narrow matrices in memory, such as a Krylov basis, by runs of rows."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from sketchla._types import Array, double
from sketchla.kernels.dense.basis import products_for

#: Few enough rows that a run of a block stays in cache, and that a float32 sum rounds little.
_RUN = 8192

#: share(work, spans, size) lists work(span) for each span; `size` is the bytes that all touch.
Share = Callable[[Callable[[slice], Any], Sequence[slice], int], list[Any]]


def one_by_one(work: Callable[[slice], Any], spans: Sequence[slice], _: int) -> list[Any]:
    """Do all the work on this thread."""
    return list(map(work, spans))


class TallProducts:
    """The runs are the same however they are shared, so the results are too."""

    def __init__(self, share: Share = one_by_one) -> None:
        self._share = share

    def by_runs(self, work: Callable[[slice], Any], *tall: Array) -> list[Any]:
        """List work(span) for the runs of rows of some matrices of one length."""
        length, width = len(tall[0]), max(matrix.shape[1] for matrix in tall)
        # An even number of runs suits two threads. Wide runs are longer, to keep their sums few.
        runs = 2 * -(-length // (2 * max(_RUN, 8 * width))) if length > _RUN // 4 else 1
        spans = [slice(length * i // runs, length * (i + 1) // runs) for i in range(runs)]
        return self._share(work, spans, sum(matrix.nbytes for matrix in tall))

    def inner(self, a: Array, b: Array) -> Array:
        """Return aᴴb, adding the runs in double precision."""
        products = products_for(b, a)
        parts = self.by_runs(lambda span: products.inner(a[span], b[span]), a, b)
        return sum(parts[1:], parts[0].astype(double(a.dtype))).conj()  # type: ignore[no-any-return]

    def copy(self, a: Array, out: Array) -> None:
        """out[...] = a."""
        self.by_runs(lambda span: np.copyto(out[span], a[span]), a, out)

    def subtract(self, block: Array, basis: Array, weights: Array) -> None:
        """block −= basis·weights, for a block in C order."""
        negated, products = (-weights).astype(block.dtype), products_for(block, basis)
        self.by_runs(lambda span: products.add(block[span], basis[span], negated), basis)

    def times(self, a: Array, weights: Array, order: Literal["C", "F"] = "C") -> Array:
        """Return a·weights in a's type."""
        out = np.empty((len(a), weights.shape[1]), a.dtype, order)
        weights = weights.astype(a.dtype)
        self.by_runs(lambda span: np.matmul(a[span], weights, out=out[span]), a, out)
        return out

    def transform(self, a: Array, weights: Array) -> Array:
        """Overwrite a's first columns with a·weights, and return them."""
        out, weights = a[:, : weights.shape[1]], weights.astype(a.dtype)
        products = products_for(a, a)
        self.by_runs(lambda span: products.rotate(a[span], weights), a, out)
        return out
