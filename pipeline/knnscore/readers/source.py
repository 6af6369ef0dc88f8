"""What every kind of input offers, and the simplest kind: a table in memory."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

import pyarrow as pa

from knnscore.readers.names import check_names
from knnscore.readers.sizes import BATCH_BYTES, BATCH_ROWS, batches
from knnscore.readers.views import plain_schema, plain_table
from knnscore.schema import Rows

_BATCH_CELLS = BATCH_BYTES // 8


@dataclass(frozen=True)
class Span:
    """A run of whole records: bytes of a text file, or row groups of a Parquet file."""

    start: int
    stop: int
    first_row: int


class Source(ABC):
    """A table that can be read in batches, whole or a span at a time. Holds no open file."""

    name: str
    schema: pa.Schema
    estimated_rows: int
    # The bytes that it is stored in.
    size: int
    # Whether `estimated_rows` is the true number.
    is_counted = True
    # Columns that describe where a row came from, and so are no features unless asked for.
    bookkeeping: frozenset[str] = frozenset()

    @abstractmethod
    def read(self, columns: Mapping[str, str], span: Span | None = None) -> Iterator[Rows]:
        """Yields non-empty batches in order. `columns` maps the job's names to the source's.

        A batch takes at most about BATCH_BYTES once decoded, unless it is a single record.
        """

    def cut(self, size: int) -> list[Span | None]:
        """Spans of about `size` stored bytes that hold each record once; None is all of them."""
        return [None]


class TableSource(Source):
    """An Arrow table."""

    def __init__(self, name: str, table: pa.Table) -> None:
        check_names(name, table.column_names)
        self.name = name
        self.schema = plain_schema(table.schema)
        self.estimated_rows, self.size = table.num_rows, 0
        self.bookkeeping = pandas_index(table.schema)
        self._table = table

    def read(self, columns: Mapping[str, str], span: Span | None = None) -> Iterator[Rows]:
        table = self._table.select(list(dict.fromkeys(columns.values())))
        has_views = not self.schema.equals(self._table.schema)
        step = batch_rows(table.num_columns)
        starts, first_row = range(0, table.num_rows, step), 1
        slices = (table.slice(start, min(step, table.num_rows - start)) for start in starts)
        for batch in batches(slices, table.schema):
            plain = plain_table(batch, self.schema) if has_views else batch
            yield Rows.of(renamed(plain, columns), None, first_row)
            first_row += batch.num_rows


def batch_rows(columns: int) -> int:
    """How many rows of this many columns to hold at a time."""
    return max(1, min(BATCH_ROWS, _BATCH_CELLS // max(1, columns)))


def renamed(table: pa.Table, columns: Mapping[str, str]) -> pa.Table:
    """The job's columns of a table, under the job's names. Keeps the row count if there is none."""
    chosen = table.select(list(columns.values()))
    return chosen.rename_columns(list(columns)) if columns else chosen


@lru_cache(maxsize=64)
def interned(schema: pa.Schema) -> pa.Schema:
    """One object for all equal schemas, so that a list of thousands of files pickles it once."""
    return schema


def one_of_each_schema(sources: Iterable[Source]) -> list[Source]:
    """The first source with each `interned` schema, which can be checked for all that share it."""
    firsts: dict[int, Source] = {}
    for source in sources:
        firsts.setdefault(id(source.schema), source)
    return list(firsts.values())


def pandas_index(schema: pa.Schema) -> frozenset[str]:
    """The columns in which pandas saved a frame's index."""
    declared = (schema.pandas_metadata or {}).get("index_columns", [])
    nameless = [name for name in schema.names if name.startswith(("Unnamed: ", "__index_level_"))]
    return frozenset(name for name in (*declared, *nameless) if isinstance(name, str))
