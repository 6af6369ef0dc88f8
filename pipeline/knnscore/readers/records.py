"""Finds where the records of delimited text begin and end, without visiting them in Python.

The quoting rules are those of Arrow's parser, which then cuts the records into fields: a quote
opens a field only at the field's start, and inside one, two quotes stand for a quote.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knnscore.errors import DataError
from knnscore.limits import MAX_RECORD_BYTES
from knnscore.readers.encoding import Encoding
from knnscore.readers.joins import Header, OtherHeader
from knnscore.readers.swallowed import first_swallowing_quote
from knnscore.schema import place

Bytes = NDArray[np.uint8]
Offsets = NDArray[np.int64]

_LF, _CR, _QUOTE = b'\n\r"'


@dataclass(frozen=True)
class Dialect:
    """How fields are set apart. With `padded`, blanks around a delimiter are not data.

    A space as the delimiter stands for any run of spaces and tabs.
    """

    delimiter: str
    padded: bool = False

    @property
    def padding(self) -> str:
        """The characters that only align the fields."""
        if self.delimiter == " ":
            return " \t"
        return " \t".replace(self.delimiter, "") if self.padded else ""

    @property
    def filler(self) -> str:
        """A record made of these alone is an empty row. The last is DOS's end-of-file mark."""
        return self.delimiter + ' \t\r\n"\x1a'


@dataclass(frozen=True)
class Block:
    """Records that hold data, as text with their line endings, and the offset after each."""

    records: pa.Array
    ends: Offsets
    first_row: int


@dataclass(frozen=True)
class TextFile:
    """What the scan knows of a file. Records that repeat the `header` are no rows."""

    name: str
    dialect: Dialect
    width: int
    header: Header | None
    encoding: Encoding


def blocks(chunks: Iterable[bytes], file: TextFile, first_row: int = 1) -> Iterator[Block]:
    """Regroups a stream of UTF-8, cut anywhere, into non-empty blocks of whole records."""
    pending, offset = b"", 0
    stream = iter(chunks)
    following = next(stream, None)
    while following is not None:
        text, following = pending + following, next(stream, None)
        block, used = _whole_records(text, file, first_row, last=following is None)
        if len(block.records):
            yield Block(block.records, block.ends + offset, first_row)
        pending, offset, first_row = text[used:], offset + used, first_row + len(block.records)


def _whole_records(text: bytes, file: TextFile, first_row: int, *, last: bool) -> tuple[Block, int]:
    """The records that end within the text, and how many bytes they and the empty rows take."""
    data, dialect = np.frombuffer(text, np.uint8), file.dialect
    ends = _line_ends(text)
    if last and len(text) > (ends[-1] if len(ends) else 0):
        ends = np.append(ends, len(text))
    stray_quote = swallowing_quote = None
    if _QUOTE in text:
        opens, closes = _quoted_spans(data, dialect)
        stray_quote = _stray_quote(data, dialect, ends, opens, closes, last=last)
        swallowing_quote = first_swallowing_quote(
            text, ends, opens, closes, dialect.delimiter, file.width
        )
        ends = ends[~_within(ends - 1, opens, closes) | (last & (ends == len(text)))]
    offsets = np.concatenate([[0], ends])
    records = pa.LargeBinaryArray.from_buffers(
        pa.large_binary(), len(ends), [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    )
    filled = _filled(records, data[offsets[:-1]], dialect)

    def fault(position: int, problem: str) -> DataError:
        row = first_row + np.count_nonzero(filled & (ends <= position))
        return DataError(f"{place(file.name, int(row))}: {problem}")

    if file.header:
        try:
            filled[file.header.repeats(text, offsets, records)] = False
        except OtherHeader as other:
            raise fault(offsets[other.index], str(other)) from None
    if stray_quote is not None:
        raise fault(
            stray_quote,
            'a field starts with a quote (") that nothing closes, so later rows would be '
            "read as part of it.\nClose or remove the quote, or check that the file is whole.",
        )
    if swallowing_quote is not None:
        raise fault(
            swallowing_quote,
            'a field starts with a quote ("), and the lines up to the next quote look like rows '
            "of their own.\nRemove the quote, or write it doubled inside a quoted field. If those "
            "lines really are one value, give the table as Parquet.",
        )
    lengths = np.diff(offsets, append=len(text))
    if lengths.max() > MAX_RECORD_BYTES:
        raise fault(
            offsets[np.argmax(lengths > MAX_RECORD_BYTES)],
            f"the record is longer than the limit of {MAX_RECORD_BYTES >> 20} MiB.\n"
            'Look for a quote (") that is never closed, or for missing line endings.',
        )
    used = int(offsets[-1])
    try:
        str(memoryview(text)[:used], "utf-8")
    except UnicodeDecodeError as error:
        raise fault(error.start, file.encoding.bad_byte(error)) from None
    if not filled.all():
        records, ends = records.filter(filled), ends[filled]
    return Block(records.view(pa.large_string()), ends, first_row), used


def _line_ends(text: bytes) -> Offsets:
    data = np.frombuffer(text, np.uint8)
    breaks = data == _LF
    if _CR in text:
        lone = data == _CR
        lone[:-1] &= ~breaks[1:]
        breaks |= lone
    return np.flatnonzero(breaks) + 1


def _quoted_spans(data: Bytes, dialect: Dialect) -> tuple[Offsets, Offsets]:
    """Where each quoted field starts and stops. One left open stops past the end of the data.

    A run of an even number of quotes changes nothing. An odd run at a field's start opens a
    field or closes the open one; anywhere else it closes the open one or is plain text. So a
    field is open after an odd number of field-start runs since the last run of the other kind.
    """
    starts, stops = _runs(np.flatnonzero(data == _QUOTE))
    odd = (stops - starts) % 2 == 1
    starts, stops = starts[odd], stops[odd]
    at_start = _meets_boundary(data, starts - 1, -1, dialect)
    flips = np.cumsum(at_start)
    opening = np.flatnonzero((flips - np.maximum.accumulate(np.where(at_start, 0, flips))) % 2)
    return starts[opening], np.append(stops, len(data) + 1)[opening + 1]


def _stray_quote(
    data: Bytes, dialect: Dialect, lines: Offsets, opens: Offsets, closes: Offsets, *, last: bool
) -> int | None:
    """The first quote that swallows lines and is closed in mid-field, or never."""
    spans_lines = np.searchsorted(lines, opens, "right") < np.searchsorted(lines, closes, "left")
    stray = spans_lines & ~_meets_boundary(data, closes, 1, dialect)
    if last:
        stray |= closes > len(data)
    return int(opens[stray.argmax()]) if stray.any() else None


def _meets_boundary(
    data: Bytes, positions: Offsets, step: int, dialect: Dialect
) -> NDArray[np.bool_]:
    """Whether a field's edge lies at each position, or past padding in the direction `step`."""

    def at(where: Offsets) -> Bytes:
        inside = (where >= 0) & (where < len(data))
        return np.where(inside, data.take(where, mode="clip"), _LF)

    if dialect.delimiter == " ":
        return _among(at(positions), " \t\r\n")
    if dialect.padding:
        starts, stops = _runs(np.flatnonzero(_among(data, dialect.padding)))
        padded = _within(positions, starts, stops)
        run = np.searchsorted(starts, positions[padded], "right") - 1
        positions = positions.copy()
        positions[padded] = stops[run] if step > 0 else starts[run] - 1
    return _among(at(positions), dialect.delimiter + "\r\n")


def without_padding(text: pa.Buffer, dialect: Dialect) -> pa.Buffer:
    """Whole records with exactly one delimiter between their fields and no blanks around it."""
    data = np.frombuffer(text, np.uint8)
    starts, stops = _runs(np.flatnonzero(_among(data, dialect.padding)))
    unquoted = ~_within(starts, *_quoted_spans(data, dialect))
    starts, stops = starts[unquoted], stops[unquoted]
    edges = Dialect("\n" if dialect.delimiter == " " else dialect.delimiter)
    outer = _meets_boundary(data, starts - 1, -1, edges) | _meets_boundary(data, stops, 1, edges)
    if dialect.delimiter == " ":
        data = data.copy()
        data[starts] = ord(" ")
        starts = starts + ~outer
    else:
        starts, stops = starts[outer], stops[outer]
    dropped = np.zeros(len(data) + 1, np.int8)
    dropped[starts] += 1
    dropped[stops] -= 1
    return pa.py_buffer(data[np.cumsum(dropped[:-1], dtype=np.int8) == 0])


def _filled(records: pa.Array, first_bytes: Bytes, dialect: Dialect) -> NDArray[np.bool_]:
    filled = ~_among(first_bytes, dialect.filler)
    suspects = np.flatnonzero(~filled)
    if len(suspects):
        text = records.take(suspects).view(pa.large_string())
        filled[suspects] = pc.binary_length(pc.ascii_ltrim(text, dialect.filler)).to_numpy() > 0
    return filled


def _among(data: Bytes, characters: str) -> NDArray[np.bool_]:
    found = np.zeros(len(data), dtype=bool)
    for code in characters.encode():
        found |= data == code
    return found


def _runs(positions: Offsets) -> tuple[Offsets, Offsets]:
    """The start and stop of each run of consecutive positions."""
    starts = positions[np.diff(positions, prepend=-2) != 1]
    return starts, positions[np.diff(positions, append=-2) != 1] + 1


def _within(positions: Offsets, starts: Offsets, stops: Offsets) -> NDArray[np.bool_]:
    """Whether each position lies in one of the ordered, disjoint ranges."""
    return np.searchsorted(starts, positions, "right") > np.searchsorted(stops, positions, "right")
