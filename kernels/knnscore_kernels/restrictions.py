"""Two things that change what "nearest" means: columns of categories, and ranges of rank."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from knnscore_kernels.arrays import Array, Floats, Integers, as_row_numbers, runs, sample
from knnscore_kernels.contract import MAX_CODE

# How much, beside the widest column, time counts in choosing where to split a box.
_TIME_SPREAD = 1.0


def category_caps(weights: Mapping[int, float], columns: int) -> Floats:
    """The largest gap in each column: a category's weight, and infinity for a number."""
    if not all(0 <= weight < 1e150 for weight in weights.values()):
        raise ValueError("a category's weight must be from 0 to 1e150")
    caps = np.full(columns, np.inf)
    caps[list(weights)] = list(weights.values())
    return caps


def check_codes(rows: Floats, caps: Floats) -> None:
    codes = rows[:, np.isfinite(caps)]
    if (np.abs(codes) > MAX_CODE).any() or (np.rint(codes) != codes).any():
        raise ValueError(f"a category's codes must be whole numbers within {MAX_CODE}")


def set_apart(rows: Floats, caps: Floats) -> None:
    """Turns the codes of [N, D] rows, in place, into coordinates.

    Codes are set twice their weight apart, and every gap is cut down to its column's cap. A
    capped gap still grows with the gap itself, so boxes bound it just as they bound any other.
    """
    rows *= np.where(np.isinf(caps), 1, 2 * caps)


@dataclass(frozen=True)
class Ranks:
    """An int32 rank for each point, by which a query may restrict its neighbours to a range."""

    of_points: Array
    order: Integers  # The points by rank.
    group_starts: Integers  # Where in that order each group begins. Groups affect speed alone.

    @classmethod
    def of(cls, ranks: Integers, groups: Integers) -> Self:
        """`groups` numbers runs of ranks that ranges stay within."""
        order = np.argsort(ranks, kind="stable")
        starts = np.flatnonzero(np.diff(np.maximum.accumulate(groups.take(order)), prepend=-1))
        return cls(ranks.astype(np.int32), as_row_numbers(order), as_row_numbers(starts))

    def group_sizes(self) -> Integers:
        return np.diff(self.group_starts, append=len(self.order)).astype(np.int64)

    def groups(self) -> Integers:
        """The number of each point's group, from 0 up."""
        groups = np.empty(len(self.order), np.int64)
        groups[self.order] = np.repeat(np.arange(len(self.group_starts)), self.group_sizes())
        return groups

    def spans(self, within: Integers) -> tuple[Integers, Integers]:
        """Where each of [Q, 2] ranges starts in `order`, and how many points it holds."""
        # NumPy's own search through an order would first copy that order as int64.
        before = np.zeros(within.shape, np.int64)
        for bit in reversed(range(len(self.order).bit_length())):
            tried = np.minimum(before + (1 << bit), len(self.order))
            before = np.where(
                self.of_points.take(self.order.take(tried - 1)) < within, tried, before
            )
        return before[:, 0], before[:, 1] - before[:, 0]

    def members(self, starts: Integers, sizes: Integers) -> Integers:
        """The points in each of those spans, one span after another."""
        return self.order.take(runs(starts, sizes)).astype(np.int64)

    def guide(self, placed: Array) -> Floats:
        """Two more columns for [N, D] points, by which boxes part groups, and early from late."""
        spreads = sample(placed, 1024).std(axis=0, dtype=np.float64)
        widest, spread = placed[:, spreads.argmax()], spreads.max() or 1.0
        groups, sizes = self.groups(), self.group_sizes()
        by_rank = self.of_points.take(self.order)
        earlier = np.empty(len(placed), np.int64)
        earlier[self.order] = np.searchsorted(by_rank, by_rank)
        earlier -= self.group_starts[groups]
        lateness = earlier / sizes[groups] * spread * _TIME_SPREAD
        # A split that falls inside a group then still parts it in space.
        apart = groups * (1000 * spread) + np.clip(widest, -100 * spread, 100 * spread)
        return np.column_stack([lateness, apart if len(sizes) > 1 else 0 * apart])
