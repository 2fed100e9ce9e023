"""What work costs on the machine that holds a matrix. Every plan takes its prices from here.

Only ratios matter, and a wrong price costs time, never accuracy. The processor's prices are those
of an AMD Zen 5 and the GPU's those of an NVIDIA H200. `benchmarks/prices.py` measures them again.
"""

import functools
from dataclasses import dataclass, replace

from sketchla.rows import threads
from sketchla.rows.source import Rows


@dataclass(frozen=True, slots=True)
class Prices:
    """Rates are per second and everything else is in seconds. The defaults are for two threads."""

    #: Operations of a large float64 matrix product.
    flops: float = 1.9e11
    #: Bytes read from memory.
    bandwidth: float = 4.5e10
    #: Bytes read from a disk or a cluster.
    slow_bandwidth: float = 2e9
    #: Starting a pass.
    pass_overhead: float = 6e-5
    #: One stored entry of a sparse matrix in Aᴴ(b − Ax).
    sparse_entry: float = 4e-10
    #: One pair of entries in the same row of a sparse matrix, in its Gram matrix.
    sparse_pair: float = 1e-9
    #: One edge of a graph, from forming it to its approximate Cholesky factor.
    eliminated_edge: float = 1.5e-7
    #: Adding one dense entry to a sketch that fits in cache, to one that does not; a sparse entry.
    scatter_cached: float = 0.8e-10
    scatter_dense: float = 1.1e-10
    scatter_sparse: float = 1.5e-9
    #: Hashing the place of one entry of a sketch.
    hashed_entry: float = 1e-9
    #: Allocating one entry of a large result, and a few sweeps over it on one thread.
    new_entry: float = 4e-9
    #: One sweep over an entry on one thread, as in a triangular solve or the copy before a QR.
    swept_entry: float = 6e-10
    #: Drawing a sketch and setting up its factorization.
    sketch_overhead: float = 4e-4
    #: One stored entry of a sparse matrix in AᴴA·V, for a cache line's worth of columns of V.
    sparse_block_entry: float = 5e-10
    #: The small factorizations and the calls of one block Lanczos step.
    lanczos_overhead: float = 4e-4
    #: For each n³: a few eigenvectors of a dense matrix. All of them take twice as long, and its
    #: SVD four times.
    eigen_cube: float = 4e-11
    #: The many short steps of drawing a sample of a product's terms and bounding its error.
    sample_overhead: float = 1.5e-3
    #: For each term of a product: shuffling and sorting it once, passing over it in each draw, and
    #: the bookkeeping of a deflating scan.
    sorted_term: float = 1.5e-8
    combed_term: float = 1.2e-8
    deflated_term: float = 5e-8
    #: A few sweeps over the inner product of two sampled terms.
    term_pair: float = 8e-9
    #: Measuring, scaling and converting one entry of a sampled product.
    finished_entry: float = 2e-9
    #: Finding the leading directions of t terms: at all, for each term, and for each of t³ steps.
    probe_overhead: float = 6e-4
    probed_term: float = 2e-6
    probe_step: float = 2e-11
    #: One entry of a named kernel in the compiled loop, and each feature of its points.
    kernel_entry: float = 1.3e-10
    kernel_feature: float = 1.2e-11
    #: One entry of a kernel that NumPy, SciPy or a user's function computes.
    plain_kernel_entry: float = 4e-9
    #: Waiting for a device: once for each step, and once for each column of a factorization.
    launch: float = 0.0
    column_launch: float = 0.0


#: A card with fast double precision.
GPU = Prices(
    flops=5e13,
    bandwidth=2e12,
    scatter_cached=5e-12,
    scatter_dense=5e-12,
    hashed_entry=3e-10,
    new_entry=1e-10,
    swept_entry=3e-10,
    sample_overhead=1.5e-2,
    sorted_term=5e-10,
    combed_term=0.0,
    finished_entry=0.0,
    launch=3e-4,
    column_launch=1.5e-6,
)
# A desktop's memory is saturated by a few threads, however many cores it has.
_THREADS_THAT_SATURATE_MEMORY = 4


@functools.cache
def processor_prices(thread_count: int) -> Prices:
    """Return the prices of a processor that runs this many threads."""
    two = Prices()
    computing, reading = thread_count / 2, min(thread_count, _THREADS_THAT_SATURATE_MEMORY) / 2
    return replace(
        two,
        flops=two.flops * computing,
        bandwidth=two.bandwidth * reading,
        sparse_entry=two.sparse_entry / computing,
        sparse_block_entry=two.sparse_block_entry / computing,
        sparse_pair=two.sparse_pair / computing,
        scatter_cached=two.scatter_cached / reading,
        scatter_dense=two.scatter_dense / reading,
        scatter_sparse=two.scatter_sparse / computing,
        hashed_entry=two.hashed_entry / computing,
        kernel_entry=two.kernel_entry / computing,
        kernel_feature=two.kernel_feature / computing,
        plain_kernel_entry=two.plain_kernel_entry / computing,
    )


def prices_for(rows: Rows) -> Prices:
    """Return the prices where these rows are stored, with the threads that the user allows."""
    return GPU if rows.on_gpu else processor_prices(threads.thread_count())


# Work that is not a matrix product, as the operations that BLAS would do in the same time. These
# only size blocks and decide whether a second thread pays.
#: Adding one entry of A to one row of a sparse sketch.
SCATTER_FLOPS = 48
#: Hashing one normal entry of a Gaussian sketch.
NORMAL_DRAW_FLOPS = 400
#: One entry's share of a fast cosine transform.
TRANSFORM_FLOPS = 200
