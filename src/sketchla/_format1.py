"""Opens what format version 1 pickled, under the module paths that it named."""

import importlib
import sys

_MOVED = {
    "subspace.model": "design.model",
    "subspace.design": "design.tall",
    "subspace.centres": "design.centres",
    "subspace.wide_design": "design.wide",
    "subspace.factor": "factors.factor",
    "subspace.whitener": "factors.whitener",
    "subspace.gram_route": "factors.gram",
    "subspace.qr_route": "factors.qr",
    "subspace.routes": "factors.plan",
    "subspace.probe": "factors.probe",
    "subspace.null_space": "factors.null_space",
    "subspace.echelon": "factors.echelon",
    "subspace.wide_range": "factors.wide_range",
    "subspace.costs": "rows.machine",
}

for _old, _new in _MOVED.items():
    sys.modules[f"sketchla.{_old}"] = importlib.import_module(f"sketchla.{_new}")
for _kind in "dense", "sparse":
    _block = importlib.import_module(f"sketchla.kernels.{_kind}.block")
    for _name in f"{_kind.title()}Block", f"Compiled{_kind.title()}Block":
        setattr(sys.modules[f"sketchla.kernels.{_kind}"], _name, getattr(_block, _name))
