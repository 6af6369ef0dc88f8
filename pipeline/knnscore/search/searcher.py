"""Passes a batch of queries over the shards, keeping each query's nearest so far."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from knnscore.encoding.scaling import Floats
from knnscore.job import ScoringSettings
from knnscore.reference.fitted import Reference
from knnscore.reference.rows import Flags, Integers
from knnscore.search.eligibility import OwnRows, Queries
from knnscore.search.neighbors import Excluded, Neighbors
from knnscore_kernels.arrays import spans

_POINTS_AT_ONCE = 1 << 20
_QUERIES_AT_ONCE = 1 << 20
_ROOM_FOR_TIES = 32
_WIDENING = 8
# From this share of queries that have own rows, searching all one row further beats going back.
_OFTEN = 0.05


def find_neighbors(
    reference: Reference, queries: Queries, settings: ScoringSettings
) -> Iterator[Neighbors]:
    """Yields each query once, in pieces of bounded size and in no set order.

    A query gets every eligible point that is no farther than its k-th eligible row. One that meets
    more of its own rows or more ties than there was room for is searched again, wider.
    """
    waiting, spare, room = np.arange(len(queries)), 0, settings.k + _ROOM_FOR_TIES
    step = _QUERIES_AT_ONCE
    while len(waiting):
        unsettled, ties, needs_spare = [], [np.array([room])], False
        for span in spans(len(waiting), step):
            chosen = waiting[span]
            search = _Search(reference, queries.take(chosen), settings, spare, room)
            found = replace(search.run(), queries=chosen)
            again = search.short | (search.crowds > 0)
            ties.append(search.crowds[search.crowds > 0])
            needs_spare |= bool(search.short.any())
            unsettled.append(chosen[again])
            if not again.all():
                yield found.of(np.flatnonzero(~again))
        waiting = np.concatenate(unsettled)
        spare = max(spare, 1) * _WIDENING if needs_spare else spare
        room = max(2 * room, settings.k + spare, int(np.median(np.concatenate(ties))))
        step = _POINTS_AT_ONCE // room


class _Search:
    """One pass. It looks `spare` rows past the k-th, and takes `room` points from a shard.

    Afterwards, `short` marks the queries whose own rows took more than the spare places, and
    `crowds` has the room that a query needed, where that was more than it had.
    """

    def __init__(
        self,
        reference: Reference,
        queries: Queries,
        settings: ScoringSettings,
        spare: int,
        room: int,
    ) -> None:
        self._reference, self._queries, self._settings = reference, queries, settings
        self._spare, self._room = spare, max(room, _POINTS_AT_ONCE // len(queries))
        self.short: Flags = np.zeros(len(queries), dtype=bool)
        self.crowds = np.zeros(len(queries), np.int64)
        self._looked_further = False

    def run(self) -> Neighbors:
        shards, everyone = self._reference.shards, np.arange(len(self._queries))
        k, limit = self._settings.k, self._settings.max_distance
        reach = np.full(len(everyone), np.inf if limit is None else limit)
        if len(shards) == 1:
            found = self._in_shard(0, everyone, None if limit is None else reach)
            if not self._looked_further and not len(found.excluded.rows):
                return found
        else:
            parts = [Neighbors.none(everyone[:0])]
            for number, wanted in self._visits(reach):
                parts.append(part := self._in_shard(number, wanted, reach.take(wanted)))
                reach[wanted] = np.minimum(reach.take(wanted), part.reach(k))
            found = Neighbors.merge(parts, reach)
        return found.within(np.minimum(reach, found.reach(k)))

    def _visits(self, reach: Floats) -> Iterator[tuple[int, Integers]]:
        """Each query's nearest shard first, and then those that are still within its `reach`."""
        shards = self._reference.shards
        homes, by_dimension = np.zeros(len(reach), np.int32), self._queries.points.T
        if any(shard.bounded_in for shard in shards):
            by_dimension, least = np.ascontiguousarray(by_dimension), np.full(len(reach), np.inf)
            for number, shard in enumerate(shards):
                if shard.bounded_in:
                    distances = shard.least_distances(by_dimension)
                    np.copyto(homes, number, where=distances < least)
                    np.minimum(least, distances, out=least)
        for number in np.flatnonzero(np.bincount(homes)).tolist():
            yield number, np.flatnonzero(homes == number)
        # Backwards, since the shards that were used last are the likeliest to be in memory still.
        for number in reversed(range(len(shards))):
            is_near = shards[number].least_distances(by_dimension) <= reach
            if len(wanted := np.flatnonzero(is_near & (homes != number))):
                yield number, wanted

    def _in_shard(self, number: int, wanted: Integers, reach: Floats | None) -> Neighbors:
        """What the `wanted` queries find in one shard."""
        shard, queries, k = (
            self._reference.shards[number],
            self._queries.take(wanted),
            self._settings.k,
        )
        own = OwnRows(shard, number, queries)
        self._looked_further = bool(self._spare or own.any.mean() > _OFTEN)
        asked = k + max(self._spare, self._looked_further)
        within = shard.ranks.within(queries.conditions) if shard.ranks else None
        nearest = shard.index.nearest(
            queries.points, asked, within, most=max(self._room, asked), reach=reach
        )
        if self._settings.ties == "share" and (crowded := nearest.counts > nearest.sizes).any():
            np.maximum.at(self.crowds, wanted[crowded], nearest.counts[crowded])
        points = nearest.points.astype(np.int64, copy=False)
        counts = shard.rows.span(points)[1] if shard.has_copies else None
        found = Neighbors(
            wanted, nearest.sizes, nearest.distances, Reference.handles(number, points), counts
        )
        if not own.any.any():
            return found
        pairs, rows = own.at(found.owners, points)
        owners = found.owners.take(pairs)
        left = found.row_counts - np.bincount(owners, minlength=len(found))
        self.short[wanted] |= (found.row_counts >= asked) & (left < k)
        counts = (1 if counts is None else counts) - np.bincount(pairs, minlength=len(points))
        excluded = Excluded(owners, found.distances.take(pairs), Reference.handles(number, rows))
        found = replace(found, counts=counts, excluded=excluded).within(np.full(len(found), np.inf))
        return found if shard.has_copies else replace(found, counts=None)
