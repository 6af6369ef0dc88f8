"""The package as it is built, the examples as they are written, and runs that are really killed."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from knnscore.transforms.staging import write_wheel


def test_built_and_staged_wheels_hold_every_source_file(pytestconfig, tmp_path):
    root, source = pytestconfig.rootpath, tmp_path / "source"
    for name in ("pipeline", "kernels"):
        shutil.copytree(root / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(root / name, source)
    expected = {
        str(path.relative_to(source / name))
        for name in ("pipeline", "kernels")
        for path in (source / name).rglob("*.*")
    }
    build = [sys.executable, "-m", "build", "--no-isolation", source]
    subprocess.run(build, check=True, capture_output=True)
    for wheel in (*source.glob("dist/*.whl"), write_wheel(tmp_path, with_s3=False)):
        with zipfile.ZipFile(wheel) as archive:
            assert {name for name in archive.namelist() if ".dist-info" not in name} == expected


@pytest.mark.parametrize(
    ("name", "key", "least"), [("house_prices", "r2", 0.9), ("breast_cancer", "accuracy", 0.93)]
)
def test_example_runs_twice(work, pytestconfig, name, key, least):
    for file in ("job.toml", "make_data.py"):
        shutil.copy(pytestconfig.rootpath / "examples" / name / file, work.folder)
    for _ in range(2):
        subprocess.run([sys.executable, os.path.abspath("make_data.py")], check=True)
        assert work.cli("run job.toml --overwrite --output output").metrics[key] > least


def test_killed_runs_end_as_an_undisturbed_one(pytestconfig):
    script = pytestconfig.rootpath / "scripts/kill_test.py"
    command = [sys.executable, script, "--kills=3", "--fit-kills=1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.count("each rerun to the same result") == 2, done.stderr
