"""Predicts a class: the one that has the most weight among the neighbours."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knnscore import schema
from knnscore.encoding.scaling import Floats
from knnscore.metrics.classification import Confusion, Votes
from knnscore.metrics.totals import Totals
from knnscore.reference.rows import Integers
from knnscore.schema import Rows
from knnscore.targets.target import Actual, Answers, Target
from knnscore.targets.weights import ROUNDING, row_sums, weigh
from knnscore.values.gaps import with_gaps
from knnscore.values.numbers import is_missing
from knnscore.values.sameness import folded, is_typed, spellings, trimmed_text
from knnscore.values.vocabulary import ABSENT, UNSEEN, Vocabulary

# Up to this many classes a voter, a slot for every class is cheaper than finding those in use.
_DENSE_CLASSES = 16
# Unless the reference has such a class, these say that the label is not known yet.
_NOT_KNOWN_YET = ("tbd", "tba", "tbc", "todo", "pending", "unknown", "unlabelled", "unlabeled")
_POSITIVE_LABELS = ("1", "yes", "y")


class Classification(Target):
    @property
    def classes(self) -> Vocabulary:
        assert self.encoder.classes is not None
        return self.encoder.classes

    def no_answers(self) -> Answers:
        shares = [np.empty((0, len(self.classes)))] if self.settings.probabilities else []
        return [np.empty(0, np.int64), np.empty(0), *shares]

    def combine(self, distances: Floats, targets: NDArray[Any], weights: Floats) -> Answers:
        """The winner, its share of the vote, and if they are asked for, every class's share."""
        settings, count = self.settings, len(self.classes)
        if settings.class_weights:
            weights = weights / self._class_totals.take(targets)
        weights = weigh(distances, weights, settings.weights, settings.bandwidth)
        slots = (targets + count * np.arange(len(targets))[:, None]).ravel()
        if count > _DENSE_CLASSES * targets.shape[1] and not settings.probabilities:
            slots = np.unique(slots, return_inverse=True)[1]
        by_slot = np.bincount(
            slots, weights.ravel(), minlength=len(targets) * count * settings.probabilities
        )
        support = by_slot.take(slots).reshape(targets.shape)
        chosen = np.arange(len(targets)), self._winners(distances, targets, support)
        totals = row_sums(weights)
        answers = [targets[chosen].astype(np.int64), np.minimum(support[chosen] / totals, 1)]
        if settings.probabilities:
            answers.append(by_slot.reshape(-1, count) / totals[:, None])
        return answers

    def _winners(self, distances: Floats, codes: NDArray[Any], support: Floats) -> Integers:
        """A voter of each winning class. A tie goes to the class with the nearest member.

        Where shared ties leave two of them just as near, it goes to the first of the classes.
        """
        queries = np.arange(len(codes))
        leading = support >= support[queries, support.argmax(axis=1), None] * (1 - ROUNDING)
        first = leading.argmax(axis=1)
        if self.settings.ties == "share":
            leading &= distances == distances[queries, first, None]
            rivals = leading & (codes < codes[queries, first, None])
            if len(torn := np.unique(np.flatnonzero(rivals) // codes.shape[1])):
                first[torn] = np.where(leading[torn], codes[torn], len(self.classes)).argmin(axis=1)
        return np.asarray(first)

    @cached_property
    def _class_totals(self) -> Floats:
        return np.where(self.profile.targets.weights > 0, self.profile.targets.weights, 1)

    @cached_property
    def _labels(self) -> pa.Array:
        names = pa.array(self.classes.names, pa.string())
        try:
            return names.cast(self.encoder.label_type)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return names

    @property
    def column_names(self) -> tuple[list[str], list[str]]:
        each = self.classes.names if self.settings.probabilities else ()
        return [schema.PREDICTION, schema.CONFIDENCE], [
            schema.PROBABILITY_PREFIX + one for one in each
        ]

    def columns(self, answers: Answers) -> list[Any]:
        shares = list(answers[2].T) if self.settings.probabilities else []
        return [self.as_written(answers[0]), answers[1], *shares]

    def as_written(self, targets: NDArray[Any]) -> pa.Array:
        return self._labels.take(targets)

    def as_shown(self, target: float, actual: Actual) -> float | str:
        code, count = int(target), len(self.classes)
        return self.classes.names[code] if code < count else actual.other_labels[code - count]

    def output_type(self, stored: pa.DataType) -> pa.DataType:
        return stored

    def read(self, rows: Rows) -> Actual:
        name = self.encoder.target.name
        column = with_gaps(rows, name, self.encoder.target.missing_values).table[name]
        codes, unreadable = self.classes.codes(column), np.zeros(len(rows), dtype=bool)
        if not (unseen := codes == UNSEEN).any():
            return Actual(codes, unreadable)
        text = spellings(trimmed_text(column.filter(unseen)), typed=is_typed(column.type))
        labels, indices = (
            (encoded := text.dictionary_encode()).dictionary,
            np.asarray(encoded.indices),
        )
        not_yet = np.asarray(pc.is_in(pc.ascii_lower(labels), pa.array(_NOT_KNOWN_YET)))
        unreadable[unseen] = not_yet[indices]
        codes[unseen] = np.where(
            (not_yet | is_missing(labels))[indices], ABSENT, len(self.classes) + indices
        )
        return Actual(codes, unreadable, labels.to_pylist())

    def unlabelled(self, count: int) -> Actual:
        return Actual(np.full(count, ABSENT), np.zeros(count, dtype=bool))

    def errors(self, actual: Actual, answers: Answers) -> tuple[Floats, Floats]:
        wrong = np.where(actual.values == ABSENT, np.nan, actual.values != answers[0])
        return wrong, wrong * answers[1]

    def score(self, actual: NDArray[Any], answers: Answers) -> Totals:
        commonest = int(self.profile.targets.baseline)
        return Totals(votes=Votes.of(actual, answers[0], answers[1], len(self.classes), commonest))

    def tally(self, actual: Actual, answers: Answers) -> Totals:
        names = (*self.classes.names, *actual.other_labels)
        confusion = Confusion.of(actual.values, answers[0], names)
        return replace(self.score(actual.values, answers), confusion=confusion)

    def figures(self, totals: Totals) -> dict[str, Any]:
        votes = totals.votes
        labelled, seen = int(votes.actual.sum()), votes.actual > 0
        return {
            "accuracy": float(votes.right.sum() / labelled),
            "balanced_accuracy": float(np.mean(votes.right[seen] / votes.actual[seen])),
            **(votes.ranking_figures(self._positive) if len(self.classes) == 2 else {}),
            "baseline": self._baseline(votes, labelled),
        }

    def report(self, totals: Totals) -> dict[str, Any]:
        return {
            **totals.confusion.report(self.classes.names),
            **totals.votes.ranking_figures(self._positive),
            "positive_class": self.classes.names[self._positive]
            if len(self.classes) == 2
            else None,
            "baseline": self._baseline(totals.votes, totals.labelled),
        }

    def _baseline(self, votes: Votes, labelled: int) -> dict[str, float] | None:
        """What always guessing the commonest class gives."""
        if not labelled:
            return None
        present = max(int(np.count_nonzero(votes.actual)), 1)
        figures = {"accuracy": votes.baseline_correct / labelled, "balanced_accuracy": 1 / present}
        if len(self.classes) == present == 2:
            share = float(votes.actual[self._positive] / votes.actual.sum())
            figures |= {"roc_auc": 0.5, "average_precision": share}
        return figures

    @cached_property
    def _positive(self) -> int:
        """Of two classes, the one that is looked for: 1, true or yes, and else the rarer."""
        names, counts = (
            [folded(name) for name in self.classes.names[:2]],
            self.profile.targets.counts,
        )
        if sorted(names) in (["0", "1"], ["-1", "1"], ["no", "yes"], ["n", "y"]):
            return int(names[1] in _POSITIVE_LABELS)
        return int(len(counts) == 2 and counts[1] <= counts[0])

    @property
    def objectives(self) -> list[str]:
        usual = ["accuracy", "balanced_accuracy"]
        if len(self.classes) == 2:
            return ["roc_auc", "average_precision", *usual]
        return usual[::-1] if self.settings.class_weights else usual
