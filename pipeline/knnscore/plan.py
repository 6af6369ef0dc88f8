"""All that can be found out, and refused, before launch: from listings, headers and a sample."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import islice

import pyarrow as pa

from knnscore.encoding.encoder import Encoder
from knnscore.encoding.inference import TableCounts
from knnscore.errors import DataError, KnnscoreError
from knnscore.inputs import open_queries, open_reference
from knnscore.job import EvaluateJob, HeldOutJob, Job, RunJob, ScoringJob, TuneJob
from knnscore.memory import Memory
from knnscore.metrics.gates import Gate
from knnscore.metrics.rejects import Rejects
from knnscore.metrics.totals import Totals
from knnscore.publish.manifest import Inputs
from knnscore.queries import QueryBatch, carried_columns, query_roles, require_columns
from knnscore.readers.source import Source, Span
from knnscore.reference import checks
from knnscore.reference.fit import Fitting
from knnscore.reference.fitted import FittedModel
from knnscore.reference.in_process import read_here
from knnscore.reference.profile import Profile
from knnscore.reference.survey import Survey, look_at, survey_reference
from knnscore.schema import Roles, Rows
from knnscore.scorer import check_settings
from knnscore.storage.workspace import Workspace
from knnscore.summary import query_metrics
from knnscore.targets import target_for
from knnscore.validation.tuning import objective, searches

_SAMPLE_FILES = 4
# Up to this size, what a fit makes travels through the pipeline, and needs no files.
_SMALL_REFERENCE_BYTES = 4 << 20


@dataclass(frozen=True)
class Sample:
    """What the start of a reference shows. If it `is_doubtful`, only the whole can judge it."""

    encoder: Encoder
    profile: Profile
    is_doubtful: bool = False


@dataclass(frozen=True)
class Plan:
    """A job that has passed its checks. It has a `fitting`, or else scores from a saved `model`."""

    job: Job
    inputs: Inputs
    reference: tuple[Source, ...]
    queries: tuple[Source, ...]
    fitting: Fitting | None
    model: FittedModel | None
    sample: Sample

    @property
    def expected_rows(self) -> int:
        """About how many rows will be scored."""
        rows: float = sum(file.estimated_rows for file in self.queries)
        if isinstance(self.job, HeldOutJob):
            rows *= self.job.holdout or 1
        if isinstance(self.job, TuneJob):
            rows *= len(searches(self.job, self.sample.encoder))
        return round(rows)

    @property
    def blank_files(self) -> list[str]:
        """The input files that hold nothing, not even a header."""
        read = {file.name for file in (*self.reference, *self.queries)}
        stamps = (*self.inputs.reference, *self.inputs.queries)
        return [stamp.path for stamp in stamps if stamp.path not in read]

    @property
    def has_small_reference(self) -> bool:
        copies = self.job.folds or 1 if isinstance(self.job, EvaluateJob) else 1
        return copies * encoded_bytes(self.reference, self.sample.encoder) <= _SMALL_REFERENCE_BYTES


def encoded_bytes(reference: Sequence[Source], encoder: Encoder) -> int:
    """About what a reference takes once it is read."""
    rows = sum(source.estimated_rows for source in reference)
    return max(rows * 8 * (encoder.width + 4), sum(source.size for source in reference))


def make_plan(job: Job, inputs: Inputs, model: FittedModel | None) -> Plan:
    """Raises JobError or DataError for any fault that headers and a sample can show."""
    if job.memory:
        Memory.of(job.memory)
    reference, fitting = tuple[Source, ...](), None
    if model and isinstance(job, RunJob):
        model = model.for_queries_with(job.id)
        if job.k > model.profile.rows:
            raise checks.too_few_rows(job.k, model.profile.rows)
        roles = model.encoder.roles
    else:
        reference = open_reference(inputs.reference, job)
        versions = {file.path: repr(asdict(file) | {"path": ""}) for file in inputs.reference}
        fitting, model = Fitting.of(reference, job, versions, model), None
        roles = fitting.questions.roles
    queries = _open_queries(job, inputs, reference, roles)
    if fitting:
        sample = sample_reference(fitting, reference)
    else:
        assert model
        sample = Sample(model.encoder, model.profile)
    if sample.is_doubtful:
        require_columns(queries, query_roles(roles, job))
    else:
        check_job(job, sample.encoder, sample.profile, queries)
    if isinstance(job, RunJob) and not (
        job.allow_empty or any(one.estimated_rows for one in queries)
    ):
        raise no_query_rows(job)
    return Plan(job, inputs, reference, queries, fitting, model, sample)


def _open_queries(
    job: Job, inputs: Inputs, reference: tuple[Source, ...], roles: Roles
) -> tuple[Source, ...]:
    if not isinstance(job, RunJob):
        return reference if isinstance(job, HeldOutJob) else ()
    return open_queries(inputs.queries, query_roles(roles, job), job)


def check_job(job: Job, encoder: Encoder, profile: Profile, queries: Sequence[Source]) -> pa.Schema:
    """Refuses what does not suit a reference like this. Types the columns to be copied."""
    target = target_for(encoder, profile, job)
    carried = carried_columns(queries, target)
    check_settings(target, carried)
    if job.memory:
        Memory.of(job.memory).less(encoder.held_bytes, "This model")
    if isinstance(job, TuneJob):
        objective(job, target)
    if isinstance(job, ScoringJob) and job.require:
        blank = query_metrics(target, Totals())
        blank |= {"duplicate_share": None} if isinstance(job, EvaluateJob) else {}
        for text in job.require:
            Gate.parse(text).check_known(blank)
    return carried


def no_query_rows(job: Job) -> DataError:
    paths = job.input_paths.get("queries", job.reference)
    return DataError(
        f"There are no query rows in {', '.join(paths)}\n"
        "If a night without any is normal, add --allow-empty."
    )


def sample_reference(fitting: Fitting, reference: Sequence[Source]) -> Sample:
    """Surveys the start of the reference. Raises only what a survey of all of it would."""
    if fitting.earlier:
        return Sample(fitting.earlier.model.encoder, fitting.earlier.model.profile)
    starts = _starts(reference)
    try:
        read = read_here(fitting, starts)
        if len(starts) == len(reference) and all(start.is_whole for start in starts):
            survey = survey_reference(*read)
            return Sample(survey.encoder, survey.profile)
        survey, evidence = look_at(*read)
    except KnnscoreError:
        if len(starts) == len(reference) and all(start.is_whole for start in starts):
            raise
        # The rest may settle a date's order, say, or hold the only rows.
        return Sample(fitting.draft(TableCounts()), Profile((), 0, Rejects(), ()), is_doubtful=True)
    if findings := [one for check in checks.CHECKS_OF_HEADERS for one in check(evidence)]:
        raise checks.as_one(findings)
    return Sample(
        survey.encoder, survey.profile, any(any(check(evidence)) for check in checks.CHECKS)
    )


def settle_doubt(fitting: Fitting, reference: Sequence[Source]) -> Survey:
    """Surveys the whole reference here, for a caller that launches nothing."""
    with tempfile.TemporaryDirectory() as scratch:
        return survey_reference(
            *read_here(replace(fitting, workspace=Workspace(scratch)), reference)
        )


def sample_queries(plan: Plan) -> tuple[int, Rejects]:
    """Validates the start of some query files: how many rows that was, and the bad ones."""
    encoder, job = plan.sample.encoder, plan.job
    target = target_for(encoder, plan.sample.profile, job)
    carried, read, rejects = (
        check_job(job, encoder, plan.sample.profile, plan.queries),
        0,
        Rejects(),
    )
    for source in _starts(plan.queries):
        for rows in encoder.read_rows(source, query_roles(encoder.roles, job).of_queries):
            read += len(rows)
            rejects += Rejects.of(QueryBatch(rows, target, carried).rejected())
    return read, rejects


class _Start(Source):
    """The first batch of a source. It `is_whole` unless a reading has found more."""

    def __init__(self, source: Source) -> None:
        self.name, self.schema, self._source = source.name, source.schema, source
        self.estimated_rows, self.size, self.is_whole = 0, 0, True

    def read(self, columns: Mapping[str, str], span: Span | None = None) -> Iterator[Rows]:
        batches = list(islice(self._source.read(columns), 2))
        self.is_whole &= len(batches) < 2
        return iter(batches[:1])


def _starts(sources: Sequence[Source]) -> list[_Start]:
    """The first batch of a few sources, spread evenly over them all."""
    return [_Start(source) for source in sources[:: -(-len(sources) // _SAMPLE_FILES) or 1]]
