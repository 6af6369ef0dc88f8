"""Puts features on one scale: `(x - offset) / spread * weight`, fitted on the reference alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from knnscore.metrics.statistic import SavedArray

Floats = NDArray[np.float64]

_VALUES_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Scaling:
    """Each array has one entry for each dimension: one a feature, or several for a vector.

    A constant dimension that is scaled has no spread, and becomes 0 in every row. A category's
    codes stay as they are; its weight is what a mismatch adds. `fill` stands in for gaps.
    """

    offset: SavedArray
    spread: SavedArray
    weight: SavedArray
    constant: SavedArray
    is_category: SavedArray
    fill: SavedArray | None

    @property
    def mismatches(self) -> dict[int, float]:
        """What each category's dimension adds to a distance when it differs."""
        weights = np.where(self.spread == 0, 0, self.weight)
        return {i: float(weights[i]) for i in np.flatnonzero(self.is_category).tolist()}

    @property
    def changes_values(self) -> bool:
        offset, spread, weight = self.terms()
        return bool(offset.any() or (spread != 1).any() or (weight != 1).any())

    def terms(self) -> tuple[Floats, Floats, Floats]:
        """The offset, spread and weight that are applied. No spread is 0."""
        flat = self.spread == 0
        weight = np.where(self.is_category, 1, np.where(flat, 0, self.weight))
        return self.offset, np.where(flat, 1, self.spread), weight

    def fill_gaps(self, values: Floats) -> None:
        """In [rows, dimensions] values, in place."""
        if self.fill is not None:
            np.copyto(values, self.fill, where=np.isnan(values))

    def apply(self, values: Floats) -> None:
        """Fills and scales [rows, dimensions] values in place. Nothing is clipped."""
        self.fill_gaps(values)
        offset, spread, weight = self.terms()
        with np.errstate(all="ignore"):
            if offset.any() or (spread != 1).any():
                values -= offset
                values /= spread
            if (weight != 1).any():
                values *= weight
                values[:, weight == 0] = 0


# Each of these takes a dimension's values in ascending order, so the rows' own cannot matter.


def median(ordered: Floats) -> float:
    return float(ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1].mean())


def commonest(ordered: Floats) -> float:
    """Of codes. Of equally common ones, the lowest."""
    edges = np.searchsorted(ordered, np.arange(ordered[-1] + 2))
    return float(np.diff(edges).argmax())


def _quantile(ordered: Floats, share: float) -> float:
    below, fraction = divmod(share * (len(ordered) - 1), 1)
    return float(np.quantile(ordered[int(below) : int(below) + 2], fraction))


def _standard(ordered: Floats) -> tuple[float, float]:
    blocks = [ordered[at : at + _VALUES_AT_ONCE] for at in range(0, len(ordered), _VALUES_AT_ONCE)]
    mean = math.fsum(block.sum() for block in blocks) / len(ordered)
    # A power of two changes no digit, and keeps the squares from overflowing or vanishing.
    exponent = math.frexp(ordered[-1] - ordered[0])[1]
    squares = math.fsum(np.square(np.ldexp(block - mean, -exponent)).sum() for block in blocks)
    return mean, math.ldexp(math.sqrt(squares / len(ordered)), exponent)


def _robust(ordered: Floats) -> tuple[float, float]:
    spread = _quantile(ordered, 0.75) - _quantile(ordered, 0.25)
    return median(ordered), spread or float(ordered[-1] - ordered[0])


# The offset and spread of the scalings that need more than the least and greatest value.
FROM_ALL_VALUES: dict[str, Callable[[Floats], tuple[float, float]]] = {
    "standard": _standard,
    "robust": _robust,
}
