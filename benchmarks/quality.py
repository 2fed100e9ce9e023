"""Measured distortion: the tables in docs/sketches.md. Each function is one suite."""

import numpy as np
from scipy import linalg

import sketchla as sla

KINDS = [sla.Gaussian, sla.OSNAP, sla.SparseStack, sla.SRTT, sla.CountSketch]


def bases(m, n):
    rng = np.random.default_rng(0)
    gaussian = rng.standard_normal((m, n))
    yield "Gaussian", linalg.orth(gaussian)
    yield "identity above zeros", np.eye(m, n)
    yield "stacked identities", linalg.orth(np.tile(np.eye(n), (m // n, 1)))
    yield "heavy tails", linalg.orth(gaussian * (1 + rng.pareto(1, (m, 1))))


def distortion_of(S, U):
    values = linalg.svdvals(S @ U)
    return max(values[0] - 1, 1 - values[-1] * (len(values) == U.shape[1]))


def distortion():
    """Median over 11 seeds on 10,000×50, for Gaussian / coherent input."""
    inputs = [U for _, U in bases(10_000, 50)][:2]
    print("| rows | " + " | ".join(kind.__name__ for kind in KINDS) + " | sample_rows |")
    for d in (100, 200, 800, 3200):
        makers = [lambda U, seed, kind=kind: kind(d, len(U), rng=seed) for kind in KINDS]
        makers.append(lambda U, seed: sla.sample_rows(U, samples=d, rng=seed))
        cells = [
            [np.median([distortion_of(make(U, seed), U) for seed in range(11)]) for U in inputs]
            for make in makers
        ]
        print(f"| {d:,} | " + " | ".join(f"{a:.2f} / {b:.2f}" for a, b in cells) + " |")


def guarantees():
    """The share of 200 seeds that meet eps, on the worst of four kinds of input. Target: 95%."""
    for n, eps in [(1, 0.5), (5, 0.9), (5, 0.1), (60, 0.5), (60, 0.25)]:
        shares = {}
        for _, U in bases(12_000, n):
            b = np.random.default_rng(1).standard_t(2, len(U))
            least = linalg.norm(b - U @ (U.T @ b))
            checks = {
                "OSNAP": lambda s: distortion_of(sla.embedding(U, eps, rng=s), U) <= eps,
                "SRTT": lambda s: distortion_of(sla.embedding(U, eps, sla.SRTT, rng=s), U) <= eps,
                "sample_rows": lambda s: (
                    distortion_of(sla.sample_rows(U, eps=eps, rng=s), U) <= eps
                ),
                "sketch_and_solve": lambda s: (
                    sla.sketch_and_solve(U, b, eps=eps, rng=s).residual_norm <= (1 + eps) * least
                ),
            }
            for name, check in checks.items():
                shares[name] = min(shares.get(name, 1), np.mean([check(s) for s in range(200)]))
        print(f"n {n}, eps {eps}:", *(f"{name} {share:.1%};" for name, share in shares.items()))
