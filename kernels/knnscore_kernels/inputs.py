"""Checks what a caller hands the kernel, and puts rows in the form that a metric measures."""

import numpy as np
from numpy.typing import ArrayLike

from knnscore_kernels.arrays import Array, Floats, Integers
from knnscore_kernels.batches import in_blocks
from knnscore_kernels.metrics import Metric, scale_to_unit_length
from knnscore_kernels.restrictions import Categories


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


def prepared(
    table: Array,
    metric: Metric,
    categories: Categories | None,
    name: str,
    first_row: int = 0,
    *,
    copy: bool = True,
) -> Floats:
    """A checked, row-major float64 copy. Without `copy`, the table itself if it needs no change."""
    is_ready = table.dtype == np.float64 and table.flags.c_contiguous
    copy = copy or not is_ready or metric.directions or categories is not None
    result = np.empty(table.shape) if copy else table

    def prepare(block: slice) -> None:
        rows = result[block]
        if copy:
            rows[:] = table[block]
        if not np.isfinite(rows).all():
            row, column = np.argwhere(~np.isfinite(rows))[0]
            raise ValueError(
                f"row {first_row + block.start + row}, column {column} of the {name} is "
                f"{rows[row, column]}; every value must be finite"
            )
        if categories:
            categories.set_apart(rows)
        if metric.directions:
            if not (has_direction := rows.any(axis=1)).all():
                raise ValueError(
                    f"row {first_row + block.start + has_direction.argmin()} of the {name} "
                    "is all zeros, so it has no direction to compare"
                )
            scale_to_unit_length(rows)

    in_blocks(prepare, table)
    return result
