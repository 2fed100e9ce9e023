"""Choose the length scale of a Gaussian process on 50,000 pixels by its marginal likelihood.

A pixel's brightness is predicted from its eight neighbours. The covariance matrix would take 20 GB,
and is never stored.

Data: china.jpg, as scikit-learn ships it. Photograph by danielbuechele, CC BY 2.0,
https://www.flickr.com/photos/danielbuechele/

Needs scikit-learn and Pillow. Run: python examples/gaussian_process.py [rows]
"""

import sys

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_sample_image

import sketchla as sla

NOISE = 0.05  # The variance of the noise, as a share of that of the pixels.
LENGTHS = 3.0, 6.0
#: The log-determinant may be off by this much for each row.
ERROR_PER_ROW = 1e-4

rows = int(sys.argv[1]) if len(sys.argv) > 1 else 50_000
grey = load_sample_image("china.jpg").mean(axis=2)
patches = sliding_window_view((grey - grey.mean()) / grey.std(), (3, 3)).reshape(-1, 9)
patches = np.random.default_rng(0).choice(patches, rows, replace=False)
X, y = np.delete(patches, 4, axis=1), patches[:, 4]

likelihoods = {}
for length in LENGTHS:
    K = sla.Kernel(X, "rbf", gamma=0.5 / length**2)
    weights = sla.solve_psd(K, y, ridge=NOISE, rng=0).x
    logdet = sla.logdet(K, NOISE, rtol=0, atol=ERROR_PER_ROW * rows, rng=0)
    value = -(y @ weights + logdet.value + rows * np.log(2 * np.pi)) / 2
    likelihoods[length] = value, logdet.error / 2
    print(
        f"length {length}: log likelihood {value:,.1f} ± {logdet.error / 2:.1f} ({logdet.method})"
    )
print(f"The data prefer a length of {max(likelihoods, key=likelihoods.__getitem__)}.")
