"""Objects that earlier releases pickled still open and work.

Run this file under a release to add its objects: python tests/test_stored.py tests/stored/X.pickle
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sketchla as sla

TABLE = np.cos(np.arange(240.0) ** 2).reshape(40, 6)
A, b = np.column_stack([TABLE[:, :4], TABLE[:, 0]]), TABLE[:, 5]
FILES = sorted(Path(__file__).with_name("stored").glob("*.pickle"))


def objects():
    return {
        "product stream": sla.StreamingMatmul(50, rng=0).update(A[:25].T, A[:25]),
        "fit stream": sla.StreamingLstsq().update(A[:25], b[:25]),
        "tall": sla.factor(A),
        "wide": sla.factor(A.T),
        "fit": sla.lstsq(A, b),
        "product": (product := sla.gram(A, samples=20, rng=0), product.standard_errors()),
        "sketches": [
            (S, S.toarray())
            for S in [sla.sample_rows(A, samples=9, rng=0)]
            + [kind(9, 40, rng=0) for kind in (sla.OSNAP, sla.CountSketch, sla.Gaussian, sla.SRTT)]
        ],
    }


@pytest.mark.parametrize("release", [path.stem for path in FILES] or ["none found"])
def test_stored_objects_work(release):
    stored = pickle.loads((Path(__file__).with_name("stored") / f"{release}.pickle").read_bytes())
    inverse = np.linalg.pinv(A, 1e-12)
    assert_allclose(stored["product stream"].update(A[25:].T, A[25:]).result().value, A.T @ A)
    assert_allclose(stored["fit stream"].update(A[25:], b[25:]).result().x, inverse @ b)
    assert_allclose(stored["tall"].solve(b).x, inverse @ b)
    assert_allclose(stored["tall"].leverage_scores(), (A @ inverse).diagonal())
    assert_allclose(stored["wide"].solve(b[:5]).x, inverse.T @ b[:5])
    assert_allclose(stored["fit"].x, inverse @ b)
    assert stored["fit"].rank == 4
    assert_allclose(stored["product"][0].standard_errors(), stored["product"][1])
    for S, entries in stored["sketches"]:
        assert_allclose(S @ A, entries @ A, atol=1e-13)


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps(objects()))
