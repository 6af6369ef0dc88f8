"""Assembles a batch's features into points, and finds those that have no distance."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from knnscore.errors import quoted
from knnscore.features.columns import Column
from knnscore.features.scaling import Scaling
from knnscore.features.screen import Screen
from knnscore.limits import MAX_MAGNITUDE


def empty_points(rows: int, features: Sequence[Column]) -> NDArray[np.float64]:
    """[rows, dimensions], in whichever layout lets each feature be copied in one piece."""
    width = sum(feature.width for feature in features)
    return np.empty((rows, width), order="F" if width == len(features) else "C")


def read_points(screen: Screen, features: Sequence[Column], *, impute: bool) -> NDArray[np.float64]:
    """Every row of the batch, unscaled."""
    points = empty_points(len(screen.rows), features)
    start = 0
    for feature in features:
        points[:, start : start + feature.width] = feature.read(screen, gaps_allowed=impute)
        start += feature.width
    return points


def scale_points(
    screen: Screen,
    points: NDArray[np.float64],
    features: Sequence[Column],
    scaling: Scaling,
    metric: str,
) -> None:
    """Scales a batch in place, and rejects the rows that then have no distance."""
    scaling.apply(points)
    for bad, reason in _unmeasurable(points, features, metric):
        screen.reject(bad, reason)


def measurable(
    points: NDArray[np.float64], features: Sequence[Column], metric: str
) -> NDArray[np.bool_]:
    """Marks the scaled points that have a distance."""
    usable = np.ones(len(points), dtype=bool)
    for bad, _ in _unmeasurable(points, features, metric):
        usable &= ~bad
    return usable


def by_feature(
    points: NDArray[np.float64], features: Sequence[Column]
) -> Iterator[NDArray[np.float64]]:
    """One value a row for each feature in turn: its own, or a vector's length."""
    start = 0
    for feature in features:
        values = points[:, start : start + feature.width]
        yield (
            np.sqrt(np.einsum("ij,ij->i", values, values))
            if feature.kind == "vector"
            else values[:, 0]
        )
        start += feature.width


def _unmeasurable(
    points: NDArray[np.float64], features: Sequence[Column], metric: str
) -> Iterator[tuple[NDArray[np.bool_], str]]:
    """Marks, reason by reason, the scaled points to which no distance can be given."""
    if not (points.min(initial=0) >= -MAX_MAGNITUDE and points.max(initial=0) <= MAX_MAGNITUDE):
        too_far = np.abs(points) > MAX_MAGNITUDE
        names = [feature.name for feature in features for _ in range(feature.width)]
        for index in np.flatnonzero(too_far.any(axis=0)).tolist():
            yield too_far[:, index], f"too far out to scale in {quoted(names[index])}"
    if metric == "cosine":
        yield ~np.asarray(points.any(axis=1)), "zero vector, which has no cosine distance"
