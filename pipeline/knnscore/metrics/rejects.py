"""How many rows were rejected and why, and whether that is too many."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from knnscore import schema
from knnscore.errors import counted, quoted
from knnscore.metrics.statistic import Statistic, merged_by

# A query that is rejected for one of these is an abstention.
NONE_ELIGIBLE = "abstained: no reference row is eligible"
NONE_NEAR = "abstained: no eligible reference row is within the maximum distance"
TOTALS = "a row of totals"
REPEAT = "repeats another row, id and all"
GAP = "missing value in"

# Rejecting these loses nothing, so --max-rejected does not count them.
_NO_LOSS = (TOTALS, REPEAT)
_REASONS_SHOWN = 5


@dataclass(frozen=True, order=True)
class Example:
    """A row, or one of its values. The least is the first in input order."""

    file: str
    row: int
    record: str


@dataclass(frozen=True)
class Rejects(Statistic):
    """The count, and the first row, for each reason."""

    counts: dict[str, int] = field(default_factory=dict)
    examples: dict[str, Example] = merged_by(min, dict)

    @classmethod
    def of(cls, rejected: pa.Table) -> "Rejects":
        """Counts a table of rejected rows that stand in input order."""
        if not rejected.num_rows:
            return cls()
        reasons = rejected[schema.REASON]
        counts = {item["values"]: item["counts"] for item in reasons.value_counts().to_pylist()}
        firsts = rejected.take(pc.index_in(pa.array(counts, pa.string()), reasons))
        columns = [schema.SOURCE_FILE, schema.SOURCE_ROW, schema.RAW_RECORD]
        files, rows, records = firsts.select(columns).to_pydict().values()
        examples = {
            reason: Example(file or "", row, quoted(record))
            for reason, file, row, record in zip(counts, files, rows, records, strict=True)
        }
        return cls(counts, examples)

    @property
    def count(self) -> int:
        return sum(self.counts.values())

    @property
    def abstained(self) -> int:
        return self.counts.get(NONE_ELIGIBLE, 0) + self.counts.get(NONE_NEAR, 0)

    def by_reason(self) -> dict[str, int]:
        """Commonest first."""
        return dict(sorted(self.counts.items(), key=lambda item: (-item[1], item[0])))

    @property
    def needless(self) -> int:
        """How many were no records of their own: totals and repeats."""
        return sum(self.counts.get(reason, 0) for reason in _NO_LOSS)

    def excess(
        self, read: int, allowed: float, noun: str, imputable: Iterable[str] = ()
    ) -> str | None:
        """The complaint, if more than the `allowed` share of the rows read were bad.

        `imputable` are the columns whose gaps `--missing impute` would fill.
        """
        bad, read = self.count - self.abstained - self.needless, read - self.needless
        if not read or bad / read <= allowed:
            return None
        advice = "Correct the rows"
        if self.gaps_in(imputable):
            advice = "Add --missing impute to fill the gaps. Or correct the rows"
        return (
            f"{bad:,} of {counted(read, noun)} ({bad / read:.1%}) had to be rejected.\n"
            f"{self.describe()}\n{advice}, or raise --max-rejected from {allowed * 100:g}%."
        )

    def gaps_in(self, names: Iterable[str]) -> int:
        return sum(self.counts.get(f"{GAP} {quoted(name)}", 0) for name in names)

    def describe(self) -> str:
        """The commonest reasons for bad rows, each with its first row."""
        lines = []
        for reason, count in self.by_reason().items():
            if reason not in (*_NO_LOSS, NONE_ELIGIBLE, NONE_NEAR):
                first = self.examples[reason]
                where = schema.place(first.file, first.row)
                lines.append(f"  {count:,} x {reason}, first at {where}: {first.record}")
        return "\n".join(lines[:_REASONS_SHOWN])
