"""The shapes that the layers hand to each other, and the names of the output's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import accumulate
from typing import Any, Literal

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
        """All that is read from a reference source. Only the id may be absent."""
        return _distinct(
            *self.features, *self.match, self.before, self.row_weight, self.target, self.id
        )


def _distinct(*names: str | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for name in names if name))


@dataclass(frozen=True)
class Rows:
    """Records under the job's column names, each by its number, from 1, in one of the `files`.

    From a text file every column is text, `records` holds the records as they were written,
    and `faults` gives the reason for each one that could not be cut into fields.
    """

    table: pa.Table
    files: tuple[str | None, ...]
    file_of: NDArray[np.int32]
    numbers: NDArray[np.int64]
    records: pa.ChunkedArray | None = None
    faults: Mapping[int, str] = field(default_factory=dict)
    notation: Notation = Notation.POINT

    @classmethod
    def of(cls, table: pa.Table, file: str | None, first_row: int, **as_text: Any) -> "Rows":
        """Consecutive records of one source."""
        count = table.num_rows
        numbers = np.arange(first_row, first_row + count)
        return cls(table, (file,), np.zeros(count, np.int32), numbers, **as_text)

    def is_like(self, other: "Rows") -> bool:
        """Whether the two are read in the same way, and so can be joined."""
        same_kind = (self.records is None) == (other.records is None)
        return same_kind and (self.notation, self.table.schema) == (
            other.notation,
            other.table.schema,
        )

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        starts = accumulate(map(len, parts[:-1]), initial=0)
        first_files = accumulate((len(part.files) for part in parts[:-1]), initial=0)
        texts = [
            chunk for part in parts if part.records is not None for chunk in part.records.chunks
        ]
        return cls(
            pa.concat_tables(part.table for part in parts),
            tuple(file for part in parts for file in part.files),
            np.concatenate(
                [part.file_of + first for part, first in zip(parts, first_files, strict=True)]
            ),
            np.concatenate([part.numbers for part in parts]),
            pa.chunked_array(texts) if texts else None,
            {
                start + index: why
                for part, start in zip(parts, starts, strict=True)
                for index, why in part.faults.items()
            },
            parts[0].notation,
        )

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def slice(self, start: int, length: int) -> "Rows":
        if start == 0 and length >= len(self):
            return self
        return replace(
            self,
            table=self.table.slice(start, length),
            file_of=self.file_of[start : start + length],
            numbers=self.numbers[start : start + length],
            records=None if self.records is None else self.records.slice(start, length),
            faults={i - start: why for i, why in self.faults.items() if 0 <= i - start < length},
        )

    def take(self, indices: NDArray[np.int64]) -> "Rows":
        faulty = np.flatnonzero(np.isin(indices, list(self.faults))).tolist()
        return replace(
            self,
            table=self.table.take(indices),
            file_of=self.file_of[indices],
            numbers=self.numbers[indices],
            records=None if self.records is None else self.records.take(indices),
            faults={index: self.faults[int(indices[index])] for index in faulty},
        )

    def place(self, index: int) -> str:
        """Where the record at `index` stands, for a message."""
        return place(self.files[self.file_of[index]], int(self.numbers[index]))


def place(file: str | None, row: int) -> str:
    """`sales.csv, row 12`."""
    return f"{file}, row {row:,}" if file else f"row {row:,}"
