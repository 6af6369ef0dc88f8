"""The shapes that the layers hand to each other, and the names of the output's columns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

import pyarrow as pa

Task = Literal["regression", "classification"]

SOURCE_FILE = "source_file"
SOURCE_ROW = "source_row"
PREDICTION = "prediction"
CONFIDENCE = "confidence"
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

    @property
    def copied(self) -> tuple[str, ...]:
        """The columns that every query must have for the output's sake: the id, then the kept."""
        names = (self.id, *self.keep) if self.id else self.keep
        return tuple(dict.fromkeys(name for name in names if name != self.target))

    @property
    def all(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.features, *self.copied, self.target)))


@dataclass(frozen=True)
class Rows:
    """Consecutive records of one source, with columns under the job's own names.

    From a text file every column is text, `records` holds the records as they were written,
    and `faults` gives the reason for each one that could not be cut into fields.
    """

    table: pa.Table
    file: str | None
    first_row: int
    records: pa.Array | None = None
    faults: Mapping[int, str] = field(default_factory=dict)
    notation: Notation = Notation.POINT

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def place(self, index: int) -> str:
        """Where the record at `index` stands, for a message."""
        return place(self.file, self.first_row + index)


def place(file: str | None, row: int) -> str:
    """`sales.csv, row 12`."""
    return f"{file}, row {row:,}" if file else f"row {row:,}"
