"""How each kind of column becomes numbers, and which of its rows that rejects."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knnscore.encoding.counts import Kind
from knnscore.encoding.validator import RowValidator
from knnscore.errors import JobError, quoted
from knnscore.schema import Rows
from knnscore.values.gaps import look_like_gaps, with_gaps
from knnscore.values.numbers import Numbers, can_hold_numbers, is_missing, read_numbers, read_truths
from knnscore.values.times import DateOrder, TimeStyle, is_time, read_times, time_styles
from knnscore.values.types import as_text, decoded, is_vector
from knnscore.values.vectors import can_hold_vectors, read_vectors
from knnscore.values.vocabulary import ABSENT, Vocabulary

_GAP_IN_A_CATEGORY = "?"
_NOUNS = {"number": "a number", "boolean": "true or false", "time": "a date", "vector": "a vector"}


@dataclass(frozen=True)
class Column:
    """A column that the reference has shown to be of one kind. A vector is `width` numbers.

    `unclear_times` are the styles of time that cannot be compared with the reference's without a
    `time_zone`. Outside the `believable` range, a number such as -9999 is taken for a stand-in.
    """

    name: str
    kind: Kind = "number"
    width: int = 1
    missing_values: tuple[str, ...] = ()
    vocabulary: Vocabulary | None = None
    date_order: DateOrder | None = None
    time_zone: str | None = None
    unclear_times: tuple[TimeStyle, ...] = ()
    believable: tuple[float, float] | None = None

    @property
    def dimension_names(self) -> list[str]:
        if self.kind == "vector":
            return [f"{self.name}[{i}]" for i in range(self.width)]
        return [self.name]

    def accepts(self, stored: pa.DataType) -> bool:
        """Whether a source that stores the column as this type can be read."""
        stored = decoded(stored)
        if self.kind == "vector":
            return can_hold_vectors(stored)
        own = {"boolean": pa.types.is_boolean(stored), "time": is_time(stored)}
        return can_hold_numbers(stored) or own.get(
            self.kind, self.kind == "category" and any(own.values())
        )

    def read(self, validator: RowValidator, *, gaps_allowed: bool) -> NDArray[np.float64]:
        """The batch's values as [rows, width], with NaN in gaps. Categories give their codes."""
        rows = with_gaps(validator.rows, self.name, self.missing_values)
        numbers = self._read_vectors(rows, validator) if self.kind == "vector" else self.parse(rows)
        values = numbers.values.reshape(len(rows), self.width)
        if numbers.text.any():
            validator.reject(numbers.text, f"not {_NOUNS[self.kind]} in {quoted(self.name)}")
        validator.check_values(values, self.name, gaps_allowed=gaps_allowed)
        if (stand_ins := self.stand_ins(numbers.values)) is not None:
            reason = f"a stand-in for a gap in {quoted(self.name)} (see --missing-values)"
            validator.reject(stand_ins, reason)
        return values

    def parse(self, rows: Rows) -> Numbers:
        """One value a row, with no verdict on it. Not for vectors."""
        if self.vocabulary is not None:
            codes = self.vocabulary.codes(rows.table[self.name], _GAP_IN_A_CATEGORY)
            return Numbers.plain(np.where(codes == ABSENT, np.nan, codes))
        if self.kind == "time":
            self._check_zone(rows)
            return read_times(rows, self.name, self.date_order, self.time_zone)
        return (read_truths if self.kind == "boolean" else read_numbers)(rows, self.name)

    def stand_ins(self, values: NDArray[np.float64]) -> NDArray[np.bool_] | None:
        """Marks the values such as -9999 that lie far from the reference's. None if none does."""
        if self.believable is None or not len(values):
            return None
        low, high = self.believable
        if np.fmin.reduce(values) >= low and np.fmax.reduce(values) <= high:
            return None
        return ((values < low) | (values > high)) & look_like_gaps(values)

    def _check_zone(self, rows: Rows) -> None:
        if self.unclear_times and time_styles(rows.table[self.name]) & set(self.unclear_times):
            ours, theirs = (
                ("no zone", "a zone") if "zoned" in self.unclear_times else ("a zone", "none")
            )
            raise JobError(
                f"The reference's times in {quoted(self.name)} have {ours}, but some in "
                f"{rows.files[0] or 'the queries'} have {theirs}.\n{ASK_FOR_ZONE}"
            )

    def _read_vectors(self, rows: Rows, validator: RowValidator) -> Numbers:
        given = rows.table[self.name]
        column, unreadable = read_vectors(given), np.zeros(len(rows), dtype=bool)
        if column.null_count and not is_vector(given.type):
            gaps = is_missing(pc.utf8_trim_whitespace(as_text(given)))
            unreadable = np.asarray(column.is_null()) & ~gaps
        lengths = pc.list_value_length(column).fill_null(-1).to_numpy()
        right = lengths == self.width
        validator.reject(
            ~right & (lengths >= 0), f"length is not {self.width} in {quoted(self.name)}"
        )
        flat = pc.list_flatten(column if right.all() else column.filter(right))
        values = flat.cast(pa.float64(), safe=False).to_numpy().reshape(-1, self.width)
        if right.all():
            return Numbers.plain(values)
        padded = np.full((len(column), self.width), np.nan)
        padded[right] = values
        return Numbers(padded, unreadable)


ASK_FOR_ZONE = "Name the zone of times that give none with --time-zone, such as UTC or Asia/Tokyo."
