"""Compiled loops that factor a graph Laplacian approximately, and solve with the factor."""

import numpy as np

from sketchla._types import Array
from sketchla.kernels.jit import inline, kernel

# An unsigned index spares Numba's test for a negative one.
_at = np.uint64


@inline
def _sort_by_weight(vertices: Array, weights: Array, first: int, end: int) -> None:
    """Shell's sort, which needs no memory."""
    gap = end - first
    while gap > 1:
        gap = 1 if gap < 12 else gap * 3 // 8
        for p in range(first + gap, end):
            vertex, weight, q = vertices[p], weights[p], p
            while q - gap >= first and weights[q - gap] > weight:
                vertices[q], weights[q] = vertices[q - gap], weights[q - gap]
                q -= gap
            vertices[q], weights[q] = vertex, weight


@kernel
def eliminate(
    edges: tuple[Array, Array, Array, Array],
    factor: tuple[Array, Array, Array, Array],
    slots: Array,
    tails: Array,
    uniforms: Array,
) -> bool:
    """Eliminate the vertices in order; return False if the factor's arrays are too short.

    Each edge is in the linked list of its lower end: `heads` starts the lists, and `following`
    continues them. Elimination would join all d neighbours; a random tree of d − 1 edges with the
    same expectation takes the place of that clique, and reuses the edges that it frees.
    """
    heads, following, ends, conductances = edges
    starts, neighbours, weights, pivots = factor
    size = 0
    for v in range(pivots.size):
        first, edge = size, heads[v]
        while edge >= 0:
            u = ends[edge]
            if slots[u] >= first:
                weights[slots[u]] += conductances[edge]
            elif size == weights.size:
                return False
            else:
                slots[u], neighbours[size], weights[size] = size, u, conductances[edge]
                size += 1
            edge = following[edge]
        _sort_by_weight(neighbours, weights, first, size)
        total = 0.0
        for p in range(size - 1, first - 1, -1):
            tails[p - first] = total
            total += weights[p]
        free = heads[v]
        for p in range(first, size - 1):
            # Draw one of the heavier neighbours in proportion to its weight.
            low, high, goal = p + 1, size - 1, tails[p - first] * uniforms[p % uniforms.size]
            while low < high:
                middle = (low + high) // 2
                low, high = (low, middle) if tails[middle - first] <= goal else (middle + 1, high)
            lower, upper = min(neighbours[p], neighbours[low]), max(neighbours[p], neighbours[low])
            edge, free = free, following[free]
            ends[edge], conductances[edge] = upper, weights[p] * (tails[p - first] / total)
            following[edge], heads[lower] = heads[lower], edge
        for p in range(first, size):
            weights[p] /= total
        pivots[v], starts[v + 1] = total, size
    return True


@kernel
def solve(factor: tuple[Array, Array, Array, Array], x: Array) -> None:
    """Overwrite x with (L·D·Lᵀ)⁻¹x, where a vertex without a pivot is held at zero."""
    starts, neighbours, weights, pivots = factor
    for place in range(pivots.size):
        v = _at(place)
        for p in range(_at(starts[v]), _at(starts[v + _at(1)])):
            u, weight = _at(neighbours[p]), weights[p]
            for c in range(_at(x.shape[1])):
                x[u, c] += weight * x[v, c]
    for back in range(pivots.size - 1, -1, -1):
        v = _at(back)
        inverse = 1 / pivots[v] if pivots[v] > 0 else 0.0
        for c in range(_at(x.shape[1])):
            value = x[v, c] * inverse
            for p in range(_at(starts[v]), _at(starts[v + _at(1)])):
                value += weights[p] * x[_at(neighbours[p]), c]
            x[v, c] = value
