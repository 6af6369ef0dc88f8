"""A table as it is now: its columns, and the files that hold its rows."""

import hashlib
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

import pyarrow as pa

from knnscore import storage
from knnscore.errors import DataError, JobError
from knnscore.storage import FileStamp


@dataclass(frozen=True)
class TableColumn:
    """A file holds it under `field_id` if both have ids, and else under one of `stored_names`.

    In a file that is older than the column, every row has the `default`.
    """

    name: str
    type: pa.DataType
    stored_names: tuple[str, ...]
    field_id: int | None = None
    default: object = None


@dataclass(frozen=True)
class TableFile:
    """`place` is where the file would lie in the table's folder, were that laid out by partition.

    `obstacle` says why the file cannot be read, if it cannot.
    """

    path: str
    place: str
    partition: Mapping[str, object]
    obstacle: str | None = None


@dataclass(frozen=True)
class Snapshot:
    """`address` is the path that it was loaded from: its `root` folder, or a metadata file."""

    kind: str
    address: str
    root: str
    columns: tuple[TableColumn, ...]
    files: Mapping[str, TableFile]

    def stamps(self, parts: Sequence[str]) -> Iterator[tuple[FileStamp, str]]:
        """The files that the rest of a pattern finds from the root, each with its `digest`."""
        named = self.files.get("/".join([self.root, *parts]))
        for file in [named] if named else self._matching(parts):
            if file.obstacle:
                raise JobError(f"The {self.kind} table {self.root} {file.obstacle}")
            stamp = self._listing(posixpath.dirname(file.path)).get(file.path)
            if stamp is None:
                raise DataError(
                    f"The {self.kind} table {self.root} lists {file.path}, which is missing.\n"
                    "Restore the file, or copy the table again."
                )
            yield stamp, self.digest(file)

    def digest(self, file: TableFile) -> str:
        """Changes whenever the table would give other rows or columns for the file."""
        details = (self._columns_digest, file.partition, file.obstacle)
        return hashlib.sha256(repr(details).encode()).hexdigest()[:16]

    @cached_property
    def _columns_digest(self) -> bytes:
        return hashlib.sha256(repr(self.columns).encode()).digest()

    def _matching(self, parts: Sequence[str]) -> Iterator[TableFile]:
        for file in self.files.values():
            places = {file.place}
            if file.path.startswith(f"{self.root}/"):
                places.add(file.path.removeprefix(f"{self.root}/"))
            if any(_finds(parts, place.split("/")) for place in places):
                yield file

    def _listing(self, folder: str) -> Mapping[str, FileStamp]:
        if folder not in self._listings:
            entries = storage.at(folder).entries(folder)
            self._listings[folder] = {one.stamp.path: one.stamp for one in entries if one.stamp}
        return self._listings[folder]

    @cached_property
    def _listings(self) -> dict[str, Mapping[str, FileStamp]]:
        return {}


def _finds(parts: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a pattern names the file that has this path, or one of its folders."""
    if not parts or not names:
        return not parts
    if parts[0] == "**":
        return _finds(parts[1:], names) or _finds(parts, names[1:])
    return (names[0] == parts[0] or fnmatchcase(names[0], parts[0])) and _finds(
        parts[1:], names[1:]
    )


def own_spelling(location: str) -> str:
    """A location from a table's log, as knnscore writes paths."""
    scheme, _, rest = location.partition(":")
    if scheme == "file":
        return "/" + rest.lstrip("/")
    return f"s3:{rest}" if scheme in ("s3a", "s3n") else location
