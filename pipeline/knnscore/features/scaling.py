"""Puts features on one scale: `(x - offset) / spread`, fitted on the reference alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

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
    "none": lambda _: (0.0, 1.0),
}


@dataclass(frozen=True)
class Scaling:
    """Each array has one entry a feature. `fill` stands in for gaps; without it they stay NaN.

    A constant feature has no spread, unless the method is "none". It scales to 0 in every row.
    """

    method: str
    offset: Floats
    spread: Floats
    constant: NDArray[np.bool_]
    fill: Floats | None

    @classmethod
    def fit(cls, columns: Floats, method: str, *, impute: bool) -> "Scaling":
        """Fits on [rows, features] values. With `impute`, gaps count as their column's median."""
        fill = np.zeros(columns.shape[1])
        offset, spread, constant = fill.copy(), fill.copy(), fill.astype(bool)
        for index, values in enumerate(columns.T):
            if impute:
                gaps = np.isnan(values)
                fill[index] = 0 if gaps.all() else np.median(values[~gaps])
                values = np.where(gaps, fill[index], values)
            constant[index] = values.min() == values.max()
            fit = _minmax if constant[index] and method != "none" else _METHODS[method]
            offset[index], spread[index] = fit(values)
        return cls(method, offset, spread, constant, fill if impute else None)

    def apply(self, columns: Floats) -> None:
        """Scales [rows, features] values in place. Nothing is clipped."""
        if self.fill is not None:
            np.copyto(columns, self.fill, where=np.isnan(columns))
        if self.method != "none":
            with np.errstate(all="ignore"):
                columns -= self.offset
                columns /= self.spread
            columns[:, self.spread == 0] = 0
