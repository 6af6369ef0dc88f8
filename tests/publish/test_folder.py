"""What a run may and may not do to its output folder."""

import json
import os
import shutil

import pytest

import knnscore
from knnscore.publish.folder import OutputFolder


@pytest.fixture
def work(work):
    work.write("ref.csv", "x,y\n1,a\n9,b\n")
    work.write("q.csv", "x\n1\n9\n2\n")
    return work


def test_folder_holds_exactly_what_the_manifest_lists(work):
    files = {file["path"]: file["size"] for file in work.run("--split-size 1").manifest["files"]}
    stored = {path: len(content) for path, content in work.snapshot().items()}
    assert stored.pop("manifest.json")
    assert stored == files
    assert sorted(os.listdir("out")) == [
        "manifest.json",
        "metrics.json",
        "predictions",
        "rejected",
        "report.html",
    ]


def test_rerun_with_fewer_parts_leaves_no_stale_rows(work):
    work.write("ref.csv", "x,y\n1,a\n9,b\n?,c\n")
    assert len(work.run("--split-size 1 --max-rejected 1").predictions) == 3
    run = work.score("x,y\n1,a\n9,b\n", "x\n9\n1\n", "--split-size 1")
    assert run.predictions == ["b", "a"]
    assert len(os.listdir("out/predictions")) == 2
    assert not os.path.exists("out/rejected_reference")


@pytest.mark.parametrize(
    "flags", ["", "--overwrite", "--date 2001-01-01", "--direct_num_workers 2"]
)
def test_same_job_again_is_already_done(work, flags):
    work.run()
    before = work.snapshot()
    run = work.run(flags)
    assert (run.status, work.snapshot()) == (0, before)
    assert "already done" in run.stdout


@pytest.mark.parametrize("change", ["setting", "touched", "version"])
def test_changed_job_needs_overwrite(work, monkeypatch, change):
    work.run()
    before = work.snapshot()
    flags = "-k 2" if change == "setting" else ""
    if change == "touched":
        os.utime("q.csv", ns=(1, 1))
    if change == "version":
        monkeypatch.setattr("knnscore.publish.manifest.VERSION", "99")
    run = work.run(flags)
    assert (run.status, work.snapshot()) == (2, before)
    assert "--overwrite" in run.stderr
    assert "Scored 3" in work.run(f"{flags} --overwrite").stdout


@pytest.mark.parametrize("lost", ["predictions/part-000000-000000.parquet", "metrics.json"])
def test_run_with_a_lost_file_is_done_again(work, lost):
    work.run()
    os.remove(f"out/{lost}")
    assert work.run().predictions == ["a", "b", "a"]
    assert os.path.exists(f"out/{lost}")


def test_run_without_its_manifest_is_replaced_only_when_asked(work):
    work.run("--split-size 1")
    os.remove("out/manifest.json")
    assert work.run().status == 2
    assert work.run("--overwrite").predictions == ["a", "b", "a"]


def test_failed_overwrite_keeps_the_earlier_run(work):
    work.run()
    before = work.snapshot()
    assert work.score("x,y\n1,a\n", "x\nbad\n", "").status == 3
    assert {k: v for k, v in work.snapshot().items() if not k.startswith("_work")} == before
    assert "1 of 1 query row" in json.loads(work.snapshot()["_work/failure.json"])["message"]


@pytest.mark.parametrize(
    "theirs",
    ["notes.txt", "metrics.json", "manifest.json", "predictions/part-00000.parquet", "_work/todo"],
)
def test_someones_own_files_are_never_touched(work, theirs):
    work.write(f"out/{theirs}", "{}")
    run = work.run("--overwrite")
    assert (run.status, work.snapshot()) == (2, {theirs: b"{}"})
    assert theirs in run.stderr


def test_output_may_not_contain_an_input(work):
    run = work.run("--output . --overwrite")
    assert (run.status, sorted(os.listdir())) == (2, ["q.csv", "ref.csv"])


@pytest.mark.parametrize("pattern", ["in", "'in/**/*.csv'", "'in/*'"])
def test_outputs_inside_an_input_folder_are_not_read_back(work, pattern):
    work.write("in/q.csv", "x\n1\n")
    for night in ("1", "2", "2"):
        run = work.run(f"--queries {pattern} --output in/scores/{night} --keep x --format csv")
        assert run.metrics["rows"]["read"] == 1
    assert "already done" in run.stdout


@pytest.mark.parametrize("pattern", ["out/predictions", "'o*/predictions/*'", "'out/*/part-*'"])
def test_earlier_predictions_are_input_when_asked_for(work, pattern):
    work.run("--keep x")
    shutil.rmtree("out/rejected")
    assert work.run(f"--queries {pattern} --output next").predictions == ["a", "b", "a"]


def test_second_run_stays_out_while_the_first_holds_the_folder(work):
    with OutputFolder(os.path.abspath("out")).claim():
        work.run().assert_failed(1, "Another knnscore run")
    assert work.run().status == 0


def test_folder_of_a_later_format_is_left_alone(work):
    manifest = work.run().manifest
    work.write("out/manifest.json", json.dumps(manifest | {"format_version": 99}))
    run = work.run("--overwrite")
    assert run.status == 2
    assert "later knnscore" in run.stderr


def test_manifests_job_runs_again_to_the_same_predictions(work):

    first = work.run("-k 2 --weights distance --scale robust --probabilities")
    knnscore.run(**first.manifest["job"] | {"output": "again"})
    part = "predictions/part-000000-000000.parquet"
    assert work.snapshot("again")[part] == work.snapshot()[part]


def test_manifest_holds_no_credential(work):
    run = work.run("--s3_secret_access_key hunter2 --project acme")
    assert run.manifest["runner"]["project"] == "acme"
    assert "s3_secret_access_key" in run.manifest["runner"]
    assert b"hunter2" not in b"".join(work.snapshot().values()) + run.stderr.encode()
