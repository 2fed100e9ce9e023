"""The kernels that have names: their parameters, and their formulas."""

import math
import numbers
from typing import Any

import numpy as np
from scipy import sparse

from sketchla._checks import choice, non_negative
from sketchla.kernels.pairwise import formula as parts
from sketchla.kernels.pairwise.formula import Formula

#: The parameters of each kernel, with scikit-learn's defaults. None stands for 1/features.
PARAMETERS: dict[str, dict[str, float | None]] = {
    "rbf": {"gamma": None},
    "laplacian": {"gamma": None},
    "matern": {"gamma": 1.0, "nu": 1.5},
    "linear": {},
    "poly": {"gamma": None, "degree": 3.0, "coef0": 1.0},
    "polynomial": {"gamma": None, "degree": 3.0, "coef0": 1.0},
    "sigmoid": {"gamma": None, "coef0": 1.0},
    "cosine": {},
    "chi2": {"gamma": 1.0},
    "additive_chi2": {},
}
#: Beyond this order Matérn's kernel is slow to compute, and within 0.2% of its limit.
_MOST_NU = 200


def _read(name: str, value: Any) -> float:
    is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if name == "coef0" and is_real and math.isfinite(value):
        return float(value)
    if name == "nu" and is_real:
        if not (0 < value <= _MOST_NU or value == math.inf):
            raise ValueError(f"nu must be above 0 and at most {_MOST_NU}, or inf, not {value}")
        return float(value)
    return non_negative(value, name)


def read_parameters(kernel: object, given: dict[str, Any], features: int) -> dict[str, float]:
    """Return all of a kernel's parameters, from those that are not None."""
    defaults = {} if callable(kernel) else PARAMETERS[choice(kernel, "kernel", PARAMETERS)]
    for name, value in given.items():
        if value is not None and name not in defaults:
            raise ValueError(f"the kernel {kernel!r} has no parameter {name}; leave it out")
    return {
        name: (default or 1 / features) if given[name] is None else _read(name, given[name])
        for name, default in defaults.items()
    }


def _power_of_two(size: float) -> float:
    """Return the largest power of two up to this size; zero stays zero."""
    return math.ldexp(0.5, math.frexp(size)[1]) if size else 0.0


def formula_of(kernel: str, parameters: dict[str, float]) -> Formula:
    """Return a kernel's formula. The points take over as much of gamma as rounds nothing."""
    if kernel in ("linear", "cosine"):
        return Formula(parts.DOT, parts.POWER)
    if kernel == "additive_chi2":
        return Formula(parts.CHI2, parts.POWER, gain=-1.0)
    gamma = parameters["gamma"]
    unit = _power_of_two(gamma if kernel in ("laplacian", "chi2", "matern") else math.sqrt(gamma))
    gain = gamma / unit if unit else 1.0
    if kernel in ("laplacian", "chi2"):
        term = parts.CHI2 if kernel == "chi2" else parts.ABSOLUTE
        return Formula(term, parts.DECAY, gain, unit=unit)
    if kernel == "matern":
        if (nu := parameters["nu"]) == math.inf:
            return Formula(parts.SQUARED, parts.DECAY, gain**2 / 2, unit=unit)
        return Formula(parts.SQUARED, parts.MATERN, 2 * nu * gain**2, order=nu, unit=unit)
    gain /= unit or 1.0
    if kernel == "rbf":
        return Formula(parts.SQUARED, parts.DECAY, gain, unit=unit)
    profile = parts.TANH if kernel == "sigmoid" else parts.POWER
    return Formula(
        parts.DOT, profile, gain, parameters["coef0"], parameters.get("degree", 1.0), unit
    )


def check_points(kernel: str, formula: Formula, points: Any, name: str) -> None:
    """Refuse points for which a named kernel is not defined."""
    if points.dtype.kind == "c":
        raise TypeError(
            f"{name} is complex, and the kernel {kernel!r} takes real points; "
            "give the real and imaginary parts as separate features"
        )
    values = points.data if sparse.issparse(points) else points
    least, most = float(values.min(initial=0)), float(values.max(initial=0))
    if formula.term == parts.CHI2 and least < 0:
        raise ValueError(
            f"{name} has negative entries, and the kernel {kernel!r} takes counts or frequencies; "
            "choose another kernel"
        )
    # The difference or the sum of two coordinates must be finite too.
    if max(most, -least) * formula.unit > float(np.finfo(float).max) / 2:
        raise ValueError(f"{name} times gamma overflows float64; rescale {name}")
