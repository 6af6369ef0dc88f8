"""The plain filter: NumPy scores every pair, which for a small search is sooner than compiling.

docs/kernel.md derives the bounds.
"""

import math
from collections import Counter

import numpy as np

from knnscore_kernels.arrays import (
    Array,
    Floats,
    Integers,
    padded,
    product,
    round_up,
    spans,
    stack_height,
)
from knnscore_kernels.boxes import Boxes
from knnscore_kernels.contents import Contents
from knnscore_kernels.frame import ROUNDING_64
from knnscore_kernels.nearest import Candidates

_BUDGET_SECONDS = 0.25  # About half of what compiling a search takes.
_MOST_VALUES = 1 << 22
_QUERIES_A_PRODUCT = 32
_CACHED_PAIRS = 1 << 16
_PAIRS_AT_ONCE = 1 << 20
_GROUP = 16

_spent: Counter[object] = Counter()  # Milliseconds, for each kind of compiled search put off.


def is_sooner(contents: Contents, queries: int) -> bool:
    """Whether to search plainly. It stops for good once that has cost about as much as compiling.

    Indexes that would share a compilation share that budget.
    """
    (rows, columns), arranged = contents.points.shape, contents.arranged
    if rows * columns > _MOST_VALUES:
        return False
    searched = arranged.levels[-1] if isinstance(arranged, Boxes) else arranged.full.codes
    kind = (arranged.frame.norm, searched.shape, contents.ranks is None)
    a_pair = 0.8 + 0.05 * columns if _multiplies(contents) else 0.3 * (columns + 2)
    nanoseconds = rows * (queries * a_pair + 20 + 5 * columns)
    _spent[kind] += math.ceil(nanoseconds / 1e6)
    return _spent[kind] <= 1000 * _BUDGET_SECONDS


def _multiplies(contents: Contents) -> bool:
    return contents.metric.norm.power == 2 and contents.points.caps is None


class Plain:
    """Shortlists points without TensorFlow. It holds a copy of them, so it lasts for one search."""

    def __init__(self, contents: Contents) -> None:
        self._frame, self._count = contents.arranged.frame, len(contents.points)
        self._ranks = None if contents.ranks is None else contents.ranks.of_points[:, None]
        self._multiplies = _multiplies(contents)
        placed = self._frame.coordinates(contents.points)
        self._room = round_up(self._count, _GROUP * stack_height(placed.shape[1] + 2))
        self._points = padded(_with_squares(placed) if self._multiplies else placed, self._room)
        if not self._multiplies:
            self._points = np.asfortranarray(self._points)

    def queries_at_once(self, places: int) -> int:
        return max(min(_PAIRS_AT_ONCE // places, _PAIRS_AT_ONCE // self._points.shape[1]), 1)

    def shortlist(
        self, queries: Floats, k: int, places: int, within: Integers | None, reach: Floats
    ) -> Candidates:
        frame, norm = self._frame, self._frame.norm
        placed, errors = frame.place(queries)
        slack = _product_error(queries.shape[1]) if self._multiplies else 0
        stretch = 1 + 3 * (frame.relative_error + slack)
        margins = 3 * errors * (1 + slack / frame.placing_error)
        # The k-th least of the groups' least scores is no less than the k-th least of all.
        depth = _GROUP if self._count >= 8 * _GROUP * k else 1
        step = _QUERIES_A_PRODUCT if self._multiplies else _CACHED_PAIRS // self._room
        sizes, runs = np.empty(len(queries), np.int64), []
        for span in spans(len(queries), min(step, _PAIRS_AT_ONCE // self._room)):
            scores = self._scores(placed[span], None if within is None else within[span])
            scores = scores.reshape(depth, -1, scores.shape[1])
            least = np.ascontiguousarray(scores.min(axis=0).T)
            kth = norm.root(np.maximum(np.partition(least, k - 1)[:, k - 1], 0, dtype=np.float64))
            ceilings = norm.term(
                np.minimum(kth, reach[span] * frame.scale) * stretch + margins[span]
            )
            owners, groups = np.divmod(np.flatnonzero(least < ceilings[:, None]), least.shape[1])
            pairs, levels = np.nonzero((scores[:, groups, owners] < ceilings[owners]).T)
            owners, points = owners[pairs], levels * least.shape[1] + groups[pairs]
            sizes[span] = np.bincount(owners, minlength=len(least))
            runs.append(points[sizes[span][owners] < places])
        return Candidates(np.where(sizes < places, sizes, 0), np.concatenate(runs), sizes >= places)

    def _scores(self, queries: Array, within: Integers | None) -> Array:
        """[points and padding, Q], and infinite where a query may not have the point."""
        if self._multiplies:
            factors = _with_squares(queries)
            factors[:, :-2] *= -2
            factors[:, -2:] = factors[:, :-3:-1]
            scores = product(self._points, factors.T)
        else:
            scores = self._summed_gaps(queries).T
        scores[self._count :] = np.inf
        if within is not None and self._ranks is not None:
            barred = (self._ranks < within[:, 0]) | (within[:, 1] <= self._ranks)
            np.copyto(scores[: self._count], np.inf, where=barred)
        return scores

    def _summed_gaps(self, queries: Array) -> Array:
        norm, caps = self._frame.norm, self._frame.caps
        scores, gaps = np.zeros((2, len(queries), self._room), queries.dtype)
        for column, values in enumerate(self._points.T):
            np.subtract(values, queries[:, column, None], out=gaps)
            if caps is not None and caps[column] < np.inf:
                np.clip(gaps, -caps[column], caps[column], out=gaps)
            scores += (np.abs if norm.power == 1 else np.square)(gaps, out=gaps)
        summed: Array = scores
        return summed


def _with_squares(rows: Array) -> Floats:
    """[N, D] rows in float64, each followed by its squared length and by 1."""
    wide = np.ones((len(rows), rows.shape[1] + 2))
    wide[:, :-2] = rows
    wide[:, -2] = np.einsum("ij,ij->i", wide[:, :-2], wide[:, :-2])
    return wide


def _product_error(columns: int) -> float:
    """How far a distance found by products may be off, as a share of the two rows' lengths."""
    return 2 * math.sqrt(2 * (columns + 4) * ROUNDING_64)
