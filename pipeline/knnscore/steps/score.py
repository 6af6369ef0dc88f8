"""Reads, scores and stages one split."""

import threading
import time
import uuid
from dataclasses import replace

from knnscore.metrics.totals import Totals
from knnscore.model.evaluator import Evaluator
from knnscore.model.roles import read_columns
from knnscore.model.scorer import Scorer
from knnscore.publish.formats import part_writer
from knnscore.publish.manifest import PREDICTIONS, REJECTED
from knnscore.publish.stage import Receipt, Stage
from knnscore.steps.order import Order
from knnscore.steps.splits import Split


class Progress:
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


def resume_split(split: Split, order: Order, progress: Progress) -> Receipt | None:
    """The receipt of a split that an earlier attempt has scored already."""
    if receipt := order.stage.earlier_receipt(split.part):
        progress.add(receipt.totals.read)
        return replace(receipt, resumed=1)
    return None


def score_split(
    split: Split, order: Order, scorer: Scorer | Evaluator, progress: Progress
) -> Receipt:
    """Safe to repeat."""
    stage, roles = order.stage, order.roles
    batches = (
        rows
        for file in split.files
        for rows in read_columns(file, roles, roles.of_queries, split.span)
    )
    paths = [f"{kind}/{split.part.name}.{order.job.format}" for kind in (PREDICTIONS, REJECTED)]
    totals = Totals()
    with part_writer(stage.path(paths[0])) as good, part_writer(stage.path(paths[1])) as bad:
        for scored in scorer.score(batches, order.carried):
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
