"""The register tiles as they are compiled for a processor with AVX2 alone."""

import os
import subprocess
import sys

import pytest

from sketchla.kernels.dense import tiles

SCRIPT = """
import numpy as np
from sketchla.kernels import simd
from sketchla.kernels.dense import basis, tiles
from sketchla.kernels.dense.adjustment import UNADJUSTED

assert simd.REGISTER_BYTES == 32 and tiles.available() and not tiles.quantizes(500, np.dtype("d"))
rng = np.random.default_rng(0)
a, b, square = (rng.integers(-9, 10, shape) * 1.0 for shape in [(301, 93), (301, 3), (93, 93)])
gram, cross, out = np.zeros((93, 93), order="F"), np.zeros((93, 3), order="F"), np.empty_like(a)
tiles.add_gram(a, UNADJUSTED, b, np.dtype("f"), gram, cross)
np.testing.assert_array_equal(gram, np.triu(a.T @ a))
np.testing.assert_array_equal(cross, a.T @ b)
tiles.multiply_rows(a, square, False, out)
np.testing.assert_array_equal(out, a @ square)
block = np.tile(a[:, :16], (60, 1))
rotated = block @ square[:16, :16]
basis.products_for(block, block).rotate(block, square[:16, :16])
np.testing.assert_array_equal(block, rotated)
"""


@pytest.mark.skipif(not tiles.available("avx512f"), reason="the other tests run without it")
def test_tiles_of_each_width_are_exact():
    narrow = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    subprocess.run([sys.executable, "-c", SCRIPT], env=os.environ | narrow, check=True)
