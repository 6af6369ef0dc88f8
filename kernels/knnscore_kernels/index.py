"""The index: passes each query down the filters until one settles it."""

import operator
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from knnscore_kernels.arrays import Floats, Integers, spans
from knnscore_kernels.batches import in_batches
from knnscore_kernels.contract import MAX_K, MetricName
from knnscore_kernels.inputs import as_table, prepared, whole_numbers
from knnscore_kernels.metrics import METRICS
from knnscore_kernels.plan import Plan
from knnscore_kernels.ranking import Ranking
from knnscore_kernels.restrictions import Categories, Ranks, Restrictions

_MAX_COLUMNS = 1 << 20  # The error bounds need a float32 sum to keep some of its digits.


class Index:
    """Exact k-nearest-neighbour search over the [N, D] rows of `reference`.

    Without `copy`, it may keep the array itself, which must then never change.
    `threads` is how many batches of one search run at once; None shares out the process's cores.
    `categories` maps each column of whole codes to the gap that counts when two codes differ.
    `ranks`, [N], let each query restrict its neighbours to a range of them. `groups`, [N] and
    rising with the rank, speeds that up if no range spans two groups.
    """

    def __init__(
        self,
        reference: ArrayLike,
        metric: MetricName = "l2",
        threads: int | None = None,
        *,
        categories: Mapping[int, float] | None = None,
        ranks: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        copy: bool = True,
    ) -> None:
        if metric not in METRICS:
            raise ValueError(f"metric is {metric!r}; choose one of {', '.join(METRICS)}")
        if threads is not None and threads < 1:
            raise ValueError(f"threads is {threads}; give at least 1, or None for every core")
        table = as_table(reference, "reference")
        if table.size == 0:
            raise ValueError(f"the reference has shape {table.shape}; it needs a row and a column")
        if table.shape[1] > _MAX_COLUMNS:
            raise ValueError(
                f"the reference has {table.shape[1]} columns; the limit is {_MAX_COLUMNS}"
            )
        self._metric = METRICS[metric]
        self._threads = threads
        self._shape = table.shape
        self._categories = Categories(categories, table.shape[1]) if categories else None
        if self._categories:
            if metric == "cosine":
                raise ValueError("categories have no cosine distance")
            self._metric = replace(self._metric, caps=self._categories.caps)
        ranked = None if ranks is None else whole_numbers(ranks, table.shape[:1], "ranks")
        with np.errstate(all="ignore"):
            rows = prepared(table, self._metric, self._categories, "reference", copy=copy)
            self._ranking = Ranking(rows, self._metric, ranked)
        self._ranks = None
        if ranked is not None:
            distinct = self._ranking.distinct
            grouped = (
                0 * ranked if groups is None else whole_numbers(groups, ranked.shape, "groups")
            )
            self._ranks = Ranks(distinct.firsts(ranked), distinct.firsts(grouped), distinct.counts)
        self._make_plan()

    def search(
        self, queries: ArrayLike, k: int, within: ArrayLike | None = None
    ) -> tuple[Floats, Integers]:
        """The distances and reference rows, each [Q, k], of the nearest to [Q, D] queries.

        Nearest first; equal distances go to the earlier row. Safe to call from many threads.
        An index with ranks takes `within`, [Q, 2]: each query's least rank, and the first rank
        past its range. Places that the range cannot fill hold infinity and row -1.
        """
        if operator.index(k) > MAX_K:
            raise ValueError(f"k is {k}; it must be from 1 to {MAX_K}")
        return self._search(queries, k, within)

    def scan(
        self, queries: ArrayLike, k: int, within: ArrayLike | None = None
    ) -> tuple[Floats, Integers]:
        """As `search`, for a k of any size. Past the limit of `search`, it measures every row."""
        return self._search(queries, k, within)

    def _search(
        self, queries: ArrayLike, k: int, within: ArrayLike | None
    ) -> tuple[Floats, Integers]:
        table = as_table(queries, "queries")
        rows, columns = self._shape
        k = operator.index(k)
        if table.shape[1] != columns:
            raise ValueError(
                f"the queries have {table.shape[1]} columns, but the reference has {columns}"
            )
        if k < 1:
            raise ValueError(f"k is {k}; it must be from 1 to {MAX_K}")
        if k > rows:
            raise ValueError(f"k is {k}, but the reference has only {rows} rows")
        if (within is None) != (self._ranks is None):
            raise ValueError("`within` is for an index with ranks, and such an index needs it")
        ranges = None if within is None else whole_numbers(within, (len(table), 2), "within")
        if ranges is not None and (ranges[:, 1] < ranges[:, 0]).any():
            raise ValueError("a range in `within` ends before it starts")
        distances = np.empty((len(table), k))
        neighbours = np.empty((len(table), k), np.int64)

        def answer(batch: slice) -> None:
            with np.errstate(all="ignore"):
                rows = prepared(
                    table[batch], self._metric, self._categories, "queries", batch.start
                )
                self._answer(rows, _part(ranges, batch), distances[batch], neighbours[batch])

        first, places = next(self._plan.attempts(min(k, MAX_K)))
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
            restrictions = Restrictions(self._metric.caps, self._ranks)
            self._plan = Plan(self._ranking.distinct.values, self._metric.norm, restrictions)

    def _answer(
        self, queries: Floats, within: Integers | None, distances: Floats, neighbours: Integers
    ) -> None:
        """Fills in the [Q, k] distances and neighbours of prepared queries."""
        k = distances.shape[1]
        distinct_k = min(k, len(self._ranking.distinct.values))
        distances[:, -1] = np.inf
        waiting = np.arange(len(queries))
        if self._ranks and within is not None:
            few = self._ranks.sizes(within)[0] < k
            self._answer_directly(np.flatnonzero(few), queries, within, distances, neighbours)
            waiting = waiting[~few]
        for attempt, places in self._plan.attempts(distinct_k) if k <= MAX_K else ():
            for span in spans(len(waiting), attempt.queries_at_once(places)):
                batch = queries[span] if len(waiting) == len(queries) else queries[waiting[span]]
                answers = self._ranking.among(
                    batch,
                    *attempt.shortlist(batch, distinct_k, places, _part(within, waiting[span])),
                    k,
                )
                answered = waiting[span].take(answers.queries)
                into = slice(None) if len(answered) == len(queries) else answered
                distances[into], neighbours[into] = answers.distances, answers.rows
            # A distance that overflowed ties with rows that a filter took to be farther.
            waiting = waiting[distances[waiting, -1] == np.inf]
            if len(waiting) == 0:
                return
        if within is None:
            for answers in self._ranking.among_all(queries, waiting, k):
                distances[answers.queries], neighbours[answers.queries] = answers[1:]
        else:
            for query in waiting[:, None]:
                self._answer_directly(query, queries, within, distances, neighbours)

    def _answer_directly(
        self,
        chosen: Integers,
        queries: Floats,
        within: Integers,
        distances: Floats,
        neighbours: Integers,
    ) -> None:
        """Fills in the answers of the chosen queries by measuring every row in their ranges."""
        assert self._ranks
        distances[chosen], neighbours[chosen] = np.inf, -1
        counts = np.minimum(self._ranks.sizes(within[chosen])[1], distances.shape[1])
        for count in np.unique(counts[counts > 0]).tolist():
            alike = chosen[counts == count]
            answers = self._ranking.among(
                queries[alike], *self._ranks.members(within[alike]), count
            )
            distances[alike, :count], neighbours[alike, :count] = answers.distances, answers.rows


def _part(within: Integers | None, queries: Integers | slice) -> Integers | None:
    return None if within is None else within[queries]
