"""What a Python program sees on standard error, and what becomes of its logging."""

import subprocess
import sys

import pytest

PROGRAM = """
import logging, os, sys
import pyarrow.csv
import knnscore

%s
before = list(logging.root.handlers), logging.root.level
job = {"reference": "ref.csv", "target": "y", "k": 1}
for call, options, expected in [
    (knnscore.run, {"queries": "ref.csv", "require": "mae>1"}, knnscore.GateError),
    (knnscore.evaluate, {"require": "mae<1", "direct_num_workers": 2}, knnscore.GateError),
    (knnscore.run, {"queries": "bad.csv"}, knnscore.DataError),
    (knnscore.run, {"queries": "absent.csv"}, knnscore.JobError),
]:
    try:
        call(**job, **options, output="out")
        sys.exit("It did not fail.")
    except expected:
        pass
knnscore.run(**job, queries="ref.csv", output="out")
table = pyarrow.csv.read_csv("ref.csv")
knnscore.Model.fit(table, target="y", k=1).score(table)
assert (logging.root.handlers, logging.root.level) == before
assert "TF_ENABLE_ONEDNN_OPTS" not in os.environ
"""


@pytest.fixture
def stderr_of(work, monkeypatch):
    work.write("ref.csv", "x,y\n1,0.5\n9,1.5\n")
    work.write("bad.csv", "x\n1\n?\n")
    for name in ("TF_CPP_MIN_LOG_LEVEL", "TF_ENABLE_ONEDNN_OPTS"):
        monkeypatch.delenv(name, raising=False)

    def run(set_up):
        command = [sys.executable, "-c", PROGRAM % set_up]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stderr

    return run


def test_success_and_expected_failures_print_nothing(stderr_of):
    assert stderr_of("") == ""


def test_caller_gets_the_logs_that_it_asked_for(stderr_of, monkeypatch):
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "0")
    logged = stderr_of("logging.basicConfig(level=logging.INFO)")
    for phrase in ("INFO:knnscore.runner:Scoring", "INFO:apache_beam", "This TensorFlow binary"):
        assert phrase in logged
    assert "Traceback" not in logged
