"""Conjugate gradients under several shifts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sketchla.linalg.shifted_cg import shifted_cg

SHIFTS = np.array([0.01, 0.1, 5])


@pytest.mark.parametrize("unit", [1, 1j])
@pytest.mark.parametrize("largest", [1e3, 1e6])
def test_reorthogonalizing_saves_steps_and_keeps_the_solutions(unit, largest):
    rng = np.random.default_rng(0)
    values = np.append(np.geomspace(largest, 10, 8), rng.random(992))
    b, steps = rng.standard_normal((2, 1000)) + unit * rng.standard_normal((2, 1000)), {0: 0, 20: 0}
    for kept in steps:

        def times(vectors, _, kept=kept):
            steps[kept] += 1
            return vectors * values

        x = shifted_cg(times, b, SHIFTS, np.full((2, 3), 1e-10), 3000, kept)
        assert_allclose(x, b[:, None] / (values + SHIFTS[:, None]), rtol=0, atol=1e-8)
    assert steps[20] < 2 / 3 * steps[0]
