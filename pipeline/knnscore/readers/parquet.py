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
from knnscore.readers.views import plain_schema, plain_table
from knnscore.schema import Rows
from knnscore.values.types import is_vector

_DAY_MICROSECONDS = 86_400_000_000
_JULIAN_EPOCH = -2_440_588 * _DAY_MICROSECONDS
# Spark's last few thousand years overflow into a negative day and time, which Arrow takes as
# unsigned. That adds this much, modulo 2**64, and lands before the first Julian day.
_UNSIGNED_SHIFT = (2**32 * _DAY_MICROSECONDS + 2**64 // 1000) % 2**64


class ParquetSource(Source):
    """One Parquet file. Constructing it reads the footer."""

    def __init__(self, stamp: storage.FileStamp, *, with_ids: bool = False) -> None:
        self.name = stamp.path
        self._stamp = stamp
        with self._open() as file:
            schema = file.schema_arrow
            self.estimated_rows = file.metadata.num_rows
        check_names(self.name, schema.names)
        self.bookkeeping = pandas_index(schema)
        self.schema = interned(plain_schema(schema))
        # Apart from the schema, since schemas that differ only in these count as equal.
        self.names_by_id = {
            int(key): field.name
            for field in (schema if with_ids else ())
            if (key := (field.metadata or {}).get(b"PARQUET:field_id"))
        }
        self._has_views = not self.schema.equals(schema)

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
            int96 = _int96_columns(file, own_names, self.schema)
            for batch in file.iter_batches(size, groups, own_names, use_threads=threads):
                table = _repair_int96(pa.table(batch), int96)
                table.validate(full=True)
                if self._has_views:
                    table = plain_table(table, self.schema)
                yield Rows.of(renamed(table, columns), self.name, first_row)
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
    lists = {name for name in names if is_vector(schema.field(name).type)}
    filled = (group for group in map(file.metadata.row_group, groups) if group.num_rows)
    if lists and (group := next(filled, None)):
        chunks = map(group.column, range(group.num_columns))
        # A list's values are stored one or two levels below its name.
        values = sum(
            one.num_values
            for one in chunks
            if any(one.path_in_schema.rsplit(".", levels)[0] in lists for levels in (0, 1, 2))
        )
        width += values // group.num_rows
    return width


def _int96_columns(file: pq.ParquetFile, names: list[str], schema: pa.Schema) -> set[str]:
    times = {name for name in names if pa.types.is_timestamp(schema.field(name).type)}
    stored = file.schema if times else ()
    return times.intersection(one.path for one in stored if one.physical_type == "INT96")


def _repair_int96(table: pa.Table, names: set[str]) -> pa.Table:
    """Gives Spark's farthest timestamps the values that Spark itself reads back."""
    if not names:
        return table
    columns = dict(zip(table.column_names, table.columns, strict=True))
    for name in names:
        times = columns[name].cast(pa.int64())
        repaired = pc.if_else(
            pc.less(times, _JULIAN_EPOCH), pc.subtract(times, _UNSIGNED_SHIFT), times
        )
        columns[name] = repaired.cast(columns[name].type)
    return pa.table(columns)
