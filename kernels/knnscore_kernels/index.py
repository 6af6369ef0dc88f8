"""The index: passes each query down the filters until one settles it."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

import knnscore_kernels.xla  # noqa: F401 - first, since it loads TensorFlow quietly
from knnscore_kernels.arrays import Array, Floats, Integers, spans, spans_by_size
from knnscore_kernels.batches import in_batches
from knnscore_kernels.contract import MAX_K, MetricName
from knnscore_kernels.distinct import find_copies
from knnscore_kernels.inputs import as_table, prepared, whole_numbers
from knnscore_kernels.metrics import METRICS
from knnscore_kernels.nearest import Nearest, joined, taken
from knnscore_kernels.plan import Plan
from knnscore_kernels.ranking import Question, Ranking, first_rows
from knnscore_kernels.restrictions import Categories, Ranks, Restrictions

_MAX_COLUMNS = 1 << 20  # The error bounds need a float32 sum to keep some of its digits.
_PAIRS_AT_ONCE = 1 << 19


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
        self.copies = find_copies(rows, ranked)
        firsts = slice(None) if self.copies is None else self.copies.rows[self.copies.starts[:-1]]
        self._values = rows[firsts]
        self._ranking = Ranking(self._values, self.copies, self._metric)
        self._ranks = None
        if ranked is not None:
            grouped = (
                0 * ranked if groups is None else whole_numbers(groups, ranked.shape, "groups")
            )
            self._ranks = Ranks(ranked[firsts], grouped[firsts])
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
        if operator.index(k) < 1:
            raise ValueError(f"k is {k}; it must be from 1 to {MAX_K}")
        if k > self._shape[0]:
            raise ValueError(f"k is {k}, but the reference has only {self._shape[0]} rows")
        distances = np.empty((len(table), k))
        neighbours = np.empty((len(table), k), np.int64)

        def expand(batch: slice, found: Nearest) -> None:
            first_rows(found, self.copies, distances[batch], neighbours[batch])

        # Points are numbered as their first rows are, so the first k hold the first k rows.
        self._find(table, k, within, k, None, expand)
        return distances, neighbours

    def nearest(
        self,
        queries: ArrayLike,
        k: int,
        within: ArrayLike | None = None,
        *,
        most: int,
        reach: ArrayLike | None = None,
    ) -> Nearest:
        """Every point that is no farther from each of [Q, D] queries than its k-th nearest row.

        A point is a distinct row, and `copies` gives its rows. With fewer than k eligible rows,
        every eligible point counts. At most `most` points, which is at least k, are listed for a
        query. `reach`, [Q], leaves out the points that are farther than that.
        """
        if not 1 <= operator.index(k) <= operator.index(most):
            raise ValueError(f"k is {k}; it must be from 1 to `most`, which is {most}")
        parts: dict[int, Nearest] = {}

        def keep(batch: slice, found: Nearest) -> None:
            parts[batch.start] = found

        rows = self._shape[0]
        self._find(as_table(queries, "queries"), min(k, rows), within, min(most, rows), reach, keep)
        return joined([parts[start] for start in sorted(parts)])

    def _find(
        self,
        table: Array,
        k: int,
        within: ArrayLike | None,
        most: int,
        reach: ArrayLike | None,
        deliver: Callable[[slice, Nearest], None],
    ) -> None:
        """Hands `deliver` each batch of the queries with its answers, from several threads."""
        if table.shape[1] != self._shape[1]:
            raise ValueError(
                f"the queries have {table.shape[1]} columns, but the reference has {self._shape[1]}"
            )
        if (within is None) != (self._ranks is None):
            raise ValueError("`within` is for an index with ranks, and such an index needs it")
        ranges = None if within is None else whole_numbers(within, (len(table), 2), "within")
        if ranges is not None and (ranges[:, 1] < ranges[:, 0]).any():
            raise ValueError("a range in `within` ends before it starts")
        limits = np.full(len(table), np.inf) if reach is None else np.asarray(reach, np.float64)
        if limits.shape != (len(table),) or not (limits >= 0).all():
            raise ValueError("`reach` must hold a distance of 0 or more for each query")
        whole = Question(table, ranges, limits, int(k), int(most))

        def answer(batch: slice) -> None:
            with np.errstate(all="ignore"):
                rows = prepared(
                    table[batch], self._metric, self._categories, "queries", batch.start
                )
                deliver(batch, self._answer(whole.about(batch)._replace(queries=rows)))

        first, places = next(self._plan.attempts(min(whole.k, MAX_K)))
        in_batches(answer, len(table), first.queries_at_once(places), self._threads)

    def __getstate__(self) -> dict[str, object]:
        """The plan suits the machine that made it, so it is made anew after unpickling."""
        return {name: value for name, value in vars(self).items() if name != "_plan"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._make_plan()

    def _make_plan(self) -> None:
        with np.errstate(all="ignore"):
            restrictions = Restrictions(self._metric.caps, self._ranks)
            self._plan = Plan(self._values, self._metric.norm, restrictions)

    def _answer(self, question: Question) -> Nearest:
        """Passes each query down the filters. Those that none settles measure every point."""
        count, k = len(question.queries), min(question.k, len(self._values))
        unsettled = np.ones(count, bool)
        if self._ranks and question.within is not None:
            unsettled = self._ranks.sizes(question.within) >= k
        parts: list[Nearest] = []
        latest, answered = np.full(count, -1), 0  # Where each query's answer is among the parts.
        for attempt, places in self._plan.attempts(k) if k <= MAX_K else ():
            waiting = np.flatnonzero(unsettled)
            for span in spans(len(waiting), attempt.queries_at_once(places)):
                some = question.about(span if len(waiting) == count else waiting[span])
                sizes, points, lost = attempt.shortlist(some.queries, k, places, some.within)
                found, radii = self._ranking.among(some, sizes, points)
                # A distance that overflowed ties with rows that a filter took to be farther.
                lost |= radii == np.inf
                unsettled[waiting[span]] = lost
                latest[waiting[span]] = np.where(lost, -1, answered + np.arange(len(lost)))
                parts.append(found)
                answered += len(lost)
            if not unsettled.any():
                break
        if len(left := np.flatnonzero(latest < 0)):
            parts.append(self._answer_directly(question.about(left)))
            latest[left] = answered + np.arange(len(left))
        return parts[0] if len(parts) == 1 else taken(joined(parts), latest)

    def _answer_directly(self, question: Question) -> Nearest:
        """Measures every point that each query may have."""
        if self._ranks is None or question.within is None:
            return self._ranking.among_all(question)
        sizes, parts = self._ranks.sizes(question.within), []
        for span in spans_by_size(sizes, _PAIRS_AT_ONCE):
            members = self._ranks.members(question.within[span])
            parts.append(self._ranking.among(question.about(span), sizes[span], members)[0])
        return joined(parts)
