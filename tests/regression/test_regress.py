"""`regress` on every kind of table, against statsmodels on explicit indicators."""

import copy
import html
import pickle
import tempfile
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.datasets import grunfeld

import sketchla as sla
from sketchla.tables import read, spool

RNG = np.random.default_rng(0)
M = 240
FRAME = pd.DataFrame(
    {
        "y": RNG.standard_normal(M),
        "x": RNG.standard_normal(M),
        "w": RNG.random(M) + 0.5,
        "sector": RNG.choice(["mill", "farm", "shop"], M),
        "worker": np.arange(M) // 6 * 3 - 7,
        "firm": RNG.choice([f"f{j}" for j in range(8)], M),
    },
    index=np.arange(M)[::-1] * 2,
)
PLAIN = {"features": "x", "categorical": "sector"}
PANEL = {**PLAIN, "absorb": ["worker", "firm"]}
NAMES = {"x": "x", "sector=mill": "sector[T.mill]", "sector=shop": "sector[T.shop]"}
LIBRARIES = {"pandas": lambda f: f, "polars": pl.from_pandas, "arrow": pa.Table.from_pandas}


def values(mapping):
    return np.array(list(mapping.values()))


@pytest.fixture(params=[*LIBRARIES, "lazy", "nullable", "csv", "quick csv", "parquet on disk"])
def hold(request, tmp_path, monkeypatch):
    """Turns a pandas frame into one kind of table."""
    kind, count = request.param, iter(range(99))
    monkeypatch.setattr(read, "PLAIN_FROM_BYTES", 0 if kind == "quick csv" else np.inf)
    if kind == "parquet on disk":
        monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 0)
        monkeypatch.setattr(spool, "BATCH_CELLS", 700)

    def saved(frame):
        path = tmp_path / f"table{next(count)}"
        (frame.to_csv if "csv" in kind else frame.to_parquet)(path, index=False)
        return path

    others = {"lazy": lambda f: pl.from_pandas(f).lazy(), "nullable": pd.DataFrame.convert_dtypes}
    return (LIBRARIES | others).get(kind, saved)


def test_a_plain_model_with_weights_and_gaps(hold):
    frame = FRAME.copy()
    # The level that sorts first occurs only in a row that is dropped.
    frame.iloc[3, [1, 3]], frame.iloc[9, 3] = (np.nan, "bank"), None
    expected = smf.wls("y ~ x + sector", kept := frame.dropna(), weights=kept.w).fit()
    fit = sla.regress(hold(frame), "y", **PLAIN, weights="w", drop_missing=True)
    order = ["Intercept", *NAMES.values()]
    assert list(fit.coefficients) == ["(intercept)", *NAMES]
    assert (fit.baselines, fit.rows_used, fit.rows_dropped) == (["sector=farm"], M - 2, 2)
    columns = [expected.params, expected.bse, expected.tvalues, expected.pvalues]
    table = fit.table(0.9)
    found = [table[c] for c in ("coefficient", "standard_error", "t", "p", "lower", "upper")]
    assert_allclose(
        np.transpose(found), pd.concat([*columns, expected.conf_int(0.1)], axis=1).loc[order]
    )
    assert_allclose(fit.covariance(), expected.cov_params().loc[order, order])
    assert fit.r_squared == pytest.approx(expected.rsquared)
    assert_allclose(fit.residuals(), expected.resid.reindex(frame.index))
    assert_allclose(fit.predict(), expected.fittedvalues.reindex(frame.index))


def test_absorbed_effects_with_singletons(hold):
    # The singleton has the only row of a sector, which must not become the baseline.
    lone = FRAME[:1].assign(worker=10_000, sector="bank").set_axis([-1])
    frame = pd.concat([FRAME[:7], lone, FRAME[7:]])
    expected = smf.ols("y ~ x + sector + C(worker) + firm", FRAME).fit()
    fit = sla.regress(hold(frame), "y", **PANEL)
    assert list(fit.coefficients) == list(NAMES)
    assert_allclose(values(fit.coefficients), expected.params[list(NAMES.values())])
    assert_allclose(values(fit.standard_errors), expected.bse[list(NAMES.values())])
    assert "1 alone in an absorbed level" in str(fit)
    influence, theirs = fit.influence(), expected.get_influence()
    assert_allclose(influence["leverage"], np.insert(theirs.hat_matrix_diag, 7, np.nan))
    assert_allclose(influence["cooks_distance"], np.insert(theirs.cooks_distance[0], 7, np.nan))
    firms = np.asarray(fit.effects("firm")["effect"])
    assert_allclose(firms[1:] - firms[0], expected.params.filter(like="firm"))

    # Another table: other columns, in another order, of another kind, with some levels only.
    new = FRAME[FRAME.sector != "farm"].iloc[::-9, ::-1].drop(columns="y").assign(x=2.5)
    restored = pickle.loads(pickle.dumps(fit))
    assert str(restored) == str(fit)
    for table in (new, hold(new)):
        assert_allclose(restored.predict(table), expected.predict(new))


def test_clusters_on_real_data():
    table = grunfeld.load_pandas().data
    groups = np.column_stack([pd.factorize(table[name])[0] for name in ("firm", "year")])
    for ways, cluster in enumerate(["firm", ["firm", "year"]], 1):
        chosen = {"groups": groups[:, :ways].squeeze()}
        expected = smf.ols("invest ~ value + capital", table).fit("pinv", "cluster", chosen, True)
        fit = sla.regress(table, "invest", ["value", "capital"], cluster=cluster)
        assert_allclose(fit.table()[["standard_error", "p"]].T, [expected.bse, expected.pvalues])
    assert "clustered by firm (11 clusters) and year (20 clusters)" in str(fit)


@pytest.mark.parametrize("library", LIBRARIES)
def test_results_come_in_the_library_of_the_table(library, monkeypatch):
    monkeypatch.setattr(tempfile, "mkdtemp", None)
    table = LIBRARIES[library](FRAME)
    fit = sla.regress(table, "y", **PANEL)
    assert {type(f) for f in (fit.table(), fit.influence(), fit.effects("worker"))} == {type(table)}
    if library == "pandas":
        assert fit.influence().index.equals(FRAME.index)
        assert list(fit.effects("worker").index) == sorted(set(FRAME.worker))


LABELS = {
    "integers": ([10, 9, -128], "int8", ["-128", "9", "10"]),
    "far apart": ([2**63 + 1, 2**63, 5], "uint64", ["5", str(2**63), str(2**63 + 1)]),
    "whole floats": ([2.0, 10.0, -0.0], "float32", ["0", "2", "10"]),
    "fractions": ([0.1, 0.5, 0.25], "float32", ["0.1", "0.25", "0.5"]),
    "nullable": ([2**60 + 1, 2**60, 0], "Int64", ["0", str(2**60), str(2**60 + 1)]),
    "booleans": ([True, False, True], "boolean", ["False", "True"]),
    "dates": (
        ["2024-03-01 10:30", "2024-01-02", "2024-01-02"],
        "M8[ns]",
        ["2024-01-02", "2024-03-01 10:30:00"],
    ),
    "text": (["b", "é", "B2"], "str", ["B2", "b", "é"]),
}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("kind", LABELS)
def test_labels_of_every_type(kind, library):
    labels, dtype, names = LABELS[kind]
    gap = [None] * ("int" not in dtype)
    labels = [pd.Timestamp(label) for label in labels] if kind == "dates" else labels
    frame = pd.DataFrame({"g": pd.Series(labels * 2 + gap, dtype=dtype)}).assign(
        y=lambda f: f.index**2
    )
    table = LIBRARIES[library](frame)
    fit = sla.regress(table, "y", categorical="g", intercept=False, drop_missing=True)
    assert list(fit.coefficients) == [f"g={name}" for name in names]
    assert_allclose(values(fit.coefficients), frame.groupby("g").y.mean())
    assert_allclose(fit.predict(frame), frame.groupby("g").y.transform("mean").astype(float))


def test_polars_does_without_arrow(monkeypatch):
    frame = FRAME.assign(worker=FRAME.worker * 10**9).replace("f3", None)
    table = pl.from_pandas(frame).with_columns(pl.col("sector").cast(pl.Categorical))
    fits = [sla.regress(t, "y", **PANEL, drop_missing=True) for t in (frame, table)]
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    fits.append(sla.regress(table, "y", **PANEL, drop_missing=True))
    assert len(set(map(str, fits))) == 1


def test_declared_categories_keep_their_order():
    order = ["unused", "shop", "mill", "farm"]
    frame = FRAME.assign(sector=pd.Categorical(FRAME.sector, order, ordered=True))
    enum = pl.from_pandas(FRAME).with_columns(pl.col("sector").cast(pl.Enum(order)))
    for table in (frame, enum, pa.Table.from_pandas(frame)):
        assert list(sla.regress(table, "y", **PLAIN).coefficients)[2:] == [
            "sector=mill",
            "sector=farm",
        ]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("absorb", [None, "g"])
def test_large_integers_and_single_precision(library, absorb):
    k = np.arange(100)
    frame = pd.DataFrame({"y": 2 * k, "stamp": pd.array(17 * 10**17 + k, "Int64"), "g": k % 3})
    frame.loc[0, "stamp"] = None
    table = LIBRARIES[library](frame)
    fit = sla.regress(table, "y", "stamp", absorb=absorb, drop_missing=True)
    assert fit.coefficients["stamp"] == pytest.approx(2)
    assert_allclose(fit.predict(table)[1:], 2 * k[1:], atol=1e-9)

    celsius = (20 * RNG.random(100)).astype(np.float32)
    frame = frame.assign(
        c=celsius, kelvin=celsius + np.float32(273.15), faint=300 + 1e-5 * np.sin(k)
    )
    fit = sla.regress(LIBRARIES[library](frame), "y", ["c", "kelvin", "faint"], absorb=absorb)
    assert [name for name in fit.undetermined if name != "(intercept)"] == ["c", "kelvin"]


def test_terms_that_the_data_do_not_determine_are_named():
    firm = FRAME.firm.str[1].astype(int)
    frame = FRAME.assign(both=FRAME.worker / 7 + firm**2, near=FRAME.x + 1e-7 * FRAME.w)
    fit = sla.regress(frame, "y", ["x", "both", "near"], absorb=["worker", "firm"])
    assert (fit.undetermined, fit.nearly_undetermined) == (["both"], ["x", "near"])
    assert np.isnan(fit.coefficients["both"])
    assert "Not determined" in str(fit) and "effects: 'both'." in str(fit)
    with pytest.warns(UserWarning, match="NaN in 1 row, such as row 1, since the fitted data"):
        predicted = fit.predict(frame[:2].assign(both=frame.both[:2] + np.arange(2)))
    assert_allclose(predicted, [fit.predict()[0], np.nan], atol=1e-6)


def test_a_level_without_weight_is_no_baseline():
    frame = FRAME.assign(w=FRAME.w * (FRAME.sector != "farm"))
    fit = sla.regress(frame, "y", **PLAIN, weights="w")
    expected = smf.wls("y ~ x + sector", kept := frame[frame.w > 0], weights=kept.w).fit()
    assert (fit.baselines, fit.undetermined) == (["sector=mill"], ["sector=farm"])
    assert fit.coefficients["sector=shop"] == pytest.approx(expected.params["sector[T.shop]"])
    assert_allclose(fit.predict(kept), expected.fittedvalues)


@pytest.mark.parametrize("role", ["categorical", "absorb", "cluster"])
def test_levels_that_look_like_one_are_named(role):
    with pytest.warns(UserWarning, match="count as two levels"):
        sla.regress(FRAME.replace("shop", "Farm "), "y", "x", **{role: "sector"})


def test_an_exact_fit_is_pointed_out():
    assert "only rounding" in str(sla.regress(FRAME.assign(y=FRAME.x / 3), "y", "x"))
    assert "only rounding" not in str(sla.regress(FRAME, "y", "x"))


def test_a_negative_two_way_variance_is_replaced_and_said():
    frame = pd.DataFrame({"y": [1, -1, -1, 1], "a": [0, 0, 1, 1], "b": [0, 1, 0, 1]})
    fit = sla.regress(frame, "y", cluster=["a", "b"])
    assert fit.standard_errors["(intercept)"] >= 0
    assert "two-way variance is not positive" in str(fit)


@pytest.mark.parametrize(("column", "level"), [("sector", "mine"), ("worker", 5000)])
def test_a_new_level_is_named(column, level):
    fit, new = sla.regress(FRAME, "y", **PANEL), FRAME[:4].copy()
    new.iloc[0, 1], new.loc[new.index[2], column] = np.nan, level
    with pytest.warns(UserWarning, match=f"'{column}' has 1 new level.*'{level}' in row 2"):
        assert_allclose(fit.predict(new), fit.predict()[:4] * [np.nan, 1, np.nan, 1])
    with pytest.raises(ValueError, match="new has no column 'firm'"):
        fit.predict(new.drop(columns="firm"))
    assert_allclose(fit.predict(new[:1]), [np.nan])


def test_labels_that_are_written_alike_share_a_level():
    mixed = FRAME.assign(worker=[str(w) if i % 2 else w for i, w in enumerate(FRAME.worker)])
    assert str(sla.regress(mixed, "y", **PANEL)) == str(sla.regress(FRAME, "y", **PANEL))


def test_a_pickle_holds_no_rows_and_a_fit_no_view_of_its_table():
    frame = pd.concat([FRAME] * 50)
    fit = sla.regress(frame, "y", **PANEL)
    before, stored = fit.residuals(), pickle.dumps(fit)
    frame.iloc[:, :2] = 0.0
    assert_allclose(copy.copy(fit).residuals(), before)
    assert len(stored) < len(frame)
    assert_allclose(pickle.loads(stored).covariance(), fit.covariance())
    for ask in ("residuals", "influence", "predict"):
        with pytest.raises(ValueError, match="before pickling"):
            getattr(pickle.loads(stored), ask)()


def test_names_stay_text():
    name = "<script>alert('$x$')</script>\x1b[31m"
    frame = FRAME.rename(columns={c: name + c for c in FRAME}).replace("farm", "</td>\n")
    frame[name] = 2 * frame[name + "x"]
    roles = {"categorical": "sector", "absorb": "worker", "cluster": "firm", "weights": "w"}
    fit = sla.regress(frame, name + "y", **{role: name + c for role, c in roles.items()})
    page = fit._repr_html_()
    assert "<script" not in page and page.count("<td") == page.count("</td>")
    assert html.unescape(page).count("<script>alert('$x$')</script>\\x1b[31m") == 11
    assert "\x1b" not in str(fit) + page


def test_columns_named_by_numbers_and_other_numeric_types():
    frame = pd.DataFrame(
        {0: [1, 2, 4, 3], 1: [Decimal(k) for k in (0, 1, 2, 2)], 2: [True] + [False] * 3}
    )
    assert_allclose(values(sla.regress(frame, 0).coefficients), [0.5, 1.5, 0.5])
    assert sla.regress(frame, 0, []).coefficients == {"(intercept)": pytest.approx(2.5)}
    with pytest.raises(ValueError, match="no column '3'"):
        sla.regress(frame, 3)


REFUSED = {
    "misspelled": (FRAME, {"absorb": "frim"}, "no column 'frim'; did you mean 'firm'"),
    "text": (FRAME, {"features": "sector"}, r"'sector' holds text.*categorical=\['sector'\]"),
    "dates": (FRAME.assign(x=pd.Timestamp(0)), {}, "'x' holds Datetime.*; convert it"),
    "index": (FRAME.set_index("firm"), {"absorb": "firm"}, "in the index"),
    "lists": (FRAME.assign(firm=[[1]] * M), {"absorb": "firm"}, "'firm' holds collections"),
    "complex": (FRAME.assign(x=1j), {}, "'x' holds complex"),
    "missing": (
        FRAME.replace("f3", None),
        {"absorb": "firm"},
        r"row \d+, column 'firm'.*drop_missing=True",
    ),
    "infinite": (FRAME.assign(x=np.inf), {"drop_missing": True}, "row 0, column 'x'.*infinite"),
    "negative weight": (FRAME, {"weights": "worker"}, "row 0, column 'worker'.*negative"),
    "one cluster": (FRAME.assign(firm="f"), {"cluster": "firm"}, "cluster='firm' gives only one"),
    "three ways": (FRAME, {"cluster": ["firm", "worker", "sector"]}, "one or two"),
    "two kinds": (FRAME, {"cluster": "firm", "errors": "HC3"}, "leave out errors='HC3'"),
    "no rows": (FRAME[:0], {}, "table has no rows"),
    "all dropped": (FRAME.assign(x=np.nan), {"drop_missing": True}, "every row lacks a value"),
    "all alone": (FRAME, {"absorb": "w", "categorical": "firm"}, "no rows are left"),
    "no term": (FRAME, {"features": [], "intercept": False}, "no term"),
    "target absorbed": (FRAME, {"absorb": "y"}, "cannot also be absorbed"),
    "values for names": (FRAME, {"weights": FRAME.w}, "weights takes the names of columns"),
    "one name twice": (FRAME[["y", "x", "x"]], {}, "the same name, 'x'"),
    "array": (np.eye(3), {}, "table is of type ndarray"),
    "unknown keyword": (FRAME, {"groups": "firm"}, "unexpected keyword argument 'groups'"),
    "clusters": (FRAME, {"clusters": "firm"}, "as cluster="),
    "clustered errors": (FRAME, {"errors": "cluster"}, "as cluster="),
    "formula": (FRAME, {"features": "y ~ x"}, "formulas are not supported"),
    "option for files": (FRAME, {"missing": "?"}, "missing= is for files.*drop_missing=True"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_bad_input_is_explained(fault):
    table, options, cause = REFUSED[fault]
    with pytest.raises((ValueError, TypeError), match=cause):
        sla.regress(table, "y", **{"features": "x", **options})


def test_files_are_advised_in_python_terms(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("# a title\ny;x\n1;1\n3;2\n?;5\n4;4\n")
    with pytest.raises(ValueError, match=r"row 3, column 'y'.*add missing=\['\?'\]"):
        sla.regress(path, "y")
    with pytest.warns(UserWarning, match="skipped 1 line"):
        fit = sla.regress(str(path), "y", missing=["?", -9], drop_missing=True)
    path.write_text("x\n-9\n0\n")
    assert_allclose(fit.predict(path), [np.nan, 0.5])
    path.write_text("y,x,x\n2,1,1\n3,2,5\n1,1,0\n")
    with pytest.raises(ValueError, match="two coefficients would be called 'x'"):
        sla.regress(path, "y")
    path.write_text("(intercept),x,y\n2,1,1\n3,2,5\n1,1,1\n")
    with pytest.raises(ValueError, match="weighted rows of a sample"):
        sla.regress(path, "y")
