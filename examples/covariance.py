"""Estimate the covariance of image patches from 2% of them, with an error bar on each entry.

Data: china.jpg, as scikit-learn ships it. Photograph by danielbuechele, CC BY 2.0,
https://www.flickr.com/photos/danielbuechele/

Needs scikit-learn and Pillow. Run: python examples/covariance.py
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_sample_image

import sketchla as sla

grey = load_sample_image("china.jpg").mean(axis=2) / 255
patches = sliding_window_view(grey, (8, 8)).reshape(-1, 64)
centred = patches - patches.mean(axis=0)
m = len(centred)

product = sla.gram(centred, samples=m // 50, rng=0)
assert product.error is not None  # Only sketch= gives none.
covariance = product.value / (m - 1)
standard_errors = product.standard_errors() / (m - 1)

# The exact answer, only to judge the estimate.
exact = np.cov(patches, rowvar=False)
size = np.linalg.norm(exact)
covered = np.mean(abs(covariance - exact) < 2 * standard_errors)
print(f"{product.samples:,} of {m:,} patches of 8×8 pixels")
print(f"estimated relative error: {product.error / (m - 1) / size:.2%}")
print(f"true relative error:      {np.linalg.norm(covariance - exact) / size:.2%}")
print(f"entries within 2 standard errors: {covered:.0%}")

print("\nCovariance of a pixel with those to its right")
print("distance  estimate ± error      exact")
for j in range(8):
    print(f"{j:8}  {covariance[0, j]:8.5f} ± {standard_errors[0, j]:.5f}  {exact[0, j]:.5f}")
