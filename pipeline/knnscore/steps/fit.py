"""The steps of a fit as workers take them. What is costly leaves a receipt, and is not repeated."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from knnscore import storage
from knnscore.encoding.encoder import Encoder
from knnscore.encoding.inference import TableCounts
from knnscore.job import EvaluateJob, HeldOutJob
from knnscore.readers.splits import Split, check_complete
from knnscore.reference.fit import Fitting
from knnscore.reference.fitted import FittedModel
from knnscore.reference.indexing import assemble, build, keep_rejected
from knnscore.reference.reading import EncodedSplit, count_split
from knnscore.reference.sharding import Routed, ShardTask, check_tasks, plan_shards, route
from knnscore.reference.survey import Survey, survey_reference
from knnscore.scorer import check_settings
from knnscore.storage.workspace import Kept
from knnscore.targets import target_for
from knnscore.validation.calibration import calibrated
from knnscore.validation.folds import check_enough_remain, training_sides, with_folds

Done = TypeVar("Done")


@dataclass(frozen=True)
class FitSteps:
    """A job that evaluates has one *side* for each fold: the rows that the fold is scored against.

    Any other has one side. `groups` is how many groups of files there are to read.
    """

    fitting: Fitting
    groups: int

    def count(self, split: Split) -> TableCounts:
        if not self.fitting.questions.names:
            return TableCounts()
        return self._once(
            f"counts-{split.part.name}",
            TableCounts,
            lambda: count_split(split, self.fitting.questions),
        )

    def encode(self, split: Split, draft: Encoder) -> tuple[Split, EncodedSplit]:
        return split, self._once(
            f"rows-{split.part.name}",
            EncodedSplit,
            lambda: self.fitting.split_encoder(draft).encode(split),
            lambda encoded: [piece.kept for piece in encoded.pieces],
        )

    def survey(
        self, encoded: Sequence[tuple[Split, EncodedSplit]], draft: Encoder, counts: TableCounts
    ) -> list[Survey]:
        """The sides."""
        check_complete([split.part for split, _ in encoded], self.groups)
        job, survey = self.fitting.settings, survey_reference(self.fitting, draft, counts, encoded)
        check_settings(target_for(survey.encoder, survey.profile, job))
        if isinstance(job, HeldOutJob):
            survey = with_folds(survey, self.fitting, job)
        if isinstance(job, EvaluateJob):
            check_enough_remain(survey, job)
            return training_sides(survey, job, job)
        return [survey]

    def plan(self, sides: Sequence[Survey], *, routed: bool) -> Iterator[ShardTask]:
        for number, side in enumerate(sides):
            yield from plan_shards(self.fitting, side, number, routed=routed)

    def route(self, task: ShardTask, sides: Sequence[Survey]) -> tuple[ShardTask, Routed]:
        if task.cells is None:
            return task, route(task, self.fitting, sides[task.side])
        return task, self._once(
            _receipt_name("cells", task),
            Routed,
            lambda: route(task, self.fitting, sides[task.side]),
            lambda routed: [piece.kept for piece, _ in routed.pieces.values()],
        )

    def build(self, task: ShardTask, sides: Sequence[Survey]) -> tuple[ShardTask, Kept]:
        work = partial(build, task, self.fitting, sides[task.side])
        return task, self._once(_receipt_name("shard", task), Kept, work, lambda kept: [kept])

    def assemble(
        self, built: Sequence[tuple[ShardTask, Kept]], sides: Sequence[Survey]
    ) -> list[FittedModel]:
        """A calibrated model for each side."""
        check_tasks([task for task, _ in built])
        rejected, models = keep_rejected(self.fitting, sides[0]), []
        for number, side in enumerate(sides):
            shards = [kept for task, kept in built if task.side == number]
            model, reference = assemble(self.fitting, side, shards, rejected)
            models.append(calibrated(model, self.fitting.settings, reference))
        return models

    def _once(
        self,
        name: str,
        kind: Any,
        work: Callable[[], Done],
        files_of: Callable[[Done], list[Kept]] = lambda _: [],
    ) -> Done:
        """What an earlier attempt recorded, if its files are unchanged, or what `work` gives."""
        if not (folder := self.fitting.workspace.folder):
            return work()
        path = f"{folder}/receipts/{name}.json"
        if content := storage.read_bytes(path):
            try:
                done: Done = _json(kind).validate_json(content)
            except ValidationError:
                pass
            else:
                if all(kept.is_unchanged() for kept in files_of(done)):
                    return done
        done = work()
        storage.write_bytes(path, _json(kind).dump_json(done))
        return done


def _receipt_name(step: str, task: ShardTask) -> str:
    """Another --memory cuts the shards elsewhere, and an earlier attempt's are then of no use."""
    return f"{step}-{hashlib.sha256(repr(task).encode()).hexdigest()[:24]}"


@cache
def _json(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
