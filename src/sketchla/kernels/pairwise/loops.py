"""The compiled loop: it makes a strip of a kernel matrix in the first cache, and uses it there."""

from typing import Any

from sketchla._types import Array
from sketchla.kernels.jit import inline, kernel
from sketchla.kernels.pairwise.formula import ABSOLUTE, CHI2, DECAY, DOT, MATERN, SQUARED
from sketchla.kernels.pairwise.lanes import absolute, capped, decay, quotient, square_root
from sketchla.kernels.simd import (
    LANES,
    add,
    fma,
    load_lines,
    multiply,
    splat,
    splat_like,
    store,
    store_lines,
    subtract,
    total,
)

#: Four points meet a panel of 32 others in sixteen registers.
HEIGHT, PANEL = 4, 4 * LANES
_PANEL_LINES, _ONE_LINE = (0, 0, 0, 0), (0,)


@inline
def _with_term(term: int, coordinate: float, y: Any, sums: Any) -> Any:
    x = splat_like(coordinate, y)
    if term == DOT:
        return fma(x, y, sums)
    difference = subtract(x, y)
    if term == SQUARED:
        return fma(difference, difference, sums)
    if term == ABSOLUTE:
        return add(absolute(difference), sums)
    return fma(difference, quotient(difference, add(x, y)), sums)


@inline
def _sum_terms(
    term: int, x: Array, i: int, panels: Array, start: int, width: int, strip: Array
) -> None:
    features = x.shape[1]
    for j in range(0, width, PANEL):
        first = (start + j) // PANEL * features
        a = b = c = d = splat_like(0.0, load_lines(strip, 0, 0, _PANEL_LINES))
        for feature in range(features):
            y = load_lines(panels, first + feature, 0, _PANEL_LINES)
            a = _with_term(term, x[i, feature], y, a)
            b = _with_term(term, x[i + 1, feature], y, b)
            c = _with_term(term, x[i + 2, feature], y, c)
            d = _with_term(term, x[i + 3, feature], y, d)
        store_lines(strip, 0, j, a)
        store_lines(strip, 1, j, b)
        store_lines(strip, 2, j, c)
        store_lines(strip, 3, j, d)


@inline
def _finish(profile: int, numbers: Any, width: int, strip: Array) -> None:
    gain, offset, order, linear, quadratic = numbers
    for row in range(HEIGHT):
        for j in range(0, width, PANEL):
            t = load_lines(strip, row, j, _PANEL_LINES)
            t = fma(t, splat_like(gain, t), splat_like(offset, t))
            if profile == DECAY:
                entries = decay(t)
            elif profile == MATERN:
                r = capped(square_root(t))
                slope = fma(r, splat_like(quadratic, r), splat_like(linear, r))
                entries = multiply(fma(r, slope, splat_like(1.0, r)), decay(r))
            else:
                entries = t
                for _ in range(1, int(order)):
                    entries = multiply(entries, t)
            store_lines(strip, row, j, entries)


@inline
def _multiply(strip: Array, i: int, start: int, width: int, operands: Any) -> None:
    vectors, sums, mirrored_vectors, mirrored_sums = operands
    for k in range(len(vectors)):
        a = b = c = d = splat(0.0)
        for j in range(0, width, LANES):
            v = load_lines(vectors, k, start + j, _ONE_LINE)
            a = fma(load_lines(strip, 0, j, _ONE_LINE), v, a)
            b = fma(load_lines(strip, 1, j, _ONE_LINE), v, b)
            c = fma(load_lines(strip, 2, j, _ONE_LINE), v, c)
            d = fma(load_lines(strip, 3, j, _ONE_LINE), v, d)
        sums[k, i] += total(a)
        sums[k, i + 1] += total(b)
        sums[k, i + 2] += total(c)
        sums[k, i + 3] += total(d)
    for k in range(len(mirrored_vectors)):
        a, b = splat(mirrored_vectors[k, i]), splat(mirrored_vectors[k, i + 1])
        c, d = splat(mirrored_vectors[k, i + 2]), splat(mirrored_vectors[k, i + 3])
        for j in range(0, width, LANES):
            v = multiply(load_lines(strip, 0, j, _ONE_LINE), a)
            v = fma(load_lines(strip, 1, j, _ONE_LINE), b, v)
            v = fma(load_lines(strip, 2, j, _ONE_LINE), c, v)
            v = fma(load_lines(strip, 3, j, _ONE_LINE), d, v)
            v = add(v, load_lines(mirrored_sums, k, start + j, _ONE_LINE))
            store_lines(mirrored_sums, k, start + j, v)


@kernel
def sweep(
    x: Array,
    panels: Array,
    term: int,
    profile: int,
    numbers: Any,
    strip: Array,
    out: Array,
    operands: Any,
) -> None:
    """Compute the tile T of x and the points in `panels`; store it in `out`, if that has rows.

    `operands` are V, S, V′ and S′, each with a row for each vector: S gains T·V, and S′ gains
    Tᵀ·V′. All but `out` are padded with zeros to whole strips and panels.
    """
    columns = len(panels) // x.shape[1] * PANEL
    for start in range(0, columns, strip.shape[1]):
        width = min(strip.shape[1], columns - start)
        for i in range(0, len(x), HEIGHT):
            # A constant term lets the compiler drop the branches of the innermost loop.
            if term == SQUARED:
                _sum_terms(SQUARED, x, i, panels, start, width, strip)
            elif term == DOT:
                _sum_terms(DOT, x, i, panels, start, width, strip)
            elif term == ABSOLUTE:
                _sum_terms(ABSOLUTE, x, i, panels, start, width, strip)
            else:
                _sum_terms(CHI2, x, i, panels, start, width, strip)
            _finish(profile, numbers, width, strip)
            _multiply(strip, i, start, width, operands)
            for row in range(min(HEIGHT, len(out) - i)):
                for j in range(0, width, LANES):
                    entries = load_lines(strip, row, j, _ONE_LINE)
                    store(out, i + row, start + j, out.shape[1] - start - j, entries)
