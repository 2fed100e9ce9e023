"""Objects of every public kind and in every state, each with what it must answer.

The answers come from NumPy, except where they are random: a sketch's entries and a sample's
standard errors are those that the object gave before it was stored.

To pin what a release stores, run this file under that release, with a new folder:

    python tests/stored/stored_cases.py tests/stored/format2
"""

import copy
import os
import pickle
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import numpy as np
from numpy.testing import assert_allclose
from scipy import sparse

import sketchla as sla

TABLE = np.cos(np.arange(2800.0) ** 2).reshape(700, 4)
TALL, WIDE, WEIGHTS = TABLE[:12].copy(), TABLE[:9].T.copy(), 1.5 + TABLE[20:32, 0]
DEFICIENT = np.column_stack([TALL, TALL[:, 0]])
HOLES = sparse.csr_array(TALL * (TALL > -0.3))
X, Y = TABLE[:, :3] + 5, np.sin(np.arange(700.0) ** 2 + 1)
EVERYTHING = {"weights": WEIGHTS, "intercept": True, "ridge": 0.5}


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def reference(A, b, weights=None, ridge=0.0, intercept=False, rcond=1e-13, method=None):
    """Return x, the intercept and the leverage scores, from a pseudoinverse."""
    A = A.reshape(len(A), -1) + np.float64(0)
    m, n = A.shape
    w = np.ones(m) if weights is None else weights
    means, mean = (w @ A / w.sum(), w @ b / w.sum()) if intercept else (np.zeros(n), 0)
    design = np.vstack([np.sqrt(w)[:, None] * (A - means), np.sqrt(ridge) * np.eye(n)])
    inverse = np.linalg.pinv(design, rcond)[:, :m]
    x = inverse @ (np.sqrt(w) * (b - mean))
    return x, mean - means @ x, (design[:m] @ inverse).diagonal().real + intercept * w / w.sum()


def factored(A, values=None, **options):
    """`values` are those of A, if NumPy cannot read it."""
    values = dense(A) if values is None else values
    plain = {name: dense(value) if name == "weights" else value for name, value in options.items()}
    x, intercept, scores = reference(values, Y[: len(values)], **plain)
    answers = {"x": x, "intercept": intercept, "rows": len(values)}
    answers["rtol"] = 1e-4 if values.dtype == np.float32 else 1e-9
    if options.get("method") != "iterative":
        answers["scores"] = scores
    if "method" in options:
        answers["method"] = options["method"]
    return "factorization", sla.factor(A, rng=0, **options), answers


def check_factorization(F, x, intercept, rows, rtol, scores=None, method=None, kind=np.ndarray):
    fit = F.solve(Y[:rows])
    assert isinstance(fit.x, kind)
    assert F.shape == (rows, len(x))
    assert_allclose(fit.x, x, rtol=rtol, atol=rtol * abs(x).max(initial=0))
    assert_allclose(fit.intercept, intercept, rtol=rtol)
    assert method in (None, F.method)
    if scores is not None:
        assert_allclose(np.asarray(F.leverage_scores()), scores, atol=rtol)


def factorizations():
    for method in "direct", "gram", "sketch", "iterative":
        yield f"tall {method}", factored(TABLE[:60], method=method)
        yield f"sparse {method}", factored(HOLES, method=method, **EVERYTHING)
    yield "tall with everything", factored(TALL, **EVERYTHING)
    yield "deficient", factored(DEFICIENT)
    yield "cutoff", factored(DEFICIENT + 1e-12 * TABLE[30:45].reshape(12, 5), rcond=1e-6)
    yield "vector", factored(TALL[:, 0], intercept=True)
    yield "float32", factored(TALL.astype(np.float32))
    yield "integers", factored((9 * TALL).astype(int))
    yield "complex", factored(TALL + 1j * TALL[::-1])
    yield "out of range", factored(TALL * 1e200)
    yield "columns", factored(sparse.csc_matrix(HOLES))
    yield (
        "indicators",
        factored(
            sparse.hstack([np.tile(np.eye(40), (2, 1)), sparse.csr_array(X[:80])]), method="gram"
        ),
    )
    yield "wide", factored(WIDE)
    yield "wide with everything", factored(WIDE, **{**EVERYTHING, "weights": WEIGHTS[:4]})
    yield "wide iterative", factored(HOLES.T, method="iterative", ridge=0.5)
    yield "wide deficient", factored(DEFICIENT.T)
    # Its rows look dependent, though it has full rank on unit-norm columns.
    graded = np.array([[1e20, 1, 0], [1e20, 0, 1]])
    answers = {"x": np.array([Y[:2].mean() / 1e20, *(Y[:2] - Y[:2].mean())]), "scores": np.ones(2)}
    answers |= {"intercept": 0, "rows": 2, "rtol": 1e-9}
    yield "wide graded", ("factorization", sla.factor(graded), answers)
    answers = {"x": np.zeros(0), "intercept": 0, "rows": 3, "rtol": 0, "scores": np.zeros(3)}
    yield "empty", ("factorization", sla.factor(np.zeros((3, 0))), answers)
    used = factored(HOLES, **EVERYTHING)
    check_factorization(used[1], **used[2])
    yield "after leverage", used
    np.save("A.npy", TALL)
    # The path stays relative, so that the pinned file opens on any machine.
    with mock.patch.object(Path, "absolute", lambda path: path):
        on_disk = factored("A.npy", TALL, **EVERYTHING)
    yield "path", on_disk
    if "sketchla.subspace.routes" in sys.modules:
        yield from factorizations_of_format_1()


def factorizations_of_format_1():
    """Format 1 stored its solvers, and these states of theirs take large input to reach."""
    from sketchla.least_squares.choice import IterativeSolver, _factoring_solver

    from sketchla.rows import source

    with mock.patch.multiple(source, COMPILE_FROM=0, COMPILE_SPARSE_FROM=0):
        yield "compiled dense", factored(TALL, **EVERYTHING)
        yield "compiled sparse", factored(HOLES, **EVERYTHING)
    for name, A in ("tall", DEFICIENT), ("wide", DEFICIENT.T), ("fallen back", HOLES):
        _, F, _ = case = factored(sparse.csr_array(A))
        fallback = partial(_factoring_solver, F._model, "auto", 1, np.random.default_rng(0))
        F._solver = IterativeSolver(F._model, fallback, 0.0)
        if name == "fallen back":
            assert F.solve(Y[:12]).method != "iterative"
        else:
            assert F._solver.proves_rank(10.0)
        yield f"iterative {name}", case


def check_fit_stream(stream, seen, options, scale=1):
    for _ in range(2):
        twin = copy.deepcopy(stream)
        fit = twin.update(scale * X[seen:], Y[seen:]).result()
        x, intercept, _ = reference(scale * X, Y, **options)
        assert_allclose([*fit.x, fit.intercept], [*x, intercept], rtol=1e-9)
        stream = sla.StreamingLstsq(**options).merge(stream)
    if not options:
        variance = np.linalg.norm(scale * X @ x - Y) ** 2 / (len(Y) - 3)
        assert_allclose(fit.standard_errors() ** 2, variance * np.linalg.inv(X.T @ X).diagonal())


def check_product_stream(stream, seen, value, errors, widened=False):
    product = stream.update(X[seen:60].T, Y[seen:60]).result()
    assert product.value.shape == (3,)
    assert_allclose(product.value, value, rtol=1e-12)
    if not widened:
        assert_allclose(product.standard_errors(), errors, rtol=1e-9)
    # Format 1 kept nothing of the dropped terms, so its error bars must now assume the worst.
    assert (product.standard_errors() >= errors * (1 - 1e-9)).all()
    assert (product.standard_errors() <= 10 * np.linalg.norm(errors)).all()


def streams():
    cuts = {"new": [0], "waiting": [0, 5, 9], "summed": [0, 300], "both": [0, 300, 600, 610]}
    for name, edges in cuts.items():
        for options in {}, {"intercept": True, "ridge": 0.5}:
            stream = sla.StreamingLstsq(**options)
            for span in map(slice, edges, edges[1:]):
                stream.update(X[span], Y[span])
            answers = {"seen": edges[-1], "options": options}
            yield f"fit stream {name} {bool(options)}", ("fit_stream", stream, answers)
    # Three blocks leave two summaries, about different centres. Weights keep the model the same.
    stream, order = sla.StreamingLstsq(intercept=True), np.argsort(X[:600, 0])
    for rows in order[:300], order[300:], order[:300]:
        stream.update(X[rows] * 1j, Y[rows], np.full(300, 0.5 if rows[0] == order[0] else 1))
    answers = {"seen": 600, "options": {"intercept": True}, "scale": 1j}
    yield "fit stream levels", ("fit_stream", stream, answers)

    def fed(samples, *edges, rng=0):
        stream = sla.StreamingMatmul(samples, rng=rng)
        for span in map(slice, edges, edges[1:]):
            stream.update(X[span].T, Y[span])
        return stream

    for name, seen, make in [
        ("new", 0, lambda: fed(99)),
        ("whole", 20, lambda: fed(99, 0, 20)),
        ("waiting", 50, lambda: fed(40, 0, 45, 50)),
        ("merged", 50, lambda: fed(10, 0, 20).merge(fed(10, 20, 50))),
    ]:
        product = make().update(X[seen:60].T, Y[seen:60]).result()
        value = X[:60].T @ Y[:60] if product.exact else product.value
        answers = {"seen": seen, "value": value, "errors": product.standard_errors()}
        yield f"product stream {name}", ("product_stream", make(), answers)


def check_result(result, widened=False, **attributes):
    repr(result)
    for name, expected in attributes.items():
        value = getattr(result, name)
        value = value() if callable(value) else value
        assert type(value) is type(expected)
        assert getattr(value, "dtype", None) == getattr(expected, "dtype", None)
        if expected is not None:
            single = "32" in str(getattr(value, "dtype", ""))
            rtol = 1e-5 if single else 1e-9
            if widened and isinstance(result, sla.Product) and "error" in name:
                # Those of format 1 are widened by what its sample may have missed.
                assert (np.asarray(value) >= np.asarray(expected) * (1 - rtol)).all()
                assert np.isfinite(np.asarray(value)).all()
            else:
                assert_allclose(value, expected, rtol=rtol)


def multiplied(product):
    answers = {name: getattr(product, name) for name in ("value", "error", "samples", "exact")}
    if product.error is not None:
        answers["standard_errors"] = product.standard_errors()
    return "result", product, answers


def results():
    A, draw = TABLE[:40], {"samples": 9, "rng": 0}
    holes = sparse.csr_array(A * (A > 0))
    for name, product in {
        "exact": sla.matmul(A.T, A, rtol=1e-9),
        "gram": sla.gram(A, **draw),
        "matmul": sla.matmul(A.T, X[:40], **draw),
        "with replacement": sla.matmul(A.T, X[:40], replace=True, **draw),
        "balanced": sla.gram(A * [1e-100, 1, 1, 1e100], balanced=True, **draw),
        "graded": sla.matmul((A * [1e-170, 1, 1, 1]).T, A, **draw),
        "sparse": sla.gram(holes, **draw),
        "half sparse": sla.matmul(holes.T, A, **draw),
        "complex": sla.gram(A + 1j * A[::-1], **draw),
        "float32": sla.gram(A.astype(np.float32), **draw),
        "vector": sla.matmul(A.T, Y[:40], **draw),
        "number": sla.matmul(Y[:40], Y[:40] + 1, **draw),
        "sketched": sla.gram(A, sketch=sla.OSNAP(9, 40, rng=0)),
        "streamed": sla.StreamingMatmul(9, rng=0).update(A.T, A).result(),
    }.items():
        yield f"product {name}", multiplied(product)
    x = reference(DEFICIENT, Y[:12])[0]
    yield "fit", ("result", sla.lstsq(DEFICIENT, Y[:12]), {"x": x, "rank": 4})
    streamed = sla.StreamingLstsq().update(DEFICIENT, Y[:12]).result()
    yield "streamed fit", ("result", streamed, {"x": x, "passes": 1})
    answers = {"x": reference(TALL, Y[:12])[0], "exact": True}
    yield "sketched fit", ("result", sla.sketch_and_solve(TALL, Y[:12], eps=0.1), answers)
    yield "error", ("error", sla.ConvergenceError("why"), {})
    if hasattr(sla, "glm"):
        counts = sla.glm(np.eye(3), [2, 5, 9], family="poisson")
        yield "glm", ("result", counts, {"x": np.log([2, 5, 9]), "rank": 3})
    if hasattr(sla, "logdet"):
        value = float(np.linalg.slogdet(TALL.T @ TALL)[1])
        yield "logdet", ("result", sla.logdet(TALL.T @ TALL), {"value": value, "error": 0.0})
    if hasattr(sla, "svd"):
        values = np.linalg.svd(TALL, compute_uv=False)[:2]
        yield "svd", ("result", sla.svd(TALL, 2, rng=0), {"s": values})
        yield "eigh", ("result", sla.eigh(TALL.T @ TALL, 2, rng=0), {"values": values**2})
        left, values, _ = np.linalg.svd((X - X.mean(axis=0)) / X.std(axis=0, ddof=1), False)
        scores = left[:5, :2] * values[:2]
        yield "pca", ("pca", sla.pca(X, 2, scale=True, rng=0), {"sizes": abs(scores)})
    if hasattr(sla, "cur"):
        pair, second = [[1.0, 2.0], [2.0, 4.0]], np.array([1])
        answers = {"indices": second, "coefficients": np.array([[0.5, 1]])}
        yield "columns chosen", ("result", sla.select_columns(pair, 1), answers)
        yield "cur", ("result", sla.cur(pair, 1), {"rows": second, "core": np.array([[0.25]])})
    if hasattr(sla, "Kernel"):
        K, entries = sla.Kernel(TALL, "poly", gamma=1, degree=2).T, (TALL @ TALL.T + 1) ** 2
        yield "kernel", ("result", K, {"toarray": entries})
        yield "nystrom", ("result", sla.nystrom([[4.0]], 1), {"factor": np.array([[2.0]])})
        x = np.linalg.solve(entries + np.eye(12), Y[:12])
        yield "psd solution", ("result", sla.solve_psd(K, Y[:12], ridge=1), {"x": x})
    if hasattr(sla, "ridge_path"):
        x = np.stack([reference(TALL, Y[:12], ridge=ridge)[0] for ridge in (9, 1)])
        yield "ridge path", ("result", sla.ridge_path(TALL, Y[:12], [9, 1]), {"x": x})
    if hasattr(sla, "regress"):
        import pandas as pd

        groups = np.arange(len(X)) % 3
        table = pd.DataFrame({"y": Y, "x": X[:, 0], "g": np.array(list("abc"))[groups]})
        design = np.column_stack([X[:, 0], np.eye(3)[groups]])
        answers = {"new": table[:5].to_dict("list"), "values": design[:5] @ reference(design, Y)[0]}
        yield "regression", ("regression", sla.regress(table, "y", absorb="g"), answers)


def check_regression(fit, new, values):
    import pandas as pd

    assert "g (3 levels)" in str(fit)
    assert_allclose(fit.predict(pd.DataFrame(new)), values, rtol=1e-9)


def check_pca(result, sizes):
    assert_allclose(abs(result.transform(X[:5])), sizes, rtol=1e-9)


def check_error(error):
    assert type(error) is sla.ConvergenceError
    assert str(error) == "why"


def check_sketch(S, entries):
    assert S.shape == entries.shape
    assert_allclose(S @ TABLE[: S.shape[1]], entries @ TABLE[: S.shape[1]], atol=1e-13)
    assert_allclose(S.T @ TABLE[: S.shape[0]], entries.T @ TABLE[: S.shape[0]], atol=1e-13)


def sketches():
    kinds = sla.OSNAP, sla.SparseStack, sla.CountSketch, sla.Gaussian, sla.SRTT
    made = {kind.__name__: kind(5, 14, rng=0) for kind in kinds}
    made["sample"] = sla.sample_rows(TALL, samples=6, rng=0)
    made["composed"] = sla.Gaussian(3, 5, rng=1) @ made["OSNAP"]
    made |= {"transposed": made["SRTT"].T, "composed and transposed": made["composed"].T}
    for name, S in made.items():
        yield name, ("sketch", S, {"entries": S.toarray()})
    yield (
        "operator",
        ("sketch", made["OSNAP"].aslinearoperator(), {"entries": made["OSNAP"].toarray()}),
    )


def core():
    return {**dict(factorizations()), **dict(streams()), **dict(results()), **dict(sketches())}


def check_estimator(model, predictions, seen=None):
    if seen is not None:
        model.partial_fit(X[seen:], Y[seen:])
    apply = model.predict if hasattr(model, "predict") else model.transform
    assert_allclose(apply(X[:5]), predictions, rtol=1e-9)


def check_unfitted(model, predictions):
    # A rank cutoff of 1e-6 would drop the last column.
    nearly = np.column_stack([TALL, TALL[:, 0] + 1e-8 * Y[12:24]])
    assert model.fit(nearly, Y[:12]).rank_ == 5
    check_estimator(model.fit(X, Y), predictions)


def sklearn():
    from sklearn.pipeline import make_pipeline

    from sketchla.sklearn import LinearRegression, RandomProjection, Ridge

    def fitted(A, ridge):
        x, intercept, _ = reference(A, Y, ridge=ridge, intercept=True)
        return {"predictions": A[:5] @ x + intercept}

    cases = {"unfitted": ("unfitted", LinearRegression(), fitted(X, 0))}
    for name, make, ridge in ("linear", LinearRegression, 0), ("ridge", partial(Ridge, 9), 9):
        cases[name] = "estimator", make().fit(X, Y), fitted(X, ridge)
        model = make().partial_fit(X[:300], Y[:300]).partial_fit(X[300:305], Y[300:305])
        cases[f"{name} partly"] = "estimator", model, {**fitted(X, ridge), "seen": 305}
    projection = RandomProjection(2, random_state=0).fit(X)
    projected = X @ projection.sketch_.toarray().T
    cases["projection"] = "estimator", projection, {"predictions": projected[:5]}
    pipeline = make_pipeline(RandomProjection(2, random_state=0), Ridge(9)).fit(X, Y)
    cases["pipeline"] = "estimator", pipeline, fitted(projected, 9)
    if hasattr(sla, "ridge_path"):
        from sketchla.sklearn import RidgeClassifier, RidgeClassifierCV, RidgeCV

        cases["ridge search"] = "estimator", RidgeCV([9]).fit(X, Y), fitted(X, 9)
        x, intercept, _ = reference(X, np.sign(Y - Y.mean()), ridge=9, intercept=True)
        labels = {"predictions": np.sign(X[:5] @ x + intercept)}
        for model in RidgeClassifier(9), RidgeClassifierCV([9]):
            cases[repr(model)] = "estimator", model.fit(X, np.sign(Y - Y.mean())), labels
    if hasattr(sla, "Kernel"):
        from sketchla.sklearn import KernelRidge, Nystroem

        x = reference(X, Y, ridge=9)[0]
        cases["kernel ridge"] = "estimator", KernelRidge(9).fit(X, Y), {"predictions": X[:5] @ x}
        features = Nystroem("linear", n_components=1).fit(X[:1])
        along = X[:5] @ X[:1].T / np.linalg.norm(X[0])
        cases["nystroem"] = "estimator", features, {"predictions": along}
    if hasattr(sla, "pca"):
        from sketchla.sklearn import PCA, TruncatedSVD

        for model, data in (PCA(2), X - X.mean(axis=0)), (TruncatedSVD(2), X):
            vectors = np.linalg.svd(data, full_matrices=False)[2][:2]
            vectors *= np.sign(vectors[[0, 1], abs(vectors).argmax(axis=1)])[:, None]
            cases[repr(model)] = "estimator", model.fit(X), {"predictions": data[:5] @ vectors.T}
    return cases


def dask():
    import dask.array as da

    A, weights = da.from_array(TALL, (5, 3)), da.from_array(WEIGHTS, 7)
    holes = da.from_array(HOLES.toarray(), (5, 4)).map_blocks(sparse.csr_array)
    return {
        "dense": factored(A, **{**EVERYTHING, "weights": weights}),
        "wide": factored(A.T),
        "sparse": factored(holes, HOLES.toarray()),
    }


def torch():
    import torch

    A, short = torch.tensor(TALL), torch.tensor(TALL).bfloat16()
    cases = {
        "tensor": factored(A, TALL, intercept=True),
        "bfloat16": factored(short, short.float().numpy()),
    }
    for _, _, answers in cases.values():
        answers["kind"] = torch.Tensor
    cases["product"] = multiplied(sla.gram(A, samples=6, rng=0))
    cases["bfloat16 product"] = multiplied(sla.gram(short, samples=6, balanced=True, rng=0))
    stream = sla.StreamingLstsq().update(A, Y[:12])
    cases["stream"] = "stream_result", stream, {"x": torch.tensor(reference(TALL, Y[:12])[0])}
    stream = sla.StreamingMatmul(20).update(A.T, A)
    cases["product stream"] = "stream_result", stream, {"value": A.T @ A}
    return cases


def check_stream_result(stream, **attributes):
    check_result(stream.result(), **attributes)


#: Each group but the first needs the library that it is named for.
GROUPS = {group.__name__: group for group in (core, sklearn, dask, torch)}


def check(cases, *, format_1=False):
    assert cases
    for name, (kind, stored, answers) in cases.items():
        if format_1 and kind in ("result", "product_stream"):
            answers = {**answers, "widened": True}
        try:
            globals()[f"check_{kind}"](stored, **answers)
        except Exception as error:
            error.add_note(f"in the case {name!r}")
            raise


def pin(folder):
    import joblib

    folder.mkdir()
    os.chdir(folder)
    for name, group in GROUPS.items():
        Path(f"{name}.pickle").write_bytes(pickle.dumps(group()))
    joblib.dump(core(), "core.joblib", compress=True)
    # Dask does not promise to open the graphs of its other versions.
    Path("dask-version.txt").write_text(version("dask") + "\n")


if __name__ == "__main__":
    pin(Path(sys.argv[1]))
