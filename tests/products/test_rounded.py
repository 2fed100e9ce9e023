"""Products whose terms are all multiplied in single precision, and then checked."""

import pickle

import numpy as np
import pytest
from planned import always_round
from reference import relative_error

from sketchla.products.plan import plan_product, term_flops
from sketchla.rows import as_rows

N = 2000
CASES = {
    "noise": lambda X: X,
    "offset": lambda X: X + 1e4,
    "equal terms": lambda X: np.full(X.shape, 0.1) * X[0],
    "units": lambda X: X * np.geomspace(1e-9, 1e9, X.shape[1]),
    "uneven rows": lambda X: X * np.geomspace(1e-60, 1e3, N)[:, None],
    "zero column": lambda X: X * (np.arange(X.shape[1]) > 0),
    "complex": lambda X: X + 1j * X[::-1],
    "Fortran order": np.asfortranarray,
    "strided": lambda X: np.tile(X, 4)[:, 1:-2],
    "strided Fortran order": lambda X: np.asfortranarray(np.tile(X, (2, 4)))[3 : N + 3],
}


def noise():
    rng = np.random.default_rng(0)
    return rng.standard_normal((N, 30)), rng.standard_normal((N, 41))


@pytest.mark.parametrize("is_gram", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_the_error_bars_cover_the_rounding(both_paths, case, is_gram):
    X, Y = map(CASES[case], noise())
    truth = X.conj().T @ X if is_gram else X.T @ Y
    call, operands = (always_round.gram, [X]) if is_gram else (always_round.matmul, [X.T, Y])
    product = pickle.loads(pickle.dumps(call(*operands, rtol=1e-3, rng=0)))
    assert not product.exact and product.value.dtype == truth.dtype
    assert product.samples == len(product.indices) == N and (product.weights == 1).all()
    assert relative_error(product.value, truth) < 1e-3
    # Eight probes miss an error of rank one by a factor of 4 with probability 1e-4.
    assert 1 / 4 < product.error / np.linalg.norm(product.value - truth) < 4
    assert (abs(product.value - truth) <= 4 * product.standard_errors()).all()
    if is_gram:
        assert (product.value == product.value.conj().T).all()
        np.linalg.cholesky(product.value[1:, 1:])


@pytest.mark.parametrize(
    "change",
    [
        lambda X, Y: (X * 1e200, Y * 1e-200),
        lambda X, Y: (X * 1e-25, Y * 1e-25),
        lambda X, Y: (X * 1e25, Y * 1e25),
        lambda X, Y: (X, Y * np.append(1e-200, np.ones(40))),
        lambda X, Y: (X * np.where(np.arange(N) == 7, 1e40, 1)[:, None], Y),
        lambda X, Y: (X + 1e6, Y - Y.mean(axis=0)),
        lambda X, Y: (np.vstack([X, X + 1e-6]), np.vstack([Y, -Y])),
    ],
)
def test_what_single_precision_cannot_hold_is_computed_exactly(both_paths, change):
    X, Y = change(*noise())
    product = always_round.matmul(X.T, Y, rtol=0.01, rng=0)
    assert product.exact
    np.testing.assert_allclose(product.value, X.T @ Y, rtol=1e-3)


def test_centring_and_balancing_come_before_the_rounding(both_paths):
    X = (noise()[0] + 1e8) * np.geomspace(1e-60, 1e60, 30)
    centred = X - X.mean(axis=0)
    truth, norms = centred.T @ centred, np.linalg.norm(centred, axis=0)
    product = always_round.gram(X, center=True, balanced=True, rtol=1e-3, rng=0)
    assert not product.exact
    assert (abs(product.value - truth) / np.outer(norms, norms)).max() < 1e-4
    assert (abs(product.value - truth) <= 4 * product.standard_errors()).all()


@pytest.mark.parametrize("other", ["f", "D"])
def test_operands_of_different_types(both_paths, other):
    X, Y = noise()
    Y = (Y + 1j * Y[::-1] if other == "D" else Y).astype(other)
    for left, right in (X, Y), (Y, X), (X, Y[:, 0]), (X[:, 0], Y):
        product = always_round.matmul(left.T, right, rtol=1e-3, rng=0)
        assert not product.exact and relative_error(product.value, left.T @ right) < 1e-5


def test_dask_input():
    X, Y = noise()
    lazy = pytest.importorskip("dask.array").from_array(Y, (700, 41))
    product = always_round.matmul(X.T, lazy, rtol=1e-3, rng=0)
    assert not product.exact and relative_error(product.value, X.T @ Y) < 1e-5


def test_nan_is_refused():
    X, Y = noise()
    Y[7, 3] = np.nan
    with pytest.raises(ValueError, match=r"B .*NaN"):
        always_round.matmul(X.T, Y, rtol=0.01, rng=0)


@pytest.mark.parametrize(
    ("shape", "dtype", "rtol", "sources", "rounds"),
    [
        ((100_000, 1000), "d", 0.01, 2, True),
        ((100_000, 1000), "d", 0.01, 1, True),
        ((100_000, 1000), "f", 0.01, 2, False),
        ((100_000, 1000), "d", 1e-6, 2, False),
        ((100_000, 4000), "d", 1e-3, 1, False),
        ((1_000_000, 20), "d", 0.01, 2, False),
        ((1000, 300), "d", 0.01, 2, False),
    ],
)
def test_only_a_slow_product_is_rounded(one_thread, shape, dtype, rtol, sources, rounds):
    rows = [as_rows(np.empty(shape, dtype), "X")] * sources
    assert (
        "rounded" in plan_product(rows, np.dtype(dtype), term_flops(rows), rtol).methods
    ) == rounds
