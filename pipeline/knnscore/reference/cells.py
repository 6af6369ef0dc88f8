"""Cuts the space of a narrow reference into cells of equally many rows, one for each shard.

A query then finds its neighbours in its own cell and perhaps a few beside it, and the other shards
are never searched. With many dimensions every cell is near, so a wide reference is not cut so.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnscore.encoding.encoder import Encoder
from knnscore.reference.rows import EncodedReference, Integers

_WIDEST = 32
# Shards whose sizes are within a few percent of each other share one compiled search.
_ROWS_A_CELL, _VALUES_SAMPLED = 1 << 15, 1 << 24
_ROWS_TO_CHOOSE_A_DIMENSION = 2048


def suits_cells(encoder: Encoder) -> bool:
    has_numbers = not encoder.scaling.is_category.all()
    return encoder.width <= _WIDEST and encoder.metric != "cosine" and has_numbers


@dataclass(frozen=True)
class Cells:
    """One cell, or two sets of them: a row is `above` if its value there passes the threshold."""

    count: int = 1
    dimension: int = 0
    threshold: float = 0
    below: "Cells | None" = None
    above: "Cells | None" = None

    @classmethod
    def fit(cls, rows: EncodedReference, encoder: Encoder, count: int) -> "Cells":
        size = min(count * _ROWS_A_CELL, _VALUES_SAMPLED // encoder.width)
        step = -(-len(rows) // size)
        blocks = rows.values(lambda some: some.points)
        sample = np.concatenate([block[::step].T.astype(np.float32) for block in blocks], axis=1)
        _, spread, weight = encoder.scaling.terms()
        scales = np.where(encoder.scaling.is_category, 0, weight / spread)
        return cls._split(sample, np.arange(sample.shape[1]), scales, count)

    @classmethod
    def _split(
        cls, sample: NDArray[Any], members: Integers, scales: NDArray[Any], count: int
    ) -> "Cells":
        """Along the dimension in which the [dimensions, rows] sample's `members` spread widest."""
        if count == 1 or not len(members):
            return cls()
        some = sample[:, members[:: len(members) // _ROWS_TO_CHOOSE_A_DIMENSION + 1]]
        low, high = np.percentile(np.nan_to_num(some).astype(np.float64), [10, 90], axis=1)
        if not (spreads := (high - low) * scales).any():
            return cls()
        values = sample[dimension := int(spreads.argmax())].take(members)
        rank = len(members) * (count // 2) // count
        threshold = float(np.nan_to_num(np.partition(values, rank)[rank]))
        is_above = values > threshold
        below = cls._split(sample, members[~is_above], scales, count // 2)
        above = cls._split(sample, members[is_above], scales, count - count // 2)
        return cls(below.count + above.count, dimension, threshold, below, above)

    def divide(self, points: NDArray[Any], members: Integers) -> list[tuple[Integers, set[int]]]:
        """Each cell's `members` among the unscaled points, and the dimensions that bound it."""
        if self.below is None or self.above is None:
            return [(members, set())]
        is_above = points[members, self.dimension] > np.float64(self.threshold)
        cells = self.below.divide(points, members[~is_above]) + self.above.divide(
            points, members[is_above]
        )
        return [(rows, dimensions | {self.dimension}) for rows, dimensions in cells]
