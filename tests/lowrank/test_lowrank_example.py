import runpy
from pathlib import Path

import numpy as np
from lowrank_reference import assert_least_rank, assert_pca, standardized


def test_patch_components():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "patch_components.py"))
    X, result = example["patches"].astype(float), example["result"]
    assert_pca(X, result)
    assert_least_rank(standardized(X, False), len(result.components), (1 - example["SHARE"]) ** 0.5)
    centred, V = example["unseen"] - X.mean(axis=0), result.components.T
    lost = centred - centred @ V @ V.T
    np.testing.assert_allclose(example["error"], np.sqrt(np.mean(lost**2)))
