"""How each kind of column becomes numbers, and which of its rows that sets aside."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knnscore.errors import quoted
from knnscore.features.census import Kind
from knnscore.features.screen import Screen
from knnscore.values.labels import ABSENT, Vocabulary, label_text
from knnscore.values.numbers import Numbers, can_hold_numbers, read_numbers, read_truths
from knnscore.values.times import DateOrder, is_time, read_times
from knnscore.values.types import decoded, is_vector

MISSING_CATEGORY = "?"

_NOUNS = {"number": "a number", "boolean": "true or false", "time": "a date"}


@dataclass(frozen=True)
class Column:
    """A column that the reference has shown to be of one kind. A vector is `width` numbers."""

    name: str
    kind: Kind = "number"
    width: int = 1
    vocabulary: Vocabulary | None = None
    date_order: DateOrder | None = None

    @property
    def dimension_names(self) -> list[str]:
        return (
            [f"{self.name}[{i}]" for i in range(self.width)]
            if self.kind == "vector"
            else [self.name]
        )

    def accepts(self, stored: pa.DataType) -> bool:
        """Whether a source that stores the column as this type can be read."""
        stored = decoded(stored)
        if self.kind == "vector":
            return is_vector(stored) or bool(pa.types.is_null(stored))
        own = {"boolean": pa.types.is_boolean(stored), "time": is_time(stored)}
        return can_hold_numbers(stored) or own.get(
            self.kind, self.kind == "category" and any(own.values())
        )

    def read(self, screen: Screen, *, gaps_allowed: bool) -> NDArray[np.float64]:
        """The batch's values as [rows, width], with NaN in gaps. Categories give their codes."""
        rows = screen.rows
        if self.kind == "vector":
            numbers = self._read_vectors(screen)
        elif self.vocabulary is not None:
            codes = self.vocabulary.codes(label_text(rows.table[self.name], MISSING_CATEGORY))
            numbers = Numbers.plain(np.where(codes == ABSENT, np.nan, codes))
        elif self.kind == "time":
            numbers = read_times(rows, self.name, self.date_order)
        else:
            numbers = (read_truths if self.kind == "boolean" else read_numbers)(rows, self.name)
        values = numbers.values.reshape(len(rows), self.width)
        if numbers.text.any():
            screen.reject(numbers.text, f"not {_NOUNS[self.kind]} in {quoted(self.name)}")
        screen.check_values(values, self.name, gaps_allowed=gaps_allowed)
        return values

    def _read_vectors(self, screen: Screen) -> Numbers:
        column = screen.rows.table[self.name]
        if pa.types.is_null(column.type):
            return Numbers.plain(np.full((len(column), self.width), np.nan))
        lengths = pc.list_value_length(column).fill_null(-1).to_numpy()
        right = lengths == self.width
        screen.reject(~right & (lengths >= 0), f"length is not {self.width} in {quoted(self.name)}")
        flat = pc.list_flatten(column if right.all() else column.filter(right))
        values = flat.cast(pa.float64(), safe=False).to_numpy().reshape(-1, self.width)
        if right.all():
            return Numbers.plain(values)
        with_gaps = np.full((len(column), self.width), np.nan)
        with_gaps[right] = values
        return Numbers.plain(with_gaps)
