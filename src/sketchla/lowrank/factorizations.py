"""The methods that hand a dense matrix of the smaller side to LAPACK."""

import numpy as np
from scipy import linalg

from sketchla._types import Array, DType
from sketchla.linalg.small import robust_svd
from sketchla.lowrank.candidate import (
    Candidate,
    most_rivals,
    noise_of,
    tolerances_of_squares,
    with_rivals,
)
from sketchla.lowrank.goal import Goal
from sketchla.lowrank.plan import FEW_VECTORS
from sketchla.lowrank.problem import Problem
from sketchla.lowrank.threads import lapack_threads
from sketchla.operators import RowsOperator
from sketchla.operators.entries import identity_blocks
from sketchla.rows import in_memory
from sketchla.rows.summaries import triangular_factor


def hermitian_eigenpairs(square: Array) -> tuple[Array, Array]:
    """Return all the eigenpairs of a matrix's Hermitian part, in descending order."""
    with lapack_threads(len(square)):
        part = (square + square.conj().T) / 2
        values, vectors = linalg.eigh(part, driver="evd", overwrite_a=True, check_finite=False)
    return values[::-1], vectors[:, ::-1]


def _largest_eigenpairs(gram: Array, count: int) -> tuple[Array, Array]:
    """Return at least this many, in descending order."""
    n = len(gram)
    if count < FEW_VECTORS * n:
        with lapack_threads(n):
            last = n - count, n - 1
            values, vectors = linalg.eigh(gram, subset_by_index=last, check_finite=False)
        # Bisection returns too few where the subset ends inside a cluster.
        if len(values) == count:
            return values[::-1], vectors[:, ::-1]
    return hermitian_eigenpairs(gram)


def singular_triplets(square: Array) -> tuple[Array, Array, Array]:
    """Return U, the values, and V (not its adjoint)."""
    with lapack_threads(len(square)):
        left, values, right = robust_svd(square)
    return left, values, right.conj().T


def _gram(problem: Problem, dtype: DType) -> Array:
    if problem.stored and not problem.is_wide:
        return problem.stored.gram(dtype)
    if problem.tall_rows:
        return RowsOperator(problem.tall_rows).gram(dtype).conj()
    blocks = identity_blocks(problem.shape[1], dtype)
    return np.hstack([problem.tall.normal_times(block)[0] for block in blocks], dtype=problem.dtype)


def by_gram(problem: Problem, goal: Goal, dtype: DType) -> Candidate:
    """Find the eigenvectors of AᴴA, multiplied in `dtype`."""
    n = problem.shape[1]
    count = n if goal.left_out is not None else min(n, goal.k + most_rivals(goal.k))
    squares, vectors = _largest_eigenpairs(_gram(problem, dtype), count)
    noise = max(noise_of(dtype, squares[0]), noise_of(problem.product_dtype, squares[0]))
    values = np.sqrt(np.maximum(squares, 0))
    wanted = goal.wanted(squares, problem.total, noise) or n
    allowed = tolerances_of_squares(values, goal.tolerances(values, values[0]))
    kept = with_rivals(squares, wanted, noise, allowed[wanted - 1])
    is_final = dtype == problem.dtype and len(values) == n and kept == wanted
    return Candidate(values, vectors[:, :kept], wanted, values[0], is_final=is_final)


def _tall_entries(problem: Problem) -> Array:
    blocks = identity_blocks(problem.shape[1], problem.dtype)
    return np.hstack([problem.tall.times(block) for block in blocks])


def direct_svd(problem: Problem, goal: Goal) -> Candidate:
    """Find the SVD of the R of a Householder QR, which is made block by block."""
    rows = problem.tall_rows or in_memory(_tall_entries(problem))
    triangle = np.asarray(triangular_factor(rows)[0])
    _, values, vectors = singular_triplets(triangle)
    wanted = goal.k if goal.left_out is None else goal.rank(values**2, 0.0) or len(values)
    is_conjugate = problem.is_wide and problem.tall_rows is not None
    kept = vectors[:, :wanted].conj() if is_conjugate else vectors[:, :wanted]
    return Candidate(values, kept, wanted, values[0], is_complete=True, is_final=True)


def direct_eigenpairs(problem: Problem, goal: Goal) -> Candidate:
    """Find all the eigenpairs of the whole matrix."""
    rows = problem.tall_rows
    entries = rows.dense(problem.dtype) if rows else _tall_entries(problem)
    values, vectors = hermitian_eigenpairs(entries)
    first = problem.ranking(values)[: goal.k]
    return Candidate(values[first], vectors[:, first], goal.k, float(np.abs(values).max()))
