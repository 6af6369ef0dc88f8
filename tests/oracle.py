"""The definition of a right answer, computed directly in float64 with NumPy.

Shares no code with the kernel. The tests and the benchmarks both check against it.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

_PAIRS_AT_ONCE = 1 << 17


def nearest(
    reference: ArrayLike, queries: ArrayLike, k: int, metric: str
) -> tuple[Floats, NDArray[np.int64]]:
    """Returns the [Q, k] distances and rows of the nearest, with ties to the earlier row."""
    reference = np.asfortranarray(reference, dtype=np.float64)
    queries = np.asarray(queries, dtype=np.float64)
    if metric == "cosine":
        reference, queries = np.asfortranarray(_unit(reference)), _unit(queries)
    distances = np.empty((len(queries), k))
    rows = np.empty((len(queries), k), dtype=np.int64)
    step = max(1, _PAIRS_AT_ONCE // len(reference))
    for start in range(0, len(queries), step):
        block = _all_distances(reference, queries[start : start + step], metric)
        for query, to_all in enumerate(block, start):
            close = np.flatnonzero(to_all <= np.partition(to_all, k - 1)[k - 1])
            rows[query] = close[np.argsort(to_all[close], kind="stable")[:k]]
            distances[query] = to_all[rows[query]]
    return distances, rows


def _all_distances(reference: Floats, queries: Floats, metric: str) -> Floats:
    total = np.zeros((len(queries), len(reference)))
    with np.errstate(over="ignore", under="ignore"):
        for column in range(reference.shape[1]):
            gap = queries[:, column, None] - reference[:, column]
            total += np.abs(gap, out=gap) if metric == "l1" else np.square(gap, out=gap)
        if metric == "l2":
            return np.sqrt(total)
        # Between unit vectors, half the squared distance is 1 - cos, without the cancellation.
        return total / 2 if metric == "cosine" else total


def _unit(vectors: Floats) -> Floats:
    """Divides by the largest magnitude first, so that no length overflows or vanishes."""
    with np.errstate(under="ignore"):
        vectors = vectors / np.abs(vectors).max(axis=1, keepdims=True)
        squared = np.zeros(len(vectors))
        for column in vectors.T:
            squared += column * column
        return vectors / np.sqrt(squared)[:, None]
