"""Tensors. The device primitives run on CPU tensors, and on CUDA where there is one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import backward_error, conditioned

import sketchla as sla
from sketchla.rows import as_rows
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
def test_agreement_with_numpy_on_rank_deficient_input(put, dtype, both_paths):
    rng = np.random.default_rng(0)
    A = (
        rng.integers(-9, 9, (700, 6))
        * (1 + 1j * rng.integers(0, 2, (700, 6)) if dtype == "D" else 1)
    ).astype(dtype)
    A[:, 5] = A[:, 0] + A[:, 1]
    b, w = rng.standard_normal(700).astype(dtype), rng.random(700)
    expected = everything(lambda array, name="A": array, A, b, w)
    for value, truth in zip(everything(put, A, b, w), expected, strict=True):
        assert value.device.type == put.device and value.numpy(force=True).dtype == truth.dtype
        tolerance = (1e-5 if dtype == "f" else 1e-10) * np.nanmax(abs(truth))
        assert_allclose(value.numpy(force=True), truth, atol=tolerance)


def test_rtol_samples(put):
    X = np.random.default_rng(1).random((40_000, 600)).astype("f")
    product = sla.gram(put(X), rtol=0.05, rng=0)
    assert not product.exact
    assert np.linalg.norm(np.asarray(product) - X.T @ X) <= 0.05 * np.linalg.norm(X.T @ X)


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
    from sketchla.kernels import tensor

    sizes, to_host = [], tensor._to_host
    monkeypatch.setattr(tensor, "_to_host", lambda t: sizes.append(t.numel()) or to_host(t))
    rng = np.random.default_rng(3)
    A, (b, w) = rng.random((700, 6)), rng.random((2, 700))
    everything(lambda array, name="A": tensor_rows(torch.as_tensor(array), name), A, b, w)
    assert max(sizes) <= len(A)
