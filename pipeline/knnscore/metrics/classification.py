"""Accuracy, per-class scores and the confusion counts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knnscore.errors import DataError
from knnscore.limits import MAX_CLASSES
from knnscore.metrics.regression import Z_95
from knnscore.metrics.statistic import Counts, Statistic, no_counts

Codes = NDArray[np.int64]

_SCORE_BINS = 1 << 14


@dataclass(frozen=True)
class Confusion(Statistic):
    """Labelled rows by actual class, then by predicted class. Pairs that never occur are absent."""

    counts: dict[str, dict[str, int]] = field(default_factory=dict)

    @classmethod
    def of(cls, actual: Codes, predicted: Codes, names: Sequence[str]) -> "Confusion":
        """One batch of positions among the `names`. An unlabelled row's is negative."""
        labelled = actual >= 0
        pairs, sizes = np.unique(
            actual[labelled] * len(names) + predicted[labelled], return_counts=True
        )
        counts: dict[str, dict[str, int]] = {}
        for pair, size in zip(pairs.tolist(), sizes.tolist(), strict=True):
            label, guess = divmod(pair, len(names))
            counts.setdefault(names[label], {})[names[guess]] = size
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
    """For each of the reference's classes, how often it was `actual`, `predicted` and `right`.

    With two classes, `scores` counts the second one's share of the vote: [actual class, bin].
    """

    actual: Counts = no_counts()
    predicted: Counts = no_counts()
    right: Counts = no_counts()
    baseline_correct: int = 0
    scores: Counts = no_counts()

    @classmethod
    def of(
        cls,
        actual: Codes,
        predicted: Codes,
        confidence: NDArray[np.float64],
        classes: int,
        commonest: int,
    ) -> "Votes":
        """One batch of codes. An actual code outside the `classes` counts for none of them."""
        known = (actual >= 0) & (actual < classes)
        scores: Counts = np.zeros(0)
        if classes == 2:
            shares = np.where(predicted == 1, confidence, 1 - confidence)
            cells = np.rint(shares * _SCORE_BINS).astype(np.int64) + actual * (_SCORE_BINS + 1)
            scores = np.bincount(cells[known], minlength=2 * (_SCORE_BINS + 1)).reshape(2, -1)
        counts = (
            np.bincount(codes, minlength=classes)
            for codes in (actual[known], predicted, predicted[actual == predicted])
        )
        return cls(
            next(counts), next(counts), next(counts), int((actual == commonest).sum()), scores
        )

    def ranking_figures(self, positive: int) -> dict[str, float | None]:
        """Null unless there are two classes, and labelled rows of both."""
        if not (self.scores.size and self.scores.sum(axis=1).all()):
            return {"roc_auc": None, "average_precision": None}
        # From the rows that seem surest to be of the positive class.
        others, positives = self.scores[:, ::-1] if positive == 1 else self.scores[::-1]
        found, called = np.cumsum(positives), np.cumsum(positives + others)
        area = (others / others.sum() * (found - positives / 2)).sum() / positives.sum()
        precision = (positives * (found / np.maximum(called, 1))).sum() / positives.sum()
        return {"roc_auc": float(area), "average_precision": float(precision)}
