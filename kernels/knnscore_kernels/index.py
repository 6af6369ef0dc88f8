"""The index: checks its input, then passes each query down the filters until one settles it."""

import operator
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import ArrayLike

from knnscore_kernels.arrays import Floats, Integers, row_blocks, spans
from knnscore_kernels.contract import MAX_K, MetricName
from knnscore_kernels.metrics import METRICS
from knnscore_kernels.ranking import Ranking
from knnscore_kernels.tree import Tree
from knnscore_kernels.xla import LANES


class Index:
    """Exact k-nearest-neighbour search over the [N, D] rows of `reference`, which it copies.

    `threads` caps the cores that one search uses; None is every core the process may use.
    """

    def __init__(
        self, reference: ArrayLike, metric: MetricName = "l2", threads: int | None = None
    ) -> None:
        if metric not in METRICS:
            raise ValueError(f"metric is {metric!r}; choose one of {', '.join(METRICS)}")
        if threads is not None and threads < 1:
            raise ValueError(f"threads is {threads}; give at least 1, or None for every core")
        self._metric = METRICS[metric]
        self._threads = threads
        table = _as_table(reference, "reference")
        if table.size == 0:
            raise ValueError(f"the reference has shape {table.shape}; it needs a row and a column")
        self._shape = table.shape
        with np.errstate(all="ignore"):
            self._ranking = Ranking(self._prepared(table, "reference"), self._metric)
        self._lock = threading.Lock()
        self._filters = {}
        self._filter(np.float32)

    def _filter(self, dtype):
        with self._lock, np.errstate(all="ignore"):
            if dtype not in self._filters:
                self._filters[dtype] = Tree(self._ranking.distinct.values, self._metric.norm, dtype)
            return self._filters[dtype]

    def __getstate__(self):
        return {**self.__dict__, "_lock": None, "_filters": {}}

    def __setstate__(self, state):
        self.__dict__.update(state, _lock=threading.Lock())

    def search(self, queries: ArrayLike, k: int) -> tuple[Floats, Integers]:
        """The distances and reference rows, each [Q, k], of the nearest to [Q, D] queries.

        Nearest first; equal distances go to the earlier row. Safe to call from many threads.
        """
        table = _as_table(queries, "queries")
        rows, columns = self._shape
        k = operator.index(k)
        if table.shape[1] != columns:
            raise ValueError(
                f"the queries have {table.shape[1]} columns; the reference has {columns}"
            )
        if not 1 <= k <= min(rows, MAX_K):
            raise ValueError(
                f"k is {k}; it must be at least 1, and at most both the reference's {rows} rows "
                f"and the limit of {MAX_K}"
            )
        distances = np.empty((len(table), k))
        neighbours = np.empty((len(table), k), np.int64)

        def answer(span: slice) -> None:
            with np.errstate(all="ignore"):
                self._answer(
                    self._prepared(table[span], "queries", span.start),
                    distances[span],
                    neighbours[span],
                )

        threads = self._threads or len(os.sched_getaffinity(0))
        parts = list(spans(len(table), 4096))
        if threads == 1 or len(parts) <= 1:
            for part in parts:
                answer(part)
        else:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(answer, parts))
        return distances, neighbours

    def _answer(self, queries: Floats, distances: Floats, neighbours: Integers) -> None:
        k = distances.shape[1]
        distinct_k = min(k, len(self._ranking.distinct.values))
        snug = -(-(k + k // 8 + 8) // LANES) * LANES
        roomy = 2 * snug + 512
        waiting = np.arange(len(queries))
        for dtype, places in [(np.float32, snug), (np.float32, roomy), (np.float64, roomy)]:
            if len(waiting) == 0:
                return
            sieve = self._filter(dtype)
            unsettled = []
            for span in spans(len(waiting), sieve.queries_at_once(places)):
                batch = waiting[span]
                points = queries.take(batch, axis=0)
                owners, candidates, settled = sieve.shortlist(points, distinct_k, places)
                found = batch[settled]
                distances[found], neighbours[found] = self._ranking.among(
                    points, owners, candidates, k
                )
                settled &= np.isfinite(distances[batch, -1])
                unsettled.append(batch[~settled])
            waiting = np.concatenate(unsettled)
        for query in waiting:
            distances[query], neighbours[query] = self._ranking.among_all(queries[query], k)

    def _prepared(self, table: Floats, name: str, first_row: int = 0) -> Floats:
        prepared = np.empty(table.shape)
        for block in row_blocks(table):
            rows = prepared[block]
            rows[:] = table[block]
            if not np.isfinite(rows).all():
                row, column = np.argwhere(~np.isfinite(rows))[0]
                raise ValueError(
                    f"row {first_row + block.start + row}, column {column} of the {name} is "
                    f"{rows[row, column]}; every value must be finite"
                )
            rows[:] = self._metric.prepare(rows)
        return prepared


def _as_table(values: ArrayLike, name: str) -> Floats:
    table = np.asarray(values)
    if table.ndim != 2:
        raise ValueError(f"the {name} must have shape [rows, columns], not {table.shape}")
    if table.dtype.kind not in "biuf":
        raise ValueError(f"the {name} must hold real numbers, not {table.dtype}")
    return table
