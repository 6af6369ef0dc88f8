"""Scores a table's own records, each against a reference that does not hold it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knnscore.metrics.rejects import REPEAT
from knnscore.schema import Rows
from knnscore.scorer import Scored, Scorer
from knnscore.validation.folds import REPEATED


class Evaluator:
    """Stands in for a Scorer. It has one for each fold, or one whose rows leave it in turn.

    `fold_of` gives the fold of each record of the table, by its position.
    """

    def __init__(
        self, scorers: Sequence[Scorer], fold_of: NDArray[np.int8], *, in_turn: bool
    ) -> None:
        self._scorers, self._fold_of, self._in_turn = scorers, fold_of, in_turn
        self.read = scorers[0].read

    def score(self, batches: Iterable[Rows], carried: pa.Schema) -> Iterator[Scored]:
        return self._scorers[0].score(batches, carried, self._score_batch)

    def _score_batch(self, rows: Rows, carried: pa.Schema) -> Scored:
        first = self._scorers[0]
        starts = np.array(
            [first.target.profile.file_starts.get(file or "", 0) for file in rows.files]
        )
        positions = rows.numbers - 1 + starts.take(rows.file_of)
        folds = self._fold_of.take(positions)
        if len(repeats := np.flatnonzero(folds == REPEATED)):
            rows = replace(rows, faults={**dict.fromkeys(repeats.tolist(), REPEAT), **rows.faults})
            folds[repeats] = 0
        if self._in_turn:
            return first.score_batch(rows, carried, first.reference.rows_at(positions))
        members = [np.flatnonzero(folds == fold) for fold in range(len(self._scorers))]
        joined = Scored.join(
            scorer.score_batch(rows.take(chosen), carried)
            for scorer, chosen in zip(self._scorers, members, strict=True)
        )
        places = np.concatenate(members)
        return Scored(
            joined.predictions.take(np.argsort(places[joined.good])),
            joined.good[np.argsort(places)],
            joined.rejected.take(np.argsort(places[~joined.good])),
            joined.totals,
        )
