"""Turns neighbours into the output's own columns: the prediction, and what was asked beside it."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knnscore import schema
from knnscore.errors import JobError
from knnscore.job import Settings
from knnscore.metrics.misses import NEIGHBORS_SHOWN
from knnscore.model import voting
from knnscore.model.neighbors import Finder, Neighbors
from knnscore.model.reference import ID, TARGET, WEIGHT, Fit, Reference

# Columns for the metrics alone, which follow the output's.
ESTIMATE, NEAREST = "(estimate)", "(nearest distance)"
CLOSEST_ROWS, CLOSEST_DISTANCES = "(closest rows)", "(closest distances)"

_CALIBRATION_ROWS = 20_000


def added_columns(fit: Fit, settings: Settings) -> list[str]:
    """The names of the columns that follow the queries' own."""
    names = [schema.PREDICTION]
    if fit.classes:
        names.append(schema.CONFIDENCE)
    if settings.interval:
        names += [schema.LOWER, schema.UPPER]
    if settings.counts_neighbors:
        names.append(schema.NEIGHBOR_COUNT)
    if settings.neighbors:
        names += [schema.NEIGHBOR_IDS, schema.NEIGHBOR_DISTANCES, schema.NEIGHBOR_TARGETS]
    if fit.classes and settings.probabilities:
        names += [schema.PROBABILITY_PREFIX + name for name in fit.classes.names]
    return names


class Predictor:
    """The reference's targets, ids and weights, and the settings that combine them."""

    def __init__(self, fit: Fit, table: pa.Table, settings: Settings) -> None:
        self.names = added_columns(fit, settings)
        self.half_width = 0.0
        self._classes, self.settings = fit.classes, settings
        self._targets, self._ids = table[TARGET].to_numpy(), table[ID]
        self._weights = table[WEIGHT].to_numpy() if WEIGHT in table.column_names else None
        if settings.class_weights == "balanced":
            own = np.ones(fit.rows) if self._weights is None else self._weights
            self._weights = own / np.bincount(self._targets, own)[self._targets]

    def targets_of(self, found: Neighbors) -> NDArray[Any]:
        targets: NDArray[Any] = self._targets.take(found.rows)
        return targets

    def estimate(
        self, found: Neighbors, targets: NDArray[Any] | None = None
    ) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Each query's amount or class code, with its neighbours' targets and weights.

        `targets` saves looking them up again.
        """
        settings = self.settings
        targets = self.targets_of(found) if targets is None else targets
        weights = voting.weigh(found.distances, found.shares, settings.weights, settings.bandwidth)
        if self._weights is not None:
            weights = weights * self._weights[found.rows]
        if settings.ties == "share":
            # Rows at one distance are put in an order of their own, so the reference's is lost.
            order = np.lexsort((weights, targets, found.distances), axis=1)
            targets, weights = (
                np.take_along_axis(one, order, axis=1) for one in (targets, weights)
            )
        if self._classes:
            return voting.vote(targets, weights, len(self._classes)), targets, weights
        combine = voting.median if settings.aggregate == "median" else voting.average
        return combine(targets, weights), targets, weights

    def columns(self, found: Neighbors) -> pa.Table:
        """A row for each query, which must have a neighbour: `names`, then the metrics' own."""
        settings, classes = self.settings, self._classes
        estimate, targets, weights = self.estimate(found)
        added = [estimate]
        if classes:
            confidence = voting.share_of(estimate, targets, weights)
            added = [classes.labels.take(estimate), confidence]
        if settings.interval:
            added += [estimate - self.half_width, estimate + self.half_width]
        if settings.counts_neighbors:
            added.append(np.count_nonzero(found.shares, axis=1))
        if settings.neighbors:
            added += self._lists(found)
        if classes and settings.probabilities:
            added += list(voting.class_shares(targets, weights, len(classes)).T)
        shown = slice(None), slice(NEIGHBORS_SHOWN)
        closest = found.rows[shown], found.distances[shown]
        if settings.counts_neighbors:
            closest = np.where(found.shares[shown] > 0, closest[0], -1), closest[1]
        offsets = pa.array(np.arange(len(estimate) + 1, dtype=np.int32) * closest[0].shape[1])
        added += [estimate, found.distances[:, 0]]
        added += [pa.ListArray.from_arrays(offsets, one.ravel()) for one in closest]
        return pa.table(added, [*self.names, ESTIMATE, NEAREST, CLOSEST_ROWS, CLOSEST_DISTANCES])

    def no_columns(self) -> pa.Table:
        """What `columns` gives for no queries."""
        none = np.empty((0, 1))
        return self.columns(Neighbors(np.arange(0), none, none.astype(np.int64), none))

    def _lists(self, found: Neighbors) -> list[pa.Array]:
        used = found.shares > 0
        rows = found.rows[used]
        offsets = pa.array(np.append(0, np.cumsum(used.sum(axis=1))), pa.int32())
        targets = self._targets[rows]
        labels = self._classes.labels.take(targets) if self._classes else targets
        lists = (self._ids.take(rows).combine_chunks(), found.distances[used], labels)
        return [pa.ListArray.from_arrays(offsets, values) for values in lists]

    def calibrate(self, reference: Reference, finder: Finder) -> None:
        """Sets the intervals' half-width to the conformal quantile of leave-one-out errors."""
        level, errors = self.settings.interval or 0, [np.empty(0)]
        for found in finder.left_out(reference, _CALIBRATION_ROWS, self.settings):
            errors.append(np.abs(self.estimate(found)[0] - self._targets[found.queries]))
        ordered = np.sort(np.concatenate(errors))
        rank = math.ceil(round((len(ordered) + 1) * level, 9))
        if rank > len(ordered):
            raise JobError(
                f"--interval {level:g} needs at least {math.ceil(round(level / (1 - level), 9))} "
                f"reference rows that have a neighbour, and there are only {len(ordered)}."
            )
        self.half_width = float(ordered[rank - 1])
