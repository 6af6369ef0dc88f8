"""What a search finds, in a form that merges across shards."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knnscore.encoding.scaling import Floats
from knnscore.reference.rows import Flags, Integers
from knnscore_kernels.arrays import runs

# A handle or a position takes at most this many bits of a key that is sorted.
KEY_BITS = 40


class Excluded(NamedTuple):
    """Rows that are near a query but are its own. `owners` are places among the queries."""

    owners: Integers
    distances: Floats
    rows: Integers

    @classmethod
    def none(cls) -> "Excluded":
        return cls(np.arange(0), np.empty(0), np.arange(0))

    def only(self, marks: Flags) -> "Excluded":
        return Excluded(self.owners[marks], self.distances[marks], self.rows[marks])


@dataclass(frozen=True)
class Neighbors:
    """For each of a batch's `queries`, `sizes` points: query by query, and nearest first.

    A point is a distinct reference row, by its handle. It stands for `counts` rows, or for one
    where that is None; the `excluded` rows are not counted.
    """

    queries: Integers
    sizes: Integers
    distances: Floats
    points: Integers
    counts: Integers | None = None
    excluded: Excluded = field(default_factory=Excluded.none)

    @classmethod
    def none(cls, queries: Integers) -> "Neighbors":
        return cls(queries, np.zeros(len(queries), np.int64), np.empty(0), np.arange(0))

    def __len__(self) -> int:
        return len(self.queries)

    @cached_property
    def starts(self) -> Integers:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def owners(self) -> Integers:
        """Each point's place among the queries."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @cached_property
    def row_counts(self) -> Integers:
        """How many rows each query has."""
        return self.sizes if self.counts is None else self.totals(self.counts)

    @property
    def nearest(self) -> Floats:
        """Of queries that all have a neighbour."""
        return self.distances.take(self.starts)

    def totals(self, values: Integers | Flags) -> Integers:
        """Adds up a value of each point, query by query."""
        ends = np.concatenate([[0], np.cumsum(values)])
        return np.diff(ends.take(np.append(self.starts, len(values))))

    def reach(self, k: int) -> Floats:
        """The distance of each query's k-th row. Infinite if it has fewer."""
        places = self.starts + k - 1
        if self.counts is not None:
            ends = np.concatenate([[0], np.cumsum(self.counts)])
            places = np.searchsorted(ends, ends.take(self.starts) + k) - 1
        reach, enough = np.full(len(self), np.inf), self.row_counts >= k
        reach[enough] = self.distances.take(places[enough])
        return reach

    def within(self, reach: Floats) -> "Neighbors":
        """Without what is farther from each query than its reach, and points left with no row."""
        kept = self.distances <= np.repeat(reach, self.sizes)
        if self.counts is not None:
            kept &= self.counts > 0
        excluded = self.excluded.only(self.excluded.distances <= reach.take(self.excluded.owners))
        if kept.all():
            return replace(self, excluded=excluded)
        return self._with_points(self.queries, self.totals(kept), np.flatnonzero(kept), excluded)

    def of(self, chosen: Integers) -> "Neighbors":
        """Some of the queries, by their ascending places."""
        if len(chosen) == len(self):
            return self
        sizes, excluded = self.sizes.take(chosen), self.excluded
        if len(excluded.owners):
            places = np.full(len(self), -1)
            places[chosen] = np.arange(len(chosen))
            excluded = excluded._replace(owners=places.take(excluded.owners))
            excluded = excluded.only(excluded.owners >= 0)
        at = runs(self.starts.take(chosen), sizes)
        return self._with_points(self.queries.take(chosen), sizes, at, excluded)

    def answered(self) -> "Neighbors":
        """Without the queries that have no neighbour."""
        return self if self.sizes.all() else self.of(np.flatnonzero(self.sizes))

    @classmethod
    def merge(cls, parts: Sequence["Neighbors"], reach: Floats) -> "Neighbors":
        """What some queries found in several shards, as far as each query's `reach`.

        A part's `queries` are places in `reach`. The order of the parts leaves no trace.
        """
        parts = [part.within(reach.take(part.queries)) for part in parts]
        owners = np.concatenate([np.repeat(part.queries, part.sizes) for part in parts])
        distances = np.concatenate([part.distances for part in parts])
        points = np.concatenate([part.points for part in parts])
        order = np.argsort(owners, kind="stable")
        shards = np.bincount(
            np.concatenate([part.queries[part.sizes > 0] for part in parts]), minlength=len(reach)
        )
        sizes = np.bincount(owners, minlength=len(reach))
        if (is_mixed := np.repeat(shards > 1, sizes)).any():
            mixed = order[is_mixed]
            order[is_mixed] = mixed[np.lexsort((points[mixed], distances[mixed], owners[mixed]))]
        counts = None
        if any(part.counts is not None for part in parts):
            each = [np.ones_like(one.points) if one.counts is None else one.counts for one in parts]
            counts = np.concatenate(each).take(order)
        own = [
            part.excluded._replace(owners=part.queries.take(part.excluded.owners)) for part in parts
        ]
        excluded = Excluded._make(map(np.concatenate, zip(*own, strict=True)))
        return cls(
            np.arange(len(reach)),
            sizes,
            distances.take(order),
            points.take(order),
            counts,
            excluded,
        )

    def _with_points(
        self, queries: Integers, sizes: Integers, at: Integers, excluded: Excluded
    ) -> "Neighbors":
        counts = None if self.counts is None else self.counts.take(at)
        return Neighbors(
            queries, sizes, self.distances.take(at), self.points.take(at), counts, excluded
        )


def level_starts(sizes: Integers, distances: Floats) -> Flags:
    """Marks, in lists of these sizes, each distance that differs from the one before it."""
    is_new = np.ones(len(distances) + 1, dtype=bool)
    np.not_equal(distances[1:], distances[:-1], out=is_new[1:-1])
    is_new[np.cumsum(sizes)] = True
    return is_new[:-1]


def order_of_ties(sizes: Integers, distances: Floats, keys: Integers) -> Integers | None:
    """What sorts each list's equal distances by key. None if they are in order."""
    is_new = level_starts(sizes, distances)
    if not (~is_new[1:] & (keys[1:] < keys[:-1])).any():
        return None
    levels = np.cumsum(is_new)
    if levels[-1] >> 63 - KEY_BITS:
        return np.lexsort((keys, levels))
    return np.argsort(levels << KEY_BITS | keys, kind="stable")
