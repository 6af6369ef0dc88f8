"""How much each neighbour counts. Arrays are [queries, voters], nearest first.

An unused place has no weight. Every sum runs nearest first within one query, so no prediction
depends on its batch.
"""

import numpy as np

from knnscore.encoding.scaling import Floats

# Two sums of weights that differ by less than this share are equal but for rounding.
ROUNDING = 1e-12

_SUMMED_BY_COLUMN = 32


def weigh(distances: Floats, own: Floats, scheme: str, bandwidth: float | None) -> Floats:
    """Relative weights: each voter's `own`, times what its distance gives it."""
    if scheme == "uniform":
        return own
    nearest = distances[:, :1]
    distances = np.where(own > 0, distances, nearest)
    with np.errstate(all="ignore"):
        if scheme == "distance":
            # Scaled by a power of two, 1/d keeps every digit and cannot overflow.
            inverse = 1 / np.ldexp(distances, -np.frexp(nearest)[1])
            return own * np.where(nearest <= 0, distances <= 0, inverse)
        width = bandwidth or distances.max(axis=1, keepdims=True)
        # Relative to the nearest, so that a narrow bandwidth cannot make every weight zero.
        excess = (distances - nearest) / width * ((distances + nearest) / width)
        return own * np.where(distances > nearest, np.exp(-excess / 2), 1)


def average(values: Floats, weights: Floats) -> Floats:
    """The weighted mean of each query's values."""
    return row_sums(values * weights) / row_sums(weights)


def row_sums(values: Floats) -> Floats:
    """Left to right, which `np.sum` does not promise."""
    if values.shape[1] > _SUMMED_BY_COLUMN:
        return np.cumsum(values, axis=1)[:, -1]
    totals = values[:, 0].copy()
    for column in values.T[1:]:
        totals += column
    return totals
