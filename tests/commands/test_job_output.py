"""What `check`, `evaluate` and `tune` make of a job's output folder."""

import os
import tomllib

import pytest

JOB = """
reference = "ref.csv"
queries = "q.csv"
target = "y"
k = 1
try_k = "1-2"
"""
NIGHT = "--date 2027-01-02"


@pytest.fixture
def work(work):
    work.write("ref.csv", "x,y\n1,0.5\n2,0.75\n8,1.25\n9,1.5\n")
    work.write("q.csv", "x,y\n1,0.5\n")
    return work


def best(work, folder):
    return tomllib.loads((work.folder / folder / "best.toml").read_text())


def test_check_needs_no_output_but_a_run_does(work):
    work.write("job.toml", JOB)
    checked = work.cli("check job.toml")
    assert (checked.status, "Output" in checked.stdout) == (0, False)
    assert sorted(os.listdir()) == ["job.toml", "q.csv", "ref.csv"]
    work.cli("run job.toml").assert_failed(2, "--output is required")


@pytest.mark.parametrize(
    ("output", "beside"),
    [("scores/{date}", "scores/_%s/2027-01-02"), ("d={date:%Y/%m}/all", "_%s/d=2027/01/all")],
)
def test_tune_and_evaluate_leave_the_nights_folder_to_its_run(work, output, beside):
    work.write("job.toml", f'{JOB}output = "{output}"')
    for command in ("tune", "evaluate"):
        assert work.cli(f"{command} job.toml {NIGHT}").status == 0
        assert os.path.exists(f"{beside % command}/manifest.json")
    assert best(work, beside % "tune")["output"] == f"{work.folder}/{output}"
    assert work.cli(f"run job.toml {NIGHT}").status == 0


def test_best_job_keeps_the_files_other_keys_but_no_credential(work):
    keys = 'require = ["mae<9"]\noverwrite = true\ndirect_num_workers = 2\n'
    work.write("job.toml", f'{JOB}{keys}output = "s/{{date}}"\ns3_secret_access_key = "hunter2"')
    assert work.cli("tune job.toml --output tuning --folds 2").status == 0
    kept = best(work, "tuning")
    assert kept.items() >= (tomllib.loads(keys) | {"try_k": "1-2"}).items()
    assert not {"folds", "s3_secret_access_key"} & kept.keys()
    assert work.cli(f"run tuning/best.toml {NIGHT}").status == 0
    assert os.path.exists("s/2027-01-02/manifest.json")


def test_tuning_is_not_already_done_once_best_job_would_differ(work):
    for output in ("first", "second"):
        work.write("job.toml", f'{JOB}output = "{output}"')
        work.cli("tune job.toml --output tuning --overwrite")
        assert best(work, "tuning")["output"] == f"{work.folder}/{output}"


@pytest.mark.parametrize(("key", "flag"), [("", "--output tuning"), ('output = "tuning"', "")])
def test_job_with_no_output_but_the_tuning_folder_scores_beside_it(work, key, flag):
    work.write("job.toml", JOB + key)
    work.cli(f"tune job.toml {flag}")
    assert best(work, "tuning")["output"] == f"{work.folder}/tuning-scores"
