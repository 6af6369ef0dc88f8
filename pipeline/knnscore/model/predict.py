"""From neighbours to a prediction. Arrays are [queries, k], nearest first.

Every sum runs nearest first within one query, so no prediction depends on its batch.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Codes = NDArray[np.int64]

# Up to this many classes a neighbour, a slot for every class is cheaper than finding those in use.
_DENSE_CLASSES = 16


def weigh(distances: Floats, scheme: str) -> Floats:
    """Relative weights. Under "distance", any neighbours at distance 0 alone count, equally."""
    if scheme == "uniform":
        return np.ones_like(distances)
    nearest = distances[:, :1]
    with np.errstate(divide="ignore", over="ignore"):
        # Scaled by a power of two, 1/d keeps every digit and cannot overflow.
        inverse = 1 / np.ldexp(distances, -np.frexp(nearest)[1])
    return np.where(nearest <= 0, distances <= 0, inverse)


def average(targets: Floats, weights: Floats) -> Floats:
    """The weighted mean of each query's neighbours."""
    return _row_sums(targets * weights) / _row_sums(weights)


def vote(codes: Codes, weights: Floats, classes: int) -> tuple[Codes, Floats]:
    """The winning class and its share of the vote. A tie goes to the class of the nearer member."""
    queries = np.arange(len(codes))
    slots = _slots(codes, classes)
    if classes > _DENSE_CLASSES * codes.shape[1]:
        slots = np.unique(slots, return_inverse=True)[1]
    support = np.bincount(slots, weights.ravel())[slots].reshape(codes.shape)
    winner = support.argmax(axis=1)
    return codes[queries, winner], support[queries, winner] / _row_sums(weights)


def shares(codes: Codes, weights: Floats, classes: int) -> Floats:
    """Each class's share of the vote, as [queries, classes]."""
    votes = np.bincount(_slots(codes, classes), weights.ravel(), minlength=len(codes) * classes)
    return votes.reshape(-1, classes) / _row_sums(weights)[:, None]


def _slots(codes: Codes, classes: int) -> Codes:
    return (codes + classes * np.arange(len(codes))[:, None]).ravel()


def _row_sums(values: Floats) -> Floats:
    total = values[:, 0].copy()
    for column in values.T[1:]:
        total += column
    return total
