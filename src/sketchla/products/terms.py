"""A product as a sum of terms: row j of `left`, as a column, times row j of `right`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from sketchla._checks import overflow, require_memory
from sketchla._types import EPS32, Array, DType, MatrixLike, double, is_single
from sketchla.kernels import blas
from sketchla.kernels.block import Block, times_power_of_two
from sketchla.kernels.dense import tiles
from sketchla.rows import Rows, accumulate, as_rows, deliver, in_memory, per_row
from sketchla.rows.summaries import column_norms, pair_flops, scale_columns, why_not_finite


@dataclass(slots=True)
class Sizes:
    """The norms of the terms' two factors, and their products as `relative`·2^`exponent`."""

    left: Array
    right: Array
    relative: Array
    exponent: int

    @classmethod
    def of(cls, left: Array, right: Array) -> Self:
        """Multiply the norms without leaving the floating-point range."""
        relative = left * right
        largest = relative.max(initial=0)
        if 1e-200 < largest < 1e200:
            exponent = int(np.frexp(largest)[1])
            relative *= 2.0**-exponent
            return cls(left, right, relative, exponent)
        left, right = np.asarray(left), np.asarray(right)
        (left_digits, left_power), (right_digits, right_power) = np.frexp(left), np.frexp(right)
        digits, powers = left_digits * right_digits, left_power + right_power
        exponent = int(powers[digits > 0].max()) if digits.any() else 0
        return cls(left, right, np.ldexp(digits, powers - exponent), exponent)

    def take(self, indices: Array) -> Self:
        """Return those of some terms, on the host."""
        left, right, relative = (
            np.asarray(part[indices]) for part in (self.left, self.right, self.relative)
        )
        return type(self)(left, right, relative, self.exponent)


def frobenius(matrix: Array) -> float:
    """Return the Frobenius norm, added up in double precision."""
    return float(np.sqrt(in_memory(matrix.ravel(order="K")[None]).read(0, 1).row_squares()[0]))


def _norms(rough: bool, *blocks: Block) -> Array:
    return np.stack([block.rough_row_norms() if rough else block.row_norms() for block in blocks]).T


def _add_cross(sums: list[Array], _: int, left: Block, right: Block) -> None:
    left.add_cross(sums[0], right)


def _add_gram(sums: list[Array], _: int, block: Block) -> None:
    block.add_gram(sums[0], sums[0].dtype)


@dataclass(slots=True)
class Terms:
    """leftᵀ·right for two sources, or XᴴX for one."""

    sources: tuple[Rows, ...]

    @property
    def is_gram(self) -> bool:
        """Whether there is one source, which is conjugated on the left."""
        return len(self.sources) == 1

    @property
    def is_sparse(self) -> bool:
        """Whether any source is."""
        return any(rows.is_sparse for rows in self.sources)

    @property
    def is_at_hand(self) -> bool:
        """Whether all are dense and in the host's memory, so that a few terms cost little."""
        return not any(
            rows.is_sparse or rows.slow_to_read or rows.on_device for rows in self.sources
        )

    @property
    def count(self) -> int:
        """How many terms there are."""
        return self.sources[0].shape[0]

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the product, with vectors as matrices."""
        return self.sources[0].shape[1], self.sources[-1].shape[1]

    @property
    def dtype(self) -> DType:
        """The type of the product."""
        return np.promote_types(self.sources[0].dtype, self.sources[-1].dtype)

    @property
    def flops(self) -> float:
        """The work for one term, in operations at the speed of BLAS."""
        return pair_flops(self.sources[0], self.sources[-1]) / (1 + self.is_gram)

    def scan(self, *, rough: bool = False) -> Sizes:
        """Measure every term in one pass, refusing NaN and infinity.

        `rough` sizes may differ from one device to another in single precision's last digits.
        """
        return self.sizes_from(per_row(partial(_norms, rough), *self.sources, least_rows=8192).T)

    def sizes_from(self, norms: Sequence[Array]) -> Sizes:
        """Return the sizes, given the row norms of each source, refusing NaN and infinity."""
        for rows, own in zip(self.sources, norms, strict=True):
            if not own.max(initial=0) < np.inf:
                raise why_not_finite(f"a norm in {rows.name}", rows)
        return Sizes.of(norms[0], norms[-1])

    def add_up(self, dtype: DType) -> Array:
        """Return the sum of all terms, computed in at least `dtype` and unchecked."""
        hints: dict[str, Any] = {"row_flops": self.flops, "least_rows": 4096}
        tiled = self.is_gram and self.shape[0] in tiles.GRAM_COLUMNS
        hints["uses_blas"] = not (self.is_sparse or tiled)
        # Sparse terms are added one by one, which single precision cannot bear.
        dtype = double(dtype) if self.is_sparse else dtype
        layouts = [(self.shape, dtype)]
        if not self.is_gram:
            return accumulate(_add_cross, layouts, *self.sources, **hints)[0]
        return blas.mirror(accumulate(_add_gram, layouts, *self.sources, order="F", **hints)[0])

    def exact(self, sizes: Sizes | None, rtol: float) -> Array:
        """Return the sum of all terms, with rounding below `rtol`. It shows any NaN in them."""
        # A dense product shows every NaN, but a sparse operand can skip the other's rows.
        if sizes is None and (self.is_sparse or 0 in self.shape):
            sizes = self.scan()
        # At worst, rounding in single precision grows with each term, or each panel that BLAS adds.
        growth = 2e-5 + self.count * (8e-9 if min(self.shape) == 1 else 3e-11)
        value = self.add_up(self.dtype if growth < rtol else double(self.dtype))
        if sizes and is_single(value.dtype):
            whole = np.ldexp(sizes.relative.sum(), sizes.exponent)
            if 8 * EPS32 * whole > rtol * frobenius(value):
                value = self.add_up(double(self.dtype))
        return value


class Operands:
    """The user's operands as terms, and the way from the terms' product back to the user's."""

    def __init__(self, *sources: Rows) -> None:
        self.terms = Terms(sources)
        self.dtype = self.terms.dtype
        self._given = sources
        self._factors: list[Array] | None = None
        m, p = self.terms.shape
        require_memory(2 * m * p * self.dtype.itemsize, f"the {m:,}×{p:,} product", "split it up")

    @classmethod
    def of(cls, A: MatrixLike, B: MatrixLike) -> Self:
        """Convert the operands of A @ B."""
        a, b = as_rows(A, "A"), as_rows(B, "B")
        left = a if a.is_vector else a.transposed()
        if left.shape[0] != b.shape[0]:
            raise ValueError(
                f"A has {left.shape[0]} columns and B has {b.shape[0]} rows; A @ B needs them equal"
            )
        if left.on_device != b.on_device and (left.is_sparse or b.is_sparse):
            raise TypeError(
                "a sparse array can be multiplied only with a float32 or float64 CPU tensor"
            )
        return cls(left, b)

    def balance(self) -> None:
        """Scale A's rows and B's columns to unit norm."""
        self._factors = [column_norms(rows) for rows in self._given]
        for norms in self._factors:
            norms[norms < 1e-300] = 1
        scaled = map(scale_columns, self._given, [1 / norms for norms in self._factors])
        self.terms = Terms(tuple(scaled))

    def presenter(self) -> "Presenter":
        """Return the part of this object that a result needs, without the data."""
        first, last = self._given[0], self._given[-1]
        device = first.device if last.device is None or first.on_device else last.device
        index = (0 if first.is_vector else slice(None), 0 if last.is_vector else slice(None))
        return Presenter(self._factors, index, device)


@dataclass(slots=True)
class Presenter:
    """Turns a matrix shaped like the terms' product into what the user expects."""

    factors: list[Array] | None
    index: tuple[Any, Any]
    device: Any

    def __call__(self, value: Array, dtype: DType, exponent: Array | int = 0) -> Any:
        if self.factors:
            (left, left_power), (right, right_power) = map(np.frexp, (self.factors * 2)[:2])
            value = value * left[:, None] * right
            exponent = exponent + left_power[:, None] + right_power
        # Entries of a sample's sum are of modest size, so a modest exponent cannot overflow them.
        safe = isinstance(exponent, int) and 0 < abs(exponent) < 60
        if np.any(exponent):
            value = times_power_of_two(value, exponent)
        value = value.astype(dtype, copy=False)
        if not (safe or np.isfinite(value).all()):
            raise overflow("the product")
        return deliver(value, self.device)[self.index]
