"""From the points that a search found to the rows, or the sums of rows, that vote."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knnscore.encoding.scaling import Floats
from knnscore.job import ScoringSettings
from knnscore.reference.fitted import Reference
from knnscore.reference.rows import Integers
from knnscore.reference.shard import Shard
from knnscore.reference.voters import ShardVoters
from knnscore.search.neighbors import KEY_BITS, Neighbors, level_starts, order_of_ties
from knnscore_kernels.arrays import runs, spans

_PLACES_AT_ONCE = 1 << 18
_UNUSED = 1 << 30


class Listed(NamedTuple):
    """For each query, `sizes` rows by their handles: nearest first, and then the earlier."""

    sizes: Integers
    distances: Floats
    rows: Integers


def first_rows(reference: Reference, found: Neighbors, k: int) -> Listed:
    """At most k rows for each query."""
    sizes, distances, rows = found.sizes, found.distances, found.points
    if reference.has_copies:
        first, counts = reference.gather(
            found.points, lambda shard, points: shard.rows.span(points)
        )
        own = np.bincount(found.excluded.owners, minlength=len(found))
        counts = np.minimum(counts, np.repeat(k + own, found.sizes))
        slots = runs(first + reference.shard_part(found.points), counts)
        rows = reference.gather(slots, lambda shard, at: [shard.rows_in(at)])[0]
        rows = rows + reference.shard_part(slots)
        sizes, distances = found.totals(counts), np.repeat(distances, counts)
        if len(found.excluded.rows):
            owners = np.repeat(np.arange(len(found)), sizes)
            gone, _ = _places_of(found.excluded.owners, found.excluded.rows, owners, rows)
            sizes = sizes - np.bincount(owners.take(gone), minlength=len(found))
            distances, rows = np.delete(distances, gone), np.delete(rows, gone)
    if reference.has_copies or len(reference.shards) > 1:
        keys = reference.positions(rows) if len(reference.shards) > 1 else rows
        if (order := order_of_ties(sizes, distances, keys)) is not None:
            rows = rows.take(order)
    if sizes.max(initial=0) <= k:
        return Listed(sizes, distances, rows)
    at = runs(np.cumsum(sizes) - sizes, np.minimum(sizes, k))
    return Listed(np.minimum(sizes, k), distances.take(at), rows.take(at))


@dataclass(frozen=True)
class Voters:
    """The voters of the queries at `places`, as [queries, voters] arrays, nearest first.

    A voter has its rows' mean target and total weight; None stands for weights of 1. `nearer` and
    `tied` count the query's rows that are nearer than the voter, and just as near. They are None
    if each voter is one row and none is tied, or if that does not matter.
    """

    places: Integers
    distances: Floats
    targets: NDArray[Any]
    weights: Floats | None
    nearer: Floats | None = None
    tied: Floats | None = None

    def nearest(self, k: int) -> tuple[Floats, NDArray[Any], Floats]:
        """The distances, targets and weights that the nearest k rows give.

        Rows that tie for the last places share them equally. An unused place has no weight.
        """
        if self.nearer is None or self.tied is None:
            shares = np.ones_like(self.distances[:, :k])
        else:
            width = np.count_nonzero(self.nearer.min(axis=0) < k)
            shares = np.clip((k - self.nearer[:, :width]) / self.tied[:, :width], 0, 1)
        used = slice(None), slice(shares.shape[1])
        weights = shares if self.weights is None else shares * self.weights[used]
        return self.distances[used], self.targets[used], weights

    def by_column(self) -> "Voters":
        """Laid out so that the first few voters of all queries lie side by side."""
        arrays = (None if one is None else np.asfortranarray(one) for one in vars(self).values())
        return Voters(*arrays)  # type: ignore[arg-type]


def find_voters(
    reference: Reference, found: Neighbors, settings: ScoringSettings, *, any_k: bool = False
) -> Iterator[Voters]:
    """Yields each of some answered queries once, beside those with about as many voters.

    Unless they are for `any_k` up to the settings', they are for that one alone.
    """
    k, sums = settings.k, settings.aggregate == "mean"
    widths = np.minimum(found.row_counts, k)
    if settings.ties == "share":
        widths = found.sizes
        if reference.has_copies:
            spans_of = reference.gather(found.points, lambda shard, at: _of(shard, sums).span(at))
            widths = found.totals(spans_of[1])
    classes = np.frexp((widths - 1) // k)[1]
    for size in np.flatnonzero(np.bincount(classes)).tolist():
        alike = np.flatnonzero(classes == size)
        for span in spans(len(alike), _PLACES_AT_ONCE // (k << size)):
            places = alike[span]
            some = found.of(places)
            if settings.ties == "share":
                yield _sharing(reference, some, places, sums, None if any_k else k)
            else:
                yield _earliest(reference, some, places, k)


def _of(shard: Shard, sums: bool) -> ShardVoters:
    return shard.sums if sums else shard.rows


def _earliest(reference: Reference, found: Neighbors, places: Integers, k: int) -> Voters:
    sizes, distances, rows = first_rows(reference, found, k)
    table = _Table(sizes)
    targets, weights = _targets_and_weights(reference, rows)
    dense = table.of(distances), table.of(targets), None if weights is None else table.of(weights)
    if table.is_full:
        return Voters(places, *dense)
    nearer = table.of(runs(0 * sizes, sizes).astype(np.float64), _UNUSED)
    return Voters(places, *dense, nearer, np.ones(nearer.shape))


def _targets_and_weights(
    reference: Reference, rows: Integers
) -> tuple[NDArray[Any], Floats | None]:
    if reference.encoder.row_weight is None:
        return reference.targets(rows), None
    weights = reference.gather(rows, lambda shard, at: [np.take(shard.weights, at)])[0]  # type: ignore[arg-type]
    return reference.targets(rows), weights


def _sharing(
    reference: Reference, found: Neighbors, places: Integers, sums: bool, only_k: int | None
) -> Voters:
    weights: Floats | None
    if reference.has_copies:
        repeats, targets, weights = _at_points(reference, found, sums)
        table = _Table(found.totals(repeats))
    else:
        repeats, table = None, _Table(found.sizes)
        targets, weights = _targets_and_weights(reference, found.points)

    def of_points(values: Floats, fill: float) -> Floats:
        return table.of(values if repeats is None else np.repeat(values, repeats), fill)

    dense = (
        of_points(found.distances, 0),
        table.of(targets),
        None if weights is None else table.of(weights),
    )
    if table.is_full and only_k and (found.row_counts == only_k).all() and table.width <= only_k:
        return Voters(places, *dense)
    is_new = level_starts(found.sizes, found.distances)
    if table.is_full and not reference.has_copies and is_new.all():
        return Voters(places, *dense)
    counts = np.ones(len(is_new)) if found.counts is None else found.counts.astype(np.float64)
    before, firsts = np.concatenate([[0], np.cumsum(counts)]), np.flatnonzero(is_new)
    lengths, ends = np.diff(firsts, append=len(is_new)), before.take(np.append(firsts, len(is_new)))
    nearer = np.repeat(ends[:-1], lengths) - np.repeat(before.take(found.starts), found.sizes)
    tied = np.repeat(np.diff(ends), lengths)
    return Voters(places, *dense, of_points(nearer, _UNUSED), of_points(tied, 1))


def _at_points(
    reference: Reference, found: Neighbors, sums: bool
) -> tuple[Integers, NDArray[Any], Floats]:
    """How many voters each point has, and their targets and weights without the excluded rows."""

    def in_slots(shard: Shard, slots: Integers) -> list[NDArray[Any]]:
        voters = _of(shard, sums)
        at = slots if voters.order is None else voters.order.take(slots).astype(np.int64)
        weights = np.ones(len(at)) if voters.weights is None else voters.weights.take(at)
        counts = np.ones(len(at), np.int32) if voters.counts is None else voters.counts.take(at)
        return [at, voters.targets.take(at), weights, counts]

    def of_rows(shard: Shard, rows: Integers) -> list[Integers]:
        of_row = _of(shard, sums).of_row
        return [rows if of_row is None else of_row.take(rows).astype(np.int64)]

    first, repeats = reference.gather(found.points, lambda shard, at: _of(shard, sums).span(at))
    slots = runs(first + reference.shard_part(found.points), repeats)
    voters, targets, weights, counts = reference.gather(slots, in_slots)
    if not len(rows := found.excluded.rows):
        return repeats, targets, weights
    at, which = _places_of(
        found.excluded.owners,
        reference.gather(rows, of_rows)[0] + reference.shard_part(rows),
        np.repeat(found.owners, repeats),
        voters + reference.shard_part(slots),
    )
    own_targets, own_weights = _targets_and_weights(reference, rows.take(which))
    own_weights = np.ones(len(at)) if own_weights is None else own_weights
    at, of_own = np.unique(at, return_inverse=True)
    is_left = counts[at] > np.bincount(of_own)
    weights[at] = (weights[at] - np.bincount(of_own, own_weights)) * is_left
    if targets.dtype.kind == "f":
        pull = np.bincount(of_own, (own_targets - targets[at][of_own]) * own_weights)
        targets[at] -= pull / np.where(is_left, weights[at], np.inf)
    return repeats, targets, weights


def _places_of(
    owners: Integers, handles: Integers, among_owners: Integers, among_handles: Integers
) -> tuple[Integers, Integers]:
    """Where some pairs of a query and a handle stand among others, and which of them do."""
    concerned = np.zeros(max(owners.max(), among_owners.max(initial=0)) + 1, dtype=bool)
    concerned[owners] = True
    at = np.flatnonzero(concerned.take(among_owners))
    keys, wanted = (
        among_owners.take(at) << KEY_BITS | among_handles.take(at),
        owners << KEY_BITS | handles,
    )
    if not len(keys):
        return at, at
    order = np.argsort(keys, kind="stable")
    found = order.take(np.searchsorted(keys, wanted, sorter=order), mode="clip")
    which = np.flatnonzero(keys.take(found) == wanted)
    return at.take(found.take(which)), which


class _Table:
    """Lays lists of some sizes out as the rows of an array."""

    def __init__(self, sizes: Integers) -> None:
        self._rows, self.width = len(sizes), int(sizes.max())
        self.is_full = bool(sizes.min() == self.width)
        if not self.is_full:
            self._cells = runs(np.arange(len(sizes)) * self.width, sizes)

    def of(self, values: NDArray[Any], fill: float = 0) -> NDArray[Any]:
        if not self.is_full:
            cells = np.full(self._rows * self.width, fill, values.dtype)
            cells[self._cells], values = values, cells
        return values.reshape(self._rows, self.width)
