"""`fit_transform` of PCA and TruncatedSVD, beside scikit-learn's classes with their defaults."""

from harness import best, compare, orders
from lowrank import counts, decaying, patches

#: Samples, features and components.
SMALL_SHAPES = [(400, 400, 10), (200, 5000, 10), (100_000, 20, 3), (20_000, 200, 10)]


def race(name, label, X, n_components, repeats=2):
    from sklearn import decomposition

    import sketchla.sklearn

    ours, peer = (getattr(home, name)(n_components) for home in (sketchla.sklearn, decomposition))
    ours.fit_transform(X)
    seconds, peer_seconds = (best(lambda: each.fit_transform(X), repeats) for each in (ours, peer))
    target = 0.8 if peer_seconds > 0.01 else None
    compare(f"{name}({n_components}), {label}", seconds, "scikit-learn", peer_seconds, target)


def small_estimators():
    """Input that scikit-learn reduces in under a second."""
    from sklearn.datasets import load_digits, load_iris

    cases = [("iris", load_iris().data, 2), ("digits", load_digits().data, 10)]
    cases += [(f"{m:,}×{n:,}", decaying(m, n, min(m, n)), k) for m, n, k in SMALL_SHAPES]
    for label, X, k in cases:
        for name, n_components in ("PCA", k), ("PCA", 0.9), ("TruncatedSVD", k):
            race(name, label, X, n_components, 20 if X.size < 200_000 else 2)
    race("PCA", "20,000×200", decaying(20_000, 200, 200), None)
    for name in "PCA", "TruncatedSVD":
        race(name, "counts 3,000×2,000", counts(3000, 2000, 3e5), 20)


def large_estimators():
    """Dense and sparse input of 10 to 60 million entries."""
    tall = decaying(200_000, 300, 300) + 1
    for label, X in [*orders(tall), ("float32", tall.astype("f"))]:
        race("PCA", f"200,000×300 {label}", X, 20)
    race("TruncatedSVD", "200,000×300", tall, 20)
    cells = counts(50_000, 4000, 1e7)
    for label, X in [
        ("patches 15,000×3,072", patches(15_000)),
        ("counts 50,000×4,000 CSR", cells),
        ("counts 50,000×4,000 CSC", cells.tocsc()),
    ]:
        for name in "PCA", "TruncatedSVD":
            race(name, label, X, 50, 1)
