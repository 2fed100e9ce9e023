"""Cholesky's method on a whole matrix, a panel at a time.

Only the triangle is stored, and the matrix itself never is. LAPACK would need twice the memory,
and would neither show progress nor heed Ctrl-C.
"""

from functools import partial

import numpy as np
from scipy import linalg

from sketchla._checks import require_memory
from sketchla._types import Array, DType
from sketchla.kernels import blas
from sketchla.kernels.block import squared_norms
from sketchla.psd.preconditioner import forms
from sketchla.rows import Rows, entries
from sketchla.rows.job import current_job
from sketchla.rows.spans import even_spans, on_threads, spans_of

#: Rows in a panel: enough for BLAS's full speed, and few enough for one thread to factor a corner.
PANEL = 256
#: The most columns in a tile, which is one thread's task.
_TILE = 2048
#: The most right-hand sides that one thread solves at a time.
_SOLVED_COLUMNS = 512
#: Just below ½, so that the product of two entries that are kept is a normal number.
_TINY_EXPONENT = 0.45
#: The samples that judge the small eigenvalues, and their rows. One in `_OUTLIER_SHARE` of their
#: values is ignored, since conjugate gradients soon deal with a few.
_NEIGHBOURHOODS, _NEIGHBOURS, _OUTLIER_SHARE = 3, 200, 50
_EVERY = slice(None)


class DenseCholesky:
    """RᴴR = S·M·S, where S scales M's diagonal to 1. A panel holds rows of R, without the zeros."""

    def __init__(self, panels: list[Array], scales: Array) -> None:
        self._panels, self._scales = panels, scales[:, None]
        corners = [np.asfortranarray(panel[:, : len(panel)]) for panel in panels]
        self._parts = list(zip(spans_of(len(scales), PANEL), corners, panels, strict=True))

    def solve(self, vectors: Array) -> Array:
        """Return M⁻¹·vectors, as accurately as the factor's type allows."""
        dtype = self._panels[0].dtype
        if vectors.dtype.kind == "c" and dtype.kind != "c":
            return self.solve(vectors.real) + 1j * self.solve(vectors.imag)
        solved = np.empty(vectors.shape, np.result_type(vectors, self._scales, dtype))

        def work(columns: slice) -> None:
            x = (vectors[:, columns] * self._scales).astype(dtype, order="C")
            self._substitute_forward(x)
            for span, corner, panel in reversed(self._parts):
                blas.add_product(x[span], panel[:, len(panel) :], x[span.stop :], negated=True)
                x[span] = blas.solve_upper(corner, x[span])
            solved[:, columns] = x * self._scales

        on_threads(work, even_spans(0, vectors.shape[1], _SOLVED_COLUMNS))
        return solved

    def _substitute_forward(self, x: Array, first: int = 0) -> None:
        """Overwrite x, in C order, with R⁻ᴴx, given that it is zero above the panel `first`."""
        for span, corner, panel in self._parts[first:]:
            blas.divide_by_lower(x[span], corner.conj().T)
            # Conjugating the thin x costs less than conjugating the panel.
            x[span.stop :] -= blas.product(panel[:, len(panel) :].T, x[span].conj()).conj()

    def inverse_trace(self) -> float:
        """Return the trace of M⁻¹, which is the squared norm of the triangle R⁻ᴴS."""

        def work(span: slice) -> float:
            x = np.zeros((len(self._scales), span.stop - span.start), self._panels[0].dtype)
            np.fill_diagonal(x[span], self._scales[span])
            self._substitute_forward(x, span.start // PANEL)
            return float(squared_norms(x).sum())

        return sum(on_threads(work, [span for span, _, _ in self._parts], "the inverse"))

    def form(self, vectors: Array) -> tuple[Array, Array]:
        """Return M⁻¹·vectors and their forms, as conjugate gradients take them."""
        solved = self.solve(vectors)
        return solved, forms(vectors, solved)

    @property
    def logdet(self) -> float:
        """The logarithm of M's determinant."""
        pivots = np.concatenate([corner.diagonal().real for _, corner, _ in self._parts])
        return 2 * float(np.log(pivots / self._scales[:, 0]).sum())


def cholesky_bytes(n: int, dtype: DType) -> float:
    """Return the memory that the factor and its making take."""
    return n * (n / 2 + 5 * min(n, PANEL)) * dtype.itemsize


def small_eigenvalue(rows: Rows, diagonal: Array, rng: np.random.Generator) -> float:
    """Guess where the spectrum of A ends, once its diagonal is replaced and then scaled to 1.

    Small eigenvalues come from rows that are alike, so some rows are taken with their nearest.
    """
    n, scales, guesses = rows.shape[0], diagonal**-0.5, []
    centres = entries.band(rows, rng.integers(n, size=_NEIGHBOURHOODS))(_EVERY, _EVERY)
    for likeness in np.abs(centres) * scales:
        near = np.argsort(likeness)[-_NEIGHBOURS:]
        core = entries.band(rows, near)(_EVERY, near) * scales[near] * scales[near, None]
        np.fill_diagonal(core, 1)
        guesses.append(linalg.eigvalsh(core, check_finite=False)[len(near) // _OUTLIER_SHARE])
    return float(min(guesses))


def dense_cholesky(
    rows: Rows, ridge: Array | float, dtype: DType, shift: float = 0.0
) -> DenseCholesky | None:
    """Factor M = A + diag(ridge), with its diagonal raised by the share `shift`.

    Returns None if M is not positive definite in this type. Only A's upper triangle is used.
    """
    n, job = rows.shape[0], current_job()
    require_memory(cholesky_bytes(n, dtype), f"a Cholesky factor of {rows.name}", "use fewer rows")
    diagonal = entries.diagonal(rows).real + ridge
    scales = np.where(diagonal > 0, diagonal, np.abs(diagonal).max() or 1.0) ** -0.5
    scaled_diagonal = diagonal * scales * scales + shift
    if job:
        job.begin_pass({rows.name}, n)
    panels: list[Array] = []
    for own in spans_of(n, PANEL):
        panel = np.empty((own.stop - own.start, n - own.start), dtype)
        above = [earlier[:, -panel.shape[1] :] for earlier in panels]
        reduce = partial(_reduce, panel, entries.band(rows, own), scales, scaled_diagonal, above)
        on_threads(reduce, even_spans(0, panel.shape[1], _TILE))
        corner, failed = blas.cholesky(panel[:, : len(panel)])
        if failed or not np.isfinite(corner.diagonal()).all():
            return None
        panel[:, : len(panel)] = _without_tiny(corner, dtype)
        divide = partial(_divide, panel, np.ascontiguousarray(corner.conj().T))
        on_threads(divide, even_spans(len(panel), panel.shape[1], _TILE))
        panels.append(panel)
        if job:
            job.advance(len(panel))
    return DenseCholesky(panels, scales)


def _without_tiny(tile: Array, dtype: DType) -> Array:
    """Zero the entries whose products would be subnormal, which is slow on many processors."""
    tile *= np.abs(tile) > np.finfo(dtype).tiny ** _TINY_EXPONENT
    return tile


def _reduce(
    panel: Array,
    band: entries.Band,
    scales: Array,
    diagonal: Array,
    above: list[Array],
    span: slice,
) -> None:
    """Fill a tile of the panel with the scaled entries, less what earlier panels explain."""
    start = len(scales) - panel.shape[1]
    own, width = slice(start, start + len(panel)), span.stop - span.start
    tile = np.empty((len(panel), width), panel.dtype)
    # A square part stays in cache through all these sweeps.
    for part in spans_of(width, PANEL):
        columns = slice(start + span.start + part.start, start + span.start + part.stop)
        given = band(_EVERY, columns)
        given *= scales[own, None]
        given *= scales[columns]
        if columns.start < own.stop:
            np.fill_diagonal(given[columns.start - start :], diagonal[columns.start : own.stop])
        tile[:, part] = _without_tiny(given, panel.dtype)
    for earlier in above:
        blas.add_product(tile, earlier[:, : len(panel)].conj().T, earlier[:, span], negated=True)
    panel[:, span] = tile


def _divide(panel: Array, lower: Array, span: slice) -> None:
    blas.divide_by_lower(panel[:, span], lower)
    for part in spans_of(span.stop, PANEL, span.start):
        _without_tiny(panel[:, part], panel.dtype)
