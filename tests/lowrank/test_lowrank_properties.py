"""The contract on random shapes, spectra, types, storage and options.

SKETCHLA_CASES=5000 runs that many cases.
"""

import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lowrank_reference import (
    SPECTRA,
    STORAGES,
    assert_eigh,
    assert_least_rank,
    assert_pca,
    assert_svd,
    hermitian,
    planted,
    standardized,
)

import sketchla as sla


def run_case(seed, folder):
    """Draw everything from one seed, which spreads the cases more evenly than hypothesis does."""
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    task, dtype = pick("svd", "svd", "pca", "eigh"), pick(*"ddfDF")
    spectrum, storage = pick(*SPECTRA), pick("C", "F", "CSR", "CSC", *STORAGES)
    n = int(pick(rng.integers(1, 30), rng.integers(60, 150), rng.integers(60, 150)))
    m, n = pick((n, n), (3 * n + 1, n), (n, 2 * n + 1))
    m, n = (min(m, n),) * 2 if task == "eigh" else (max(m, 2), n)
    most = min(m, n)
    k = min(most, int(pick(1, rng.integers(1, 12), rng.integers(1, 45), rng.integers(1, 150))))
    # Lanczos on Dask is slow only for the scheduler's overhead.
    method = pick("auto", "direct") if storage == "Dask" else pick("auto", "krylov", "krylov")
    options = {"rtol": pick(None, None, 1e-3, 1e-10), "method": method, "rng": seed}
    values = SPECTRA[spectrum](most)
    size = pick(1, 1, 1e-20, 1e20) if dtype in "fF" else pick(1, 1, 1e-200, 1e200)
    print(task, (m, n), dtype, spectrum, storage, k, size, options)

    if task == "eigh":
        which, signs = pick("largest", "magnitude"), pick(1, -1, rng.choice([-1, 1], n))
        A = hermitian(rng, size * values * signs, dtype)
        result = sla.eigh(STORAGES[storage](A, folder), k, which=which, **options)
        return assert_eigh(A, result, which, options["rtol"])

    error = pick(None, None, None, 0.7, 0.2, 1e-3, 1e-9 if dtype in "dD" else 0.02)
    rtol = options["rtol"] or 1e-4
    if task == "svd":
        A = planted(rng, m, n, size * values, dtype)
        if pick(False, False, False, True):
            # Products with a permuted diagonal have no rounding to reveal a missed value.
            A[:] = 0
            A[rng.permutation(m)[:most], rng.permutation(n)[:most]] = size * values
        rank = {"k": k} if error is None else {"error": error}
        result = sla.svd(STORAGES[storage](A, folder), **rank, **options)
        assert_svd(A, result, options["rtol"])
        return error is None or assert_least_rank(A, len(result.s), error, rtol)

    # A user's operator cannot subtract a large offset before it rounds.
    offset = 0 if storage == "operator" else pick(0, 1e-2, 1) * values[0]
    X, scale = planted(rng, m, n, values, dtype), pick(False, True)
    X += (offset * rng.uniform(-1, 1, n)).astype(dtype)
    scale = scale and spectrum not in ("spike", "steep")
    rank = {"k": k} if error is None or error < 1e-6 else {"explained": 1 - error**2}
    result = sla.pca(STORAGES[storage](X, folder), **rank, scale=scale, **options)
    assert_pca(X, result, scale, options["rtol"])
    if "explained" in rank:
        assert_least_rank(standardized(X, scale), len(result.components), error, rtol)


@pytest.mark.usefixtures("one_thread")
@settings(max_examples=int(os.environ.get("SKETCHLA_CASES", 150)))
@given(st.integers(0, 2**32 - 1))
def test_the_contract_holds_on_random_problems(tmp_path_factory, seed):
    run_case(seed, tmp_path_factory.mktemp("case"))
