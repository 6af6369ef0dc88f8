"""Decodes Parquet a few rows at a time, choosing how many before their size can be seen.

A footer gives the stored size of each column of a row group. It does not say where in the group
the long values are, nor how long a value is that a dictionary stores once for many rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from knnscore.readers.sizes import BATCH_BYTES, fixed_bytes, leaf_types
from knnscore.readers.source import batch_rows

# Half a batch, since rows can be longer than expected.
_STEP_BYTES = BATCH_BYTES // 2
# The step while a row group is known to hold long values that have not been reached.
_WARY_ROWS = 32
# The step where values are stored as changes to the one before, which hides their length.
_PREFIXED_ROWS = 1024
# What a row can take in a stored column beyond its decoded size, as a length or a level.
_STORED_OVERHEAD = 8
_THREADED_CELLS = 1 << 16
_BUFFERS_BYTES = 8 << 20
_SMALLEST_BUFFER, _LARGEST_BUFFER = 1 << 10, 1 << 18


@dataclass(frozen=True)
class Leaf:
    """A stored column. A struct has one for each field. `position` counts through the file."""

    position: int
    column: str
    kind: pa.DataType
    is_nested: bool

    @property
    def width(self) -> int | None:
        """The bytes of each value as it is read, or None if they vary. Categories stay encoded."""
        return fixed_bytes(self.kind.index_type if pa.types.is_dictionary(self.kind) else self.kind)


def leaves_of(schema: pa.Schema, names: Sequence[str]) -> list[Leaf]:
    """The stored columns that hold the named ones, in the file's order."""
    every = ((field, kind) for field in schema for kind in leaf_types(field.type))
    wanted = set(names)
    return [
        Leaf(position, field.name, kind, is_nested=kind != field.type)
        for position, (field, kind) in enumerate(every)
        if field.name in wanted
    ]


def reader(
    stored: pa.NativeFile, footer: pq.FileMetaData, columns: int, dictionaries: Sequence[int] = ()
) -> pq.ParquetReader:
    """A reader for so many stored columns, which leaves the `dictionaries` encoded."""
    opened = pq.ParquetReader()
    opened.open(
        stored,
        metadata=footer,
        read_dictionary=dictionaries,
        # Each column has a buffer of its own.
        buffer_size=min(_LARGEST_BUFFER, max(_SMALLEST_BUFFER, _BUFFERS_BYTES // max(1, columns))),
        pre_buffer=False,
        page_checksum_verification=True,
        # In nanoseconds, Spark's dates outside 1677-2262 would silently wrap around.
        coerce_int96_timestamp_unit="us",
        arrow_extensions_enabled=True,
    )
    return opened


def most_rows(leaves: Sequence[Leaf]) -> int:
    """How many rows fill a batch, leaving aside the length of text and lists."""
    return batch_rows(sum(max(8, leaf.width or 0) for leaf in leaves) // 8)


def decode(
    stored: pa.NativeFile,
    footer: pq.FileMetaData,
    groups: Sequence[int],
    leaves: Sequence[Leaf],
    most: int,
) -> Iterator[pa.Table]:
    """The rows of some row groups, in tables of at most `most` rows and about a batch's size."""
    file = reader(stored, footer, len(leaves))
    positions = [leaf.position for leaf in leaves]
    # A small file is read before other threads could be woken for it.
    threads = sum(footer.row_group(group).num_rows for group in groups) > most
    varying = [leaf for leaf in leaves if leaf.is_nested or leaf.width is None]
    if not varying:
        yield from map(pa.table, file.iter_batches(most, groups, positions, threads))
        return
    names = list(dict.fromkeys(leaf.column for leaf in varying))
    decoded = None
    for group in groups:
        pace = _measure(stored, footer, group, varying)
        while pace.rows > 0:
            step = min(most, pace.step())
            if decoded is None:
                decoded = file.iter_batches(step, groups, positions, threads)
            file.set_batch_size(step)
            file.set_use_threads(threads and step * len(leaves) >= _THREADED_CELLS)
            if (batch := next(decoded, None)) is None:
                return
            pace.advance(batch.num_rows, sum(_own_bytes(batch[name]) for name in names))
            yield pa.table(batch)


@dataclass
class _Pace:
    """What is left of the text and lists of a row group, and so how many rows to decode next.

    `unseen` are the stored bytes that the rows so far do not account for, `most` is the step that
    the encodings allow, and `recent` is the size of a row in the last step.
    """

    rows: int
    unseen: int
    most: int
    recent: float = 0

    def step(self) -> int:
        expected = max(1, self.recent, self.unseen / max(1, self.rows))
        step = max(1, min(self.rows, self.most, int(_STEP_BYTES / expected)))
        if self.unseen - self.recent * self.rows > _STEP_BYTES:
            return min(step, _WARY_ROWS)
        return step

    def advance(self, rows: int, size: int) -> None:
        self.rows -= rows
        self.unseen -= size
        self.recent = size / rows


def _measure(
    stored: pa.NativeFile, footer: pq.FileMetaData, group: int, leaves: Sequence[Leaf]
) -> _Pace:
    described = footer.row_group(group)
    rows = most = described.num_rows
    size = repeatable = 0
    coded: dict[int, int] = {}
    for leaf in leaves:
        chunk = described.column(leaf.position)
        if (width := leaf.width) is not None:
            size += max(0, width * chunk.num_values - _STORED_OVERHEAD * rows)
        else:
            stored_size = max(chunk.total_uncompressed_size, 4 * chunk.num_values)
            size += max(0, stored_size - _STORED_OVERHEAD * rows)
            encodings = chunk.encodings
            if "DELTA_BYTE_ARRAY" in encodings:
                most = min(most, _PREFIXED_ROWS)
            if any(encoding.endswith("DICTIONARY") for encoding in encodings):
                coded[leaf.position] = chunk.num_values
                repeatable += chunk.num_values * chunk.total_uncompressed_size
    if repeatable > BATCH_BYTES:
        longest = _longest_entries(stored, footer, group, list(coded))
        worst = sum(length * count for length, count in zip(longest, coded.values(), strict=True))
        most = min(most, _STEP_BYTES * rows // max(1, worst))
    return _Pace(rows, size, most)


def _longest_entries(
    stored: pa.NativeFile, footer: pq.FileMetaData, group: int, positions: Sequence[int]
) -> Iterator[int]:
    """The longest value in each column's dictionary, which comes whole with the first row."""
    file = reader(stored, footer, 1, positions)
    for position in positions:
        values = next(file.iter_batches(1, [group], [position], False)).column(0)
        if entries := next(_dictionaries(values), None):
            yield pc.max(pc.binary_length(entries)).as_py()
        else:
            # A first row that is empty may come without the dictionary.
            yield _STEP_BYTES // _PREFIXED_ROWS


def _own_bytes(values: pa.Array) -> int:
    """The size of newly read values, less their dictionaries, which do not grow with a step."""
    shared = sum(one.get_total_buffer_size() for one in _dictionaries(values))
    return int(values.get_total_buffer_size() - shared)


def _dictionaries(values: pa.Array) -> Iterator[pa.Array]:
    if isinstance(values, pa.DictionaryArray):
        yield values.dictionary
    elif isinstance(values, pa.StructArray):
        for field in values.flatten():
            yield from _dictionaries(field)
    elif values.type.num_fields:
        yield from _dictionaries(values.values)
