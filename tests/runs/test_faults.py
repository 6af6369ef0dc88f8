"""Runs that crash, are retried, run out of disk or see their input change."""

import errno
import itertools
import json
import os
import shutil

import pytest

from knnscore import scorer
from knnscore.reference import indexing
from knnscore.steps import score
from knnscore.storage.local import LocalStore

OLD, NEW = "--split-size 1 --max-rejected 1", "--split-size 4 --max-rejected 1 -k 2 --overwrite"


@pytest.fixture
def work(work):
    work.write("ref.csv", "x,y\n1,0.5\n9,1.5\n")
    work.write("q.csv", "x\n1\n9\n?\n")
    return work


def visible(work):
    """The published files. The manifest counts by its fingerprint, since its times vary."""
    files = {path: data for path, data in work.snapshot().items() if not path.startswith("_work")}
    if "manifest.json" in files:
        files["manifest.json"] = json.loads(files["manifest.json"])["fingerprint"]
    return files


def break_storage(patch, at, *, lasting):
    """Fails the `at`-th change to the disk. If `lasting`, so do all later ones, as in a crash."""
    calls, failures = itertools.count(), []

    def breaking(function):
        def broken(*arguments):
            if next(calls) == at or (lasting and failures):
                failures.append(arguments)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return function(*arguments)

        return broken

    for name in ("move", "remove"):
        patch.setattr(LocalStore, name, breaking(getattr(LocalStore, name)))
    return failures


@pytest.mark.parametrize("lasting", [True, False])
def test_fault_at_every_step_leaves_a_whole_run_or_no_manifest(work, monkeypatch, lasting):
    work.run(NEW)
    new = visible(work)
    work.run(f"{OLD} --overwrite")
    old = visible(work)
    shutil.copytree("out", "old")
    states = set()
    for step in itertools.count():
        shutil.rmtree("out")
        shutil.copytree("old", "out")
        with monkeypatch.context() as patch:
            failures = break_storage(patch, step, lasting=lasting)
            run = work.run(NEW)
        if not failures:
            break
        assert "Traceback" not in run.stderr
        assert run.status == 0 or (run.status == 1 and "No space left" in run.stderr)
        left = visible(work)
        if "manifest.json" in left:
            assert left in (old, new)
            states.add("old" if left == old else "new")
        else:
            # The earlier run was touched, so all of the new one must be safe somewhere.
            kept = set(work.snapshot().values())
            assert all(data in kept for path, data in new.items() if path != "manifest.json")
            states.add("none")
        assert run.status != 0 or left == new
        assert work.run(NEW).status == 0
        assert (visible(work), os.path.exists("out/_work")) == (new, False)
    assert states == {"old", "none", "new"}


@pytest.mark.parametrize("stage_lost", [False, True])
def test_run_that_died_while_publishing_does_not_block_another_job(work, monkeypatch, stage_lost):
    move = LocalStore.move

    def dying(store, source, destination):
        if destination.endswith("out/predictions/part-000000-000001.parquet"):
            raise OSError("gone")
        move(store, source, destination)

    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "move", dying)
        assert work.run(OLD).status == 1
    if stage_lost:
        shutil.rmtree(next((work.folder / "out/_work").glob("run-*/predictions")))
    assert work.run("-k 2 --max-rejected 1").predictions == [1, 1]


def count_calls(monkeypatch, owner, name, before=lambda calls: None):
    calls, function = [], getattr(owner, name)

    def counting(*arguments, **keywords):
        calls.append(arguments)
        before(len(calls))
        return function(*arguments, **keywords)

    monkeypatch.setattr(owner, name, counting)
    return calls


def test_finished_parts_are_not_scored_again(work, monkeypatch):
    def fail_third(calls):
        if calls == 3:
            raise OSError("gone")

    scored = count_calls(monkeypatch, scorer, "QueryBatch", fail_third)
    work.run(OLD).assert_failed(1)
    run = work.run(OLD)
    assert (run.predictions, run.manifest["parts_resumed"], len(scored)) == ([0.5, 1.5], 2, 4)


def test_run_that_lost_its_folder_leaves_no_failure_for_the_next(work, monkeypatch):
    def take_over(_):
        work.write("out/_work/launch", "a later run")
        raise OSError("the stage is gone")

    count_calls(monkeypatch, scorer, "QueryBatch", take_over)
    work.run(OLD).assert_failed(1)
    assert not os.path.exists("out/_work/failure.json")


def test_damaged_part_is_scored_again(work):
    work.write("q.csv", "x\n1\n9\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("knnscore.steps.finish.describe_run", lambda *_: os.stat("absent"))
        work.run(OLD).assert_failed(1)
    next((work.folder / "out/_work").glob("run-*/predictions/*")).write_bytes(b"PAR1")
    run = work.run(OLD)
    assert (run.predictions, run.manifest["parts_resumed"]) == ([0.5, 1.5], 1)


def test_retried_bundles_double_nothing(work):
    run = work.run(f"{OLD} --direct_runner_bundle_repeat 2")
    assert run.predictions == [0.5, 1.5]
    assert run.metrics["rows"] == {"read": 3, "scored": 2, "rejected": 1, "labelled": 0}


def test_index_is_built_once_for_all_workers_and_never_reused(work, monkeypatch):
    built = count_calls(monkeypatch, indexing, "build_shard")
    opened = count_calls(monkeypatch, score, "open_scorer")
    assert work.run(f"{OLD} --direct_num_workers 3").predictions == [0.5, 1.5]
    assert (len(built), len(opened)) == (1, 1)
    assert work.score("x,y\n1,7.5\n9,8.5\n", "x\n1\n9\n", OLD).predictions == [7.5, 8.5]


@pytest.mark.parametrize("moment", [1, 2])
@pytest.mark.parametrize("changed", ["ref.csv", "q/1.csv", "q/2.csv", "q/3.csv"])
def test_input_that_changes_fails_the_run(work, monkeypatch, changed, moment):
    work.write("q/1.csv", "x\n1\n")
    work.write("q/2.csv", "x\n1\n")

    def change(calls):
        if calls == moment:
            work.write(changed, "x,y\n5,0.5\n6,0.5\n7,0.5\n")

    count_calls(monkeypatch, scorer, "QueryBatch", change)
    work.run(f"{OLD} --queries q").assert_failed(3, "changed during the run", changed)


def test_too_little_memory_is_refused_before_launch(work):
    run = work.run("--memory 200MiB")
    run.assert_failed(2, "0.20 GiB is allowed", "Raise --memory to")
    assert not run.folder.exists()
    needed = run.stderr.split("Raise --memory to ")[1].split(",")[0]
    assert work.run(f"--memory {needed} --max-rejected 1").predictions == [0.5, 1.5]
