"""Scores a table's own rows, each against a reference that does not hold it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from knnscore import schema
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

    def _leaving_out(self, run: Sequence[Rows], carried: pa.Schema) -> Scored:
        def own_rows(rows: Rows) -> np.ndarray:
            positions = self._folds.positions(rows)
            places = np.minimum(
                np.searchsorted(self._positions, positions), len(self._positions) - 1
            )
            return np.where(self._positions[places] == positions, places, -1)

        return self._scorers[0].score_run(run, carried, list(map(own_rows, run)))

    def _by_fold(self, run: Sequence[Rows], carried: pa.Schema) -> Scored:
        results = []
        for rows in run:
            folds = self._folds.of_position[self._folds.positions(rows)]
            joined = Scored.join(
                scorer.score_run([rows.take(np.flatnonzero(folds == fold))], carried)
                for fold, scorer in enumerate(self._scorers)
            )
            predictions = joined.predictions.take(np.argsort(joined.numbers))
            results.append(
                replace(
                    joined,
                    predictions=predictions,
                    rejected=joined.rejected.sort_by(schema.SOURCE_ROW),
                )
            )
        return Scored.join(results)
