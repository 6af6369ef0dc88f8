"""MSE, RMSE, MAE and R²."""

import math
import sys
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LEAST_FLOAT = Fraction(-sys.float_info.max)


@dataclass(frozen=True)
class Errors:
    """Sums over labelled rows, as fractions: they add in any order, and cancel without loss."""

    count: int = 0
    absolute: Fraction = Fraction(0)
    squared: Fraction = Fraction(0)
    targets: Fraction = Fraction(0)
    squared_targets: Fraction = Fraction(0)

    @classmethod
    def of(cls, actual: NDArray[np.float64], predicted: NDArray[np.float64]) -> "Errors":
        """One batch. A NaN in `actual` marks an unlabelled row."""
        labelled = ~np.isnan(actual)
        actual, errors = actual[labelled], (predicted - actual)[labelled]
        if not len(actual):
            return cls()
        # Summed around one of the targets, a large common offset costs the variance no digits.
        centre, deviations = Fraction(actual[0]), actual - actual[0]
        drift, spread = Fraction(deviations.sum()), Fraction(np.square(deviations).sum())
        return cls(
            count=len(actual),
            absolute=Fraction(np.abs(errors).sum()),
            squared=Fraction(np.square(errors).sum()),
            targets=len(actual) * centre + drift,
            squared_targets=len(actual) * centre**2 + 2 * centre * drift + spread,
        )

    def __add__(self, other: "Errors") -> "Errors":
        return Errors(
            self.count + other.count,
            self.absolute + other.absolute,
            self.squared + other.squared,
            self.targets + other.targets,
            self.squared_targets + other.squared_targets,
        )

    def report(self) -> dict[str, Any]:
        """All null without a labelled row. R² is null too when the targets never vary."""
        if not self.count:
            return dict.fromkeys(("mse", "rmse", "mae", "r2"))
        mse = float(self.squared / self.count)
        variation = self.squared_targets - self.targets**2 / self.count
        r2 = max(1 - self.squared / variation, _LEAST_FLOAT) if variation > 0 else None
        return {
            "mse": mse,
            "rmse": math.sqrt(mse),
            "mae": float(self.absolute / self.count),
            "r2": None if r2 is None else float(r2),
        }
