"""Fixed bins, which let a median or a chart be had from counts that add."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class LogBins:
    """Bins whose edges grow by `step`. The outer two hold all below `low` and past `high`."""

    low: float
    high: float
    step: float

    @property
    def size(self) -> int:
        return math.ceil(math.log(self.high / self.low, self.step)) + 2

    def count(self, values: Floats) -> NDArray[np.int64]:
        """Of values that are not negative."""
        with np.errstate(divide="ignore", over="ignore"):
            places = np.log(values / self.low) / math.log(self.step) + 1
        return np.bincount(np.clip(places, 0, self.size - 1).astype(np.int64), minlength=self.size)

    @cached_property
    def middles(self) -> Floats:
        """The value that stands for each bin; 0 for the first."""
        return np.append(0, self.low * self.step ** (np.arange(self.size - 1) + 0.5))

    def quantile(self, counts: NDArray[np.int64], share: float) -> float | None:
        """To within half a step, interpolating between ranks. None if nothing was counted."""
        if not counts.sum():
            return None
        rank = share * (counts.sum() - 1)
        below, above = self.middles[
            np.searchsorted(np.cumsum(counts), [math.floor(rank), math.ceil(rank)], "right")
        ]
        return float(below + (above - below) * (rank % 1))


@dataclass(frozen=True)
class EvenBins:
    """`size` equal bins from `low` to `high`. The outer two also hold all beyond them."""

    low: float
    high: float
    size: int

    @classmethod
    def around(cls, values: Floats, size: int) -> "EvenBins":
        """Bins over all but the rarest extremes of some values."""
        low, high = np.quantile(values, [0.001, 0.999]).tolist()
        return cls(low, high if high > low else low + max(1, abs(low)), size)

    def place(self, values: Floats) -> NDArray[np.int64]:
        with np.errstate(over="ignore"):
            places = (values - self.low) / (self.high - self.low) * self.size
        return np.clip(places, 0, self.size - 1).astype(np.int64)

    @property
    def middles(self) -> Floats:
        return self.low + (self.high - self.low) * (np.arange(self.size) + 0.5) / self.size
