"""Queries as a search takes them, and which rows of a shard are a query's own."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnscore.encoding.encoder import Conditions, Encoder
from knnscore.encoding.scaling import Floats
from knnscore.job import ScoringSettings
from knnscore.reference.rows import Integers
from knnscore.reference.shard import MOST_ROWS, ROW_BITS, Shard, id_prefixes
from knnscore.values.hashing import Hashes
from knnscore.values.sameness import Ids
from knnscore_kernels.arrays import runs


def excludes_self(encoder: Encoder, settings: ScoringSettings) -> bool:
    """Whether a neighbour must have another id. An earlier sale under `--before` is no leak."""
    if settings.exclude_self is None:
        return encoder.id_type is not None and encoder.before is None
    return settings.exclude_self


@dataclass(frozen=True)
class Queries:
    """Scaled [Q, dimensions] `points`, with what the rules go by.

    A query's own rows are those with one of its `ids`, and the row that it `itself` is: a handle,
    or -1 if it is none.
    """

    points: Floats
    conditions: Conditions
    ids: Ids | None = None
    itself: Integers | None = None

    def __len__(self) -> int:
        return len(self.points)

    def take(self, which: Integers) -> "Queries":
        """By ascending indices."""
        if len(which) == len(self):
            return self
        return Queries(
            self.points[which],
            self.conditions.take(which),
            None if self.ids is None else self.ids.take(which),
            None if self.itself is None else self.itself[which],
        )


class OwnRows:
    """The rows of one shard that may be each query's own.

    Query q's have the slots `entries[low[q] : high[q]] - prefixes[q]`, which ascend.
    """

    def __init__(self, shard: Shard, number: int, queries: Queries) -> None:
        self._shard, self._ids = shard, queries.ids
        self._lists: list[tuple[NDArray[Any], Hashes, Integers, Integers]] = []
        self.any = np.zeros(len(queries), dtype=bool)
        if queries.ids is not None and shard.id_index is not None:
            prefixes = id_prefixes(queries.ids)
            self._add(shard.id_index, prefixes, *shard.id_ranges(prefixes))
        if queries.itself is not None:
            here = queries.itself >> ROW_BITS == number
            if queries.ids is not None:
                here &= queries.ids.absent  # Any other is found by its id.
            slots = shard.slots(np.where(here, queries.itself & MOST_ROWS - 1, 0))
            low = np.arange(len(queries))
            self._add(slots.astype(np.uint64), np.zeros(len(low), np.uint64), low, low + here)

    def _add(self, entries: NDArray[Any], prefixes: Hashes, low: Integers, high: Integers) -> None:
        if (has_some := low < high).any():
            self._lists.append((entries, prefixes, low, high))
            self.any |= has_some

    def at(self, owners: Integers, points: Integers) -> tuple[Integers, Integers]:
        """Of pairs of a query and a point, those that hold an own row: each pair, and that row."""
        found = [(np.arange(0), np.arange(0))]
        for entries, prefixes, low, high in self._lists:
            pairs = np.flatnonzero((low < high).take(owners))
            queries, (first, size) = owners.take(pairs), self._shard.rows.span(points.take(pairs))
            # Most queries have one own row, and then this leaves just the point that holds it.
            lowest, highest = (
                (entries.take(at, mode="clip") - prefixes).view(np.int64).take(queries)
                for at in (low, high - 1)
            )
            near = np.flatnonzero((first <= highest) & (lowest < first + size))
            pairs, queries, first, size = (one.take(near) for one in (pairs, queries, first, size))
            least, low, high = prefixes.take(queries), low.take(queries), high.take(queries)
            start = _first_at_least(entries, low, high, least + first.astype(np.uint64))
            stop = _first_at_least(entries, start, high, least + (first + size).astype(np.uint64))
            pairs = np.repeat(pairs, stop - start)
            slots = entries.take(runs(start, stop - start)) - prefixes.take(owners.take(pairs))
            rows = self._shard.rows_in(slots.astype(np.int64))
            if entries is self._shard.id_index and self._ids is not None:
                # The index holds only half of each key.
                same = Ids.of(self._shard.ids(rows)).same_as(self._ids.take(owners.take(pairs)))
                pairs, rows = pairs[same], rows[same]
            found.append((pairs, rows))
        pairs, rows = map(np.concatenate, zip(*found, strict=True))
        return pairs, rows


def _first_at_least(values: Hashes, low: Integers, high: Integers, wanted: Hashes) -> Integers:
    """A binary search of each ascending range of the values. Most ranges are one value long."""
    low, left = low.copy(), high - low
    while left.any():
        half = left >> 1
        is_less = (values.take(low + half, mode="clip") < wanted) & (left > 0)
        low += (half + 1) * is_less
        left = np.where(is_less, left - half - 1, half)
    return low
