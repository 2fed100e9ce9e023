"""Embeddings that keep rows, chosen by their leverage."""

import math

import numpy as np

from sketchla._checks import count, exactly_one, fraction, read_rng
from sketchla._types import MatrixLike, Seed
from sketchla.design.model import read_model
from sketchla.rows import Job
from sketchla.sketches.row_sample import RowSample
from sketchla.sketches.sampling import CappedSampler
from sketchla.subspace.leverage import model_leverage

# The C of min(1, C·ℓ·ln(20n)/ε²). Stacked identities are the hardest input; docs/sketches.md has
# the measured failure rates.
OVERSAMPLING = 1.5


def sample_rows(
    A: MatrixLike,
    *,
    eps: float | None = None,
    samples: int | None = None,
    rng: Seed = None,
    progress: bool = False,
) -> RowSample:
    """Choose a few weighted rows that stand in for all of A: a coreset.

    Parameters
    ----------
    A : matrix of shape (m, n)
    eps : float, optional
        Keep ‖S·A·x‖ within a factor 1 ± eps of ‖A·x‖ for every x, in at least 95% of seeds. This
        takes at most 2n·ln(20n)/eps² rows.
    samples : int, optional
        Keep this many rows instead, or every row that is not zero if there are fewer.
    rng : int, Generator or None
        The seed.
    progress : bool
        Show a progress bar.

    Returns
    -------
    RowSample
        A sketch with `indices` and `weights`. To fit b on the sample, take it from ``[A, b]``.

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> A = np.random.default_rng(0).standard_normal((10_000, 5))
    >>> S = sla.sample_rows(A, eps=0.5, rng=0)
    >>> S.shape, sla.distortion(S, A) < 0.5
    ((139, 10000), True)
    """
    exactly_one(eps=eps, samples=samples)
    eps = None if eps is None else fraction(eps, "eps")
    samples = None if samples is None else count(samples, "samples")
    model, generator = read_model(A), read_rng(rng)
    with Job(progress, "sample"):
        scores = model_leverage(model, None if eps is None else 0.5, generator)
        if samples is None:
            assert eps is not None
            rate = OVERSAMPLING * math.log(20 * max(1, min(model.a.shape))) / eps**2
            scores *= min(1, min(model.a.shape) / max(scores.sum(), 1))
            samples = math.ceil(np.minimum(1, rate * scores).sum())
        # A sample is a sketch, so a seed must keep giving this order.
        sampler = CappedSampler(scores, generator, generator.permutation(len(scores)))
        indices, probabilities = sampler.draw(samples)
    return RowSample(indices, probabilities**-0.5, model.a.shape[0])
