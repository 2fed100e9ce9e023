"""Find the principal components of a photograph's patches, and compress another one with them.

Data: china.jpg and flower.jpg, as scikit-learn ships them. Photographs by danielbuechele and
vultilion, CC BY 2.0, https://www.flickr.com/photos/danielbuechele/ and
https://www.flickr.com/photos/vultilion/

Needs scikit-learn and Pillow. Run: python examples/patch_components.py
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_sample_image

import sketchla as sla

SIDE, SHARE = 12, 0.97


def patches_of(name, stride):
    """One row of bytes for each patch."""
    windows = sliding_window_view(load_sample_image(name), (SIDE, SIDE), axis=(0, 1))
    return windows[::stride, ::stride].reshape(-1, 3 * SIDE**2)


patches = patches_of("china.jpg", stride=4)
result = sla.pca(patches, explained=SHARE, rng=0)
m, n = patches.shape
print(f"{m:,} patches of {n} numbers: {len(result.components)} components explain {SHARE:.0%}")
print(f"method {result.method!r}, {result.passes} passes")
print(f"largest residual: {max(result.residuals / result.singular_values):.0e} of its value")
print("\ncomponent  share  running total")
for j, share in enumerate(result.explained[:5]):
    print(f"{j + 1:9}  {share:5.1%}  {result.explained[: j + 1].sum():13.1%}")

# The components describe photographs in general, so they serve for one that they have not seen.
unseen = patches_of("flower.jpg", stride=SIDE)
scores = result.transform(unseen)
error = np.sqrt(np.mean((result.inverse_transform(scores) - unseen) ** 2))
print(f"\nflower.jpg from {scores.size / unseen.size:.1%} of its numbers:", end=" ")
print(f"off by {error:.1f} of 255 levels, root mean square")
