"""Every kind of block against plain NumPy, primitive by primitive."""

import importlib.util
import pickle

import numpy as np
import pytest
from conftest import large_paths
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from sketchla.kernels.dense import sketch_loops, tiles
from sketchla.kernels.dense.adjustment import UNADJUSTED
from sketchla.kernels.dense.block import DenseBlock
from sketchla.kernels.dense.compiled import CompiledDenseBlock
from sketchla.kernels.sparse.block import SparseBlock
from sketchla.kernels.sparse.compiled import CompiledSparseBlock
from sketchla.rows import csr


def tensor_block(a, device="cpu"):
    import torch

    from sketchla.kernels.device.block import TensorBlock

    return TensorBlock(torch.as_tensor(a, device=device))


KINDS = {
    "dense": DenseBlock,
    "compiled rows": CompiledDenseBlock,
    "compiled columns": lambda a: CompiledDenseBlock(np.asfortranarray(a)),
    "sparse": lambda a: SparseBlock(sparse.csr_array(a)),
    "compiled sparse": lambda a: CompiledSparseBlock(sparse.csr_array(a)),
}
if importlib.util.find_spec("torch"):
    KINDS["tensor"] = tensor_block
    if importlib.import_module("torch").cuda.is_available():
        KINDS["cuda"] = lambda a: tensor_block(a, "cuda")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", "fdD")
@settings(max_examples=25)
@given(st.integers(1, 1200), st.integers(1, 35), st.integers(1, 9), st.sampled_from([0.1, 1.0]))
def test_primitives(kind, dtype, m, n, k, density):
    rng, wide = np.random.default_rng([m, n, k]), np.result_type(dtype, float)

    def draw(rows, columns):
        values = rng.standard_normal((rows, 2 * columns))
        return values.view(complex) if dtype == "D" else values[:, :columns].copy()

    def check(value, truth):
        np.testing.assert_allclose(value, truth, rtol=0, atol=1e-12 * (1 + abs(truth).max()))

    stored = (draw(m, n) * (rng.random((m, n)) < density)).astype(dtype)
    block, a, b, x = KINDS[kind](stored), stored.astype(wide), draw(m, k), draw(n, k)
    if k % 2:  # as on a cluster
        block = pickle.loads(pickle.dumps(block))
    check(block.row_norms(), np.linalg.norm(a, axis=1))
    check(block.column_squares(), np.linalg.norm(a, axis=0) ** 2)
    check(block.peaks(0), abs(a).max(axis=0))
    rows = np.arange(0, m, 3)
    check(block.join([block.take(rows), block.conj()]).dense(wide), np.vstack([a[rows], a.conj()]))
    w, shift, scales = rng.random(m), draw(1, n)[0], rng.random(n + 1)
    scaled = block.scaled(wide, rows=w, shift=shift, columns=scales, ones=True)
    check(scaled.dense(wide), w[:, None] * np.column_stack([a - shift, np.ones(m)]) * scales)
    check(block.scaled(wide, rows=w).dense(wide), w[:, None] * a)

    gradient, squares = block.residual(DenseBlock(b), x)
    check(gradient, a.conj().T @ (b - a @ x))
    check(squares, np.linalg.norm(b - a @ x, axis=0) ** 2)
    check(block.residual(None, x)[0], -a.conj().T @ a @ x)
    check(block.adjoint_times(b), a.conj().T @ b)
    for own in shift, draw(m, 1):
        image = (a - own) @ x
        check(block.times(x, shift=own).dense(wide), image)
        check(block.adjoint_times(b, own), (a - own).conj().T @ b)
        product, squares = block.normal_times(x, own, w)
        check(product, (a - own).conj().T @ (w[:, None] * image))
        check(squares, w @ abs(image) ** 2)
    check(block.normal_times(x)[0], a.conj().T @ a @ x)
    sums, squares = block.shifted_sums(shift)
    check(sums, (a - shift).sum(axis=0))
    check(squares, np.linalg.norm(a - shift, axis=0) ** 2)
    check(block.thin_product(x)[1], np.linalg.norm(a, axis=1))
    check(block.thin_product(x, norms=False)[0], a @ x)
    check(block.thin_product(b, transposed=True)[0], a.T @ b)
    shifted, owed = np.zeros((n, n), wide, "F"), np.zeros(n, wide)
    block.add_shifted_gram(shifted, wide, shift, owed)
    shifted -= np.triu(np.outer(shift.conj(), owed) + np.outer(owed.conj(), shift))
    check(shifted, np.triu((a - shift).conj().T @ (a - shift)))

    view, design = block.adjusted(rows=w, shift=shift, ones=True), scaled.dense(wide) / scales
    longer, normal = draw(n + 1, k), np.zeros((n + 1, n + 1), wide, "F")
    check(view.residual(DenseBlock(b), longer)[0], design.conj().T @ (b - design @ longer))
    check(view.residual(None, longer[:, :1])[0], -design.conj().T @ design @ longer[:, :1])
    check(view.take(slice(m // 2, m)).times(longer).dense(wide), design[m // 2 :] @ longer)
    view.add_gram(normal, wide)
    check(normal, np.triu(design.conj().T @ design))
    check(view.take(rows).dense(wide), design[rows])

    upper = np.triu(draw(n, n))
    check(block.times(upper, upper=True).dense(wide), a @ upper)
    check(block.image_squares(upper, upper=True), np.linalg.norm(a @ upper, axis=1) ** 2)
    check(block.quadratic_forms(x @ x.conj().T), np.linalg.norm(a @ x, axis=1) ** 2)

    gram, cross, sketch = (
        np.zeros((n, n), wide, "F"),
        np.zeros((n, k), wide),
        np.zeros((5, n), wide),
    )
    block.add_gram(gram, wide)
    check(gram, np.triu(a.conj().T @ a))
    block.add_cross(cross, DenseBlock(b))
    check(cross, a.T @ b)
    targets, values = rng.integers(0, 5, (2, m)).astype(np.uint32), rng.standard_normal((2, m))
    block.add_sketch(sketch, targets, values)
    check(sketch, sum(np.eye(5)[t].T * v for t, v in zip(targets, values, strict=True)) @ a)
    triangle = block.triangle(DenseBlock(b))
    check(triangle[:, :n].conj().T @ triangle, a.conj().T @ np.hstack([a, b]))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("stored", "working"), ["dd", "df", "fd"])
@settings(max_examples=30)
@given(st.integers(0, 700), st.integers(1, 110), st.integers(1, 20))
def test_tiles(order, stored, working, m, n, k):
    """These run on any processor, though only some choose them."""
    rng, working = np.random.default_rng([m, n, k]), np.dtype(working)
    # Whole numbers multiply exactly, and NaN around the block shows any read beyond it.
    around = np.full((m + 9, n + 9), np.nan, stored, order)
    a = around[1 : m + 1, 2 : n + 2]
    a[:] = rng.integers(-9, 10, (m, n))
    exact = a.astype(float)
    for matrix in rng.integers(-9, 10, (n, k)), np.triu(rng.integers(-9, 10, (n, n))):
        upper = len(matrix.T) == n and not np.tril(matrix, -1).any()
        squares = tiles.image_squares(a, np.asfortranarray(matrix, working), upper)
        np.testing.assert_array_equal(squares, ((exact @ matrix) ** 2).sum(axis=1))
    for transposed in (False, True) if m else ():
        big = exact.T if transposed else exact
        thin = rng.integers(-9, 10, (big.shape[1], 3 * k)).astype(float)
        product, squares = tiles.thin_product(a, thin, transposed)
        np.testing.assert_array_equal(product, big @ thin)
        np.testing.assert_array_equal(squares, (exact**2).sum(axis=1))
    gram, cross = np.ones((n, n), order="F"), np.ones((n, 3 * k), order="F")
    b = rng.integers(-9, 10, (m, 3 * k)).astype(float)
    tiles.add_gram(a, UNADJUSTED, b, working, gram, cross)
    np.testing.assert_array_equal(gram, 1 + np.triu(exact.T @ exact))
    np.testing.assert_array_equal(cross, 1 + exact.T @ b)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("stored", "df")
@settings(max_examples=20)
@given(st.integers(1, 5000), st.integers(1, 140), st.integers(1, 300))
def test_sums_by_targets(order, stored, m, n, d):
    """In several runs and panels, with rows of the sketch that get nothing."""
    rng = np.random.default_rng([m, n, d])
    a = np.full((m + 9, n + 9), np.nan, stored, order)[1 : m + 1, 2 : n + 2]
    a[:] = rng.integers(-9, 10, (m, n))
    targets, values = rng.integers(0, d, (3, m)).astype(np.uint32), rng.choice([-1.0, 2], (3, m))
    sketch = np.ones((d, n))
    sketch_loops.sum_by_targets(a, targets, values, sketch)
    entries = values.ravel(), (targets.ravel(), np.tile(np.arange(m), 3))
    np.testing.assert_array_equal(sketch, 1 + sparse.coo_array(entries, shape=(d, m)) @ a)


@pytest.mark.parametrize("kind", ["compiled rows", "compiled columns", "compiled sparse"])
@pytest.mark.parametrize(
    ("m", "n", "k", "working"),
    [(700, 300, 16, "f"), (2100, 41, 17, "f"), (300, 521, 52, "d"), (70, 13_000, 24, "d")],
)
def test_fused_products_across_panels_and_groups(kind, m, n, k, working):
    # Small whole numbers multiply exactly, and NaN around the block shows any read beyond it.
    rng, order = np.random.default_rng(m), "F" if kind == "compiled columns" else "C"
    a = np.full((m + 9, n + 9), np.nan, order=order)[1 : m + 1, 2 : n + 2]
    a[:] = rng.integers(-2, 3, (m, n))
    block = KINDS[kind](a) if kind == "compiled sparse" else CompiledDenseBlock(a)
    v, y = (rng.integers(-1, 2, (length, k)).astype(working) for length in (n, m))
    shift, weights = rng.integers(-1, 2, n).astype(float), rng.integers(0, 3, m) ** 2.0
    image = (a - shift) @ v
    np.testing.assert_array_equal(block.times(v, shift=shift).data, image)
    np.testing.assert_array_equal(block.adjoint_times(y, shift), (a - shift).T @ y)
    product, squares = block.normal_times(v, shift, weights)
    np.testing.assert_array_equal(product, (a - shift).T @ (weights[:, None] * image))
    np.testing.assert_array_equal(squares, weights @ image**2)
    wider = np.full((m, k + 2), np.nan, working)
    np.testing.assert_array_equal(
        block.normal_times_with_image(wider[:, 1:-1], v, shift, weights), product
    )
    np.testing.assert_array_equal(wider, np.pad(image, [(0, 0), (1, 1)], constant_values=np.nan))


@pytest.mark.parametrize("kind", ["compiled rows", "compiled columns", "compiled sparse"])
def test_rounding_in_a_long_adjoint_does_not_grow(kind):
    """Added one after another, these terms are wrong by 10,000 roundings."""
    a = np.tile([[0.1, 0], [0, 0.1]], (1 << 17, 1))
    product = KINDS[kind](a).adjoint_times(np.ones((len(a), 8)))
    np.testing.assert_allclose(product, 0.1 * (1 << 17), rtol=16 * np.finfo(float).eps)


@pytest.mark.parametrize("shape", [(1, 1), (300, 7), (7, 300), (90, 80)])
@pytest.mark.parametrize("density", [0, 0.05, 1])
def test_columns_become_rows_on_threads(monkeypatch, shape, density):
    for name, value in {"_THREADED_FROM": 0, "_RUN_ROWS": 5, "_ENTRIES_PER_VISIT": 1}.items():
        monkeypatch.setattr(csr, name, value)
    rng = np.random.default_rng(0)
    a = rng.standard_normal(shape) * (rng.random(shape) < density)
    with large_paths(workers=3):
        rows = csr.canonical_csr(sparse.csc_array(a), a.dtype)
    assert rows.format == "csr"
    assert rows.has_canonical_format
    np.testing.assert_array_equal(rows.toarray(), a)
