"""The index: checks its input, then passes each query down the filters until one settles it."""

import operator

import numpy as np
from numpy.typing import ArrayLike

from knnscore_kernels.arrays import Array, Floats, Integers, row_blocks, spans
from knnscore_kernels.batches import in_batches
from knnscore_kernels.contract import MAX_K, MetricName
from knnscore_kernels.metrics import METRICS, scale_to_unit_length
from knnscore_kernels.plan import Plan
from knnscore_kernels.ranking import Ranking

_MAX_COLUMNS = 1 << 20  # The error bounds need a float32 sum to keep some of its digits.


class Index:
    """Exact k-nearest-neighbour search over the [N, D] rows of `reference`, which it copies.

    `threads` is how many batches of one search run at once; None is every core the process may use.
    """

    def __init__(
        self, reference: ArrayLike, metric: MetricName = "l2", threads: int | None = None
    ) -> None:
        if metric not in METRICS:
            raise ValueError(f"metric is {metric!r}; choose one of {', '.join(METRICS)}")
        if threads is not None and threads < 1:
            raise ValueError(f"threads is {threads}; give at least 1, or None for every core")
        table = _as_table(reference, "reference")
        if table.size == 0:
            raise ValueError(f"the reference has shape {table.shape}; it needs a row and a column")
        if table.shape[1] > _MAX_COLUMNS:
            raise ValueError(
                f"the reference has {table.shape[1]} columns; the limit is {_MAX_COLUMNS}"
            )
        self._metric = METRICS[metric]
        self._threads = threads
        self._shape = table.shape
        with np.errstate(all="ignore"):
            self._ranking = Ranking(self._prepared(table, "reference"), self._metric)
        self._make_plan()

    def search(self, queries: ArrayLike, k: int) -> tuple[Floats, Integers]:
        """The distances and reference rows, each [Q, k], of the nearest to [Q, D] queries.

        Nearest first; equal distances go to the earlier row. Safe to call from many threads.
        """
        table = _as_table(queries, "queries")
        rows, columns = self._shape
        k = operator.index(k)
        if table.shape[1] != columns:
            raise ValueError(
                f"the queries have {table.shape[1]} columns, but the reference has {columns}"
            )
        if not 1 <= k <= MAX_K:
            raise ValueError(f"k is {k}; it must be from 1 to {MAX_K}")
        if k > rows:
            raise ValueError(f"k is {k}, but the reference has only {rows} rows")
        distances = np.empty((len(table), k))
        neighbours = np.empty((len(table), k), np.int64)

        def answer(batch: slice) -> None:
            with np.errstate(all="ignore"):
                prepared = self._prepared(table[batch], "queries", batch.start)
                self._answer(prepared, distances[batch], neighbours[batch])

        first, places = next(self._plan.attempts(k))
        in_batches(answer, len(table), first.queries_at_once(places), self._threads)
        return distances, neighbours

    def __getstate__(self) -> dict[str, object]:
        """The plan suits the machine that made it, so it is made anew after unpickling."""
        return {name: value for name, value in vars(self).items() if name != "_plan"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._make_plan()

    def _make_plan(self) -> None:
        with np.errstate(all="ignore"):
            self._plan = Plan(self._ranking.distinct.values, self._metric.norm)

    def _answer(self, queries: Floats, distances: Floats, neighbours: Integers) -> None:
        """Fills in the [Q, k] distances and neighbours of prepared queries."""
        k = distances.shape[1]
        distinct_k = min(k, len(self._ranking.distinct.values))
        distances[:, -1] = np.inf
        waiting = np.arange(len(queries))
        for attempt, places in self._plan.attempts(distinct_k):
            for span in spans(len(waiting), attempt.queries_at_once(places)):
                batch = queries[span] if len(waiting) == len(queries) else queries[waiting[span]]
                answers = self._ranking.among(
                    batch, *attempt.shortlist(batch, distinct_k, places), k
                )
                answered = waiting[span].take(answers.queries)
                into = slice(None) if len(answered) == len(queries) else answered
                distances[into], neighbours[into] = answers.distances, answers.rows
            # A distance that overflowed ties with rows that a filter took to be farther.
            waiting = np.flatnonzero(distances[:, -1] == np.inf)
            if len(waiting) == 0:
                return
        for answers in self._ranking.among_all(queries, waiting, k):
            distances[answers.queries], neighbours[answers.queries] = answers[1:]

    def _prepared(self, table: Array, name: str, first_row: int = 0) -> Floats:
        """A checked, row-major float64 copy, in the form that the metric measures."""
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
            if self._metric.directions:
                if not (has_direction := rows.any(axis=1)).all():
                    raise ValueError(
                        f"row {first_row + block.start + has_direction.argmin()} of the {name} "
                        "is all zeros, so it has no direction to compare"
                    )
                scale_to_unit_length(rows)
        return prepared


def _as_table(values: ArrayLike, name: str) -> Array:
    table = np.asarray(values)
    if table.ndim != 2:
        raise ValueError(f"the {name} must have shape [rows, columns], not {table.shape}")
    if table.dtype.kind not in "biuf":
        raise ValueError(f"the {name} must hold real numbers, not {table.dtype}")
    return table
