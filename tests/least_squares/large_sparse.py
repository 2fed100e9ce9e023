"""Random sparse problems of 10,000 to 100,000 columns, and a reference that shares no code.

The reference refines in extended precision with a sparse LU, and knows the null space by design.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu


def hot(levels):
    """Return the indicators of the levels that occur."""
    codes = np.unique(levels, return_inverse=True)[1]
    return sparse.eye_array(codes.max() + 1, format="csr")[codes]


class Case(NamedTuple):
    A: sparse.csr_array
    b: np.ndarray
    #: A basis of the null space of [A, 1]. Without an intercept, only vectors that end in 0 count.
    null: sparse.csc_array
    weights: np.ndarray | None = None
    ridge: float = 0.0
    intercept: bool = False


def panel_null(workers, firms, extra=0):
    """Each connected set of workers and firms can move a constant from the ones to the others."""
    both = sparse.hstack([workers, firms], format="csr")
    parts = hot(csgraph.connected_components(both.T @ both)[1])
    signs = np.where(np.arange(both.shape[1]) < workers.shape[1], 1.0, -1)
    null = sparse.vstack([parts * signs[:, None], sparse.csr_array((extra + 1, parts.shape[1]))])
    return sparse.hstack([null, ones_null(workers.shape[1], firms.shape[1] + extra)], format="csc")


def ones_null(levels, others):
    """A complete set of indicators adds up to the column of ones."""
    return sparse.csc_array(np.concatenate([np.ones(levels), np.zeros(others), [-1]])[:, None])


def band(rng, m, n):
    """Rows of a few entries near the diagonal, of which no large set of columns is disjoint."""
    columns = (np.arange(m) * n // m)[:, None] + np.arange(4)
    values = np.round(64 * rng.standard_normal((m, 4))) / 64 + [4, 0, 0, 0]
    starts = 4 * np.arange(m + 1)
    return sparse.csr_array((values.ravel(), columns.ravel() % n, starts), shape=(m, n))


def draw(seed):
    rng = np.random.default_rng(seed)
    # Most cases are of the sizes and kinds that take well under a second.
    kind = rng.choice(["trend", "few firms", "many firms", "band"], p=[0.36, 0.36, 0.08, 0.2])
    least = 13_000 if kind == "band" else 10_000
    n = int(least * (1e5 / least) ** rng.random() ** 4)
    dtype, intercept = rng.choice(["d", "f"]), rng.random() < 0.4
    m = int(rng.integers(3, 6)) * n
    groups, year = np.arange(m) % n, rng.integers(1980, 2021, m)
    covariates = [year, year**2] if kind == "trend" else []
    if rng.random() < 0.5:
        offset = 10 ** rng.uniform(0, (12 if intercept else 3) if dtype == "d" else 3)
        covariates.append(offset + rng.standard_normal(m))
    if kind == "trend":
        parts, null = [hot(groups)], ones_null(n, len(covariates))
    elif kind == "band":
        repeats, A = rng.choice([0, 1, 5]), band(rng, m, n)
        parts = [A * 2.0 ** rng.integers(-4, 5, n) if rng.random() < 0.5 else A]
        parts.append(sparse.csr_array(parts[0])[:, :repeats])
        null = sparse.eye_array(n + repeats + len(covariates) + 1, repeats, format="csc")
        null = (
            null
            - sparse.eye_array(*null.shape, k=-n)
            * (np.arange(null.shape[0]) < n + repeats)[:, None]
        )
    else:
        # Firms lie on a ring and workers move nearby, which keeps the LU sparse.
        count = int(rng.integers(20, 300) if kind == "few firms" else n // 6)
        sets = int(rng.choice([1, 1, 3]))
        firms = (groups * count // n + rng.integers(0, 25, m)) % count * sets + groups % sets
        parts = [hot(groups), hot(firms)]
        null = panel_null(*parts, len(covariates))
    dense = [sparse.csr_array(np.array(column, float)[:, None]) for column in covariates]
    A = sparse.hstack(parts + dense, format="csr").astype(dtype)
    b = 10 + parts[0] @ rng.standard_normal(n) + (year - 2000) ** 2 / 1000 + rng.standard_normal(m)
    decades = rng.choice([0, 0, 1, 3, 9] if kind != "band" else [0, 0, 1])
    # Weights over 18 decades defeat the iteration, so they are drawn only where a factor is quick.
    decades = min(decades, 3) if kind == "many firms" else decades
    weights = 10 ** rng.uniform(-decades, decades, n)[groups] if decades else None
    ridge = rng.choice([0, 0, 0, 1e-14, 1e-10, 1e-6, 1e-2])
    return Case(A, b.astype(dtype), sparse.csc_array(null), weights, ridge, bool(intercept))


class Reference(NamedTuple):
    """x, and what is needed to judge another one."""

    x: np.ndarray
    #: Maps a change of x to its norm on unit-norm, centred columns, leaving out the null space.
    size: object
    #: The first-order bound on that norm for a relative change of 1 in the columns and in b.
    bound: float
    #: Maps x to the share of its norm that lies in the null space.
    null_share: object


def projector(null, weights):
    """Return the map that removes the null space, orthogonally in a weighted norm."""
    if not null.shape[1]:
        return lambda x: x
    weighted = (null * weights[:, None].astype(float) ** 2).T.tocsr()
    solve = splu((weighted @ null).tocsc()).solve
    weighted, null = weighted.astype(np.longdouble), null.astype(np.longdouble)

    def once(x):
        return x - null @ solve((weighted @ x).astype(float))

    return lambda x: once(once(x))


def reference(case):
    A, (m, n) = case.A.astype(np.longdouble), case.A.shape
    roots = np.sqrt(np.ones(m) if case.weights is None else case.weights, dtype=np.longdouble)
    b, null, shift = case.b.astype(np.longdouble), case.null, np.zeros(n, np.longdouble)
    if case.intercept:
        full = np.flatnonzero(np.bincount(A.indices, minlength=n) > m // 2)
        shift[full] = (roots**2 @ A[:, full] / (roots @ roots)).astype(float)
        ones = sparse.csr_array(np.ones((m, 1), np.longdouble))
        A = sparse.hstack([A - ones @ sparse.csr_array(shift[None]), ones], format="csr")
        b = b - roots**2 @ b / (roots @ roots)
    else:
        null = null[:-1][:, np.flatnonzero(null[[-1]].toarray() == 0)]
    A, b = sparse.csr_array(A * roots[:, None]), b * roots
    counted = np.arange(A.shape[1]) < n
    adjoint, ridge = A.T.tocsr(), case.ridge * counted
    norms = np.sqrt(adjoint**2 @ np.ones(m) + ridge)
    unit = (A / norms).astype(float)
    gram = unit.T @ unit + sparse.diags_array((ridge / norms**2).astype(float) + 1e-14)
    # Indicators come first and dense columns last, which is a good order to eliminate them in.
    lu = splu(gram.tocsc(), "NATURAL", 0.0, options={"SymmetricMode": True})
    shorten, off_null = projector(null, counted), projector(null, norms)
    x = np.zeros(A.shape[1], np.longdouble)
    for _ in range(40):
        gradient = (adjoint @ (b - A @ x) - ridge * x) / norms
        step = shorten(lu.solve(gradient.astype(float)) / norms)
        x += step
        if np.linalg.norm(off_null(step) * norms) < 1e-17 * np.linalg.norm(x * norms):
            break

    weak = strong = np.random.default_rng(0).standard_normal(len(x))
    for _ in range(5):
        weak = (off_null(weak / norms) * norms).astype(float)
        weak = off_null(lu.solve(weak / np.linalg.norm(weak)) / norms) * norms
        strong = gram @ (strong / np.linalg.norm(strong))
    inverse, largest = float(np.linalg.norm(weak)) ** 0.5, np.linalg.norm(strong) ** 0.5
    residual = np.hypot(np.linalg.norm(b - A @ x), np.linalg.norm(np.sqrt(ridge) * x))
    bound = inverse * (
        largest * (np.linalg.norm(x * norms) + inverse * residual) + np.linalg.norm(b)
    )

    def completed(change):
        """Append the intercept that suits a change of the slopes best."""
        change = np.append(change, np.zeros(len(x) - n))
        change[n:] = -(roots @ (A @ change)) / (roots @ roots)
        return change

    return Reference(
        x[:n],
        lambda change: float(np.linalg.norm(off_null(completed(change)) * norms)),
        float(bound),
        lambda v: float(
            np.linalg.norm((completed(v) - shorten(completed(v)))[:n]) / np.linalg.norm(v)
        ),
    )


def check(case, fit):
    """Assert that x is within ten times the perturbation bound, and has the least norm."""
    truth, x = reference(case), fit.x.astype(np.longdouble)
    allowed, null_share = 10 * 2.0**-52 * truth.bound, 1e-6
    if fit.x.dtype == np.float32:
        # The bound in float32 would allow any x in the worst cases, so ask for far more.
        allowed = 1e-12 * truth.bound + 1e-6 * truth.size(truth.x)
        allowed, null_share = allowed + 2.0**-23 * np.linalg.norm(x * column_sizes(case)), 1e-4
    assert truth.size(x - truth.x) <= allowed
    assert truth.null_share(x) <= null_share


def column_sizes(case):
    """Return the weighted norms of the columns, by which rounding x to float32 is magnified."""
    A = case.A.astype(float)
    weights = np.ones(A.shape[0]) if case.weights is None else case.weights
    squares = weights @ A**2
    return np.sqrt(abs(squares - case.intercept * (weights @ A) ** 2 / weights.sum()))
