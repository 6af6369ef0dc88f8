"""The one scoring path: batches of query records in, predictions and totals out."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knnscore import limits, schema
from knnscore.encoding.roles import check_no_clash
from knnscore.encoding.validator import ORIGIN
from knnscore.errors import JobError, quoted
from knnscore.memory import Memory
from knnscore.metrics.drift import Drift
from knnscore.metrics.rejects import NONE_ELIGIBLE, NONE_NEAR, Rejects
from knnscore.metrics.totals import Totals
from knnscore.queries import QueryBatch, carried_columns, no_rows, query_roles, regroup
from knnscore.readers.source import Source, Span, batch_rows
from knnscore.reference.checks import too_few_rows
from knnscore.reference.fitted import Reference
from knnscore.reference.rows import Integers
from knnscore.schema import Rows
from knnscore.search.eligibility import excludes_self
from knnscore.search.neighbors import Neighbors
from knnscore.search.searcher import find_neighbors
from knnscore.search.voters import first_rows
from knnscore.storage.options import JobThreads
from knnscore.tally import tally
from knnscore.targets import Target
from knnscore.targets.target import Answers
from knnscore_kernels.batches import cores

# Batches that are scored at once in a process, whoever asks. More would only contend for the
# caches and the GIL. Their searches divide any further cores among them.
_BATCHES_IN_FLIGHT = min(max(cores(), 2), 4)
_turns = threading.BoundedSemaphore(_BATCHES_IN_FLIGHT)

# Each batch passes over all the shards, which may have to come from disk, so it pays to be large.
_ROWS_OVER_SHARDS = 1 << 20
_BYTES_A_NEIGHBOR, _BYTES_A_QUERY, _COPIES_OF_A_VALUE = 96, 256, 3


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


def added_columns(target: Target) -> list[str]:
    """The names of the output's columns that follow the queries' own."""
    before, after = target.column_names
    lists = [schema.NEIGHBOR_IDS, schema.NEIGHBOR_DISTANCES, schema.NEIGHBOR_TARGETS]
    count = [schema.NEIGHBOR_COUNT] if _counts_neighbors(target) else []
    return [*before, *count, *(lists if target.settings.neighbors else []), *after]


def added_schema(target: Target) -> pa.Schema:
    """The `added_columns` with their types."""
    before, ids = len(target.column_names[0]), target.encoder.id_type
    types = [pa.array(column).type for column in target.columns(target.no_answers())]
    about_neighbors = [pa.int64()] if _counts_neighbors(target) else []
    if target.settings.neighbors:
        about_neighbors += map(
            pa.list_, (pa.int64() if ids is None else ids, pa.float64(), types[0])
        )
    every = [*types[:before], *about_neighbors, *types[before:]]
    return pa.schema(zip(added_columns(target), every, strict=True))


def _counts_neighbors(target: Target) -> bool:
    """Whether a query can have another number of neighbours than k."""
    encoder, settings = target.encoder, target.settings
    is_limited = encoder.match or encoder.before or settings.max_distance is not None
    return bool(is_limited) or excludes_self(encoder, settings) or settings.ties == "share"


def check_settings(target: Target, carried: pa.Schema | None = None) -> None:
    """Refuses settings that do not suit the model, or the columns that are `carried`."""
    encoder, settings = target.encoder, target.settings
    settings.check_task(encoder.task)
    if settings.exclude_self and encoder.id_type is None:
        raise JobError(
            "--exclude-self needs the reference to have the --id column, and it has none."
        )
    if settings.probabilities and (count := len(encoder.classes or ())) > limits.MAX_COLUMNS:
        raise JobError(
            f"The target {quoted(encoder.roles.target)} has {count:,} classes; the limit with "
            f"--probabilities is {limits.MAX_COLUMNS:,}."
        )
    if carried is not None:
        origin = [] if encoder.roles.id else ORIGIN.names
        check_no_clash(carried, encoder.roles, [*origin, *added_columns(target)])


class Scorer:
    """Scores against an open reference. Safe to use from several threads.

    Unless it `observes`, its totals stay empty, which saves their cost.
    """

    def __init__(self, reference: Reference, target: Target, *, observes: bool = True) -> None:
        if target.settings.k > target.profile.rows:
            raise too_few_rows(target.settings.k, target.profile.rows)
        check_settings(target)
        self.reference, self.target, self._observes = reference, target, observes
        self.roles = query_roles(target.encoder.roles, target.settings)
        self._names = added_columns(target)

    def score(
        self, batches: Iterable[Rows], carried: pa.Schema, score_batch: ScoreBatch | None = None
    ) -> Iterator[Scored]:
        """Scores in order and in bounded memory. Yields at least once, so there is a schema.

        `carried` types the columns that are copied from the queries. `score_batch` stands in for
        this class's own.
        """
        check_settings(self.target, carried)
        score_batch = score_batch or self.score_batch
        even = regroup(batches, *self._batch_limits())
        start = list(islice(even, 2))
        if len(start) < 2:
            yield score_batch(start[0] if start else no_rows(self.roles, carried), carried)
            return

        def in_turn(rows: Rows) -> Scored:
            with _turns:
                return score_batch(rows, carried)

        # Other threads score, while this one reads the next batch or writes the last.
        with JobThreads(_BATCHES_IN_FLIGHT) as pool:
            running: deque[Future[Scored]] = deque()
            for rows in chain(_drained(start), even):
                running.append(pool.submit(in_turn, rows))
                if len(running) > _BATCHES_IN_FLIGHT:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()

    def _batch_limits(self) -> tuple[int, int, int]:
        """The most rows and bytes in a batch, and what scoring adds to the bytes of a row."""
        settings, shards = self.target.settings, self.reference.shards
        values = self.target.encoder.width + len(self._names)
        per_neighbor = _BYTES_A_NEIGHBOR
        if settings.neighbors:
            per_neighbor += _COPIES_OF_A_VALUE * (16 + max(shard.id_bytes for shard in shards))
        row_bytes = _BYTES_A_QUERY + 8 * _COPIES_OF_A_VALUE * values + settings.k * per_neighbor
        memory = Memory.of(settings.memory).less(self.target.encoder.held_bytes, "This model")
        most_rows = batch_rows(values + settings.k) if len(shards) == 1 else _ROWS_OVER_SHARDS
        return most_rows, memory.batch_bytes(_BATCHES_IN_FLIGHT), row_bytes

    def read(self, source: Source, span: Span | None = None) -> Iterator[Rows]:
        return self.target.encoder.read_rows(source, self.roles.of_queries, span)

    def score_source(self, source: Source) -> Scored:
        """All of one source, as one result."""
        return Scored.join(self.score(self.read(source), carried_columns([source], self.target)))

    def score_batch(self, rows: Rows, carried: pa.Schema, itself: Integers | None = None) -> Scored:
        """Scores in one search. `itself` gives the reference row that each query is, or -1."""
        batch = QueryBatch(rows, self.target, carried, observed=self._observes)
        validator, settings = batch.validator, self.target.settings
        usable, queries = np.flatnonzero(validator.good), batch.usable()
        if itself is not None:
            queries = replace(queries, itself=itself[usable])
        tables, places, totals = [], [], Totals()
        for found in find_neighbors(self.reference, queries, settings):
            found = found.answered()
            found = replace(found, queries=usable.take(found.queries))
            answers = self.target.predict(self.reference, found)
            tables.append(self._added(found, answers))
            places.append(found.queries)
            if self._observes:
                totals += tally(self.reference, self.target, batch, found, answers)
        added = pa.concat_tables(tables) if tables else added_schema(self.target).empty_table()
        if len(tables) > 1:
            added = added.take(np.argsort(np.concatenate(places)))
        if added.num_rows < len(usable):
            abstained = np.isin(np.arange(len(rows)), np.concatenate(places), invert=True)
            validator.reject(
                abstained, NONE_ELIGIBLE if settings.max_distance is None else NONE_NEAR
            )
        copied, rejected = validator.usable(batch.copied), batch.rejected()
        predictions = pa.table(
            [*copied.columns, *added.columns], [*copied.column_names, *self._names]
        )
        if self._observes:
            totals += Totals(rejects=Rejects.of(rejected), drift=Drift(batch.drift))
        return Scored(predictions, validator.good, rejected, totals)

    def _added(self, found: Neighbors, answers: Answers) -> pa.Table:
        target, settings = self.target, self.target.settings
        about_neighbors: list[Any] = []
        if _counts_neighbors(target):
            counts = found.row_counts
            about_neighbors.append(
                counts if settings.ties == "share" else np.minimum(counts, settings.k)
            )
        if settings.neighbors:
            sizes, distances, rows = first_rows(self.reference, found, settings.k)
            offsets = pa.array(np.append(0, np.cumsum(sizes)), pa.int32())
            lists = (
                self.reference.ids(rows),
                distances,
                target.as_written(self.reference.targets(rows)),
            )
            about_neighbors += [pa.ListArray.from_arrays(offsets, values) for values in lists]
        columns, before = target.columns(answers), len(target.column_names[0])
        return pa.table([*columns[:before], *about_neighbors, *columns[before:]], self._names)


def _drained(items: list[Rows]) -> Iterator[Rows]:
    """Lets go of each as it yields it."""
    while items:
        yield items.pop(0)
