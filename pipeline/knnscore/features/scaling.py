"""Puts features on one scale: `(x - offset) / spread`, fitted on the reference alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from knnscore.features.columns import Column

Floats = NDArray[np.float64]


def _minmax(values: Floats) -> tuple[float, float]:
    return values.min(), np.ptp(values)


def _standard(values: Floats) -> tuple[float, float]:
    # A power of two changes no digit, and keeps the squares from overflowing or vanishing.
    exponent = np.frexp(np.ptp(values))[1]
    return values.mean(), np.ldexp(np.ldexp(values, -exponent).std(), exponent)


def _robust(values: Floats) -> tuple[float, float]:
    lower, upper = np.percentile(values, [25, 75])
    return np.median(values), (upper - lower) or np.ptp(values)


_METHODS: dict[str, Callable[[Floats], tuple[float, float]]] = {
    "minmax": _minmax,
    "standard": _standard,
    "robust": _robust,
}


@dataclass(frozen=True)
class Scaling:
    """Each array has one entry for each dimension: one a feature, or several for a vector.

    A constant dimension that is scaled has no spread, and becomes 0 in every row. A category's
    codes stay as they are; its weight is what a mismatch adds. `fill` stands in for gaps.
    """

    offset: Floats
    spread: Floats
    weight: Floats
    constant: NDArray[np.bool_]
    is_category: NDArray[np.bool_]
    fill: Floats | None

    @classmethod
    def fit(
        cls,
        values: Floats,
        columns: Sequence[Column],
        methods: Mapping[str, str],
        weights: Mapping[str, float],
        *,
        impute: bool,
    ) -> "Scaling":
        """Fits on [rows, dimensions] values. With `impute`, gaps count as what fills them."""
        owners = [column for column in columns for _ in range(column.width)]
        is_category = np.array([column.kind == "category" for column in owners])
        fill = np.array(list(map(_typical, values.T, is_category))) if impute else None
        constant = ~(np.fmin.reduce(values) < np.fmax.reduce(values))
        offset, spread = np.zeros(len(owners)), np.ones(len(owners))
        for index, (column, dimension) in enumerate(zip(owners, values.T, strict=True)):
            method = methods[column.name]
            if method == "none" or (is_category[index] and not constant[index]):
                continue
            if fill is not None:
                dimension = np.where(np.isnan(dimension), fill[index], dimension)
            fit = _minmax if constant[index] else _METHODS[method]
            offset[index], spread[index] = fit(np.ascontiguousarray(dimension))
        weight = np.array([weights.get(column.name, 1.0) for column in owners])
        return cls(offset, spread, weight, constant, is_category, fill)

    @property
    def mismatches(self) -> dict[int, float]:
        """What each category's dimension adds to a distance when it differs."""
        return {i: float(self.weight[i]) for i in np.flatnonzero(self.is_category).tolist()}

    def apply(self, values: Floats) -> None:
        """Scales [rows, dimensions] values in place. Nothing is clipped."""
        if self.fill is not None:
            np.copyto(values, self.fill, where=np.isnan(values))
        with np.errstate(all="ignore"):
            if self.offset.any() or (self.spread != 1).any():
                values -= self.offset
                values /= self.spread
            if (self.weight != 1).any():
                values *= np.where(self.is_category, 1, self.weight)
        values[:, (self.spread == 0) | (self.weight == 0)] = 0


def _typical(values: Floats, is_category: bool) -> float:
    """The median, or the commonest code."""
    values = values[~np.isnan(values)]
    if not len(values):
        return 0.0
    return float(
        np.bincount(values.astype(np.int64)).argmax() if is_category else np.median(values)
    )
