"""The driver: checks a job, holds its output folder, launches the pipeline and waits for it."""

import datetime as dt
import logging
import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

from knnscore import storage
from knnscore.errors import DataError, JobError, KnnscoreError, counted, listed
from knnscore.inputs import find_inputs
from knnscore.job import HeldOutJob, Job, RunJob
from knnscore.job.loading import load_job
from knnscore.job.saved import SavedSettings
from knnscore.plan import Plan, make_plan
from knnscore.publish.commit import finish_interrupted
from knnscore.publish.failure import explaining_system_errors, recording_failure
from knnscore.publish.folder import OutputFolder
from knnscore.publish.manifest import METRICS, Inputs, fingerprint, parts_key
from knnscore.publish.stage import Stage
from knnscore.reference.fitted import FittedModel
from knnscore.reference.folder import identity as model_identity
from knnscore.reference.folder import is_model, load_model
from knnscore.steps.context import RunContext
from knnscore.storage.options import using
from knnscore.streams import fill_closed_descriptors
from knnscore.transforms.beam_logs import quiet_beam
from knnscore.transforms.engine import Engine, store_options_in

_log = logging.getLogger(__name__)

JobFile = str | os.PathLike[str] | None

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


def run(job_file: JobFile = None, /, **options: Any) -> Outcome:
    """Scores queries against a reference or a saved model, and publishes the result.

    Args:
        job_file: A TOML file of options.
        **options: Job-file keys, or Beam's options. They override the file.

    Raises:
        JobError: The job is invalid.
        DataError: The input is unusable.
        GateError: The metrics failed a gate.
        KnnscoreError: Any other expected failure.
    """
    return _from_python(options.pop("command", "run"), job_file, options)


def fit(job_file: JobFile = None, /, **options: Any) -> Outcome:
    """As `run`, but only fits the reference, and publishes the model as the `output` folder."""
    return _from_python("fit", job_file, options)


def evaluate(job_file: JobFile = None, /, **options: Any) -> Outcome:
    """As `run`, but scores the reference's own rows, each without the help of itself."""
    return _from_python("evaluate", job_file, options)


def tune(job_file: JobFile = None, /, **options: Any) -> Outcome:
    """As `evaluate`, but ranks many settings, and writes the best as `best.toml`."""
    return _from_python("tune", job_file, options)


def _from_python(command: str, job_file: JobFile, options: dict[str, Any]) -> Outcome:
    fill_closed_descriptors()
    file = None if job_file is None else os.fspath(job_file)
    with quiet_beam():
        return execute(read_request(command, file, options, ()))


@dataclass(frozen=True)
class Request:
    """A job, where it is to run, and the saved model that it starts from, if any."""

    job: Job
    engine: Engine
    model: FittedModel | None

    def find_inputs(self) -> Inputs:
        return replace(
            find_inputs(self.job), model=model_identity(self.model) if self.model else ""
        )


def read_request(
    command: str,
    job_file: str | None,
    options: Mapping[str, Any],
    beam_flags: Sequence[str],
    *,
    needs_output: bool = True,
) -> Request:
    """Gathers a job from its file, its options and any model that they name."""
    models: list[FittedModel] = []

    def saved_settings(
        path: str, values: Mapping[str, Any], in_place: bool
    ) -> SavedSettings | None:
        with using(store_options_in(values, beam_flags)):
            if in_place and needs_output:
                _finish_replacing(OutputFolder(path))
            if is_model(path):
                models.append(load_model(path))
        return models[0].saved_settings if models else None

    with using(store_options_in(options, beam_flags)), explaining_system_errors():
        job, beam_keys = load_job(
            command, job_file, options, saved_settings, needs_output=needs_output
        )
    return Request(job, Engine(job, beam_keys, beam_flags), models[0] if models else None)


def _finish_replacing(folder: OutputFolder) -> None:
    """A fit that died while replacing its own model has left no whole model to start from."""
    if folder.manifest() is None and folder.sealed_runs():
        with folder.claim() as claimed, claimed.changing() as held:
            finish_interrupted(held)


def execute(request: Request, watch: Watcher = lambda *_: nullcontext()) -> Outcome:
    job, engine = request.job, request.engine
    folder = OutputFolder(job.output)
    with using(engine.store_options), explaining_system_errors():
        inputs = request.find_inputs()
        identity = fingerprint(job, inputs)
        if folder.holds(identity):
            return _already_done(folder, engine)
        check_folder(request, identity)
        if engine.is_dry_run:
            plan = make_plan(job, inputs, request.model)
            return _launch(plan, _context(plan, identity, engine), engine, watch)
        with folder.claim() as claimed:
            with recording_failure(claimed, DataError):
                plan = make_plan(job, inputs, request.model)
            context = _context(plan, identity, engine)
            with claimed.changing() as held:
                held.check_usable(identity, overwrite=job.overwrite)
                finish_interrupted(held)
                is_done = held.holds(identity)
                if not is_done:
                    held.adopt(context.stage, context.launch)
            if not is_done:
                return _launch(plan, context, engine, watch)
        return _already_done(folder, engine)


def check_folder(request: Request, identity: str) -> None:
    """Refuses an output folder that the run may not write to."""
    job = request.job
    model = job.input_paths.get("model", ("",))[0]
    if (
        isinstance(job, RunJob)
        and model
        and storage.real_path(model) == storage.real_path(job.output)
    ):
        raise JobError(f"--output {job.output} is the model's folder. Choose another --output.")
    OutputFolder(job.output).check_usable(identity, overwrite=job.overwrite)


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


def _context(plan: Plan, identity: str, engine: Engine) -> RunContext:
    return RunContext(
        engine.store_options,
        plan.job,
        identity,
        parts_key(plan.job, plan.inputs),
        launch=uuid.uuid4().hex,
        started=dt.datetime.now(dt.UTC).isoformat(timespec="seconds"),
        runner=engine.describe(),
    )


def _in_words(plan: Plan) -> str:
    job, features = plan.job, counted(len(plan.sample.encoder.features), "feature")
    reference = counted(len(plan.reference), "reference file") if plan.fitting else "a saved model"
    if isinstance(job, HeldOutJob):
        return f"Scoring its own rows ({job.evaluation}) against {reference} with {features}"
    if isinstance(job, RunJob):
        queries = counted(len(plan.queries), "query file")
        return f"Scoring {queries} against {reference} with {features}"
    return f"Fitting {reference} with {features}"


def _launch(plan: Plan, context: RunContext, engine: Engine, watch: Watcher) -> Outcome:
    from knnscore.transforms.graph import RunPlan
    from knnscore.transforms.launch import launch

    if plan.blank_files:
        _log.warning("Passing over empty files: %s", listed(plan.blank_files, 3))
    _log.info("%s, on %s", _in_words(plan), engine.name)
    folder, transform = context.folder, RunPlan(plan, context)
    if not engine.waits:
        return Outcome(folder.path, None, job_id=launch(engine, transform))
    try:
        with watch(plan.expected_rows, context.stage), ThreadPoolExecutor(1) as meanwhile:
            if engine.is_local:
                # TensorFlow loads while the reference is read. A fault shows on first use.
                meanwhile.submit(import_module, "knnscore_kernels.compiled")
            job_id = launch(engine, transform)
    except Exception as error:
        cause = error.__cause__
        raise context.expected_failure(str(cause)) or error from cause
    # A runner can report success for a cancelled job, so only the manifest proves it.
    if not folder.holds(context.fingerprint):
        raise context.expected_failure() or KnnscoreError(
            f"The job ended on {engine.name} without publishing. It may have been cancelled."
        )
    return Outcome(folder.path, folder.read_json(METRICS), job_id=job_id)
