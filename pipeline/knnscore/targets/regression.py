"""Predicts an amount: the weighted mean or median of the neighbours'."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knnscore import schema
from knnscore.encoding.scaling import Floats
from knnscore.limits import MAX_MAGNITUDE
from knnscore.metrics.regression import Coverage, Errors, Shapes
from knnscore.metrics.totals import Totals
from knnscore.reference.fitted import Reference
from knnscore.schema import Rows
from knnscore.search.neighbors import Neighbors
from knnscore.targets.target import Actual, Answers, Target
from knnscore.targets.weights import ROUNDING, average, weigh
from knnscore.values.gaps import with_gaps
from knnscore.values.types import decoded, is_number

# A median needs every row. Past this many, it is worth asking whether another query has the same.
_CROWD = 64


class Regression(Target):
    def predict(self, reference: Reference, found: Neighbors) -> Answers:
        if (
            self.settings.aggregate == "mean"
            or found.row_counts.max(initial=0) <= _CROWD + self.settings.k
        ):
            return super().predict(reference, found)
        firsts, of_query = np.unique(self._first_alike(found), return_inverse=True)
        return [column[of_query] for column in super().predict(reference, found.of(firsts))]

    def _first_alike(self, found: Neighbors) -> NDArray[np.int64]:
        """For each query, the first one whose rows and weights are sure to be the same."""
        alike, seen = np.arange(len(found)), dict[bytes, int]()
        shared = found.row_counts > _CROWD + self.settings.k
        shared[found.excluded.owners] = False
        for query in np.flatnonzero(shared).tolist():
            own = slice(start := found.starts[query], start + found.sizes[query])
            distances = found.distances[own]
            if self.settings.weights == "uniform" or distances[0] == distances[-1]:
                distances = distances == distances[-1]
            alike[query] = seen.setdefault(found.points[own].tobytes() + distances.tobytes(), query)
        return alike

    def no_answers(self) -> Answers:
        return [np.empty(0)]

    def combine(self, distances: Floats, targets: NDArray[Any], weights: Floats) -> Answers:
        weights = weigh(distances, weights, self.settings.weights, self.settings.bandwidth)
        return [(median if self.settings.aggregate == "median" else average)(targets, weights)]

    @property
    def column_names(self) -> tuple[list[str], list[str]]:
        bounds = [schema.LOWER, schema.UPPER] if self.settings.interval else []
        return [schema.PREDICTION, *bounds], []

    def columns(self, answers: Answers) -> list[Any]:
        return [answers[0], *(self._bounds(answers) if self.settings.interval else [])]

    @property
    def _half_width(self) -> float:
        return self.profile.calibration.half_width or 0.0

    def _bounds(self, answers: Answers) -> tuple[Floats, Floats]:
        return answers[0] - self._half_width, answers[0] + self._half_width

    def as_written(self, targets: NDArray[Any]) -> pa.Array:
        return pa.array(targets)

    def as_shown(self, target: float, actual: Actual) -> float | str:
        return target

    def output_type(self, stored: pa.DataType) -> pa.DataType:
        return stored if is_number(decoded(stored)) else pa.float64()

    def read(self, rows: Rows) -> Actual:
        column = self.encoder.target
        numbers = column.parse(with_gaps(rows, column.name, column.missing_values))
        unreadable = numbers.text | (np.abs(numbers.values) > MAX_MAGNITUDE)
        if (stand_ins := column.stand_ins(numbers.values)) is not None:
            unreadable |= stand_ins
        return Actual(np.where(unreadable, np.nan, numbers.values), unreadable)

    def unlabelled(self, count: int) -> Actual:
        return Actual(np.full(count, np.nan), np.zeros(count, dtype=bool))

    def errors(self, actual: Actual, answers: Answers) -> tuple[Floats, Floats]:
        errors = answers[0] - actual.values
        return errors, np.abs(errors)

    def score(self, actual: NDArray[Any], answers: Answers) -> Totals:
        predicted = answers[0]
        if (unlabelled := np.isnan(actual)).any():
            actual, predicted = actual[~unlabelled], predicted[~unlabelled]
        return Totals(errors=Errors.of(actual, predicted, self.profile.targets.baseline))

    def tally(self, actual: Actual, answers: Answers) -> Totals:
        shapes = Shapes.of(actual.values, answers[0], self.profile.targets.bins)
        totals = replace(self.score(actual.values, answers), shapes=shapes)
        if not self.settings.interval:
            return totals
        lower, upper = self._bounds(answers)
        covered = int(np.count_nonzero((lower <= actual.values) & (actual.values <= upper)))
        return replace(totals, coverage=Coverage(covered, 2 * self._half_width))

    def figures(self, totals: Totals) -> dict[str, Any]:
        report = totals.errors.report()
        return {key: report[key] for key in ("mse", *self.objectives, "baseline")}

    def report(self, totals: Totals) -> dict[str, Any]:
        coverage = totals.coverage
        if self.settings.interval and coverage.width is None:
            coverage = Coverage(width=2 * self._half_width)
        return totals.errors.report() | coverage.report(totals.labelled)

    @property
    def objectives(self) -> list[str]:
        return ["rmse", "mae", "median_ape"]


def median(targets: Floats, weights: Floats) -> Floats:
    """The weighted median. Where the weight divides evenly between two targets, their midpoint."""
    order = np.argsort(targets, axis=1, kind="stable")
    targets, weights = (np.take_along_axis(array, order, axis=1) for array in (targets, weights))
    below = np.cumsum(weights, axis=1)
    half = below[:, -1:] / 2
    lower, upper = (
        (below >= half * (1 - ROUNDING)).argmax(axis=1),
        (below > half * (1 + ROUNDING)).argmax(axis=1),
    )
    queries = np.arange(len(targets))
    midpoints: Floats = (targets[queries, lower] + targets[queries, upper]) / 2
    return midpoints
