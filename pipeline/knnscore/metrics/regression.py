"""How far predicted amounts are from the actual ones."""

import math
import sys
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from knnscore.metrics.bins import EvenBins, Floats, LogBins
from knnscore.metrics.statistic import Counts, Statistic, merged_by, no_counts

Z_95 = 1.959963984540054

RELATIVE_ERRORS = LogBins(1e-7, 1e5, 1.002)
# In units of the span of the reference's targets.
RESIDUALS = LogBins(1e-6, 1e2, 1.01)

_LEAST_FLOAT = Fraction(-sys.float_info.max)
_KEYS = ("mse", "rmse", "mae", "r2", "bias", "median_ape", "baseline", "confidence_intervals")


@dataclass(frozen=True)
class Errors(Statistic):
    """Sums over labelled rows, as fractions: they add in any order, and cancel without loss."""

    count: int = 0
    signed: Fraction = Fraction(0)
    absolute: Fraction = Fraction(0)
    squared: Fraction = Fraction(0)
    fourth: Fraction = Fraction(0)
    targets: Fraction = Fraction(0)
    squared_targets: Fraction = Fraction(0)
    baseline_absolute: Fraction = Fraction(0)
    baseline_squared: Fraction = Fraction(0)
    relative: Counts = no_counts()
    baseline_relative: Counts = no_counts()

    @classmethod
    def of(cls, actual: Floats, predicted: Floats, baseline: float) -> "Errors":
        """One batch of labelled rows. `baseline` is the prediction that ignores the features."""
        if not len(actual):
            return cls()
        errors = predicted - actual
        sizes, squares = np.abs(errors), np.square(errors)
        misses = np.abs(actual - baseline)
        unit = 2.0 ** math.frexp(squares.max())[1]
        # Summed around one of the targets, a large common offset costs the variance no digits.
        centre, deviations = Fraction(actual[0]), actual - actual[0]
        drift, spread = Fraction(deviations.sum()), Fraction(np.square(deviations).sum())
        with np.errstate(over="ignore"):
            nonzero = slice(None) if actual.all() else actual != 0
            relative, guessed = (one[nonzero] / np.abs(actual[nonzero]) for one in (sizes, misses))
        return cls(
            count=len(actual),
            signed=Fraction(errors.sum()),
            absolute=Fraction(sizes.sum()),
            squared=Fraction(squares.sum()),
            fourth=Fraction(np.square(squares / unit).sum()) * Fraction(unit) ** 2,
            targets=len(actual) * centre + drift,
            squared_targets=len(actual) * centre**2 + 2 * centre * drift + spread,
            baseline_absolute=Fraction(misses.sum()),
            baseline_squared=Fraction(np.square(misses).sum()),
            relative=RELATIVE_ERRORS.count(relative),
            baseline_relative=RELATIVE_ERRORS.count(guessed),
        )

    def report(self) -> dict[str, Any]:
        """All null without a labelled row. R² is null too when the targets never vary."""
        if not self.count:
            return dict.fromkeys(_KEYS)
        variation = self.squared_targets - self.targets**2 / self.count
        r2 = max(1 - self.squared / variation, _LEAST_FLOAT) if variation > 0 else None
        mse = self._interval(self.squared, self.fourth)
        return self._sizes(self.squared, self.absolute) | {
            "r2": None if r2 is None else float(r2),
            "bias": float(self.signed / self.count),
            "median_ape": RELATIVE_ERRORS.quantile(self.relative, 0.5),
            "baseline": self._sizes(self.baseline_squared, self.baseline_absolute)
            | {"median_ape": RELATIVE_ERRORS.quantile(self.baseline_relative, 0.5)},
            "confidence_intervals": mse
            and {
                "mse": [max(end, 0) for end in mse],
                "rmse": [math.sqrt(max(end, 0)) for end in mse],
                "mae": [max(end, 0) for end in self._interval(self.absolute, self.squared) or ()],
                "bias": self._interval(self.signed, self.squared),
            },
        }

    def _sizes(self, squared: Fraction, absolute: Fraction) -> dict[str, Any]:
        mse = float(squared / self.count)
        return {"mse": mse, "rmse": math.sqrt(mse), "mae": float(absolute / self.count)}

    def _interval(self, total: Fraction, squares: Fraction) -> list[float] | None:
        """The normal 95% interval for a mean, from the sum of its terms and of their squares."""
        if self.count < 2:
            return None
        mean = total / self.count
        variance = max(squares / self.count - mean**2, Fraction(0)) / (self.count - 1)
        # The variance may be too large for a float although its root is not.
        error = math.isqrt(variance.numerator * variance.denominator << 128) / (
            variance.denominator << 64
        )
        return [float(mean) - Z_95 * error, float(mean) + Z_95 * error]


@dataclass(frozen=True)
class Coverage(Statistic):
    """How many labelled rows fell within their interval. Of several folds' widths, the widest."""

    covered: int = 0
    width: float | None = merged_by(max)

    def report(self, labelled: int) -> dict[str, Any]:
        """Nothing, unless the job has intervals."""
        if self.width is None:
            return {}
        return {
            "coverage": self.covered / labelled if labelled else None,
            "interval_width": self.width,
        }


@dataclass(frozen=True)
class Shapes(Statistic):
    """Counts for the charts. `pairs` is [actual, predicted]; `residuals` is [sign, size]."""

    predicted: Counts = no_counts()
    pairs: Counts = no_counts()
    residuals: Counts = no_counts()

    @classmethod
    def of(cls, actual: Floats, predicted: Floats, bins: EvenBins) -> "Shapes":
        """One batch. A NaN in `actual` marks an unlabelled row."""
        labelled, places = ~np.isnan(actual), bins.place(predicted)
        cells = bins.place(actual[labelled]) * bins.size + places[labelled]
        with np.errstate(over="ignore"):
            errors = (predicted - actual)[labelled] / (bins.high - bins.low)
        return cls(
            np.bincount(places, minlength=bins.size),
            np.bincount(cells, minlength=bins.size**2).reshape(bins.size, -1),
            np.stack([RESIDUALS.count(-errors[errors < 0]), RESIDUALS.count(errors[errors >= 0])]),
        )
