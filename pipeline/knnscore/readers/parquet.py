"""Parquet files, read a few pages at a time so that a huge row group costs no more memory."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from itertools import groupby
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from knnscore import storage
from knnscore.errors import DataError, quoted
from knnscore.readers.bands import bands_of, side_by_side
from knnscore.readers.decoding import Leaf, decode, leaves_of, most_rows, reader
from knnscore.readers.names import check_names
from knnscore.readers.sizes import batches
from knnscore.readers.source import Source, Span, interned, pandas_index, renamed
from knnscore.readers.views import plain_schema, plain_table
from knnscore.readers.wrapped import unwrapped
from knnscore.schema import Rows, place

# A file ends with the length of its footer, and a signature.
_ENDING_BYTES = 8
# In microseconds. INT96 counts days from here, so an earlier time has overflowed.
_FIRST_JULIAN_DAY = -2_440_588 * 86_400_000_000


class ParquetSource(Source):
    """One Parquet file. One that `is_wrapped` in gzip can only be read whole."""

    def __init__(
        self,
        stamp: storage.FileStamp,
        schema: pa.Schema,
        rows: int,
        footer_size: int,
        is_wrapped: bool,
    ) -> None:
        check_names(stamp.path, schema.names)
        self.name = stamp.path
        self.schema = interned(plain_schema(schema))
        self.estimated_rows = rows
        self.bookkeeping = pandas_index(schema)
        self.names_by_id: dict[int, str] = {}
        self._stamp = stamp
        self._footer_size = footer_size
        self._is_wrapped = is_wrapped
        self._has_views = not self.schema.equals(schema)

    @classmethod
    def open(
        cls, stamp: storage.FileStamp, *, with_ids: bool = False, is_wrapped: bool = False
    ) -> Self:
        """Reads the footer. `with_ids` notes the field ids by which a table knows its columns."""
        with _reading(stamp, is_wrapped) as file:
            ending = _tail(file, _ENDING_BYTES)
            length = int.from_bytes(ending[:4], "little") if ending.endswith(b"PAR1") else 0
            footer = _footer(file, length + _ENDING_BYTES)
            schema = reader(pa.BufferReader(b""), footer, 0).schema_arrow
        source = cls(stamp, schema, footer.num_rows, length + _ENDING_BYTES, is_wrapped)
        # Apart from the schema, since schemas that differ only in these count as equal.
        source.names_by_id = {
            int(key): field.name
            for field in (schema if with_ids else ())
            if (key := (field.metadata or {}).get(b"PARQUET:field_id"))
        }
        return source

    def cut(self, size: int) -> list[Span | None]:
        if self._is_wrapped:
            return [None]
        with _reading(self._stamp, self._is_wrapped) as file:
            footer = _footer(file, self._footer_size)
        groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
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
        leaves = leaves_of(self.schema, list(columns.values()))
        schema = pa.schema(map(self.schema.field, dict.fromkeys(leaf.column for leaf in leaves)))
        with _reading(self._stamp, self._is_wrapped) as file:
            footer = _footer(file, self._footer_size)
            groups = range(span.start, span.stop) if span else range(footer.num_row_groups)
            expected = first_row + sum(footer.row_group(group).num_rows for group in groups)
            int96 = _int96_columns(footer, leaves)
            ahead = _read_ahead(footer, groups, leaves)
            with storage.at(file.path).open(file, ahead) as stored:
                tables = _tables(stored, footer, groups, leaves)
                for table in batches(map(self._checked, tables), schema):
                    for name in int96:
                        self._check_times(name, table[name], first_row)
                    yield Rows.of(renamed(table, columns), self.name, first_row)
                    first_row += table.num_rows
            if first_row != expected:
                raise pa.ArrowInvalid("its pages do not hold the rows that its footer counts")

    def _checked(self, table: pa.Table) -> pa.Table:
        table.validate(full=True)
        return plain_table(table, self.schema) if self._has_views else table

    def _check_times(self, name: str, times: pa.ChunkedArray, first_row: int) -> None:
        overflowed = pc.less(times.cast(pa.int64()), _FIRST_JULIAN_DAY)
        if (index := pc.index(overflowed, True).as_py()) >= 0:
            raise DataError(
                f"{place(self.name, first_row + index)}: {quoted(name)} holds a time beyond the "
                "range of Parquet's INT96 type.\nWrite the file again with Spark's "
                "spark.sql.parquet.outputTimestampType set to TIMESTAMP_MICROS."
            )


@contextmanager
def _reading(stamp: storage.FileStamp, is_wrapped: bool) -> Iterator[storage.FileStamp]:
    """Gives the file to read, and names the input in any complaint about its content."""
    try:
        with unwrapped(stamp) if is_wrapped else nullcontext(stamp) as file:
            yield file
    except storage.StoreError:
        raise
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        raise DataError(
            f"{stamp.path} is not a readable Parquet file: {error}\n"
            "It may be damaged or cut short. Export or copy it again."
        ) from error


def _footer(stamp: storage.FileStamp, size: int) -> pq.FileMetaData:
    # Every span needs the footer. Only an object's version proves that it is still the same.
    read = _remembered_tail if storage.is_url(stamp.path) else _tail
    file = pq.ParquetReader()
    file.open(pa.BufferReader(read(stamp, size)))
    return file.metadata


def _tail(stamp: storage.FileStamp, size: int) -> bytes:
    size = min(size, stamp.size)
    with storage.at(stamp.path).open(stamp) as stored:
        return bytes(stored.read_at(size, stamp.size - size))


_remembered_tail = lru_cache(maxsize=4)(_tail)


def _tables(
    stored: pa.NativeFile, footer: pq.FileMetaData, groups: range, leaves: Sequence[Leaf]
) -> Iterator[pa.Table]:
    most = most_rows(leaves)
    filled = (group for group in groups if footer.row_group(group).num_rows)
    for bands, alike in groupby(filled, lambda group: bands_of(footer.row_group(group), leaves)):
        if len(bands) == 1:
            yield from decode(stored, footer, list(alike), leaves, most)
        else:
            for group in alike:
                yield from side_by_side(
                    [decode(stored, footer, [group], one, most) for one in bands]
                )


def _read_ahead(
    footer: pq.FileMetaData, groups: range, leaves: Sequence[Leaf]
) -> Iterator[list[range]]:
    """A batch is read column by column, so a stage has enough row groups to fill one."""
    stage: list[range] = []
    rows, most = 0, most_rows(leaves)
    for group in map(footer.row_group, groups):
        stage += _stored_ranges(group, leaves)
        rows += group.num_rows
        if rows >= most:
            yield stage
            stage, rows = [], 0
    yield stage


def _stored_ranges(group: pq.RowGroupMetaData, leaves: Sequence[Leaf]) -> list[range]:
    """Where in the file a row group has these columns."""
    ranges = []
    for leaf in leaves:
        chunk = group.column(leaf.position)
        start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
        ranges.append(range(start, start + chunk.total_compressed_size))
    return ranges


def _int96_columns(footer: pq.FileMetaData, leaves: Sequence[Leaf]) -> list[str]:
    return [
        leaf.column
        for leaf in leaves
        if pa.types.is_timestamp(leaf.kind)
        and not leaf.is_nested
        and footer.schema.column(leaf.position).physical_type == "INT96"
    ]
