"""Sources of row blocks: matrices in memory, and views computed from other sources."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse

from sketchla._types import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, Array, DType
from sketchla.kernels.blas import has_contiguous_rows
from sketchla.kernels.block import Block
from sketchla.kernels.dense.block import CompiledDenseBlock, DenseBlock, as_block
from sketchla.kernels.sparse.block import CompiledSparseBlock, SparseBlock

#: Sizes from which compiled loops repay the half second that loading Numba takes.
COMPILE_FROM = 1_000_000
COMPILE_SPARSE_FROM = 100_000


def working_dtype(dtype: DType, name: str) -> DType:
    """Return the native floating type in which entries of this type are used."""
    if dtype.kind == "c":
        return COMPLEX64 if dtype.itemsize == 8 else COMPLEX128
    if dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold numbers, not {dtype}; convert or encode it first")
    return FLOAT32 if dtype.kind == "f" and dtype.itemsize <= 4 else FLOAT64


def deliver(result: Array, device: Any) -> Any:
    """Return a result as it is, or as a tensor if the input was one."""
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
    #: The PyTorch device on which results belong, if any.
    device: Any = None
    #: Whether the primitives run on that device rather than on the processor's threads.
    on_device = False
    #: Whether that device is other than the CPU, so that other costs apply.
    on_gpu = False
    #: Blocks start at multiples of this many rows.
    chunk_rows = 1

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
    def entries(self) -> int:
        """How many entries are stored, or an estimate of that."""
        return self.shape[0] * self.shape[1]

    @property
    def is_large(self) -> bool:
        """Whether the compiled loops are worth loading."""
        return self.entries >= (COMPILE_SPARSE_FROM if self.is_sparse else COMPILE_FROM)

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
        """Return a result with one entry for each row in the kind of array that the user gave."""
        return result if hasattr(result, "dask") else deliver(result, self.device)

    def block_of(self, data: Any) -> Block:
        """Wrap rows that were read as a NumPy array or as a canonical CSR array."""
        if not isinstance(data, np.ndarray):
            kind = CompiledSparseBlock if self.is_large else SparseBlock
            return kind(data.astype(self.dtype, copy=False))
        if data.dtype != self.dtype or not data.flags.aligned:
            data = data.astype(self.dtype)
        return CompiledDenseBlock(data) if self.is_large else DenseBlock(data)

    def _flipped(self) -> Self:
        flipped = copy.copy(self)
        flipped.shape, flipped.is_vector = self.shape[::-1], False
        return flipped


class ArrayRows(Rows):
    """A NumPy array or a memory map. Other types than the working one are cast block by block."""

    def __init__(self, array: Array, name: str) -> None:
        self.array, self.name, self.shape = array, name, array.shape
        self.dtype = working_dtype(array.dtype, name)
        self.is_zero_copy = (
            self.dtype == array.dtype
            and array.flags.aligned
            and (array.flags.forc or has_contiguous_rows(array) or has_contiguous_rows(array.T))
        )

    def read(self, start: int, stop: int) -> Block:
        return self.block_of(self.array[start:stop])

    def take(self, rows: Array) -> Block:
        return self.block_of(DenseBlock(self.array).take(rows).data)

    def transposed(self) -> Rows:
        flipped = self._flipped()
        flipped.array = self.array.T
        return flipped


def canonical_csr(matrix: Any, dtype: DType) -> sparse.csr_array:
    """Convert to CSR with sorted indices and no duplicates, leaving the input as it is."""
    if matrix.dtype != dtype:
        if matrix.format not in ("csr", "csc", "coo"):
            matrix = matrix.tocoo()
        # Cast before duplicates are added up, so that small integers cannot wrap.
        matrix = copy.copy(matrix)
        matrix.data = matrix.data.astype(dtype)
    csr = sparse.csr_array(matrix)
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    return csr


class SparseRows(Rows):
    """A SciPy sparse matrix, converted to CSR when it is first needed."""

    is_sparse = True
    is_zero_copy = True

    def __init__(self, matrix: Any, name: str) -> None:
        self.matrix, self.name, self.shape = matrix, name, matrix.shape
        self.dtype = working_dtype(matrix.dtype, name)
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
            return BlockRows(self.block_of(sparse.csr_array(self.matrix)), self.name)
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

    def transposed(self) -> Rows:
        return SparseRows(self.matrix.T, self.name)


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


class View(Rows):
    """Rows that `build` computes from the same rows of other sources. `build` must pickle."""

    def __init__(
        self,
        build: Callable[..., Block],
        parents: Sequence[Rows],
        columns: int,
        dtype: DType,
        *,
        dense: bool = False,
    ) -> None:
        first = parents[0]
        self.build, self.parents = build, tuple(parents)
        self.name, self.shape, self.dtype = first.name, (first.shape[0], columns), dtype
        self.device, self.on_device, self.on_gpu = first.device, first.on_device, first.on_gpu
        self.is_sparse = first.is_sparse and not dense
        self.slow_to_read = any(parent.slow_to_read for parent in parents)
        self._entries = first.entries + first.shape[0] * max(0, columns - first.shape[1])

    @property
    def entries(self) -> int:
        return self._entries if self.is_sparse else super().entries

    def read(self, start: int, stop: int) -> Block:
        return self.build(*[parent.read(start, stop) for parent in self.parents])

    def take(self, rows: Array) -> Block:
        return self.build(*[parent.take(rows) for parent in self.parents])

    def leaves(self) -> tuple[Rows, ...]:
        return tuple(leaf for parent in self.parents for leaf in parent.leaves())

    def replacing(self, substitute: Callable[[Rows], Rows]) -> Rows:
        view = copy.copy(self)
        view.parents = tuple(parent.replacing(substitute) for parent in self.parents)
        view.shape = view.parents[0].shape[0], self.shape[1]
        view._entries = self._entries * view.shape[0] // max(1, self.shape[0])
        return view
