"""Who votes at each point of a shard: its rows one by one, or their sums.

A point is a distinct row. Where thousands of rows share one, adding them up once is what makes
sharing ties cost no more than ignoring them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnscore.encoding.scaling import Floats
from knnscore.reference.rows import Integers
from knnscore.storage.arrays import Arrays
from knnscore_kernels.nearest import Copies

# Sums pay once the average row shares its point with this many, or any row with very many.
_USUAL_CROWD, _LARGEST_CROWD = 2, 256
# One sum takes only terms within 2**8 of each other, so that taking one back loses no digits.
_EXPONENTS_A_SUM = 8


@dataclass(frozen=True)
class ShardVoters:
    """Point p has the voters `order[starts[p] : starts[p + 1]]`. None stands for 0, 1, 2, ...

    A voter stands for `counts` rows, with that total of `weights` and that mean of `targets`; both
    are 1 where they are None. `of_row` gives each row's voter.
    """

    targets: NDArray[Any]
    weights: Floats | None = None
    counts: NDArray[Any] | None = None
    starts: NDArray[Any] | None = None
    order: NDArray[Any] | None = None
    of_row: NDArray[Any] | None = None

    def span(self, points: Integers) -> tuple[Integers, Integers]:
        """Where each point's voters begin in the order, and how many there are."""
        if self.starts is None:
            return points, np.ones(len(points), np.int64)
        first = self.starts.take(points).astype(np.int64)
        return first, self.starts[1:].take(points) - first

    def as_arrays(self) -> Arrays:
        return {f"sum_{name}": array for name, array in vars(self).items() if array is not None}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "ShardVoters | None":
        own = {name[4:]: array for name, array in arrays.items() if name.startswith("sum_")}
        return cls(**own) if own else None


def summed(targets: NDArray[Any], weights: Floats | None, copies: Copies) -> ShardVoters | None:
    """The sums of the rows at each point, class by class. None if they would not pay."""
    crowds = np.diff(copies.starts).astype(np.int64)
    if np.square(crowds).sum() < _USUAL_CROWD * len(targets) and crowds.max() < _LARGEST_CROWD:
        return None
    is_amount = targets.dtype.kind == "f"
    masses = np.ones(len(targets)) if weights is None else weights
    points = np.empty(len(targets), np.int64)
    points[copies.rows] = np.repeat(np.arange(len(crowds)), crowds)
    kinds = (
        (_size_class(targets * masses) * 4 + np.sign(targets).astype(int) + 1)
        if is_amount
        else targets
    )
    keys = (points << 20 | kinds) << 10 | _size_class(masses)
    distinct, of_row, counts = np.unique(keys, return_inverse=True, return_counts=True)
    totals = np.asarray(np.bincount(of_row, masses), np.float64)
    if is_amount:
        # From the least, so that equal targets have just that mean.
        means = np.full(len(distinct), np.inf)
        np.minimum.at(means, of_row, targets)
        means += np.bincount(of_row, (targets - means[of_row]) * masses) / totals
    else:
        means = (distinct >> 10 & (1 << 20) - 1).astype(targets.dtype)
    starts = np.searchsorted(distinct >> 30, np.arange(len(crowds) + 1))
    return ShardVoters(
        means,
        totals,
        counts.astype(np.int32),
        starts.astype(np.int32),
        None,
        of_row.astype(np.int32),
    )


def _size_class(values: Floats) -> Integers:
    """From 0 to 511."""
    return np.frexp(values)[1].astype(np.int64) // _EXPONENTS_A_SUM + 256
