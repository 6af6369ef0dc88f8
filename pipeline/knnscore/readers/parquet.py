"""Parquet files, read a few pages at a time so that a huge row group costs no more memory."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from knnscore import storage
from knnscore.errors import DataError
from knnscore.readers.names import check_names
from knnscore.readers.source import Source, Span, batch_rows, interned, pandas_index, renamed
from knnscore.schema import Rows
from knnscore.values.types import is_vector

_DAY_MICROSECONDS = 86_400_000_000
_JULIAN_EPOCH = -2_440_588 * _DAY_MICROSECONDS
# Spark's last few thousand years overflow into a negative day and time, which Arrow takes as
# unsigned. That adds this much, modulo 2**64, and lands before the first Julian day.
_UNSIGNED_SHIFT = (2**32 * _DAY_MICROSECONDS + 2**64 // 1000) % 2**64


def is_parquet(stamp: storage.FileStamp) -> bool:
    """Goes by the name or by the first bytes, since Hive and Impala write no extension."""
    if stamp.path.lower().endswith((".parquet", ".parq", ".pq")):
        return True
    with storage.at(stamp.path).open(stamp) as file:
        start = file.read(5)
    # A page header follows the signature, which tells it from a column named PAR1.
    return bool(start[:4] == b"PAR1" and start[4:] == b"\x15")


class ParquetSource(Source):
    """One Parquet file. Constructing it reads the footer."""

    def __init__(self, stamp: storage.FileStamp) -> None:
        self.name = stamp.path
        self._stamp = stamp
        with self._open() as file:
            schema = file.schema_arrow
            self.estimated_rows = file.metadata.num_rows
        check_names(self.name, schema.names)
        self.bookkeeping = pandas_index(schema)
        self.schema = interned(schema.remove_metadata())

    def cut(self, size: int) -> list[Span | None]:
        with self._open() as file:
            groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        spans: list[Span | None] = []
        start, first_row, stored, rows = 0, 1, 0, 0
        for stop, group in enumerate(groups, start=1):
            rows += group.num_rows
            stored += sum(group.column(i).total_compressed_size for i in range(group.num_columns))
            if stored >= size or stop == len(groups):
                spans.append(Span(start, stop, first_row))
                start, first_row, stored, rows = stop, first_row + rows, 0, 0
        return spans or [None]

    def read(self, columns: Mapping[str, str], span: Span | None = None) -> Iterator[Rows]:
        first_row = span.first_row if span else 1
        with self._open() as file:
            groups = range(span.start, span.stop) if span else range(file.num_row_groups)
            expected = first_row + sum(file.metadata.row_group(i).num_rows for i in groups)
            own_names = list(dict.fromkeys(columns.values()))
            size = batch_rows(_values_a_row(file, groups, own_names, self.schema))
            # A small file is read before other threads could be woken for it.
            threads = expected - first_row > size
            for batch in file.iter_batches(size, groups, own_names, use_threads=threads):
                table = renamed(_repair_int96(pa.table(batch), file.schema), columns)
                table.validate(full=True)
                yield Rows.of(table, self.name, first_row)
                first_row += batch.num_rows
            if first_row != expected:
                raise pa.ArrowInvalid("its pages do not hold the rows that its footer counts")

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with storage.at(self.name).open(self._stamp) as stored:
            try:
                yield pq.ParquetFile(
                    stored,
                    buffer_size=1 << 18,
                    pre_buffer=False,
                    page_checksum_verification=True,
                    # In nanoseconds, Spark's dates outside 1677-2262 would silently wrap around.
                    coerce_int96_timestamp_unit="us",
                )
            except storage.StoreError:
                raise
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
                raise DataError(
                    f"{self.name} is not a readable Parquet file: {error}\n"
                    "It may be damaged or cut short. Export or copy it again."
                ) from error


def _values_a_row(file: pq.ParquetFile, groups: range, names: list[str], schema: pa.Schema) -> int:
    """A list column counts for its length, in the first row group that has rows."""
    width = len(names)
    lists = tuple(f"{name}." for name in names if is_vector(schema.field(name).type))
    filled = (group for group in map(file.metadata.row_group, groups) if group.num_rows)
    if lists and (group := next(filled, None)):
        chunks = map(group.column, range(group.num_columns))
        values = sum(one.num_values for one in chunks if one.path_in_schema.startswith(lists))
        width += values // group.num_rows
    return width


def _repair_int96(table: pa.Table, stored: pq.ParquetSchema) -> pa.Table:
    """Gives Spark's farthest timestamps the values that Spark itself reads back."""
    for index, field in enumerate(table.schema):
        if pa.types.is_timestamp(field.type) and any(
            column.path == field.name and column.physical_type == "INT96" for column in stored
        ):
            times = table[index].cast(pa.int64())
            repaired = pc.if_else(
                pc.less(times, _JULIAN_EPOCH), pc.subtract(times, _UNSIGNED_SHIFT), times
            )
            table = table.set_column(index, field, repaired.cast(field.type))
    return table
