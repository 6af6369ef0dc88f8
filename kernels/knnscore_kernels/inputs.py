"""Checks what a caller hands the kernel, and puts rows in the form that a metric measures."""

import numpy as np
from numpy.typing import ArrayLike

from knnscore_kernels.arrays import Array, Floats, Integers, row_blocks
from knnscore_kernels.metrics import Metric, scale_to_unit_length
from knnscore_kernels.restrictions import check_codes, set_apart
from knnscore_kernels.scaling import Scaling


def as_table(values: ArrayLike, name: str) -> Array:
    table = np.asarray(values)
    if table.ndim != 2:
        raise ValueError(f"the {name} must have shape [rows, columns], not {table.shape}")
    if table.dtype.kind not in "biuf":
        raise ValueError(f"the {name} must hold real numbers, not {table.dtype}")
    return table


def whole_numbers(values: ArrayLike, shape: tuple[int, ...], name: str) -> Integers:
    """Checks ranks, groups or ranges."""
    array = np.asarray(values)
    if array.shape != shape or array.dtype.kind not in "iu":
        raise ValueError(
            f"{name} must be integers of shape {shape}, not {array.dtype} {array.shape}"
        )
    if array.size and not (array.min() >= 0 and array.max() < 2**31):
        raise ValueError(f"{name} must be from 0 to 2**31 - 1")
    return array.astype(np.int64)


def checked_scaling(scaling: Scaling, columns: int) -> Scaling:
    scaling = Scaling(*(np.array(part, np.float64) for part in scaling))
    if not all(part.shape == (columns,) and np.isfinite(part).all() for part in scaling):
        raise ValueError(f"each part of a scaling must be {columns} finite numbers")
    if not scaling.spread.all():
        raise ValueError("a scaling's spread must not be 0")
    return scaling


def prepared(queries: Array, metric: Metric, first_row: int) -> Floats:
    """Some queries, checked and in row-major float64, as the metric measures them."""
    changes = metric.directions or metric.caps is not None
    rows = np.array(queries, np.float64, order="C", copy=True if changes else None)
    for block in row_blocks(*rows.shape):
        prepare(rows[block], metric, "queries", first_row + block.start)
    return rows


def prepare(rows: Floats, metric: Metric, name: str, first_row: int) -> Floats | None:
    """Checks [N, D] rows, and changes them in place into what the metric measures.

    For a metric of directions, it returns the [N, 2] divisors that gave them unit length.
    """
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise ValueError(
            f"row {first_row + row}, column {column} of the {name} is "
            f"{rows[row, column]}; every value must be finite"
        )
    if metric.caps is not None:
        check_codes(rows, metric.caps)
        set_apart(rows, metric.caps)
    if not metric.directions:
        return None
    divisors = scale_to_unit_length(rows)
    if not divisors[:, 0].all():
        raise ValueError(
            f"row {first_row + divisors[:, 0].argmin()} of the {name} "
            "is all zeros, so it has no direction to compare"
        )
    return divisors
