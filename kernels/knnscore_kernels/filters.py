"""Passes each query down the filters until one settles it. The first search loads TensorFlow."""

import threading
from collections.abc import Iterator
from functools import cached_property
from typing import Protocol
from weakref import WeakKeyDictionary

import numpy as np

from knnscore_kernels.arrays import Flags, Floats, Integers, round_up, spans, spans_by_size
from knnscore_kernels.boxes import Boxes
from knnscore_kernels.contents import Contents
from knnscore_kernels.contract import MAX_K
from knnscore_kernels.nearest import Candidates, Nearest, joined, taken
from knnscore_kernels.plan import RARELY_PRUNES
from knnscore_kernels.ranking import Question, Ranking
from knnscore_kernels.shapes import LANES
from knnscore_kernels.small import is_sooner

_PAIRS_AT_ONCE = 1 << 19
_SCANS_A_TREE = 16  # Building a tree costs about as much as measuring every point this often.
_AFFORDABLE_BYTES = 256 << 20

# One float64 tree at most, so that they cannot pile up over many indexes.
_precise: "WeakKeyDictionary[Filters, Filter]" = WeakKeyDictionary()
_precise_lock = threading.Lock()


class Filter(Protocol):
    def queries_at_once(self, places: int) -> int:
        """The most queries that one call of `shortlist` takes."""

    def shortlist(
        self, queries: Floats, k: int, places: int, within: Integers | None, reach: Floats
    ) -> Candidates:
        """Candidates for those [Q, D] queries that have fewer than `places` points in reach.

        No point is wanted where the norm of its gaps from a query is past that query's `reach`.
        """


class Filters:
    """The filters over one reference. They differ in speed, never in answers."""

    def __init__(self, contents: Contents) -> None:
        self._points, self._ranks, self._metric = contents.points, contents.ranks, contents.metric
        self._ranking = Ranking(self._points, self._metric)
        self._contents = contents
        self._scans = 0

    def first(self, queries: int) -> Filter:
        """The filter to start a search of so many queries with."""
        from knnscore_kernels.compiled import Plain

        return Plain(self._contents) if is_sooner(self._contents, queries) else self._compiled

    @cached_property
    def _compiled(self) -> Filter:
        from knnscore_kernels.compiled import Sweep, Tree, find_accelerator

        if isinstance(arranged := self._contents.arranged, Boxes):
            return Tree(arranged)
        return Sweep(arranged, self._points, find_accelerator())

    def answer(self, question: Question, first: Filter) -> Nearest:
        """Those queries that no filter settles measure every point."""
        count, k = len(question.queries), min(question.k, len(self._points))
        unsettled = np.ones(count, bool)
        parts: list[Nearest] = []
        latest, answered = np.empty(count, np.int64), 0  # Each query's place among the parts.
        for attempt, places in self._attempts(first, k, unsettled):
            waiting = np.flatnonzero(unsettled)
            for span in spans(len(waiting), attempt.queries_at_once(places)):
                chosen = span if len(waiting) == count else waiting[span]
                found, unsettled[chosen] = self._try(attempt, places, k, question.about(chosen))
                latest[chosen] = np.arange(answered, answered + len(found.sizes))
                answered += len(found.sizes)
                parts.append(found)
            if not unsettled.any():
                break
        else:
            waiting = np.flatnonzero(unsettled)
            parts.append(self._answer_directly(question.about(waiting)))
            latest[waiting] = np.arange(answered, answered + len(waiting))
        return parts[0] if len(parts) == 1 else taken(joined(parts), latest)

    def _attempts(self, first: Filter, k: int, unsettled: Flags) -> Iterator[tuple[Filter, int]]:
        """Filters to try in turn, each with the places in its shortlists."""
        if k > MAX_K:
            return
        roomy = 2 * _snug(k) + 512
        yield first, _snug(k)
        yield first, roomy  # For many ties.
        if precise := self._precise_tree(int(unsettled.sum())):
            yield precise, roomy  # For gaps too fine for float32.

    def _try(
        self, attempt: Filter, places: int, k: int, question: Question
    ) -> tuple[Nearest, Flags]:
        """What one filter finds, and the queries for which that cannot be trusted."""
        reach = self._metric.lengths(question.reach)
        sizes, points, lost = attempt.shortlist(question.queries, k, places, question.within, reach)
        found, radii = self._ranking.among(question, sizes, points)
        # A distance that overflowed ties with points that the filter took to be farther. With
        # fewer than k candidates and no reach, though, it has left out no eligible point.
        return found, lost | ((radii == np.inf) & (sizes >= question.k))

    def _answer_directly(self, question: Question) -> Nearest:
        """Measures every point that each query may have."""
        if self._ranks is None or question.within is None:
            return self._ranking.among_all(question)
        (starts, sizes), parts = self._ranks.spans(question.within), []
        for span in spans_by_size(sizes, _PAIRS_AT_ONCE):
            members = self._ranks.members(starts[span], sizes[span])
            parts.append(self._ranking.among(question.about(span), sizes[span], members)[0])
        return joined(parts)

    def _precise_tree(self, waiting: int) -> Filter | None:
        """A float64 tree, if it is small enough, and once enough queries have lacked it."""
        count, columns = self._points.shape
        affordable = max(_AFFORDABLE_BYTES, self._points.table.nbytes)
        if columns > RARELY_PRUNES or count * columns * 8 > affordable:
            return None
        with _precise_lock:
            if self not in _precise:
                self._scans += waiting
                if self._scans < _SCANS_A_TREE:
                    return None
                from knnscore_kernels.compiled import Tree

                self._scans = 0
                _precise.clear()
                boxes = Boxes.over(self._points, self._metric.norm, "float64", self._ranks)
                _precise[self] = Tree(boxes)
            return _precise[self]


def batch_size(first: Filter, k: int) -> int:
    """The most queries that a filter settles in one call."""
    return first.queries_at_once(_snug(min(k, MAX_K)))


def _snug(k: int) -> int:
    return round_up(k + k // 8 + 8, LANES)
