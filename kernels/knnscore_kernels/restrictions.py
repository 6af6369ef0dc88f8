"""Two things that change what "nearest" means: columns of categories, and ranges of rank."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from knnscore_kernels.arrays import Array, Floats, Integers, runs, sample
from knnscore_kernels.contract import MAX_CODE

# How much, beside the widest column, time counts in choosing where to split a box.
_TIME_SPREAD = 1.0


class Categories:
    """Columns of whole codes, each of which adds its weight to a distance if the codes differ.

    Codes are set twice their weight apart, and every gap is cut down to its column's cap. A
    capped gap still grows with the gap itself, so boxes bound it just as they bound any other.
    """

    def __init__(self, weights: Mapping[int, float], columns: int) -> None:
        self.caps = np.full(columns, np.inf)
        self._columns = list(weights)
        self.caps[self._columns] = list(weights.values())
        if not all(0 <= weight < 1e150 for weight in weights.values()):
            raise ValueError("a category's weight must be from 0 to 1e150")

    def set_apart(self, rows: Floats) -> None:
        """Turns the codes of [N, D] rows, in place, into coordinates."""
        codes = rows[:, self._columns]
        if (np.abs(codes) > MAX_CODE).any() or (np.rint(codes) != codes).any():
            raise ValueError(f"a category's codes must be whole numbers within {MAX_CODE}")
        rows[:, self._columns] = codes * (2 * self.caps[self._columns])


class Ranks:
    """A rank for each distinct row, by which a query may restrict its neighbours to a range.

    `groups` numbers runs of ranks that ranges stay within. It affects speed alone.
    """

    def __init__(self, ranks: Integers, groups: Integers) -> None:
        self.of_rows, self.groups = ranks, groups
        self._order = np.argsort(ranks, kind="stable")
        self._sorted = ranks[self._order]

    def usual_group_size(self) -> float:
        """How many distinct rows share a group with the average one."""
        return float(np.bincount(self.groups)[self.groups].mean())

    def sizes(self, within: Integers) -> Integers:
        """How many points each of [Q, 2] ranges holds."""
        sizes: Integers = np.diff(np.searchsorted(self._sorted, within))[:, 0]
        return sizes

    def members(self, within: Integers) -> Integers:
        """The points in each of [Q, 2] ranges, one range after another."""
        low, high = np.searchsorted(self._sorted, within).T
        return self._order.take(runs(low, high - low))

    def guide(self, points: Array) -> Array:
        """[N, D] points with columns added, so that boxes part the groups, and early from late."""
        spreads = sample(points, 1024).std(axis=0, dtype=np.float64)
        widest, spread = points[:, spreads.argmax()], spreads.max() or 1.0
        sizes = np.bincount(self.groups)
        earlier = (
            np.searchsorted(self._sorted, self.of_rows) - (np.cumsum(sizes) - sizes)[self.groups]
        )
        lateness = earlier / sizes[self.groups] * spread * _TIME_SPREAD
        # A split that falls inside a group then still parts it in space.
        apart = self.groups * (1000 * spread) + np.clip(widest, -100 * spread, 100 * spread)
        return np.column_stack([points, lateness, apart if len(sizes) > 1 else 0 * apart])


@dataclass(frozen=True)
class Restrictions:
    """What a filter must know beside the rows. Most references have neither."""

    caps: Floats | None = None
    ranks: Ranks | None = None
