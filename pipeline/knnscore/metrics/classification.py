"""Accuracy, per-class scores and the confusion counts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knnscore.errors import DataError
from knnscore.limits import MAX_CLASSES
from knnscore.values.labels import Classes


@dataclass(frozen=True)
class Confusion:
    """Labelled rows by actual class, then by predicted class. Pairs that never occur are absent."""

    counts: dict[str, dict[str, int]] = field(default_factory=dict)

    @classmethod
    def of(cls, actual: pa.Array, predicted: NDArray[np.int64], classes: Classes) -> "Confusion":
        """One batch: the queries' labels as text (null if unlabelled), and predicted codes."""
        pairs = pa.table({"actual": actual, "predicted": predicted}).drop_null()
        grouped = pairs.group_by(pairs.column_names, use_threads=False).aggregate(
            [([], "count_all")]
        )
        labels, codes, sizes = grouped.to_pydict().values()
        names = {label: classes.name_of(label) for label in set(labels)}
        counts: dict[str, dict[str, int]] = {}
        for label, code, size in zip(labels, codes, sizes, strict=True):
            row, name = counts.setdefault(names[label], {}), classes.names[code]
            row[name] = row.get(name, 0) + size
        return cls(counts)

    def __add__(self, other: "Confusion") -> "Confusion":
        counts = dict(self.counts)
        for actual, row in other.counts.items():
            counts[actual] = (
                dict(Counter(counts[actual]) + Counter(row)) if actual in counts else row
            )
        if len(counts) > MAX_CLASSES:
            raise DataError(
                f"The queries' target has more than {MAX_CLASSES:,} different labels, the limit."
                "\nCheck that it holds classes in every query file."
            )
        return Confusion(counts)

    @property
    def count(self) -> int:
        return sum(sum(row.values()) for row in self.counts.values())

    def report(self, order: Sequence[str]) -> dict[str, Any]:
        """Scores each class that was actual or predicted: those of `order` first.

        A ratio with nothing to divide by is 0. All is null without a labelled row.
        """
        if not self.counts:
            return dict.fromkeys(
                ("accuracy", "correct", "wrong", "macro_f1", "classes", "confusion")
            )
        actual = Counter({name: sum(row.values()) for name, row in self.counts.items()})
        predicted: Counter[str] = Counter()
        for row in self.counts.values():
            predicted.update(row)
        rank = {name: position for position, name in enumerate(order)}

        def in_order(names: Any) -> list[str]:
            return sorted(names, key=lambda name: (rank.get(name, len(rank)), name))

        right = {
            name: self.counts.get(name, {}).get(name, 0) for name in in_order(actual | predicted)
        }
        classes = {
            name: {
                "precision": hits / max(predicted[name], 1),
                "recall": hits / max(actual[name], 1),
                "f1": 2 * hits / (predicted[name] + actual[name]),
                "support": actual[name],
            }
            for name, hits in right.items()
        }
        correct = sum(right.values())
        return {
            "accuracy": correct / actual.total(),
            "correct": correct,
            "wrong": actual.total() - correct,
            "macro_f1": sum(scores["f1"] for scores in classes.values()) / len(classes),
            "classes": classes,
            "confusion": {
                name: {guess: self.counts[name][guess] for guess in in_order(self.counts[name])}
                for name in in_order(actual)
            },
        }
