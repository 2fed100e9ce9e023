"""The penalised loss of a model, and the passes that give its derivatives."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sketchla._types import FLOAT64, Array
from sketchla.design.design import Design
from sketchla.design.model import Model
from sketchla.design.tall import copied_if_cheaper
from sketchla.generalized.responses import Layout, Responses
from sketchla.kernels.block import Block, squared_norms
from sketchla.kernels.dense.block import as_block
from sketchla.kernels.fallback import first_that_runs
from sketchla.kernels.likelihood import SATURATED, fused_likelihood, is_fused, observed
from sketchla.kernels.likelihood_sums import add_pairs, doubled_adjoint_times
from sketchla.operators.plan import product_hints
from sketchla.rows import Rows, View, in_memory, per_row, reduce, total

# A row whose loss is below this share of the mean response is lost in the rounding of a gradient.
_FADED = 1e-8


class Point(NamedTuple):
    """Coefficients, and what one pass finds out about them."""

    x: Array
    #: Minus the gradient of the loss. Both include the penalty.
    descent: Array
    loss: float
    #: The sum of the rows' second derivatives, by which changes of η are weighted.
    curvature: float
    #: Of the step that led here: the largest change of a predictor, and the largest setback.
    move: float
    setback: float

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.loss) and np.isfinite(self.descent).all())


def image(a: Block, x: Array) -> Array:
    """Return a block's product with x, on the host."""
    return a.times(x).dense(x.dtype)


def _completed(layout: Layout, eta: Array, *blocks: Block) -> tuple[Array, Array]:
    """Add the offsets to η in place, and return y and the weights."""
    y, weights, offsets = layout.filled(*blocks)
    if layout.has_offsets:
        eta += offsets[:, None]
    if layout.has_weights:  # a row that does not count must not overflow
        eta[weights == 0] = 0
    return y, weights


def _curvature(layout: Layout, x: Array, a: Block, *blocks: Block) -> tuple[Array, Array]:
    weights = _completed(layout, eta := image(a, x), *blocks)[1]
    return weights, layout.family.curvature(eta)


def _plain_sums(
    layout: Layout, x: Array, change: Array, a: Block, *blocks: Block, doubled: bool = False
) -> tuple[Any, ...]:
    family, (eta, changes) = layout.family, np.hsplit(image(a, np.hstack([x, change])), 2)
    y, weights = _completed(layout, eta, *blocks)
    terms, (moves, setbacks) = family.terms(eta, y), family.moves(changes, y)
    counted = (weights > 0) & (np.abs(eta).min(axis=1) - moves < SATURATED)
    residuals = terms.residual * weights[:, None]
    return (
        doubled_adjoint_times(a, residuals) if doubled else np.asarray(a.adjoint_times(residuals)),
        weights @ terms.loss,
        weights @ family.row_curvature(terms.curvature),
        moves.max(initial=0, where=counted),
        setbacks.max(initial=0, where=counted),
    )


def _sums(layout: Layout, x: Array, change: Array, a: Block, *blocks: Block) -> tuple[Any, ...]:
    plain = partial(_plain_sums, layout, x, change, a, *blocks)
    if layout.family.width > 1 or not is_fused(a):
        return plain()
    given = observed(layout.family.name == "logistic", *layout.vectors(*blocks), layout.unit)
    return first_that_runs(partial(fused_likelihood, a, given, x, change), plain)


def _merged(add: Any, first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    sums = add(first[0], second[0]), *map(np.add, first[1:3], second[1:3])
    return *sums, *map(max, first[3:], second[3:])


def _pearson(layout: Layout, x: Array, a: Block, *blocks: Block) -> Block:
    y, weights = _completed(layout, eta := image(a, x), *blocks)
    terms = layout.family.terms(eta, y)
    scaled = terms.residual * np.sqrt(weights)[:, None] / np.sqrt(terms.curvature)
    return as_block(np.where(terms.curvature > 0, scaled, 0))


def _weights_and_curvature(layout: Layout, x: Array, a: Block, *blocks: Block) -> Array:
    return np.column_stack(_curvature(layout, x, a, *blocks))


def _root_weighted(layout: Layout, x: Array, a: Block, *blocks: Block) -> Block:
    weights, curvature = _curvature(layout, x, a, *blocks)
    return a.adjusted(rows=np.sqrt(weights * layout.family.row_curvature(curvature)))


def _unless_faded(layout: Layout, mean: float, x: Array, a: Block, *blocks: Block) -> Array:
    """Return the weighted curvatures, and −1 for the rows fitted at an end of the range."""
    y, weights = _completed(layout, eta := image(a, x), *blocks)
    terms = layout.family.terms(eta, y)
    curvature = layout.family.row_curvature(terms.curvature)
    at_an_end = (y == 0) | (y == layout.family.highest) | (layout.family.width > 1)
    faded = at_an_end & (terms.loss < _FADED * mean) & (weights > 0)
    return np.where(faded, -1, weights * curvature)


def _weights(layout: Layout, _: Block, *blocks: Block) -> Array:
    return layout.filled(*blocks)[1]


def _least_and_mean(step: Callable[..., Array], *blocks: Block) -> tuple[float, float, int]:
    """Return the least of a step's positive results, their sum and their number."""
    positive = (values := step(*blocks))[values > 0]
    return positive.min(initial=np.inf), positive.sum(), len(positive)


def _pooled(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    return min(first[0], second[0]), first[1] + second[1], first[2] + second[2]


def _hessian_times(layout: Layout, v: Array, a: Block, held: Block) -> tuple[Array]:
    weights, curvature = np.hsplit(held.dense(FLOAT64), [1])
    if layout.family.width == 1:
        return (np.asarray(a.normal_times(v, None, (weights * curvature)[:, 0])[0]),)
    product = layout.family.curvature_times(curvature, image(a, v))
    product *= weights
    return (np.asarray(a.adjoint_times(product)),)


class Objective(NamedTuple):
    """Half of the deviance and of ridge·‖x‖², times the unit of the responses' layout.

    Its x has a row for each column of [A − shift, 1], and a column for each of the predictor's.
    """

    #: The user's matrix and options, with the ridge times the unit.
    model: Model
    #: [A − shift, 1], or A if there is no intercept; or a sample of those rows.
    rows: Rows
    shift: Array | None
    responses: Responses

    @property
    def sources(self) -> tuple[Rows, ...]:
        """What a pass reads."""
        return self.rows, *self.responses.sources

    def penalty(self, x: Array) -> tuple[Array, float]:
        """Return the penalty's gradient and its value."""
        roots = x * self.model.ridge**0.5
        roots[len(x) - self.model.intercept :] = 0
        return roots * self.model.ridge**0.5, float(squared_norms(roots).sum()) / 2

    def evaluate(self, x: Array, change: Array | None = None, *, doubled: bool = False) -> Point:
        """Take one pass at x, which was reached by adding `change`.

        With `doubled`, the gradient is summed in twice the precision, which is far slower.
        """
        change = np.zeros_like(x) if change is None else change
        kind, add = (partial(_plain_sums, doubled=True), add_pairs) if doubled else (_sums, np.add)
        step = partial(kind, self.responses.layout, x, change)
        sums, loss, *rest = reduce(step, partial(_merged, add), *self.sources, **self._hints(x))
        if doubled:
            sums = sums.sum(axis=0)
        if doubled and x.shape[1] > 1:
            # The classes' gradients add up to zero. Only the commonest can bear their rounding.
            sums[:, self.responses.mean.argmax()] -= sums.sum(axis=1)
        gradient, penalty = self.penalty(x)
        return Point(x, sums - gradient, loss + penalty, *rest)

    def _hints(self, x: Array) -> dict[str, Any]:
        # The exponential and the logarithm of one predictor take as long as 600 operations.
        hints = product_hints(self.rows, x)
        return hints | {"row_flops": hints["row_flops"] + 600 * x.shape[1]}

    def weighted_design(self, x: Array, *, many_passes: bool = True) -> Design:
        """Return the design whose Gram matrix is the Hessian; with classes, its mean over them."""
        build = partial(_root_weighted, self.responses.layout, x)
        view = View(build, self.sources, len(x), FLOAT64)
        return Design.of(copied_if_cheaper(view) if many_passes else view, self.model, self.shift)

    def _unfaded_curvature(self, x: Array) -> Callable[..., Array]:
        return partial(_unless_faded, self.responses.layout, self.responses.mean.sum(), x)

    def informative_rows(self, x: Array) -> tuple[Rows, bool]:
        """Return 1 for each row that has curvature and has not faded; and whether any has."""
        curvature = per_row(self._unfaded_curvature(x), *self.sources)
        return in_memory(1.0 * (curvature > 0)[:, None], "weights"), bool(curvature.min() < 0)

    def faintness(self, x: Array) -> float:
        """Return the least curvature of such a row over their mean, or a class's share if lower.

        Under a ridge, or with several classes, many labels are fitted almost perfectly without
        being all that a coefficient rests on. Only their weights count then.
        """
        layout = self.responses.layout
        by_weight = layout.family.width > 1 or (self.model.ridge and layout.family.highest == 1)
        each = partial(_weights, layout) if by_weight else self._unfaded_curvature(x)
        step = partial(_least_and_mean, each)
        least, summed, count = reduce(step, _pooled, *self.sources, **self._hints(x))
        return float(min(least * count / summed if count else 1.0, self.responses.rarest))

    def pearson_residuals(self, x: Array) -> Rows:
        """Return the residuals that go with the rows of `weighted_design`."""
        build = partial(_pearson, self.responses.layout, x)
        return View(build, self.sources, 1, FLOAT64, dense=True)

    def hessian_product(self, x: Array) -> Callable[[Array], Array]:
        """Return a function that multiplies by the Hessian at x in one pass."""
        layout, hints = self.responses.layout, self._hints(x)
        held = in_memory(
            per_row(partial(_weights_and_curvature, layout, x), *self.sources, **hints)
        )

        slopes = len(x) - self.model.intercept

        def times(v: Array) -> Array:
            product: Array = total(partial(_hessian_times, layout, v), self.rows, held, **hints)[0]
            product[:slopes] += self.model.ridge * v[:slopes]
            return product

        return times
