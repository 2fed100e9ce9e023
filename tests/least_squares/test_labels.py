"""Operands with labels must agree on them, except in the scikit-learn estimators."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sketchla as sla
from sketchla.sklearn import LinearRegression

FRAME = pd.DataFrame({"x": np.cos(np.arange(300.0)), "n": np.arange(300)})
B = 2 * FRAME["x"]
SHUFFLED = B.sample(frac=1, random_state=0)
CALLS = {
    "lstsq": lambda b: sla.lstsq(FRAME, b),
    "factor": lambda b: sla.factor(FRAME, intercept=True).solve(b),
    "sketch_and_solve": lambda b: sla.sketch_and_solve(FRAME, b, eps=0.5),
    "stream": lambda b: sla.StreamingLstsq().update(FRAME, b).result(),
    "weights": lambda b: sla.lstsq(FRAME, B.to_numpy(), weights=b**2),
    "weights and b": lambda b: sla.lstsq(FRAME.to_numpy(), B, weights=b**2),
}


@pytest.mark.parametrize("call", CALLS)
def test_other_labels_are_refused_with_the_remedy(call):
    with pytest.raises(ValueError, match=r"differ in their labels.*reindex"):
        CALLS[call](SHUFFLED)
    assert_allclose(CALLS[call](SHUFFLED.reindex(index=FRAME.index)).x, [2, 0], atol=1e-12)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_estimators_go_by_position(method):
    y, weights = (pd.Series(v, SHUFFLED.index) for v in (B.to_numpy(), np.arange(300)))
    assert_allclose(
        getattr(LinearRegression(), method)(FRAME, y, weights).coef_, [2, 0], atol=1e-12
    )


def test_a_penalty_and_a_start_must_carry_the_columns_labels():
    penalty, start = pd.DataFrame({"n": [0.0], "x": [1.0]}), pd.Series({"n": 0.0, "x": 2.0})
    with pytest.raises(ValueError, match=r"pass penalty\.reindex\(columns=A\.columns\)"):
        sla.lstsq(FRAME, B, ridge=1, penalty=penalty)
    with pytest.raises(ValueError, match=r"pass x0\.reindex\(index=A\.columns\)"):
        sla.lstsq(FRAME, B, x0=start)
    aligned = {"penalty": penalty[FRAME.columns], "x0": start[FRAME.columns]}
    normal = FRAME.T @ FRAME + np.diag([1.0, 0.0])
    assert_allclose(sla.lstsq(FRAME, B, ridge=1, **aligned).x, np.linalg.solve(normal, B @ FRAME))
