"""Fitting as Beam transforms. Only descriptions of work and of its results travel between steps.

groups of files -> splits -> count -> add up -> draft encoder ==+
                      |                                         v
                      +--------------------------------------> encode -> survey ==+
                                                                           |      v
                                                                         tasks -> build -> model
"""

from collections.abc import Sequence
from functools import partial

import apache_beam as beam
from apache_beam.pvalue import AsSingleton

from knnscore.encoding.inference import TableCounts
from knnscore.memory import Memory
from knnscore.readers.source import Source
from knnscore.readers.splits import cut_group, group_files
from knnscore.reference.fit import Fitting
from knnscore.reference.sharding import gather_cells
from knnscore.steps.context import StepContext
from knnscore.steps.fit import FitSteps
from knnscore.transforms.steps import Step, ThreadedStep, add_up
from knnscore_kernels.batches import cores


class CutSplits(beam.PTransform):
    """Gives the splits of some sources, spread over the workers."""

    def __init__(self, sources: Sequence[Source], size: int, context: StepContext) -> None:
        super().__init__()
        self.groups, self._size, self._context = group_files(sources, size), size, context

    def expand(self, pipeline: beam.Pipeline) -> beam.PCollection:
        groups, cut = self.groups, partial(cut_group, size=self._size)
        if len(groups) == 1:
            # `Create` would compress a table in memory into the pipeline's description twice.
            listed = pipeline | beam.Impulse() | "List" >> beam.Map(lambda _: groups[0])
        else:
            listed = pipeline | "List" >> beam.Create(groups)
        splits = listed | "Cut" >> beam.ParDo(Step(cut, self._context, many=True))
        is_one = len(groups) == 1 and sum(source.size for source in groups[0].files) <= self._size
        return splits if is_one else splits | "Spread" >> beam.Reshuffle()


class SurveyReference(beam.PTransform):
    """Reads and checks the reference. Gives one element: the list of its sides."""

    def __init__(
        self,
        fitting: Fitting,
        sources: Sequence[Source],
        split_size: int,
        context: StepContext,
    ) -> None:
        super().__init__()
        self._cut = CutSplits(fitting.to_read(sources), split_size, context)
        self.steps, self._context = FitSteps(fitting, len(self._cut.groups)), context

    def expand(self, pipeline: beam.Pipeline) -> beam.PCollection:
        steps, context = self.steps, self._context
        at_once = partial(_at_once, steps.fitting.settings.memory)
        splits = pipeline | "CutReference" >> self._cut
        counts = (
            splits
            | "CountValues" >> beam.ParDo(ThreadedStep(steps.count, context, at_once))
            | "AddCounts" >> add_up(TableCounts(), context).without_defaults()
        )
        draft = AsSingleton(
            counts | "DraftEncoder" >> beam.ParDo(Step(steps.fitting.draft, context))
        )
        return (
            splits
            | "EncodeRows" >> beam.ParDo(ThreadedStep(steps.encode, context, at_once), draft)
            | "GatherPieces" >> beam.combiners.ToList().without_defaults()
            | "Survey" >> beam.ParDo(Step(steps.survey, context), draft, AsSingleton(counts))
        )


class BuildShards(beam.PTransform):
    """Takes the one list of sides, and gives the one list of their models.

    A reference that is in files may have its rows dealt out to cells of space first.
    """

    def __init__(self, steps: FitSteps, context: StepContext) -> None:
        super().__init__()
        self._steps, self._context = steps, context

    def expand(self, sides: beam.PCollection) -> beam.PCollection:
        steps, context, every_side = self._steps, self._context, AsSingleton(sides)
        at_once = partial(_at_once, steps.fitting.settings.memory)
        routed = bool(steps.fitting.workspace.folder)
        plan = Step(partial(steps.plan, routed=routed), context, many=True)
        tasks = sides | "PlanShards" >> beam.ParDo(plan)
        if routed:
            tasks = (
                tasks
                | "SpreadRanges" >> beam.Reshuffle()
                | "RouteRows" >> beam.ParDo(ThreadedStep(steps.route, context, at_once), every_side)
                | "GatherRanges" >> beam.combiners.ToList().without_defaults()
                | "GatherCells" >> beam.ParDo(Step(gather_cells, context, many=True))
            )
        return (
            tasks
            | "SpreadShards" >> beam.Reshuffle()
            | "BuildShards" >> beam.ParDo(ThreadedStep(steps.build, context, at_once), every_side)
            | "GatherShards" >> beam.combiners.ToList().without_defaults()
            | "AssembleModel" >> beam.ParDo(Step(steps.assemble, context), every_side)
        )


def _at_once(memory: int | None) -> int:
    return min(cores(), Memory.of(memory).splits_at_once)
