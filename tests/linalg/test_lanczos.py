"""Block orthogonalization and the block Lanczos process."""

import numpy as np
import pytest
from lowrank_reference import basis, hermitian
from numpy.testing import assert_allclose, assert_array_equal

from sketchla.kernels.dense.basis import COMPILE_FROM_ROWS
from sketchla.linalg.lanczos import BlockLanczos
from sketchla.linalg.orthogonalize import gaussian_block, orthogonalize
from sketchla.linalg.tall import TallProducts

TALL = TallProducts()


@pytest.mark.parametrize("dtype", "dfD")
@pytest.mark.parametrize("kind", ["random", "graded", "duplicates", "inside", "zero", "unit"])
def test_any_block_becomes_orthonormal_and_is_reproduced(kind, dtype):
    rng = np.random.default_rng(0)
    Q = (np.eye(1100, 9) if kind == "unit" else basis(rng, 1100, 9, dtype)).astype(dtype)
    noise = gaussian_block(rng, 1100, 6, np.dtype(dtype))
    given = {
        "random": noise,
        "graded": (noise * 1e-3 ** np.arange(6)) @ rng.normal(size=(6, 6)),
        "duplicates": noise[:, [0, 0, 1, 1, 0, 2]],
        "zero": 0 * noise,
    }.get(kind, Q @ rng.normal(size=(9, 6)))
    given = np.ascontiguousarray(given, dtype)
    along, own = orthogonalize(block := given.copy(), Q, rng, TALL)
    both, eps = np.hstack([Q, block]).astype(along.dtype), np.finfo(dtype).eps
    assert_allclose(both.conj().T @ both, np.eye(15), atol=30 * eps)
    assert np.linalg.norm(both @ np.vstack([along, own]) - given) <= 9 * eps * np.linalg.norm(given)


@pytest.mark.parametrize("dtype", "fd")
def test_products_with_a_long_basis(dtype):
    # Small whole numbers multiply exactly, and NaN around the basis shows any read beyond it.
    rng, length, width = np.random.default_rng(0), COMPILE_FROM_ROWS + 13, 16
    Q = np.full((length + 9, 60), np.nan, dtype, "F")[1:-8, 2:45]
    Q[:] = rng.integers(-2, 3, Q.shape)
    shapes = (length, width), (43, width), (width, width)
    block, weights, square = (rng.integers(-2, 3, shape).astype(dtype) for shape in shapes)
    assert_array_equal(TALL.inner(Q, block), Q.T @ block)
    assert_array_equal(TALL.inner(block, block), block.T @ block)
    expected = block - Q @ weights
    TALL.subtract(block, Q, weights)
    assert_array_equal(block, expected)
    assert_array_equal(TALL.transform(block, square), expected @ square)
    assert_array_equal(TALL.transform(block, square[:, :5]), expected @ square @ square[:, :5])


def started(A, capacity):
    rng = np.random.default_rng(0)
    start = basis(rng, len(A), 4, A.dtype.char)
    return BlockLanczos(lambda V: A @ V, start.copy(), capacity, rng, TALL), start


@pytest.mark.parametrize("dtype", "dD")
def test_the_residual_estimates_and_the_hidden_part_survive_restarts(dtype):
    A = hermitian(np.random.default_rng(1), np.append(np.linspace(0, 1, 199), 1.02), dtype)
    lanczos, start = started(A, 24)
    part = np.linalg.norm(start.conj().T @ np.linalg.eigh(A)[1][:, -1])
    for _ in range(3):
        while not lanczos.is_full:
            lanczos.step()
        ritz = lanczos.ritz().take(slice(None, None, -1))
        V = lanczos.vectors(ritz)
        assert_allclose(V.conj().T @ V, np.eye(V.shape[1]), atol=1e-13)
        residuals = np.linalg.norm(A @ V - V * ritz.values, axis=0)
        assert_allclose(ritz.residuals, residuals, atol=1e-13)
        # The bound allows the eigenvalue that there is, and excludes one that there is not.
        assert lanczos.hidden_part(ritz, 1.02) >= part
        absent = lanczos.hidden_part(ritz, 1.5)
        lanczos.restart(ritz, 8)
    assert absent < 1e-6


def test_the_first_cycle_gives_gauss_quadrature():
    A = hermitian(np.random.default_rng(1), np.linspace(0, 1, 100))
    lanczos, start = started(A, 12)
    for _ in range(3):
        lanczos.step()
    ritz = lanczos.ritz()
    fifth_power = (ritz.first_parts * ritz.values**5) @ ritz.first_parts.T
    assert_allclose(fifth_power, start.T @ np.linalg.matrix_power(A, 5) @ start, atol=1e-14)
