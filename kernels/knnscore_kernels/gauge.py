"""Lets the sweep measure the exact rows themselves, so that it needs no float32 copy of them.

docs/kernel.md derives the bounds.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from knnscore_kernels.arrays import Array, Floats, as_aligned, padded, sample
from knnscore_kernels.frame import ROUNDING_64, TYPICAL_ROWS, Frame
from knnscore_kernels.points import Points
from knnscore_kernels.scaling import Scaling
from knnscore_kernels.shapes import shared_size

_ROUNDING = 2.0**-24
_LEAST, _GREATEST = 2.0**-100, 2.0**100  # Factors between these are far inside float32's range.
_WIDEST_IN_FLOAT64 = 256
_TOLERATED = 2.0**-8  # The error that may be added, as a share of a usual row's length.


@dataclass(frozen=True)
class Gauge:
    """A stored row r lies at `float32((r - origin) * factors * row_factor)`, computed in the type
    of `origin`. A query lies at its coordinates in the frame plus `shift`.
    """

    origin: Array  # [D]
    factors: Array  # [D]
    row_factors: Array | None  # [rows and padding], for rows that must be given unit length.
    shift: Array  # [D]
    copy: Array | None = None  # The points' coordinates, where they stand in for the stored rows.

    @classmethod
    def of_copy(cls, points: Points, frame: Frame) -> Self:
        zeros = np.zeros(points.shape[1], np.float32)
        copy = padded(frame.coordinates(points), shared_size(*points.shape))
        return cls(zeros, zeros + 1, None, zeros, copy)


def gauge_for(points: Points, frame: Frame) -> tuple[Gauge, Frame]:
    """A gauge, and the frame with that gauge's errors added.

    It makes a copy of rows so extreme, or so close together, that it could not measure them, and
    of long rows that would be measured in float64, which is slower.
    """
    table, columns = points.table, points.shape[1]
    dtype = np.result_type(table.dtype, np.float32)
    if dtype == np.float64 and columns > _WIDEST_IN_FLOAT64:
        return Gauge.of_copy(points, frame), frame
    limits = np.finfo(dtype)
    scaling = points.scaling or Scaling(np.zeros(columns), np.ones(columns), np.ones(columns))
    slopes = scaling.weight / scaling.spread
    typical = sample(np.arange(len(points)), TYPICAL_ROWS)

    def length(vector: Floats) -> float:
        return float(frame.norm.of(vector[None])[0])

    if points.divisors is None:
        stored = table.take(points.first_rows(typical), axis=0).astype(np.float64)
        origin = np.median(stored, axis=0).astype(dtype)
        centre = origin.astype(np.float64)
        scaling.apply(centre)
        centre *= frame.scale
        factors, row_factors = slopes * frame.scale, np.ones(1)
        error = 10 * ROUNDING_64 * length(centre)
    else:
        origin, centre = scaling.offset.astype(dtype), np.zeros(columns)
        factors, row_factors = slopes, frame.scale / points.divisors.prod(axis=1)
        error = 2 * length((origin - scaling.offset) * slopes) * row_factors.max()
    shift = frame.centre - centre
    error += 8 * _ROUNDING * length(shift)
    error += 4 * float(limits.smallest_normal) * length(abs(factors) + 1) * (row_factors.max() + 1)

    used = scaling.weight != 0
    sizes = [factors[used], row_factors, scaling.spread[used], scaling.weight[used]]
    if points.divisors is not None:
        sizes.append(points.divisors[:, 0])
    # The difference of two stored values can overflow only where they are of the gauge's own type.
    extremes = [table.min(), table.max()] if table.dtype == dtype else []
    usual = np.median(frame.norm.of(points[typical] * frame.scale - frame.centre))
    if not (
        all(((abs(size) > _LEAST) & (abs(size) < _GREATEST)).all() for size in sizes)
        and np.abs(np.append(origin, extremes)).max() < limits.max / 4
        and error <= _TOLERATED * usual
    ):
        return Gauge.of_copy(points, frame), frame

    room = shared_size(*table.shape)
    gauge = Gauge(
        origin,
        factors.astype(dtype),
        None if points.divisors is None else as_aligned(padded(row_factors.astype(dtype), room)),
        shift.astype(np.float32),
    )
    added = 3 * float(limits.eps) + 2 * _ROUNDING
    return gauge, replace(
        frame,
        placing_error=frame.placing_error + added,
        relative_error=frame.relative_error + added,
        least_error=frame.least_error + float(error),
    )
