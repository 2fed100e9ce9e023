"""Every function names the column and the row of a frame's missing value."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import sketchla as sla

X = np.random.default_rng(0).standard_normal((60, 3))
B, S = X.sum(axis=1), sla.OSNAP(30, 60, rng=0)
CLEAN = pd.DataFrame(X, index=np.arange(100, 160), columns=["age", "wage", "hours"])
CALLS = {
    **{
        method: lambda A, method=method: sla.lstsq(A, B, method=method)
        for method in ["auto", "gram", "sketch", "iterative"]
    },
    "intercept": lambda A: sla.lstsq(A, B, intercept=True, weights=B**2),
    "targets": lambda b: sla.lstsq(X, b),
    "wide targets": lambda b: sla.lstsq(np.eye(60, 70), b),
    "factor": sla.factor,
    "leverage": sla.leverage_scores,
    "sample": lambda A: sla.sample_rows(A, samples=9),
    "sketch and solve": lambda A: sla.sketch_and_solve(A, B, sketch=S),
    "distortion": lambda A: sla.distortion(S, A),
    "apply": S.apply,
    "project": lambda A: sla.OSNAP(2, 3, nnz=1).T.__rmatmul__(A),
    "gram": lambda A: sla.gram(A, samples=9),
    "exact gram": lambda A: sla.gram(A, rtol=0.01),
    "left factor": lambda A: sla.matmul(A, X.T, samples=2),
    "right factor": lambda A: sla.matmul(X.T, A, samples=9),
    "probabilities": lambda A: sla.sampling_probabilities(X.T, A),
    "stream": lambda A: sla.StreamingLstsq().update(A, B),
    "product stream": lambda A: sla.StreamingMatmul(9).update(X.T, A),
    "svd": lambda A: sla.svd(A, 1),
    "pca": lambda A: sla.pca(A, 1),
    "scores": lambda A: sla.pca(X, 1).transform(A),
}


def with_gap(frame, value):
    frame = frame.copy()
    frame.loc[[117, 140], "wage"] = value
    return frame


@pytest.mark.parametrize("call", CALLS)
def test_every_function(call):
    with pytest.raises(ValueError, match="NaN or infinity in column 'wage', row 117; drop or"):
        CALLS[call](with_gap(CLEAN, np.nan))


def test_every_kind_of_frame():
    gap = with_gap(CLEAN, np.nan)
    for frame, row in [
        (with_gap(CLEAN, np.inf), 117),
        (with_gap(CLEAN.astype(object), None), 117),
        (with_gap(CLEAN.round().astype("Int64"), pd.NA), 117),
        (with_gap(CLEAN.astype("double[pyarrow]"), pd.NA), 117),
        (gap.astype(pd.SparseDtype(float, 0)), 117),
        (pl.from_pandas(gap), 17),
        (dd.from_pandas(gap, npartitions=4), 17),
    ]:
        with pytest.raises(ValueError, match=f"^A contains .* in column 'wage', row {row};"):
            S.apply(frame)


def test_vectors_and_wide_frames():
    gap = with_gap(CLEAN, np.nan)
    for name, options in ("b", {"b": gap.wage}), ("weights", {"b": B, "weights": gap.wage**2}):
        with pytest.raises(ValueError, match=f"^{name} contains NaN or infinity in row 117;"):
            sla.lstsq(CLEAN, **options)
    with pytest.raises(ValueError, match="in column 117, row 'wage';"):
        sla.lstsq(gap.T, [1, 2, 3])
