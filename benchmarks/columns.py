"""The targets for `qr` and `select_columns`. Each function is one suite."""

from collections import defaultdict

import numpy as np
from harness import best, compare, conditioned, figure, mean, orders
from lowrank import patches
from scipy import linalg
from scipy.linalg import interpolative

import sketchla as sla

SHAPES = (1_000_000, 100), (100_000, 1000)
CONDITIONS = 1e2, 1e8, 1e16


def tall_qr(repeats=3):
    """`qr` against SciPy's, whose time does not depend on the condition."""
    ratios, peers = defaultdict(list), {}
    for m, n in SHAPES:
        for cond in CONDITIONS:
            for order, A in orders(conditioned(m, n, cond, np.random.default_rng(0))):
                for pivoting in False, True:
                    if (key := (n, order, pivoting)) not in peers:
                        peers[key] = best(
                            lambda: linalg.qr(A, mode="economic", pivoting=pivoting), repeats
                        )
                    time = best(lambda: sla.qr(A, pivoting=pivoting))
                    label = f"{'pivoted' if pivoting else 'qr'} {order} cond {cond:.0e}"
                    ratio = compare(f"{label} {m:,}×{n:,}", time, "SciPy", peers[key])
                    ratios[label, pivoting].append(ratio)
    for (label, pivoting), own in ratios.items():
        mean(label, own, 8 if pivoting else 5)


def column_selection(k=200, repeats=3):
    """`select_columns` on patches of photographs, against SciPy's `interp_decomp`."""
    for order, A in orders(patches(20_000)):
        found = []
        peer = best(lambda: found.append(interpolative.interp_decomp(A, k, rng=0)), repeats)
        places, projection = found[0]
        rest = np.linalg.norm(A[:, places[k:]] - A[:, places[:k]] @ projection)
        time = best(lambda: sla.select_columns(A, k, rng=0))
        compare(f"{k} columns of 20,000×3,072 patches {order}", time, "SciPy", peer, 25)
        ratio = sla.select_columns(A, k, rng=0).relative_error * np.linalg.norm(A) / rest
        figure(f"their error {order}", ratio, "× SciPy's", 1.05, at_most=True)
