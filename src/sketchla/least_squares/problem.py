"""The two sides of a problem, each in the forms that its solvers ask for."""

from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from sketchla._cached import cached
from sketchla._types import COMPLEX128, FLOAT64, Array, DType, MatrixLike, double
from sketchla.design.design import Design, with_norms
from sketchla.design.model import Model
from sketchla.design.plan import needs_dense_copy
from sketchla.design.tall import tall_design, target_design
from sketchla.design.wide import WideDesign
from sketchla.kernels.block import Block
from sketchla.kernels.dense.block import as_block
from sketchla.rows import Rows, View, as_rows, require_aligned
from sketchla.rows.stacked import StackedRows


class Problem:
    """A model and its designs, which are made when a method first needs them."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @cached
    def tall(self) -> Design:
        """The design whose columns are A's."""
        return tall_design(self.model)

    @cached
    def measured(self) -> Design:
        """The same with its norms, for methods whose first pass would not find them."""
        return with_norms(self.tall)

    @cached
    def wide(self) -> WideDesign:
        """The design whose columns are A's rows."""
        return WideDesign(self.model)


def read_targets(b: MatrixLike, model: Model) -> Rows:
    """Convert and check the right-hand sides."""
    targets, rows = as_rows(b, "b"), model.a.shape[0]
    if targets.shape[0] != rows:
        raise ValueError(
            f"b has {targets.shape[0]} rows and A has {rows}; give one row of b for each row of A"
        )
    require_aligned(model.a, targets, model.weights)
    model.require_weighable(targets)
    return targets


def _dense(split: bool, b: Block) -> Block:
    values = b.entries_of(b, double(b.dtype))
    return as_block(np.ascontiguousarray(values).view(FLOAT64) if split else values)


class Targets:
    """Right-hand sides. If A is real, each complex one is solved as two real ones, side by side."""

    #: A backward error that will do for an iteration, and the x from which it starts.
    rtol = 0.0
    start: Array | None = None
    #: The right-hand sides of a penalty's rows, if the problem has such rows.
    below: Array | None = None

    def __init__(self, b: Rows, model: Model, dtype: DType | None = None) -> None:
        self.given, self.model = b, model
        #: The type of the solution, which sets the accuracy.
        self.dtype = np.promote_types(model.a.dtype, b.dtype) if dtype is None else dtype
        self.is_split = b.dtype.kind == "c" and model.a.dtype.kind != "c"
        #: As in `Model`.
        self.offsets = None
        if model.intercept:
            b, self.offsets = b.without_large_offsets(model.weights)
        if self.is_split or needs_dense_copy(b):
            columns = b.shape[1] * (1 + self.is_split)
            dtype = FLOAT64 if self.is_split else double(b.dtype)
            b = View(partial(_dense, self.is_split), [b], columns, dtype, dense=True)
        self.rows = b

    @cached
    def design(self) -> Design:
        """The right-hand sides, weighted and centred, above those of a penalty's rows."""
        design = target_design(self.model, self.rows)
        if self.below is None:
            return design
        return design._replace(rows=StackedRows(design.rows, self.below))

    def split(self, values: Array) -> Array:
        """Split an array in double precision whose last axis runs over the right-hand sides."""
        return np.ascontiguousarray(values).view(FLOAT64) if self.is_split else values

    def joined(self, values: Array) -> Array:
        """Undo the split in an array whose last axis runs over the right-hand sides."""
        return np.ascontiguousarray(values).view(COMPLEX128) if self.is_split else values

    def joined_norms(self, norms: Array) -> Array:
        """Undo the split in norms."""
        return np.hypot(norms[..., ::2], norms[..., 1::2]) if self.is_split else norms


class Solution(NamedTuple):
    """What a solver found, in double precision, with one column for each of `Targets.rows`."""

    x: Array
    intercept: Array
    residual_norms: Array
    #: The backward error after each round of refinement.
    history: list[float]
    #: x and below it the intercept of the centred problem, if that is the one that was solved.
    centred: Array | None = None


class Solver(Protocol):
    """What a method has prepared for a problem. Solving changes nothing in it."""

    @property
    def method(self) -> str:
        """The public name of the method."""

    @property
    def rank(self) -> int | None:
        """The rank without a ridge, or None if the method cannot tell."""

    @property
    def cond(self) -> float | None:
        """The condition, or None likewise."""

    def solve(self, targets: Targets) -> Solution:
        """Solve to the accuracy of the targets' type, or raise `Unsuitable`."""
