"""The commands as Beam transforms.

    reference files -> fit -> model  (or a saved model)  ======= side input =======+
                                                                                   v
    groups of query files -> cut into splits -> reshuffle -> read, score, stage -> sum -> publish

Only descriptions of work and receipts travel between steps. Rows stay inside the scoring step.
Tuning has searches in place of splits, and their figures in place of receipts.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsSingleton

from knnscore.job import FitJob, ScoringJob, TuneJob
from knnscore.plan import Plan
from knnscore.publish.stage import Receipt
from knnscore.readers.source import one_of_each_schema
from knnscore.readers.splits import Split
from knnscore.reference.fit import Fitting
from knnscore.reference.survey import Survey
from knnscore.scorer import Scorer
from knnscore.steps.context import RunContext
from knnscore.steps.finish import finish_fit, finish_run, finish_tuning
from knnscore.steps.score import Broadcast, ProgressReporter, prepare, resume_split, score_split
from knnscore.storage.workspace import Workspace
from knnscore.transforms.fit import BuildShards, CutSplits, SurveyReference
from knnscore.transforms.steps import PerProcess, Step, ThreadedStep, add_up
from knnscore.validation.evaluator import Evaluator
from knnscore.validation.tuning import Search, Trial, held_out_count, run_trials, searches

# Each split starts before the last has ended, so no core waits while a part is closed.
_SPLITS_IN_FLIGHT = 2


class RunPlan(beam.PTransform):
    """Carries out a plan and publishes the result."""

    def __init__(self, plan: Plan, context: RunContext) -> None:
        super().__init__()
        self._plan, self._context = plan, context

    def expand(self, pipeline: beam.Pipeline) -> beam.PCollection:
        plan, context, job = self._plan, self._context, self._context.job
        if plan.fitting is None:
            assert isinstance(job, ScoringJob)
            return self._score(pipeline | "LoadModel" >> beam.Create([[plan.model]]), (), job)
        fitting = replace(plan.fitting, workspace=self._workspace())
        survey = SurveyReference(fitting, plan.reference, job.split_size, context)
        sides = pipeline | survey
        if isinstance(job, TuneJob):
            return self._tune(sides, fitting, job)
        models = sides | BuildShards(survey.steps, context)
        if isinstance(job, ScoringJob):
            return self._score(models, AsSingleton(sides), job)
        return models | "Publish" >> beam.Map(
            finish_fit, AsSingleton(sides), fitting, context, plan.inputs
        )

    def _workspace(self) -> Workspace:
        stage = self._context.stage
        if isinstance(self._context.job, FitJob):
            return Workspace(stage.folder)  # The shards are what it publishes.
        return Workspace("" if self._plan.has_small_reference else stage.path("model"))

    def _score(self, models: beam.PCollection, sides: object, job: ScoringJob) -> beam.PCollection:
        plan, context = self._plan, self._context
        get_ready = partial(prepare, job=job, headers=one_of_each_schema(plan.queries))
        broadcast = AsSingleton(
            models | "PrepareModel" >> beam.ParDo(Step(get_ready, context), sides)
        )
        cut = CutSplits(plan.queries, job.split_size, context)
        score = ThreadedStep(_ScoreSplit(job, context), context, lambda: _SPLITS_IN_FLIGHT)
        return (
            models.pipeline
            | "CutQueries" >> cut
            | "ScoreSplits" >> beam.ParDo(score, broadcast)
            | "CountRows" >> beam.Map(_counted)
            | "SumReceipts" >> add_up(Receipt(), context)
            | "Publish"
            >> beam.Map(finish_run, broadcast, job, context, plan.inputs, len(cut.groups))
        )

    def _tune(self, sides: beam.PCollection, fitting: Fitting, job: TuneJob) -> beam.PCollection:
        context, whole = self._context, AsSingleton(sides)
        list_searches = Step(lambda sides: searches(job, sides[0].encoder), context, many=True)
        return (
            sides
            | "ListSearches" >> beam.ParDo(list_searches)
            | "SpreadSearches" >> beam.Reshuffle()
            | "TrySettings"
            >> beam.ParDo(Step(_TrySettings(fitting, job, context), context, many=True), whole)
            | "GatherTrials" >> beam.combiners.ToList()
            | "Publish" >> beam.Map(finish_tuning, whole, job, context, self._plan.inputs)
        )


class _ScoreSplit:
    def __init__(self, job: ScoringJob, context: RunContext) -> None:
        self._job, self._context = job, context
        self._scorer: PerProcess[Scorer | Evaluator] = PerProcess()
        self._progress: PerProcess[ProgressReporter] = PerProcess()

    def __call__(self, split: Split, broadcast: Broadcast) -> Receipt:
        progress = self._progress.get(partial(ProgressReporter, self._context.stage))
        if earlier := resume_split(split, self._context, progress):
            return earlier
        scorer = self._scorer.get(partial(broadcast.scorer, self._job))
        return score_split(split, self._context, scorer, broadcast.carried, progress)


class _TrySettings:
    def __init__(self, fitting: Fitting, job: TuneJob, context: RunContext) -> None:
        self._fitting, self._job, self._stage = fitting, job, context.stage

    def __call__(self, search: Search, sides: Sequence[Survey]) -> list[Trial]:
        trials = run_trials(search, sides[0], self._fitting, self._job)
        ProgressReporter(self._stage).add(held_out_count(sides[0], self._job))
        return trials


def _counted(receipt: Receipt) -> Receipt:
    totals = receipt.totals
    counts = {"read": totals.read, "scored": totals.scored, "rejected": totals.rejects.count}
    # For the runner's own display only: a runner may count a retried split twice.
    for name, count in counts.items():
        Metrics.counter("knnscore", f"rows_{name}").inc(count)
    return receipt
