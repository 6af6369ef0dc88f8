"""The reference's exact rows, kept in the type that they came in and widened on demand."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from knnscore_kernels.arrays import Array, Floats, Integers, aligned
from knnscore_kernels.batches import in_blocks
from knnscore_kernels.distinct import find_copies, hashes_of
from knnscore_kernels.inputs import prepare
from knnscore_kernels.metrics import Metric
from knnscore_kernels.nearest import Copies
from knnscore_kernels.restrictions import set_apart
from knnscore_kernels.scaling import Scaling


@dataclass(frozen=True)
class Points:
    """The distinct rows. Indexing gives a new float64 array of them, as a metric measures them."""

    table: Array  # [N or more, D]: every row, copies included. Any further rows are padding.
    row_count: int
    scaling: Scaling | None
    caps: Floats | None  # [D], where some columns are categories.
    divisors: Floats | None  # [N, 2], which give each row unit length.
    largest: float  # The greatest magnitude in any point.
    copies: Copies | None

    @classmethod
    def of(
        cls,
        table: Array,
        metric: Metric,
        scaling: Scaling | None = None,
        ranks: Integers | None = None,
    ) -> Self:
        """Checks the rows and finds their copies. It may keep `table`, but never changes it."""
        kept = table.dtype.newbyteorder("=") if table.dtype.itemsize <= 8 else np.dtype(np.float64)
        scale_once = scaling is not None and kept == np.float64
        stored = aligned(table.shape, kept) if scale_once else np.ascontiguousarray(table, kept)
        divisors = np.empty((len(table), 2)) if metric.directions else None
        hashes, extremes = np.empty(len(table), np.int64), []

        def survey(block: slice) -> None:
            rows = table[block].astype(np.float64, order="C")
            if scaling is not None:
                scaling.apply(rows)
            if scale_once:
                stored[block] = rows
            used = prepare(rows, metric, "reference", block.start)
            if divisors is not None:
                divisors[block] = used
            extremes.append(max(rows.max(), -rows.min()))
            hashes[block] = hashes_of(rows)

        in_blocks(survey, table)
        left = None if scale_once else scaling
        every_row = cls(stored, len(table), left, metric.caps, divisors, float(max(extremes)), None)
        return replace(every_row, copies=find_copies(every_row, hashes, ranks))

    def __len__(self) -> int:
        return self.row_count if self.copies is None else len(self.copies.starts) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.table.shape[1]

    def __getitem__(self, points: Integers | slice) -> Floats:
        if isinstance(points, slice):
            points = np.arange(*points.indices(len(self)))
        rows = self.first_rows(points)
        values = self.scaled(rows)
        if self.caps is not None:
            set_apart(values, self.caps)
        if self.divisors is not None:
            for divisors in self.divisors.take(rows, axis=0).T:
                values /= divisors[:, None]
        return values

    def first_rows(self, points: Integers) -> Integers:
        """The earliest reference row of each point."""
        if self.copies is None:
            return points
        return self.copies.rows.take(self.copies.starts.take(points))

    def scaled(self, rows: Integers) -> Floats:
        """Some reference rows, as a query would give them."""
        values = self.table.take(rows, axis=0, mode="clip").astype(np.float64, copy=False)
        if self.scaling is not None:
            self.scaling.apply(values)
        return values
