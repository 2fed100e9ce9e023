"""`matmul` and `gram` under plans that sample or deflate small input, for which neither pays."""

from dataclasses import dataclass, replace

from sketchla.products.methods import by_tolerance
from sketchla.products.operands import Operands
from sketchla.products.plan import plan_product, term_flops
from sketchla.rows import Job, as_rows


@dataclass
class Planned:
    methods: tuple
    timing: dict

    def run(self, operands, rtol, rng, confidence=0.95, balanced=False, center=False):
        with Job():
            operands = operands.centred() if center else operands
            operands = operands.balanced() if balanced else operands
            terms = operands.terms
            plan = plan_product(terms.sources, terms.dtype, term_flops(terms.stored), rtol)
            timing = replace(plan.timing, **self.timing)
            plan = replace(plan, methods=self.methods, timing=timing, probes=(256,))
            return by_tolerance(operands, plan, rtol, confidence, rng)

    def matmul(self, A, B, **options):
        return self.run(Operands.of(A, B), **options)

    def gram(self, X, **options):
        return self.run(Operands.of_rows(as_rows(X, "X")), **options)


always_sample = Planned(("scanned", "exact"), {"exact": 1e3})
always_round = Planned(("rounded", "exact"), {})
always_deflate = Planned(
    ("probed", "scanned", "exact"), {"exact": 1e4, "scan": 100, "deflating_scans": (1.0,)}
)
