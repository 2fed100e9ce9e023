"""What the storage of a design decides: whether to keep a copy, and how to cut its passes."""

from typing import Any

from sketchla.rows import Rows

# Below this many entries a copy costs less than computing the view again in each pass.
_TINY = 1 << 16
# The most entries in a working copy, which is 512 MB.
_WORKING_COPY = 1 << 26
# The mean of one row in this many is within 16 deviations of the true one, whatever the rows hold,
# and typically within a thirtieth of one once there are this many rows in the sample.
_CENTRE_SPACING, _LEAST_CENTRE_ROWS = 256, 1024


def centre_sample_size(rows: Rows, weights: Rows | None = None) -> int | None:
    """Return how many rows to take the centres from, or None if a pass over all costs as little."""
    count = max(rows.shape[0] // _CENTRE_SPACING, _LEAST_CENTRE_ROWS)
    at_hand = rows.is_large and not (rows.is_sparse or rows.slow_to_read or rows.on_device)
    at_hand = at_hand and not (weights and weights.slow_to_read)
    return count if at_hand and 16 * count < rows.shape[0] else None


def is_worth_copying(view: Rows) -> bool:
    """Tell whether to compute a view once. It is the one copy that sparse input is allowed."""
    return not view.slow_to_read and (view.is_sparse or view.entries < _TINY)


def keeps_root_weights(rows: Rows, weights: Rows) -> bool:
    """Tell whether to take the weights' roots once: in each pass they cost a fifth of its time."""
    in_memory = rows.is_zero_copy and weights.is_zero_copy
    return (
        in_memory and rows.is_large and not (rows.is_sparse or rows.on_device or weights.on_device)
    )


def fits_working_copy(view: Rows) -> bool:
    """Tell whether to keep a dense view that several passes read, and that is slow to compute."""
    return view.entries <= _WORKING_COPY and not view.slow_to_read


def is_tiny_and_at_hand(rows: Rows) -> bool:
    """Tell whether a QR of the whole costs less than a few passes do in overhead."""
    m, n = rows.shape
    return m * n * n < 4 * _TINY and not (rows.slow_to_read or rows.on_device)


def needs_dense_copy(b: Rows) -> bool:
    """Tell whether right-hand sides must be made dense as they are read."""
    return b.is_sparse


def residual_hints(rows: Rows, k: int) -> dict[str, Any]:
    """Return the cost hints of a pass that computes the residuals of k right-hand sides."""
    if k == 1:
        return {}
    return {
        "row_bytes": 8 * k,
        "row_flops": 4 * k * rows.entries / max(1, rows.shape[0]),
        # Each block makes a whole n×k sum, which a short sparse one would not repay.
        "least_rows": 32 * rows.shape[1] if rows.is_sparse else 1,
    }
