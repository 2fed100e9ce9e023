"""Run benchmark suites by name, or all of them: python benchmarks/run.py [suite ...]

Each line gives sketchla's time, the peer's in the same run, their ratio and its target.

To look for slowdowns, save two runs and compare them. The suites use public names alone, so
PYTHONPATH can point the first run at another checkout.

    python benchmarks/run.py --save before.jsonl dense
    python benchmarks/run.py --save after.jsonl dense
    python benchmarks/run.py --compare before.jsonl after.jsonl
"""

import argparse
import os
import platform
import sys

# These force an older BLAS kernel, which would slow the peers. They are read when NumPy loads.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)
if "--avx2" in sys.argv:
    # Numba's name for a processor does not switch features off; only its list of them does.
    os.environ["NUMBA_CPU_NAME"], os.environ["OPENBLAS_CORETYPE"] = "haswell", "Haswell"
    os.environ["NUMBA_CPU_FEATURES"] = "+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+sse4.2,+popcnt"
    os.environ["NPY_DISABLE_CPU_FEATURES"] = "X86_V4 AVX512_ICL AVX512_SPR"

import columns  # noqa: E402
import decomposition_estimators  # noqa: E402
import files_and_processes  # noqa: E402
import glm  # noqa: E402
import gpu  # noqa: E402
import interfaces  # noqa: E402
import kernels  # noqa: E402
import lowrank  # noqa: E402
import options  # noqa: E402
import quality  # noqa: E402
import regress  # noqa: E402
import regression  # noqa: E402
import ridge  # noqa: E402
import survey  # noqa: E402
import sweep  # noqa: E402
import targets  # noqa: E402
import traces  # noqa: E402
from harness import RECORDER  # noqa: E402
from results import compare_runs  # noqa: E402
from threadpoolctl import threadpool_info  # noqa: E402

SUITES = {
    suite.__name__: suite
    for suite in [
        *(targets.dense, targets.small, targets.routes, targets.flights, targets.products),
        *(targets.sketches, targets.leverage, targets.growth, targets.estimators),
        targets.intercepts,
        *(files_and_processes.dask, files_and_processes.files),
        *(files_and_processes.commands, files_and_processes.startup),
        *(gpu.gpu, gpu.gpu_survey),
        *(survey.shapes, survey.interfaces, survey.functions, survey.sparse_input),
        *(survey.product_shapes, survey.wide_sketches, survey.sparse_fits),
        *(survey.deficient, survey.spectra, survey.gigabytes, sweep.sweep),
        *(lowrank.svd_sparse, lowrank.svd_dense, lowrank.eigenpairs),
        *(lowrank.svd_passes, lowrank.pca_file),
        *(interfaces.storages, interfaces.tenfold),
        *(options.osnap_widths, options.noise_products, options.uneven_leverage),
        options.common_options,
        regress.absorbed,
        *(kernels.kernel_ridge, kernels.kernel_memory, kernels.nystrom, kernels.narrow_kernels),
        *(columns.tall_qr, columns.column_selection),
        *(traces.logdet, traces.operator_solve),
        *(regression.indicators, regression.ten_million),
        *(ridge.ridge_paths, ridge.ridge_text),
        *(glm.logistic, glm.logistic_passes, glm.penalised_logistic, glm.absorbed_poisson),
        *(quality.distortion, quality.guarantees),
        *(decomposition_estimators.small_estimators, decomposition_estimators.large_estimators),
    ]
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suites", nargs="*", metavar="suite", help=" ".join(SUITES))
    parser.add_argument("--save", metavar="FILE", help="append the figures to this file")
    parser.add_argument(
        "--compare",
        nargs=2,
        metavar=("BEFORE", "AFTER"),
        help="run nothing; exit with 1 if a saved figure fell by more than noise",
    )
    parser.add_argument("--avx2", action="store_true", help="run both sides without AVX-512")
    given = parser.parse_args()
    if given.compare:
        sys.exit(bool(compare_runs(*given.compare)))
    if not set(given.suites) <= set(SUITES):
        parser.error(f"the suites are: {' '.join(SUITES)}")
    for blas in threadpool_info():
        print(
            platform.machine(),
            *(blas.get(k) for k in ("internal_api", "version", "architecture")),
            blas["num_threads"],
            "threads",
        )
    for name in given.suites or SUITES:
        print(f"\n== {name}: {SUITES[name].__doc__.splitlines()[0]}", flush=True)
        RECORDER.start(given.save, name)
        SUITES[name]()


if __name__ == "__main__":
    main()
