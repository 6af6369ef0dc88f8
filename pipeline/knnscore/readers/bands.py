"""Reads a very wide row group a band of columns at a time, by way of a temporary file.

Parquet's reader holds a page and a dictionary for each column that it reads, however few rows it
is asked for. For thousands of columns, that can be the whole row group.
"""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import groupby

import pyarrow as pa
import pyarrow.parquet as pq

from knnscore.readers.decoding import Leaf
from knnscore.readers.sizes import BATCH_BYTES
from knnscore.storage.ranges import on_temporary_disk

# A column holds its bytes as stored, decompressed and, for a dictionary, decoded. But writers end
# a page, and a dictionary, at about 1 MiB.
_COPIES_HELD = 3
_PAGE_BYTES = 1 << 20
_HELD_WITHOUT_BANDS = 6 * BATCH_BYTES


def bands_of(group: pq.RowGroupMetaData, leaves: Sequence[Leaf]) -> list[list[Leaf]]:
    """The stored columns in order, as one band if they can all be read side by side."""
    if len(leaves) * _COPIES_HELD * _PAGE_BYTES <= _HELD_WITHOUT_BANDS:
        return [list(leaves)]
    stored = {leaf.position: group.column(leaf.position).total_uncompressed_size for leaf in leaves}
    held = {position: _COPIES_HELD * min(size, _PAGE_BYTES) for position, size in stored.items()}
    if sum(held.values()) <= _HELD_WITHOUT_BANDS:
        return [list(leaves)]
    bands: list[list[Leaf]] = [[]]
    filled = 0
    for _, of_column in groupby(leaves, key=lambda leaf: leaf.column):
        if filled >= BATCH_BYTES:
            bands.append([])
            filled = 0
        for leaf in of_column:
            bands[-1].append(leaf)
            filled += held[leaf.position]
    return bands


def side_by_side(bands: Sequence[Iterable[pa.Table]]) -> Iterator[pa.Table]:
    """Tables with the columns of all the bands, which are read in turn."""
    with on_temporary_disk():
        spool = tempfile.NamedTemporaryFile()  # noqa: SIM115
    with spool, ExitStack() as files:
        sink = files.enter_context(pa.OSFile(spool.name, "wb"))
        extents = [_spill(band, sink, BATCH_BYTES // len(bands)) for band in bands]
        source = files.enter_context(pa.memory_map(spool.name))
        streams = [pa.ipc.open_stream(source.get_stream(*extent)) for extent in extents]
        schema = pa.schema(field for stream in streams for field in stream.schema)
        heads = [stream.read_next_batch() for stream in streams]
        while True:
            rows = min(map(len, heads))
            columns = [column for head in heads for column in head.slice(0, rows).columns]
            yield pa.Table.from_arrays(columns, schema=schema)
            try:
                heads = [
                    head.slice(rows) if len(head) > rows else stream.read_next_batch()
                    for head, stream in zip(heads, streams, strict=True)
                ]
            except StopIteration:
                return


def _spill(band: Iterable[pa.Table], file: pa.NativeFile, share: int) -> tuple[int, int]:
    """Appends a band in pieces of about `share` bytes at most. Gives its start and its size."""
    start, writer = file.tell(), None
    for table in band:
        fitting = max(1, table.num_rows * 2 * share // max(1, table.get_total_buffer_size()))
        with on_temporary_disk():
            writer = writer or pa.ipc.new_stream(file, table.schema)
            writer.write_table(table, fitting)
    return start, file.tell() - start
