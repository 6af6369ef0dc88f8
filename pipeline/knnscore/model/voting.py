"""From neighbours to a prediction. Arrays are [queries, places], nearest first.

An unused place has no weight. Every sum runs nearest first within one query, so no prediction
depends on its batch.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Codes = NDArray[np.int64]

# Up to this many classes a neighbour, a slot for every class is cheaper than finding those in use.
_DENSE_CLASSES = 16
_SUMMED_BY_COLUMN = 32


def weigh(distances: Floats, shares: Floats, scheme: str, bandwidth: float | None) -> Floats:
    """Relative weights, each times the neighbour's share of a place."""
    if scheme == "uniform":
        return shares
    nearest = distances[:, :1]
    distances = np.where(shares > 0, distances, nearest)
    with np.errstate(all="ignore"):
        if scheme == "distance":
            # Scaled by a power of two, 1/d keeps every digit and cannot overflow.
            inverse = 1 / np.ldexp(distances, -np.frexp(nearest)[1])
            return shares * np.where(nearest <= 0, distances <= 0, inverse)
        width = bandwidth or distances.max(axis=1, keepdims=True)
        # Relative to the nearest, so that a narrow bandwidth cannot make every weight zero.
        excess = (distances - nearest) / width * ((distances + nearest) / width)
        return shares * np.where(distances > nearest, np.exp(-excess / 2), 1)


def average(targets: Floats, weights: Floats) -> Floats:
    """The weighted mean of each query's neighbours."""
    return _row_sums(targets * weights) / _row_sums(weights)


def median(targets: Floats, weights: Floats) -> Floats:
    """The weighted median. Where the weight divides evenly between two targets, their midpoint."""
    order = np.argsort(targets, axis=1, kind="stable")
    targets, weights = (np.take_along_axis(array, order, axis=1) for array in (targets, weights))
    # Summed from each end, equal weights give equal sums, however they round.
    below, above = np.cumsum(weights, axis=1), np.cumsum(weights[:, ::-1], axis=1)[:, ::-1]
    none = np.zeros((len(targets), 1))
    lower = (below >= np.hstack([above[:, 1:], none])).argmax(axis=1)
    upper = (above >= np.hstack([none, below[:, :-1]])).sum(axis=1) - 1
    queries = np.arange(len(targets))
    midpoints: Floats = (targets[queries, lower] + targets[queries, upper]) / 2
    return midpoints


def vote(codes: Codes, weights: Floats, classes: int) -> Codes:
    """The winning class. A tie goes to the class with the nearest member."""
    slots = _slots(codes, classes)
    if classes > _DENSE_CLASSES * codes.shape[1]:
        slots = np.unique(slots, return_inverse=True)[1]
    support = np.bincount(slots, weights.ravel())[slots].reshape(codes.shape)
    winners: Codes = codes[np.arange(len(codes)), support.argmax(axis=1)]
    return winners


def share_of(winners: Codes, codes: Codes, weights: Floats) -> Floats:
    """The share of the vote that each query's winner has."""
    return average(1.0 * (codes == winners[:, None]), weights)


def class_shares(codes: Codes, weights: Floats, classes: int) -> Floats:
    """Each class's share of the vote, as [queries, classes]."""
    votes = np.bincount(_slots(codes, classes), weights.ravel(), minlength=len(codes) * classes)
    return votes.reshape(-1, classes) / _row_sums(weights)[:, None]


def _slots(codes: Codes, classes: int) -> Codes:
    return (codes + classes * np.arange(len(codes))[:, None]).ravel()


def _row_sums(values: Floats) -> Floats:
    """Left to right, which `np.sum` does not promise."""
    if values.shape[1] > _SUMMED_BY_COLUMN:
        return np.cumsum(values, axis=1)[:, -1]
    totals = values[:, 0].copy()
    for column in values.T[1:]:
        totals += column
    return totals
