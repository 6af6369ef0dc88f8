"""What a new fit takes over from an earlier model: its encoding, and its unchanged files' rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from knnscore import schema
from knnscore.encoding.encoder import Encoder
from knnscore.metrics.rejects import REPEAT, Rejects
from knnscore.reference.fitted import FittedModel
from knnscore.reference.profile import ReferenceFile
from knnscore.reference.reading import RowCounts
from knnscore.reference.shard import Shard


@dataclass(frozen=True)
class EarlierModel:
    """`kept` gives each file whose rows are reused its number among the new reference's files."""

    model: FittedModel
    kept: dict[str, int]

    @classmethod
    def beside(cls, model: FittedModel, files: Sequence[ReferenceFile]) -> "EarlierModel":
        versions = {file.name: file.version for file in model.profile.files if file.version}
        kept = {
            file.name: number
            for number, file in enumerate(files)
            if versions.get(file.name) == file.version
        }
        if len(kept) < len(model.profile.files) and REPEAT in model.profile.rejects.counts:
            # The rows that these repeated may be gone, and then they count after all.
            for table in model.rejected_rows():
                repeats = table.filter(pc.equal(table[schema.REASON], REPEAT))
                for name in repeats[schema.SOURCE_FILE].unique().to_pylist():
                    kept.pop(name, None)
        return cls(model, kept)

    def rejected_rows(self) -> Iterator[pa.Table]:
        """Those of the kept files."""
        names = pa.array(self.kept, pa.string())
        for table in self.model.rejected_rows():
            yield table.filter(pc.is_in(table[schema.SOURCE_FILE], names))

    def row_counts(self) -> RowCounts:
        files = (file for file in self.model.profile.files if file.name in self.kept)
        rejects = sum(map(Rejects.of, self.rejected_rows()), Rejects())
        return RowCounts({self.kept[file.name]: file.read for file in files}, rejects)

    def shards(self, encoder: Encoder) -> list[Shard]:
        """`encoder` is the new one, whose type of id may be wider."""
        return [Shard(kept.arrays(), encoder) for kept in self.model.shards]
