"""The compiled steps that the dense and the sparse loop of `fused.py` share."""

from typing import Any

from numba import types
from numba.extending import typeof_impl

from sketchla._types import Array
from sketchla.kernels.fused import Operands
from sketchla.kernels.jit import inline
from sketchla.kernels.simd import (
    LANES,
    add,
    fma,
    load,
    load_lines,
    multiply,
    splat,
    store,
    store_lines,
    subtract,
)

#: A tuple whose length is the number of cache lines that a loop takes from each row at a time.
Lines = tuple[int, ...]


def _numba_type(given: Operands, context: Any) -> Any:
    """Type the images alike however they are strided, so that each loop compiles only once."""
    kinds = {name: typeof_impl(field, context) for name, field in given._asdict().items()}
    kinds["images"] = kinds["images"].copy(layout="A")
    return types.NamedTuple(list(kinds.values()), Operands)


typeof_impl.register(Operands)(_numba_type)


@inline
def carry(recent: Array, sums: Array, i: int, j: int, lines: Lines) -> None:
    """Move lines of `recent` into `sums`, and leave behind what rounding loses (Knuth's TwoSum)."""
    before, term = load_lines(sums, i, j, lines), load_lines(recent, i, j, lines)
    after = add(before, term)
    kept = subtract(after, before)
    store_lines(sums, i, j, after)
    store_lines(recent, i, j, add(subtract(before, subtract(after, kept)), subtract(term, kept)))


@inline
def finish_rows(products: Array, start: int, stop: int, given: Operands, out: Array) -> None:
    """Turn these rows of A·V into W·Y in `out`, note Y and its squares, and clear `products`."""
    targets, weights, images = given.targets, given.weights, given.images
    k = targets.shape[1]
    for j in range(0, k, LANES):
        squares = splat(0.0)
        for i in range(start, stop):
            y = load(products, i - start, j, LANES)
            store(products, i - start, j, LANES, splat(0.0))
            if len(targets):
                y = add(y, load(targets, i, j, k - j))
            if len(images):
                store(images, i, j, k - j, y)
            weighted = multiply(y, splat(weights[i])) if len(weights) else y
            squares = fma(weighted, y, squares)
            store(out, i - start, j, LANES, weighted)
        store(given.squares, 0, j, LANES, add(load(given.squares, 0, j, LANES), squares))
