"""The thin QR decomposition."""

from functools import partial
from typing import Any

import numpy as np

from sketchla._checks import choice, flag, overflow
from sketchla._plans import run_plan
from sketchla._types import MatrixLike
from sketchla.columns import plan
from sketchla.columns.cholesky_qr import by_cholesky_qr
from sketchla.columns.householder import Factors, by_blocks, by_lapack
from sketchla.rows import Job, Rows, as_rows, deliver
from sketchla.sketches.sparse import SparseStack


def _attempt(rows: Rows, pivoting: bool, wants_q: bool, method: plan.QRMethod) -> Factors:
    if isinstance(method, plan.Householder):
        return (by_blocks if method.by_blocks else by_lapack)(rows, pivoting, wants_q)
    # The sketch is checked, so one seed serves all calls, and their results can be repeated.
    sketch = SparseStack(method.rows, rows.shape[0], method.nnz, rng=0)
    return by_cholesky_qr(rows, sketch, pivoting, wants_q, not wants_q or plan.keeps_q_lazy(rows))


def factor_rows(rows: Rows, *, pivoting: bool = False, wants_q: bool = False) -> Factors:
    """Run the plan. R may come in a higher precision than that of the rows."""
    attempt = partial(_attempt, rows, pivoting, wants_q)
    return run_plan(
        plan.plan_qr(rows, wants_q), attempt, f"cannot factor {rows.name}", "rescale it"
    )


def qr(
    A: MatrixLike, *, mode: str = "economic", pivoting: bool = False, progress: bool = False
) -> Any:
    """Factor A = QR, as accurately as Householder QR does at any condition and rank.

    Parameters
    ----------
    A : (m, n) matrix
        Dense or sparse, in memory, on disk, on Dask or on a GPU.
    mode : {"economic", "r"}
        With "r", Q is neither stored nor returned, so a tall A may be larger than the memory.
    pivoting : bool
        Whether to reorder the columns so that R's diagonal falls, which reveals the rank.
    progress : bool
        Whether to show a bar.

    Returns
    -------
    Q : (m, min(m, n)) array
        Dense, with orthonormal columns. It is a Dask array for Dask input.
    R : (min(m, n), n) array
        Upper triangular, with a diagonal that is real and not negative.
    order : (n,) array of int
        Only with `pivoting`: ``A[:, order]`` equals ``Q @ R``.

    Raises
    ------
    MemoryError
        At once, if the result cannot fit.

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> A = np.array([[3.0, 0.0], [4.0, 10.0], [0.0, 0.0]])
    >>> Q, R = sla.qr(A)
    >>> R
    array([[5., 8.],
           [0., 6.]])
    >>> R, order = sla.qr(A, mode="r", pivoting=True)
    >>> order
    array([1, 0])
    """
    rows, wants_q = as_rows(A, "A"), choice(mode, "mode", ("economic", "r")) != "r"
    with Job(flag(progress, "progress"), "qr"):
        Q, R, order = factor_rows(rows, pivoting=flag(pivoting, "pivoting"), wants_q=wants_q)
        R = R.astype(rows.dtype, copy=False)
    if not np.isfinite(R).all():
        raise overflow("the norm of a column of A")
    parts = [part for part in (Q, deliver(R, rows.device), order) if part is not None]
    return tuple(parts) if parts[1:] else parts[0]
