"""Judges what a reference column is from all of its values."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knnscore.errors import JobError, quoted
from knnscore.schema import Rows, Task
from knnscore.values.numbers import read_numbers
from knnscore.values.times import LOOKS_LIKE_DATE, DateOrder, date_orders, is_time
from knnscore.values.types import as_text, decoded, is_number, is_text, is_vector

Kind = Literal["number", "boolean", "time", "category", "vector"]

_IDENTIFIER_ROWS = 100
_IDENTIFIER_DISTINCT = 0.99
_AMOUNT_WITH_UNIT = re.compile(
    r"[(-]?(?:[$€£¥₹] ?-?\d[\d.,' ]*|\d[\d.,'\s]*[$€£¥₹%]|\d+[.,]\d+\s[^\W\d]\S{0,4})\)?"
)


@dataclass
class Census:
    """A running count of one column's values by kind. Missing ones count as nothing."""

    name: str
    kinds: Counter[Kind] = field(default_factory=Counter)
    lengths: Counter[int] = field(default_factory=Counter)
    orders: set[DateOrder] = field(default_factory=set)
    fractional: bool = False
    # A text file cannot say that its digits are codes, but a table's column type can.
    declared_text: bool = True
    has_markers: bool = False
    first_text: str = ""
    first_text_place: str = ""

    def count(self, rows: Rows) -> None:
        column = rows.table[self.name]
        kind, filled = decoded(column.type), len(column) - column.null_count
        self.declared_text &= rows.records is None and is_text(kind)
        if is_number(kind) or is_text(kind):
            self._count_values(rows)
        elif is_vector(kind):
            self.kinds["vector"] += filled
            lengths = pc.list_value_length(column).drop_null().value_counts().to_pylist()
            self.lengths.update({item["values"]: item["counts"] for item in lengths})
        else:
            self.kinds[
                "boolean" if pa.types.is_boolean(kind) else "time" if is_time(kind) else "category"
            ] += filled

    def _count_values(self, rows: Rows) -> None:
        column, numbers = rows.table[self.name], read_numbers(rows, self.name)
        whole = np.ones(len(rows), dtype=bool)
        whole[list(rows.faults)] = False
        gaps, is_text = np.isnan(numbers.values), numbers.text & whole
        self.kinds["number"] += int((whole & ~gaps).sum())
        self.fractional = self.fractional or bool((np.floor(numbers.values) < numbers.values).any())
        if gaps.any() and not is_number(decoded(column.type)):
            markers = as_text(column.filter(gaps & ~numbers.text))
            self.has_markers |= bool(pc.any(pc.match_substring_regex(markers, r"\S")).as_py())
        if not is_text.any():
            return
        texts, counts = (
            pc.utf8_trim_whitespace(as_text(column.filter(is_text))).value_counts().flatten()
        )
        truths = np.asarray(pc.match_substring_regex(texts, "(?i)^(?:true|false)$"))
        dates = np.asarray(pc.match_substring_regex(texts, LOOKS_LIKE_DATE))
        chosen: dict[Kind, NDArray[np.bool_]] = {
            "boolean": truths,
            "time": dates,
            "category": ~(truths | dates),
        }
        self.kinds.update(
            {kind: int(counts.to_numpy()[mask].sum()) for kind, mask in chosen.items()}
        )
        self.orders |= date_orders(texts.filter(dates))
        if not self.first_text:
            self.first_text, self.first_text_place = (
                texts[0].as_py(),
                rows.place(int(is_text.argmax())),
            )

    @property
    def commonest(self) -> Kind | None:
        """The kind of more than half of the values, if there is one."""
        return next((kind for kind, n in self.kinds.items() if 2 * n > self.kinds.total()), None)

    @property
    def _holds_codes(self) -> bool:
        return self.declared_text and not (self.fractional or self.has_markers or self.first_text)

    @property
    def _example(self) -> str:
        return f"{quoted(self.first_text)} ({self.first_text_place})"

    def _doubt(self) -> str | None:
        """What keeps the values from being plainly numbers, or plainly something else."""
        numbers = self.kinds["number"]
        if numbers and self.commonest != "number":
            return (
                f"holds numbers in {numbers:,} of the reference's rows and other values in "
                f"{self.kinds.total() - numbers:,}"
                + f", such as {self._example}"
                * bool(self.first_text)
            )
        if not numbers and _AMOUNT_WITH_UNIT.fullmatch(self.first_text):
            return f"holds amounts that are not plain numbers, such as {self._example}"
        return None

    def feature_kind(self) -> Kind:
        if doubt := self._doubt():
            raise JobError(
                f"The feature {quoted(self.name)} {doubt}.\nCorrect it, name it in --categorical "
                "if its values are categories, or leave it out of --features."
            )
        if not self.kinds.total() and not self.has_markers:
            raise JobError(
                f"The feature {quoted(self.name)} has no value in the reference.\n"
                "Leave it out of --features."
            )
        return "category" if self._holds_codes else self.commonest or "category"

    def task(self) -> Task:
        """The task that a target with these values asks for."""
        doubt = self._doubt()
        if doubt is None and self.fractional:
            return "regression"
        if self._holds_codes or (doubt is None and not self.kinds["number"]):
            return "classification"
        raise JobError(
            f"The target {quoted(self.name)} {doubt or 'holds only whole numbers'}, so it could be "
            "amounts or classes.\nSay which with --task regression or --task classification."
        )


def check_not_identifier(name: str, values: NDArray[np.float64]) -> None:
    """Refuses a default feature whose values, or codes, are whole and hardly ever repeat."""
    if len(values) < _IDENTIFIER_ROWS:
        return
    repeats_allowed = len(values) - _IDENTIFIER_DISTINCT * len(values)
    # Most columns are cleared by their first rows, which spares a full sort.
    for part in (values[: len(values) // 20], values):
        if (np.floor(part) < part).any() or len(part) - len(np.unique(part)) > repeats_allowed:
            return
    raise identifier_error(name, "its values almost never repeat")


def identifier_error(name: str, evidence: str) -> JobError:
    return JobError(
        f"The column {quoted(name)} looks like an identifier: {evidence}.\n"
        "If it is one, name it with --id. Otherwise, list the features with --features."
    )
