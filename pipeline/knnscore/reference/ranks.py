"""Turns `--match` and `--before` into what the kernel takes: a rank a row, and a range a query.

Sorted by their match values and then by time, the rows that a query may use lie side by side.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnscore.encoding.encoder import Conditions
from knnscore.reference.rows import Integers
from knnscore.storage.arrays import Arrays


@dataclass(frozen=True)
class Ranks:
    """One level for each match column, and then one for the time.

    A level has its column's different `values`, and the different `keys` of the rows: the rank
    from the levels before, and then the place of the value. A row's rank is its last key's place.
    """

    values: list[NDArray[Any]]
    keys: list[Integers]

    @classmethod
    def fit(cls, conditions: Conditions) -> tuple["Ranks", Integers, Integers]:
        """Also gives each row's rank, and the number of its group of match values."""
        fitted = cls([], [])
        ranks = groups = np.zeros(len(conditions.match), np.int64)
        for level, column in enumerate(_columns(conditions)):
            values, places = np.unique(column, return_inverse=True)
            keys, ranks = np.unique(ranks * (len(values) + 1) + places, return_inverse=True)
            fitted.values.append(values)
            fitted.keys.append(keys)
            if level < conditions.match.shape[1]:
                groups = ranks
        return fitted, ranks, groups

    def within(self, queries: Conditions) -> Integers:
        """Each query's least rank, and the first rank past its range, as [queries, 2]."""
        low, possible = np.zeros(len(queries.match), np.int64), np.ones(len(queries.match), bool)
        high = low + 1
        for level, column in enumerate(_columns(queries)):
            values, keys = self.values[level], self.keys[level]
            first, place = low * (len(values) + 1), np.searchsorted(values, column)
            if level < queries.match.shape[1]:
                low = np.searchsorted(keys, first + place)
                possible &= values.take(place, mode="clip") == column
                possible &= keys.take(low, mode="clip") == first + place
                high = low + 1
            else:
                low, high = np.searchsorted(keys, first), np.searchsorted(keys, first + place)
        return np.stack([low, high], axis=1) * possible[:, None]

    def conditions(self, ranks: Integers, match_columns: int) -> Conditions:
        """What the rows of these ranks had."""
        columns: list[NDArray[Any]] = []
        for values, keys in zip(self.values[::-1], self.keys[::-1], strict=True):
            ranks, places = np.divmod(keys.take(ranks), len(values) + 1)
            columns.insert(0, values.take(places))
        match = np.array(columns[:match_columns], np.int64).reshape(match_columns, len(ranks)).T
        return Conditions(match, columns[-1] if len(columns) > match_columns else None)

    def as_arrays(self) -> Arrays:
        return {
            f"rank_{name}_{level}": array
            for name, arrays in vars(self).items()
            for level, array in enumerate(arrays)
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Ranks":
        levels = range(sum(name.startswith("rank_keys_") for name in arrays))
        return cls(*([arrays[f"rank_{name}_{n}"] for n in levels] for name in ("values", "keys")))


def _columns(conditions: Conditions) -> list[NDArray[Any]]:
    return [*conditions.match.T, *([] if conditions.times is None else [conditions.times])]
