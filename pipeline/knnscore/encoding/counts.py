"""Counts a reference column's values by kind, which is what tells what the column is."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knnscore.metrics.rejects import Example
from knnscore.metrics.statistic import Statistic, merged_by
from knnscore.schema import Rows
from knnscore.values.gaps import with_gaps
from knnscore.values.numbers import read_numbers
from knnscore.values.sameness import is_typed, trimmed_text
from knnscore.values.times import (
    LOOKS_LIKE_DATE,
    DateOrder,
    TimeStyle,
    date_orders,
    is_time,
    time_styles,
)
from knnscore.values.types import as_text, decoded, is_number, is_text, is_vector
from knnscore.values.units import AMOUNT
from knnscore.values.vectors import LOOKS_LIKE_VECTOR, read_vectors

Kind = Literal["number", "boolean", "time", "category", "vector"]

# A column of words may hold this many different numbers or dates, which then are categories too.
MOST_STRAYS = 100

_PATTERNS: dict[Kind, str] = {
    "boolean": "(?i)^(?:true|false)$",
    "time": LOOKS_LIKE_DATE,
    "vector": LOOKS_LIKE_VECTOR,
}


def _few(ours: frozenset[str], theirs: frozenset[str]) -> frozenset[str]:
    return ours if len(ours) > MOST_STRAYS else ours | theirs


@dataclass(frozen=True)
class ColumnCounts(Statistic):
    """One column's values by kind. Gaps count as nothing.

    The different values are kept only as far as a category needs them: `words` and `typed`
    (numbers) until they pass `most_values`, and `strays`, which are values of any other kind,
    while they are few.
    """

    kinds: dict[Kind, int] = field(default_factory=dict)
    vector_lengths: dict[int, int] = field(default_factory=dict)
    amounts_with_units: int = 0
    date_orders: frozenset[DateOrder] = merged_by(operator.or_, frozenset())
    time_styles: frozenset[TimeStyle] = merged_by(operator.or_, frozenset())
    has_fractions: bool = merged_by(operator.or_, False)
    has_gap_words: bool = merged_by(operator.or_, False)
    # A text file cannot say that its digits are codes, but a table's column type can.
    stored_as_text: bool = merged_by(operator.and_, True)
    first_text: Example | None = merged_by(min)
    words: frozenset[str] = merged_by(operator.or_, frozenset())
    typed: frozenset[str] = merged_by(operator.or_, frozenset())
    strays: frozenset[str] = merged_by(_few, frozenset())
    most_values: int | None = merged_by(min)

    def __add__(self, other: "ColumnCounts") -> "ColumnCounts":
        if self.has_too_many:
            other = replace(other, words=frozenset(), typed=frozenset())
        return super().__add__(other)

    @classmethod
    def of(
        cls, rows: Rows, name: str, missing_values: Sequence[str], *, is_category: bool
    ) -> "ColumnCounts":
        """One batch. Of a column that is known to be a category, only the values are noted."""
        rows = with_gaps(rows, name, missing_values)
        column = rows.table[name]
        kind, filled = decoded(column.type), len(column) - column.null_count
        if is_category:
            values = _distinct(column)
            return cls(typed=values) if is_typed(kind) else cls(words=values)
        if is_number(kind) or is_text(kind):
            return _count_values(rows, name)
        if is_vector(kind):
            return cls({"vector": filled}, _lengths(column), stored_as_text=False)
        counts = cls(strays=_distinct_if_few(column), stored_as_text=False)
        if is_time(kind):
            return replace(
                counts, kinds={"time": filled}, time_styles=frozenset(time_styles(column))
            )
        return replace(
            counts, kinds={"boolean" if pa.types.is_boolean(kind) else "category": filled}
        )

    @property
    def total(self) -> int:
        return sum(self.kinds.values())

    @property
    def has_too_many(self) -> bool:
        """Whether some of the different values may have gone unnoted."""
        return self.most_values is not None and len(self.words) + len(self.typed) > self.most_values

    @property
    def commonest(self) -> Kind | None:
        """The kind of more than half of the values, if there is one."""
        return next((kind for kind, count in self.kinds.items() if 2 * count > self.total), None)

    @property
    def holds_codes(self) -> bool:
        """Whether a table stores it as text, although every value is a whole number."""
        return self.stored_as_text and not (
            self.has_fractions or self.has_gap_words or self.first_text
        )


def _count_values(rows: Rows, name: str) -> ColumnCounts:
    column, numbers = rows.table[name], read_numbers(rows, name)
    if rows.faults:
        intact = ~np.isin(np.arange(len(rows)), list(rows.faults))
    else:
        intact = np.ones(len(rows), dtype=bool)
    is_number_, is_text_ = intact & ~np.isnan(numbers.values), intact & numbers.text
    as_words = is_text(decoded(column.type))
    gaps = intact & ~is_number_ & ~is_text_
    gap_words = _distinct(column.filter(gaps)) if as_words and gaps.any() else frozenset()
    counts = ColumnCounts(
        kinds={"number": int(is_number_.sum())},
        has_fractions=bool((np.floor(numbers.values) < numbers.values).any()),
        has_gap_words=bool(gap_words),
        stored_as_text=as_words and rows.records is None,
        words=gap_words,
    )
    if is_text_.any():
        counts += _count_texts(rows, name, is_text_)
    if counts.holds_codes:
        return replace(counts, words=_distinct(column))
    strays = _distinct_if_few(column if is_number_.all() else column.filter(is_number_))
    return counts + ColumnCounts(strays=strays)


def _count_texts(rows: Rows, name: str, chosen: NDArray[np.bool_]) -> ColumnCounts:
    """Of the chosen cells, which are neither numbers nor gaps."""
    cells = pc.utf8_trim_whitespace(as_text(rows.table[name].filter(chosen)))
    texts, repeats = cells.value_counts().flatten()
    repeats, left = repeats.to_numpy(), np.ones(len(texts), dtype=bool)
    marks: dict[Kind, NDArray[np.bool_]] = {}
    for kind, pattern in _PATTERNS.items():
        marks[kind] = np.asarray(pc.match_substring_regex(texts, pattern))
        left &= ~marks[kind]
    marks["category"] = left
    with_units = np.asarray(pc.match_substring_regex(texts, AMOUNT))
    first = int(chosen.argmax())
    file = rows.files[rows.file_of[first]]
    counts = ColumnCounts(
        kinds={kind: int(repeats[mark].sum()) for kind, mark in marks.items()},
        amounts_with_units=int(repeats[with_units].sum()),
        first_text=Example(file or "", int(rows.numbers[first]), texts[0].as_py()[:200]),
        words=frozenset(texts.filter(left).to_pylist()),
        strays=frozenset(texts.filter(~left)[: MOST_STRAYS + 1].to_pylist()),
    )
    if marks["vector"].any():
        counts = replace(counts, vector_lengths=_lengths(read_vectors(cells)))
    if len(dates := texts.filter(marks["time"])):
        orders, styles = frozenset(date_orders(dates)), frozenset(time_styles(dates))
        counts = replace(counts, date_orders=orders, time_styles=styles)
    return counts


def _lengths(vectors: pa.ChunkedArray) -> dict[int, int]:
    lengths = pc.list_value_length(vectors).drop_null().value_counts().to_pylist()
    return {item["values"]: item["counts"] for item in lengths}


def _distinct(column: pa.ChunkedArray) -> frozenset[str]:
    if not pa.types.is_nested(kind := decoded(column.type)):
        column = pa.chunked_array([column.cast(kind).unique()])
    return frozenset(trimmed_text(column).drop_null().to_pylist())


def _distinct_if_few(column: pa.ChunkedArray) -> frozenset[str]:
    """All the different values, or else just enough to show that they are many."""
    start = _distinct(column[: 2 * MOST_STRAYS])
    return (
        start if len(start) > MOST_STRAYS or len(column) <= 2 * MOST_STRAYS else _distinct(column)
    )
