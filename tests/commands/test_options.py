import datetime as dt
import json
import os

import pytest

import knnscore

JOB = """
reference = "ref.csv"
queries = ["in/{date:%Y/%m/%d}/*.csv"]
output = "scores/{date}"
target = "y"
k = 2
task = "regression"
neighbors = true
"""


@pytest.fixture
def work(work):
    work.write("ref.csv", "x,y\n1,a\n9,b\n")
    work.write("q.csv", "x\n1\n")
    work.write("jobs/job.toml", JOB)
    work.write("jobs/ref.csv", "x,y\n0,4\n1,8\n")
    work.write("jobs/in/2027/01/02/q.csv", "x\n0\n")
    return work


def test_job_file_paths_are_its_own_and_flags_override_it(work):
    assert work.cli("run jobs/job.toml --date 2027-01-02").status == 0
    assert os.path.exists("jobs/scores/2027-01-02/manifest.json")
    run = work.cli("run --queries q.csv -k 1 --no-neighbors --output out jobs/job.toml")
    assert run.predictions == [8]
    assert "neighbor_ids" not in run.table().column_names


def test_python_runs_the_same_job(work):
    outcome = knnscore.run(work.folder / "jobs/job.toml", date="2027-01-02")
    assert (outcome.output, outcome.already_done) == (
        f"{work.folder}/jobs/scores/2027-01-02",
        False,
    )
    assert outcome.metrics["rows"]["scored"] == 1
    assert knnscore.run("jobs/job.toml", date=dt.date(2027, 1, 2)).already_done
    with pytest.raises(knnscore.JobError, match="2027/01/03"):
        knnscore.run("jobs/job.toml", date="2027-01-03")


def test_date_is_today_in_utc_by_default(work):
    before = dt.datetime.now(dt.UTC).date()
    work.run("--output nights/{date}")
    assert before <= dt.date.fromisoformat(*os.listdir("nights")) <= dt.datetime.now(dt.UTC).date()


@pytest.mark.parametrize("command", ["run", "check"])
@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--neighbours", 'Did you mean "--neighbors"'),
        ("--max_rejected=1", 'Did you mean "--max-rejected"'),
        ("--flink-master x", 'Did you mean "--flink_master"'),
        ("--run DirectRunner", 'Did you mean "--runner"'),
        ("--runner Fast", "--runner Fast"),
        ("--direct_num_workers many", "--direct_num_workers"),
        ("-k 0", '-k cannot be "0"'),
        ("-k 100000", "less than or equal to"),
        ("--metric l3", "'l1', 'l2' or 'cosine'"),
        ("--max-rejected 5", "--max-rejected"),
        ("--date yesterday", "--date"),
        ("--encoding klingon", "--encoding"),
        ("--features x,x", "twice"),
        ("--id y", "same column"),
        ("--task regression --probabilities", "--probabilities"),
        ("--output out/{day}", "{day}"),
        ("--output q.csv", "q.csv"),
        ("--queries q.csv ref.csv", "put the pattern in quotes"),
        ("--no-wait", "DataflowRunner"),
        ("--queries ftp://host/q.csv", "ftp://"),
        ("--scale", "expected one argument"),
    ],
)
def test_bad_flag_is_explained_and_nothing_is_written(work, command, flags, phrase):
    work.run(flags, command).assert_failed(2, phrase)
    assert sorted(os.listdir()) == ["jobs", "q.csv", "ref.csv"]


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (JOB + "max-rejected = 1", 'Did you mean "max_rejected"'),
        (JOB.replace("target", "traget"), 'Did you mean "target"'),
        (JOB.replace("k = 2", "k = true"), "-k cannot be"),
        (JOB + "k = = 3", "not valid TOML"),
        ("", "--reference is required"),
    ],
)
def test_bad_job_file_is_explained(work, content, phrase):
    work.write("jobs/job.toml", content)
    work.cli("run jobs/job.toml --date 2027-01-02").assert_failed(2, phrase)


def test_beams_options_pass_through_from_the_file_and_the_flags(work):
    work.write("jobs/job.toml", JOB + 'direct_num_workers = 2\njob_name = "filed"')
    line = (
        "run --runner DirectRunner jobs/job.toml --job_name=flagged --date 2027-01-02 --output out"
    )
    assert work.cli(line).manifest["runner"] == {
        "runner": "DirectRunner",
        "direct_num_workers": 2,
        "job_name": "flagged",
    }


def test_check_describes_the_job_and_writes_nothing(work):
    run = work.run(command="check")
    assert (run.status, run.folder.exists()) == (0, False)
    assert 'classification of "y"' in run.stdout
    work.write("q.csv", "x\nabc\n")
    work.run(command="check").assert_failed(3, 'not a number in "x"')


def test_json_logs_are_one_object_a_line(work):
    done, failed = work.run("--log-format json"), work.run("--log-format json -k 2")
    events = [json.loads(line) for line in (done.stderr + done.stdout + failed.stderr).splitlines()]
    assert [event["severity"] for event in events] == ["INFO", "INFO", "INFO", "ERROR"]
    assert events[2]["metrics"]["rows"]["scored"] == 1
    assert events[3]["exit_code"] == 2


def test_users_text_cannot_drive_the_terminal(work):
    run = work.score("x,y\n1,a\n", "x\n\x1b[2J[red]boo\n", "")
    run.assert_failed(3, "\\x1b[2J[red]boo")
