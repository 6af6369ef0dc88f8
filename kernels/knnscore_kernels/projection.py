"""Short L2 sketches from the leading principal axes, and what they cost.

A projection brings no two rows farther apart, so it is as safe as a full sketch. It is cheaper to
compare, but leaves more rows in reach, and each of those has to be measured.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from knnscore_kernels.arrays import Array, Floats, Integers, product, sample
from knnscore_kernels.clusters import squared_distances
from knnscore_kernels.contract import USUAL_K
from knnscore_kernels.frame import Frame
from knnscore_kernels.metrics import Norm
from knnscore_kernels.points import Points
from knnscore_kernels.sketches import (
    FAST_PRODUCT,
    LEAST_STEP,
    ROUNDING,
    SLOW_PRODUCT,
    Sketched,
    in_steps,
)

_WIDTHS = (16, 32, 48, 64, 96, 128, 160, 192, 256, 320)
_FEWEST_ROWS = 4096
_SAMPLE_ROWS = 6144
_PROBES = 64
_WINDOW = 128
_WORTHWHILE = 0.9
_LEFT_BY_ROUNDING = 0.9  # About how much of a projected score an int8 sketch can prove.


@dataclass(frozen=True)
class Projected:
    """Rows as int8 multiples of their own step, along some axes."""

    axes: Array  # [D, width] float32
    gain: ClassVar[float] = -2.0

    @classmethod
    def along(cls, axes: Floats) -> Self:
        width = axes.shape[1]
        # Mixed, the axes have like ranges, and so share a step with little loss.
        axes = product(axes, np.linalg.qr(np.random.default_rng(0).normal(size=(width, width)))[0])
        # Even once rounded to float32, they stretch no vector.
        axes /= np.linalg.norm(axes, 2) * (1 + 2 * ROUNDING * width**0.5)
        return cls(axes.astype(np.float32))

    def encode(self, points: Array, top: int = 127) -> Sketched:
        sketched = in_steps(product(points, self.axes), top)
        errors = sketched.errors + _projecting_errors(points, self.axes.shape[1])
        return sketched._replace(errors=errors)

    def arrange(self, codes: Array) -> Array:
        return codes


def _projecting_errors(points: Array, width: int) -> Array:
    """How far float32 products can put [N, D] points from their true projections."""
    columns = points.shape[1]
    lengths = Norm(2).of(points) + LEAST_STEP * columns**0.5
    errors: Array = lengths * (2 * columns * ROUNDING * width**0.5)
    return errors


class Projection(NamedTuple):
    sketch: Projected
    judges: Integers  # A sample of the points, which the axes were not fitted on.
    share: float  # Of the points, how many it leaves to be measured for a usual query.


def project(points: Points, frame: Frame, full_width: int, visited: float) -> Projection | None:
    """The projection that does best on fast and slow processors, if it pays on either.

    `visited` is the share of the tiles that a usual query visits.
    """
    widths = [
        width
        for width in _WIDTHS
        if cost(points, width, 0, SLOW_PRODUCT, visited) < _WORTHWHILE * full_width
    ]
    if len(points) < _FEWEST_ROWS or not widths:
        return None
    chosen = np.random.default_rng(0).permutation(sample(np.arange(len(points)), _SAMPLE_ROWS))
    # Axes flatter the rows that they were fitted on, so other rows judge them.
    parts = np.split(chosen, [_PROBES, len(chosen) // 3])
    probes, fitted, judges = (frame.coordinates(points[part]) for part in parts)
    axes = _leading_axes(fitted, widths[-1])
    ordered = np.sort(squared_distances(probes, judges))
    probes, judges = (product(rows, axes.astype(np.float32)) for rows in (probes, judges))
    shares, costs = {}, {}
    for width in widths:
        bounds = squared_distances(probes[:, :width], judges[:, :width])
        shares[width] = share = share_measured(bounds, ordered, USUAL_K, len(points))
        costs[width] = [
            cost(points, width, share, speed, visited) for speed in (FAST_PRODUCT, SLOW_PRODUCT)
        ]
    # A processor that a projection does not suit takes the full sketch.
    width = min(widths, key=lambda width: math.prod(min(one, full_width) for one in costs[width]))
    if min(costs[width]) >= _WORTHWHILE * full_width:
        return None
    return Projection(Projected.along(axes[:, :width]), parts[2], shares[width])


def share_measured(
    bounds: Array, ordered: Array, k: int, count: int, ceilings: Array | float = np.inf
) -> float:
    """The share of `count` points that a projection leaves to be measured.

    It goes by [Q, sample] projected scores, each query's true scores in order, and the [Q, 1]
    scores that are out of reach from the start.
    """
    bounds = np.sort(bounds) * _LEFT_BY_ROUNDING  # In order, they are far faster to look up.
    nearer = np.array(list(map(np.searchsorted, ordered, bounds)))
    # A row is measured if the sweep comes to it before k of those nearer than its bound.
    chances = np.minimum(k * bounds.shape[1] / count / np.maximum(nearer, 1e-9), 1)
    return float(np.mean(chances * (bounds < ceilings)))


def cost(
    points: Points, width: int, share: float, product_nanoseconds: float, visited: float
) -> float:
    """The work for one pair of a query and a point that it visits, in columns of a sketch."""
    count, columns = points.shape
    measuring = 30 + 0.11 * columns
    projecting = 0.04 * columns * width / count
    return width + (share * measuring + projecting) / (product_nanoseconds * visited)


def _leading_axes(rows: Array, count: int) -> Floats:
    """About the first `count` principal axes, at a cost that is linear in the columns."""
    lengths = Norm(2).of(rows.astype(np.float64))
    # Outliers would otherwise choose the axes.
    rows = rows / np.maximum(lengths, max(np.median(lengths), LEAST_STEP))[:, None]
    narrow = rows.astype(np.float32)
    across = np.ascontiguousarray(narrow.T)
    basis = rows[:count].T
    for _ in range(2):
        along = product(narrow, basis.astype(np.float32))
        basis = np.linalg.qr(product(across, along).astype(np.float64))[0]
    along = product(narrow, basis.astype(np.float32))
    along -= along.mean(axis=0)
    return product(basis, _eigenvectors(product(along.T, along).astype(np.float64)))


def _eigenvectors(matrix: Floats) -> Floats:
    """Roughly those of a nearly ordered symmetric matrix, greatest first. It is overwritten.

    They are found in overlapping windows, since on more columns LAPACK shares the work among
    threads, and its last bits then depend on their number.
    """
    vectors = np.eye(len(matrix))
    for start in [*range(0, max(len(matrix) - _WINDOW // 2, 1), _WINDOW // 2)][::-1] * 3:
        window = slice(start, start + _WINDOW)
        turn = np.linalg.eigh(matrix[window, window])[1][:, ::-1]
        for columns in (vectors, matrix, matrix.T):
            columns[:, window] = product(columns[:, window], turn)
    return vectors
