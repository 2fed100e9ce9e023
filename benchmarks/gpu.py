"""PyTorch on CUDA. Each function is one suite, and needs about 60 GB on the card."""

import functools
import timeit

from harness import compare

import sketchla as sla

try:
    import torch
except ImportError:
    torch = None


def on_cuda(suite):
    @functools.wraps(suite)
    def run():
        if not (torch and torch.cuda.is_available()):
            print("skipped: no CUDA device")
            return
        print(torch.cuda.get_device_name(), "PyTorch", torch.__version__)
        torch.manual_seed(0)
        suite()

    return run


def timed(function):
    function()
    return min(timeit.repeat(lambda: (function(), torch.cuda.synchronize()), number=1, repeat=3))


def race(label, ours, peer_name, peer, target=None, note=""):
    """Without a target of its own, a call must be within 1.25× of a peer that takes 10 ms."""
    theirs = timed(peer)
    compare(label, timed(ours), peer_name, theirs, target or (0.8 if theirs > 0.01 else None), note)


def normal(*shape, dtype):
    return torch.randn(*shape, dtype=dtype, device="cuda")


def regression(m, n, cond, dtype, sides=1):
    u, v = (torch.linalg.qr(normal(n, n, dtype=dtype))[0] for _ in "uv")
    values = cond ** -torch.linspace(0, 1, n, dtype=dtype.to_real(), device="cuda")
    A = normal(m, n, dtype=dtype) @ ((u * values) @ v)
    b = A @ normal(n, sides, dtype=dtype)
    return A, b + 0.1 * b.std() * torch.randn_like(b)


def qr_solve(A, b):
    n = A.shape[1]
    R = torch.geqrf(torch.cat([A, b], dim=1))[0][:n]
    return torch.linalg.solve_triangular(R[:, :n], R[:, n:], upper=True)


def race_lstsq(label, A, b, target=None):
    fit, name, peer = sla.lstsq(A, b), "PyTorch lstsq", torch.linalg.lstsq
    note = f"({fit.method}, {fit.passes} passes, {fit.backward_error:.0e})"
    try:
        peer(A, b)
    except torch.linalg.LinAlgError:  # cuSOLVER refuses to apply Q at the largest sizes
        name, peer = "PyTorch geqrf", qr_solve
    race(label, lambda: sla.lstsq(A, b), name, lambda: peer(A, b), target, note)


def race_product(m, n, dtype, target=None):
    signal = normal(n, 20, dtype=dtype) * normal(n, 1, dtype=dtype).mul(0.5).exp()
    X, Y = (normal(n, m, dtype=dtype).addmm_(signal, normal(20, m, dtype=dtype)) for _ in "XY")
    product, truth = sla.matmul(X.T, Y, rtol=0.05), X.T @ Y
    note = f"({product.samples} terms, error {(product.value - truth).norm() / truth.norm():.3f})"
    label = f"matmul m {m:,}, n {n:,}, {str(dtype)[6:]}"
    race(label, lambda: sla.matmul(X.T, Y, rtol=0.05), "exact", lambda: X.T @ Y, target, note)


@on_cuda
def gpu():
    """The targets on a GPU."""
    for cond, target in [(1e2, 4), (1e10, None)]:
        label = f"lstsq 4,000,000×512, condition {cond:.0e}"
        race_lstsq(label, *regression(4_000_000, 512, cond, torch.float64), target)
    for dtype in (torch.float32, torch.float64):
        race_product(4096, 500_000, dtype, 5)


def count_sketch(A, d, nnz):
    out = A.new_zeros(d, A.shape[1])
    for _ in range(nnz):
        signs = torch.randint(2, (len(A), 1), device="cuda").to(A.dtype) * 2 - 1
        out.index_add_(0, torch.randint(d, (len(A),), device="cuda"), A * signs)
    return out / nnz**0.5


def qr_leverage(A):
    return torch.linalg.qr(A).Q.abs().square().sum(dim=1)


def weighted_lstsq(A, b, w):
    roots = w.sqrt()[:, None]
    return qr_solve(torch.cat([A, torch.ones_like(b)], dim=1) * roots, b * roots)


def other_calls(m, n, dtype):
    A, b = regression(m, n, 1e2, dtype)
    w, d, of = normal(m, dtype=dtype).exp(), 8 * n, f"{m:,}×{n:,}, {str(dtype)[6:]}"
    Y = normal(d, 16, dtype=dtype)
    calls = {
        "weights, intercept": (
            lambda: sla.lstsq(A, b, weights=w, intercept=True),
            lambda: weighted_lstsq(A, b, w),
        ),
        "leverage": (lambda: sla.leverage_scores(A), lambda: qr_leverage(A)),
        "leverage, rtol": (lambda: sla.leverage_scores(A, rtol=0.5), lambda: qr_leverage(A)),
        "sketch_and_solve": (
            lambda: sla.sketch_and_solve(A, b, eps=0.1),
            lambda: qr_solve(A, b),
        ),
        "CountSketch": (lambda: sla.CountSketch(d, m) @ A, lambda: count_sketch(A, d, 1)),
        "OSNAP": (lambda: sla.OSNAP(d, m) @ A, lambda: count_sketch(A, d, 8)),
        "OSNAP transposed": (
            lambda: sla.OSNAP(d, m).T @ Y,
            lambda: sum(Y[torch.randint(d, (m,), device="cuda")] for _ in range(8)),
        ),
        "Gaussian": (lambda: sla.Gaussian(64, m) @ A, lambda: normal(64, m, dtype=dtype) @ A),
        "gram": (lambda: sla.gram(A, rtol=0.05), lambda: A.T @ A),
    }
    for name, (ours, peer) in calls.items():
        race(f"{name} {of}", ours, "PyTorch", peer)


@on_cuda
def gpu_survey():
    """Other shapes, types and functions on a GPU."""
    double, single = torch.float64, torch.float32
    for m, n, cond, dtype, sides in [
        (10_000, 100, 1e2, double, 1),
        (20_000_000, 3, 1e2, double, 1),
        (5_000_000, 40, 1e2, double, 1),
        (5_000_000, 40, 1e10, double, 1),
        (1_000_000, 300, 1e2, single, 1),
        (1_000_000, 300, 1e5, double, 100),
        (500_000, 200, 1e2, torch.complex128, 10),
        (200_000, 2000, 1e2, double, 1),
        (200_000, 2000, 1e10, double, 1),
        (8000, 4000, 1e2, double, 1),
    ]:
        label = f"lstsq {m:,}×{n:,}×{sides}, {cond:.0e}, {str(dtype)[6:]}"
        race_lstsq(label, *regression(m, n, cond, dtype, sides))
    A, b = regression(1_000_000, 300, 1e2, double)
    race_lstsq("lstsq 1,000,000×300 by columns", A.T.contiguous().T, b)
    race_lstsq("lstsq 300×1,000,000", A.T, b[:300])
    for m, n in [(256, 8_000_000), (1000, 1_000_000), (8000, 50_000)]:
        race_product(m, n, single)
    X, Y = (normal(300_000, 2000, dtype=single) for _ in "XY")
    race("matmul of noise", lambda: sla.matmul(X.T, Y, rtol=0.05), "exact", lambda: X.T @ Y)
    other_calls(4_000_000, 64, double)
    other_calls(2_000_000, 800, double)
    other_calls(500_000, 1000, single)
