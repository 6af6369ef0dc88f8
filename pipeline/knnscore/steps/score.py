"""Gets a model ready for a job's queries, and then reads, scores and stages one split at a time."""

import logging
import threading
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from knnscore.errors import counted
from knnscore.job import EvaluateJob, ScoringJob, Settings
from knnscore.metrics.totals import Totals
from knnscore.plan import check_job
from knnscore.publish.formats import part_writer
from knnscore.publish.manifest import PREDICTIONS, REJECTED
from knnscore.publish.stage import Receipt, Stage
from knnscore.readers.source import Source
from knnscore.readers.splits import Split
from knnscore.reference.fitted import FittedModel, Reference
from knnscore.reference.survey import Survey
from knnscore.schema import NEIGHBOR_IDS
from knnscore.scorer import Scorer
from knnscore.steps.context import RunContext
from knnscore.storage.workspace import Kept
from knnscore.targets import target_for
from knnscore.validation.calibration import calibrated
from knnscore.validation.evaluator import Evaluator
from knnscore.validation.folds import fold_count

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Broadcast:
    """The side input: a run's one model or, when a table is evaluated in `folds`, each fold's.

    `carried` types the columns that the output takes from the queries.
    """

    models: tuple[FittedModel, ...]
    carried: pa.Schema
    folds: Kept | None = None

    def scorer(self, job: ScoringJob) -> Scorer | Evaluator:
        scorers = [open_scorer(model, job) for model in self.models]
        if self.folds and isinstance(job, EvaluateJob):
            return Evaluator(
                scorers, self.folds.arrays()["of_position"], in_turn=not fold_count(job)
            )
        return scorers[0]


def open_scorer(model: FittedModel, settings: Settings, *, observes: bool = True) -> Scorer:
    rows, shards = counted(model.profile.rows, "reference row"), counted(len(model.shards), "shard")
    _log.info("Opening %s in %s", rows, shards)
    target = target_for(model.encoder, model.profile, settings)
    return Scorer(Reference.open(model), target, observes=observes)


def prepare(
    models: Sequence[FittedModel],
    sides: Sequence[Survey],
    job: ScoringJob,
    headers: Sequence[Source],
) -> Broadcast:
    """`headers` are query sources, one for each schema. A saved model has no `sides`."""
    carried = check_job(job, models[0].encoder, models[0].profile, headers)
    ready = (calibrated(model, job).for_sending(len(models)) for model in models)
    return Broadcast(tuple(ready), carried, sides[0].folds if sides else None)


class ProgressReporter:
    """One worker's running count of rows, which it leaves in the stage for the driver to show."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._worker = uuid.uuid4().hex
        self._rows = 0
        self._due = 0.0
        self._lock = threading.Lock()

    def add(self, rows: int) -> None:
        with self._lock:
            self._rows += rows
            if time.monotonic() >= self._due:
                self._stage.report_progress(self._worker, self._rows)
                self._due = time.monotonic() + self._stage.progress_seconds


def resume_split(split: Split, context: RunContext, progress: ProgressReporter) -> Receipt | None:
    """The receipt of a split that an earlier attempt has scored already."""
    if receipt := context.stage.earlier_receipt(split.part):
        progress.add(receipt.totals.read)
        return replace(receipt, resumed=1)
    return None


def score_split(
    split: Split,
    context: RunContext,
    scorer: Scorer | Evaluator,
    carried: pa.Schema,
    progress: ProgressReporter,
) -> Receipt:
    """Safe to repeat."""
    stage, job = context.stage, context.job
    batches = (rows for file in split.files for rows in scorer.read(file, split.span))
    paths = [f"{kind}/{split.part.name}.{job.format}" for kind in (PREDICTIONS, REJECTED)]
    totals, ids = Totals(), (job.id, NEIGHBOR_IDS)
    with (
        part_writer(stage.path(paths[0]), ids) as good,
        part_writer(stage.path(paths[1]), ids) as bad,
    ):
        for scored in scorer.score(batches, carried):
            good.write(scored.predictions)
            # The first part is there even when empty, so that readers always find a schema.
            if scored.rejected.num_rows or split.part.is_first:
                bad.write(scored.rejected)
            totals += scored.totals
            progress.add(scored.totals.read)
    written = zip(paths, (good, bad), strict=True)
    files = tuple(stage.describe(path, writer.rows) for path, writer in written if writer.started)
    receipt = Receipt((split.part,), files, totals, good.escaped + bad.escaped)
    stage.keep_receipt(split.part, receipt)
    return receipt
