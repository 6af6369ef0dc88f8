"""Shares work among threads: the queries of one search, or the rows of a large reference."""

import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np

from knnscore_kernels.arrays import Rows, round_up, row_blocks, spans
from knnscore_kernels.quota import cpu_quota

_QUERIES_WORTH_A_THREAD = 256
_VALUES_WORTH_THREADS = 1 << 22

_searches: set[object] = set()
_quota = cache(cpu_quota)


def in_batches(
    answer: Callable[[slice], None], count: int, largest: int, threads: int | None
) -> None:
    """Calls `answer` on slices of at most `largest` that cover `count` queries.

    Without `threads`, searches that run at the same time divide the cores among them.
    """
    _searches.add(answer)
    try:
        threads = threads or cores() // len(_searches)
        threads = max(min(threads, count // _QUERIES_WORTH_A_THREAD), 1)
        # Equal batches, as many for each thread, so that all finish together.
        parts = round_up(max(-(-count // largest), 1), threads)
        for_each(answer, spans(count, -(-count // parts)), threads)
    finally:
        _searches.remove(answer)


def in_blocks(work: Callable[[slice], None], rows: Rows) -> None:
    """Calls `work` on each of the `row_blocks`, on every core if there are very many."""
    threads = cores() if len(rows) * rows.shape[1] > _VALUES_WORTH_THREADS else 1
    blocks = list(row_blocks(len(rows), rows.shape[1]))
    runs = spans(len(blocks), -(-len(blocks) // threads))
    for_each(lambda run: for_each(work, blocks[run], 1), runs, threads)


def for_each(work: Callable[[slice], None], parts: Iterable[slice], threads: int) -> None:
    if threads == 1:
        list(map(work, parts))
        return
    # Each thread has its own error state, which starts as NumPy's default.
    with ThreadPoolExecutor(threads, initializer=partial(np.seterr, **np.geterr())) as pool:
        list(pool.map(work, parts))


def cores() -> int:
    """The cores that this process may run on, or as many as its container's quota pays for."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(allowed or 1, _quota()))
