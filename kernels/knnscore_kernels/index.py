"""The index: the kernel's public face. Only a search loads TensorFlow."""

import operator
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from knnscore_kernels.arrays import Array, Floats, Integers
from knnscore_kernels.batches import in_batches
from knnscore_kernels.contents import Contents
from knnscore_kernels.contract import MAX_K, MetricName
from knnscore_kernels.filters import Filters, batch_size
from knnscore_kernels.inputs import as_table, checked_scaling, prepared, whole_numbers
from knnscore_kernels.metrics import METRICS
from knnscore_kernels.nearest import Copies, Nearest, joined
from knnscore_kernels.ranking import Question, first_rows
from knnscore_kernels.restrictions import category_caps
from knnscore_kernels.scaling import Scaling

_MAX_COLUMNS = 1 << 20  # The error bounds need a float32 sum to keep some of its digits.


class Index:
    """Exact k-nearest-neighbour search over the [N, D] rows of `reference`.

    Without `copy`, it may keep the array itself, which must then never change.
    `threads` is how many batches of one search run at once; None shares out the process's cores.
    `categories` maps each column of whole codes to the gap that counts when two codes differ.
    `ranks`, [N], let each query restrict its neighbours to a range of them. `groups`, [N] and
    rising with the rank, speeds that up if no range spans two groups.
    With `scaling`, each reference row stands for its scaled form, and queries come already scaled.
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
        scaling: Scaling | None = None,
        copy: bool = True,
    ) -> None:
        if metric not in METRICS:
            raise ValueError(f"metric is {metric!r}; choose one of {', '.join(METRICS)}")
        self._threads = _checked_threads(threads)
        table = as_table(reference, "reference")
        if table.size == 0:
            raise ValueError(f"the reference has shape {table.shape}; it needs a row and a column")
        if table.shape[1] > _MAX_COLUMNS:
            raise ValueError(
                f"the reference has {table.shape[1]} columns; the limit is {_MAX_COLUMNS}"
            )
        if categories and metric == "cosine":
            raise ValueError("categories have no cosine distance")
        rows, columns = table.shape
        with np.errstate(all="ignore"):
            self._contents = Contents.of(
                table,
                metric,
                caps=category_caps(categories, columns) if categories else None,
                scaling=None if scaling is None else checked_scaling(scaling, columns),
                ranks=None if ranks is None else whole_numbers(ranks, (rows,), "ranks"),
                groups=None if groups is None else whole_numbers(groups, (rows,), "groups"),
                copy=copy,
            )

    @property
    def copies(self) -> Copies | None:
        """The reference rows of each point. None if no row repeats, when a point is its row."""
        return self._contents.points.copies

    def rows(self, which: ArrayLike) -> Floats:
        """The numbered reference rows, scaled. As a query, each is at distance 0 from itself."""
        numbers = whole_numbers(which, (np.size(which),), "row numbers")
        count = self._contents.points.row_count
        if (numbers >= count).any():
            raise ValueError(f"there is no row {numbers.max()} in a reference of {count} rows")
        with np.errstate(all="ignore"):
            return self._contents.points.scaled(numbers)

    def stored_rows(self) -> tuple[Array, Scaling | None]:
        """A read-only view of all the rows, and the `scaling` with which to index them again."""
        points = self._contents.points
        rows = points.table[: points.row_count]
        rows.flags.writeable = False
        return rows, points.scaling

    def export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """A description for JSON, and the index's own C-contiguous arrays, by name."""
        return self._contents.export()

    @classmethod
    def restore(
        cls, description: Mapping[str, Any], arrays: Mapping[str, Array], threads: int | None = None
    ) -> Self:
        """The index that was exported. Arrays may be read-only, and must never change.

        Those that are aligned to 64 bytes are used where they lie, and are not read until a search.
        """
        index = cls.__new__(cls)
        index._threads = _checked_threads(threads)
        index._contents = Contents.restore(description, arrays)
        return index

    def __reduce__(self) -> tuple[object, ...]:
        return type(self).restore, (*self.export(), self._threads)

    def search(
        self, queries: ArrayLike, k: int, within: ArrayLike | None = None
    ) -> tuple[Floats, Integers]:
        """The distances and reference rows, each [Q, k], of the nearest to [Q, D] queries.

        Nearest first; equal distances go to the earlier row. Safe to call from many threads.
        An index with ranks takes `within`, [Q, 2]: each query's least rank, and the first rank
        past its range. Places that the range cannot fill hold infinity and row -1.
        """
        table = self._as_queries(queries)
        if not 1 <= operator.index(k) <= MAX_K:
            raise ValueError(f"k is {k}; it must be from 1 to {MAX_K}")
        if k > (rows := self._contents.points.row_count):
            raise ValueError(f"k is {k}, but the reference has only {rows} rows")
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

        rows = self._contents.points.row_count
        self._find(self._as_queries(queries), min(k, rows), within, min(most, rows), reach, keep)
        return joined([parts[start] for start in sorted(parts)])

    def _as_queries(self, queries: ArrayLike) -> Array:
        table, columns = as_table(queries, "queries"), self._contents.points.shape[1]
        if table.shape[1] != columns:
            raise ValueError(
                f"the queries have {table.shape[1]} columns, but the reference has {columns}"
            )
        return table

    @cached_property
    def _filters(self) -> Filters:
        return Filters(self._contents)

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
        if (within is None) != (self._contents.ranks is None):
            raise ValueError("`within` is for an index with ranks, and such an index needs it")
        ranges = None if within is None else whole_numbers(within, (len(table), 2), "within")
        if ranges is not None and (ranges[:, 1] < ranges[:, 0]).any():
            raise ValueError("a range in `within` ends before it starts")
        limits = np.full(len(table), np.inf) if reach is None else np.asarray(reach, np.float64)
        if limits.shape != (len(table),) or not (limits >= 0).all():
            raise ValueError("`reach` must hold a distance of 0 or more for each query")
        whole = Question(table, ranges, limits, int(k), int(most))
        filters, metric = self._filters, self._contents.metric
        with np.errstate(all="ignore"):
            first = filters.first(len(table))

        def answer(batch: slice) -> None:
            with np.errstate(all="ignore"):
                rows = prepared(table[batch], metric, batch.start)
                deliver(batch, filters.answer(whole.about(batch)._replace(queries=rows), first))

        in_batches(answer, len(table), batch_size(first, whole.k), self._threads)


def _checked_threads(threads: int | None) -> int | None:
    if threads is not None and threads < 1:
        raise ValueError(f"threads is {threads}; give at least 1, or None for every core")
    return threads
