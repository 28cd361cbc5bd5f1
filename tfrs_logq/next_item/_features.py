"""Brings item features of any scale into a form that a projection learns from quickly."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrs_logq import _arguments

# Keeps directions with next to no variance, which are noise, from being blown up.
_LEAST_VARIANCE = 0.01
# A power of 0.5 would whiten fully. The norm sets how much features count beside an item's own row.
_POWER, _NORM = 0.35, 2


def _with_gaps_filled(features: NDArray) -> NDArray:
    """An item that the table lacks has zeros, and one 0 among years would squash all the others."""
    is_missing = np.count_nonzero(features, 1) == 0
    if is_missing.all() or not is_missing.any():
        return features
    known = features[~is_missing]
    low, high = known.min(0).astype(np.float64), known.max(0)
    is_far_off = (low < high) & (np.maximum(low, -high) > high - low)
    fill = np.where(is_far_off, known.mean(0, np.float64), 0).astype(np.float32)
    return np.where(is_missing[:, None], fill, features)


def whitened(features: Any, num_items: int) -> NDArray[np.float32]:
    """Standardised, partly decorrelated, and with rows of about one norm.

    The transformation is symmetric and so has no arbitrary rotation. A few new items hardly change
    it, and yesterday's projection still fits.
    """
    features = _arguments.finite("features", _arguments.matrix("features", features), np.float32)
    if len(features) != num_items:
        raise ValueError(
            f"`features` must have a row for each of the log's {num_items:,} items, got "
            f"{len(features):,}. `datasets.with_features` matches a table to a log."
        )
    features = _with_gaps_filled(features)
    ranges = features.max(0).astype(np.float64) - features.min(0)
    if not ranges.any():
        raise ValueError("`features` must differ between items, but every item has the same.")
    centred = features - features.mean(0, np.float64).astype(np.float32)
    # By the range first, so that no square overflows.
    centred /= np.where(ranges > 0, ranges, np.inf)
    centred /= np.where(ranges > 0, centred.std(0), 1)
    variances, axes = np.linalg.eigh(centred.T @ centred / num_items)
    variances = np.maximum(variances, 0)
    scales = (variances + _LEAST_VARIANCE) ** -_POWER
    scales *= _NORM / np.sqrt(variances @ scales**2)
    return centred @ (axes * scales @ axes.T)
