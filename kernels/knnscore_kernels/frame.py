"""The coordinates in which filters measure, and how far their measurements can be off.

docs/kernel.md derives the bounds.
"""

import math

import numpy as np

from knnscore_kernels.arrays import Array, Floats, aligned, padded, round_up, sample
from knnscore_kernels.batches import in_blocks
from knnscore_kernels.metrics import Norm
from knnscore_kernels.xla import LANES

_ROUNDING_64 = 2.0**-53
_ORACLE_UNDERFLOW = 2.0**-500  # What an exact distance can lose, per column, to underflow.


class Frame:
    """Maps rows into `dtype` by a scaling, a shift and, if asked, a turn onto principal axes.

    Where a query and a reference row are D apart, a filter measures the scaled D to within
    `relative_error * D`, plus the absolute error that `place` gives for that query.
    """

    def __init__(
        self,
        reference: Floats,
        norm: Norm,
        dtype: type[np.floating],
        turn: bool,
        caps: Floats | None = None,
    ) -> None:
        self.norm = norm
        self.dtype = dtype
        columns = reference.shape[1]
        limits = np.finfo(dtype)
        rounding = float(limits.eps) / 2

        # Leaves room above for the squares of far queries, and more below for those of small gaps.
        largest = max(reference.max(), -reference.min())
        if caps is not None:
            largest = max(largest, caps[~np.isinf(caps)].max())
        self.scale = 2.0 ** min(limits.maxexp // 4 - math.frexp(largest)[1], 500)
        self.caps = None if caps is None else (caps * self.scale).astype(dtype)
        # Equal codes are placed equally and others are capped, so categories add no absolute error.
        self._measured = slice(None) if caps is None else np.isinf(caps)
        self._farthest = 2.0 ** (limits.maxexp // 2 - 2)
        typical = sample(reference, 1024) * self.scale
        self._centre = np.median(typical, axis=0)
        self._axes = principal_axes(typical - self._centre) if turn and caps is None else None

        self._placing_error = rounding + 2 * _ROUNDING_64
        skew = 0.0
        if self._axes is not None:
            self._placing_error += 2 * columns**1.5 * _ROUNDING_64
            skew = float(np.linalg.norm(self._axes.T @ self._axes - np.eye(columns)))
            skew += columns**2 * _ROUNDING_64
        summing = (columns + 4) * (rounding + _ROUNDING_64)
        lane_bits = 2 * LANES * rounding
        self.relative_error = self._placing_error + skew + summing + lane_bits
        self._underflow = columns * (
            4 * math.sqrt(limits.smallest_normal) + self.scale * _ORACLE_UNDERFLOW
        )

    def place(self, rows: Floats) -> tuple[Array, Floats]:
        """The [N, D] coordinates of rows, and the [N] absolute errors that they have as queries.

        A query so far away that its scores could overflow has an infinite error.
        """
        points = aligned(rows.shape, self.dtype)
        lengths = np.empty(len(rows))

        def move(block: slice) -> None:
            moved = rows[block] * self.scale
            moved -= self._centre
            if self._axes is not None:
                moved = _turned(moved, self._axes)
            points[block] = moved
            lengths[block] = self.norm.of(moved[:, self._measured])

        in_blocks(move, rows)
        errors = 2 * self._placing_error * lengths + self._underflow
        too_far = np.flatnonzero(~(lengths < self._farthest))
        points[too_far], errors[too_far] = 0, np.inf
        return points, errors


def _turned(rows: Floats, axes: Floats) -> Floats:
    """`rows @ axes`, in products too small to wake BLAS threads, which spin on our cores."""
    stacks = padded(rows, round_up(len(rows), 16)).reshape(-1, 16, len(axes))
    return (stacks @ axes).reshape(-1, len(axes))[: len(rows)]


def principal_axes(rows: Floats) -> Floats:
    """Orthonormal axes, as columns, along which boxes fit correlated rows more tightly."""
    # Outliers would otherwise choose the axes.
    reach = np.quantile(np.abs(rows), 0.99, axis=0)
    rows = np.clip(rows, -reach, reach)
    rows -= rows.mean(axis=0)
    return np.ascontiguousarray(np.linalg.eigh(rows.T @ rows)[1][:, ::-1])
