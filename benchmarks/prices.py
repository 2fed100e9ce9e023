"""Measure the processor's prices again, and print each beside the one in rows/machine.py.

Each is the time of a public call whose cost is nearly all of one kind, over that kind's amount.
"""

import numpy as np
from harness import best
from scipy import linalg, sparse

import sketchla as sla
from sketchla.rows import Job, as_rows, total
from sketchla.rows.machine import prices_for
from sketchla.rows.summaries import column_squares, gram_matrix

RNG = np.random.default_rng(0)


def in_job(function, *arguments):
    def call():
        with Job():
            function(*arguments)

    return best(call)


def measure():
    """Return what can be measured without a disk or a GPU, by the name of the price."""
    m, n, per_row = 500_000, 200, 10
    A, square = RNG.random((m, n)), RNG.random((2500, 2500))
    entries = RNG.random(m * per_row), RNG.integers(0, 1000, m * per_row, np.int32)
    csr = sparse.csr_array((*entries, np.arange(m + 1, dtype=np.int32) * per_row), shape=(m, 1000))
    csr.sum_duplicates()
    rows, sparse_rows, x = as_rows(A, "A"), as_rows(csr, "A"), np.ones((1000, 1))
    read = in_job(column_squares, rows)

    def scatter(matrix, d):
        """Return the time that one more entry in each column of a sketch takes."""
        few, many = (best(lambda: sla.SparseStack(d, m, nnz) @ matrix) for nnz in (2, 10))
        return (many - few) / 8

    hashing = scatter(A[:, :2].copy(), 100)
    upper = np.asfortranarray(np.triu(square) + 2500 * np.eye(2500))
    # Each of the two sets has 4,000 points.
    few, many = (
        best(lambda: sla.Kernel(A[:4000, :d], Y=A[-4000:, :d]) @ A[:4000, 0]) for d in (1, 65)
    )
    return {
        "flops": 2 * 2500**3 / best(lambda: square @ square),
        "bandwidth": A.nbytes / read,
        "pass_overhead": in_job(total, lambda _: (0,), as_rows(A[:3000], "A")),
        "sparse_entry": in_job(total, lambda a: a.residual(None, x), sparse_rows) / csr.nnz,
        "sparse_pair": in_job(gram_matrix, sparse_rows) / (csr.nnz * per_row),
        "scatter_cached": (scatter(A, 400) - hashing) / A.size,
        "scatter_dense": (scatter(A, 20_000) - hashing) / A.size,
        "scatter_sparse": (scatter(csr, 4000) - hashing) / csr.nnz,
        "hashed_entry": hashing / m,
        "new_entry": best(lambda: (np.zeros(square.shape) + square).T * square) / square.size,
        "swept_entry": best(lambda: linalg.cho_solve((upper, False), square[0])) / square.size,
        "kernel_entry": few / 4000**2,
        "kernel_feature": (many - few) / 64 / 4000**2,
        "sketch_overhead": best(lambda: sla.factor(A[:400, :20], method="sketch")),
    }


if __name__ == "__main__":
    stated = prices_for(as_rows(np.empty((1, 1)), "A"))
    print(f"{'price':<18}{'measured':>10}{'stated':>10}")
    for name, value in measure().items():
        print(f"{name:<18}{value:10.2g}{getattr(stated, name):10.2g}")
