"""Tensors. The device primitives run on CPU tensors, and on CUDA where there is one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import backward_error, conditioned

import sketchla as sla
from sketchla.kernels import block, hashing
from sketchla.rows import as_rows, fold
from sketchla.rows.convert import tensor_rows

torch = pytest.importorskip("torch")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.fixture(
    params=["shared memory", "device primitives", pytest.param("cuda", marks=needs_cuda)]
)
def put(request):
    def put(array, name="A"):
        tensor = torch.as_tensor(array, device="cuda" if request.param == "cuda" else "cpu")
        return tensor_rows(tensor, name) if request.param == "device primitives" else tensor

    put.device = "cuda" if request.param == "cuda" else "cpu"
    return put


@pytest.fixture(params=["results on the host", "results on the device"])
def both_homes(request, monkeypatch):
    if request.param == "results on the device":
        monkeypatch.setattr(block, "RESIDENT_FROM", 0)
        monkeypatch.setattr(fold, "DEVICE_BLOCK_BYTES", 1 << 14)
        monkeypatch.setattr(fold, "THREAD_BYTES", 256)


def everything(put, A, b, w):
    S = sla.OSNAP(30, len(A), rng=0)
    a, b, w = put(A), put(b, "b"), put(w, "weights")
    fit = sla.lstsq(a, b, weights=w, intercept=True)
    product = sla.matmul(put(A.T), put(A, "B"), samples=90, rng=0)
    return [
        product.value,
        product.standard_errors(),
        sla.gram(a, samples=90, balanced=True, rng=0).value,
        sla.gram(a, rtol=1e-6).value,
        sla.gram(a, sketch=S).value,
        S @ a,
        S.T @ put(A[:30]),
        sla.Gaussian(5, len(A), rng=0) @ a,
        sla.Gaussian(30, len(A), rng=0).T @ put(A[:30]),
        sla.SRTT(9, 30, rng=0) @ sla.SparseStack(30, len(A), rng=0) @ a,
        sla.gram(a, samples=90, replace=True, probabilities="approximate", rng=0).value,
        sla.lstsq(a, b, ridge=0.5, method="sketch", rng=0).x,
        sla.leverage_scores(a),
        sla.sample_rows(a, samples=40, rng=0) @ a,
        fit.x,
        fit.standard_errors("HC3"),
        *[
            sla.factor(a, method=m, rng=0).solve(b).x
            for m in ["direct", "gram", "sketch", "iterative"]
        ],
        sla.lstsq(put(A.T), np.arange(6, dtype=A.dtype)).x,
        sla.lstsq(put(A.T), np.arange(6, dtype=A.dtype), intercept=True).x,
        sla.matmul(A.T, put(A, "B"), rtol=1e-6).value,
        sla.sketch_and_solve(a, b, eps=0.2, rng=0).x,
    ]


@pytest.mark.parametrize("dtype", "dfD")
@pytest.mark.parametrize("rank", [5, 6])
def test_agreement_with_numpy(put, dtype, rank, both_homes):
    rng = np.random.default_rng(0)
    A = (
        rng.integers(-9, 9, (700, 6))
        * (1 + 1j * rng.integers(0, 2, (700, 6)) if dtype == "D" else 1)
    ).astype(dtype)
    A[:, rank:] = A[:, :1] + A[:, 1:2]
    b, w = rng.standard_normal(700).astype(dtype), rng.random(700)
    expected = everything(lambda array, name="A": array, A, b, w)
    for value, truth in zip(everything(put, A, b, w), expected, strict=True):
        assert value.device.type == put.device and value.numpy(force=True).dtype == truth.dtype
        tolerance = (1e-5 if dtype == "f" else 1e-10) * np.nanmax(abs(truth))
        assert_allclose(value.numpy(force=True), truth, atol=tolerance)


def test_rtol_samples(put):
    # A GPU needs a far larger product before sampling pays.
    shape = (50_000, 8000) if put.device == "cuda" else (40_000, 600)
    X = torch.rand(shape, device=put.device, generator=torch.Generator(put.device).manual_seed(1))
    product, truth = sla.matmul(put(X.T), put(X, "B"), rtol=0.05, rng=0), X.T @ X
    assert not product.exact
    assert (product.value - truth).norm() <= 0.05 * truth.norm()


@pytest.mark.parametrize("cond", [1e2, 1e10])
@pytest.mark.parametrize("method", ["auto", "direct", "sketch"])
def test_a_large_factor_stays_on_the_device_and_is_accurate(put, cond, method):
    rng = np.random.default_rng(4)
    A, b = conditioned(6000, 260, cond, rng), rng.standard_normal(6000)
    factor = sla.factor(put(A), method=method, rng=0)
    assert factor.rank == 260
    assert backward_error(A, b, factor.solve(put(b, "b")).x.numpy(force=True)) <= 1e-15
    scores = factor.leverage_scores().numpy(force=True)
    assert_allclose(scores, (np.linalg.qr(A)[0] ** 2).sum(axis=1), rtol=1e-10 + 1e-15 * cond)


@pytest.mark.parametrize("method", ["auto", "direct", "gram", "sketch"])
def test_repeated_rows_build_up_no_rounding(put, method):
    A = np.tile([[1.0, 1, 0], [1, 1, 0], [1, 0, 1], [1, 0, 1]], (100_000, 1))
    fit = sla.lstsq(put(A), put(np.tile([1.0, 1, 3, 3], 100_000), "b"), method=method, rng=0)
    assert fit.rank == 2
    assert_allclose(fit.x.numpy(force=True), [4 / 3, -1 / 3, 5 / 3], rtol=1e-12)
    A = np.full((1_000_000, 2), 0.1)
    A[::3, 1] = 0.7
    b = np.repeat([0.301, -0.299], 500_000)
    x = sla.lstsq(put(A), put(b, "b"), method=method, rng=0).x
    assert backward_error(A, b, x.numpy(force=True)) <= 1e-15


@pytest.mark.parametrize("shape", [(1_000_000, 3), (30_000, 300)])
def test_a_long_single_precision_sum_keeps_rtol(put, shape):
    X = np.full(shape, 0.1, np.float32)
    value = sla.matmul(put(X.T), put(X, "B"), rtol=1e-4).value
    assert_allclose(value.numpy(force=True), len(X) * float(X[0, 0]) ** 2, rtol=1e-4)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("key", [0, 2**63 + 12345, 2**64 - 1])
def test_a_device_draws_the_same_entries(device, key):
    home = tensor_rows(torch.ones(1, 1, device=device), "A").read(0, 1).home
    span = 2**33, 2**33 + 999
    for d, nnz, banded in [(9, 8, False), (2**31 - 1, 3, False), (2**31 - 1, 3, True)]:
        there, here = (
            hashing.sparse_entries(key, *span, d, nnz, banded=banded, compiled=False, home=like)
            for like in (home, None)
        )
        assert not isinstance(there[0], np.ndarray)
        np.testing.assert_equal(tuple(map(np.asarray, there)), here)
    there, here = (hashing.gaussian_entries(key, *span, 5, like) for like in (home, None))
    assert_allclose(np.asarray(there), here, rtol=1e-14)
    there, here = (hashing.random_order(key, np.ones(999, like=like)) for like in (home, None))
    np.testing.assert_array_equal(np.asarray(there), here)


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_extreme_scales(put, both_homes, scale):
    rng = np.random.default_rng(5)
    A, b = rng.standard_normal((300, 4)) + 1j, rng.standard_normal(300)
    for call, power in [
        (lambda a: sla.gram(a, samples=50, rng=0).value, 2),
        (lambda a: sla.gram(a, samples=50, balanced=True, rng=0).standard_errors(), 2),
        (lambda a: sla.lstsq(a, b).x, -1),
    ]:
        assert_allclose(call(put(A * scale)).numpy(force=True) / scale**power, call(A), rtol=1e-9)


@pytest.mark.parametrize(("dtype", "cond", "limit"), [("d", 1e10, 1e-15), ("f", 1e2, 5e-7)])
def test_reduced_precision_matmul_costs_no_accuracy(put, dtype, cond, limit):
    rng = np.random.default_rng(2)
    A, b = conditioned(40_000, 64, cond, rng, dtype), rng.standard_normal(40_000).astype(dtype)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(put.device, torch.bfloat16):
            x = sla.lstsq(put(A), put(b, "b"), rng=0).x
    finally:
        torch.set_float32_matmul_precision("highest")
    assert backward_error(A, b, x.numpy(force=True)) <= limit


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_accumulates_in_more(put, dtype):
    ones = put(torch.ones(100_001, 2, dtype=dtype))
    value = sla.gram(ones, rtol=1e-6).value
    assert value.dtype == torch.float32 and (value == 100_001).all()
    assert sla.leverage_scores(ones).sum().item() == pytest.approx(1, rel=1e-4)


def test_cpu_tensors_share_memory_and_refusals_name_the_remedy():
    tensor = torch.ones(9, 3, dtype=torch.float64)
    assert np.shares_memory(as_rows(tensor, "A").read(0, 9).data, tensor.numpy())
    assert isinstance(tensor.T @ sla.SRTT(4, 9).T, torch.Tensor)
    with pytest.raises(ValueError, match=r"A\.detach\(\)"):
        sla.leverage_scores(tensor.clone().requires_grad_())
    with pytest.raises(TypeError, match="sparse tensor"):
        sla.leverage_scores(tensor.to_sparse())


def test_the_matrix_never_comes_to_the_host(monkeypatch):
    sizes, numpy = [], torch.Tensor.numpy
    monkeypatch.setattr(
        torch.Tensor, "numpy", lambda t, force: sizes.append(t.numel()) or numpy(t, force=force)
    )
    rng = np.random.default_rng(3)
    A, (b, w) = rng.random((700, 6)), rng.random((2, 700))
    everything(lambda array, name="A": tensor_rows(torch.as_tensor(array), name), A, b, w)
    assert max(sizes) <= 2 * len(A)  # the two norms of each term


@pytest.mark.parametrize("scale", [1e-25, 1.0, 1e25])
def test_rough_norms_hold_at_any_scale(put, scale):
    X = (np.random.default_rng(6).standard_normal((50, 300)) * scale).astype("f")
    norms = as_rows(put(X), "X").read(0, 50).rough_row_norms()
    assert_allclose(np.asarray(norms), np.linalg.norm(X.astype(float), axis=1), rtol=1e-6)


def test_a_repeated_sketch_rounds_the_same_way(put):
    A, S = put(np.random.default_rng(7).standard_normal((50_000, 9))), sla.OSNAP(40, 50_000, rng=0)
    assert torch.equal(S @ A, S @ A)
