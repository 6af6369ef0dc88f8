"""Rejects a batch's bad rows, each with the first reason found."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from knnscore import schema
from knnscore.errors import quoted
from knnscore.limits import MAX_MAGNITUDE
from knnscore.metrics.rejects import GAP
from knnscore.schema import Rows
from knnscore.values.types import as_text, to_json

ORIGIN = pa.schema({schema.SOURCE_FILE: pa.string(), schema.SOURCE_ROW: pa.int64()})


class RowValidator:
    """Collects the verdicts on one batch. `good` marks the rows with nothing against them."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.good = np.ones(len(rows), dtype=bool)
        self.good[list(rows.faults)] = False
        self._reasons = dict(rows.faults)

    def reject(self, bad: ArrayLike, reason: str) -> None:
        indices = np.flatnonzero(np.asarray(bad) & self.good)
        self.good[indices] = False
        self._reasons.update(dict.fromkeys(indices.tolist(), reason))

    def reject_missing(self, missing: ArrayLike, name: str) -> None:
        self.reject(missing, f"{GAP} {quoted(name)}")

    def check_values(self, values: NDArray[np.float64], name: str, *, gaps_allowed: bool) -> None:
        """Rejects the rows of a column's [rows, width] values that no distance could use."""
        if values.min(initial=0) >= -MAX_MAGNITUDE and values.max(initial=0) <= MAX_MAGNITUDE:
            return
        size = np.fmax.reduce(np.abs(values), axis=1)
        self.reject(np.isinf(size), f"infinite value in {quoted(name)}")
        self.reject(size > MAX_MAGNITUDE, f"value beyond {MAX_MAGNITUDE:g} in {quoted(name)}")
        if not gaps_allowed:
            self.reject_missing(np.isnan(values).any(axis=1), name)

    def usable(self, table: pa.Table) -> pa.Table:
        """The good rows of a table that has one row for each of the batch's."""
        return table.filter(self.good) if self._reasons else table

    def usable_values(self, values: NDArray[Any]) -> NDArray[Any]:
        return values[self.good] if self._reasons else values

    def rejected(self, ids: pa.Table) -> pa.Table:
        """The rejected rows, in order. `ids` has the batch's id column, or no column."""
        indices = np.flatnonzero(~self.good)
        reasons = pa.array([self._reasons[index] for index in indices.tolist()], pa.string())
        columns = [
            *origin(self.rows, indices),
            *(column.take(indices) for column in ids.columns),
            reasons,
            self._raw_records(indices),
        ]
        return pa.table(
            columns, [*ORIGIN.names, *ids.column_names, schema.REASON, schema.RAW_RECORD]
        )

    def _raw_records(self, indices: NDArray[np.int64]) -> pa.Array:
        if not len(indices):
            return pa.array([], pa.string())
        if self.rows.records is not None:
            return pc.ascii_rtrim(self.rows.records.take(indices), "\r\n").cast(pa.string())
        table = self.rows.table.take(indices)
        texts = pa.table([as_text(column) for column in table.columns], table.column_names)
        return pa.array([to_json(record) for record in texts.to_pylist()], pa.string())


def origin(rows: Rows, indices: NDArray[np.int64]) -> list[pa.Array]:
    """The `ORIGIN` columns of some of a batch's rows."""
    files = pa.array(rows.files, pa.string()).take(rows.file_of[indices])
    return [files, pa.array(rows.numbers[indices])]
