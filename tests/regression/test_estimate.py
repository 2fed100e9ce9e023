"""The numbers of a regression, against the model with every indicator written out."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sketchla import ConvergenceError
from sketchla.factors.schur import SchurSolver, Stage
from sketchla.least_squares import absorb
from sketchla.regression.estimate import Estimates, estimate
from sketchla.rows import Job, as_rows


@pytest.fixture(autouse=True)
def job():
    """The callers of `estimate` run it as a job, in which NumPy does not warn."""
    with Job():
        yield


def fit(x, y, weights=None, **options):
    weights = None if weights is None else as_rows(weights, "weights")
    return estimate(as_rows(x, "x"), as_rows(y, "y"), weights=weights, **options)


def panel(seed=0, workers=60, firms=12, years=5, sets=1, moving=0.3):
    """Workers who move between the firms of their own set."""
    rng = np.random.default_rng(seed)
    worker, year = np.repeat(np.arange(workers), years), np.tile(np.arange(years), workers)
    spell = np.cumsum((rng.random(worker.size) < moving) | (year == 0))
    firm = rng.integers(firms // sets, size=spell[-1] + 1)[spell] * sets + worker % sets
    effects = rng.standard_normal(workers)[worker] + rng.standard_normal(firms)[firm]
    x = rng.standard_normal((worker.size, 2)) + effects[:, None]
    y = x @ [1, -2] + effects + rng.standard_normal(worker.size) * (1 + (worker % 3))
    return x, y, [worker, firm, year], rng.uniform(0.2, 3, worker.size)


class Written:
    """The same fit from the pseudo-inverse of the whole design."""

    def __init__(self, x, y, codes, weights=None):
        self.roots = np.sqrt(np.ones(len(y)) if weights is None else weights)
        whole = np.hstack([x, *(np.eye(own.max() + 1)[own] for own in codes)])
        inverse = np.linalg.pinv(whole * self.roots[:, None], rcond=1e-10)
        self.influence, solution = inverse[: x.shape[1]], inverse @ (y * self.roots)
        self.slopes, self.residuals = solution[: x.shape[1]], y - whole @ solution
        self.leverage = np.einsum("ij,ji->i", whole * self.roots[:, None], inverse)
        self.weighted = self.residuals * self.roots

    def meat(self, clusters):
        sums = (self.influence * self.weighted) @ (clusters[:, None] == np.unique(clusters))
        return sums @ sums.T


def parameters(codes):
    return 1 + sum(len(np.unique(own)) - 1 for own in codes)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("categories", "sets"), [(1, 1), (2, 1), (2, 3), (3, 1), (3, 3)])
def test_absorbed_effects_give_the_whole_model(both_paths, categories, sets, weighted):
    x, y, codes, weights = panel(sets=sets)
    codes, weights = codes[:categories], weights if weighted else None
    got, truth = fit(x, y, weights, absorbed=codes), Written(x, y, codes, weights)
    freedom, squares = len(y) - 2 - parameters(codes), truth.weighted @ truth.weighted
    assert (got.singletons, got.degrees_of_freedom) == (0, freedom)
    assert_allclose(got.coefficients, truth.slopes, rtol=1e-12)
    assert_allclose(
        got.covariance(), truth.influence @ truth.influence.T * squares / freedom, 1e-10
    )
    assert_allclose(got.residuals(), truth.residuals, atol=1e-10)
    assert_allclose(got.predict(as_rows(x, "x"), codes), y - truth.residuals, atol=1e-10)
    assert_allclose(got.leverage(), truth.leverage, atol=1e-10)
    centred = (y - np.average(y, weights=weights)) * truth.roots
    within = Written(x[:, :0], y, codes, weights).weighted
    assert_allclose(got.r_squared, 1 - squares / (centred @ centred), rtol=1e-12)
    assert_allclose(got.within_r_squared, 1 - squares / (within @ within), rtol=1e-12)


@pytest.mark.parametrize("kind", ["HC0", "HC1", "HC2", "HC3"])
def test_robust_errors_count_the_absorbed_effects(kind):
    x, y, codes, weights = panel(1)
    truth, m = Written(x, y, codes, weights), len(y)
    scores = (
        truth.influence
        * truth.weighted
        / (1 - truth.leverage) ** {"HC2": 0.5, "HC3": 1}.get(kind, 0)
    )
    factor = m / (m - 2 - parameters(codes)) if kind == "HC1" else 1
    got = fit(x, y, weights, absorbed=codes, errors=kind)
    assert_allclose(got.covariance(), factor * scores @ scores.T, rtol=1e-9)


def test_effects_nested_in_clusters_cost_no_degrees_of_freedom(both_paths):
    x, y, codes, weights = panel(2)
    truth, m, team = Written(x, y, codes, weights), len(y), codes[0] // 3
    got = fit(x, y, weights, absorbed=codes, clusters=[team])
    factor = 20 / 19 * (m - 1) / (m - 2 - parameters(codes[1:]))
    assert_allclose(got.covariance(), factor * truth.meat(team), rtol=1e-9)
    assert (got.degrees_of_freedom, got.cluster_counts) == (19, (20,))
    got = fit(x, y, weights, absorbed=codes, clusters=[team, codes[1]])
    meat = truth.meat(team) + truth.meat(codes[1]) - truth.meat(100 * team + codes[1])
    factor = 12 / 11 * (m - 1) / (m - 2 - parameters(codes[2:]))
    assert_allclose(got.covariance(), factor * meat, rtol=1e-9)
    assert got.degrees_of_freedom == 11


def test_cooks_distance_is_the_move_of_the_fit_without_a_row():
    x, y, codes, weights = panel(3, workers=20, firms=4, sets=2)
    truth, got = Written(x, y, codes, weights), fit(x, y, weights, absorbed=codes).cooks_distance()
    rank = round(truth.leverage.sum())
    for row in 0, 41, 99:
        without = Written(x, y, codes, weights * (np.arange(len(y)) != row))
        move = np.sum(((without.residuals - truth.residuals) * truth.roots) ** 2)
        assert_allclose(got[row], move / rank / np.sum(truth.weighted**2) * (len(y) - rank), 1e-8)


def test_singletons_go_until_none_is_left():
    x, y, (worker, firm, _), weights = panel(4)
    # A chain that unravels from its end, and a worker whose other row has no weight.
    worker = np.append(worker, [60, 60, 61, 61, 62, 63, 63])
    firm = np.append(firm, [0, 12, 12, 13, 13, 1, 2])
    x, y = np.vstack([x, x[:7] * 3]), np.append(y, np.arange(7.0))
    weights = np.append(weights, [1, 1, 1, 1, 1, 1, 0])
    got = fit(x, y, weights, absorbed=[worker, firm], errors="HC1")
    kept = fit(x[:-7], y[:-7], weights[:-7], absorbed=[worker[:-7], firm[:-7]], errors="HC1")
    assert (got.singletons, got.rows_used) == (6, 300)
    assert_allclose(got.covariance(), kept.covariance(), rtol=1e-10)
    assert_allclose([got.r_squared, *got.coefficients], [kept.r_squared, *kept.coefficients], 1e-12)
    assert_array_equal(np.isnan(got.effects[0]), np.arange(64) >= 60)
    assert_array_equal(np.isnan(got.residuals()), np.arange(307) >= 300)
    assert_allclose(got.leverage()[:-7], kept.leverage(), rtol=1e-10)


@pytest.fixture(params=["diagonal", "laplacian", "cholesky", "each in turn"])
def stages(request, monkeypatch):
    plan = [Stage(request.param, 5000)]
    if request.param == "each in turn":
        plan = [Stage("diagonal", 2), Stage("laplacian", 2), Stage("cholesky", 50)]
    monkeypatch.setattr(absorb, "plan_schur", lambda *_, **__: plan)


@pytest.mark.parametrize("categories", [2, 3])
def test_every_preconditioner_finds_the_absorbed_regressors(stages, categories):
    x, y, codes, weights = panel(5, workers=150, firms=40, sets=2, moving=0.15)
    codes, rng = codes[:categories], np.random.default_rng(0)
    both = 1e6 + rng.standard_normal(150)[codes[0]] + rng.standard_normal(40)[codes[1]]
    twin = x[:, 1] + rng.standard_normal(40)[codes[1]]
    options = {"absorbed": codes, "clusters": [codes[0]], "drop_singletons": False}
    got, plain = fit(np.c_[x, both, twin], y, weights, **options), fit(x, y, weights, **options)
    assert_array_equal(got.undetermined, [False, True, True, True])
    assert_array_equal(np.isnan(got.standard_errors), got.undetermined)
    assert_allclose(got.coefficients[0], Written(x, y, codes, weights).slopes[0], rtol=1e-12)
    assert_allclose(got.standard_errors[0], plain.standard_errors[0], rtol=1e-9)
    new = np.c_[x, both, twin]
    new[0, 2] += 1
    new[1, 3] += 1
    expected = np.where(np.arange(len(y)) < 2, np.nan, y - plain.residuals())
    assert_allclose(got.predict(as_rows(new, "x"), codes), expected, atol=1e-8)


@pytest.mark.parametrize("decimals", [None, 6])
def test_a_rounded_absorbed_regressor_is_reported(decimals):
    x, y, (worker, firm, _), _ = panel(6)
    both = np.sqrt(worker + 1) + np.log(firm + 1)
    x = np.c_[x, both.round(decimals)] if decimals else np.c_[x, both].astype(np.float32)
    got = fit(x, y, absorbed=[worker, firm])
    assert_array_equal(got.undetermined, [False, False, not decimals])
    assert_array_equal(got.nearly_undetermined, [False, False, bool(decimals)])


def test_a_long_chain_of_firms_is_solved():
    # Each worker links two neighbouring firms twice over, which is the worst case for a diagonal.
    rng, n = np.random.default_rng(7), 6000
    worker = np.repeat(np.arange(n), 4)
    firm = worker + np.tile([0, 0, 1, 1], n)
    x, noise = rng.standard_normal((2, 4 * n))
    drift = np.cumsum(rng.standard_normal(n + 1))[firm]
    got = fit(np.c_[x + drift, drift], 2 * x + noise + 5 * drift, absorbed=[worker, firm])
    # The effects then fit the mean of every pair of rows.
    gaps = x[::2] - x[1::2], noise[::2] - noise[1::2]
    assert_allclose(got.coefficients, [2 + gaps[0] @ gaps[1] / (gaps[0] @ gaps[0]), np.nan], 1e-11)


def test_an_iteration_that_runs_out_of_steps_raises(monkeypatch):
    x, y, codes, _ = panel()
    monkeypatch.setattr(absorb, "plan_schur", lambda *_, **__: [Stage("diagonal", 3)])
    with pytest.raises(ConvergenceError, match="weakly connected"):
        fit(x, y, absorbed=codes)
    monkeypatch.setattr(SchurSolver, "solve", lambda _, gradient, __: 0 * gradient)
    with pytest.raises(ConvergenceError, match="too uneven"):
        fit(x, y, absorbed=codes)


@pytest.mark.parametrize("order", [[0, 1], [1, 0], [2, 1, 0]])
def test_levels_of_disconnected_sets_predict_nothing_together(order):
    x, y, codes, weights = panel(8, sets=2)
    got = fit(x, y, weights, absorbed=[codes[k] for k in order])
    got = Estimates(**pickle.loads(pickle.dumps(got.state())))
    new = [np.array([0, 0, 0, -1, 70]), np.array([4, 6, 5, 4, 4]), np.zeros(5, int)]
    predicted = got.predict(as_rows(x[:5], "x"), [new[k] for k in order])
    assert_array_equal(np.isnan(predicted), [False, False, True, True, True])
    for k, effects in zip(order[1:], got.effects[1:], strict=True):
        parts = codes[0] % 2 if len(order) == 2 else codes[0] * 0
        assert_allclose(np.bincount(parts, weights * effects[codes[k]]), 0, atol=1e-10)
    with pytest.raises(ValueError, match="no longer has its data"):
        got.residuals()


@pytest.mark.parametrize("absorbed", [0, 2])
@pytest.mark.parametrize(
    ("x_scale", "y_scale", "w_scale"),
    [(1e200, 1e200, 1), (1e-200, 1, 1), (1, 1e-200, 1e200), (1, 1, 1e-200)],
)
def test_scale_does_not_matter(absorbed, x_scale, y_scale, w_scale):
    x, y, codes, weights = panel(9)
    options = {"absorbed": codes[:absorbed], "clusters": [codes[1]]}
    plain = fit(x, y, weights, **options)
    got = fit(x * x_scale, y * y_scale, weights * w_scale, **options)
    for name in "coefficients", "standard_errors":
        assert_allclose(
            getattr(got, name)[:2] * (x_scale / y_scale), getattr(plain, name)[:2], 1e-10
        )
    assert_allclose(got.residuals() / y_scale, plain.residuals(), atol=1e-10)
    assert_allclose(got.cooks_distance(), plain.cooks_distance(), rtol=1e-7)
    assert_allclose([got.r_squared, *got.unexplained], [plain.r_squared, *plain.unexplained], 1e-10)


def test_offsets_do_not_matter():
    x, y, codes, _ = panel(10)
    x, y = np.round(x * 64).astype(np.int64), np.round(y * 64).astype(np.int64)
    plain = fit(x, y, absorbed=codes)
    for got in (
        fit(x + 17 * 10**17, y - 10**18, absorbed=codes),
        fit(x + 1e12, y + 1e13, absorbed=codes),
    ):
        assert_allclose(got.coefficients, plain.coefficients, rtol=1e-12)
        assert_allclose(got.residuals(), plain.residuals(), atol=1e-8)
    for shifted in x + 17 * 10**17, x + 1e13:
        for own in codes, []:
            got, plain = fit(shifted, y, absorbed=own), fit(x, y, absorbed=own)
            assert_allclose(
                got.predict(as_rows(shifted, "x"), own), y - plain.residuals(), atol=1e-8
            )


@pytest.mark.parametrize("storage", ["sparse", "file", "dask"])
def test_storage_does_not_matter(storage, tmp_path, both_paths):
    x, y, codes, weights = panel(11)
    np.save(tmp_path / "x.npy", x)
    stored = sparse.csr_array(x) if storage == "sparse" else tmp_path / "x.npy"
    if storage == "dask":
        stored = pytest.importorskip("dask.array").from_array(x, chunks=(128, 2))
    options = {"absorbed": codes, "clusters": codes[:2]}
    got, plain = fit(stored, y, weights, **options), fit(x, y, weights, **options)
    assert_allclose(got.covariance(), plain.covariance(), rtol=1e-10)
    assert_allclose(got.cooks_distance(), plain.cooks_distance(), rtol=1e-7)


def test_effects_alone_and_a_mean_alone():
    _, y, codes, _ = panel(12)
    none = np.empty((len(y), 0))
    got = fit(none, y, absorbed=codes[:1], clusters=codes[1:2])
    assert got.coefficients.shape == (0,) and got.covariance().shape == (0, 0)
    assert_allclose(got.effects[0], y.reshape(-1, 5).mean(axis=1), rtol=1e-12)
    got = fit(none, y)
    assert_allclose([*got.coefficients, *got.standard_errors], [y.mean(), y.std(ddof=1) / 300**0.5])


def test_a_plain_model_predicts_only_what_it_determines():
    x, y, _, _ = panel(13)
    x = np.c_[x, x[:, 1] + 273.15, np.full(len(y), 7.0)]
    got = fit(x, y)
    assert_array_equal(got.undetermined, [False, True, True, True, True])
    new = x[:4] + np.diag([1.0, 1, 1, 1])
    assert_array_equal(np.isnan(got.predict(as_rows(new, "x"))), [False, True, True, True])
    assert_allclose(got.predict(as_rows(x, "x")), y - got.residuals(), atol=1e-10)


def test_a_known_dispersion_replaces_the_residual_variance():
    x, y, codes, weights = panel(14)
    truth = Written(x, y, codes, 1000 * weights)
    got = fit(x, y, 1000 * weights, absorbed=codes, dispersion=2.0)
    # With absorbed effects, pyfixest corrects even a known variance by (N − 1)/(N − K).
    variance = 2 * (len(y) - 1) / (len(y) - 2 - parameters(codes))
    assert_allclose(got.covariance(), variance * truth.influence @ truth.influence.T, rtol=1e-10)


def test_a_negative_two_way_variance_is_replaced_and_reported():
    rows, columns = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])
    got = fit(np.empty((4, 0)), np.array([1.0, -1, -1, 1]), clusters=[rows, columns])
    assert got.variance_replaced.all()
    assert_allclose(got.covariance(), [[1 / 3]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clusters": [np.zeros(4, int)]}, "one cluster"),
        (
            {"clusters": [np.array([0, 0, 0, 1])], "absorbed": [np.array([0, 0, 0, 1])]},
            "one cluster",
        ),
        ({"clusters": [np.arange(4)], "errors": "HC3"}, "no clustered form"),
        ({"absorbed": [np.array([0, 0, 1, 1]), np.array([0, 1, 1, 2])]}, "no rows are left"),
        ({"absorbed": [np.zeros(4, int)], "weights": np.zeros(4)}, "weights are all zero"),
        ({"absorbed": [np.zeros(4, int)], "weights": -np.ones(4)}, "negative"),
        ({"absorbed": [np.zeros(4, int)], "x": [1, np.nan, 2, 3]}, "x contains NaN.*row 1"),
        ({"absorbed": [np.zeros(4, int)], "y": [1, 2, np.inf, 3]}, "y contains NaN.*row 2"),
    ],
)
def test_bad_input_is_explained(options, message):
    with pytest.raises(ValueError, match=message):
        fit(**{"x": [1.0, 2, 4, 3], "y": [1.0, 0, 2, 5], **options})
