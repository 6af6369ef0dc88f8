"""Short L2 sketches from the leading principal axes, and a forecast of when they pay.

A projection brings no two rows farther apart, so it is as safe as a full sketch. It is cheaper to
compare, but leaves more rows in reach, and each of those has to be measured.
"""

import numpy as np
import tensorflow as tf

from knnscore_kernels.arrays import (
    Array,
    Floats,
    Integers,
    as_aligned,
    padded,
    rows_a_block,
    sample,
)
from knnscore_kernels.contract import USUAL_K
from knnscore_kernels.frame import principal_axes
from knnscore_kernels.metrics import Norm
from knnscore_kernels.restrictions import Ranks
from knnscore_kernels.sketches import LEAST_STEP, ROUNDING, Products, Sketched, product_nanoseconds
from knnscore_kernels.xla import CPU, Compiled, as_tensor, matmul

_WIDTHS = (16, 32, 48, 64, 96, 128, 160, 192, 256, 320)
_FEWEST_ROWS = 4096
_SAMPLE_ROWS = 6144
_PROBES_AT_BUILD, _PROBES_A_BATCH = 64, 16
_WORTHWHILE = 0.9
_TOLERATED = 1.4  # So few probes are noisy, and a second sketch has to be made and compiled.
_LEFT_BY_ROUNDING = 0.9  # About how much of a projected score an int8 sketch can prove.

_multiply = Compiled(Products.compare)


class Projected(Products):
    """Rows as int8 multiples of their own step, along [D, width] axes."""

    def __init__(self, axes: Floats, device: str) -> None:
        width = axes.shape[1]
        super().__init__(width, device)
        # Mixed, the axes have like ranges, and so share a step with little loss.
        axes = axes @ np.linalg.qr(np.random.default_rng(0).normal(size=(width, width)))[0]
        # Even once rounded to float32, they stretch no vector.
        axes /= np.linalg.norm(axes, 2) * (1 + 2 * ROUNDING * width**0.5)
        self._axes = as_tensor(axes.T.astype(np.float32))

    def encode(self, points: Array) -> Sketched:
        width, columns = self._axes.shape
        # One shape holds any of the `row_blocks`, so the product compiles once.
        block = as_tensor(padded(points, max(len(points), rows_a_block(columns))))
        sketched = super().encode(np.asarray(_multiply(block, self._axes))[: len(points)])
        return sketched._replace(errors=sketched.errors + _projecting_errors(points, width))


def _projecting_errors(points: Array, width: int) -> Array:
    """How far float32 products can put [N, D] points from their true projections."""
    columns = points.shape[1]
    lengths = Norm(2).of(points) + LEAST_STEP * columns**0.5
    errors: Array = lengths * (2 * columns * ROUNDING * width**0.5)
    return errors


def project(
    points: Array, ranks: Ranks | None, full_width: int, device: str
) -> tuple[Projected, "Forecast"] | None:
    """The cheapest projection of [N, D] points, if one beats a sketch of `full_width` columns."""
    widths = [width for width in _WIDTHS if width < _WORTHWHILE * full_width]
    if len(points) < _FEWEST_ROWS or not widths:
        return None
    chosen = np.random.default_rng(0).permutation(sample(np.arange(len(points)), _SAMPLE_ROWS))
    # Axes flatter the rows that they were fitted on, so other rows judge them.
    probes, fitted, judging = np.split(chosen, [_PROBES_AT_BUILD, len(chosen) // 3])
    axes = _leading_axes(points[fitted], widths[-1])
    forecast = Forecast(points, ranks, judging, points[probes], axes, widths, full_width, device)
    if not forecast.is_worthwhile:
        return None
    return Projected(axes[:, : forecast.width], device), forecast


def _leading_axes(rows: Array, count: int) -> Floats:
    """About the first `count` principal axes, at a cost that is linear in the columns."""
    lengths = Norm(2).of(rows.astype(np.float64))
    # Outliers would otherwise choose the axes.
    rows = rows / np.maximum(lengths, max(np.median(lengths), LEAST_STEP))[:, None]
    basis = rows[:count].T
    for _ in range(2):
        basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
    axes: Floats = basis @ principal_axes(rows @ basis)
    return axes


class Forecast:
    """Judges what a projection costs by how many of the `sampled` points it leaves in reach.

    Costs are for one pair of a query and a row, in columns of a sketch.
    """

    def __init__(
        self,
        points: Array,
        ranks: Ranks | None,
        sampled: Integers,
        probes: Array,
        axes: Floats,
        widths: list[int],
        full_width: int,
        device: str,
    ) -> None:
        """Settles on the one of `widths` leading axes that is cheapest for the `probes`."""
        self._rows = _Scores(points[sampled])
        self._ranks = ranks.of_rows[sampled] if ranks else None
        self._share_sampled = len(sampled) / len(points)
        self._full_width = full_width
        self._measuring: float = (30 + 0.11 * points.shape[1]) / product_nanoseconds(device)
        axes = axes.astype(np.float32)
        projected, ordered = self._rows.points @ axes, np.sort(self._rows.to(probes))
        options = (_Scores(projected[:, :width], axes[:, :width]) for width in widths)
        costs = {one: self._cost(one.width, one.to(probes), ordered, USUAL_K) for one in options}
        self._projection = min(costs, key=costs.__getitem__)
        self.width = self._projection.width
        self.is_worthwhile = costs[self._projection] < _WORTHWHILE * full_width

    def pays(self, queries: Array, k: int, within: Integers | None) -> bool:
        """Whether the choice suits these queries too. It may not for a large k, or strangers."""
        probes = slice(None, None, -(-len(queries) // _PROBES_A_BATCH))
        scores, bounds = (one.to(queries[probes]) for one in (self._rows, self._projection))
        if within is not None and self._ranks is not None:
            barred = (self._ranks < within[probes, :1]) | (within[probes, 1:] <= self._ranks)
            scores[barred] = bounds[barred] = np.inf
        cost = self._cost(self.width, bounds, np.sort(scores), k)
        return cost < _TOLERATED * self._full_width

    def _cost(self, width: int, bounds: Array, ordered: Array, k: int) -> float:
        """From the [Q, sample] projected scores, and each query's true scores in order."""
        nearer = np.array(list(map(np.searchsorted, ordered, bounds * _LEFT_BY_ROUNDING)))
        # A row is measured if the sweep comes to it before k of those nearer than its bound.
        chances = np.minimum(k * self._share_sampled / np.maximum(nearer, 1e-9), 1)
        return width + self._measuring * float(np.mean(chances * (bounds < np.inf)))


class _Scores:
    """Rough squared distances to some points, which lie along `axes` if there are any.

    TensorFlow multiplies, since NumPy would wake BLAS threads that spin on a search's cores.
    """

    def __init__(self, points: Array, axes: Array | None = None) -> None:
        self.points, self.width = as_aligned(points), points.shape[1]
        self._axes = None if axes is None else as_tensor(axes)
        self._squares = np.einsum("ij,ij->i", points, points)

    def to(self, queries: Array) -> Array:
        with tf.device(CPU):
            if self._axes is not None:
                queries = matmul(queries, self._axes)
            products = matmul(as_tensor(self.points), queries, transpose_b=True).T
        scores: Array = np.einsum("ij,ij->i", queries, queries)[:, None] + self._squares
        scores -= 2 * products
        return scores
