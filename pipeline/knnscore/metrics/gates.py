"""Quality gates: conditions on a run's metrics, which must hold for it to be published."""

import operator
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from knnscore.errors import JobError, nearest_name, quoted

_COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_GATE = re.compile(
    r"\s*(.*[^\s<>=])\s*(<=|>=|==|<|>)\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*"
)


@dataclass(frozen=True)
class Gate:
    """`name` is a path into the metrics, such as `rmse` or `drift.features.age.psi`."""

    name: str
    comparison: str
    limit: float

    @classmethod
    def parse(cls, text: str) -> "Gate":
        if not (found := _GATE.fullmatch(text)):
            raise JobError(f'--require cannot be {quoted(text)}: it should be like "rmse<=3.5".')
        return cls(found[1], found[2], float(found[3]))

    def check_known(self, blank: Mapping[str, Any]) -> None:
        """Refuses a name that the job's metrics, given here for no rows, could never have."""
        known = dict(figures(blank))
        # What stands under these depends on the data.
        open_ended = ("baseline.", "classes.", "confusion.", "rejected_by_reason.")
        sections = [
            *(one for one in open_ended if one[:-1] in blank),
            *(f"slices.{column}." for column in blank.get("slices", ())),
        ]
        if self.name not in known and not self.name.startswith(tuple(sections)):
            nearest = nearest_name(self.name, known)
            raise JobError(
                f"--require names {quoted(self.name)}, which is not a figure of this job's metrics."
                + (f" Did you mean {quoted(nearest)}?" if nearest else "")
            )

    def judge(self, metrics: Mapping[str, Any]) -> dict[str, Any]:
        """A figure that is null or absent fails."""
        value = dict(figures(metrics)).get(self.name)
        passed = value is not None and _COMPARISONS[self.comparison](value, self.limit)
        return {
            "require": f"{self.name} {self.comparison} {self.limit:.15g}",
            "value": value,
            "passed": passed,
        }


def failures(verdicts: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """A sentence for each verdict of `Gate.judge` that is a failure."""
    for gate in verdicts:
        if not gate["passed"]:
            value = "null" if gate["value"] is None else f"{gate['value']:.7g}"
            yield f"The gate {gate['require']} failed: the figure is {value}."


def figures(metrics: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float | None]]:
    """Every number or null in the metrics, by its dotted path."""
    for key, value in metrics.items():
        if isinstance(value, Mapping):
            yield from figures(value, f"{prefix}{key}.")
        elif value is None or isinstance(value, int | float):
            yield prefix + key, value
