"""The cost model of a product. A wrong guess costs time, never accuracy."""

import math

from sketchla._types import DType, is_single
from sketchla.kernels.dense import tiles
from sketchla.products.terms import Terms
from sketchla.rows.costs import Costs

#: After deflation this many terms cost little, and give each entry a sound standard error.
LEAST_DEFLATED = 512
LEAST_PROBE = 64


class Timing:
    """Estimated seconds for the exact product and for the steps of sampling."""

    def __init__(self, terms: Terms, dtype: DType, rtol: float) -> None:
        # Fewer than 1/rtol² terms can be thinned only if they are nearly parallel or very uneven.
        self._few = terms.count * rtol**2 <= 1
        self.terms, self._dtype, width = terms, dtype, min(terms.shape)
        costs = list(map(Costs, terms.sources))
        machine = max(costs, key=lambda own: own.prices.flops)
        self._flops, self._on_gpu = machine.prices.flops, machine.rows.on_gpu
        self.scan = sum(own.read for own in costs)
        self._sparse = terms.is_sparse
        self._per_term = terms.flops * (1 + 20 / max(width, 20)) / self._flops
        self.exact = max(self.scan, terms.count * self._rate(terms.dtype))
        self._entries = sum(rows.entries for rows in terms.sources) / max(terms.count, 1)
        self._fetch = self._entries * 60 / machine.prices.bandwidth
        self._fixed = 1.5e-3 + terms.count * 1.2e-8
        #: Measuring, scaling and converting a sample's sum.
        self._finish = 0.0 if self._on_gpu else math.prod(terms.shape) * 2e-9
        self._sorting = terms.count * 1.5e-8
        if self._on_gpu:
            # Many short steps wait for the host.
            self._fixed, self._sorting = 1.5e-2, 2e-3 + terms.count * 5e-10
        if any(rows.slow_to_read for rows in terms.sources):
            self._fixed += self.scan

    def _rate(self, dtype: DType) -> float:
        quicker = is_single(dtype) and not (self._sparse or self._on_gpu)
        return self._per_term / (2 if quicker else 1)

    def pilot(self, s: int) -> float:
        """Drawing s terms and comparing them in pairs."""
        return self._fixed + s * (self._fetch + s * (self._entries / (2 * self._flops) + 8e-9))

    def sample(self, s: int, *, aligned: bool = False) -> float:
        """Drawing s terms and adding them up: twice, for the error, if they are much alike."""
        each = (1 + aligned) * self._rate(self._dtype) + self._fetch
        return self.pilot(256) + self._finish + s * each

    def probe(self, t: int) -> float:
        """Drawing t terms without a scan, and finding their leading directions."""
        return self.pilot(t) - self._fixed + t * (self._fetch + 2e-6) + 6e-4 + t**3 * 2e-11

    def deflated(self, k: int, s: int) -> float:
        """A scan that also sums along k directions, and then a sample of s terms."""
        flops = 4.0 * self.terms.count * self._entries / len(self.terms.sources)
        is_complex = self.terms.dtype.kind == "c"
        if is_complex or not tiles.available():
            scan = 2 * self.scan + flops * k * (4 if is_complex else 1) / self._flops
        else:
            scan = 0.3 * self.scan + flops * (k + -k % tiles.THIN_COLUMNS) / self._flops
        scan = max(scan, self.scan) + self.terms.count * 5e-8
        return scan + self.sample(max(s + s // 4, LEAST_DEFLATED))

    @property
    def worth_a_probe(self) -> bool:
        """Whether a few terms would cost little to look at, and sampling could pay at best."""
        budget = (0.04 if self._few else 0.08) * self.exact
        cheap = self.terms.is_at_hand and self.probe(LEAST_PROBE) < budget
        return cheap and self.scan + self.sample(0) < 0.6 * self.exact

    @property
    def worth_a_scan(self) -> bool:
        """Whether a scan and a pilot would cost little, if sampling then proved not to pay."""
        wasted = self.scan + self._sorting + self.pilot(256)
        share = 0.2 if min(self.terms.shape) >= 256 and not self._sparse else 0.5
        # Terms that are at hand get a second chance, from a probe.
        share = 0.08 if self.terms.is_at_hand else share
        return wasted < (0.06 if self._few else share) * self.exact
