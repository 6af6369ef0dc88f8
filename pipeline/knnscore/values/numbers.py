"""Turns a column of any numeric or text type into float64, value by value."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knnscore.errors import DataError, quoted
from knnscore.schema import Notation, Rows
from knnscore.values.types import as_text, decoded, is_number, is_text, stored_bytes

_MISSING = (
    *("", "?", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}", "\\n"),
    *("na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "+nan"),
    *("null", "(null)", "none", "nil", "missing"),
)

# Thousands may be set apart by these in any notation, and by whichever mark is not the decimal.
_SPACERS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_OTHER_MARK = {".": ",", ",": "."}
_MINUS = "\N{MINUS SIGN}"
# As East Asian keyboards type them. Unicode's own folding would also make 102 of ten squared.
_FULL_WIDTH = {chr(ord(plain) + 0xFEE0): plain for plain in "0123456789.,+-"}


def number_pattern(mark: str) -> str:
    """A regular expression, good for `re` and for Arrow, for a number with this decimal mark."""
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{_OTHER_MARK[mark]}{_SPACERS}][0-9]{{3}})+)"
    digits = rf"(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:e[+-]?[0-9]+)?"
    return rf"[+{_MINUS}-]?(?:{digits}|inf|infinity)"


@dataclass(frozen=True)
class Numbers:
    """`values` is NaN wherever a cell is missing or is not a number; `text` marks the latter."""

    values: NDArray[np.float64]
    text: NDArray[np.bool_]

    @classmethod
    def plain(cls, values: NDArray[np.float64]) -> "Numbers":
        return cls(values, np.zeros(len(values), dtype=bool))


def can_hold_numbers(kind: pa.DataType) -> bool:
    kind = decoded(kind)
    return is_number(kind) or is_text(kind) or pa.types.is_null(kind)


def read_numbers(rows: Rows, name: str) -> Numbers:
    """Reads a column whose type `can_hold_numbers`.

    A value that would be two different numbers in the two notations is an error that asks,
    unless the source's notation is known.
    """
    column = rows.table[name]
    kind = decoded(column.type)
    if is_number(kind):
        column = column.cast(kind)
        if pa.types.is_decimal(kind):
            # Arrow's direct cast can miss the nearest float by a bit; its text parser cannot.
            column = column.cast(pa.string())
        return _plain(column)
    column = column.cast(pa.string())
    if rows.notation in (Notation.POINT, Notation.LIKELY_POINT):
        with suppress(pa.ArrowInvalid):
            return _plain(column)
    text = pc.utf8_lower(pc.utf8_trim_whitespace(column))
    return _written_by_people(_replaced(text, _FULL_WIDTH), rows, name)


def read_truths(rows: Rows, name: str) -> Numbers:
    """Reads true and false, typed or written, or 1 and 0, as 1 and 0."""
    text = pc.ascii_lower(pc.utf8_trim_whitespace(as_text(rows.table[name])))
    position = pc.index_in(text, pa.array(["false", "true", "0", "1", "0.0", "1.0"]))
    values = _plain(position).values % 2
    return Numbers(values, np.isnan(values) & ~is_missing(text))


def is_missing(text: pa.ChunkedArray) -> NDArray[np.bool_]:
    """Marks the nulls, and the trimmed texts that people write where they have no value."""
    return np.asarray(pc.is_in(pc.ascii_lower(text), pa.array([*_MISSING, None])))


def _plain(column: pa.ChunkedArray) -> Numbers:
    return Numbers.plain(column.cast(pa.float64(), safe=False).to_numpy())


def _written_by_people(text: pa.ChunkedArray, rows: Rows, name: str) -> Numbers:
    values = _with_mark(text, "," if rows.notation is Notation.COMMA else ".")
    if rows.notation in (Notation.LIKELY_POINT, Notation.UNKNOWN):
        otherwise = _with_mark(text, ",")
        doubtful = (values != otherwise) & ~np.isnan(values) & ~np.isnan(otherwise)
        if rows.notation is Notation.LIKELY_POINT:
            doubtful &= pc.match_substring(text, ",").fill_null(False).to_numpy()
        if doubtful.any():
            index = int(doubtful.argmax())
            raise DataError(
                f"{rows.place(index)}: {quoted(text[index].as_py())} in {quoted(name)} could be "
                f"{values[index]:g} or {otherwise[index]:g}.\n"
                'Say which mark starts the decimals, with --decimal "." or --decimal ",".'
            )
        values = np.where(np.isnan(values), otherwise, values)
    return Numbers(values, np.isnan(values) & ~is_missing(text))


def _with_mark(text: pa.ChunkedArray, mark: str) -> NDArray[np.float64]:
    """The numbers in lower-case text, and NaN for all else."""
    text = pc.if_else(pc.match_substring_regex(text, f"^{number_pattern(mark)}$"), text, None)
    edits = {**dict.fromkeys(_OTHER_MARK[mark] + _SPACERS, ""), mark: ".", _MINUS: "-"}
    return _plain(_replaced(text, edits)).values


def _replaced(text: pa.ChunkedArray, edits: dict[str, str]) -> pa.ChunkedArray:
    written = stored_bytes(text.chunks)
    for old, new in edits.items():
        if old != new and old.encode() in written:
            text = pc.replace_substring(text, old, new)
    return text
