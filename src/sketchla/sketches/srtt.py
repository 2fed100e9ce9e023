"""The subsampled randomized trigonometric transform."""

import numpy as np

from sketchla._cached import cached
from sketchla._types import Array, Seed, double
from sketchla.kernels import hashing
from sketchla.kernels.block import Block
from sketchla.rows import Rows, collect
from sketchla.sketches.keyed import KeyedSketch
from sketchla.sketches.plan import has_columns_at_hand, transform_hints


def _smooth_length(m: int) -> int:
    """Return the least 2ᵃ3ᵇ5ᶜ ≥ m. SciPy's choice may change, and this is part of the format."""
    odd = (3**b * 5**c for b in range(m.bit_length() + 1) for c in range(m.bit_length() + 1))
    return int(min(factor << ((m - 1) // factor).bit_length() for factor in odd))


class SRTT(KeyedSketch):
    """Random signs, a fast cosine transform, then d rows chosen uniformly.

    The rows are padded with zeros to a length with no prime factor above 5. The transform mixes all
    of them, so the input must be in this machine's memory.

    Parameters
    ----------
    d, m : int
        The shape: it maps m rows to d ≤ m.
    rng : int, Generator or None
        The seed. The entries depend on it alone.

    References
    ----------
    Martinsson and Tropp, arXiv:2002.01387, on subsampled randomized trigonometric transforms.

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> S = sla.SRTT(16, 64, rng=0).toarray()
    >>> np.allclose(S @ S.T, 4 * np.eye(16))
    True
    """

    _not_stored = ("_length", "_draws")

    def __init__(self, d: int, m: int, *, rng: Seed = None) -> None:
        super().__init__(d, m, rng=rng)
        if d > m:
            raise ValueError(f"SRTT keeps d of the m rows, so d = {d} must not exceed m = {m}")

    @cached
    def _length(self) -> int:
        return _smooth_length(self.shape[1])

    @cached
    def _draws(self) -> tuple[Array, Array]:
        """The scaled signs, and the rows that are kept."""
        d, m = self.shape
        ranks = hashing.hashes(self.key, np.arange(m, m + self._length))
        kept = np.sort(np.argpartition(ranks, d - 1)[:d])
        return hashing.signs(self.key, m) * np.sqrt(self._length / d), kept

    def sketch_rows(self, *sources: Rows) -> list[Array]:
        from scipy import fft

        signs, kept = self._draws

        def transform(_: int, columns: Block) -> Array:
            mixed = np.zeros((columns.shape[0], self._length), double(columns.dtype))
            np.multiply(columns.dense(columns.dtype), signs, out=mixed[:, : len(signs)])
            panel: Array = fft.dct(mixed, norm="ortho", overwrite_x=True)[:, kept]
            return panel

        for rows in sources:
            if not has_columns_at_hand(rows):
                raise TypeError(
                    f"SRTT mixes all rows, so {rows.name} must be in this machine's memory; "
                    "use SRTT(d, k) @ SparseStack(k, m) instead"
                )
        hints = transform_hints(self._length)
        return [np.concatenate(collect(transform, r.transposed(), **hints)).T for r in sources]

    def transpose_times(self, y: Array) -> Array:
        from scipy import fft

        signs, kept = self._draws
        spread = np.zeros((y.shape[1], self._length), y.dtype)
        spread[:, kept] = y.T
        mixed: Array = fft.idct(spread, norm="ortho", overwrite_x=True)[:, : len(signs)] * signs
        return mixed.T
