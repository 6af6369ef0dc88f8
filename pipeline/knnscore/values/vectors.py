"""Reads vectors, stored as lists or written as `[0.1, 0.2]`, `[0.1 0.2]` or `{0.1,0.2}`."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from knnscore.values.types import decoded, is_text, is_vector

_ITEM = r"(?:[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?|[+-]?(?:nan|inf|infinity))"
_ITEMS = rf"\s*{_ITEM}(?:[\s,]+{_ITEM})*[\s,]*"
_READABLE = rf"(?i)^(?:\[{_ITEMS}\]|\{{{_ITEMS}\}}|\({_ITEM}(?:,\s*{_ITEM})+\))$"
# NumPy prints a long array with its middle left out. That is a vector too, but a lost one.
LOOKS_LIKE_VECTOR = rf"{_READABLE}|^\[{_ITEMS}\.\.\.,?{_ITEMS}\]$"


def can_hold_vectors(kind: pa.DataType) -> bool:
    return is_vector(kind) or is_text(decoded(kind)) or bool(pa.types.is_null(kind))


def read_vectors(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column that `can_hold_vectors` as lists of numbers, with nulls where it holds none."""
    if is_vector(column.type):
        return column
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    text = pc.if_else(pc.match_substring_regex(text, _READABLE), text, None)
    inner = pc.ascii_trim(text, "[]{}(), \t\r\n")
    with suppress(pa.ArrowInvalid):
        return pc.split_pattern(inner, ", ").cast(pa.list_(pa.float64()))
    spaced = pc.replace_substring(inner, ",", " ")
    return pc.ascii_split_whitespace(spaced).cast(pa.list_(pa.float64()))
