"""Stored matrices as operators, against the explicit matrix."""

import importlib.util

import numpy as np
import pytest
from conftest import large_paths
from scipy import sparse

from sketchla.operators import RowsOperator
from sketchla.rows import Job, as_rows
from sketchla.rows.summaries import scale_columns

STORAGE = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "csr": sparse.csr_array,
    "csc": sparse.csc_array,
}


def draw(rng, shape, dtype):
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if dtype in "FD" else values).astype(dtype)


def check(value, truth, dtype):
    scale = abs(truth).max(initial=0)
    np.testing.assert_allclose(value, truth, rtol=0, atol=30 * np.finfo(dtype).eps * scale)


def check_products(operator, explicit, dtype, k=5):
    rng = np.random.default_rng(k)
    for op, a in (operator, explicit), (operator.adjoint(), explicit.conj().T):
        v, y = draw(rng, (a.shape[1], k), dtype), draw(rng, (a.shape[0], k), dtype)
        image, back, (normal, squares) = op.times(v), op.adjoint_times(y), op.normal_times(v)
        assert op.shape == a.shape
        assert image.dtype == back.dtype == normal.dtype == op.product_type(v)
        assert np.finfo(image.dtype).eps == np.finfo(dtype).eps
        check(image, a @ v, dtype)
        check(back, a.conj().T @ y, dtype)
        check(normal, a.conj().T @ (a @ v), dtype)
        check(squares, np.linalg.norm(a @ v, axis=0) ** 2, dtype)
        for value, truth in zip(op.both_products(v), (a @ v, a.conj().T @ (a @ v)), strict=True):
            assert value.dtype == image.dtype
            check(value, truth, dtype)


def check_all(rows, stored, dtype):
    wide = stored.astype(np.result_type(stored, float))
    scales = np.random.default_rng(0).uniform(0.5, 2, stored.shape[1])
    operator = RowsOperator(rows).centred().scaled(scales)
    np.testing.assert_allclose(operator.shift, wide.mean(axis=0), rtol=1e-13, atol=1e-15)
    explicit = (wide - operator.shift) * scales
    check_products(operator, explicit, dtype)
    check(operator.gram(np.dtype(dtype)), explicit.conj().T @ explicit, dtype)
    for op in operator, RowsOperator(rows, operator.shift, scales):
        check(op.column_squares(), np.linalg.norm(explicit, axis=0) ** 2, float)
    v = draw(np.random.default_rng(1), (stored.shape[1], 3), dtype)
    check(operator.image(v).dense(operator.product_type(v)), explicit @ v, dtype)


def matrix(dtype, offset=0.0, density=0.1):
    rng = np.random.default_rng(0)
    a = draw(rng, (150, 37), dtype) * (rng.random((150, 37)) < density)
    a[:, 0] += offset
    return a


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize(("stored", "working"), ["dd", "df", "fd", "ff", "DD", "DF", "Dd", "dD"])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_products_equal_those_of_the_explicit_matrix(both_paths, storage, stored, working, offset):
    a = matrix(stored, offset)
    rows = as_rows(STORAGE[storage](a), "A")
    check_all(rows, a, working)
    check_products(RowsOperator(rows), a.astype(np.result_type(a, float)), working)


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_scales_bring_any_size_into_the_range_of_float32(storage, size):
    a = matrix("d", 1e3)
    operator = RowsOperator(as_rows(STORAGE[storage](a * size), "A"), scales=np.full(37, 1 / size))
    explicit = a - a.mean(axis=0)
    check_products(operator.centred(), explicit, "f")
    check(operator.centred().gram(np.dtype("f")), explicit.T @ explicit, "f")


@pytest.mark.parametrize("storage", ["csr", "csc"])
@pytest.mark.parametrize("absent", [1, 4, 12])
def test_a_nearly_full_column_with_an_offset(both_paths, storage, absent):
    """The column is shifted as it is read, until so many entries are absent that it need not be."""
    a = matrix("d", 1e6)
    a[:absent, 0] = 0
    operator = RowsOperator(as_rows(STORAGE[storage](a), "A")).centred()
    check_products(operator, a - operator.shift, "f")


def test_files_dask_and_tensors(tmp_path):
    import dask.array

    a = matrix("d", 1e6, density=1)
    np.save(tmp_path / "a.npy", a)
    sources = [as_rows(tmp_path / "a.npy", "A"), as_rows(dask.array.from_array(a, (80, 20)), "A")]
    if importlib.util.find_spec("torch"):
        import torch

        from sketchla.rows.convert import tensor_rows

        sources.append(tensor_rows(torch.as_tensor(a), "A"))
    for rows in sources:
        check_all(rows, a, "f")


def test_the_adjoint_of_a_view_takes_two_passes():
    a = matrix("d")
    check_products(RowsOperator(scale_columns(as_rows(a, "A"), np.full(37, 2.0))), 2 * a, "d")


@pytest.mark.parametrize("storage", STORAGE)
def test_each_product_is_one_pass(storage):
    with Job() as job:
        operator = RowsOperator(as_rows(STORAGE[storage](matrix("d", 1e6)), "A")).centred()
        operator = operator.scaled(operator.column_squares() ** -0.5)
        operator.normal_times(np.ones((37, 4)))
        operator.adjoint().normal_times(np.ones((150, 4)))
        operator.gram()
    assert job.passes["A"] == 4


@pytest.mark.parametrize("storage", STORAGE)
def test_a_constant_column_is_centred_to_exactly_zero(both_paths, storage):
    a = matrix("d")
    a[:, 3] = 0.1
    operator = RowsOperator(as_rows(STORAGE[storage](a), "A")).centred()
    assert operator.shift[3] == 0.1
    assert operator.column_squares()[3] == 0
    assert not operator.gram()[3].any()


@pytest.mark.parametrize("storage", STORAGE)
def test_long_float32_sums_do_not_drift(storage):
    """Added one after another, 400,000 equal terms would be wrong in the third digit."""
    a, v = np.full((400_000, 3), 0.1, "f"), np.full((3, 9), 0.7, "f")
    with large_paths(block_bytes=1 << 24):
        operator = RowsOperator(as_rows(STORAGE[storage](a), "A"))
        product, squares = operator.normal_times(v)
    np.testing.assert_allclose(product, 400_000 * 0.1 * 0.21, rtol=5e-6)
    np.testing.assert_allclose(squares, 400_000 * 0.21**2, rtol=5e-6)


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize(("m", "n", "k"), [(0, 3, 2), (3, 0, 2), (4, 3, 0), (1, 1, 1), (1, 9, 9)])
def test_edge_shapes(both_paths, storage, m, n, k):
    a = np.arange(1.0, m * n + 1).reshape(m, n)
    operator = RowsOperator(as_rows(STORAGE[storage](a), "A"), np.full(n, 0.5))
    check_products(operator, a - 0.5, "d", k)
