"""Finds the header again among the rows, where text files were joined end to end."""

import csv
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knnscore.errors import quoted
from knnscore.readers.names import fold

# A byte-order mark, and the end-of-file mark of the file before.
_MARKS = "\ufeff\x1a"
_FEW_RECORDS = 64
# Setting these bits in two letters makes them lower case.
_LOWER_CASE = 0x2020
_CRLF = int.from_bytes(b"\r\n", "little")


class OtherHeader(Exception):
    """The record at `index` is a header, but the rows under it cannot be read by the first."""

    def __init__(self, index: int, header: str) -> None:
        super().__init__(
            f"another header, {quoted(header.strip().lstrip(_MARKS))}, starts here. It differs "
            "from the first, or has no line of its own.\nThis seems to be several files joined "
            "end to end. Give the separate files, or their folder, instead."
        )
        self.index = index


class Header:
    """The names of a file's fields, and the ways in which a later record can spell them."""

    def __init__(self, names: Sequence[str], delimiter: str) -> None:
        self._delimiter = delimiter
        self._folded = _without_trailing_blanks([fold(name) for name in names])
        self._names = frozenset(self._folded) - {""}
        self._initials = {name[0] for name in self._names}
        self._starts = _pair_table(
            (before + name + after).encode()[:2]
            for name in {name[:2] for name in names}
            for before in ("", '"', " ", "  ", "#", "# ", delimiter, *_MARKS)
            for after in (delimiter + '"', " ", "\n", "\r", '""')
        )
        self._ends = _pair_table(
            (before + name + after).encode()[-2:]
            for name in {name[-2:] for name in names}
            for before in (delimiter * 2, " ", "\t", "\n", "\r", '""', *_MARKS)
            for after in ("", '"', " ", "  ", delimiter, delimiter * 2)
        )
        self._spellings = pc.ascii_lower(pa.array([*names, ""], pa.large_string()))

    def repeats(self, text: bytes, offsets: NDArray[np.int64], records: pa.Array) -> list[int]:
        """Which records repeat the header. Raises OtherHeader for one that differs from it."""
        found = []
        for index in self._suspects(text, offsets, records).tolist():
            record = text[offsets[index] : offsets[index + 1]].decode(errors="replace")
            if self._is_plain_row(record):
                continue
            cells = self._cells(record)
            if cells == self._folded:
                found.append(index)
            elif self.resembles(cells) or self._ends_with_header(cells):
                raise OtherHeader(index, record)
        return found

    def resembles(self, cells: Sequence[str]) -> bool:
        """Whether folded cells hold all the names, or most of them and no number."""
        shared = self._names.intersection(cells)
        if any(cell[:1].isdigit() for cell in cells if cell not in shared):
            return False
        # Single letters are common as values.
        words = sum(len(name) > 1 and not name[0].isdigit() for name in shared)
        return shared == self._names or (words > 1 and 2 * words > len(self._names))

    def _is_plain_row(self, record: str) -> bool:
        """A quick way out for most suspects: they start with a number, and are not too long."""
        is_number = record[0].isdigit() and record[0] not in self._initials
        return is_number and record.count(self._delimiter) < len(self._folded)

    def _ends_with_header(self, cells: Sequence[str]) -> bool:
        """Whether the header runs on from a last row that had no line ending."""
        width = len(self._folded)
        if width < 2 or len(cells) != 2 * width - 1:
            return False
        rest = self._names.difference(cells[width:])
        return len(rest) <= 1 and all(cells[width - 1].rstrip('"').endswith(one) for one in rest)

    def _suspects(
        self, text: bytes, offsets: NDArray[np.int64], records: pa.Array
    ) -> NDArray[np.intp]:
        """The records that may be headers, going first by their first two and last two bytes."""
        if len(text) < 2 or len(offsets) < 2:
            return np.arange(len(offsets) - 1)
        pairs = np.ndarray(len(text) - 1, "<u2", text, strides=1)
        stops = offsets[1:] - 3
        if b"\r" in text:
            stops -= pairs[stops + 1] == _CRLF
        starting = self._starts.take(pairs[np.minimum(offsets[:-1], len(pairs) - 1)])
        ending = self._ends.take(pairs[np.maximum(stops, 0)])
        ending[-1] |= not text.endswith((b"\n", b"\r"))
        suspects = starting & ending
        for is_last in (False, True):
            if np.count_nonzero(suspects) > _FEW_RECORDS:
                suspects[suspects] = self._has_name_at_end(records.filter(suspects), is_last)
        # A header with a new first or last column matches at one end, as many values also may.
        for one_end in (starting, ending):
            if np.count_nonzero(one_end) <= _FEW_RECORDS:
                suspects |= one_end
        return np.flatnonzero(suspects)

    def _has_name_at_end(self, records: pa.Array, is_last: bool) -> NDArray[np.bool_]:
        """Whether the first or last field of each record is a name."""
        around = f'{self._delimiter}{_MARKS} \t\r\n"#'
        lines = pc.ascii_trim(records.view(pa.large_string()), around)
        if self._delimiter == " ":
            split = pc.ascii_split_whitespace(lines, max_splits=1, reverse=is_last)
        else:
            split = pc.split_pattern(lines, self._delimiter, max_splits=1, reverse=is_last)
        bounds = split.offsets.to_numpy()
        fields = split.values.take(bounds[1:] - 1 if is_last else bounds[:-1])
        names = pc.ascii_trim(self._spellings, around)
        is_name = pc.is_in(pc.ascii_lower(pc.ascii_trim(fields, around)), names)
        return np.asarray(is_name)

    def _cells(self, record: str) -> list[str]:
        line = " ".join(record.lstrip(_MARKS).splitlines())
        if self._delimiter == " ":
            line = line.replace("\t", " ").strip()
        line = line.removeprefix("# ")
        cells = next(csv.reader([line], delimiter=self._delimiter, skipinitialspace=True), [])
        return _without_trailing_blanks([fold(cell) for cell in cells])


@lru_cache(maxsize=64)
def header_of(names: tuple[str, ...], delimiter: str) -> Header:
    """One object for all the files that share a header."""
    return Header(names, delimiter)


def _without_trailing_blanks(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _pair_table(pairs: Iterable[bytes]) -> NDArray[np.bool_]:
    """Marks, among all 65,536 pairs of bytes, these ones in either case."""
    table = np.zeros(1 << 16, bool)
    table[[int.from_bytes(pair, "little") | _LOWER_CASE for pair in pairs]] = True
    return table.take(np.arange(1 << 16) | _LOWER_CASE)
