"""Users' own operators: their results, their settings and their mistakes."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from threadpoolctl import threadpool_info

from sketchla.operators import RowsOperator, as_operator
from sketchla.rows import Job

A = np.arange(12.0).reshape(4, 3)


class ForwardOnly(LinearOperator):
    def _matvec(self, x):
        return A @ x


def by_vectors(a):
    return SimpleNamespace(shape=a.shape, dtype=a.dtype, matvec=a.dot, rmatvec=a.conj().T.dot)


@pytest.mark.parametrize("wrap", [aslinearoperator, by_vectors])
@pytest.mark.parametrize("a", [A, A + 1j * A[::-1]])
@pytest.mark.parametrize("dtype", "fdD")
def test_products_and_passes(wrap, a, dtype):
    v = (np.arange(6).reshape(3, 2) * (1 + 2j if dtype == "D" else 1)).astype(dtype)
    operator = as_operator(wrap(a), "A")
    with Job() as job:
        product, squares = operator.normal_times(v)
    assert job.passes == {"A": 2}
    assert np.finfo(product.dtype).eps == np.finfo(dtype).eps
    np.testing.assert_array_equal(product, a.conj().T @ a @ v)
    np.testing.assert_allclose(squares, np.linalg.norm(a @ v, axis=0) ** 2)
    np.testing.assert_array_equal(operator.adjoint().adjoint_times(v), a @ v)


def test_stored_input_and_operators_pass_through():
    operator = as_operator(A, "A")
    assert isinstance(operator, RowsOperator)
    assert as_operator(operator, "B") is operator


def test_a_matvec_gets_vectors_that_it_may_overwrite():
    def in_place(x):
        x *= [1, 2, 3]
        return x

    v = np.ones((3, 2))
    product = as_operator(LinearOperator((3, 3), in_place, dtype=float), "A").times(v)
    np.testing.assert_array_equal(product, [[1, 1], [2, 2], [3, 3]])
    assert (v == 1).all()


def test_a_product_runs_with_the_users_threads_and_warnings():
    def settings():
        return [pool["num_threads"] for pool in threadpool_info()], np.geterr()

    seen = []
    spy = LinearOperator((3, 3), lambda x: (seen.append(settings()), x)[1], dtype=float)
    with np.errstate(over="raise"):
        own = settings()
        with Job(), Job():
            ours = settings()
            as_operator(spy, "A").times(np.ones((3, 1)))
            assert settings() == ours != own
    assert seen == [own]


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize(
    "operator",
    [
        LinearOperator((4, 3), A.dot),
        LinearOperator((4, 3), A.dot, matmat=A.dot),
        2 * LinearOperator((4, 3), A.dot),
        ForwardOnly(float, (4, 3)),
        SimpleNamespace(shape=(4, 3), matvec=A.dot),
    ],
)
def test_a_missing_adjoint_is_named(operator, k):
    with pytest.raises(TypeError, match=r"op has no adjoint product.*rmatvec"):
        as_operator(operator, "op").adjoint_times(np.ones((4, k)))


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (LinearOperator((5, 3), A.dot, dtype=float), r"op\.matvec failed on a wrong shape"),
        (SimpleNamespace(shape=(5, 3), matvec=A.dot), r"op\.matvec returned the shape \(4,\)"),
        (LinearOperator((5, 3), A.dot, matmat=A.dot, dtype=float), r"op\.matmat returned the"),
        (aslinearoperator(A * np.nan), "op returned NaN or infinity"),
        (LinearOperator((4, 3), (1j * A).dot, dtype=float), "op has dtype float64, but returned"),
        (SimpleNamespace(matvec=A.dot), "op has a matvec, but its shape is None"),
    ],
)
def test_a_bad_product_is_named(operator, message):
    with pytest.raises((ValueError, TypeError), match=message):
        as_operator(operator, "op").times(np.ones((3, 2)))
