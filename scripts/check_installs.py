"""Installs knnscore in each supported way into a new environment, and runs a job there.

The ways: a wheel, a git URL, the Dockerfile's steps, and the wheel that is staged for remote
workers. All but the last use the committed HEAD. This downloads packages, so it is not a test.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import venv
from collections.abc import Callable
from pathlib import Path

from knnscore.transforms.staging import write_wheel

CHECKOUT = Path(__file__).resolve().parents[1]
JOB = "run --reference ref.csv --queries q.csv --output out --target y -k 1"


def shell(command: str, folder: Path) -> None:
    """Runs a command in a folder, with the environment that stands beside it."""
    script = f". '{folder.parent}/env/bin/activate' && {command}"
    subprocess.run(script, shell=True, cwd=folder, check=True, stdout=subprocess.DEVNULL)


def from_wheel(folder: Path) -> None:
    shell(f"git clone -q '{CHECKOUT}' source && '{sys.executable}' -m build source", folder)
    shell("pip install source/dist/*.whl && rm -rf source", folder)


def from_git(folder: Path) -> None:
    shell(f"pip install 'git+file://{CHECKOUT}'", folder)


def from_dockerfile(folder: Path) -> None:
    source = folder.parent / "source"
    shell(f"git clone -q '{CHECKOUT}' '{source}'", folder)
    steps = (source / "Dockerfile").read_text().replace("\\\n", " ")
    for names in re.findall(r"^COPY (?!--from)(.*) \S+$", steps, re.MULTILINE):
        for name in names.split():
            shutil.move(source / name, folder)
    for command in re.findall(r"^RUN (.*)", steps, re.MULTILINE):
        shell(command, folder)
    shell("python launch_template.py --help", folder)


def from_staged_wheel(folder: Path) -> None:
    shell(f"pip install '{write_wheel(folder, with_s3=False)}'", folder)


def check(install: Callable[[Path], None]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        venv.create(Path(scratch, "env"), with_pip=True)
        build, job = Path(scratch, "build"), Path(scratch, "job")
        build.mkdir()
        job.mkdir()
        install(build)
        (job / "ref.csv").write_text("x,y\n1,0.5\n9,4.5\n")
        (job / "q.csv").write_text("x,y\n8,2.5\n")
        # Workers get no command, only the package.
        shell(f"{'python -m ' * (install is from_staged_wheel)}knnscore {JOB}", job)
        assert json.loads((job / "out/metrics.json").read_text())["mse"] == 4
    print(f"{install.__name__}: the job ran", flush=True)


if __name__ == "__main__":
    for way in (from_wheel, from_git, from_dockerfile, from_staged_wheel):
        check(way)
