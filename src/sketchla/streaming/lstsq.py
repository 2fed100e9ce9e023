"""Least squares in one pass, from the triangular factor of [1, A, b]."""

import copy
import functools
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from sketchla._checks import require_memory
from sketchla._stored import State, Stored
from sketchla._types import EPS, EPS32, Array, DType, MatrixLike, double, is_single, real
from sketchla.design.design import Design
from sketchla.design.model import Model, all_weights_zero, read_model, root_weights
from sketchla.factors.methods import Direct, factor_bytes
from sketchla.kernels.dense.block import as_block
from sketchla.least_squares.fit import ExactFactor, FitErrors, fit_result
from sketchla.least_squares.plan import Trivial
from sketchla.least_squares.problem import Problem, Targets, read_targets
from sketchla.least_squares.result import LstsqResult
from sketchla.least_squares.solve import solve
from sketchla.least_squares.spread import Spread
from sketchla.rows import Job, Rows, deliver, in_memory, reduce
from sketchla.rows.passes import MergeTree
from sketchla.rows.summaries import qr_hints, why_not_finite
from sketchla.streaming.summary import RowSummary, summarise

# A block with fewer rows than its width plus this waits for others.
_SHORT = 256


@dataclass(frozen=True, slots=True)
class _BlockLayout:
    """What the blocks so far have been like."""

    n: int
    k: int
    is_vector: bool
    dtype: DType
    #: The coarsest relative rounding that each column of A was stored with.
    rounding: Array
    device: Any

    def joined(self, other: "_BlockLayout", what: str) -> "_BlockLayout":
        """Return the layout of both, refusing other widths."""
        if (other.n, other.k) != (self.n, self.k):
            raise ValueError(
                f"{what} has {other.n} columns in A and {other.k} in b, "
                f"but so far there were {self.n} and {self.k}"
            )
        dtype = np.promote_types(self.dtype, other.dtype)
        return replace(self, dtype=dtype, rounding=np.maximum(self.rounding, other.rounding))


def _require_finite(computed: list[Array], *sources: Rows) -> None:
    if not all(np.isfinite(array).all() for array in computed):
        raise why_not_finite("this block", *sources)


class StreamingLstsq(Stored):
    """Solve least squares in one pass over the rows, as accurately as Householder QR.

    The state is a few triangular factors of [1, A, b], so memory is O(n² log m).

    Parameters
    ----------
    ridge, intercept, rcond
        As in `lstsq`. Weights come with each block.

    Examples
    --------
    >>> import sketchla as sla
    >>> stream = sla.StreamingLstsq(intercept=True)
    >>> fit = stream.update([0, 1], [1, 3]).update([2], [5]).result()
    >>> fit.x.round(6), round(fit.intercept, 6)
    (array([2.]), 1.0)
    """

    def __init__(
        self, *, ridge: float = 0.0, intercept: bool = False, rcond: float | None = None
    ) -> None:
        model = read_model(np.empty((0, 0)), None, ridge, intercept, rcond)
        self.ridge, self.intercept, self.rcond = model.ridge, model.intercept, model.rcond
        self._layout: _BlockLayout | None = None
        self._summaries = MergeTree(RowSummary.merged)
        # Short blocks wait here as (A, b, weights), since each merge of triangles costs n³.
        self._waiting: list[list[Array]] = []
        self._waiting_rows = 0

    def update(
        self, A: MatrixLike, b: MatrixLike, weights: MatrixLike = None, *, progress: bool = False
    ) -> Self:
        """Add some rows. A rejected block changes nothing.

        Parameters
        ----------
        A : matrix of shape (rows, n)
        b : vector or matrix with the same rows
        weights : vector, optional
        progress : bool
            Show a progress bar.

        Returns
        -------
        StreamingLstsq
            This accumulator.

        Examples
        --------
        >>> import sketchla as sla
        >>> sla.StreamingLstsq().update([1, 1], [0, 4], weights=[3, 1]).result().x.round(6)
        array([1.])
        """
        model = read_model(A, weights, intercept=self.intercept)
        a, targets, b_offsets = model.a, read_targets(b, model), None
        if self.intercept:
            targets, b_offsets = targets.without_large_offsets(model.weights)
        (n, k), dtype = (a.shape[1], targets.shape[1]), np.promote_types(a.dtype, targets.dtype)
        offsets = np.zeros(n + k)
        offsets[:n] = 0 if model.offsets is None else model.offsets
        offsets[n:] = 0 if b_offsets is None else b_offsets
        # Integers that were shifted before the cast have no rounding.
        layout = _BlockLayout(
            n, k, targets.is_vector, dtype, a.rounding * (offsets[:n] == 0), a.device
        )
        layout = self._layout.joined(layout, "this block") if self._layout else layout
        width = self.intercept + layout.n + layout.k
        require_memory(factor_bytes(width, 16), f"a factor of {width:,} columns", "use lstsq")
        sources, wide = [a, *model.with_weights(targets)], double(layout.dtype)
        with Job(progress, "update"):
            if a.shape[0] < width + _SHORT and not offsets.any():
                blocks = [rows.read(0, a.shape[0]) for rows in sources]
                w = root_weights(blocks[2]) ** 2 if model.weights else np.ones(a.shape[0])
                arrays = [np.array(block.dense(wide)) for block in blocks[:2]] + [w[:, None]]
                _require_finite([array * np.sqrt(arrays[2]) for array in arrays[:2]], a, targets)
                self._waiting.append(arrays)
                self._waiting_rows += a.shape[0]
            else:
                step = partial(summarise, self.intercept, wide)
                summary = reduce(step, RowSummary.merged, *sources, **qr_hints(width))
                _require_finite([summary.triangle], a, targets)
                self._summaries.add(summary.with_offsets(offsets) if offsets.any() else summary)
            self._layout = layout
            if self._waiting_rows >= width + _SHORT:
                self._summaries.add(self._waiting_summary(wide))
                self._waiting, self._waiting_rows = [], 0
        return self

    def _waiting_summary(self, dtype: DType) -> RowSummary:
        blocks = [as_block(np.concatenate(parts)) for parts in zip(*self._waiting, strict=True)]
        with np.errstate(all="ignore"):
            return summarise(self.intercept, dtype, *blocks)

    def _summary(self, layout: _BlockLayout) -> RowSummary:
        """Return the summary of everything so far, leaving the state as it is."""
        summaries = copy.copy(self._summaries)
        summaries.levels = list(summaries.levels)
        if self._waiting:
            summaries.add(self._waiting_summary(double(layout.dtype)))
        return summaries.result()

    def merge(self, other: "StreamingLstsq") -> Self:
        """Add the rows that another accumulator has seen; it stays as it is.

        Parameters
        ----------
        other : StreamingLstsq
            With the same options.

        Returns
        -------
        StreamingLstsq
            This accumulator.

        Examples
        --------
        >>> import sketchla as sla
        >>> a, b = (sla.StreamingLstsq().update([1], [y]) for y in (1, 3))
        >>> a.merge(b).result().x.round(6)
        array([2.])
        """
        if not isinstance(other, StreamingLstsq):
            raise TypeError(f"other must be a StreamingLstsq, not {type(other).__name__}")
        if (other.ridge, other.intercept, other.rcond) != (self.ridge, self.intercept, self.rcond):
            raise ValueError("other has a different ridge, intercept or rcond; make them the same")
        if other._layout is None:
            return self
        layout = self._layout.joined(other._layout, "other") if self._layout else other._layout
        self._summaries.add(other._summary(other._layout))
        self._layout = layout
        return self

    def result(self) -> LstsqResult:
        """Return the fit so far. More blocks may follow.

        Its backward error is measured against the factor, since the rows are gone. For the same
        reason its standard errors and its covariance are only the classical ones.

        Returns
        -------
        LstsqResult

        Examples
        --------
        >>> import sketchla as sla
        >>> sla.StreamingLstsq().update([1, 1], [1, 3]).result().standard_errors().round(6)
        array([1.])
        """
        layout = self._layout
        if layout is None:
            raise ValueError("no block has been added yet; call update first")
        summary = self._summary(layout)
        if self.intercept and not summary.rows:
            raise all_weights_zero()
        triangle = summary.triangle.astype(double(layout.dtype))
        fit = self._solve(triangle, summary.shift, layout)
        cast = partial(_cast, layout.device)
        freedom = summary.rows - (fit.rank or 0)
        ratio = ((len(triangle) - (fit.rank or 0)) / freedom) ** 0.5 if freedom > 0 else np.nan
        return replace(
            fit,
            x=cast(layout.dtype, fit.x),
            intercept=cast(layout.dtype, fit.intercept),
            residual_norm=cast(real(layout.dtype), fit.residual_norm),
            backward_error=fit.backward_error + (EPS32 if is_single(layout.dtype) else EPS) / 2,
            passes=1,
            _errors=_ClassicalErrors(**vars(fit._errors), ratio=ratio, layout=layout),
        )

    def _solve(self, triangle: Array, shift: Array | None, layout: _BlockLayout) -> LstsqResult:
        """Fit the rows of the triangle, which are already weighted and centred."""
        n, first = layout.n, int(self.intercept)
        a, b = (
            in_memory(triangle[:, first : first + n], "A"),
            in_memory(triangle[:, first + n :], "b"),
        )
        a.stored_eps, b.is_vector = layout.rounding, layout.is_vector
        model = Model(a, None, self.ridge, self.intercept, self.rcond)
        a_shift, b_shift = (None, None) if shift is None else (shift[:n], shift[n:])
        columns = in_memory(np.roll(triangle[:, : first + n], -first, axis=1), "A")
        problem, targets = Problem(model), Targets(b, model)
        problem.tall = Design.of(columns, model, a_shift)
        targets.design = Design(b, np.ones(layout.k), shift=b_shift)
        with Job() as job:
            plan = [Trivial() if model.is_empty else Direct()]
            solver, solution = solve(plan, problem, targets, "auto", 0)
            return fit_result(ExactFactor(problem, solver), targets, solution, job)

    def _state(self) -> State:
        summaries = [summary for _, summary in self._summaries.levels]
        return {
            "options": {"ridge": self.ridge, "intercept": self.intercept, "rcond": self.rcond},
            "layout": self._layout and asdict(self._layout),
            "summary": asdict(functools.reduce(RowSummary.merged, summaries))
            if summaries
            else None,
            "waiting": self._waiting,
        }

    def _restore(self, state: State) -> None:
        StreamingLstsq.__init__(self, **state["options"])
        self._layout = state["layout"] and _BlockLayout(**state["layout"])
        if state["summary"]:
            self._summaries.add(RowSummary(**state["summary"]))
        self._waiting = list(state["waiting"])
        self._waiting_rows = sum(len(a) for a, _, _ in self._waiting)


def _cast(device: Any, dtype: DType, values: Any) -> Any:
    return deliver(values.astype(dtype), device) if isinstance(values, np.ndarray) else values


@dataclass(frozen=True)
class _ClassicalErrors(FitErrors):
    """The factor's own errors, with the stream's degrees of freedom in place of its own."""

    ratio: float
    layout: _BlockLayout

    def codes(self, clusters: Any) -> list[Array]:
        if clusters is not None:
            raise ValueError("clustered errors need a second pass over the rows; use lstsq")
        return []

    def spread(
        self, kind: str, clusters: list[Array], columns: Array, correlation: bool
    ) -> Spread | None:
        if kind != "classical":
            raise ValueError(f"{kind} errors need a second pass over the rows; use lstsq")
        spread = super().spread(kind, clusters, columns, correlation)
        return spread and spread._replace(errors=spread.errors * self.ratio)

    def present(self, values: Array) -> Any:
        dtype = self.layout.dtype if values.ndim == 3 else real(self.layout.dtype)
        return _cast(self.layout.device, dtype, super().present(values))
