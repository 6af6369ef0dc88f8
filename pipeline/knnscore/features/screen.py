"""Sets a batch's bad rows aside, each with the first reason found."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from knnscore import schema
from knnscore.errors import quoted
from knnscore.limits import MAX_MAGNITUDE
from knnscore.schema import Rows
from knnscore.values.types import as_text, to_json

_TOTALS = ("total", "totals", "subtotal", "grand total")

ORIGIN = pa.schema({schema.SOURCE_FILE: pa.string(), schema.SOURCE_ROW: pa.int64()})


class Screen:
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

    def reject_usable(self, bad: NDArray[np.bool_], reason: str) -> None:
        """As `reject`, with one mark for each row that is still good."""
        marks = self.good.copy()
        marks[self.good] = bad
        self.reject(marks, reason)

    def reject_missing(self, missing: ArrayLike, name: str) -> None:
        self.reject(missing, f"missing value in {quoted(name)}")

    def check_values(self, values: NDArray[np.float64], name: str, *, gaps_allowed: bool) -> None:
        """Rejects the rows of a column's [rows, width] values that no distance could use."""
        if values.min(initial=0) >= -MAX_MAGNITUDE and values.max(initial=0) <= MAX_MAGNITUDE:
            return
        size = np.fmax.reduce(np.abs(values), axis=1)
        self.reject(np.isinf(size), f"infinite value in {quoted(name)}")
        self.reject(size > MAX_MAGNITUDE, f"value beyond {MAX_MAGNITUDE:g} in {quoted(name)}")
        if not gaps_allowed:
            self.reject_missing(np.isnan(values).any(axis=1), name)

    def reject_totals(self, id_name: str) -> None:
        """Rejects the summary rows that a spreadsheet's author adds under the data."""
        if self.rows.records is not None:
            ids = pc.ascii_lower(pc.ascii_trim(self.rows.table[id_name], " :"))
            self.reject(pc.is_in(ids, pa.array(_TOTALS)), "a row of totals")

    def usable(self, table: pa.Table) -> pa.Table:
        """The good rows of a table that has one row for each of the batch's."""
        return table.filter(self.good) if self._reasons else table

    def usable_points(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        return points[self.good] if self._reasons else points

    def rejected(self, ids: pa.Table) -> pa.Table:
        """The rows set aside, in order. `ids` has the batch's id column, or no column."""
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
