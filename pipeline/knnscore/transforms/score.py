"""`Score`: knnscore as one step of a user's own Beam pipeline."""

import atexit
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.options.pipeline_options import GoogleCloudOptions, S3Options
from apache_beam.typehints.decorators import IOTypeHints

from knnscore.encoding.validator import ORIGIN
from knnscore.inputs import open_reference
from knnscore.job import FileSettings
from knnscore.job.loading import absolute
from knnscore.job.saved import with_saved
from knnscore.plan import Sample, encoded_bytes, sample_reference, settle_doubt
from knnscore.publish.folder import is_output
from knnscore.queries import QueryBatch, carried_columns, no_rows, query_roles
from knnscore.readers.frames import table_source
from knnscore.readers.listing import list_files
from knnscore.readers.names import fold
from knnscore.readers.source import Source, TableSource
from knnscore.reference.fit import Fitting
from knnscore.reference.fitted import FittedModel
from knnscore.reference.folder import is_model, load_model
from knnscore.scorer import Scorer, added_schema, check_settings
from knnscore.steps.context import StepContext
from knnscore.steps.score import open_scorer
from knnscore.storage.options import store_options
from knnscore.storage.workspace import Workspace
from knnscore.targets import Target, target_for
from knnscore.transforms.fit import BuildShards, SurveyReference
from knnscore.transforms.rows import arrow_schema, has_schema, to_rows, to_tables
from knnscore.transforms.steps import PerProcess, Step
from knnscore.validation.calibration import calibrated

_REJECTED = "rejected"
_SPLIT_BYTES = 32 << 20
# A side input of more than this would come near what runners can send.
_MOST_BYTES_IN_MEMORY = 512 << 20


class Outputs(NamedTuple):
    scored: beam.PCollection
    rejected: beam.PCollection


class Score(beam.PTransform):
    """Scores a PCollection of Arrow tables, or of rows with a schema, against a reference.

    Both outputs, `scored` and `rejected`, hold what came in: tables, or rows with a schema. Rows
    have no position, so they come out without `source_row`. Paths in S3 are reached with the
    pipeline's own `s3_*` options.

    Args:
        reference: A model folder, a path to reference files, a DataFrame or an Arrow table.
        **settings: The job file's keys. With a model, only those of the search and the vote.

    Raises:
        JobError: When it is applied, if the settings do not suit the reference or the rows.
    """

    def __init__(self, reference: Any, **settings: Any) -> None:
        super().__init__()
        is_path = isinstance(reference, str | os.PathLike)
        self._reference = absolute(os.fspath(reference)) if is_path else reference
        self._options = settings
        if not is_path:
            FileSettings.parse(settings)

    def default_type_hints(self) -> IOTypeHints:
        """Beam would otherwise take `Outputs` for an element type, and warn."""
        return IOTypeHints.empty()

    def expand(self, queries: beam.PCollection) -> Outputs:
        s3 = queries.pipeline.options.view_as(S3Options)
        context = StepContext(store_options({name: getattr(s3, name) for name in dir(s3)}))
        with context.working():
            is_saved = isinstance(self._reference, str) and is_model(self._reference)
            models, target = self._load(queries) if is_saved else self._fit(queries, context)
        settings, roles = target.settings, query_roles(target.encoder.roles, target.settings)
        check_settings(target)
        model = models | "PrepareModel" >> beam.ParDo(
            Step(lambda one: calibrated(one[0], settings).for_sending(), context)
        )
        row_schema = arrow_schema(queries, roles.of_queries)
        if row_schema is not None:
            queries = to_tables(queries, row_schema)
        tables = queries | "ScoreTables" >> beam.ParDo(
            _ScoreTable(settings, context), beam.pvalue.AsSingleton(model)
        ).with_outputs(_REJECTED, main="scored")
        if row_schema is None:
            return Outputs(tables.scored, tables[_REJECTED])
        carried = carried_columns([TableSource("The input", row_schema.empty_table())], target)
        check_settings(target, carried)
        empty = QueryBatch(no_rows(roles, carried), target, carried)
        scored = _row_fields([*empty.copied.schema, *added_schema(target)], row_schema)
        rejected = _row_fields(empty.rejected().schema, row_schema)
        return Outputs(
            to_rows(tables.scored, "ScoredRows", scored),
            to_rows(tables[_REJECTED], "RejectedRows", rejected),
        )

    def _load(self, queries: beam.PCollection) -> tuple[beam.PCollection, Target]:
        model = load_model(self._reference)
        settings = FileSettings.parse(with_saved(self._options, model.saved_settings, FileSettings))
        model = model.for_queries_with(settings.id)
        models = queries.pipeline | "LoadModel" >> beam.Create([[model]])
        return models, target_for(model.encoder, model.profile, settings)

    def _fit(
        self, queries: beam.PCollection, context: StepContext
    ) -> tuple[beam.PCollection, Target]:
        settings = FileSettings.parse(self._options)
        sources = self._sources(settings)
        fitting = Fitting.of(sources, settings)
        sample = sample_reference(fitting, sources)
        # A sample may lack some classes, and with probabilities each has a field in the rows.
        if sample.is_doubtful or (settings.probabilities and has_schema(queries)):
            whole = settle_doubt(fitting, sources)
            sample = Sample(whole.encoder, whole.profile)
        if encoded_bytes(sources, sample.encoder) > _MOST_BYTES_IN_MEMORY:
            fitting = replace(fitting, workspace=_workspace(queries.pipeline))
        survey = SurveyReference(fitting, sources, _SPLIT_BYTES, context)
        models = queries.pipeline | survey | BuildShards(survey.steps, context)
        return models, target_for(sample.encoder, sample.profile, settings)

    def _sources(self, settings: FileSettings) -> Sequence[Source]:
        if not isinstance(self._reference, str):
            return (table_source("The reference", self._reference),)
        return open_reference(
            list_files([self._reference], required=True, is_output=is_output), settings
        )


def _workspace(pipeline: beam.Pipeline) -> Workspace:
    """Under the pipeline's `temp_location`, or else in a folder that ends with the process."""
    if location := pipeline.options.view_as(GoogleCloudOptions).temp_location:
        return Workspace(absolute(f"{location}/knnscore-{uuid.uuid4().hex}"))
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(), ignore_errors=True)
    return Workspace(folder)


class _ScoreTable(beam.DoFn):
    def __init__(self, settings: Any, context: StepContext) -> None:
        self._context = context
        self._open = partial(open_scorer, settings=settings, observes=False)
        self._scorer: PerProcess[Scorer] = PerProcess()

    def process(self, table: Any, model: FittedModel) -> Iterator[Any]:
        table = pa.table(table) if isinstance(table, pa.RecordBatch) else table
        with self._context.working():
            scorer = self._scorer.get(partial(self._open, model))
            scored = scorer.score_source(table_source("The input", table))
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
