"""A product estimated in one pass, by priority sampling."""

from dataclasses import asdict, replace
from typing import Self

import numpy as np

from sketchla._checks import count
from sketchla._stored import State, Stored
from sketchla._types import MatrixLike, Seed
from sketchla.kernels.hashing import draw_key, hashes
from sketchla.products.operands import Operands, Output
from sketchla.products.priority import PrioritySample
from sketchla.products.result import Product
from sketchla.rows import Job

# What a waiting block costs beside its terms, counted in terms.
_BLOCK_OVERHEAD = 8


class StreamingMatmul(Stored):
    """Estimate A @ B from blocks that are seen only once.

    Each block is some columns of A and the same rows of B. Only `samples` of those pairs, the terms
    of the product, are kept. The estimate is unbiased, and has an error estimate like that of
    `matmul`. The sample does not depend on how the stream is cut into blocks.

    Parameters
    ----------
    samples : int
        The terms to keep; at least 2.
    rng : int, Generator or None
        The seed.

    References
    ----------
    Duffield, Lund and Thorup, Priority sampling for estimation of arbitrary subset sums (2007).

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> stream = sla.StreamingMatmul(samples=500, rng=0)
    >>> for X in np.random.default_rng(0).random((10, 1000, 4)):
    ...     _ = stream.update(X.T, X)
    >>> stream.result().samples
    500
    """

    def __init__(self, samples: int, *, rng: Seed = None) -> None:
        self.samples = count(samples, "samples", 2)
        self._key = draw_key(rng)
        self._keys_used = frozenset([self._key])
        self._seen = 0
        self._kept: PrioritySample | None = None
        #: Terms that have yet to compete with those kept. Joining each block would copy them all.
        self._waiting: tuple[PrioritySample, ...] = ()
        self._output: Output | None = None

    def _include(self, seen: int, output: Output) -> None:
        own = self._output or output
        self._output = replace(own, dtype=np.promote_types(own.dtype, output.dtype))
        self._seen += seen

    def _require_shape(self, shape: tuple[int, int], what: str) -> None:
        if self._kept and shape != (own := (self._kept.left.shape[1], self._kept.right.shape[1])):
            raise ValueError(f"{what} gives a product of shape {shape}, but so far it was {own}")

    def _sample(self) -> PrioritySample | None:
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
            threshold = kept.threshold if kept else -np.inf
            new = PrioritySample.of(terms, self.samples, threshold, self._key, self._seen)
            if kept is None:
                self._kept = new
            else:
                self._waiting += (new,)
                waiting = sum(len(part.size) + _BLOCK_OVERHEAD for part in self._waiting)
                if waiting > self.samples // 2:
                    self._kept, self._waiting = self._sample(), ()
        self._include(terms.count, operands.output)
        return self

    def merge(self, other: "StreamingMatmul") -> Self:
        """Add the terms that another accumulator has seen; it stays as it is.

        Its terms are numbered after this one's. Accumulators may share a seed, which can double the
        squared error; the error bars allow for that.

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
        if theirs is None or other._output is None or (own and not other._seen):
            return self
        self._require_shape((theirs.left.shape[1], theirs.right.shape[1]), "other")
        theirs = theirs.numbered_from(self._seen)
        if own and self._keys_used & other._keys_used:
            # Their priorities are not independent, but each sample is unbiased by itself.
            self._key = int(hashes(self._key, hashes(other._key, np.array([seen])))[0])
            own, theirs = own.redrawn(self._key, 0), theirs.redrawn(self._key, self._seen)
        self._kept, self._waiting = own.joined([theirs], self.samples) if own else theirs, ()
        self._keys_used |= other._keys_used | {self._key}
        self._include(other._seen, other._output)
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
        kept = self._sample()
        if kept is None or self._output is None:
            raise ValueError("no block has been added yet; call update first")
        with Job():
            return kept.product(self._seen, self._output)

    def _state(self) -> State:
        output = self._output
        return {
            "samples": self.samples,
            "key": self._key,
            "keys_used": sorted(self._keys_used),
            "seen": self._seen,
            "dtype": output and output.dtype,
            "parts": [asdict(part) for part in (self._kept, *self._waiting) if part],
            "output": output and {"index": output.index, "device": output.device},
        }

    def _restore(self, state: State) -> None:
        self.samples, self._seen = state["samples"], state["seen"]
        self._key, self._keys_used = state["key"], frozenset(state["keys_used"])
        parts = [PrioritySample(**part) for part in state["parts"]]
        self._kept, self._waiting = parts[0] if parts else None, tuple(parts[1:])
        self._output = state["output"] and Output(state["dtype"], **state["output"])
