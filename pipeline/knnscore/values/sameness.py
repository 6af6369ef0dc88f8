"""Are two values the same? The one answer for ids, labels, categories and match values.

1. Two values are the same if they have one `spelling`, whatever types they are stored in.
2. A value that is stored as a number is also the same as any text that equals it: 2134 and
   `02134`. Two texts never are, since `007` and `7` may be different codes.
3. A label, category or match value that the reference lacks stands for the one reference value
   that it differs from only in case or in notation, if there is just one. An id never does.
"""

import re
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knnscore.values.hashing import Hashes, text_hashes
from knnscore.values.types import as_text, decoded, is_number, stored_bytes

# Three zeros may be thousands, so the text "1.000" is left as it is.
_ZERO_FRACTION = r"^(-?(?:0|[1-9][0-9]*))[.,](?:0|00|0{4,})$"
_TRAILING_ZEROS = r"\.0+$|(\.[0-9]*[1-9])0+$"
# Programs write an exponent with its sign. Without one, as in 12E3, it may be a code.
_WITH_EXPONENT = r"^-?[0-9](?:\.[0-9]+)?[eE]\+[0-9]{1,2}$"
_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]{1,3})?")
_DECIMAL_COMMA = re.compile(r"^([+-]?[0-9]+),(?![0-9]{3}$)(?=[0-9]+$)")
_TIME = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2})[t ]([0-9]{2}:[0-9]{2}:[0-9]{2})(?:\.0+)?")
_TRUTHS = {"true": "1", "false": "0"}

_DIGITS_OF_A_KEY = 19
_ANY_ZEROS, _NO_ID = -1, -2


def is_typed(kind: pa.DataType) -> bool:
    """Whether a column stores numbers or booleans, whose values have no spelling of their own."""
    return is_number(decoded(kind)) or bool(pa.types.is_boolean(decoded(kind)))


def trimmed_text(column: pa.ChunkedArray, *gaps: str) -> pa.Array:
    """Values as trimmed text. A null, an empty text, a float NaN or one of the `gaps` is null."""
    text = pc.utf8_trim_whitespace(as_text(column)).combine_chunks()
    if pa.types.is_floating(decoded(column.type)):
        gaps = (*gaps, "nan")
    absent = pc.is_in(text, pa.array(["", *gaps])) if gaps else pc.equal(text, "")
    return pc.if_else(absent, None, text) if absent.true_count else text


def spellings(text: pa.Array, *, typed: bool) -> pa.Array:
    """One spelling of `trimmed_text` for `1` and `1.0`, `1e+05` and `100000`, `True` and `TRUE`."""
    written = stored_bytes([text])
    if b"+" in written:
        chosen = pc.match_substring_regex(text, _WITH_EXPONENT).fill_null(False)
        plain = [f"{Decimal(one):f}" for one in text.filter(chosen).to_pylist()]
        text = pc.replace_with_mask(text, chosen, pa.array(plain, pa.string()))
    if b"." in written or b"," in written:
        text = pc.replace_substring_regex(text, _TRAILING_ZEROS if typed else _ZERO_FRACTION, r"\1")
    if b"e" in written or b"E" in written:
        lower = pc.ascii_lower(text)
        if (truths := pc.is_in(lower, pa.array(_TRUTHS))).true_count:
            text = pc.if_else(truths, lower, text)
    return text if written.isascii() else pc.utf8_normalize(text, "NFC")


def folded(spelling: str) -> str:
    """A spelling without its case, its choice of decimal mark, or a time's needless zeros."""
    spelling = spelling.casefold()
    if time := _TIME.fullmatch(spelling):
        return time[1] if time[2] == "00:00:00" else f"{time[1]} {time[2]}"
    return _TRUTHS.get(spelling) or _DECIMAL_COMMA.sub(r"\1.", spelling)


def number_in(spelling: str) -> Decimal | None:
    """The number that a spelling equals. `1,000` could be two, and so equals none."""
    spelling = folded(spelling)
    return Decimal(spelling) if _NUMBER.fullmatch(spelling) else None


class Ids(NamedTuple):
    """Ids in a form that is quick to compare, since there may be billions.

    A whole number is its own key, and any other id has a 64-bit hash of its spelling. `zeros`
    counts the leading zeros of a whole number that was written as text.
    """

    keys: Hashes
    zeros: NDArray[np.int32]

    @classmethod
    def of(cls, column: pa.ChunkedArray) -> "Ids":
        if pa.types.is_integer(column.type) and not column.null_count:
            values = column.to_numpy()
            if values.min(initial=0) >= 0 and values.max(initial=0) < 10**_DIGITS_OF_A_KEY:
                return cls(values.astype(np.uint64), np.full(len(values), _ANY_ZEROS, np.int32))
        typed = is_typed(column.type)
        text = spellings(trimmed_text(column), typed=typed).fill_null("")
        lengths = pc.binary_length(text).to_numpy()
        keys, zeros = _keys_and_zeros(text, lengths)
        return cls(keys, np.where(lengths == 0, _NO_ID, _ANY_ZEROS if typed else zeros))

    @property
    def absent(self) -> NDArray[np.bool_]:
        return np.equal(self.zeros, _NO_ID)

    def take(self, which: NDArray[np.int64] | NDArray[np.bool_]) -> "Ids":
        return Ids(self.keys[which], self.zeros[which])

    def same_as(self, other: "Ids") -> NDArray[np.bool_]:
        """Pair by pair. An absent id is the same as none."""
        least = np.minimum(self.zeros, other.zeros)
        alike = (least == _ANY_ZEROS) | ((self.zeros == other.zeros) & (least != _NO_ID))
        same: NDArray[np.bool_] = (self.keys == other.keys) & alike
        return same


def _keys_and_zeros(text: pa.Array, lengths: NDArray[np.int32]) -> tuple[Hashes, NDArray[np.int32]]:
    whole = pc.ascii_is_decimal(text)
    if not whole.true_count:
        return text_hashes(text), np.zeros(len(text), np.int32)
    bare = pc.if_else(whole, pc.ascii_ltrim(text, "0"), text)
    digits = pc.binary_length(bare).to_numpy()
    short = np.asarray(whole) & (digits <= _DIGITS_OF_A_KEY)
    if short.all():
        return text.cast(pa.uint64()).to_numpy(), lengths - digits
    keys = text_hashes(bare)
    keys[short] = text.filter(short).cast(pa.uint64()).to_numpy()
    return keys, lengths - digits
