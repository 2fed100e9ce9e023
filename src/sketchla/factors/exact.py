"""A factor for which A·P is orthonormal to rounding, as leverage and standard errors need."""

from sketchla._plans import run_plan
from sketchla.design.design import Design
from sketchla.factors.factor import Factored, made_exact
from sketchla.factors.methods import FactorMethod, factor_design
from sketchla.factors.plan import plan_correction, plan_exact_factor


def exact_factor(design: Design, rough: Factored | None = None, defect: float = 0.0) -> Factored:
    """Return a factor that is exact, or within this defect, from a rough one where that works.

    It depends on no seed.
    """
    if rough and rough.factor.is_exact:
        return rough

    def attempt(method: FactorMethod | None) -> Factored:
        factored = rough if method is None else factor_design(method, design, None, 0)
        assert factored is not None
        return factored if factored.factor.defect < defect else made_exact(factored)

    plan = plan_correction(rough.factor) if rough else plan_exact_factor(design)
    return run_plan(plan, attempt, f"cannot factor {design.rows.name}", "add a ridge")
