"""The ways to a product: exactly, to a tolerance, from a given number of terms, or by a sketch."""

import math

import numpy as np

from sketchla._checks import read_rng, require_memory
from sketchla._plans import Unsuitable, run_plan
from sketchla._types import MatrixLike, Seed, double
from sketchla.products.deflation import Deflation, deflate
from sketchla.products.estimate import Estimate
from sketchla.products.operands import Operands
from sketchla.products.plan import Method, Plan
from sketchla.products.precision import diagonal_lift, lift_diagonal
from sketchla.products.probabilities import rule_probabilities
from sketchla.products.probe import best_route
from sketchla.products.result import Product
from sketchla.products.rounded import rounded_sum
from sketchla.products.sample import Sample, gathered
from sketchla.products.terms import Sizes, Terms
from sketchla.products.tolerance import Search
from sketchla.products.undrawn import MISSED_HITS, Draw
from sketchla.rows import in_memory
from sketchla.rows.summaries import why_not_finite
from sketchla.sketches.base import Sketch
from sketchla.sketches.sampling import CappedSampler

# The rounding allowed to an exact product for which no tolerance was given.
_DEFAULT_ROUNDING = 1e-4


def exact_product(operands: Operands, sizes: Sizes | None, rtol: float) -> Product:
    """Add up all terms, whose sizes may be known."""
    terms = operands.terms
    value = terms.exact(sizes, rtol)
    try:
        return Product._unsampled(operands.output(value), terms.count, exact=True)
    except ValueError:
        raise why_not_finite("the product", *terms.stored) from None


def by_tolerance(
    operands: Operands, plan: Plan, rtol: float, confidence: float, rng: Seed
) -> Product:
    """Try the plan's methods in order. They share one scan."""
    terms, sizes = operands.terms, None
    deflation: Deflation | None = None

    def attempt(method: Method) -> Product:
        nonlocal sizes, deflation
        if method == "exact":
            return exact_product(operands, sizes, rtol)
        generator = read_rng(rng)
        if method == "rounded":
            return Product._rounded(
                *rounded_sum(operands, rtol, confidence, generator), terms.count
            )
        if sizes:
            raise Unsuitable("the terms were scanned in vain before")
        route = best_route(terms, plan, rtol, generator) if method == "probed" else None
        if route and route.basis is not None:
            sizes, deflation = deflate(terms, route.side, route.basis)
        else:
            sizes = terms.scan(rough=True)
        search = Search(operands, sizes, deflation, plan, rtol, confidence, generator)
        return search.run(route.needed if route else terms.count)

    return run_plan(plan.methods, attempt, "no sample met rtol", "pass rtol=0")


def by_count(operands: Operands, s: int, rule: MatrixLike, replace: bool, rng: Seed) -> Product:
    """Draw s terms by a rule."""
    terms, dtype, generator = operands.terms, operands.output.dtype, read_rng(rng)
    p, sizes = rule_probabilities(terms, rule, generator)
    needed = np.count_nonzero(sizes.relative if sizes else p)
    if needed == 0 or (s >= needed and not replace):
        return exact_product(operands, sizes, _DEFAULT_ROUNDING)
    if replace:
        require_memory(48.0 * s, f"a sample of {s:,} terms", "ask for fewer")
        p, threshold = np.asarray(p), 1 / s
        ends = np.cumsum(p)
        indices = np.searchsorted(ends, np.sort(generator.random(s)) * ends[-1], "right")
        expected, chance = s * p[indices], np.ones(s)
    else:
        sampler = CappedSampler(p, generator)
        (indices, expected), threshold = sampler.draw(s), sampler.threshold(s)
        chance = 1 - expected
    # A Gram matrix's lift must stay a tenth below the typical sampling error.
    if terms.is_gram and diagonal_lift(terms.shape[0], s, dtype, dtype) > 0.1 / math.sqrt(s):
        dtype = double(dtype)
    if sizes:
        drawn_sizes = sizes.take(indices)
        sample = Sample.take(terms, sizes, indices, expected, chance, dtype)
    else:
        drawn = gathered(terms, indices)
        drawn_sizes = drawn.scan().take(slice(None))
        sample = Sample.take(drawn, drawn_sizes, np.arange(len(indices)), expected, chance, dtype)
    missable = None
    if isinstance(rule, str) and rule == "optimal":
        # Every term that is left to chance would be a hit of the same size.
        missable = min(chance.sum(), MISSED_HITS) * sample.sizes[chance > 0].max(initial=0)
    survey = Draw(terms, indices, expected, p, threshold, drawn_sizes).floors
    total = sample.total()
    estimate = Estimate(sample, total, sample.variance(total), operands.output, survey, missable)
    return Product._sampled(estimate, indices, expected)


def by_sketch(operands: Operands, sketch: Sketch) -> Product:
    """Multiply the sketches of the sources."""
    terms, dtype, d = operands.terms, operands.output.dtype, sketch.shape[0]
    total = Terms(*map(in_memory, sketch.checked_sketches(*terms.sources))).add_up(double(dtype))
    if terms.is_gram:
        lift_diagonal(total, diagonal_lift(len(total), d, total.dtype, dtype))
    return Product._unsampled(operands.output(total), d, exact=False)
