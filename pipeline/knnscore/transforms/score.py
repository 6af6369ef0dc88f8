"""`Score`: knnscore as one step of a user's own Beam pipeline."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.typehints.decorators import IOTypeHints

from knnscore.features.screen import ORIGIN
from knnscore.inputs import open_reference
from knnscore.job import FileSettings
from knnscore.job.loading import absolute
from knnscore.model.predictor import Predictor
from knnscore.model.queries import Queries, carried_columns, no_rows
from knnscore.model.reference import fit_reference
from knnscore.model.roles import assign_roles
from knnscore.model.scorer import Scorer, check_output_names
from knnscore.plan import fit_sample
from knnscore.publish.folder import is_output
from knnscore.readers.frames import table_source
from knnscore.readers.listing import list_files
from knnscore.readers.names import fold
from knnscore.readers.source import Source, TableSource
from knnscore.schema import Roles
from knnscore.steps.broadcast import Chunk, Fitted, Header, views_needed
from knnscore.transforms.reference import PerProcess, broadcast
from knnscore.transforms.rows import arrow_schema, to_rows, to_tables

_REJECTED = "rejected"


class Outputs(NamedTuple):
    scored: beam.PCollection
    rejected: beam.PCollection


class Score(beam.PTransform):
    """Scores a PCollection of Arrow tables, or of rows with a schema, against a reference.

    `reference` is a DataFrame, an Arrow table, or a path to files. Keywords are the job file's
    keys, and are checked against a sample of it at once. Both outputs hold what came in: tables,
    or rows with a schema. Rows have no position, so they come out without `source_row`.
    """

    def __init__(self, reference: Any, **settings: Any) -> None:
        super().__init__()
        self._reference = reference
        self._settings = FileSettings.parse(settings)

    def default_type_hints(self) -> IOTypeHints:
        """Beam would otherwise take `Outputs` for an element type, and warn."""
        return IOTypeHints.empty()

    def expand(self, queries: beam.PCollection) -> Outputs:
        settings, sources = self._settings, self._sources()
        roles = assign_roles(sources, settings)
        sample = fit_sample(sources, roles, settings)
        # `Create` would compress a table into the pipeline's description twice.
        listed = queries.pipeline | beam.Impulse() | "ListReference" >> beam.Map(lambda _: sources)
        side_inputs, _ = broadcast(
            listed,
            partial(_fit, roles=roles, settings=settings),
            views_needed(sources, sample.fit.survey.width),
        )
        row_schema = arrow_schema(queries, roles.of_queries)
        if row_schema is not None:
            queries = to_tables(queries, row_schema)
        tables = queries | "ScoreTables" >> beam.ParDo(
            _ScoreTable(settings), *side_inputs
        ).with_outputs(_REJECTED, main="scored")
        if row_schema is None:
            return Outputs(tables.scored, tables[_REJECTED])
        carried = carried_columns([TableSource("The input", row_schema.empty_table())], sample.fit)
        check_output_names(sample.fit, settings, carried)
        empty = Queries(no_rows(sample.fit, carried), sample.fit, settings, carried)
        # A sample may lack some classes, and each has a column.
        whole = fit_reference(sources, roles, settings)[0] if settings.probabilities else sample
        predictor = Predictor(whole.fit, whole.table, settings)
        added = predictor.no_columns().select(predictor.names).schema
        scored = _row_fields([*empty.leading.schema, *added], row_schema)
        rejected = _row_fields(empty.rejected().schema, row_schema)
        return Outputs(
            to_rows(tables.scored, "ScoredRows", scored),
            to_rows(tables[_REJECTED], "RejectedRows", rejected),
        )

    def _sources(self) -> Sequence[Source]:
        if not isinstance(self._reference, str | os.PathLike):
            return (table_source("The reference", self._reference),)
        paths = [absolute(os.fspath(self._reference))]
        return open_reference(list_files(paths, required=True, is_output=is_output), self._settings)


def _fit(sources: Sequence[Source], roles: Roles, settings: FileSettings) -> tuple[Fitted, None]:
    return Fitted([fit_reference(sources, roles, settings)[0]]), None


class _ScoreTable(beam.DoFn):
    def __init__(self, settings: FileSettings) -> None:
        self._scorer = PerProcess(
            lambda fitted: Scorer(fitted.references[0], settings, observes=False)
        )

    def process(self, table: Any, header: Header, *views: Iterable[Chunk]) -> Iterator[Any]:
        table = pa.table(table) if isinstance(table, pa.RecordBatch) else table
        scored = self._scorer.get(header, views).score_source(table_source("The input", table))
        if scored.predictions.num_rows:
            yield scored.predictions
        if scored.rejected.num_rows:
            yield beam.pvalue.TaggedOutput(_REJECTED, scored.rejected)


def _row_fields(fields: Iterable[pa.Field], given: pa.Schema) -> pa.Schema:
    """Without the origin, and untyped where the field that they copy is."""
    untyped = {fold(field.name) for field in given if pa.types.is_null(field.type)}
    return pa.schema(
        field.with_type(pa.null()) if fold(field.name) in untyped else field
        for field in fields
        if field.name not in ORIGIN.names
    )
