"""Sources of row blocks: what all have in common, and the matrices in memory."""

import contextlib
import copy
import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from sketchla._types import Array, DType
from sketchla.kernels.blas import has_contiguous_rows
from sketchla.kernels.block import Block
from sketchla.kernels.dense.block import DenseBlock, as_block
from sketchla.kernels.dense.compiled import CompiledDenseBlock
from sketchla.kernels.sparse.block import SparseBlock
from sketchla.kernels.sparse.compiled import CompiledSparseBlock
from sketchla.rows.casts import cast_remainders, is_wide_integer, stored_rounding, working_dtype
from sketchla.rows.csr import canonical_csr, plain_csr
from sketchla.rows.labels import Labels

#: Sizes from which compiled loops repay the half second that loading Numba takes.
COMPILE_FROM = 1_000_000
COMPILE_SPARSE_FROM = 100_000
#: That is over many calls. On 16 million entries, one dense solve gains 0.03 s and waits 0.3 s.
_ONE_CALL_FACTOR = 32


@contextlib.contextmanager
def only_call() -> Iterator[None]:
    """Load the compiled loops only for dense input on which this process's one call repays it."""
    global COMPILE_FROM
    before, COMPILE_FROM = COMPILE_FROM, COMPILE_FROM * _ONE_CALL_FACTOR
    try:
        yield
    finally:
        COMPILE_FROM = before


def deliver(result: Array, device: Any) -> Any:
    """Return a result in the user's kind of array: a tensor on the input's device, if it had one.

    A result that `per_row` left on Dask stays there.
    """
    if hasattr(result, "dask"):
        return result
    if device is None:
        return np.asarray(result)
    from sketchla.kernels.device.array import to_device

    return to_device(result, device)


class Rows(ABC):
    """A matrix that can be read one run of rows at a time.

    A new kind of storage implements `read` and `transposed`; no algorithm needs to know of it.
    """

    #: The argument that error messages blame.
    name: str
    shape: tuple[int, int]
    dtype: DType
    #: Whether the user gave one dimension, which became a single column.
    is_vector = False
    is_sparse = False
    #: Whether a pass costs much more than a read of memory.
    slow_to_read = False
    #: Whether passes run as Dask tasks.
    is_distributed = False
    #: Whether blocks are read on another thread while the one before is being used.
    reads_ahead = False
    #: Whether blocks are views, so that a long one costs no memory.
    is_zero_copy = False
    #: Whether this is a view whose shift and weights the kernels apply as they load the entries.
    is_adjusted_on_load = False
    #: The PyTorch device on which results belong, if any.
    device: Any = None
    #: Whether the primitives run on that device rather than on the processor's threads.
    on_device = False
    #: Whether that device is other than the CPU, so that other costs apply.
    on_gpu = False
    #: Blocks start at multiples of this many rows.
    chunk_rows = 1
    #: Whether this is the transpose of what the user gave.
    flipped = False
    #: The labels of the rows and of the columns.
    labels = Labels(), Labels()
    #: Whether float64 may round the integers in a column: for all of them, or for each.
    wide_integers: bool | Array = False
    #: The `rounding` of all columns or of each, where that is not the working type's.
    stored_eps: float | Array | None = None
    #: Whether blocks hold what the cast to the working type drops, instead of what it keeps.
    reads_remainders = False

    @abstractmethod
    def read(self, start: int, stop: int) -> Block:
        """Return rows start to stop. Several threads may call this at once."""

    def dense(self, dtype: DType) -> Array:
        """Return all the entries as one array, which may share memory with the input."""
        return self.read(0, self.shape[0]).dense(dtype)

    def transposed(self) -> "Rows":
        """Return the transpose, without conjugating. Only what users hand in needs it."""
        raise NotImplementedError

    @property
    def transposed_share(self) -> float:
        """The share of the entries that must be in memory at once to read any of the transpose."""
        return 0.0

    @property
    def entries(self) -> int:
        """How many entries are stored, or an estimate of that."""
        return self.shape[0] * self.shape[1]

    @property
    def rounding(self) -> Array:
        """The relative rounding of each column as stored; integers count as float64."""
        eps = stored_rounding(self.dtype) if self.stored_eps is None else self.stored_eps
        return np.full(self.shape[1], eps)

    def without_large_offsets(self, weights: "Rows | None" = None) -> tuple["Rows", Array | None]:
        """Subtract an offset from each integer column that is too large for float64, exactly.

        Returns the new source and the offsets, which are zero for other columns, or this source
        and None. Given the rows' weights, the offsets suit the rows that count.
        """
        if self.wide_integers is False or 0 in self.shape:
            return self, None
        from sketchla.rows.offsets import without_large_offsets

        return without_large_offsets(self, weights)

    def remainders(self) -> "Rows":
        """Return what the cast drops from each entry of a source that has `wide_integers`."""
        rows = copy.copy(self)
        rows.reads_remainders = True
        return rows

    @property
    def is_large(self) -> bool:
        """Whether the compiled loops are worth loading."""
        return self.entries >= (COMPILE_SPARSE_FROM if self.is_sparse else COMPILE_FROM)

    def is_safe_to_read(self) -> bool:
        """Tell whether a read would at worst raise, some time after the user's call."""
        return True

    def cuts(self) -> Sequence[int] | Array:
        """Return rows that must start a block, so that a crowded stretch is not read at once."""
        return ()

    def leaves(self) -> tuple["Rows", ...]:
        """Return the stored matrices behind this one."""
        return (self,)

    def replacing(self, substitute: Callable[["Rows"], "Rows"]) -> "Rows":
        """Return this source with other leaves."""
        return substitute(self)

    def for_sums(self) -> "Rows":
        """Return a source that serves for sums of rows alone, if that is cheaper to prepare."""
        return self

    def take(self, rows: Array) -> Block:
        """Read chosen rows of a source that is not `slow_to_read`."""
        raise NotImplementedError

    def deliver_per_row(self, result: Any) -> Any:
        """Return a result with an entry or a row for each row; for Dask input, as a Dask array."""
        return deliver(result, self.device)

    def block_of(self, data: Any) -> Block:
        """Wrap rows that were read as a NumPy array or as a canonical CSR array."""
        return self._wrapped(cast_remainders(data) if self.reads_remainders else data)

    def _wrapped(self, data: Any) -> Block:
        if not isinstance(data, np.ndarray):
            kind = CompiledSparseBlock if self.is_large else SparseBlock
            return kind(data.astype(self.dtype, copy=False))
        if data.dtype != self.dtype or not data.flags.aligned:
            data = data.astype(self.dtype)
        return CompiledDenseBlock(data) if self.is_large else DenseBlock(data)

    def _stored_as(self, dtype: DType) -> None:
        """Note the type of the stored entries, and choose the working type."""
        self.dtype = working_dtype(dtype, self.name)
        self.stored_eps, self.wide_integers = stored_rounding(dtype), is_wide_integer(dtype)

    def _flipped(self) -> Self:
        flipped = copy.copy(self)
        flipped.shape, flipped.is_vector = self.shape[::-1], False
        flipped.flipped, flipped.labels = not self.flipped, self.labels[::-1]
        if isinstance(self.stored_eps, np.ndarray):
            flipped.stored_eps = float(self.stored_eps.max(initial=0))
        if isinstance(self.wide_integers, np.ndarray):
            flipped.wide_integers = bool(self.wide_integers.any())
        return flipped


class ArrayRows(Rows):
    """A NumPy array or a memory map. Other types than the working one are cast block by block."""

    #: What the cast dropped, if the array was made from integers that it could not hold.
    dropped: Array | None = None

    def __init__(self, array: Array, name: str) -> None:
        self.array, self.name, self.shape = array, name, array.shape
        self._stored_as(array.dtype)
        self.is_zero_copy = (
            self.dtype == array.dtype
            and array.flags.aligned
            and (array.flags.forc or has_contiguous_rows(array) or has_contiguous_rows(array.T))
        )

    def read(self, start: int, stop: int) -> Block:
        return self.block_of(self.array[start:stop])

    def take(self, rows: Array) -> Block:
        return self.block_of(DenseBlock(self.array).take(rows).data)

    def is_safe_to_read(self) -> bool:
        # Reading a map that was closed, or whose file has shrunk, kills the process.
        owner: Any = self.array
        while getattr(owner, "base", None) is not None and not isinstance(owner.base, mmap.mmap):
            owner = owner.base
        if not isinstance(mapped := getattr(owner, "base", None), mmap.mmap):
            return True
        return not mapped.closed and (
            not isinstance(owner, np.memmap) or mapped.size() >= owner.offset + owner.nbytes
        )

    def remainders(self) -> Rows:
        return super().remainders() if self.dropped is None else ArrayRows(self.dropped, self.name)

    def transposed(self) -> Rows:
        flipped = self._flipped()
        flipped.array = self.array.T
        flipped.dropped = None if self.dropped is None else self.dropped.T
        return flipped


class SparseRows(Rows):
    """A SciPy sparse matrix, converted to CSR when it is first needed."""

    is_sparse = True
    is_zero_copy = True

    def __init__(self, matrix: Any, name: str) -> None:
        self.matrix, self.name, self.shape = matrix, name, matrix.shape
        self._stored_as(matrix.dtype)
        self._entries = int(matrix.nnz)
        self._whole: Block | None = None

    @property
    def entries(self) -> int:
        return self._entries

    def leaves(self) -> tuple[Rows, ...]:
        # Every pass asks for the leaves first, so threads find the conversion done.
        self._converted()
        return (self,)

    def for_sums(self) -> Rows:
        # Duplicate entries add up by themselves, so the search for them can be spared.
        if self._whole is None and self.matrix.format == "csr" and self.matrix.dtype == self.dtype:
            return BlockRows(self.block_of(plain_csr(self.matrix)), self.name)
        return self

    def _converted(self) -> Block:
        if self._whole is None:
            self._whole = self.block_of(canonical_csr(self.matrix, self.dtype))
        return self._whole

    def read(self, start: int, stop: int) -> Block:
        whole = self._converted()
        return whole if stop - start == self.shape[0] else whole.take(slice(start, stop))

    def take(self, rows: Array) -> Block:
        return self._converted().take(rows)

    def remainders(self) -> Rows:
        return SparseRows(cast_remainders(self.matrix), self.name)

    def transposed(self) -> Rows:
        flipped = self._flipped()
        flipped.matrix, flipped._whole = self.matrix.T, None
        return flipped


class BlockRows(Rows):
    """One block that is already in its working form: a sample, or a tensor on a device."""

    is_zero_copy = True

    def __init__(self, block: Block, name: str) -> None:
        self.block, self.name, self.shape, self.dtype = block, name, block.shape, block.dtype
        self.is_sparse = isinstance(block, SparseBlock)
        self.on_device = not (self.is_sparse or isinstance(block, DenseBlock))
        self.on_gpu = self.on_device and block.data.device.type != "cpu"

    @property
    def entries(self) -> int:
        return int(self.block.data.nnz) if self.is_sparse else super().entries

    def read(self, start: int, stop: int) -> Block:
        return self.block.take(slice(start, stop))

    def take(self, rows: Array) -> Block:
        return self.block.take(rows)

    def remainders(self) -> Rows:
        rows = copy.copy(self)
        rows.block = type(self.block)(cast_remainders(self.block.data))  # type: ignore[call-arg]
        return rows

    def transposed(self) -> Rows:
        if self.is_sparse:
            return SparseRows(self.block.data.T, self.name)
        flipped = self._flipped()
        flipped.block = type(self.block)(self.block.data.T)  # type: ignore[call-arg]
        return flipped


def in_memory(data: Block | Array, name: str = "a working matrix") -> Rows:
    """Make a source of a block or a two-dimensional array that the library computed."""
    if isinstance(data, np.ndarray):
        return ArrayRows(data, name)
    return BlockRows(data if isinstance(data, Block) else as_block(data), name)
