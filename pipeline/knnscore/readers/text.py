"""Delimited text files, plain or compressed. Every field is read as text."""

import csv
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from knnscore.errors import DataError, counted
from knnscore.readers.joins import header_of
from knnscore.readers.layout import Expected, Layout, find_layout
from knnscore.readers.names import check_names
from knnscore.readers.records import Block, TextFile, blocks, without_padding
from knnscore.readers.sizes import runs_within_budget
from knnscore.readers.source import Source, Span, interned, pandas_index, renamed
from knnscore.readers.stored_text import StoredText
from knnscore.schema import Rows

_CHUNK_BYTES = 4 << 20
# Each chunk costs some time for every column, so a wider file is read in larger chunks.
_COLUMNS_A_CHUNK = 8192
# A record's number, its file and its place in the text; and the place of each field.
_RECORD_OVERHEAD, _FIELD_OVERHEAD = 20, 4
# Compressors read ahead, so a compressed file's row count can only be guessed.
_TYPICAL_COMPRESSION = 3


class TextSource(Source):
    """One text file, whose rows begin `start` bytes into its text. An empty one has no layout."""

    is_counted = False

    def __init__(self, text: StoredText, layout: Layout | None, start: int, rows: int) -> None:
        self.name = text.stamp.path
        self.layout = layout
        names = layout.names if layout else ()
        check_names(self.name, names)
        self.schema = interned(pa.schema((name, pa.string()) for name in names if name))
        self.bookkeeping = pandas_index(self.schema)
        self.estimated_rows = rows
        self._text = text
        self._start = start

    @classmethod
    def open(cls, text: StoredText, expected: Expected) -> Self:
        """Reads the first rows, to find the layout."""
        mark, lines, whole = text.sample()
        layout = find_layout(text.name, text.decoded(lines), expected)
        skipped = layout.skipped_lines if layout else len(lines)
        rows = len(lines) - skipped
        if not whole:
            text_size = text.stamp.size * (_TYPICAL_COMPRESSION if text.codec else 1)
            rows = max(len(lines), text_size * len(lines) // sum(map(len, lines)))
        return cls(text, layout, len(mark) + sum(map(len, lines[:skipped])), rows)

    def cut(self, size: int) -> list[Span | None]:
        if not self._text.is_seekable or self._text.stamp.size <= size:
            return [None]
        spans: list[Span | None] = []
        start, stop, first_row = self._start, self._start, 1
        for block in self._blocks(None):
            ends = block.ends + self._start
            while (last := int(np.searchsorted(ends, start + size))) < len(ends):
                spans.append(Span(start, int(ends[last]), first_row))
                start, first_row = int(ends[last]), block.first_row + last + 1
            stop = int(ends[-1])
        if start < stop or not spans:
            spans.append(Span(start, stop, first_row))
        return spans

    def read(self, columns: Mapping[str, str], span: Span | None = None) -> Iterator[Rows]:
        for block in self._blocks(span):
            assert self.layout is not None
            # A record is held as it was written, and again as fields.
            lengths = pc.binary_length(block.records).to_numpy()
            sizes = 2 * lengths + (_RECORD_OVERHEAD + _FIELD_OVERHEAD * len(columns))
            for start, length in runs_within_budget(sizes):
                records = block.records.slice(start, length)
                table, faults = _fields(records, self.layout, columns)
                yield Rows.of(
                    table,
                    self.name,
                    block.first_row + start,
                    records=pa.chunked_array([records]),
                    faults=faults,
                    notation=self.layout.notation,
                )

    def _blocks(self, span: Span | None) -> Iterator[Block]:
        if layout := self.layout:
            header = header_of(layout.names, layout.dialect.delimiter)
            file = TextFile(
                self.name,
                layout.dialect,
                len(layout.names),
                header if layout.header_stands_out else None,
                self._text.encoding,
            )
            with closing(self._chunks(span)) as chunks:
                yield from blocks(chunks, file, span.first_row if span else 1)

    def _chunks(self, span: Span | None) -> Generator[bytes, None, None]:
        with self._text.open(span, to_end=True) as stream:
            if span is None:
                stream.read(self._start)
            in_doubt = self._text.encoding.may_garble
            size = _CHUNK_BYTES * (1 + len(self.schema) // _COLUMNS_A_CHUNK)
            while chunk := stream.read(size):
                if in_doubt and not chunk.isascii():
                    in_doubt = False
                    if complaint := self._text.encoding.garbling(chunk):
                        raise DataError(f"{self.name} {complaint}")
                yield chunk


def _fields(
    records: pa.Array, layout: Layout, columns: Mapping[str, str]
) -> tuple[pa.Table, dict[int, str]]:
    """One row for each record, and the fault of each record that has the wrong number of fields.

    Such a record's row is null but for its first field, the only one that cannot have shifted.
    """
    offsets = np.frombuffer(records.buffers()[1], np.int64)[records.offset :]
    text = records.buffers()[2][offsets[0] : offsets[len(records)]]
    if layout.dialect.padding:
        text = without_padding(text, layout.dialect)
    ragged: dict[int, pyarrow.csv.InvalidRow] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number - 1] = row
        return "skip"

    position = {name: str(index) for index, name in enumerate(layout.names)}
    fields = list({position[name] for name in columns.values()}) or ["0"]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(
            column_names=[str(index) for index in range(len(layout.names))],
            block_size=len(text) + 1,
            use_threads=False,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=layout.dialect.delimiter,
            newlines_in_values=True,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            include_columns=fields,
            column_types=dict.fromkeys(fields, pa.string()),
            check_utf8=False,
        ),
    )
    if table.num_rows + len(ragged) != len(records):
        raise RuntimeError("The record scan and the CSV parser disagree on the number of rows.")
    if ragged:
        delimiter = layout.dialect.delimiter
        firsts = [next(csv.reader([row.text], delimiter=delimiter))[0] for row in ragged.values()]
        stubs = {name: firsts if name == "0" else [None] * len(ragged) for name in fields}
        is_ragged = np.isin(np.arange(len(records)), list(ragged))
        order = np.argsort(np.argsort(is_ragged, kind="stable"))
        table = pa.concat_tables([table, pa.table(stubs, schema=table.schema)]).take(order)
    faults = {
        index: f"{counted(row.actual_columns, 'field')} instead of {row.expected_columns}"
        for index, row in ragged.items()
    }
    return renamed(table, {name: position[own] for name, own in columns.items()}), faults
