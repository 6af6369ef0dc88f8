"""Scores a table's own rows, each against a reference that does not hold it."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from knnscore.job import Settings
from knnscore.model.folds import Folds
from knnscore.model.reference import POSITION, Reference
from knnscore.model.scorer import Scored, Scorer
from knnscore.schema import Rows


class Evaluator:
    """Stands in for a Scorer. `references` has each fold's, or the one that rows leave in turn."""

    def __init__(self, references: Iterable[Reference], folds: Folds, settings: Settings) -> None:
        self._folds = folds
        self._scorers = []
        for reference in references:
            self._scorers.append(Scorer(reference, settings))
            self._positions = reference.table[POSITION].to_numpy()

    def score(self, batches: Iterable[Rows], carried: pa.Schema) -> Iterator[Scored]:
        return self._scorers[0].score(
            batches, carried, self._by_fold if self._folds.count else self._leaving_out
        )

    def _leaving_out(self, rows: Rows, carried: pa.Schema) -> Scored:
        positions = self._folds.positions(rows)
        places = np.minimum(np.searchsorted(self._positions, positions), len(self._positions) - 1)
        own = np.where(self._positions[places] == positions, places, -1)
        return self._scorers[0].score_batch(rows, carried, own)

    def _by_fold(self, rows: Rows, carried: pa.Schema) -> Scored:
        folds = self._folds.of_position[self._folds.positions(rows)]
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
