"""Counts, for each scored batch, all that the metrics and the report are made from."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knnscore import schema
from knnscore.metrics.classification import Confusion, Votes
from knnscore.metrics.drift import DISTANCES, Drift
from knnscore.metrics.misses import MISSES_KEPT, Miss, Misses
from knnscore.metrics.regression import Coverage, Errors, Shapes
from knnscore.metrics.rejects import Rejects
from knnscore.metrics.slices import Slices
from knnscore.metrics.totals import Totals
from knnscore.model.neighbors import Finder
from knnscore.model.predictor import CLOSEST_DISTANCES, CLOSEST_ROWS, ESTIMATE, NEAREST, Predictor
from knnscore.model.queries import SLICE_PREFIX
from knnscore.model.reference import ID, TARGET, Reference
from knnscore.values.labels import ABSENT
from knnscore.values.types import as_text

_USUAL_ROWS = 2000


class Observer:
    """Holds what queries are compared with: the reference's own distances, and its targets."""

    def __init__(self, reference: Reference, finder: Finder, predictor: Predictor) -> None:
        self._fit, self._table, self._predictor = reference.fit, reference.table, predictor
        found = finder.left_out(reference, _USUAL_ROWS, predictor.settings)
        self._usual = DISTANCES.count(np.concatenate([[], *(one.distances[:, 0] for one in found)]))

    def tally(
        self,
        predictions: pa.Table,
        added: pa.Table,
        facts: pa.Table,
        rejected: pa.Table,
        features: NDArray[np.int64],
    ) -> Totals:
        """The first three tables have a row for each scored query. `features` counts drift."""
        nearest = added[NEAREST].to_numpy()
        totals = Totals(
            scored=len(nearest),
            exact_matches=int(np.count_nonzero(nearest <= 0)),
            rejects=Rejects.of(rejected),
            drift=Drift(features, DISTANCES.count(nearest), self._usual),
        )
        by_task = self._classes if self._fit.classes else self._amounts
        totals, errors, sizes = by_task(totals, facts[TARGET].combine_chunks(), added)
        slices = {
            name: Slices.of(facts[SLICE_PREFIX + name].combine_chunks(), errors)
            for name in self._fit.roles.slices
        }
        wrong = np.flatnonzero(sizes > 0)
        if len(wrong) > MISSES_KEPT:
            wrong = wrong[np.argpartition(-sizes[wrong], MISSES_KEPT)[:MISSES_KEPT]]
        chosen = (table.take(wrong) for table in (predictions, added, facts))
        return replace(totals, slices=slices, misses=Misses() + self._misses(sizes[wrong], *chosen))

    def _amounts(
        self, totals: Totals, labels: pa.Array, added: pa.Table
    ) -> tuple[Totals, Any, Any]:
        actual, predicted = labels.to_numpy(zero_copy_only=False), added[ESTIMATE].to_numpy()
        labelled = ~np.isnan(actual)
        errors = Errors.of(actual[labelled], predicted[labelled], self._fit.baseline)
        totals = replace(
            totals, errors=errors, shapes=Shapes.of(actual, predicted, self._fit.target_bins)
        )
        if self._predictor.settings.interval:
            lower, upper = (added[name].to_numpy() for name in (schema.LOWER, schema.UPPER))
            covered = int(np.count_nonzero((lower <= actual) & (actual <= upper)))
            totals = replace(totals, coverage=Coverage(covered, 2 * self._predictor.half_width))
        return totals, predicted - actual, np.abs(predicted - actual)

    def _classes(
        self, totals: Totals, labels: pa.Array, added: pa.Table
    ) -> tuple[Totals, Any, Any]:
        classes = self._fit.classes
        assert classes is not None
        actual, predicted = classes.codes(labels), added[ESTIMATE].to_numpy()
        confidence = added[schema.CONFIDENCE].to_numpy()
        votes = Votes.of(actual, predicted, confidence, len(classes), int(self._fit.baseline))
        totals = replace(totals, confusion=Confusion.of(labels, predicted, classes), votes=votes)
        wrong = np.where(actual == ABSENT, np.nan, actual != predicted)
        return totals, wrong, wrong * confidence

    def _misses(
        self, sizes: NDArray[np.float64], predictions: pa.Table, added: pa.Table, facts: pa.Table
    ) -> Misses:
        if not len(sizes):
            return Misses()
        if self._fit.roles.id:
            queries = as_text(predictions[0]).to_pylist()
        else:
            files, numbers = predictions[0].to_pylist(), predictions[1].to_pylist()
            queries = [
                schema.place(file and file.rpartition("/")[2], row)
                for file, row in zip(files, numbers, strict=True)
            ]
        closest = [[row for row in rows if row >= 0] for rows in added[CLOSEST_ROWS].to_pylist()]
        # One lookup for all the misses, which then take their neighbours from it in turn.
        used = self._table.select([ID, TARGET]).take([row for rows in closest for row in rows])
        ids = (name or "" for name in as_text(used[ID]).to_pylist())
        targets = map(self._shown, used[TARGET].to_pylist())
        columns = (facts[TARGET], added[ESTIMATE], added[CLOSEST_DISTANCES])
        misses = []
        for size, query, rows, actual, estimate, distances in zip(
            sizes.tolist(), queries, closest, *(one.to_pylist() for one in columns), strict=True
        ):
            neighbors = tuple((next(ids), far, next(targets)) for far in distances[: len(rows)])
            misses.append(Miss(size, query, actual, self._shown(estimate), neighbors))
        return Misses(tuple(misses))

    def _shown(self, target: float) -> float | str:
        return self._fit.classes.names[int(target)] if self._fit.classes else target
