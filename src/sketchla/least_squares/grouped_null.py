"""The null space from one random null vector, where few groups of columns make it up.

Coordinates that are equal in a random null vector are equal in all. That leaves a small problem for
the dependences that sparse data has most: repeated columns, and complete sets of indicators.
"""

import numpy as np
from scipy import linalg

from sketchla._types import Array
from sketchla.design.model import Model
from sketchla.design.tall import Design
from sketchla.kernels import blas
from sketchla.kernels.block import Block, squared_norms
from sketchla.linalg.small import adjoint_product
from sketchla.rows import collect, in_memory

# Entries of the vector are good to about this, on unit-norm columns.
_NOISE = 1e-8


def _restricted(design: Design, columns: Array) -> Design:
    def pick(_: int, block: Block) -> Block:
        part = block.columns(columns)
        return part.take(np.flatnonzero(part.peaks(1)))

    blocks = collect(pick, design.rows)
    rows = in_memory(blocks[0].join(blocks), design.rows.name)
    return Design(rows, Model(rows))


def grouped_null_basis(
    design: Design, norms: Array, vector: Array, smallest: float, most: int
) -> tuple[Array, float] | None:
    """Propose orthonormal null vectors, with ‖A·basis‖; or None if there are over `most` groups.

    `smallest` is the least singular value that is not zero. The caller must check the proposal.
    """
    n, columns = len(norms), np.flatnonzero(np.abs(vector) > _NOISE)
    values = vector[columns] / norms[columns]
    order = np.argsort(values.real)
    gaps = np.abs(np.diff(values[order], prepend=np.inf))
    groups = np.cumsum(gaps * norms[columns[order]] > _NOISE) - 1
    if not (len(groups) and groups[-1] < most):
        return None
    kept = columns if 2 * len(columns) < n else np.arange(n)
    part = design if len(kept) == n else _restricted(design, kept)
    members = np.zeros((len(kept), groups[-1] + 1), design.dtype)
    members[np.searchsorted(kept, columns[order]), groups] = norms[columns[order]]
    members /= np.sqrt(squared_norms(members))
    gram = adjoint_product(members, part.normal_product(norms[kept], members)[0])
    squares, vectors = linalg.eigh(gram, driver="evd")
    null = blas.product(members, vectors[:, squares < smallest**2 / 100])
    if not null.size:
        return None
    basis = np.zeros((n, null.shape[1]), null.dtype)
    basis[kept] = null
    return basis, float(np.sqrt(part.normal_product(norms[kept], null)[1].sum()))
