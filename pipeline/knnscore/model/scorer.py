"""The one scoring path: batches of query records in, predictions and totals out."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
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

# One search uses every core. A second batch in flight keeps them busy during its serial steps.
_BATCHES_IN_FLIGHT = 2


@dataclass(frozen=True)
class Scored:
    """What became of some query rows. `numbers` has each prediction's row in its source."""

    predictions: pa.Table
    numbers: Integers
    rejected: pa.Table
    totals: Totals

    @classmethod
    def join(cls, results: Iterable["Scored"]) -> "Scored":
        results = list(results)
        return cls(
            pa.concat_tables(one.predictions for one in results),
            np.concatenate([one.numbers for one in results]),
            pa.concat_tables(one.rejected for one in results),
            sum((one.totals for one in results), Totals()),
        )


ScoreRun = Callable[[Sequence[Rows], pa.Schema], Scored]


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
        self, batches: Iterable[Rows], carried: pa.Schema, score_run: ScoreRun | None = None
    ) -> Iterator[Scored]:
        """Scores in order and in bounded memory. Yields at least once, so there is a schema.

        `carried` types the columns that are copied from the queries. `score_run` stands in for
        this class's own.
        """
        check_output_names(self.fit, self.settings, carried)
        score_run = score_run or self.score_run
        width = self.fit.survey.width + self.settings.k + len(self._predictor.names)
        runs = regroup(batches, batch_rows(width))
        start = list(islice(runs, 2))
        if len(start) < 2:
            yield score_run(start[0] if start else [no_rows(self.fit, carried)], carried)
            return
        # Other threads score, while this one reads the next batch or writes the last.
        with ThreadPoolExecutor(_BATCHES_IN_FLIGHT) as pool:
            running: deque[Future[Scored]] = deque()
            for run in chain(start, runs):
                running.append(pool.submit(score_run, run, carried))
                if len(running) > _BATCHES_IN_FLIGHT:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()

    def score_source(self, source: Source) -> Scored:
        """All of one source, as one result."""
        roles, carried = self.fit.roles, carried_columns([source], self.fit)
        return Scored.join(self.score(read_columns(source, roles, roles.of_queries), carried))

    def score_run(
        self, run: Sequence[Rows], carried: pa.Schema, own: Sequence[Integers] = ()
    ) -> Scored:
        """Scores batches in one search. `own` gives the reference row that each query itself is."""
        observes = self._observer is not None
        batches = [
            Queries(rows, self.fit, self.settings, carried, observed=observes) for rows in run
        ]
        screens = [batch.screen for batch in batches]
        points = [batch.screen.usable_points(batch.points) for batch in batches]
        facts = pa.concat_tables(batch.screen.usable(batch.facts) for batch in batches)
        allowed = self._finder.rules.allowed(facts)
        if own:
            allowed = allowed.without(
                np.concatenate(
                    [rows[screen.good] for rows, screen in zip(own, screens, strict=True)]
                )
            )
        added, answered = self._predict(np.concatenate(points) if run[1:] else points[0], allowed)
        if not answered.all():
            facts = facts.filter(answered)
            reason = NONE_ELIGIBLE if self.settings.max_distance is None else NONE_NEAR
            marks = np.split(~answered, np.cumsum([len(usable) for usable in points[:-1]]))
            for screen, abstains in zip(screens, marks, strict=True):
                screen.reject_usable(abstains, reason)
        leading = pa.concat_tables(batch.screen.usable(batch.leading) for batch in batches)
        names = self._predictor.names
        predictions = pa.table(
            [*leading.columns, *added.select(names).columns], [*leading.column_names, *names]
        )
        rejected = pa.concat_tables(batch.rejected() for batch in batches).combine_chunks()
        totals = Totals()
        if self._observer:
            features = np.sum([batch.drift for batch in batches], axis=0)
            totals = self._observer.tally(predictions, added, facts, rejected, features)
        return Scored(
            predictions,
            np.concatenate([screen.rows.numbers[screen.good] for screen in screens]),
            rejected,
            totals,
        )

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
