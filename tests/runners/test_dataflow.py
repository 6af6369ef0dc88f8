"""Dataflow without Dataflow: dry runs, and a fake service whose jobs run on the local engine."""

import json
import zipfile
from io import BytesIO

import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import EmbeddedPythonEnvironment

from knnscore import storage
from knnscore.cli import main
from knnscore.flex import as_command_line
from servers import Sales, files_in


def on_dataflow(gs):
    return f"--runner DataflowRunner --project tests --region us-east1 --temp_location {gs}/tmp"


def staged(gs, suffix):
    return [path for path in files_in(f"{gs}/tmp") if path.endswith(suffix)]


def run_staged_pipeline(path):
    """Runs the very graph that was submitted, as Dataflow's workers would."""
    pipeline = beam_runner_api_pb2.Pipeline.FromString(storage.read_bytes(path))
    for environment in pipeline.components.environments.values():
        environment.CopyFrom(EmbeddedPythonEnvironment().to_runner_api(None))
    return FnApiRunner().run_via_runner_api(pipeline, PipelineOptions([]))


def test_dry_run_checks_the_options_and_writes_nothing(work, gs):
    sales = Sales(gs)
    run = work.cli(f"run {sales.flags} {on_dataflow(gs)} --no_auth --dry_run=True")
    assert (run.status, files_in(f"{gs}/out")) == (0, []), run.stderr
    assert "nothing was run" in run.stdout
    line = f"run {sales.flags} --runner DataflowRunner --no_auth --dry_run=True --region us-east1"
    work.cli(line).assert_failed(2, "project")


def test_local_path_is_refused_before_launch(work, gs):
    sales = Sales(gs)
    run = work.cli(f"run {sales.flags} {on_dataflow(gs)} --output out")
    run.assert_failed(2, "/out is a local path")


def test_job_that_is_done_has_published(work, gs, dataflow):
    sales, results = Sales(gs), []
    dataflow.work = lambda: results.append(run_staged_pipeline(*staged(gs, "pipeline.pb")))
    run = work.cli(f"run {sales.flags} {on_dataflow(gs)} {dataflow.flags}")
    assert "Scored 5,998 of 6,000" in run.stdout, run.stderr
    sales.assert_published()
    counters = {one.key.metric.name: one.result for one in results[0].metrics().query()["counters"]}
    assert counters == {"rows_read": 6000, "rows_scored": 5998, "rows_rejected": 2}
    environment = dataflow.jobs[0]["environment"]
    assert "no_use_multiple_sdk_containers" in environment["experiments"]
    assert environment["workerPools"][0]["numThreadsPerWorker"] == 2
    with zipfile.ZipFile(BytesIO(storage.read_bytes(*staged(gs, ".whl")))) as wheel:
        assert {"knnscore/steps/score.py", "knnscore_kernels/index.py"} <= set(wheel.namelist())


@pytest.mark.parametrize(
    ("state", "phrase"),
    [("FAILED", "Quota exceeded"), ("CANCELLED", "CANCELLED"), ("DONE", "without publishing")],
)
def test_job_that_did_not_publish_has_failed(work, gs, dataflow, state, phrase):
    dataflow.state = f"JOB_STATE_{state}"
    run = work.cli(f"run {Sales(gs).flags} {on_dataflow(gs)} {dataflow.flags}")
    run.assert_failed(1, phrase)


def test_no_wait_gives_the_id_and_the_job_publishes_by_itself(work, gs, dataflow):
    sales = Sales(gs)
    flags = "--no-wait --log-format json --sdk_container_image example/knnscore"
    run = work.cli(f"run {sales.flags} {on_dataflow(gs)} {dataflow.flags} {flags}")
    assert (json.loads(run.stdout)["job_id"], staged(gs, ".whl")) == ("job-1", [])
    run_staged_pipeline(*staged(gs, "pipeline.pb"))
    sales.assert_published()


def test_job_that_a_later_one_overtook_publishes_nothing(work, gs, dataflow):
    sales = Sales(gs)
    assert work.cli(f"run {sales.flags} {on_dataflow(gs)} {dataflow.flags} --no-wait").status == 0
    assert work.cli(f"run {sales.flags} -k 3").status == 0
    with pytest.raises(Exception, match="A later run has taken over"):
        run_staged_pipeline(*staged(gs, "pipeline.pb"))
    sales.assert_published(k=3)


def test_flex_launcher_leaves_a_job_to_run_even_when_all_is_done(work, gs, dataflow, examples):
    sales = Sales(gs, queries="queries/2027-01-02")
    storage.write_bytes(f"{gs}/job.toml", (examples / "job.toml").read_bytes())
    launch = json.loads(
        (examples / "dataflow/launch.json").read_text().replace("gs://your-bucket", gs)
    )
    parameters = launch["launchParameter"]["parameters"] | {
        "date": "2027-01-02",
        "overwrite": "false",
    }
    parameters |= {"runner": "DataflowRunner", "project": "tests", "region": "us-east1"}
    parameters |= {"temp_location": f"{gs}/tmp"}
    for night in ("first", "again"):
        template = f"{gs}/{night}.json"
        arguments = [f"--{key}={value}" for key, value in parameters.items()]
        arguments += [f"--template_location={template}", *dataflow.flags.split()]
        assert main(as_command_line(arguments)) == 0
        assert (storage.stamp(template) is not None, dataflow.jobs) == (True, [])
        run_staged_pipeline(max(staged(gs, "pipeline.pb")))
        sales.assert_published("scores/2027-01-02")
