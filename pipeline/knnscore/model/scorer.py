"""The one scoring path: batches of query records in, predictions and totals out."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pyarrow as pa

import knnscore_kernels
from knnscore import schema
from knnscore.features.screen import ORIGIN, rejected_schema
from knnscore.job import Settings
from knnscore.metrics.classification import Confusion
from knnscore.metrics.regression import Errors
from knnscore.metrics.rejects import Rejects
from knnscore.metrics.totals import Totals
from knnscore.model import predict
from knnscore.model.columns import check_no_clash
from knnscore.model.queries import Queries, leading_columns, prepare, regroup
from knnscore.model.reference import Fit, Reference
from knnscore.readers.source import batch_rows
from knnscore.schema import Rows

# One search uses every core. A second batch in flight keeps them busy during its serial steps.
_BATCHES_IN_FLIGHT = 2


@dataclass(frozen=True)
class Scored:
    """What became of some consecutive query rows."""

    predictions: pa.Table
    rejected: pa.Table
    totals: Totals


def added_columns(fit: Fit, settings: Settings) -> list[str]:
    """The names of the columns that follow the queries' own."""
    names = [schema.PREDICTION]
    if fit.classes:
        names.append(schema.CONFIDENCE)
    if settings.neighbors:
        names += [schema.NEIGHBOR_IDS, schema.NEIGHBOR_DISTANCES, schema.NEIGHBOR_TARGETS]
    if fit.classes and settings.probabilities:
        names += [schema.PROBABILITY_PREFIX + name for name in fit.classes.names]
    return names


def check_output_names(fit: Fit, settings: Settings, carried: pa.Schema) -> None:
    origin = [] if fit.roles.id else ORIGIN.names
    check_no_clash(carried, fit.roles, [*origin, *added_columns(fit, settings)])


class Scorer:
    """A fitted reference with its index built. Safe to use from several threads."""

    def __init__(self, reference: Reference, settings: Settings) -> None:
        self.fit = reference.fit
        self.settings = settings
        self._targets = reference.targets
        self._ids = reference.ids
        self._added = added_columns(self.fit, settings)
        self._index = knnscore_kernels.Index(reference.points, metric=settings.metric)

    def score(self, batches: Iterable[Rows], carried: pa.Schema) -> Iterator[Scored]:
        """Scores in order and in bounded memory. Yields at least once, so there is a schema.

        `carried` types the columns that are copied from the queries.
        """
        check_output_names(self.fit, self.settings, carried)
        width = len(self.fit.roles.features) + self.settings.k + len(self._added)
        prepared = (prepare(rows, self.fit, self.settings, carried) for rows in batches)
        queries = regroup(prepared, batch_rows(width))
        start = list(islice(queries, 2))
        if len(start) > 1:
            yield from _overlapped(self._predict, chain(start, queries))
        else:
            yield self._predict(start[0] if start else self._no_queries(carried))

    def _no_queries(self, carried: pa.Schema) -> Queries:
        roles = self.fit.roles
        ids = pa.schema([carried.field(roles.id)] if roles.id else [])
        return Queries(
            np.empty((0, len(roles.features))),
            leading_columns(self.fit, carried).empty_table(),
            pa.chunked_array([], pa.string() if self.fit.classes else pa.float64()),
            rejected_schema(ids).empty_table(),
        )

    def _predict(self, queries: Queries) -> Scored:
        settings, classes = self.settings, self.fit.classes
        distances, rows = self._index.search(queries.points, k=settings.k)
        targets = self._targets[rows]
        weights = predict.weigh(distances, settings.weights)
        errors, confusion = Errors(), Confusion()
        if classes:
            codes, confidence = predict.vote(targets, weights, len(classes.names))
            added = [classes.labels.take(codes), confidence]
            confusion = Confusion.of(queries.actual, codes, classes)
        else:
            added = [predict.average(targets, weights)]
            errors = Errors.of(queries.actual.to_numpy(), added[0])
        if settings.neighbors:
            values = classes.labels.take(targets.ravel()) if classes else targets.ravel()
            offsets = pa.array(np.arange(len(rows) + 1) * settings.k, pa.int32())
            lists = (self._ids.take(rows.ravel()), distances.ravel(), values)
            added += [pa.ListArray.from_arrays(offsets, flat) for flat in lists]
        if classes and settings.probabilities:
            added += list(predict.shares(targets, weights, len(classes.names)).T)
        predictions = pa.table(
            [*queries.carried.columns, *added], [*queries.carried.column_names, *self._added]
        )
        exact_matches = int((distances[:, 0] <= 0).sum())
        totals = Totals(len(rows), exact_matches, Rejects.of(queries.rejected), errors, confusion)
        return Scored(predictions, queries.rejected, totals)


def _overlapped(
    function: Callable[[Queries], Scored], batches: Iterable[Queries]
) -> Iterator[Scored]:
    """Maps in order on other threads, while this one reads the next batch or writes the last."""
    with ThreadPoolExecutor(_BATCHES_IN_FLIGHT) as pool:
        running: deque[Future[Scored]] = deque()
        for batch in batches:
            running.append(pool.submit(function, batch))
            if len(running) > _BATCHES_IN_FLIGHT:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
