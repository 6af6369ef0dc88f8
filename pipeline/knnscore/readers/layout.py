"""Works out, from the start of a text file, its delimiter, its header and its decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

from knnscore.errors import JobError, counted, listed, quoted
from knnscore.limits import MAX_RECORD_BYTES
from knnscore.readers.encoding import Encoding
from knnscore.readers.joins import header_of
from knnscore.readers.names import fold
from knnscore.readers.records import Dialect
from knnscore.schema import Notation
from knnscore.values.numbers import number_pattern

SAMPLE_ROWS = 100

# In order of preference, where the evidence is equal.
_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "pipes", " ": "spaces"}
_NUMBER = {mark: re.compile(number_pattern(mark), re.IGNORECASE) for mark in ".,"}
_COMMENT_MARK = re.compile(r"^\s*#[ \t]+")


@dataclass(frozen=True)
class Expected:
    """What the job says about a text file.

    `required` and `optional` are the names that mark its header. `columns` name the fields of a
    file without one, which may lack the one that is `omittable`. `numeric` are the columns that
    show its decimal mark; None means any that is not optional. `from_folders` also mark the
    header, but a folder's name gives their value if the file lacks them.
    """

    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    numeric: tuple[str, ...] | None = None
    columns: tuple[str, ...] | None = None
    omittable: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: Encoding = field(default_factory=Encoding)
    from_folders: tuple[str, ...] = ()

    @cached_property
    def known(self) -> frozenset[str]:
        names = (*self.required, *self.optional, *self.from_folders, *(self.columns or ()))
        return frozenset(map(fold, names))


@dataclass(frozen=True)
class Layout:
    """How to read a text file. A field with an empty name belongs to no column.

    `header_stands_out` unless a row of data could well hold the same words as the header.
    """

    dialect: Dialect
    names: tuple[str, ...]
    skipped_lines: int
    notation: Notation = Notation.POINT
    header_stands_out: bool = True


@dataclass(frozen=True)
class _Reading:
    """The sample's non-empty rows under one delimiter, and the line on which each ends."""

    delimiter: str
    rows: list[list[str]]
    lines: list[int]

    def width(self, start: int = 0) -> int | None:
        """The commonest number of fields from row `start` on."""
        widths = Counter(map(len, self.rows[start:]))
        return max(widths, key=lambda width: (widths[width], width), default=None)


def find_layout(file: str, lines: Sequence[str], expected: Expected) -> Layout | None:
    """The layout of a file that starts with these lines, or None if all of them are empty."""
    text = "".join(lines)
    delimiters = [expected.delimiter] if expected.delimiter else list(_DELIMITERS)
    # One delimiter that the text lacks stands for all of them: it reads a single column.
    absent = [delimiter for delimiter in delimiters if delimiter not in text]
    readings, headers = [], []
    for delimiter in (delimiter for delimiter in delimiters if delimiter not in absent[1:]):
        readings.append(reading := _read(lines, delimiter))
        if not reading.rows:
            return None
        if found := _header(reading, expected):
            headers.append((*found, reading))
            if found[0] == (True, len(expected.known)):
                break
    if headers:
        _, row, reading = max(headers, key=lambda header: header[0])
    elif expected.columns:
        row, reading = -1, _fitting_columns(file, readings, expected)
    else:
        reading = max(readings, key=lambda one: (one.width() != 1, one.delimiter != " "))
        row = _unrecognised_header(file, reading, expected)
    body = reading.rows[row + 1 :]
    names = _header_names(reading, row, expected) if row >= 0 else _given_names(reading, expected)
    layout = Layout(
        Dialect(reading.delimiter, _is_padded(lines, reading, row)),
        _fit_trailing_delimiters(names, body),
        skipped_lines=reading.lines[row] if row >= 0 else 0,
    )
    return replace(
        layout,
        notation=_notation(file, layout, body, expected),
        header_stands_out=_stands_out(layout, body),
    )


def _stands_out(layout: Layout, body: Sequence[list[str]]) -> bool:
    """Whether some name is neither a number nor one of the values in the sample."""
    words = {name for name in layout.names if name and not _is_number(name)}
    if len(layout.names) == 1 and len(layout.names[0]) == 1:
        return bool(words) and (not body or any(_is_number(row[0]) for row in body))
    header = header_of(layout.names, layout.dialect.delimiter)
    for row in body:
        if not words.isdisjoint(row):
            cells = [fold(cell.lstrip("\ufeff")) for cell in row]
            if len(row) == len(layout.names) and not header.resembles(cells):
                words.difference_update(row)
    return bool(words)


def _split(lines: Iterable[str], delimiter: str, *, skip_spaces: bool) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_RECORD_BYTES))
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=skip_spaces)


def _read(lines: Sequence[str], delimiter: str) -> _Reading:
    consumed = 0

    def counting() -> Iterator[str]:
        nonlocal consumed
        for line in lines:
            consumed += 1
            yield line

    split = _split(counting(), delimiter, skip_spaces=True)
    filled = list(islice(((row, consumed) for row in split if "".join(row).strip()), SAMPLE_ROWS))
    return _Reading(delimiter, [row for row, _ in filled], [line for _, line in filled])


def _is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell.strip()) for pattern in _NUMBER.values())


def _looks_like_data(row: Sequence[str]) -> bool:
    numbers = sum(map(_is_number, row))
    return 2 * numbers > len(row) or (numbers > 0 and len(row) > 2 and all(row))


def _header(reading: _Reading, expected: Expected) -> tuple[tuple[bool, int], int] | None:
    """The score and position of the likeliest header. No row of data may stand above it."""
    best = None
    required = set(map(fold, expected.required))
    for row, cells in enumerate(reading.rows):
        names = _header_names(reading, row, expected)
        found = expected.known.intersection(map(fold, names))
        if found and _may_be_header(names, required <= found, expected):
            filled = sum(map(bool, names))
            width = reading.width(row + 1) or len(names)
            fits = len(_fit_trailing_delimiters(names, reading.rows[row + 1 :])) == width
            score = (fits and 2 * filled >= width, len(found))
            if best is None or (score > best[0] and not _heads_rows(reading, best[1], row)):
                best = score, row
            if fits and required <= found and filled >= width - 1 and filled > 2:
                break
        following = reading.rows[row + 1 : row + 2] or [cells]
        if len(cells) == len(following[0]) and _looks_like_data(cells):
            break
    return best


def _heads_rows(reading: _Reading, earlier: int, later: int) -> bool:
    """Whether the earlier row is no title, but the header of a file that the later's follows."""
    names = {fold(cell) for cell in reading.rows[earlier]} - {""}
    shared = names.intersection(fold(cell.lstrip("\ufeff")) for cell in reading.rows[later])
    has_rows = later > earlier + 1 and len(reading.rows[earlier + 1]) == len(reading.rows[earlier])
    return has_rows and len(shared) > 1 and 2 * len(shared) > len(names)


def _may_be_header(names: Sequence[str], complete: bool, expected: Expected) -> bool:
    """Tells a header from a row of data in which some values happen to be column names."""
    words = [name for name in names if not _is_number(name)]
    known_words = sum(fold(name) in expected.known for name in words)
    if not expected.columns:
        return complete or known_words > 0
    if any(fold(name) not in expected.known for name in names if _is_number(name)):
        return False
    return complete or 2 * known_words > len(names)


def _header_names(reading: _Reading, row: int, expected: Expected) -> tuple[str, ...]:
    names = [cell.strip() for cell in reading.rows[row]]
    if reading.delimiter == " " and names[0] == "#" and reading.width(row + 1) != len(names):
        return tuple(names[1:] or names)
    if names[0] not in (*expected.required, *expected.optional) and _COMMENT_MARK.match(names[0]):
        names[0] = _COMMENT_MARK.sub("", names[0]).strip('"')
    return tuple(names)


def _unrecognised_header(file: str, reading: _Reading, expected: Expected) -> int:
    """The row that seems to be a header although it has none of the job's names."""
    row = next(i for i, cells in enumerate(reading.rows) if len(cells) == reading.width())
    if any(map(_is_number, reading.rows[row])):
        raise JobError(
            f"{file} has no header row that names {listed(expected.required, 3)}: it starts "
            f"with {quoted(reading.delimiter.join(reading.rows[row]))}.\n"
            "If it has no header, name its columns in order with --columns."
        )
    if reading.width() == 1 and not reading.rows[row][0].isidentifier() and not expected.delimiter:
        raise JobError(
            f"{file} reads as the one column {quoted(reading.rows[row][0])}.\n"
            "If it has more, say what separates them with --delimiter."
        )
    return row


def _given_names(reading: _Reading, expected: Expected) -> tuple[str, ...]:
    """The names from --columns, less the omittable one if the rows are one field short."""
    names = expected.columns or ()
    if reading.width() == len(names) - 1:
        return tuple(name for name in names if fold(name) != fold(expected.omittable or ""))
    return names


def _fitting_columns(file: str, readings: Sequence[_Reading], expected: Expected) -> _Reading:
    """The one reading of a file without a header that has a field for each of --columns."""

    def fits(reading: _Reading) -> bool:
        names = _fit_trailing_delimiters(_given_names(reading, expected), reading.rows)
        return len(names) == reading.width()

    fitting = [reading for reading in readings if fits(reading)]
    delimited = [one for one in fitting if one.delimiter != " " and one.width() != 1]
    if len(delimited) > 1:
        kinds = " or by ".join(_DELIMITERS[reading.delimiter] for reading in delimited)
        raise JobError(f"{file} could be separated by {kinds}. Say which with --delimiter.")
    if not fitting:
        width = max(reading.width() or 0 for reading in readings)
        raise JobError(
            f"{file} has {counted(width, 'field')} a row, but --columns names "
            f"{len(expected.columns or ())}.\nCorrect --columns, or set --delimiter."
        )
    return delimited[0] if delimited else max(fitting, key=lambda one: one.width() or 0)


def _fit_trailing_delimiters(names: tuple[str, ...], body: Sequence[list[str]]) -> tuple[str, ...]:
    """Allows for delimiters that end the header alone, or every row but the header."""
    widths = set(map(len, body))
    if len(widths) != 1 or (width := widths.pop()) == len(names):
        return names
    if any(names[width:]) or any("".join(row[len(names) :]).strip() for row in body):
        return names
    return names[:width] + ("",) * (width - len(names))


def _is_padded(lines: Sequence[str], reading: _Reading, header: int) -> bool:
    """Whether a space follows most of the delimiters in the rows of data."""
    body = lines[reading.lines[header] if header >= 0 else 0 : reading.lines[-1]]
    if reading.delimiter + " " not in "".join(body):
        return False
    rows = _split(body, reading.delimiter, skip_spaces=False)
    spaced = [cell[0] == " " for row in rows for cell in row[1:] if cell]
    return 2 * sum(spaced) > len(spaced)


def _notation(file: str, layout: Layout, body: Sequence[list[str]], expected: Expected) -> Notation:
    """Goes by the values that are numbers with one decimal mark but not with the other."""
    if expected.decimal:
        return Notation(expected.decimal)
    if expected.numeric is None:
        numeric = set(map(fold, layout.names)).difference(map(fold, expected.optional))
    else:
        numeric = set(map(fold, expected.numeric))
    fields = [index for index, name in enumerate(layout.names) if name and fold(name) in numeric]
    rows = [row for row in body if len(row) == len(layout.names)]
    every = (row[index].strip() for row in rows for index in fields)
    # Without a comma in sight, one value that needs a point settles it.
    has_comma = any("," in row[index] for row in rows if "," in "".join(row) for index in fields)
    cells = list(every if has_comma else islice(_needing(".", every), 1))
    points, commas = list(_needing(".", cells)), list(_needing(",", cells))
    # A stray value in the other notation is a bad row, but more than that is a doubt.
    if min(len(points), len(commas)) > max(1, max(len(points), len(commas)) // 20):
        raise JobError(
            f"{file} has numbers such as {quoted(points[0])} and such as {quoted(commas[0])}.\n"
            'Say which mark starts the decimals, with --decimal "." or --decimal ",".'
        )
    if len(points) != len(commas):
        return Notation.POINT if len(points) > len(commas) else Notation.COMMA
    return Notation.UNKNOWN if layout.dialect.delimiter == ";" else Notation.LIKELY_POINT


def _needing(mark: str, cells: Iterable[str]) -> Iterator[str]:
    own, other = _NUMBER[mark], _NUMBER["," if mark == "." else "."]
    marked = (cell for cell in cells if "." in cell or "," in cell)
    return (cell for cell in marked if own.fullmatch(cell) and not other.fullmatch(cell))
