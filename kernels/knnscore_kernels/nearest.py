"""What a search finds. Imports no TensorFlow.

A point is a distinct reference row. Points are numbered in order of first appearance.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from knnscore_kernels.arrays import Flags, Floats, Integers, runs


class Nearest(NamedTuple):
    """For each of Q queries, the points that are no farther than its k-th nearest row."""

    counts: Integers  # [Q]: how many such points there are.
    sizes: Integers  # [Q]: how many of them are listed.
    distances: Floats  # [sizes.sum()]: query by query; nearest first, then by point.
    points: Integers  # [sizes.sum()]


class Candidates(NamedTuple):
    """A run of points for each query. It holds all the query's neighbours, unless that is lost."""

    sizes: Integers  # [Q]
    points: Integers  # [sizes.sum()]
    lost: Flags  # [Q]: the shortlist was too short, so the run is empty.


class Copies(NamedTuple):
    """Point p stands for the reference rows `rows[starts[p] : starts[p + 1]]`, which ascend."""

    rows: Integers  # [N]
    starts: Integers  # [points + 1]

    def counts(self, points: Integers) -> Integers:
        """How many rows each of the points stands for."""
        return np.subtract(self.starts[1:].take(points), self.starts.take(points), dtype=np.int64)


def joined(parts: Sequence[Nearest]) -> Nearest:
    """The queries of all the parts, in turn."""
    if len(parts) == 1:
        return parts[0]
    none = np.empty(0, np.int64)
    return Nearest(
        *map(np.concatenate, zip(Nearest(none, none, np.empty(0), none), *parts, strict=True))
    )


def taken(found: Nearest, queries: Integers) -> Nearest:
    """The answers of the numbered queries, in that order."""
    sizes = found.sizes.take(queries)
    at = runs((np.cumsum(found.sizes) - found.sizes).take(queries), sizes)
    return Nearest(
        found.counts.take(queries), sizes, found.distances.take(at), found.points.take(at)
    )
