"""Writes a stream of tables as one Parquet or CSV file."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from knnscore import storage
from knnscore.values.numbers import number_pattern
from knnscore.values.types import as_text, decoded, is_number, is_text

_FORMULA = r"^(?:\s*[=+@-]|[\t\r])"
_PLAIN_NUMBER = rf"(?i)^ *(?:{number_pattern('.')}|{number_pattern(',')}) *$"


class PartWriter:
    """Creates its file on the first write. `escaped` counts the texts that were kept as text.

    The columns that hold `ids` are never written with an exponent.
    """

    def __init__(self, path: str, stack: ExitStack, ids: Collection[str | None]) -> None:
        self._ids = ids
        self.rows = 0
        self.escaped = 0
        self._path = path
        self._stack = stack
        self._writer: pq.ParquetWriter | pyarrow.csv.CSVWriter | None = None

    @property
    def started(self) -> bool:
        return self._writer is not None

    def write(self, table: pa.Table) -> None:
        is_csv = self._path.endswith(".csv")
        if is_csv:
            names = pa.chunked_array([table.column_names])
            header = _escape(names)[0] if self._writer else self._as_csv(names)
            table = pa.table(
                list(map(self._as_csv, self._with_plain_ids(table))), header.to_pylist()
            )
        if self._writer is None:
            file = self._stack.enter_context(
                storage.at(self._path).create(self._path, durable=True)
            )
            opened = pyarrow.csv.CSVWriter(file, table.schema) if is_csv else _parquet(file, table)
            self._writer = self._stack.enter_context(opened)
        if table.num_rows:
            self._writer.write_table(table)
            self.rows += table.num_rows

    def _with_plain_ids(self, table: pa.Table) -> Iterator[pa.ChunkedArray]:
        for name, column in zip(table.column_names, table.columns, strict=True):
            is_float = name in self._ids and pa.types.is_floating(decoded(column.type))
            if name in self._ids and column.type == pa.list_(pa.float64()):
                with suppress(pa.ArrowInvalid):
                    column = column.cast(pa.list_(pa.int64()))
            yield as_text(column) if is_float else column

    def _as_csv(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        kind = decoded(column.type)
        if is_number(kind) or pa.types.is_boolean(kind):
            return column.cast(kind)
        if pa.types.is_list(kind) and (numbers := _json_numbers(column)) is not None:
            return numbers
        text, count = _escape(as_text(column))
        self.escaped += count
        return text


@contextmanager
def part_writer(path: str, ids: Collection[str | None] = ()) -> Iterator[PartWriter]:
    """The file, if anything was written, appears only when the block succeeds."""
    with ExitStack() as stack:
        yield PartWriter(path, stack, ids)


def _parquet(file: pa.NativeFile, first: pa.Table) -> pq.ParquetWriter:
    # Dictionaries pay for text, but only cost time on distances and predictions.
    texts = [field.name for field in first.schema if is_text(decoded(field.type))]
    return pq.ParquetWriter(file, first.schema, use_dictionary=texts, write_page_checksum=True)


def _escape(text: pa.ChunkedArray) -> tuple[pa.ChunkedArray, int]:
    """Puts an apostrophe before each text that a spreadsheet would run as a formula."""
    risky = pc.match_substring_regex(text, _FORMULA)
    if not pc.any(risky).as_py():
        return text, 0
    risky = pc.and_not(risky, pc.match_substring_regex(text, _PLAIN_NUMBER))
    escaped = pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)
    return escaped, pc.sum(risky).as_py()


def _json_numbers(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Lists of finite numbers as JSON, without a visit to Python for each. None for other lists."""
    values = pc.list_flatten(column)
    if values.type not in (pa.int64(), pa.float64()) or values.null_count:
        return None
    if not pc.all(pc.is_finite(values), min_count=0).as_py():
        return None
    items = pc.binary_join(column.cast(pa.list_(pa.string())), ",")
    return pc.binary_join_element_wise("[", items, "]", "")
