"""The coordinates in which filters measure, and how far their measurements can be off.

docs/kernel.md derives the bounds.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from knnscore_kernels.arrays import Array, Floats, Rows, aligned, product, sample
from knnscore_kernels.batches import in_blocks
from knnscore_kernels.metrics import Norm
from knnscore_kernels.points import Points
from knnscore_kernels.shapes import LANES

ROUNDING_64 = 2.0**-53
TYPICAL_ROWS = 1024
_ORACLE_UNDERFLOW = 2.0**-500  # What an exact distance can lose, per column, to underflow.


@dataclass(frozen=True)
class Frame:
    """Maps rows into `dtype` by a scaling, a shift and, if asked, a turn onto principal axes.

    Where a query and a reference row are D apart, a filter measures the scaled D to within
    `relative_error * D`, plus the absolute error that `place` gives for that query.
    """

    norm: Norm
    dtype: str
    scale: float
    centre: Floats
    axes: Floats | None
    caps: Array | None
    placing_error: float  # A share of a row's distance from the centre.
    relative_error: float
    least_error: float  # The absolute error of a query at the centre.

    @classmethod
    def around(cls, points: Points, norm: Norm, dtype: str, turn: bool) -> Self:
        columns, caps = points.shape[1], points.caps
        limits = np.finfo(dtype)
        rounding = float(limits.eps) / 2

        # Leaves room above for the squares of far queries, and more below for those of small gaps.
        largest = points.largest
        if caps is not None:
            largest = max(largest, caps[~np.isinf(caps)].max())
        scale = 2.0 ** min(limits.maxexp // 4 - math.frexp(largest)[1], 500)
        typical = sample(points, TYPICAL_ROWS) * scale
        centre = np.median(typical, axis=0)
        axes = principal_axes(typical - centre) if turn and caps is None else None

        placing = rounding + 2 * ROUNDING_64
        skew = 0.0
        if axes is not None:
            placing += 2 * columns**1.5 * ROUNDING_64
            skew = math.sqrt(np.square(product(axes.T, axes) - np.eye(columns)).sum())
            skew += columns**2 * ROUNDING_64
        summing = (columns + 4) * (rounding + ROUNDING_64)
        lane_bits = 2 * LANES * rounding
        underflow = columns * (4 * math.sqrt(limits.smallest_normal) + scale * _ORACLE_UNDERFLOW)
        return cls(
            norm,
            dtype,
            scale,
            centre,
            axes,
            caps=None if caps is None else (caps * scale).astype(dtype),
            placing_error=placing,
            relative_error=placing + skew + summing + lane_bits,
            least_error=underflow,
        )

    def place(self, queries: Floats) -> tuple[Array, Floats]:
        """The [Q, D] coordinates of queries, and their [Q] absolute errors.

        A query so far away that its scores could overflow has an infinite error.
        """
        placed = aligned(queries.shape, self.dtype)
        lengths = np.empty(len(queries))
        # Equal codes are placed equally and others are capped, so categories add no absolute error.
        measured = slice(None) if self.caps is None else np.isinf(self.caps)

        def move(block: slice) -> None:
            placed[block] = moved = self._moved(queries[block])
            lengths[block] = self.norm.of(moved[:, measured])

        in_blocks(move, queries)
        errors = self.errors(lengths)
        placed[np.flatnonzero(errors == np.inf)] = 0
        return placed, errors

    def errors(self, lengths: Floats) -> Floats:
        """The absolute errors of queries that are these distances from the centre."""
        is_near = lengths < 2.0 ** (np.finfo(self.dtype).maxexp // 2 - 2)
        return np.where(is_near, 2 * self.placing_error * lengths + self.least_error, np.inf)

    def coordinates(self, points: Rows) -> Array:
        """The [N, D] coordinates of reference points."""
        placed = aligned(points.shape, self.dtype)

        def move(block: slice) -> None:
            placed[block] = self._moved(points[block])

        in_blocks(move, points)
        return placed

    def _moved(self, rows: Floats) -> Floats:
        moved = rows * self.scale
        moved -= self.centre
        return moved if self.axes is None else product(moved, self.axes)


def principal_axes(rows: Floats) -> Floats:
    """Orthonormal axes, as columns, along which boxes fit correlated rows more tightly."""
    # Outliers would otherwise choose the axes.
    reach = np.quantile(np.abs(rows), 0.99, axis=0)
    rows = np.clip(rows, -reach, reach)
    rows -= rows.mean(axis=0)
    return np.ascontiguousarray(np.linalg.eigh(product(rows.T, rows))[1][:, ::-1])
