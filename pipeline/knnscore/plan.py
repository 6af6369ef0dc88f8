"""All that can be found out, and refused, before launch: from listings, headers and a sample."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa

from knnscore import limits
from knnscore.errors import DataError, KnnscoreError
from knnscore.inputs import open_queries, open_reference
from knnscore.job import Job, Settings
from knnscore.metrics.gates import Gate
from knnscore.metrics.regression import Coverage
from knnscore.metrics.rejects import Rejects
from knnscore.metrics.totals import Totals
from knnscore.model.queries import Queries, carried_columns
from knnscore.model.reference import Fit, Reference, fit_reference
from knnscore.model.roles import assign_roles, read_columns
from knnscore.model.scorer import check_output_names
from knnscore.model.summary import query_metrics
from knnscore.model.tuning import searches
from knnscore.publish.manifest import Inputs
from knnscore.readers.files import InputFile
from knnscore.readers.source import Source, Span
from knnscore.schema import Roles, Rows

_SAMPLE_FILES = 4


@dataclass(frozen=True)
class Plan:
    """A job that has passed its checks. `sampled` is fitted on the start of the reference only."""

    job: Job
    inputs: Inputs
    reference: tuple[InputFile, ...]
    queries: tuple[InputFile, ...]
    carried: pa.Schema
    sampled: Fit

    @property
    def expected_rows(self) -> int:
        """About how many rows will be scored."""
        rounds = (
            len(searches(self.job, self.sampled.survey)) / (self.job.folds or 1)
            if self.job.command == "tune"
            else 1
        )
        return round(
            sum(file.estimated_rows for file in self.queries) * (self.job.holdout or 1) * rounds
        )

    @property
    def blank_files(self) -> list[str]:
        """The input files that hold nothing, not even a header."""
        read = {file.name for file in (*self.reference, *self.queries)}
        stamps = (*self.inputs.reference, *self.inputs.queries)
        return [stamp.path for stamp in stamps if stamp.path not in read]


def make_plan(job: Job, inputs: Inputs, *, runs_here: bool) -> Plan:
    """Raises JobError or DataError for any fault that headers and a sample can show."""
    reference = open_reference(inputs.reference, job)
    roles = assign_roles(reference, job)
    if runs_here:
        known_rows = sum(file.estimated_rows for file in reference if file.is_counted)
        limits.check_reference_fits(known_rows, len(roles.features), limits.memory_limit())
    queries = open_queries(inputs.queries, roles, job) if job.command == "run" else reference
    sampled = fit_sample(reference, roles, job).fit
    carried = carried_columns(queries, sampled)
    check_output_names(sampled, job, carried)
    if job.require:
        blank = query_metrics(sampled, Totals(coverage=Coverage(width=job.interval)))
        for text in job.require:
            Gate.parse(text).check_known(
                blank | ({} if job.command == "run" else {"duplicate_share": None})
            )
    if not job.allow_empty and not any(file.estimated_rows for file in queries):
        raise no_query_rows(job)
    return Plan(job, inputs, reference, queries, carried, sampled)


def no_query_rows(job: Job) -> DataError:
    return DataError(
        f"There are no query rows in {', '.join(job.queries)}\n"
        "If a night without any is normal, add --allow-empty."
    )


def sample_queries(plan: Plan) -> tuple[int, Rejects]:
    """Screens the start of some query files: how many rows that was, and the bad ones."""
    roles = plan.sampled.roles
    read, rejects = 0, Rejects()
    for source in _starts(plan.queries):
        for rows in read_columns(source, roles, roles.of_queries):
            read += len(rows)
            rejects += Rejects.of(Queries(rows, plan.sampled, plan.job, plan.carried).rejected())
    return read, rejects


def fit_sample(reference: Sequence[Source], roles: Roles, settings: Settings) -> Reference:
    """Fits on the start of the reference. Raises only what fitting all of it would."""
    # Columns are judged by the whole reference, so a doubtful sample cannot refuse it.
    with suppress(KnnscoreError):
        return fit_reference(_starts(reference), roles, settings)[0]
    return fit_reference(reference, roles, settings)[0]


class _Start(Source):
    """The first batch of a source."""

    def __init__(self, source: Source) -> None:
        self.name, self.schema, self._source = source.name, source.schema, source
        self.estimated_rows = 0

    def read(self, columns: Mapping[str, str], span: Span | None = None) -> Iterator[Rows]:
        return islice(self._source.read(columns), 1)


def _starts(sources: Sequence[Source]) -> list[_Start]:
    """The first batch of a few sources, spread evenly over them all."""
    return [_Start(source) for source in sources[:: len(sources) // _SAMPLE_FILES + 1]]
