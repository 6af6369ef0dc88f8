"""Orders rows so that each aligned run of a power-of-two length is a compact box."""

import numpy as np

from knnscore_kernels.arrays import Array, Integers
from knnscore_kernels.batches import in_blocks
from knnscore_kernels.xla import bucket

_ROWS_TO_JUDGE_SPREAD = 64


def kd_order(points: Array, leaf: int) -> Integers:
    """The order of [N, D] points in a k-d tree whose leaves, but for the last, are all full."""
    order = np.arange(len(points))
    size = bucket(len(points))
    while size > leaf:
        whole = len(points) // size * size
        _halve(points, order[:whole].reshape(-1, size), size // 2)
        if len(points) - whole > size // 2:
            _halve(points, order[None, whole:], size // 2)
        size //= 2
    return order


def _halve(points: Array, runs: Integers, half: int) -> None:
    """Moves to the front of each run the `half` rows that are lowest in its widest column."""

    def halve(block: slice) -> None:
        some = runs[block]
        judged = points.take(some[:, :: max(1, 2 * half // _ROWS_TO_JUDGE_SPREAD)], axis=0)
        judged -= judged.mean(axis=1, keepdims=True)
        columns = np.einsum("rnc,rnc->rc", judged, judged).argmax(axis=1)
        values = points.take(some * points.shape[1] + columns[:, None])
        some[:] = np.take_along_axis(some, np.argpartition(values, half, axis=1), axis=1)

    in_blocks(halve, runs)
