"""The shapes that the layers hand to each other, and the names of the output's columns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Task = Literal["regression", "classification"]

SOURCE_FILE = "source_file"
SOURCE_ROW = "source_row"
PREDICTION = "prediction"
CONFIDENCE = "confidence"
LOWER = "lower"
UPPER = "upper"
NEIGHBOR_COUNT = "neighbor_count"
NEIGHBOR_IDS = "neighbor_ids"
NEIGHBOR_DISTANCES = "neighbor_distances"
NEIGHBOR_TARGETS = "neighbor_targets"
PROBABILITY_PREFIX = "probability_"
REASON = "reason"
RAW_RECORD = "raw_record"


class Notation(StrEnum):
    """What is known of how a source writes fractions."""

    POINT = "."
    COMMA = ","
    LIKELY_POINT = "likely point"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Roles:
    """The job's columns. Features stand in the reference's order, which distances follow."""

    features: tuple[str, ...]
    target: str
    id: str | None = None
    keep: tuple[str, ...] = ()
    match: tuple[str, ...] = ()
    before: str | None = None
    row_weight: str | None = None
    slices: tuple[str, ...] = ()

    @property
    def copied(self) -> tuple[str, ...]:
        """The columns that every query must have for the output's sake: the id, then the kept."""
        names = (self.id, *self.keep) if self.id else self.keep
        return tuple(dict.fromkeys(name for name in names if name != self.target))

    @property
    def of_queries(self) -> tuple[str, ...]:
        """All that is read from a query source. Only the target may be absent."""
        return _distinct(
            *self.features, *self.match, self.before, *self.slices, *self.copied, self.target
        )

    @property
    def of_reference(self) -> tuple[str, ...]:
        """All that is read from a reference source, apart from an id."""
        return _distinct(*self.features, *self.match, self.before, self.row_weight, self.target)


def _distinct(*names: str | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for name in names if name))


@dataclass(frozen=True)
class Rows:
    """Records of one source, by their `numbers` in it from 1, under the job's column names.

    From a text file every column is text, `records` holds the records as they were written,
    and `faults` gives the reason for each one that could not be cut into fields.
    """

    table: pa.Table
    file: str | None
    numbers: NDArray[np.int64]
    records: pa.Array | None = None
    faults: Mapping[int, str] = field(default_factory=dict)
    notation: Notation = Notation.POINT

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def slice(self, start: int, length: int) -> "Rows":
        if start == 0 and length >= len(self):
            return self
        return replace(
            self,
            table=self.table.slice(start, length),
            numbers=self.numbers[start : start + length],
            records=None if self.records is None else self.records.slice(start, length),
            faults={i - start: why for i, why in self.faults.items() if 0 <= i - start < length},
        )

    def take(self, indices: NDArray[np.int64]) -> "Rows":
        faulty = np.flatnonzero(np.isin(indices, list(self.faults))).tolist()
        return replace(
            self,
            table=self.table.take(indices),
            numbers=self.numbers[indices],
            records=None if self.records is None else self.records.take(indices),
            faults={index: self.faults[int(indices[index])] for index in faulty},
        )

    def place(self, index: int) -> str:
        """Where the record at `index` stands, for a message."""
        return place(self.file, int(self.numbers[index]))


def place(file: str | None, row: int) -> str:
    """`sales.csv, row 12`."""
    return f"{file}, row {row:,}" if file else f"row {row:,}"
