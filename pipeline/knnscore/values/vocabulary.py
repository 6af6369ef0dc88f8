"""The different values of a reference column, and the code that each value of a query gets."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knnscore.values.sameness import folded, is_typed, number_in, spellings, trimmed_text
from knnscore.values.types import is_text

ABSENT, UNSEEN = -2, -1


@dataclass(frozen=True)
class Vocabulary:
    """Values as text; a value's code is its position. `typed` lists those stored as numbers."""

    names: tuple[str, ...] = ()
    typed: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.names)

    def extended(self, written: Iterable[str], typed: Iterable[str]) -> "Vocabulary":
        """With these values too, from text and from numbers. New ones follow, in sorted order."""
        texts = _by_spelling(written, typed=False)
        if self.names:
            texts = {
                spelling: name
                for spelling, name in texts.items()
                if self._code(spelling, typed=False, folding=False) == UNSEEN
            }
        with_texts = Vocabulary((*self.names, *texts.values()), self.typed)
        numbers, typed_names = {}, {self.names[code] for code in self.typed}
        for spelling, name in _by_spelling(typed, typed=True).items():
            if (code := with_texts._code(spelling, typed=True, folding=False)) == UNSEEN:
                numbers[spelling] = name
            typed_names.add(name if code == UNSEEN else with_texts.names[code])
        new = texts | numbers
        names = (*self.names, *(new[spelling] for spelling in sorted(new, key=_sort_key)))
        return Vocabulary(names, tuple(i for i, name in enumerate(names) if name in typed_names))

    def only(self, codes: Sequence[int]) -> "Vocabulary":
        """Those values alone, numbered afresh."""
        typed = set(self.typed)
        return Vocabulary(
            tuple(self.names[code] for code in codes),
            tuple(new for new, old in enumerate(codes) if old in typed),
        )

    def codes(self, column: pa.ChunkedArray, *gaps: str) -> NDArray[np.int64]:
        """Each value's code, or else ABSENT or UNSEEN. `gaps` are texts that mean no value."""
        typed = is_typed(column.type)
        if not (pa.types.is_integer(column.type) or is_text(column.type)):
            column = pa.chunked_array([trimmed_text(column)])
        encoded = column.combine_chunks().dictionary_encode()
        distinct = trimmed_text(pa.chunked_array([encoded.dictionary]), *gaps)
        known = [
            ABSENT if spelling is None else self._code(spelling, typed=typed, folding=True)
            for spelling in spellings(distinct, typed=typed).to_pylist()
        ]
        codes: NDArray[np.int64] = np.array([*known, ABSENT])[encoded.indices.fill_null(len(known))]
        return codes

    def _code(self, spelling: str, *, typed: bool, folding: bool) -> int:
        if (code := self._by_spelling.get(spelling)) is not None:
            return code
        if typed or self.typed:
            code = self._by_number.get(number_in(spelling))
            if code is not None and (typed or code in self._typed):
                return code
        return self._by_folded.get(folded(spelling), UNSEEN) if folding else UNSEEN

    @cached_property
    def _typed(self) -> frozenset[int]:
        return frozenset(self.typed)

    @cached_property
    def _spellings(self) -> list[str]:
        return list(spellings(pa.array(self.names, pa.string()), typed=False).to_pylist())

    @cached_property
    def _by_spelling(self) -> dict[str, int]:
        return {spelling: code for code, spelling in enumerate(self._spellings)}

    @cached_property
    def _by_number(self) -> dict[Hashable, int]:
        return _unambiguous(list(map(number_in, self._spellings)))

    @cached_property
    def _by_folded(self) -> dict[Hashable, int]:
        return _unambiguous(list(map(folded, self._spellings)))


def _by_spelling(names: Iterable[str], *, typed: bool) -> dict[str, str]:
    """The shortest name for each spelling, so that the order of the rows cannot matter."""
    names = sorted(names, key=lambda name: (len(name), name), reverse=True)
    spelled = spellings(pa.array(names, pa.string()), typed=typed).to_pylist()
    return dict(zip(spelled, names, strict=True))


def _sort_key(spelling: str) -> tuple[Any, ...]:
    """Numbers first, by value, and then text."""
    value = number_in(spelling)
    return value is None, value or 0, spelling


def _unambiguous(keys: Sequence[Hashable]) -> dict[Hashable, int]:
    counts = Counter(keys)
    return {key: code for code, key in enumerate(keys) if key is not None and counts[key] == 1}
