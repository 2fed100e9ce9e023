"""Plans as data: what they list, the loop that runs them, and factors that never change."""

import numpy as np
import pytest
from reference import conditioned, relative_error
from scipy import sparse

import sketchla as sla
from sketchla.design.model import read_model
from sketchla.factors.methods import Direct, Gram, Sketched
from sketchla.least_squares.diagonal import Iterate
from sketchla.least_squares.plan import Graded, plan_solve
from sketchla.least_squares.problem import Problem, Targets, read_targets
from sketchla.least_squares.solve import prepare_first, solve
from sketchla.rows import Job


def sides(A, b, **options):
    model = read_model(A, **options)
    return Problem(model), Targets(read_targets(b, model), model)


def kinds(A, method="auto", **options):
    with Job():
        plan = plan_solve(Problem(read_model(A, **options)), method, 1)
    return [type(step) for step in plan]


def test_what_is_listed():
    rng = np.random.default_rng(0)
    mild, ill = (conditioned(20_000, 200, cond, rng) for cond in (10, 1e10))
    assert kinds(mild[:50, :5]) == [Direct]
    assert kinds(mild)[0] is Gram and kinds(mild)[-1] is Direct
    assert Gram not in kinds(ill)
    assert kinds(mild.T)[-2:] == [Direct, Graded]
    assert set(kinds(ill, "gram")) == {Gram} and set(kinds(ill, "sketch")) == {Sketched}
    band = sparse.eye_array(500_000) + sparse.eye_array(500_000, k=1)
    assert set(kinds(band)) == {Iterate}


@pytest.mark.parametrize(
    ("plan", "method"),
    [
        ([Gram(single=True), Gram(), Sketched(200, 4), Direct()], "sketch"),
        ([Iterate("unscaled", 5), Gram(), Direct()], "direct"),
        ([Sketched(200, 4, improve=True), Direct()], "sketch"),
    ],
)
def test_the_first_method_that_passes_wins(plan, method):
    rng = np.random.default_rng(0)
    A, x = conditioned(2000, 20, 1e9, rng), rng.standard_normal(20)
    with Job():
        solver, solution = solve(plan, *sides(A, A @ x), "auto", 0)
        with pytest.raises(sla.ConvergenceError, match="too high for a Gram matrix"):
            solve([Gram()], *sides(A, A @ x), "auto", 0)
    assert solver.method == method and relative_error(solution.x[:, 0], x) < 1e-6


def test_a_factorization_settles_on_its_method_before_any_solve():
    rng = np.random.default_rng(0)
    A = sparse.csr_array(conditioned(300, 20, 1e4, rng))
    with Job():
        solver, rest = prepare_first([Iterate("unscaled", 5), Gram()], sides(A, A)[0], "auto", 0)
    assert (solver.method, solver.rank, rest) == ("gram", 20, [Gram()])
    with pytest.raises(AttributeError):
        solver.factored.factor.preconditioner.R = None
