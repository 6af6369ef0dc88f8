"""Job files and output folders that 0.1.0 wrote are still good."""

import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

import knnscore

STORED = Path(__file__).parent / "0.1.0"


@pytest.fixture
def work(work):
    for name in ("job.toml", "reference.csv", "queries.csv"):
        shutil.copy(STORED / name, name)
    return work


@pytest.fixture
def old_folder(work):
    shutil.copytree(STORED / "output", "output")
    files = json.loads(Path("output/manifest.json").read_text())["files"]
    sizes = {file["path"]: file["size"] for file in files}
    os.truncate("output/report.html", sizes["report.html"])
    return work.snapshot("output")


def assert_same_answers(output, expected):
    found = pd.read_parquet(f"{output}/predictions")
    assert found["sale"].tolist() == expected["sale"].tolist()
    assert found["prediction"].tolist() == pytest.approx(expected["prediction"].tolist())
    assert list(map(list, found["neighbor_ids"])) == list(map(list, expected["neighbor_ids"]))


def test_job_file_gives_the_answers_that_it_gave(work):
    outcome = knnscore.run("job.toml")
    assert_same_answers(outcome.output, pd.read_parquet(STORED / "output/predictions"))


def test_tuned_job_gives_the_answers_that_it_gave(work):
    best = (STORED / "best.toml").read_text().replace("/srv/example", str(work.folder))
    outcome = knnscore.run(work.write("tuning/best.toml", best))
    assert outcome.output == f"{work.folder}/tuning-scores"
    assert_same_answers(outcome.output, pd.read_json(STORED / "best_predictions.json"))


def test_folder_is_known_as_a_complete_run_and_kept(work, old_folder):
    run = work.cli("run job.toml")
    assert (run.status, work.snapshot("output")) == (2, old_folder)
    assert "holds a complete run" in run.stderr
    assert "--overwrite" in run.stderr


def test_folder_is_replaced_when_asked(work, old_folder):
    run = work.cli("run job.toml --output output --overwrite --format csv")
    listed = {"manifest.json", *(file["path"] for file in run.manifest["files"])}
    assert work.snapshot("output").keys() == listed
    assert not any(path.endswith(".parquet") for path in listed)
    assert run.metrics["mae"] == pytest.approx(json.loads(old_folder["metrics.json"])["mae"])
