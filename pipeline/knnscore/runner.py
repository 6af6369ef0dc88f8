"""The driver: checks a job, holds its output folder, launches the pipeline and waits for it."""

import datetime as dt
import logging
import os
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from knnscore.errors import DataError, KnnscoreError, counted, listed
from knnscore.inputs import find_inputs
from knnscore.job import Job
from knnscore.job.loading import load_job
from knnscore.plan import Plan, make_plan
from knnscore.publish.commit import finish_interrupted
from knnscore.publish.failure import explaining_system_errors, recorded_failure, recording_failure
from knnscore.publish.folder import OutputFolder
from knnscore.publish.manifest import METRICS, fingerprint, parts_key
from knnscore.publish.stage import Stage
from knnscore.steps.order import Order
from knnscore.streams import fill_closed_descriptors
from knnscore.transforms.beam_logs import quiet_beam
from knnscore.transforms.engine import Engine

_log = logging.getLogger(__name__)

# Given the expected number of rows and the stage that workers report to, shows progress while open.
Watcher = Callable[[int, Stage], AbstractContextManager[object]]


@dataclass(frozen=True)
class Outcome:
    """A run's folder, its `metrics.json`, and whether it was there before.

    `metrics` is None if the job was only submitted or built. `job_id` is Dataflow's.
    """

    output: str
    metrics: dict[str, Any] | None
    already_done: bool = False
    job_id: str | None = None


def run(job_file: str | os.PathLike[str] | None = None, /, **options: Any) -> Outcome:
    """Runs a job to its end. Keywords are job-file keys, or Beam's options, and override the file.

    Raises JobError for an invalid job, DataError for unusable input, GateError for a failed gate,
    and KnnscoreError for any other expected failure.
    """
    return _from_python(job_file, options | {"command": options.get("command", "run")})


def evaluate(job_file: str | os.PathLike[str] | None = None, /, **options: Any) -> Outcome:
    """As `run`, but scores the reference's own rows, each without the help of itself."""
    return _from_python(job_file, options | {"command": "evaluate"})


def tune(job_file: str | os.PathLike[str] | None = None, /, **options: Any) -> Outcome:
    """As `evaluate`, but ranks many settings, and writes the best as `best.toml`."""
    return _from_python(job_file, options | {"command": "tune"})


def _from_python(job_file: str | os.PathLike[str] | None, options: dict[str, Any]) -> Outcome:
    job, beam_keys = load_job(None if job_file is None else os.fspath(job_file), options)
    fill_closed_descriptors()
    with quiet_beam():
        return execute(job, Engine(job, beam_keys, ()))


def execute(job: Job, engine: Engine, watch: Watcher = lambda *_: nullcontext()) -> Outcome:
    folder = OutputFolder(job.output)
    with explaining_system_errors():
        inputs = find_inputs(job)
        identity = fingerprint(job, inputs)
        if folder.holds(identity):
            return _already_done(folder, engine)
        folder.check_usable(identity, overwrite=job.overwrite)
        if engine.is_dry_run:
            plan = make_plan(job, inputs, runs_here=False)
            return _launch(plan, _order(plan, identity, engine), engine, watch)
        with folder.claim() as claimed:
            with recording_failure(claimed, DataError):
                plan = make_plan(job, inputs, runs_here=engine.is_local)
            order = _order(plan, identity, engine)
            with claimed.changing() as held:
                held.check_usable(identity, overwrite=job.overwrite)
                finish_interrupted(held)
                is_done = held.holds(identity)
                if not is_done:
                    held.adopt(order.stage, order.launch)
            if not is_done:
                return _launch(plan, order, engine, watch)
        return _already_done(folder, engine)


def _already_done(folder: OutputFolder, engine: Engine) -> Outcome:
    metrics = folder.read_json(METRICS)
    if folder.has_work() and not engine.is_dry_run:
        with folder.claim() as claimed, claimed.changing() as held:
            finish_interrupted(held)
            held.clear_work()
    if engine.is_template:
        from knnscore.transforms.launch import launch

        # A Flex Template's launch counts as failed unless it leaves a job to run.
        launch(engine, None)
    return Outcome(folder.path, metrics, already_done=True)


def _order(plan: Plan, identity: str, engine: Engine) -> Order:
    return Order(
        plan.job,
        plan.sampled.roles,
        plan.carried,
        identity,
        parts_key(plan.job, plan.inputs),
        launch=uuid.uuid4().hex,
        started=dt.datetime.now(dt.UTC).isoformat(timespec="seconds"),
        runner=engine.describe(),
        store_options=engine.store_options,
    )


def _launch(plan: Plan, order: Order, engine: Engine, watch: Watcher) -> Outcome:
    from knnscore.transforms.graph import RunJob
    from knnscore.transforms.launch import launch

    if plan.blank_files:
        _log.warning("Passing over empty files: %s", listed(plan.blank_files, 3))
    _log.info(
        "Scoring %s against %s with %s, on %s",
        counted(len(plan.queries), "query file")
        if plan.job.command == "run"
        else f"its own rows ({plan.job.evaluation})",
        counted(len(plan.reference), "reference file"),
        counted(len(order.roles.features), "feature"),
        engine.name,
    )
    folder, transform = order.folder, RunJob(plan, order)
    if not engine.waits:
        return Outcome(folder.path, None, job_id=launch(engine, transform))
    try:
        with watch(plan.expected_rows, order.stage), ThreadPoolExecutor(1) as meanwhile:
            if engine.is_local:
                # TensorFlow loads while the reference is read. A fault shows on first use.
                meanwhile.submit(import_module, "knnscore_kernels.compiled")
            job_id = launch(engine, transform)
    except KnnscoreError as error:
        raise recorded_failure(folder) or error from error.__cause__
    # A runner can report success for a cancelled job, so only the manifest proves it.
    if not folder.holds(order.fingerprint):
        raise recorded_failure(folder) or KnnscoreError(
            f"The job ended on {engine.name} without publishing. It may have been cancelled."
        )
    return Outcome(folder.path, folder.read_json(METRICS), job_id=job_id)
