"""The plan of a product: its methods in order, their costs, and all that depends on the storage.

A wrong cost wastes time, never accuracy. The `products` and `spectra` benchmarks set the shares.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sketchla._types import DType, double, is_single, single
from sketchla.kernels.speeds import THIN_COLUMNS, fuses_thin_products, gram_uses_blas
from sketchla.products.precision import diagonal_lift
from sketchla.rows import Rows
from sketchla.rows.costs import Costs
from sketchla.rows.machine import Prices, prices_for
from sketchla.rows.summaries import pair_flops

#: "probed" samples, with or without deflation, if a few terms drawn blind show that it pays.
#: "scanned" measures every term to find that out. "rounded" multiplies all terms in single
#: precision, and checks the result. "exact" always succeeds.
Method = Literal["probed", "scanned", "rounded", "exact"]

#: Terms in the sample that proposes a size. Its pairs estimate ‖AB‖² to about a tenth.
PILOT_TERMS = 256
#: Directions cost the same in groups of this many.
DIRECTION_GROUP = THIN_COLUMNS
#: A probe of t terms proposes at most t/5 directions: more would fit its own noise.
TERMS_PER_DIRECTION = 5
#: Sampling must promise to take less than this share of the exact product's time.
WORTHWHILE = 0.6
# The first probe is too small to give directions, but shows cheaply where none are needed.
_PROBES = 64, 256, 1024
# After deflation this many terms cost little, and give each entry a sound standard error.
_LEAST_DEFLATED = 512
# From this tolerance on, the rounding of single precision rarely matters.
_SINGLE_PRECISION_RTOL = 1e-3
# Rounding the terms and checking their sum takes as long as this many scans. The accuracy of the
# exact product is given up only to save this share of its time, and this many seconds.
_ROUNDING_SCANS, _LEAST_SHARE_SAVED, _LEAST_SECONDS_SAVED = 2.0, 0.15, 0.05
# Shares of the exact product's time that may be lost in finding that sampling cannot pay: in a
# first probe, in a later one, and in a scan.
_FIRST_PROBE_STAKE, _PROBE_STAKE = 0.08, 0.03
_SCAN_STAKES = {"few terms": 0.06, "can be probed": 0.08, "wide": 0.2, "narrow or sparse": 0.5}
# Gathering and scaling an entry takes as long as reading this many bytes in order.
_GATHERED_BYTES = 60
# The width at which BLAS multiplies a long pair of matrices at half its speed.
_HALF_SPEED_WIDTH = 20


@dataclass(frozen=True, slots=True)
class Timing:
    """Estimated seconds for the steps of one product."""

    prices: Prices
    exact: float
    #: All terms in single precision, with their check.
    rounded: float
    scan: float
    #: Scans that also deflate by 1, 2, … groups of directions.
    deflating_scans: tuple[float, ...]
    #: A draw of any size, and delivering its sum.
    draw: float
    finish: float
    #: For each term drawn: fetching it, adding it up, and its inner product with another.
    fetch: float
    add: float
    pair: float

    def inspect(self, s: int) -> float:
        """Fetching s terms and comparing them in pairs."""
        return s * (self.fetch + s * self.pair)

    def sample(self, s: int, *, aligned: bool = False) -> float:
        """Drawing s terms and adding them up: twice, for the error, if they are much alike."""
        each = self.fetch + (1 + aligned) * self.add
        return self.draw + self.inspect(PILOT_TERMS) + self.finish + s * each

    def probe(self, t: int) -> float:
        """Drawing t terms without a scan, and finding their leading directions."""
        each = self.fetch + self.prices.probed_term + t**2 * self.prices.probe_step
        return self.prices.probe_overhead + self.inspect(t) + t * each


@dataclass(frozen=True, slots=True)
class Plan:
    """How to meet a tolerance. The first of the methods that succeeds gives the product."""

    methods: tuple[Method, ...]
    timing: Timing
    #: The type in which a sample is multiplied, unless its rounding then proves to matter.
    dtype: DType
    #: The sizes of the probes. Each after the first is drawn only while much is left to gain.
    probes: tuple[int, ...]
    #: The least number of terms to draw after deflation.
    least_deflated: int


def term_flops(sources: Sequence[Rows]) -> float:
    """Return the work for one term, in operations at the speed of BLAS."""
    return pair_flops(sources[0], sources[-1]) * len(sources) / 2


def _timing(sources: Sequence[Rows], dtype: DType, sample_dtype: DType, flops: float) -> Timing:
    count, shape = sources[0].shape[0], (sources[0].shape[1], sources[-1].shape[1])
    prices = max(map(prices_for, sources), key=lambda own: own.flops)
    scan = sum(Costs(rows).read for rows in sources)
    entries = sum(rows.entries for rows in sources) / max(count, 1)
    add = flops * (1 + _HALF_SPEED_WIDTH / max(min(shape), _HALF_SPEED_WIDTH)) / prices.flops
    single_add = add if any(rows.is_sparse or rows.on_gpu for rows in sources) else add / 2
    # Two thin products, which hide most of the reading if they are fused with it.
    thin = 4 * count * entries / len(sources) * THIN_COLUMNS / prices.flops
    thin *= 4 if dtype.kind == "c" else 1
    reading = scan * (0.3 if fuses_thin_products(dtype) else 2)
    groups = range(1, _PROBES[-1] // TERMS_PER_DIRECTION // THIN_COLUMNS + 1)
    gathering_pass = scan if any(rows.slow_to_read for rows in sources) else 0
    finish = math.prod(shape) * prices.finished_entry
    return Timing(
        prices,
        exact=max(scan, count * (single_add if is_single(dtype) else add)),
        rounded=count * single_add + _ROUNDING_SCANS * scan + finish,
        scan=scan,
        deflating_scans=tuple(
            max(scan, reading + group * thin) + count * prices.deflated_term for group in groups
        ),
        draw=prices.sample_overhead + count * prices.combed_term + gathering_pass,
        finish=finish,
        fetch=entries * _GATHERED_BYTES / prices.bandwidth,
        add=single_add if is_single(sample_dtype) else add,
        pair=entries / (2 * prices.flops) + prices.term_pair,
    )


def _rounding_pays(sources: Sequence[Rows], dtype: DType, timing: Timing, rtol: float) -> bool:
    """Tell whether to multiply all terms of a dense product in single precision."""
    if is_single(dtype) or any(rows.on_device for rows in sources):
        return False
    # A Gram matrix's diagonal is raised, which may take up half of the tolerance.
    lift = diagonal_lift(sources[0].shape[1], sources[0].shape[0], single(dtype), dtype)
    least = max(_LEAST_SHARE_SAVED * timing.exact, _LEAST_SECONDS_SAVED)
    return timing.exact - timing.rounded > least and (len(sources) > 1 or 2 * lift < rtol)


def plan_product(sources: Sequence[Rows], dtype: DType, exact_flops: float, rtol: float) -> Plan:
    """Plan a product of this type, whose exact sum takes `exact_flops` for each term."""
    count, width = sources[0].shape[0], min(rows.shape[1] for rows in sources)
    is_sparse = any(rows.is_sparse for rows in sources)
    in_single = rtol >= _SINGLE_PRECISION_RTOL and not is_sparse
    sample_dtype = single(dtype) if in_single else double(dtype)
    timing = _timing(sources, dtype, sample_dtype, exact_flops)
    can_probe = not any(rows.is_sparse or rows.slow_to_read or rows.on_device for rows in sources)
    # Fewer than 1/rtol² terms can be thinned only if they are nearly parallel or very uneven.
    few = count * rtol**2 <= 1

    case = "wide" if width >= 256 and not is_sparse else "narrow or sparse"
    stake = _SCAN_STAKES["few terms" if few else "can be probed" if can_probe else case]
    pilot = timing.draw + timing.inspect(PILOT_TERMS)
    scans = timing.scan + count * timing.prices.sorted_term + pilot < stake * timing.exact

    # A larger probe must be cheap beside the exact product, and the first must lead to one. If
    # the first is the only chance of sampling, more may be staked on it.
    sizes = [t for t in _PROBES if can_probe and 4 * t <= count]
    probes = [t for t in sizes if timing.probe(max(t, _PROBES[1])) < _PROBE_STAKE * timing.exact]
    if not scans:
        cheap = timing.probe(_PROBES[0]) < _FIRST_PROBE_STAKE / (1 + few) * timing.exact
        could_pay = timing.scan + timing.sample(0) < WORTHWHILE * timing.exact
        probes = (probes or sizes[:1]) if cheap and could_pay else []

    methods: list[Method] = ["probed"] if probes else []
    methods += ["scanned"] if scans else []
    methods += ["rounded"] if in_single and _rounding_pays(sources, dtype, timing, rtol) else []
    methods.append("exact")
    # With fewer terms than columns, a Gram matrix would be singular.
    least_deflated = max(_LEAST_DEFLATED, width if len(sources) == 1 else 0)
    return Plan(tuple(methods), timing, sample_dtype, tuple(probes), least_deflated)


def summation(sources: Sequence[Rows], dtype: DType) -> tuple[DType, dict[str, Any]]:
    """Return the type in which all terms are added up, at least `dtype`, and that pass's hints."""
    is_sparse = any(rows.is_sparse for rows in sources)
    uses_blas = not is_sparse and (len(sources) > 1 or gram_uses_blas(sources[0].shape[1]))
    hints = {"row_flops": term_flops(sources), "least_rows": 4096, "uses_blas": uses_blas}
    # Sparse terms are added one by one, which single precision cannot bear.
    return double(dtype) if is_sparse else dtype, hints


def sum_shows_nan(sources: Sequence[Rows]) -> bool:
    """Tell whether the product reads every entry: a sparse or empty operand skips the other's."""
    return not any(rows.is_sparse or 0 in rows.shape for rows in sources)


def result_device(first: Rows, last: Rows) -> Any:
    """Return the PyTorch device on which the product of two sources belongs, if any."""
    if first.on_device != last.on_device and (first.is_sparse or last.is_sparse):
        raise TypeError(
            "a sparse array can be multiplied only with a float32 or float64 CPU tensor"
        )
    return first.device if last.device is None or first.on_device else last.device
