"""The driver: checks a job, holds its output folder, launches the pipeline and waits for it."""

import datetime as dt
import logging
import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from knnscore.errors import DataError, KnnscoreError, counted, listed
from knnscore.job import Job, load_job
from knnscore.plan import Plan, find_inputs, make_plan
from knnscore.publish.failure import explaining_system_errors, recorded_failure, recording_failure
from knnscore.publish.folder import OutputFolder
from knnscore.publish.manifest import fingerprint
from knnscore.steps.order import Order

if TYPE_CHECKING:
    from knnscore.transforms.engine import Engine

_log = logging.getLogger(__name__)

# Given the expected number of rows and a way to read how many are done, shows progress while open.
Watcher = Callable[[int, Callable[[], int]], AbstractContextManager[object]]


@dataclass(frozen=True)
class Outcome:
    """A published run: its folder, its `metrics.json`, and whether it was there before."""

    output: Path
    metrics: dict[str, Any]
    already_done: bool


def run(job_file: str | os.PathLike[str] | None = None, /, **options: Any) -> Outcome:
    """Runs a job to its end. Keywords are job-file keys, or Beam's options, and override the file.

    Raises JobError for an invalid job, DataError for unusable input, and KnnscoreError for any
    other expected failure. A run that raises has published nothing.
    """
    job, beam_keys = load_job(None if job_file is None else os.fspath(job_file), options)
    return execute(job, engine_for(beam_keys, ()))


def engine_for(keys: Mapping[str, Any], flags: Sequence[str]) -> "Engine | None":
    """Checks Beam's options. Without any there is nothing to check, and Beam is not loaded."""
    if not keys and not flags:
        return None
    from knnscore.transforms.engine import Engine

    return Engine(keys, flags)


def execute(
    job: Job, engine: "Engine | None", watch: Watcher = lambda *_: nullcontext()
) -> Outcome:
    folder = OutputFolder(job.output)
    with explaining_system_errors():
        inputs = find_inputs(job)
        identity = fingerprint(job, inputs)
        if folder.holds(identity) and not folder.has_work():
            return Outcome(Path(folder.path), folder.metrics(), already_done=True)
        with folder.claim():
            done = folder.holds(identity)
            if not done:
                folder.check_usable(identity, overwrite=job.overwrite)
                folder.finish_interrupted()
            if not folder.holds(identity):
                with recording_failure(folder, DataError):
                    plan = make_plan(job, inputs)
                _launch(plan, identity, engine, watch)
            folder.clear_work()
            return Outcome(Path(folder.path), folder.metrics(), already_done=done)


def _launch(plan: Plan, identity: str, engine: "Engine | None", watch: Watcher) -> None:
    from knnscore.transforms.engine import Engine
    from knnscore.transforms.graph import ScoreFiles

    engine = engine or Engine({}, ())
    order = Order(
        plan.job,
        plan.sampled.roles,
        plan.carried,
        identity,
        launch=uuid.uuid4().hex,
        started=dt.datetime.now(dt.UTC).isoformat(timespec="seconds"),
        runner=engine.describe(),
    )
    if plan.blank_files:
        _log.warning("Passing over empty files: %s", listed(plan.blank_files, 3))
    _log.info(
        "Scoring %s against %s with %s, on %s",
        counted(len(plan.queries), "query file"),
        counted(len(plan.reference), "reference file"),
        counted(len(order.roles.features), "feature"),
        engine.name,
    )
    order.folder.clear_work(keep=order.stage)
    order.stage.reset_progress()
    try:
        with watch(sum(file.estimated_rows for file in plan.queries), order.stage.progress):
            engine.run(ScoreFiles(plan, order))
    except Exception as error:
        raise (recorded_failure(order.folder) or _cause(error)) from None
    # A runner can report success for a cancelled job, so only the manifest proves it.
    if not order.folder.holds(identity):
        raise recorded_failure(order.folder) or KnnscoreError(
            f"{engine.name} ended without publishing the run. See its logs."
        )


def _cause(error: BaseException) -> BaseException:
    """The failure as the step raised it, before Beam added the step's name to its message."""
    inner = error.__context__
    return (
        inner
        if isinstance(error, KnnscoreError) and type(inner) is type(error) and inner
        else error
    )
