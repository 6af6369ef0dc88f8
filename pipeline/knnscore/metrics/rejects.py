"""How many rows were set aside and why, and whether that is too many."""

from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from knnscore import schema
from knnscore.errors import counted, quoted

_REASONS_SHOWN = 5


@dataclass(frozen=True, order=True)
class Example:
    """A rejected row. The least is the first in input order."""

    file: str
    row: int
    record: str


@dataclass(frozen=True)
class Rejects:
    """The count, and the first row, for each reason."""

    counts: dict[str, int] = field(default_factory=dict)
    examples: dict[str, Example] = field(default_factory=dict)

    @classmethod
    def of(cls, rejected: pa.Table) -> "Rejects":
        """Counts a table of rejected rows that stand in input order."""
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

    def __add__(self, other: "Rejects") -> "Rejects":
        examples = dict(self.examples)
        for reason, example in other.examples.items():
            examples[reason] = min(example, examples.get(reason, example))
        return Rejects(dict(Counter(self.counts) + Counter(other.counts)), examples)

    @property
    def count(self) -> int:
        return sum(self.counts.values())

    def by_reason(self) -> dict[str, int]:
        """Commonest first."""
        return dict(sorted(self.counts.items(), key=lambda item: (-item[1], item[0])))

    def excess(self, read: int, allowed: float, noun: str) -> str | None:
        """The complaint, if more than the `allowed` share of the rows read were set aside."""
        if not read or self.count / read <= allowed:
            return None
        headline = (
            f"{self.count:,} of {counted(read, noun)} ({self.count / read:.1%}) had to be set "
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
