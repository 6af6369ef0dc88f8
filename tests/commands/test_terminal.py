"""The program as a process of its own: what it prints, loads, and does when told to stop."""

import os
import pty
import re
import signal
import subprocess
import sys

import pytest

from knnscore.commands.progress import Pace

JOB = ["--reference=ref.csv", "--queries=q.csv", "--output=out", "--target=y", "-k1"]
PROGRAM = [sys.executable, "-m", "knnscore"]


@pytest.fixture(autouse=True)
def inputs(work, monkeypatch):
    work.write("ref.csv", "x,y\n1,a\n9,b\n")
    work.write("q.csv", "x,y\n1,a\n" + "8,a\n" * 30 + "?,a\n")
    for name in ("TF_CPP_MIN_LOG_LEVEL", "TF_ENABLE_ONEDNN_OPTS", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["run", "--help"], "tensorflow|apache_beam|pyarrow"),
        (["check", *JOB], "tensorflow|apache_beam"),
    ],
)
def test_help_and_check_load_no_heavy_library(arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "knnscore", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "knnscore.cli" in done.stderr
    assert not re.search(unwanted, done.stderr)


def test_log_has_plain_lines_of_knnscores_own_and_then_a_summary():
    done = subprocess.run([*PROGRAM, "run", *JOB], capture_output=True, text=True, check=True)
    assert all(
        re.match(r"\S+Z (Scoring|Opening|Progress)", line) for line in done.stderr.splitlines()
    )
    for phrase in ("Scored 31 of 32 rows", "1 right, 30 wrong", '1 x missing value in "x"', "/out"):
        assert phrase in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


def test_terminal_gets_a_live_line():
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen([*PROGRAM, "run", *JOB], stdout=theirs, stderr=theirs, env=environment):
        shown = b""
        while b"Output" not in shown and b"error" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert shown.count(b"fitting and indexing") > 1
    assert b"\x1b[?25h" in shown


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_stops_the_run_with_one_line(work, number):
    with subprocess.Popen([*PROGRAM, "run", *JOB], stderr=subprocess.PIPE, text=True) as process:
        assert "Scoring" in process.stderr.readline()
        process.send_signal(number)
        assert process.stderr.read().splitlines() == [
            f"error: Stopped by {number.name}. The same command resumes the run."
        ]
    assert (process.returncode, os.path.exists("out/manifest.json")) == (1, False)
    assert work.cli(f"run {' '.join(JOB)}").metrics["rows"]["scored"] == 31


def test_rate_and_time_left_leave_out_the_start_up():
    pace = Pace(expected=130_000)
    pace.update(0, now=0)
    pace.update(8_000, now=50)
    pace.update(10_000, now=52)
    assert str(pace) == "10,000 rows, 1,000 rows/s, about 0:02:00 left"
