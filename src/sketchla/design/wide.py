"""A wide matrix, seen through its tall adjoint."""

from functools import partial
from typing import Any

import numpy as np

from sketchla._cached import cached
from sketchla._types import Array, DType, double
from sketchla.design.design import Design
from sketchla.design.model import Model, all_weights_zero, root_weights
from sketchla.kernels.block import Block
from sketchla.kernels.dense.block import as_block
from sketchla.rows import Rows, View, per_row


def _centre(pivot: int, vectors: Any, shares: Any, roots: Any, reflector: Any, others: Any) -> Any:
    # Subtracting one of its own entries first makes a constant vector exactly zero.
    centred = vectors - vectors[:, pivot, None]
    centred -= (centred @ shares)[:, None]
    centred *= roots
    return centred[:, others] - centred[:, pivot, None] * reflector


class Centring:
    """Weighted centring of vectors with one entry for each row of A.

    A centred vector is orthogonal to √w. A reflection turns that direction into one coordinate,
    which is dropped, so that centring adds no null vector.
    """

    def __init__(self, roots: Array) -> None:
        if not roots.any():
            raise all_weights_zero()
        self.roots = roots
        self.unit = roots / roots.max()
        self.unit /= np.linalg.norm(self.unit)
        self.pivot = int(roots.argmax())
        self._others = np.delete(self.unit, self.pivot)

    def means(self, vectors: Array) -> Array:
        """Return the weighted mean of each row of `vectors`."""
        first = vectors[:, self.pivot]
        means: Array = first + (vectors - first[:, None]) @ self.unit**2
        return means

    def apply(self, vectors: Block) -> Block:
        """Centre, weigh and shorten each row of `vectors`."""
        dtype, others = double(vectors.dtype), np.delete(np.arange(len(self.roots)), self.pivot)
        reflector = self._others / (1 + self.unit[self.pivot])
        constants = (self.unit**2).astype(dtype), self.roots, reflector, others
        return vectors.mapped(dtype, partial(_centre, self.pivot), *constants)

    def lengthen(self, columns: Array) -> Array:
        """Undo the reflection for each column."""
        along = self._others @ columns
        others = columns - np.outer(self._others, along / (1 + self.unit[self.pivot]))
        longer: Array = np.insert(others, self.pivot, -along, axis=0)
        return longer


def _adjoint_rows(
    dtype: DType, roots: Array | None, centring: Centring | None, block: Block
) -> Block:
    block = block.conj()
    if centring:
        return centring.apply(block)
    return block if roots is None else block.scaled(dtype, columns=roots)


def _row_norms(block: Block) -> Array:
    return block.row_norms()


class WideDesign:
    """The design T = (√W·centred A)ᴴ, whose columns are A's rows."""

    def __init__(self, model: Model) -> None:
        self.model, self.transposed, m = model, model.a.transposed(), model.a.shape[0]
        self.roots = root_weights(model.weights.read(0, m)) if model.weights else None
        self.centring = None
        if model.intercept:
            self.centring = Centring(np.ones(m) if self.roots is None else self.roots)
        #: T before any change of units.
        self.rows = self._adjoint(self.centring)
        # The rounding of A's columns is that of T's rows, which `factors.wide` allows for.
        self.design = Design.of(self.rows, model)._replace(rounding=None)

    def _adjoint(self, centring: Centring | None) -> Rows:
        rows, changes = self.transposed, centring is not None or self.roots is not None
        if not changes and rows.dtype.kind != "c":
            return rows
        dtype, centred = double(rows.dtype) if changes else rows.dtype, centring is not None
        build = partial(_adjoint_rows, dtype, self.roots, centring)
        return View(build, [rows], rows.shape[1] - centred, dtype, dense=centred)

    @cached
    def column_norms(self) -> Array:
        """The norms of A's columns, weighted and centred."""
        norms: Array = per_row(_row_norms, self.rows)
        return norms

    @cached
    def noise(self) -> Array | None:
        """The norm of each column's rounding as it was stored, unless the cutoff covers it."""
        if (rounding := self.model.rounding) is None:
            return None
        noise: Array = rounding * np.asarray(per_row(_row_norms, self._adjoint(None)))
        return noise

    def prepare(self, b: Array) -> Array:
        """Weigh and centre right-hand sides as A's columns are."""
        if self.centring:
            return self.centring.apply(as_block(b.T)).dense(b.dtype).T
        return b if self.roots is None else b * self.roots[:, None]
