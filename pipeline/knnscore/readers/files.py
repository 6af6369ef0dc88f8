"""An input file of either format, with the columns that its folders add, held to its stamp."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import unquote

import pyarrow as pa

from knnscore import storage
from knnscore.errors import DataError
from knnscore.readers.layout import Expected
from knnscore.readers.names import fold
from knnscore.readers.parquet import ParquetSource, is_parquet
from knnscore.readers.source import Source, Span, interned
from knnscore.readers.text import TextSource
from knnscore.schema import Rows

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class InputFile(Source):
    """Constructing it reads the header. Every read fails if the file has changed since listing.

    Each `name=value` folder on its path is a text column, unless the file has one of that name.
    """

    def __init__(self, stamp: storage.FileStamp, expected: Expected) -> None:
        self.stamp = stamp
        self.name = stamp.path
        partitions = _partitions(stamp.path)
        from_folders = set(map(fold, partitions))
        required = tuple(name for name in expected.required if fold(name) not in from_folders)
        with self._unchanged():
            self._content: Source = (
                ParquetSource(stamp)
                if is_parquet(stamp)
                else TextSource(stamp, replace(expected, required=required))
            )
        own = set(map(fold, self._content.schema.names))
        self._partitions = {key: value for key, value in partitions.items() if fold(key) not in own}
        added = [(key, pa.string()) for key in self._partitions]
        self.schema = interned(pa.schema([*self._content.schema, *added]))
        self.bookkeeping = self._content.bookkeeping.union(partitions)
        self.estimated_rows = self._content.estimated_rows
        self.is_counted = self._content.is_counted
        self.is_blank = not own

    def cut(self, size: int) -> list[Span | None]:
        with self._unchanged():
            return self._content.cut(size)

    def read(self, columns: Mapping[str, str], span: Span | None = None) -> Iterator[Rows]:
        stored = {name: own for name, own in columns.items() if own not in self._partitions}
        with self._unchanged():
            for rows in self._content.read(stored, span):
                table = rows.table
                for name in (name for name in columns if name not in stored):
                    value = pa.scalar(self._partitions[columns[name]], pa.string())
                    table = table.append_column(name, pa.repeat(value, len(rows)))
                yield replace(rows, table=table)

    @contextmanager
    def _unchanged(self) -> Iterator[None]:
        """A change explains any other failure to read, so it is reported in that one's place."""
        try:
            yield
        except Exception:
            self._check_stamp()
            raise
        self._check_stamp()

    def _check_stamp(self) -> None:
        now = storage.stamp(self.name)
        if now is None and not storage.is_url(self.name):
            raise DataError(
                f"{self.name} was removed during the run, or a worker cannot see it.\n"
                "On a cluster, use gs:// or s3:// paths, or a mount that every worker has."
            )
        if now != self.stamp:
            raise changed_during_run(self.name)


def changed_during_run(path: str) -> DataError:
    return DataError(
        f"The input changed during the run: {path} was written, added or removed.\n"
        "Run the job again once its input is complete."
    )


def _partitions(path: str) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    return {
        unquote(key): None if value == _NULL_PARTITION else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }
