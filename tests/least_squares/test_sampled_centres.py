"""A large dense matrix is centred on a sample of its rows, which must cost no accuracy."""

import numpy as np
import pytest
from conftest import large_paths

import sketchla as sla
from sketchla.design import tall
from sketchla.rows.gather import spread_sample

M = 20_000
UNSEEN = np.setdiff1d(np.arange(M), spread_sample(M, 1024))


@pytest.mark.parametrize("case", ["plain", "weighted", "unseen rows differ", "only unseen count"])
def test_the_fit_is_that_of_the_centred_columns(case, monkeypatch):
    rng = np.random.default_rng(0)
    A, w = rng.standard_normal((M, 7)), None if case == "plain" else rng.uniform(1, 2, M)
    A[:, 0], A[:, 1], A[:, 2] = 0.1, A[:, 1] + 1e9, np.arange(M) == UNSEEN[5]
    if "unseen" in case:
        A[UNSEEN, 3] += 1e7
    if case == "only unseen count":
        w[spread_sample(M, 1024)] = 0
    b, weights = A[:, 4] + rng.standard_normal(M), np.ones(M) if w is None else w
    sampled = case != "only unseen count"
    with large_paths(block_bytes=1 << 18):
        fit = sla.lstsq(A, b, weights=w, intercept=True, method="direct")
        monkeypatch.setattr(tall, "centre_sample_size", lambda *_: None)
        unsampled = sla.lstsq(A, b, weights=w, intercept=True, method="direct")
    centred = np.column_stack([A[:, 1:] - A[UNSEEN[0], 1:], np.ones(M)]) * weights[:, None] ** 0.5
    norms = np.linalg.norm(centred, axis=0)
    x = np.linalg.lstsq(centred / norms, b * weights**0.5, rcond=None)[0] / norms
    assert (fit.rank, fit.x[0]) == (7, 0)
    np.testing.assert_allclose(fit.x[1:], x[:-1], 1e-10)
    assert fit.passes - len(fit.history) == unsampled.passes - len(unsampled.history) - sampled
