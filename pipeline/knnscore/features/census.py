"""Judges what a reference column is from all of its values: numbers, text or an identifier."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from knnscore.errors import JobError, quoted
from knnscore.schema import Rows, Task
from knnscore.values.numbers import Numbers

_IDENTIFIER_ROWS = 100
_IDENTIFIER_DISTINCT = 0.99
_AMOUNT_WITH_UNIT = re.compile(
    r"[(-]?(?:[$€£¥₹] ?-?\d[\d.,' ]*|\d[\d.,'\s]*[$€£¥₹%]|\d+[.,]\d+\s[^\W\d]\S{0,4})\)?"
)


@dataclass
class Census:
    """A running count of one column's values. Missing ones count as nothing."""

    name: str
    numbers: int = 0
    texts: int = 0
    fractional: bool = False
    first_text: str = ""
    first_text_place: str = ""

    def count(self, rows: Rows, column: Numbers) -> None:
        values, text = column.values, column.text
        if rows.faults:
            values, text = values.copy(), text.copy()
            values[list(rows.faults)], text[list(rows.faults)] = np.nan, False
        self.numbers += len(values) - int(np.isnan(values).sum())
        self.texts += int(text.sum())
        self.fractional = self.fractional or bool((np.floor(values) < values).any())
        if self.texts and not self.first_text:
            index = int(text.argmax())
            self.first_text = rows.table[self.name][index].as_py()
            self.first_text_place = rows.place(index)

    @property
    def example(self) -> str:
        return f"{quoted(self.first_text)} ({self.first_text_place})"

    @property
    def mostly_numbers(self) -> bool:
        return self.numbers > self.texts

    def _mixture(self) -> str:
        return (
            f"holds numbers in {self.numbers:,} of the reference's rows and other text in "
            f"{self.texts:,}, such as {self.example}"
        )

    def check_numeric(self) -> None:
        """Refuses a feature that is not mostly numbers."""
        if self.mostly_numbers:
            return
        if not self.texts:
            problem = "has no value in the reference"
        elif self.numbers:
            problem = self._mixture()
        else:
            problem = f"holds text, such as {self.example}"
        raise JobError(
            f"The feature {quoted(self.name)} {problem}.\n"
            "Features must be numbers. List the ones to use with --features, or name this "
            "column with --id if it identifies the rows."
        )

    def check_not_identifier(self, values: NDArray[np.float64]) -> None:
        """Refuses a default feature whose values are whole numbers that hardly ever repeat."""
        if self.fractional or len(values) < _IDENTIFIER_ROWS:
            return
        repeats_allowed = len(values) - _IDENTIFIER_DISTINCT * len(values)
        # Most columns use up their allowance within the first rows, which spares a full sort.
        for part in (values[: len(values) // 20], values):
            if len(part) - len(np.unique(part)) > repeats_allowed:
                return
        raise identifier_error(self.name, "it holds whole numbers that almost never repeat")

    def task(self) -> Task:
        """The task that a target with these values asks for."""
        if not self.numbers and _AMOUNT_WITH_UNIT.fullmatch(self.first_text.strip()):
            raise JobError(
                f"The target {quoted(self.name)} holds amounts written with a unit, such as "
                f"{self.example}.\nExport them as plain numbers. If they are classes, say so with "
                "--task classification."
            )
        if not self.numbers:
            return "classification"
        if self.mostly_numbers and self.fractional:
            return "regression"
        doubt = "holds only whole numbers" if self.mostly_numbers else self._mixture()
        raise JobError(
            f"The target {quoted(self.name)} {doubt}, so it could be amounts or classes.\n"
            "Say which with --task regression or --task classification."
        )


def identifier_error(name: str, evidence: str) -> JobError:
    return JobError(
        f"The column {quoted(name)} looks like an identifier: {evidence}.\n"
        "If it is one, name it with --id. Otherwise, list the features with --features."
    )
