"""Where one job's parts wait, under `_work/`, until all of them are there."""

import posixpath
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache

from pydantic import TypeAdapter, ValidationError

from knnscore import storage
from knnscore.metrics.statistic import Statistic
from knnscore.metrics.totals import Totals
from knnscore.publish.manifest import OutputFile
from knnscore.readers.splits import PartId

PROGRESS = "progress"

# For more files than this, listing their folders takes fewer requests than asking for each.
_STAMPED_SINGLY = 4


@dataclass(frozen=True)
class Receipt(Statistic):
    """Proof that some splits were scored: their files and totals. Receipts add in any order."""

    parts: tuple[PartId, ...] = ()
    files: tuple[OutputFile, ...] = ()
    totals: Totals = field(default_factory=Totals)
    escaped: int = 0
    resumed: int = 0


@cache
def _receipt_json() -> TypeAdapter[Receipt]:
    return TypeAdapter(Receipt)


@dataclass(frozen=True)
class Stage:
    """A folder named for `parts_key`, so that only a job with the same parts resumes from it."""

    folder: str

    def path(self, relative: str) -> str:
        return f"{self.folder}/{relative}"

    def describe(self, relative: str, rows: int | None = None) -> OutputFile:
        """The entry for a file that has just been staged."""
        stamp = storage.stamp(self.path(relative))
        if stamp is None:
            raise FileNotFoundError(self.path(relative))
        return OutputFile(relative, stamp.size, rows)

    def keep_receipt(self, part: PartId, receipt: Receipt) -> None:
        storage.write_bytes(self._receipt_path(part), _receipt_json().dump_json(receipt))

    def earlier_receipt(self, part: PartId) -> Receipt | None:
        """The receipt from an earlier attempt at this split, if its files are still whole."""
        content = storage.read_bytes(self._receipt_path(part))
        if content is None:
            return None
        try:
            receipt = _receipt_json().validate_json(content)
        except ValidationError:
            return None
        return receipt if all_present(self.folder, receipt.files) else None

    def _receipt_path(self, part: PartId) -> str:
        return self.path(f"receipts/{part.name}.json")

    def report_progress(self, worker: str, rows: int) -> None:
        storage.write_bytes(self.path(f"{PROGRESS}/{worker}"), b"%d" % rows, durable=False)

    def progress(self) -> int:
        """About how many rows the workers have finished since the launch."""
        reports = storage.at(self.folder).entries(self.path(PROGRESS))
        paths = (self.path(f"{PROGRESS}/{one.name}") for one in reports if one.name[0] != ".")
        return sum(int(storage.read_bytes(path) or 0) for path in paths)

    @property
    def progress_seconds(self) -> float:
        """How often progress is worth writing and reading."""
        return 10 if storage.is_url(self.folder) else 0.25


def sizes(folder: str, paths: Collection[str]) -> dict[str, int]:
    """The size of each of these files that is in the folder."""
    store, wanted = storage.at(folder), {f"{folder}/{path}": path for path in paths}
    if len(wanted) <= _STAMPED_SINGLY:
        stamps = [store.stamp(path) for path in wanted]
    else:
        parents = set(map(posixpath.dirname, wanted))
        stamps = [entry.stamp for parent in parents for entry in store.entries(parent)]
    return {wanted[stamp.path]: stamp.size for stamp in stamps if stamp and stamp.path in wanted}


def all_present(folder: str, files: Collection[OutputFile]) -> bool:
    """Whether each file is in the folder, at its full size."""
    expected = {file.path: file.size for file in files}
    return sizes(folder, expected) == expected
