"""How many rows were set aside and why, and whether that is too many."""

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from knnscore import schema
from knnscore.errors import counted, quoted
from knnscore.metrics.statistic import Statistic, merged_by

# A query that is set aside for one of these is an abstention, not a bad row.
NONE_ELIGIBLE = "abstained: no reference row is eligible"
NONE_NEAR = "abstained: no eligible reference row is within the maximum distance"

_REASONS_SHOWN = 5


@dataclass(frozen=True, order=True)
class Example:
    """A rejected row. The least is the first in input order."""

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

    def excess(self, read: int, allowed: float, noun: str) -> str | None:
        """The complaint, if more than the `allowed` share of the rows read were set aside."""
        bad = self.count - self.abstained
        if not read or bad / read <= allowed:
            return None
        headline = (
            f"{bad:,} of {counted(read, noun)} ({bad / read:.1%}) had to be set "
            f"aside; --max-rejected allows {allowed * 100:g}%."
        )
        return f"{headline}\n{self.describe()}\nCorrect the rows, or raise --max-rejected."

    def describe(self) -> str:
        """The commonest reasons, each with its first row."""
        lines = []
        for reason, count in list(self.by_reason().items())[:_REASONS_SHOWN]:
            first = self.examples[reason]
            where = schema.place(first.file, first.row)
            lines.append(f"  {count:,} x {reason}, first at {where}: {first.record}")
        return "\n".join(lines)
