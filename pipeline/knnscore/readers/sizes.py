"""Measures what rows take once they are decoded, and cuts tables into batches by that."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

BATCH_BYTES = 32 << 20
BATCH_ROWS = 1 << 15

_TEXT = {kind.id for kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())}
_TEXT_VIEWS = {pa.string_view().id, pa.binary_view().id}
_LIST_VIEWS = (pa.ListViewType, pa.LargeListViewType)
_OFFSET_BYTES = 4


def leaf_types(kind: pa.DataType) -> list[pa.DataType]:
    """The types of the single values in a column, in the order in which Parquet stores them."""
    if isinstance(kind, pa.BaseExtensionType):
        return leaf_types(kind.storage_type)
    if not kind.num_fields:
        return [kind]
    return [leaf for index in range(kind.num_fields) for leaf in leaf_types(kind.field(index).type)]


def fixed_bytes(kind: pa.DataType) -> int | None:
    """What each value of a flat type takes, or None if that depends on the value."""
    if pa.types.is_null(kind):
        return 0
    if pa.types.is_primitive(kind) or isinstance(kind, pa.FixedSizeBinaryType):
        return max(1, int(kind.bit_width) // 8)
    return None


def runs_within_budget(sizes: NDArray[np.int64]) -> Iterator[tuple[int, int]]:
    """The start and length of each run of rows that fills a batch. A run has at least one row."""
    ends = np.cumsum(sizes)
    start = 0
    while start < len(ends):
        limit = ends[start] - sizes[start] + BATCH_BYTES
        stop = max(start + 1, int(np.searchsorted(ends, limit, "right")))
        yield start, stop - start
        start = stop


def batches(tables: Iterable[pa.Table], schema: pa.Schema) -> Iterator[pa.Table]:
    """The same rows, with large tables cut and small ones joined. All have the same schema."""
    waiting: list[pa.Table] = []
    rows = held = 0
    for table, size in _cut(tables, schema):
        if waiting and held + size > BATCH_BYTES:
            yield _joined(waiting)
            waiting, rows, held = [], 0, 0
        waiting.append(table)
        rows, held = rows + table.num_rows, held + size
        if 2 * rows >= BATCH_ROWS or 4 * held >= BATCH_BYTES:
            yield _joined(waiting)
            waiting, rows, held = [], 0, 0
    if waiting:
        yield _joined(waiting)


def decoded_bytes(table: pa.Table) -> int:
    return sum(size for _, size in _cut([table], table.schema))


def _joined(tables: list[pa.Table]) -> pa.Table:
    if len(tables) == 1:
        return tables[0]
    if not tables[0].num_columns:
        # Arrow loses the count of rows when it joins tables that have no columns.
        return pa.table([pa.nulls(sum(map(len, tables)))], [""]).select([])
    joined = pa.concat_tables(tables)
    # Dictionaries would have to be merged, and could outgrow the type of their indices.
    return joined if any(map(_shares_values, joined.schema.types)) else joined.combine_chunks()


def _cut(tables: Iterable[pa.Table], schema: pa.Schema) -> Iterator[tuple[pa.Table, int]]:
    """Slices that each fit in a batch, with their sizes."""
    widths = [fixed_bytes(kind) for kind in schema.types]
    fixed = sum(filter(None, widths))
    varying = [index for index, width in enumerate(widths) if width is None]
    is_shared = any(_shares_values(schema.field(index).type) for index in varying)
    for table in tables:
        if not is_shared:
            size = fixed * table.num_rows + table.select(varying).nbytes
            if size <= BATCH_BYTES:
                yield table, size
                continue
        sizes = np.full(table.num_rows, fixed)
        for index in varying:
            sizes += np.concatenate([_row_bytes(chunk) for chunk in table.column(index).chunks])
        for start, length in runs_within_budget(sizes):
            part = table.slice(start, length)
            # It may hold more than its rows use, such as a whole dictionary.
            yield part, max(part.nbytes, int(sizes[start : start + length].sum()))


def _shares_values(kind: pa.DataType) -> bool:
    """Whether rows can point to the same bytes, so that `nbytes` is not their decoded size."""
    if isinstance(kind, pa.BaseExtensionType):
        return _shares_values(kind.storage_type)
    if isinstance(kind, (pa.DictionaryType, pa.RunEndEncodedType, *_LIST_VIEWS)):
        return True
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return kind.id in _TEXT_VIEWS or any(map(_shares_values, inner))


def _row_bytes(values: pa.Array) -> NDArray[np.int64]:
    """What each value would take if it shared nothing with the others."""
    kind, count = values.type, len(values)
    if (width := fixed_bytes(kind)) is not None or not count:
        return np.full(count, width or 0)
    if isinstance(kind, pa.BaseExtensionType):
        return _row_bytes(values.storage)
    if kind.id in _TEXT:
        return _integers(pc.binary_length(values)) + _OFFSET_BYTES
    if kind.id in _TEXT_VIEWS:
        # A view is four 32-bit numbers, of which the first is the length.
        lengths = np.frombuffer(values.buffers()[1], np.int32)[4 * values.offset :: 4][:count]
        return _integers(pc.if_else(values.is_valid(), lengths, 0)) + _OFFSET_BYTES
    if pa.types.is_dictionary(kind):
        return _integers(pc.take(_row_bytes(values.dictionary), values.indices))
    if pa.types.is_run_end_encoded(kind):
        runs = np.searchsorted(values.run_ends, values.offset + np.arange(count), "right")
        return np.asarray(_row_bytes(values.values)[runs])
    if pa.types.is_struct(kind):
        return np.asarray(sum(map(_row_bytes, values.flatten()), np.zeros(count, np.int64)))
    if pa.types.is_union(kind):
        return np.full(count, values.nbytes // count)
    return _list_bytes(values) + _OFFSET_BYTES


def _list_bytes(lists: pa.Array) -> NDArray[np.int64]:
    kind = lists.type
    if pa.types.is_fixed_size_list(kind):
        starts = (lists.offset + np.arange(len(lists))) * kind.list_size
        stops = starts + kind.list_size
    elif isinstance(kind, _LIST_VIEWS):
        starts = _integers(lists.offsets)
        stops = starts + _integers(lists.sizes)
    else:
        offsets = _integers(lists.offsets)
        starts, stops = offsets[:-1], offsets[1:]
    if (width := fixed_bytes(lists.values.type)) is not None:
        return np.asarray((stops - starts) * width)
    first = starts.min()
    ends = np.concatenate([[0], np.cumsum(_row_bytes(lists.values[first : stops.max()]))])
    return np.asarray(ends[stops - first] - ends[starts - first])


def _integers(numbers: pa.Array) -> NDArray[np.int64]:
    return np.asarray(numbers.fill_null(0), np.int64)
