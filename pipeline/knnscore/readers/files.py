"""An input file of either format, with the columns that its folders or its table give it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Self
from urllib.parse import unquote

import pyarrow as pa

from knnscore import storage
from knnscore.errors import DataError, JobError
from knnscore.readers.formats import PARQUET_START, START_BYTES, codec_of, refuse_unread_format
from knnscore.readers.layout import Expected
from knnscore.readers.names import check_names, fold
from knnscore.readers.parquet import ParquetSource
from knnscore.readers.sizes import BATCH_BYTES
from knnscore.readers.source import Source, Span, interned
from knnscore.readers.stored_text import StoredText
from knnscore.readers.tables.snapshot import Snapshot
from knnscore.readers.text import TextSource
from knnscore.readers.wrapped import wrapped_start
from knnscore.schema import Rows

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# What the columns that are not stored may add to a batch.
_CONSTANTS_BYTES = BATCH_BYTES // 8


class InputFile(Source):
    """Every read fails if the file has changed since it was listed.

    Each of the `partitions` is a text column, unless the file has one of that name.
    A file of a `table` has the table's columns, under the names that they have now.
    """

    def __init__(
        self,
        stamp: storage.FileStamp,
        content: ParquetSource | TextSource,
        partitions: Mapping[str, str | None],
        table: Snapshot | None = None,
    ) -> None:
        self.stamp = stamp
        self.name, self.size = stamp.path, stamp.size
        self._content = content
        # The stored name of each column that has another, and the value of each that is not stored.
        self._stored_names: dict[str, str] = {}
        self._constants: dict[str, pa.Scalar] = {}
        schema = content.schema
        if table and isinstance(content, ParquetSource):
            schema = self._table_schema(table, content)
        own = set(map(fold, schema.names))
        added = [key for key in partitions if fold(key) not in own]
        self._constants |= {key: pa.scalar(partitions[key], pa.string()) for key in added}
        if added:
            schema = pa.schema([*schema, *((key, pa.string()) for key in added)])
        self.schema = interned(schema) if added or table else schema
        self.bookkeeping = self._content.bookkeeping.union(added)
        self.estimated_rows = self._content.estimated_rows
        self.is_counted = self._content.is_counted
        self.is_blank = not own

    @classmethod
    def open(
        cls,
        stamp: storage.FileStamp,
        expected: Expected,
        folders: Sequence[str] = (),
        table: Snapshot | None = None,
    ) -> Self:
        """Reads the header. `folders` are the `name=value` folders that give it columns."""
        partitions = dict(map(partition_of, folders))
        with _unchanged(stamp):
            if table:
                return cls(stamp, ParquetSource.open(stamp, with_ids=True), partitions, table)
            return cls(stamp, _open(stamp, expected, set(map(fold, partitions))), partitions)

    def cut(self, size: int) -> list[Span | None]:
        with _unchanged(self.stamp):
            return self._content.cut(size)

    def read(self, columns: Mapping[str, str], span: Span | None = None) -> Iterator[Rows]:
        constants = {
            name: self._constants[own] for name, own in columns.items() if own in self._constants
        }
        stored = {
            name: self._stored_names.get(own, own)
            for name, own in columns.items()
            if name not in constants
        }
        with _unchanged(self.stamp):
            for rows in self._content.read(stored, span):
                if constants:
                    yield from _with_constants(rows, constants)
                else:
                    yield rows

    def _table_schema(self, table: Snapshot, content: ParquetSource) -> pa.Schema:
        """Finds each of the table's columns in the file, or else the value that stands for it."""
        check_names(table.root, [column.name for column in table.columns])
        types = dict(zip(content.schema.names, content.schema.types, strict=True))
        by_name = {name.lower(): name for name in types} | {name: name for name in types}
        partition, fields = table.files[self.name].partition, []
        for column in table.columns:
            if content.names_by_id and column.field_id is not None:
                stored = content.names_by_id.get(column.field_id)
            else:
                spellings = (one for name in column.stored_names for one in (name, name.lower()))
                stored = next((by_name[one] for one in spellings if one in by_name), None)
            if stored is None:
                value = partition.get(column.name, column.default)
                self._constants[column.name] = pa.scalar(value, column.type)
            elif stored != column.name:
                self._stored_names[column.name] = stored
            fields.append((column.name, column.type if stored is None else types[stored]))
        return pa.schema(fields)


def _with_constants(rows: Rows, constants: Mapping[str, pa.Scalar]) -> Iterator[Rows]:
    width = sum(pa.repeat(value, 1).nbytes for value in constants.values())
    step = max(1, _CONSTANTS_BYTES // max(1, width))
    for start in range(0, len(rows), step):
        some = rows.slice(start, min(step, len(rows) - start))
        added = [pa.repeat(value, len(some)) for value in constants.values()]
        names = [*some.table.column_names, *constants]
        yield replace(some, table=pa.table([*some.table.columns, *added], names))


@contextmanager
def _unchanged(stamp: storage.FileStamp) -> Iterator[None]:
    """A change explains any other failure to read, so it is reported in that one's place."""
    try:
        yield
    except Exception:
        _check_stamp(stamp)
        raise
    _check_stamp(stamp)


def _check_stamp(stamp: storage.FileStamp) -> None:
    now = storage.stamp(stamp.path)
    if now is None and not storage.is_url(stamp.path):
        raise DataError(
            f"{stamp.path} was removed during the run, or a worker cannot see it.\n"
            "On a cluster, use gs:// or s3:// paths, or a mount that every worker has."
        )
    if now != stamp:
        raise changed_during_run(stamp.path)


def changed_during_run(path: str) -> DataError:
    return DataError(
        f"The input changed during the run: {path} was written, added or removed.\n"
        "Run the job again once its input is complete."
    )


def partition_of(folder: str) -> tuple[str, str | None]:
    """The column and the value that a `name=value` folder stands for."""
    key, _, value = folder.partition("=")
    return unquote(key), None if value == _NULL_PARTITION else unquote(value)


def _open(
    stamp: storage.FileStamp, expected: Expected, from_folders: set[str]
) -> ParquetSource | TextSource:
    """Goes by the name or by the first bytes, since Hive and Impala write no extension."""
    if stamp.path.lower().endswith((".parquet", ".parq", ".pq")):
        try:
            return ParquetSource.open(stamp)
        except DataError:
            if not wrapped_start(stamp, _start(stamp)):
                _refuse_misnamed(stamp)
                raise
    start = _start(stamp)
    inner = wrapped_start(stamp, start)
    start, is_wrapped = inner or start, inner is not None
    if start.startswith(PARQUET_START):
        return ParquetSource.open(stamp, is_wrapped=is_wrapped)
    refuse_unread_format(stamp.path, start)
    if from_folders:
        expected = replace(
            expected,
            required=tuple(name for name in expected.required if fold(name) not in from_folders),
            from_folders=tuple(name for name in expected.required if fold(name) in from_folders),
        )
    text = StoredText(stamp, codec_of(stamp.path, start), expected.encoding, is_wrapped)
    return TextSource.open(text, expected)


def _refuse_misnamed(stamp: storage.FileStamp) -> None:
    """Raises JobError if a file that is named as Parquet is plainly something else."""
    start = _start(stamp)
    if start and not start.startswith((b"PAR1", b"PARE")):
        refuse_unread_format(stamp.path, start)
        codec = codec_of("", start)
        if codec or (b"\n" in start and b"\0" not in start):
            kind = f"compressed with {codec}" if codec else "text, such as CSV"
            raise JobError(
                f"{stamp.path} is not Parquet, but {kind}.\n"
                "Give it a name that does not end as a Parquet file's does."
            ) from None


def _start(stamp: storage.FileStamp) -> bytes:
    with storage.at(stamp.path).open(stamp) as file:
        return bytes(file.read(START_BYTES))
