"""Randomized linear algebra for large matrices."""

from sketchla import _format1, _stored
from sketchla import plot as plot
from sketchla._checks import ConvergenceError
from sketchla.columns.cur import CURResult, cur
from sketchla.columns.qr import qr
from sketchla.columns.select import ColumnSelection, select_columns
from sketchla.generalized.result import GLMResult, glm
from sketchla.least_squares.factorization import Factorization, factor, lstsq
from sketchla.least_squares.result import LstsqResult
from sketchla.least_squares.ridge_path.path import RidgePath, ridge_path
from sketchla.least_squares.sketch_and_solve import SketchedSolution, sketch_and_solve
from sketchla.lowrank.eigh import EighResult, eigh
from sketchla.lowrank.pca import PCAResult, pca
from sketchla.lowrank.svd import SVDResult, svd
from sketchla.products.matmul import gram, matmul
from sketchla.products.probabilities import matmul_mse, sampling_probabilities
from sketchla.products.result import Product
from sketchla.psd.kernel import Kernel
from sketchla.psd.nystrom import NystromResult, nystrom
from sketchla.psd.solve import PSDSolution, solve_psd
from sketchla.regression.regress import regress
from sketchla.regression.result import RegressionResult
from sketchla.sketches.base import Sketch
from sketchla.sketches.gaussian import Gaussian
from sketchla.sketches.row_sample import RowSample
from sketchla.sketches.sparse import OSNAP, CountSketch, SparseStack
from sketchla.sketches.srtt import SRTT
from sketchla.streaming.lstsq import StreamingLstsq
from sketchla.streaming.matmul import StreamingMatmul
from sketchla.subspace.embedding import distortion, embedding
from sketchla.subspace.leverage import leverage_scores
from sketchla.subspace.row_sampling import sample_rows
from sketchla.traces.diagonal import diagonal
from sketchla.traces.result import TraceResult
from sketchla.traces.trace import logdet, trace

__version__ = "0.2.0"

__all__ = [
    "OSNAP",
    "SRTT",
    "CURResult",
    "ColumnSelection",
    "ConvergenceError",
    "CountSketch",
    "EighResult",
    "Factorization",
    "GLMResult",
    "Gaussian",
    "Kernel",
    "LstsqResult",
    "NystromResult",
    "PCAResult",
    "PSDSolution",
    "Product",
    "RegressionResult",
    "RidgePath",
    "RowSample",
    "SVDResult",
    "Sketch",
    "SketchedSolution",
    "SparseStack",
    "StreamingLstsq",
    "StreamingMatmul",
    "TraceResult",
    "cur",
    "diagonal",
    "distortion",
    "eigh",
    "embedding",
    "factor",
    "glm",
    "gram",
    "leverage_scores",
    "logdet",
    "lstsq",
    "matmul",
    "matmul_mse",
    "nystrom",
    "pca",
    "qr",
    "regress",
    "ridge_path",
    "sample_rows",
    "sampling_probabilities",
    "select_columns",
    "sketch_and_solve",
    "solve_psd",
    "svd",
    "trace",
]


_stored.publish(__name__)
_format1.install()
