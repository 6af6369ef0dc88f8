"""The job as a Beam transform.

    reference files -> fit -> chunks ============ side input ============+
                                                                         v
    groups of query files -> cut into splits -> reshuffle -> read, score, stage -> sum -> publish

Only descriptions of work and receipts travel between steps. Rows stay inside the scoring step.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.utils.shared import Shared

from knnscore.errors import counted
from knnscore.model.reference import Fit
from knnscore.model.scorer import Scorer
from knnscore.plan import Plan
from knnscore.publish.stage import Receipt
from knnscore.readers.files import InputFile
from knnscore.steps.broadcast import Chunk, fit_and_stage, from_chunks, to_chunks, views_needed
from knnscore.steps.finish import finish_run
from knnscore.steps.order import Order
from knnscore.steps.score import Progress, score_split
from knnscore.steps.splits import Group, Split, cut_group, group_files

_log = logging.getLogger(__name__)

_RECEIPT = "receipt"


class ScoreFiles(beam.PTransform):
    """Scores a plan's query files and publishes the run."""

    def __init__(self, plan: Plan, order: Order) -> None:
        super().__init__()
        self._plan = plan
        self._order = order

    def expand(self, pipeline: beam.Pipeline) -> beam.PCollection:
        plan, order = self._plan, self._order
        count = views_needed(plan.reference, len(order.roles.features))
        tags = [f"chunks{index}" for index in range(count)]
        fitted = (
            pipeline
            | "ListReference" >> beam.Create([plan.reference])
            | "FitReference"
            >> beam.FlatMap(_fit, order, tags).with_outputs(_RECEIPT, *tags, main="fit")
        )
        fit = beam.pvalue.AsSingleton(fitted.fit)
        views = [beam.pvalue.AsIter(fitted[tag]) for tag in tags]
        groups = group_files(plan.queries, order.job.split_size)
        receipts = (
            pipeline
            | "ListQueries" >> beam.Create(groups)
            | "CutSplits" >> beam.FlatMap(_cut, order)
            | "SpreadSplits" >> beam.Reshuffle()
            | "ScoreSplits" >> beam.ParDo(_ScoreSplit(order), fit, *views)
        )
        return (
            (receipts, fitted[_RECEIPT])
            | "GatherReceipts" >> beam.Flatten()
            | "SumReceipts" >> beam.CombineGlobally(_sum)
            | "Publish" >> beam.Map(finish_run, fit, order, plan.inputs, len(groups))
        )


def _fit(files: Sequence[InputFile], order: Order, tags: Sequence[str]) -> Iterator[Any]:
    with order.carried_out():
        reference, receipt = fit_and_stage(files, order)
    yield reference.fit
    yield beam.pvalue.TaggedOutput(_RECEIPT, receipt)
    for index, chunk in enumerate(to_chunks(reference)):
        yield beam.pvalue.TaggedOutput(tags[index % len(tags)], chunk)


def _cut(group: Group, order: Order) -> list[Split]:
    with order.carried_out():
        return cut_group(group, order.job.split_size)


class _ScoreSplit(beam.DoFn):
    """Builds the index when a split first needs it, once for all the threads of a process."""

    def __init__(self, order: Order) -> None:
        self._order = order
        self._shared = Shared()

    def setup(self) -> None:
        self._progress = Progress(self._order.stage)
        self._scorer: Scorer | None = None

    def process(self, split: Split, fit: Fit, *views: Iterable[Chunk]) -> Iterator[Receipt]:
        def build() -> Scorer:
            _log.info("Indexing %s", counted(fit.rows, "reference row"))
            return Scorer(from_chunks(fit, chain.from_iterable(views)), self._order.job)

        def scorer() -> Scorer:
            # Beam keeps a shared object alive only until another is acquired, so hold it here.
            self._scorer = self._scorer or self._shared.acquire(build, tag=self._order.launch)
            return self._scorer

        with self._order.carried_out():
            receipt = score_split(split, self._order, scorer, self._progress)
        totals = receipt.totals
        counts = {"read": totals.read, "scored": totals.scored, "rejected": totals.rejects.count}
        # For the runner's own display only: a runner may count a retried split twice.
        for name, count in counts.items():
            Metrics.counter("knnscore", f"rows_{name}").inc(count)
        yield receipt


def _sum(receipts: Iterable[Receipt]) -> Receipt:
    return sum(receipts, Receipt())
