"""Finds a row that holds the sums of the others, as a spreadsheet's author adds under a table."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knnscore.errors import DataError
from knnscore.metrics.rejects import TOTALS
from knnscore.readers.source import Source, Span
from knnscore.schema import Rows
from knnscore.values.numbers import read_numbers

Floats = NDArray[np.float64]

_IDS_OF_TOTALS = ("total", "totals", "subtotal", "grand total")
# No spreadsheet is longer, and a suspicion costs a second reading of the whole source.
_MOST_ROWS = 1 << 21
_MOST_COLUMNS = 64
# Averages or a note may follow the totals.
_LAST_ROWS = 3
_NEARBY_ROWS = 64
_ROUNDED, _EXACT = 1e-3, 1e-6
# How many values other than 0 must add up to it: in each of two columns, or in one alone.
_TERMS_IN_TWO, _TERMS_IN_ONE = 3, 20


def read_marking_totals(
    source: Source,
    columns: Mapping[str, str],
    span: Span | None,
    numeric: Sequence[str],
    id_name: str | None,
) -> Iterator[Rows]:
    """As `source.read`, with each row of totals marked as a fault.

    That is a row with an id such as `Total`, or one at either end that holds the others' sums
    in the `numeric` columns.
    """
    summed = {name: columns[name] for name in numeric[:_MOST_COLUMNS] if name in columns}
    finder = _Finder(source, summed) if summed and source.estimated_rows <= _MOST_ROWS else None
    batches = source.read(columns, span)
    following = next(batches, None)
    while (rows := following) is not None:
        following = next(batches, None)
        found = []
        if id_name in columns and rows.records is not None:
            ids = pc.ascii_lower(pc.ascii_trim(rows.table[id_name], " :"))
            found = pc.indices_nonzero(pc.is_in(ids, pa.array(_IDS_OF_TOTALS))).to_pylist()
        if finder:
            # A number that reads two ways is reported where the row is read.
            with suppress(DataError):
                found += finder.find(rows, is_last=following is None, in_span=span is not None)
        yield (
            replace(rows, faults={**rows.faults, **dict.fromkeys(found, TOTALS)}) if found else rows
        )


class _Finder:
    def __init__(self, source: Source, columns: Mapping[str, str]) -> None:
        self._source, self._columns = source, columns

    def find(self, rows: Rows, *, is_last: bool, in_span: bool) -> list[int]:
        """The indices of a batch's rows of totals. Most batches are cleared by their ends."""
        is_first, count = bool(rows.numbers[0] == 1), min(len(rows), _NEARBY_ROWS)
        is_whole = is_first and is_last and not in_span
        if not (is_first or is_last) or (is_whole and len(rows) <= _TERMS_IN_TWO):
            return []
        ends = self._numbers(rows, [(0, count), (len(rows) - count, count)])
        head, tail = ends[:count], ends[count:]
        suspects = [(head[:1], head[1:-_LAST_ROWS])] if is_first else []
        if is_last:
            suspects.append((tail[-_LAST_ROWS:], tail[1:-_LAST_ROWS]))
        if not any(_stand_out(*pair, count).any() for pair in suspects):
            return []
        if is_whole:
            return _rows_of_sums(self._numbers(rows, [(0, len(rows))]))
        return np.flatnonzero(np.isin(rows.numbers - 1, self._in_whole_source)).tolist()

    @cached_property
    def _in_whole_source(self) -> list[int]:
        batches = self._source.read(self._columns)
        return _rows_of_sums(np.vstack([self._numbers(one, [(0, len(one))]) for one in batches]))

    def _numbers(self, rows: Rows, ranges: Sequence[tuple[int, int]]) -> Floats:
        """[rows, columns], with 0 for what is no number. Columns of one type are read as one."""
        table = rows.table.select(list(self._columns))
        table = pa.concat_tables(table.slice(*one) for one in ranges)
        columns = table.columns
        if len(set(table.schema.types)) == 1:
            columns = [pa.chunked_array([chunk for one in columns for chunk in one.chunks])]
        cells = (Rows.of(pa.table({"": one}), None, 1, notation=rows.notation) for one in columns)
        values = np.concatenate([read_numbers(one, "").values for one in cells])
        return np.where(np.abs(values) < 1e300, values, 0).reshape(-1, table.num_rows).T


def _stand_out(candidates: Floats, others: Floats, rows: int) -> NDArray[np.bool_]:
    """Marks the cells that exceed all the others, in rows where a third of the cells do."""
    largest = np.abs(others).max(axis=0, initial=0)
    beyond = np.abs(candidates) > (2 * largest if rows >= _NEARBY_ROWS else largest)
    enough = 3 * beyond.sum(axis=1) >= np.count_nonzero(candidates, axis=1)
    return np.asarray(beyond & enough[:, None])


def _rows_of_sums(table: Floats) -> list[int]:
    last = range(max(len(table) - _LAST_ROWS, 1), len(table))
    candidates = {0: table[1:], **{row: table[:row] for row in last}}
    return [row for row, terms in candidates.items() if _holds_sums(table[row], terms)]


def _holds_sums(row: Floats, terms: Floats) -> bool:
    miss, counts = np.abs(row - terms.sum(axis=0)), np.count_nonzero(terms, axis=0)
    sums = _stand_out(row[None], terms, len(terms) + 1)[0] & (miss <= _ROUNDED * np.abs(row))
    in_one = sums & (counts >= _TERMS_IN_ONE) & (miss <= _EXACT * np.abs(row))
    convincing = in_one.any() or (sums & (counts >= _TERMS_IN_TWO)).sum() >= 2
    return bool(convincing and 3 * sums.sum() >= np.count_nonzero(row))
