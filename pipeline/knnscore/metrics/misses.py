"""The few predictions that were most wrong, with the neighbours that they came from."""

from dataclasses import dataclass

from knnscore.metrics.statistic import Statistic

MISSES_KEPT = 10
NEIGHBORS_SHOWN = 5


@dataclass(frozen=True)
class Miss:
    """`size` is the absolute error, or the confidence in a wrong class."""

    size: float
    query: str
    actual: float | str
    predicted: float | str
    # Each one's id, distance and target.
    neighbors: tuple[tuple[str, float, float | str], ...]


@dataclass(frozen=True)
class Misses(Statistic):
    worst: tuple[Miss, ...] = ()

    def __add__(self, other: "Misses") -> "Misses":
        ranked = sorted(self.worst + other.worst, key=_standing)
        return Misses(tuple(ranked[:MISSES_KEPT]))


def _standing(miss: Miss) -> tuple[object, ...]:
    """Worst first. Queries may share a name, and then their values decide."""
    return -miss.size, miss.query, miss.actual, miss.predicted, miss.neighbors
