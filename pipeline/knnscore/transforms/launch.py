"""Hands a transform to a runner, with the defaults that suit this job."""

import logging
import os
import tempfile
from functools import cache
from pathlib import Path

import apache_beam as beam
from apache_beam.options import pipeline_options as beam_options
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.utils import thread_pool_executor

from knnscore.errors import JobError, KnnscoreError
from knnscore.transforms.beam_options import named_runner
from knnscore.transforms.engine import Engine
from knnscore.transforms.staging import write_wheel

_log = logging.getLogger(__name__)


def _forget_beams_threads() -> None:
    """A forked process has none of the idle threads that Beam's shared pool would give work to."""
    thread_pool_executor.UnboundedThreadPoolExecutor.__init__(
        thread_pool_executor.shared_unbounded_instance()
    )


os.register_at_fork(after_in_child=_forget_beams_threads)


def launch(engine: Engine, transform: beam.PTransform | None) -> str | None:
    """Starts the job and, if the engine `waits`, sees it end. Gives its id, where it has one.

    Without a transform, the job does nothing.
    """
    if engine.uses_grpc:
        _refuse_inherited_grpc()
    # Beam's DirectRunner downloads another engine when it can; this one is in-process.
    runner = FnApiRunner() if engine.is_local else named_runner(engine.name)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            pipeline = beam.Pipeline(runner, _options(engine, Path(scratch)))
        except ValueError as error:
            raise JobError(f"Beam refuses its options. {error}") from None
        _ = pipeline | (transform or beam.Impulse())
        try:
            result = pipeline.run()
            job_id = str(result.job_id()) if getattr(result, "has_job", False) else None
            if job_id:
                fields = {"event": "launched", "job_id": job_id}
                _log.info("Dataflow job %s", job_id, extra={"fields": fields})
            if engine.waits:
                result.wait_until_finish()
        except Exception as error:
            raise _as_raised(error, engine) from error
        return job_id


def _refuse_inherited_grpc() -> None:
    """gRPC's threads do not survive a fork, and a child that used them would crash."""
    if _first_process_with_grpc() != os.getpid():
        raise KnnscoreError(
            "This process was forked after Beam had started its workers, and cannot start more.\n"
            'Start it with multiprocessing.get_context("spawn") instead.'
        )


_first_process_with_grpc = cache(os.getpid)


def _options(engine: Engine, scratch: Path) -> beam_options.PipelineOptions:
    options = beam_options.PipelineOptions(engine.arguments)
    if engine.is_dataflow:
        debug = options.view_as(beam_options.DebugOptions)
        # One process a machine holds one index, and each search there uses every core.
        if not debug.lookup_experiment("use_multiple_sdk_containers"):
            debug.add_experiment("no_use_multiple_sdk_containers")
        debug.number_of_worker_harness_threads = debug.number_of_worker_harness_threads or 2
    if _uses_beams_own_image(engine):
        setup = options.view_as(beam_options.SetupOptions)
        with_s3 = any(path.startswith("s3://") for path in engine.paths)
        setup.extra_packages = [
            *(setup.extra_packages or ()),
            str(write_wheel(scratch, with_s3=with_s3)),
        ]
    return options


def _uses_beams_own_image(engine: Engine) -> bool:
    if (
        engine.is_local
        or {"sdk_container_image", "environment_config", "environment_options"}
        & engine.given.keys()
    ):
        return False
    return bool(
        engine.given.get("environment_type", "LOOPBACK" if engine.kind == "prism" else "DOCKER")
        == "DOCKER"
    )


def _as_raised(error: Exception, engine: Engine) -> Exception:
    """A step's own error if it ran in this thread, and else the gist of what the runner says."""
    if isinstance(error, KnnscoreError):
        return type(error)(str(error).rpartition(" [while running")[0] or str(error))
    if engine.is_local:
        return RuntimeError("A step of the pipeline failed.")
    lines = str(error).strip().splitlines() or [type(error).__name__]
    summary = "\n".join(lines if len(lines) < 4 else [lines[0], lines[-1]])
    return KnnscoreError(f"The job failed on {engine.name}. {summary}\nAdd --verbose for its logs.")
