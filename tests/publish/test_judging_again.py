"""A run that was refused keeps its parts, and a rerun judges them by its own limits."""

import os

import pytest

from knnscore import scorer

RUN = "run --reference ref.csv --queries q.csv --output out --target y -k 1 --split-size 1"
EVALUATE = "evaluate --reference ref.csv --output out --target y -k 1"


@pytest.fixture
def work(work):
    work.write("ref.csv", "x,y\n1,0.5\n9,1.5\n")
    work.write("q.csv", "x,y\n1,1.5\n9,0.5\n?,1\n")
    return work


@pytest.mark.parametrize(
    ("job", "strict", "status"),
    [
        (RUN, "--max-rejected 1 --require 'mae<1'", 4),
        (RUN, "--max-rejected 0.1", 3),
        (EVALUATE, "--require 'mae<1'", 4),
    ],
)
def test_loosened_limits_score_nothing_again(work, monkeypatch, job, strict, status):
    work.cli(f"{job} {strict}").assert_failed(status)
    monkeypatch.setattr(scorer, "QueryBatch", None)
    loose = f"{job} --max-rejected 0.5 --max-abstained 1 --allow-empty"
    work.cli(f"{loose} --require 'mae<0.5'").assert_failed(4, "mae < 0.5")
    run = work.cli(f"{loose} --require 'mae<=1'")
    assert (run.metrics["mae"], run.manifest["parts_resumed"] > 0) == (1, True)
    assert [gate["require"] for gate in run.metrics["gates"]] == ["mae <= 1"]
    assert not os.path.exists("out/_work")


def test_published_run_is_not_already_done_under_a_stricter_gate(work):
    assert work.cli(f"{EVALUATE} --require 'mae<=1'").status == 0
    assert work.cli(f"{EVALUATE} --require 'mae<1'").status == 2
    assert work.cli(f"{EVALUATE} --require 'mae<1' --overwrite").status == 4
