"""Finds the rows that count for each query, under every rule on who may be a neighbour."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

import knnscore_kernels
from knnscore.job import Settings
from knnscore.model.reference import Reference
from knnscore.model.rules import Allowed, Integers, Rules
from knnscore_kernels.contract import MAX_K, MetricName

Floats = NDArray[np.float64]

_PLACES_AT_ONCE = 1 << 21
_WIDENING = 4


@dataclass(frozen=True)
class Neighbors:
    """The neighbours of some `queries`, as [queries, places] arrays, nearest first.

    `shares` is 1 for a neighbour, less for one that shares the last places, and 0 for an unused
    place, whose row means nothing. Unused places come last.
    """

    queries: Integers
    distances: Floats
    rows: Integers
    shares: Floats

    def of(self, chosen: NDArray[np.bool_]) -> "Neighbors":
        if chosen.all():
            return self
        return Neighbors(*(array[chosen] for array in vars(self).values()))

    def narrowed(self, settings: Settings) -> "Neighbors":
        """The shares that these settings give, which must ask for no more rows than are here."""
        distances, k, reach = self.distances, settings.k, _reach(self.distances, settings)
        if settings.ties == "earlier":
            shares = (distances[:, :k] <= reach).astype(np.float64)
            return Neighbors(self.queries, distances[:, :k], self.rows[:, :k], shares)
        nearer, tied = distances < reach, distances == reach
        places_left = k - nearer.sum(axis=1, keepdims=True)
        each = np.minimum(places_left / np.maximum(tied.sum(axis=1, keepdims=True), 1), 1)
        return Neighbors(self.queries, distances, self.rows, nearer + tied * each)

    def answered(self) -> "Neighbors":
        """Without the queries that have no neighbour."""
        return self.of(self.shares[:, 0] > 0)


class Finder:
    """The index of a reference, with the rules that restrict it."""

    def __init__(self, reference: Reference, metric: MetricName) -> None:
        self.rules = Rules(reference.table)
        self._count = reference.fit.rows
        self._index = knnscore_kernels.Index(
            reference.points,
            metric=metric,
            categories=reference.fit.scaling.mismatches,
            ranks=self.rules.ranks,
            groups=self.rules.groups,
            copy=False,
        )

    def find(self, points: Floats, allowed: Allowed, settings: Settings) -> Iterator[Neighbors]:
        """Yields each query once, in pieces of bounded size and in no set order.

        A query that meets its own rows or a tie is searched again, wider, until it is past them.
        """
        width = settings.k + (allowed.own is not None) + (settings.ties == "share")
        waiting = np.arange(len(points))
        while len(waiting):
            width = min(width, self._count)
            step, unsettled = max(1, _PLACES_AT_ONCE // width), []
            for start in range(0, len(waiting), step):
                queries = waiting[start : start + step]
                batch = points if len(queries) == len(points) else points[queries]
                found, settled = self._search(queries, batch, allowed.of(queries), width, settings)
                unsettled.append(queries[~settled])
                if settled.any():
                    yield found.of(settled)
            waiting, width = np.concatenate(unsettled), width * _WIDENING

    def left_out(
        self, reference: Reference, most: int | None, settings: Settings
    ) -> Iterator[Neighbors]:
        """The neighbours of the reference's own rows, or of a sample that every worker draws alike.

        Each leaves itself out. Those that have no neighbour are dropped.
        """
        rows = np.random.default_rng(0).choice(
            self._count, min(self._count, most or self._count), replace=False
        )
        allowed = self.rules.allowed(reference.table.take(rows)).without(rows)
        for found in self.find(reference.points[rows], allowed, settings):
            yield replace(found, queries=rows[found.queries]).answered()

    def _search(
        self, queries: Integers, points: Floats, allowed: Allowed, width: int, settings: Settings
    ) -> tuple[Neighbors, NDArray[np.bool_]]:
        """The neighbours among the `width` nearest, and whether no farther row could be one."""
        search = self._index.search if width <= MAX_K else self._index.scan
        distances, rows = search(points, width, within=allowed.within)
        if not settings.counts_neighbors and allowed.own is None:
            return Neighbors(queries, distances, rows, np.ones(rows.shape)), np.ones(
                len(rows), bool
            )
        # No row that was left out is nearer than this.
        horizon = distances[:, -1].copy() if width < self._count else np.full(len(rows), np.inf)
        if allowed.own is not None:
            owners = rows if self.rules.owners is None else self.rules.owners[rows]
            own = owners == allowed.own[:, None]
            hit = np.flatnonzero(own.any(axis=1))
            distances[own] = np.inf
            order = np.argsort(own[hit], axis=1, kind="stable")
            for array in (distances, rows):
                array[hit] = np.take_along_axis(array[hit], order, axis=1)
        found = Neighbors(queries, distances, rows, distances).narrowed(settings)
        reach = _reach(distances, settings)[:, 0]
        if settings.ties == "earlier":
            return found, (found.shares[:, -1] > 0) | (horizon > reach)
        return found, horizon > reach


def _reach(distances: Floats, settings: Settings) -> Floats:
    """The greatest distance that counts for each query, as [queries, 1]. It is finite."""
    limit = np.finfo(float).max if settings.max_distance is None else settings.max_distance
    reach: Floats = np.minimum(distances[:, settings.k - 1 : settings.k], limit)
    return reach
