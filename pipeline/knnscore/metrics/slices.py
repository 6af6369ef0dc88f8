"""The main metrics for each value of a column."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from knnscore.errors import DataError
from knnscore.limits import MAX_CLASSES
from knnscore.metrics.bins import Floats
from knnscore.metrics.statistic import Counts, Statistic, no_counts
from knnscore.schema import Task

_NO_VALUE = "(missing)"
# These sums are floats, whose last digits depend on the order in which workers finish.
_DIGITS = 12


@dataclass(frozen=True)
class Slices(Statistic):
    """`sums` has a row for each of the `values`: its rows, labelled rows, and three error sums."""

    values: tuple[str, ...] = ()
    sums: Counts = no_counts()

    @classmethod
    def of(cls, values: pa.Array, errors: Floats) -> "Slices":
        """One batch. An error is NaN without a label, and 1 or 0 for a wrong or right class."""
        encoded = values.fill_null(_NO_VALUE).dictionary_encode()
        labelled = ~np.isnan(errors)
        errors = np.where(labelled, errors, 0)
        terms = (np.ones(len(errors)), labelled, errors, np.abs(errors), np.square(errors))
        sums = [np.bincount(encoded.indices.to_numpy(), term) for term in terms]
        return cls(tuple(encoded.dictionary.to_pylist()), np.column_stack(sums))

    def __add__(self, other: "Slices") -> "Slices":
        if not self.values or not other.values:
            return self if self.values else other
        places = {
            value: place for place, value in enumerate(dict.fromkeys(self.values + other.values))
        }
        if len(places) > MAX_CLASSES:
            raise DataError(f"A --slice column has more than {MAX_CLASSES:,} values, the limit.")
        sums = np.zeros((len(places), self.sums.shape[1]))
        sums[: len(self.values)] = self.sums
        sums[[places[value] for value in other.values]] += other.sums
        return Slices(tuple(places), sums)

    def report(self, task: Task) -> dict[str, dict[str, Any]]:
        """Largest first."""
        ordered = sorted(
            zip(self.values, self.sums.tolist(), strict=True),
            key=lambda item: (-item[1][0], item[0]),
        )
        return {value: _figures(task, *sums) for value, sums in ordered}


def _figures(
    task: Task, rows: float, labelled: float, signed: float, absolute: float, squared: float
) -> dict[str, Any]:
    count = labelled or 1
    figures = {"accuracy": 1 - absolute / count}
    if task == "regression":
        mse = squared / count
        figures = {"mse": mse, "rmse": mse**0.5, "mae": absolute / count, "bias": signed / count}
    rounded = {
        key: float(f"{value:.{_DIGITS}g}") if labelled else None for key, value in figures.items()
    }
    return {"scored": int(rows), "labelled": int(labelled), **rounded}
