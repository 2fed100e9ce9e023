"""A product estimated in one pass, by priority sampling."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from sketchla._checks import count
from sketchla._stored import State, Stored
from sketchla._types import Array, DType, MatrixLike, Seed, double
from sketchla.kernels.hashing import draw_key, hashes
from sketchla.products.result import Product, sampled_product
from sketchla.products.sample import Sample
from sketchla.products.terms import Operands, Presenter, Terms
from sketchla.rows import Job, gather, in_memory


@dataclass(frozen=True, slots=True)
class _Kept:
    """The terms in hand. Sizes are logarithms, so that any scale is in range."""

    left: Array
    right: Array
    #: Each term's norm, the probability that it survived earlier draws, and its priority.
    size: Array
    survival: Array
    priority: Array
    #: The highest priority that has been turned away.
    threshold: float
    #: The same for the draws before the current one.
    earlier_threshold: float = -np.inf

    def joined(self, others: Sequence["_Kept"], s: int) -> "_Kept":
        """Keep the s highest priorities of all."""
        parts = [self, *others]
        priority = np.concatenate([part.priority for part in parts])
        chosen, threshold = _highest(priority, s, max(part.threshold for part in parts))
        left, right, size, survival = (
            np.concatenate(arrays)[chosen]
            for arrays in zip(*[(p.left, p.right, p.size, p.survival) for p in parts], strict=True)
        )
        earlier = max(part.earlier_threshold for part in parts)
        return _Kept(left, right, size, survival, priority[chosen], threshold, earlier)

    def log_probabilities(self) -> Array:
        """Return the logarithm of the probability with which each term is here."""
        logs: Array = self.survival + np.minimum(0, self.size - self.survival - self.threshold)
        return logs

    def redrawn(self, key: int, start: int) -> "_Kept":
        """Take the sample for a population of weighted terms, with new priorities."""
        survival = self.log_probabilities()
        priority = _priorities(key, start, self.size - survival)
        earlier = max(self.threshold, self.earlier_threshold)
        return _Kept(self.left, self.right, self.size, survival, priority, -np.inf, earlier)


def _highest(priority: Array, s: int, threshold: float) -> tuple[Array, float]:
    if len(priority) > s:
        threshold = max(threshold, float(np.partition(priority, -s - 1)[-s - 1]))
    return np.flatnonzero(priority > threshold), threshold


def _priorities(key: int, start: int, size: Array) -> Array:
    """Return log(size/u) for uniform u."""
    # Hashing the size too keeps accumulators with one seed from making the same choices.
    content = size.astype(np.float32).view(np.uint32).astype(np.uint64)
    bits = hashes(key, hashes(key, np.arange(start, start + len(size))) ^ content)
    priority: Array = size - np.log(((bits >> np.uint64(12)) + 0.5) * 2.0**-52)
    return priority


class StreamingMatmul(Stored):
    """Estimate A @ B in one pass over its terms, keeping only `samples` of them.

    The estimate is unbiased, and has an error estimate like that of `matmul`. The sample does not
    depend on how the stream is cut into blocks.

    Parameters
    ----------
    samples : int
        The terms to keep; at least 2.
    rng : int, Generator or None
        The seed.

    References
    ----------
    Duffield, Lund and Thorup's priority sampling.

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> stream = sla.StreamingMatmul(samples=500, rng=0)
    >>> for X in np.random.default_rng(0).random((10, 1000, 4)):
    ...     _ = stream.update(X.T, X)
    >>> stream.result().samples
    500
    """

    #: Terms that have yet to compete with those kept. Joining each block would copy all of them.
    _waiting: tuple[_Kept, ...] = ()

    def __init__(self, samples: int, *, rng: Seed = None) -> None:
        self.samples = count(samples, "samples", 2)
        self._key = draw_key(rng)
        self._keys_used = frozenset([self._key])
        self._seen = 0
        self._kept: _Kept | None = None
        self._dtype: DType = np.dtype(np.float32)
        self._present: Presenter | None = None

    def _require_shape(self, shape: tuple[int, int], what: str) -> None:
        if self._kept and shape != (own := (self._kept.left.shape[1], self._kept.right.shape[1])):
            raise ValueError(f"{what} gives a product of shape {shape}, but so far it was {own}")

    def _sample(self) -> _Kept | None:
        kept = self._kept
        return kept.joined(self._waiting, self.samples) if kept and self._waiting else kept

    def update(self, A: MatrixLike, B: MatrixLike, *, progress: bool = False) -> Self:
        """Add the terms of one block's A @ B. A rejected block changes nothing.

        Parameters
        ----------
        A : matrix of shape (m, k)
            Some columns of the whole A.
        B : matrix of shape (k, p)
            The same rows of the whole B.
        progress : bool
            Show a progress bar.

        Returns
        -------
        StreamingMatmul
            This accumulator.

        Examples
        --------
        >>> import sketchla as sla
        >>> sla.StreamingMatmul(10).update([[1, 2]], [[3], [4]]).result().value
        array([[11.]])
        """
        operands = Operands.of(A, B)
        terms, kept = operands.terms, self._kept
        self._require_shape(terms.shape, "this block")
        with Job(progress, "update"):
            sizes = terms.scan()
            size = np.log(sizes.left) + np.log(sizes.right)
            priority = _priorities(self._key, self._seen, size)
            chosen, threshold = _highest(
                priority, self.samples, kept.threshold if kept else -np.inf
            )
            left, right = (b.dense(double(b.dtype)) for b in gather(chosen, *terms.sources))
        new = _Kept(left, right, size[chosen], np.zeros(len(chosen)), priority[chosen], threshold)
        if kept is None:
            self._kept = new
        elif chosen.size or threshold > kept.threshold:
            self._waiting += (new,)
            if sum(len(part.size) + 8 for part in self._waiting) > self.samples // 2:
                self._kept, self._waiting = self._sample(), ()
        self._seen += terms.count
        self._dtype = np.promote_types(self._dtype, operands.dtype)
        self._present = self._present or operands.presenter()
        return self

    def merge(self, other: "StreamingMatmul") -> Self:
        """Add the terms that another accumulator has seen; it stays as it is.

        Accumulators with one seed merge without bias, but with up to about twice the squared error.

        Parameters
        ----------
        other : StreamingMatmul
            With the same `samples`.

        Returns
        -------
        StreamingMatmul
            This accumulator.

        Examples
        --------
        >>> import sketchla as sla
        >>> a, b = (sla.StreamingMatmul(10).update([[x]], [[2]]) for x in (1, 3))
        >>> a.merge(b).result().value
        array([[8.]])
        """
        if not isinstance(other, StreamingMatmul):
            raise TypeError(f"other must be a StreamingMatmul, not {type(other).__name__}")
        if other.samples != self.samples:
            raise ValueError(f"other keeps {other.samples} samples and this one {self.samples}")
        own, theirs, seen = self._sample(), other._sample(), self._seen + other._seen
        if theirs is None or (own and not other._seen):
            return self
        self._require_shape((theirs.left.shape[1], theirs.right.shape[1]), "other")
        if own and self._keys_used & other._keys_used:
            # Their priorities are not independent, but each sample is unbiased by itself.
            self._key = int(hashes(self._key, hashes(other._key, np.array([seen])))[0])
            own, theirs = own.redrawn(self._key, 0), theirs.redrawn(self._key, self._seen)
        self._kept, self._waiting = own.joined([theirs], self.samples) if own else theirs, ()
        self._keys_used |= other._keys_used | {self._key}
        self._seen, self._dtype = seen, np.promote_types(self._dtype, other._dtype)
        self._present = self._present or other._present
        return self

    def result(self) -> Product:
        """Return the estimate so far. More blocks may follow.

        Returns
        -------
        Product

        Examples
        --------
        >>> import sketchla as sla
        >>> sla.StreamingMatmul(10).update([[1, 2]], [[3], [4]]).result().exact
        True
        """
        kept, present = self._sample(), self._present
        if kept is None or present is None:
            raise ValueError("no block has been added yet; call update first")
        terms = Terms((in_memory(kept.left), in_memory(kept.right)))
        dtype = double(self._dtype)
        with np.errstate(all="ignore"):
            p = np.exp(kept.log_probabilities())
            turned_away = max(kept.threshold, kept.earlier_threshold)
            if turned_away == -np.inf:
                value: Any = present(terms.add_up(dtype), self._dtype)
                return Product(value, 0.0, self._seen, True)
            sample = Sample.take(terms, terms.scan(), np.arange(len(p)), p, 1 - p, dtype)
            sample.centred = False
            # If all that is kept was certain, the estimate is 0 and the threshold the better guess.
            floor = np.exp(2 * (turned_away - sample.exponent * np.log(2)))
            variance = max(sample.uncentred_variance, floor)
            return sampled_product(sample, sample.total(), variance, present, self._dtype)

    def _state(self) -> State:
        present = self._present
        return {
            "samples": self.samples,
            "key": self._key,
            "keys_used": sorted(self._keys_used),
            "seen": self._seen,
            "dtype": self._dtype,
            "parts": [asdict(part) for part in (self._kept, *self._waiting) if part],
            "output": present and {"index": present.index, "device": present.device},
        }

    def _restore(self, state: State) -> None:
        self.samples, self._seen, self._dtype = state["samples"], state["seen"], state["dtype"]
        self._key, self._keys_used = state["key"], frozenset(state["keys_used"])
        parts = [_Kept(**part) for part in state["parts"]]
        self._kept, self._waiting = parts[0] if parts else None, tuple(parts[1:])
        self._present = state["output"] and Presenter(None, **state["output"])
