"""The last word on every answer: direct float64 distances, and ties to the earlier row.

This stays outside XLA, which fuses multiplications with additions and flushes tiny values to zero.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from knnscore_kernels.arrays import Floats, Integers, spans
from knnscore_kernels.distinct import Distinct
from knnscore_kernels.metrics import Metric

_VALUES_AT_ONCE = 1 << 16
_VALUES_A_SCAN = 1 << 18
_DISTANCES_AT_ONCE = 1 << 22
_COPIES_AT_ONCE = 1 << 19


class Answers(NamedTuple):
    """The neighbours of some of the queries."""

    queries: Integers  # [Q]
    distances: Floats  # [Q, k]
    rows: Integers  # [Q, k]


class _Pairs(NamedTuple):
    """Queries (`owners`, ascending) paired with rows."""

    owners: Integers
    distances: Floats
    rows: Integers

    def at(self, indices: Integers | slice) -> Self:
        return type(self)(self.owners[indices], self.distances[indices], self.rows[indices])

    def firsts(self) -> Integers:
        """Where each query's pairs begin."""
        is_first = np.ones(len(self.owners), bool)
        np.not_equal(self.owners[1:], self.owners[:-1], out=is_first[1:])
        return np.flatnonzero(is_first)


class Ranking:
    """Picks the k nearest reference rows out of candidates, which are distinct rows."""

    def __init__(self, reference: Floats, metric: Metric, ranks: Integers | None = None) -> None:
        self.distinct = Distinct(reference, ranks)
        self._metric = metric

    def among(self, queries: Floats, owners: Integers, candidates: Integers, k: int) -> Answers:
        """Answers those of the [Q, D] queries that own candidates. `owners` ascend."""
        distances = np.empty(len(owners))
        for span in spans(len(owners), _VALUES_AT_ONCE // queries.shape[1]):
            gaps = self.distinct.values.take(candidates[span], axis=0)
            gaps -= queries.take(owners[span], axis=0)
            distances[span] = self._metric.distances(gaps)
        pairs = _Pairs(owners, distances, candidates)
        _sort(pairs)
        return self._first(pairs, k)

    def among_all(self, queries: Floats, owners: Integers, k: int) -> Iterator[Answers]:
        """Answers the queries numbered `owners`, which no filter settled, from every row."""
        values = self.distinct.values
        kept = min(k, len(values))
        for span in spans(len(owners), _DISTANCES_AT_ONCE // len(values)):
            group = owners[span]
            distances = np.empty((len(group), len(values)))
            for block in spans(len(values), _VALUES_A_SCAN // values.shape[1]):
                by_column = np.asfortranarray(values[block])  # Gives NumPy long inner loops.
                for to_all, query in zip(distances, queries[group], strict=True):
                    to_all[block] = self._metric.distances(by_column - query)
            for owner, to_all in zip(group, distances, strict=True):
                near = np.flatnonzero(to_all <= np.partition(to_all, kept - 1)[kept - 1])
                near = near[np.argsort(to_all[near], kind="stable")[:kept]]
                yield self._first(_Pairs(np.full(kept, owner), to_all[near], near), k)

    def _first(self, pairs: _Pairs, k: int) -> Answers:
        """The first k rows of each query, from its sorted pairs with distinct rows."""
        if self.distinct.counts is None:
            return _first_pairs(pairs, k)
        firsts = pairs.firsts()
        counts = np.minimum(self.distinct.counts.take(pairs.rows), k)
        ends = np.cumsum(counts)
        kth = pairs.distances[np.searchsorted(ends, ends[firsts] - counts[firsts] + k)]
        counts *= pairs.distances <= np.repeat(kth, np.diff(firsts, append=len(counts)))
        if counts.sum() > _COPIES_AT_ONCE and len(firsts) > 1:
            middle = firsts[len(firsts) // 2]
            halves = (
                self._first(pairs.at(half), k) for half in (slice(middle), slice(middle, None))
            )
            return Answers(*map(np.concatenate, zip(*halves, strict=True)))
        source = np.repeat(np.arange(len(counts)), counts)
        copies = _Pairs(
            pairs.owners.take(source),
            pairs.distances.take(source),
            self.distinct.copies(pairs.rows, counts),
        )
        _sort(copies)
        return _first_pairs(copies, k)


def _first_pairs(pairs: _Pairs, k: int) -> Answers:
    firsts = pairs.firsts()
    if len(pairs.owners) > k * len(firsts):
        chosen = firsts[:, None] + np.arange(k)
        return Answers(
            pairs.owners.take(firsts), pairs.distances.take(chosen), pairs.rows.take(chosen)
        )
    return Answers(
        pairs.owners.take(firsts), pairs.distances.reshape(-1, k), pairs.rows.reshape(-1, k)
    )


def _sort(pairs: _Pairs) -> None:
    """Orders each query's pairs by distance, then row, in place. Most arrive in that order."""
    owners, distances, rows = pairs
    swapped = (distances[1:] == distances[:-1]) & (rows[1:] < rows[:-1])
    swapped |= distances[1:] < distances[:-1]
    swapped &= owners[1:] == owners[:-1]
    if not swapped.any():
        return
    unsorted = np.zeros(owners[-1] + 1, bool)
    unsorted[owners.take(np.flatnonzero(swapped))] = True
    at = np.flatnonzero(unsorted.take(owners))
    # One integer for each (query, rank of distance, row) sorts far faster than three keys.
    levels, ranks = np.unique(distances.take(at), return_inverse=True)
    rank_bits, row_bits = len(levels).bit_length(), int(rows.max()).bit_length()
    keys = (((owners.take(at) << rank_bits) | ranks) << row_bits) | rows.take(at)
    keys.sort()
    distances[at] = levels.take((keys >> row_bits) & ((1 << rank_bits) - 1))
    rows[at] = keys & ((1 << row_bits) - 1)
