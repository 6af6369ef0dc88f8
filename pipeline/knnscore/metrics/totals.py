"""Everything that is counted about a set of query rows, and the metrics made from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from knnscore.metrics.classification import Confusion
from knnscore.metrics.regression import Errors
from knnscore.metrics.rejects import Rejects
from knnscore.schema import Task


@dataclass(frozen=True)
class Totals:
    """`errors` is filled by regression and `confusion` by classification."""

    scored: int = 0
    exact_matches: int = 0
    rejects: Rejects = field(default_factory=Rejects)
    errors: Errors = field(default_factory=Errors)
    confusion: Confusion = field(default_factory=Confusion)

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(
            self.scored + other.scored,
            self.exact_matches + other.exact_matches,
            self.rejects + other.rejects,
            self.errors + other.errors,
            self.confusion + other.confusion,
        )

    @property
    def read(self) -> int:
        return self.scored + self.rejects.count

    def report(self, task: Task, classes: Sequence[str]) -> dict[str, Any]:
        """The queries' part of `metrics.json`."""
        return {
            "task": task,
            "rows": {
                "read": self.read,
                "scored": self.scored,
                "rejected": self.rejects.count,
                "labelled": self.errors.count + self.confusion.count,
            },
            **(self.errors.report() if task == "regression" else self.confusion.report(classes)),
            "exact_matches": self.exact_matches,
            "rejected_by_reason": self.rejects.by_reason(),
        }
