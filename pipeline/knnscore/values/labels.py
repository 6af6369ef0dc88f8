"""Decides which class labels are the same class, however each file spells or types them."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knnscore.values.types import as_text, decoded

# Three zeros may be thousands, so "1.000" is left as it is.
_ZERO_FRACTION = re.compile(r"(-?(?:0|[1-9][0-9]*))[.,](?:0|00|0{4,})")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]{1,3})?")
_TRUTHS = {"true": 1, "false": 0}


def label_text(column: pa.ChunkedArray) -> pa.Array:
    """Labels as trimmed text, null where there is none: a null, an empty text or a float NaN."""
    text = pc.utf8_trim_whitespace(as_text(column))
    absent = ["", "nan"] if pa.types.is_floating(decoded(column.type)) else [""]
    return pc.if_else(pc.is_in(text, pa.array(absent)), None, text).combine_chunks()


def _identity(label: str) -> str:
    """One spelling for `1` and `1.0`, or `True` and `TRUE`. `01` and `1.10` are left alone."""
    if whole := _ZERO_FRACTION.fullmatch(label):
        return whole[1]
    return label.lower() if label.lower() in _TRUTHS else unicodedata.normalize("NFC", label)


def _value(label: str) -> Decimal | None:
    if _NUMBER.fullmatch(label):
        return Decimal(label.replace(",", "."))
    return Decimal(_TRUTHS[label.lower()]) if label.lower() in _TRUTHS else None


@dataclass(frozen=True)
class Classes:
    """The reference's classes in order: `labels` in its own type, and `names` as text."""

    labels: pa.Array
    names: tuple[str, ...]

    @classmethod
    def fit(cls, column: pa.ChunkedArray) -> tuple["Classes", NDArray[np.int64]]:
        """Finds the classes of a column without gaps, and each row's position among them.

        Numbers come first by value, then text. A class is spelled as its first row spells it.
        """
        text = label_text(column).dictionary_encode()
        spellings: list[str] = text.dictionary.to_pylist()
        indices = text.indices.to_numpy()
        first_spelling: dict[str, int] = {}
        for index, spelling in enumerate(spellings):
            first_spelling.setdefault(_identity(spelling), index)
        identities = sorted(
            first_spelling, key=lambda name: (_value(name) is None, _value(name) or 0, name)
        )
        code_of = {identity: code for code, identity in enumerate(identities)}
        chosen = [first_spelling[identity] for identity in identities]
        first_rows = np.unique(indices, return_index=True)[1][chosen]
        classes = cls(
            labels=column.take(first_rows).cast(decoded(column.type)).combine_chunks(),
            names=tuple(spellings[index] for index in chosen),
        )
        return classes, np.array([code_of[_identity(name)] for name in spellings])[indices]

    def name_of(self, label: str) -> str:
        """The name of the class that a query's label means, or its own if the reference has none.

        A label that spells no class, but equals exactly one of them as a number, means that one.
        """
        identity = _identity(label)
        return self._by_identity.get(identity) or self._by_value.get(_value(label)) or identity

    @cached_property
    def _by_identity(self) -> dict[str, str]:
        return {_identity(name): name for name in self.names}

    @cached_property
    def _by_value(self) -> dict[Decimal | None, str]:
        values = [_value(name) for name in self.names]
        counts = Counter(values)
        return {
            value: name
            for value, name in zip(values, self.names, strict=True)
            if value is not None and counts[value] == 1
        }
