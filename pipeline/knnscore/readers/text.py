"""Delimited text files, plain or compressed. Every field is read as text."""

import codecs
import csv
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.csv

from knnscore import storage
from knnscore.errors import DataError, JobError, counted
from knnscore.limits import MAX_RECORD_BYTES
from knnscore.readers.formats import refuse_unread_format
from knnscore.readers.joins import header_of
from knnscore.readers.layout import SAMPLE_ROWS, Expected, Layout, find_layout
from knnscore.readers.names import check_names
from knnscore.readers.records import Block, TextFile, blocks, without_padding
from knnscore.readers.source import Source, Span, interned, pandas_index, renamed
from knnscore.schema import Rows

_CHUNK_BYTES = 4 << 20
# Each chunk costs some time for every column, so a wider file is read in larger chunks.
_COLUMNS_A_CHUNK = 8192
_SAMPLE_BYTES = 1 << 15
_AMPLE_SAMPLE_BYTES = 1 << 20
# Compressors read ahead, so a compressed file's row count can only be guessed.
_TYPICAL_COMPRESSION = 3


class TextSource(Source):
    """One text file. Constructing it reads a sample; an empty file has no layout or columns."""

    is_counted = False

    def __init__(self, stamp: storage.FileStamp, expected: Expected, codec: str | None) -> None:
        self.name = path = stamp.path
        self._stamp = stamp
        self._codec = codec
        self._encoding = expected.encoding
        mark, lines, whole = self._sample()
        self.layout = find_layout(path, self._decoded(lines), expected)
        names = self.layout.names if self.layout else ()
        check_names(path, names)
        self.schema = interned(pa.schema((name, pa.string()) for name in names if name))
        self.bookkeeping = pandas_index(self.schema)
        skipped = self.layout.skipped_lines if self.layout else len(lines)
        self._start = len(mark) + sum(map(len, lines[:skipped]))
        self.estimated_rows = len(lines) - skipped
        if not whole:
            text_size = stamp.size * (_TYPICAL_COMPRESSION if self._codec else 1)
            self.estimated_rows = max(len(lines), text_size * len(lines) // sum(map(len, lines)))

    @property
    def _seekable(self) -> bool:
        return self._codec is None and self._encoding.codec == "utf-8"

    def cut(self, size: int) -> list[Span | None]:
        if not self._seekable or self._stamp.size <= size:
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
            table, faults = _fields(block.records, self.layout, columns)
            yield Rows.of(
                table,
                self.name,
                block.first_row,
                records=pa.chunked_array([block.records]),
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
                self._encoding,
            )
            with closing(self._chunks(span)) as chunks:
                yield from blocks(chunks, file, span.first_row if span else 1)

    def _chunks(self, span: Span | None) -> Generator[bytes, None, None]:
        with self._open(span) as stream:
            if span is None:
                stream.read(self._start)
            in_doubt = self._encoding.may_garble
            size = _CHUNK_BYTES * (1 + len(self.schema) // _COLUMNS_A_CHUNK)
            while chunk := stream.read(size):
                if in_doubt and not chunk.isascii():
                    in_doubt = False
                    if complaint := self._encoding.garbling(chunk):
                        raise DataError(f"{self.name} {complaint}")
                yield chunk

    def _sample(self) -> tuple[bytes, list[bytes], bool]:
        """Any byte-order mark, the first whole lines, and whether those are all the file has."""
        with self._open(None) as stream:
            text = b""
            while True:
                chunk = stream.read(max(_SAMPLE_BYTES, len(text)))
                if not text:
                    self._check_start(chunk)
                text += chunk
                mark = codecs.BOM_UTF8 if text.startswith(codecs.BOM_UTF8) else b""
                lines = text.removeprefix(mark).splitlines(keepends=True)
                if not chunk:
                    return mark, lines, True
                filled = sum(not line.isspace() for line in lines[:-1])
                if filled >= SAMPLE_ROWS or (filled > 3 and len(text) > _AMPLE_SAMPLE_BYTES):
                    return mark, lines[:-1], False
                if len(text) > MAX_RECORD_BYTES:
                    if filled:
                        return mark, lines[:-1], False
                    raise DataError(
                        f"{self.name} has no complete row in its first "
                        f"{MAX_RECORD_BYTES >> 20} MiB, the limit for one record.\n"
                        "Check that it is a delimited text file or Parquet."
                    )

    def _check_start(self, start: bytes) -> None:
        if self._codec or self._encoding.codec != "utf-8":
            refuse_unread_format(self.name, start)
        encoding = self._encoding
        if start and encoding.may_garble and (complaint := encoding.garbling(start)):
            raise JobError(f"{self.name} {complaint}")

    def _decoded(self, lines: list[bytes]) -> list[str]:
        is_marked = bool(lines) and lines[0].startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if lines and b"\0" in lines[0] and not is_marked:
            raise JobError(
                f"{self.name} is neither Parquet nor {self._encoding.codec} text: it holds zero "
                "bytes, as binary formats do.\nGive its table as CSV or Parquet. If it is text, "
                f"name its encoding with {self._encoding.flag}, such as utf-16 or utf-16-le."
            )
        try:
            return [line.decode() for line in lines]
        except UnicodeDecodeError as error:
            line = lines.index(error.object) + 1
            raise JobError(
                f"{self.name}, line {line:,}: {self._encoding.bad_byte(error)}"
            ) from None

    @contextmanager
    def _open(self, span: Span | None) -> Iterator[pa.NativeFile]:
        """A stream of the file's text, or of one span of it, as UTF-8."""
        with storage.at(self.name).open(self._stamp) as stored:
            try:
                if span:
                    yield stored.get_stream(span.start, span.stop - span.start)
                    return
                if self._codec and not self._stamp.size:
                    raise OSError("it has no bytes")
                stream = pa.CompressedInputStream(stored, self._codec) if self._codec else stored
                yield pa.transcoding_input_stream(stream, self._encoding.codec, "utf-8")
            except storage.StoreError:
                raise
            except UnicodeError as error:
                raise DataError(
                    f"{self.name} is not {self._encoding.codec} text: {error}.\n"
                    f"Name its encoding with {self._encoding.flag}, such as utf-8."
                ) from error
            except (OSError, pa.ArrowInvalid) as error:
                raise DataError(
                    f"{self.name} cannot be read: {error}.\n"
                    "It may be damaged or cut short. Export or copy it again."
                ) from error


def _fields(
    records: pa.Array, layout: Layout, columns: Mapping[str, str]
) -> tuple[pa.Table, dict[int, str]]:
    """One row for each record, and the fault of each record that has the wrong number of fields.

    Such a record's row is null but for its first field, the only one that cannot have shifted.
    """
    offsets = np.frombuffer(records.buffers()[1], np.int64)
    text = records.buffers()[2][: offsets[len(records)]]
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
