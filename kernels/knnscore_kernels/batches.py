"""Shares the queries of one search among threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from knnscore_kernels.arrays import round_up, spans

_QUERIES_WORTH_A_THREAD = 256


def in_batches(
    answer: Callable[[slice], None], count: int, largest: int, threads: int | None
) -> None:
    """Calls `answer` on slices of at most `largest` that cover `count` queries."""
    threads = max(min(threads or _cores(), count // _QUERIES_WORTH_A_THREAD), 1)
    # Equal batches, as many for each thread, so that all finish together.
    parts = round_up(max(-(-count // largest), 1), threads)
    batches = spans(count, -(-count // parts))
    if threads == 1:
        list(map(answer, batches))
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(answer, batches))


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
