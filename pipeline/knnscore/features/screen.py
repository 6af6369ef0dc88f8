"""Reads a batch's numbers and sets its bad rows aside, each with the first reason found."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from knnscore import schema
from knnscore.errors import quoted
from knnscore.features.census import Census
from knnscore.features.scaling import Scaling
from knnscore.limits import MAX_MAGNITUDE
from knnscore.schema import Rows
from knnscore.values.numbers import Numbers, read_numbers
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

    def reject(self, bad: NDArray[np.bool_], reason: str) -> None:
        indices = np.flatnonzero(bad & self.good)
        self.good[indices] = False
        self._reasons.update(dict.fromkeys(indices.tolist(), reason))

    def numbers(self, name: str, *, gaps_allowed: bool) -> Numbers:
        """Reads a numeric column and rejects the rows where it is unusable."""
        numbers = read_numbers(self.rows, name)
        size = np.abs(numbers.values)
        if not size.max() <= MAX_MAGNITUDE:
            self.reject(numbers.text, f"not a number in {quoted(name)}")
            self.reject(np.isinf(size), f"infinite value in {quoted(name)}")
            self.reject(size > MAX_MAGNITUDE, f"value beyond {MAX_MAGNITUDE:g} in {quoted(name)}")
            if not gaps_allowed:
                self.reject_missing(np.isnan(size), name)
        return numbers

    def reject_missing(self, missing: ArrayLike, name: str) -> None:
        self.reject(np.asarray(missing), f"missing value in {quoted(name)}")

    def reject_totals(self, id_name: str) -> None:
        """Rejects the summary rows that a spreadsheet's author adds under the data."""
        if self.rows.records is not None:
            ids = pc.ascii_lower(pc.ascii_trim(self.rows.table[id_name], " :"))
            self.reject(pc.is_in(ids, pa.array(_TOTALS)).to_numpy(), "a row of totals")

    def features(
        self, names: Sequence[str], gaps_allowed: bool, censuses: Sequence[Census] = ()
    ) -> NDArray[np.float64]:
        """Reads the features of every row as [rows, features], counting them in any censuses."""
        values = np.empty((len(self.rows), len(names)), order="F")
        for index, name in enumerate(names):
            numbers = self.numbers(name, gaps_allowed=gaps_allowed)
            values[:, index] = numbers.values
            if censuses:
                censuses[index].count(self.rows, numbers)
        return values

    def scale(
        self, values: NDArray[np.float64], names: Sequence[str], scaling: Scaling, metric: str
    ) -> None:
        """Scales the features in place, and rejects the rows that then have no distance."""
        scaling.apply(values)
        for bad, reason in unmeasurable(values, names, metric):
            self.reject(bad, reason)

    def usable(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """The good rows of an array with one row for each of the batch's."""
        return values[self.good] if self._reasons else values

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
        return pa.table(columns, schema=rejected_schema(ids.schema))

    def _raw_records(self, indices: NDArray[np.int64]) -> pa.Array:
        if not len(indices):
            return pa.array([], pa.string())
        if self.rows.records is not None:
            return pc.ascii_rtrim(self.rows.records.take(indices), "\r\n").cast(pa.string())
        table = self.rows.table.take(indices)
        texts = pa.table([as_text(column) for column in table.columns], table.column_names)
        return pa.array([to_json(record) for record in texts.to_pylist()], pa.string())


def unmeasurable(
    points: NDArray[np.float64], names: Sequence[str], metric: str
) -> Iterator[tuple[NDArray[np.bool_], str]]:
    """Marks, reason by reason, the scaled points to which no distance can be given."""
    within = np.maximum(points.max(axis=0), -points.min(axis=0)) <= MAX_MAGNITUDE
    for index in np.flatnonzero(~within).tolist():
        too_far = np.abs(points[:, index]) > MAX_MAGNITUDE
        yield too_far, f"too far out to scale in {quoted(names[index])}"
    if metric == "cosine":
        yield np.count_nonzero(points, axis=1) == 0, "zero vector, which has no cosine distance"


def origin(rows: Rows, indices: NDArray[np.int64]) -> list[pa.Array]:
    """The `ORIGIN` columns of some of a batch's rows."""
    file = pa.scalar(rows.file, pa.string())
    return [pa.repeat(file, len(indices)), pa.array(indices + rows.first_row)]


def rejected_schema(ids: pa.Schema) -> pa.Schema:
    """The columns of a list of rejected rows. `ids` has the id's field, or none."""
    return pa.schema(
        [*ORIGIN, *ids, (schema.REASON, pa.string()), (schema.RAW_RECORD, pa.string())]
    )
