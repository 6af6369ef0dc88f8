"""Each nightly example passes its own tool's checks, and the command inside it does the job."""

import datetime as dt
import re
import shlex
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import yaml
from google.cloud import dataflow_v1beta3

from knnscore import storage
from servers import Sales


def night_at(root, examples, date=None):
    date = date or dt.datetime.now(dt.UTC).date()
    storage.write_bytes(f"{root}/job.toml", (examples / "job.toml").read_bytes())
    return Sales(str(root), queries=f"queries/{date}"), f"scores/{date}"


def test_systemd_timer(work, examples):
    sales, output = night_at(work.folder, examples)
    for unit in (examples / "systemd").iterdir():
        text = unit.read_text().replace("/opt/knnscore", sys.prefix)
        work.write(unit.name, text.replace("/srv/knnscore", str(work.folder)))
    verify = ["systemd-analyze", "verify", "./knnscore.service", "./knnscore.timer"]
    verdict = subprocess.run(verify, capture_output=True, text=True, check=True)
    assert "knnscore" not in verdict.stderr
    command = re.search("ExecStart=(.*)", Path("knnscore.service").read_text())[1]
    subprocess.run(shlex.split(command), check=True)
    sales.assert_published(output)


def test_kubernetes_cronjob(work, examples, s3):
    sales, output = night_at(s3, examples)
    cronjob = yaml.safe_load((examples / "kubernetes/cronjob.yaml").read_text())
    kubernetes_validate.validate(cronjob, "1.34", strict=True)
    (container,) = cronjob["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    subprocess.run(
        [word.replace("s3://your-bucket", s3) for word in container["command"]], check=True
    )
    sales.assert_published(output)


def test_airflow_dag(work, examples, pytestconfig, monkeypatch):
    sales, output = night_at(work.folder, examples, "2027-01-01")
    monkeypatch.setenv("AIRFLOW_HOME", str(work.folder / "airflow"))
    monkeypatch.setenv("AIRFLOW__CORE__DAGS_FOLDER", str(examples / "airflow"))
    monkeypatch.setenv("AIRFLOW__CORE__LOAD_EXAMPLES", "false")
    monkeypatch.setenv("KNNSCORE_JOB", str(work.folder / "job.toml"))
    airflow = pytestconfig.rootpath / ".venv-airflow/bin/airflow"
    subprocess.run([airflow, "db", "migrate"], check=True)
    subprocess.run([airflow, "dags", "test", "knnscore", "2027-01-01T02:00:00Z"], check=True)
    sales.assert_published(output)


def test_flex_template_files_fit_dataflows_api(examples):
    metadata = dataflow_v1beta3.TemplateMetadata.from_json(
        (examples / "dataflow/metadata.json").read_text()
    )
    request = dataflow_v1beta3.LaunchFlexTemplateRequest.from_json(
        (examples / "dataflow/launch.json").read_text()
    )
    given = request.launch_parameter.parameters
    for parameter in metadata.parameters:
        if parameter.name in given or not parameter.is_optional:
            assert re.match(parameter.regexes[0], given[parameter.name])
    subprocess.run(["sh", "-n", examples / "dataflow/schedule.sh"], check=True)


def test_dockerfile_is_clean_and_matches_the_pinned_beam(pytestconfig):
    dockerfile = pytestconfig.rootpath / "Dockerfile"
    # The versions are pinned by the constraints file, which that rule cannot see.
    subprocess.run(["hadolint", "--ignore", "DL3013", dockerfile], check=True)
    beam = re.search("apache-beam==(.*)", (pytestconfig.rootpath / "constraints.txt").read_text())[
        1
    ]
    assert f"_sdk:{beam} " in dockerfile.read_text()
