"""Orders rows so that each aligned run of a power-of-two length is a compact box."""

from collections.abc import Sequence

import numpy as np

from knnscore_kernels.arrays import Array, Integers, spans
from knnscore_kernels.batches import cores, for_each, in_blocks
from knnscore_kernels.shapes import bucket

_ROWS_TO_JUDGE_SPREAD = 64
_CACHED_ROWS = 1 << 14


def kd_order(tables: Sequence[Array], leaf: int) -> Integers:
    """The order of N rows in a k-d tree whose leaves, but for the last, are all full.

    Their columns are those of all the [N, any] `tables`.
    """
    count = len(tables[0])
    if count <= 4 * _CACHED_ROWS:
        return _split_down_to(tables, leaf)
    order = _split_down_to(tables, _CACHED_ROWS)

    def finish(span: slice) -> None:
        """Splits a run further on a copy of its rows, which stays in cache."""
        run = order[span]
        run[:] = run.take(_split_down_to([each.take(run, axis=0) for each in tables], leaf))

    for_each(finish, spans(count, _CACHED_ROWS), cores())
    return order


def _split_down_to(tables: Sequence[Array], leaf: int) -> Integers:
    count = len(tables[0])
    order = np.arange(count)
    size = bucket(count)
    while size > leaf:
        whole = count // size * size
        _halve(tables, order[:whole].reshape(-1, size), size // 2)
        if count - whole > size // 2:
            _halve(tables, order[None, whole:], size // 2)
        size //= 2
    return order


def _halve(tables: Sequence[Array], runs: Integers, half: int) -> None:
    """Moves to the front of each run the `half` rows that are lowest in its widest column."""

    def widest(table: Array, some: Integers) -> tuple[Array, Array]:
        """Each run's greatest spread in any column, and its values in that column."""
        judged = table.take(some[:, :: max(1, 2 * half // _ROWS_TO_JUDGE_SPREAD)], axis=0)
        judged -= np.einsum("rnc->rc", judged)[:, None] / judged.shape[1]
        spreads = np.einsum("rnc,rnc->rc", judged, judged)
        columns = spreads.argmax(axis=1, keepdims=True)
        return spreads.max(axis=1, keepdims=True), table.take(some * table.shape[1] + columns)

    def halve(block: slice) -> None:
        some = runs[block]
        spreads, values = widest(tables[0], some)
        for table in tables[1:]:
            other_spreads, others = widest(table, some)
            values = np.where(other_spreads > spreads, others, values)
            spreads = np.maximum(spreads, other_spreads)
        places = np.argpartition(values, half, axis=1)
        places += np.arange(0, some.size, some.shape[1])[:, None]
        some[:] = some.take(places)

    in_blocks(halve, runs)
