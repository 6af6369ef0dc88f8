"""Accuracy, per-class scores and the confusion counts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knnscore.errors import DataError
from knnscore.limits import MAX_CLASSES
from knnscore.metrics.regression import Z_95
from knnscore.metrics.statistic import Counts, Statistic, no_counts
from knnscore.values.labels import UNSEEN, Vocabulary, identities

_SCORE_BINS = 1 << 14


@dataclass(frozen=True)
class Confusion(Statistic):
    """Labelled rows by actual class, then by predicted class. Pairs that never occur are absent."""

    counts: dict[str, dict[str, int]] = field(default_factory=dict)

    @classmethod
    def of(cls, actual: pa.Array, predicted: NDArray[np.int64], classes: Vocabulary) -> "Confusion":
        """One batch: the queries' labels as text (null if unlabelled), and predicted codes."""
        pairs = pa.table({"actual": actual, "predicted": predicted}).drop_null()
        grouped = pairs.group_by(pairs.column_names, use_threads=False).aggregate(
            [([], "count_all")]
        )
        labels, codes, sizes = grouped.to_pydict().values()
        spellings = pa.array(set(labels), pa.string())
        meanings = zip(classes.codes(spellings), identities(spellings).to_pylist(), strict=True)
        names = {
            label: own if code == UNSEEN else classes.names[code]
            for label, (code, own) in zip(spellings.to_pylist(), meanings, strict=True)
        }
        counts: dict[str, dict[str, int]] = {}
        for label, code, size in zip(labels, codes, sizes, strict=True):
            row, name = counts.setdefault(names[label], {}), classes.names[code]
            row[name] = row.get(name, 0) + size
        return cls(counts)

    def __add__(self, other: "Confusion") -> "Confusion":
        counts = super().__add__(other).counts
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
                (
                    "accuracy",
                    "correct",
                    "wrong",
                    "macro_f1",
                    "balanced_accuracy",
                    "confidence_intervals",
                    "classes",
                    "confusion",
                )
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
            "balanced_accuracy": fmean(classes[name]["recall"] for name in in_order(actual)),
            "confidence_intervals": {"accuracy": _wilson(correct, actual.total())},
            "classes": classes,
            "confusion": {
                name: {guess: self.counts[name][guess] for guess in in_order(self.counts[name])}
                for name in in_order(actual)
            },
        }


def _wilson(right: int, count: int) -> list[float]:
    """Wilson's 95% interval for a share, which holds up near 0 and 1."""
    reach = Z_95 * (right * (count - right) / count + Z_95**2 / 4) ** 0.5
    return [
        min(max((right + Z_95**2 / 2 + side * reach) / (count + Z_95**2), 0), 1) for side in (-1, 1)
    ]


@dataclass(frozen=True)
class Votes(Statistic):
    """How often each class was predicted, and how often the commonest one would have been right.

    With two classes, `scores` counts the second one's share of the vote: [actual class, bin].
    """

    predicted: Counts = no_counts()
    baseline_correct: int = 0
    scores: Counts = no_counts()

    @classmethod
    def of(
        cls,
        actual: NDArray[np.int64],
        predicted: NDArray[np.int64],
        confidence: NDArray[np.float64],
        classes: int,
        commonest: int,
    ) -> "Votes":
        """One batch of codes. An actual code is negative for a row of no known class."""
        scores = np.zeros(0)
        if classes == 2:
            bins = np.rint(
                np.where(predicted == 1, confidence, 1 - confidence) * _SCORE_BINS
            ).astype(np.int64)
            scores = np.stack(
                [np.bincount(bins[actual == code], minlength=_SCORE_BINS + 1) for code in (0, 1)]
            )
        return cls(
            np.bincount(predicted, minlength=classes), int((actual == commonest).sum()), scores
        )

    def report(self, labelled: int) -> dict[str, Any]:
        """ROC AUC is null unless there are two classes, and labelled rows of both."""
        area = None
        if self.scores.size and self.scores.sum(axis=1).all():
            negatives, positives = self.scores / self.scores.sum(axis=1, keepdims=True)
            area = float((positives * (np.cumsum(negatives) - negatives / 2)).sum())
        baseline = {"accuracy": self.baseline_correct / labelled} if labelled else None
        return {"roc_auc": area, "baseline": baseline}
