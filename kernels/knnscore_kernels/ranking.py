"""The last word on every answer: direct float64 distances, and ties to the earlier row.

This stays outside XLA, which fuses multiplications with additions and flushes tiny values to zero.
"""

from typing import NamedTuple, Self

import numpy as np

from knnscore_kernels.arrays import Floats, Integers, runs, spans, spans_by_size
from knnscore_kernels.metrics import Metric
from knnscore_kernels.nearest import Copies, Nearest, joined
from knnscore_kernels.points import Points

_VALUES_AT_ONCE = 1 << 16
_VALUES_A_SCAN = 1 << 18
_DISTANCES_AT_ONCE = 1 << 22
_COPIES_AT_ONCE = 1 << 19


class Question(NamedTuple):
    """Some prepared queries, and what is asked about them."""

    queries: Floats  # [Q, D]
    within: Integers | None  # [Q, 2]
    reach: Floats  # [Q]
    k: int
    most: int

    def about(self, chosen: Integers | slice) -> Self:
        within = None if self.within is None else self.within[chosen]
        return self._replace(queries=self.queries[chosen], within=within, reach=self.reach[chosen])


class Ranking:
    """Picks the nearest points out of candidates."""

    def __init__(self, points: Points, metric: Metric) -> None:
        self._points = points
        self._copies = points.copies
        self._metric = metric

    def among(
        self, question: Question, sizes: Integers, candidates: Integers
    ) -> tuple[Nearest, Floats]:
        """Answers each query from its own run of candidates, which it reorders.

        Also gives each query's radius: the lesser of its k-th distance and its reach.
        """
        queries = question.queries
        owners = np.repeat(np.arange(len(queries)), sizes)
        distances = np.empty(len(owners))
        for span in spans(len(owners), _VALUES_AT_ONCE // queries.shape[1]):
            gaps = self._points[candidates[span]]
            gaps -= queries.take(owners[span], axis=0)
            distances[span] = self._metric.distances(gaps)
        _sort(owners, distances, candidates)
        return self._trimmed(question, sizes, distances, candidates)

    def among_all(self, question: Question) -> Nearest:
        """Answers queries that no filter settled, from every point."""
        count, columns = self._points.shape
        kept = min(question.k, count)
        parts = []
        for span in spans(len(question.queries), _DISTANCES_AT_ONCE // count):
            queries = question.queries[span]
            distances = np.empty((len(queries), count))
            for block in spans(count, _VALUES_A_SCAN // columns):
                by_column = np.asfortranarray(self._points[block])  # Gives NumPy long inner loops.
                for to_all, query in zip(distances, queries, strict=True):
                    to_all[block] = self._metric.distances(by_column - query)
            for number, to_all in enumerate(distances, span.start):
                near = np.flatnonzero(to_all <= np.partition(to_all, kept - 1)[kept - 1])
                near = near[np.argsort(to_all[near], kind="stable")]
                one = question.about(slice(number, number + 1))
                parts.append(self._trimmed(one, np.array([len(near)]), to_all[near], near)[0])
        return joined(parts)

    def _trimmed(
        self, question: Question, sizes: Integers, distances: Floats, points: Integers
    ) -> tuple[Nearest, Floats]:
        """Cuts each query's sorted run of points at its radius."""
        if len(points) == 0:
            return Nearest(sizes, sizes, distances, points), question.reach
        ends = np.cumsum(sizes)
        firsts = ends - sizes
        if self._copies is None:
            kth = firsts + (question.k - 1)
        else:
            rows_before = np.append(0, np.cumsum(self._copies.counts(points)))
            kth = np.searchsorted(rows_before, rows_before.take(firsts) + question.k) - 1
        radii = np.where(kth < ends, distances.take(kth, mode="clip"), np.inf)
        np.minimum(radii, question.reach, out=radii)
        # Usually few runs reach past their radius, so only those are counted.
        long = np.flatnonzero((distances.take(ends - 1) > radii) & (sizes > 0))
        inside = distances.take(runs(firsts[long], sizes[long])) <= radii[long].repeat(sizes[long])
        counts = sizes.copy()
        counts[long] = np.add.reduceat(inside, np.cumsum(sizes[long]) - sizes[long], dtype=np.int64)
        listed = np.minimum(counts, question.most)
        if listed.sum() < len(points):
            at = runs(firsts, listed)
            distances, points = distances.take(at), points.take(at)
        return Nearest(counts, listed, distances, points), radii


def first_rows(found: Nearest, copies: Copies | None, distances: Floats, rows: Integers) -> None:
    """Fills in each query's [Q, k] nearest rows. Places left over get infinity and row -1."""
    if copies is None:
        _fill(found.sizes, found.distances, found.points, distances, rows)
        return
    counts = np.minimum(copies.counts(found.points), rows.shape[1])
    points_before = np.append(0, np.cumsum(found.sizes))
    sizes = np.diff(np.append(0, np.cumsum(counts)).take(points_before))
    # Only the rows of points that tie can be out of order, so each tie gets a number to sort by.
    starts_tie = np.ones(len(counts) + 1, bool)
    np.not_equal(found.distances[1:], found.distances[:-1], out=starts_tie[1:-1])
    starts_tie[points_before] = True
    row_bits = len(copies.rows).bit_length()
    for span in spans_by_size(sizes, _COPIES_AT_ONCE):
        listed = slice(points_before[span.start], points_before[span.stop])
        places = runs(copies.starts.take(found.points[listed]), counts[listed])
        copied = copies.rows.take(places)
        if not starts_tie[listed].all():
            keys = np.repeat(np.cumsum(starts_tie[listed]) << row_bits, counts[listed]) | copied
            keys.sort()
            copied = keys & ((1 << row_bits) - 1)
        to_copies = np.repeat(found.distances[listed], counts[listed])
        _fill(sizes[span], to_copies, copied, distances[span], rows[span])


def _fill(
    sizes: Integers, distances: Floats, rows: Integers, to_distances: Floats, to_rows: Integers
) -> None:
    """Copies the start of each query's run into its row of two [Q, k] tables."""
    k = to_rows.shape[1]
    if (sizes == k).all():
        to_distances[:], to_rows[:] = distances.reshape(-1, k), rows.reshape(-1, k)
        return
    if (sizes >= k).all():
        at = (np.cumsum(sizes) - sizes)[:, None] + np.arange(k)
        to_distances[:], to_rows[:] = distances.take(at), rows.take(at)
        return
    filled = np.arange(k) < sizes[:, None]
    at = runs(np.cumsum(sizes) - sizes, np.minimum(sizes, k))
    to_distances[:], to_rows[:] = np.inf, -1
    to_distances[filled], to_rows[filled] = distances.take(at), rows.take(at)


def _sort(owners: Integers, distances: Floats, rows: Integers) -> None:
    """Orders each owner's pairs by distance, then row, in place. Most arrive in that order."""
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
