"""A listed input file: all that must stay the same for a job to count as the same job."""

import os
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from knnscore import storage
from knnscore.storage import FileStamp

# Reading this much of a table's files takes a few hundredths of a second.
_CHECKSUMMED_BYTES = 32 << 20


@dataclass(frozen=True, order=True)
class ListedFile(FileStamp):
    """A stamp, with what else decides the file's rows.

    `partitions` are its `name=value` folders at or below the path that was given. `table` is the
    Delta Lake or Iceberg table that lists it, and `table_digest` sums up how that reads it.

    A local file can be replaced with its size and modification time kept. So it also has a
    `checksum` or, where that would take long, the time of its last change of any kind. That time
    tells one run from the next, but is not compared within a run: `chmod` and new hard links move
    it too, and the hosts of a cluster need not agree on it.
    """

    partitions: tuple[str, ...] = ()
    table: str = ""
    table_digest: str = ""
    checksum: str = ""
    changed_ns: int = field(default=0, compare=False)

    @property
    def stamp(self) -> FileStamp:
        return FileStamp(self.path, self.size, self.version)


def with_content_marks(files: Iterable[ListedFile]) -> Iterator[ListedFile]:
    """Checksums local files in order, while they fit the allowance. Objects have versions."""
    allowance = _CHECKSUMMED_BYTES
    for file in files:
        if storage.is_url(file.path):
            yield file
        elif file.size <= allowance:
            allowance -= file.size
            yield replace(file, checksum=f"{zlib.crc32(storage.read_bytes(file.path) or b''):08x}")
        else:
            yield replace(file, changed_ns=os.stat(file.path).st_ctime_ns)
