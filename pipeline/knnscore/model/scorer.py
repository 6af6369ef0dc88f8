"""The one scoring path: batches of query records in, predictions and totals out."""

import copy
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knnscore.features.screen import ORIGIN
from knnscore.job import Settings
from knnscore.metrics.rejects import NONE_ELIGIBLE, NONE_NEAR
from knnscore.metrics.totals import Totals
from knnscore.model.neighbors import Finder
from knnscore.model.observer import Observer
from knnscore.model.predictor import Predictor, added_columns
from knnscore.model.queries import Queries, carried_columns, no_rows, regroup
from knnscore.model.reference import Fit, Reference
from knnscore.model.roles import check_no_clash, read_columns
from knnscore.model.rules import Allowed, Integers
from knnscore.readers.source import Source, batch_rows
from knnscore.schema import Rows
from knnscore_kernels.batches import cores

# Batches that are scored at once in a process, whoever asks. More would only contend for the
# caches and the GIL. Their searches divide any further cores among them.
_BATCHES_IN_FLIGHT = min(max(cores(), 2), 4)
_turns = threading.BoundedSemaphore(_BATCHES_IN_FLIGHT)


@dataclass(frozen=True)
class Scored:
    """What became of some query rows. `good` marks those that have a prediction."""

    predictions: pa.Table
    good: NDArray[np.bool_]
    rejected: pa.Table
    totals: Totals

    @classmethod
    def join(cls, results: Iterable["Scored"]) -> "Scored":
        results = list(results)
        return cls(
            pa.concat_tables(one.predictions for one in results),
            np.concatenate([one.good for one in results]),
            pa.concat_tables(one.rejected for one in results),
            sum((one.totals for one in results), Totals()),
        )


ScoreBatch = Callable[[Rows, pa.Schema], Scored]


def check_output_names(fit: Fit, settings: Settings, carried: pa.Schema) -> None:
    origin = [] if fit.roles.id else ORIGIN.names
    check_no_clash(carried, fit.roles, [*origin, *added_columns(fit, settings)])


class Scorer:
    """A fitted reference with its index built. Safe to use from several threads.

    Unless it `observes`, its totals stay empty, which saves their cost.
    """

    def __init__(self, reference: Reference, settings: Settings, *, observes: bool = True) -> None:
        self.fit = reference.fit
        self.settings = settings
        self._table = reference.table
        self._finder = Finder(reference, settings.metric)
        self._predictor = Predictor(self.fit, reference.table, settings)
        if settings.interval:
            self._predictor.calibrate(reference, self._finder)
        self._observer = Observer(reference, self._finder, self._predictor) if observes else None

    def varied(self, **changes: object) -> Self:
        """The same index, with other settings for k, for the vote or for the output's columns."""
        other = copy.copy(self)
        other.settings = Settings.parse(dict(self.settings) | changes | {"interval": None})
        other._predictor, other._observer = Predictor(self.fit, self._table, other.settings), None
        return other

    def score(
        self, batches: Iterable[Rows], carried: pa.Schema, score_batch: ScoreBatch | None = None
    ) -> Iterator[Scored]:
        """Scores in order and in bounded memory. Yields at least once, so there is a schema.

        `carried` types the columns that are copied from the queries. `score_batch` stands in for
        this class's own.
        """
        check_output_names(self.fit, self.settings, carried)
        score_batch = score_batch or self.score_batch
        width = self.fit.survey.width + self.settings.k + len(self._predictor.names)
        even = regroup(batches, batch_rows(width))
        start = list(islice(even, 2))
        if len(start) < 2:
            yield score_batch(start[0] if start else no_rows(self.fit, carried), carried)
            return

        def in_turn(rows: Rows) -> Scored:
            with _turns:
                return score_batch(rows, carried)

        # Other threads score, while this one reads the next batch or writes the last.
        with ThreadPoolExecutor(_BATCHES_IN_FLIGHT) as pool:
            running: deque[Future[Scored]] = deque()
            for rows in chain(start, even):
                running.append(pool.submit(in_turn, rows))
                if len(running) > _BATCHES_IN_FLIGHT:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()

    def score_source(self, source: Source) -> Scored:
        """All of one source, as one result."""
        roles, carried = self.fit.roles, carried_columns([source], self.fit)
        return Scored.join(self.score(read_columns(source, roles, roles.of_queries), carried))

    def score_batch(self, rows: Rows, carried: pa.Schema, own: Integers | None = None) -> Scored:
        """Scores in one search. `own` gives the reference row that each query itself is."""
        batch = Queries(rows, self.fit, self.settings, carried, observed=self._observer is not None)
        screen = batch.screen
        allowed = self._finder.rules.allowed(screen.usable(batch.facts))
        if own is not None:
            allowed = allowed.without(own[screen.good])
        added, answered = self._predict(screen.usable_points(batch.points), allowed)
        if not answered.all():
            reason = NONE_ELIGIBLE if self.settings.max_distance is None else NONE_NEAR
            screen.reject_usable(~answered, reason)
        leading, names = screen.usable(batch.leading), self._predictor.names
        predictions = pa.table(
            [*leading.columns, *added.select(names).columns], [*leading.column_names, *names]
        )
        rejected, totals = batch.rejected(), Totals()
        if self._observer:
            facts = screen.usable(batch.facts)
            totals = self._observer.tally(predictions, added, facts, rejected, batch.drift)
        return Scored(predictions, screen.good, rejected, totals)

    def _predict(
        self, points: NDArray[np.float64], allowed: Allowed
    ) -> tuple[pa.Table, NDArray[np.bool_]]:
        """The added columns of the queries that have a neighbour, and which queries those are."""
        pieces, queries = [], []
        answered = np.zeros(len(points), dtype=bool)
        for found in self._finder.find(points, allowed, self.settings):
            found = found.answered()
            answered[found.queries] = True
            pieces.append(self._predictor.columns(found))
            queries.append(found.queries)
        if len(pieces) > 1:
            return pa.concat_tables(pieces).take(np.argsort(np.concatenate(queries))), answered
        return pieces[0] if pieces else self._predictor.no_columns(), answered
