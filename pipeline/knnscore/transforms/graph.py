"""The commands as Beam transforms.

    reference files -> fit -> chunks ============ side input ============+
                                                                         v
    groups of query files -> cut into splits -> reshuffle -> read, score, stage -> sum -> publish

Only descriptions of work and receipts travel between steps. Rows stay inside the scoring step.
Tuning has searches in place of splits, and their errors in place of receipts.
"""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.transforms.window import GlobalWindows

from knnscore.model.evaluator import Evaluator
from knnscore.model.scorer import Scorer
from knnscore.model.tuning import Search, Trial, run_trials, searches
from knnscore.plan import Plan
from knnscore.process import dedicate
from knnscore.publish.stage import Receipt
from knnscore.steps.broadcast import Chunk, Fitted, Header, fit_and_stage, views_needed
from knnscore.steps.finish import finish_run, finish_tuning
from knnscore.steps.order import Order
from knnscore.steps.score import Progress, resume_split, score_split
from knnscore.steps.splits import Group, Split, cut_group, group_files
from knnscore.transforms.reference import PerProcess, broadcast

_SPLITS_IN_FLIGHT = 2


class RunJob(beam.PTransform):
    """Carries out a plan and publishes the result."""

    def __init__(self, plan: Plan, order: Order) -> None:
        super().__init__()
        self._plan = plan
        self._order = order

    def expand(self, pipeline: beam.Pipeline) -> beam.PCollection:
        plan, job = self._plan, self._order.job
        copies = job.folds or 1 if job.command == "evaluate" else 1
        side_inputs, reference_receipt = broadcast(
            pipeline | "ListReference" >> beam.Create([plan.reference]),
            partial(fit_and_stage, order=self._order),
            views_needed(plan.reference * copies, plan.sampled.survey.width),
        )
        branch = self._tune if job.command == "tune" else self._score
        return branch(pipeline, side_inputs, reference_receipt)

    def _score(
        self, pipeline: beam.Pipeline, side_inputs: list[Any], reference_receipt: beam.PCollection
    ) -> beam.PCollection:
        plan, order = self._plan, self._order
        groups = group_files(plan.queries, order.job.split_size)
        receipts = (
            pipeline
            | "ListQueries" >> beam.Create(groups)
            | "CutSplits" >> beam.FlatMap(_cut, order)
            | "SpreadSplits" >> beam.Reshuffle()
            | "ScoreSplits" >> beam.ParDo(_ScoreSplit(order), *side_inputs)
        )
        return (
            (receipts, reference_receipt)
            | "GatherReceipts" >> beam.Flatten()
            | "SumReceipts" >> beam.CombineGlobally(_sum)
            | "Publish" >> beam.Map(finish_run, side_inputs[0], order, plan.inputs, len(groups))
        )

    def _tune(
        self, pipeline: beam.Pipeline, side_inputs: list[Any], reference_receipt: beam.PCollection
    ) -> beam.PCollection:
        plan, order = self._plan, self._order
        receipt = beam.pvalue.AsSingleton(reference_receipt)
        return (
            pipeline
            | "ListSearches" >> beam.Create(searches(order.job, plan.sampled.survey))
            | "TrySettings" >> beam.ParDo(_TrySettings(order), *side_inputs)
            | "GatherTrials" >> beam.combiners.ToList()
            | "Publish" >> beam.Map(finish_tuning, receipt, side_inputs[0], order, plan.inputs)
        )


def _cut(group: Group, order: Order) -> list[Split]:
    with order.carried_out():
        return cut_group(group, order.job.split_size)


class _Step(beam.DoFn):
    def __init__(self, order: Order) -> None:
        self._order = order

    def setup(self) -> None:
        if os.getpid() != self._order.driver:
            dedicate()
        self._progress = Progress(self._order.stage)


class _ScoreSplit(_Step):
    """Starts each split before the last has ended, so no core waits while a part is closed."""

    def __init__(self, order: Order) -> None:
        super().__init__(order)
        self._scorer = PerProcess(partial(Fitted.scorer, settings=order.job))

    def start_bundle(self) -> None:
        self._pool = ThreadPoolExecutor(_SPLITS_IN_FLIGHT)
        self._running: deque[Future[Receipt]] = deque()

    def process(self, split: Split, header: Header, *views: Iterable[Chunk]) -> Iterator[Receipt]:
        with self._ending_together():
            with self._order.carried_out():
                earlier = resume_split(split, self._order, self._progress)
                if not earlier:
                    # Side inputs can be read only from Beam's own thread.
                    scorer = self._scorer.get(header, views)
                    self._running.append(self._pool.submit(self._score, split, scorer))
            receipts = [earlier] if earlier else self._wait(leave=_SPLITS_IN_FLIGHT - 1)
        yield from map(_counted, receipts)

    def finish_bundle(self) -> Iterator[Any]:
        with self._pool:
            receipts = self._wait(leave=0)
        yield from map(GlobalWindows.windowed_value, map(_counted, receipts))

    def _score(self, split: Split, scorer: Scorer | Evaluator) -> Receipt:
        with self._order.carried_out():
            return score_split(split, self._order, scorer, self._progress)

    def _wait(self, leave: int) -> list[Receipt]:
        return [self._running.popleft().result() for _ in range(len(self._running) - leave)]

    @contextmanager
    def _ending_together(self) -> Iterator[None]:
        """A failed bundle leaves no thread behind that still writes."""
        try:
            yield
        except BaseException:
            self._pool.shutdown()
            raise


def _counted(receipt: Receipt) -> Receipt:
    totals = receipt.totals
    counts = {"read": totals.read, "scored": totals.scored, "rejected": totals.rejects.count}
    # For the runner's own display only: a runner may count a retried split twice.
    for name, count in counts.items():
        Metrics.counter("knnscore", f"rows_{name}").inc(count)
    return receipt


class _TrySettings(_Step):
    def __init__(self, order: Order) -> None:
        super().__init__(order)
        self._fitted: PerProcess[Fitted] = PerProcess(lambda fitted: fitted)

    def process(self, search: Search, header: Header, *views: Iterable[Chunk]) -> list[Trial]:
        job = self._order.job
        with self._order.carried_out():
            (whole,) = self._fitted.get(header, views).references
            assert header.folds is not None
            trials = list(run_trials(search, whole, header.folds, job))
            self._progress.add(round(whole.fit.rows * (job.holdout or 1 / (job.folds or 1))))
        return trials


def _sum(receipts: Iterable[Receipt]) -> Receipt:
    return sum(receipts, Receipt())
