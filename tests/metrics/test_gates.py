import json
import re
from pathlib import Path

import pytest

import knnscore

REFERENCE, QUERIES = "x,y\n0,1.5\n10,5.5\n", "x,y,shop\n1,3.5,a\n9,3.5,b\n"


@pytest.fixture(autouse=True)
def inputs(work):
    work.write("ref.csv", REFERENCE)
    work.write("q.csv", QUERIES)


def test_gates_that_hold_are_recorded(work):
    gates = ["rmse<=2", "rows.scored == 2", "slices.shop.a.bias<0", "drift.max_out_of_range<0.1"]
    run = work.run("--slice shop " + " ".join(f"--require '{gate}'" for gate in gates))
    assert [gate["value"] for gate in run.metrics["gates"]] == [2, 2, -2, 0]


def test_failed_gate_keeps_the_earlier_run_and_leaves_its_evidence(work):
    assert work.run().status == 0
    earlier = work.snapshot()
    run = work.run("--overwrite --require 'rmse<2' --require 'mae<=2'")
    assert run.status == 4
    assert "The gate rmse < 2 failed: the figure is 2." in run.stderr
    assert "mae" not in run.stderr
    assert {name: data for name, data in work.snapshot().items() if name[0] != "_"} == earlier
    evidence = Path(re.search(r"are in (\S+)", run.stderr)[1])
    assert json.loads((evidence / "metrics.json").read_text())["rmse"] == 2
    assert "Not published: a quality gate failed" in (evidence / "report.html").read_text()


def test_failed_gate_fails_again_and_publishes_nothing(work):
    for _ in range(2):
        work.run("--require 'rmse<2'").assert_failed(4, "rmse < 2")
    with pytest.raises(knnscore.GateError, match="rmse < 2"):
        knnscore.run(
            reference="ref.csv", queries="q.csv", output="out", target="y", k=1, require="rmse<2"
        )


def test_null_figure_fails_its_gate(work):
    work.write("q.csv", "x\n1\n")
    work.run("--require 'rmse<=100'").assert_failed(4, "the figure is null")


@pytest.mark.parametrize(
    ("gate", "phrase"),
    [
        ("rsme<2", 'Did you mean "rmse"?'),
        ("accuracy>0.9", "not a figure"),
        ("drift.features.z.psi<1", "not a figure"),
        ("rmse", "should be like"),
        ("rmse=<2", "should be like"),
    ],
)
def test_gate_that_could_never_hold_is_refused_before_launch(work, gate, phrase):
    work.run(f"--require '{gate}'").assert_failed(2, phrase)
