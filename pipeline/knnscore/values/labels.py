"""Decides which labels, categories or ids are the same, however each file spells or types them."""

import re
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knnscore.values.types import as_text, decoded, stored_bytes

ABSENT, UNSEEN = -2, -1

# Three zeros may be thousands, so "1.000" is left as it is.
_ZERO_FRACTION = r"^(-?(?:0|[1-9][0-9]*))[.,](?:0|00|0{4,})$"
_NUMBER = re.compile(r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]{1,3})?")
_TRUTHS = {"true": 1, "false": 0}


def label_text(column: pa.ChunkedArray, *markers: str) -> pa.Array:
    """Labels as trimmed text. A null, an empty text, a float NaN or a marker is null."""
    text = pc.utf8_trim_whitespace(as_text(column))
    absent = ["", *markers, *(["nan"] if pa.types.is_floating(decoded(column.type)) else [])]
    return pc.if_else(pc.is_in(text, pa.array(absent)), None, text).combine_chunks()


def identities(labels: pa.Array) -> pa.Array:
    """One spelling for `1` and `1.0`, or `True` and `TRUE`. `01` and `1.10` are left alone."""
    written = stored_bytes([labels])
    if b"." in written or b"," in written:
        labels = pc.replace_substring_regex(labels, _ZERO_FRACTION, r"\1")
    lower = pc.ascii_lower(labels)
    labels = pc.if_else(pc.is_in(lower, pa.array(_TRUTHS)), lower, labels)
    return (
        labels if pc.all(pc.string_is_ascii(labels)).as_py() else pc.utf8_normalize(labels, "NFC")
    )


def _value(label: str) -> Decimal | None:
    if _NUMBER.fullmatch(label):
        return Decimal(label.replace(",", "."))
    return Decimal(_TRUTHS[label]) if label in _TRUTHS else None


def _place(identity: str) -> tuple[Any, ...]:
    value = _value(identity)
    return value is None, value or 0, identity


@dataclass(frozen=True)
class Vocabulary:
    """A reference column's different values in order: numbers first by value, then text.

    `labels` has them in the column's own type, and `names` as text, as first spelled.
    """

    labels: pa.Array
    names: tuple[str, ...]

    @classmethod
    def fit(cls, column: pa.ChunkedArray, *markers: str) -> "Vocabulary":
        labels = pa.chunked_array([column.cast(decoded(column.type)).unique()])
        text = label_text(labels, *markers)
        first: dict[str, int] = {}
        for index, identity in enumerate(identities(text).to_pylist()):
            if identity is not None:
                first.setdefault(identity, index)
        chosen = pa.array([first[identity] for identity in sorted(first, key=_place)], pa.int64())
        return cls(labels.take(chosen).combine_chunks(), tuple(text.take(chosen).to_pylist()))

    def __len__(self) -> int:
        return len(self.names)

    def codes(self, text: pa.Array) -> NDArray[np.int64]:
        """The position of each `label_text`, or else ABSENT or UNSEEN.

        One that spells no known value, but equals exactly one of them as a number, means that one.
        """
        encoded = text.dictionary_encode()
        known = [
            self._by_identity.get(identity)
            if identity in self._by_identity
            else self._by_value.get(_value(identity), UNSEEN)
            for identity in identities(encoded.dictionary).to_pylist()
        ]
        codes: NDArray[np.int64] = np.array([*known, ABSENT])[encoded.indices.fill_null(len(known))]
        return codes

    @cached_property
    def _by_identity(self) -> dict[str, int]:
        spellings = identities(pa.array(self.names, pa.string())).to_pylist()
        return {identity: code for code, identity in enumerate(spellings)}

    @cached_property
    def _by_value(self) -> dict[Decimal | None, int]:
        values = [_value(identity) for identity in self._by_identity]
        counts = Counter(values)
        return {
            value: code
            for code, value in enumerate(values)
            if value is not None and counts[value] == 1
        }
