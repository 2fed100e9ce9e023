"""Run benchmark suites by name, or all of them: python benchmarks/run.py [suite ...]

Each line gives sketchla's time, the peer's in the same run, their ratio and its target.
"""

import os
import platform
import sys

# These force an older BLAS kernel, which would slow the peers. They are read when NumPy loads.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)

import gpu  # noqa: E402
import outside  # noqa: E402
import quality  # noqa: E402
import survey  # noqa: E402
import sweep  # noqa: E402
import targets  # noqa: E402
from threadpoolctl import threadpool_info  # noqa: E402

SUITES = {
    suite.__name__: suite
    for suite in [
        *(targets.dense, targets.small, targets.routes, targets.flights, targets.products),
        *(targets.sketches, targets.leverage, targets.growth, targets.estimators),
        *(outside.dask, outside.files, outside.commands, outside.startup),
        *(gpu.gpu, gpu.gpu_survey),
        *(survey.shapes, survey.interfaces, survey.others, survey.mixed),
        *(survey.deficient, survey.spectra, survey.gigabytes, sweep.sweep),
        *(quality.distortion, quality.guarantees),
    ]
}

if __name__ == "__main__":
    names = sys.argv[1:] or list(SUITES)
    if not set(names) <= set(SUITES):
        sys.exit(f"the suites are: {' '.join(SUITES)}")
    for blas in threadpool_info():
        print(
            platform.machine(),
            *(blas.get(k) for k in ("internal_api", "version", "architecture")),
            blas["num_threads"],
            "threads",
        )
    for name in names:
        print(f"\n== {name}: {SUITES[name].__doc__.splitlines()[0]}", flush=True)
        SUITES[name]()
