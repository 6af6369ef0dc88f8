"""Measures a stored row against a query, inside a compiled loop.

A row is read in equal windows of columns. The last one overlaps the one before, so that rows need
no padding, and its repeated columns count for nothing.
"""

from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf

from knnscore_kernels.arrays import Array, aligned
from knnscore_kernels.gauge import Gauge
from knnscore_kernels.metrics import Norm
from knnscore_kernels.shapes import LANES, bucket, grouping
from knnscore_kernels.xla import as_tensor, read, read_part, sum_groups


class Measured(NamedTuple):
    """The stored rows and their gauge."""

    table: tf.Tensor  # [N, D]
    rows: tf.Tensor  # The row of the table at each position.
    origin: tf.Tensor  # [windows, size, lanes]
    factors: tf.Tensor  # As the origin.
    row_factors: tuple[tf.Tensor, ...]  # Nothing, or [N].

    @classmethod
    def by(cls, gauge: Gauge, table: Array, rows: Array) -> Self:
        table = table if gauge.copy is None else gauge.copy
        return cls(
            as_tensor(table.view(np.uint8) if table.dtype == bool else table),
            as_tensor(rows),
            as_tensor(in_windows(gauge.origin[None], 1)[0]),
            as_tensor(in_windows(gauge.factors[None], 1)[0]),
            () if gauge.row_factors is None else (as_tensor(gauge.row_factors),),
        )

    def score(
        self, position: tf.Tensor, queries: tf.Tensor, query: tf.Tensor, norm: Norm
    ) -> tf.Tensor:
        """From the row at a position to one of [batch, windows, size, lanes] queries."""
        windows, size, lanes = self.origin.shape
        row = read(self.rows, position)

        def terms(window: tf.Tensor) -> tf.Tensor:
            stored = read_part(self.table, row, window * (size * lanes), size * lanes)
            values = tf.cast(tf.reshape(stored, [size, lanes]), self.origin.dtype)
            values = (values - read(self.origin, window)) * read(self.factors, window)
            if self.row_factors:
                values *= read(self.row_factors[0], row)
            return norm.term(tf.cast(values, tf.float32) - read(queries, query, window))

        return tf.reduce_sum(sum_groups(windows, terms, tf.float32, lanes))


def in_windows(rows: Array, count: int) -> Array:
    """[N, D] rows as the first of [count, windows, size, lanes], with 0 in repeated columns."""
    columns = rows.shape[1]
    lanes = min(bucket(columns + 1) // 2, LANES)
    windows, size = grouping(-(-columns // lanes))
    # With one window, XLA would merge the two sums into one that it vectorizes badly.
    if windows == 1:
        windows, size = 2, -(-size // 2)
    whole = aligned((count, windows * size * lanes), rows.dtype)
    last, repeated = (windows - 1) * size * lanes, whole.shape[1] - columns
    whole[: len(rows), :last] = rows[:, :last]
    whole[: len(rows), last : last + repeated] = 0
    whole[: len(rows), last + repeated :] = rows[:, last:]
    return whole.reshape(count, windows, size, lanes)
